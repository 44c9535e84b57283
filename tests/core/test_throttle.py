from types import SimpleNamespace

import pytest

from kuberay_nb._core import timing
from kuberay_nb._core.timing import Throttle


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(("work", "wait"), [(0, 2), (1, 10), (100, 60)])
def test_the_wait_is_a_multiple_of_the_work_within_its_bounds(clock, work, wait):
    throttle = Throttle(10, least=2, most=60)
    assert throttle.is_due
    with throttle.timed():
        clock.now += work
    assert (throttle.remaining, throttle.is_due) == (wait, False)
    clock.now += wait
    assert throttle.is_due


def test_work_that_fails_is_throttled_too_until_a_reset(clock):
    throttle = Throttle(3)
    with pytest.raises(OSError, match="busy"), throttle.timed():
        clock.now += 1
        raise OSError("busy")
    assert throttle.remaining == 3
    throttle.reset()
    assert throttle.is_due
