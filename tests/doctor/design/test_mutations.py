"""Whatever a manifest holds, checking and repairing it give findings and never a traceback."""

import copy

import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st

import kuberay_nb as kn
from tests.doctor.design.scenarios import SCENARIOS
from tests.support.seeding import seeded

REMOVED = object()
ODD_VALUES = [
    *(REMOVED, None, True, 0, -1, 1.5, 10**400, float("inf"), float("nan"), b"x"),
    *("", " ", "'", "$", "²", "\0", "9" * 5000, "1e99", "4x0", "{", "'{\"TPU\": []}'", "- a"),
    *([], [None], [[]], ["a"], [{}], {}, {1: 2}, {None: {}}, {"": ""}, {"name": ["a"]}),
]
ODD_KEYS = [None, 1, True, "", "a/b", "name", "spec", "template", "resources", "limits"]


def slots(value):
    """Every container in a manifest, with each of its keys."""
    keys = range(len(value)) if isinstance(value, list) else value if type(value) is dict else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


@st.composite
def mutants(draw):
    manifest = draw(st.sampled_from(SCENARIOS)).manifest
    for _ in range(draw(st.integers(1, 3))):
        found = list(slots(manifest))
        holder, key = found[draw(st.integers(0, len(found) - 1))]
        value = draw(st.sampled_from(ODD_VALUES))
        if value is REMOVED:
            del holder[key]
        elif isinstance(holder, dict) and draw(st.integers(0, 3)) == 0:
            holder[draw(st.sampled_from(ODD_KEYS))] = holder.pop(key)
        else:
            holder[key] = copy.deepcopy(value)
    return manifest


@pytest.mark.slow
@seeded(200, phases=[Phase.generate])
@given(mutants())
def test_a_mutant_is_checked_and_repaired(manifest):
    spec = kn.ClusterSpec._view(manifest)
    for finding in kn.check(spec):
        assert finding.message and finding.fix
    repair = kn.repair(spec)
    assert not repair.diff or repair.spec != spec
