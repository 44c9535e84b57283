"""Containers that run, but never become ready."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from kuberay_nb._doctor.field import Field, Problem, whole_number
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import Event, condition, name_of

GCS_WAIT = "wait-gcs-ready"
PROBE_FIX = "See the Pod's log. Ray's health checks need ray[default] and CPU."
_PROBED_PORTS = {"dashboard-agent-listen-port": 52365, "dashboard-port": 8265}
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy")
_PATIENCE_SECONDS = 180
_INIT_SECONDS = 600


@rule("probe-failing", "error", PROBE_FIX)
def probe_failing(live: ResourceSnapshot) -> Iterator[Problem]:
    """A container runs, but has failed its readiness probe for minutes."""
    for pod, who, event in live.per_group(partial(_failing_probe, live)):
        probe = pod.field["spec", "containers", 0, "readinessProbe"]
        said = event.message.replace("failed:.", "failed, with no output.")
        message = f"{who} started, but did not become ready: {said}"
        is_explained = _lacks_wget(event) or _moved_port(pod)
        if _checks_serve(live, pod) and not is_explained:
            yield probe.problem(
                f"{message} That is normal for a RayService's worker with no Serve replica.",
                "If it should serve, check the application's replicas and their resources.",
                severity="note",
            )
        elif "/-/healthz" in str(probe.value) and not is_explained:
            fix = "The probe asks Serve's proxy: deploy an application, or probe only the raylet."
            yield probe.problem(message, fix)
        else:
            yield probe.problem(message, probe_fix(pod, event))
    for pod, who, status in live.per_group(partial(_unready_sidecar, live)):
        failure = failed_probe(pod, "Readiness", "Startup")
        yield status.problem(
            f"{who} cannot become ready: Ray is, but the container {status['name'].text} is not. "
            f"{failure.message if failure else ''}".strip(),
            "Fix that container or its probe; a Pod is ready only when all of them are.",
        )


@rule("init-stuck", "warning", "See that container's log for what it waits for.")
def init_stuck(live: ResourceSnapshot) -> Iterator[Problem]:
    """An init container of your own has run for a long time, and Ray starts only after it."""
    for pod, who, status in live.per_group(partial(_long_init, live)):
        name = status["name"].text
        yield status.problem(
            f"{who} cannot start Ray: the init container {name} has run for over "
            f"{_INIT_SECONDS // 60} min.",
            f"See what it waits for: kubectl logs -n {live.namespace} {pod.record.name} -c {name}",
        )


@rule(
    "head-unreachable",
    "error",
    "Check cluster DNS (the operator's CLUSTER_DOMAIN), network policies and service meshes.",
)
def head_unreachable(live: ResourceSnapshot) -> Iterator[Problem]:
    """The head is ready, yet workers still wait to reach it."""
    if live.head is None or not live.head.record.ready:
        return
    ready_since = condition(live.head.field, "Ready")["lastTransitionTime"]
    if live.snapshot.is_recent(ready_since, _PATIENCE_SECONDS):
        return
    for pod, who, status in live.per_group(partial(_long_wait_for_head, live)):
        why, fix = "DNS, a network policy or a Ray version that differs can cause that.", None
        if proxy := next(filter(pod.field["spec", "containers"].named, _MESH_PROXIES), None):
            why = f"The service mesh takes its traffic, and {proxy} starts only after it."
            fix = "Turn off the mesh's injection for Ray's Pods, or use native sidecars."
        elif policies := live.snapshot.of("NetworkPolicy", namespace=live.namespace):
            why += f" Network policies here: {', '.join(map(name_of, policies))}."
        yield status.problem(
            f"{who} cannot reach the head, although it is ready: {GCS_WAIT} is still "
            f"waiting. {why}",
            fix,
        )


def follows_head(live: ResourceSnapshot, pod: LivePod) -> bool:
    """Workers fail with their head."""
    return live.head is not None and pod is not live.head and not live.head.record.ready


def _failing_probe(live: ResourceSnapshot, pod: LivePod) -> Event | None:
    if pod.record.ready or follows_head(live, pod):
        return None
    event, status = failed_probe(pod, "Readiness", "Startup"), pod.ray_status
    if event is None or status["ready"].is_true or not status["state", "running"]:
        return None
    times = (
        status["state", "running", "startedAt"],
        condition(pod.field, "Ready")["lastTransitionTime"],
    )
    is_early = any(live.snapshot.is_recent(time, _PATIENCE_SECONDS) for time in times)
    return None if is_early and not _lacks_wget(event) else event


def _unready_sidecar(live: ResourceSnapshot, pod: LivePod) -> Field | None:
    since = condition(pod.field, "Ready")["lastTransitionTime"]
    if pod.record.ready or live.snapshot.is_recent(since, _PATIENCE_SECONDS):
        return None
    for status in pod.field["status", "containerStatuses"].items:
        is_waiting = status["state", "running"] and status["ready"].value is False
        if is_waiting and pod.ray_status["ready"].is_true and not status["lastState"].entries:
            return status
    return None


def _long_init(live: ResourceSnapshot, pod: LivePod) -> Field | None:
    for status in pod.field["status", "initContainerStatuses"].items:
        name, started = status["name"].text, status["state", "running", "startedAt"]
        is_sidecar = pod.field["spec", "initContainers"].named(name)["restartPolicy"]
        is_late = started and live.snapshot.age(started) > _INIT_SECONDS
        if is_late and name != GCS_WAIT and not is_sidecar and not pod.record.ready:
            return status
    return None


def _long_wait_for_head(live: ResourceSnapshot, pod: LivePod) -> Field | None:
    status = pod.field["status", "initContainerStatuses"].named(GCS_WAIT)
    started = status["state", "running", "startedAt"]
    return status if started and not live.snapshot.is_recent(started, _PATIENCE_SECONDS) else None


def _checks_serve(live: ResourceSnapshot, pod: LivePod) -> bool:
    made_by = live.top["metadata", "ownerReferences", 0, "kind"].text
    return not pod.record.is_head and made_by == "RayService"


def failed_probe(pod: LivePod, *kinds: str) -> Event | None:
    starts = tuple(f"{kind} probe" for kind in kinds)
    return next((each for each in reversed(pod.events) if each.message.startswith(starts)), None)


def _lacks_wget(event: Event) -> bool:
    return bool(re.search(r"wget.{0,30}not found", event.message))


def _moved_port(pod: LivePod) -> str | None:
    """What to do if a probe asks a usual port that a start parameter has moved."""
    container = pod.field["spec", "containers", 0]
    probes = str([container[kind].value for kind in ("readinessProbe", "livenessProbe")])
    for param, usual in _PROBED_PORTS.items():
        moved = whole_number(pod.group.params[param].text) if pod.group else None
        if moved and moved != usual and re.search(rf"\b{usual}\b", probes):
            return (
                f"The probe asks port {usual}, but {param} is {moved}: remove that parameter, or "
                f"set probes of your own that ask {moved}."
            )
    return None


def probe_fix(pod: LivePod, event: Event) -> str:
    if _lacks_wget(event):
        return "Add wget to the image: the operator's probes use it."
    if fix := _moved_port(pod):
        return fix
    if re.search("timed out|deadline exceeded", event.message):
        return "Give the Pod more CPU, or set probes of your own with a longer timeoutSeconds."
    return PROBE_FIX
