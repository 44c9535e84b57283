"""Saves that meet each other, an editor or a kill."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.save import save_report, save_snapshot
from kuberay_nb._doctor.snapshot import Snapshot
from kuberay_nb._profiles.file import PROFILES, read_section
from kuberay_nb._spec.files.write import update_file

SAVE_PROFILES = """
group = kn.WorkerGroup("g")
together()
for number in range(20):
    kn.Profile(f"{me}{number}", group).save(path)
"""
EDIT_A_GROUP = """
spec = kn.load(path).replace_group(me, replicas=7)
together()
try:
    spec.save(path)
except kn.Conflict:
    sys.exit(3)
"""
DIE_IN_MID_SAVE = """
together()
os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
kn.load(path).replace(name="new").save(path)
"""
PRELUDE = """
import os, sys
import kuberay_nb as kn, kuberay_nb._spec.files.save
me, path = sys.argv[1:]
def together():
    print(flush=True)
    sys.stdin.read()
"""


def run_together(program, **paths):
    """Run a process for each name, release them all at once, and return their exit codes."""
    command, pipe = [sys.executable, "-c", PRELUDE + program], subprocess.PIPE
    children = [
        subprocess.Popen([*command, name, path], stdin=pipe, stdout=pipe)
        for name, path in paths.items()
    ]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:
        child.stdin.close()
    return [child.wait() for child in children]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "cluster.yaml"
    kn.ClusterSpec("demo", workers=[kn.WorkerGroup("a"), kn.WorkerGroup("b")]).save(path)
    return path


def test_two_processes_keep_all_profiles_in_a_new_file_and_through_a_link(tmp_path):
    file, link = tmp_path / "team.yaml", tmp_path / "mine" / "link.yaml"
    link.parent.mkdir()
    link.symlink_to(file)
    assert run_together(SAVE_PROFILES, a=file, b=link) == [0, 0]
    assert len(read_section(file, PROFILES)) == 40
    assert set(tmp_path.rglob("*")) == {file, link.parent, link}


def test_threads_keep_all_profiles(tmp_path):
    file, group = tmp_path / "team.yaml", kn.WorkerGroup("g")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: kn.Profile(f"p{number}", group).save(file), range(40)))
    assert len(read_section(file, PROFILES)) == 40


def test_of_two_edits_of_one_design_one_is_kept_and_one_is_refused(file):
    codes = run_together(EDIT_A_GROUP, a=file, b=file)
    assert sorted(codes) == [0, 3]
    assert [group.replicas == 7 for group in kn.load(file).workers] == [not code for code in codes]


def test_a_private_file_is_its_owners_alone(tmp_path):
    update_file(file := tmp_path / "draft.json", lambda before: b"{}", private=True)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"{}", 0o600)


def test_the_next_save_removes_what_a_killed_one_left(file):
    assert run_together(DIE_IN_MID_SAVE, a=file) == [-9]
    assert kn.load(file).name == "demo"
    kn.load(file).save(file)
    assert list(file.parent.iterdir()) == [file]


def test_what_an_editor_writes_in_mid_save_is_kept(file, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: file.write_text("mine"))
    with pytest.raises(kn.Conflict, match="changed meanwhile"):
        kn.load(file).replace(name="new").save(file)
    assert (file.read_text(), list(file.parent.iterdir())) == ("mine", [file])


@pytest.mark.parametrize(
    "save",
    [
        lambda path: save_report("page", path),
        lambda path: save_snapshot(Snapshot([]), path),
        lambda path: kn.ClusterSpec("a").save(path),
        lambda path: kn.Profile("a", kn.WorkerGroup("g")).save(path),
    ],
)
def test_no_save_replaces_what_is_not_ours(tmp_path, save):
    (notes := tmp_path / "notes.txt").write_text("my thesis notes")
    os.mkfifo(pipe := tmp_path / "pipe")
    for path in (notes, pipe):
        with pytest.raises(kn.Error):
            save(path)
    assert (notes.read_text(), pipe.is_fifo()) == ("my thesis notes", True)
    assert set(tmp_path.iterdir()) == {notes, pipe}
