"""`kuberay-nb inventory`: write down a live cluster's node pools."""

from __future__ import annotations

import argparse
import shlex

import kuberay_nb as kn
from kuberay_nb._cli import connecting


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "inventory",
        help="export a cluster's node pools to a file",
        description="Writes the pools that have nodes now. The file's profiles stay as they are.",
    )
    parser.add_argument("file", metavar="FILE", help="the YAML file to write")
    parser.add_argument("--replace", action="store_true", help="replace the file's inventory")
    connecting.add_flags(parser)
    parser.set_defaults(run=_export)


def _export(args: argparse.Namespace) -> int:
    with connecting.connect(args) as k8s:
        inventory = k8s.inventory()
    try:
        inventory.save(args.file, replace=args.replace)
    except kn.Conflict as error:
        raise kn.Conflict(str(error).replace("replace=True", "--replace")) from None
    print(f"Saved the inventory of {k8s.context} to {args.file}.")
    print(f"Rehearse on it with: kuberay-nb sandbox up --inventory {shlex.quote(args.file)}")
    return 0
