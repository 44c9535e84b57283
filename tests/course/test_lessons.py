"""Every notebook in notebooks/ is a lesson. test_without_sandbox.py runs those with no cluster."""

import importlib.util

import pytest

from kuberay_nb._cli.lab import copy_notebooks
from tests.course import runner

IN_SANDBOX = [name for name in runner.LESSONS if runner.needs_sandbox(runner.read(name))]
KINDS = "rayclusters,rayjobs,rayservices"


@pytest.mark.parametrize("name", IN_SANDBOX)
@pytest.mark.slow
def test_it_runs_in_the_sandbox_and_cleans_up(name, kubectl, tmp_path):
    def running():
        return set(kubectl("get", KINDS, "-n", "default", "-o", "name").split())

    if "import jax" in str(runner.read(name)) and not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed")
    copy_notebooks(tmp_path)
    before = running()
    try:
        done = runner.run(runner.read(name), tmp_path)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        assert running() <= before
    finally:
        if left := running() - before:
            kubectl("delete", *left, "-n", "default", "--ignore-not-found")


@pytest.mark.parametrize("name", runner.LESSONS)
def test_it_is_committed_without_outputs_or_widget_state(name):
    notebook = runner.read(name)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("name", runner.LESSONS)
def test_each_exercise_has_a_check_and_a_solution(name):
    steps = ["exercise", "check", "solution"]
    cells = runner.read(name).cells
    found = [step for cell in cells for step in steps if runner.tagged(cell, step)]
    assert found
    assert found == steps * (len(found) // 3)
