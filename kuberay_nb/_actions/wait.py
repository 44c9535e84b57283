"""Wait for a RayCluster, RayJob or RayService. There is one loop, and each kind has its check."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kuberay_nb._core.errors import Error, InvalidSpec, Unreachable, WaitTimeout
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.all_rules import BLOCKING, PERMANENT
from kuberay_nb._doctor.diagnose import diagnose
from kuberay_nb._kube.client import CONNECT_SECONDS, Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.snapshots import snapshot_of
from kuberay_nb._spec.layout import short_groups

# KubeRay itself reconciles every 2 or 3 s.
_POLL_SECONDS = 1.0
_FIRST_DIAGNOSIS_SECONDS, _LAST_DIAGNOSIS_SECONDS = 3.0, 60.0

WorkloadCheck = Callable[[Object], tuple[bool, str]]
"""Given a RayJob or RayService: whether the wait is over, and a sentence. Raises for a failure."""


class WaitStatus(NamedTuple):
    """What one round of a wait found."""

    is_over: bool
    line: str
    findings: Sequence[Finding] = ()
    detail: str = ""
    """Follows `line` when no finding says what is in the way."""


def wait_for(
    ref: ResourceRef,
    check: Callable[[bool], WaitStatus],
    *,
    deadline: Deadline,
    progress: Progress,
    monitor: ClusterMonitor | None = None,
    advice: str = "Nothing was deleted. In Python, wait() again or delete().",
) -> None:
    """Call `check` until it says that the wait is over, and show its progress meanwhile.

    `check` is told whether this round is the last, and runs at least once. With a `monitor` it runs
    at each change of the watch; without, once a second. An outage does not end the wait, and no
    request outlasts it. `advice` ends the message of `WaitTimeout`.
    """
    findings: Sequence[Finding] = ()
    try:
        while True:
            is_last, seen = deadline.passed, monitor.state if monitor else None
            with deadline.round() as this_round:
                try:
                    status = check(is_last)
                except Unreachable as outage:
                    status = WaitStatus(False, str(outage))
            # A round that ran out of time may have been cut off before its diagnosis.
            findings = status.findings or (findings if this_round.passed else ())
            obstacles = _obstacles(findings)
            line = status.line if obstacles else f"{status.line} {status.detail}".rstrip()
            if line:
                progress.show(f"{line} {obstacles[0].message}" if obstacles else line)
            if status.is_over:
                return
            if is_last or this_round.passed:
                message = f"After {deadline.timeout:g} s: {line} {advice}"
                raise WaitTimeout(message, findings=findings)
            if monitor and seen:
                monitor.next_state(seen, timeout=deadline.tick)
            else:
                deadline.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        progress.show(f"Stopped waiting. {ref.name} goes on: wait() or delete() it.")
        raise


def wait_for_cluster(monitor: ClusterMonitor, *, deadline: Deadline, progress: Progress) -> None:
    """Wait until every Pod of a RayCluster is ready."""
    check = partial(_check_cluster, monitor)
    wait_for(monitor.ref, check, deadline=deadline, progress=progress, monitor=monitor)


def wait_for_workload(
    ref: ResourceRef, check: WorkloadCheck, *, deadline: Deadline, progress: Progress
) -> None:
    """Wait until a RayJob or RayService passes `check`, and diagnose it while it stalls."""
    obstacles = Obstacles(ref)

    def diagnosed(is_last: bool) -> WaitStatus:
        is_over, line = check(ref.read())
        findings = [] if is_over else obstacles.at(line, now=is_last)
        _raise_if_permanent(ref, findings)
        return WaitStatus(is_over, line, findings)

    wait_for(ref, diagnosed, deadline=deadline, progress=progress)


class Obstacles:
    """What holds up a RayJob or RayService, diagnosed ever less often while it stalls."""

    def __init__(self, ref: ResourceRef) -> None:
        self._ref = ref
        self._findings: list[Finding] = []
        self._progress: object = None
        self._interval = self._due = 0.0

    def at(self, progress: object, *, now: bool = False) -> list[Finding]:
        """The obstacles at this `progress`: any value that changes when the resource moves on."""
        if progress != self._progress:
            self._progress, self._findings, self._interval = progress, [], _FIRST_DIAGNOSIS_SECONDS
            self._due = time.monotonic() + self._interval
        if now or time.monotonic() >= self._due:
            try:
                self._findings = _obstacles(diagnose(snapshot_of(self._ref)))
            except Error:
                self._findings = []  # they only explain, so a wait or a view goes on without
            self._interval = min(self._interval * 2, _LAST_DIAGNOSIS_SECONDS)
            self._due = time.monotonic() + self._interval
        return self._findings


def _check_cluster(monitor: ClusterMonitor, is_last: bool) -> WaitStatus:
    state = monitor.current(timeout=CONNECT_SECONDS)
    if state.phase != "ready":
        monitor.diagnosis.run_if_due(now=is_last)
        state = monitor.current(timeout=CONNECT_SECONDS)
    line = f"{state.ready_pods} of {state.wanted_pods} Pods of {state.name} are ready."
    if state.phase == "ready" and monitor.is_up_to_date():
        # The watch may have caught up with an edit just now, so the phase is read again.
        return WaitStatus(monitor.state.phase == "ready", line)
    if state.phase == "deleted":
        raise monitor.ref.deleted()
    _raise_if_permanent(monitor.ref, state.findings)
    if state.phase == "queued":
        return WaitStatus(False, f"{state.name} is queued.", state.findings)
    return WaitStatus(False, line, state.findings, _waiting_for(state))


def _waiting_for(state: State) -> str:
    if state.phase == "ready":
        return "The API server has not confirmed it: the cluster may be changing or being deleted."
    if state.phase == "suspended":
        return "It is suspended."
    for pod in state.pods:
        if not pod.ready:
            return f"Waiting for {pod.name} ({pod.status})."
    if len(state.pods) >= state.wanted_pods and (short := short_groups(state.groups, state.pods)):
        return (
            f"The Pods of {short[0]} do not make whole slices. If that lasts, scale it to 0 and "
            "back."
        )
    return "Waiting for KubeRay's operator to create the Pods."


def _obstacles(findings: Sequence[Finding]) -> list[Finding]:
    """The findings that explain a wait, which a warning about the design does not."""
    return [f for f in findings if f.severity == "error" or f.code in BLOCKING]


def _raise_if_permanent(ref: ResourceRef, findings: Sequence[Finding]) -> None:
    if any(finding.code in PERMANENT for finding in findings):
        raise InvalidSpec(
            f"The {ref.noun} {ref.name} cannot start as designed. Nothing was deleted.",
            findings=findings,
        )
