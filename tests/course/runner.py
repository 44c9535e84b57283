"""Runs a lesson's cells in a real kernel, as a student would."""

import ast
import os
import re
from pathlib import Path

import nbformat
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from kuberay_nb._cli.lab import shipped_notebooks
from tests.course.answers import ANSWERS

_ROOT = Path(__file__).parents[2]
_WATCHER = "__import__('tests.course.watcher').course.watcher"
_SOLUTION = re.compile(r"<details>\s*<summary>Solution</summary>.*?```python\n(.*?)```", re.S)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Lesson:
    def __init__(self, number, notebook):
        self.number, self.notebook, self.cells = number, notebook, notebook.cells
        self.code = [cell for cell in self.cells if cell.cell_type == "code"]
        self.needs_sandbox = any("sandbox=" in cell.source for cell in self.code)

    def __str__(self):
        return f"lesson{self.number:02}"

    def tagged(self, tag):
        return [cell for cell in self.cells if tag in cell.metadata.get("tags", ())]

    @property
    def exercises(self):
        """Each one's own cell, its check's and its solution's."""
        return list(zip(*map(self.tagged, ("exercise", "check", "solution")), strict=True))

    @property
    def until_launched(self):
        """Its code, up to and with the last launch."""
        last = max(n for n, cell in enumerate(self.code) if "kw.Launcher(" in cell.source)
        return self.code[: last + 1]

    @property
    def until_clean_up(self):
        [end] = [n for n, cell in enumerate(self.cells) if "## Clean up" in cell.source]
        return [cell for cell in self.cells[:end] if cell.cell_type == "code"]


LESSONS = [
    Lesson(int(path.name[:2]), nbformat.read(path, as_version=4))
    for path in sorted(shipped_notebooks().glob("*.ipynb"))
]


class Kernel:
    """A kernel of this Python, in `folder`. Leaving its `with` block kills it, as a restart may."""

    def __init__(self, folder, **env):
        self._manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        self._start = {"cwd": folder, "env": {**os.environ, **env}}

    def __enter__(self):
        self._manager.start_kernel(**self._start)
        self._client = self._manager.client()
        try:
            self._client.start_channels()
            self._client.wait_for_ready(timeout=120)
            self.execute(f"__import__('sys').path.append({str(_ROOT)!r})\n{_WATCHER}.start()")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)

    def execute(self, source):
        """Run code, fail if it raises, and return the text of each of its outputs."""
        shown = []

        def note(message):
            content = message["content"]
            if text := content.get("text") or content.get("data", {}).get("text/plain"):
                shown.append(text)

        reply = self._client.execute_interactive(source, output_hook=note, allow_stdin=False)
        failure = _COLOUR.sub("", "\n".join(reply["content"].get("traceback", ())))
        assert reply["content"]["status"] == "ok", f"{source}\n{''.join(shown)}\n{failure}"
        return shown

    def run(self, lesson, cells=None):
        """Run All, or only these cells, each followed by its expectation. Returns what showed."""
        shown = []
        for cell in lesson.code if cells is None else cells:
            output = self.execute(cell.source)
            if cell in lesson.tagged("check"):
                assert _verdict(output) != "Correct.", f"It passes unsolved:\n{cell.source}"
            self.execute(f"{_WATCHER}.after({lesson.number}, {cell.id!r}, {''.join(output)!r})")
            shown += output
        return "".join(shown)

    def try_exercises(self, lesson):
        """Give each exercise nonsense, wrong answers, right ones, and last its solution."""
        for exercise, check, solution in lesson.exercises:
            answers = ANSWERS[lesson.number, exercise.id]
            names = " = ".join(_assigned(exercise.source))
            for code in ("", f"{names} = None", f"{names} = 'what?'", *answers.wrong):
                self.execute(f"{exercise.source}\n{code}")
                verdict = _verdict(self.execute(check.source))
                assert verdict.startswith("Not yet"), f"This wrong answer passes: {code}"
                assert answers.wrong.get(code, "") in verdict, f"{code}\n{verdict}"
            for code in (*answers.right, *_SOLUTION.findall(solution.source)):
                self.execute(f"{exercise.source}\n{code}")
                verdict = _verdict(self.execute(check.source))
                assert verdict == "Correct.", f"This right answer fails: {code}\n{verdict}"


def _verdict(output):
    [verdict] = [text for text in output if text.startswith(("Correct.", "Not yet."))]
    return verdict


def _assigned(source):
    return [line.targets[0].id for line in ast.parse(source).body if isinstance(line, ast.Assign)]
