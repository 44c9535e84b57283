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
from kuberay_nb._spec.files.text import FilePath, decode
from kuberay_nb._spec.files.write import refuse_read_only, update_file
from kuberay_nb._spec.files.yaml_text import dump, dump_json
from kuberay_nb._views.report import GENERATOR


def save_report(page: str, path: FilePath) -> Path:
    """Write an HTML report. It replaces an earlier report, but no other file."""
    return _save(_file(path, "report.html"), page.encode(errors="replace"), "report", _is_report)


def check_report_path(path: FilePath) -> None:
    """Raise now what saving a report there would raise later."""
    refuse_read_only(_save(_file(path, "report.html"), None, "report", _is_report))


def save_snapshot(snapshot: Snapshot, path: FilePath) -> Path:
    """Write a snapshot as YAML or JSON. It replaces an earlier one, but no other file."""
    file = _file(path, "snapshot.yaml")
    listing = {"apiVersion": "v1", "kind": "List", "items": snapshot.objects}
    text = dump_json(listing, indent="  ") if file.suffix.lower() == ".json" else dump(listing)
    return _save(file, text.encode(), "snapshot", _is_snapshot)


def _file(path: FilePath, example: str) -> Path:
    if not isinstance(path, str | os.PathLike) or (file := local_path(path)).is_dir():
        raise InvalidSpec(f"path must name a file, such as {example!r}, not {shown(path)}.")
    return file


def _save(file: Path, data: bytes | None, kind: str, is_ours: Callable[[bytes], bool]) -> Path:
    """With None for `data`, make every check and write nothing."""

    def checked(before: bytes) -> bytes:
        if before and not is_ours(before):
            raise Conflict(
                f"{file} exists and is not a {kind}, so it was kept. Choose another name."
            )
        return before if data is None else data

    update_file(file, checked)
    return file


def _is_report(data: bytes) -> bool:
    return GENERATOR.encode() in data[:256]


def _is_snapshot(data: bytes) -> bool:
    with contextlib.suppress(InvalidSpec):
        documents = parse_documents(decode(data, name=""), name="")
        return Snapshot(document.content for document in documents).has_record
    return False
