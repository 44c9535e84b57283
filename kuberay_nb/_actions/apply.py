"""Plan and make the edit that turns a running RayCluster into a spec."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from kuberay_nb._actions import edit
from kuberay_nb._actions.edit import GROUPS, Change, ClusterEdit, same, write
from kuberay_nb._actions.launch import prepare
from kuberay_nb._actions.preflight import check_storage
from kuberay_nb._actions.wait import wait_until_ready
from kuberay_nb._core import labels
from kuberay_nb._core.errors import (
    Conflict,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unreachable,
    WaitTimeout,
)
from kuberay_nb._core.manifest import dig, dig_mapping, replica_bounds, wanted_replicas
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import State
from kuberay_nb._core.redaction import with_hidden_restored
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.diagnose import check_manifest
from kuberay_nb._kube.client import CONNECT_SECONDS, Client, Object
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.layout import group_specs
from kuberay_nb._spec.options.replicas import read_counts
from kuberay_nb._views.change import some_of

_COUNTS = {"replicas", "minReplicas", "maxReplicas", "scaleStrategy"}
_SERVICE_FIELDS = {"serviceType", "headService", "enableIngress"}
# Fields of a group, and of the cluster, that no Pod is built from.
_NOT_IN_PODS = {*_COUNTS, *_SERVICE_FIELDS, "idleTimeoutSeconds", "priority", "suspend"}
_NOT_IN_ANY_POD = {
    *("headGroupSpec", "workerGroupSpecs", "headServiceAnnotations", "suspend", "upgradeStrategy")
}
# The autoscaler reads these from the resource each round.
_READ_LIVE = {"idleTimeoutSeconds", "upscalingMode"}


def plan_apply(
    live: ClusterEdit, spec: ClusterSpec, *, outdated: Collection[str], check: bool
) -> Change:
    """`outdated` has the uids of Pods that an earlier edit has yet to reach."""
    live.refuse_if_owned("edit")
    if spec.name != live.name:
        raise InvalidSpec(
            f"This spec is named {spec.name!r}, and a cluster cannot be renamed. Use "
            f"spec.replace(name={live.name!r}), or launch it as a cluster of its own."
        )
    before = live.resource
    manifest = with_hidden_restored(spec.to_manifest(), before)
    body = prepare(manifest, namespace=live.namespace)
    if check:
        _refuse_new_errors(live, manifest)
    warnings = list(_keep_what_others_own(body, before))
    operations = [
        same("/metadata/generation", live.generation),
        write("/spec", body.get("spec")),
        *metadata_operations(body, before, keep_hash=manifest == edit.design_of(before)),
    ]
    # The server judges it, and adds its defaults, which would otherwise show as differences.
    guard = same("/metadata/uid", live.uid)
    after = live.client.patch(live.path, [guard, *operations], dryRun="All")

    old, new = group_specs(before), group_specs(after)
    # Also the Pods of a group that another tool removed.
    orphans = live.pods_of({edit.group_of(pod) for pod in live.pods} - new.keys())
    staying = {
        uid: name for uid, name in edit.names_by_uid(live.pods).items() if uid not in orphans
    }
    edited = [
        name for name in new if name in old and _pod_fields(old[name]) != _pod_fields(new[name])
    ]
    stale = {**live.pods_of(edited), **{u: n for u, n in staying.items() if u in outdated}}
    leaving: Mapping[str, str] = {}
    if edit.restarts_by_itself(after) and _recreated_by(before) != _recreated_by(after):
        leaving, stale, orphans = {**staying, **orphans}, staying, {}
        warnings.append("Its upgradeStrategy is Recreate, so KubeRay restarts every Pod at once.")
    elif labels.HEAD_GROUP in edited or _shared_fields(before) != _shared_fields(after):
        stale = staying
    if staying and stale == staying:
        warnings.append("Restarting the head ends every job and empties the object store.")
    warnings += _consequences(before, after)
    return live.change(
        f"Edit {live.name}",
        after,
        operations,
        warnings=warnings,
        leaving=leaving,
        orphans=orphans,
        outdated=stale,
    )


def _refuse_new_errors(live: ClusterEdit, manifest: Object) -> None:
    """A fault that the cluster runs with already must not stop other edits."""
    known = {(each.code, each.field) for each in check_manifest(edit.design_of(live.resource))}
    errors = [
        each
        for each in check_manifest(manifest)
        if each.severity == "error" and (each.code, each.field) not in known
    ]
    if errors:
        raise InvalidSpec(
            f"{live.name} was not changed. Fix the spec, or pass check=False.", findings=errors
        )
    spec = ClusterSpec.from_manifest(manifest)
    check_storage(live.client, spec, namespace=live.namespace, verb="changed")


def _keep_what_others_own(body: Object, before: Object) -> Iterator[str]:
    """Takes `suspend`, pending removals and the autoscaler's counts from the running cluster."""
    if not isinstance(spec := body.get("spec"), dict):
        raise InvalidSpec("The manifest has no spec. Start from cluster.spec.")
    suspended = dig(before, "spec", "suspend")
    if spec.pop("suspend", None) not in (None, bool(suspended)):
        yield "suspend stays as it is: use suspend() or resume()."
    if suspended is not None:
        spec["suspend"] = suspended
    running = group_specs(before)
    autoscaled = all(dig(each, "spec", "enableInTreeAutoscaling") for each in (before, body))
    groups = dig(body, *GROUPS)
    for group in groups if isinstance(groups, list) else ():
        if not (old := running.get(str(dig(group, "groupName")))):
            continue
        if "scaleStrategy" in old:
            group["scaleStrategy"] = old["scaleStrategy"]
        if autoscaled:
            asked, least, most = read_counts(group)
            group["replicas"] = max(read_counts(dict(old))[0], least)
            if asked != group["replicas"] and least < most:
                yield f"Ray's autoscaler owns the count of {old['groupName']}: only bounds apply."
    had, has = (dig_mapping(each, "metadata", "labels") for each in (before, body))
    if kept := had.keys() - has.keys():
        yield f"These labels stay, since another tool may need them: {', '.join(sorted(kept))}."


def metadata_operations(body: Object, before: Object, *, keep_hash: bool) -> Iterator[Object]:
    """The new hash makes `launch` attach for this spec, and refuse the one from before."""
    for section in ("labels", "annotations"):
        old, new = (dig_mapping(each, "metadata", section) for each in (before, body))
        changed = {key: value for key, value in new.items() if old.get(key) != value}
        if keep_hash:
            changed.pop(labels.SPEC_HASH, None)
        if changed and not old:
            yield write(f"/metadata/{section}", changed)
            continue
        for key, value in changed.items():
            path = f"/metadata/{section}/{str(key).replace('~', '~0').replace('/', '~1')}"
            yield from [same(path, old[key])] if key in old else []
            yield write(path, value)


def _consequences(before: Object, after: Object) -> Iterator[str]:
    old, new = group_specs(before), group_specs(after)
    for name in [name for name in old if name in new]:
        if wanted_replicas(new[name]) < wanted_replicas(old[name]):
            yield f"{name} shrinks, and what runs on the replicas that go is lost."
    heads = [groups[labels.HEAD_GROUP] for groups in (old, new)]
    notes = [dig(each, "spec", "headServiceAnnotations") for each in (before, after)]
    if notes[0] != notes[1] or any(heads[0].get(k) != heads[1].get(k) for k in _SERVICE_FIELDS):
        yield "KubeRay does not update a Service that exists. Launch anew to change the head's."
    if before["spec"] != after["spec"]:
        yield from edit.queue_warnings(before)


def _without(mapping: Mapping[str, Any], keys: Collection[str]) -> Object:
    return {key: value for key, value in mapping.items() if key not in keys and value}


def _pod_fields(group: Mapping[str, Any]) -> Object:
    return _without(group, _NOT_IN_PODS)


def _shared_fields(resource: Object) -> Object:
    options = _without(dig_mapping(resource, "spec", "autoscalerOptions"), _READ_LIVE)
    return _without({**resource["spec"], "autoscalerOptions": options}, _NOT_IN_ANY_POD)


def _recreated_by(resource: Object) -> Object:
    """What KubeRay's hash for the Recreate strategy covers."""
    copied = edit.with_spec(resource)
    groups = group_specs(copied)
    for group in groups.values():
        for key in ("tolerations", "schedulingGates"):
            dig(group, "template", "spec", default={}).pop(key, None)
    rest = _without(copied["spec"], ("headGroupSpec", "workerGroupSpecs", "upgradeStrategy"))
    return {**rest, "groups": [_without(group, _COUNTS) for group in groups.values()]}


_SUSPEND_SECONDS = 120


class Editor:
    def __init__(self, client: Client, monitor: ClusterMonitor) -> None:
        self._client, self._monitor = client, monitor
        self._edited = self._suspended = False
        self._leaving: frozenset[str] = frozenset()
        self._outdated: frozenset[str] = frozenset()

    def live(self) -> edit.ClusterEdit:
        store = self._monitor.store
        return edit.ClusterEdit(
            self._client, namespace=store.namespace, name=store.name, uid=store.uid
        )

    def refuse_if_remade(self) -> None:
        try:
            live = self.live()
        except (Conflict, NotFound):
            return  # it has gone, or is going
        live.refuse_if_remade()

    def diff(self, spec: ClusterSpec, *, check: bool) -> Change:
        if not isinstance(spec, ClusterSpec):
            raise InvalidSpec(
                f"Pass a ClusterSpec, such as cluster.spec.replace(...), not {type(spec).__name__}."
            )
        return plan_apply(self.live(), spec, outdated=self._outdated, check=check)

    def make(self, change: Change, *, restart: bool = False) -> Change:
        plan = change._plan
        if not isinstance(plan, edit.Plan) or plan.uid != self._monitor.store.uid:
            raise InvalidSpec("This change is for another cluster. Call diff() on this one.")
        resumes = edit.write("/spec/suspend", False) in plan.operations
        if resumes:
            self._let_suspension_begin()
        going = edit.commit(self.live(), plan, restart=restart)
        self._leaving |= frozenset(going)
        self._outdated |= frozenset(plan.outdated)
        self._edited = True
        if plan.suspends or resumes:
            self._suspended = plan.suspends
        return change

    def wait(self, *, timeout: float | None, progress: Progress) -> None:
        """Readiness alone would be that of the Pods which an edit is about to take away."""
        if self._edited:
            started = time.monotonic()
            self._until(self._unsettled, timeout, progress)
            if self._suspended and self._monitor.state.phase == "suspended":
                progress.show(f"{self._monitor.state.name} is suspended, and its Pods have gone.")
                return
            if timeout is not None:
                timeout = max(timeout - int(time.monotonic() - started), 0)
        wait_until_ready(self._monitor, timeout=timeout, progress=progress)

    def _let_suspension_begin(self) -> None:
        """Otherwise old Pods would look ready while KubeRay may still be about to delete them."""

        def running(state: State) -> list[str]:
            return [pod.name for pod in state.pods if pod.status not in ("Terminating", "Unknown")]

        try:
            self._until(running, _SUSPEND_SECONDS, Progress(quiet=True))
        except Forbidden:
            return  # who may not see Pods cannot wait for them either
        except WaitTimeout as error:
            raise WaitTimeout(f"It was not resumed, as it is still suspending. {error}") from None

    def _until(
        self, in_the_way: Callable[[State], list[str]], timeout: float | None, progress: Progress
    ) -> None:
        monitor, deadline = self._monitor, Deadline(timeout)
        while True:
            try:
                state = monitor.current(timeout=CONNECT_SECONDS)
            except Unreachable as error:
                state, obstacle = monitor.state, str(error)
            else:
                if state.phase == "deleted":
                    return
                pods = in_the_way(state)
                if not pods and monitor.is_up_to_date() and not in_the_way(monitor.state):
                    return
                obstacle = (
                    f"Waiting for Pods of {state.name} to go, among: {some_of(pods)}."
                    if pods
                    else "Waiting for the API server to confirm the edit."
                )
            progress.show(obstacle)
            if deadline.passed:
                raise WaitTimeout(
                    f"After {timeout:g} s the edit has not taken effect. {obstacle}",
                    findings=state.findings,
                )
            monitor.next_state(state, timeout=deadline.tick)

    def _unsettled(self, state: State) -> list[str]:
        """The Pods that are to go, and those of groups that have too many."""
        resource = self._monitor.store.resource
        if state.phase == "suspended":
            return [pod.name for pod in state.pods]
        counts, specs = Counter(pod.group for pod in state.pods), group_specs(resource)
        autoscaled = dig(resource, "spec", "enableInTreeAutoscaling")
        crowded = {
            group.name
            for group in state.groups
            if group.name != labels.HEAD_GROUP
            and counts[group.name]
            > (replica_bounds(specs.get(group.name))[1] * group.hosts if autoscaled else group.pods)
        }
        return [pod.name for pod in state.pods if pod.uid in self._leaving or pod.group in crowded]
