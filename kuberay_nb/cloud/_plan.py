"""Plan what must exist in Google Cloud for a design, given what the GKE cluster already has."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.placement.place import without_own_pods
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._hardware.landing import FAMILY
from kuberay_nb._hardware.machines import machine_named
from kuberay_nb._hardware.prices import LIST_PRICES, Prices, prices_or_list, sum_of
from kuberay_nb._hardware.tpus import HYPERDISK
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._views.cloud_plan import (
    NOTHING_TO_MAKE,
    PlanRow,
    nodes_text,
    plan_figure,
    price_text,
)
from kuberay_nb._views.markup import Markup, muted, standalone, tag
from kuberay_nb.cloud._apply import Outcome, apply_steps
from kuberay_nb.cloud._client import Report
from kuberay_nb.cloud._existing import Connected, Existing, read_existing
from kuberay_nb.cloud._names import checked, target_of
from kuberay_nb.cloud._network import MOST_NODES_IN_ANY_CLUSTER, network_for, nodes_of
from kuberay_nb.cloud._new_pools import PoolPlanner
from kuberay_nb.cloud._node_requirements import NodeRequirements, Zones, requirements_of
from kuberay_nb.cloud._ownership import PlanIdentity, user_ids
from kuberay_nb.cloud._pools import CLUSTER_FEE
from kuberay_nb.cloud._steps import (
    POLICY_NAME,
    ClusterFeature,
    Feature,
    GkeCluster,
    Key,
    Network,
    NodePool,
    SpillClass,
    Step,
    WorkloadPolicy,
    region_of,
    system_pool,
)
from kuberay_nb.cloud._teardown import tear_down

if TYPE_CHECKING:
    import pandas as pd


COLUMNS = {
    **dict.fromkeys(("kind", "name", "details", "groups", "zone", "provisioning"), "string"),
    **dict.fromkeys(("min_nodes", "max_nodes"), "Int64"),
    **dict.fromkeys(("idle_price_per_hour", "price_per_hour"), "Float64"),
}

_Needs = Sequence[NodeRequirements]
_FEW_NODES = 8  # a new project's quota of addresses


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
    pod_range: str | None = None,
    prices: Prices | None = None,
) -> Plan:
    """Plan what must exist in Google Cloud for a design at its full size. Creates nothing.

    By itself it plans a new cluster, and needs no credentials. `location` is the control plane's
    region or zone, and `zone` that of the nodes; one of them is usually enough. `k8s`, a
    connection, leaves out what is there and supplies the names. `existing` does so from Google's
    API alone, for a cluster that has no KubeRay yet. Without `scale_from_zero`, the starting
    replicas' nodes are always on. `network` and `subnetwork` are a new cluster's. For a Shared VPC
    give their paths, and as `pod_range` the name of the subnetwork's secondary range for Pods.

    Example:
        plan = cloud.plan(spec, project="my-project", gke_cluster="ml", zone="us-east5-a")
        plan.price_per_hour
        plan.apply()
    """
    if not isinstance(spec, Spec):
        raise InvalidSpec(
            f"plan takes a ClusterSpec, JobSpec or ServiceSpec, not {type(spec).__name__}. For a "
            "file, pass kn.load(path)."
        )
    if k8s is not None and not hasattr(k8s, "_capacity"):
        raise InvalidSpec(f"k8s must come from kn.connect(), and not be a {type(k8s).__name__}.")
    rates, from_zero = prices_or_list(prices), arguments.flag(scale_from_zero, "scale_from_zero")
    named = {"zone": zone, "network": network, "subnetwork": subnetwork, "pod_range": pod_range}
    zone, network, subnetwork, pod_range = (
        None if value is None else checked(value, what) for what, value in named.items()
    )
    context = k8s.context if k8s else None
    target = target_of(context, zone, project=project, gke_cluster=gke_cluster, location=location)
    resource = Resource(spec.to_manifest())
    if not (resource.groups or resource.borrowed):
        raise InvalidSpec(
            "This design has no head or workers. In Python, kn.check(spec) says what it lacks."
        )
    is_live = arguments.flag(existing, "existing") or k8s is not None
    if resource.borrowed:
        note = f"It runs on the Ray cluster {resource.borrowed.text}. Plan for that one's design."
        return Plan(target, (), k8s=k8s, prices=rates, notes=[note])
    found = read_existing(target, k8s) if is_live else Existing()
    if k8s:
        found.capacity = without_own_pods(found.capacity, resource, k8s.namespace)

    needs = requirements_of(resource, found.storage_classes)
    zones = Zones(target, zone, needs, found.capacity)
    planner = _plan_pools(needs, found, zones, from_zero=from_zero)
    found.headroom.require(planner.pools)
    steps: list[Step] = [*_features(target, needs, found)]
    if not found.has_cluster:
        first = system_pool(zones.of_system_pool())
        if any(pool.name == first.name for pool in planner.pools):
            raise InvalidSpec(
                f"A group selects the pool {first.name!r}, which a new cluster keeps for GKE's own "
                "Pods. Remove that selector, or select another name."
            )
        pools = [first, *planner.pools]
        if location is None and nodes_of(pools) > MOST_NODES_IN_ANY_CLUSTER:
            target = replace(target, location=region_of(target.location))
            call = f"In Python, call it location={target.location!r}."
            found.notes.append(f"So many nodes take a regional cluster. {call}")
        vpc = network_for(pools, Network(network, subnetwork, pod_range), target)
        mounts = any(need.mounts_buckets for need in needs)
        steps = [
            GkeCluster(
                name=target.name,
                target=target,
                system_pool=first,
                bucket_mounts=mounts,
                network=vpc,
            )
        ]
    steps += [*_policies(target, needs, planner.pools, found), *planner.pools]
    strays = _strays(needs, steps, found)
    has_class = any(each.name == HYPERDISK for each in found.storage_classes)
    if any(need.uses_hyperdisk for need in needs) and not has_class:
        # A new cluster is recent enough for a class that steers its Pods.
        steered = [need for need in strays if need.uses_hyperdisk and not found.has_cluster]
        steps.append(SpillClass(steers_pods=bool(steered)))
        strays = [need for need in strays if need not in steered]
    notes = [*zones.notes, *found.notes, *_notes(resource, needs, found, planner, steps, strays)]
    identity = PlanIdentity(
        resource.name.text,
        f"{target} {_shapes(target, zone, needs, from_zero=from_zero)}",
        frozenset([*(step.key for step in steps), *_counted_on(needs, planner)]),
    )
    return Plan(
        target, steps, k8s=k8s, prices=rates, notes=notes, existing=found.entries, identity=identity
    )


class Plan:
    """The steps that give a design its nodes. Nothing is made, or billed, until `apply`."""

    def __init__(
        self,
        target: GkeName,
        steps: Iterable[Step],
        *,
        k8s: Connected | None = None,
        prices: Prices = LIST_PRICES,
        notes: Iterable[str] = (),
        existing: Mapping[str, Any] | None = None,
        identity: PlanIdentity | None = None,
    ) -> None:
        self._target, self._steps, self._k8s = target, tuple(steps), k8s
        self._prices, self._existing = prices, existing or {}
        keys = frozenset(step.key for step in self._steps)
        self._identity = identity or PlanIdentity("", str(sorted(keys)), keys)
        self._notes = tuple(dict.fromkeys(notes))
        self._rows = [_row_of(step, prices) for step in self._steps]

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each thing to make, in order, with its nodes and US dollars an hour."""
        return frame_of(columns_of(self._rows, COLUMNS))

    @property
    def commands(self) -> list[str]:
        """The same steps as `gcloud` lines, quoted for a POSIX shell."""
        plan_id = self._identity.id_for(user_ids(ask_google=False)[0])
        steps = (replace(step, maker=plan_id) for step in self._steps)
        return [line for step in steps for line in step.commands(self._target)]

    @property
    def notes(self) -> list[str]:
        """What the plan assumes, leaves out or cannot do for you."""
        return list(self._notes)

    @property
    def price_per_hour(self) -> float | None:
        """US dollars with every new pool at its maximum. None if a part has no price."""
        return sum_of(row.price_per_hour for row in self._rows)

    @property
    def idle_price_per_hour(self) -> float | None:
        """US dollars with each new pool at its minimum, unless reserved. None without a price."""
        return sum_of(row.idle_price_per_hour for row in self._rows)

    @property
    def inventory(self) -> Inventory | None:
        """The new pools and those that Google listed, at full size, for `preflight`.

        None if there are none, as on Autopilot.
        """
        new = {s.name: s.entry(s.max_nodes) for s in self._steps if isinstance(s, NodePool)}
        return Inventory({**self._existing, **new}) if new or self._existing else None

    def apply(self, *, timeout: float | None = 3600, quiet: bool = False) -> Outcome:
        """Make what the plan lists, which starts billing. After an interruption, call it again.

        Raises `Conflict` if a name is taken by something else, and `QuotaExceeded` or `StockOut`.
        """
        return self._apply(timeout=timeout, progress=Progress(quiet=quiet).show)

    def teardown(
        self,
        *,
        force: bool = False,
        dry_run: bool = False,
        timeout: float | None = 3600,
        quiet: bool = False,
    ) -> Outcome:
        """Delete what this plan made, or was left by its maker, unless another plan uses it.

        The same user's plan for the same design and pools is this plan, on any machine. Raises
        `Conflict` while workloads or claims need what would go, unless `force`.
        """
        return tear_down(
            target=self._target,
            plan=self._identity,
            kube=self._k8s._client if self._k8s else None,
            force=force,
            dry_run=dry_run,
            timeout=timeout,
            progress=Progress(quiet=quiet).show,
        )

    def _apply(self, *, timeout: float | None = 3600, progress: Report) -> Outcome:
        return apply_steps(
            self._steps,
            target=self._target,
            plan=self._identity,
            kube=self._k8s._client if self._k8s else None,
            timeout=timeout,
            progress=progress,
        )

    def __repr__(self) -> str:
        lines = [f"Plan for {self._target}"]
        for row in self._rows:
            nodes = f"; {row.provisioning} nodes in {row.zone}: {nodes_text(row)}"
            price = f"; at full size, {price_text(row.price_per_hour)}"
            more = nodes + price if row.zone else ""
            lines.append(f"  {row.kind} {row.name}: {row.details}{more}")
        idle, full = map(price_text, (self.idle_price_per_hour, self.price_per_hour))
        total = f"An hour: {idle} with no Ray Pods, {full} at full size. {self._basis()}"
        return "\n".join([*lines, total if self._rows else NOTHING_TO_MAKE, *self._notes])

    def _repr_html_(self) -> str:
        title = tag("div.krn-title", tag("b", "Cloud plan"), muted(str(self._target)))
        return standalone(tag("div.krn-card", title, self._html()))

    def _html(self, worded: Callable[[str], str] = str) -> Markup:
        totals = (self.idle_price_per_hour, self.price_per_hour)
        notes = [*map(worded, self._notes)]
        return plan_figure(
            self._rows, totals, basis=worded(self._basis()), notes=notes, commands=self.commands
        )

    def _basis(self) -> str:
        pools = (step.pool for step in self._steps if step.pool)
        assumed = dict.fromkeys(n for pool in pools for n in pool.quote(self._prices).notes)
        source = self._prices._at(self._target.location)._source()
        return " ".join([f"An estimate from {source}, without spill volumes or traffic.", *assumed])


def _plan_pools(needs: _Needs, found: Existing, zones: Zones, *, from_zero: bool) -> PoolPlanner:
    taken = [pool.name for pool in found.pools]
    planner = PoolPlanner(needs, found.capacity, taken, from_zero=from_zero)
    for need in () if found.autopilot else needs:
        if labels.COMPUTE_CLASS not in need.selector and (missing := planner.claim(need)):
            planner.add(need, missing, zones.of(need))
    return planner


def _strays(needs: _Needs, steps: Sequence[Step], found: Existing) -> list[NodeRequirements]:
    """The groups whose selectors also allow nodes that cannot attach their disks."""
    if found.autopilot or not (needs := [need for need in needs if need.disk_types]):
        return []
    nodes = [step.pool.node() for step in steps if step.pool]
    nodes += [pool[0] for pool in found.capacity.pools.values()]
    return [
        need
        for need in needs
        if any(
            need.want.demand.allows(node)
            and not (need.want.demand.shortfalls(node.allocatable) or need.has_disks_on(node))
            for node in nodes
        )
    ]


def _shapes(target: GkeName, zone: str | None, needs: _Needs, *, from_zero: bool) -> str:
    """The design's pools in an empty cluster, which stay the same once the plan is applied."""
    try:
        zones = Zones(target, zone, needs, Capacity())
        pools = _plan_pools(needs, Existing(), zones, from_zero=from_zero).pools
        return json.dumps([pool.settings for pool in pools], sort_keys=True)
    except InvalidSpec:  # only what the cluster has makes this design possible
        groups = [(need.selector, need.footprint, need.units) for need in needs]
        return json.dumps([zone, from_zero, groups], sort_keys=True, default=str)


def _counted_on(needs: _Needs, planner: PoolPlanner) -> Iterator[Key]:
    """What the design needs, even where the plan has no step for it since it exists."""
    yield from ((NodePool.kind, name) for name in planner.reused)
    for need in needs:
        if policy := need.policy:
            yield WorkloadPolicy.kind, policy
        if need.uses_hyperdisk:
            yield SpillClass.kind, HYPERDISK


def _features(target: GkeName, needs: _Needs, found: Existing) -> Iterator[ClusterFeature]:
    wanted: list[Feature] = ["ray-operator"]
    if any(need.needs_identity for need in needs) and not found.autopilot:
        wanted.append("workload-identity")
        if any(need.mounts_buckets for need in needs):
            wanted.append("bucket-mounts")
    return (ClusterFeature(target=target, name=f) for f in wanted if f not in found.features)


def _policies(
    target: GkeName, needs: _Needs, pools: Sequence[NodePool], found: Existing
) -> Iterator[WorkloadPolicy]:
    used = {pool.policy for pool in pools}
    topologies: dict[str, str] = {}
    for need in needs:
        name = need.policy
        if not (need.policy_topology and name and (found.autopilot or name in used)):
            continue
        if topologies.setdefault(name, need.policy_topology) != need.policy_topology:
            raise need.refusal(f"the policy {name} has another topology. Select another name.")
    for name, topology in topologies.items():
        if all(pool.policy != name for pool in found.pools):
            yield WorkloadPolicy(name=name, topology=topology, target=target)


def _notes(
    resource: Resource,
    needs: _Needs,
    found: Existing,
    planner: PoolPlanner,
    steps: Sequence[Step],
    strays: _Needs,
) -> Iterator[str]:
    if found.autopilot:
        yield "Autopilot makes nodes for the Pods, so it needs no pools. Those nodes bill."
    if reused := list(dict.fromkeys(planner.reused)):
        yield f"Left out, and not priced, since they have room already: {', '.join(reused)}."
    if found.has_own_kuberay and any(need.want.is_slice for need in needs):
        yield "KubeRay here is not GKE's add-on, so multi-host slices also need its TPU webhook."
    planned = {group for pool in planner.pools for group in pool.groups}
    for need in needs:
        yield from _group_notes(need, found)
        if need.group.name in planned:
            yield from _pool_notes(need)
    if (nodes := nodes_of([step.pool for step in steps if step.pool])) > _FEW_NODES:
        yield f"Each of its {nodes:,} nodes counts against the quota of in-use IP addresses."
    for pool in planner.pools:
        if (machine := machine_named(pool.machine_type)) and not machine.may_be_in(pool.zone):
            yield f"{pool.zone} is not known to have {machine.family.upper()} machines."
    if resource.kind == "RayService":
        yield "An upgrade runs a second cluster beside the first. These pools hold only one."
    for need in strays:
        stray = f"The scheduler may put {need.group} on nodes that cannot attach its disk."
        yield f"{stray} Select its pool's {FAMILY}."


def _group_notes(need: NodeRequirements, found: Existing) -> Iterator[str]:
    who = str(need.group)
    if found.autopilot:
        if (policy := need.policy) and POLICY_NAME not in need.selector:
            yield f"Add the node selector {POLICY_NAME}: {policy} to {who}."
    elif labels.COMPUTE_CLASS in need.selector:
        yield f"No pool is planned for {who}, since GKE makes the nodes of its compute class."
    elif need.is_unbounded:
        yield f"With no maximum, {who} is planned for {counted(need.replicas, 'replica')}."
    if need.mounts_buckets:
        yield f"The service account of {who} also needs an IAM role on each bucket that it mounts."


def _pool_notes(need: NodeRequirements) -> Iterator[str]:
    who = str(need.group)
    if need.reservation:
        yield f"The reservation {need.reservation} must have the pool's zone and machine type."
    if need.provisioning == "flex-start":
        yield "Flex-start nodes may wait for capacity, and last for seven days at most."
    if need.tpu and need.tpu.generation == "tpu7x" and need.provisioning in ("spot", "flex-start"):
        yield f"Google must allow your project to use tpu7x as {need.provisioning}."
    for name in need.storage_classes:
        if name not in need.class_types:
            yield f"The storage class {name} of {who} is not planned. Make it yourself."
    if need.has_gpus:
        yield f"Whether the zone has the GPUs of {who} is not checked."


def _row_of(step: Step, prices: Prices) -> PlanRow:
    if (pool := step.pool) is None:
        return PlanRow(*step.key, step.details)
    fee = CLUSTER_FEE if isinstance(step, GkeCluster) else 0
    billed = pool.max_nodes if pool.provisioning == "reserved" else pool.min_nodes
    groups = ["head" if group == labels.HEAD_GROUP else group for group in pool.groups]
    return PlanRow(
        *step.key,
        step.details,
        groups=", ".join(groups) or None,
        zone=pool.zone,
        provisioning=pool.provisioning,
        min_nodes=pool.min_nodes,
        max_nodes=pool.max_nodes,
        idle_price_per_hour=sum_of([pool.price_of(billed, prices), fee]),
        price_per_hour=sum_of([pool.price_of(pool.max_nodes, prices), fee]),
    )
