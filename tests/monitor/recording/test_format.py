"""format-1.sql is what users hold. Never regenerate it: add a file for a later format."""

import contextlib
import dataclasses
import sqlite3
import zlib
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._core.records import (
    ChipReading,
    Event,
    Group,
    JobSpan,
    Pod,
    Sample,
    Source,
    SpillReading,
    UsageReading,
)
from kuberay_nb._monitor.recording import database, tables
from kuberay_nb._monitor.recording.writer import Writer
from tests.monitor.recording.story import BLANK, START, record, step


def run_sql(file, script):
    with contextlib.closing(sqlite3.connect(file)) as db:
        db.create_function("packed", 1, lambda text: zlib.compress(text.encode()))
        db.executescript(script)
    return file


@pytest.fixture
def file(tmp_path):
    return run_sql(tmp_path / "run.sqlite", Path(__file__).with_name("format-1.sql").read_text())


def test_format_1_opens_with_fields_absent_or_unknown(file):
    recording = kn.replay(file)
    assert (recording.name, recording.start.isoformat()) == ("run", "2026-09-21T14:13:20+00:00")
    assert list(recording.at(START).pods()["status"]) == ["Running", "Pending"]
    assert list(recording.at(START + 9).spill()["spilled_total_bytes"]) == [0, 1500]
    assert list(recording.at(START + 9).tpu()["tensorcore_pct"]) == [71.5]
    assert list(recording.pods()["pod"]) == ["run-head"]
    assert list(recording.events()["reason"]) == ["Evicted"]
    assert list(recording.history()["spilled_total_bytes"]) == [1000, 1500]
    assert recording._gaps == [(START + 9, START + 100)]


def test_format_1_can_be_appended_to(file):
    recording = kn.replay(record(file, map(step, range(100, 110))))
    assert len(recording.pods()) == 3
    assert list(recording.history()["spilled_total_bytes"][:3]) == [1000, 1500, 100_000]


def test_every_field_of_a_record_has_a_column():
    structs = {"pods": Pod, "spill": SpillReading, "chips": ChipReading, "samples": Sample}
    structs |= {"usage": UsageReading, "jobs": JobSpan}
    fields = {name: set(kind.__struct_fields__) for name, kind in structs.items()}
    for name, kind in {"groups": Group, "sources": Source}.items():
        fields[name] = {each.name for each in dataclasses.fields(kind)}
    assert fields == {name: set(tables.COLUMNS[name].split()) for name in fields}
    assert set(Event.__struct_fields__) == set(database.EVENT_COLUMNS)


def test_a_newer_format_is_refused_by_name(file):
    before = run_sql(file, "PRAGMA user_version = 2; DROP TABLE about").read_bytes()
    for use in (kn.replay, lambda path: record(path, [step(0)])):
        with pytest.raises(kn.InvalidSpec, match=r"run.sqlite is a recording in format 2.*Upgrade"):
            use(file)
    assert file.read_bytes() == before


def test_a_cluster_made_again_is_not_mixed_in(file):
    before = file.read_bytes()
    with pytest.raises(kn.Conflict, match="another cluster named 'run'"):
        record(file, [step(0)], uid="later")
    assert file.read_bytes() == before


@pytest.mark.parametrize("content", [b"x", b"my notes\n" * 500, None])
def test_another_file_is_kept(tmp_path, content):
    file = tmp_path / "mine"
    file.write_bytes(content) if content else run_sql(file, "CREATE TABLE about (key, value)")
    before = file.read_bytes()
    with pytest.raises(kn.Conflict, match="not a recording"):
        record(file, [step(0)])
    with pytest.raises(kn.InvalidSpec, match="not a recording"):
        kn.replay(file)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], before)


def test_a_second_writer_is_refused_until_the_first_ends(file):
    link = file.with_name("link")
    link.symlink_to(file)
    with contextlib.closing(Writer(file, BLANK, uid="u")):
        for path in (file, link):
            with pytest.raises(kn.Conflict, match="Another recorder"):
                record(database.file_path(path), [step(100)])
    assert len(kn.replay(record(file, [step(100)])).pods()) == 3


def test_two_writers_do_not_mix_even_if_the_lock_is_deleted(file):
    with contextlib.closing(Writer(file, BLANK, uid="u")) as first:
        file.with_name(".run.sqlite.lock").unlink()
        record(file, [step(100)])
        with pytest.raises(kn.Conflict, match="Another recorder"):
            first.write(step(101), START + 202)
    assert set(kn.replay(file).spill()["spilled_total_bytes"]) == {100_000}


def test_a_path_that_holds_no_recording_says_so(file, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(file.read_bytes()[:9000])
    reasons = {"absent": "no file", "empty": "is empty", "cut": "copied whole", ".": "a folder"}
    for name, reason in reasons.items():
        with pytest.raises(kn.Error, match=reason):
            kn.replay(tmp_path / name)
    with pytest.raises(kn.InvalidSpec, match="must name a file"):
        kn.replay(None)
    with pytest.raises(kn.Error, match="folder does not exist"):
        record(tmp_path / "absent" / "run.sqlite", [])
    with pytest.raises(kn.InvalidSpec, match="Cannot read the recording"):
        kn.replay(run_sql(file, "UPDATE ticks SET changes = x'00'")).pods()
