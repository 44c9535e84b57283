"""The folder that holds one sandbox's state, and how processes tell whether it is in use."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path

import msgspec

from kuberay_nb._core.errors import Error


class Home:
    """The paths of one sandbox's files."""

    def __init__(self, path: Path) -> None:
        self.path, self.kubeconfig = path, path / "kubeconfig"
        self.control_plane, self.nodes = path / "control-plane", path / "nodes"
        self.logs = path / "logs"
        self.inventory = self.control_plane / "inventory.yaml"
        """The pools from which the Nodes are made."""
        self.failure = self.logs / "failure.txt"
        """Why the last supervisor gave up, if it did."""
        self.control_lock = path / "sandbox-turn.lock"
        """Held by whoever is starting or stopping the sandbox."""
        self.alive_lock = path / "sandbox-alive.lock"
        """The supervisor and its programs inherit this lock, so it is free once all have ended."""
        self._record = self.control_plane / "supervisor.json"

    @classmethod
    def find(cls, path: Path | str | None = None) -> Home:
        """The given folder, or else `$KUBERAY_NB_HOME`, or else the user's state folder."""
        default = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        state = Path(os.environ.get("XDG_STATE_HOME") or default, "kuberay-nb")
        return cls(Path(path or os.environ.get("KUBERAY_NB_HOME") or state).expanduser().resolve())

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
    """What a supervisor was asked to run, and its state."""

    crds: str | None = None
    """The folder that the CRDs come from, if they are not the built-in ones."""
    kuberay: str | None = None
    kueue: str | None = None
    """The versions of the real controllers."""
    idle_seconds: float = 0
    pid: int = 0
    programs_group: int | None = None
    server: str | None = None
    """Set only while it is ready for clients."""

    @property
    def controllers(self) -> str:
        operator = f"KubeRay {self.kuberay}" if self.kuberay else "the built-in operator"
        return f"{operator} and Kueue {self.kueue}" if self.kueue else f"{operator} and no Kueue"


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-8:])
