"""Ask git what a repository ignores."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from kuberay_nb._core.errors import InvalidSpec

# A hook sets these, and they would point git at another repository or change how it reads paths.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "_PATHSPECS")


@dataclass(frozen=True)
class Repository:
    root: Path
    exclude_files: tuple[Path, ...]
    """The user's global excludes, then the repository's own."""
    _checker: subprocess.Popen[bytes]

    def ignores(self, path: Path) -> bool:
        """Whether a pattern ignores this path or a folder above it, tracked or not."""
        if path == self.root or not path.is_relative_to(self.root):
            return False
        questions, answers = self._checker.stdin, self._checker.stdout
        assert questions and answers
        with contextlib.suppress(BrokenPipeError):
            os.write(questions.fileno(), b"./" + os.fsencode(path.relative_to(self.root)) + b"\0")
        _source, _line, pattern, answered = (
            b"".join(takewhile(bool, iter(lambda: answers.read(1), b"\0"))) for _ in range(4)
        )
        if not answered:
            raise _unanswered(self.root, f"git check-ignore failed on {path}")
        return bool(pattern) and not pattern.startswith(b"!")


def is_repository(folder: Path) -> bool:
    """Whether this is the top of a repository. In a submodule or worktree, `.git` is a file."""
    return (folder / ".git").is_file() or (folder / ".git" / "objects").exists()


@contextlib.contextmanager
def open_repository(root: Path) -> Iterator[Repository]:
    """Start git in a repository. Raises if it cannot answer, since a guess could upload a key."""
    env = {name: value for name, value in os.environ.items() if not name.endswith(_NOT_INHERITED)}
    env["GIT_FLUSH"] = "1"

    def ask(*arguments: str) -> Path:
        try:
            done = subprocess.run(["git", *arguments], cwd=root, env=env, capture_output=True)
        except OSError as error:
            raise _unanswered(root, f"git cannot be run: {error.strerror}. Install it") from None
        if done.returncode:
            raise _unanswered(root, " ".join(done.stderr.decode(errors="replace").split()))
        return root / os.fsdecode(done.stdout.removesuffix(b"\n"))

    own = ask("rev-parse", "--git-path", "info/exclude")
    default = f"{env.get('XDG_CONFIG_HOME') or Path.home() / '.config'}/git/ignore"
    users = ask("config", "--path", "--default", default, "--get", "core.excludesFile")
    check = ["git", "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(check, cwd=root, env=env, stdin=pipe, stdout=pipe, stderr=nowhere) as git:
        try:
            yield Repository(root, (users, own), git)
        finally:
            git.kill()  # a child that was forked meanwhile would hold its input open


def _unanswered(root: Path, reason: str) -> InvalidSpec:
    return InvalidSpec(
        f"Nothing was uploaded, because git cannot say what {root} ignores: {reason}. Or copy the "
        "code to a folder outside the repository."
    )
