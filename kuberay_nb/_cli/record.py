"""`kuberay-nb record`: record a cluster with no kernel."""

from __future__ import annotations

import argparse
import contextlib
import signal
import time

from kuberay_nb._cli import connecting


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "record",
        help="record a cluster to a file, for kn.replay",
        description="Records until Ctrl-C, or until the cluster has gone. Appends to an earlier "
        "recording of the same cluster.",
    )
    parser.add_argument("name", metavar="NAME", help="a RayCluster")
    parser.add_argument("file", metavar="FILE", help="the recording to write")
    connecting.add_flags(parser)
    parser.set_defaults(run=_record)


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
