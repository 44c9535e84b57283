"""Files that commit 8232bd0 wrote on real Ray, with what it read from them. Never remake them."""

import gzip
import json
from pathlib import Path

import pytest

import kuberay_nb as kn

FILES = Path(__file__).with_name("8232bd0")


def unpacked(name):
    return gzip.decompress((FILES / f"{name}.gz").read_bytes())


THEN = json.loads(unpacked("read.json"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "run.sqlite").write_bytes(unpacked("run.sqlite"))
    return tmp_path / "run.sqlite"


@pytest.mark.parametrize("reader", ["pods", "events", "spill", "tpu", "history"])
def test_its_recording_gives_every_cell_that_it_gave(file, reader):
    then = THEN[reader]
    now = getattr(kn.replay(file), reader)()[then["columns"]]
    assert then["data"] and json.loads(now.to_json(orient="split", date_format="iso")) == then


def test_its_recording_draws_and_says_that_it_has_no_usage(file, tmp_path):
    recording = kn.replay(file)
    usage = recording.usage()
    assert usage.memory_used_bytes.isna().all()
    assert usage.missing[0] == "CPU, memory and GPU were not recorded."
    page = recording.report(tmp_path / "run.html").read_text()
    assert "data-spilled-bytes" in page and "CPUs in use" not in page


def test_its_snapshot_gives_the_findings_that_it_gave(tmp_path):
    (file := tmp_path / "snapshot.yaml").write_bytes(unpacked("snapshot.yaml"))
    assert THEN["findings"]
    assert set(THEN["findings"]) <= {finding.code for finding in kn.check(file)}
