"""Plan to scale a RayCluster, remove its workers, or suspend or resume it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from kuberay_nb._actions import edit
from kuberay_nb._actions.edit import GROUPS, Change, ClusterEdit, patch_add, patch_test
from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import Conflict, InvalidSpec, NotFound, shown
from kuberay_nb._core.manifest import (
    dig,
    dig_items,
    dig_mapping,
    hosts_per_replica,
    wanted_replicas,
)
from kuberay_nb._kube.client import Object
from kuberay_nb._spec.job_status import queue_of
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
            f"undo this. Move its bounds: scale({name!r}, min_replicas={count}) keeps that many "
            f"even when idle, and scale({name!r}, max_replicas={count}) caps it."
        )
    wanted = wanted_replicas(group)
    write_counts(group, given)
    warnings = []
    if wanted_replicas(group) < wanted:
        chooser = "Ray's autoscaler" if live.autoscaled else "KubeRay"
        warnings.append(f"{chooser} chooses which replicas go, and what runs on them is lost.")
    if live.autoscaled and read_counts(group)[0] < replicas:
        # The autoscaler lowers it as it names the Pods to delete, and would count them twice.
        group["replicas"] = replicas
    if group.get("suspend"):
        warnings.append(f"{name} has its own suspend: true, so it gets no Pods.")
    if dig(group, *_TO_DELETE) and not live.autoscaled:
        group["scaleStrategy"]["workersToDelete"] = _still_to_delete(live, group)
    return _change(live, f"Scale {name} of {live.name}", after, warnings, {})


def plan_removal(live: ClusterEdit, pods: str | Iterable[str]) -> Change:
    """Plan to remove these worker Pods, each with its whole slice."""
    chosen = _chosen(live, pods)
    after, leaving = edit.with_spec(live.resource), {}
    for name in dict.fromkeys(map(edit.group_of, chosen)):
        group = dig(after, *GROUPS, live.position(name))
        members = {pod["metadata"]["name"]: pod for pod in live.pods}
        named = _still_to_delete(live, group)
        going = {_replica(members[pod_name], group) for pod_name in named}
        replicas = {_replica(pod, group) for pod in chosen if edit.group_of(pod) == name}
        hosts = edit.names_by_uid(
            pod
            for pod in live.pods
            if edit.group_of(pod) == name and _replica(pod, group) in replicas
        )
        write_counts(group, {"replicas": max(wanted_replicas(group) - len(replicas - going), 0)})
        group["scaleStrategy"] = {"workersToDelete": sorted({*named, *hosts.values()})}
        leaving.update(hosts)
    warnings = ["What runs on these workers, and what only they store, is lost."]
    if len(leaving) > len(chosen):
        warnings.append("A host takes its whole slice with it.")
    if live.autoscaled:
        warnings.append("Within its bounds, Ray's autoscaler adds workers again when work waits.")
    return _change(live, f"Remove workers of {live.name}", after, warnings, leaving)


def plan_suspension(live: ClusterEdit, *, suspend: bool) -> Change:
    """Plan to suspend or resume the cluster."""
    verb = "suspend" if suspend else "resume"
    edit.refuse_if_owned(live.resource, verb)
    if queue := queue_of(live.resource):
        raise Conflict(
            f"Cannot {verb} {live.name}: Kueue decides when it runs, through the queue {queue}, "
            "and would undo this. diagnose() says what it waits for, and delete() frees its quota."
        )
    title = f"{verb.title()} {live.name}"
    if (dig(live.resource, "spec", "suspend") is True) == suspend:
        return live.change(title, live.resource, [], suspends=suspend)
    lost = "Every Pod is deleted: jobs stop, and the object store and own spill volumes are lost."
    # What a resume costs depends on the whole spec. KubeRay resumes only for an explicit false.
    guards = [] if suspend else [edit.generation_test(live.resource)]
    return live.change(
        title,
        edit.with_spec(live.resource, suspend=suspend),
        [*guards, patch_add("/spec/suspend", suspend)],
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
            raise InvalidSpec(f"{name} is the head. To stop it, suspend() or delete() the cluster.")
    return [known[name] for name in dict.fromkeys(names)]


def _replica(pod: Object, group: Object) -> str:
    """What the hosts of one replica have in common."""
    name, found = pod["metadata"]["name"], dig_mapping(pod, "metadata", "labels")
    if hosts_per_replica(group) == 1:
        return str(name)
    if not (replica := found.get(labels.RAY_REPLICA_NAME) or found.get(labels.WEBHOOK_REPLICA)):
        raise InvalidSpec(
            f"No label says which slice {name} is in, so nothing was removed. KubeRay sets one "
            "from v1.6, and so does its TPU webhook."
        )
    return str(replica)


def _still_to_delete(live: ClusterEdit, group: Object) -> list[str]:
    """The Pods in `workersToDelete` that still exist. The operator never clears the list."""
    present = live.pods_of([group["groupName"]]).values()
    return [name for name in dig(group, *_TO_DELETE, default=[]) if name in present]


def _change(
    live: ClusterEdit,
    title: str,
    after: Object,
    warnings: Sequence[str],
    leaving: Mapping[str, str],
) -> Change:
    """The `Change` to `after`. It tests only the edited groups, so other edits do not collide."""
    operations, retemplated = [], []
    pairs = zip(dig_items(live.resource, *GROUPS), dig_items(after, *GROUPS), strict=True)
    for position, (old, new) in enumerate(pairs):
        changed = [key for key in new if new[key] != old.get(key)]
        guards = {"groupName", *FIELDS.values(), *changed} if changed else set()
        at = f"/spec/workerGroupSpecs/{position}"
        operations += [patch_test(f"{at}/{key}", old[key]) for key in sorted(guards) if key in old]
        operations += [patch_add(f"{at}/{key}", new[key]) for key in changed]
        retemplated += [new["groupName"]] if "template" in changed else []
    warnings = [*warnings, *edit.queue_warnings(after)] if operations else []
    if operations and (owner := edit.owner_of(after)):
        warnings.append(f"The {owner[0]} {owner[1]} keeps its own counts for its next cluster.")
    outdated = {uid: pod for uid, pod in live.pods_of(retemplated).items() if uid not in leaving}
    if retemplated and edit.restarts_by_itself(after):
        everything = edit.names_by_uid(live.pods)
        outdated = {uid: pod for uid, pod in everything.items() if uid not in leaving}
        leaving = everything
        warnings.append("The number of slices is in the template, so KubeRay restarts every Pod.")
    elif outdated:
        warnings.append(
            "Running hosts keep the old number of slices in their environment, until "
            "apply(cluster.spec, restart=True)."
        )
    return live.change(
        title, after, operations, warnings=warnings, leaving=leaving, outdated=outdated
    )
