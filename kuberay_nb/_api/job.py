"""The handle of one RayJob."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from kuberay_nb._actions.check import Findings, known_codes
from kuberay_nb._actions.diagnose import diagnose_rayjob, explained, failure
from kuberay_nb._actions.save import save_report
from kuberay_nb._api.base import Workload
from kuberay_nb._api.run_report import rayjob_page
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import (
    Conflict,
    Error,
    Forbidden,
    InvalidSpec,
    JobFailed,
    JobLost,
    NotFound,
    WaitTimeout,
)
from kuberay_nb._core.manifest import dig, dig_text
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.wording import abridged, last_lines
from kuberay_nb._kube.client import Object
from kuberay_nb._kube.logs import job_output, submitter_log
from kuberay_nb._ray.jobs import END_BYTES, read_job_log, read_log_end
from kuberay_nb._ray.stacks import Stacks
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.job_status import (
    ENDED,
    LOG_IN_MESSAGE,
    JobStatus,
    has_own_cluster,
    job_status,
    queue_of,
)

_LOG_LINES_IN_ERROR = 30
_SUSPEND_SECONDS = 300


class Job(Workload):
    """A RayJob, from `Connection.launch` or `Connection.job`. It runs on when the kernel ends.

    The handle stays with this one: a job made later under the same name is another.
    """

    def status(self) -> JobStatus:
        """How far it has come."""
        return job_status(self._ref.read())

    def wait(self, *, timeout: float | None = None, quiet: bool = False) -> None:
        """Return when the job has succeeded, showing progress and the current obstacle meanwhile.

        Raises `JobFailed`, with the end of the log, if it is stopped, its last attempt fails, or
        it is deleted. Neither `WaitTimeout` nor an interrupt stops the job.

        Example:
            k8s.launch(kn.JobSpec("train", "python train.py", cluster=spec)).wait()
        """

        def check(resource: Object) -> tuple[bool, str]:
            status = job_status(resource)
            if status.state in ("failed", "stopped"):
                raise self._failure(resource)
            if dig(resource, "status", "jobStatus") == "RUNNING" and not has_own_cluster(resource):
                with contextlib.suppress(Forbidden):
                    if status.cluster and not self._cluster_of(resource):
                        raise NotFound(f"Its cluster {status.cluster} was deleted.")
            return status.state == "succeeded", self._sentence(status)

        try:
            self._wait(check, timeout=timeout, quiet=quiet)
        except WaitTimeout as error:
            if dig(self._ref.latest, "status", "jobStatus") != "RUNNING":
                raise
            raise explained(error, partial(self._diagnose, is_brief=True)) from None
        except NotFound as error:
            if job_status(self._ref.latest).state != "succeeded":
                raise JobLost(f"Job {self.name} was not seen to succeed. {error}") from None

    def logs(self, *, tail: int | None = None, raw: bool = False) -> str:
        """What this attempt has printed so far, or its last `tail` lines, with credentials hidden.

        Once the cluster has gone it comes from the submitter's Pod, and raises `NotFound` without.
        `raw` hides nothing.
        """
        count = None if tail is None else arguments.count(tail, "tail")
        return last_lines(self._log(self._ref.read(), raw=arguments.flag(raw, "raw")), count)

    def diagnose(self, *, ignore: Iterable[str] = ()) -> Findings:
        """Why it waits, hangs or has failed, the root cause first. `ignore` silences codes.

        It reads Kubernetes and the job's log and, while its cluster lasts, Ray's state and stacks.
        """
        return self._diagnose(known_codes(ignore))

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML page: how it ended and why, its readings, and where time and money went.

        It needs no cluster, only the RayJob and its submitter's Pod. It replaces an earlier report,
        but no other file.

        Example:
            k8s.job("train").report("train.html")
        """
        resource = self._ref.read()
        page = rayjob_page(
            self._client,
            resource,
            masker=self._masker(resource),
            log=lambda: self._log(resource),
            diagnose=self.diagnose,
        )
        return save_report(page, path)

    def stacks(self) -> Stacks:
        """Where the Python processes of a job with `on=` are now, on each host."""
        resource = self._ref.read()
        job_id, cluster = dig_text(resource, "status", "jobId"), self._cluster_of(resource)
        if not JobSpec.from_manifest(resource).on:
            raise InvalidSpec(f"{self.name} was not given on=, so it cannot be asked for stacks.")
        if (state := job_status(resource).state) != "running" or not (job_id and cluster):
            raise Conflict(f"Job {self.name} is {state}, so it has no stacks.")
        return cluster.submission(job_id).stacks()

    def suspend(self, *, wait: bool = True) -> None:
        """End the job's command and remove its cluster and log. `resume` starts it afresh.

        With `wait`, return only when KubeRay has suspended it.
        """
        arguments.flag(wait, "wait")
        self._set_suspended(True)

        def check(resource: Object) -> tuple[bool, str]:
            status = job_status(resource)
            if status.state in ENDED or not dig(resource, "spec", "suspend"):
                raise Conflict(f"{self.name} was not suspended. {self._sentence(status)}")
            return status.state == "suspended", self._sentence(status)

        if wait:
            self._wait(check, timeout=_SUSPEND_SECONDS, quiet=True)

    def resume(self) -> None:
        """Run a suspended job from its start, on a new cluster, and return at once."""
        self._set_suspended(False)

    def _diagnose(self, ignore: Collection[str] = (), *, is_brief: bool = False) -> Findings:
        cluster = None
        with contextlib.suppress(Forbidden):
            cluster = self._cluster_of(self._ref.read())
        monitor = cluster._monitor if cluster else None
        return Findings(diagnose_rayjob(self._ref, monitor, self.logs, ignore, is_brief=is_brief))

    def _cluster_name(self, resource: Object) -> str | None:
        return job_status(resource).cluster

    def _sentence(self, status: JobStatus) -> str:
        attempt = f" (attempt {status.attempt})" if status.attempt > 1 else ""
        return f"Job {self.name}: {status.state}{attempt}. {status.message}"

    def _why_not_switchable(self, resource: Object) -> str | None:
        """Why it can be neither suspended nor resumed, or None if it can."""
        if (state := job_status(resource).state) in (*ENDED, "deleting"):
            return f"its state is {state}. To run it again, delete it and launch it."
        if queue_of(resource):
            return "Kueue decides when it runs. To take it out of the queue, delete it."
        # KubeRay would take the switch for an invalid spec, and never act on the job again.
        if not (has_own_cluster(resource) and dig(resource, "spec", "shutdownAfterJobFinishes")):
            return "KubeRay allows that only if it removes the job's cluster. Delete it to end it."
        return None

    def _set_suspended(self, suspended: bool) -> None:
        if reason := self._why_not_switchable(self._ref.read()):
            verb = "suspended" if suspended else "resumed"
            raise InvalidSpec(f"{self.name} cannot be {verb}: {reason}")
        self._ref.patch([{"op": "add", "path": "/spec/suspend", "value": suspended}])

    def _log(self, resource: Object, *, raw: bool = False, end_only: bool = False) -> str:
        """The log from Ray, or from the submitter's Pod, whichever has it."""
        status = job_status(resource)
        if not dig(resource, "status", "dashboardURL") and status.state not in ENDED:
            return ""
        from_ray = partial(self._log_from_ray, end_only=end_only)
        readers: list[Callable[[Object], str | None]] = [from_ray, self._log_from_submitter]
        if status.state in ENDED and dig(resource, "spec", "shutdownAfterJobFinishes"):
            readers.reverse()
        refusal: Error | None = None
        for read in readers:
            try:
                if (log := read(resource)) is not None:
                    return self._masker(resource, raw=raw).mask(log)
            except NotFound:
                continue
            except Error as error:
                refusal = refusal or error
        if refusal:
            raise refusal
        if status.state not in ENDED and not dig(resource, "status", "jobStatus"):
            return ""
        raise NotFound(
            f"{self.name} has no log: its command never ran, or the log went with its cluster and "
            "no submitter's Pod holds a copy. In Python, keep_cluster=True keeps Ray's own."
        )

    def _masker(self, resource: Object, *, raw: bool = False) -> Masker:
        cluster = None
        with contextlib.suppress(Error):
            cluster = self._cluster_of(resource)
        return Masker(resource, secrets=cluster._monitor.ray.secrets() if cluster else (), raw=raw)

    def _log_from_ray(self, resource: Object, *, end_only: bool) -> str | None:
        job_id, cluster = dig_text(resource, "status", "jobId"), self._cluster_of(resource)
        if not (job_id and cluster and dig(resource, "status", "dashboardURL")):
            return None
        ray = cluster._monitor.current_ray()
        return read_log_end(ray, job_id, END_BYTES)[0] if end_only else read_job_log(ray, job_id)

    def _log_from_submitter(self, resource: Object) -> str | None:
        log = submitter_log(self._client, resource)
        output = None if log is None else job_output(log)
        # If it could not hand the job over, its own log says why.
        return log if output is None and job_status(resource).state in ENDED else output

    def _failure(self, resource: Object) -> JobFailed:
        status = job_status(resource)
        reason = f" ({status.reason})" if status.reason else ""
        attempts = f" after {status.attempt} attempts" if status.attempt > 1 else ""
        outcome = "failed" if status.state == "failed" else "did not finish"
        headline = f"Job {self.name} {outcome}{attempts}{reason}. {status.message}"
        if not dig(resource, "status", "dashboardURL"):
            return JobFailed(f"{headline} Its command never ran.")
        try:
            log = self._log(resource, end_only=True)
        except Error as error:
            quoted = (dig_text(resource, "status", "message") or "").partition(LOG_IN_MESSAGE)[2]
            if not (log := self._masker(resource).mask(quoted.partition("\n")[2])):
                return JobFailed(f"{headline}\nIts log cannot be read: {error}")
        tail = abridged(last_lines(log, _LOG_LINES_IN_ERROR).rstrip())
        message = f"{headline}\nIts log ends:\n{tail}" if tail else headline
        return failure(message, self.diagnose) if status.state == "failed" else JobFailed(message)
