from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import (
    GIB,
    MIB,
    TIB,
    format_bytes,
    parse_quantity,
    parse_size,
    quantity_or_none,
    to_quantity,
)
from tests.support.seeding import seeded


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("200m", Fraction(1, 5)),
        ("1.5Gi", 1536 * MIB),
        ("40G", 40 * 10**9),
        ("1e3", 1000),
        ("1E", 10**18),
        (0.1, Fraction(1, 10)),
        (4, 4),
    ],
)
def test_a_quantity_is_read_exactly(text, expected):
    assert parse_quantity(text) == expected


@pytest.mark.parametrize("value", ["16GB", "16gi", "1K", "1 Gi", "", None, True, [], float("nan")])
def test_what_kubernetes_refuses_is_not_a_quantity(value):
    assert quantity_or_none(value) is None


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("200Gi", 200 * GIB),
        (" 200\u00a0gib ", 200 * GIB),
        ("200 GB", 200 * 10**9),
        ("1.5 TiB", 3 * TIB // 2),
        ("512 mb", 512 * 10**6),
        ("10 bytes", 10),
        (2e12, 2 * 10**12),
    ],
)
def test_a_size_reads_as_people_type_it(typed, expected):
    assert parse_size(typed) == expected


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("200m", "200Mi or 200M"),
        ("1,500G", "1500G or 1.500G"),
        ("-1Gi", "not a size"),
        (None, "not"),
    ],
)
def test_an_unclear_size_names_the_fix(typed, says):
    with pytest.raises(InvalidSpec, match=says):
        parse_size(typed)


@seeded(100)
@given(st.integers(0, 2**20), st.sampled_from([1, 1000, MIB, 10**9, TIB]))
def test_a_written_quantity_reads_back(count, unit):
    assert parse_quantity(to_quantity(count * unit)) == count * unit


def test_sizes_for_manifests_and_for_people():
    assert [to_quantity(n) for n in (0, 1536 * MIB, 40 * 10**9)] == ["0", "1536Mi", "40G"]
    assert [format_bytes(n) for n in (0, 1536 * MIB, 200 * GIB)] == ["0 B", "1.5 GiB", "200 GiB"]
