"""From a design to the steps that give it nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.placement.place import without_own_pods
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._hardware.prices import Prices, prices_or_list
from kuberay_nb._hardware.tpus import HYPERDISK
from kuberay_nb._spec.kinds import Spec
from kuberay_nb.cloud._in_cluster import Connected, Existing, read_existing
from kuberay_nb.cloud._new_pools import PoolPlanner, policy_for
from kuberay_nb.cloud._node_requirements import (
    POLICY_NAME,
    Need,
    Zones,
    checked,
    needs_of,
    target_of,
)
from kuberay_nb.cloud._plan import Plan
from kuberay_nb.cloud._steps import (
    ClusterFeature,
    Feature,
    GkeCluster,
    NodePool,
    SpillClass,
    Step,
    Target,
    WorkloadPolicy,
)


def plan(
    spec: Spec,
    *,
    project: str | None = None,
    gke_cluster: str | None = None,
    location: str | None = None,
    zone: str | None = None,
    k8s: Connected | None = None,
    existing: bool = False,
    scale_from_zero: bool = True,
    network: str | None = None,
    subnetwork: str | None = None,
    prices: Prices | None = None,
) -> Plan:
    """What must exist in Google Cloud for a design at its full size. Creates nothing.

    By itself it plans a new cluster, and needs no credentials. `location` is the control plane's
    region or zone, and `zone` that of the nodes; one of them is usually enough. `k8s`, a
    connection, leaves out what is there and supplies the names. `existing` does so from Google's
    API alone, for a cluster that has no KubeRay yet. Without `scale_from_zero`, the starting
    replicas' nodes are always on. `network` and `subnetwork` are a new cluster's.
    """
    if not isinstance(spec, Spec):
        raise InvalidSpec(
            f"plan takes a ClusterSpec, JobSpec or ServiceSpec, not {type(spec).__name__}. For a "
            "file, pass kn.load(path)."
        )
    if k8s is not None and not hasattr(k8s, "_capacity"):
        raise InvalidSpec(f"k8s must come from kn.connect(), and not be a {type(k8s).__name__}.")
    rates, from_zero = prices_or_list(prices), arguments.flag(scale_from_zero, "scale_from_zero")
    zone, network, subnetwork = (
        None if value is None else checked(value, what)
        for what, value in {"zone": zone, "network": network, "subnetwork": subnetwork}.items()
    )
    context = k8s.context if k8s else None
    target = target_of(context, zone, project=project, gke_cluster=gke_cluster, location=location)
    resource = Resource(spec.to_manifest())
    needs = list(needs_of(resource))
    if not (resource.groups or resource.borrowed):
        raise InvalidSpec("This design has no head or workers. kn.check(spec) says what it lacks.")
    is_live = arguments.flag(existing, "existing") or k8s is not None
    if resource.borrowed:
        note = f"It runs on the Ray cluster {resource.borrowed.text}. Plan for that one's design."
        return Plan(target, (), k8s=k8s, prices=rates, notes=[note])
    found = read_existing(target, k8s) if is_live else Existing()
    if k8s:
        found.capacity = without_own_pods(found.capacity, resource, k8s.namespace)

    zones = Zones(target, zone, needs, found.capacity)
    planner = _plan_pools(needs, found, zones, from_zero=from_zero)
    steps: list[Step] = list(_features(target, needs, found))
    if not found.has_cluster:
        cluster = GkeCluster(
            target=target,
            system_pool=_system_pool(zones.of_system_pool()),
            bucket_mounts=any(need.mounts_buckets for need in needs),
            network=network,
            subnetwork=subnetwork,
        )
        steps = [cluster]
    steps += [*_policies(target, needs, planner.pools, found), *planner.pools]
    if any(need.uses_hyperdisk for need in needs) and HYPERDISK not in found.storage_classes:
        steps.append(SpillClass())
    notes = [*zones.notes, *found.notes, *_notes(resource, needs, found, planner)]
    return Plan(target, steps, k8s=k8s, prices=rates, notes=notes, existing=found.entries)


def _plan_pools(
    needs: Sequence[Need], found: Existing, zones: Zones, *, from_zero: bool
) -> PoolPlanner:
    planner = PoolPlanner(found.capacity, found.pool_names, from_zero=from_zero)
    for need in () if found.autopilot else needs:
        if labels.COMPUTE_CLASS in need.selector:
            continue
        # Turning Workload Identity on does not reach the pools that exist.
        if need.mounts_buckets and "workload-identity" not in found.features:
            missing = need.units
        else:
            missing = planner.claim(need)
        if missing:
            planner.add(need, missing, zones.of(need))
    return planner


def _system_pool(zone: str) -> NodePool:
    return NodePool(
        name="default-pool",  # the name that gcloud gives it
        zone=zone,
        machine_type="e2-standard-4",
        min_nodes=1,
        max_nodes=1,
        disk_type="pd-balanced",
        disk_gib=100,
    )


def _features(target: Target, needs: Sequence[Need], found: Existing) -> Iterator[ClusterFeature]:
    wanted: list[Feature] = ["ray-operator"]
    if any(need.mounts_buckets for need in needs) and not found.autopilot:
        wanted += ["workload-identity", "bucket-mounts"]
    return (ClusterFeature(target=target, name=f) for f in wanted if f not in found.features)


def _policies(
    target: Target, needs: Sequence[Need], pools: Sequence[NodePool], found: Existing
) -> Iterator[WorkloadPolicy]:
    used = {pool.policy for pool in pools}
    topologies: dict[str, str] = {}
    for need in needs:
        name = policy_for(need)
        if not (need.tpu and name and (found.autopilot or name in used)):
            continue
        if topologies.setdefault(name, need.tpu.topology) != need.tpu.topology:
            raise need.refusal(f"the policy {name} has another topology. Select another name.")
    for name, topology in topologies.items():
        if name not in found.policies:
            yield WorkloadPolicy(name=name, region=target.region, topology=topology)


def _notes(
    resource: Resource, needs: Sequence[Need], found: Existing, planner: PoolPlanner
) -> Iterator[str]:
    if found.autopilot:
        yield "Autopilot makes nodes for the Pods, so it needs no pools. Those nodes bill."
    if reused := list(dict.fromkeys(planner.reused)):
        yield f"Left out, and not priced, since they have room already: {', '.join(reused)}."
    if found.has_own_kuberay and any(need.want.is_slice for need in needs):
        yield "KubeRay here is not GKE's add-on, so multi-host slices also need its TPU webhook."
    planned = {group for pool in planner.pools for group in pool.groups}
    for need in needs:
        yield from _group_notes(need, found, is_planned=need.group.name in planned)
    if resource.kind == "RayService":
        yield "An upgrade runs a second cluster beside the first. These pools hold only one."


def _group_notes(need: Need, found: Existing, *, is_planned: bool) -> Iterator[str]:
    who = str(need.group)
    if found.autopilot:
        if (policy := policy_for(need)) and POLICY_NAME not in need.selector:
            yield f"Add the node selector {POLICY_NAME}: {policy} to {who}."
    elif labels.COMPUTE_CLASS in need.selector:
        yield f"No pool is planned for {who}, since GKE makes the nodes of its compute class."
    elif need.is_unbounded:
        yield f"With no max_replicas, {who} is planned for {counted(need.replicas, 'replica')}."
    if need.mounts_buckets:
        yield f"The service account of {who} also needs an IAM role on each bucket that it mounts."
    if not is_planned:
        return
    if need.reservation:
        yield (
            f"The reservation {need.reservation} must have the pool's zone and machine type. It "
            "bills even while the pool is empty."
        )
    if need.provisioning == "flex-start":
        yield "Flex-start nodes may wait for capacity, and last for seven days at most."
    if need.tpu and need.tpu.generation == "tpu7x" and need.provisioning in ("spot", "flex-start"):
        yield f"Google must allow your project to use tpu7x as {need.provisioning}."
    if need.gpu:
        yield f"Whether the zone has the GPUs of {who} is not checked."
