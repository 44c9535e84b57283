"""Packing a job's folder as Ray expects it, leaving out credentials and what git ignores."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
import subprocess
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from kuberay_nb._core.arguments import local_path
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import MIB, format_bytes
from kuberay_nb._spec.files.credentials import holds_credentials, report_left_out
from kuberay_nb._spec.files.text import read_text

# Ray's dashboard refuses larger uploads.
MAX_BYTES = 100 * MIB
_NEVER_SENT = (".git", "__pycache__/", ".ipynb_checkpoints/")
# A later source of rules overrules an earlier one, wherever its file lies.
_GIT_EXCLUDES, _GITIGNORE, _RAYIGNORE, _EXCLUDES = range(4)
_IGNORE_FILES = {_GITIGNORE: ".gitignore", _RAYIGNORE: ".rayignore"}
# pathspec also matches all that is below a match, where git judges each path by itself. Ending both
# pattern and path in a name that no file can have prevents that.
_FOLDER, _FILE, _EITHER = "\0folder", "\0file", "\0*"
_WILD_NAME = re.compile(r"(?<!\\)[*?\[][^/]*/\0")
# Git knows these, as in `[[:digit:]]`, and pathspec does not.
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z"}
_CLASSES |= {"xdigit": "0-9a-fA-F", "blank": " \t", "space": " \t-\r", "punct": ":-@!-.[-`{-~"}
# A hook sets these, and they would point git at another repository or change how it reads paths.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "_PATHSPECS")


@dataclass(frozen=True)
class _Rules:
    """One list of patterns, for what is below `base`."""

    rank: int
    base: Path
    patterns: Sequence[Any]


class Disk:
    """What `select` reads. A subclass can watch it, and narrow the choice to what changed."""

    def names(self, folder: Path) -> list[str]:
        return [path.name for path in folder.iterdir()]

    def rules(self, file: Path) -> list[str]:
        return read_text(file).split("\n") if file.is_file() else []


@dataclass(frozen=True)
class _Repository:
    """A repository, with a `git check-ignore` that runs in it."""

    root: Path
    checker: subprocess.Popen[bytes]

    def ignores(self, path: Path) -> bool:
        """Whether a pattern ignores this path or a folder above it, tracked or not."""
        if path == self.root or not path.is_relative_to(self.root):
            return False
        questions, answers = self.checker.stdin, self.checker.stdout
        assert questions and answers
        with contextlib.suppress(BrokenPipeError):
            os.write(questions.fileno(), b"./" + os.fsencode(path.relative_to(self.root)) + b"\0")
        _source, _line, pattern, answered = (
            b"".join(takewhile(bool, iter(lambda: answers.read(1), b"\0"))) for _ in range(4)
        )
        if not answered:
            raise _unanswered(self.root, f"git check-ignore failed on {path}")
        return bool(pattern) and not pattern.startswith(b"!")


@dataclass(frozen=True)
class _Scope:
    """What decides about the children of one folder."""

    git: _Repository | None
    """None inside a folder that git ignores, of which it ignores every file. There, and outside a
    repository, the rules decide alone."""
    rules: Sequence[_Rules]
    project: Path
    """Links are followed as far as they stay inside it."""
    disk: Disk
    ancestors: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Package:
    name: str
    """Made from the content, so that an unchanged folder is not sent twice."""
    content: bytes = field(repr=False)


def pack(folder: Path, *, excludes: Sequence[str] = (), max_bytes: int | None = None) -> Package:
    """Zip a folder, less credentials and what git, `.rayignore` and `excludes` leave out."""
    folder = local_path(folder).resolve()
    buffer = io.BytesIO()
    with reading(folder):
        paths = select(folder, excludes, Disk())
        if not paths and any(folder.iterdir()):
            raise InvalidSpec(
                f"Nothing in the working directory {folder} would be sent: git, .rayignore, "
                "excludes and the rule for credentials leave all of it out. Look also in its "
                "repository's folders above it."
            )
        sizes = {entry_name(path, folder): path.stat().st_size for path in paths if path.is_file()}
        check_size(folder, sizes, max_bytes or MAX_BYTES)
        with zipfile.ZipFile(buffer, "w") as archive:
            for path in paths:
                entry = zipfile.ZipInfo(entry_name(path, folder))
                entry.external_attr = (path.stat().st_mode & 0xFFFF) << 16
                data = b"" if entry.is_dir() else path.read_bytes()
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    content = buffer.getvalue()
    return Package(f"_ray_pkg_{hashlib.sha256(content).hexdigest()[:32]}.zip", content)


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Explain a working directory, or a file in it, that cannot be read."""
    if not folder.is_dir():
        raise InvalidSpec(f"The working directory {folder} is not a folder. Check the path.")
    try:
        yield
    except OSError as error:
        raise InvalidSpec(
            f"{error.filename} cannot be read: {error.strerror}. List it in .gitignore to leave it "
            "out of the job."
        ) from None


def entry_name(path: Path, folder: Path) -> str:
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
    glob = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], match[0]), glob)
    glob = glob if "/" in glob else f"**/{glob}"
    glob += "/*" if glob.endswith("/**") else ""
    return f"{negation}{glob}/{_FOLDER if line.endswith('/') else _EITHER}"


def select(folder: Path, excludes: Sequence[str], disk: Disk) -> list[Path]:
    """What to send of a folder. It warns of what it holds back though no pattern says so."""
    above = (folder, *folder.parents)
    root = next((ancestor for ancestor in above if (ancestor / ".git").exists()), folder)
    held_back: list[Path] = []
    with _git_in(root, disk) as (git, rules):
        is_ignored = bool(git and git.ignores(folder))
        for parent, child in pairwise(above[above.index(root) :: -1]):
            rules += _own_rules(parent, disk)
            is_ignored = is_ignored or _is_ignored(_last_match(child, rules))
        # A folder that its repository ignores is sent all the same.
        if is_ignored:
            git, rules = None, [_without_catch_alls(rule_set, folder) for rule_set in rules]
        rules.append(_Rules(_EXCLUDES, folder, _patterns([*excludes, *_NEVER_SENT])))
        paths = list(_paths(folder, _Scope(git, rules, root, disk), held_back))
    names = [path.relative_to(folder).as_posix() for path in held_back]
    report_left_out(
        f"The upload of {folder} leaves out credentials, and links to what is outside the project "
        "or ignored",
        names,
        f"To send one, name it in .rayignore after '!', as in '!{''.join(names[:1])}'.",
    )
    return paths


@contextlib.contextmanager
def _git_in(folder: Path, disk: Disk) -> Iterator[tuple[_Repository | None, list[_Rules]]]:
    """The repository that starts at this folder, if any, and the rules of its exclude files.

    Raises if git cannot answer, since a guess could upload a key.
    """
    # In a submodule or worktree, `.git` is a file.
    if not ((folder / ".git").is_file() or (folder / ".git" / "objects").exists()):
        yield None, []
        return
    env = {name: value for name, value in os.environ.items() if not name.endswith(_NOT_INHERITED)}
    root, env["GIT_FLUSH"] = folder.resolve(), "1"

    def ask(*arguments: str) -> tuple[int, Path]:
        try:
            done = subprocess.run(["git", *arguments], cwd=root, env=env, capture_output=True)
        except OSError as error:
            raise _unanswered(root, f"git cannot be run: {error.strerror}. Install it") from None
        if done.returncode:
            raise _unanswered(root, " ".join(done.stderr.decode(errors="replace").split()))
        return _GIT_EXCLUDES, root / os.fsdecode(done.stdout.removesuffix(b"\n"))

    own = ask("rev-parse", "--git-path", "info/exclude")
    default = f"{env.get('XDG_CONFIG_HOME') or Path.home() / '.config'}/git/ignore"
    users = ask("config", "--path", "--default", default, "--get", "core.excludesFile")
    check = ["git", "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(check, cwd=root, env=env, stdin=pipe, stdout=pipe, stderr=nowhere) as git:
        try:
            yield _Repository(root, git), _rules_in(folder, [users, own], disk)
        finally:
            git.kill()  # a child that was forked meanwhile would hold its input open


def _unanswered(root: Path, reason: str) -> InvalidSpec:
    return InvalidSpec(
        f"Nothing was uploaded, because git cannot say what {root} ignores: {reason}. Or copy the "
        "code to a folder outside the repository."
    )


def _own_rules(folder: Path, disk: Disk) -> list[_Rules]:
    return _rules_in(folder, [(rank, folder / name) for rank, name in _IGNORE_FILES.items()], disk)


def _rules_in(base: Path, files: Sequence[tuple[int, Path]], disk: Disk) -> list[_Rules]:
    found = [(rank, disk.rules(file)) for rank, file in files]
    return [_Rules(rank, base, _patterns(lines)) for rank, lines in found if lines]


def _without_catch_alls(rules: _Rules, folder: Path) -> _Rules:
    any_folder = f"{folder.relative_to(rules.base).as_posix()}/\1/{_FOLDER}"
    return replace(rules, patterns=[p for p in rules.patterns if not p.match_file(any_folder)])


def _last_match(path: Path, rules: Sequence[_Rules]) -> tuple[int, Any]:
    """The pattern that decides about a path, or None, after the rank of its source."""
    kind = _FOLDER if path.is_dir() else _FILE
    for rule_set in sorted(rules, key=lambda rule_set: rule_set.rank)[::-1]:
        relative = f"{path.relative_to(rule_set.base).as_posix()}/{kind}"
        for pattern in reversed(rule_set.patterns):
            if pattern.match_file(relative):
                return rule_set.rank, pattern
    return _GIT_EXCLUDES, None


def _is_ignored(match: tuple[int, Any]) -> bool:
    return bool(match[1] and match[1].include)


def _paths(folder: Path, scope: _Scope, held_back: list[Path]) -> Iterator[Path]:
    """The files, and the empty folders, which a script may count on."""
    real, children = folder.resolve(), [folder / name for name in sorted(scope.disk.names(folder))]
    if scope.ancestors and not children:
        yield folder
    rules, git = [*scope.rules, *_own_rules(folder, scope.disk)], scope.git
    scope = replace(scope, rules=rules, ancestors=(*scope.ancestors, real))
    for path in children:
        if not (path.is_dir() or path.is_file()):
            continue
        rank, pattern = match = _last_match(path, rules)
        is_wanted = rank >= _RAYIGNORE
        if _is_ignored(match) or (not is_wanted and git and git.ignores(real / path.name)):
            continue
        target = path.resolve()
        # A link may lead back up, and a virtual environment is of no use on another machine.
        if target in scope.ancestors or (path / "pyvenv.cfg").is_file():
            continue
        is_outside = not any(map(target.is_relative_to, (scope.project, *scope.ancestors)))
        is_ignored = bool((is_wanted or path.is_symlink()) and git and git.ignores(target))
        # `!*.json` does not ask for a key.
        is_named = is_wanted and not _WILD_NAME.search(pattern.pattern)
        is_stray = path.is_symlink() and (is_outside or is_ignored)
        if not is_named and (is_stray or (path.is_file() and holds_credentials(path))):
            held_back.append(path)
        elif path.is_file():
            yield path
        else:
            with _git_in(path, scope.disk) as (nested, excluded):
                inner = nested or (None if is_ignored else git)
                below = replace(scope, git=inner, rules=[*rules, *excluded])
                yield from _paths(path, below, held_back)


def check_size(folder: Path, files: Mapping[str, int], limit: int) -> None:
    sizes: Counter[str] = Counter()
    for name, size in files.items():
        sizes[name.partition("/")[0]] += size
    if sizes.total() > limit:
        largest = ", ".join(f"{name} ({format_bytes(size)})" for name, size in sizes.most_common(3))
        raise InvalidSpec(
            f"The working directory {folder} holds {format_bytes(sizes.total())}; the limit is "
            f"{format_bytes(limit)}. The largest parts are {largest}. List data in .gitignore, "
            "and read it from a bucket."
        )
