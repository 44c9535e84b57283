"""The folder that holds one sandbox's state, and how processes tell whether it is in use."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kuberay_nb._core.errors import Error


@dataclass(frozen=True)
class Home:
    """The paths of one sandbox's files."""

    path: Path

    @classmethod
    def find(cls, path: Path | str | None = None) -> Home:
        """The given folder, or else `$KUBERAY_NB_HOME`, or else the user's state folder."""
        default = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        state = Path(os.environ.get("XDG_STATE_HOME") or default, "kuberay-nb")
        return cls(Path(path or os.environ.get("KUBERAY_NB_HOME") or state).expanduser().resolve())

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def control_plane(self) -> Path:
        return self.path / "control-plane"

    @property
    def inventory(self) -> Path:
        """The pools from which the Nodes are made."""
        return self.control_plane / "inventory.yaml"

    @property
    def nodes(self) -> Path:
        return self.path / "nodes"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def failure(self) -> Path:
        """Why the last supervisor gave up, if it did."""
        return self.logs / "failure.txt"

    @property
    def control_lock(self) -> Path:
        """Held by whoever is starting or stopping the sandbox."""
        return self.path / "sandbox-turn.lock"

    @property
    def alive_lock(self) -> Path:
        """The supervisor and its programs inherit this lock, so it is free once all have ended."""
        return self.path / "sandbox-alive.lock"

    @property
    def _record(self) -> Path:
        return self.control_plane / "supervisor.json"

    def claim(self) -> None:
        """Make the folder, unless starting would wipe files that no sandbox wrote."""
        ours = (self.kubeconfig, self.control_plane, self.nodes, self.logs)
        foreign = [path.name for path in ours if os.path.lexists(path)]
        if foreign and not self.alive_lock.exists():
            raise Error(
                f"{self.path} already holds {', '.join(foreign)}, which the sandbox would "
                "overwrite. Set KUBERAY_NB_HOME to an empty folder."
            )
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.alive_lock.touch(mode=0o600)

    def clear(self) -> None:
        """Remove credentials, data and volumes. Logs stay until the next start."""
        self.kubeconfig.unlink(missing_ok=True)
        for folder in (self.control_plane, self.nodes):
            remove_folder(folder)

    def renew(self) -> None:
        """Empty the folder for a new start."""
        self.clear()
        shutil.rmtree(self.logs, ignore_errors=True)
        for folder in (self.control_plane, self.nodes, self.logs):
            folder.mkdir(mode=0o700, exist_ok=True)

    def is_occupied(self) -> bool:
        """Whether a supervisor or one of its programs is still alive."""
        if not self.alive_lock.exists():
            return False
        import fcntl  # not on Windows, where this module must still load

        with self.alive_lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def read_record(self) -> SupervisorRecord | None:
        try:
            return msgspec.json.decode(self._record.read_bytes(), type=SupervisorRecord)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def write_record(self, record: SupervisorRecord) -> None:
        draft = self._record.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._record)


def remove_folder(folder: Path) -> None:
    """Delete a folder, even if it holds read-only ones."""
    for parent, _, _ in os.walk(folder):
        with contextlib.suppress(OSError):
            Path(parent).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


class SupervisorRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A supervisor's state file. `server` is set only while it is ready for clients."""

    pid: int
    programs_group: int | None = None
    server: str | None = None
    crds: str | None = None
    kuberay: str | None = None
    kueue: str | None = None


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-8:])
