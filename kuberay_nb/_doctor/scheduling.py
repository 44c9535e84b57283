"""What a Pod demands of a node, and whether a node meets it, as kube-scheduler judges."""

from __future__ import annotations

from fractions import Fraction

from kuberay_nb._core.capacity import Amounts, Node, Taint, hard_taints, pod_requests
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._doctor.field import Field


class Demand:
    """Of one Pod's spec, or a template's."""

    def __init__(self, pod: Field) -> None:
        self.selector = _texts(pod["nodeSelector"])
        self.requests = requests_of(pod)
        required = pod["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]
        self._terms = required["nodeSelectorTerms"].items if required else None
        self._tolerations = pod["tolerations"].items
        self._untolerated: dict[tuple[Taint, ...], list[Taint]] = {}

    def unmatched_labels(self, node: Node) -> list[str]:
        return [key for key, value in self.selector.items() if node.labels.get(key) != value]

    def meets_affinity(self, node: Node) -> bool:
        return self._terms is None or any(_meets(term, node) for term in self._terms)

    def untolerated(self, node: Node) -> list[Taint]:
        # Thousands of nodes share a few sets of taints.
        if node.taints not in self._untolerated:
            self._untolerated[node.taints] = [t for t in node.taints if not self._tolerates(t)]
        return self._untolerated[node.taints]

    def shortfalls(self, room: Amounts) -> list[str]:
        return [name for name, amount in self.requests.items() if amount > room.get(name, 0)]

    def _tolerates(self, taint: Taint) -> bool:
        # Admission adds a toleration for each device that a Pod requests.
        if "/" in taint.key and taint.key in self.requests and taint.effect == "NoSchedule":
            return True
        return any(
            each["effect"].text in ("", taint.effect)
            and each["key"].text in ("", taint.key)
            and (each["operator"].text == "Exists" or each["value"].text == taint.value)
            for each in self._tolerations
        )


def node_of(node: Field) -> Node:
    """Lenient, since a snapshot may be any file. Live lists have a strict and faster decoder."""
    taints = [
        Taint(each["key"].text, each["value"].text, each["effect"].text)
        for each in node["spec", "taints"].items
    ]
    ready = node["status", "conditions"].named("Ready", key="type")
    return Node(
        name=node["metadata", "name"].text,
        labels=_texts(node["metadata", "labels"]),
        taints=hard_taints(taints, cordoned=node["spec", "unschedulable"].is_true),
        allocatable=amounts(node["status", "allocatable"]),
        in_cloud=bool(node["spec", "providerID"].text),
        is_down=ready["status"].text in ("False", "Unknown"),
    )


def requests_of(pod: Field) -> dict[str, Fraction]:
    inits = pod["initContainers"].items
    return pod_requests(
        map(_container_requests, pod["containers"].items),
        ((_container_requests(each), each["restartPolicy"].text == "Always") for each in inits),
        amounts(pod["overhead"]),
    )


def format_amount(resource: str, amount: Fraction) -> str:
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages"):
        return format_bytes(float(amount))
    return f"{float(amount):g}"


def amounts(mapping: Field) -> dict[str, Fraction]:
    return {key: q for key, value in mapping.entries.items() if (q := value.quantity) is not None}


def _container_requests(container: Field) -> Amounts:
    resources = container["resources"]
    return {**amounts(resources["limits"]), **amounts(resources["requests"])}


def _meets(term: Field, node: Node) -> bool:
    tests = [(each, node.labels) for each in term["matchExpressions"].items]
    tests += [(each, {"metadata.name": node.name}) for each in term["matchFields"].items]
    return bool(tests) and all(_holds(each, found.get(each["key"].text)) for each, found in tests)


def _holds(requirement: Field, found: str | None) -> bool:
    operator, values = requirement["operator"].text, [v.text for v in requirement["values"].items]
    if operator in ("Gt", "Lt"):
        try:
            difference = int(found or "") - int(values[0])
        except (IndexError, ValueError):
            return False
        return difference > 0 if operator == "Gt" else difference < 0
    return {
        "In": found in values,
        "NotIn": found not in values,
        "Exists": found is not None,
        "DoesNotExist": found is None,
    }.get(operator, False)


def _texts(mapping: Field) -> dict[str, str]:
    return {key: value.text for key, value in mapping.entries.items()}
