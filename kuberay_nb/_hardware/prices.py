"""What hardware costs, in US dollars. docs/slices.md says where each list price comes from."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware.slices import Slice, checked_slice, find_generation
from kuberay_nb._hardware.tpus import HYPERDISK

HOURS_PER_MONTH = 730

_LIST = "on-demand US list prices of October 2026"
_TPU = {"v4": 3.22, "v5e": 1.20, "v5p": 4.20, "v6e": 2.70, "tpu7x": 12.00}
# E2, which is GKE's default machine family.
_CPU, _MEMORY = 0.021811, 0.002923
# Some GPUs are sold only with a machine: its price, CPUs and GiB, for each GPU.
_GPU_MACHINES = {
    "nvidia-l4": (0.706832, 4, 16),
    "nvidia-tesla-a100": (3.673385, 12, 85),
    "nvidia-a100-80gb": (5.0688, 12, 170),
    "nvidia-h100-80gb": (11.06125, 26, 234),
}
_GPU = {
    "nvidia-tesla-t4": 0.35,
    "nvidia-tesla-p4": 0.60,
    "nvidia-tesla-p100": 1.46,
    "nvidia-tesla-v100": 2.48,
    **{
        gpu: round(price - cpus * _CPU - gibibytes * _MEMORY, 4)
        for gpu, (price, cpus, gibibytes) in _GPU_MACHINES.items()
    },
}
_DISK = {"pd-standard": 0.04, "pd-balanced": 0.10, "pd-ssd": 0.17, HYPERDISK: 0.08}
# A month of each IOPS and each MiB/s beyond a Hyperdisk's free 3,000 and 140.
_PER_IOPS, _PER_MIBPS = 0.005, 0.04


@dataclass(frozen=True, init=False, repr=False)
class Prices:
    """Prices in US dollars. Yours replace the list prices one by one: `Prices(tpu={"v6e": 1.89})`.

    `tpu` is by generation, for a chip and hour, with its host. `gpu` is by GKE's name, for a GPU
    and hour, without its host. `cpu` is for a vCPU and hour, and `memory` for a GiB and hour.
    `disk` is by disk type or storage class, for a GiB and month. `spot_discount` is what Spot VMs
    save, such as 0.6; without it they are priced on demand, and marked so.

    Example:
        prices = kn.Prices(tpu={"v6e": 1.89}, spot_discount=0.6)
        prices.slice_per_hour(kn.Slice("v6e-16"))  # 30.24
    """

    tpu: Mapping[str, float]
    gpu: Mapping[str, float]
    cpu: float
    memory: float
    disk: Mapping[str, float]
    spot_discount: float | None

    def __init__(
        self,
        *,
        tpu: Mapping[str, float] | None = None,
        gpu: Mapping[str, float] | None = None,
        cpu: float | None = None,
        memory: float | None = None,
        disk: Mapping[str, float] | None = None,
        spot_discount: float | None = None,
    ) -> None:
        if spot_discount is not None and not (_is_amount(spot_discount) and spot_discount < 1):
            raise InvalidSpec(
                f"spot_discount must be a fraction below 1, such as 0.6, not {spot_discount!r}."
            )
        vars(self).update(
            tpu=_merged(_TPU, tpu, "tpu", lambda name: find_generation(name).name),
            gpu=_merged(_GPU, gpu, "gpu", _label),
            cpu=_CPU if cpu is None else checked_price(cpu, "cpu"),
            memory=_MEMORY if memory is None else checked_price(memory, "memory"),
            disk=_merged(_DISK, disk, "disk", _label),
            spot_discount=None if spot_discount is None else float(spot_discount),
        )

    @property
    def source(self) -> str:
        """Where these prices come from, as a short phrase with a date."""
        own = [
            name
            for keyword, value in self._own().items()
            for name in (value if isinstance(value, dict) else [keyword.removesuffix("_discount")])
        ]
        return f"your prices for {', '.join(own)}, otherwise {_LIST}" if own else _LIST

    def slice_per_hour(self, tpu: Slice) -> float | None:
        """An hour of a whole slice with its hosts, or None if its generation has no price."""
        chip = self.tpu.get(checked_slice(tpu).generation)
        return None if chip is None else chip * tpu.chips

    def _disk_per_hour(self, disk_type: str, size_bytes: int) -> float | None:
        """An hour of one disk, or None if its type has no price.

        Hyperdisk Balanced includes the IOPS and throughput that its size gets by default.
        """
        if disk_type not in self.disk:
            return None
        gibibytes = math.ceil(size_bytes / GIB)
        month = gibibytes * self.disk[disk_type]
        if disk_type == HYPERDISK and gibibytes > 6:
            month += min(6 * gibibytes, 160_000 - 3000) * _PER_IOPS
            month += min(1.5 * gibibytes, 2400 - 140) * _PER_MIBPS
        return month / HOURS_PER_MONTH

    def __hash__(self) -> int:
        return hash((frozenset(self.tpu.items()), self.cpu, self.memory))

    def __reduce__(self) -> tuple[object, ...]:
        # Read-only mappings cannot be pickled or deep-copied.
        return _rebuild, (self._own(),)

    def __repr__(self) -> str:
        return f"Prices({', '.join(f'{name}={value!r}' for name, value in self._own().items())})"

    def _own(self) -> dict[str, dict[str, float] | float]:
        """What differs from the list, by keyword."""
        own: dict[str, dict[str, float] | float] = {}
        for keyword, value in vars(self).items():
            listed = getattr(LIST_PRICES, keyword)
            if value != listed and isinstance(value, Mapping):
                own[keyword] = {k: price for k, price in value.items() if price != listed.get(k)}
            elif value != listed:
                own[keyword] = value
        return own


def prices_or_list(prices: object) -> Prices:
    """The value of a `prices=` argument, where None means the list prices."""
    if not isinstance(prices, Prices | None):
        raise InvalidSpec(
            f"prices must be a Prices, such as kn.Prices(tpu={{'v6e': 1.89}}), not {prices!r}."
        )
    return prices or LIST_PRICES


def money(usd: float) -> str:
    """An amount for reading: `$0.0041`, `$43.20`, `$25,805`. What is not free never shows as 0."""
    if 0 < usd < 0.01:
        return f"${max(usd, 0.0001):.4f}"
    return f"${usd:,.2f}" if round(usd, 2) < 1000 else f"${usd:,.0f}"


def _rebuild(own: Mapping[str, object]) -> Prices:
    return Prices(**own)  # type: ignore[arg-type]


def _merged(
    listed: Mapping[str, float], own: object, what: str, clean: Callable[[str], str]
) -> Mapping[str, float]:
    if not isinstance(own, Mapping | None):
        example = dict([next(iter(listed.items()))])
        raise InvalidSpec(f"{what} must be a dict of prices, such as {example}, not {own!r}.")
    given = {
        clean(name): checked_price(price, f"{what}[{name!r}]")
        for name, price in (own or {}).items()
    }
    return MappingProxyType({**listed, **given})


def _label(name: str) -> str:
    return arguments.word(name, "name of what is priced").lower()


def _is_amount(value: object) -> bool:
    value = arguments.plain(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 <= value <= sys.float_info.max


def checked_price(value: float, what: str) -> float:
    if not _is_amount(value):
        raise InvalidSpec(f"{what} must be a number of US dollars, such as 1.89, not {value!r}.")
    return float(value)


LIST_PRICES = Prices()
