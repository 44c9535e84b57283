"""What a Pod demands of a node, whether a node meets it, and the hardware's name in words."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, Node, Taint, amounts_in, hard_taints, requests_of
from kuberay_nb._core.labels import ARCH
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import listed
from kuberay_nb._doctor.field import Field
from kuberay_nb._hardware import registry
from kuberay_nb._hardware.landing import FAMILY
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.tpus import MACHINES

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"

_MOST_LISTED = 6
_GENERATIONS = {machine.gke_accelerator: machine.generation for machine in MACHINES.values()}
_DEVICES = {labels.TPU_RESOURCE: "TPU", labels.GPU_RESOURCE: "GPU"}
_HARDWARE_LABELS = (
    labels.TPU_ACCELERATOR,
    labels.TPU_TOPOLOGY,
    labels.GPU_ACCELERATOR,
    labels.MACHINE_TYPE,
    FAMILY,
)


class Demand:
    """What a Pod's spec requires of a node: labels, affinity, tolerated taints and resources."""

    def __init__(self, pod: Field, requests: Amounts | None = None) -> None:
        self.selector = pod["nodeSelector"].text_entries
        self.requests = requests_of(pod.value) if requests is None else requests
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
                and not holds(test, self.selector[key])
            ]
            for term in self._terms or ()
        ]
        return keys[0][0] if keys and all(keys) else None

    def untolerated(self, node: Node) -> list[Taint]:
        # Thousands of nodes share a few sets of taints.
        if node.taints not in self._untolerated:
            self._untolerated[node.taints] = [t for t in node.taints if not self._tolerates(t)]
        return self._untolerated[node.taints]

    def selects(self, node: Node) -> bool:
        return not self.unmatched_labels(node) and self.meets_affinity(node)

    def allows(self, node: Node) -> bool:
        """Whether the Pod may go on this node, if it has room."""
        return not self.untolerated(node) and self.selects(node)

    def shortfalls(self, room: Amounts) -> list[str]:
        """List the resources of which the Pod requests more than `room` has."""
        return [name for name, amount in self.requests.items() if amount > room.get(name, 0)]

    def share_lacking(self, room: Amounts) -> Fraction | int:
        """How far `room` falls short: the share that it lacks of each request, added up."""
        return sum(1 - room.get(name, 0) / self.requests[name] for name in self.shortfalls(room))

    def _asks_for(self, label: Taint) -> bool:
        tests = (test for term in self._terms or () for test in term["matchExpressions"].items)
        return self.selector.get(label.key) == label.value or any(
            (test["key"].text, test["operator"].text) == (label.key, "In")
            and holds(test, label.value)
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
    ready = node["status", "conditions"].named("Ready", key="type")
    return Node(
        name=node["metadata", "name"].text,
        labels=node["metadata", "labels"].text_entries,
        taints=taints_of(node["spec", "taints"], cordoned=node["spec", "unschedulable"].is_true),
        allocatable=amounts(node["status", "allocatable"]),
        in_cloud=bool(node["spec", "providerID"].text),
        is_down=ready["status"].text in ("False", "Unknown"),
    )


def taints_of(taints: Field, *, cordoned: bool = False) -> tuple[Taint, ...]:
    read = (Taint(t["key"].text, t["value"].text, t["effect"].text) for t in taints.items)
    return hard_taints(read, cordoned=cordoned)


def is_size(resource: str) -> bool:
    """Whether it counts bytes. A quota may name it like `limits.memory`."""
    name = re.sub(r".*\b(requests|limits)\.", "", resource)
    return name in ("memory", "storage", "ephemeral-storage") or name.startswith("hugepages")


def format_amount(resource: str, amount: Fraction) -> str:
    return format_bytes(float(amount)) if is_size(resource) else f"{float(amount):g}"


def amounts(mapping: Field) -> dict[str, Fraction]:
    return amounts_in(mapping.value)


def selects(selector: Field, labels: Mapping[str, str]) -> bool:
    """Whether a label selector matches. An absent one matches nothing, and an empty one all."""
    tests = selector["matchExpressions"].items
    has_labels = bool(selector) and selector["matchLabels"].text_entries.items() <= labels.items()
    return has_labels and all(holds(test, labels.get(test["key"].text)) for test in tests)


def _meets(term: Field, node: Node) -> bool:
    tests = [(test, node.labels) for test in term["matchExpressions"].items]
    tests += [(test, {"metadata.name": node.name}) for test in term["matchFields"].items]
    return bool(tests) and all(holds(test, found.get(test["key"].text)) for test, found in tests)


def holds(requirement: Field, found: str | None) -> bool:
    """Whether a label's value, or its absence, meets one of a selector's expressions."""
    operator, values = requirement["operator"].text, requirement["values"].texts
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


def hardware_of(found: Mapping[str, str], amounts: Amounts) -> str:
    """Name what a node's labels and resources, or a Pod's, stand for. Empty if they do not say."""
    tpu, topology, gpu, machine, family = map(found.get, _HARDWARE_LABELS)
    if tpu or topology:
        return f"{_GENERATIONS.get(tpu or '', tpu or 'TPU')} {topology or ''}".strip()
    if gpu:
        return gpu.removeprefix("nvidia-").removeprefix("tesla-").replace("-", " ").upper()
    if device := _plugins_device(found, amounts):
        return device.name
    devices = (name for resource, name in _DEVICES.items() if amounts.get(resource))
    return machine or family or next(devices, "")


def _plugins_device(found: Mapping[str, str], amounts: Amounts) -> Device | None:
    devices = registry.devices_asked(found, amounts) if registry.has_third_party() else ()
    return next((device for device in devices if device.resource not in _DEVICES), None)


def instead_of_wanted(demand: Demand, nodes: Sequence[Node]) -> tuple[str, str] | None:
    """If none of some nodes has the hardware that a Pod asks for: that, and what they do have."""
    asked = demand.required_labels
    selector = {key: asked[key] for key in _HARDWARE_LABELS if key in asked}
    devices = [resource for resource in _DEVICES if resource in demand.requests]
    if device := _plugins_device(asked, demand.requests):
        selector |= device.selector
        devices.append(device.resource)
    wanted = hardware_of(selector, demand.requests)
    # A node with the labels is the right hardware, even while its device plugin is down.
    suitable = [
        node
        for node in nodes
        if selector.items() <= node.labels.items()
        and (selector or all(map(node.allocatable.get, devices)))
    ]
    if suitable:
        has_spot = any(labels.SPOT in node.labels for node in suitable)
        lacks_spot = asked.get(labels.SPOT) == "true" and not has_spot
        return (f"Spot {wanted}".strip(), "on-demand") if lacks_spot else None
    found = sorted({hardware_of(node.labels, node.allocatable) or "CPU" for node in nodes})
    if not (wanted and found) or wanted in found:
        return None  # only the labels themselves tell them apart
    return wanted, listed([*found[:_MOST_LISTED], "other"] if found[_MOST_LISTED:] else found)


def missing_hardware(demand: Demand, nodes: Sequence[Node]) -> str:
    """A sentence on the hardware that a Pod asks for and the cluster lacks, or else nothing."""
    if (lack := instead_of_wanted(demand, nodes)) is None:
        return ""
    return f"There are no {lack[0]} nodes here, only {lack[1]} nodes."
