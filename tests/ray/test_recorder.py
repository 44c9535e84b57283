"""The recorder: what it keeps of Ray's summaries, and how it sits beside a job."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import kuberay_nb as kn
from kuberay_nb._actions.submitter import with_submitter
from kuberay_nb._kube.logs import without_readings
from kuberay_nb._ray import jobs
from kuberay_nb._ray.remote.recorder import MOST_POINTS, Record
from kuberay_nb._ray.run_record import last_record
from kuberay_nb._sandbox.kubelet.containers import expand
from tests.support.waiting import eventually

GIB = 2**30


def node(pod, *, group="tpu", loads=(), spilled=0, used=0, dead=None, id=None):
    store = {"objectStoreBytesAvail": str(GIB), "objectStoreBytesUsed": str(used)}
    raylet = {
        "nodeId": id or pod,
        "instanceId": pod,
        "nodeTypeName": group,
        "state": "DEAD" if dead else "ALIVE",
        "stateMessage": dead,
        "resourcesTotal": {"TPU": len(loads)},
        "storeStats": {**store, "spilledBytesTotal": str(spilled)},
    }
    tpus = [{"index": at, "tensorcoreUtilization": load} for at, load in enumerate(loads)]
    return {"raylet": raylet, "tpus": tpus, "cpu": 50.0, "cpus": [4, 2], "mem": [8, 4, 50, GIB]}


def recorded(summaries, *, start=1000.0, step=15, **facts):
    record = Record(start)
    record.facts.update({"began": start, "is_whole": True, **facts})
    for at, summary in enumerate(summaries):
        record.add(start + at * step, summary)
    return record


def test_a_long_run_keeps_its_start_its_peaks_and_its_idle_time():
    def summary(at):
        return [node("a", loads=[90, 90 * (at >= 1000)], used=GIB if at == 777 else 5)]

    read = last_record(recorded(map(summary, range(4001))).text())
    line = read.lines["a"]
    assert MOST_POINTS / 2 <= len(line) <= MOST_POINTS
    assert (line[0].time, line[-1].time) == (1000, 61_000)
    assert max(point.store_used_bytes for point in line) == pytest.approx(GIB, rel=0.01)
    assert (line[1].tensorcore_pct, line[-1].tensorcore_pct, line[-1].cpus_used) == (45, 90, 2)
    assert (read.groups["tpu"].pods, read.groups["tpu"].idle) == (60_000, 999 * 15 / 2)


@pytest.mark.parametrize(("pods", "rounds"), [(8, 256), (1000, 8)])
def test_it_stays_small_whatever_the_readings(pods, rounds):
    draw = random.Random(0)

    def summary(at):
        return [
            node(
                f"pod-{n}",
                group=f"g{n % 20}",
                loads=[draw.uniform(0, 100)],
                used=draw.randrange(GIB),
                spilled=at * GIB + draw.randrange(GIB) * bool(at),
                dead="gone" if n > 500 and at == rounds - 1 else None,
            )
            for n in range(pods)
        ]

    text = recorded(map(summary, range(rounds))).text()
    read = last_record(text)
    assert len(text) < 40_000 and max(map(len, text.splitlines())) < 4096
    assert (len(read.lines), read.by_group, read.lost) == (8, pods > 8, max(pods - 501, 0))
    assert sum(spill.spilled_bytes for spill in read.spills) >= pods * (rounds - 2) * GIB


def test_only_what_spills_during_the_run_counts_also_on_a_node_that_restarts():
    summaries = [
        [node("a", spilled=500)],
        [node("a", spilled=600)],
        [node("a", dead="Unexpected termination"), node("a", id="again", spilled=30)],
    ]
    read = last_record(recorded(summaries).text())
    assert [(spill.pod, spill.spilled_bytes) for spill in read.spills] == [("a", 130)]
    assert [(x.pod, x.time, x.reason) for x in read.losses] == [
        ("a", 1030, "Unexpected termination")
    ]


def test_a_pod_that_was_dead_before_or_is_scaled_away_is_not_lost():
    old = node("old", dead="Unexpected termination")
    summaries = [
        [old, node("a")],
        [old, node("a", dead="Terminated due to idle (no Ray activity)")],
    ]
    assert last_record(recorded(summaries).text()).lost == 0


def test_a_copy_that_is_cut_or_damaged_gives_way_to_the_one_before():
    first, second = (recorded([[node("a")]] * count).text() for count in (1, 2))
    assert last_record(f"{first}half a line{second} and its end\n").until == 1015
    assert without_readings(f"half a line{second} and its end\n") == "half a line and its end\n"
    for broken in (second[:-9], second[:-9] + "\n", second.replace("1/1", "1/2")):
        assert last_record(first + broken).until == 1000
    assert last_record("[kuberay-nb readings 1/1] AAAA\n") is None


@pytest.fixture
def dashboard():
    class Ray(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = {"status": "RUNNING", "data": {"summary": [node("a")]}}
            is_known = self.headers["Authorization"] == "Bearer its-token"
            status = 200 if is_known else 401
            self.send_response(status if "User-Agent" in self.headers else 500)  # as Ray 2.46
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ray) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def submit(dashboard, tmp_path):
    """Start a command as Ray starts what `submit` sends it."""

    def submit(command, **variables):
        body = {"entrypoint": command, "runtime_env": {}, "metadata": {}}
        jobs._add_prelude(SimpleNamespace(port=lambda *_: dashboard.split(":")[1]), body, "j", None)
        env = {
            **body["runtime_env"]["env_vars"],
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "TMPDIR": str(tmp_path),
            "RAY_AUTH_TOKEN": "its-token",
            **variables,
        }
        with (tmp_path / "job.log").open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            return psutil.Popen(
                body["entrypoint"], shell=True, env=env, start_new_session=True, **streams
            )

    return submit


@pytest.mark.parametrize(("ending", "code"), [("wait", 0), ("exit 3", 3), ("kill -9 $$", -9)])
def test_a_job_ends_as_its_command_does_and_leaves_a_record_but_no_orphan(
    submit, tmp_path, ending, code
):
    def is_of_the_job(process):
        return (process.info["environ"] or {}).get("TMPDIR") == str(tmp_path)

    record = tmp_path / "kuberay-nb-readings-j.txt"
    with submit(f"echo out; read line; {ending}") as job:
        eventually(record.exists)
        family = {job.pid, *(child.pid for child in job.children(recursive=True))}
        assert {p.pid for p in psutil.process_iter(["environ"]) if is_of_the_job(p)} == family
        job.stdin.close()
        assert job.wait() == code
    assert (tmp_path / "job.log").read_text() == "out\n"
    read = last_record(record.read_text())
    assert (read.is_whole, list(read.lines)) == (True, ["a"])


def test_a_job_that_is_stopped_may_save_its_work(submit, tmp_path):
    record = tmp_path / "kuberay-nb-readings-j.txt"
    with submit("trap 'echo saved; exit 7' TERM; echo up; read line") as job:
        eventually(lambda: record.exists() and (tmp_path / "job.log").read_text())
        os.killpg(job.pid, signal.SIGTERM)
        assert job.wait() == 7
    assert last_record(record.read_text()).is_whole


@pytest.mark.parametrize("broken", ["PATH", "PYTHONHOME"])
def test_a_job_with_no_working_python_still_runs(submit, tmp_path, broken):
    with submit("echo out; exit 3", **{broken: "/nowhere"}) as job:
        assert job.wait() == 3
    assert (tmp_path / "job.log").read_text() == "out\n"


def launched(spec):
    return with_submitter(None, spec.to_manifest(), namespace="ml")


def submitter(line, tmp_path, **variables):
    """Run a line as the kubelet runs KubeRay's, with the variables that `launch` adds."""
    body = launched(kn.JobSpec("train", "true", cluster=kn.ClusterSpec("train")))
    added = body["spec"]["submitterPodTemplate"]["spec"]["containers"][0]["env"]
    env = {
        **{entry["name"]: expand(entry["value"], {}) for entry in added},
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "TMPDIR": str(tmp_path),
        "RAY_JOB_SUBMISSION_ID": "j",
        **variables,
    }
    command = ["/bin/bash", "-ce", "--", line]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


# Until the recorder catches SIGTERM.
READY = "until (( 0x$(awk '/SigCgt/ {print $2}' /proc/$!/status) & 0x4000 )) &&"
READY += " grep -qv bash /proc/$!/comm; do sleep 0.01; done"


@pytest.mark.parametrize(("ending", "code"), [("true", 0), ("(exit 3); echo no", 3)])
def test_the_submitter_ends_as_it_would_have_and_leaves_the_record(
    dashboard, tmp_path, ending, code
):
    told = {"RAY_DASHBOARD_ADDRESS": dashboard, "RAY_AUTH_TOKEN": "its-token"}
    done = submitter(f"{READY}; bash -c 'echo out'; {ending}", tmp_path, **told)
    assert (done.returncode, done.stdout, without_readings(done.stderr)) == (code, "out\n", "")
    read = last_record(done.stderr)
    assert (read.is_whole, read.status, list(read.lines)) == (True, "RUNNING", ["a"])
    assert list(tmp_path.iterdir()) == []


def test_a_refusal_is_recorded_as_the_reason(dashboard, tmp_path):
    done = submitter(READY, tmp_path, RAY_DASHBOARD_ADDRESS=dashboard, RAY_AUTH_TOKEN="other")
    assert last_record(done.stderr).error == "RuntimeError: Ray answered 401"


@pytest.mark.parametrize("broken", [{"KUBERAY_NB_RECORDER": "x"}, {"PATH": "/nowhere"}])
@pytest.mark.parametrize("code", [0, 3])
def test_a_recorder_that_cannot_start_changes_nothing(tmp_path, broken, code):
    done = submitter(f"echo out; wait; exit {code}", tmp_path, **broken)
    assert (done.returncode, done.stdout, done.stderr) == (code, "out\n", "")


def test_launch_changes_only_the_submitter_and_only_once():
    spec = kn.JobSpec("train", "python train.py", cluster=kn.ClusterSpec("train"))
    body = launched(spec)
    assert launched(kn.JobSpec.from_manifest(body)) == body
    assert kn.check(body) == kn.check(spec)
    del body["spec"]["submitterPodTemplate"]
    assert body == spec.to_manifest()


@pytest.mark.parametrize(
    "own", [{"command": ["sh"]}, {"env": [{"name": "BASH_ENV", "value": "/a"}]}]
)
def test_a_submitter_with_its_own_start_is_left_alone(own):
    manifest = kn.JobSpec("train", "true", cluster="demo").to_manifest()
    manifest["spec"]["submitterPodTemplate"] = {"spec": {"containers": [{"name": "s", **own}]}}
    assert launched(kn.JobSpec.from_manifest(manifest)) == manifest


@pytest.mark.parametrize("unread", [-1, float("nan")])
def test_a_chip_that_gives_no_figure_is_not_idle(unread):
    host = {**node("a", loads=[unread]), "gpus": [{"utilizationGpu": unread}]}
    read = last_record(recorded([[host]] * 2).text())
    assert (read.groups["tpu"].read, read.groups["tpu"].idle) == (0, 0)
    assert {(point.gpu_pct, point.tensorcore_pct) for point in read.lines["a"]} == {(None, None)}


def test_the_submitter_of_a_launched_job_follows_its_next_cluster():
    def image(spec):
        return launched(spec)["spec"]["submitterPodTemplate"]["spec"]["containers"][0]["image"]

    old, new = (kn.ClusterSpec("train", image=f"team/{tag}:2.61.0") for tag in ("old", "new"))
    body = launched(kn.JobSpec("train", "true", cluster=old))
    template = body["spec"]["submitterPodTemplate"]
    template["metadata"] = {}  # as the operator writes it back
    saved = kn.JobSpec.from_manifest(body)
    assert image(saved.replace(cluster=new)) == "team/new:2.61.0"
    assert "submitterPodTemplate" not in saved.replace(cluster="other").to_manifest()["spec"]
    template["spec"]["nodeSelector"] = {"pool": "own"}
    assert image(kn.JobSpec.from_manifest(body).replace(cluster=new)) == "team/old:2.61.0"
