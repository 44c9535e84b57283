"""The runner fails when it should."""

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tests.course import runner
from tests.course.answers import Answers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    with runner.Kernel(tmp_path_factory.mktemp("lesson")) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.execute("from tests.course import watcher\nwatcher._problems.clear()")
    return shared_kernel


def lesson_of(*cells):
    return runner.Lesson(2, new_notebook(cells=list(cells)))


def exercise(blank="answer = 0", solution="answer = 5", check="lambda: answer > 3"):
    check = f"from kuberay_nb import course\ncourse.check({check}, 'Try more.')"
    hidden = f"<details><summary>Solution</summary>\n\n```python\n{solution}\n```\n</details>"
    return lesson_of(
        new_code_cell(blank, id="more", metadata={"tags": ["exercise"]}),
        new_code_cell(check, metadata={"tags": ["check"]}),
        new_markdown_cell(hidden, metadata={"tags": ["solution"]}),
    )


THREAD = "import threading\nt = threading.Thread(target=lambda: 1 / 0)\nt.start()\nt.join()"
BANNER = "from kuberay_widgets._base import Banner\nwith Banner().catching('draw'): [][0]"


@pytest.mark.parametrize(
    ("lesson", "complaint"),
    [
        (lesson_of(new_code_cell("{}['key']")), "KeyError"),
        (lesson_of(new_code_cell(THREAD)), "A background thread raised ZeroDivisionError"),
        (lesson_of(new_code_cell(BANNER)), "A widget's banner showed: .*IndexError"),
        (lesson_of(new_code_cell("print('16 chips on 1 host')", id="hosts")), "in four_pods"),
        (exercise(blank="answer = 4"), "It passes unsolved"),
        (exercise(solution="answer = 2"), "This right answer fails"),
        (exercise(check="lambda: answer > 2"), "This wrong answer passes: answer = 3"),
        (exercise(check="answer > 3"), "TypeError"),
    ],
)
def test_it_fails_on_what_jupyter_lets_pass(lesson, complaint, kernel, monkeypatch):
    monkeypatch.setitem(runner.ANSWERS, (2, "more"), Answers({"answer = 3": "more"}))
    with pytest.raises(AssertionError, match=complaint):
        kernel.run(lesson)
        kernel.try_exercises(lesson)
