"""Save reports and snapshots without harm to other files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from kuberay_nb._core.arguments import local_path
from kuberay_nb._core.errors import Conflict, InvalidSpec, shown
from kuberay_nb._doctor.snapshot import Snapshot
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
