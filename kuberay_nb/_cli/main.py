"""The entry point. Exit codes: 0 done, 1 the answer is no, 2 it could not be done."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version

from kuberay_nb._cli import check, demo, export, lab, sandbox
from kuberay_nb._core.errors import Error

_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kuberay-nb", description="Design, check, launch and watch Ray on Kubernetes."
    )
    parser.add_argument("--version", action="version", version=version("kuberay-nb"))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command in (lab, demo, check, export, sandbox):
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A finding may quote any character, whatever the terminal's locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except (Error, OSError) as error:
        print(f"kuberay-nb: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
