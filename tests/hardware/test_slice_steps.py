import pytest

from kuberay_nb._hardware.slices import Slice, counterpart, legal_slices, step
from kuberay_nb._hardware.tpus import GENERATIONS


@pytest.mark.parametrize(
    ("start", "axis", "direction", "end"),
    [
        ("v6e 4x4", 1, 1, "4x8"),
        ("v6e 4x4", 0, 1, "8x8"),
        ("v6e 4x4", 0, -1, "2x4"),
        ("v6e 4x4", 1, -1, "2x2"),
        ("v6e 1x1", 0, -1, None),
        ("v6e 8x16", 1, 1, None),
        ("v5p 2x2x1", 2, 1, "2x2x2"),
        ("v5p 2x2x1", 1, 1, "2x4x4"),
        ("v5p 2x2x4", 2, 1, "4x4x8"),
        ("v5p 8x8x8", 2, -1, "4x4x4"),
        ("v5p 4x4x32", 2, -1, "4x4x24"),
        ("v5p 16x16x24", 2, 1, None),
        ("tpu7x 8x16x16", 0, 1, None),
    ],
)
def test_a_step_moves_other_axes_only_as_the_rules_demand(start, axis, direction, end):
    target = step(Slice.parse(start), axis, direction)
    assert (target and target.topology) == end


@pytest.mark.parametrize("generation", GENERATIONS)
def test_steps_reach_every_legal_shape_and_no_other(generation):
    legal = legal_slices(generation)
    reached = [legal[0]]
    for tpu in reached:
        targets = {step(tpu, axis, way) for axis in range(len(tpu.shape)) for way in (-1, 1)}
        reached += targets - {None, *reached}
    assert {tpu.shape for tpu in reached} == {tpu.shape for tpu in legal}


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (Slice("v6e", "4x4"), Slice("v5p", "2x2x4")),
        (Slice("v5p", "16x16x24"), Slice("v6e", "16x16")),
        (Slice("v5p", "4x4x16"), Slice("v4", "4x4x16")),
        (Slice("v5p", "2x2x2"), Slice("v6e", "2x4")),
        (
            Slice("v6e", "2x4", machine_type="ct6e-standard-4t"),
            Slice("v5e", "2x4", machine_type="ct5lp-hightpu-4t"),
        ),
    ],
)
def test_another_generation_keeps_the_size_shape_and_hosts_where_it_can(start, end):
    assert counterpart(start, end.generation) == end
