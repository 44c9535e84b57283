-- packed() is zlib. Whatever is called "later" stands for what a later release may add.
PRAGMA application_id = 1263685186;
PRAGMA user_version = 1;
BEGIN;
CREATE TABLE about (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE ticks (tick INTEGER PRIMARY KEY, time REAL NOT NULL UNIQUE,
  after_gap INTEGER NOT NULL, is_key INTEGER NOT NULL, changes BLOB, later TEXT);
CREATE INDEX key_ticks ON ticks (tick) WHERE is_key;
CREATE INDEX gap_ticks ON ticks (tick) WHERE after_gap;
CREATE TABLE events (tick INTEGER NOT NULL, uid TEXT NOT NULL, time REAL NOT NULL,
  type TEXT, reason TEXT, kind TEXT, name TEXT, message TEXT, count INTEGER);
CREATE INDEX events_by_tick ON events (tick);
CREATE TABLE samples (level INTEGER NOT NULL, number INTEGER NOT NULL,
  tick INTEGER NOT NULL, columns BLOB NOT NULL, PRIMARY KEY (level, number));
CREATE INDEX samples_by_tick ON samples (level, tick, number);
CREATE TABLE later (anything);

INSERT INTO about VALUES ('uid', 'u'), ('name', 'run'), ('namespace', 'ml'), ('context', 'gke'),
  ('created_by', 'kuberay-nb 0.1.0'), ('later', 'x');

INSERT INTO ticks VALUES (1, 1790000000, 0, 1, packed('{
  "cluster": {"keys": ["run"], "columns": {"phase": {"steps": [0], "set": ["starting"]}}},
  "groups": {"keys": ["0", "1"], "columns": {
    "name": {"steps": [0, 1], "set": ["head", "tpu"]},
    "replicas": {"steps": [0, 1], "set": [1, 1]},
    "chips_per_host": {"steps": [1], "set": [1]}}},
  "pods": {"keys": ["run-head", "run-tpu-0"], "columns": {
    "name": {"steps": [0, 1], "set": ["run-head", "run-tpu-0"]},
    "uid": {"steps": [0, 1], "set": ["h", "w0"]},
    "group": {"steps": [0, 1], "set": ["head", "tpu"]},
    "is_head": {"steps": [0, 1], "set": [true, false]},
    "status": {"steps": [0, 1], "set": ["Running", "Pending"]},
    "ready": {"steps": [0, 1], "set": [true, false]},
    "chips": {"steps": [1], "set": [1]},
    "later": {"steps": [1], "set": [{"a": 1}]}}},
  "findings": {"keys": ["0"], "columns": {
    "code": {"steps": [0], "set": ["no-matching-nodes"]},
    "severity": {"steps": [0], "set": ["error"]},
    "object": {"steps": [0], "set": ["RayCluster/run"]},
    "field": {"steps": [0], "set": [""]},
    "message": {"steps": [0], "set": ["No node has this slice."]},
    "fix": {"steps": [0], "set": ["Create a node pool."]}}},
  "missing": {"keys": ["spill"], "columns": {"reason": {"steps": [0], "set": ["No answer."]}}},
  "later": {"keys": ["x"]}
}'), NULL);

INSERT INTO ticks VALUES (2, 1790000002, 0, 0, packed('{
  "cluster": {"columns": {"phase": {"steps": [0], "set": ["ready"]}}},
  "pods": {"columns": {
    "status": {"steps": [1], "set": ["Running"]}, "ready": {"steps": [1], "set": [true]}}},
  "findings": {"keys": []},
  "missing": {"keys": []},
  "sources": {"keys": ["spill"], "columns": {
    "name": {"steps": [0], "set": ["Ray"]}, "time": {"steps": [0], "set": [1790000002.0]}}},
  "spill": {"keys": ["run-head", "run-tpu-0"], "columns": {
    "time": {"steps": [0, 1], "set": [1790000002.0, 1790000002.0]},
    "node_id": {"steps": [0, 1], "set": ["a", "b"]},
    "spilled_total_bytes": {"steps": [0, 1], "set": [0, 1000]}}},
  "chips": {"keys": ["run-tpu-0/0"], "columns": {
    "time": {"steps": [0], "set": [1790000002.0]},
    "chip": {"steps": [0], "set": [0]},
    "tensorcore_pct": {"steps": [0], "set": [71.5]}}}
}'), NULL);

INSERT INTO ticks VALUES (3, 1790000004, 0, 0, packed('{
  "spill": {"columns": {"spilled_total_bytes": {"steps": [1], "add": [500]}}}
}'), NULL);

INSERT INTO ticks VALUES (4, 1790000009, 0, 0, NULL, NULL);
INSERT INTO ticks VALUES (5, 1790000100, 1, 0, packed('{"pods": {"keys": ["run-head"]}}'), NULL);

INSERT INTO events VALUES
  (5, 'e', 1790000050, 'Warning', 'Evicted', 'Pod', 'run-tpu-0', 'Low on disk.', 1);

INSERT INTO samples VALUES
  (0, 0, 2, packed('{"key": ["run-tpu-0"], "time": [1790000002.0], "spilled_total_bytes": [1000]}')),
  (0, 1, 3, packed('{"key": ["run-tpu-0"], "time": [1790000004.0], "spilled_total_bytes": [1500],
    "chip_tensorcore_pct": [[71.5]], "later": [1]}'));
COMMIT;
