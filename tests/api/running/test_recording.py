import shlex
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

import kuberay_nb as kn
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_recording_of_real_ray_reads_as_the_cluster_does(cluster, tmp_path):
    file = tmp_path / "run.sqlite"
    with kn.connect(sandbox=True) as k8s:
        live = k8s.cluster(cluster.name)
        recorder = live.record(file)
        assert live.record(str(file)) is recorder
        eventually(lambda: kn.replay(file).tpu()["tensorcore_pct"].notna().all())
        pods, columns = live.pods(), list(live.history().columns)
        assert cluster.name in live.report(tmp_path / "live.html").read_text()
    assert repr(recorder).endswith("stopped>")
    assert "kuberay-nb recorder" not in [thread.name for thread in threading.enumerate()]
    recording = kn.replay(file)
    assert recording.pods().equals(pods)
    assert recording._state_at(recording._times[-1]).missing == {}
    assert set(recording.tpu()["source"]) == {"simulated"}
    assert list(recording.history().columns) == columns
    assert set(recording.history()["pod"]) == set(pods["pod"])
    assert not recording.events().empty

    command = [sys.executable, "-m", "kuberay_nb", "record", cluster.name, file, "--sandbox"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        started = child.stdout.readline()
        child.send_signal(signal.SIGTERM)
        assert child.wait() == 0
    assert started.startswith(f"Recording {cluster.name}")
    assert [start for start, _ in kn.replay(file)._gaps] == [recording._times[-1]]


BUSY = """
import time
kept, end = b"x" * 2**28, time.time() + 120
while time.time() < end: pass
"""


def test_a_busy_job_shows_in_the_usage_of_its_pod_alone_and_is_recorded(cluster, tmp_path):
    def read():
        return cluster.usage().set_index("pod")

    def grown():
        now = read()
        more = now.memory_used_bytes - before.memory_used_bytes
        return more.iloc[0] > 2**28 and now.cpus_used.iloc[0] > 0.1 and more.tolist()

    eventually(lambda: read().missing.isna().all())
    before, file = read(), tmp_path / "run.sqlite"
    assert (before.memory_used_bytes < before.memory_limit_bytes).all()
    with cluster.record(file):
        run = cluster.submit(f"python -c {shlex.quote(BUSY)}")
        try:
            _, *on_workers = eventually(grown)
        finally:
            run.stop()
        eventually(lambda: run.status() == "STOPPED")
    assert max(on_workers) < 2**27
    recording = kn.replay(file)
    assert recording.usage().missing.isna().all()
    assert recording.history().memory_used_bytes.max() > before.memory_used_bytes.iloc[0] + 2**28
    assert (run.id, "STOPPED") in [(job.id, job.status) for job in recording._to_draw().jobs]


def test_a_report_takes_the_logs_of_troubled_pods_only(cluster):
    state = cluster._monitor.current()
    head, first, second = (changed(pod, restarts=0) for pod in state.pods)
    pods = (head, changed(first, ready=False), changed(second, restarts=1))
    logs = cluster._logs_to_report(replace(state, pods=pods))
    assert list(logs) == [first.name, f"{second.name}, before its last restart"]
    assert 0 < len(logs[first.name].splitlines()) <= 20
    assert not logs[first.name].startswith("Not read")
