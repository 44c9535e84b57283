"""NVIDIA GPUs on GKE, and the size of a Compute Engine machine from its name."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._hardware.tpus import MACHINES

ARM_FAMILIES = ("t2a", "c4a")

# GiB for each vCPU.
_USUAL = {"standard": 4, "highmem": 8}
_MEMORY: dict[str, dict[str, float]] = {
    **{family: {**_USUAL, "highcpu": 1} for family in ("e2", "n2", "n2d")},
    **{family: {**_USUAL, "highcpu": 2} for family in ("n4", "c2d", "c3", "c4a")},
    **{family: {"standard": 4} for family in ("c2", "t2d", "t2a")},
    "c3d": {**_USUAL},
    "n1": {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9},
    "c4": {"standard": 3.75, "highmem": 7.75, "highcpu": 2},
}
_L4S_BY_VCPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}
# The GPU, the counts in which it comes, and the vCPUs and GiB for each.
_GPU_SERIES = {
    "a2-highgpu": ("nvidia-tesla-a100", (1, 2, 4, 8), 12, 85),
    "a2-megagpu": ("nvidia-tesla-a100", (16,), 6, 85),
    "a2-ultragpu": ("nvidia-a100-80gb", (1, 2, 4, 8), 12, 170),
    "a3-highgpu": ("nvidia-h100-80gb", (1, 2, 4, 8), 26, 234),
    "a3-megagpu": ("nvidia-h100-mega-80gb", (8,), 26, 234),
    "a3-ultragpu": ("nvidia-h200-141gb", (8,), 28, 369),
    "a4-highgpu": ("nvidia-b200", (8,), 28, 496),
}


@dataclass(frozen=True, repr=False)
class GPU:
    """GPUs for each Pod of a group, such as `GPU("nvidia-l4", 2)`.

    `type` is the value of the node label `cloud.google.com/gke-accelerator`. None takes any NVIDIA
    GPU, which also suits clusters other than GKE.
    """

    type: str | None
    count: int = 1

    def __post_init__(self) -> None:
        vars(self)["count"] = arguments.count(self.count, "The GPU count", least=1)
        if self.type is not None:
            label = arguments.word(self.type, "GPU type").lower()
            arguments.labels({labels.GPU_ACCELERATOR: label}, "The GPU's selector")
            vars(self)["type"] = label

    def __repr__(self) -> str:
        return f"GPU({self.type!r}, {self.count})"


class MachineSize(NamedTuple):
    vcpus: int
    memory_bytes: int
    gpu: GPU | None = None


_LISTED = {
    **{name: MachineSize(tpu.vcpus, tpu.memory_bytes) for name, tpu in MACHINES.items()},
    **{
        f"g2-standard-{vcpus}": MachineSize(vcpus, 4 * vcpus * GIB, GPU("nvidia-l4", count))
        for vcpus, count in _L4S_BY_VCPUS.items()
    },
    **{
        f"{series}-{count}g": MachineSize(vcpus * count, gibibytes * count * GIB, GPU(gpu, count))
        for series, (gpu, counts, vcpus, gibibytes) in _GPU_SERIES.items()
        for count in counts
    },
}
GPU_MACHINES = {name: size for name, size in _LISTED.items() if size.gpu}


def size_of(machine_type: str) -> MachineSize | None:
    """A machine type's size, or None if unknown. Whether Google sells that size is not checked."""
    if machine_type in _LISTED:
        return _LISTED[machine_type]
    custom = r"(?:(?:e2|n1|n2|n2d|n4)-)?custom-([1-9]\d{0,2})-([1-9]\d{2,6})(?:-ext)?"
    if match := re.fullmatch(custom, machine_type):
        return MachineSize(int(match[1]), int(match[2]) * MIB)
    match = re.fullmatch(r"(\w+)-(\w+)-([1-9]\d{0,2})(?:-lssd)?", machine_type)
    if match and (gibibytes := _MEMORY.get(match[1], {}).get(match[2])):
        return MachineSize(int(match[3]), int(int(match[3]) * gibibytes * GIB))
    return None
