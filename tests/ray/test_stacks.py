"""Stacks of real processes, with no Ray, and how they are compared and shown."""

import json
import os
import signal
import subprocess
import sys
import uuid

import pytest

from kuberay_nb._core.redaction import Masker
from kuberay_nb._ray.remote import ask_stacks
from kuberay_nb._ray.remote.processes import watched
from kuberay_nb._ray.stacks import from_answer
from kuberay_nb._spec import programs
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, as in a Pod")

JOINS_JAX = """\
import atexit, sys, threading, types
state = types.SimpleNamespace(client=1, shutdown=lambda: print("waits"))
sys.modules["jax._src.distributed"] = types.SimpleNamespace(global_state=state)
import colorsys
atexit.register(lambda: state.shutdown())
print("started")
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a program as a job's process, and returns once it has printed a line."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    started = []

    def start(program, command=f"{sys.executable} train.py"):
        (tmp_path / "train.py").write_text(program)
        label = uuid.uuid4().hex
        env = {**os.environ, **watched(label, programs.source("watcher")), "PYTHONUNBUFFERED": "1"}
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        process = subprocess.Popen(
            command, shell=True, env=env, cwd=tmp_path, text=True, start_new_session=True, **pipes
        )
        started.append(process)
        process.first_line = process.stdout.readline().strip()
        process.stacks = lambda: shown({0: ask_stacks.processes(label)})
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        with process:
            pass


def shown(hosts):
    answer = json.loads(
        json.dumps({str(h): found for h, found in hosts.items() if found != "lost"})
    )
    return from_answer(answer, {host: str(host) for host in hosts}, Masker(secrets=["planted-77"]))


def test_a_process_its_threads_and_its_children_answer_and_go_on(start):
    job = start("""\
import os, subprocess, sys, threading, time
def load():
    time.sleep(600)  # planted-77
if os.fork() == 0:
    load()
child = subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1)
child.stdout.readline()
subprocess.Popen(["sleep", "600"])
threading.Thread(target=load, daemon=True).start()
print("up"); print(input())
""")
    eventually(lambda: str(job.stacks()).count("in load") == 2, timeout=20)
    stacks = job.stacks()
    text = str(stacks)
    assert text.startswith("Host 0 is in `train.py:10` (<module>).\n")
    assert text.count("train.py:3 in load: time.sleep(600) # <hidden>") == 2
    assert "Another thread:" in text
    assert "<string>:1 in <module>" in text
    assert "sleep 600\n  no stack: it is not Python" in text
    assert "sitecustomize" not in text
    assert job.stacks() == stacks
    assert "planted" not in json.dumps(stacks.to_dict())
    print("on", file=job.stdin, flush=True)
    assert job.stdout.readline() == "on\n"


def test_c_code_that_keeps_the_lock_is_found_and_not_interrupted(start, monkeypatch):
    monkeypatch.setattr(ask_stacks, "THREAD_SECONDS", 0.3)
    # A signal would end poll() with -1, whatever its handler's flags.
    job = start("""\
import ctypes, struct
libc, stdin = ctypes.PyDLL(None), ctypes.create_string_buffer(struct.pack("ihh", 0, 1, 0))
libc.write(1, b"up\\n", 3); print(libc.poll(stdin, 1, -1))
""")
    assert str(job.stacks()).startswith("Host 0 is in `train.py:3`")
    assert job.communicate("\n")[0] == "1\n"
    assert job.returncode == 0


def test_a_process_without_the_handler_gets_no_signal(start, monkeypatch):
    monkeypatch.setattr(ask_stacks, "THREAD_SECONDS", 0.2)
    monkeypatch.setattr(ask_stacks, "SIGNAL_SECONDS", 0.2)
    job = start("""\
import ctypes, faulthandler, signal
faulthandler.unregister(signal.SIGURG)
libc = ctypes.PyDLL(None); libc.write(1, b"up\\n", 3); libc.pause()
""")
    with monkeypatch.context() as patch:
        patch.setattr(os, "kill", lambda *_: pytest.fail("signalled"))
        eventually(lambda: "it did not answer" in str(job.stacks()), timeout=20)


def test_the_users_own_sitecustomize_still_runs(start, tmp_path, monkeypatch):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("WHOSE = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(own))
    job = start("import sitecustomize; print(sitecustomize.WHOSE); input()")
    assert job.first_line == "theirs"
    assert "train.py:1" in str(job.stacks())


def process(*places, pid=1):
    frames = [
        {
            "file": file,
            "line": line,
            "function": name,
            "code": "",
            "is_library": "/" in file or "-nb" in file,
        }
        for file, line, name in places
    ]
    return [{"pid": pid, "command": f"python train.py --rank {pid}", "threads": [frames]}]


def test_the_odd_host_comes_first_and_equal_ones_show_once():
    waiting = (
        ("train.py", 9, "step"),
        ("jax/a.py", 1, "a"),
        ("jax/b.py", 2, "b"),
        ("jax/lax.py", 3, "psum"),
    )
    hosts = {host: process(*waiting, pid=host) for host in range(4)}
    stacks = shown({**hosts, 2: process(("loader.py", 41, "read"))})
    assert stacks.groups == [[2], [0, 1, 3]]
    assert str(stacks).splitlines() == [
        "Host 2 is in `loader.py:41` (read); "
        "the other 3 are in `train.py:9` (step), inside `psum` of jax/lax.py.",
        "",
        "Host 2: python train.py --rank 1",
        "  loader.py:41 in read",
        "",
        "Hosts 0-1, 3: python train.py --rank 0",
        "  train.py:9 in step",
        "  jax/a.py:1 in a",
        "  jax/lax.py:3 in psum",
    ]
    assert len(stacks.to_dict()[0][0]["threads"][0]) == 4
    assert stacks != shown(hosts)


def test_a_silent_host_is_not_taken_for_an_idle_one():
    assert (
        str(shown({0: [], 1: "lost"})) == "Host 0 is running no job or cell; host 1 did not answer."
    )


def test_a_cell_is_shown_and_not_the_loader_that_runs_it():
    loader = ("<string>", 1, "<module>"), ("<kuberay-nb warm>", 41, "main")
    stacks = shown({0: process(*loader), 1: process(*loader, ("<cell 3>", 9, "next_batch"))})
    assert str(stacks).startswith(
        "Host 0 is between cells; host 1 is in `<cell 3>:9` (next_batch)."
    )
    assert "<string>" not in str(stacks)


@pytest.mark.parametrize(
    ("ending", "code", "waits"),
    [
        ("raise ValueError", 1, False),
        ("pass", 0, True),
        ("sys.exit(3)", 3, False),
        ("exit('no shard')", 1, False),
        ("early_exit(1)", 1, False),
        ("sys.exit(0)", 0, True),
        ("sys.exit()", 0, True),
        ("try: sys.exit(2)\nexcept SystemExit as error: raise SystemExit(error.code - 2)", 0, True),
        (
            "def test(): raise ValueError\ntry: test()\nexcept ValueError as error:\n"
            "  sys.last_value, sys.last_traceback = error, error.__traceback__.tb_next",
            0,
            True,
        ),
    ],
)
def test_only_a_host_that_failed_does_not_wait_for_the_others_at_exit(start, ending, code, waits):
    job = start(f"from sys import exit as early_exit\n{JOINS_JAX}{ending}")
    assert ("waits" in job.stdout.read(), job.wait()) == (waits, code)


@pytest.mark.parametrize("failure", ["sys.exit(1)", "raise ValueError"])
def test_a_host_that_failed_runs_its_exit_handlers_and_keeps_its_writes(start, tmp_path, failure):
    before = "import atexit; file = open('out', 'w'); atexit.register(file.write, 'last')\n"
    job = start(f"{before}{JOINS_JAX}file.write('first ')\n{failure}")
    assert (job.stdout.read(), job.wait()) == ("", 1)
    assert (tmp_path / "out").read_text() == "first last"


def test_code_that_catches_an_exit_is_not_disturbed_once_jax_has_joined(start):
    job = start(f"""{JOINS_JAX}
import argparse, concurrent.futures, pickle, traceback
class Options: exit = sys.exit
try: Options().exit(5)
except SystemExit as error: print(repr(pickle.loads(pickle.dumps(error))))
try: argparse.ArgumentParser().parse_args(["--wrong"])
except SystemExit: print(traceback.format_exc().splitlines()[-1])
print(repr(concurrent.futures.ThreadPoolExecutor().submit(sys.exit, 3).exception()))
""")
    said = ["SystemExit(5)", "SystemExit: 2", "SystemExit(3)", "waits"]
    assert (job.stdout.read().splitlines(), job.wait()) == (said, 0)


def test_without_jax_sys_exit_is_as_it_was(start):
    job = start("""\
import pickle, sys
try: pickle.loads(pickle.dumps(sys.exit))()
except BaseException as error: print(type(error) is SystemExit, error.code)
exit(4)
""")
    assert (job.first_line, job.wait()) == ("True None", 4)


def test_a_guard_ends_what_a_command_left_and_is_no_orphan_itself(start):
    job = start("""\
import ctypes, os, psutil
from kuberay_nb._ray.remote.processes import start_guarded
from kuberay_nb._spec.programs import source
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # orphans come here, as to a Pod's first process
command, guard = start_guarded(["sleep", "600"], dict(os.environ), source("guard"))
guard.stdin.close()
guard.wait()
print(command.wait(), psutil.Process().children())
""")
    assert job.first_line == "-15 []"
