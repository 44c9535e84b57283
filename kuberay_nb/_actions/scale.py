"""Plan to scale a RayCluster, remove its workers, or suspend or resume it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from kuberay_nb._actions import edit
from kuberay_nb._actions.admitted import read_admission
from kuberay_nb._actions.edit import (
    GROUPS,
    Change,
    ClusterEdit,
    patch_add,
    patch_test,
)
from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import Conflict, Forbidden, InvalidSpec, NotFound, shown
from kuberay_nb._core.manifest import (
    dig,
    dig_items,
    dig_mapping,
    hosts_per_replica,
    is_pod_ready,
    named,
    put,
    wanted_replicas,
)
from kuberay_nb._doctor.outdated import (
    edited_groups,
    outdated_pods,
    restarts_by_itself,
    template_hashes,
    write_hashes,
)
from kuberay_nb._kube.client import Object
from kuberay_nb._spec.job_status import queue_of
from kuberay_nb._spec.layout import group_specs
from kuberay_nb._spec.options.container import ENV, SLICE_COUNT_ENV
from kuberay_nb._spec.options.replicas import FIELDS, read_counts, write_counts
from kuberay_nb._views.change import some_of

_TO_DELETE = ("scaleStrategy", "workersToDelete")


def plan_scale(live: ClusterEdit, name: str, **counts: int | None) -> Change:
    """Plan to set a group's `replicas`, `min_replicas` or `max_replicas`."""
    given = {key: count for key, count in counts.items() if count is not None}
    after = edit.with_spec(live.resource)
    group = dig(after, *GROUPS, live.position(name))
    if not given:
        raise InvalidSpec(f"Say how many replicas {name} should have: scale({name!r}, 2).")
    replicas, least, most = read_counts(group)
    if live.autoscaled and least < most and given.keys() == {"replicas"}:
        count = arguments.count(given["replicas"], "replicas")
        raise InvalidSpec(
            f"Ray's autoscaler owns the count of {name}, between {least} and {most}, and would "
            f"undo this. Move its bounds. In Python, scale({name!r}, min_replicas={count}) keeps "
            f"that many even when idle, and scale({name!r}, max_replicas={count}) caps it."
        )
    wanted = wanted_replicas(group)
    write_counts(group, given)
    warnings, leaving = [], {}
    if wanted_replicas(group) < wanted and not live.is_suspended:
        leaving = name_surplus(live, after["spec"])
        chooser = "Ray's autoscaler" if live.autoscaled else "KubeRay"
        warnings.append(
            "What runs on the replicas that go is lost."
            if leaving
            else f"{chooser} chooses which replicas go, and what runs on them is lost."
        )
    if live.autoscaled and read_counts(group)[0] < replicas:
        # The autoscaler lowers it as it names the Pods to delete, and would count them twice.
        group["replicas"] = replicas
    if group.get("suspend"):
        warnings.append(f"{name} has its own suspend: true, so it gets no Pods.")
    return _change(live, f"Scale {name} of {live.name}", after, warnings, leaving)


def name_surplus(live: ClusterEdit, spec: Object) -> dict[str, str]:
    """Name in the cluster's next spec the Pods that go from groups that shrink, and return them."""
    old, leaving = group_specs(live.resource), {}
    for group in dig_items(spec, "workerGroupSpecs"):
        was = old.get(str(group.get("groupName")))
        shrinks = was is not None and wanted_replicas(group) < wanted_replicas(was)
        if shrinks and not spec.get("enableInTreeAutoscaling"):
            leaving.update(_name(live, cast(Object, group), _surplus(live, group)))
    return leaving


def _surplus(live: ClusterEdit, group: Mapping[str, Any]) -> list[list[Object]]:
    """The whole replicas that a shrunk group has no room for, each as its Pods.

    Left to itself, KubeRay deletes any slice, and before 1.6 any Pods, which breaks those left.
    Broken replicas go first, then the highest, but a multislice job's coordinator always last.
    """
    try:
        replicas = _replicas(live, group["groupName"])
    except (Forbidden, InvalidSpec):  # the Pods may not be listed, or do not say their slice
        return []
    hosts = hosts_per_replica(dig(live.resource, *GROUPS, live.position(group["groupName"])))
    is_multislice = named(group, *ENV, name=SLICE_COUNT_ENV) is not None

    def worth(pods: list[Object]) -> tuple[object, ...]:
        index, present = _index(pods[0]), edit.staying(pods)
        return (
            is_multislice and index == 0,
            len(present) >= hosts,
            all(map(is_pod_ready, present)),
            all(dig(pod, "spec", "nodeName") for pod in present),
            -index,
        )

    return sorted(replicas.values(), key=worth, reverse=True)[wanted_replicas(group) :]


def plan_removal(live: ClusterEdit, pods: str | Iterable[str]) -> Change:
    """Plan to remove these worker Pods, each with its whole slice."""
    chosen = _chosen(live, pods)
    after, leaving = edit.with_spec(live.resource), edit.names_by_uid(chosen)
    for name in dict.fromkeys(map(edit.group_of, chosen)):
        group = dig(after, *GROUPS, live.position(name))
        going = [
            pods for pods in _replicas(live, name).values() if any(pod in chosen for pod in pods)
        ]
        write_counts(group, {"replicas": max(wanted_replicas(group) - len(going), 0)})
        leaving.update(_name(live, group, going))
    warnings = ["What runs on these workers, and what only they store, is lost."]
    if len(leaving) > len(chosen):
        warnings.append("A host takes its whole slice with it.")
    if live.autoscaled:
        warnings.append("Within its bounds, Ray's autoscaler adds workers again when work waits.")
    return _change(live, f"Remove workers of {live.name}", after, warnings, leaving)


def plan_restart(live: ClusterEdit) -> Change:
    """Plan to restart the Pods that are surely outdated or, with none, those that seem so."""
    going = live.to_restart(live.resource)
    doubts = live.doubts(live.resource, going)
    if not going:
        going = live.with_dependents(outdated_pods(live.resource, live.pods))
        doubts = [edit.ONLY_SEEMS]
    return live.change(
        f"Restart the outdated Pods of {live.name}",
        live.resource,
        [],
        warnings=["What runs on these Pods is lost.", *doubts] if going else [],
        restarts=going,
        is_restart=True,
    )


def plan_suspension(live: ClusterEdit, *, suspend: bool) -> Change:
    """Plan to suspend or resume the cluster."""
    verb = "suspend" if suspend else "resume"
    edit.refuse_if_owned(live.resource, verb)
    if queue := queue_of(live.resource):
        raise Conflict(
            f"Cannot {verb} {live.name}: Kueue decides when it runs, through the queue {queue}, "
            "and would undo this. Delete it to free its quota. In Python, diagnose() says what "
            "it waits for."
        )
    title = f"{verb.title()} {live.name}"
    if live.is_suspended == suspend:
        return live.change(title, live.resource, [], suspends=suspend)
    lost = "Every Pod is deleted: jobs stop, and the object store and own spill volumes are lost."
    return live.change(
        title,
        edit.with_spec(live.resource, suspend=suspend),
        [patch_add("/spec/suspend", suspend)],  # KubeRay resumes only for an explicit false
        based_on=None if suspend else live.resource,  # what a resume costs depends on all of it
        warnings=[lost] if suspend else [],
        suspends=suspend,
    )


def _chosen(live: ClusterEdit, pods: str | Iterable[str]) -> list[Object]:
    is_several = isinstance(pods, Iterable) and not isinstance(pods, str)
    names = [arguments.text(pod, "A Pod's name") for pod in (pods if is_several else [pods])]
    if not names:
        raise InvalidSpec(f"Name at least one worker Pod, not {shown(pods)}. pods() lists them.")
    known = {pod["metadata"]["name"]: pod for pod in live.pods}
    workers = [name for name, pod in known.items() if edit.group_of(pod) != labels.HEAD_GROUP]
    for name in names:
        if name not in known:
            raise NotFound(
                f"{live.name} has no Pod {name!r}, or it is going already, so nothing was "
                f"removed. Its workers are: {some_of(workers) or 'none'}."
            )
        if name not in workers:
            raise InvalidSpec(f"{name} is the head. To stop it, suspend or delete the cluster.")
    return [known[name] for name in dict.fromkeys(names)]


def _replicas(live: ClusterEdit, name: str) -> dict[str, list[Object]]:
    """A group's Pods by replica, but for those that an earlier edit named for deletion."""
    group, replicas = dig(live.resource, *GROUPS, live.position(name)), defaultdict(list)
    earlier = set(dig(group, *_TO_DELETE, default=()))
    for pod in live.all_pods:
        if edit.group_of(pod) != name or pod["metadata"]["name"] in earlier:
            continue
        if not (replica := edit.replica_of(pod, group)):
            raise InvalidSpec(
                f"No label says which slice {pod['metadata']['name']} is in, so nothing was "
                "removed. KubeRay sets one from v1.6, and so does its TPU webhook."
            )
        replicas[replica].append(pod)
    return replicas


def _index(pod: Object) -> int:
    """The number of the Pod's slice, or 0 if no label says."""
    found = dig_mapping(pod, "metadata", "labels")
    label = found.get(labels.RAY_REPLICA_INDEX) or found.get(labels.WEBHOOK_REPLICA, "")
    digits = label.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else 0


def _name(live: ClusterEdit, group: Object, replicas: list[list[Object]]) -> dict[str, str]:
    """Add these replicas' Pods to `workersToDelete`, and return those that are not going yet.

    The operator never clears the list. A name stays until its Pod has gone: KubeRay 1.3 would
    count a terminating Pod that is not named, and delete a healthy one in its place.
    """
    pods = [pod for replica in replicas for pod in replica]
    earlier = {*dig(group, *_TO_DELETE, default=())} & {*edit.names_by_uid(live.all_pods).values()}
    if pods:
        put(group, _TO_DELETE, sorted({*earlier, *edit.names_by_uid(pods).values()}))
    return edit.names_by_uid(edit.staying(pods))


def _change(
    live: ClusterEdit,
    title: str,
    after: Object,
    warnings: Sequence[str],
    leaving: Mapping[str, str],
) -> Change:
    """The `Change` to `after`. It tests only the edited groups, so other edits do not collide."""
    write_hashes(after, template_hashes(live.resource, after))
    operations = []
    pairs = zip(dig_items(live.resource, *GROUPS), dig_items(after, *GROUPS), strict=True)
    for position, (old, new) in enumerate(pairs):
        changed = [key for key in new if new[key] != old.get(key)]
        guards = {"groupName", *FIELDS.values(), *changed} if changed else set()
        at = f"/spec/workerGroupSpecs/{position}"
        operations += [patch_test(f"{at}/{key}", old[key]) for key in sorted(guards) if key in old]
        operations += [patch_add(f"{at}/{key}", new[key]) for key in changed]
    warnings = list(warnings) if operations else []
    admission = read_admission(live.ref.client, live.resource)
    evicts = admission is not None and admission.evicts(after["spec"])
    based_on = None
    if operations and admission and (evicts or admission.is_waiting):
        operations = [patch_add("/spec", admission.requeued(live.ref, after, was_read=True))]
        based_on = live.resource
    if (owner := edit.owner_of(after)) and operations:
        warnings.append(f"The {owner[0]} {owner[1]} keeps its own counts for its next cluster.")
    restarts = live.to_restart(after) if edited_groups(live.resource, after) else {}
    if restarts.keys() - leaving.keys() and not (evicts or restarts_by_itself(after)):
        how = "" if owner else " In Python, apply(cluster.spec, restart=True) does that."
        warnings.append(
            "Running hosts keep the old number of slices in their environment until they "
            f"restart.{how}"
        )
    return live.change(
        title,
        after,
        operations,
        warnings=warnings,
        leaving=leaving,
        restarts=restarts,
        evicts=evicts,
        based_on=based_on,
    )
