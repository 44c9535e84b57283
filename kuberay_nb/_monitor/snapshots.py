"""Reading all that the doctor needs about one cluster, as far as the user's rights go."""

from __future__ import annotations

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Error, Forbidden, NotFound
from kuberay_nb._core.manifest import dig, dig_items, is_pod_ready, pods_per_claim
from kuberay_nb._core.redaction import KEY_LINES, MASK, Masker
from kuberay_nb._core.timing import pass_on_deadline
from kuberay_nb._core.wording import last_lines
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.operator import APP_LABEL, APP_NAMES, Operator, operators_in
from kuberay_nb._doctor.outdated import outdated_pods
from kuberay_nb._doctor.redaction import sanitise
from kuberay_nb._doctor.resource_snapshot import SUBMITTER
from kuberay_nb._doctor.snapshot import Snapshot, name_of, namespace_of, record
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.logs import without_readings
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.queues import KUEUE_API, LINES, read_queues
from kuberay_nb._spec.job_status import queue_of
from kuberay_nb._spec.layout import is_child_name
from kuberay_nb._spec.scheduler import POD_GROUP_APIS

_TIMEOUT_SECONDS = 20
_LOG_LINES, _LOG_CHARACTERS = 100, 16_000
# Ray starts a job's log with its command, whose arguments a snapshot leaves out.
_COMMAND_ECHO = r"(Running entrypoint for job \S+: ).*"

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_SELECTOR = f"{APP_LABEL} in ({','.join(APP_NAMES)})"
_CRD, _CRD_API = "CustomResourceDefinition", "apiextensions.k8s.io/v1"

_POD_LABELS = {"RayCluster": labels.RAY_CLUSTER, "RayJob": "job-name"}
_LONGEST_LABEL = 63


def snapshot_of(ref: ResourceRef) -> Snapshot:
    """Read a resource and all that bears on it, with secrets removed as in a saved copy.

    Raises `NotFound` if it has gone or been replaced.
    """
    client, namespace = ref.client, ref.namespace
    try:
        response = client.request("GET", ref.path)
    except NotFound:
        raise ref.deleted() from None
    if (top := json.loads(response.data))["metadata"]["uid"] != ref.uid:
        raise ref.deleted()
    collector = _Collector(client)
    family = _family(collector, namespace, top)
    with ThreadPoolExecutor(4, "kuberay-nb snapshot", pass_on_deadline()) as pool:
        readings = (_pods_and_nodes, _events, _claims_and_quotas, _queue_objects)
        parts = [pool.submit(read, collector, namespace, family) for read in readings]
        parts.append(pool.submit(_operator_objects, client, collector, namespace))
        objects = [*family, *(found for part in parts for found in part.result())]
    # The server's clock, since this machine's may differ from the one in every timestamp.
    date = response.headers.get("Date")
    now = parsedate_to_datetime(date) if date else datetime.now(timezone.utc)
    summary = record(time=now, collected=collector.collected, unread=collector.unread)
    return Snapshot([summary, *_with_missed_edits(sanitise(objects), objects)])


def outdated_in(snapshot: Snapshot) -> list[str]:
    """The uids of the Pods that `snapshot_of` found to be outdated."""
    pods = (pod["metadata"] for pod in snapshot.of("Pod"))
    return [pod["uid"].text for pod in pods if pod["annotations", labels.MISSED_EDIT]]


def _with_missed_edits(sanitised: list[Object], whole: list[Object]) -> list[Object]:
    """Annotate the outdated Pods, since the values that tell them are no longer there."""
    pods = [each for each in whole if each["kind"] == "Pod"]
    missed = {
        uid: path
        for cluster in _clusters(whole)
        for uid, path in outdated_pods(cluster, owned_by([cluster], pods)).items()
    }
    for metadata in (each["metadata"] for each in sanitised):
        if path := missed.get(metadata.get("uid")):
            metadata.setdefault("annotations", {})[labels.MISSED_EDIT] = json.dumps(path)
    return sanitised


def owned_by(family: list[Object], candidates: list[Object]) -> list[Object]:
    """The candidates that one of `family` owns."""
    uids = {member["metadata"]["uid"] for member in family}
    return [
        candidate
        for candidate in candidates
        if any(
            owner.get("uid") in uids
            for owner in dig_items(candidate, "metadata", "ownerReferences")
        )
    ]


class _Collector:
    """Reads objects for a snapshot, and notes which kinds could not be read."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.collected: set[str] = set()
        self.unread: dict[str, str] = {}

    def items(self, kind: str, path: str, *, selector: str = "") -> list[Object]:
        self.collected.add(kind)
        listing = self.get(kind, path, **({"labelSelector": selector} if selector else {})) or {}
        header = {"apiVersion": listing.get("apiVersion"), "kind": kind}
        return [{**header, **item} for item in listing.get("items") or []]

    def get(self, kind: str, path: str, **params: str) -> Object | None:
        try:
            return self._client.get(path, timeout=_TIMEOUT_SECONDS, **params)
        except NotFound:
            return None
        except Error as error:
            self.unread[kind] = "no right" if isinstance(error, Forbidden) else "no answer"
            return None

    def add_places_in_line(self, namespace: str, workloads: list[Object]) -> None:
        """Annotate waiting Workloads with their position, since a snapshot has no others."""
        waiting = [workload for workload in workloads if not dig(workload, "status", "admission")]
        queues = read_queues(self._client, namespace, LINES) if waiting else None
        for metadata in (workload["metadata"] for workload in waiting):
            standing = queues and queues.standing(dig(metadata, "ownerReferences", 0, "uid"))
            if standing and standing.place:
                metadata.setdefault("annotations", {})[labels.PLACE_IN_LINE] = standing.place

    def add_log_tail(self, pod: Object) -> bool:
        """Annotate a crashed Pod, or a job's submitter, with its log's end. False for others."""
        if (which := _crash(pod) or _running_submitter(pod)) is None:
            return False
        metadata = pod["metadata"]
        path = paths.core(metadata["namespace"], "pods", metadata["name"], "log")
        params = {**which, "tailLines": str(_LOG_LINES + KEY_LINES)}
        try:
            log = self._client.read(path, params, timeout=_TIMEOUT_SECONDS).decode(errors="replace")
            log = _without_command(Masker(pod).mask(without_readings(log)), pod)
            log = last_lines(log, _LOG_LINES)
            if len(log) > _LOG_CHARACTERS:  # `sanitise` would not know the rest of a secret
                log = re.sub(r"^\S+", "", log[-_LOG_CHARACTERS:])
            metadata.setdefault("annotations", {})[labels.LOG_TAIL] = log
        except Forbidden:
            self.unread["Log"] = "no right"
        except Error:
            pass  # the container has restarted meanwhile, or its node is gone
        return True


def _without_command(log: str, pod: Object) -> str:
    """Hide the echo of a job's command, which has at most as many lines as its submitter's."""
    breaks = sum(
        word.count("\n")
        for container in dig_items(pod, "spec", "containers")
        for word in (*container.get("command", ()), *container.get("args", ()))
    )
    return re.sub(rf"{_COMMAND_ECHO}(?:\n.*){{0,{breaks}}}", rf"\1{MASK}", log)


def _crash(pod: Object) -> dict[str, str] | None:
    """Which log to ask for."""
    for kind in ("initContainerStatuses", "containerStatuses"):
        for status in dig_items(pod, "status", kind):
            current = dig(status, "state", "terminated")
            ending = current or dig(status, "lastState", "terminated")
            if ending and (ending.get("exitCode") or kind == "containerStatuses"):
                return {"container": status["name"], "previous": "false" if current else "true"}
    return None


def _running_submitter(pod: Object) -> dict[str, str] | None:
    """A submitter follows its job's log, which alone says why a running job waits."""
    is_own_pod = not dig(pod, "metadata", "labels", labels.RAY_GROUP)
    first = dig(pod, "spec", "containers", 0, "name")
    wanted = first if is_own_pod and dig(pod, "metadata", "labels", "job-name") else SUBMITTER
    for status in dig_items(pod, "status", "containerStatuses"):
        if status["name"] == wanted and dig(status, "state", "running"):
            return {"container": wanted}
    return None


def _operator_objects(client: Client, collector: _Collector, namespace: str) -> list[Object]:
    deployments = collector.items("Deployment", "/apis/apps/v1/deployments", selector=_SELECTOR)
    found: list[Object] = []
    for operator in operators_in(Snapshot(deployments)):
        found += [operator.deployment.value, *_configuration(collector, operator)]
        if not operator.is_available:
            # A reader of its own: without these Pods, the operator is still known to be down.
            found += _pods(_Collector(client), operator)
    for operator in operators_in(Snapshot(found)):
        if operator.scheduler in POD_GROUP_APIS:
            found += _rights(collector, operator, namespace)
    return found


def _queue_objects(collector: _Collector, namespace: str, family: list[Object]) -> list[Object]:
    # Any user may read discovery, and few may list CRDs.
    groups = dig_items(collector.get(_CRD, "/apis"), "groups")
    served = {group["name"]: dig(group, "preferredVersion", "groupVersion") for group in groups}
    collector.collected.add(_CRD)
    wanted = [("PodGroup", api) for api in POD_GROUP_APIS.values()]
    if any(map(_may_be_queued, family)):
        wanted.append(("Workload", KUEUE_API))
        collector.collected.add("Workload")
    found = []
    for kind, api in wanted:
        if api in served:
            plural = f"{kind.lower()}s"
            listed = collector.items(
                kind, paths.namespaced(f"/apis/{served[api]}", namespace, plural)
            )
            crd = {"apiVersion": _CRD_API, "kind": _CRD, "metadata": {"name": f"{plural}.{api}"}}
            found += [crd, *owned_by(family, listed)]
    with contextlib.suppress(Error):  # the diagnosis stands without them
        collector.add_places_in_line(namespace, [o for o in found if o["kind"] == "Workload"])
    return found


def _may_be_queued(resource: Object) -> bool:
    """Whether Kueue may hold it. Kueue can be set to take resources that name no queue."""
    return bool(queue_of(resource) or dig(resource, "spec", "suspend"))


def _configuration(collector: _Collector, operator: Operator) -> list[Object]:
    name = f"{name_of(operator.deployment)}-config"
    path = paths.core(namespace_of(operator.deployment), "configmaps", name)
    config = collector.get("ConfigMap", path) if operator.has_config_file else None
    return [config] if config else []


def _pods(collector: _Collector, operator: Operator) -> list[Object]:
    path = paths.core(namespace_of(operator.deployment), "pods")
    listed = collector.items("Pod", path, selector=_SELECTOR)
    pods = [pod for pod in listed if operator.owns(Field.of(pod))]
    for pod in pods:
        collector.add_log_tail(pod)
    return pods


def _rights(collector: _Collector, operator: Operator, namespace: str) -> list[Object]:
    bindings = [
        *collector.items("ClusterRoleBinding", f"{_RBAC}/clusterrolebindings"),
        *collector.items("RoleBinding", paths.namespaced(_RBAC, namespace, "rolebindings")),
    ]
    found = []
    for binding in bindings:
        if own := [s for s in dig_items(binding, "subjects") if s["name"] == operator.account]:
            kind, name = binding["roleRef"]["kind"], binding["roleRef"]["name"]
            path = f"{_RBAC}/clusterroles/{name}"
            if kind == "Role":
                path = paths.namespaced(_RBAC, namespace, "roles", name)
            found += [{**binding, "subjects": own}, *filter(None, [collector.get(kind, path)])]
    return found


def _family(collector: _Collector, namespace: str, top: Object) -> list[Object]:
    """The resource, with the job or service that made it, or the clusters that it made or uses."""
    if top["kind"] != "RayCluster":
        clusters = collector.items("RayCluster", paths.ray(namespace, "rayclusters"))
        selected = dig(top, "spec", "clusterSelector", labels.RAY_CLUSTER)
        used = [cluster for cluster in clusters if cluster["metadata"]["name"] == selected]
        return [top, *(used or owned_by([top], clusters))]
    owners = [
        collector.get(kind, paths.ray(namespace, f"{kind.lower()}s", owner["name"]))
        for owner in dig_items(top, "metadata", "ownerReferences")
        if (kind := owner["kind"]) in ("RayJob", "RayService")
    ]
    return [*filter(None, owners), top]


def _pods_and_nodes(collector: _Collector, namespace: str, family: list[Object]) -> list[Object]:
    pods = []
    for member in family:
        if label := _POD_LABELS.get(member["kind"]):
            selector = f"{label}={member['metadata']['name'][:_LONGEST_LABEL].rstrip('-.')}"
            pods += collector.items("Pod", paths.core(namespace, "pods"), selector=selector)
    logged = set()
    # The newest first, since a job that was tried again has several submitters.
    for pod in sorted(pods, key=lambda p: p["metadata"].get("creationTimestamp", ""), reverse=True):
        group = dig(pod, "metadata", "labels", labels.RAY_GROUP)
        if group not in logged and collector.add_log_tail(pod):
            logged.add(group)
    # Nodes are by far the largest list, and say nothing of a cluster that runs without slices.
    if not any(map(_depends_on_nodes, pods)):
        return pods
    return [*pods, *map(_trimmed_node, collector.items("Node", paths.NODES))]


def _depends_on_nodes(pod: Object) -> bool:
    return not is_pod_ready(pod) or bool(dig(pod, "spec", "nodeSelector", labels.TPU_TOPOLOGY))


def _trimmed_node(node: Object) -> Object:
    conditions = dig_items(node, "status", "conditions")
    return {
        **node,
        "metadata": {key: node["metadata"].get(key) for key in ("name", "labels")},
        "status": {
            "allocatable": dig(node, "status", "allocatable"),
            "conditions": [c for c in conditions if c["type"] == "Ready" or c["status"] == "True"],
        },
    }


def _events(collector: _Collector, namespace: str, family: list[Object]) -> list[Object]:
    clusters = _clusters(family)
    names = {member["metadata"]["name"] for member in family}
    names |= {f"ray-{name}-pg" for name in names}
    names |= {claim for cluster in clusters for claim in pods_per_claim(cluster)}
    jobs = {member["metadata"]["name"] for member in family if member["kind"] == "RayJob"}
    return [
        event
        for event in collector.items("Event", paths.core(namespace, "events"))
        if (about := dig(event, "involvedObject", "name", default="")) in names
        or about.rpartition("-")[0] in jobs
        or any(is_child_name(cluster, about) for cluster in clusters)
    ]


def _claims_and_quotas(collector: _Collector, namespace: str, family: list[Object]) -> list[Object]:
    clusters = _clusters(family)
    named = {claim for cluster in clusters for claim in pods_per_claim(cluster)}
    path = paths.core(namespace, "persistentvolumeclaims")
    claims = [
        claim
        for claim in collector.items("PersistentVolumeClaim", path)
        if (name := claim["metadata"]["name"]) in named
        or any(is_child_name(cluster, name) for cluster in clusters)
    ]
    return [*claims, *collector.items("ResourceQuota", paths.core(namespace, "resourcequotas"))]


def _clusters(family: list[Object]) -> list[Object]:
    return [member for member in family if member["kind"] == "RayCluster"]
