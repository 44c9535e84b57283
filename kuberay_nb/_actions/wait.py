"""Waiting for a cluster to be ready, or gone."""

from __future__ import annotations

from kuberay_nb._core.errors import Forbidden, InvalidSpec, Unreachable, WaitTimeout
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.all_rules import BLOCKING, PERMANENT
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.store import deleted

# Even a wait with no time to spare looks once.
_LOOK_SECONDS = 5.0


def wait_until_ready(monitor: ClusterMonitor, *, timeout: float | None, progress: Progress) -> None:
    deadline = Deadline(timeout)
    try:
        while not _is_ready(monitor):
            last_round = deadline.passed
            monitor.examine(now=last_round)
            if (state := monitor.state).phase == "ready" and _is_ready(monitor):
                break
            if state.phase == "deleted":
                raise deleted(state.name)
            progress.show(_describe(state))
            _raise_if_hopeless(state)
            if last_round:
                reason = f"{_count(state)}." if _obstacles(state) else _describe(state)
                raise WaitTimeout(
                    f"After {timeout:g} s, {reason} Nothing was deleted: wait() again or delete().",
                    findings=state.findings,
                )
            monitor.next_state(state, timeout=deadline.tick)
    except KeyboardInterrupt:
        progress.show(f"Stopped waiting. {monitor.state.name} goes on: wait() or delete() it.")
        raise
    progress.show(f"{_count(monitor.state)}.")


def wait_until_gone(monitor: ClusterMonitor, *, timeout: float) -> None:
    deadline, name = Deadline(timeout), monitor.store.name
    while True:
        try:
            known = _known_state(monitor)
        except Forbidden as error:
            raise Forbidden(
                f"{name} was deleted, but whether its Pods have gone cannot be seen: use "
                f"delete(wait=False). {error}"
            ) from None
        if known and known.phase == "deleted" and not known.pods:
            return
        if deadline.passed:
            reason = (
                f"{len(known.pods)} of its Pods are still there. A finalizer or a lost node may "
                "hold it: see pods()"
                if known
                else "the API server does not say whether its Pods have gone. Call delete() again"
            )
            raise WaitTimeout(f"{name} was deleted, but after {timeout:g} s {reason}.")
        monitor.next_state(known or monitor.state, timeout=deadline.tick)


def _known_state(monitor: ClusterMonitor) -> State | None:
    """An API server that is away does not end a wait, and what it last said proves nothing."""
    try:
        return monitor.current(timeout=_LOOK_SECONDS)
    except Unreachable:
        return None


def _is_ready(monitor: ClusterMonitor) -> bool:
    state = _known_state(monitor)
    if state is None or state.phase != "ready":
        return False
    return monitor.is_up_to_date() and monitor.state.phase == "ready"


def _raise_if_hopeless(state: State) -> None:
    if any(finding.code in PERMANENT for finding in state.findings):
        raise InvalidSpec(
            f"The cluster {state.name} cannot start as designed. Nothing was deleted.",
            findings=state.findings,
        )


def _count(state: State) -> str:
    return f"{state.ready_pods} of {state.wanted_pods} Pods of {state.name} are ready"


def _describe(state: State) -> str:
    return f"{_count(state)}. {_obstacle(state)}"


def _obstacles(state: State) -> list[Finding]:
    """A warning about the design is no reason for a wait."""
    return [
        finding
        for finding in state.findings
        if finding.severity == "error" or finding.code in BLOCKING
    ]


def _obstacle(state: State) -> str:
    if outage := state.missing.get("pods") or state.missing.get("cluster"):
        return outage
    if state.phase == "ready":
        return "The API server has not confirmed it: the cluster may be changing or being deleted."
    if obstacles := _obstacles(state):
        return obstacles[0].message
    if state.phase == "suspended":
        return "It is suspended."
    for pod in state.pods:
        if not pod.ready:
            return f"Waiting for {pod.name} ({pod.status})."
    return "Waiting for KubeRay's operator to create the Pods."
