"""The runner fails when it should."""

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tests.course import runner

pytestmark = pytest.mark.slow


def exercise(blank, solution):
    check = "from kuberay_nb import course\ncourse.check(lambda: answer > 3, 'Try more.')"
    hidden = f"<details><summary>Solution</summary>\n\n```python\n{solution}\n```\n</details>"
    return [
        new_code_cell(blank, metadata={"tags": ["exercise"]}),
        new_code_cell(check, metadata={"tags": ["check"]}),
        new_markdown_cell(hidden, metadata={"tags": ["solution"]}),
    ]


def test_it_fails_on_what_jupyter_lets_pass(tmp_path):
    thread = "import threading\nt = threading.Thread(target=lambda: 1 / 0)\nt.start()\nt.join()"
    banner = "from kuberay_widgets._base import Banner\nwith Banner().catching('draw'): [][0]"
    cells = [
        new_code_cell(thread),
        new_code_cell(banner),
        *exercise("answer = 4", "answer = 5"),
        *exercise("answer = None", "answer = 2"),
    ]
    done = runner.run(new_notebook(cells=cells), tmp_path)
    assert done.returncode == 1
    assert "A background thread raised ZeroDivisionError" in done.stdout
    assert "A widget's banner showed: Could not draw. IndexError" in done.stdout
    assert "An exercise passes unsolved: ['Correct.']" in done.stdout
    assert "A solution does not pass: ['Not yet. Try more.']" in done.stdout
