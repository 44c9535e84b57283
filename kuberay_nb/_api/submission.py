"""The handle of one job on a running cluster."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from kuberay_nb._actions.check import Findings, known_codes
from kuberay_nb._actions.diagnose import Asked, diagnose_with_ray, explained, failure
from kuberay_nb._actions.save import save_report
from kuberay_nb._api.run_report import submission_page
from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import (
    Error,
    InvalidSpec,
    JobFailed,
    JobLost,
    NotFound,
    Unreachable,
    WaitTimeout,
)
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._core.manifest import dig, dig_text, named
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import Deadline
from kuberay_nb._core.wording import abridged
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Object
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.snapshots import snapshot_of
from kuberay_nb._ray.client import head_pod
from kuberay_nb._ray.jobs import NOTE, LogReader, Submitted, last_words, read_submission, stop_job
from kuberay_nb._ray.stacks import Stacks, of_job

_LOG_LINES_IN_ERROR = 30
_OUTAGE_SECONDS = 60

T = TypeVar("T")


class Submission(Discoverable):
    """A job on a running cluster, from `Cluster.submit`. It runs on when the kernel ends."""

    def __init__(self, monitor: ClusterMonitor, job_id: str) -> None:
        self._monitor, self._id = monitor, job_id
        self._head, self._has_succeeded = head_pod(monitor.state), False

    @property
    def id(self) -> str:
        """Ray's submission id, by which `Cluster.submission` attaches again."""
        return self._id

    def status(self) -> str:
        """`PENDING`, `RUNNING`, `SUCCEEDED`, `FAILED` or `STOPPED`."""
        return self._read().status

    def logs(self, *, host: int | None = None, tail: int | None = None, raw: bool = False) -> str:
        """What the job has printed so far, with credentials hidden unless `raw`.

        `host` picks one host of a job on a slice, from 0, and `tail` only that many last lines.

        Example:
            print(run.logs(host=0, tail=20))
        """
        reader = self._reader(self._read(), host, raw)
        count = None if tail is None else arguments.count(tail, "tail")
        return "".join(f"{line}\n" for line in reader.read_all(count))

    def follow(self, *, host: int | None = None, raw: bool = False) -> Iterator[str]:
        """The log's lines from the first, as they are printed, until the job ends in any way.

        Credentials are hidden, unless `raw`. `wait(logs=True)` prints the lines, and raises if the
        job fails.
        """
        _host(self._read(), host)
        arguments.flag(raw, "raw")
        return (line for _, lines in self._watch(Deadline(None), True, host, raw) for line in lines)

    def stacks(self) -> Stacks:
        """Where the job's Python processes are now, on each host. The job goes on undisturbed.

        Example:
            print(run.stacks())
        """
        return of_job(self._monitor.current_ray(), self._read())

    def diagnose(self, *, ignore: Iterable[str] = ()) -> Findings:
        """Why the job waits, hangs or has failed, the root cause first. `ignore` silences codes.

        It reads the job's log, Ray's state and Kubernetes. If the job is silent, it also watches
        its hosts' stacks, which takes some 15 seconds and disturbs nothing.

        Example:
            run.diagnose()
        """
        return self._diagnose(known_codes(ignore))

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML page: how it ended and why, its readings, and where time and money went.

        It replaces an earlier report, but no other file.

        Example:
            run.report("run.html")
        """
        return save_report(submission_page(self._monitor, self._id, self.diagnose), path)

    def stop(self) -> None:
        """Ask Ray to end the job, on all of its hosts. Does nothing if it has ended."""
        stop_job(self._monitor.current_ray(), self._id)

    def wait(
        self, *, timeout: float | None = None, quiet: bool = False, logs: bool = False
    ) -> None:
        """Return when the job has succeeded; raise `JobFailed` if it fails, is stopped or is lost.

        With `logs`, print its log meanwhile. Neither `WaitTimeout` nor an interrupt stops the job.

        Example:
            cluster.submit("python train.py", working_dir=".").wait(logs=True)
        """
        deadline, progress = Deadline(timeout), Progress(quiet=quiet)
        try:
            self._wait(deadline, progress, logs=arguments.flag(logs, "logs"))
        except JobLost:
            if not self._has_succeeded:
                raise

    def _wait(self, deadline: Deadline, progress: Progress, *, logs: bool) -> None:
        obstacle: str | None = None if logs else ""
        for job, lines in self._watch(deadline, logs, None):
            if lines:
                print("\n".join(lines), flush=True)
            if obstacle is not None:
                with deadline.round():
                    obstacle = self._obstacle() if job.hosts and not job.is_over else None
            progress.show(f"Job {self.id}: {job.status}{obstacle or ''}")
            if deadline.passed and not job.is_over:
                timeout = WaitTimeout(
                    f"Job {self.id} is still {job.status} after {deadline.timeout:g} s, and keeps "
                    f"running{obstacle or '.'} See logs(), then wait() again or stop() it."
                )
                raise explained(timeout, partial(self._diagnose, is_brief=True))
        if job.status != "SUCCEEDED":
            with deadline.round():
                raise self._failure(job)

    def _read(self) -> Submitted:
        job = read_submission(self._monitor.current_ray(), self._id)
        self._head = head_pod(self._monitor.state) or self._head
        self._has_succeeded = job.status == "SUCCEEDED"
        return job

    def _reader(self, job: Submitted, host: int | None, raw: bool) -> LogReader:
        masker = Masker(raw=True) if arguments.flag(raw, "raw") else job.masker
        return LogReader(self._monitor.ray, self._id, masker, _host(job, host))

    def _watch(
        self, deadline: Deadline, logs: bool, host: int | None, raw: bool = False
    ) -> Iterator[tuple[Submitted, list[str]]]:
        """Yield the job and its new lines until it ends. The log is read last, to be whole."""
        reader = None
        while True:
            job = self._retried(self._read, deadline)
            reader = reader or self._reader(job, host, raw)
            read = partial(reader.read, final=job.is_over)
            yield job, self._retried(read, deadline) if logs else []
            if not reader.is_behind:
                if job.is_over:
                    return
                time.sleep(deadline.tick)

    def _retried(self, read: Callable[[], T], deadline: Deadline) -> T:
        """Call `read`, and retry through an outage: until the deadline, or briefly with none."""
        outage = Deadline(_OUTAGE_SECONDS)
        while True:
            try:
                with deadline.round():
                    return read()
            except (NotFound, Unreachable) as error:
                if isinstance(error, NotFound) or self._is_head_gone(deadline):
                    raise JobLost(
                        f"Job {self.id} was lost with Ray's head, and so was its log. Unless it "
                        f"had ended by then, submit it again. {error}"
                    ) from None
                if deadline.passed:
                    raise WaitTimeout(
                        f"Job {self.id} could not be read after {deadline.timeout:g} s, and was "
                        f"not stopped. {error}"
                    ) from None
                if deadline.timeout is None and outage.passed:
                    raise
                time.sleep(deadline.tick)

    def _is_head_gone(self, deadline: Deadline) -> bool:
        """Whether the head that had the job has died, and no other can take the job over."""
        state, cluster = self._monitor.state, self._monitor.store.resource
        switch = dig_text(cluster, "metadata", "annotations", labels.FT_ENABLED) or ""
        if state.phase in ("queued", "suspended", "deleted"):
            return True
        if switch.lower() == "true" or dig(cluster, "spec", "gcsFaultToleranceOptions") is not None:
            return False
        if self._head is None:
            return False
        pod = next((pod for pod in state.pods if pod.uid == self._head.uid), None)
        if pod and not pod.ready:
            # The Pod outlives a crash of Ray's container, and a sidecar's makes it unready too.
            with contextlib.suppress(Error), deadline.round():
                path = paths.core(state.namespace, "pods", pod.name)
                return _has_ray_ended(self._monitor.ref.client.get(path))
        return pod is None

    def _obstacle(self) -> str | None:
        """Why the job has no slice yet: "" if its driver has not said, None once it has one."""
        with contextlib.suppress(Error):
            for line in reversed(self.logs(tail=5).splitlines()):
                if line.startswith(f"{NOTE}Waiting"):
                    return f". {line.removeprefix(NOTE)}"
                if line.startswith((NOTE, "[host ")):
                    return None
        return ""

    def _diagnose(self, ignore: Collection[str] = (), *, is_brief: bool = False) -> Findings:
        snapshot = snapshot_of(self._monitor.ref)
        self._monitor.current()
        is_gone = self._is_head_gone(Deadline(None))
        job = Asked(self._id, is_submission=True, is_forgotten=is_gone, is_brief=is_brief)
        return Findings(diagnose_with_ray(snapshot, self._monitor, job, ignore=ignore))

    def _failure(self, job: Submitted) -> JobFailed:
        def end_of(host: int | None) -> str:
            lines, _ = self._reader(job, host, raw=False).near_end(_LOG_LINES_IN_ERROR)
            return "\n".join(lines)

        verdict, host = "", None
        try:
            verdict, host, tail = last_words(end_of)
            whose = "Its" if host is None else f"Host {host}'s"
            log = f"\n{whose} log ends:\n{abridged(tail).rstrip()}" if tail.strip() else ""
        except Error as error:  # what killed the job may have taken its log too
            log = f"\nIts log cannot be read: {error}"
        others = " The other hosts were stopped." if host is not None and job.hosts != 1 else ""
        message = f"Job {self.id} ended as {job.status}. {verdict or job.message}{others}{log}"
        diagnose = partial(self._diagnose, is_brief=True)
        return failure(message, diagnose) if job.status == "FAILED" else JobFailed(message)

    def __repr__(self) -> str:
        return f"<Submission {self.id}>"


def _has_ray_ended(pod: Object) -> bool:
    """Whether a Pod's first container, which KubeRay takes for Ray's, no longer runs."""
    name = dig(pod, "spec", "containers", 0, "name")
    state = dig(named(pod, "status", "containerStatuses", name=name), "state")
    return dig(pod, "status", "phase") == "Failed" or bool(state and "running" not in state)


def _host(job: Submitted, host: object) -> int | None:
    if host is None:
        return None
    number = arguments.count(host, "host")
    if not job.hosts:
        raise InvalidSpec(f"Job {job.id} has one log, as it was not given on=. Leave host out.")
    if number >= job.hosts:
        raise InvalidSpec(f"Job {job.id} has hosts 0 to {job.hosts - 1}, so no host {number}.")
    return number
