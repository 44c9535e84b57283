"""The flags with which a command says which cluster it means."""

from __future__ import annotations

import argparse
import re

import kuberay_nb as kn

_SANDBOX = re.compile(r"kn\.connect\(sandbox=True\)|\bsandbox=True")
_KEYWORD = re.compile(r"(?<![-\w])(context|kubeconfig|gke|endpoint)=(?:'([^']*)'|(?=[ ,.;]))")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--namespace", "-n", help="default: the context's own")
    parser.add_argument("--context", help="use this context of the kubeconfig")
    parser.add_argument("--kubeconfig", metavar="FILE", help="use this kubeconfig")
    parser.add_argument("--sandbox", action="store_true", help="use the local sandbox")
    parser.add_argument(
        "--gke", metavar="PROJECT/LOCATION/NAME", help="use a GKE cluster, with no kubeconfig"
    )
    parser.add_argument("--endpoint", choices=("dns", "public", "private"), help="with --gke")


def connect(args: argparse.Namespace) -> kn.Connection:
    try:
        return kn.connect(
            context=args.context,
            namespace=args.namespace,
            kubeconfig=args.kubeconfig,
            sandbox=args.sandbox,
            gke=args.gke,
            endpoint=args.endpoint,
        )
    except kn.Error as error:
        raise type(error)(_with_flags(str(error))) from None


def _with_flags(message: str) -> str:
    """Replace `kn.connect`'s keywords in an error's advice by the command's flags."""
    message = _SANDBOX.sub("--sandbox", message)
    return _KEYWORD.sub(lambda found: f"--{found[1]} {found[2] or ''}".rstrip(), message)
