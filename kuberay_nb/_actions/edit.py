"""Plan and commit an edit of a running resource. `apply`, `scale` and `serve` build on this."""

from __future__ import annotations

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from kuberay_nb._actions.admitted import EVICTION, config_of, is_managed, read_admission
from kuberay_nb._actions.launch import check_configmaps, ensure_configmaps, prepare
from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import Conflict, InvalidSpec
from kuberay_nb._core.manifest import dig, dig_items, dig_mapping, hosts_per_replica, put
from kuberay_nb._core.redaction import with_hidden_restored
from kuberay_nb._doctor import outdated
from kuberay_nb._hardware.prices import LIST_PRICES
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.snapshots import owned_by
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._spec.base import ResourceSpec
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.diff import compared_part, differences, respelled
from kuberay_nb._spec.job_status import queue_of
from kuberay_nb._spec.layout import group_specs
from kuberay_nb._spec.merge import merge
from kuberay_nb._spec.service import ServiceSpec
from kuberay_nb._views.change import change_html, pod_sentences, price_sentence, some_of
from kuberay_nb._views.markup import Markup, standalone, tag

GROUPS = ("spec", "workerGroupSpecs")

_HEAD_RESTART = "Restarting the head ends every job and empties the object store."
ONLY_SEEMS = (
    "They differ from their template, through an edit such as kubectl's, or through a policy that "
    "changes Pods. Only for an edit does it help to delete them."
)
_QUEUED = "It waits in its queue, and costs this only once Kueue admits it, which may be at once."
_RECREATE = "Its upgradeStrategy is Recreate, so KubeRay restarts every Pod at once."

S = TypeVar("S", bound=ResourceSpec)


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
        self._restarted = False

    @property
    def diff(self) -> str:
        """The fields that differ, with their old and new values. Credentials are hidden."""
        return "\n".join(
            line
            for difference in self._differences
            for line in (difference.field, *difference.lines)
        )

    @property
    def restarts(self) -> tuple[str, ...]:
        """The Pods that must restart for the edit to reach them."""
        return self._restarts

    @property
    def removals(self) -> tuple[str, ...]:
        """The Pods that it deletes by name. Ray's autoscaler chooses its own."""
        return self._removals

    @property
    def warnings(self) -> tuple[str, ...]:
        """What else follows from it."""
        return self._warnings

    @property
    def price_before(self) -> float:
        """US dollars an hour before it, at list prices, for what has a price.

        For a cluster that waits in a queue, that is once it is admitted.
        """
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
            *pod_sentences(self._restarts, self._removals, restarted=self._restarted),
            *(f"Warning: {warning}" for warning in self._warnings),
            price_sentence(*self._costs),
        ]
        return "\n".join(parts)

    def _repr_html_(self) -> str:
        return str(standalone(tag("div.krn-heading", tag("b", self._title)), self._html()))

    def _html(self, reword: Callable[[str], str] = str) -> Markup:
        """Without the title. A widget may `reword` the warnings."""
        warnings = [reword(warning) for warning in self._warnings]
        pods = pod_sentences(self._restarts, self._removals, restarted=self._restarted)
        return change_html(self._differences, pods, warnings, price_sentence(*self._costs))


@dataclass(frozen=True)
class EditPlan:
    """How a `Change` is made."""

    uid: str
    operations: Sequence[Object]
    evicts: bool = False
    """Whether Kueue stops the cluster for it."""
    based_on: Object | None = None
    """The resource as it was read, if any edit of its spec since then is a conflict."""
    on_made: Callable[[], None] = lambda: None


@dataclass(frozen=True, kw_only=True)
class ClusterPlan(EditPlan):
    """How a `Change` of a RayCluster is made. Pods are given as their names by uid."""

    after: Object
    """The RayCluster that it leads to."""
    leaving: Mapping[str, str]
    """KubeRay deletes these."""
    orphans: Mapping[str, str]
    """Nothing but we would delete these."""
    outdated: Mapping[str, str]
    """These come back if they go, and are deleted on request."""
    retemplated: Collection[str]
    """The groups whose Pods it changes."""
    doubts: Sequence[str] = ()
    """The warning of the Pods that seem outdated, but are not deleted on request."""
    is_restart: bool = False
    """Whether it is itself the request to restart."""
    suspends: bool = False
    """Whether it is a request to suspend, even of a cluster that is suspended already."""

    def to_delete(self, *, restart: bool) -> dict[str, str]:
        """The Pods that we delete ourselves."""
        restarted = {uid: name for uid, name in self.outdated.items() if uid not in self.leaving}
        return {**self.orphans, **(restarted if restart or self.is_restart else {})}


class ClusterEdit:
    """A RayCluster read afresh, to plan an edit on. A watch may lag, so none is used."""

    def __init__(self, ref: ResourceRef) -> None:
        self.ref, self.name, self.resource = ref, ref.name, ref.read_for_edit()

    @cached_property
    def all_pods(self) -> list[Object]:
        """Its Pods, with those that are being deleted."""
        ref, selector = self.ref, f"{labels.RAY_CLUSTER}={self.name}"
        listing = ref.client.get(paths.core(ref.namespace, "pods"), labelSelector=selector)
        return owned_by([self.resource], listing["items"])

    @property
    def pods(self) -> list[Object]:
        return staying(self.all_pods)

    @property
    def autoscaled(self) -> bool:
        return dig(self.resource, "spec", "enableInTreeAutoscaling") is True

    @property
    def is_suspended(self) -> bool:
        """Whether it is to have no Pods, as while it waits in a queue."""
        return dig(self.resource, "spec", "suspend") is True

    @property
    def head_uid(self) -> str | None:
        heads = (pod for pod in self.pods if group_of(pod) == labels.HEAD_GROUP)
        return next(iter(names_by_uid(heads)), None)

    def to_restart(self, after: Object) -> dict[str, str]:
        """The Pods that are surely outdated once it is `after`, and those that go with them."""
        return self.with_dependents(outdated.surely_outdated(self.resource, after, self.pods))

    def doubts(self, after: Object, going: Collection[str]) -> list[str]:
        """A warning of the Pods that only seem outdated, and are not among those `going`."""
        seeming, names = outdated.outdated_pods(after, self.pods), names_by_uid(self.pods)
        left = some_of([names[uid] for uid in seeming if uid not in going])
        return [f"This does not restart {left}. {ONLY_SEEMS}"] if left else []

    def with_dependents(self, uids: Collection[str]) -> dict[str, str]:
        """These Pods, each with its whole slice. The head takes every Pod with it."""
        groups, replicas = group_specs(self.resource), defaultdict(list)
        for pod in self.pods:
            name = group_of(pod)
            if name == labels.HEAD_GROUP and pod["metadata"]["uid"] in uids:
                return names_by_uid(self.pods)
            # Where no label tells slices apart, the group counts as one.
            replicas[name, replica_of(pod, groups.get(name, {}))].append(pod)
        hit = [pods for pods in replicas.values() if any(uid in uids for uid in names_by_uid(pods))]
        return names_by_uid(pod for pods in hit for pod in pods)

    def position(self, group: str) -> int:
        """A worker group's index in the spec. Raises for an unknown name."""
        names = [spec.get("groupName", "") for spec in dig_items(self.resource, *GROUPS)]
        if arguments.text(group, "A group's name") not in names:
            hint = arguments.suggestion(group, names) if names else "Add one to its spec."
            raise InvalidSpec(f"{self.name} has no worker group {group!r}. {hint}")
        return names.index(group)

    def change(
        self,
        title: str,
        after: Object,
        operations: Sequence[Object],
        *,
        warnings: Iterable[str] = (),
        leaving: Mapping[str, str] | None = None,
        orphans: Mapping[str, str] | None = None,
        restarts: Mapping[str, str] | None = None,
        evicts: bool = False,
        **plan_fields: Any,
    ) -> Change:
        """The `Change` that leads to `after`. `leaving` Pods and `orphans` go for good.

        `restarts` are those that it is to restart on request, unless Kueue or KubeRay restarts all.
        """
        leaving, orphans = leaving or {}, orphans or {}
        before, warnings, removals = self.resource, [*warnings], {**leaving, **orphans}
        if evicts or is_recreated(before, after):
            warnings.insert(0, EVICTION if evicts else _RECREATE)
            restarts = leaving = names_by_uid(self.pods)
            orphans = {}
        restarts = {uid: name for uid, name in (restarts or {}).items() if uid not in removals}
        if restarts and not evicts and self.head_uid in restarts:
            warnings.append(_HEAD_RESTART)
        if self.is_suspended and queue_of(before):
            warnings.append(_QUEUED)
        return Change(
            title,
            design_of(before),
            design_of(after),
            costs=(running_cost(self.ref, before), running_cost(self.ref, after)),
            restarts=restarts.values(),
            removals=removals.values(),
            warnings=warnings,
            plan=ClusterPlan(
                self.ref.uid,
                operations,
                evicts=evicts,
                after=after,
                leaving=leaving,
                orphans=orphans,
                outdated=restarts,
                retemplated=outdated.edited_groups(before, after),
                **plan_fields,
            ),
        )


class SpecEdit:
    """What a spec asks of a resource that is now `before`.

    A spec that was read from it asks only for its own edits. Any other describes all of it.
    """

    def __init__(self, ref: ResourceRef, spec: ResourceSpec, before: Object) -> None:
        if spec.name != ref.name:
            raise InvalidSpec(
                f"This spec is named {spec.name!r}, and a {ref.noun} cannot be renamed. Name it "
                f"{ref.name!r}, or launch it as a {ref.noun} of its own. In Python, use "
                f"spec.replace(name={ref.name!r})."
            )
        self._ref, self._spec, self._before = ref, spec, before
        bases = spec._bases or {}
        base = next((bases[key] for key in _base_keys(ref) if key in bases), None)
        given: Object = with_hidden_restored(spec.to_manifest(), base or before)
        launchable = prepare(given, namespace=ref.namespace)
        self._hash = launchable["metadata"]["annotations"][labels.SPEC_HASH]
        self._mine = given if spec._bases is None else self._with_defaults(launchable)
        self.manifest = merge(base, self._mine, design_of(before)) if base else self._mine
        self.body = prepare(self.manifest, namespace=ref.namespace)
        self.evicts, self._overridden = False, list[str]()

    @property
    def warnings(self) -> list[str]:
        """Names the fields that will not be as the spec has them, but for autoscaled counts."""
        mine = respelled(self._mine, self.manifest)
        fields = [found.field for found in differences(mine, self.manifest)]
        if dig(self.manifest, "spec", "enableInTreeAutoscaling"):
            fields = [name for name in fields if not name.endswith("].replicas")]
        kept = f"These were changed since this spec was read, and stay so: {some_of(fields)}."
        return [*([kept] if fields else []), *self._overridden]

    def patch(self) -> tuple[list[Object], Object]:
        """The patch that gives the resource the spec of `body`, and its result. Sets `evicts`."""
        before, body = self._before, self.body
        body["metadata"]["annotations"][labels.SPEC_HASH] = self._hash
        is_same = respelled(self.manifest, design := design_of(before)) == design
        noted = list(metadata_operations(body, before, keep_hash=is_same))
        admission = None
        if is_managed(before) and isinstance(config := config_of(body), dict):
            for key in ("suspend", "managedBy"):
                put(config, (key,), dig(config_of(before), key))
            admission = read_admission(self._ref.client, before)
        kept = copy.deepcopy(body)
        overridden = admission.keep(config_of(kept)) if admission else []
        spec = respelled(kept.get("spec"), before["spec"])
        after = self._tried(spec, noted)
        self.evicts = admission is not None and admission.evicts(config_of(after))
        if admission and (self.evicts or admission.is_waiting):
            spec = admission.requeued(self._ref, body, was_read=self._spec._bases is not None)
        else:
            self._overridden = overridden
            if before["kind"] == "RayCluster":
                hashes = outdated.template_hashes(before, after)
                for edited in ({"spec": spec}, after):
                    outdated.write_hashes(edited, hashes)
        return [patch_add("/spec", spec), *noted], after

    def _tried(self, spec: object, operations: Sequence[Object] = ()) -> Object:
        """The resource with this spec. The server judges it, and adds its defaults."""
        steps = [patch_add("/spec", spec), *(step for step in operations if step["op"] != "test")]
        after = self._ref.patch(steps, dry_run=True)
        return {**after, "spec": respelled(after.get("spec"), self._before["spec"])}

    def rebase(self) -> None:
        """Take the spec for applied, so that its next edit does not collide with this one."""
        set_base(self._spec, self._ref, self._mine)

    def _with_defaults(self, body: Object) -> Object:
        """The design as the server would store it, so that no default is taken for an edit."""
        with contextlib.suppress(InvalidSpec):  # what counts is whether the merge is refused
            body = {**body, "spec": self._tried(body.get("spec"))["spec"]}
        return design_of(body)


def read_spec(kind: type[S], ref: ResourceRef, resource: Object) -> S:
    """The resource's design, as a spec that remembers it through every edit."""
    spec = kind.from_manifest(design_of(resource))
    vars(spec)["_bases"] = {}
    set_base(spec, ref, spec.to_manifest())
    return spec


def set_base(spec: ResourceSpec, ref: ResourceRef, design: Object) -> None:
    """Count the edits of a spec from `read_spec`, for this resource, from this design on."""
    if spec._bases is not None:
        spec._bases.update(dict.fromkeys(_base_keys(ref), design))


def _base_keys(ref: ResourceRef) -> tuple[str, str]:
    # The uid is the same under any context's name, and the place is for one that was remade.
    return ref.uid, f"{ref.client.context}{ref.path}"


def refuse_eviction(ref: ResourceRef, plan: EditPlan, allow_eviction: bool) -> None:
    if not arguments.flag(allow_eviction, "allow_eviction") and plan.evicts:
        raise Conflict(
            f"{ref.name} was not changed. {EVICTION} In Python, allow_eviction=True accepts that."
        )


def commit(ref: ResourceRef, plan: EditPlan, configmaps: Sequence[Object] = ()) -> Object:
    """Make the edit, with the files that it needs, and return the resource as it then is."""
    resource = ref.read_for_edit()
    if configmaps:
        # Both are tried first, so that a missing right leaves nothing half done.
        check_configmaps(ref.client, configmaps, namespace=ref.namespace)
        _patch(ref, plan, resource, dry_run=True)
        # The files come first, so that no Pod waits for them.
        ensure_configmaps(ref.client, resource, configmaps)
    edited = _patch(ref, plan, resource) if plan.operations else resource
    plan.on_made()
    return edited


def _patch(ref: ResourceRef, plan: EditPlan, now: Object, *, dry_run: bool = False) -> Object:
    """Send the plan's patch. A controller that only writes the spec back is no rival edit."""
    if (base := plan.based_on) is None:
        return ref.patch(plan.operations, dry_run=dry_run)

    def send(now: Object) -> Object:
        is_same = respelled(now["spec"], base["spec"]) == base["spec"]
        generation = (now if is_same else base)["metadata"]["generation"]
        guard = patch_test("/metadata/generation", generation)
        return ref.patch([guard, *plan.operations], dry_run=dry_run)

    try:
        return send(now)
    except Conflict:
        return send(ref.read_for_edit())


def patch_test(path: str, value: object) -> Object:
    """A JSON Patch step that fails the patch unless the path has this value."""
    return {"op": "test", "path": path, "value": value}


def patch_add(path: str, value: object) -> Object:
    """A JSON Patch step that sets the value at a path."""
    return {"op": "add", "path": path, "value": value}


def design_of(resource: Object) -> Object:
    """The manifest without what the server, a launch or the removal of workers left in it."""
    design = prepare(resource, namespace=dig(resource, "metadata", "namespace"))
    annotations = design["metadata"]["annotations"]
    del annotations[labels.SPEC_HASH]
    if not annotations:
        del design["metadata"]["annotations"]
    for group in dig_items(config_of(design), "workerGroupSpecs"):
        cast(Object, group).pop("scaleStrategy", None)
    return design


def with_spec(resource: Object, **fields: Any) -> Object:
    """A copy of the resource whose spec may be edited, with these fields set."""
    return {**resource, "spec": {**copy.deepcopy(resource["spec"]), **fields}}


def running_cost(ref: ResourceRef, resource: Object) -> Cost | None:
    """What a RayCluster, or one cluster of a RayService, costs. None until someone resumes it."""
    if dig(resource, "spec", "suspend") and not queue_of(resource):
        return None
    prices = LIST_PRICES._in_context(ref.client.context)
    if resource["kind"] == "RayService":
        return cost_of(ServiceSpec.from_manifest(resource).cluster, prices)
    return cost_of(ClusterSpec.from_manifest(resource), prices)


def owner_of(resource: Object | None) -> tuple[str, str] | None:
    """The kind and name of the RayJob or RayService that made it."""
    for owner in dig_items(resource, "metadata", "ownerReferences"):
        if owner.get("kind") in ("RayJob", "RayService"):
            return owner["kind"], owner["name"]
    return None


def refuse_if_owned(resource: Object, verb: str) -> None:
    """Raise `Conflict` for a cluster that a RayJob or RayService owns."""
    if owner := owner_of(resource):
        kind, name = owner
        raise Conflict(
            f"Cannot {verb} {resource['metadata']['name']}: it belongs to the {kind} {name}, which "
            f"decides that. Work with k8s.{kind.removeprefix('Ray').lower()}({name!r}) instead."
        )


def is_recreated(before: Object, after: Object) -> bool:
    """Whether KubeRay restarts every Pod for this edit. A suspension brings none back."""
    old, new = (compared_part({**each["spec"], "suspend": None}) for each in (before, after))
    return outdated.restarts_by_itself(after) and old != new


def replica_of(pod: Object, group: Mapping[str, Any]) -> str | None:
    """What the hosts of one replica have in common. None if no label says."""
    if hosts_per_replica(group) == 1:
        return str(pod["metadata"]["name"])
    found = dig_mapping(pod, "metadata", "labels")
    return found.get(labels.RAY_REPLICA_NAME) or found.get(labels.WEBHOOK_REPLICA)


def group_of(pod: Object) -> str:
    return str(dig(pod, "metadata", "labels", labels.RAY_GROUP))


def staying(pods: Iterable[Object]) -> list[Object]:
    """Those that are not being deleted."""
    return [pod for pod in pods if not dig(pod, "metadata", "deletionTimestamp")]


def names_by_uid(pods: Iterable[Object]) -> dict[str, str]:
    return {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in pods}


def metadata_operations(body: Object, before: Object, *, keep_hash: bool) -> Iterator[Object]:
    """Patch the labels and annotations. A new hash makes `launch` attach for the new spec only."""
    for section in ("labels", "annotations"):
        old, new = (dig_mapping(resource, "metadata", section) for resource in (before, body))
        changed = {key: value for key, value in new.items() if old.get(key) != value}
        if keep_hash:
            changed.pop(labels.SPEC_HASH, None)
        if changed and not old:
            # A label or an annotation raises no generation, and this would replace one made since.
            yield patch_test(f"/metadata/{section}", None)
            yield patch_add(f"/metadata/{section}", changed)
            continue
        for key, value in changed.items():
            path = f"/metadata/{section}/{str(key).replace('~', '~0').replace('/', '~1')}"
            yield from [patch_test(path, old[key])] if key in old else []
            yield patch_add(path, value)
