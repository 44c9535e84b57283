"""Runs a lesson under nbval as a student would: each exercise unsolved, and then solved."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell

from kuberay_nb._cli.lab import shipped_notebooks

LESSONS = sorted(path.name for path in shipped_notebooks().glob("*.ipynb"))

_WATCHER = Path(__file__).with_name("watcher.py")
_START = f"_watcher = __import__('runpy').run_path({str(_WATCHER)!r})\n_watcher['start']()"
_SOLUTION = re.compile(r"<details>\s*<summary>Solution</summary>.*?```python\n(.*?)```", re.S)


def read(name):
    return nbformat.read(shipped_notebooks() / name, as_version=4)


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", ())


def needs_sandbox(notebook):
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    return bool(re.search(r"^[^#\n]*(sandbox=|course\.drill\()", code, re.M))


def run(notebook, folder, *, env=None):
    """Runs it in `folder`, up to the first cell that fails. Returns the finished process."""
    worked = nbformat.v4.new_notebook(cells=[*map(new_code_cell, _sources(notebook))])
    nbformat.write(worked, folder / "worked.ipynb")
    options = ["--nbval-lax", "--nbval-current-env", "-qx", "--durations=4"]
    command = [sys.executable, "-m", "pytest", *options, "-p", "no:cacheprovider", "worked.ipynb"]
    return subprocess.run(
        command, cwd=folder, env={**os.environ, **(env or {})}, capture_output=True, text=True
    )


def _sources(notebook):
    yield _START
    check = None
    for cell in notebook.cells:
        if tagged(cell, "check"):
            check = cell.source
            yield from (check, "_watcher['expect_verdict'](solved=False)")
        elif tagged(cell, "solution"):
            [solution] = _SOLUTION.findall(cell.source)
            yield from (solution, check, "_watcher['expect_verdict'](solved=True)")
        elif cell.cell_type == "code":
            yield cell.source
    yield "_watcher['expect_no_problems']()"
