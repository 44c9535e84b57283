"""Gather a job's report from whatever is left of it. What cannot be read is noted, not raised."""

from __future__ import annotations

import contextlib
import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import structs

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Error, NotFound
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.manifest import CONTAINER, dig, dig_int, dig_items, dig_text, named
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._core.records import Event, Sample, State
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import parse_time
from kuberay_nb._core.wire import WireEvent, trim_event
from kuberay_nb._core.wording import abridged, last_lines
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._hardware.prices import LIST_PRICES
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.logs import submitter_logs
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._ray import jobs
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.metrics import WHOLE_MACHINE, is_whole_machine
from kuberay_nb._ray.run_record import Loss, RunRecord, last_record
from kuberay_nb._ray.spill import read_spill
from kuberay_nb._sizing.cost import cost_of, pod_prices
from kuberay_nb._spec import submitter
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.job_status import LOG_IN_MESSAGE, has_own_cluster, job_status
from kuberay_nb._spec.layout import group_specs, groups_of, is_child_name
from kuberay_nb._views.run_report import Run, Span, run_report_html
from kuberay_nb._views.spill_owners import job_spill

_LINES = 40
_LOST_HOST = re.compile(r"\(Pod (\S+)\) was lost")
_FROM_THE_RECORD = ("lost", "spill", "readings")
_SHARED = "Other jobs on this cluster count here too."

Diagnose = Callable[[], Sequence[Finding]]


def submission_page(monitor: ClusterMonitor, job_id: str, diagnose: Diagnose) -> str:
    """The report of a job on a running cluster."""
    state = monitor.state
    run = Run(name=job_id, state=state, outcome="unknown", message="")
    try:
        job = jobs.read_submission(ray := monitor.current_ray(), job_id)
    except Error as error:
        run.outcome = "lost" if isinstance(error, NotFound) else "unknown"
        run.message = f"Ray cannot tell how it ended. {error}"
        kept = "It was kept on the head, which cannot be read. A RayJob's outlives its cluster."
        _add_note(run, kept, "log", "time", *_FROM_THE_RECORD)
        run.state = replace(monitor.state, history={})
    else:
        run.outcome, run.command = job.status.lower(), job.command
        run.message = job.message or f"It is {run.outcome}."
        run.started, run.ended, state = job.started, job.ended, monitor.state
        events = (e for e in state.events if e.time >= (job.started or 0) - 1)
        run.state = State(
            name=state.name,
            namespace=state.namespace,
            context=state.context,
            time=job.ended or time.time(),
            groups=tuple(group for group in state.groups if job.group in (None, group.name)),
            events=tuple(e for e in events if not job.ended or e.time <= job.ended + 60),
        )
        run.is_simulated = any(pod.simulated for pod in state.pods)
        _add_submission(run, ray, job)
        _add_prices(run, monitor.store.resource)
    return _page(run, diagnose)


def _add_submission(run: Run, ray: RayApi, job: jobs.Submitted) -> None:
    def end_of(host: int | None) -> str:
        return "\n".join(jobs.LogReader(ray, job.id, job.masker, host).near_end(_LINES)[0])

    record = None
    with contextlib.suppress(Error):
        record = last_record(jobs.read_record_text(ray, job.id))
    why_none = (
        "The head has no readings of it: its command has not run, submit() did not start it, or "
        "the head was replaced."
    )
    _add_records(run, [record] if record else [], ray.cluster.resource, job.masker, why_none)
    with _noting(run, "log"):
        _add_log(run, end_of)
    if record is None or record.spills:
        with contextlib.suppress(Error):  # the Pods' totals stand without it
            run.own_spill = job_spill(read_spill(ray), job.id)
    if record and not job.hosts:
        _add_note(run, _SHARED, "readings")
    start, end = job.started or run.state.time, run.state.time
    held = {job.group or "": job.hosts} if job.hosts else _held(run)
    whose = "Its hosts’ cost." if job.hosts else "The whole cluster’s cost, whatever else ran."
    if record is None:
        run.spans = [Span("Starting and running", end - start, None, why_none)]
        return
    began = min(record.began or end, end)
    queued = Span("Queued", max(began - record.started, 0), {}, "Waiting for its hosts.")
    run.spans = [
        Span("Starting", record.started - start, {}, "Ray was setting up its runtime env."),
        *([queued] if job.hosts else []),
        Span("Running", end - began, held, whose),
    ]


def rayjob_page(
    client: Client, resource: Object, *, masker: Masker, log: Callable[[], str], diagnose: Diagnose
) -> str:
    """The report of a RayJob, which needs nothing of its cluster."""
    status, metadata = job_status(resource), resource["metadata"]
    cluster = {"metadata": {"name": status.cluster or ""}, "spec": {}}
    if has_own_cluster(resource):
        cluster["spec"] = dig(resource, "spec", "rayClusterSpec", default={})
    elif status.cluster:
        with contextlib.suppress(Error):
            cluster = client.get(paths.ray(metadata["namespace"], "rayclusters", status.cluster))
    ended = status.ended.timestamp() if status.ended else None
    attempt = f"Attempt {status.attempt}. " if status.attempt > 1 else ""
    run = Run(
        name=metadata["name"],
        state=State(
            name=status.cluster or "",
            namespace=metadata["namespace"],
            context=client.context,
            time=ended or time.time(),
            groups=groups_of(cluster) if cluster["spec"] else (),
        ),
        outcome=status.state,
        message=attempt + (f"{status.reason}: " if status.reason else "") + status.message,
        command=masker.mask(JobSpec.from_manifest(resource).command),
        started=status.started.timestamp() if status.started else None,
        ended=ended,
    )
    pods, why_none = [], _why_no_record(resource)
    try:
        pods = submitter_logs(client, resource)
    except Error as error:
        why_none = str(error)
    run.is_simulated = any(dig(pod, "metadata", "annotations", labels.SIMULATED) for pod, _ in pods)
    records = filter(None, (last_record(text) for _, text in pods))
    _add_records(run, sorted(records, key=lambda record: record.started), cluster, masker, why_none)
    if ended:  # until then, Ray may have answered again since the last copy
        _add_lost_head(run, resource)
    with _noting(run, "log"):
        whole = _log_or_quote(log, resource, masker)
        _add_log(run, lambda host: last_lines(jobs.of_host(whole, host), _LINES))
    with _noting(run, "events"):
        run.state = replace(run.state, events=_events(client, resource, cluster, masker))
    run.spans = list(_rayjob_spans(run, resource))
    _add_prices(run, cluster)
    if not has_own_cluster(resource):
        _add_note(run, _SHARED, "time", *(("spill", "readings") if run.records else ()))
    elif ended and JobSpec.from_manifest(resource).keep_cluster:
        _add_note(run, "A cluster that is kept bills on after this.", "time")
    return _page(run, diagnose)


def _why_no_record(resource: Object) -> str:
    if not dig(resource, "status", "dashboardURL"):
        return "There are no readings: its cluster has not been ready."
    if not submitter.has_submitter(resource):
        return "Readings are kept in the submitter Pod's log, which only K8sJobMode has."
    container = dig(resource, *submitter.TEMPLATE, "spec", "containers", 0)
    if not named(container, "env", name=submitter.RECORDER):
        return (
            "Nothing recorded it. launch() adds the recorder, unless the submitter has a command "
            "or BASH_ENV of its own."
        )
    return (
        "No submitter Pod's log holds readings. The first come after 30 s, need its shell to be "
        "bash, and go with that Pod, as when its node is removed."
    )


def _log_or_quote(log: Callable[[], str], resource: Object, masker: Masker) -> str:
    try:
        return log()
    except Error:
        message = masker.mask(dig_text(resource, "status", "message") or "")
        if quoted := message.partition(LOG_IN_MESSAGE)[2].partition("\n")[2]:
            return quoted
        raise


def _events(client: Client, resource: Object, cluster: Object, masker: Masker) -> tuple[Event, ...]:
    metadata = resource["metadata"]
    since = parse_time(metadata["creationTimestamp"]).timestamp()
    names = (metadata["name"], cluster["metadata"]["name"])
    events = (
        trim_event(msgspec.convert(event, WireEvent), masker)
        for event in dig_items(client.get(paths.core(metadata["namespace"], "events")), "items")
        if (about := dig_text(event, "involvedObject", "name"))
        and (about in names or is_child_name(cluster, about))
    )
    return tuple(sorted((e for e in events if e.time >= since), key=lambda event: event.time))


def _rayjob_spans(run: Run, resource: Object) -> Iterator[Span]:
    created, end = parse_time(resource["metadata"]["creationTimestamp"]).timestamp(), run.state.time
    start = min(run.started or end, end)
    if dig_int(resource, "status", "failed", default=0) > (run.outcome == "failed"):
        yield Span("Earlier attempts", start - created, None, "KubeRay keeps nothing of them.")
    else:
        yield Span("Queued", start - created, {}, "Or suspended, with any run before that.")
    handed = dig_text(resource, "status", "rayJobInfo", "startTime")
    first = next((record.began for record in run.records if record.began), None)
    began = first or (parse_time(handed).timestamp() if handed else None)
    designed = {group.name: float(group.pods) for group in run.state.groups} or None
    if began is None and dig(resource, "status", "jobStatus"):
        yield Span(
            "Starting and running", end - start, designed, "This KubeRay does not say which."
        )
        return
    began = min(max(began or end, start), end)
    note = "Waiting for Pods and the runtime env. At most: a node bills once it exists."
    yield Span("Starting", began - start, designed, note)
    yield Span("Running", end - began, _held(run), None if began < end else "It has not run.")


def _held(run: Run) -> Mapping[str, float] | None:
    """The Pods of each group: as they were recorded, or else as they were designed."""
    if not (seconds := sum(record.seconds for record in run.records)):
        return {group.name: group.pods for group in run.state.groups} or None
    held: dict[str, float] = {}
    for record in run.records:
        for group, use in record.groups.items():
            held[group] = held.get(group, 0) + use.pods / seconds
    return held


def _add_prices(run: Run, cluster: Object) -> None:
    if not cluster["spec"]:
        run.notes["time"] = "Its cluster cannot be read, so there are no prices."
        return
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayCluster", **cluster}
    names = [group.name for group in run.state.groups]
    spec, prices = ClusterSpec.from_manifest(manifest), LIST_PRICES._in_context(run.state.context)
    run.prices, cost = pod_prices(spec, prices), cost_of(spec, prices)
    costly = zip(groups_of(cluster), Resource(manifest).groups, strict=False)
    run.accelerated = [g.name for g, of in costly if (of.chips or of.gpus) and g.name in names]
    unpriced = ", ".join(name for name in names if name not in run.prices)
    notes = dict.fromkeys(x.note for x in cost.lines if x.note and x.each_per_hour is not None)
    run.notes["time"] = " ".join([f"Estimated for whole nodes, from {cost.source}.", *notes]) + (
        f" Without {unpriced}, for which there is no price." if unpriced else ""
    )


def _add_records(
    run: Run, records: Iterable[RunRecord], cluster: Object, masker: Masker, why_none: str
) -> None:
    run.records = [_masked(record, masker) for record in records]
    history: dict[str, list[Sample]] = {}
    of_machines = set()
    for record in run.records:
        for name, samples in record.lines.items():
            group, measured = record.measured.get(name, ("", 0))
            changes: dict[str, Any] = {"simulated": run.is_simulated}
            if _measures_machine(dig(group_specs(cluster), group, *CONTAINER), measured):
                changes.update(cpus_used=None, memory_used_bytes=None)
                of_machines.add(group)
            history.setdefault(name, []).extend(
                structs.replace(s, after_gap=s.after_gap or not at, **changes)
                for at, s in enumerate(samples)
            )
    run.state = replace(run.state, history={name: s for name, s in history.items() if s})
    last = run.records[-1] if run.records else None
    end = run.ended or time.time()  # what goes after it is being cleared away
    if not history:
        why = f"Ray could not be read. {last.error}" if last and last.error else None
        why = why or ("It has not had its hosts." if last else why_none)
        _add_note(run, why, *_FROM_THE_RECORD)
    elif last and (last.silent < end if last.silent else not last.is_whole):
        cause = f"Ray then stopped answering ({last.error})." if last.silent else ""
        until = time.strftime("%b %d %H:%M:%S", time.localtime(last.until))
        _add_note(run, f"Recorded until {until}. {cause}", *_FROM_THE_RECORD)
    if of_machines:
        _add_note(run, f"In {', '.join(sorted(of_machines))}: {WHOLE_MACHINE}", "readings")
    run.losses = [x for record in run.records for x in record.losses if (x.time or 0) < end]
    named_ones = sum(len(record.losses) for record in run.records)
    if len(run.losses) == named_ones and (more := sum(r.lost for r in run.records) - named_ones):
        _add_note(run, f"And {more:,} more.", "lost")


def _measures_machine(container: object, cgroup_bytes: float | None) -> bool:
    limit = float(quantity_or_none(dig(container, "resources", "limits", "memory")) or 0)
    is_privileged = dig(container, "securityContext", "privileged") is True
    return is_whole_machine(cgroup_bytes, limit, privileged=is_privileged)


def _add_note(run: Run, note: str, *sections: str) -> None:
    for section in sections:
        run.notes[section] = f"{run.notes.get(section, '')} {note}".strip()


def _masked(record: RunRecord, masker: Masker) -> RunRecord:
    losses = [structs.replace(loss, reason=masker.mask(loss.reason)) for loss in record.losses]
    return structs.replace(record, losses=losses, error=record.error and masker.mask(record.error))


def _add_lost_head(run: Run, resource: Object) -> None:
    name = dig_text(resource, "status", "rayClusterStatus", "head", "podName") or "the head"
    for record in run.records:
        pod = next((pod for pod in record.lines if "-head" in pod), name)
        # The last reading has little time, and may only have been slow.
        saw_end = run.outcome == "succeeded" or record.status in ("SUCCEEDED", "FAILED", "STOPPED")
        if record.lines and record.silent and record.silent < run.state.time and not saw_end:
            reason = f"Nothing: its dashboard stopped answering ({record.error})."
            run.losses = [*run.losses, Loss(pod, record.silent, reason)]


def _add_log(run: Run, end_of: Callable[[int | None], str]) -> None:
    """Show the end of the log, or of the failing host's. A host that was lost counts as lost."""
    verdict, host, log = jobs.last_words(end_of)
    if host is not None:
        run.log_title = f"Host {host}’s last lines"
        if verdict.partition(f" {host} ")[2] not in run.message:
            run.message += f" {verdict}"
        # The job may end before Ray counts the node as dead.
        if (lost := _LOST_HOST.search(verdict)) and lost[1] not in [x.pod for x in run.losses]:
            reason = "The job's process there died with its Pod, or was killed."
            run.losses = [*run.losses, Loss(lost[1], None, reason)]
    run.log = abridged(io.StringIO(log, newline=None).read().rstrip())
    if not run.log:
        run.notes["log"] = "It has printed nothing."


def _page(run: Run, diagnose: Diagnose) -> str:
    with _noting(run, "why"):
        run.findings = diagnose()
        if not run.findings:
            run.notes["why"] = "diagnose() has no findings."
    none = "" if any(event.type == "Warning" for event in run.state.events) else "None. "
    run.notes.setdefault("events", f"{none}Kubernetes keeps events for about an hour.")
    return run_report_html(run)


@contextlib.contextmanager
def _noting(run: Run, section: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        run.notes[section] = f"Not read. {error}"
