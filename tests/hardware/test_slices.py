import itertools
import re
from fractions import Fraction

import pytest

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._hardware.rates import wraparound
from kuberay_nb._hardware.slices import Slice, legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS, MACHINES, allocatable_cpu, allocatable_memory
from kuberay_nb._views.slice_layers import chips_of_host, host_of
from tests.hardware.shapes import CONFIRMED, ROWS, row_id, slice_of


@pytest.mark.parametrize("row", CONFIRMED, ids=row_id)
def test_a_confirmed_shape_matches_in_every_column(row):
    tpu = slice_of(row)
    expected = {column: value for column, value in row.items() if column != "confirmed"}
    assert {column: str(getattr(tpu, column)) for column in expected} == expected
    assert tpu in legal_slices(tpu.generation)
    assert Slice.parse(tpu.accelerator_type).chips == tpu.chips
    labels = (row["gke_accelerator"], row["topology"])
    assert Slice._from_labels(*labels, chips_per_host=int(row["chips_per_host"])) == tpu
    assert eval(repr(tpu)) == tpu


def test_unconfirmed_shapes_are_accepted_but_not_offered():
    rows = [row for row in ROWS if row not in CONFIRMED and row["machine_type"] in MACHINES]
    assert rows
    for tpu in map(slice_of, rows):
        assert not tpu.confirmed
        assert tpu not in legal_slices(tpu.generation)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_legal_slices_are_distinct_and_ordered_by_chips(generation):
    slices = legal_slices(generation)
    assert len(set(slices)) == len(slices)
    assert [tpu.chips for tpu in slices] == sorted(tpu.chips for tpu in slices)


@pytest.mark.parametrize(
    "typed",
    [
        ("V6E", "4X4"),
        (" v6e ", "4 x 4"),
        ("Trillium", "4×4"),
        ("TPU v6e", (4, 4)),
        ("v6e", "\uff14*4"),
    ],
)
def test_input_reads_as_people_type_it(typed):
    assert Slice(*typed) == Slice("v6e", "4x4")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("v5litepod-16", Slice("v5e", "4x4")),
        ("v5e-8", Slice("v5e", "2x4", machine_type="ct5lp-hightpu-8t")),
        ("v5p-512", Slice("v5p", "4x8x8")),
        ("v7x-8", Slice("tpu7x", "2x2x1")),
        ("TPU v6e 4 x 8", Slice("v6e", "4x8")),
    ],
)
def test_parse(name, expected):
    assert Slice.parse(name) == expected


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: Slice("v6e", "4x2"), "nearest legal shapes are 2x4"),
        (lambda: Slice("v6e", "3x5"), "nearest legal shapes are 4x4"),
        (lambda: Slice("v6e", "32x32"), "nearest legal shapes are 16x16"),
        (lambda: Slice("v5p", "8x4x4"), "nearest legal shapes are 4x4x8"),
        (lambda: Slice("v5p", "2x2"), "nearest legal shapes are 2x2x1"),
        (lambda: Slice("v4", "32x32x32"), "nearest legal shapes are 12x16x16"),
        (lambda: Slice("v6e", "0x4"), "not a topology"),
        (lambda: Slice("v6e", 16), "not a topology"),
        (lambda: Slice("v9", "4x4"), "v3, v4, v5e"),
        (lambda: Slice("v6e-16", "4x4"), "Slice('v6e-16') alone"),
        (lambda: Slice("v6e", "4x4", machine_type="ct6e-standard-8t"), "ct6e-standard-4t"),
        (lambda: Slice.parse("v5p-4"), "v5p-8 (2x2x1)"),
        (lambda: Slice.parse("v6e"), "v6e-16"),
        (lambda: Slice._from_labels("tpu-v6e", "4x4"), "tpu-v6e-slice"),
        (lambda: Slice._from_labels("tpu-v6e-slice", "4X4"), "Write tpu-v6e-slice and 4x4"),
        (lambda: Slice._from_labels("tpu-v3-slice", "2x2"), "tpu-v3-device"),
        (lambda: Slice._from_labels("tpu-v6e-slice", "2x4", chips_per_host=2), "8 or 4"),
    ],
)
def test_an_error_names_the_fix(make, says):
    with pytest.raises(InvalidSpec, match=re.escape(says)):
        make()


@pytest.mark.parametrize("row", [r for r in CONFIRMED if int(r["chips"]) <= 32], ids=row_id)
def test_hosts_divide_the_chips_between_them(row):
    tpu = slice_of(row)
    owners = {chip: host for host in range(tpu.hosts) for chip in chips_of_host(tpu, host)}
    assert owners == {c: host_of(tpu, c) for c in itertools.product(*map(range, tpu.shape))}


def test_hosts_are_numbered_with_x_fastest():
    assert chips_of_host(Slice("v6e", "4x4"), 1) == [(2, 0), (3, 0), (2, 1), (3, 1)]
    assert host_of(Slice("v5p", "4x4x4"), (0, 2, 1)) == 6


def test_wraparound():
    assert wraparound(Slice("v6e", "8x16")) == (False, True)
    assert wraparound(Slice("v3", "16x16")) == (False, False)
    assert wraparound(Slice("v5p", "2x4x4")) == (False, False, False)
    assert wraparound(Slice("v5p", "4x4x8")) == (True, True, True)


def test_what_gke_leaves_to_pods():
    assert allocatable_cpu(4) == Fraction("3.92")
    assert allocatable_cpu(16) == Fraction("15.89")
    assert allocatable_memory(64 * GIB) == pytest.approx((64 - 5.48) * GIB - 100 * MIB, abs=1)
    assert allocatable_memory(228 * GIB) == pytest.approx((228 - 11.32) * GIB - 100 * MIB, abs=1)


@pytest.mark.parametrize(
    ("name", "generation", "topology", "chips"),
    [
        ("v3-32", "v3", "4x4", 16),
        ("v4-8", "v4", "2x2x1", 4),
        ("v5litepod-16", "v5e", "4x4", 16),
        ("v5e-8", "v5e", "2x4", 8),
        ("v5p-128", "v5p", "4x4x4", 64),
        ("v6e-16", "v6e", "4x4", 16),
        ("v6e 4x8", "v6e", "4x8", 32),
        ("tpu7x-16", "tpu7x", "2x2x2", 8),
    ],
)
def test_the_constructor_takes_an_accelerator_type(name, generation, topology, chips):
    assert Slice(name) == Slice(generation, topology)
    assert Slice(name).chips == chips


def test_an_accelerator_type_takes_a_machine_type_and_needs_a_size():
    assert Slice("v6e-8", machine_type="ct6e-standard-4t").hosts == 2
    with pytest.raises(InvalidSpec, match="like v6e-16"):
        Slice("v6e")
    with pytest.raises(InvalidSpec, match=r"nearest are .*v6e-16"):
        Slice("v6e-17")
