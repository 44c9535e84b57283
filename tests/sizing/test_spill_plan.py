import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB, MIB, TIB
from kuberay_nb._sizing.spill import LOGS_AND_ENVS_BYTES, PATTERNS, plan_spill
from kuberay_nb._spec.spill_volume import SpillVolume
from tests.support.seeding import seeded

# Ray with four I/O workers, in MiB: pattern, Pods, store, block, data, the fullest Pod's peak.
MEASURED = [
    ("hold", 1, 100, 16, 960, 944),
    ("hold", 2, 200, 16, 1280, 640),
    ("hold", 3, 150, 32, 960, 384),
    ("shuffle", 1, 100, 32, 512, 998),
    ("shuffle", 2, 300, 32, 1024, 1033),
    ("shuffle", 4, 100, 32, 640, 384),
    ("shuffle-keep", 2, 200, 16, 640, 1104),
    ("shuffle-keep", 4, 100, 32, 640, 512),
    ("stream", 1, 100, 32, 2560, 645),
]


@pytest.mark.parametrize(("pattern", "pods", "store", "block", "data", "peak"), MEASURED)
def test_a_plan_covers_a_measured_run_without_doubling_it(pattern, pods, store, block, data, peak):
    plan = plan_spill(
        data * MIB, pattern=pattern, pods=pods, object_store=store * MIB, block=block * MIB
    )
    assert peak * MIB < 0.95 * plan.bytes_per_pod < 2 * peak * MIB


def test_the_terms_of_a_plan():
    plan = plan_spill("2 TiB", pattern="Shuffle", pods=4, object_store="60Gi")
    assert (plan.live_bytes_per_pod, plan.margin_bytes, plan.skew_bytes) == (TIB, 512 * GIB, 0)
    assert plan.bytes_per_pod == pytest.approx((1536 + 60) * GIB / 0.95, abs=1)
    assert plan.volume == SpillVolume("1691Gi")
    assert not plan.on_head


def test_more_pods_do_not_shrink_the_commonest_key():
    plan = plan_spill("1000Gi", pattern="shuffle", pods=900, object_store="1Gi", skew=0.1)
    assert (plan.live_bytes_per_pod, plan.skew_bytes) == (2 * GIB, 300 * GIB)


def test_what_the_driver_puts_is_all_on_the_head():
    plan = plan_spill("100Gi", pattern="driver", pods=8, object_store="2Gi")
    assert (plan.on_head, plan.pods, plan.live_bytes_per_pod) == (True, 1, 100 * GIB)
    assert "on the head" in repr(plan)


@seeded(100)
@given(
    data=st.integers(MIB, 100 * TIB),
    pattern=st.sampled_from([*PATTERNS]),
    pods=st.integers(1, 8),
    skew=st.floats(0, 0.9),
)
def test_full_logs_stay_below_the_line_and_harder_work_needs_no_less(data, pattern, pods, skew):
    def plan(**changes):
        given = {"pattern": pattern, "pods": pods, "object_store": "1Gi", "skew": skew}
        return plan_spill(data, **{**given, **changes})

    spilled = plan().bytes_per_pod
    assert 0.95 * (spilled - 1) + LOGS_AND_ENVS_BYTES <= 0.95 * plan().volume.size_bytes
    assert plan(skew=skew + 0.1).bytes_per_pod >= spilled >= plan(pods=pods + 1).bytes_per_pod


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"pattern": "shufle"}, "Did you mean 'shuffle'"),
        ({"pods": 0}, "from 1"),
        ({"pods": 2.5}, "whole number"),
        ({"object_store": 60}, "'60Gi'"),
        ({"object_store": "60m"}, "ambiguous"),
        ({"skew": 30}, "write 0.3"),
        ({"skew": "30%"}, "write 0.3"),
        ({"skew": float("nan")}, "from 0 to 1"),
    ],
)
def test_a_bad_plan_names_the_fix(changes, says):
    with pytest.raises(InvalidSpec, match=says):
        plan_spill("1Ti", **{"pattern": "hold", "pods": 1, "object_store": "1Gi", **changes})


def test_equal_sizes_make_equal_volumes():
    assert SpillVolume("1.5 TiB", kind="emptydir") == SpillVolume("1536Gi", kind="emptyDir")
    assert SpillVolume("200 GB").size == "200G"
    assert SpillVolume(claim="scratch").kind == "claim"


@pytest.mark.parametrize(
    ("size", "options", "says"),
    [
        (None, {}, "needs a size"),
        (200, {}, "'200Gi'"),
        ("1Gi", {"kind": "claim"}, "go together"),
        ("1Gi", {"kind": "emptyDir", "claim": "c"}, "go together"),
        ("1Gi", {"kind": "emptyDir", "storage_class": "fast"}, "no storage class"),
        ("1Gi", {"kind": "pvc"}, "ephemeral, emptyDir, claim"),
    ],
)
def test_a_bad_volume_names_the_fix(size, options, says):
    with pytest.raises(InvalidSpec, match=says):
        SpillVolume(size, **options)
