"""`check`, `doctor` and `self-check`: findings for files, a live cluster and this machine."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import kuberay_nb as kn
from kuberay_nb._cli import connecting

if TYPE_CHECKING:
    from kuberay_nb._core.findings import Finding

_EXITS = "Exits 0, or 1 if there are errors, or 2 if something cannot be read."


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    check = commands.add_parser(
        "check",
        help="find the mistakes in manifests or snapshots, or the root cause in logs",
        description="Checks each RayCluster, RayJob and RayService in the files, with no cluster. "
        f"For a log, names the root cause of what went wrong. {_EXITS}",
    )
    check.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a file, a kustomize folder, a Helm chart or its values, or - for standard input",
    )
    check.add_argument(
        "--chart",
        help="the Helm chart of the values: a folder, a .tgz, a URL or REPO/NAME[:VERSION]",
    )
    check.add_argument(
        "--helm-values",
        "-f",
        action="append",
        default=[],
        metavar="FILE",
        help="Helm values, layered in this order; each other FILE is checked on top of them",
    )
    check.set_defaults(run=_check)
    doctor = commands.add_parser(
        "doctor",
        help="say why a running cluster is stuck",
        description=f"Diagnoses a RayCluster, RayJob or RayService, and changes nothing. {_EXITS}",
    )
    doctor.add_argument("name", metavar="NAME", help="as it is, or with its kind: rayjob/NAME")
    connecting.add_flags(doctor)
    doctor.add_argument(
        "--save", type=Path, metavar="FILE", help="also write a snapshot, less secrets"
    )
    doctor.set_defaults(run=_doctor)
    itself = commands.add_parser(
        "self-check",
        help="say what is missing in this Python and its Jupyter server",
        description="Checks packages, Jupyter's extensions, credentials and the sandbox's needs, "
        "and changes nothing. Exits 0, or 1 if there are errors.",
    )
    itself.add_argument(
        "--online",
        action="store_true",
        help="also fetch a token from Google, or from this VM's metadata server",
    )
    itself.set_defaults(run=lambda args: _report(kn.self_check(online=args.online), args.format))
    for parser in (check, doctor, itself):
        parser.add_argument(
            "--format", choices=("text", "json"), default="text", help="default: %(default)s"
        )
    for parser in (check, doctor):
        parser.add_argument(
            "--ignore",
            action="append",
            default=[],
            metavar="CODE",
            help="silence a code; repeatable",
        )


def _check(args: argparse.Namespace) -> int:
    from kuberay_nb._actions.check import LogFindings, known_codes

    ignore = known_codes(args.ignore)
    findings, unreadable = kn.Findings(), False
    base = args.helm_values
    for file in [[*base, file] if base else file for file in args.files] or [base]:
        try:
            found = kn.check(file, ignore=ignore, chart=args.chart)
            if isinstance(found, LogFindings) and not found:
                name = "stdin" if file == "-" else file
                print(f"kuberay-nb: {name} was read as a log, not a manifest.", file=sys.stderr)
            findings += found
        except kn.Error as error:
            print(f"kuberay-nb: {connecting.with_flags(str(error))}", file=sys.stderr)
            unreadable = True
    if unreadable and not findings and args.format == "text":
        return 2
    status = _report(findings, args.format)
    return 2 if unreadable else status


def _doctor(args: argparse.Namespace) -> int:
    from kuberay_nb._actions.check import known_codes

    ignore = known_codes(args.ignore)
    with connecting.connect(args) as k8s:
        found = connecting.attach(k8s, args.name, ["RayCluster", "RayJob", "RayService"])
        status = _report(found.diagnose(ignore=ignore), args.format)
        if args.save:
            print(f"Saved {found.snapshot(args.save)}", file=sys.stderr)
    return status


def _report(findings: Sequence[Finding], form: str) -> int:
    if form == "json":
        public = [field.name for field in dataclasses.fields(kn.Finding) if field.repr]
        print(json.dumps([{name: getattr(f, name) for name in public} for f in findings], indent=2))
    else:
        print(kn.Findings(findings))
    return int(any(finding.severity == "error" for finding in findings))
