"""A slice drawn flat: its chips or its hosts, layer by layer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._hardware.rates import wraparound
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import Shape
from kuberay_nb._views.markup import Content, Markup, muted, svg, tag

Coordinate = tuple[int, ...]

_BLOCKS = {1: (1, 1, 1), 4: (2, 2, 1), 8: (2, 4, 1)}

MAX_CHIPS = 256
"""Past this, a picture of every chip is too heavy to redraw and too fine to read."""
_WRAP_REACH = 12
_HOST_CELL = 14

HUES = (215, 186)
"""Of chips. Neighbouring groups of a mesh take turns."""

_CHIP_SIZES = {1: 84, 2: 66, 4: 48, 8: 24, 16: 14, 32: 8}
"""By how many chips lie down the page."""


@dataclass(frozen=True)
class Square:
    """Where a chip or a host is drawn."""

    x: int
    y: int
    size: int

    def rect(self, css: str, *, inset: int = 0, style: str | None = None) -> Markup:
        side = self.size - 2 * inset
        x, y = self.x + inset, self.y + inset
        return tag(f"rect.{css}", x=x, y=y, width=side, height=side, rx=side // 6, style=style)


class MeshOnSlice(NamedTuple):
    """What a picture shows of a mesh: the groups of its innermost axis, and the busiest links."""

    inner: str = ""
    block: Shape = ()
    """The chips of one such group."""
    busiest: tuple[int, ...] = ()
    """Axes of the torus."""

    def hue(self, chip: Coordinate) -> int:
        return HUES[sum(at // edge for at, edge in zip(chip, self.block, strict=False)) % 2]


NO_MESH = MeshOnSlice()


def chip_layers(tpu: Slice, draw: _DrawChip, *, on_page: int) -> Markup:
    """Draw every chip, layer by layer. The more chips are `on_page`, the smaller each is."""
    size = 42 if on_page <= 16 else 30 if on_page <= 64 else 20
    # The longer axis runs across, as a notebook is wider than it is tall. Else y does, as in
    # the designer.
    order = (1, 0) if tpu.shape[1] >= tpu.shape[0] else (0, 1)
    across, down = _axes(tpu, order, size)
    return _stack(tpu, lambda hosts: _chip_layer(tpu, hosts, across, down, draw))


def host_layers(tpu: Slice, draw: Callable[[Square, int], Content]) -> Markup:
    """One square for each host, for slices with too many chips to draw."""
    columns, rows = _host_grid(tpu)[:2]
    pitch = _HOST_CELL + 2

    def layer(hosts: range) -> Markup:
        squares = (
            draw(Square(1 + at % columns * pitch, 1 + at // columns * pitch, _HOST_CELL), host)
            for at, host in enumerate(hosts)
        )
        return svg(columns * pitch, rows * pitch, _describe(tpu, hosts), squares)

    return _stack(tpu, layer)


def host_of(tpu: Slice, coordinate: Coordinate) -> int:
    """The host that owns the chip at `coordinate`."""
    if len(coordinate) != len(tpu.shape) or not all(
        0 <= at < axis for at, axis in zip(coordinate, tpu.shape, strict=True)
    ):
        raise InvalidSpec(f"{tpu} has no chip at {coordinate}. Each axis counts from 0.")
    host, stride = 0, 1
    for at, edge, hosts in zip(coordinate, host_block(tpu), _host_grid(tpu), strict=True):
        host += at // edge * stride
        stride *= hosts
    return host


def chips_of_host(tpu: Slice, host: int) -> list[Coordinate]:
    """The coordinates of a host's chips, x fastest."""
    if not 0 <= host < tpu.hosts:
        raise InvalidSpec(f"{tpu} has no host {host}. Its hosts are 0 to {tpu.hosts - 1}.")
    spans = []
    for edge, hosts in zip(host_block(tpu), _host_grid(tpu), strict=True):
        host, position = divmod(host, hosts)
        spans.append(range(position * edge, (position + 1) * edge))
    return [chip[::-1] for chip in itertools.product(*reversed(spans))]


def plane(tpu: Slice, mesh: MeshOnSlice) -> Markup:
    def chip(square: Square, host: int, index: int) -> Content:
        place = chips_of_host(tpu, host)[index]
        colour = f"--krn-blue:{tint(mesh.hue(place))}" if mesh.inner else None
        return tag(
            "g",
            tag("title", chip_name(place, host)),
            square.rect("krn-chip", style=colour),
            square.rect("krn-die", inset=square.size // 4) if square.size >= 20 else None,
            data_chip=index,
        )

    rows, columns = tpu.shape
    # y always runs across, so that growing an axis never swaps the two.
    across, down = _axes(tpu, (1, 0), _CHIP_SIZES[rows])
    return tag(
        "div.krn-plane",
        tag("span.krn-rule.krn-down", tag("span", f"x: {rows}")),
        _chip_layer(tpu, range(tpu.hosts), across, down, chip, mesh.busiest),
        tag("span.krn-rule.krn-across", tag("span", f"y: {columns}")),
    )


def tint(hue: int, lightness: float = 50) -> str:
    return f"hsl({hue} 78% {lightness:.0f}%)"


def host_block(tpu: Slice) -> Shape:
    """The block of chips that one host owns."""
    return _BLOCKS[tpu.chips_per_host][: len(tpu.shape)]


def _host_grid(tpu: Slice) -> Shape:
    """How many hosts lie along each axis."""
    return tuple(axis // edge for axis, edge in zip(tpu.shape, host_block(tpu), strict=True))


_DrawChip = Callable[[Square, int, int], Content]
"""Draws a chip, given its place, its host and its index on that host."""


@dataclass(frozen=True)
class _Axis:
    """Where chips fall along one direction of the page."""

    index: int
    chips: int
    per_host: int
    wraps: bool
    size: int
    label_room: int

    @property
    def pad(self) -> int:
        return self.size // 6

    @property
    def margin(self) -> int:
        return _WRAP_REACH if self.wraps else 1

    def start(self, chip: int) -> int:
        hosts_so_far = chip // self.per_host + 1
        padding = hosts_so_far * (self.label_room + self.pad)
        return self.margin + chip * (self.size + 2 * self.pad) + padding

    def middle(self, chip: int) -> int:
        return self.start(chip) + self.size // 2

    def host_span(self, first_chip: int) -> tuple[int, int]:
        extent = self.per_host * (self.size + 2 * self.pad) + self.label_room
        return self.start(first_chip) - self.pad - self.label_room, extent

    @property
    def length(self) -> int:
        return self.start(self.chips - 1) + self.size + self.pad + self.margin


def _axes(tpu: Slice, order: tuple[int, int], size: int) -> Iterator[_Axis]:
    for axis, label_room in zip(order, (0, 12 if size >= 30 else 0), strict=True):
        yield _Axis(
            axis, tpu.shape[axis], host_block(tpu)[axis], wraparound(tpu)[axis], size, label_room
        )


def _stack(tpu: Slice, layer: Callable[[range], Markup]) -> Markup:
    depth = tpu.shape[2] if len(tpu.shape) == 3 else 1
    per_layer = tpu.hosts // depth
    return tag(
        "div.krn-layers",
        (
            tag(
                "div",
                layer(range(z * per_layer, (z + 1) * per_layer)),
                tag("div.krn-label", muted(f"z = {z}")) if depth > 1 else None,
            )
            for z in range(depth)
        ),
    )


def _describe(tpu: Slice, hosts: range) -> str:
    return f"TPU slice {tpu}, hosts {hosts[0]} to {hosts[-1]}"


def _chip_layer(
    tpu: Slice, hosts: range, across: _Axis, down: _Axis, draw: _DrawChip, busiest: Shape = ()
) -> Markup:
    boards: list[Content] = []
    names: list[Content] = []
    chips: list[Content] = []
    for host in hosts:
        places = [(at[across.index], at[down.index]) for at in chips_of_host(tpu, host)]
        (x, width), (y, height) = across.host_span(places[0][0]), down.host_span(places[0][1])
        boards.append(tag("rect.krn-host", x=x, y=y, width=width, height=height, rx=across.pad + 2))
        if down.label_room:
            names.append(tag("text.krn-host-name", f"host {host}", x=x + width / 2, y=y + 12))
        chips += [
            draw(Square(across.start(column), down.start(row), across.size), host, index)
            for index, (column, row) in enumerate(places)
        ]
    links = _links(across, down, busiest)
    return svg(across.length, down.length, _describe(tpu, hosts), boards, links, names, chips)


def _links(across: _Axis, down: _Axis, busiest: Shape) -> Iterator[Markup]:
    xs, ys = ([axis.middle(chip) for chip in range(axis.chips)] for axis in (across, down))
    rows = [f"M{xs[0]} {y}H{xs[-1]}" for y in ys]
    columns = [f"M{x} {ys[0]}V{ys[-1]}" for x in xs]
    yield tag("path.krn-link", d="".join(rows + columns))
    for axis, lines in ((across, rows), (down, columns)):
        if axis.index in busiest:
            yield tag("path.krn-busy-link", d="".join(lines))
    if across.wraps:
        stubs = (f"M{xs[0]} {y}H{across.pad}M{xs[-1]} {y}H{across.length}" for y in ys)
        yield tag("path.krn-wrap", d="".join(stubs))
    if down.wraps:
        stubs = (f"M{x} {ys[0]}V{down.pad}M{x} {ys[-1]}V{down.length}" for x in xs)
        yield tag("path.krn-wrap", d="".join(stubs))


def chip_name(chip: Coordinate, host: int) -> str:
    return f"Chip {chip} on host {host}"
