"""The shipped efficiencies and the manual's figures, against a fresh fit to the published runs."""

import dataclasses

import pytest

pytest.importorskip("scipy")

import kuberay_nb as kn
from benchmarks.speed import report, runs
from benchmarks.speed.fit import Study
from kuberay_nb._sizing.models import find_model


@pytest.fixture(scope="module")
def study():
    return Study(runs.training_runs())


def test_the_efficiencies_tables_and_plot_are_what_the_command_writes(study):
    for path, text in report.files(study).items():
        assert path.read_text(encoding="utf-8") == text, "Run python -m benchmarks.speed"


def test_what_is_scored_is_the_public_call(study):
    called = [run.estimate().step_seconds for run in study.runs]
    assert called == pytest.approx(list(study.predict(study.fit())))


def test_a_familys_own_times_do_not_move_its_predictions(study):
    slowed = Study(
        [
            dataclasses.replace(run, seconds=run.seconds * (2 if run.family == "DeepSeek" else 1))
            for run in study.runs
        ]
    )
    own = study.families == "DeepSeek"
    assert list(slowed.held_out()[own]) == list(study.held_out()[own])
    assert slowed.fit() != study.fit()


def test_the_range_holds_eight_in_ten_out_of_sample(study):
    assert study.in_range().mean() >= 0.8


@pytest.mark.parametrize("row", [r for r in runs.rows() if r["id"].startswith("vllm-v6e")])
def test_no_server_beats_its_roofline(row):
    estimate = kn.estimate(
        runs.config(row),
        kn.Slice(row["generation"], row["topology"]),
        task="serve",
        batch=int(row["concurrency"]),
        sequence_length=int(row["input_len"]),
    )
    assert estimate.low_seconds < float(row["step_seconds"])


def test_each_config_has_about_the_published_parameters(study):
    published = {row["id"]: float(row["parameters"] or 0) for row in runs.rows()}
    for run in study.runs:
        assert find_model(run.config).parameters == pytest.approx(published[run.name], rel=0.11)
