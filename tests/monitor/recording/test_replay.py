import random
import sqlite3
from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pytest

import kuberay_nb as kn
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.records import Sample
from kuberay_nb._monitor.history import EARLIER_PODS
from kuberay_nb._monitor.recording.tables import FAN, cover
from tests.monitor.recording.story import BLANK, HEAD, START, event, record, step, worker


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a run #1?.sqlite"


def test_every_tick_replays_as_it_was_in_any_order(file):
    rng, states = random.Random(0), []
    for number in range(250):
        hosts = rng.sample(range(6), rng.randrange(6))
        pods = [worker(n, restarts=rng.randrange(2), ip=rng.choice([None, "a"])) for n in hosts]
        missing = rng.choice([{}, {"tpu": "No readings."}])
        store = rng.choice([None, 0, rng.randrange(2**40)])
        states.append(step(number, pods=(HEAD, *pods), store=store, missing=missing))
    recording = kn.replay(record(file, states, every_reading=True))
    assert sqlite3.connect(file).execute("SELECT sum(is_key) FROM ticks").fetchone()[0] in range(
        2, 20
    )
    for state in [*rng.sample(states, 25), *states[90:130]]:
        replayed = recording._state_at(state.time)
        assert replace(replayed, history={}) == replace(state, history={})
        assert replayed.history[HEAD.name][-1] == state.history[HEAD.name][-1]


def test_a_restart_appends_and_shows_as_a_gap(file):
    record(file, map(step, range(3)))
    recording = kn.replay(record(file, map(step, range(5, 8))))
    assert recording._gaps == [(START + 4, START + 10)]
    inside = recording.at(START + 7)
    assert inside.spill()["spilled_total_bytes"].isna().all()
    assert inside.tpu()["missing"].str.contains("Nothing was recorded").all()
    assert set(recording.at(START + 4).spill()["spilled_total_bytes"]) == {2000}
    head = recording.history().query("pod == 'run-head'")
    assert list(head["spilled_total_bytes"]) == [0, 1000, 2000, 5000, 6000, 7000]
    assert list(head["after_gap"]) == [False, False, False, True, False, False]


def test_a_quiet_cluster_is_no_gap_but_a_sleeping_laptop_is(file):
    times = [*range(120), 4000]
    recording = kn.replay(record(file, [replace(step(0), time=START + each) for each in times]))
    assert recording._gaps == [(START + 115, START + 4000)]
    assert sqlite3.connect(file).execute("SELECT count(changes) FROM ticks").fetchone() == (1,)


def test_a_clock_set_back_keeps_the_order(file):
    recording = kn.replay(record(file, map(step, [10, 11, 3, 4])))
    assert len(recording._times) == 4
    assert set(recording.spill()["spilled_total_bytes"]) == {4000}


def test_a_long_history_is_short_and_keeps_its_peak_and_nothing_later(file):
    states = [step(n, pods=(HEAD,), store=999 if n == 77 else 1) for n in range(900)]
    recording = kn.replay(record(file, states, every_reading=True))
    samples = recording._state_at(START + 2 * 850).history[HEAD.name]
    assert len(samples) < 300
    assert [each.store_used_bytes for each in samples].count(999) == 1
    assert samples[-1].time == START + 2 * 850
    assert recording.at(START + 2 * 76).history()["store_used_bytes"].max() == 1
    assert len(recording.history()) == 900


@pytest.mark.parametrize("rounds", [0, 1, 64, 65, 513, 20_160])
def test_the_rows_of_a_history_span_each_round_once(rounds):
    rows = cover(rounds, detail=32)
    spanned = [n for level, at in rows for n in range(at * FAN**level, (at + 1) * FAN**level)]
    assert spanned == list(range(rounds))
    assert len(rows) < 200


def test_a_large_cluster_is_written_less_often_and_keeps_the_peaks_between(file):
    pods, past, states = tuple(map(worker, range(200))), (), []
    for number in range(13):
        past += (Sample(time=START + 2 * number, store_used_bytes=999 if number == 1 else 1),)
        states.append(replace(step(number, pods=pods), history={"run-tpu-0": past}))
    assert list(kn.replay(record(file, states)).history()["store_used_bytes"]) == [1, 999, 1]


def test_events_outlive_kubernetes_and_a_repeat_is_one_row(file):
    first, again = event("a", "Low on disk"), event("a", "Low on disk", time=START + 2, count=2)
    record(file, [step(0, events=(first,)), step(1, events=(again,))])
    recording = kn.replay(record(file, [step(2, events=(again,)), step(3)]))
    assert list(recording.events()["count"]) == [2]
    assert list(recording.at(recording.start).events()["count"]) == [1]


def test_at_takes_the_times_that_people_have(file):
    recording = kn.replay(
        record(file, [replace(step(n), time=START + 2 * n + 1 / 3) for n in range(5)])
    )
    moment = recording.start + timedelta(seconds=4)
    local = moment.astimezone().replace(tzinfo=None)
    forms = [moment, moment.isoformat(), moment.timestamp(), pd.Timestamp(moment), local]
    for time in [*forms, pd.Timestamp(local), str(local), timedelta(seconds=4)]:
        assert set(recording.at(time).spill()["spilled_total_bytes"]) == {2000}
    assert recording.at(recording.end).spill().equals(recording.spill())
    for time in [4, timedelta(days=1), recording.start - timedelta(seconds=1)]:
        with pytest.raises(kn.InvalidSpec, match="outside the recording"):
            recording.at(time)
    for time in ["noon", None, float("nan"), pd.NaT]:
        with pytest.raises(kn.InvalidSpec, match="time must be"):
            recording.at(time)


def test_no_credential_is_stored(file):
    text = "failed: HF_TOKEN=hunter2"
    finding = Finding(code="c", severity="error", object="o", field="", message=text, fix=text)
    told = {"events": (event("a", text),), "findings": (finding,), "missing": {"spill": text}}
    record(file, [step(0, pods=(worker(0, message=text, note=text),), **told)])
    replayed = repr(kn.replay(file)._state_at(START))
    assert replayed.count("HF_TOKEN=<hidden>") == 6
    assert "hunter2" not in replayed + file.read_bytes().decode("latin-1")


def test_a_recording_draws_itself_and_markup_stays_text(file, tmp_path):
    markup = "<script>alert(1)</script>"
    pods = (HEAD, worker(0, node=markup, group=markup, message=markup, ready=False))
    states = [step(n, pods=pods, events=(event("a", markup),)) for n in range(3)]
    recording = kn.replay(record(file, states))
    recording._logs_to_report = lambda state: {"run-head": f"logged {markup}"}
    page = recording.report(tmp_path / "report.html").read_text()
    assert "logged &lt;script&gt;" in page
    for html in (page, recording._repr_html_()):
        assert "<script" not in html
        assert "&lt;script&gt;alert(1)" in html
    assert "kw.Dashboard(recording)" in recording._repr_html_()
    assert any(len(trace.x or ()) == 3 for trace in recording.figure().data)


def test_a_recording_gives_the_insights_of_its_moment(file):
    idle = (HEAD, worker(0), worker(1))
    states = [step(number, pods=idle) for number in range(0, 450, 5)]
    sample = {"tensorcore_pct": 0.0, "chip_tensorcore_pct": (0.0, 0.0), "spilled_total_bytes": 0}
    states = [
        replace(each, history={pod.name: (Sample(time=each.time, **sample),) for pod in idle[1:]})
        for each in states
    ]
    recording = kn.replay(record(file, states))
    assert "idle" in str(recording.insights())
    assert recording.at(timedelta(seconds=30)).insights() == []


def test_a_report_replaces_only_a_report(file, tmp_path):
    recording = kn.replay(record(file, [step(0)]))
    assert recording.report(tmp_path / "r.html") == recording.report(tmp_path / "r.html")
    with pytest.raises(kn.Conflict, match="not a report"):
        recording.report(file)
    with pytest.raises(kn.InvalidSpec, match="must name a file"):
        recording.report(tmp_path)


@pytest.mark.parametrize("phase", ["deleted", "suspended"])
def test_the_run_shows_though_the_cluster_has_ended(file, tmp_path, phase):
    pods = (HEAD, *map(worker, range(20)))
    states = [step(number, pods=pods) for number in range(10)]
    going = replace(step(10, pods=pods[:3]), phase=phase)
    gone = replace(BLANK, phase=phase, time=START + 30, events=(event("a", "The last word"),))
    recording = kn.replay(record(file, [*states, going, gone], every_reading=True))
    for page in recording.report(tmp_path / "r.html").read_text(), recording._repr_html_():
        assert f'data-total-spilled-bytes="{9000 * len(pods)}"' in page
        assert f'data-phase="{phase}"' in page
        assert f"was {phase}" in page
        assert "The last word" in page
    assert {"head", "tpu › slice 0"} <= {trace.name for trace in recording.figure().data}
    assert set(recording.history()["group"]) == {"head", "tpu"}
    assert recording.pods().empty
    assert recording.insights() == []


def test_the_pods_show_of_a_deleted_cluster_that_never_ran(file):
    stuck = replace(BLANK, phase="starting", pods=(worker(0, status="Pending", ready=False),))
    gone = replace(BLANK, phase="deleted", time=START + 9)
    assert "Pending" in kn.replay(record(file, [stuck, gone]))._repr_html_()


def test_the_sum_of_earlier_pods_is_not_recorded_beside_them(file):
    state = step(1)
    state = replace(state, history={**state.history, EARLIER_PODS: state.history[HEAD.name]})
    assert EARLIER_PODS not in set(kn.replay(record(file, [state])).history()["pod"])
