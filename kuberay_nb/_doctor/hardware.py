"""Name hardware as its users do, such as `v6e 8x8` or `L4`, and say when a cluster has none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, Node
from kuberay_nb._doctor.scheduling import Demand
from kuberay_nb._hardware.landing import FAMILY
from kuberay_nb._hardware.tpus import MACHINES

_MOST_LISTED = 6
_GENERATIONS = {machine.gke_accelerator: machine.generation for machine in MACHINES.values()}
_DEVICES = {labels.TPU_RESOURCE: "TPU", labels.GPU_RESOURCE: "GPU"}
_LABELS = (
    labels.TPU_ACCELERATOR,
    labels.TPU_TOPOLOGY,
    labels.GPU_ACCELERATOR,
    labels.MACHINE_TYPE,
    FAMILY,
)


def hardware_of(found: Mapping[str, str], amounts: Amounts) -> str:
    """Name what a node's labels and resources, or a Pod's, stand for. Empty if they do not say."""
    tpu, topology, gpu, machine, family = map(found.get, _LABELS)
    if tpu or topology:
        return f"{_GENERATIONS.get(tpu or '', tpu or 'TPU')} {topology or ''}".strip()
    if gpu:
        return gpu.removeprefix("nvidia-").removeprefix("tesla-").replace("-", " ").upper()
    devices = (name for resource, name in _DEVICES.items() if amounts.get(resource))
    return machine or family or next(devices, "")


def instead_of_wanted(demand: Demand, nodes: Sequence[Node]) -> tuple[str, str] | None:
    """If none of some nodes has the hardware that a Pod asks for: that, and what they do have."""
    asked = demand.required_labels
    selector = {key: asked[key] for key in _LABELS if key in asked}
    devices = [resource for resource in _DEVICES if resource in demand.requests]
    wanted = hardware_of(selector, demand.requests)
    # A node with the labels is the right hardware, even while its device plugin is down.
    suitable = [
        node
        for node in nodes
        if selector.items() <= node.labels.items()
        and (selector or all(map(node.allocatable.get, devices)))
    ]
    if suitable:
        lacks_spot = asked.get(labels.SPOT) and not any(labels.SPOT in n.labels for n in suitable)
        return (f"Spot {wanted}".strip(), "on-demand") if lacks_spot else None
    found = sorted({hardware_of(node.labels, node.allocatable) or "CPU" for node in nodes})
    if not (wanted and found) or wanted in found:
        return None  # only the labels themselves tell them apart
    *others, last = found if len(found) <= _MOST_LISTED else [*found[:_MOST_LISTED], "other"]
    return wanted, f"{', '.join(others)} and {last}" if others else last


def missing_hardware(demand: Demand, nodes: Sequence[Node]) -> str:
    """A sentence on the hardware that a Pod asks for and the cluster lacks, or else nothing."""
    if (lack := instead_of_wanted(demand, nodes)) is None:
        return ""
    return f"There are no {lack[0]} nodes here, only {lack[1]} nodes."
