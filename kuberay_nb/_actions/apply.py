"""Plan and make the edit that turns a running RayCluster into a spec."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from kuberay_nb._actions import edit
from kuberay_nb._actions.edit import GROUPS, Change, ClusterEdit, ClusterPlan
from kuberay_nb._actions.preflight import check_storage
from kuberay_nb._actions.scale import name_surplus
from kuberay_nb._actions.wait import WaitStatus, wait_for, wait_for_cluster
from kuberay_nb._core import labels
from kuberay_nb._core.errors import Conflict, Error, Forbidden, InvalidSpec, NotFound, WaitTimeout
from kuberay_nb._core.manifest import dig, dig_mapping, replica_bounds, wanted_replicas
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.diagnose import check_manifest
from kuberay_nb._doctor.outdated import SERVICE_FIELDS, hash_of, restarts_by_itself, surely_outdated
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import CONNECT_SECONDS, Object
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.layout import group_specs, groups_of
from kuberay_nb._spec.options.replicas import read_counts
from kuberay_nb._views.change import some_of

_SUSPEND_SECONDS = 120
# How long a restart follows an operator that owes Pods and makes none, as when it is down.
_SETTLE_SECONDS, _POLL_SECONDS = 10, 0.2


class Editor:
    """Edits one RayCluster, and remembers which Pods a later `wait` must see go."""

    def __init__(self, monitor: ClusterMonitor) -> None:
        self._monitor, self._ref = monitor, monitor.ref
        self._edited = self._suspended = False
        self._leaving: set[str] = set()

    def live(self) -> ClusterEdit:
        """The cluster as it is now, to plan an edit on."""
        return ClusterEdit(self._ref)

    def diff(self, spec: ClusterSpec, *, check: bool) -> Change:
        if not isinstance(spec, ClusterSpec):
            raise InvalidSpec(
                f"Pass a ClusterSpec, such as cluster.spec.replace(...), not {type(spec).__name__}."
            )
        return _plan_apply(self.live(), spec, check=check)

    def commit(
        self, change: Change, *, restart: bool = False, allow_eviction: bool = False
    ) -> Change:
        plan = change._plan
        if not isinstance(plan, ClusterPlan) or plan.uid != self._ref.uid:
            raise InvalidSpec("This change is for another cluster. Call diff() on this one.")
        edit.refuse_eviction(self._ref, plan, allow_eviction)
        resumes = edit.patch_add("/spec/suspend", False) in plan.operations
        if resumes:
            self._wait_for_suspension()
        if doomed := plan.to_delete(restart=restart):
            plan = self._ready_to_delete(plan, doomed)
        edit.commit(self._ref, plan)
        self._leaving |= plan.leaving.keys()
        self._edited = True
        if plan.suspends or resumes:
            self._suspended = plan.suspends
        self._delete(doomed)
        if (restart or plan.is_restart) and (plan.outdated or plan.retemplated):
            self._follow_restart(plan.after)
            change._restarted = True
        return change

    def wait(self, deadline: Deadline, progress: Progress) -> None:
        """Wait until the Pods that edits took away have gone, and then until the rest are ready."""
        if self._edited:
            self._wait_for_pods_to_go(self._surplus_pods, deadline, progress)
            if self._suspended and self._monitor.state.phase == "suspended":
                progress.show(f"{self._ref.name} is suspended, and its Pods have gone.")
                return
        wait_for_cluster(self._monitor, deadline=deadline, progress=progress)

    def _ready_to_delete(self, plan: ClusterPlan, doomed: Mapping[str, str]) -> ClusterPlan:
        """The plan, noting a restart of the head for the doctor. Raises if Pods may not go."""
        live = self.live()
        try:
            self._delete_pod(*next(iter(doomed.items())), dry_run=True)
        except Forbidden as error:
            raise Forbidden(f"This edit must delete Pods, so it was not made. {error}") from None
        if live.head_uid not in doomed:
            return plan
        note = {"metadata": {"annotations": {labels.RESTARTED_HEAD: live.head_uid}}}
        noted = edit.metadata_operations(note, plan.after, keep_hash=True)
        return replace(plan, operations=[*plan.operations, *noted])

    def _delete(self, pods: Mapping[str, str]) -> None:
        for done, (uid, name) in enumerate(pods.items()):
            try:
                self._delete_pod(uid, name)
            except Error as error:
                left = some_of(list(pods.values())[done:])
                raise type(error)(
                    f"The spec is as asked, but these Pods were not deleted: {left}. In Python, "
                    f"apply(cluster.spec, restart=True) tries again. {error}"
                ) from None
            self._leaving.add(uid)

    def _delete_pod(self, uid: str, name: str, *, dry_run: bool = False) -> None:
        path = paths.core(self._ref.namespace, "pods", name)
        with contextlib.suppress(NotFound, Conflict):  # a conflict: the name is another Pod's now
            self._ref.client.delete(path, uid=uid, dry_run=dry_run)

    def _follow_restart(self, planned: Object) -> None:
        """Restart the Pods that KubeRay makes meanwhile from a template that it read earlier.

        It is over when no Pod has an old hash and no edited group lacks one, so that none can be
        in the making. A Pod that is still terminating is not replaced yet, and so counts.
        """
        deadline = Deadline(_SETTLE_SECONDS)
        hashes = {(name, hash_of(g)) for name, g in group_specs(planned).items() if hash_of(g)}
        while hashes and not deadline.passed:
            live = self.live()
            had = Counter(map(edit.group_of, live.all_pods))
            now = self._ref.read()  # after the Pods, some of which a later edit may have brought
            # A group that was edited since the plan is not ours to restart.
            ours = {name for name, g in group_specs(now).items() if (name, hash_of(g)) in hashes}
            if dig(now, "spec", "suspend"):
                return
            pods = [pod for pod in live.pods if edit.group_of(pod) in ours]
            if late := surely_outdated(now, now, pods):
                self._delete(live.with_dependents(late))
            elif all(had[g.name] >= g.pods for g in groups_of(now) if g.name in ours):
                return
            deadline.sleep(_POLL_SECONDS)

    def _wait_for_suspension(self) -> None:
        """Hold a resume until KubeRay is deleting the old Pods, which would else look ready."""

        def running(state: State) -> list[str]:
            return [pod.name for pod in state.pods if pod.status not in ("Terminating", "Unknown")]

        try:
            self._wait_for_pods_to_go(running, Deadline(_SUSPEND_SECONDS), Progress(quiet=True))
        except Forbidden:
            return  # who may not see Pods cannot wait for them either
        except WaitTimeout as error:
            raise WaitTimeout(f"It was not resumed, as it is still suspending. {error}") from None

    def _wait_for_pods_to_go(
        self, pods_in: Callable[[State], list[str]], deadline: Deadline, progress: Progress
    ) -> None:
        monitor = self._monitor

        def check(is_last: bool) -> WaitStatus:
            state = monitor.current(timeout=CONNECT_SECONDS)
            if state.phase == "deleted":
                return WaitStatus(True, "")
            if pods := pods_in(state):
                line = f"Waiting for Pods of {state.name} to go, among: {some_of(pods)}."
                return WaitStatus(False, line, state.findings)
            if monitor.is_up_to_date() and not pods_in(monitor.state):
                return WaitStatus(True, "")
            return WaitStatus(False, "Waiting for the API server to confirm the edit.")

        advice = "The edit has not taken effect. In Python, wait() again."
        wait_for(
            self._ref, check, deadline=deadline, progress=progress, monitor=monitor, advice=advice
        )

    def _surplus_pods(self, state: State) -> list[str]:
        """The Pods that are to go, and those of groups that have too many."""
        resource = self._monitor.store.resource
        if state.phase in ("suspended", "queued"):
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


def _plan_apply(live: ClusterEdit, spec: ClusterSpec, *, check: bool) -> Change:
    """Plan to make the cluster match `spec`."""
    before = live.resource
    edit.refuse_if_owned(before, "edit")
    asked = edit.SpecEdit(live.ref, spec, before)
    if check:
        _refuse_new_errors(live, asked.manifest)
    notes = list(_keep_what_others_own(asked.body, before))
    leaving = name_surplus(live, asked.body["spec"])
    operations, after = asked.patch()
    # Also the Pods of a group that another tool removed.
    orphans = [pod for pod in live.pods if edit.group_of(pod) not in group_specs(after)]
    restarts = live.to_restart(after)
    all_go = asked.evicts or edit.is_recreated(before, after)
    doubts = [] if all_go else live.doubts(after, restarts | leaving)
    return live.change(
        f"Edit {live.name}",
        after,
        operations,
        warnings=[*asked.warnings, *notes, *doubts, *_consequences(before, after)],
        leaving=leaving,
        orphans=edit.names_by_uid(orphans),
        restarts=restarts,
        doubts=doubts,
        evicts=asked.evicts,
        based_on=before,
        on_made=asked.rebase,
    )


def _refuse_new_errors(live: ClusterEdit, manifest: Object) -> None:
    """Raise for the errors that the edit brings. Those that it already has do not count."""
    known = {
        (finding.code, finding.field) for finding in check_manifest(edit.design_of(live.resource))
    }
    errors = [
        finding
        for finding in check_manifest(manifest)
        if finding.severity == "error" and (finding.code, finding.field) not in known
    ]
    if errors:
        raise InvalidSpec(
            f"{live.name} was not changed. Fix the spec. In Python, check=False uses it as it is.",
            findings=errors,
        )
    spec = ClusterSpec.from_manifest(manifest)
    check_storage(live.ref.client, spec, namespace=live.ref.namespace, verb="changed")


def _keep_what_others_own(body: Object, before: Object) -> Iterator[str]:
    """Copy `suspend`, pending removals and autoscaled counts into `body`; yield warnings."""
    if not isinstance(spec := body.get("spec"), dict):
        raise InvalidSpec("The manifest has no spec. In Python, start from cluster.spec.")
    suspended = dig(before, "spec", "suspend")
    if spec.pop("suspend", None) not in (None, bool(suspended)):
        yield "An edit does not suspend or resume it. In Python, use suspend() or resume()."
    if suspended is not None:
        spec["suspend"] = suspended
    running = group_specs(before)
    autoscaled = all(
        dig(resource, "spec", "enableInTreeAutoscaling") for resource in (before, body)
    )
    groups = dig(body, *GROUPS)
    for group in groups if isinstance(groups, list) else ():
        if not (old := running.get(str(dig(group, "groupName")))):
            continue
        if "scaleStrategy" in old:
            group["scaleStrategy"] = dict(old["scaleStrategy"])
        if autoscaled:
            asked, least, most = read_counts(group)
            group["replicas"] = max(read_counts(dict(old))[0], least)
            if asked != group["replicas"] and least < most:
                yield f"Ray's autoscaler owns the count of {old['groupName']}: only bounds apply."
    had, has = (dig_mapping(resource, "metadata", "labels") for resource in (before, body))
    if kept := had.keys() - has.keys():
        yield f"These labels stay, since another tool may need them: {', '.join(sorted(kept))}."


def _consequences(before: Object, after: Object) -> Iterator[str]:
    """Warnings of what else follows from the edit."""
    old, new = group_specs(before), group_specs(after)
    for name in [name for name in old if name in new and not dig(before, "spec", "suspend")]:
        if wanted_replicas(new[name]) < wanted_replicas(old[name]):
            yield f"{name} shrinks, and what runs on the replicas that go is lost."
    turns_on = restarts_by_itself(after) and not restarts_by_itself(before)
    # KubeRay compares a hash of its own, on the head, with that of the whole spec.
    if turns_on and before["metadata"]["generation"] > 1 and not edit.is_recreated(before, after):
        yield (
            "With Recreate, KubeRay restarts every Pod at once if more than counts was edited "
            "since the head started. That ends every job and empties the object store."
        )
    heads = [groups[labels.HEAD_GROUP] for groups in (old, new)]
    notes = [dig(resource, "spec", "headServiceAnnotations") for resource in (before, after)]
    if notes[0] != notes[1] or any(heads[0].get(k) != heads[1].get(k) for k in SERVICE_FIELDS):
        yield "KubeRay does not update a Service that exists. Launch anew to change the head's."
