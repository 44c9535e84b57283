"""The mesh on the torus."""

from dataclasses import replace

import pytest

import kuberay_nb as kn
from kuberay_nb._sizing.speed import TorusAxis
from kuberay_nb._views.slice_layers import MeshOnSlice
from kuberay_nb._views.slice_solid import View, slice_scene
from kuberay_nb._views.slices import slice_picture
from kuberay_nb._views.trade_offs import mesh_on_slice, mesh_table
from tests.views.page import having, text


def laid(bound, x_busy, y_busy):
    axes = TorusAxis(4, False, {"tensor": 4}, x_busy), TorusAxis(8, False, {"fsdp": 8}, y_busy)
    estimate = kn.estimate("llama-3-8b", kn.Slice("v6e", "4x8"))
    return replace(estimate, axes=axes, mesh={"fsdp": 8, "tensor": 4}, bound=bound, step_seconds=1)


@pytest.mark.parametrize(
    ("bound", "busy", "red", "readings"),
    [
        ("ici", (0.2, 0.8), (1,), ["20%", "bottleneck 80%"]),
        ("ici", (0.8, 0.8), (0, 1), ["bottleneck 80%"] * 2),
        ("compute", (0.3, 0.1), (0,), ["30%", "10%"]),
        ("compute", (0.3, 0.3), (), ["30%", "30%"]),
    ],
)
def test_an_axis_is_the_bottleneck_only_when_ici_bounds_the_step(bound, busy, red, readings):
    estimate = laid(bound, *busy)
    assert mesh_on_slice(estimate) == MeshOnSlice("tensor", (4, 1), red)
    assert [text(cell) for cell in having(mesh_table(estimate), "data-axis")] == readings


@pytest.mark.parametrize("name", ["v5p 4x4x4", "v5p 4x4x8"])
@pytest.mark.parametrize("axis", range(3))
def test_the_red_links_run_along_the_busiest_axis(name, axis):
    pieces = slice_scene(kn.Slice(name), MeshOnSlice(busiest=(axis,))).pieces
    lines = [piece.points for piece in pieces if piece.kind == "busy"]
    assert {tuple(a != b for a, b in zip(*ends, strict=True)) for ends in lines} == {
        tuple(i == axis for i in range(3))
    }


def test_a_group_shares_a_tint_and_its_neighbour_has_another():
    picture = slice_picture(kn.Slice("v6e", "4x8"), 1, View(), MeshOnSlice("tensor", (4, 1)))
    tints = {
        chip.find("title").text.split(" on ")[0]: chip.find("rect").get("style")
        for chip in having(picture, "data-chip")
    }
    assert tints["Chip (0, 0)"] == tints["Chip (3, 0)"] != tints["Chip (0, 1)"]
