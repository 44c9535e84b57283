"""A slice with three axes as a solid: a scene of pieces, which SVG and a canvas both draw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from kuberay_nb._hardware.rates import wraparound
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._views.markup import Markup, svg, tag
from kuberay_nb._views.slice_layers import (
    HUES,
    NO_MESH,
    Coordinate,
    MeshOnSlice,
    chip_name,
    chips_of_host,
    host_block,
    host_of,
    tint,
)

_Point = Sequence[float]
_Kind = Literal["core", "trace", "board", "chip", "die", "link", "busy", "wrap", "length", "height"]

_MAX_OPEN_CHIPS = 64
"""Past this, boards hide one another, so the slice is drawn as a block with only its surface."""
_UP = (0, 0, 1)
_NORMALS = ((1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), _UP)
_ARC_STEPS = 24

# The frame of a solid, which the widget's canvas shares.
HEIGHT = 340
PITCH_RANGE = (8, 80)
MAX_UNIT = 84
MARGIN = (36, 8)
"""Room for labels, across and down."""


class View(NamedTuple):
    """The camera's angle, in degrees around the z axis and above the horizon."""

    yaw: float = 32
    pitch: float = 20

    def turned(self, yaw: float, pitch: float) -> View:
        lowest, highest = PITCH_RANGE
        return View((self.yaw + yaw) % 360, min(max(self.pitch + pitch, lowest), highest))


class Piece(NamedTuple):
    """A polygon, a line, or a label with the places where it may stand."""

    kind: _Kind
    points: Sequence[_Point]
    normal: _Point = _UP
    """Turned away from the eye, a polygon is hidden and a line goes behind everything."""
    text: str = ""
    host: int | None = None
    hue: int = HUES[0]


@dataclass(frozen=True)
class Scene:
    """Pieces in painting order, around the z axis."""

    pieces: tuple[Piece, ...]
    rims: tuple[tuple[float, float], ...]
    """The radius and z of circles that hold the pieces however they turn, to frame them by."""


def describe(tpu: Slice) -> str:
    """A solid's label for screen readers."""
    return f"TPU slice {tpu}, a solid of {tpu.chips:,} chips"


@lru_cache(maxsize=4)
def slice_scene(tpu: Slice, mesh: MeshOnSlice = NO_MESH) -> Scene:
    """A 3-D slice as pieces, which both the SVG and the widget's canvas draw."""
    space = _Space(tpu, mesh)
    body = space.boards() if shows_boards(tpu) else space.block()
    pieces = (*body, *space.wraparound(), *space.labels())
    radii: dict[float, float] = {}
    for x, y, z in {(*point,) for piece in pieces for point in piece.points}:
        radii[z] = max(radii.get(z, 0), round(math.hypot(x, y), 2))
    return Scene(pieces, tuple((radius, z) for z, radius in radii.items()))


def shows_boards(tpu: Slice) -> bool:
    return tpu.chips <= _MAX_OPEN_CHIPS


class _Space:
    """Lays out a 3-D slice. Lengths are in chips, with a small gap between hosts."""

    def __init__(self, tpu: Slice, mesh: MeshOnSlice) -> None:
        self.tpu, self.mesh = tpu, mesh
        self.block_shape = host_block(tpu)
        self.pitch = (1, 1, 1.35 if shows_boards(tpu) else 1)
        self.half = [edge * pitch / 2 for edge, pitch in zip(tpu.shape, self.pitch, strict=True)]
        if shows_boards(tpu):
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

    def _chip(self, chip: Coordinate, face: Sequence[_Point], normal: _Point) -> Piece:
        host = host_of(self.tpu, chip)
        return Piece("chip", face, normal, chip_name(chip, host), host, self.mesh.hue(chip))

    def _corner(self) -> _Point:
        """Where an upright edge's links begin."""
        last = self.centre([edge - 1 for edge in self.tpu.shape])
        return (last if shows_boards(self.tpu) else self.half)[:2]

    def _on_surface(self, chip: Coordinate, normal: _Point) -> _Point:
        places = zip(self.centre(chip), self.half, normal, strict=True)
        return _rounded([half * side if side else at for at, half, side in places])

    def _link(self, first: Coordinate, last: Coordinate, *, lift: float = 0) -> Piece:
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


def slice_solid(tpu: Slice, view: View, mesh: MeshOnSlice, height: int) -> Markup:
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
    fill = tint(piece.hue, lightness)
    return tag("path", tag("title", piece.text), d=outline + "z", fill=fill)


def _dot(one: _Point, other: _Point) -> float:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]
