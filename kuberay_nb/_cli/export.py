"""`record` and `inventory`: write a live cluster's history, or its node pools, to a file."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import signal
import time

import kuberay_nb as kn
from kuberay_nb._cli import connecting


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    record = commands.add_parser(
        "record",
        help="record a cluster to a file, for kn.replay",
        description="Records until Ctrl-C, or until the cluster has gone. Appends to an earlier "
        "recording of the same cluster.",
    )
    record.add_argument("name", metavar="NAME", help="a RayCluster")
    record.add_argument("file", metavar="FILE", help="the recording to write")
    connecting.add_flags(record)
    record.set_defaults(run=_record)
    inventory = commands.add_parser(
        "inventory",
        help="export a cluster's node pools to a file",
        description="Writes the pools that have nodes now. The file's profiles stay as they are.",
    )
    inventory.add_argument("file", metavar="FILE", help="the YAML file to write")
    inventory.add_argument("--replace", action="store_true", help="replace the file's inventory")
    connecting.add_flags(inventory)
    inventory.set_defaults(run=_inventory)


def _record(args: argparse.Namespace) -> int:
    with connecting.connect(args) as k8s, k8s.cluster(args.name).record(args.file) as recorder:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                print(f"Recording {args.name} to {args.file}. Ctrl-C stops.", flush=True)
                while recorder._is_running():
                    time.sleep(0.2)
                if not recorder._fault:
                    print(f"{args.name} has gone.")
        finally:
            signal.signal(signal.SIGTERM, before)
    print(f"Open the recording with kn.replay({args.file!r}).")
    return 0


def _inventory(args: argparse.Namespace) -> int:
    with connecting.connect(args) as k8s:
        inventory = k8s.inventory()
    try:
        inventory.save(args.file, replace=args.replace)
    except kn.Conflict as error:
        raise kn.Conflict(str(error).replace("replace=True", "--replace")) from None
    print(f"Saved the inventory of {k8s.context} to {args.file}.")
    print(f"Rehearse on it with: kuberay-nb sandbox up --inventory {shlex.quote(args.file)}")
    return 0
