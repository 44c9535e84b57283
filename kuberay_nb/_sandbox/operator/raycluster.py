"""Reconcile one RayCluster: its Services, Secret and RBAC objects, and its Pods."""

from __future__ import annotations

import itertools
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, named, wanted_replicas
from kuberay_nb._sandbox.api import Object, has_condition, ignoring, is_terminating
from kuberay_nb._sandbox.operator.cluster import GroupSpec, RayCluster, spec_faults
from kuberay_nb._sandbox.operator.owned import build_owned_objects
from kuberay_nb._sandbox.operator.pods import (
    RECREATE_HASH,
    build_group_pod,
    index_labels,
    spec_hash,
)
from kuberay_nb._sandbox.operator.reconciler import Reconciler, random_suffix
from kuberay_nb._sandbox.operator.status import (
    PROVISIONED,
    SUSPENDED,
    SUSPENDING,
    ReconcileError,
    next_status,
    with_label,
)

NO_SECOND_HEAD = "ray.io/disable-provisioned-head-restart"
_SCALE_DOWN_REQUEST = "autoscaler scale-down request"


class RayClusterReconciler(Reconciler):
    kind = "RayCluster"
    longest_name = 53

    @cached_property
    def _cluster(self) -> RayCluster:
        return RayCluster(self.manifest)

    async def run(self) -> None:
        cluster = self._cluster
        if self.is_managed_elsewhere or is_terminating(self.manifest):
            return
        if fault := self.first_fault(spec_faults(cluster)):
            await self.event(*fault, warning=True)
            return
        try:
            await self._require_autoscaler_account()
            for wanted in build_owned_objects(cluster):
                await self._ensure(wanted)
            await self._reconcile_pods()
        except ReconcileError as failure:
            await self._update_status(failure)
            raise
        await self._update_status(None)

    async def _require_autoscaler_account(self) -> None:
        account = self._cluster.head.pod_spec.get("serviceAccountName")
        if self._cluster.autoscaled and account and not await self.find("ServiceAccount", account):
            note = f"The head's ServiceAccount {self.namespace}/{account} does not exist"
            await self.event("AutoscalerServiceAccountNotFound", note, warning=True)
            raise ReconcileError(note)

    async def _ensure(self, wanted: Object) -> None:
        kind, name = wanted["kind"], wanted["metadata"]["name"]
        if (existing := await self.find(kind, name)) is None:
            await self.create(kind, wanted)
            return
        owner = existing["metadata"].get("ownerReferences", [{}])[0]
        if owner.get("name") == self.name and owner["uid"] != self.manifest["metadata"]["uid"]:
            raise ReconcileError(f"{kind} {name} of an earlier cluster is yet to be collected")

    async def _reconcile_pods(self) -> None:
        cluster, pods = self._cluster, await self.labelled("Pod", labels.RAY_CLUSTER, self.name)
        heads = with_label(pods, labels.RAY_NODE_TYPE, "head")
        if has_condition(cluster.manifest, SUSPENDING):
            await self._delete_all(pods, "suspension")
        elif cluster.spec.get("suspend") or has_condition(cluster.manifest, SUSPENDED):
            return  # the conditions change first
        elif len(heads) > 1:
            raise ReconcileError(f"{len(heads)} head Pods found; delete the extra ones")
        elif heads and self._is_outdated(heads[0]):
            await self._delete_all(pods, "the Recreate upgrade strategy")
        elif heads or not self._keeps_head_down:
            await self._reconcile_group(cluster.head, heads)
            await self._reconcile_workers(with_label(pods, labels.RAY_NODE_TYPE, "worker"))

    @property
    def _keeps_head_down(self) -> bool:
        is_asked = self._cluster.annotations.get(NO_SECOND_HEAD) == "true"
        return is_asked and has_condition(self.manifest, PROVISIONED)

    async def _reconcile_workers(self, pods: list[Object]) -> None:
        failures = []
        for group in self._cluster.workers:
            try:
                await self._reconcile_group(group, with_label(pods, labels.RAY_GROUP, group.name))
            except ReconcileError as failure:  # a refused Pod does not hold up the other groups
                failures.append(failure)
        if failures:
            raise failures[0]

    def _is_outdated(self, head: Object) -> bool:
        if dig(self.spec, "upgradeStrategy", "type") != "Recreate":
            return False
        made_from: str | None = dig(head, "metadata", "annotations", RECREATE_HASH)
        return made_from != spec_hash(self.spec)

    async def _reconcile_group(self, group: GroupSpec, pods: list[Object]) -> None:
        plan = plan_group(group, pods, autoscaled=self._cluster.autoscaled)
        thing, words = f"{group.node_type.title()}Pod", f"{group.node_type} Pod"
        for pod, why in plan.delete:
            what = f"{words} {self._full_name(pod)}"
            async with self.reporting(
                f"FailedToDelete{thing}", f"Failed to delete {what}", f"FailedDelete{thing}"
            ):
                await self._delete(pod)
            await self.event(f"Deleted{thing}", deletion_note(group, pod, why))
        for replica in plan.create:
            suffix = random_suffix()
            for host in range(group.hosts):
                indices = index_labels(group, replica=replica, host=host, suffix=suffix)
                async with self.reporting(
                    f"FailedToCreate{thing}", f"Failed to create {words}", f"FailedCreate{thing}"
                ):
                    pod = build_group_pod(self._cluster, group, indices)
                    pod = await self.api.create(self.path("Pod"), pod)
                await self.event(f"Created{thing}", f"Created {words} {self._full_name(pod)}")

    async def _delete_all(self, pods: list[Object], why: str) -> None:
        living = [pod for pod in pods if not is_terminating(pod)]
        async with self.reporting(
            "FailedToDeletePodCollection", "Failed to delete Pods", "FailedDeleteAllPods"
        ):
            for pod in living:
                await self._delete(pod)
        if living:
            name = self._full_name(self.manifest)
            await self.event("DeletedPod", f"Deleted Pods for RayCluster {name} due to {why}")

    async def _update_status(self, failure: ReconcileError | None) -> None:
        if service := await self.find("Service", self._cluster.head_service):
            pods = await self.labelled("Pod", labels.RAY_CLUSTER, self.name)
            if status := next_status(self._cluster, pods, service, failure):
                await self.write_status(status)

    async def _delete(self, pod: Object) -> None:
        with ignoring(404):
            await self.api.delete(self.path("Pod", pod["metadata"]["name"]))

    def _full_name(self, item: Object) -> str:
        return f"{self.namespace}/{item['metadata']['name']}"


class GroupPlan(NamedTuple):
    """The Pods of one group to delete and to create."""

    delete: list[tuple[Object, str]]
    """Each Pod with the reason."""
    create: list[int]
    """The indices of new replicas."""


def plan_group(group: GroupSpec, pods: list[Object], *, autoscaled: bool) -> GroupPlan:
    """Decide which of a group's Pods to delete and which replicas to create.

    A replica is atomic. Its Pods count until they are gone, so a new one waits for the old.
    KubeRay removes any surplus replica; here it is the first, which a multislice misses most.
    """
    replicas: dict[str, list[Object]] = defaultdict(list)
    for pod in sorted(pods, key=_replica_index, reverse=True):
        metadata = pod["metadata"]
        replica = dig(metadata, "labels", labels.RAY_REPLICA_NAME, default=metadata["name"])
        replicas[replica].append(pod)
    wanted = 1 if group.is_head else wanted_replicas(group.spec)
    delete, kept = [], 0
    for members in replicas.values():
        why = _reason_to_delete(group, members)
        # With the autoscaler, only it says which Pods are surplus.
        if why is None and kept >= wanted and not autoscaled:
            why = "scaling down"
        if why is None:
            kept += 1
        else:
            delete += [(pod, why) for pod in members if not is_terminating(pod)]
    taken = {_replica_index(pod) for pod in pods}
    free = (index for index in itertools.count() if index not in taken)
    return GroupPlan(delete, list(itertools.islice(free, max(0, wanted - len(replicas)))))


def _reason_to_delete(group: GroupSpec, members: list[Object]) -> str | None:
    to_delete = dig(group.spec, "scaleStrategy", "workersToDelete", default=[])
    if len(members) < group.hosts or any(map(is_terminating, members)):
        return "cleanup of incomplete multi-host group"
    if any(pod["metadata"]["name"] in to_delete for pod in members):
        return _SCALE_DOWN_REQUEST
    ended = next(filter(_has_ended, members), None)
    return _why_ended(ended) if ended else None


def _replica_index(pod: Object) -> int:
    index = dig(pod, "metadata", "labels", labels.RAY_REPLICA_INDEX, default="")
    return int(index) if index.isdecimal() else -1


def deletion_note(group: GroupSpec, pod: Object, why: str) -> str:
    """Word a deleted Pod's event, in KubeRay's form for a host, a surplus or a dead Pod."""
    name = "{namespace}/{name}".format_map(pod["metadata"])
    if group.hosts > 1:
        return f"Deleted worker Pod {name} for group {group.name}: {why}"
    if not _has_ended(pod):
        return f"Deleted {'pod' if why == _SCALE_DOWN_REQUEST else 'Pod'} {name}"
    facts = {
        "Pod status": _phase(pod),
        "Pod restart policy": pod["spec"].get("restartPolicy", "Always"),
        "Ray container terminated status": _as_go_prints(_terminated(pod)),
    }
    listed = "; ".join(f"{label}: {value}" for label, value in facts.items())
    return f"Deleted {group.node_type} Pod {name}; {listed}"


def _has_ended(pod: Object) -> bool:
    stays_down = _terminated(pod) is not None and pod["spec"].get("restartPolicy") == "Never"
    return _phase(pod) in ("Failed", "Succeeded") or (_phase(pod) == "Running" and stays_down)


def _why_ended(pod: Object) -> str:
    """Say why a slice's host ended. As in KubeRay, a finished Pod gets no exit code."""
    which = f"worker Pod {pod['metadata']['name']}"
    if _phase(pod) == "Running":
        ending = _as_go_prints(_terminated(pod))
        return f"The {which} is Running, but Ray will not restart: {ending}"
    return f"The {which} status is {_phase(pod)}, which is final"


def _phase(pod: Object) -> str:
    return str(dig(pod, "status", "phase", default=""))


def _terminated(pod: Object) -> Object | None:
    """The Ray container's terminated state, if it has one."""
    ray = named(pod, "status", "containerStatuses", name=pod["spec"]["containers"][0]["name"])
    state: Object | None = dig(ray, "state", "terminated")
    return state


def _as_go_prints(terminated: Object | None) -> str:
    if terminated is None:
        return "nil"
    fields = {"exitCode": 0, "signal": 0, "reason": "", "message": ""}
    listed = (
        f"{key[0].upper()}{key[1:]}:{terminated.get(key, zero)}," for key, zero in fields.items()
    )
    return f"&ContainerStateTerminated{{{''.join(listed)}}}"
