"""The flags with which a command says which cluster it means."""

from __future__ import annotations

import argparse
import re

import kuberay_nb as kn
from kuberay_nb._core import arguments

_SANDBOX = re.compile(r"kn\.connect\(sandbox=True\)|\bsandbox=True")
_KEYWORD = re.compile(r"(?<![-\w])(context|kubeconfig|gke|endpoint|chart)=(?:'([^']*)'|(?=[ ,.;]))")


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
        raise type(error)(with_flags(str(error))) from None


def with_flags(message: str) -> str:
    """Replace Python's keywords in an error's advice by the command's flags."""
    message = _SANDBOX.sub("--sandbox", message)
    return _KEYWORD.sub(lambda found: f"--{found[1]} {found[2] or ''}".rstrip(), message)


def attach(k8s: kn.Connection, name: str, kinds: list[str]) -> kn.Cluster | kn.Job | kn.Service:
    """Attach to a resource by `name` or `kind/name`. Without a kind, each of `kinds` is tried."""
    prefix, _, name = name.rpartition("/")
    if prefix:
        kinds = [arguments.choice(prefix.partition(".")[0].removesuffix("s"), kinds, "kind")]
    refusal = ""
    for kind in kinds:
        try:
            if kind == "RayCluster":
                return k8s.cluster(name)
            return k8s.job(name) if kind == "RayJob" else k8s.service(name)
        except kn.NotFound:
            continue
        except kn.Forbidden as error:
            if kind == kinds[0]:
                raise
            refusal = f" {error}"
    raise kn.NotFound(
        f"There is no {' or '.join(kinds)} {name!r} in namespace {k8s.namespace!r} of context "
        f"{k8s.context!r}. Check the name, --namespace and --context.{refusal}"
    )
