"""Finding what changed in a working directory, as a patch for `remote/sync.py`.

Judging a file by the ignore rules is slow, and `stat` is fast. So each scan stats all that the last
one saw, and judges again only what differs.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import time
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from kuberay_nb._core.arguments import local_path
from kuberay_nb._ray import working_dir

# These change how the folder that holds them is judged.
_MARKERS = {".git", "pyvenv.cfg"}
_SECOND = 10**9
_Stamp = tuple[int, int, int, int] | None


def _stamp(path: str) -> _Stamp:
    try:
        found = os.stat(path)  # noqa: PTH116  (a Path would double the time of a scan)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Folder(working_dir.Disk):
    """A working directory, less what a job's upload would leave out."""

    def __init__(self, path: str | os.PathLike[str], excludes: Sequence[str] = ()) -> None:
        self.path, self._excludes = local_path(path).resolve(), excludes
        self._stamps: dict[str, _Stamp] = {}
        self._unsettled: set[str] = set()
        self._rule_files: set[str] = set()
        self._listings: dict[str, set[str]] = {}
        self._to_judge: dict[str, set[str]] = defaultdict(set)
        self._files: dict[str, tuple[str, str, int]] = {}  # by path: name, digest and size
        self._digests: dict[str, str] = {}

    def scan(self) -> dict[str, str]:
        """The digest of each file and empty folder, by name. Do not change the result."""
        try:
            with working_dir.reading(self.path):
                if stale := self._stale():
                    self._judge(stale)
        except BaseException:
            self._stamps.clear()  # the next scan starts afresh
            raise
        return self._digests

    def changes(self, earlier: Sequence[Mapping[str, str]]) -> bytes:
        """The patch from any of these scans to the last. From `{}` it is whole."""
        now, buffer = self._digests, io.BytesIO()
        changed = {name for old in earlier for name in now if old.get(name) != now[name]}
        removed = sorted({name for old in earlier for name in old.keys() - now.keys()})
        with (
            working_dir.reading(self.path),
            zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
        ):
            archive.writestr("removed", json.dumps(removed if all(earlier) else None))
            for name in sorted(changed):
                archive.write(self.path / name, f"files/{name}")
        return buffer.getvalue()

    def names(self, folder: Path) -> list[str]:
        key = str(folder)
        if key not in self._listings:
            self._to_judge[key] = self._listings[key] = set(super().names(folder))
            for name in self._listings[key]:
                self._watch(f"{key}{os.sep}{name}")
        return list(self._to_judge[key])

    def rules(self, file: Path) -> list[str]:
        if str(file) not in self._rule_files:
            self._rule_files.add(str(file))
            self._watch(str(file))
        return super().rules(file)

    def _watch(self, path: str) -> None:
        """Call this before reading the path, so that a change meanwhile is seen next time."""
        stamp = self._stamps[path] = _stamp(path)
        # A second write within one tick of the file system's clock leaves the same stamp.
        if stamp:
            tick = _SECOND // 50 if stamp[3] % _SECOND else 2 * _SECOND
            if abs(time.time_ns() - stamp[3]) < tick:
                self._unsettled.add(path)

    def _stale(self) -> set[str]:
        """The paths to judge again, with all that is below them."""
        stale = {path for path, stamp in self._stamps.items() if _stamp(path) != stamp}
        stale, self._unsettled = stale | self._unsettled, set()
        if not self._stamps or stale & self._rule_files:
            return {str(self.path)}
        for folder in stale & self._listings.keys():
            before = self._stamps[folder]
            self._watch(folder)
            after = self._stamps[folder]
            if before and after and before[0] == after[0] and Path(folder).is_dir():
                names = set(os.listdir(folder))  # noqa: PTH208
                differing, self._listings[folder] = names ^ self._listings[folder], names
                if not differing & _MARKERS:
                    stale.remove(folder)
                    stale |= {f"{folder}{os.sep}{name}" for name in differing}
        return stale

    def _judge(self, stale: set[str]) -> None:
        if str(self.path) in stale:
            stale = {str(self.path)}
            for known in (self._stamps, self._rule_files, self._listings, self._files):
                known.clear()
        for path in stale:
            self._forget(path)
        self._to_judge.clear()
        for path in stale:
            if os.path.lexists(path):
                self._watch(path)
            step = Path(path)
            while step != self.path:
                self._to_judge[str(step.parent)].add(step.name)
                step = step.parent
        chosen = working_dir.select(self.path, self._excludes, self)
        names = {path: working_dir.entry_name(path, self.path) for path in chosen if path.is_file()}
        sizes = {name: size for name, _, size in self._files.values()}
        sizes |= {name: path.stat().st_size for path, name in names.items()}
        working_dir.check_size(self.path, sizes, working_dir.MAX_BYTES)
        for file, name in names.items():
            digest = f"{hashlib.sha256(file.read_bytes()).hexdigest()} {file.stat().st_mode:o}"
            self._files[str(file)] = name, digest, sizes[name]
        empty = [Path(folder) for folder, listing in self._listings.items() if not listing]
        self._digests = {name: digest for name, digest, _ in self._files.values()}
        self._digests |= {working_dir.entry_name(p, self.path): "" for p in empty if p != self.path}

    def _forget(self, path: str) -> None:
        if path not in self._rule_files:
            self._stamps.pop(path, None)
        self._files.pop(path, None)
        for name in self._listings.pop(path, ()):
            self._forget(f"{path}{os.sep}{name}")
