"""Makes the recording that `course.incident()` gives, from a real run in a sandbox of its own.

A job fills one host's emptyDir until the Pod is evicted and its slice is replaced. It takes about
five minutes. The shipped file is replaced only by a run that tells that story.
"""

import contextlib
import getpass
import os
import shutil
import socket
import sqlite3
import tempfile
import time
import zlib
from datetime import timedelta
from pathlib import Path

import kuberay_nb as kn
from kuberay_nb._sandbox import lifecycle

HERE = Path(__file__).resolve().parent
SHIPPED = HERE.parents[1] / "kuberay_nb" / "course" / "incident.sqlite"
WARNINGS = {"volume-filling", "tpu-idle-while-spilling"}


def record(path):
    tpu = kn.WorkerGroup(
        "tpu",
        accelerator=kn.Slice("v6e", "4x4"),
        object_store="100Mi",
        spill=kn.SpillVolume("1Gi", kind="emptyDir"),
    )
    with kn.connect(sandbox=True) as k8s:
        cluster = k8s.launch(kn.ClusterSpec("finetune", workers=[tpu]))
        cluster.wait()
        before = set(cluster.pods()["pod"])
        with cluster.record(path):
            job = cluster.submit("python job.py", working_dir=HERE)
            with contextlib.suppress(kn.JobFailed):
                job.wait(timeout=600)
            print(job.logs(tail=5))
            give_up = time.monotonic() + 120
            while len(set(cluster.pods()["pod"]) - before) < 4 and time.monotonic() < give_up:
                time.sleep(1)
            cluster.wait()
            time.sleep(10)  # For readings of the new hosts.


def flaws_of_story(path):
    recording = kn.replay(path)
    events = recording.events()
    evictions = events[events["reason"] == "Evicted"]
    if len(evictions) != 1:
        yield f"{len(evictions)} Pods were evicted, not one."
        return
    seconds = int((evictions["time"].iloc[0] - recording.start).total_seconds())
    moments = (recording.at(timedelta(seconds=second)) for second in range(seconds))
    for code in WARNINGS - {finding.code for moment in moments for finding in moment.insights()}:
        yield f"{code} did not fire before the eviction."


def leaks(path):
    text = text_of(path)
    private = (str(path.parent), str(Path.home()), str(HERE.parents[1]), socket.gethostname())
    for word in (*private, getpass.getuser()):
        if word in text:
            yield f"It holds {word!r}, which may come from this machine."


def text_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [row for (table,) in tables for row in database.execute(f"SELECT * FROM {table}")]
    cells = (cell for row in rows for cell in row)
    return "\n".join(str(zlib.decompress(c) if isinstance(c, bytes) else c) for c in cells)


def main():
    path = Path(tempfile.mkdtemp()) / SHIPPED.name
    with tempfile.TemporaryDirectory() as home:
        os.environ["KUBERAY_NB_HOME"] = home
        try:
            record(path)
        finally:
            lifecycle.down()
    if found := [*flaws_of_story(path), *leaks(path)]:
        raise SystemExit("\n".join([f"{path} was not shipped:", *found]))
    SHIPPED.write_bytes(path.read_bytes())
    shutil.rmtree(path.parent)
    print(f"Wrote {SHIPPED}: {SHIPPED.stat().st_size // 1000} kB.")


if __name__ == "__main__":
    main()
