"""Each reported mistake gets its cause as the first finding."""

import csv
import re
from pathlib import Path

import pytest
import yaml

import kuberay_nb as kn

CASES = Path(__file__).parent / "cases"
ROWS = list(csv.DictReader((CASES / "index.csv").read_text(encoding="utf-8").splitlines()))
HEALTHY = sorted(path.name for path in CASES.glob("healthy-*"))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_the_first_finding_is_the_cause(row):
    first = kn.check(CASES / row["file"])[0]
    assert first.severity == row["severity"]
    assert re.search(row["must_mention"], f"{first.message} {first.fix}", re.IGNORECASE)
    if row["kind"] == "manifest":
        assert first.field == row["field"]
    elif row["field"].startswith("Event "):
        assert first.object.startswith("Event/")
    else:
        assert f"{first.object} {first.field}".strip() == row["field"]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_file_gets_no_error_or_warning(name):
    assert [finding for finding in kn.check(CASES / name) if finding.severity != "note"] == []


def test_every_file_is_indexed_or_healthy():
    assert {path.name for path in CASES.glob("*.yaml")} == {*HEALTHY, *(r["file"] for r in ROWS)}


@pytest.mark.parametrize(
    ("name", "codes"), [("head-oom-killed.yaml", ["oom-killed"]), ("healthy-live-cluster.yaml", [])]
)
def test_a_list_of_only_pods_is_enough(name, codes, tmp_path):
    items = yaml.safe_load((CASES / name).read_text(encoding="utf-8"))["items"]
    pods = {"kind": "List", "items": [item for item in items if item["kind"] == "Pod"]}
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump(pods))
    found = kn.check(tmp_path / "pods.yaml")
    assert [finding.code for finding in found if finding.severity != "note"] == codes


def test_a_running_job_without_its_log_is_not_passed_as_healthy(tmp_path):
    listing = yaml.safe_load((CASES / "job-waits-on-infeasible-task.yaml").read_text("utf-8"))
    listing["items"].pop()  # the submitter
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(listing))
    (note,) = kn.check(tmp_path / "job.yaml")
    assert (note.code, note.severity) == ("job-stuck", "note") and "job/demo" in note.fix
