"""How often a cluster is listed for its findings, on a clock that the test moves."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from kuberay_nb._core import timing
from kuberay_nb._core.records import State
from kuberay_nb._monitor import monitor


@pytest.fixture
def diagnoses(monkeypatch):
    def run(*, seconds, **parts):
        clock, times = SimpleNamespace(now=0), []
        store = SimpleNamespace(resource={}, set_findings=lambda *found: None)
        for module in monitor, timing:
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 100 + clock.now))
        monkeypatch.setattr(monitor, "diagnose", lambda snapshot: [])
        monkeypatch.setattr(monitor, "outdated_in", lambda snapshot: [])
        subject = monitor.DiagnosisLoop(None, store)
        monkeypatch.setattr(monitor, "snapshot_of", lambda ref: times.append(clock.now))
        ready = State(name="a", namespace="b", context="c", time=0, phase="ready")
        store.state = replace(ready, **parts)
        for clock.now in range(seconds):
            subject.run_if_due()
        return times

    return run


@pytest.mark.parametrize("phase", ["ready", "suspended"])
def test_a_quiet_cluster_is_diagnosed_once(diagnoses, phase):
    assert diagnoses(seconds=1000, phase=phase) == [0]


def test_a_warning_about_the_design_is_not_checked_again(diagnoses):
    assert diagnoses(seconds=1000, findings=(SimpleNamespace(code="no-memory-limit"),)) == [0]


def test_a_finding_that_stays_is_checked_ever_less_often(diagnoses):
    finding = SimpleNamespace(code=min(monitor._MAY_PASS))
    assert diagnoses(seconds=300, findings=(finding,)) == [0, 31, 92, 213]
