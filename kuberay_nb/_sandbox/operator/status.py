"""Compute a RayCluster's status as KubeRay does, with the same blind spots."""

from __future__ import annotations

from fractions import Fraction

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import (
    MAX_REPLICAS,
    condition_of,
    dig,
    dig_items,
    dig_mapping,
    wanted_replicas,
)
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._sandbox.api import Object, has_condition, new_condition, timestamp
from kuberay_nb._sandbox.operator.cluster import RayCluster
from kuberay_nb._sandbox.operator.round_trip import canonical

SUSPENDING = "RayClusterSuspending"
SUSPENDED = "RayClusterSuspended"
PROVISIONED = "RayClusterProvisioned"
# A change in these alone is not written, so they can lag.
_INCIDENTAL = {
    "desiredCPU",
    "desiredGPU",
    "desiredMemory",
    "desiredTPU",
    "lastUpdateTime",
    "observedGeneration",
}


class ReconcileError(Exception):
    """Ends a reconcile early. `replica_failure` is the reason, if a Pod was at fault."""

    def __init__(self, message: str, *, replica_failure: str | None = None) -> None:
        super().__init__(message)
        self.replica_failure = replica_failure


def next_status(
    cluster: RayCluster, pods: list[Object], service: Object, failure: ReconcileError | None
) -> Object | None:
    """Return the status to write, or None if the stored one will do."""
    old = cluster.manifest.get("status", {})
    head = next(iter(with_label(pods, labels.RAY_NODE_TYPE, "head")), None)
    counts = _counts(cluster, pods)
    all_ready = bool(pods) and all(map(_is_ready, pods))
    state = old.get("state")
    if cluster.spec.get("suspend") and not pods:
        state = "suspended"
    elif all_ready and not failure and len(pods) == counts["desiredWorkerReplicas"] + 1:
        state = "ready"
    times = old.get("stateTransitionTimes", {})
    status = {
        "state": state,
        "stateTransitionTimes": times
        if state == old.get("state")
        else {**times, state: timestamp()},
        **counts,
        **_desired_resources(cluster),
        "head": _head(head, service),
        "endpoints": {
            port["name"]: str(port.get("nodePort") or port["targetPort"])
            for port in service["spec"]["ports"]
        },
        "conditions": [
            new_condition(old, *condition)
            for condition in [
                ("HeadPodReady", *_head_readiness(head)),
                *_progress(cluster, has_pods=bool(pods), all_ready=all_ready),
                *_replica_failure(cluster, failure),
            ]
        ],
        "lastUpdateTime": timestamp(),
        "observedGeneration": cluster.manifest["metadata"]["generation"],
    }
    status = {key: value for key, value in status.items() if value}
    changed = {key for key in {*old, *status} if old.get(key) != status.get(key)}
    return status if changed - _INCIDENTAL else None


def with_label(pods: list[Object], key: str, value: str) -> list[Object]:
    return [pod for pod in pods if dig(pod, "metadata", "labels", key) == value]


def _counts(cluster: RayCluster, pods: list[Object]) -> dict[str, int]:
    groups = [group for group in cluster.workers if not group.spec.get("suspend")]
    workers = with_label(pods, labels.RAY_NODE_TYPE, "worker")
    counts = {
        "desiredWorkerReplicas": sum(wanted_replicas(group.spec) * group.hosts for group in groups),
        "minWorkerReplicas": sum(group.spec["minReplicas"] * group.hosts for group in groups),
        "maxWorkerReplicas": sum(group.spec["maxReplicas"] * group.hosts for group in groups),
        "availableWorkerReplicas": sum(map(_is_running, workers)),
        "readyWorkerReplicas": sum(map(_is_ready, workers)),
    }
    return {name: min(count, MAX_REPLICAS) for name, count in counts.items()}


def _desired_resources(cluster: RayCluster) -> dict[str, str]:
    asked: list[tuple[str, object, int]] = []  # a resource, its quantity, and in how many Pods
    for group in cluster.groups:
        pods = 0 if group.spec.get("suspend") else group.spec.get("replicas", 1) * group.hosts
        for container in group.pod_spec["containers"]:
            resources = container.get("resources", {})
            amounts = {**resources.get("limits", {}), **resources.get("requests", {})}
            asked += [(name, quantity, pods) for name, quantity in amounts.items()]

    def total(suffix: str) -> str:
        terms = [(quantity, pods) for name, quantity, pods in asked if name.endswith(suffix)]
        amount = Fraction(sum((quantity_or_none(each) or 0) * pods for each, pods in terms))
        return canonical(amount, like=terms[0][0] if terms else "")

    suffixes = {"CPU": "cpu", "Memory": "memory", "GPU": "gpu", "TPU": labels.TPU_RESOURCE}
    return {f"desired{name}": total(suffix) for name, suffix in suffixes.items()}


def _head(pod: Object | None, service: Object) -> dict[str, str]:
    pod_ip = pod["status"].get("podIP") if pod else None
    service_ip = service["spec"].get("clusterIP")
    head = {
        "podName": pod["metadata"]["name"] if pod else None,
        "podIP": pod_ip,
        "serviceName": service["metadata"]["name"],
        "serviceIP": pod_ip if service_ip == "None" else service_ip,
    }
    return {key: value for key, value in head.items() if value}


def _head_readiness(pod: Object | None) -> tuple[bool, str, str]:
    if pod is None:
        return False, "HeadPodNotFound", "Head Pod not found"
    if has_condition(pod, "Ready"):
        return True, "HeadPodRunningAndReady", ""
    ready = condition_of(pod, "Ready")
    states = [
        dig_mapping(status, "state") for status in dig_items(pod, "status", "containerStatuses")
    ]
    stuck = [state[key] for state in states for key in ("waiting", "terminated") if key in state]
    causes = [ready, *stuck[:1]] if ready.get("reason") == "ContainersNotReady" else [ready]
    message = "; ".join(filter(None, (cause.get("message") for cause in causes)))
    return False, causes[-1].get("reason") or "Unknown", message


def _progress(
    cluster: RayCluster, *, has_pods: bool, all_ready: bool
) -> list[tuple[str, bool, str, str]]:
    asked = bool(cluster.spec.get("suspend"))
    was_suspending = has_condition(cluster.manifest, SUSPENDING)
    was_suspended = has_condition(cluster.manifest, SUSPENDED)
    suspending = has_pods if was_suspending else asked and not was_suspended
    suspended = not has_pods if was_suspending else was_suspended and asked
    if suspended:
        provisioned = (False, "RayClusterPodsProvisioning", "RayCluster has been suspended")
    elif all_ready or has_condition(cluster.manifest, PROVISIONED):
        provisioned = (True, "AllPodRunningAndReadyFirstTime", "All Ray Pods have been ready")
    else:
        provisioned = (False, "RayClusterPodsProvisioning", "Ray Pods are being provisioned")
    return [
        (PROVISIONED, *provisioned),
        (SUSPENDED, suspended, SUSPENDED, ""),
        (SUSPENDING, suspending, SUSPENDING, ""),
    ]


def _replica_failure(
    cluster: RayCluster, failure: ReconcileError | None
) -> list[tuple[str, bool, str, str]]:
    """The ReplicaFailure condition, which only a successful reconcile removes."""
    if failure and (reason := failure.replica_failure):
        return [("ReplicaFailure", True, reason, f"{reason}\n{failure}")]
    old = condition_of(cluster.manifest, "ReplicaFailure")
    return [("ReplicaFailure", True, old["reason"], old["message"])] if failure and old else []


def _is_ready(pod: Object) -> bool:
    return _is_running(pod) and has_condition(pod, "Ready")


def _is_running(pod: Object) -> bool:
    return bool(pod["status"].get("phase") == "Running")
