"""NVIDIA GPUs on GKE."""

from __future__ import annotations

from dataclasses import dataclass

from kuberay_nb._core import arguments, labels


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
