"""What can be read off the lessons and the drills, with no kernel."""

import ast
import re

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb import course
from kuberay_nb.course._drills import _instructions
from kuberay_nb.course._scenarios import SCENARIOS
from tests.course.answers import ANSWERS
from tests.course.expectations import EXPECTATIONS, ON_SCREEN
from tests.course.runner import LESSONS
from tests.widgets.looking import parts
from tests.widgets.studio_driver import enter, press, sees

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=str)

TERMS = [
    *("Kubernetes", "KubeRay", "GKE", "kubectl", "API server", "kubelet", "scheduler", "operator"),
    *("node", "node pool", "Pod", "Pending", "manifest", "label", "selector", "taint"),
    *("toleration", "quota", "namespace", "volume", "event", "evicted", "autoscaler", "Spot"),
    *("control plane", "head", "worker", "host", "object store", "doctor", "finding", "preflight"),
    *("job", "actor", "container", "image", "generation", "weight", "token", "batch", "on-demand"),
    *("dashboard", "Studio"),
]
PATHS = {"all": LESSONS, "no sandbox": [each for each in LESSONS if not each.needs_sandbox]}


def prose(lessons):
    """The text that a student reads, in order, but for headings, links and code."""
    cells = [cell for lesson in lessons for cell in lesson.cells if cell.cell_type == "markdown"]
    text = "\n".join(cell.source for cell in cells)
    return re.sub(r"(?ms)^```.*?^```|^#[^\n]*|\[[^\]\n]*\]\([^)]*\)", "", text)


@pytest.mark.parametrize("path", PATHS)
def test_a_term_is_introduced_in_bold_where_it_is_first_used(path):
    text, early = prose(PATHS[path]), {}
    for term in TERMS:
        first = re.search(rf"(\*\*)?\b{term}s?\b(\*\*)?", text, re.I)
        if first and not all(first.groups()):
            early[term] = text[max(first.start() - 40, 0) : first.end() + 20]
    assert not early


@each_lesson
def test_it_is_committed_without_outputs_or_widget_state(lesson):
    assert "widgets" not in lesson.notebook.metadata
    assert not any(cell.outputs or cell.execution_count for cell in lesson.code)


@each_lesson
def test_a_student_sees_no_assert_and_no_open_check(lesson):
    assert not [cell.id for cell in lesson.cells if re.search(r"\bassert\b", cell.source)]
    assert all(cell.metadata.jupyter.source_hidden for cell in lesson.tagged("check"))


@each_lesson
def test_a_check_does_all_its_work_where_it_cannot_raise(lesson):
    for cell in lesson.tagged("check"):
        *helpers, call = ast.parse(cell.source).body
        assert all(isinstance(each, ast.FunctionDef) for each in helpers)
        assert ast.unparse(call.value.func) == "course.check"
        assert all(isinstance(a, ast.Lambda | ast.Name | ast.Constant) for a in call.value.args)


@each_lesson
def test_each_exercise_has_a_check_and_a_solution(lesson):
    steps = [lesson.cells.index(cell) for exercise in lesson.exercises for cell in exercise]
    assert steps
    assert steps == sorted(steps)
    assert all(each.source.count("```python") == 1 for each in lesson.tagged("solution"))


def test_the_answers_and_expectations_belong_to_cells_that_exist():
    exercises = {(each.number, cell.id) for each in LESSONS for cell in each.tagged("exercise")}
    assert ANSWERS.keys() == exercises
    cells = {(each.number, cell.id) for each in LESSONS for cell in each.code}
    assert {*EXPECTATIONS, *ON_SCREEN} <= cells
    assert {number for number, _ in EXPECTATIONS} == {each.number for each in LESSONS}


def test_what_is_looked_for_in_a_widget_is_what_the_text_names():
    for (number, _), named in ON_SCREEN.items():
        assert all(f"*{words}*" in prose([LESSONS[number - 1]]) for words in named)


@each_lesson
def test_it_launches_only_through_the_widget_that_can_ask_first(lesson):
    assert not [cell.id for cell in lesson.code if re.search(r"\.launch\(", cell.source)]


@each_lesson
def test_code_in_the_text_is_python(lesson):
    for cell in lesson.cells:
        blocks = re.findall(r"```python\n(.*?)```", cell.source, re.S)
        calls = re.findall(r"`([^`\n]*\([^`\n]*)`", cell.source)
        for code in [*blocks, *calls] if cell.cell_type == "markdown" else [cell.source]:
            ast.parse(TransformerManager().transform_cell(code))


def test_what_lesson_8_says_to_type_shows_the_plan(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    fields = dict(re.findall(r"(?m)^\| ([\w ]+) \| `(.+)` \|$", prose([LESSONS[7]])))
    group = kn.WorkerGroup("train", accelerator=kn.Slice("v6e", "4x4"))
    studio = kw.Studio(value=kn.ClusterSpec("llm", workers=[group]))
    try:
        press(studio, "Cloud")
        enter(studio, **fields)
        sees(studio, "--node-locations=us-east5-a")
        labels = {getattr(part, "description", "") for part in parts(studio)}
        named = {"Zone", "Apply…", "Show what exists"}
        assert named <= labels & set(re.findall(r"\*\*(.+?)\*\*", prose([LESSONS[7]])))
    finally:
        studio.close()


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_drill_says_how_to_use_it_in_calls_that_exist(name):
    scenario = SCENARIOS[name]
    story, calls = _instructions(name).split("\n\n")
    assert story == course.drills()[name]
    assert all(f"drill.{verb}()" in calls for verb in ("hint", "check", "reset"))
    assert all(call in calls for call in re.findall(r"replace_group|cluster\.apply", scenario.fix))
    assert ("drill.run_job()" in calls) == bool(scenario.job)
    ast.parse(calls)
    ast.parse(scenario.fix)

    text = "\n".join([calls, *scenario.hints, scenario.fix])
    owners = {"drill": course.Drill, "drill.cluster": kn.Cluster, "drill.k8s": kn.Connection}
    for owner, kind in owners.items():
        assert all(hasattr(kind, word) for word in re.findall(rf"\b{owner}\.(\w+)", text))
    assert not re.search(r"(?<!drill\.)\b(cluster|k8s)\.\w", text)
