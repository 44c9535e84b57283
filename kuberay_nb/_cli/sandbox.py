"""`kuberay-nb sandbox`: fetch, start, inspect and stop the local cluster."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path

from kuberay_nb._sandbox import lifecycle, programs, releases
from kuberay_nb._sandbox.home import Home

_NOT_RUNNING = "The sandbox is not running. Start it with `kuberay-nb sandbox up`."


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "sandbox",
        help="manage the local practice cluster",
        description="A local Kubernetes with real Ray. KUBERAY_NB_HOME moves its state.",
    )
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, run, summary in (
        ("fetch", _fetch, "download its programs, unless they are here"),
        ("up", _up, "start it, unless it is running"),
        ("status", _status, "say whether it is running (exit 1 if not)"),
        ("kubeconfig", _kubeconfig, "print its kubeconfig's path"),
        ("down", _down, "stop it, and delete everything in it"),
    ):
        actions.add_parser(name, help=summary, description=summary).set_defaults(run=run)
    for name in ("fetch", "up"):
        actions.choices[name].add_argument(
            "--kuberay",
            metavar="VERSION",
            help="use KubeRay's own operator, built with Go, in place of the built-in one",
        )
        actions.choices[name].add_argument(
            "--kueue",
            action="store_true",
            help=f"use Kueue {releases.KUEUE_VERSION} too, by default with KubeRay "
            f"{releases.KUBERAY_VERSION}",
        )
    actions.choices["up"].add_argument(
        "--crds", type=Path, metavar="FOLDER", help="install the KubeRay CRDs in this folder"
    )
    actions.choices["up"].add_argument(
        "--inventory", metavar="FILE", help="build this inventory's nodes, not the default ones"
    )


def _fetch(args: argparse.Namespace) -> int:
    real = releases.chosen(args.kuberay, args.kueue)
    for path in programs.locate().values():
        print(path)
    for release in real:
        print(release.fetch())
    return 0


def _up(args: argparse.Namespace) -> int:
    if lifecycle.status() is None:
        print("Starting the sandbox...", file=sys.stderr)
    lifecycle.up(crds=args.crds, inventory=args.inventory, kuberay=args.kuberay, kueue=args.kueue)
    return _status(args)


def _status(_: argparse.Namespace) -> int:
    status, home = lifecycle.status(), Home.find()
    if status is None:
        print(_NOT_RUNNING)
        return 1
    program = programs.find().get("kubectl", "kubectl")
    kubectl = shlex.join([str(program), "--kubeconfig", str(home.kubeconfig)])
    print(f"The sandbox is running at {status.server} (process {status.pid}).")
    print(f"Runs: {status.controllers}")
    print(f"CRDs: {status.crds or 'built in'}")
    print(f"Logs: {home.logs}")
    print(f"Try:  {kubectl} get nodes")
    return 0


def _kubeconfig(_: argparse.Namespace) -> int:
    # Printed even if absent: an empty KUBECONFIG would point kubectl at the user's real cluster.
    print(Home.find().kubeconfig)
    if lifecycle.status() is None:
        print(_NOT_RUNNING, file=sys.stderr)
        return 1
    return 0


def _down(_: argparse.Namespace) -> int:
    was_running = lifecycle.status() is not None
    lifecycle.down()
    print("Stopped the sandbox." if was_running else "The sandbox is not running.")
    return 0
