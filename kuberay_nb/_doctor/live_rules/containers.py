"""Containers that keep dying, or that run but never become ready."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from kuberay_nb._core import labels
from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.design_rules.network import USUAL_PORTS
from kuberay_nb._doctor.field import Field, Problems, whole_number
from kuberay_nb._doctor.logs.read import first_finding
from kuberay_nb._doctor.resource import container_named
from kuberay_nb._doctor.resource_snapshot import SUBMITTER, LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import LiveEvent, name_of

_GCS_WAIT = "wait-gcs-ready"
_RECENT_SECONDS = 3600
# A container that has died this often, and again just now, is only between two deaths.
_LOOP_RESTARTS, _LOOP_SECONDS = 3, 600
_DELETED_ALONE = re.compile(r"Deleted (?P<role>head|worker) Pod \S*/(?P<pod>\S+);")
# Each host of a slice gets an event, which names the host that ended.
_DELETED_WITH_SLICE = re.compile(
    r"for group (?P<group>\S+): .{0,30}?(?P<role>worker) Pod (?P<pod>\S+) "
)
_ENDING = re.compile(r"ExitCode:(?P<code>[1-9]\d{0,2}),Signal:\d+,Reason:(?P<reason>\w+)")

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_OOM_FIXES = {
    "autoscaler": "Raise the memory in spec.autoscalerOptions.resources.",
    SUBMITTER: "Raise the submitter's memory limit in submitterPodTemplate.",
    "gke-gcsfuse-sidecar": "Raise the Pod's annotation gke-gcsfuse/memory-limit, and delete the "
    "Pod: its bucket stays disconnected until then.",
    "istio-proxy": "Raise the Pod's annotation sidecar.istio.io/proxyMemoryLimit. The proxy holds "
    "every port of every Service, so a lower max-worker-port helps too.",
    _GCS_WAIT: "The operator hard-codes that limit. Use a lighter image, or run the operator with "
    "ENABLE_INIT_CONTAINER_INJECTION=false.",
}
_AFTER_HEAD_SECONDS = 180
_FOLLOW_LOG = "A Pod's log is deleted with it, so follow the next one's: kubectl logs -f POD"
_INSTALL_RAY = "Install Ray in the image, and put it on the PATH of a non-login bash."
_EXIT_CODES = {
    2: "That is a usage error, as for a wrong flag or quoting in rayStartParams.",
    132: "That is SIGILL: the image needs instructions that the node's processor lacks.",
    137: "That is SIGKILL, most often for lack of memory or from a liveness probe.",
    139: "That is a segmentation fault.",
}

_PROBE_FIX = "See the Pod's log. Ray's health checks need ray[default] and CPU."
_PROBED_PORTS = {p: USUAL_PORTS[p] for p in ("dashboard-agent-listen-port", "dashboard-port")}
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy")
_GRACE_SECONDS = 180
_INIT_SECONDS = 600


@dataclass(frozen=True)
class _Replacement:
    """A Pod that died, as known from the event in which the operator deleted it."""

    event: LiveEvent
    role: str
    pod: str
    deaths: float
    """How many the event stands for."""
    code: int | None
    """The exit code. None for a slice's host in the phase Failed, whose event does not give it."""
    reason: str


@dataclass(frozen=True)
class _Death:
    """A container that has exited, as known from its Pod's status."""

    pod: LivePod
    status: Field
    ending: Field

    @property
    def name(self) -> str:
        return self.status["name"].text

    @property
    def is_oom(self) -> bool:
        return self.ending["reason"].text == "OOMKilled"

    @property
    def count(self) -> int:
        return self.status["restartCount"].integer or 0

    @property
    def restarts(self) -> str:
        return f", and has restarted {counted(self.count, 'time')}" if self.count else ""

    def severity(self, live: ResourceSnapshot) -> Severity | None:
        is_fresh = live.snapshot.age(self.ending["finishedAt"]) < _LOOP_SECONDS
        if is_fresh and self.count >= _LOOP_RESTARTS:
            return None
        is_back = self.status["state", "running"] and self.count == 1
        return "warning" if self.pod.record.ready or is_back else None


@rule(
    "oom-killed", "error", "Raise the memory limit, or shrink the object store or the work per Pod."
)
def oom_killed(live: ResourceSnapshot) -> Problems:
    """A container was killed at its memory limit. If it has recovered, this is a warning."""
    for pod, who, death in live.per_group(partial(_death, live, oom=True)):
        limit = container_named(pod.spec, death.name)["resources", "limits", "memory"]
        at = f"its limit of {limit.value}" if limit else "the node's capacity"
        yield death.ending["reason"].problem(
            f"{who} ran out of memory: {death.name} was OOM-killed at {at}{death.restarts}.",
            _OOM_FIXES.get(death.name),
            severity=death.severity(live) if pod.record.ready else None,
        )
    for last, is_loop in _replacements(live, "OOMKilled"):
        message = f"Pod {last.pod} was OOM-killed, and the operator deleted it."
        yield last.event.field["reason"].problem(message, severity=None if is_loop else "warning")


@rule("crash-loop", "error", "Fix what its log names: kubectl logs POD --previous")
def crash_loop(live: ResourceSnapshot) -> Problems:
    """A container keeps exiting. If it has recovered, this is a warning."""
    for pod, who, death in live.per_group(partial(_death, live, oom=False)):
        code = death.ending["exitCode"]
        said = f"{death.ending['message'].text}\n{pod.log_tail}".strip()
        log = first_finding(said, pod.field.root)
        why, fix = _explanation(live, death, log)
        crash = f"{who} crashed: {death.name} exited with code {code.value}{death.restarts}."
        message = " ".join(filter(None, (crash, why, log.message if log else "")))
        yield code.problem(message, fix, severity=death.severity(live))
    for last, is_loop in _replacements(live, "Error"):
        if is_loop:
            how = f"exited with code {last.code}" if last.code else "failed, and took its slice"
            # A worker that the autoscaler lets go can exit with 1 too.
            is_doubtful = last.role == "worker" and last.code in (1, None)
            yield last.event.field["reason"].problem(
                f"Its {last.role} Pods keep dying, and the operator replaces each: Ray's "
                f"container in {last.pod} {how}.",
                _INSTALL_RAY if last.code in (_NOT_FOUND, _NOT_EXECUTABLE) else _FOLLOW_LOG,
                severity="warning" if is_doubtful else None,
            )


@rule("probe-failing", "error", _PROBE_FIX)
def probe_failing(live: ResourceSnapshot) -> Problems:
    """A container runs, but has failed its readiness probe for minutes."""
    for pod, who, event in live.per_group(partial(_failing_probe, live)):
        probe = pod.spec["containers", 0, "readinessProbe"]
        detail = event.message.replace("failed:.", "failed, with no output.")
        message = f"{who} started, but did not become ready: {detail}"
        is_explained = _lacks_wget(event) or _moved_port(pod)
        if live.is_of_a_service and not pod.record.is_head and not is_explained:
            yield probe.note(
                f"{message} That is normal for a RayService's worker with no Serve replica.",
                "If it should serve, check the application's replicas and their resources.",
            )
        elif "/-/healthz" in str(probe.value) and not is_explained:
            fix = "The probe asks Serve's proxy: deploy an application, or probe only the raylet."
            yield probe.problem(message, fix)
        else:
            yield probe.problem(message, _probe_fix(pod, event))
    for pod, who, status in live.per_group(partial(_unready_sidecar, live)):
        failure = _failed_probe(pod, "Readiness", "Startup")
        yield status.problem(
            f"{who} cannot become ready: Ray is, but the container {status['name'].text} is not. "
            f"{failure.message if failure else ''}".strip(),
            "Fix that container or its probe; a Pod is ready only when all of them are.",
        )


@rule("init-stuck", "warning", "See that container's log for what it waits for.")
def init_stuck(live: ResourceSnapshot) -> Problems:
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
def head_unreachable(live: ResourceSnapshot) -> Problems:
    """The head is ready, but workers cannot reach it."""
    if live.head is None or not live.head.record.ready:
        return
    if live.snapshot.is_recent(live.head.ready_changed, _GRACE_SECONDS):
        return
    for pod, who, status in live.per_group(partial(_long_wait_for_head, live)):
        why, fix = "DNS, a network policy or a Ray version that differs can cause that.", None
        if proxy := next(filter(pod.spec["containers"].named, _MESH_PROXIES), None):
            why = f"The service mesh takes its traffic, and {proxy} starts only after it."
            fix = "Turn off the mesh's injection for Ray's Pods, or use native sidecars."
        elif policies := live.snapshot.of("NetworkPolicy", namespace=live.namespace):
            why += f" Network policies here: {', '.join(map(name_of, policies))}."
        yield status.problem(
            f"{who} cannot reach the head, although it is ready: {_GCS_WAIT} is still "
            f"waiting. {why}",
            fix,
        )


def _replacements(live: ResourceSnapshot, reason: str) -> Iterator[tuple[_Replacement, bool]]:
    """Yield the head's and the workers' last death for this reason, and whether it is a loop."""
    lost = {event.name for event in live.pod_events if event.reason in ("Evicted", "Preempted")}
    found = [
        death
        for event in live.own_events
        if live.wants_pods and live.since(event) < _RECENT_SECONDS
        if (death := _replacement(live, event)) and death.reason == reason and death.pod not in lost
    ]
    for role in ("head", "worker"):
        if alike := [death for death in found if death.role == role]:
            fresh = sum(death.deaths for death in alike if live.since(death.event) < _LOOP_SECONDS)
            yield alike[-1], fresh >= _LOOP_RESTARTS and _is_down(live, role)


def _head_is_down(live: ResourceSnapshot, pod: LivePod) -> bool:
    """Whether this is a worker whose head is not ready, which makes the worker fail too."""
    return live.head is not None and pod is not live.head and not live.head.record.ready


def _failed_probe(pod: LivePod, *kinds: str) -> LiveEvent | None:
    starts = tuple(f"{kind} probe" for kind in kinds)
    return next((event for event in reversed(pod.events) if event.message.startswith(starts)), None)


def _probe_fix(pod: LivePod, event: LiveEvent) -> str:
    if _lacks_wget(event):
        return "Add wget to the image: the operator's probes use it."
    if fix := _moved_port(pod):
        return fix
    if re.search("timed out|deadline exceeded", event.message):
        return "Give the Pod more CPU, or set probes of your own with a longer timeoutSeconds."
    return _PROBE_FIX


def _replacement(live: ResourceSnapshot, event: LiveEvent) -> _Replacement | None:
    match = _DELETED_ALONE.match(event.message) or _DELETED_WITH_SLICE.search(event.message)
    if match is None or not event.reason.startswith("Deleted"):
        return None
    name = match.groupdict().get("group")
    hosts = max([1, *(group.hosts for group in live.resource.workers if group.name == name)])
    known = event, match["role"], match["pod"], event.count / hosts
    if ending := _ENDING.search(event.message):
        return _Replacement(*known, int(ending["code"]), ending["reason"])
    return _Replacement(*known, None, "Error") if name and " is Failed" in event.message else None


def _is_down(live: ResourceSnapshot, role: str) -> bool:
    """Whether the head, or every worker, is down. Workers do not count while the head is down."""
    if live.head is None or not live.head.record.ready:
        return role == "head" and live.snapshot.knows("Pod")
    is_wanted = role == "worker" and any(group.replicas for group in live.resource.workers)
    return is_wanted and not any(pod.record.ready for pod in live.pods if pod is not live.head)


def _death(live: ResourceSnapshot, pod: LivePod, *, oom: bool) -> _Death | None:
    # A Pod with a reason of its own was evicted or shut down, and its containers with it.
    if pod.status["reason"].text:
        return None
    for status in pod.statuses:
        if ending := status["state", "terminated"] or status["lastState", "terminated"]:
            death = _Death(pod, status, ending)
            if death.is_oom == oom and _is_worth_reporting(live, death):
                return death
    return None


def _is_worth_reporting(live: ResourceSnapshot, death: _Death) -> bool:
    pod, ended_well = death.pod, death.ending["exitCode"].integer == 0
    if pod.record.ready and live.snapshot.age(death.ending["finishedAt"]) > _RECENT_SECONDS:
        return False
    if death.name == SUBMITTER or not pod.record.group:
        # A submitter exits with its job's result, and a failed one is tried again.
        job = (live.owner or live.top)["status", "jobStatus"].text
        retried = not live.is_cluster and any(other.record.ready for other in live.pods)
        return not (ended_well or retried or job in ("SUCCEEDED", "FAILED", "STOPPED"))
    if ended_well and death.status.parent.key == "initContainerStatuses":
        return False
    return death.is_oom or not (_head_is_down(live, pod) or _died_with_head(live, death))


def _died_with_head(live: ResourceSnapshot, death: _Death) -> bool:
    """Whether a worker exited because it lost the head, which it does about a minute later."""
    if live.head is None or death.pod is live.head:
        return False
    head = live.head.ray_status
    ends = (head["lastState", "terminated", "finishedAt"], death.ending["finishedAt"])
    if not all(ends) or death.count > (head["restartCount"].integer or 0):
        return False
    return 0 <= live.snapshot.age(ends[0]) - live.snapshot.age(ends[1]) <= _AFTER_HEAD_SECONDS


def _explanation(
    live: ResourceSnapshot, death: _Death, log: Finding | None
) -> tuple[str, str | None]:
    pod, code = death.pod, death.ending["exitCode"].integer
    if log and "exec format error" in log.message:
        return "", log.fix
    if not log and _ended_at_once_on_arm(live, death):
        why = "It ended at once on an arm64 node, as an image for amd64 does."
        return why, "If its log says exec format error, use an image for arm64 (Ray's: -aarch64)."
    if code in (_NOT_FOUND, _NOT_EXECUTABLE):
        why = "That means a command was not found or cannot run"
        if death.name not in (pod.ray_status["name"].text, _GCS_WAIT, SUBMITTER, "autoscaler"):
            return f"{why}.", "Correct the container's command, or add it to the image."
        return f"{why}, most likely ray itself.", _INSTALL_RAY
    if hook := pod.latest("FailedPostStartHook"):
        why = f"The kubelet killed it when its postStart hook failed: {hook.message}"
        return why, "Fix lifecycle.postStart. It runs at once, before Ray is up."
    killed = any("failed liveness probe" in event.message for event in pod.events)
    # The readiness probe runs the same check, so its words serve when the others have expired.
    probe = _failed_probe(pod, "Liveness", "Startup")
    probe = probe or (_failed_probe(pod, "Readiness") if killed else None)
    if probe and (killed or code in (137, 143)):
        return f"The kubelet killed it: {probe.message}", _probe_fix(pod, probe)
    if killed:
        return "The kubelet killed it for failing its liveness probe.", _PROBE_FIX
    if code == 0:
        return "Its command ended by itself.", "Keep it running, as ray start --block does."
    previous = " --previous" if death.ending.parent.key == "lastState" else ""
    command = f"kubectl logs -n {live.namespace} {pod.record.name} -c {death.name}{previous}"
    is_rays = death.name == pod.ray_status["name"].text and pod.record.group
    why = _EXIT_CODES.get(code or 0, "") if is_rays and not log else ""
    fix = log.fix if log and log.code != "log-unknown" else f"Fix what its log names: {command}"
    if death.name == SUBMITTER and not previous and live.owner_state == "Initializing":
        why = "So the head is never ready, and the RayJob stays Initializing with its cluster."
        fix = f"The RayJob must be deleted and submitted again. {fix}"
    return why, fix


def _ended_at_once_on_arm(live: ResourceSnapshot, death: _Death) -> bool:
    node, ending = live.snapshot.nodes.get(death.pod.record.node or ""), death.ending
    if node is None or node.labels.get(labels.ARCH) != "arm64" or not ending["startedAt"]:
        return False
    lasted = live.snapshot.age(ending["startedAt"]) - live.snapshot.age(ending["finishedAt"])
    return lasted <= 1 and ending["exitCode"].integer in (1, 255)


def _failing_probe(live: ResourceSnapshot, pod: LivePod) -> LiveEvent | None:
    if pod.record.ready or _head_is_down(live, pod):
        return None
    event, status = _failed_probe(pod, "Readiness", "Startup"), pod.ray_status
    if event is None or status["ready"].is_true or not status["state", "running"]:
        return None
    times = status["state", "running", "startedAt"], pod.ready_changed
    is_early = any(live.snapshot.is_recent(time, _GRACE_SECONDS) for time in times)
    return None if is_early and not _lacks_wget(event) else event


def _unready_sidecar(live: ResourceSnapshot, pod: LivePod) -> Field | None:
    if pod.record.ready or live.snapshot.is_recent(pod.ready_changed, _GRACE_SECONDS):
        return None
    for status in pod.status["containerStatuses"].items:
        is_waiting = status["state", "running"] and status["ready"].value is False
        if is_waiting and pod.ray_status["ready"].is_true and not status["lastState"].entries:
            return status
    return None


def _long_init(live: ResourceSnapshot, pod: LivePod) -> Field | None:
    for status in pod.status["initContainerStatuses"].items:
        name, started = status["name"].text, status["state", "running", "startedAt"]
        is_sidecar = pod.spec["initContainers"].named(name)["restartPolicy"]
        is_late = started and live.snapshot.age(started) > _INIT_SECONDS
        if is_late and name != _GCS_WAIT and not is_sidecar and not pod.record.ready:
            return status
    return None


def _long_wait_for_head(live: ResourceSnapshot, pod: LivePod) -> Field | None:
    status = pod.status["initContainerStatuses"].named(_GCS_WAIT)
    started = status["state", "running", "startedAt"]
    return status if started and not live.snapshot.is_recent(started, _GRACE_SECONDS) else None


def _lacks_wget(event: LiveEvent) -> bool:
    return bool(re.search(r"wget.{0,30}not found", event.message))


def _moved_port(pod: LivePod) -> str | None:
    """Return the fix for a probe that asks a default port that a start parameter has moved."""
    container = pod.spec["containers", 0]
    probes = str([container[kind].value for kind in ("readinessProbe", "livenessProbe")])
    for param, usual in _PROBED_PORTS.items():
        moved = whole_number(pod.group.params[param].text) if pod.group else None
        if moved and moved != usual and re.search(rf"\b{usual}\b", probes):
            return (
                f"The probe asks port {usual}, but {param} is {moved}: remove that parameter, or "
                f"set probes of your own that ask {moved}."
            )
    return None
