"""Each lesson, on a sandbox in which all lessons and drills have left all that they can.

Beside those stands a student's own cluster. A lesson may touch only what it left itself.
"""

import contextlib
import importlib.util
import json

import pytest

import kuberay_nb as kn
from kuberay_nb import course
from kuberay_nb._cli.lab import copy_notebooks
from kuberay_nb._sandbox.kubelet.ray_nodes import _MAX_RAY_PODS
from kuberay_nb.course._namespace import NAMESPACE, DrillNamespace
from tests.course import leftovers
from tests.course.runner import LESSONS, Kernel
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LAUNCHING = {lesson.number: lesson for lesson in LESSONS if lesson.needs_sandbox}
if not importlib.util.find_spec("jax"):
    del LAUNCHING[10]
# A used cluster would spoil these two: 3 counts all that it spilled, and 5 needs its slice free.
RESTARTED = {3, 5}
LABEL = "kuberay-nb/lesson"
KINDS = "rayclusters,rayjobs,rayservices"


@pytest.fixture(scope="module")
def listed(kubectl):
    """Lists objects of the lessons' and the drills' namespaces."""

    def items(kinds, selector=""):
        found = json.loads(kubectl("get", kinds, "-A", "-l", selector, "-ojson"))["items"]
        return [each for each in found if each["metadata"]["namespace"] in ("default", NAMESPACE)]

    return items


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy_notebooks(path := tmp_path_factory.mktemp("lessons"))
    return path


@pytest.fixture(scope="module")
def left_open(listed, folder):
    """The kernel in which every lesson was begun, and never ended."""
    # It takes CPUs that lesson 4's solution needs.
    mine = kn.ClusterSpec("train", head=kn.Head(cpu=4), image=leftovers.NO_RAY)
    with contextlib.ExitStack() as stack:
        k8s, drills = stack.enter_context(kn.connect(sandbox=True)), DrillNamespace()
        stack.enter_context(drills.k8s)
        stack.callback(drills.remove)
        stack.callback(k8s.launch(mine).delete)
        stack.callback(lambda: course.clean_up(*names(listed(KINDS, LABEL))))
        leftovers.leave_every_drill(drills)
        kernel = stack.enter_context(Kernel(folder))
        kernel.execute("from tests.course import leftovers\nleftovers.launch_without_ray()")
        for lesson in LAUNCHING.values():
            kernel.run(lesson, lesson.until_launched)
        for lesson in LESSONS:
            if not lesson.needs_sandbox:
                kernel.run(lesson, lesson.until_clean_up)
        yield kernel


def names(items):
    return [each["metadata"]["name"] for each in items if "ownerReferences" not in each["metadata"]]


def placed_pods(listed, clusters):
    """The uids of these clusters' Pods that have a node, once the scheduler has seen them all."""
    wanted = sum(
        1 + sum(group.pods for group in kn.ClusterSpec.from_manifest(cluster).workers)
        for cluster in clusters
    )
    selector = f"ray.io/cluster in ({','.join(each['metadata']['name'] for each in clusters)})"

    def judged():
        pods = [pod for pod in listed("pods", selector) if pod["status"].get("conditions")]
        return pods if len(pods) == wanted else None

    return {pod["metadata"]["uid"] for pod in eventually(judged) if "nodeName" in pod["spec"]}


@pytest.mark.usefixtures("left_open")
def test_the_sandbox_would_run_ray_in_all_that_is_left(listed):
    clusters = listed("rayclusters")
    lessons = {each["metadata"].get("labels", {}).get(LABEL) for each in clusters} - {None}
    assert lessons == set(map(str, LAUNCHING))
    of_the_course = [each for each in clusters if each["metadata"]["name"] != "train"]
    assert len(placed_pods(listed, of_the_course)) <= _MAX_RAY_PODS


@pytest.mark.parametrize("lesson", LAUNCHING.values(), ids=str)
def test_it_runs_twice_in_a_row_and_harms_nothing_else(lesson, left_open, listed, folder, request):
    request.addfinalizer(lambda: left_open.run(lesson, lesson.until_launched))
    own, others = f"{LABEL}={lesson.number}", f"{LABEL}!={lesson.number}"
    before = placed_pods(listed, listed("rayclusters", others))
    with contextlib.ExitStack() as session:
        kernel = session.enter_context(Kernel(folder))
        left = names(listed(KINDS, own))
        shown = kernel.run(lesson, lesson.until_clean_up)
        assert left and all(f" {name}, which an earlier run" in shown for name in left)
        assert listed(KINDS, own)
        if lesson.number in RESTARTED:
            session.close()
            kernel = session.enter_context(Kernel(folder))

        assert f"an earlier run of lesson {lesson.number} left" in kernel.run(lesson)
        assert not listed(KINDS, own)
        kernel.try_exercises(lesson)
    assert placed_pods(listed, listed("rayclusters", others)) >= before
