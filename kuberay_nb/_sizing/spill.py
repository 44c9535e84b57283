"""How large a spill volume must be. benchmarks/spill_calibration fits and checks the formula."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from types import MappingProxyType

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB, KIB, MIB, Size, format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.disks import LARGEST_DISK_BYTES
from kuberay_nb._spec.spill_volume import SpillVolume

BLOCKS_IN_FLIGHT = 20
SPREAD_MARGIN = Fraction(1, 2)
"""Even with no skew, Ray may give one Pod about this much more than its share."""
FILE_MARGIN = Fraction(1, 5)
"""Where nothing is shared out: a spill file stays until the last of its objects is freed."""
DISK_THRESHOLD = Fraction(95, 100)
"""Ray refuses to spill to a disk that is fuller than this."""
LOGS_AND_ENVS_BYTES = 10 * GIB
"""Ray's logs and runtime envs share the volume."""
DEFAULT_BLOCK_BYTES = 128 * MIB
"""Ray Data's target block size."""
_MOST_BYTES = 2**60
"""Keeps the volume within what a Kubernetes quantity can hold."""


@dataclass(frozen=True)
class Pattern:
    summary: str
    copies: int | None
    """Of the data, alive together. None where only the blocks in flight are."""
    key_copies: int = 0
    """Of the commonest key's rows, on the Pod that gathers them."""
    on_head: bool = False


PATTERNS: Mapping[str, Pattern] = MappingProxyType(
    {
        "hold": Pattern("Tasks make the dataset, and it stays in Ray: one copy.", 1, 2),
        "shuffle": Pattern("Shuffle, group or join it: two copies are alive together.", 2, 3),
        "shuffle-keep": Pattern("Shuffle it and keep the input: three copies.", 3, 4),
        "sort": Pattern("Sort it with Ray Data: up to two copies are alive together.", 2, 3),
        "stream": Pattern("Stream it through a map: only the blocks in flight.", None),
        "driver": Pattern("The driver puts it with ray.put: one copy.", 1, on_head=True),
    }
)


@dataclass(frozen=True, kw_only=True, repr=False)
class SpillPlan:
    """What `plan_spill` was given, and each term of `(live + margin + skew + store) / 0.95`."""

    data_bytes: int
    pattern: str
    pods: int
    """The Pods that hold data: 1 if the driver does."""
    object_store_bytes: int
    block_bytes: int
    skew: float

    @property
    def on_head(self) -> bool:
        """Whether the volume is for the head, because the driver holds the data."""
        return PATTERNS[self.pattern].on_head

    @property
    def live_bytes_per_pod(self) -> int:
        """Each Pod's even share of the objects that are alive together."""
        copies = PATTERNS[self.pattern].copies
        if copies is None:
            return min(self.data_bytes, BLOCKS_IN_FLIGHT * self.block_bytes)
        return math.ceil(Fraction(copies * (self.data_bytes - self._key_bytes), self.pods))

    @property
    def margin_bytes(self) -> int:
        """Room for an uneven spread over the Pods, and for freed objects that are still on disk."""
        is_spread = self.pods > 1 and PATTERNS[self.pattern].copies is not None
        return math.ceil((SPREAD_MARGIN if is_spread else FILE_MARGIN) * self.live_bytes_per_pod)

    @property
    def skew_bytes(self) -> int:
        """Room for the commonest key. Any Pod may be the one that gets it."""
        return PATTERNS[self.pattern].key_copies * self._key_bytes

    @property
    def bytes_per_pod(self) -> int:
        """Disk for spilled objects.

        The store is added, not subtracted: Ray can spill all of it, and what does not fit in it
        falls back to the same disk.
        """
        return math.ceil(self._peak_bytes / DISK_THRESHOLD)

    @property
    def volume(self) -> SpillVolume:
        """A volume of whole GiB that also has room for logs and runtime envs."""
        size_bytes = (self._peak_bytes + LOGS_AND_ENVS_BYTES) / DISK_THRESHOLD
        return SpillVolume(math.ceil(size_bytes / GIB) * GIB)

    def __repr__(self) -> str:
        where = "on the head" if self.on_head else "per Pod"
        pods = "" if self.on_head else f" on {counted(self.pods, 'Pod')}"
        too_large = (self.volume.size_bytes or 0) > LARGEST_DISK_BYTES
        caution = f", but no GKE disk is over {format_bytes(LARGEST_DISK_BYTES)}" * too_large
        return (
            f"<SpillPlan: {self.pattern} {format_bytes(self.data_bytes)}{pods} needs room for "
            f"{format_bytes(self.bytes_per_pod)} {where}; use {self.volume!r}{caution}>"
        )

    @property
    def _key_bytes(self) -> int:
        key_bytes = min(round(self.skew * self.data_bytes), self.data_bytes)
        return key_bytes if PATTERNS[self.pattern].key_copies else 0

    @property
    def _peak_bytes(self) -> int:
        spread = self.live_bytes_per_pod + self.margin_bytes
        return spread + self.skew_bytes + self.object_store_bytes


def plan_spill(
    data: Size,
    *,
    pattern: str,
    pods: int,
    object_store: Size,
    block: Size = DEFAULT_BLOCK_BYTES,
    skew: float = 0.0,
) -> SpillPlan:
    """Size each Pod's spill volume for a dataset of `data` bytes in memory.

    `pattern` is `hold`, `shuffle`, `shuffle-keep`, `sort`, `stream` or `driver`. `pods` counts the
    Pods that hold data, and `object_store` is the store of each. With `driver`, the one such Pod
    is the head. Only `stream` depends on `block`.

    `skew` is the share of the data that has the commonest key, from 0 to 1: on a sample, it is
    `sample[key].value_counts(normalize=True, dropna=False).max()`. `stream` and `driver` have no
    keys, and ignore it.

    Example:
        plan = kn.plan_spill("2Ti", pattern="shuffle", pods=4, object_store="100Gi")
        kn.WorkerGroup("data", replicas=4, spill=plan.volume)
    """
    pattern = arguments.choice(pattern, PATTERNS, "pattern")
    pods = arguments.count(pods, "pods", least=1)
    return SpillPlan(
        data_bytes=arguments.capacity(data, "data size", most=_MOST_BYTES),
        pattern=pattern,
        pods=1 if PATTERNS[pattern].on_head else pods,
        object_store_bytes=arguments.capacity(object_store, "object store size", most=_MOST_BYTES),
        block_bytes=arguments.capacity(block, "block size", least=KIB, most=_MOST_BYTES),
        skew=_share(skew),
    )


def default_object_store(memory_bytes: int) -> int:
    """The store that Ray gives a Pod that asks for none: 30% of its memory, up to 200 GB."""
    return min(memory_bytes * 3 // 10, 200 * 10**9) // MIB * MIB


def _share(skew: object) -> float:
    if isinstance(skew, bool) or not isinstance(skew, numbers.Real) or skew < 0 or not skew <= 1:
        raise InvalidSpec(
            f"skew is the share of the data that has the commonest key, from 0 to 1, not {skew!r}. "
            "For 30%, write 0.3."
        )
    return float(skew)
