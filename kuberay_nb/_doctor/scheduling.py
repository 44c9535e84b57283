"""What a Pod demands of a node, and whether a node meets it, as kube-scheduler judges."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction

from kuberay_nb._core.capacity import Amounts, Node, Taint, hard_taints, pod_requests
from kuberay_nb._core.labels import ARCH
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._doctor.field import Field

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"


class Demand:
    """What a Pod's spec requires of a node: labels, affinity, tolerated taints and resources."""

    def __init__(self, pod: Field) -> None:
        self.selector = _texts(pod["nodeSelector"])
        self.requests = requests_of(pod)
        required = pod["affinity", "nodeAffinity", REQUIRED_AFFINITY]
        self._terms = required["nodeSelectorTerms"].items if required else None
        self._tolerations = pod["tolerations"].items
        self._untolerated: dict[tuple[Taint, ...], list[Taint]] = {}

    @property
    def required_labels(self) -> dict[str, str]:
        """The labels that a node must have: the selector's, and those the affinity insists on."""
        terms = self._terms or []
        tests = terms[0]["matchExpressions"].items if len(terms) == 1 else []
        single = (t for t in tests if t["operator"].text == "In" and len(t["values"].items) == 1)
        return {test["key"].text: test["values", 0].text for test in single} | self.selector

    def unmatched_labels(self, node: Node) -> list[str]:
        return [key for key, value in self.selector.items() if node.labels.get(key) != value]

    def meets_affinity(self, node: Node) -> bool:
        return self._terms is None or any(_meets(term, node) for term in self._terms)

    def contradiction(self) -> str | None:
        """A key of the node selector, if the selector rules out every term of the affinity."""
        keys = [
            [
                key
                for test in term["matchExpressions"].items
                if (key := test["key"].text) in self.selector
                and not _holds(test, self.selector[key])
            ]
            for term in self._terms or ()
        ]
        return keys[0][0] if keys and all(keys) else None

    def untolerated(self, node: Node) -> list[Taint]:
        # Thousands of nodes share a few sets of taints.
        if node.taints not in self._untolerated:
            self._untolerated[node.taints] = [t for t in node.taints if not self._tolerates(t)]
        return self._untolerated[node.taints]

    def allows(self, node: Node) -> bool:
        """Whether the Pod may go on this node, if it has room."""
        is_barred = self.unmatched_labels(node) or self.untolerated(node)
        return not is_barred and self.meets_affinity(node)

    def shortfalls(self, room: Amounts) -> list[str]:
        """List the resources of which the Pod requests more than `room` has."""
        return [name for name, amount in self.requests.items() if amount > room.get(name, 0)]

    def _asks_for(self, label: Taint) -> bool:
        tests = (test for term in self._terms or () for test in term["matchExpressions"].items)
        return self.selector.get(label.key) == label.value or any(
            (test["key"].text, test["operator"].text) == (label.key, "In")
            and _holds(test, label.value)
            for test in tests
        )

    def _tolerates(self, taint: Taint) -> bool:
        # Admission adds a toleration for each device that a Pod requests.
        if "/" in taint.key and taint.key in self.requests and taint.effect == "NoSchedule":
            return True
        if taint.key == ARCH and self._asks_for(taint):  # GKE adds this one
            return True
        return any(
            toleration["effect"].text in ("", taint.effect)
            and toleration["key"].text in ("", taint.key)
            and (toleration["operator"].text == "Exists" or toleration["value"].text == taint.value)
            for toleration in self._tolerations
        )


def node_of(node: Field) -> Node:
    """Read a Node from a snapshot, which may be damaged. Live lists have a stricter decoder."""
    taints = [
        Taint(taint["key"].text, taint["value"].text, taint["effect"].text)
        for taint in node["spec", "taints"].items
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
    """Add up a Pod's requests. A container's limit stands in for a request that it lacks."""
    return pod_total(pod, "limits", "requests")


def pod_total(pod: Field, *sides: str) -> dict[str, Fraction]:
    """Add up a Pod spec's `requests` or `limits`. Of several sides, the later overrides."""

    def of(container: Field) -> Amounts:
        return {k: n for side in sides for k, n in amounts(container["resources", side]).items()}

    inits = ((of(c), c["restartPolicy"].text == "Always") for c in pod["initContainers"].items)
    return pod_requests(map(of, pod["containers"].items), inits, amounts(pod["overhead"]))


def is_size(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages")


def format_amount(resource: str, amount: Fraction) -> str:
    return format_bytes(float(amount)) if is_size(resource) else f"{float(amount):g}"


def amounts(mapping: Field) -> dict[str, Fraction]:
    """Parse a mapping of quantities, skipping any that is malformed."""
    return {key: q for key, value in mapping.entries.items() if (q := value.quantity) is not None}


def selects(selector: Field, labels: Mapping[str, str]) -> bool:
    """Whether a label selector matches. An absent one matches nothing, and an empty one all."""
    tests = selector["matchExpressions"].items
    has_labels = bool(selector) and _texts(selector["matchLabels"]).items() <= labels.items()
    return has_labels and all(_holds(test, labels.get(test["key"].text)) for test in tests)


def _meets(term: Field, node: Node) -> bool:
    tests = [(test, node.labels) for test in term["matchExpressions"].items]
    tests += [(test, {"metadata.name": node.name}) for test in term["matchFields"].items]
    return bool(tests) and all(_holds(test, found.get(test["key"].text)) for test, found in tests)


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
