"""`record` and `inventory`: write a live cluster's history, or its node pools, to a file."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import signal
import time
from collections.abc import Iterator

import kuberay_nb as kn
from kuberay_nb._cli import connecting
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.records import State
from kuberay_nb._monitor.recording.database import file_path
from kuberay_nb._monitor.recording.writer import Writer
from kuberay_nb._spec.job_status import ENDED, job_status

_JOB_SECONDS = 1.0


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    record = commands.add_parser(
        "record",
        help="record a cluster or a RayJob to a file, for kn.replay",
        description="Records until Ctrl-C, or until the cluster has gone or the RayJob has ended. "
        "Appends to an earlier recording of the same one.",
    )
    record.add_argument("name", metavar="NAME", help="a RayCluster or a RayJob")
    record.add_argument("file", metavar="FILE", help="the recording to write")
    connecting.add_flags(record)
    record.set_defaults(run=_record)
    inventory = commands.add_parser(
        "inventory",
        help="export a cluster's node pools to a file",
        description="Writes the pools that have nodes now. The file's profiles stay as they are.",
    )
    inventory.add_argument("file", metavar="FILE", help="the YAML file to write")
    inventory.add_argument("--replace", action="store_true", help="replace the file's inventory")
    connecting.add_flags(inventory)
    inventory.set_defaults(run=_inventory)


def _record(args: argparse.Namespace) -> int:
    with connecting.connect(args) as k8s:
        found = connecting.attach(k8s, args.name, ["RayCluster", "RayJob"])
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                if isinstance(found, kn.Job):
                    _record_job(found, args.file)
                elif isinstance(found, kn.Cluster):
                    _record_cluster(found, args.file)
        finally:
            signal.signal(signal.SIGTERM, before)
    print(f"Open the recording with kn.replay({args.file!r}).")
    return 0


def _record_cluster(cluster: kn.Cluster, file: str) -> None:
    with _stopping(cluster.record(file)) as recorder:
        print(f"Recording {cluster.name} to {file}. Ctrl-C stops.", flush=True)
        while recorder._is_running():
            time.sleep(0.2)
    print(f"{cluster.name} has gone.")


def _record_job(job: kn.Job, file: str) -> None:
    """Record each cluster that a RayJob gets, until the job has ended."""
    path = file_path(file)
    if (state := job.status().state) in ENDED:
        raise kn.Conflict(
            f"{job.name} has {state} already, so there is nothing to record. "
            f"k8s.job({job.name!r}).report(path) says how it went."
        )
    # A file that cannot be used is refused now, and not after a night in a queue.
    about = State(name=job.name, namespace=job.namespace, context=job._client.context, time=0)
    Writer(path, about, uid=job._ref.uid).close()
    print(f"Recording {job.name} to {file}, whenever it has a cluster. Ctrl-C stops.", flush=True)
    while _is_under_way(job):
        try:
            monitor = job.cluster._monitor
            recorder = kn.Recorder(monitor, path, job._ref)
        except (kn.NotFound, kn.Unreachable):
            time.sleep(_JOB_SECONDS)
            continue
        with _stopping(recorder):
            seen = None
            while recorder._is_running() and _is_under_way(job):
                # A short job would else come and go, with its cluster, between two looks.
                if (status := dig(job._ref.latest, "status", "jobStatus")) != seen:
                    seen = status
                    monitor.with_jobs()
                time.sleep(_JOB_SECONDS)
    state = job_status(job._ref.latest).state
    print(f"{job.name} has {state if state in ENDED else 'gone'}.")


@contextlib.contextmanager
def _stopping(recorder: kn.Recorder) -> Iterator[kn.Recorder]:
    """Unlike the recorder's own block, this raises a failed last write after Ctrl-C too."""
    try:
        yield recorder
    finally:
        recorder.stop()


def _is_under_way(job: kn.Job) -> bool:
    try:
        return job.status().state not in ENDED
    except kn.Error as error:
        # A night's recording must outlast an outage of the API server.
        return not isinstance(error, kn.NotFound)


def _inventory(args: argparse.Namespace) -> int:
    with connecting.connect(args) as k8s:
        inventory = k8s.inventory()
    try:
        inventory.save(args.file, replace=args.replace)
    except kn.Conflict as error:
        raise kn.Conflict(str(error).replace("In Python, replace=True", "--replace")) from None
    print(f"Saved the inventory of {k8s.context} to {args.file}.")
    print(f"Rehearse on it with: kuberay-nb sandbox up --inventory {shlex.quote(args.file)}")
    return 0
