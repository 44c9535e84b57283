"""TPU slices: which shapes exist, what follows from a shape, and the next larger or smaller."""

from __future__ import annotations

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, cast

from kuberay_nb._core import labels
from kuberay_nb._core.arguments import plain
from kuberay_nb._core.capacity import Node
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._hardware.tpus import GENERATIONS, MACHINES, Generation, Machine, Shape

_CUBE_EDGE = 4
_MULTI_HOST_CHIPS = 4
_GENERATION_BY_ALIAS = {
    spelling.replace("-", ""): generation
    for generation in GENERATIONS.values()
    for spelling in (
        generation.name,
        generation.type_prefix,
        *generation.aliases,
        *generation.gke_accelerators,
    )
}

Direction = Literal[-1, 1]


@dataclass(frozen=True, init=False, repr=False)
class Slice:
    """TPU chips wired together, such as `Slice("v6e", "4x4")`.

    Google's accelerator types work too, as in `parse`. Their number counts TensorCores: one to a
    chip on v5e and v6e, two on the others. `machine_type` chooses for v5e and v6e 2x4, which is one
    8-chip host (the default) or two 4-chip hosts. An illegal shape raises `InvalidSpec`, naming the
    nearest legal ones.

    Example:
        kn.Slice("v6e", "4x4").hosts  # 4
        kn.Slice("v6e-16").chips  # 16
        kn.Slice("v5p-128").chips  # 64
    """

    generation: str
    shape: Shape
    machine_type: str

    def __init__(
        self,
        generation: str,
        topology: str | Sequence[int] | None = None,
        *,
        machine_type: str | None = None,
    ) -> None:
        if topology is None:
            named = Slice.parse(generation)
            generation, topology = named.generation, named.shape
        family = find_generation(generation)
        shape = _parse_topology(topology)
        if not _is_legal(family, shape):
            raise InvalidSpec(
                f"{family.name} has no {_format(shape)} slice. {_rule(family)} "
                f"The nearest legal shapes are {', '.join(map(_format, _nearest(family, shape)))}."
            )
        names = [machine.name for machine in _machines(family, shape)]
        chosen = names[0] if machine_type is None else _normalized(machine_type)
        if chosen not in names:
            raise InvalidSpec(
                f"A {family.name} {_format(shape)} slice does not run on {machine_type!r}. "
                f"Use {' or '.join(names)}, or leave machine_type out."
            )
        vars(self).update(generation=family.name, shape=shape, machine_type=chosen)

    @classmethod
    def parse(cls, name: str) -> Slice:
        """Read an accelerator type (`v5litepod-16`) or a generation and topology (`v6e 4x4`).

        Where several shapes share a name, this is the one closest to a cube.

        Example:
            kn.Slice.parse("v5p-128").topology  # "4x4x4"
        """
        match = re.fullmatch(r"(.+?)[-_:\s]+(\d{1,6}(?:\s*[x×*]\s*\d{1,6})*)", _normalized(name))
        if match is None:
            raise InvalidSpec(f"{name!r} names no slice. Give a size, like v6e-16 or v6e-4x4.")
        if not match[2].isdigit():
            return cls(match[1], match[2])
        family, cores = find_generation(match[1]), int(match[2])
        by_name: dict[int, Slice] = {}
        undocumented = (cls(family.name, shape) for shape in family.undocumented_shapes)
        for tpu in (*legal_slices(family.name), *undocumented):
            by_name.setdefault(tpu.chips * family.cores_per_chip, tpu)
        if cores in by_name:
            return by_name[cores]
        nearest = [by_name[n] for n in sorted(sorted(by_name, key=lambda n: abs(n - cores))[:3])]
        raise InvalidSpec(
            f"There is no {family.type_prefix}-{cores}: the number counts TensorCores, "
            f"{family.cores_per_chip} to a chip. The nearest are "
            f"{', '.join(f'{tpu.accelerator_type} ({tpu.topology})' for tpu in nearest)}."
        )

    @classmethod
    def _from_labels(
        cls, gke_accelerator: str, topology: str, *, chips_per_host: int | None = None
    ) -> Slice:
        """The slice that a node's labels, or a Pod's selectors, describe.

        Kubernetes compares labels exactly, so unlike the constructor this forgives no spelling.
        """
        labelled = [m for m in MACHINES.values() if m.gke_accelerator == gke_accelerator]
        if not labelled:
            known = dict.fromkeys(machine.gke_accelerator for machine in MACHINES.values())
            raise InvalidSpec(
                f"{gke_accelerator!r} is not a known TPU label. Use one of {', '.join(known)}."
            )
        tpu = cls(labelled[0].generation, topology)
        if (tpu.gke_accelerator, tpu.topology) != (gke_accelerator, topology):
            raise InvalidSpec(
                f"No node is labelled {gke_accelerator} with topology {topology!r}. "
                f"Write {tpu.gke_accelerator} and {tpu.topology}."
            )
        machines = _machines(GENERATIONS[tpu.generation], tpu.shape)
        for machine in machines:
            if chips_per_host in (None, machine.chips):
                return cls(tpu.generation, topology, machine_type=machine.name)
        raise InvalidSpec(
            f"A Pod takes all the chips of its host, and a host of {tpu} does not have "
            f"{chips_per_host}. Ask for {' or '.join(str(m.chips) for m in machines)}."
        )

    @property
    def topology(self) -> str:
        """The shape as GKE writes it, such as `4x4`."""
        return _format(self.shape)

    @property
    def chips(self) -> int:
        """Chips in the whole slice."""
        return math.prod(self.shape)

    @property
    def chips_per_host(self) -> int:
        """Chips on each host. A Pod takes them all."""
        return MACHINES[self.machine_type].chips

    @property
    def hosts(self) -> int:
        """Hosts in the slice. Each is one node and runs one Pod."""
        return self.chips // self.chips_per_host

    @property
    def gke_accelerator(self) -> str:
        """The value of the node label `cloud.google.com/gke-tpu-accelerator`."""
        return MACHINES[self.machine_type].gke_accelerator

    @property
    def accelerator_type(self) -> str:
        """Google's name for it, such as `v5p-128`. The number counts TensorCores, not chips."""
        family = GENERATIONS[self.generation]
        return f"{family.type_prefix}-{self.chips * family.cores_per_chip}"

    @property
    def ray_pod_type(self) -> str:
        """Ray's name for it, as in the resource `TPU-v6e-16-head`."""
        return self.accelerator_type.replace("tpu7x", "v7x")

    @property
    def hbm_bytes_per_chip(self) -> int:
        """High-bandwidth memory on each chip."""
        return GENERATIONS[self.generation].hbm_bytes

    @property
    def confirmed(self) -> bool:
        """False for a shape that GKE does not document, such as one that is too large."""
        return _is_confirmed(GENERATIONS[self.generation], self.shape)

    def __str__(self) -> str:
        return f"{self.generation} {self.topology}"

    def __repr__(self) -> str:
        usual = self == Slice(self.generation, self.shape)
        machine = "" if usual else f", machine_type={self.machine_type!r}"
        return f"Slice({self.generation!r}, {self.topology!r}{machine})"


def checked_slice(tpu: object) -> Slice:
    if not isinstance(tpu, Slice):
        raise InvalidSpec(f"{tpu!r} is not a Slice. Write it like Slice('v6e', '4x4').")
    return tpu


def slice_of_node(node: Node) -> Slice | None:
    """The slice that a node is a host of, if it is one that we know."""
    chips = int(node.allocatable.get(labels.TPU_RESOURCE, 0))
    found = node.labels.get
    return known_slice(found(labels.TPU_ACCELERATOR), found(labels.TPU_TOPOLOGY), chips or None)


def known_slice(accelerator: str | None, topology: str | None, chips: int | None) -> Slice | None:
    """The slice that GKE's two labels and a host's chips stand for, if it is one that we know."""
    try:
        return Slice._from_labels(accelerator or "", topology or "", chips_per_host=chips)
    except InvalidSpec:
        return None


def legal_slices(generation: str) -> tuple[Slice, ...]:
    """Every confirmed slice of a generation: by chips, then closest to a cube first."""
    return _legal_slices(find_generation(generation))


def find_generation(name: str) -> Generation:
    """Look a generation up by any of its names: `V6E`, `TPU v5e`, `v5litepod`, `trillium`."""
    spelling = re.sub(r"[-_\s]", "", _normalized(name))
    family = _GENERATION_BY_ALIAS.get(spelling) or _GENERATION_BY_ALIAS.get(
        spelling.removeprefix("tpu")
    )
    if family is None:
        sized = re.search(r"-\d+$", _normalized(name))
        hint = f" For a name with a size, write Slice({name!r}) alone." if sized else ""
        raise InvalidSpec(
            f"{name!r} is not a TPU generation. Use one of {', '.join(GENERATIONS)}.{hint}"
        )
    return family


def _parse_topology(topology: object) -> Shape:
    """The axes of `4x4`, `4 × 4` or `(4, 4)`, whether or not such a slice exists."""
    is_axes = isinstance(topology, tuple | list) or getattr(topology, "ndim", 0) == 1
    text = _format(cast(Iterable[object], topology)) if is_axes else _normalized(topology)
    axes = re.split(r"\s*[x×*]\s*", text)
    if len(axes) < 2 or not all(re.fullmatch(r"[1-9][0-9]{0,5}", axis) for axis in axes):
        raise InvalidSpec(f"{topology!r} is not a topology. Write it like 4x4 or 2x2x4.")
    return tuple(map(int, axes))


def _normalized(text: object) -> str:
    return (
        re.sub("[\u2010-\u2015]", "-", unicodedata.normalize("NFKC", str(plain(text))))
        .strip()
        .lower()
    )


def _format(shape: Iterable[object]) -> str:
    return "x".join(map(str, shape))


def _is_legal(family: Generation, shape: Shape) -> bool:
    return shape in (*family.listed_shapes, *family.undocumented_shapes) or (
        len(shape) == family.dimensions == 3
        and all(axis % _CUBE_EDGE == 0 for axis in shape)
        and shape == tuple(sorted(shape))
        and math.prod(shape) <= family.pod_chips
    )


def _is_confirmed(family: Generation, shape: Shape) -> bool:
    if shape in family.undocumented_shapes:
        return False
    if family.longest_axis is None:
        return all(axis <= most for axis, most in zip(shape, family.largest_shape, strict=True))
    return max(shape) <= family.longest_axis and math.prod(shape) <= math.prod(family.largest_shape)


def _rule(family: Generation) -> str:
    listed = ", ".join(map(_format, family.listed_shapes))
    if family.dimensions == 2:
        return f"It comes as {listed}."
    return (
        f"It comes as {listed}, or as three multiples of {_CUBE_EDGE} in ascending order, "
        f"documented up to {_format(family.largest_shape)}."
    )


def _machines(family: Generation, shape: Shape) -> list[Machine]:
    """The machine types that can make up a shape, the one with the fewest hosts first."""
    chips = math.prod(shape)
    # v3's "device" machine is always alone, and its "slice" machine never is.
    alone = [machine for machine in family.machines if machine.chips == chips][:1]
    joined = [machine for machine in family.machines if machine.chips == _MULTI_HOST_CHIPS][-1:]
    return alone + joined if chips > _MULTI_HOST_CHIPS else alone


@cache
def _confirmed_shapes(family: Generation) -> list[Shape]:
    longest = family.longest_axis or max(family.largest_shape)
    edges = range(_CUBE_EDGE, longest + 1, _CUBE_EDGE)
    candidates = [*family.listed_shapes, *itertools.combinations_with_replacement(edges, 3)]
    shapes = [s for s in candidates if _is_legal(family, s) and _is_confirmed(family, s)]
    return sorted(shapes, key=lambda shape: (math.prod(shape), sum(shape)))


@cache
def _legal_slices(family: Generation) -> tuple[Slice, ...]:
    return tuple(
        Slice(family.name, shape, machine_type=machine.name)
        for shape in _confirmed_shapes(family)
        for machine in _machines(family, shape)
    )


def _nearest(family: Generation, wanted: Shape) -> list[Shape]:
    def distance(shape: Shape) -> tuple[float, int]:
        size_ratio = abs(math.log(math.prod(shape)) - math.log(math.prod(wanted)))
        axes = itertools.zip_longest(sorted(shape)[::-1], sorted(wanted)[::-1], fillvalue=1)
        return size_ratio, sum(abs(one - other) for one, other in axes)

    return sorted(_confirmed_shapes(family), key=distance)[:3]


def step(tpu: Slice, axis: int, direction: Direction) -> Slice | None:
    """The nearest slice that is longer (1) or shorter (-1) along `axis`, if there is one.

    Other axes follow where the rules demand it, and never move the opposite way.
    """

    def moves(other: Slice) -> list[int]:
        return [(new - old) * direction for new, old in zip(other.shape, tpu.shape, strict=True)]

    return min(
        (s for s in legal_slices(tpu.generation) if moves(s)[axis] > 0 and min(moves(s)) >= 0),
        key=lambda other: (moves(other)[axis], sum(moves(other))),
        default=None,
    )


def counterpart(tpu: Slice, generation: str) -> Slice:
    """The slice of another generation that is nearest in chips, and alike where it can be."""
    return min(
        legal_slices(generation),
        key=lambda other: (
            abs(math.log(other.chips / tpu.chips)),
            other.shape != tpu.shape,
            other.shape == tpu.shape and other.hosts != tpu.hosts,
        ),
    )
