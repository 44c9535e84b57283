"""Delete what a plan or a user made in Google Cloud, and say why anything else stays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, NotFound, Unreachable, shown
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.wording import first_few
from kuberay_nb._hardware.prices import LIST_PRICES
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._apply import HANDED_OVER, Outcome, OutcomeRow
from kuberay_nb.cloud._client import Operation, Pending, Report, state_of
from kuberay_nb.cloud._errors import with_advice
from kuberay_nb.cloud._gke import ClusterChange, InClusterResources, InUse
from kuberay_nb.cloud._names import checked_target
from kuberay_nb.cloud._ownership import Made, PlanIdentity, Usage, made_in, pool_is_ours
from kuberay_nb.cloud._pools import describe_cluster
from kuberay_nb.cloud._steps import (
    POLICY_NAME,
    SYSTEM_POOL,
    GkeCluster,
    Key,
    NodePool,
    SpillClass,
    WorkloadPolicy,
    region_of,
)
from kuberay_nb.cloud._workloads import Workload, is_reclaimed, read_workloads, stranded

_NOT_OURS = "kuberay-nb did not make it."
_IF_LATE = "Google carries on with any deletion. Tear down again for the rest, which still bills."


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
    """Delete what kuberay-nb made for a GKE cluster, except what other people's plans use.

    `pools` deletes only those pools, whoever's plans use them. Raises `Conflict` while workloads
    or claims need what would go. `force` overrides them, and other people's plans. `dry_run` only
    says what would go. `k8s` is a connection to that cluster.
    """
    names = [pools] if isinstance(pools, str) else pools
    if not (names is None or isinstance(names, Iterable)):
        raise InvalidSpec(f"pools must be a list of node pools' names, not {shown(pools)}.")
    if not (k8s is None or isinstance(getattr(k8s, "_client", None), Client)):
        raise InvalidSpec(f"k8s must be a connection from kn.connect(), not {shown(k8s)}.")
    return tear_down(
        target=checked_target(project, location, gke_cluster),
        only=None if names is None else {(NodePool.kind, arguments.word(n, "pool")) for n in names},
        anyones=arguments.flag(force, "force") or names is not None,
        kube=k8s and k8s._client,
        force=force,
        dry_run=dry_run,
        timeout=timeout,
        progress=Progress(quiet=quiet).show,
    )


def tear_down(
    *,
    target: GkeName,
    plan: PlanIdentity | None = None,
    only: Collection[Key] | None = None,
    anyones: bool = False,
    kube: Client | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float | None = 3600,
    progress: Report = lambda text: None,
) -> Outcome:
    """Tear down one `plan` of this user, or else all of them. `only` limits it to those things."""
    force, dry_run = arguments.flag(force, "force"), arguments.flag(dry_run, "dry_run")
    with ClusterChange(target, kube, timeout, progress, _IF_LATE) as change:
        removal = _Removal(change, _Scope(change.users, plan, only, anyones, force))
        rows = removal.foresee() if dry_run else removal.run()
    progress("Nothing was deleted" if dry_run else "Teardown has finished")
    return Outcome(rows)


@dataclass(frozen=True)
class _Scope:
    """Who tears down, and what they asked for."""

    users: list[str]
    plan: PlanIdentity | None
    only: Collection[Key] | None
    anyones: bool
    force: bool

    def is_mine(self, plan_id: str) -> bool:
        if self.plan:
            return plan_id in map(self.plan.id_for, self.users)
        return self.is_same_user(plan_id)

    def is_same_user(self, plan_id: str) -> bool:
        return plan_id.startswith(tuple(f"{user}-" for user in self.users))

    @property
    def named(self) -> Collection[Key] | None:
        return self.plan.needs if self.plan else self.only

    def names(self, key: Key) -> bool:
        return self.named is None or key in self.named

    def names_any(self, kind: str) -> bool:
        return self.named is None or any(kind == named for named, _ in self.named)


class _Removal:
    """Makes one change at a time, each on a new survey, since others work on the cluster too."""

    def __init__(self, change: ClusterChange, scope: _Scope) -> None:
        self.change, self.scope = change, scope
        self.chosen: set[Key] = set()
        """All that any survey chose. A cluster's labels, which said why, may have gone since."""
        self.settled: dict[Key, OutcomeRow] = {}
        self._sent: dict[Key, OutcomeRow] = {}
        self._rows: dict[Key, OutcomeRow] = {}

    def foresee(self) -> list[OutcomeRow]:
        return list(self.change.call("Reading the cluster", self._survey).rows.values())

    def run(self) -> list[OutcomeRow]:
        while True:
            # A try that must wait, or gets no answer, starts again from a new survey.
            doing, operation = self.change.call("Reading the cluster", self._start_next)
            if doing is None:
                return list({**self._rows, **self.settled}.values())
            failure = self.change.follow(doing, operation)
            if isinstance(failure, InUse):
                self._sent = {key: OutcomeRow(*key, "left", str(failure)) for key in self._sent}
            elif failure:
                then = "It, and what was to go after it, may still bill. Tear down again."
                raise with_advice(failure, then)
            self.settled |= self._sent
            self._sent = {}

    def _start_next(self) -> tuple[str | None, Operation | None]:
        survey = self._survey()
        self._rows = survey.rows
        # What was sent earlier, with no answer, has gone unless this survey still lists it.
        self.settled |= {key: row for key, row in self._sent.items() if not survey.lists(key)}
        self._sent = {}
        if (change := survey.next_change()) is None:
            return None, None
        if not self.scope.force and (disks := survey.disks_in_deletion()):
            raise Pending(
                f"waiting for it to delete the disks {first_few(disks)}, which would outlive it "
                "and go on billing. In Python, force=True does not wait"
            )
        if survey.is_stale():  # GKE's deletions take no precondition, and a survey takes a while
            raise Pending("it changed meanwhile")
        keys, start = change
        self._sent = {key: survey.rows[key]._replace(result="deleted") for key in keys}
        doing = f"Deleting {' '.join(keys[-1])}" if keys else "Recording who uses what"
        try:
            return doing, start()
        except NotFound:  # an interrupted teardown got there first
            return doing, None
        except Unreachable as error:
            raise with_advice(error, _IF_LATE) from None

    def _survey(self) -> _Survey:
        survey = _Survey(self)
        if not self.scope.force:
            self._refuse_if_needed(survey)
        self.chosen |= {key for key, row in survey.rows.items() if row.goes}
        return survey

    def _refuse_if_needed(self, survey: _Survey) -> None:
        gone = [name for (_, name), row in self.settled.items() if row.result == "deleted"]
        head = f"Only {', '.join(gone)} went" if gone else "Nothing was deleted"
        try:
            titles = list(dict.fromkeys(survey.dependents()))
        except Error as error:
            raise Conflict(
                f"{head}: whether workloads need {', '.join(sorted(survey.pools_going))} cannot "
                f"be seen. In Python, force=True deletes regardless. {error}"
            ) from None
        if titles:
            raise Conflict(
                f"{head}, since these need what would go: {first_few(titles)}. Delete them first. "
                "In Python, force=True deletes regardless."
            )


class _Survey:
    """What exists at one moment, with a row for each thing that goes or stays."""

    def __init__(self, removal: _Removal) -> None:
        self._removal, self._scope = removal, removal.scope
        self._gke, self._in_cluster = removal.change.gke, removal.change.in_cluster
        self._cluster = cluster = self._gke.cluster()
        self._pools = [] if cluster is None else list(cluster.node_pools)
        self._usage = Usage(cluster)
        self._made = made_in(self._gke.target, cluster)
        self._read_kinds = [NodePool.kind]
        self._leaving: list[Made] = []
        self.rows: dict[Key, OutcomeRow] = {}
        if cluster is None:
            self._add_missing_cluster()
        else:
            self._add_pools_and_cluster()
        self.pools_going = {p.name for p in self._pools if self._goes(NodePool.kind, p.name)}
        self._takes_cluster = self._goes(GkeCluster.kind, self._gke.target.name)
        for found in [cluster] if self._takes_cluster else self._pools:
            is_going = self._takes_cluster or found.name in self.pools_going
            if is_going and state_of(found) == "stopping":
                raise Pending(f"{found.name} is being deleted")
        for kind, add in (
            (SpillClass.kind, self._add_classes),
            (WorkloadPolicy.kind, self._add_policies),
        ):
            try:
                add()
            except Error as error:  # no reason to keep the pools, which cost money
                self._add((kind, "(any)"), f"They cost nothing. {error}")

    def dependents(self) -> Iterable[str]:
        """Name the workloads and claims that need the pools, or the cluster, that would go."""
        if not (self.pools_going or self._takes_cluster):
            return ()
        if self._takes_cluster:
            is_new = state_of(self._cluster) == "provisioning"
            return () if is_new else (workload.title for workload in self._workloads)
        pools = describe_cluster(self._gke, self._cluster, LIST_PRICES).pools
        return stranded(self._workloads, self._inside.nodes(), pools, self.pools_going)

    def disks_in_deletion(self) -> list[str]:
        """Name the disks, such as a deleted RayCluster's, that the going cluster is to delete."""
        if not self._takes_cluster or state_of(self._cluster) == "provisioning":
            return []
        return [name for name, volume in self._inside.disks().items() if is_reclaimed(volume)]

    def is_stale(self) -> bool:
        """Whether the cluster's labels or pools have changed since they were read."""
        then, now = (
            cluster and (cluster.label_fingerprint, {pool.name for pool in cluster.node_pools})
            for cluster in (self._cluster, self._gke.cluster())
        )
        return bool(then != now)

    def lists(self, key: Key) -> bool:
        return key in self.rows and self.rows[key].result != "not there"

    def next_change(self) -> tuple[list[Key], Callable[[], Operation | None]] | None:
        """What to delete next, and how. One that deletes nothing changes the cluster's labels."""
        gke, usage, is_mine = self._gke, self._usage, self._scope.is_mine
        going = [key for key, row in self.rows.items() if row.goes]
        if self._takes_cluster:
            pools = [key for key in going if key[0] == NodePool.kind]
            cluster = GkeCluster.kind, gke.target.name
            return [*pools, cluster], partial(gke.delete, *cluster)
        # Leaving comes first, so that of two who leave at once, one finds that it is the last.
        for thing in self._leaving:
            for plan_id in filter(is_mine, usage.users(thing)):
                usage.leave(plan_id, thing)
        if not going and (self._removal.settled or usage.mentions(is_mine)):
            usage.forget_all_but(self._made, kinds=self._read_kinds)
        if (labels := usage.changed_labels()) is not None:
            return [], partial(gke.set_labels, self._cluster, labels)
        if not going:
            return None
        kind, name = going[0]
        if kind == SpillClass.kind:
            return going[:1], partial(self._inside.delete_storage_class, self._classes[name])
        return going[:1], partial(gke.delete, kind, name)

    def _add(self, key: Key, why_left: str | None, note: str = "") -> None:
        going = OutcomeRow(*key, "would be deleted", note)
        row = OutcomeRow(*key, "left", why_left) if why_left else going
        self.rows[key] = self._removal.settled.get(key, row)

    def _goes(self, kind: str, name: str) -> bool:
        return (kind, name) in self.rows and self.rows[kind, name].goes

    def _why_not_mine(self, key: Key, users: Iterable[str] = ()) -> str | None:
        """Why this teardown may not delete a thing, going by who made it and who uses it."""
        scope, thing = self._scope, self._made.get(key)
        if thing is None:
            return _NOT_OURS
        users = {*users, *self._usage.users(thing)}
        is_user = any(map(scope.is_mine, users))
        others = sorted(user for user in users if not (scope.anyones or scope.is_mine(user)))
        if others:
            if is_user and (scope.only is None or key in scope.only):
                self._leaving.append(thing)
            used = f"It is used by the plan{'s' * (len(others) > 1)} {first_few(others)}."
            if all(map(scope.is_same_user, others)):  # as after the design was edited
                used += " In Python, cloud.teardown() covers all your plans."
            return f"{used} {HANDED_OVER}" if thing in self._leaving else used
        if scope.plan and not thing.maker:
            self._leaving.append(thing)
            return "It has no record of who made it. In Python, cloud.teardown() deletes it."
        is_maker = thing.is_local and scope.is_mine(thing.maker)
        if scope.plan and not (is_user or is_maker or key in self._removal.chosen):
            return "This plan did not make it. In Python, cloud.teardown() deletes it."
        return None

    def _add_pools_and_cluster(self) -> None:
        scope, cluster = self._scope, self._cluster
        first = next((p for p in self._pools if p.name == SYSTEM_POOL), None)
        has_first = first is not None and pool_is_ours(first, cluster)
        rest = [(NodePool.kind, p.name) for p in self._pools if not (has_first and p is first)]
        for key in rest:
            if key in self._made and not (scope.only is None or key in scope.only):
                self._add(key, "It was not named. In Python, see cloud.teardown().")
            elif key in self._made or scope.names(key):
                self._add(key, self._why_not_mine(key))
        for key in sorted(scope.named or ()):
            if key[0] == NodePool.kind and all(pool.name != key[1] for pool in self._pools):
                self.rows[key] = OutcomeRow(*key, "not there")

        key = GkeCluster.kind, cluster.name
        made = self._made.get(key)
        # Planning the same design again, for the cluster as it is, does not ask for its deletion.
        if scope.names(key) or (scope.plan and made and not self._is_makers(made)):
            ours = [self._made[pool] for pool in rest if pool in self._made]
            why = self._why_not_mine(key, set().union(*map(self._usage.users, ours)))
            if made and (staying := [name for kind, name in rest if not self._goes(kind, name)]):
                why = f"It holds {first_few(staying)}, and still bills. {why or ''}".rstrip()
            self._add(key, why, "" if why else self._disks_note())
        if has_first and self._goes(*key):
            self._add((NodePool.kind, SYSTEM_POOL), None)
        elif has_first and not scope.plan and scope.names((NodePool.kind, SYSTEM_POOL)):
            self._add((NodePool.kind, SYSTEM_POOL), "It goes only with its cluster.")

    def _is_makers(self, cluster: Made) -> bool:
        """Whether this plan made the cluster and never left it."""
        return self._scope.is_mine(cluster.maker) and cluster.maker in self._usage.users(cluster)

    def _add_missing_cluster(self) -> None:
        target = self._gke.target
        reason = f"{target.project} has none of that name in {target.location}."
        with contextlib.suppress(Error):  # a zone is easily taken for its region
            for other in self._gke.clusters():
                if other.name == target.name:
                    elsewhere = f"There is one in {other.location}"
                    reason += f" {elsewhere}, which was not touched and still bills."
        key = GkeCluster.kind, target.name
        self.rows[key] = OutcomeRow(*key, "not there", reason)

    def _add_classes(self) -> None:
        kind, scope = SpillClass.kind, self._scope
        if self._cluster is None or self._takes_cluster or not scope.names_any(kind):
            return
        self._classes = self._inside.storage_classes()
        self._made |= made_in(self._gke.target, None, classes=self._classes.values())
        self._read_kinds.append(kind)
        pools = [n for k, n in self._made if k == NodePool.kind and n not in self.pools_going]
        for name in self._classes:
            if scope.names(key := (kind, name)) and (scope.named or key in self._made):
                why = self._why_not_mine(key) or _used_by(
                    workload for workload in self._workloads if name in workload.storage_classes
                )
                self._add(key, why or (f"{first_few(pools)} may need it." if pools else None))

    def _add_policies(self) -> None:
        kind, scope, chosen = WorkloadPolicy.kind, self._scope, self._removal.chosen
        freed = {p.placement_policy.policy_name for p in self._pools if p.name in self.pools_going}
        freed = (freed - {""}) | {name for each, name in chosen if each == kind}
        if not (freed or scope.names_any(kind)):
            return
        policies = sorted(self._gke.policies(), key=lambda policy: policy.name)
        self._made |= made_in(self._gke.target, None, policies)
        self._read_kinds.append(kind)
        for name in (policy.name for policy in policies):
            thing = self._made.get(key := (kind, name))
            is_here = thing and (thing.is_local or self._usage.users(thing))
            if name in freed or (scope.names(key) and (scope.named or is_here)):
                self._add(key, self._why_not_mine(key) or self._why_needed(name))
            elif thing and not thing.maker and scope.named is None:
                # It does not say which cluster it was for, and this one's name may be misspelt.
                doubt = "It may be another cluster's. In Python, force=True deletes it."
                is_sure = self._cluster is not None or scope.force
                self._add(key, self._why_needed(name) or (None if is_sure else doubt))

    def _why_needed(self, policy: str) -> str | None:
        target = self._gke.target
        region = region_of(target.location)
        for cluster in (c for c in self._gke.clusters() if region_of(c.location) == region):
            is_other = (cluster.name, cluster.location) != (target.name, target.location)
            for pool in cluster.node_pools:
                stays = is_other or pool.name not in self.pools_going
                if stays and pool.placement_policy.policy_name == policy:
                    return f"The node pool {cluster.name}/{pool.name} uses it."
            if cluster.autopilot.enabled:  # which has a pool only while Pods run
                if is_other:
                    return f"The Autopilot cluster {cluster.name} may need it. It costs nothing."
                if why := _used_by(w for w in self._workloads if w.selects(POLICY_NAME, policy)):
                    return why
        return None

    def _disks_note(self) -> str:
        if state_of(self._cluster) in ("provisioning", "stopping"):
            return ""
        try:
            found = self._inside.disks().items()
        except Error:
            return "Its volumes could not be listed. Their disks outlive it, and go on billing."
        disks = ", ".join(n for n, volume in found if self._scope.force or not is_reclaimed(volume))
        return disks and f"Its volumes' disks outlive it, and go on billing: {disks}."

    @cached_property
    def _inside(self) -> InClusterResources:
        self._in_cluster.verify(self._cluster)
        return self._in_cluster

    @cached_property
    def _workloads(self) -> list[Workload]:
        return read_workloads(self._inside)


def _used_by(workloads: Iterable[Workload]) -> str | None:
    titles = list(dict.fromkeys(workload.title for workload in workloads))
    return f"It is used by {first_few(titles)}." if titles else None
