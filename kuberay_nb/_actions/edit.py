"""What every edit of a running RayCluster shares: reading it afresh, guards, and making it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kuberay_nb._actions.launch import prepare
from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import Conflict, Error, Forbidden, InvalidSpec, NotFound, Unreachable
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._monitor.store import deleted
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.diff import differences
from kuberay_nb._spec.job_status import job_status, queue_of
from kuberay_nb._views.change import change_html, pod_sentences, price_sentence, some_of
from kuberay_nb._views.markup import Markup, standalone, tag


class Change:
    """What an edit does to something that runs, from `diff`. It is false if that is nothing."""

    def __init__(
        self,
        title: str,
        before: Mapping[str, Any],
        after: Mapping[str, Any],
        *,
        costs: tuple[Cost | None, Cost | None],
        restarts: Iterable[str] = (),
        removals: Iterable[str] = (),
        warnings: Iterable[str] = (),
        plan: Any = None,
    ) -> None:
        # A cost of None is that of something suspended. `plan` is for whoever applies the change.
        self._title, self._costs, self._plan = title, costs, plan
        self._differences = differences(before, after)
        self._restarts, self._removals = tuple(restarts), tuple(removals)
        self._warnings = tuple(warnings)

    @property
    def diff(self) -> str:
        """The fields that differ, with their old and new values. Credentials are hidden."""
        return "\n".join(line for each in self._differences for line in (each.field, *each.lines))

    @property
    def restarts(self) -> tuple[str, ...]:
        """The Pods that must restart for the edit to reach them."""
        return self._restarts

    @property
    def removals(self) -> tuple[str, ...]:
        """The Pods that it deletes by name. In scaling down, KubeRay chooses which go."""
        return self._removals

    @property
    def warnings(self) -> tuple[str, ...]:
        """What else follows from it."""
        return self._warnings

    @property
    def price_before(self) -> float:
        """US dollars an hour before it, at list prices, for what has a price."""
        return self._costs[0].per_hour if self._costs[0] else 0.0

    @property
    def price_after(self) -> float:
        """The same after it."""
        return self._costs[1].per_hour if self._costs[1] else 0.0

    def __bool__(self) -> bool:
        return bool(self._differences or self._restarts or self._removals)

    def __repr__(self) -> str:
        parts = [
            self._title,
            self.diff or "No field differs.",
            *pod_sentences(self._restarts, self._removals),
            *(f"Warning: {warning}" for warning in self._warnings),
            price_sentence(*self._costs),
        ]
        return "\n".join(parts)

    def _repr_html_(self) -> str:
        return str(standalone(tag("div.krn-heading", tag("b", self._title)), self._html()))

    def _html(self) -> Markup:
        """Without the title, for a widget."""
        pods = pod_sentences(self._restarts, self._removals)
        return change_html(self._differences, pods, self._warnings, price_sentence(*self._costs))


GROUPS = ("spec", "workerGroupSpecs")


@dataclass(frozen=True)
class Plan:
    """How a `Change` is made. Pods are given as their names by uid."""

    uid: str
    operations: Sequence[Object]
    leaving: Mapping[str, str]
    """KubeRay deletes these."""
    orphans: Mapping[str, str]
    """Nothing but we would delete these."""
    outdated: Mapping[str, str]
    """These are deleted on request."""
    suspends: bool = False
    """Whether it is a request to suspend, even of a cluster that is suspended already."""


class ClusterEdit:
    """One cluster as the API server has it now. A watch may lag, so no edit is planned from one."""

    def __init__(self, client: Client, *, namespace: str, name: str, uid: str) -> None:
        self.client, self.namespace, self.name, self.uid = client, namespace, name, uid
        self.path = paths.ray(namespace, "rayclusters", name)
        try:
            self.resource = client.get(self.path)
        except NotFound:
            raise deleted(name) from None
        if self.resource["metadata"]["uid"] != uid:
            raise Conflict(
                f"The name {name} now belongs to another cluster, so nothing was changed. Attach "
                f"to that one with k8s.cluster({name!r})."
            )
        if dig(self.resource, "metadata", "deletionTimestamp"):
            raise NotFound(f"{name} is being deleted, so nothing was changed.")

    @cached_property
    def pods(self) -> list[Object]:
        """Those that are not on their way out."""
        selector = f"{labels.RAY_CLUSTER}={self.name}"
        found = self.client.get(paths.core(self.namespace, "pods"), labelSelector=selector)["items"]
        return [
            pod
            for pod in found
            if not dig(pod, "metadata", "deletionTimestamp")
            and self.uid in (each["uid"] for each in dig_items(pod, "metadata", "ownerReferences"))
        ]

    @property
    def generation(self) -> int:
        """Changes with the spec, but not with the status."""
        return int(self.resource["metadata"]["generation"])

    @property
    def autoscaled(self) -> bool:
        return dig(self.resource, "spec", "enableInTreeAutoscaling") is True

    def pods_of(self, groups: Iterable[str]) -> dict[str, str]:
        wanted = set(groups)
        return names_by_uid(pod for pod in self.pods if group_of(pod) in wanted) if wanted else {}

    def position(self, group: str) -> int:
        names = [each.get("groupName", "") for each in dig_items(self.resource, *GROUPS)]
        if arguments.text(group, "A group's name") not in names:
            hint = arguments.suggestion(group, names) if names else "Add one with apply()."
            raise InvalidSpec(f"{self.name} has no worker group {group!r}. {hint}")
        return names.index(group)

    def refuse_if_owned(self, verb: str) -> None:
        if owner := owner_of(self.resource):
            kind, name = owner
            handle = f"k8s.{kind.removeprefix('Ray').lower()}({name!r})"
            raise Conflict(
                f"Cannot {verb} {self.name}: it belongs to the {kind} {name}, which decides that. "
                f"Work with {handle} instead."
            )

    def refuse_if_remade(self) -> None:
        """KubeRay makes a service's cluster again at once, and a job's until the job ends."""
        owner = owner_of(self.resource)
        if owner and owner[0] == "RayJob":
            try:
                status = job_status(self.client.get(paths.ray(self.namespace, "rayjobs", owner[1])))
            except (Forbidden, NotFound):
                return
            if status.cluster != self.name or status.state not in ("starting", "running"):
                return
        self.refuse_if_owned("delete")

    def change(
        self,
        title: str,
        after: Object,
        operations: Sequence[Object],
        *,
        warnings: Iterable[str] = (),
        leaving: Mapping[str, str] | None = None,
        orphans: Mapping[str, str] | None = None,
        outdated: Mapping[str, str] | None = None,
        suspends: bool = False,
    ) -> Change:
        """`leaving` Pods that are also `outdated` come back; the others do not."""
        plan = Plan(self.uid, operations, leaving or {}, orphans or {}, outdated or {}, suspends)
        gone = {**plan.leaving, **plan.orphans}
        return Change(
            title,
            design_of(self.resource),
            design_of(after),
            costs=(running_cost(self.resource), running_cost(after)),
            restarts=plan.outdated.values(),
            removals=[name for uid, name in gone.items() if uid not in plan.outdated],
            warnings=warnings,
            plan=plan,
        )


def commit(live: ClusterEdit, plan: Plan, *, restart: bool) -> dict[str, str]:
    """Makes the edit, and returns the Pods that go because of it."""
    restarted = {uid: name for uid, name in plan.outdated.items() if uid not in plan.leaving}
    doomed = {**plan.orphans, **(restarted if restart else {})}
    if doomed:
        try:
            _delete_pod(live, *next(iter(doomed.items())), dry_run=True)
        except Forbidden as error:
            raise Forbidden(f"This edit must delete Pods, so it was not made. {error}") from None
    if plan.operations:
        try:
            live.client.patch(live.path, [same("/metadata/uid", plan.uid), *plan.operations])
        except Unreachable as error:
            raise Unreachable(f"{error} The edit may or may not have been made.") from None
    for done, (uid, name) in enumerate(doomed.items()):
        try:
            _delete_pod(live, uid, name)
        except Error as error:
            left = some_of(list(doomed.values())[done:])
            raise type(error)(
                f"The spec was changed, but these Pods were not deleted: {left}. suspend() and "
                f"resume() clears them. {error}"
            ) from None
    return {**plan.leaving, **doomed}


def same(path: str, value: object) -> Object:
    return {"op": "test", "path": path, "value": value}


def write(path: str, value: object) -> Object:
    return {"op": "add", "path": path, "value": value}


def design_of(resource: Object) -> Object:
    """Without what the server, a launch or the removal of workers left in it."""
    design = prepare(resource, namespace=resource["metadata"]["namespace"])
    annotations = design["metadata"]["annotations"]
    del annotations[labels.SPEC_HASH]
    if not annotations:
        del design["metadata"]["annotations"]
    for group in dig(design, *GROUPS, default=[]):
        group.pop("scaleStrategy", None)
    return design


def with_spec(resource: Object, **fields: Any) -> Object:
    return {**resource, "spec": {**copy.deepcopy(resource["spec"]), **fields}}


def running_cost(resource: Object) -> Cost | None:
    is_suspended = dig(resource, "spec", "suspend") is True
    return None if is_suspended else cost_of(ClusterSpec.from_manifest(resource))


def owner_of(resource: Object) -> tuple[str, str] | None:
    """The kind and name of the RayJob or RayService that made it."""
    for owner in dig_items(resource, "metadata", "ownerReferences"):
        if owner.get("kind") in ("RayJob", "RayService"):
            return owner["kind"], owner["name"]
    return None


def queue_warnings(resource: Object) -> list[str]:
    if not (queue := queue_of(resource)):
        return []
    return [f"Kueue admitted it as it was, and may stop it and put it back in the queue {queue}."]


def restarts_by_itself(resource: Object) -> bool:
    return bool(dig(resource, "spec", "upgradeStrategy", "type") == "Recreate")


def group_of(pod: Object) -> str:
    return str(dig(pod, "metadata", "labels", labels.RAY_GROUP))


def names_by_uid(pods: Iterable[Object]) -> dict[str, str]:
    return {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in pods}


def _delete_pod(live: ClusterEdit, uid: str, name: str, *, dry_run: bool = False) -> None:
    # A conflict means that the name is another Pod's by now.
    with contextlib.suppress(NotFound, Conflict):
        live.client.delete(paths.core(live.namespace, "pods", name), uid=uid, dry_run=dry_run)
