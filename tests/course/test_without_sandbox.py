"""What must work where the sandbox cannot run. Such a machine is imitated, on this platform."""

import subprocess
import sys
from pathlib import Path

import pytest

from kuberay_nb import course
from scripts.incident import record
from tests.course import runner

LESSONS = [lesson for lesson in runner.LESSONS if not lesson.needs_sandbox]
BARE = f"import runpy, sys\nrunpy.run_path({str(Path(__file__).with_name('bare_machine.py'))!r})\n"

# The Studio names the sandbox among the places to connect to, which takes only its path.
NO_SANDBOX = """
import pkgutil, kuberay_nb._sandbox
for module in pkgutil.iter_modules(kuberay_nb._sandbox.__path__):
    if module.name != "home":
        sys.modules[f"kuberay_nb._sandbox.{module.name}"] = None
"""
# IPython carries on after a start-up file that fails.
STILL_BARE = """
import pytest
for module in ("ray", "fcntl", "kuberay_nb._sandbox.lifecycle"):
    with pytest.raises(ImportError):
        exec(f"import {module}")
"""


def test_the_design_doctor_and_replay_lessons_need_no_sandbox():
    assert {2, 6, 8, 9} <= {lesson.number for lesson in LESSONS}


@pytest.mark.parametrize("lesson", LESSONS, ids=str)
@pytest.mark.slow
def test_the_lesson_runs_twice_in_a_row_and_leaves_no_file(lesson, tmp_path):
    startup = tmp_path / "ipython/profile_default/startup"
    startup.mkdir(parents=True)
    (startup / "bare.py").write_text(BARE + NO_SANDBOX)
    env = {"IPYTHONDIR": str(tmp_path / "ipython"), "KUBERAY_NB_HOME": str(tmp_path / "home")}
    with runner.Kernel(tmp_path, **env) as kernel:
        kernel.run(lesson)
        kernel.try_exercises(lesson)
        kernel.run(lesson)
        kernel.execute(STILL_BARE)
    # Without fcntl, the hidden lock of a written file stays.
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["ipython"]


def test_every_public_name_and_the_commands_load():
    code = """
from kuberay_nb import *
from kuberay_nb.cloud import *
from kuberay_nb.course import *
from kuberay_widgets import *
sys.argv = ["kuberay-nb", "lab", "--help"]
runpy.run_module("kuberay_nb", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", BARE + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "usage: kuberay-nb lab" in done.stdout


def test_the_recording_is_small_and_tells_its_story():
    assert course.incident().stat().st_size < 300_000
    assert not list(record.flaws_of_story(course.incident()))


def test_the_recording_holds_no_path_or_credential():
    text = record.text_of(course.incident())
    assert "Evicted" in text and "spilled_total_bytes" in text
    assert not [word for word in ("/home/", "/root", "/Users/", "/tmp/", "Bearer") if word in text]
