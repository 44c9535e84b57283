"""Keeps a bounded record of Ray's node summary while a job runs, for its report.

It runs beside the job and never in its way: in a RayJob's submitter, whose log outlives the
cluster, or on the head, where it writes a file among Ray's logs. `_ray/run_record.py` reads it.
"""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import os
import re
import signal
import threading
import time
import zlib
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

MOST_POINTS, MOST_LINES, MOST_NAMED = 128, 8, 16
# Under what a pipe takes in one piece, so that no other output can split a line.
LINE_CHARACTERS = 3000
BUSY_PCT = 5
REFRESH_SECONDS = 15  # how often Ray updates its totals
LAST_READ_SECONDS = 5
ACCOUNT_TOKEN = "/var/run/secrets/ray.io/serviceaccount/token"
HOST_LINE = re.compile(r"^\[slice\] Host \d+ is Pod (\S+)(?: of slice \S+)?\.$", re.MULTILINE)

MEANS = ("spill_bytes_per_second", "restore_bytes_per_second", "tensorcore_pct", "gpu_pct")
PEAKS = ("store_used_bytes", "memory_used_bytes", "cpus_used")


def mean(values: list[float]) -> float:
    return sum(values) / len(values)


def combined(readings: list[Any], name: str, how: Callable[[list[float]], float]) -> float | None:
    known = [reading[name] for reading in readings if reading.get(name) is not None]
    return how(known) if known else None


def numbers(items: list[Any], key: str) -> list[float]:
    """Where a driver gives no figure, Ray writes -1 or NaN."""
    values = (item.get(key) for item in items)
    return [value for value in values if isinstance(value, (int, float)) and value >= 0]


def memory_total(node: Any) -> float | None:
    """The memory of what a node's agent measures. None if that is no cgroup of its own."""
    return None if node.get("cgroupMem", ()) is None else (node.get("mem") or [0])[0] or 0


class Line:
    """Readings in at most `MOST_POINTS` equal spans, which double as the run goes on."""

    def __init__(self) -> None:
        self.points: list[dict[str, Any]] = []
        self.width = 1.0

    def add(self, point: dict[str, Any]) -> None:
        self.put({**point, "count": 1})
        while len(self.points) > MOST_POINTS:
            points, self.points, self.width = self.points, [], self.width * 2
            for old in points:
                self.put(old)

    def put(self, point: dict[str, Any]) -> None:
        if self.points[1:] and self.points[-1]["time"] // self.width == point["time"] // self.width:
            last = self.points.pop()
            pair, count = [last, point], last["count"] + point["count"]
            merged = {name: combined(pair, name, max) for name in (*MEANS, *PEAKS, "after_gap")}
            for name in MEANS:
                if last.get(name) is not None and point.get(name) is not None:
                    merged[name] = sum(one[name] * one["count"] for one in pair) / count
            point = {**merged, "time": point["time"], "count": count}
        self.points.append(point)

    def rows(self) -> list[dict[str, Any]]:
        def short(name: str, value: float) -> float:
            return int(float(f"{value:.3g}")) if "bytes" in name else round(value, 1)

        return [
            {
                **{k: short(k, p[k]) for k in ("time", *MEANS, *PEAKS) if p.get(k) is not None},
                "after_gap": bool(p["after_gap"]),
            }
            for p in self.points
        ]


class Record:
    """What the summaries of one run add up to."""

    def __init__(self, now: float) -> None:
        self.facts: dict[str, Any] = {"started": now, "until": now, "seconds": 0, "lost": 0}
        self.nodes: dict[str, Any] = {}  # the living, by Ray's id
        self.groups: dict[str, Any] = {}
        self.spills: dict[str, Any] = {}
        self.losses: list[Any] = []
        self.measured: dict[str, Any] = {}  # by line: its group, and the memory that Ray counts in
        self.by_group: dict[str, Line] = {}
        self.by_pod: dict[str, Line] | None = {}

    def fail(self, now: float, error: BaseException) -> None:
        self.facts.setdefault("silent", now)
        self.facts["error"] = f"{type(error).__name__}: {error}"[:300]

    def add(self, now: float, summary: list[Any], only: list[str] | None = None) -> None:
        """Take in one summary, which stands for the time since the one before."""
        facts, is_first = self.facts, not self.groups
        gap = facts.pop("silent", None) is not None
        seconds = 0 if gap else max(now - max(facts["until"], facts.get("began", now)), 0)
        facts.update(until=now, seconds=facts["seconds"] + seconds, error=None)
        listed = {node["raylet"].get("nodeId"): node for node in summary if node.get("raylet")}
        members: dict[str, list[Any]] = {}
        for key, node in listed.items():
            raylet = node["raylet"]
            pod = raylet.get("instanceId") or raylet.get("nodeManagerHostname") or "?"
            if raylet.get("state") == "ALIVE" and (only is None or pod in only):
                group = raylet.get("nodeTypeName") or "?"
                own = self.nodes.setdefault(key, {"pod": pod, "group": group, "past": []})
                point = {"time": now, "after_gap": gap, **self.spilling(own, node, now, is_first)}
                point.update(self.use(group, node, seconds))
                members.setdefault(group, []).append(point)
                self.measured[pod] = self.measured[group] = group, memory_total(node)
                if self.by_pod is not None:
                    self.by_pod.setdefault(pod, Line()).add(point)
        for key in list(self.nodes):
            raylet = listed[key]["raylet"] if key in listed else {}
            if raylet.get("state") != "ALIVE":
                self.lose(now, self.nodes.pop(key)["pod"], raylet)
        if len(self.by_pod or ()) > MOST_LINES:
            self.by_pod = None
        for group, points in members.items():
            point = {name: combined(points, name, max) for name in PEAKS}
            point.update({k: combined(points, k, sum if "bytes" in k else mean) for k in MEANS})
            if group in self.by_group or len(self.by_group) < MOST_LINES:
                self.by_group.setdefault(group, Line()).add({**points[0], **point})

    def spilling(self, own: Any, node: Any, now: float, is_first: bool) -> dict[str, Any]:
        store, past = node["raylet"].get("storeStats") or {}, own["past"]
        if not int(store.get("objectStoreBytesAvail", 0)):
            return {}
        # Ray leaves out what is zero, and writes large numbers as text.
        total = [int(store.get(f"{what}BytesTotal", 0)) for what in ("spilled", "restored")]
        total.append(round(sum(store.get(f"{x}TimeTotalS", 0) for x in ("spill", "restore")) * 1e3))
        if not past:  # what a node had spilled before the job is not the job's
            past.append((now, total if is_first else [0, 0, 0]))
        if total != past[-1][1]:
            size = int(store["objectStoreBytesAvail"])
            sums = self.spills.setdefault(own["pod"], [0, 0, 0, size])
            for at in (0, 1, 2):
                sums[at] += total[at] - past[-1][1][at]
        past.append((now, total))
        while past[1][0] <= now - REFRESH_SECONDS:
            del past[0]
        span = max(now - past[0][0], REFRESH_SECONDS)
        return {
            "store_used_bytes": int(store.get("objectStoreBytesUsed", 0)),
            "spill_bytes_per_second": (total[0] - past[0][1][0]) / span,
            "restore_bytes_per_second": (total[1] - past[0][1][1]) / span,
        }

    def use(self, group: str, node: Any, seconds: float) -> dict[str, Any]:
        chips = (node["raylet"].get("resourcesTotal") or {}).get("TPU", 0)
        # Before Ray 2.56 other hosts' series come as extra chips.
        own = [tpu for tpu in node.get("tpus") or [] if tpu.get("index", 0) < chips]
        tpus = numbers(own, "tensorcoreUtilization")
        gpus = numbers(node.get("gpus") or [], "utilizationGpu")
        sums = self.groups.setdefault(group, {"pods": 0, "read": 0, "idle": 0})
        sums["pods"] += seconds
        if tpus or gpus:
            sums["read"] += seconds
            sums["idle"] += seconds * mean([load < BUSY_PCT for load in tpus + gpus])
        cpu, cpus, memory = node.get("cpu"), (node.get("cpus") or [0])[0], node.get("mem") or []
        return {
            "tensorcore_pct": mean(tpus) if tpus else None,
            "gpu_pct": mean(gpus) if gpus else None,
            "cpus_used": cpu * cpus / 100 if cpus and cpu is not None else None,
            "memory_used_bytes": memory[3] if memory[3:] else None,
        }

    def lose(self, now: float, pod: str, raylet: Any) -> None:
        why = str(raylet.get("stateMessage") or "Ray no longer lists it as alive.")
        if not re.search(r"\bidle\b", why, re.IGNORECASE):  # the autoscaler's doing is no loss
            self.facts["lost"] += 1
            if len(self.losses) < MOST_NAMED:
                ended = int(raylet.get("endTimeMs") or 0) / 1000
                self.losses.append([pod, ended or now, why[:300]])

    def text(self) -> str:
        """The whole record, packed, in numbered lines."""
        spills: list[Any] = [[pod, *sums] for pod, sums in self.spills.items()]
        spills.sort(key=lambda spill: -spill[1])
        if spills[MOST_NAMED:]:
            rest = spills[MOST_NAMED:]
            sums = [sum(spill[at] for spill in rest) for at in (1, 2, 3)]
            spills[MOST_NAMED:] = [[f"{len(rest):,} more", *sums, None]]
        lines = self.by_pod or self.by_group
        whole = {
            **self.facts,
            "groups": self.groups,
            "spills": spills,
            "losses": self.losses,
            "by_group": not self.by_pod,
            "lines": {name: line.rows() for name, line in lines.items()},
            "measured": {name: self.measured[name] for name in lines},
        }
        packed = base64.b64encode(zlib.compress(json.dumps(whole).encode(), 9)).decode()
        parts = re.findall(f".{{1,{LINE_CHARACTERS}}}", packed)
        return "".join(
            f"[kuberay-nb readings {at}/{len(parts)}] {part}\n" for at, part in enumerate(parts, 1)
        )


def ask(address: str, path: str) -> Any:
    """Ray refuses a token that it did not ask for, so the first request has none."""

    def get(headers: dict[str, str]) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=20)) as connection:
            # Ray 2.46 fails on a request that has no User-Agent.
            connection.request("GET", path, headers={"User-Agent": "kuberay-nb", **headers})
            reply = connection.getresponse()
            return reply.status, reply.read()

    status, body = get({})
    if status in (401, 403):
        file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or ACCOUNT_TOKEN)
        token = os.environ.get("RAY_AUTH_TOKEN") or file.read_text(encoding="utf-8")
        with contextlib.suppress(ValueError):  # whose message would quote the token
            status, body = get({"Authorization": f"Bearer {token.strip()}"})
    if status not in (200, 404):
        raise RuntimeError(f"Ray answered {status}")
    return json.loads(body) if status == 200 else {}


def summary_of(address: str) -> Any:
    """Ray's cache would answer with what it worked out for the request before."""
    return ask(address, "/nodes?view=summary&nocache=1")["data"]["summary"]


def follow(
    record: Record,
    read: Callable[[], None],
    is_over: Callable[[], bool],
    save: Callable[[], None],
) -> None:
    """Read until the job is over, and once more."""
    facts = record.facts
    while not facts.get("is_whole"):
        before, facts["is_whole"] = time.time(), is_over()
        try:
            read()
        except Exception as error:
            record.fail(before, error)
        save()
        now = time.time()
        pause = max(2, min((now - facts["started"]) / 20, REFRESH_SECONDS))
        # The head spends at most a thirtieth of its time on us, unless it takes seconds to answer.
        due = now + max(pause, min(30 * (now - before), 60))
        while time.time() < due and not is_over():
            time.sleep(0.1)


def beside_job(plan: dict[str, Any], has_ended: threading.Event) -> None:
    """Record on the head, in a file beside the job's log, which is this process's output."""
    log = Path("/proc/self/fd/2").resolve()
    if not log.is_file():
        return
    record, file = Record(time.time()), log.with_name(plan["file"])
    pods: list[str] = []

    def is_over() -> bool:
        if "began" not in record.facts:
            with log.open(encoding="utf-8", errors="replace") as lines:
                pods[:] = HOST_LINE.findall(lines.read(2**20))[: plan["hosts"]]
            if len(pods) == plan["hosts"]:
                record.facts["began"] = time.time()
        return has_ended.is_set()

    def read() -> None:
        if "began" in record.facts:
            record.add(time.time(), summary_of(plan["address"]), pods or None)

    def save() -> None:
        with contextlib.suppress(OSError):  # a full disk may have room again
            file.with_suffix(".new").write_text(record.text(), encoding="ascii")
            file.with_suffix(".new").replace(file)

    follow(record, read, is_over, save)


def main(_: str, plan: dict[str, Any]) -> None:
    """Record in a RayJob's submitter, until its shell sends SIGTERM as it exits.

    Each copy in the log is whole, so the last survives the log's rotation. Those before it come
    ever more rarely, and once when Ray falls silent, since the submitter may then hang.
    """
    address, job = os.environ["RAY_DASHBOARD_ADDRESS"], os.environ["RAY_JOB_SUBMISSION_ID"]
    record = Record(time.time())
    facts, has_ended, waited, due, quiet_until = record.facts, False, time.time(), 30.0, 0.0

    def end(*_: object) -> None:
        nonlocal has_ended
        has_ended = True
        signal.setitimer(signal.ITIMER_REAL, LAST_READ_SECONDS, 1)

    def give_up(*_: object) -> None:
        raise TimeoutError("no answer")

    def read() -> None:
        nonlocal waited
        facts["status"] = ask(address, f"/api/jobs/{job}").get("status")
        if facts["status"] in (None, "PENDING"):
            waited = time.time()
        else:
            facts.setdefault("began", waited)
        record.add(time.time(), summary_of(address))

    def save() -> None:
        nonlocal due, quiet_until
        age = time.time() - facts["started"]
        if facts["is_whole"]:
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif facts.get("silent", 0) > quiet_until and record.groups:
            quiet_until = facts["silent"] + age / 10
        elif age < due:
            return
        due = max(due, age * 1.5)
        for line in record.text().splitlines(keepends=True):
            os.write(3, line.encode())  # the log; its own errors go nowhere

    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGTERM, end)
    follow(record, read, lambda: has_ended, save)
