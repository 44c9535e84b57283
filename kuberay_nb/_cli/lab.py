"""`kuberay-nb lab`: the notebooks in a working folder, open in JupyterLab."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "lab",
        help="open the quickstart in JupyterLab",
        description="Copies the notebooks to a folder, never over your edits, and opens the first. "
        "Arguments after `--` go to JupyterLab, as in `kuberay-nb lab -- --ip 0.0.0.0`.",
    )
    parser.add_argument(
        "--dir",
        type=Path,
        default=Path("kuberay-nb-notebooks"),
        metavar="FOLDER",
        help="where your copies live (default: %(default)s)",
    )
    parser.add_argument("jupyter_args", nargs="*", help=argparse.SUPPRESS)
    parser.set_defaults(run=_run)


def shipped_notebooks() -> Path:
    """Find the lessons: inside the package when it is installed, beside it in a checkout."""
    installed = _PACKAGE / "notebooks"
    return installed if installed.is_dir() else _PACKAGE.parent / "notebooks"


def copy_notebooks(folder: Path) -> None:
    """Copy the lessons and their files to a folder, skipping those that are there already."""
    from kuberay_nb._spec.files.write import update_file

    source = shipped_notebooks()
    for file in source.rglob("*"):
        relative = file.relative_to(source)
        is_hidden = any(part.startswith((".", "__")) for part in relative.parts)
        if file.is_file() and not is_hidden and not os.path.lexists(folder / relative):
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            update_file(folder / relative, partial(_unless_there, file))


def _unless_there(shipped: Path, present: bytes) -> bytes:
    return present or shipped.read_bytes()


def _run(args: argparse.Namespace) -> int:
    folder = args.dir.expanduser().resolve()
    copy_notebooks(folder)
    first = min(notebook.name for notebook in shipped_notebooks().glob("*.ipynb"))
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/{first}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    command += args.jupyter_args
    print(f"Your notebooks are in {folder}", flush=True)
    if os.name == "posix":
        # Becoming JupyterLab leaves Ctrl-C and its "really quit?" to it alone.
        os.execv(sys.executable, command)
    return subprocess.call(command)
