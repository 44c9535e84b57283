import pytest

from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.wording import duration
from kuberay_nb._sizing.spill import PATTERNS, plan_spill
from kuberay_nb._views.spill_design import spill_design
from tests.views.page import having, text


def widths(figure):
    volume = having(figure, "class", "krn-tank")[1]
    return [float(part.get("style")[len("width:") : -1]) for part in volume.findall("span")]


def test_the_plan_shows_its_arithmetic_and_the_pods_memory():
    plan = plan_spill("2Ti", pattern="shuffle", pods=4, object_store="60Gi")
    words = text(spill_design(plan, memory_bytes=200 * GIB))
    assert "2 × 2 TiB ÷ 4 Pods1 TiB" in words
    assert "Heap140 GiBObject store60 GiB" in words
    assert "95% line" in words


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("data", ["10Mi", "3Gi", "2Ti"])
@pytest.mark.parametrize("skew", [0, 0.3, 1])
def test_the_parts_of_a_volume_stay_below_the_line(pattern, data, skew):
    plan = plan_spill(data, pattern=pattern, pods=3, object_store="1Gi", skew=skew)
    assert 85 < sum(widths(spill_design(plan))) < 95.03


def test_room_for_logs_does_not_hide_a_small_plan():
    figure = spill_design(plan_spill("1.5Gi", pattern="hold", pods=4, object_store="100Mi"))
    assert widths(figure)[0] > 30
    assert having(figure, "class", "krn-reserve krn-shortened")


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.2, "1 s"), (89, "89 s"), (600, "10 min"), (9000, "2.5 h")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words
