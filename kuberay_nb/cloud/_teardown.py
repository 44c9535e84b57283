"""Delete what kuberay-nb made in Google Cloud, and say why anything else stays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, NotFound, shown
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import LIST_PRICES
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._apply import Outcome, OutcomeRow, Result
from kuberay_nb.cloud._client import Report
from kuberay_nb.cloud._errors import with_advice
from kuberay_nb.cloud._gke import (
    Gke,
    InClusterResources,
    InUse,
    Operation,
    OperationWaiter,
    checked_target,
)
from kuberay_nb.cloud._pools import LiveCluster, LivePool, describe_cluster
from kuberay_nb.cloud._steps import (
    OUR_DESCRIPTION,
    SYSTEM_POOL,
    GkeCluster,
    NodePool,
    SpillClass,
    WorkloadPolicy,
    is_ours,
)

_Names = Collection[tuple[str, str]]
"""Pairs of a step's kind and a name."""

_NOT_OURS = "kuberay-nb did not make it."
_IF_LATE = "Google carries on with that. Tear down again for the rest, which still bills."


def teardown(
    *,
    project: str,
    gke_cluster: str,
    location: str,
    pools: Iterable[str] | None = None,
    k8s: Any = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float | None = 3600,
    quiet: bool = False,
) -> Outcome:
    """Delete what kuberay-nb made for a GKE cluster, or only the named `pools`.

    Raises `Conflict`, and deletes nothing, while Ray Pods run on those pools, unless `force`.
    `dry_run` only says what would go. `k8s` is a connection to that cluster.
    """
    names = [pools] if isinstance(pools, str) else pools
    if not (names is None or isinstance(names, Iterable)):
        raise InvalidSpec(f"pools must be a list of node pools' names, not {shown(pools)}.")
    if not (k8s is None or isinstance(getattr(k8s, "_client", None), Client)):
        raise InvalidSpec(f"k8s must be a connection from kn.connect(), not {shown(k8s)}.")
    return tear_down(
        target=checked_target(project, location, gke_cluster),
        only=None if names is None else {(NodePool.kind, arguments.word(n, "pool")) for n in names},
        kube=k8s and k8s._client,
        force=force,
        dry_run=dry_run,
        timeout=timeout,
        progress=Progress(quiet=quiet).show,
    )


def tear_down(
    *,
    target: GkeName,
    only: _Names | None = None,
    kube: Client | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float | None = 3600,
    progress: Report | None = None,
) -> Outcome:
    """`teardown` with checked names. `only` limits it to those things."""
    force, dry_run = arguments.flag(force, "force"), arguments.flag(dry_run, "dry_run")
    waiter = OperationWaiter(timeout=timeout, progress=progress, if_late=_IF_LATE)
    gke = Gke(target)
    with contextlib.closing(InClusterResources(target, kube)) as in_cluster:
        waiter.report("Reading what exists")
        found = waiter.call("Reading the cluster", gke.cluster)
        cluster = None if found is None else describe_cluster(gke, found, LIST_PRICES)
        removal = _Removal(gke, in_cluster, waiter, only, dry_run=dry_run)
        going = removal.choose_pools(cluster) if cluster else []
        if not force:
            _refuse_if_in_use(in_cluster, going)
        items = [*removal.cluster_and_pools(cluster, going), *removal.policies(going)]
    waiter.report("Nothing was deleted" if dry_run else "Teardown has finished")
    return Outcome(items)


def _refuse_if_in_use(in_cluster: InClusterResources, going: list[LivePool]) -> None:
    names = [pool.name for pool in going if pool.billing in ("now", "unknown")]
    names += [pool.name for pool in going if pool.billing == "later" and pool.nodes is None]
    try:
        users = in_cluster.ray_clusters_on(names) if names else {}
    except Error as error:
        raise Conflict(
            f"Nothing was deleted: whether Ray runs on {', '.join(names)} cannot be seen. Pass "
            f"force=True to delete regardless. {error}"
        ) from None
    if users:
        uses = [f"{', '.join(sorted(who))} on {pool}" for pool, who in sorted(users.items())]
        raise Conflict(
            f"Nothing was deleted, since Ray Pods are running: {'; '.join(uses)}. Delete those "
            "clusters first, or pass force=True to end them with their nodes."
        )


class _Removal:
    def __init__(
        self,
        gke: Gke,
        in_cluster: InClusterResources,
        waiter: OperationWaiter,
        only: _Names | None,
        *,
        dry_run: bool,
    ) -> None:
        self._gke, self._in_cluster, self._waiter = gke, in_cluster, waiter
        self._only, self._dry_run = only, dry_run
        self._gone: Result = "would be deleted" if dry_run else "deleted"

    def choose_pools(self, cluster: LiveCluster) -> list[LivePool]:
        if self._deletes_cluster(cluster):
            return list(cluster.pools)
        return [pool for pool in cluster.pools if self._deletes_pool(pool)]

    def cluster_and_pools(
        self, cluster: LiveCluster | None, going: list[LivePool]
    ) -> Iterator[OutcomeRow]:
        if cluster is None:
            where = self._gke.target
            reason = f"{where.project} has none of that name in {where.location}."
            yield OutcomeRow(
                GkeCluster.kind, where.name, "not there", reason + self._same_name_note()
            )
        elif self._deletes_cluster(cluster):
            disks = self._disks_note() if cluster.state != "provisioning" else ""
            self._delete(GkeCluster.kind, cluster.name, self._gke.delete_cluster)
            yield from (OutcomeRow(NodePool.kind, pool.name, self._gone) for pool in going)
            yield OutcomeRow(GkeCluster.kind, cluster.name, self._gone, disks)
        else:
            yield from self._pools(cluster, going)
            staying = [pool for pool in cluster.pools if pool not in going]
            staying = [pool for pool in staying if pool.name != SYSTEM_POOL]
            yield from self._storage_classes([pool.name for pool in staying if pool.ours])
            if self._is_selected(GkeCluster.kind, cluster.name):
                holds = f"It holds {', '.join(pool.name for pool in staying)}, and still bills."
                reason = holds if cluster.ours else _NOT_OURS
                yield OutcomeRow(GkeCluster.kind, cluster.name, "left", reason)

    def policies(self, going: list[LivePool]) -> Iterator[OutcomeRow]:
        named = {pool.policy for pool in going if pool.policy}
        named |= {name for kind, name in self._only or () if kind == WorkloadPolicy.kind}
        if not named and self._only is not None:
            return
        try:
            found = self._waiter.call("Listing policies", self._gke.policies)
            ours = {policy.name for policy in found if policy.description == OUR_DESCRIPTION}
            near = self._gke.clusters_in_region
            clusters = self._waiter.call("Listing clusters", near) if ours else []
        except Error as error:
            yield OutcomeRow(WorkloadPolicy.kind, "(any)", "left", f"They cost nothing. {error}")
            return
        for name in sorted(policy.name for policy in found):
            if name in named and name not in ours:
                yield OutcomeRow(WorkloadPolicy.kind, name, "left", _NOT_OURS)
            elif name in named or (name in ours and self._only is None):
                yield self._policy(name, self._why_needed(name, clusters, going))

    def _policy(self, name: str, need: str | None) -> OutcomeRow:
        if need:
            return OutcomeRow(WorkloadPolicy.kind, name, "left", need)
        try:
            self._delete(WorkloadPolicy.kind, name, partial(self._gke.delete_policy, name))
        except InUse as error:
            return OutcomeRow(WorkloadPolicy.kind, name, "left", str(error))
        return OutcomeRow(WorkloadPolicy.kind, name, self._gone)

    def _why_needed(self, policy: str, clusters: list[Any], going: list[LivePool]) -> str | None:
        target, gone = self._gke.target, {pool.name for pool in going}
        for cluster in clusters:
            is_other = (cluster.name, cluster.location) != (target.name, target.location)
            for pool in cluster.node_pools:
                stays = is_other or pool.name not in gone
                if stays and pool.placement_policy.policy_name == policy:
                    return f"The node pool {cluster.name}/{pool.name} uses it."
            if is_other and cluster.autopilot.enabled:  # which has a pool only while Pods run
                return f"The Autopilot cluster {cluster.name} may need it. It costs nothing."
        return None

    def _same_name_note(self) -> str:
        """Name the clusters of that name elsewhere: a zone is easily taken for its region."""
        try:
            found = self._gke.clusters()
        except Error:
            return ""
        return "".join(
            f" There is one in {cluster.location}, which was not touched and still bills."
            for cluster in found
            if cluster.name == self._gke.target.name
        )

    def _pools(self, cluster: LiveCluster, going: list[LivePool]) -> Iterator[OutcomeRow]:
        for pool in cluster.pools:
            if pool in going:
                self._delete(NodePool.kind, pool.name, partial(self._gke.delete_pool, pool.name))
                yield OutcomeRow(NodePool.kind, pool.name, self._gone)
            elif self._is_selected(NodePool.kind, pool.name):
                reason = "It goes only with its cluster." if pool.ours else _NOT_OURS
                yield OutcomeRow(NodePool.kind, pool.name, "left", reason)
            elif pool.ours and pool.name != SYSTEM_POOL:
                yield OutcomeRow(
                    NodePool.kind, pool.name, "left", "It was not named; see cloud.teardown()."
                )
        for kind, name in sorted(self._only or ()):
            if kind == NodePool.kind and cluster.pool(name) is None:
                yield OutcomeRow(kind, name, "not there")

    def _storage_classes(self, our_pools: list[str]) -> Iterator[OutcomeRow]:
        kind = SpillClass.kind
        if self._only is not None and all(named != kind for named, _ in self._only):
            return
        try:
            for found in self._in_cluster.storage_classes():
                name = found["metadata"]["name"]
                if not is_ours(dig(found, "metadata", "labels", default={})):
                    if self._only is not None and self._is_selected(kind, name):
                        yield OutcomeRow(kind, name, "left", _NOT_OURS)
                elif self._is_selected(kind, name):
                    yield self._storage_class(found, our_pools)
        except Error as error:  # the pools, which cost money, have gone by now
            yield OutcomeRow(kind, "(any)", "left", f"They cost nothing. {error}")

    def _storage_class(self, found: dict[str, Any], our_pools: list[str]) -> OutcomeRow:
        kind, name = SpillClass.kind, found["metadata"]["name"]
        if claims := self._in_cluster.claims_of(name):
            reason = f"It is used by {counted(len(claims), 'claim')}, such as {claims[0]}."
            return OutcomeRow(kind, name, "left", reason)
        if our_pools:
            return OutcomeRow(kind, name, "left", f"{', '.join(our_pools)} may need it.")
        if not self._dry_run:
            self._in_cluster.delete_storage_class(found)
        return OutcomeRow(kind, name, self._gone)

    def _disks_note(self) -> str:
        try:
            disks = self._in_cluster.disks()
        except Error:
            return "Its volumes could not be listed. Their disks outlive it, and go on billing."
        if not disks:
            return ""
        return f"Its volumes' disks outlive it, and go on billing: {', '.join(disks)}."

    def _delete(self, kind: str, name: str, start: Callable[[], Operation]) -> None:
        if self._dry_run:
            return
        try:
            failure = self._waiter.change(f"Deleting {kind} {name}", start)
        except NotFound:  # an interrupted teardown got there first
            return
        if failure:
            then = "It, and what was to go after it, may still bill. Tear down again."
            raise failure if isinstance(failure, InUse) else with_advice(failure, then)

    def _deletes_cluster(self, cluster: LiveCluster) -> bool:
        """Whether the whole cluster goes, which takes every pool with it."""
        others = [pool for pool in cluster.pools if pool.name != SYSTEM_POOL]
        is_wanted = cluster.ours and self._is_selected(GkeCluster.kind, cluster.name)
        return is_wanted and all(map(self._deletes_pool, others))

    def _deletes_pool(self, pool: LivePool) -> bool:
        return (
            pool.ours and pool.name != SYSTEM_POOL and self._is_selected(NodePool.kind, pool.name)
        )

    def _is_selected(self, kind: str, name: str) -> bool:
        return self._only is None or (kind, name) in self._only
