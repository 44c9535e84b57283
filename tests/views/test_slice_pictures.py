import re

import pytest

from kuberay_nb._hardware.prices import Prices
from kuberay_nb._hardware.slices import Slice, legal_slices
from kuberay_nb._views.slice_solid import View
from kuberay_nb._views.slices import copy_names, slice_facts, slice_legend, slice_picture
from tests.views.page import having, parse, text

FRONT = View()


def names(picture):
    return {title.text for title in parse(picture).iter("title")}


@pytest.mark.parametrize(
    "tpu", [*legal_slices("v3"), *legal_slices("v6e"), *legal_slices("v5p")[:5]], ids=repr
)
def test_flat_and_small_slices_name_every_chip_and_host(tpu):
    named = names(slice_picture(tpu, 1, FRONT))
    assert len(named) == tpu.chips
    assert {name.split()[-1] for name in named} == {*map(str, range(tpu.hosts))}


def test_a_block_shows_the_three_faces_that_are_turned_to_the_eye():
    tpu = Slice("v5p", "16x16x24")
    front, back = (slice_picture(tpu, 1, view) for view in (FRONT, FRONT.turned(180, 0)))
    assert len(names(front)) == 16 * 16 * 24 - 15 * 15 * 23
    assert "Chip (15, 0, 0) on host 7" in names(front) - names(back)
    assert "Chip (0, 15, 0) on host 56" in names(back) - names(front)
    assert len(front) < 200_000


@pytest.mark.parametrize("name", ["v5p 2x2x1", "v5p 4x4x4", "tpu7x 4x4x32", "v4 12x12x12"])
@pytest.mark.parametrize("view", [FRONT, FRONT.turned(13, 90), FRONT.turned(103, -90)])
def test_a_solid_stays_in_its_frame_however_it_is_turned(name, view):
    [picture] = having(slice_picture(Slice.parse(name), 1, view), "role", "img")
    outlines = " ".join(path.get("d") for path in picture.iter("path"))
    xs, ys = zip(
        *(map(float, p) for p in re.findall(r"([-\d.]+),([-\d.]+)", outlines)), strict=True
    )
    assert 0 < min(xs) < max(xs) < float(picture.get("width"))
    assert 0 < min(ys) < max(ys) < float(picture.get("height"))


@pytest.mark.parametrize(
    ("name", "paths", "words"),
    [
        ("v6e-4x4", 0, "no wraparound"),
        ("v6e-8x16", 1, "wraps around on y"),
        ("v5p-2x4x4", 0, "no wraparound"),
        ("v5p-4x4x4", 6, "wraps around on x, y, z"),
        ("v5p-8x8x8", 6, "wraps around on x, y, z"),
    ],
)
def test_wraparound_shows_only_where_it_exists(name, paths, words):
    tpu = Slice.parse(name)
    assert len(having(slice_picture(tpu, 1, FRONT), "class", "krn-wrap")) == paths
    assert words in text(slice_legend(tpu, 1))


def test_slices_that_are_not_drawn_are_counted():
    assert copy_names(Slice("v6e", "4x4"), 2) == ["slice 0", "slice 1"]
    assert copy_names(Slice("v6e", "4x4"), 9)[3:] == ["slice 3, and 5 more"]
    assert copy_names(Slice("v5p", "16x16x24"), 3) == ["slice 0", "slice 1, and 1 more"]


def test_the_figures_are_totals_for_all_slices():
    words = text(slice_facts(Slice("v6e", "4x4"), 2, Prices(tpu={"v6e": 2})))
    for expected in ("Chips32", "Hosts8", "HBM1 TiB", "29.4 PFLOP/s", "$64.00", "us-east5-a"):
        assert expected in words
    assert "your prices for v6e" in words


def test_an_unknown_price_is_not_shown_as_zero():
    words = text(slice_facts(Slice("v3", "4x4"), 1, Prices(provisioning="flex-start")))
    assert "none known for v3" in words
    assert "$" not in words
