"""What hardware costs in a region, bought in one way. Designs and plans are priced only here."""

from __future__ import annotations

import functools
import math
import numbers
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, get_args

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware import catalog
from kuberay_nb._hardware.landing import Needs
from kuberay_nb._hardware.machines import GPU, GPUS, Provisioning, machine_named
from kuberay_nb._hardware.slices import Slice, checked_slice, find_generation
from kuberay_nb._hardware.tpus import GENERATIONS, HYPERDISK, MACHINES

HOURS_PER_MONTH = 730
SPOT_AT_FULL_PRICE = "Spot, priced on demand: it will cost less."

_TPUS, _GPUS, _FAMILIES, _DISKS, _HYPERDISK_SPEED, _REGIONS = (
    catalog.table(f"{name}_prices")
    for name in ("tpu", "gpu", "family", "disk", "hyperdisk_speed", "region")
)
_DATE, _HOME = "October 2026", "us-central1"
_PROVISIONING = get_args(Provisioning)
_LOCATION = r"([a-z]+-[a-z]+[0-9]+)(-[a-z0-9]+)?"
_DEFAULTS = {"provisioning": "on-demand", "commitment_years": 1}


class Quote(NamedTuple):
    """US dollars for an hour, and what that assumes. Without a price, the notes say why."""

    per_hour: float | None
    notes: tuple[str, ...] = ()

    def times(self, factor: float) -> Quote:
        return Quote(None if self.per_hour is None else self.per_hour * factor, self.notes)

    def plus(self, other: Quote) -> Quote:
        if self.per_hour is None or other.per_hour is None:
            return self if self.per_hour is None else other
        return Quote(self.per_hour + other.per_hour, self.notes).noting(*other.notes)

    def noting(self, *notes: str) -> Quote:
        return Quote(self.per_hour, tuple(dict.fromkeys((*self.notes, *notes))))


@dataclass(frozen=True, init=False, repr=False)
class Prices:
    """Prices in US dollars. Yours replace the list prices one by one: `Prices(tpu={"v6e": 1.89})`.

    `tpu` is by generation, for a chip and hour, with its host. `gpu` is by GKE's name, for a GPU
    and hour, without its host. `cpu` is for a vCPU and hour, and `memory` for a GiB and hour.
    `disk` is by disk type or storage class, for a GiB and month. `spot_discount` is what Spot VMs
    save, such as 0.6; without it they are priced on demand, and marked so.

    `region` applies where no design, plan or connection names one. `provisioning` (`on-demand`,
    `spot`, `flex-start` or `reserved`) applies to a bare slice: a group's selectors say its own.
    Reserved TPUs are priced as committed for `commitment_years`, which is 1 or 3.

    Example:
        prices = kn.Prices(tpu={"v6e": 1.89}, spot_discount=0.6)
        prices.slice_per_hour(kn.Slice("v6e-16"))  # 30.24
        kn.Prices(region="asia-northeast1").slice_per_hour(kn.Slice("v6e-16"))  # 51.84
    """

    tpu: Mapping[str, float]
    gpu: Mapping[str, float]
    cpu: float
    memory: float
    disk: Mapping[str, float]
    spot_discount: float | None
    region: str | None
    provisioning: str
    commitment_years: int
    _own: Mapping[str, Any]
    """The keywords that were given."""

    def __init__(
        self,
        *,
        tpu: Mapping[str, float] | None = None,
        gpu: Mapping[str, float] | None = None,
        cpu: float | None = None,
        memory: float | None = None,
        disk: Mapping[str, float] | None = None,
        spot_discount: float | None = None,
        region: str | None = None,
        provisioning: str = "on-demand",
        commitment_years: int = 1,
    ) -> None:
        if spot_discount is not None and not (_is_amount(spot_discount) and spot_discount < 1):
            raise InvalidSpec(
                f"spot_discount must be a fraction below 1, such as 0.6, not {spot_discount!r}."
            )
        if region is not None and _region_of(region) is None:
            raise InvalidSpec(
                f"region must be a region or zone such as 'us-east5', not {region!r}."
            )
        if not (isinstance(provisioning, str) and provisioning in _PROVISIONING):
            raise InvalidSpec(
                f"provisioning must be one of {', '.join(_PROVISIONING)}, not {provisioning!r}."
            )
        if not (_is_amount(commitment_years) and commitment_years in (1, 3)):
            raise InvalidSpec(f"commitment_years must be 1 or 3, not {commitment_years!r}.")
        given: dict[str, Any] = {
            "tpu": _checked_table(tpu, "tpu", "v6e", lambda name: find_generation(name).name),
            "gpu": _checked_table(gpu, "gpu", "nvidia-l4", _gpu_name),
            "cpu": None if cpu is None else checked_price(cpu, "cpu"),
            "memory": None if memory is None else checked_price(memory, "memory"),
            "disk": _checked_table(disk, "disk", "pd-ssd", _disk_name),
            "spot_discount": None if spot_discount is None else float(spot_discount),
            "region": _region_of(region),
            "provisioning": provisioning,
            "commitment_years": int(commitment_years),
        }
        own = {key: value for key, value in given.items() if value not in ({}, _DEFAULTS.get(key))}
        vars(self).update(given, _own=own)
        listed = {name: price * (self._factor("disk") or 1) for name, price in _DISKS.items()}
        vars(self).update(
            tpu=_priced({name: self._chip(name) for name in _TPUS if name not in MACHINES}),
            gpu=_priced({name: self._gpu(name) for name in (*_GPUS, *given["gpu"])}),
            cpu=self._host("e2", 1, 0).per_hour,
            memory=self._host("e2", 0, GIB).per_hour,
            disk=MappingProxyType(listed | given["disk"]),
        )

    @property
    def source(self) -> str:
        """Where these prices come from, with their date, region and provisioning model."""
        return self._source(f"{self._model} ")

    def slice_per_hour(self, tpu: Slice) -> float | None:
        """An hour of a whole slice with its hosts, or None if its generation has no price."""
        return self._slice(checked_slice(tpu)).per_hour

    @property
    def _model(self) -> str:
        """The provisioning model whose prices these are."""
        if self.provisioning == "spot":
            return "on-demand" if self.spot_discount is None else "Spot"
        if self.provisioning == "reserved":
            return f"{self.commitment_years}-year reserved"
        return self.provisioning

    def _source(self, model: str = "") -> str:
        where = self.region or "the cheapest US region"
        listed = f"{model}list prices of {_DATE} in {where}"
        own = [
            name
            for key in ("tpu", "gpu", "cpu", "memory", "disk", "spot_discount")
            if (value := self._own.get(key)) is not None
            for name in (value if isinstance(value, dict) else [key.removesuffix("_discount")])
        ]
        return f"your prices for {', '.join(own)}, otherwise {listed}" if own else listed

    def _source_for(self, *slices: Slice) -> str:
        """Sentences on the source, and on what the prices of these slices assume."""
        notes = dict.fromkeys(note for tpu in slices for note in self._slice(tpu).notes)
        return " ".join([f"From {self.source}.", *notes])

    def _sells(self, generation: str) -> bool:
        """False if a region is named, and Google lists neither a zone nor a price for it there."""
        zones = GENERATIONS[generation].zones
        priced = _TPUS.get(generation, {}).get("regions", ())
        return self.region in (None, *map(_region_of, zones), *priced)

    def _at(self, location: str | None, provisioning: str | None = None) -> Prices:
        """The same prices in a zone or region, bought in one way. What is not known stays."""
        return _moved(self, _region_of(location) or self.region, provisioning or self.provisioning)

    def _in_context(self, context: str) -> Prices:
        """The same prices where a kubeconfig context is, if gcloud named it."""
        match = re.fullmatch("gke_[^_]+_([^_]+)_[^_]+", context)
        return self._at(match[1]) if match else self

    def _for(self, selector: Mapping[str, str]) -> Prices:
        """The same prices for nodes with these labels, or for Pods that select them."""
        return self._at(location_of(selector), Needs(selector).provisioning)

    def _slice(self, tpu: Slice) -> Quote:
        return self._machine(tpu.machine_type).times(tpu.hosts)

    def _machine(self, machine_type: str, gpu: GPU | None = None) -> Quote:
        """An hour of a machine. `gpu` is needed only for GPUs that are attached to it."""
        if host := MACHINES.get(machine_type):
            return self._bought(self._chip(host.generation, machine_type).times(host.chips))
        if (machine := machine_named(machine_type)) is None:
            return Quote(None, (f"The machine type {machine_type} is not known.",))
        quote = self._host(machine.family, machine.vcpus, machine.memory_bytes, machine.gpu)
        if "custom" in machine_type or machine_type.endswith("-lssd"):
            quote = quote.noting(f"{machine_type} is priced as a plain machine: it will cost more.")
        if gpu := machine.gpu or gpu:
            quote = quote.plus(self._gpu(gpu.type or "").times(gpu.count))
        return self._bought(quote)

    def _bought(self, quote: Quote) -> Quote:
        """The quote with what Spot or a reservation does to any machine's."""
        if quote.per_hour is None or self.provisioning in ("on-demand", "flex-start"):
            return quote
        if self.provisioning == "reserved":
            return quote.noting("A reservation is billed whether or not it runs.")
        if self.spot_discount is None:
            return quote.noting(SPOT_AT_FULL_PRICE)
        note = f"Spot, at your discount of {self.spot_discount:.0%}."
        return quote.times(1 - self.spot_discount).noting(note)

    def _chip(self, generation: str, machine_type: str = "") -> Quote:
        if (own := self._own.get("tpu", {}).get(generation)) is not None:
            return Quote(own)
        if not (listed := _TPUS.get(machine_type) or _TPUS.get(generation)):
            return how_to_price("tpu", generation)
        if self.provisioning == "flex-start":
            if "flex_start" not in listed:
                return Quote(None, (f"{generation} is not sold as flex-start.",))
            return Quote(listed["flex_start"], (f"{generation} is priced as flex-start.",))
        regions = listed["regions"]
        region = str(self.region if self.region in regions else next(iter(regions)))
        on_demand, one_year, three_years = regions[region]
        quote = Quote(on_demand)
        if self.provisioning == "reserved":
            note = f"Reserved {generation} is priced as a {self.commitment_years}-year commitment."
            quote = Quote(one_year if self.commitment_years == 1 else three_years, (note,))
        is_as_said = region == self.region or (not self.region and region.startswith("us-"))
        return quote if is_as_said else quote.noting(self._stand_in(generation, region))

    def _gpu(self, name: str) -> Quote:
        """A GPU without its host. One that comes with a machine costs the rest of that machine."""
        if (own := self._own.get("gpu", {}).get(name)) is not None:
            return Quote(own)
        listed = _GPUS.get(name, {})
        if self.provisioning == "flex-start" and "flex_start" in listed:
            quote = Quote(listed["flex_start"], (f"{name} is priced as flex-start.",))
        elif self.provisioning == "reserved" and "calendar" in listed:
            quote = Quote(listed["calendar"], (f"Reserved {name} is priced as in calendar mode.",))
        elif "on_demand" in listed:
            quote = self._on_demand(name).times(listed["on_demand"])
        else:
            return how_to_price("gpu", name)
        machine = machine_named(listed.get("machine", ""))
        if not (machine and machine.gpu):
            return quote
        cpu, memory = _rates(machine.family)
        host = machine.vcpus * cpu + machine.memory_bytes / GIB * memory
        return quote.plus(Quote(-host * (self._factor(name) or 1))).times(1 / machine.gpu.count)

    def _host(
        self, family: str, vcpus: float, memory_bytes: float, gpu: GPU | None = None
    ) -> Quote:
        """CPUs and memory. `gpu` is what the family comes with, and its quote has the notes."""
        if gpu:
            listed = Quote(self._factor(gpu.type or "") or 1)
        elif family in _FAMILIES:
            listed = self._on_demand(family)
        else:
            listed = _not_listed(family, "cpu=..., memory=...")
        cpu, memory = (
            Quote(self._own[key]) if key in self._own else listed.times(rate)
            for key, rate in zip(("cpu", "memory"), _rates(family), strict=True)
        )
        return cpu.times(vcpus).plus(memory.times(memory_bytes / GIB))

    def _factor(self, what: str) -> float | None:
        """How many times its price in us-central1 something costs here, if that is known."""
        if self.region in (None, _HOME):
            return 1
        row = zip(_REGIONS["columns"], _REGIONS.get(str(self.region), ()), strict=False)
        return dict(row).get(what) or None

    def _on_demand(self, what: str) -> Quote:
        """What an on-demand price in us-central1 is multiplied by."""
        times = self._factor(what)
        quote = Quote(times) if times else Quote(1, (self._stand_in(what, _HOME),))
        if self.provisioning in ("flex-start", "reserved"):
            return quote.noting(f"{self.provisioning.capitalize()} {what} is priced on demand.")
        return quote

    def _stand_in(self, what: str, region: str) -> str:
        return f"{what} is priced as in {region}: none is known for {self.region or 'the US'}."

    def _disk(self, disk_type: str, size_bytes: int) -> Quote:
        """Hyperdisk Balanced includes the IOPS and throughput that its size gets by default."""
        if disk_type not in self.disk:
            return how_to_price("disk", disk_type)
        gibibytes = math.ceil(size_bytes / GIB)
        month = gibibytes * self.disk[disk_type]
        if disk_type == HYPERDISK and gibibytes > 6:
            speed = min(6 * gibibytes, 160_000 - 3000) * _HYPERDISK_SPEED["iops"]
            speed += min(1.5 * gibibytes, 2400 - 140) * _HYPERDISK_SPEED["mibps"]
            month += speed * (self._factor("disk") or 1)
        return Quote(month / HOURS_PER_MONTH)

    def __hash__(self) -> int:
        return hash((frozenset(self.tpu.items()), self.cpu, self.memory))

    def __reduce__(self) -> tuple[object, ...]:
        # Read-only mappings cannot be pickled or deep-copied.
        return functools.partial(Prices, **self._own), ()

    def __repr__(self) -> str:
        return f"Prices({', '.join(f'{name}={value!r}' for name, value in self._own.items())})"


def location_of(selector: Mapping[str, str]) -> str | None:
    """The zone, or else the region, that node labels name."""
    keys = (labels.ZONE, "topology.gke.io/zone", "topology.kubernetes.io/region")
    return next(filter(None, map(selector.get, keys)), None)


def prices_or_list(prices: object, context: str = "") -> Prices:
    """A `prices=` argument, where None means the list prices, in a context's region."""
    if not isinstance(prices, Prices | None):
        raise InvalidSpec(
            f"prices must be a Prices, such as kn.Prices(tpu={{'v6e': 1.89}}), not {prices!r}."
        )
    return (prices or LIST_PRICES)._in_context(context)


def sum_of(amounts: Iterable[float | None]) -> float | None:
    """Their sum, or None if any has no price."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed), 0.0)


def money(usd: float) -> str:
    """An amount for reading: `$0.0041`, `$43.20`, `$25,805`. What is not free never shows as 0."""
    if 0 < usd < 0.01:
        return f"${max(usd, 0.0001):.4f}"
    return f"${usd:,.2f}" if round(usd, 2) < 1000 else f"${usd:,.0f}"


@functools.lru_cache(maxsize=256)
def _moved(prices: Prices, region: str | None, provisioning: str) -> Prices:
    return Prices(**{**prices._own, "region": region, "provisioning": provisioning})


def _rates(family: str) -> list[float]:
    # A3 and A4 are listed whole, so E2's rates only say how much of the price is the GPUs'.
    return list(_FAMILIES.get(family, _FAMILIES["e2"]))


def _checked_table(
    own: object, what: str, example: str, clean: Callable[[str], str]
) -> dict[str, float]:
    if not isinstance(own, Mapping | None):
        raise InvalidSpec(
            f"{what} must be a dict of prices, such as {{{example!r}: 0.5}}, not {own!r}."
        )
    return {
        clean(name): checked_price(price, f"{what}[{name!r}]")
        for name, price in (own or {}).items()
    }


def _region_of(location: object) -> str | None:
    match = isinstance(location, str) and re.fullmatch(_LOCATION, location.strip().lower())
    return match[1] if match else None


def _priced(quotes: Mapping[str, Quote]) -> Mapping[str, float]:
    return MappingProxyType({k: q.per_hour for k, q in quotes.items() if q.per_hour is not None})


def how_to_price(keyword: str, name: str) -> Quote:
    return _not_listed(name, f"{keyword}={{{name!r}: ...}}")


def _not_listed(name: str, keywords: str) -> Quote:
    note = f"No price is known for {name}. In Python, give one with kn.Prices({keywords})."
    return Quote(None, (note,))


def _gpu_name(name: str) -> str:
    """Any name may be a plugin's device, but a GPU's short name would silently price nothing."""
    word = arguments.word(name, "name of what is priced").lower()
    if full := next((gpu for gpu in GPUS if gpu.endswith(f"-{word}")), None):
        raise InvalidSpec(f"gpu takes GKE's names. Write {full!r}, not {name!r}.")
    return word


def _disk_name(name: str) -> str:
    return arguments.word(name, "name of what is priced").lower().replace("_", "-")


def _is_amount(value: object) -> bool:
    value = arguments.plain(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 <= value <= sys.float_info.max


def checked_price(value: float, what: str) -> float:
    if not _is_amount(value):
        raise InvalidSpec(f"{what} must be a number of US dollars, such as 1.89, not {value!r}.")
    return float(value)


LIST_PRICES = Prices()
