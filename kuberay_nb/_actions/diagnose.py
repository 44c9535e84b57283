"""Diagnosing work on Ray: joins Kubernetes' view, Ray's own tables, logs and stacks.

Ray is asked only here, on demand.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import Any, TypeVar

from kuberay_nb._core.errors import Error, JobFailed, NotFound, WaitTimeout
from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import Deadline, pass_on_deadline
from kuberay_nb._doctor.diagnose import WAITS, diagnose, joined, ray_findings
from kuberay_nb._doctor.logs.read import log_findings
from kuberay_nb._doctor.ray_rules.hangs import SILENT_SECONDS
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot, Row, Run
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.snapshot import Snapshot, name_of
from kuberay_nb._doctor.tried_fixes import unless_tried
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.snapshots import snapshot_of
from kuberay_nb._ray import state
from kuberay_nb._ray.jobs import NOTE, LogReader, Submitted, read_submission, submissions_among
from kuberay_nb._ray.metrics import pods_of_nodes, read_summary
from kuberay_nb._ray.remote.recorder import HOST_LINE
from kuberay_nb._ray.stacks import activity_of
from kuberay_nb._spec.job_status import ENDED, LOG_IN_MESSAGE, job_status

T = TypeVar("T")

_MOST_JOBS, _MOST_WORKER_LOGS = 5, 3
# A row carries its whole runtime env.
_MOST_ROWS = 300
_EXPLAINING_SECONDS = 5
_NO_CAUSE = ("log-unknown", "job-failed")
_LOSS = re.compile(
    r"LostError|OwnerDied|NodeDied|ReconstructionFailed|node has died|marked dead|\) was lost"
)
_NEWS = re.compile(r"\[host \d+\] (?!.*(?i:waiting|stuck|slow_operation_alarm))")
_IN_STATUS = "In its status"


@dataclasses.dataclass(frozen=True)
class Asked:
    """The one job that a diagnosis is about."""

    id: str
    is_submission: bool = False
    """If so, it gets Kubernetes' findings only where it waits for Pods or has lost one."""
    is_forgotten: bool = False
    is_brief: bool = False
    """Whether to read only the two ends of a long log, and no stacks."""


def diagnose_with_ray(
    snapshot: Snapshot,
    monitor: ClusterMonitor,
    job: Asked | None = None,
    *,
    ignore: Collection[str] = (),
) -> list[Finding]:
    """Every finding about a cluster, or about one of its jobs, the root cause first."""
    of_kubernetes = diagnose(snapshot, ignore=ignore)
    top = snapshot.find("RayCluster", monitor.ref.name)
    if top is None:
        return of_kubernetes
    reader = _Reader(monitor, ResourceSnapshot(snapshot, top), job)
    ray = reader.read()
    silenced = {*ignore, *ray.live.resource.silenced}
    found = [f for f in (*ray_findings(ray), *reader.of_logs) if f.code not in silenced]
    found = [unless_tried(f, ray.live.resource, reader.own_envs) for f in found]
    found = [dataclasses.replace(f, message=reader.masker.mask(f.message)) for f in found]
    return joined(of_kubernetes, found, is_submission=bool(job and job.is_submission))


def diagnose_rayjob(
    ref: ResourceRef,
    monitor: ClusterMonitor | None,
    read_log: Callable[[], str],
    ignore: Collection[str] = (),
    *,
    is_brief: bool = False,
) -> list[Finding]:
    """Every finding about a RayJob. With no Ray to ask, `read_log` gives the log that is left."""
    snapshot = snapshot_of(ref)
    job = next(job for job in snapshot.of("RayJob") if name_of(job) == ref.name)
    status, phase = job["status"], job_status(job.root).state
    ignore = {*ignore, *Resource(job.root).silenced}
    if not status["jobStatus"].text:
        return diagnose(snapshot, ignore=ignore)
    # KubeRay removes a job's cluster as it ends, and that is no loss.
    if monitor and not (phase in ENDED and job["spec", "shutdownAfterJobFinishes"].is_true):
        asked = Asked(status["jobId"].text, is_brief=is_brief)
        return diagnose_with_ray(snapshot, monitor, asked, ignore=ignore)
    log = ""
    with contextlib.suppress(Error):
        log = read_log()
    said = status["message"].text.partition(LOG_IN_MESSAGE)[0] if log else status["message"].text
    found = _findings_in(
        {"": log.splitlines(), _IN_STATUS: said.splitlines()},
        object=job.object,
        has_failed=status["jobStatus"].text == "FAILED",
        has_succeeded=phase == "succeeded",
    )
    found = [unless_tried(f, Resource(job.root)) for f in found if f.code not in ignore]
    return joined(diagnose(snapshot, ignore=ignore), found)


def failure(message: str, find: Callable[[], Sequence[Finding]]) -> JobFailed:
    """The error of a failed job, led by its root cause and the fix where those can be found."""
    findings = _if_found(find)
    errors = [f for f in findings[:1] if f.severity == "error"]
    causes = [f for f in errors if f.code not in _NO_CAUSE or f.field == "status.message"]
    error = JobFailed("".join(f"{cause.message}\nFix: {cause.fix}\n" for cause in causes) + message)
    error.findings = tuple(findings)
    return error


def explained(timeout: WaitTimeout, find: Callable[[], Sequence[Finding]]) -> WaitTimeout:
    """The timeout of a wait for a job, with what a brief diagnosis finds in the job's way."""
    with Deadline(_EXPLAINING_SECONDS).enforced():
        found = [f for f in _if_found(find) if f.severity == "error" or f.code in WAITS]
    known = {finding.code for finding in timeout.findings}
    error = WaitTimeout(str(timeout), findings=[f for f in found if f.code not in known])
    error.findings = (*timeout.findings, *error.findings)
    return error


def _if_found(find: Callable[[], Sequence[Finding]]) -> Sequence[Finding]:
    try:
        return find()
    except Exception:  # the caller waits for its own error, and diagnose() would raise this again
        logging.getLogger(__name__).debug("The job was not diagnosed.", exc_info=True)
        return ()


class _Reader:
    """Reads what the rules need, and notes what Ray would not give."""

    def __init__(self, monitor: ClusterMonitor, live: ResourceSnapshot, job: Asked | None) -> None:
        self._monitor, self._ray, self._live, self._job = monitor, monitor.ray, live, job
        self._unread: dict[str, Exception] = {}
        self.of_logs: list[Finding] = []
        self.own_envs: list[object] = []
        self.masker = Masker(secrets=self._ray.secrets())

    def read(self) -> RaySnapshot:
        ray, live, only = self._ray, self._live, self._job.id if self._job else None
        empty = RaySnapshot(live=live, only=only, unread=self._unread)
        if self._job and self._job.is_forgotten:
            return dataclasses.replace(empty, is_forgotten=True)
        try:
            self._monitor.current()
            drivers = ray.items("/api/jobs/")
            jobs = submissions_among(ray, drivers)
            asked = [read_submission(ray, only)] if only else _current(jobs)
        except Error as error:
            self._unread["its jobs, nodes and tasks"] = error
            is_going = live.head is None and any(pod.record.is_head for pod in live.all_pods)
            is_forgotten = bool(only) and (is_going or isinstance(error, NotFound))
            return dataclasses.replace(empty, is_forgotten=is_forgotten)
        self.masker = Masker(*(one.get("runtime_env") for one in drivers), secrets=ray.secrets())
        if only:
            self.own_envs = [d.get("runtime_env") for d in drivers if d["submission_id"] == only]
        own = {"job_id": asked[0].ray_id} if only and asked[0].ray_id else {}
        with ThreadPoolExecutor(4, "kuberay-nb diagnosis", pass_on_deadline()) as pool:
            examining = pool.map(self._examined, asked)
            tasks = [
                *self._rows("tasks", _MOST_ROWS, state="PENDING_NODE_ASSIGNMENT", **own),
                *self._rows("tasks", _MOST_ROWS, state="FAILED", **own),
                *self._rows("tasks", _MOST_ROWS, state="RUNNING"),
            ]
            actors = [
                *self._rows("actors", state.MOST_ROWS, state="!DEAD"),
                *self._rows("actors", _MOST_ROWS, state="DEAD", **own),
            ]
            summaries = self._tried("nodes", lambda: read_summary(ray)) or []
            stores = {node.raylet.node_id: node.raylet.store_stats for node in summaries}
            examined = list(examining)
            self.of_logs = [finding for _, findings in examined for finding in findings]
            found = dataclasses.replace(
                empty,
                tasks=tasks,
                actors=actors,
                placement_groups=self._rows("placement_groups", state.MOST_ROWS, state="!REMOVED"),
                nodes=self._rows("nodes", state.MOST_ROWS),
                pod_of=pods_of_nodes(summaries, ray.cluster.state.pods),
                stores={
                    key: (s.restored_bytes_total, s.spilled_bytes_total, s.object_store_bytes_avail)
                    for key, s in stores.items()
                    if s
                },
                runs=[run for run, _ in examined],
                others=[_run(job) for job in jobs if job.id not in {one.id for one in asked}],
            )
        self._read_dead_workers(found)
        return found

    def _tried(self, what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except Error as error:
            self._unread[what] = error
            return None

    def _rows(self, kind: str, limit: int, **equal: str) -> Sequence[Row]:
        if kind in self._unread:
            return ()
        return self._tried(kind, lambda: state.rows(self._ray, kind, equal, limit=limit)[0]) or ()

    def _examined(self, job: Submitted) -> tuple[Run, list[Finding]]:
        """A job, with its hosts' stacks if it is silent, and the findings of its log."""
        reader = LogReader(self._ray, job.id, job.masker, None)
        pods, said, end = list[str](), dict[str, Any](), list[str]()

        def noted(lines: Iterable[str]) -> Iterator[str]:
            try:
                for line in lines:
                    if host := HOST_LINE.match(line):
                        pods.append(host[1])
                    elif line.startswith(f"{NOTE}Waiting"):
                        said["waits_for"] = line
                    elif _LOSS.search(line):
                        said["told_loss"] = line
                    yield line
            except Error as error:
                self._unread["logs"] = error

        start: Iterable[str] = reader.lines()
        if self._job and self._job.is_brief:
            start, end = self._tried("logs", reader.ends) or ([], [])
        log = noted(start) if job.status == "FAILED" else _without_retried(noted(start))
        if job.status == "STOPPED":  # what a job prints as it is stopped is no fault
            log = takewhile(lambda line: "SIGTERM" not in line, log)
        message = job.message if job.status == "FAILED" else ""
        findings = _findings_in(
            {"": log, "Near its log's end": noted(end), _IN_STATUS: message.splitlines()},
            object=f"Job/{job.id}",
            has_failed=job.status == "FAILED",
            has_succeeded=job.status == "SUCCEEDED",
            masker=job.masker,
        )
        run = dataclasses.replace(_run(job), pods=job.pods or pods, **said)
        # A notebook's hold never prints, and a job on one host has no peer to differ from.
        is_wanted = not self._job.is_brief if self._job else len(job.pods) > 1
        if job.status == "RUNNING" and not job.notebook and is_wanted:
            run = self._tried("stacks", lambda: self._watched(job, run, reader)) or run
        return run, findings

    def _watched(self, job: Submitted, run: Run, reader: LogReader) -> Run:
        """Watch the hosts if the job is silent. Ray's notices and "still waiting" are no news."""

        def end_of_log() -> tuple[list[str], bool]:
            lines, _ = reader.near_end(_MOST_ROWS)
            news = [line for line in lines if not job.pods or _NEWS.match(line)]
            return news[-3:], news[-1:] == lines[-1:]

        age, (before, ends_in_news) = reader.age(), end_of_log()
        is_new = self._live.snapshot.now - run.started < 2 * SILENT_SECONDS
        if age < SILENT_SECONDS and (ends_in_news or is_new):
            return run
        start, hosts = time.monotonic(), activity_of(self._ray, job)
        age += time.monotonic() - start
        # Equal lines may have been added, which only the file's time shows.
        after, ends_in_news = end_of_log()
        has_grown = reader.age() < age - SILENT_SECONDS / 2
        if after != before or (ends_in_news and has_grown):
            return run
        return dataclasses.replace(run, silent_seconds=age, hosts=hosts)

    def _read_dead_workers(self, ray: RaySnapshot) -> None:
        """A worker's last words may never reach its job's log."""
        died = [
            row
            for row in ray.asked(ray.tasks)
            if row.get("error_type") in ("WORKER_DIED", "ACTOR_DIED", "ACTOR_UNAVAILABLE")
            and row.get("worker_id")
        ]
        for row in list({row["name"]: row for row in died}.values())[:_MOST_WORKER_LOGS]:
            run, pod = ray.run_of(row), ray.pod_of.get(row["node_id"])
            said = {f.object for f in self.of_logs if f.code in ("log-error", "log-exception")}
            if run is None or run.status not in ("FAILED", "RUNNING") or run.at.object in said:
                continue
            lines = self.masker.mask(self._errors_of(row)).splitlines()
            found = log_findings(lines, object=run.at.object, has_failed=True)[0]
            if found.code != "log-unknown":
                message = f"In the worker of {row['name']}, on Pod {pod}: {found.message}"
                severity: Severity = "error" if run.ended else "warning"
                self.of_logs.append(dataclasses.replace(found, severity=severity, message=message))

    def _errors_of(self, task: Row) -> str:
        """The end of what a task's worker wrote to standard error."""
        node, glob = task["node_id"], f"worker-{task['worker_id']}-*.err"
        with contextlib.suppress(Error):  # its node may have gone
            for name in state.log_names(self._ray, node, glob, timeout=5):
                return state.log_file(self._ray, node, name, _MOST_ROWS).decode(errors="replace")
        return ""


def _findings_in(parts: Mapping[str, Iterable[str]], **options: Any) -> list[Finding]:
    """Read texts in turn, as one log. A finding gives a text's name, if any, in place of its line.

    A job's status comes last. It alone tells of a runtime env that failed.
    """
    ends: dict[str, int] = {}

    def lines() -> Iterator[str]:
        count = 0
        for name, part in parts.items():
            for line in part:
                ends[name] = count = count + 1
                yield line

    def placed(finding: Finding) -> Finding:
        line = finding.line or 0
        if not (line and (name := next((name for name in ends if line <= ends[name]), ""))):
            return finding
        message = finding.message.replace(f"Line {line:,}", name, 1)
        return dataclasses.replace(finding, line=None, message=message)

    return [placed(finding) for finding in log_findings(lines(), **options)]


def _without_retried(log: Iterable[str]) -> Iterator[str]:
    """Blank the tracebacks of tasks that Ray runs again. `task-retrying` says if that goes on."""
    is_inside = False
    for line in log:
        is_start = "so the task will be retried" in line
        yield "" if is_inside or is_start else line
        is_frame = line.startswith((" ", "Traceback")) or "::" in line.partition("(")[0]
        is_inside = line.rstrip().endswith("exception:") if is_start else is_inside and is_frame


def _current(jobs: list[Submitted]) -> list[Submitted]:
    """The jobs that run, and those that have ended since the newest began."""
    newest = max((job.started or 0 for job in jobs), default=0)
    current = [job for job in jobs if not job.is_over or (job.ended or 0) >= newest]
    return sorted(current, key=lambda job: job.status == "SUCCEEDED")[:_MOST_JOBS]


def _run(job: Submitted) -> Run:
    return Run(
        id=job.id,
        status=job.status,
        ray_id=job.ray_id,
        started=job.started or 0,
        ended=job.ended,
        message=job.message,
        group=job.group,
        pods=job.pods,
        owner=job.owner,
        notebook=job.notebook,
    )
