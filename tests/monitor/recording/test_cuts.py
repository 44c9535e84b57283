"""Recorders that are really killed, and really run out of room, in processes of their own."""

import ctypes
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._api import recording as recorder
from kuberay_nb._monitor.recording.writer import Writer
from tests.monitor.recording.story import BLANK, START, event, record, step, worker
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.slow


def start(function, *args):
    """Runs a function of this file, which gets its arguments as text."""
    code = f"from tests.monitor.recording.test_cuts import *; {function.__name__}(*sys.argv[1:])"
    command = [sys.executable, "-c", code, *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


def spilled(recording):
    return recording._state_at(recording._times[-1]).spill["run-head"].spilled_total_bytes


def write_for_ever(file):
    writer = Writer(Path(file), BLANK, uid="u")
    for number in count():
        writer.write(step(number), START + 2 * number)
        print(number, flush=True)
        time.sleep(0.005)


def test_it_opens_while_written_and_after_kill_9(tmp_path):
    file = tmp_path / "run.sqlite"
    with start(write_for_ever, file) as child:
        try:
            child.stdout.readline()
            with pytest.raises(kn.Conflict, match="Another recorder"):
                record(file, [])
            early = kn.replay(file)
            seen = spilled(early)
            eventually(lambda: int(child.stdout.readline()) > 3)
        finally:
            child.kill()
        done = max([4, *map(int, child.stdout.read().split())])
    assert spilled(kn.replay(file)) // 1000 in (done, done + 1)
    assert spilled(early) == seen
    assert len(kn.replay(record(file, [step(10**6)]))._gaps) == 1


def die_in_a_tick(file):
    writer = Writer(Path(file), BLANK, uid="u")
    # With no cache, the half-written tick reaches the file.
    writer._db.execute("PRAGMA cache_size = 1")
    writer._add_samples = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    writer.write(step(9, events=[event(str(n), "long " * 200) for n in range(200)]), START + 18)


def replay_with_no_rights(file):
    if os.getuid() == 0:  # Root ignores a file's mode until it gives up its capabilities.
        header = (ctypes.c_uint32 * 2)(0x20080522, 0)
        assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
    with pytest.raises(PermissionError):
        Path(file).with_name("probe").touch()
    print(spilled(kn.replay(file)))
    print([name for name in ("ray", "kuberay_nb._sandbox") if name in sys.modules])


def test_half_a_tick_is_dropped_even_in_a_read_only_folder(tmp_path):
    file = record(tmp_path / "run.sqlite", map(step, range(4)))
    opened_before, size = kn.replay(file), file.stat().st_size
    with start(die_in_a_tick, file) as child:
        assert child.wait() == -signal.SIGKILL
    assert file.stat().st_size > size
    modes = {path: path.stat().st_mode for path in (tmp_path, *tmp_path.iterdir())}
    for path, mode in modes.items():
        path.chmod(mode & 0o555)
    output, errors = start(replay_with_no_rights, file).communicate()
    for path, mode in modes.items():
        path.chmod(mode)
    assert output.split() == ["3000", "[]"], errors
    assert spilled(opened_before) == spilled(kn.replay(file)) == 3000
    assert kn.replay(file).events().empty


class Feed:
    """A cluster that takes a step whenever it is looked at."""

    closed, uid = False, "u"

    def __init__(self):
        self.store, self.steps, self.subscribers = self, 0, []

    @property
    def state(self):
        self.steps += 1
        return step(self.steps, pods=(worker(0, restarts=self.steps),))

    def current(self):
        return self.state

    with_jobs = current

    def add_jobs(self, jobs):
        assert not jobs

    def subscribe(self, subscriber):
        self.subscribers.append(subscriber)
        return self.subscribers.clear


def fill_the_disk(file, then):
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, unlimited[1]))
    recorder._TICK_SECONDS, feed = 0.001, Feed()
    running = kn.Recorder(feed, Path(file))
    eventually(lambda: "paused: Cannot record" in repr(running))
    if then == "make room":
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        eventually(lambda: repr(running).endswith(", recording>"))
        running.stop()
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, unlimited[1]))
        with pytest.raises(kn.Error, match="the disk has room"):
            running.stop()
    print(feed.steps)


@pytest.mark.parametrize("then", ["make room", "stop"])
def test_a_full_disk_pauses_the_recorder_and_is_raised_if_it_lasts(tmp_path, then):
    file = tmp_path / "run.sqlite"
    output, errors = start(fill_the_disk, file, then).communicate()
    assert errors.startswith("The recording of run is paused. Cannot record to"), errors
    last = kn.replay(file).pods()["restarts"][0]
    assert last == int(output) if then == "make room" else 5 < last < int(output)


def test_a_reader_that_holds_the_file_pauses_the_recorder(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(recorder, "_TICK_SECONDS", 0.05)
    feed, file = Feed(), tmp_path / "run.sqlite"
    with kn.Recorder(feed, file) as running:
        running._writer._db.execute("PRAGMA busy_timeout = 1")
        shell = sqlite3.connect(file, isolation_level=None)
        shell.execute("BEGIN EXCLUSIVE")
        eventually(lambda: "locked" in caplog.text)
        shell.close()
    assert kn.replay(file).pods()["restarts"][0] == feed.steps
    assert list(tmp_path.iterdir()) == [file]
