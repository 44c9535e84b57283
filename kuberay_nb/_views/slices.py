"""A TPU slice's facts and pictures: flat, layer by layer, or as a 3-D solid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import Prices, money
from kuberay_nb._hardware.rates import wraparound
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, MACHINES, Shape
from kuberay_nb._views.markup import Content, Markup, badge, muted, notice, stat, svg, tag

_Coordinate = tuple[int, ...]

_BLOCKS = {1: (1, 1, 1), 4: (2, 2, 1), 8: (2, 4, 1)}

MAX_CHIPS = 256
"""Past this, a picture of every chip is too heavy to redraw and too fine to read."""
_WRAP_REACH = 12
_HOST_CELL = 14

_Point = Sequence[float]
_Kind = Literal["core", "trace", "board", "chip", "die", "link", "busy", "wrap", "length", "height"]
_HUES = (215, 186)
"""Of chips. Neighbouring groups of a mesh take turns."""

_MAX_OPEN_CHIPS = 64
"""Past this, boards hide one another, so the slice is drawn as a block with only its surface."""
_UP = (0, 0, 1)
_NORMALS = ((1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), _UP)
_ARC_STEPS = 24

# The frame of a solid, which the widget's canvas shares.
HEIGHT = 340
SMALL_HEIGHT = 210
PITCH_RANGE = (8, 80)
MAX_UNIT = 84
MARGIN = (36, 8)
"""Room for labels, across and down."""

_MAX_COPIES = 4
_MAX_CHIPS_IN_COPIES = 1024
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


class View(NamedTuple):
    """The camera's angle, in degrees around the z axis and above the horizon."""

    yaw: float = 32
    pitch: float = 20

    def turned(self, yaw: float, pitch: float) -> View:
        lowest, highest = PITCH_RANGE
        return View((self.yaw + yaw) % 360, min(max(self.pitch + pitch, lowest), highest))


class MeshOnSlice(NamedTuple):
    """What a picture shows of a mesh: the groups of its innermost axis, and the busiest links."""

    inner: str = ""
    block: Shape = ()
    """The chips of one such group."""
    busiest: tuple[int, ...] = ()
    """Axes of the torus."""

    def hue(self, chip: _Coordinate) -> int:
        return _HUES[sum(at // edge for at, edge in zip(chip, self.block, strict=False)) % 2]


NO_MESH = MeshOnSlice()


class Piece(NamedTuple):
    """A polygon, a line, or a label with the places where it may stand."""

    kind: _Kind
    points: Sequence[_Point]
    normal: _Point = _UP
    """Turned away from the eye, a polygon is hidden and a line goes behind everything."""
    text: str = ""
    host: int | None = None
    hue: int = _HUES[0]


@dataclass(frozen=True)
class Scene:
    """Pieces in painting order, around the z axis."""

    pieces: tuple[Piece, ...]
    rims: tuple[tuple[float, float], ...]
    """The radius and z of circles that hold the pieces however they turn, to frame them by."""


def slice_facts(tpu: Slice, slices: int, prices: Prices) -> Markup:
    """Chips, hosts, HBM, FLOPs and price for all the slices together, and their zones."""
    family, machine = GENERATIONS[tpu.generation], MACHINES[tpu.machine_type]
    chips, hbm = tpu.chips * slices, tpu.hbm_bytes_per_chip
    stats = tag(
        "div.krn-stats.krn-slice-stats",
        stat("Chips", f"{chips:,}", f"{slices:,} × " * (slices > 1) + tpu.accelerator_type),
        stat(
            "Hosts", f"{tpu.hosts * slices:,}", f"{counted(tpu.chips_per_host, 'chip')}, 1 Pod each"
        ),
        stat("HBM", format_bytes(hbm * chips), f"{format_bytes(hbm)} a chip"),
        stat("Peak bf16", _flops(family.bf16_flops * chips), f"{_flops(family.bf16_flops)} a chip"),
        _price(tpu, slices, prices),
    )
    host = f" · {machine.vcpus} vCPUs and {format_bytes(machine.memory_bytes)} a host"
    details = tag(
        "div.krn-details",
        _detail("Machine type", machine.name, muted(host)),
        _detail("Zones", tag("span.krn-zones", (tag("span", zone) for zone in family.zones))),
        _detail("Price", muted(prices.source)),
    )
    unconfirmed = notice("GKE does not document this shape, though it obeys the rule.", tone="warn")
    return tag("div", None if tpu.confirmed else unconfirmed, stats, details, data_slice=str(tpu))


def nodes_verdict(tpu: Slice, slices: int, available: int) -> Markup:
    """Whether the cluster has the nodes, given how many such slices it has `available`."""
    if available >= slices:
        return badge(f"has nodes for {counted(available, 'slice')} of {tpu}", "good")
    hint = muted(" The rest stay Pending" if available else " Its Pods stay Pending")
    shortfall = (
        badge(f"has nodes for only {available:,} of {slices:,} slices", "warn")
        if available
        else badge(f"has no nodes for {tpu}", "idle")
    )
    return tag("span", shortfall, hint, muted(" until nodes are added."))


def slice_picture(
    tpu: Slice, slices: int, view: View, mesh: MeshOnSlice = NO_MESH, height: int = HEIGHT
) -> Markup:
    """The designer's picture of `slices` slices, flat or solid."""
    picture = _slice_solid(tpu, view, mesh, height) if is_solid(tpu) else _plane(tpu, mesh)
    copies = (
        tag("div.krn-copy", picture, tag("div.krn-label", name)) for name in copy_names(tpu, slices)
    )
    return tag("div.krn-copies", copies)


def slice_legend(tpu: Slice, slices: int) -> Markup:
    return tag("div.krn-legend.krn-slice-legend", _keys(tpu, slices))


def mesh_legend(tpu: Slice, mesh: MeshOnSlice) -> Markup:
    keys = []
    if mesh.inner:
        tints = (
            tag("rect", x=7 * i, width=7, height=14, fill=_tint(h)) for i, h in enumerate(_HUES)
        )
        keys.append(_key(tints, f"{mesh.inner} groups"))
    if mesh.busiest:
        keys.append(_key(tag("path.krn-busy-link", d="M0 7h14"), "busiest links"))
    if any(wraparound(tpu)):
        keys.append(_key(tag("path.krn-wrap", d="M0 7h14"), "wraparound"))
    return tag("div.krn-legend.krn-slice-legend", keys)


def copy_names(tpu: Slice, slices: int) -> list[str]:
    """A caption for each slice that is drawn. A lone slice needs none."""
    drawn = min(slices, _MAX_COPIES, max(2, _MAX_CHIPS_IN_COPIES // tpu.chips))
    names = [f"slice {index}" for index in range(drawn)] if slices > 1 else [""]
    if slices > drawn:
        names[-1] += f", and {slices - drawn:,} more"
    return names


def slices_name(tpu: Slice, slices: int = 1) -> str:
    """Such as `v6e 4x4` or `2 × v6e 16x16`."""
    unusual = "" if tpu == Slice(tpu.generation, tpu.shape) else f" on {tpu.hosts} hosts"
    return f"{slices:,} × " * (slices > 1) + f"{tpu}{unusual}"


def is_solid(tpu: Slice) -> bool:
    """Whether the slice has three axes."""
    return len(tpu.shape) == 3


def describe(tpu: Slice) -> str:
    """A solid's label for screen readers."""
    return f"TPU slice {tpu}, a solid of {tpu.chips:,} chips"


@lru_cache(maxsize=4)
def slice_scene(tpu: Slice, mesh: MeshOnSlice = NO_MESH) -> Scene:
    """A 3-D slice as pieces, which both the SVG and the widget's canvas draw."""
    space = _Space(tpu, mesh)
    body = space.boards() if _shows_boards(tpu) else space.block()
    pieces = (*body, *space.wraparound(), *space.labels())
    radii: dict[float, float] = {}
    for x, y, z in {(*point,) for piece in pieces for point in piece.points}:
        radii[z] = max(radii.get(z, 0), round(math.hypot(x, y), 2))
    return Scene(pieces, tuple((radius, z) for z, radius in radii.items()))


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


def host_of(tpu: Slice, coordinate: _Coordinate) -> int:
    """The host that owns the chip at `coordinate`."""
    if len(coordinate) != len(tpu.shape) or not all(
        0 <= at < axis for at, axis in zip(coordinate, tpu.shape, strict=True)
    ):
        raise InvalidSpec(f"{tpu} has no chip at {coordinate}. Each axis counts from 0.")
    host, stride = 0, 1
    for at, edge, hosts in zip(coordinate, _host_block(tpu), _host_grid(tpu), strict=True):
        host += at // edge * stride
        stride *= hosts
    return host


def chips_of_host(tpu: Slice, host: int) -> list[_Coordinate]:
    """The coordinates of a host's chips, x fastest."""
    if not 0 <= host < tpu.hosts:
        raise InvalidSpec(f"{tpu} has no host {host}. Its hosts are 0 to {tpu.hosts - 1}.")
    spans = []
    for edge, hosts in zip(_host_block(tpu), _host_grid(tpu), strict=True):
        host, position = divmod(host, hosts)
        spans.append(range(position * edge, (position + 1) * edge))
    return [chip[::-1] for chip in itertools.product(*reversed(spans))]


def _price(tpu: Slice, slices: int, prices: Prices) -> Markup:
    hourly = prices.slice_per_hour(tpu)
    if hourly is None:
        return stat("Price an hour", "–", f"none known for {tpu.generation}")
    return stat("Price an hour", money(hourly * slices), f"{money(hourly / tpu.chips)} a chip")


def _detail(label: str, *content: Content) -> Content:
    return tag("div.krn-label", label), tag("div", content)


def _flops(per_second: float) -> str:
    power, prefix = next(
        ((power, prefix) for power, prefix in ((18, "E"), (15, "P")) if per_second >= 10**power),
        (12, "T"),
    )
    scaled = per_second / 10**power
    digits = f"{scaled:.3g}" if scaled < 100 else f"{scaled:,.0f}"
    return f"{digits} {prefix}FLOP/s"


def _host_block(tpu: Slice) -> Shape:
    """The block of chips that one host owns."""
    return _BLOCKS[tpu.chips_per_host][: len(tpu.shape)]


def _host_grid(tpu: Slice) -> Shape:
    """How many hosts lie along each axis."""
    return tuple(axis // edge for axis, edge in zip(tpu.shape, _host_block(tpu), strict=True))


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
            axis, tpu.shape[axis], _host_block(tpu)[axis], wraparound(tpu)[axis], size, label_room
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


def _chip_name(chip: _Coordinate, host: int) -> str:
    return f"Chip {chip} on host {host}"


def _shows_boards(tpu: Slice) -> bool:
    return tpu.chips <= _MAX_OPEN_CHIPS


class _Space:
    """Lays out a 3-D slice. Lengths are in chips, with a small gap between hosts."""

    def __init__(self, tpu: Slice, mesh: MeshOnSlice) -> None:
        self.tpu, self.mesh = tpu, mesh
        self.block_shape = _host_block(tpu)
        self.pitch = (1, 1, 1.35 if _shows_boards(tpu) else 1)
        self.half = [edge * pitch / 2 for edge, pitch in zip(tpu.shape, self.pitch, strict=True)]
        if _shows_boards(tpu):
            self.half[2] -= self.pitch[2] / 2

    def centre(self, chip: Sequence[int]) -> list[float]:
        return [
            (at - (edge - 1) / 2) * pitch - 0.1 * (at % block - (block - 1) / 2)
            for at, edge, pitch, block in zip(
                chip, self.tpu.shape, self.pitch, self.block_shape, strict=True
            )
        ]

    def boards(self) -> Iterator[Piece]:
        """Every chip on its host's board, layer upon layer."""
        columns, rows, layers = self.tpu.shape
        per_layer = self.tpu.hosts // layers
        for z in range(layers):
            hosts = {
                h: chips_of_host(self.tpu, h) for h in range(z * per_layer, (z + 1) * per_layer)
            }
            for host, chips in hosts.items():
                corners = zip(self.centre(chips[0]), self.centre(chips[-1]), strict=True)
                middle = [(first + last) / 2 for first, last in corners]
                yield Piece("board", _face(middle, (0.9, 0.9, 0), _UP), host=host)
            links = [self._link((x, 0, z), (x, rows - 1, z)) for x in range(columns)]
            links += [self._link((0, y, z), (columns - 1, y, z)) for y in range(rows)]
            yield from (link for link in links if link.kind == "link")
            layer = [chip for chips in hosts.values() for chip in chips]
            for normal, chip in itertools.product(_NORMALS, layer):
                face = _face(self.centre(chip), (0.26, 0.26, 0.07), normal)
                yield self._chip(chip, face, normal)
            yield from (link for link in links if link.kind == "busy")
            for x, y, _ in layer:
                yield Piece("die", _face(self.centre((x, y, z)), (0.13, 0.13, 0.07), _UP))
                if z + 1 < layers:
                    yield self._link((x, y, z), (x, y, z + 1), lift=0.07)

    def block(self) -> Iterator[Piece]:
        """The chips that lie on the surface."""
        for normal in _NORMALS:
            yield Piece("core", _face((0, 0, 0), self.half, normal), normal)
            spans = (
                range(edge) if not side else [edge - 1 if side > 0 else 0]
                for edge, side in zip(self.tpu.shape, normal, strict=True)
            )
            surface = {chip: self._on_surface(chip, normal) for chip in itertools.product(*spans)}
            busy = []
            for axis in (axis for axis, side in enumerate(normal) if not side):
                traces = []
                for first in (chip for chip in surface if chip[axis] == 0):
                    last = (*first[:axis], self.tpu.shape[axis] - 1, *first[axis + 1 :])
                    traces.append(Piece("trace", [surface[first], surface[last]], normal))
                yield from traces
                if axis in self.mesh.busiest:  # marking every row would hide the chips
                    busy += [row._replace(kind="busy") for row in (traces[0], traces[-1])]
            reach = [0 if side else 0.42 for side in normal]
            for chip, at in surface.items():
                yield self._chip(chip, _face(at, reach, normal), normal)
            yield from busy

    def wraparound(self) -> Iterator[Piece]:
        """A few of the wraparound links. Drawing every row's would hide the slice."""
        if not any(wraparound(self.tpu)):
            return
        x, y, _ = self.centre([edge - 1 for edge in self.tpu.shape])
        top = self.half[2]
        yield _arc((-x, y, top), (x, y, top), _UP)
        yield _arc((-x, -y, top), (-x, y, top), _UP)
        x, y = self._corner()
        for east, north in itertools.product((-1, 1), repeat=2):
            outward = (east / math.sqrt(2), north / math.sqrt(2), 0)
            yield _arc((east * x, north * y, -top), (east * x, north * y, top), outward)

    def labels(self) -> Iterator[Piece]:
        x, y, z = self.half
        gap = 0.25 + max(self.half) / 7
        columns, rows, layers = self.tpu.shape
        yield Piece("length", [(0, y + gap, -z), (0, -y - gap, -z)], text=f"x: {columns}")
        yield Piece("length", [(x + gap, 0, -z), (-x - gap, 0, -z)], text=f"y: {rows}")
        if any(wraparound(self.tpu)):
            x, y = (edge + _bulge(2 * z) / math.sqrt(2) for edge in self._corner())
        yield Piece("height", _face((0, 0, 0), (x, y, 0), _UP), text=f"z: {layers}")

    def _chip(self, chip: _Coordinate, face: Sequence[_Point], normal: _Point) -> Piece:
        host = host_of(self.tpu, chip)
        return Piece("chip", face, normal, _chip_name(chip, host), host, self.mesh.hue(chip))

    def _corner(self) -> _Point:
        """Where an upright edge's links begin."""
        last = self.centre([edge - 1 for edge in self.tpu.shape])
        return (last if _shows_boards(self.tpu) else self.half)[:2]

    def _on_surface(self, chip: _Coordinate, normal: _Point) -> _Point:
        places = zip(self.centre(chip), self.half, normal, strict=True)
        return _rounded([half * side if side else at for at, half, side in places])

    def _link(self, first: _Coordinate, last: _Coordinate, *, lift: float = 0) -> Piece:
        x, y, z = self.centre(first)
        kind: _Kind = "busy" if any(first[i] != last[i] for i in self.mesh.busiest) else "link"
        return Piece(kind, [_rounded((x, y, z + lift)), _rounded(self.centre(last))])


def _face(centre: _Point, half: _Point, normal: _Point) -> list[_Point]:
    """One side of a box."""
    corners = []
    for pair in ((-1, -1), (1, -1), (1, 1), (-1, 1)):
        across = iter(pair)
        signs = [side or next(across) for side in normal]
        corners.append(_rounded([c + h * s for c, h, s in zip(centre, half, signs, strict=True)]))
    return corners


def _arc(start: _Point, end: _Point, outward: _Point) -> Piece:
    bulge = _bulge(math.dist(start, end))

    def at(angle: float) -> _Point:
        along, out = (1 - math.cos(angle)) / 2, bulge * math.sin(angle)
        ends = zip(start, end, outward, strict=True)
        return _rounded([a + (b - a) * along + side * out for a, b, side in ends])

    return Piece("wrap", [at(math.pi * n / _ARC_STEPS) for n in range(_ARC_STEPS + 1)], outward)


def _bulge(span: float) -> float:
    return 0.6 + span / 12


def _rounded(point: _Point) -> _Point:
    return tuple(round(value, 2) for value in point)


class _Camera:
    def __init__(self, scene: Scene, view: View, height: int) -> None:
        (cos, sin), (flat, steep) = (
            (math.cos(angle), math.sin(angle)) for angle in map(math.radians, view)
        )
        self.right = (cos, sin, 0)
        self.down = (sin * steep, -cos * steep, -flat)
        self.eye = (sin * flat, -cos * flat, steep)
        above = max(radius * steep + z * flat for radius, z in scene.rims)
        below = max(radius * steep - z * flat for radius, z in scene.rims)
        self.unit = min(MAX_UNIT, (height - 2 * MARGIN[1]) / (above + below))
        self.width = round(2 * (max(scene.rims)[0] * self.unit + MARGIN[0]))
        self.horizon = (height + (above - below) * self.unit) / 2

    def project(self, point: _Point) -> tuple[float, float]:
        return (
            self.width / 2 + _dot(point, self.right) * self.unit,
            self.horizon + _dot(point, self.down) * self.unit,
        )

    def faces(self, piece: Piece) -> bool:
        return _dot(piece.normal, self.eye) > 0


def _slice_solid(tpu: Slice, view: View, mesh: MeshOnSlice, height: int) -> Markup:
    scene = slice_scene(tpu, mesh)
    camera = _Camera(scene, view, height)
    behind = [piece for piece in scene.pieces if piece.kind == "wrap" and not camera.faces(piece)]
    pieces = (_draw(piece, camera) for piece in (*behind, *filter(camera.faces, scene.pieces)))
    return svg(camera.width, height, describe(tpu), tag("g.krn-solid", pieces))


def _draw(piece: Piece, camera: _Camera) -> Markup:
    points = [*map(camera.project, piece.points)]
    if piece.kind == "length":
        x, y = max(points, key=lambda point: point[1])
        return tag("text.krn-axis", piece.text, x=x, y=y + 8, text_anchor="middle")
    if piece.kind == "height":
        x, y = min(points)
        return tag("text.krn-axis", piece.text, x=x - 6, y=y, text_anchor="end")
    outline = "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    if piece.kind == "busy":
        return tag("path.krn-busy-link", d=outline)
    if piece.kind in ("link", "trace", "wrap"):
        return tag(f"path.krn-{piece.kind}", d=outline)
    if piece.kind != "chip":
        return tag(f"path.krn-{piece.kind}", d=outline + "z")
    lightness = 46 + 16 * piece.normal[2] - 10 * _dot(piece.normal, camera.right)
    fill = _tint(piece.hue, lightness)
    return tag("path", tag("title", piece.text), d=outline + "z", fill=fill)


def _tint(hue: int, lightness: float = 50) -> str:
    return f"hsl({hue} 78% {lightness:.0f}%)"


def _dot(one: _Point, other: _Point) -> float:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


def _plane(tpu: Slice, mesh: MeshOnSlice) -> Markup:
    def chip(square: Square, host: int, index: int) -> Content:
        place = chips_of_host(tpu, host)[index]
        tint = f"--krn-blue:{_tint(mesh.hue(place))}" if mesh.inner else None
        return tag(
            "g",
            tag("title", _chip_name(place, host)),
            square.rect("krn-chip", style=tint),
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


def _key(sample: Content, text: str) -> Markup:
    return tag("span", tag("svg", sample, width=14, height=14, aria_hidden=True), text)


def _keys(tpu: Slice, slices: int) -> Iterator[Markup]:
    yield _key(Square(1, 1, 12).rect("krn-chip"), "chip")
    if is_solid(tpu) and not _shows_boards(tpu):
        yield tag("span", "wide seams part the hosts")
    else:
        yield _key(Square(1, 1, 12).rect("krn-host"), "host")
    if tpu.chips > 1:
        yield _key(tag("path.krn-link", d="M0 7h14"), "link")
    wrapped = ", ".join(name for name, wrap in zip("xyz", wraparound(tpu), strict=False) if wrap)
    if wrapped:
        yield _key(tag("path.krn-wrap", d="M0 7h14"), f"every row wraps around on {wrapped}")
    else:
        yield tag("span", "no wraparound")
    if slices > 1:
        yield tag("span", "slices share only the network")
