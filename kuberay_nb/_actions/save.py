"""Save reports and snapshots without harm to other files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from kuberay_nb._core import arguments
from kuberay_nb._core.arguments import local_path
from kuberay_nb._core.errors import Conflict, Forbidden, InvalidSpec, NotFound, shown
from kuberay_nb._doctor.resource import CLUSTER_PATHS
from kuberay_nb._doctor.snapshot import Snapshot
from kuberay_nb._kube.client import Client
from kuberay_nb._monitor.snapshots import take_snapshot
from kuberay_nb._spec.files.documents import parse_documents
from kuberay_nb._spec.files.text import decode
from kuberay_nb._spec.files.write import refuse_read_only, update_file
from kuberay_nb._spec.files.yaml_text import dump, dump_json
from kuberay_nb._views.report import GENERATOR


def save_report(page: str, path: str | os.PathLike[str]) -> Path:
    """Write an HTML report. It replaces an earlier report, but no other file."""
    return _save_report(path, lambda before: page.encode(errors="replace"))


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Raise now what saving a report there would raise later."""
    refuse_read_only(_save_report(path, lambda before: before))


def _save_report(path: str | os.PathLike[str], change: Callable[[bytes], bytes]) -> Path:
    if not isinstance(path, str | os.PathLike) or (file := local_path(path)).is_dir():
        raise InvalidSpec(f"path must name a file, such as 'report.html', not {shown(path)}.")

    def checked(before: bytes) -> bytes:
        if before and GENERATOR.encode() not in before[:256]:
            raise _not_ours(file, "report")
        return change(before)

    update_file(file, checked)
    return file


def _not_ours(file: Path, kind: str) -> Conflict:
    return Conflict(f"{file} exists and is not a {kind}, so it was kept. Choose another name.")


def find_and_snapshot(client: Client, namespace: str, name: str) -> Snapshot:
    """Snapshot a resource by `name` or `kind/name`. Without a kind, each is tried."""
    prefix, _, name = name.rpartition("/")
    kind = prefix.partition(".")[0].removesuffix("s")
    kinds = [arguments.choice(kind, CLUSTER_PATHS, "kind")] if prefix else list(CLUSTER_PATHS)
    name = arguments.object_name(name, "name")
    refusal = ""
    for candidate in kinds:
        try:
            return take_snapshot(client, namespace, name, kind=candidate)
        except NotFound:
            continue
        except Forbidden as error:
            if candidate == kinds[0]:
                raise
            refusal = f" {error}"
    raise NotFound(
        f"There is no {' or '.join(kinds)} {name!r} in namespace {namespace!r} of context "
        f"{client.context!r}. Check the name, --namespace and --context.{refusal}"
    )


def save_snapshot(snapshot: Snapshot, path: str | os.PathLike[str]) -> Path:
    """Write a snapshot as YAML or JSON. It replaces an earlier one, but no other file."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidSpec(f"path must name a file, such as 'snapshot.yaml', not {shown(path)}.")
    file = local_path(path)
    listing = {"apiVersion": "v1", "kind": "List", "items": snapshot.objects}
    text = dump_json(listing, indent="  ") if file.suffix.lower() == ".json" else dump(listing)

    def checked(before: bytes) -> bytes:
        if before and not _is_snapshot(before):
            raise _not_ours(file, "snapshot")
        return text.encode()

    update_file(file, checked)
    return file


def _is_snapshot(data: bytes) -> bool:
    with contextlib.suppress(InvalidSpec):
        documents = parse_documents(decode(data, name=""), name="")
        return Snapshot(document.content for document in documents).has_record
    return False
