"""The lessons that launch something, on one sandbox, which none of them finds empty.

Each starts amid what the one before left up, beside two clusters that are not its to delete.
"""

import contextlib
import importlib.util
import json

import pytest

import kuberay_nb as kn
from kuberay_nb import course
from kuberay_nb._cli.lab import copy_notebooks
from tests.course.runner import LESSONS, Kernel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

BY_NUMBER = {lesson.number: lesson for lesson in LESSONS if lesson.needs_sandbox}
if not importlib.util.find_spec("jax"):
    del BY_NUMBER[10]
# A used cluster would spoil these two: 3 counts all that it spilled, and 5 needs its slice free.
RESTARTED = {3, 5}


@pytest.fixture(scope="module")
def running(kubectl):
    """Lists what the lessons have up. It fails if either of the two other clusters has gone."""

    def names():
        kinds = "rayclusters,rayjobs,rayservices"
        items = json.loads(kubectl("get", kinds, "-n", "default", "-ojson"))["items"]
        return {each["metadata"]["name"] for each in items}

    def of_lessons():
        now = names()
        assert now >= others
        return now - others

    # They take CPUs that lesson 4's solution needs, and with this image they start no Ray.
    mine = kn.ClusterSpec("train", head=kn.Head(cpu=4), image="registry.invalid/ray:2.61.0")
    classmates = mine.replace(name="theirs", labels={"kuberay-nb/lesson": "3"})
    with kn.connect(sandbox=True) as k8s, contextlib.ExitStack() as stack:
        for spec in (mine, classmates):
            stack.callback(k8s.launch(spec, check=False).delete)
        stack.callback(course.clean_up, k8s)
        kubectl("annotate", "--overwrite", "raycluster/theirs", "kuberay-nb/owner=another-student")
        others = names()
        yield of_lessons


@pytest.fixture
def folder(tmp_path):
    copy_notebooks(tmp_path)
    return tmp_path


@pytest.mark.parametrize("lesson", BY_NUMBER.values(), ids=str)
def test_it_runs_twice_in_a_row_and_leaves_nothing(lesson, running, folder):
    with contextlib.ExitStack() as session:
        kernel = session.enter_context(Kernel(folder))
        kernel.run(lesson, lesson.until_clean_up)
        assert running()
        if lesson.number in RESTARTED:
            session.close()
            kernel = session.enter_context(Kernel(folder))

        assert f"which lesson {lesson.number} left running" in kernel.run(lesson)
        assert not running()
        kernel.try_exercises(lesson)

        # The student begins it once more, and goes on to the next lesson half-way.
        kernel.run(lesson, lesson.until_launched)
        assert running()


def test_a_lesson_runs_with_every_lessons_cluster_left_up(running, folder):
    with Kernel(folder) as kernel:
        kernel.run(BY_NUMBER[4], BY_NUMBER[4].code[:1])
        kernel.execute("course.clean_up = lambda k8s: None")
        for lesson in BY_NUMBER.values():
            kernel.run(lesson, lesson.until_launched)
    left = {name for name in running() if not name.startswith("lesson-7-")}
    assert len(left) == len(BY_NUMBER) + 2  # lessons 4 and 5 have two each

    with Kernel(folder) as kernel:
        shown = kernel.run(BY_NUMBER[5])
    assert all(f" {name}, which lesson" in shown for name in left)
    assert not running()
