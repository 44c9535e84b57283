"""Whether Kueue would admit a design now, later or never."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from kuberay_nb._core.arguments import suggestion
from kuberay_nb._core.manifest import dig_texts
from kuberay_nb._core.wording import counted, first_few
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.assignment import Assigner, Assignment
from kuberay_nb._doctor.kueue.pod_sets import as_admitted, has_topology, pod_sets, queue_name
from kuberay_nb._doctor.kueue.queues import Queues, Workload, fault_of, is_held
from kuberay_nb._doctor.kueue.quota import changed, quotas_of
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._doctor.scheduling import selects
from kuberay_nb._doctor.snapshot import condition, name_of

Verdict = Literal["now", "later", "never", "unknown"]

_PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
_NAME_LABEL = "kubernetes.io/metadata.name"
_MOST_NAMES = 3


@dataclass(frozen=True)
class Forecast:
    """What Kueue would do with a design, and why."""

    verdict: Verdict
    reason: str
    queue: str = ""
    admitted: Mapping[str, Any] | None = None
    """The manifest as Kueue would start it, where no Pod has to leave first."""
    needs_nodes: bool = False
    """Whether Kueue also waits for room on the nodes, as it does for a flavor with a topology."""

    def on_nodes(self, fits: bool | None, reason: str) -> Forecast:
        """The forecast once it is known whether the nodes have room."""
        if fits or not self.needs_nodes:
            return self
        why = f"It has the quota, but its flavor's topology makes it wait for nodes too. {reason}"
        return replace(self, verdict="unknown" if fits is None else "later", reason=why)


def forecast(
    resource: Resource, queues: Queues, limit_ranges: Sequence[Field] = ()
) -> Forecast | None:
    """Judge a design by the queues as they are. None if it would go to no queue."""
    if not (name := queue_name(resource, queues)):
        return None
    return replace(_forecast(resource, queues, name, limit_ranges), queue=name)


def _forecast(
    resource: Resource, queues: Queues, name: str, limit_ranges: Sequence[Field]
) -> Forecast:
    owner = queues.namespace, f"{resource.kind}/{resource.name.text}"
    own = next((w for w in queues.workloads if (w.namespace, w.owner) == owner), None)
    if own and own.reserved_in and own.queue == name:
        waits = own.reason if own.awaits_checks else ""
        return Forecast("later" if waits else "now", waits or "It has its quota already.")
    if (local := queues.local(name)) is None:
        if "LocalQueue" not in queues.objects:
            return _unknown(queues, "LocalQueue")
        names = [name_of(queue) for queue in queues.own]
        hint = suggestion(name, names) if names else "It has none."
        return Forecast("never", f"The namespace has no such LocalQueue. {hint}")
    target = local["spec", "clusterQueue"].text
    queue = queues.named("ClusterQueue", target)
    is_unread = "ClusterQueue" in queues.unread or "ResourceFlavor" in queues.unread
    if is_unread and condition(local, "Active")["reason"].text != "ClusterQueueDoesNotExist":
        return _unknown(queues, "ClusterQueue", "ResourceFlavor")
    if is_unread or queue is None:
        return Forecast("never", f"Its ClusterQueue {target} does not exist.")
    priority = _priority(resource, queues)
    if barrier := next(_barriers(resource, queues, queue), None):
        return Forecast("never", barrier)
    counts_pods = any(key[1] == "pods" for key in quotas_of(queue))
    sets = pod_sets(resource, limit_ranges, counts_pods=counts_pods)
    today = Assigner(queues, queue, queues.tree.used, priority or 0).assign(sets)
    at_best = Assigner(queues, queue, {}, 0).assign(sets) if today.obstacles else today
    if queues.tree.queues[target].parent and "Cohort" in queues.unread:
        return _unknown(queues, "Cohort")
    if at_best.obstacles:
        return Forecast("never", at_best.obstacles[0])
    if _takes_namespace(queues, queue) is None:
        return _unknown(queues, "Namespace")
    if held := next(filter(is_held, (local, queue)), None):
        return Forecast("later", f"An administrator has put {name_of(held)} on hold.")
    return _by_turn(resource, queues, queue, today, priority, own)


def _by_turn(
    resource: Resource,
    queues: Queues,
    queue: Field,
    today: Assignment,
    priority: int | None,
    own: Workload | None,
) -> Forecast:
    """Judge a design that the queue could admit, by who runs and who waits."""
    node, line = queues.tree.queues[name_of(queue)], queues.line(name_of(queue))
    ahead = [other for other in line if priority is None or other.priority >= priority]
    ahead = line[: line.index(own)] if own in line else ahead
    is_blind = priority is None or not queues.sees_all_workloads
    unseen = ("Workload", "LocalQueue", "WorkloadPriorityClass", "PriorityClass")
    preemption = queue["spec", "preemption"]
    policies = preemption["withinClusterQueue"], preemption["reclaimWithinCohort"]
    if (today.obstacles or today.victims) and any(p.text not in ("", "Never") for p in policies):
        if is_blind:
            return _unknown(queues, *unseen)
        if queue["status", "fairSharing"] and node.parent:
            return Forecast("unknown", "It needs quota that is in use, and fair sharing decides.")
    if today.obstacles:
        rivals = f" {counted(len(ahead), 'workload')} would be ahead of it." if ahead else ""
        return Forecast("later", f"{today.obstacles[0]}{rivals}")
    if _blocks(queue) and is_blind:
        return _unknown(queues, *unseen)
    if _blocks(queue) and ahead:
        return Forecast(
            "later", f"The queue is StrictFIFO, and {_named(ahead, queues)} came first."
        )
    flavors = {name_of(flavor): flavor for chosen in today.flavors.values() for flavor in chosen}
    if checks := " and ".join(_checks(queue, set(flavors))):
        return Forecast(
            "later", f"It would get its quota now, and then wait for the check {checks}."
        )
    if rival := _rival(queues, queue, today):
        why = f"There is quota, but {rival} shares it, and may keep it for the head of its line."
        return Forecast("unknown", why)
    needs_nodes = any(map(has_topology, flavors.values()))
    where = f"It would get the flavor {' and '.join(flavors)}"
    if today.victims:
        where += f", by preempting {_named(today.victims, queues)}."
        return Forecast("unknown" if needs_nodes else "now", where)
    borrows = node.is_borrowing(today.usage, changed(queues.tree.used, node.name, today.usage))
    where += ", on borrowed quota that its owner may take back." if borrows else "."
    return Forecast(
        "now", where, admitted=as_admitted(resource, today.flavors), needs_nodes=needs_nodes
    )


def _barriers(resource: Resource, queues: Queues, queue: Field) -> Iterator[str]:
    """Yield what keeps a design out of a ClusterQueue, whatever its size."""
    if fault := fault_of(queue):
        yield f"Its ClusterQueue {name_of(queue)} is inactive. {fault}"
    if _takes_namespace(queues, queue) is False:
        yield f"The namespaceSelector of {name_of(queue)} leaves this namespace out."
    kind, name = _priority_class(resource)
    if name and kind not in queues.unread and not queues.named(kind, name):
        yield f"There is no {kind} {name!r}."


def _takes_namespace(queues: Queues, queue: Field) -> bool | None:
    selector = queue["spec", "namespaceSelector"]
    if namespace := queues.named("Namespace", queues.namespace):
        return selects(selector, dig_texts(namespace.value, "metadata", "labels"))
    tests = selector["matchExpressions"].items
    keys = {*selector["matchLabels"].entries, *(test["key"].text for test in tests)}
    return selects(selector, {_NAME_LABEL: queues.namespace}) if keys <= {_NAME_LABEL} else None


def _priority_class(resource: Resource) -> tuple[str, str]:
    if name := resource.labels[_PRIORITY_LABEL].text:
        return "WorkloadPriorityClass", name
    names = (group.pod["priorityClassName"].text for group in resource.groups)
    return "PriorityClass", next(filter(None, names), "")


def _priority(resource: Resource, queues: Queues) -> int | None:
    kind, name = _priority_class(resource)
    defaults = (each for each in queues.objects.get(kind, ()) if each["globalDefault"].is_true)
    if found := queues.named(kind, name) if name else next(defaults, None):
        return found["value"].integer
    return None if name else 0


def _blocks(queue: Field) -> bool:
    """Whether those who wait for a ClusterQueue hold back all behind them."""
    is_strict = queue["spec", "queueingStrategy"].text == "StrictFIFO"
    return is_strict and bool(queue["status", "pendingWorkloads"].integer)


def _rival(queues: Queues, queue: Field, today: Assignment) -> str | None:
    """Find a StrictFIFO queue of the same cohort, for whose first in line Kueue may keep quota."""
    nodes = queues.tree.queues
    for other in queues.objects["ClusterQueue"]:
        node = nodes[name_of(other)]
        is_near = other is not queue and node.path[-1] is nodes[name_of(queue)].path[-1]
        if is_near and _blocks(other) and not is_held(other) and node.quotas.keys() & today.usage:
            return node.name
    return None


def _checks(queue: Field, flavors: set[str]) -> Iterator[str]:
    yield from (name.text for name in queue["spec", "admissionChecks"].items)  # in v1beta1
    for check in queue["spec", "admissionChecksStrategy", "admissionChecks"].items:
        only = {name.text for name in check["onFlavors"].items}
        if not only or only & flavors:
            yield check["name"].text


def _named(workloads: Sequence[Workload], queues: Queues) -> str:
    return first_few([queues.title(workload) for workload in workloads], _MOST_NAMES)


def _unknown(queues: Queues, *kinds: str) -> Forecast:
    unread = (f"{kind} ({queues.unread[kind]})" for kind in kinds if kind in queues.unread)
    return Forecast(
        "unknown", f"It depends on objects that could not be read: {', '.join(unread)}."
    )
