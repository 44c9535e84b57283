"""Start, find and stop the sandbox."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import msgspec
import psutil
from filelock import FileLock

from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, WaitTimeout
from kuberay_nb._core.timing import Deadline
from kuberay_nb._profiles.inventory import Inventory, as_inventory
from kuberay_nb._sandbox import programs, releases
from kuberay_nb._sandbox.home import Home, SupervisorRecord, last_lines
from kuberay_nb._spec.files.text import FilePath

IDLE_SECONDS = 2 * 3600
_OLDEST_RAY = (2, 61)
_START_SECONDS = 240
_STOP_SECONDS = 30


def up(
    *,
    home: Path | str | None = None,
    crds: Path | None = None,
    inventory: Inventory | FilePath | None = None,
    kuberay: str | None = None,
    kueue: bool = False,
    idle_seconds: float = IDLE_SECONDS,
) -> Path:
    """Start the sandbox, or find the one that runs, and return its kubeconfig's path.

    `kuberay` is the version of the real operator to run in place of the built-in one.
    """
    programs.require_platform()
    folder = Home.find(home)
    real = releases.chosen(kuberay, kueue)
    if crds is not None:
        if real:
            raise InvalidSpec(f"{real[0]} comes with its own CRDs. Leave out --crds.")
        crds = Path(crds).expanduser().resolve()
        if not crds.is_dir():
            raise InvalidSpec(f"{crds} is not a folder. Name the one that holds KubeRay's CRDs.")
    source = real[0].folder / "crd" / "bases" if real else crds
    asked = SupervisorRecord(
        crds=str(source) if source else None,
        kuberay=real[0].version if real else None,
        kueue=releases.KUEUE.version if kueue else None,
        idle_seconds=idle_seconds,
    )
    nodes = None if inventory is None else as_inventory(inventory)
    if status(home=folder.path) is None:
        require_ray()
        # Not under the lock, or `down` would wait for the build.
        for release in real:
            release.fetch()
    with _locked(folder):
        running = status(home=folder.path) or _start(folder, nodes, asked)
        if nodes is not None and (built := Inventory.load(folder.inventory)) != nodes:
            raise _runs_with(f"other nodes: {built._summary()}")
    if crds and running.crds != asked.crds:
        raise _runs_with(f"other CRDs ({running.crds or 'the built-in ones'})")
    if (kuberay and running.kuberay != asked.kuberay) or (kueue and not running.kueue):
        raise _runs_with(f"{running.controllers}, not with {' and '.join(map(str, real))}")
    return folder.kubeconfig


def status(*, home: Path | str | None = None) -> SupervisorRecord | None:
    """The record of the sandbox, if it is running."""
    folder = Home.find(home)
    record = folder.read_record()
    return record if record and record.server and _supervisor(folder) else None


def down(*, home: Path | str | None = None) -> None:
    """Stop the sandbox, if it runs, and delete everything in it."""
    folder = Home.find(home)
    if folder.alive_lock.exists():
        with _locked(folder):
            _stop(folder)
            folder.clear()


def require_ray() -> None:
    """Raise unless this Python has a Ray that the sandbox can run."""
    try:
        version = metadata.version("ray")
    except metadata.PackageNotFoundError:
        version = "none"
    if releases.minor(version) < _OLDEST_RAY:
        oldest = ".".join(map(str, _OLDEST_RAY))
        raise Error(
            f"The sandbox needs Ray {oldest} or later, and this Python has {version}. Run "
            f"`pip install 'ray[default]>={oldest}'`; if pip finds none, use a newer Python to run "
            "`kuberay-nb sandbox up`, and connect from here again. Real clusters work with the Ray "
            "you have."
        )


@contextlib.contextmanager
def _locked(home: Home) -> Iterator[None]:
    """Hold the lock under which one process at a time starts or stops the sandbox."""
    lock = FileLock(home.control_lock, mode=0o600)
    try:
        home.claim()
        lock.acquire()
    except OSError as error:
        raise Error(
            f"The sandbox cannot keep its state in {home.path}: {error}. "
            "Set KUBERAY_NB_HOME to a folder of your own."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _runs_with(what: str) -> Conflict:
    return Conflict(
        f"The sandbox already runs with {what}. Run `kuberay-nb sandbox down` first, which deletes "
        "everything in it, or set KUBERAY_NB_HOME to start a second one."
    )


def _start(home: Home, inventory: Inventory | None, asked: SupervisorRecord) -> SupervisorRecord:
    programs.locate()

    def is_ready_or_gone() -> bool:
        return status(home=home.path) is not None or _supervisor(home) is None

    # One may still be starting for a caller that was interrupted, or be on its way out.
    _wait_until(is_ready_or_gone, _START_SECONDS)
    if running := status(home=home.path):
        return running
    _stop(home)
    _spawn(home, inventory, asked)
    in_time = _wait_until(is_ready_or_gone, _START_SECONDS)
    if running := status(home=home.path):
        return running
    _stop(home)
    if not in_time:
        raise WaitTimeout(f"The sandbox did not start in {_START_SECONDS} s. See {home.logs}.")
    cause = home.failure if home.failure.exists() else home.logs / "supervisor.log"
    raise Error(f"The sandbox did not start. {last_lines(cause)}\nIts logs are in {home.logs}.")


def _spawn(home: Home, inventory: Inventory | None, asked: SupervisorRecord) -> None:
    import fcntl

    from kuberay_nb._sandbox.nodes import DEFAULT_INVENTORY

    home.renew()
    (inventory or DEFAULT_INVENTORY).save(home.inventory)
    command = [sys.executable, "-m", "kuberay_nb._sandbox.supervisor", str(home.path)]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with home.alive_lock.open() as lock, (home.logs / "supervisor.log").open("wb") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Returns once the supervisor has detached and written its record.
        subprocess.run(
            [*command, str(lock.fileno()), msgspec.json.encode(asked).decode()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=home.control_plane,
            env=env,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )


def _stop(home: Home) -> None:
    if supervisor := _supervisor(home):
        processes = [supervisor]
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += supervisor.children(recursive=True)
            supervisor.terminate()
        _wait_until(lambda: not _is_alive(supervisor), _STOP_SECONDS)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        _wait_until(lambda: not any(map(_is_alive, processes)), _STOP_SECONDS)
    record = home.read_record()
    if record and record.programs_group and home.is_occupied():
        # Their guard was killed too. The held lock shows that the group's id is still theirs.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(record.programs_group, signal.SIGKILL)
    if not _wait_until(lambda: not home.is_occupied(), _STOP_SECONDS):
        raise Conflict(
            f"A sandbox that cannot be stopped from here is using {home.path}, perhaps on another "
            "machine that shares the folder. Stop it there, or set KUBERAY_NB_HOME to another."
        )


def _supervisor(home: Home) -> psutil.Process | None:
    """Find the supervisor's process by its record and the home in its command line."""
    record = home.read_record()
    if record is None or not home.is_occupied():
        return None
    try:
        process = psutil.Process(record.pid)
        # A dead supervisor's id may have gone to another process.
        return process if str(home.path) in process.cmdline() else None
    except psutil.Error:
        return None


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = Deadline(seconds)
    while not condition():
        if deadline.passed:
            return False
        time.sleep(0.05)
    return True
