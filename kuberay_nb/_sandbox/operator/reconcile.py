"""Reconcile one RayCluster: its Services, Secret and RBAC objects, and its Pods."""

from __future__ import annotations

import contextlib
import itertools
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from kuberay_nb._core import labels
from kuberay_nb._sandbox.api import Api, ApiError, Object, annotations_of, labels_of
from kuberay_nb._sandbox.operator.events import Recorder
from kuberay_nb._sandbox.operator.pods import (
    METRICS_PORT,
    RECREATE_HASH,
    build_group_pod,
    build_token_secret,
    index_labels,
    recreate_hash,
)
from kuberay_nb._sandbox.operator.raycluster import Group, RayCluster
from kuberay_nb._sandbox.operator.status import (
    SUSPENDED,
    SUSPENDING,
    PassFailed,
    holds,
    next_status,
)
from kuberay_nb._sandbox.operator.validation import first_fault

_DEFAULT_PORTS = {"client": 10001, "dashboard": 8265, "gcs-server": 6379, "serve": 8000}
_RBAC = "rbac.authorization.k8s.io"


def build_companions(cluster: RayCluster) -> Iterator[Object]:
    """In the order of creation."""
    if cluster.autoscaled:
        yield from _autoscaler_rights(cluster)
    if secret := build_token_secret(cluster):
        yield {"apiVersion": "v1", "kind": "Secret", **secret}
    yield _head_service(cluster)
    if any(group.hosts > 1 for group in cluster.workers):
        yield _headless_service(cluster)
    if annotations_of(cluster.manifest).get("ray.io/enable-serve-service") == "true":
        ports = [port for port in _ports(cluster) if port["name"].partition("-")[0] == "serve"]
        spec = {"selector": {labels.RAY_CLUSTER: cluster.name}, "ports": ports}
        yield _service(cluster.owned(name=f"{cluster.name}-serve-svc"), spec)


def _ports(cluster: RayCluster) -> list[Object]:
    declared = {
        port.get("name") or f"{port['containerPort']}-port": port["containerPort"]
        for port in cluster.head.container.get("ports", [])
    }
    ports = {"metrics": METRICS_PORT, **(declared or _DEFAULT_PORTS)}
    return [{"name": name, "port": ports[name], "appProtocol": "tcp"} for name in sorted(ports)]


def _head_service(cluster: RayCluster) -> Object:
    custom = cluster.head.spec.get("headService", {})
    identity = cluster.identity_labels("head")
    overrides = labels_of(cluster.head.spec["template"])
    selector = {
        key: value if key.startswith("ray.io/") else overrides.get(key, value)
        for key, value in identity.items()
    }
    spec = {"type": cluster.head.spec.get("serviceType") or "ClusterIP", **custom.get("spec", {})}
    spec.update(selector=selector, ports=[*spec.get("ports", []), *_ports(cluster)])
    if not custom and spec["type"] == "ClusterIP":
        spec.update(clusterIP="None", publishNotReadyAddresses=True)
    metadata = cluster.owned(
        name=cluster.head_service,
        labels={**labels_of(custom), **selector},
        annotations={**annotations_of(custom), **cluster.spec.get("headServiceAnnotations", {})},
    )
    return _service(metadata, spec)


def _headless_service(cluster: RayCluster) -> Object:
    metadata = cluster.owned(
        name=f"{cluster.name}-headless", labels={"ray.io/headless-worker-svc": cluster.name}
    )
    selector = {labels.RAY_CLUSTER: cluster.name, labels.RAY_NODE_TYPE: "worker"}
    return _service(
        metadata, {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    )


def _service(metadata: Object, spec: Object) -> Object:
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _autoscaler_rights(cluster: RayCluster) -> Iterator[Object]:
    metadata = cluster.owned(name=cluster.name)
    account = cluster.head.pod_spec.get("serviceAccountName")
    if not account:
        yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["get", "patch"]},
    ]
    yield {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules}
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": metadata,
        "subjects": [{"kind": "ServiceAccount", "name": account or cluster.name}],
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": cluster.name},
    }


NAMED = "autoscaler scale-down request"


def has_ended(pod: Object) -> bool:
    stays_down = _ending(pod) is not None and pod["spec"].get("restartPolicy") == "Never"
    return _phase(pod) in ("Failed", "Succeeded") or (_phase(pod) == "Running" and stays_down)


def why_ended(pod: Object) -> str:
    """For a slice. As in KubeRay, a Pod that is over gets no exit code."""
    which = f"worker Pod {pod['metadata']['name']}"
    if _phase(pod) == "Running":
        return f"The {which} is Running, but Ray will not restart: {_as_go_prints(_ending(pod))}"
    return f"The {which} status is {_phase(pod)}, which is final"


def deletion_note(group: Group, pod: Object, why: str) -> str:
    """KubeRay has one form for a slice's host, one for a surplus Pod and one for a dead one."""
    name = "{namespace}/{name}".format_map(pod["metadata"])
    if group.hosts > 1:
        return f"Deleted worker Pod {name} for group {group.name}: {why}"
    if not has_ended(pod):
        return f"Deleted {'pod' if why == NAMED else 'Pod'} {name}"
    facts = {
        "Pod status": _phase(pod),
        "Pod restart policy": pod["spec"].get("restartPolicy", "Always"),
        "Ray container terminated status": _as_go_prints(_ending(pod)),
    }
    listed = "; ".join(f"{label}: {value}" for label, value in facts.items())
    return f"Deleted {group.node_type} Pod {name}; {listed}"


def _phase(pod: Object) -> str:
    return str(pod.get("status", {}).get("phase", ""))


def _ending(pod: Object) -> Object | None:
    ray = pod["spec"]["containers"][0]["name"]
    statuses = pod.get("status", {}).get("containerStatuses", [])
    states = (each.get("state", {}) for each in statuses if each["name"] == ray)
    return next((state.get("terminated") for state in states), None)


def _as_go_prints(ending: Object | None) -> str:
    if ending is None:
        return "nil"
    fields = {"exitCode": 0, "signal": 0, "reason": "", "message": ""}
    listed = (f"{key[0].upper()}{key[1:]}:{ending.get(key, zero)}," for key, zero in fields.items())
    return f"&ContainerStateTerminated{{{''.join(listed)}}}"


@dataclass(frozen=True)
class Plan:
    delete: list[tuple[Object, str]]
    """Each Pod with the reason."""
    create: list[int]
    """The indices of new replicas."""


def plan_group(group: Group, pods: list[Object], *, autoscaled: bool) -> Plan:
    """A replica is atomic. Its Pods count until they are gone, so a new one waits for the old."""
    replicas: dict[str, list[Object]] = defaultdict(list)
    for pod in sorted(pods, key=_replica_index):
        replicas[labels_of(pod).get(labels.RAY_REPLICA_NAME, pod["metadata"]["name"])].append(pod)
    wanted = 1 if group.is_head else group.wanted_replicas
    delete, kept = [], 0
    for members in replicas.values():
        why = _flaw(group, members)
        # With the autoscaler, only it says which Pods are surplus.
        if why is None and kept >= wanted and not autoscaled:
            why = "scaling down"
        if why is None:
            kept += 1
        else:
            delete += [(pod, why) for pod in members if not is_terminating(pod)]
    taken = {_replica_index(pod) for pod in pods}
    free = (index for index in itertools.count() if index not in taken)
    return Plan(delete, list(itertools.islice(free, max(0, wanted - len(replicas)))))


def is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _flaw(group: Group, members: list[Object]) -> str | None:
    named = group.spec.get("scaleStrategy", {}).get("workersToDelete", [])
    if len(members) < group.hosts or any(map(is_terminating, members)):
        return "cleanup of incomplete multi-host group"
    if any(pod["metadata"]["name"] in named for pod in members):
        return NAMED
    ended = next(filter(has_ended, members), None)
    return why_ended(ended) if ended else None


def _replica_index(pod: Object) -> int:
    index = labels_of(pod).get(labels.RAY_REPLICA_INDEX, "")
    return int(index) if index.isdecimal() else -1


_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


class Pass:
    def __init__(self, api: Api, recorder: Recorder, cluster: RayCluster) -> None:
        self._api = api
        self._recorder = recorder
        self._cluster = cluster

    async def run(self) -> None:
        """Raises `PassFailed` or `ApiError` when it should be run again soon."""
        cluster = self._cluster
        is_ours = cluster.spec.get("managedBy") in (None, "ray.io/kuberay-operator")
        if not is_ours or is_terminating(cluster.manifest):
            return
        if fault := first_fault(cluster):
            await self._recorder.record(cluster.manifest, *fault, warning=True)
            return
        try:
            await self._require_autoscaler_account()
            for companion in build_companions(cluster):
                await self._ensure(companion)
            await self._reconcile_pods()
        except PassFailed as failure:
            await self._write_status(failure)
            raise
        await self._write_status(None)

    async def _require_autoscaler_account(self) -> None:
        account = self._cluster.head.pod_spec.get("serviceAccountName")
        if self._cluster.autoscaled and account and not await self._find("ServiceAccount", account):
            note = f"The head's ServiceAccount {self._cluster.namespace}/{account} does not exist"
            await self._event("AutoscalerServiceAccountNotFound", note, warning=True)
            raise PassFailed(note)

    async def _ensure(self, wanted: Object) -> None:
        kind, name, version = wanted["kind"], wanted["metadata"]["name"], wanted["apiVersion"]
        if existing := await self._find(kind, name, version):
            owner = existing["metadata"].get("ownerReferences", [{}])[0]
            if owner.get("name") == self._cluster.name and owner["uid"] != self._cluster.uid:
                raise PassFailed(f"{kind} {name} of an earlier cluster is yet to be collected")
            return
        what = f"{kind} {self._cluster.namespace}/{name}"
        async with self._reporting(f"FailedToCreate{kind}", f"Failed to create {what}"):
            await self._api.create(self._path(kind, version), wanted)
        await self._event(f"Created{kind}", f"Created {what}")

    async def _reconcile_pods(self) -> None:
        cluster, pods = self._cluster, await self._pods()
        heads = [pod for pod in pods if labels_of(pod).get(labels.RAY_NODE_TYPE) == "head"]
        if holds(cluster.manifest, SUSPENDING):
            await self._delete_all(pods, "suspension")
        elif cluster.spec.get("suspend") or holds(cluster.manifest, SUSPENDED):
            return  # the conditions change first
        elif len(heads) > 1:
            raise PassFailed(f"{len(heads)} head Pods found; delete the extra ones")
        elif heads and self._is_outdated(heads[0]):
            await self._delete_all(pods, "the Recreate upgrade strategy")
        else:
            workers = [pod for pod in pods if labels_of(pod).get(labels.RAY_NODE_TYPE) == "worker"]
            await self._reconcile_group(cluster.head, heads)
            for group in cluster.workers:
                own = [pod for pod in workers if labels_of(pod).get(labels.RAY_GROUP) == group.name]
                await self._reconcile_group(group, own)

    def _is_outdated(self, head: Object) -> bool:
        if self._cluster.option("upgradeStrategy", "type") != "Recreate":
            return False
        return annotations_of(head).get(RECREATE_HASH) != recreate_hash(self._cluster)

    async def _reconcile_group(self, group: Group, pods: list[Object]) -> None:
        plan = plan_group(group, pods, autoscaled=self._cluster.autoscaled)
        thing, words = f"{group.node_type.title()}Pod", f"{group.node_type} Pod"
        for pod, why in plan.delete:
            what = f"{words} {self._full_name(pod)}"
            async with self._reporting(
                f"FailedToDelete{thing}", f"Failed to delete {what}", f"FailedDelete{thing}"
            ):
                await self._delete(pod)
            await self._event(f"Deleted{thing}", deletion_note(group, pod, why))
        for replica in plan.create:
            suffix = "".join(secrets.choice(_NAME_ALPHABET) for _ in range(5))
            for host in range(group.hosts):
                place = index_labels(group, replica=replica, host=host, suffix=suffix)
                async with self._reporting(
                    f"FailedToCreate{thing}", f"Failed to create {words}", f"FailedCreate{thing}"
                ):
                    pod = build_group_pod(self._cluster, group, place)
                    pod = await self._api.create(self._path("Pod"), pod)
                await self._event(f"Created{thing}", f"Created {words} {self._full_name(pod)}")

    async def _delete_all(self, pods: list[Object], why: str) -> None:
        living = [pod for pod in pods if not is_terminating(pod)]
        async with self._reporting(
            "FailedToDeletePodCollection", "Failed to delete Pods", "FailedDeleteAllPods"
        ):
            for pod in living:
                await self._delete(pod)
        if living:
            name = self._full_name(self._cluster.manifest)
            await self._event("DeletedPod", f"Deleted Pods for RayCluster {name} due to {why}")

    async def _write_status(self, failure: PassFailed | None) -> None:
        cluster = self._cluster
        service = await self._find("Service", cluster.head_service)
        if service and (status := next_status(cluster, await self._pods(), service, failure)):
            path = f"{self._path('RayCluster', 'ray.io/v1')}/{cluster.name}/status"
            await self._api.put(path, {**cluster.manifest, "status": status})

    @contextlib.asynccontextmanager
    async def _reporting(
        self, reason: str, note: str, replica_failure: str | None = None
    ) -> AsyncIterator[None]:
        try:
            yield
        except ApiError as error:
            await self._event(reason, f"{note}, {error}", warning=True)
            raise PassFailed(str(error), replica_failure=replica_failure) from error

    async def _event(self, reason: str, note: str, *, warning: bool = False) -> None:
        await self._recorder.record(self._cluster.manifest, reason, note, warning=warning)

    async def _pods(self) -> list[Object]:
        selector = f"{labels.RAY_CLUSTER}={self._cluster.name}"
        return list((await self._api.get(self._path("Pod"), labelSelector=selector))["items"])

    async def _find(self, kind: str, name: str, version: str = "v1") -> Object | None:
        found = await self._api.get(
            self._path(kind, version), fieldSelector=f"metadata.name={name}"
        )
        return next(iter(found["items"]), None)

    async def _delete(self, pod: Object) -> None:
        try:
            await self._api.delete(f"{self._path('Pod')}/{pod['metadata']['name']}")
        except ApiError as error:
            if error.status != 404:
                raise

    def _path(self, kind: str, version: str = "v1") -> str:
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        return f"{root}/namespaces/{self._cluster.namespace}/{kind.lower()}s"

    def _full_name(self, item: Object) -> str:
        return f"{self._cluster.namespace}/{item['metadata']['name']}"
