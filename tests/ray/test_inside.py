"""The program behind exec, upload, download and logs, as a plain process and as functions."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest

from kuberay_nb._ray.inside import COMMAND
from kuberay_nb._ray.remote import inside
from tests.support.waiting import eventually


@contextlib.contextmanager
def started(folder, verb, /, **arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, "RAY_TMPDIR": str(folder), "TMPDIR": str(folder)}
    with subprocess.Popen([sys.executable, *COMMAND[1:]], cwd=folder, env=env, **pipes) as program:
        inside.write_line(program.stdin, Path(inside.__file__).read_text())
        inside.write_line(program.stdin, {"verb": verb, **arguments})
        program.stdin.flush()
        yield program


def ask(folder, verb, /, **arguments):
    with started(folder, verb, **arguments) as program:
        return inside.read_line(program.stdout, -1)


def has_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def packed(source):
    stream = io.BytesIO()
    inside.send(source, inside.listing(source)[0], stream)
    return stream.getvalue()


def copy(source, target, *, overwrite=False):
    return inside.receive(io.BytesIO(packed(source)), str(target), source.name, overwrite=overwrite)


def tree(folder):
    paths = folder.rglob("*")
    return {str(p.relative_to(folder)): p.read_bytes() if p.is_file() else None for p in paths}


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    (folder / "deep" / "empty").mkdir(parents=True)
    (folder / "a.txt").write_bytes(b"\xef\xbb\xbfa\r\n")
    (folder / "deep" / "größe\n 1.bin").write_bytes(bytes(range(256)) * 2000)
    (folder / "nothing").touch()
    return folder


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_a_command_gives_its_code_and_both_streams_and_reads_nothing(tmp_path):
    reply = ask(tmp_path, "run", command=r"cat; printf 'a\377'; echo b >&2; exit 3", timeout=None)
    assert (reply["code"], reply["texts"], reply["was_ended"]) == (3, ["a\ufffd", "b\n"], False)


def test_a_command_starts_where_cells_do(tmp_path):
    request = {"folder": "cells", "command": "pwd -P", "timeout": None}
    assert ask(tmp_path, "run", **request)["texts"][0] == f"{tmp_path.resolve()}/cells/work\n"


def test_a_flood_is_cut_between_lines_and_says_so(tmp_path):
    text = ask(tmp_path, "run", command=["seq", "1000000", "1700000"], timeout=None)["texts"][0]
    note, first, *_, last = text.splitlines()
    assert ("left out" in note, len(first), last) == (True, 7, "1700000")
    assert len(text) < inside.KEPT_BYTES + 100


@pytest.mark.parametrize("how", ["timeout", "a word", "hanging up"])
def test_a_command_is_ended_with_its_children(tmp_path, how):
    command = "sleep 600 & echo $! > new; mv new pid; wait"
    with started(tmp_path, "run", command=command, timeout=2 if how == "timeout" else None) as run:
        eventually((tmp_path / "pid").exists)
        if how == "a word":
            os.write(run.stdin.fileno(), b"\n")
        elif how == "hanging up":
            run.stdin.close()
        assert inside.read_line(run.stdout, -1)["was_ended"]
    eventually(lambda: has_gone((tmp_path / "pid").read_text()))


def test_what_runs_in_the_background_stays_and_may_print(tmp_path):
    command = "(until [ -e go ]; do sleep 0.05; done; echo late; touch lived) &"
    assert ask(tmp_path, "run", command=command, timeout=None)["code"] == 0
    (tmp_path / "go").touch()
    eventually((tmp_path / "lived").exists)


def test_logs_are_the_newest_that_say_something_without_rays_marks(tmp_path):
    logs = tmp_path / "ray" / "session_latest" / "logs"
    logs.mkdir(parents=True)
    for pid in range(30):
        said = "one\ntwo\nthree\n" if pid < 25 else ""
        path = logs / f"worker-abc-01000000-{pid}.out"
        path.write_text(f":job_id:01000000\n:actor_name:Trainer\n{said}")
        os.utime(path, (pid, pid))
    reply = ask(tmp_path, "logs", temp_dir=None, lines=2)
    assert reply["has_more"]
    assert reply["files"] == [
        {"title": f"Trainer, pid {pid}, stdout", "text": "two\nthree\n"} for pid in range(5, 25)
    ]


def test_a_folder_arrives_whole_and_again_changes_nothing(data, out):
    (data / "a.txt").chmod(0o4700)
    for _ in range(2):
        assert copy(data, out / "new" / "copy") == out / "new" / "copy"
        assert tree(out / "new" / "copy") == tree(data)
    assert (out / "new" / "copy" / "a.txt").stat().st_mode & 0o7777 == 0o700


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("a.txt", "", "a.txt"),
        ("a.txt", "/b.txt", "b.txt"),
        ("a.txt", "/new/", "new/a.txt"),
        ("deep", "/", "deep"),
        ("deep", "/.", "deep"),
        ("deep", "/new", "new"),
    ],
)
def test_where_a_copy_goes(data, out, source, target, expected):
    assert copy(data / source, f"{out}{target}") == out / expected
    assert (out / expected).exists()


def test_only_the_file_that_was_named_is_replaced_unasked(data, out):
    (out / "nothing").write_text("mine")
    for source in (data, data / "nothing"):
        with pytest.raises(inside.Refused, match="overwrite=True"):
            copy(source, out)
        assert tree(out) == {"nothing": b"mine"}
    assert copy(data / "a.txt", out / "nothing").read_bytes() == (data / "a.txt").read_bytes()
    (out / "other").write_text("kept")
    copy(data, out, overwrite=True)
    assert tree(out) == {**tree(data), "other": b"kept"}


def test_a_copy_that_breaks_off_anywhere_changes_nothing(data, out):
    (out / "a.txt").write_text("old")
    whole = packed(data)
    for length in (*range(0, 400, 7), len(whole) // 2, len(whole) - 3):
        with pytest.raises(inside.Refused, match="broke off"):
            inside.receive(io.BytesIO(whole[:length]), str(out), "data", overwrite=True)
        assert tree(out) == {"a.txt": b"old"}


@pytest.mark.parametrize("path", ["..", "../x", "a/../../x", "{outside}/x", "link/x", "link", 7])
@pytest.mark.parametrize("kind", [{}, {"size": 0}])
def test_a_sender_cannot_write_outside_the_target(tmp_path, out, path, kind):
    (outside := tmp_path / "outside").mkdir()
    (out / "link").symlink_to(outside)
    before = tree(tmp_path)
    name = path.format(outside=outside) if isinstance(path, str) else path
    entries = [{"path": ""}, {"path": "a"}, {"path": name, **kind}, {"end": True}]
    stream = io.BytesIO("".join(json.dumps(entry) + "\n" for entry in entries).encode())
    with pytest.raises(inside.Refused, match=r"not a path inside|in the way"):
        inside.receive(stream, str(out), "data", overwrite=True)
    assert tree(tmp_path) == before


def test_links_to_files_become_files_and_the_rest_is_named(data, out):
    (data / "linked").symlink_to("a.txt")
    (data / "loop").symlink_to(".")
    (data / "stray").symlink_to("nowhere")
    os.mkfifo(data / "pipe")
    assert inside.listing(data)[1] == ["loop", "pipe", "stray"]
    copy(data, out)
    assert not (out / "linked").is_symlink()
    assert (out / "linked").read_bytes() == (data / "a.txt").read_bytes()


def test_a_large_file_streams(tmp_path, out):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(2**26)
    with started(tmp_path, "download", source="large") as program:
        assert inside.read_line(program.stdout) == {"bytes": 2**26, "left_out": []}
        tracemalloc.start()
        try:
            path = inside.receive(program.stdout, str(out), "large", overwrite=False)
            assert tracemalloc.get_traced_memory()[1] < 2**22
        finally:
            tracemalloc.stop()
    assert path.stat().st_size == 2**26


def test_an_upload_whose_kernel_goes_leaves_nothing(data, out):
    with started(out, "upload", target="copy", name="data", overwrite=False) as program:
        program.stdin.write(packed(data)[:-5000])
        program.stdin.close()
        program.wait()
    assert tree(out) == {}
