"""Packing a job's folder as Ray expects it, leaving out what git would ignore."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from kuberay_nb._core.arguments import local_path
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import MIB, format_bytes
from kuberay_nb._spec.files.text import read_text

# Ray's dashboard refuses larger uploads.
MAX_BYTES = 100 * MIB
_NEVER_SENT = (".git", "__pycache__/", ".ipynb_checkpoints/")
# A later source of rules overrules an earlier one, wherever its file lies.
_IGNORE_FILES = (".gitignore", ".rayignore")
# pathspec also matches all that is below a match, where git judges each path by itself. Ending both
# pattern and path in a name that no file can have prevents that.
_FOLDER, _FILE, _EITHER = "\0folder", "\0file", "\0*"


@dataclass(frozen=True)
class _Rules:
    """One list of patterns, for what is below `base`."""

    rank: int
    base: Path
    patterns: Sequence[Any]


@dataclass(frozen=True)
class Package:
    name: str
    """Made from the content, so that an unchanged folder is not sent twice."""
    content: bytes = field(repr=False)


def pack(folder: Path, *, excludes: Sequence[str] = ()) -> Package:
    """Zip a folder, less what `.gitignore`, `.rayignore` and `excludes` leave out."""
    folder = local_path(folder).resolve()
    if not folder.is_dir():
        raise InvalidSpec(f"The working directory {folder} is not a folder. Check the path.")
    buffer = io.BytesIO()
    try:
        ours = _Rules(len(_IGNORE_FILES), folder, _patterns([*excludes, *_NEVER_SENT]))
        paths = list(_paths(folder, [*_inherited_rules(folder), ours], ()))
        if not paths and any(folder.iterdir()):
            raise InvalidSpec(
                f"Nothing in the working directory {folder} would be sent: .gitignore, .rayignore "
                "or excludes leave all of it out. Look also in its repository's folders above it."
            )
        _check_size(folder, [path for path in paths if path.is_file()])
        with zipfile.ZipFile(buffer, "w") as archive:
            for path in paths:
                entry = zipfile.ZipInfo(_entry_name(path, folder))
                entry.external_attr = (path.stat().st_mode & 0xFFFF) << 16
                data = b"" if entry.is_dir() else path.read_bytes()
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    except OSError as error:
        raise InvalidSpec(
            f"{error.filename} cannot be read: {error.strerror}. List it in .gitignore to leave it "
            "out of the job."
        ) from None
    content = buffer.getvalue()
    return Package(f"_ray_pkg_{hashlib.sha256(content).hexdigest()[:32]}.zip", content)


def _entry_name(path: Path, folder: Path) -> str:
    name = path.relative_to(folder).as_posix()
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidSpec(
            f"The name {os.fsencode(name)!r} in the working directory is not UTF-8, so Ray cannot "
            "take it. Rename it, or list it in .gitignore."
        ) from None
    return f"{name}/" if path.is_dir() else name


def _patterns(lines: Sequence[str]) -> list[Any]:
    patterns: list[Any] = []
    for line in filter(None, map(_exact, lines)):
        # Git passes over a line that is no pattern.
        with contextlib.suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [pattern for pattern in patterns if pattern.include is not None]


def _exact(line: str) -> str | None:
    """The pattern that matches what git's does, and nothing below that."""
    line = re.sub(r"(?<!\\) +$", "", line)
    negation, glob = "!" * line.startswith("!"), line.removeprefix("!").removesuffix("/")
    if line.startswith("#") or not glob:
        return None
    glob = glob if "/" in glob else f"**/{glob}"
    glob += "/*" if glob.endswith("/**") else ""
    return f"{negation}{glob}/{_FOLDER if line.endswith('/') else _EITHER}"


def _own_rules(folder: Path) -> list[_Rules]:
    return [
        _Rules(rank, folder, _patterns(read_text(folder / name).splitlines()))
        for rank, name in enumerate(_IGNORE_FILES)
        if (folder / name).is_file()
    ]


def _inherited_rules(folder: Path) -> list[_Rules]:
    """The rules of the repository's folders above this one.

    If they ignore the folder itself it is sent all the same, so those that take every file go.
    """
    root = next(
        (ancestor for ancestor in (folder, *folder.parents) if (ancestor / ".git").exists()), folder
    )
    way = [
        ancestor
        for ancestor in reversed((folder, *folder.parents))
        if ancestor.is_relative_to(root)
    ]
    rules, is_ignored = list[_Rules](), False
    for parent, child in pairwise(way):
        rules += _own_rules(parent)
        is_ignored = is_ignored or _ignored(child, rules)
    return [_without_catch_alls(rule_set, folder) for rule_set in rules] if is_ignored else rules


def _without_catch_alls(rules: _Rules, folder: Path) -> _Rules:
    any_folder = f"{folder.relative_to(rules.base).as_posix()}/\1/{_FOLDER}"
    return replace(rules, patterns=[p for p in rules.patterns if not p.match_file(any_folder)])


def _ignored(path: Path, rules: Sequence[_Rules]) -> bool:
    kind = _FOLDER if path.is_dir() else _FILE
    for rule_set in sorted(rules, key=lambda rule_set: rule_set.rank)[::-1]:
        relative = f"{path.relative_to(rule_set.base).as_posix()}/{kind}"
        for pattern in reversed(rule_set.patterns):
            if pattern.match_file(relative):
                return bool(pattern.include)
    return False


def _paths(folder: Path, rules: Sequence[_Rules], ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """The files, and the empty folders, which a script may count on."""
    real = folder.resolve()
    # A link may lead back up, and a virtual environment is of no use on another machine.
    if real in ancestors or (ancestors and (folder / "pyvenv.cfg").is_file()):
        return
    rules, children = [*rules, *_own_rules(folder)], sorted(folder.iterdir())
    if ancestors and not children:
        yield folder
    for path in children:
        if _ignored(path, rules):
            continue
        if path.is_dir():
            yield from _paths(path, rules, (*ancestors, real))
        elif path.is_file():
            yield path


def _check_size(folder: Path, files: Sequence[Path]) -> None:
    sizes: Counter[str] = Counter()
    for file in files:
        sizes[file.relative_to(folder).parts[0]] += file.stat().st_size
    if sizes.total() > MAX_BYTES:
        largest = ", ".join(f"{name} ({format_bytes(size)})" for name, size in sizes.most_common(3))
        raise InvalidSpec(
            f"The working directory {folder} holds {format_bytes(sizes.total())}; the limit is "
            f"{format_bytes(MAX_BYTES)}. The largest parts are {largest}. List data in .gitignore, "
            "and read it from a bucket."
        )
