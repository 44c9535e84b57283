"""Kueue's objects as they were read, and who waits where."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kuberay_nb._core.manifest import dig, dig_int, dig_items
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.quota import QuotaTree, Usage
from kuberay_nb._doctor.scheduling import amounts
from kuberay_nb._doctor.snapshot import condition, name_of, namespace_of, sentence


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """Kueue's request for quota on behalf of a cluster, job or service."""

    uid: str
    namespace: str
    queue: str
    owner: str
    """`Kind/name` of what it stands for."""
    owner_uid: str
    priority: int
    since: str
    """The time by which it stands in line."""
    reserved_in: str
    """The ClusterQueue that gave it quota, if one has."""
    usage: Usage
    is_active: bool
    awaits_checks: bool
    reason: str
    """Why it has not started, in Kueue's words."""

    @classmethod
    def of(cls, workload: Field) -> Workload:
        metadata, admission = workload["metadata"], workload["status", "admission"]
        owner, evicted = metadata["ownerReferences", 0], condition(workload, "Evicted")
        goes_last = evicted["reason"].text in ("PodsReadyTimeout", "AdmissionCheck")
        usage: Usage = {}
        for pod_set in admission["podSetAssignments"].items:
            for resource, amount in amounts(pod_set["resourceUsage"]).items():
                key = pod_set["flavors", resource].text, resource
                usage[key] = usage.get(key, 0) + amount
        checks = dig_items(workload.value, "status", "admissionChecks")
        unready = [f"the check {c['name']}" for c in checks if c.get("state") != "Ready"]
        reason = condition(workload, "QuotaReserved")["message"].text
        if admission and unready:
            reason = f"It has its quota, and waits for {' and '.join(unready)}"
        return cls(
            uid=metadata["uid"].text,
            namespace=namespace_of(workload),
            queue=workload["spec", "queueName"].text,
            owner=f"{owner['kind'].text}/{owner['name'].text}" if owner else name_of(workload),
            owner_uid=owner["uid"].text,
            priority=dig_int(workload.value, "spec", "priority", default=0),
            since=(
                evicted["lastTransitionTime"] if goes_last else metadata["creationTimestamp"]
            ).text,
            reserved_in=admission["clusterQueue"].text,
            usage=usage,
            is_active=dig(workload.value, "spec", "active") is not False,
            awaits_checks=bool(admission and unready),
            reason=masked_text(sentence(reason[:1].upper() + reason[1:])),
        )


@dataclass(frozen=True)
class Standing:
    """Where a Workload stands, and why it waits."""

    position: int | None
    """From 1, among all that wait for its ClusterQueue. None unless they can all be seen."""
    place: str
    """A sentence on its position. Empty if it is not in line."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class Queues:
    """What could be read of Kueue, from one namespace. `unread` says what could not, and why."""

    namespace: str
    objects: Mapping[str, Sequence[Field]] = field(default_factory=dict)
    """By kind."""
    workloads: Sequence[Workload] = ()
    """Those that have not finished."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """By kind. Of Workloads and LocalQueues, the namespace's own may still be there."""

    def named(self, kind: str, name: str) -> Field | None:
        return next((each for each in self.objects.get(kind, ()) if name_of(each) == name), None)

    def local(self, name: str, namespace: str | None = None) -> Field | None:
        return self._locals.get((namespace or self.namespace, name))

    @property
    def own(self) -> list[Field]:
        """The namespace's LocalQueues."""
        return [queue for (where, _), queue in self._locals.items() if where == self.namespace]

    @property
    def sees_all_workloads(self) -> bool:
        return self.unread.keys().isdisjoint(("Workload", "LocalQueue"))

    @cached_property
    def tree(self) -> QuotaTree:
        return QuotaTree(self.objects.get("ClusterQueue", ()), self.objects.get("Cohort", ()))

    def line(self, cluster_queue: str) -> list[Workload]:
        """Those that wait for a ClusterQueue's quota, in the order in which Kueue tries them."""
        return self._lines.get(cluster_queue, [])

    def title(self, workload: Workload) -> str:
        """What a Workload stands for, with its namespace if that is another."""
        is_ours = workload.namespace == self.namespace
        return workload.owner if is_ours else f"{workload.owner} in {workload.namespace}"

    def standing(self, owner_uid: str) -> Standing | None:
        """That of the newest Workload of a cluster, job or service, if it has one."""
        own = (workload for workload in self.workloads if workload.owner_uid == owner_uid)
        if (workload := max(own, key=lambda workload: workload.since, default=None)) is None:
            return None
        if not workload.is_active:
            return Standing(None, "", "Kueue has deactivated it.")
        local = self.local(workload.queue)
        line = self.line(local["spec", "clusterQueue"].text) if local else []
        if workload not in line:
            return Standing(None, "", workload.reason)
        position = line.index(workload) + 1
        place = f"It is number {position} of {len(line)} in line"
        if self.sees_all_workloads:
            return Standing(position, f"{place}.", workload.reason)
        return Standing(None, f"{place} from this namespace; others may be ahead.", workload.reason)

    @cached_property
    def _locals(self) -> Mapping[tuple[str, str], Field]:
        return {(namespace_of(q), name_of(q)): q for q in self.objects.get("LocalQueue", ())}

    @cached_property
    def _lines(self) -> Mapping[str, list[Workload]]:
        lines: dict[str, list[Workload]] = {}
        for workload in sorted(self.workloads, key=lambda w: (-w.priority, w.since, w.uid)):
            local = self.local(workload.queue, workload.namespace)
            if local and not is_held(local) and workload.is_active and not workload.reserved_in:
                lines.setdefault(local["spec", "clusterQueue"].text, []).append(workload)
        return lines


def is_held(queue: Field) -> bool:
    """Whether an administrator has stopped a LocalQueue or ClusterQueue for now."""
    return queue["spec", "stopPolicy"].text.startswith("Hold")


def fault_of(queue: Field) -> str:
    """Why Kueue calls a queue inactive, unless that is only because it is held."""
    active = condition(queue, "Active")
    is_broken = active["status"].text == "False" and active["reason"].text != "Stopped"
    return sentence(active["message"].text) if is_broken else ""
