"""Cells through the real relay, keepers and warm processes, with no Ray."""

import contextlib
import io
import os
import signal
import socket
import threading
import time

import pytest

import kuberay_nb as kn
from kuberay_nb._ray import cells
from kuberay_nb._ray.remote import relay, values
from kuberay_nb._ray.remote.wire import Messages, message
from tests.ray.local_hosts import SECRET, attach, local_hosts

SETUP = """
import os, pathlib, signal, sys, time
rank, runs = int(os.environ["TPU_WORKER_ID"]), 0
def reach(path): pathlib.Path(f"{path}{rank}").touch()
def wait_for(path):
    while not os.path.exists(path): time.sleep(0.01)
def ignore_interrupts(): signal.signal(signal.SIGINT, signal.SIG_IGN)
"""


@pytest.fixture(scope="module")
def shared():
    with local_hosts(2, patience_seconds=0.5, stop_seconds=2) as hosts:
        yield hosts


@pytest.fixture
def hosts(shared):
    shared.run(SETUP)
    return shared


def until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def once_reached(mark, action, hosts=(0, 1)):
    """Act from another thread, when these hosts have called `reach(mark)`."""

    def wait():
        until(lambda: all(mark.with_name(f"{mark.name}{host}").exists() for host in hosts))
        action()

    threading.Thread(target=wait, daemon=True).start()


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture
def interruptible():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_variables_stay_for_source_functions_and_subsets(hosts):
    def scaled(by, *, plus):
        return int(os.environ["TPU_WORKER_ID"]) * by + plus

    connections = len(hosts._hold.connections)
    assert hosts.run("w = rank + 10\nw") == [10, 11]
    assert hosts[1].run("w += 5") == [None]
    assert hosts[::-1].run("w") == [16, 10]
    assert hosts.run(scaled, 3, plus=1) == [1, 4]
    assert hosts.run(len, bytes(5_000_000)) == [5_000_000] * 2
    assert len(hosts._hold.connections) == connections


def test_a_cell_shows_masked_output_of_native_code_too_and_its_last_expression(hosts, capsys):
    hosts._run_cell(f"print('{SECRET}')\nos.write(2, b'native\\n')\nprint('end', end='')\nrank + 7")
    out, err = capsys.readouterr()
    assert SECRET not in out
    assert "end" in out
    assert "native" in err
    assert {"[host 0] 7", "[host 1] 8"} <= set(out.splitlines())


def test_output_shows_while_the_cell_runs(hosts, tmp_path, monkeypatch):
    go = tmp_path / "go"
    monkeypatch.setattr("builtins.print", lambda text, **_: "early" in text and go.touch())
    assert hosts.run(f"print('early'); wait_for('{go}'); 1") == [1, 1]


def test_an_error_names_its_host_and_line_and_frees_the_others(hosts, tmp_path):
    with pytest.raises(kn.CellFailed) as failure:
        hosts.run(
            f"runs = 5\nif rank: wait_for('{tmp_path}/at0'); raise ValueError('{SECRET}')\n"
            f"reach('{tmp_path}/at'); time.sleep(600)"
        )
    cause, _, others = str(failure.value).partition("stopped on the others")
    assert "host 1 (Pod pod-1)" in cause
    assert "; raise ValueError" in cause
    assert "time.sleep(600)" in others
    assert SECRET not in cause
    assert "kuberay-nb" not in cause
    assert hosts.run("runs") == [5, 5]


def test_a_host_that_cannot_be_interrupted_is_replaced_after_the_error_has_shown(
    hosts, capsys, tmp_path
):
    mark = tmp_path / "at"
    source = f"if rank: wait_for('{mark}0'); 1 / 0\nignore_interrupts(); reach('{mark}')"
    with pytest.raises(kn.CellFailed, match=r"(?s)ZeroDivision.*host 0.*variables are gone"):
        hosts.run(f"{source}; time.sleep(600)")
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert hosts.run("'rank' in dir()") == [False, True]


def test_interrupt_says_where_the_hosts_were_and_keeps_variables(hosts, tmp_path, interruptible):
    once_reached(tmp_path / "at", interrupt)
    with pytest.raises(KeyboardInterrupt, match=r"(?s)Variables are kept.*time.sleep\(600\)"):
        hosts.run(f"runs += 1; reach('{tmp_path}/at'); time.sleep(600)")
    assert hosts.run("runs") == [1, 1]


def test_a_host_that_computes_is_waited_for_unless_restarted(tmp_path, monkeypatch, interruptible):
    # As in a compile, the interrupt is heeded only afterwards.
    source = f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]); reach('{tmp_path}/at')
while not os.path.exists('{tmp_path}/go'): pass
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
"""

    def when_spared(action):
        monkeypatch.setattr("builtins.print", lambda text, **_: "computing" in text and action())
        for file in tmp_path.iterdir():
            file.unlink()
        once_reached(tmp_path / "at", interrupt, hosts=[0])

    with local_hosts(1, stop_seconds=1, stop_chances=600) as hosts:
        hosts.run(SETUP)
        when_spared((tmp_path / "go").touch)
        with pytest.raises(KeyboardInterrupt, match="Variables are kept"):
            hosts.run(source)
        when_spared(interrupt)
        with pytest.raises(KeyboardInterrupt):
            hosts.run(source)
        monkeypatch.undo()
        hosts.restart()
        assert hosts.run("'rank' in dir()") == [False]


def test_a_crash_is_named_in_a_cell_and_between_cells(hosts, capsys):
    with pytest.raises(kn.CellFailed, match=r"(?s)host 1.*exited with code 3"):
        hosts.run("if rank: os._exit(3)")
    (pid,) = hosts[0].run("os.getpid()")
    os.kill(pid, signal.SIGKILL)
    until(lambda: not os.path.exists(f"/proc/{pid}"))  # noqa: PTH110
    assert hosts.run("'rank' in dir()") == [False, False]
    assert "killed by signal 9" in capsys.readouterr().err


def test_exit_and_a_syntax_error_lose_nothing(hosts):
    for source, said in (("sys.exit(2)", "SystemExit"), ("def (", "SyntaxError")):
        with pytest.raises(kn.CellFailed, match=said):
            hosts.run(source)
    assert hosts.run("rank") == [0, 1]


def test_text_that_cannot_be_encoded_does_not_hold_the_hosts_up(hosts):
    source = "print('☃'); type('File', (), {'__repr__': lambda _: os.fsdecode(b'caf\\xe9')})()"
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as narrow:
        hosts[0]._run_cell(source)
    assert narrow.buffer.getvalue() == b"\\u2603\ncaf?\n"
    assert hosts.run("rank") == [0, 1]


def test_a_child_that_a_cell_forked_does_not_answer_for_it(hosts):
    assert hosts.run("if (child := os.fork()) == 0: sys.exit()\nos.waitpid(child, 0)[1]") == [0, 0]
    assert hosts.run("rank") == [0, 1]


def test_bad_input_loses_nothing(hosts, monkeypatch):
    for arguments in ((3,), ("rank", 1), (len, threading.Lock())):
        with pytest.raises(kn.InvalidSpec):
            hosts.run(*arguments)
    with pytest.raises(kn.CellFailed, match=r"(?s)cannot come back.*allow_pickle"):
        hosts.run("runs += 1; object()")
    monkeypatch.setattr(values, "MAX_BYTES", 4 * 2**20)
    with pytest.raises(kn.CellFailed, match=r"share of the limit is 2\.0 MiB"):
        hosts.run("bytes(3 * 2**20)")
    assert hosts[0].run("bytes(3 * 2**20)") == [bytes(3 * 2**20)]
    assert hosts.run("runs") == [1, 1]


class Cut:
    """A connection that breaks after passing so many bytes, in either direction."""

    def __init__(self, connection, sends, reads):
        self.connection, self.sends, self.reads = connection, sends, reads
        self.settimeout, self.close = connection.settimeout, connection.close

    def sendall(self, data):
        self.connection.sendall(data[: self.sends])
        if self.sends < len(data):
            raise BrokenPipeError

    def recv(self, size):
        data = self.connection.recv(min(size, self.reads)) if self.reads else b""
        self.reads -= len(data)
        return data


@pytest.mark.parametrize(("sends", "reads"), [(20, 0), (9999, 0), (9999, 30), (9999, 700)])
def test_a_dropped_connection_loses_no_output_and_runs_nothing_twice(hosts, capsys, sends, reads):
    hosts._cells._connection = Cut(hosts._cells._connection, sends, reads)
    source = "runs += 1\nfor n in range(30): print(n); time.sleep(0.001)\nruns"
    assert hosts[0].run(source) == [1]
    assert capsys.readouterr().out.split() == [str(n) for n in range(30)]
    assert hosts[0].run("runs") == [1]


def test_a_silent_connection_is_given_up(hosts, monkeypatch):
    monkeypatch.setattr(cells, "SILENCE_SECONDS", 0.2)
    hosts._cells.disconnect()
    hosts._cells._connection, silent = socket.socketpair()
    with silent:
        assert hosts.run("runs += 1; runs") == [1, 1]


def test_another_kernel_sees_the_end_of_a_cell_and_its_variables(hosts, tmp_path, capsys):
    source = f"print('before'); runs += 1; reach('{tmp_path}/at'); 1 / 0"
    files = {"version": "", "bases": [""], "patch_bytes": 0}
    cell = {"source": source, "name": "<cell 1>", "show": True, **files}
    request = {"id": "left", "hosts": [0], "start": 0, "stop": False}
    with hosts._hold.connect() as gone:  # its connection stays, as through a dead VPN
        gone.sendall(message("run", cell=cell, idle_seconds=600, **request))
        until((tmp_path / "at0").exists)
        assert attach(hosts._hold).run("runs") == [1, 0]
    out, err = capsys.readouterr()
    assert out == "before\n"
    assert "ZeroDivisionError" in err


def test_a_wrong_token_gets_no_answer(hosts):
    with socket.create_connection(hosts._hold.address) as stranger:
        stranger.sendall(b"x" * 64 + message("follow", id="any", start=0, stop=False))
        assert stranger.recv(100) == b""


def test_edits_reach_hosts_that_missed_some_or_were_restarted(hosts, tmp_path):
    (tmp_path / "model.py").write_text("SIZE = 1")
    (tmp_path / "old.txt").touch()
    synced = attach(hosts._hold, tmp_path)
    assert synced.run("import model; model.SIZE") == [1, 1]
    (tmp_path / "model.py").write_text("SIZE = 2")
    assert synced[0].run("model.SIZE") == [2]
    (tmp_path / "new.txt").touch()
    assert synced.run("model.SIZE") == [2, 2]
    hosts[1].restart()
    (tmp_path / "old.txt").unlink()
    source = "import os; 'model' in dir(), [n for n in os.listdir() if n.endswith('.txt')]"
    assert synced.run(source) == [(True, ["new.txt"]), (False, ["new.txt"])]


def test_hosts_at_different_versions_all_catch_up_and_keep_what_cells_wrote(hosts, tmp_path):
    read = "{p.name: p.read_text() for p in pathlib.Path().glob('*.cfg')}"
    synced, a, b = attach(hosts._hold, tmp_path), tmp_path / "a.cfg", tmp_path / "b.cfg"
    a.write_text("1")
    synced.run("")
    a.write_text("2")
    b.write_text("2")
    synced[0].run("")
    a.write_text("1")
    b.unlink()
    (tmp_path / "c.cfg").touch()
    assert synced.run(read) == [{"a.cfg": "1", "c.cfg": ""}] * 2
    synced[0].run("pathlib.Path('a.cfg').write_text('mine')")
    synced[1].restart()
    assert [files["a.cfg"] for files in synced.run(f"import pathlib; {read}")] == ["mine", "1"]
    synced[1].restart()
    b.write_text("3")
    assert [files["a.cfg"] for files in synced.run(f"import pathlib; {read}")] == ["mine", "1"]


def test_a_lost_host_is_named_and_restart_takes_all_anew(tmp_path):
    with local_hosts(2, patience_seconds=0) as hosts:
        hosts.run(SETUP)
        once_reached(tmp_path / "at", hosts._hold.keepers[1].kill)
        with pytest.raises(kn.CellFailed, match=r"host 1 \(Pod pod-1\):\nIt was lost"):
            hosts.run(f"reach('{tmp_path}/at'); wait_for('{tmp_path}/go')")
        (tmp_path / "go").touch()
        with pytest.raises(kn.CellFailed, match="was lost"):
            hosts.run("runs += 1")
        assert hosts[0].run("runs") == [0]
        hosts[0].run("reach('saved')")
        hosts.restart()
        assert hosts.run("import os; 'rank' in dir(), os.listdir()") == [
            (False, ["saved0"]),
            (False, []),
        ]


def test_idle_hosts_are_let_go_but_never_in_a_cell():
    with local_hosts(1, idle_seconds=1) as hosts:
        assert hosts.run("import time; time.sleep(2.5); 1") == [1]
        until(lambda: not any(keeper.is_alive() for keeper in hosts._hold.keepers))


def test_the_relay_drops_the_oldest_output_but_no_ending(monkeypatch):
    monkeypatch.setattr(relay, "KEPT_OUTPUT_BYTES", 1000)
    cell = relay.Cell("id", [0, 1])
    cell.add(0, {"kind": "ended"}, bytes(5000))
    for n in range(100):
        cell.add(1, {"kind": "text", "text": str(n)})
    kept = [header["n"] for header, _ in Messages().feed(b"".join(cell.events.values()))]
    assert kept == [0, 98, 99, 100]


def test_a_cell_has_one_name_on_all_hosts_whatever_each_ran_before(hosts):
    hosts[0].run("runs")
    first, second = hosts.run("sys._getframe().f_code.co_filename")
    assert first == second


def test_a_function_keeps_its_source_when_later_cells_have_run(hosts):
    hosts.run("def fail(): raise ValueError(1 + 1)")
    with pytest.raises(kn.CellFailed, match=r"raise ValueError\(1 \+ 1\)"):
        hosts.run("fail()")
