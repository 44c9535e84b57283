"""`kn.check`, `kn.repair` and `kuberay-nb check`, as their users meet them."""

import json

import pytest
import yaml

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from tests.doctor.design.changes import env, mounted
from tests.doctor.design.manifests import changed, valid

WRONG = {"slice numOfHosts": 2}
SECRET = "s3cr3t-v4lue"


@pytest.fixture
def saved(tmp_path):
    def save(name, *manifests):
        (tmp_path / name).write_text(yaml.safe_dump_all(manifests))
        return str(tmp_path / name)

    return save


def test_a_code_is_silenced_by_argument_or_annotation(saved):
    annotated = changed({**WRONG, "metadata annotations kuberay-nb/ignore": "a, tpu-host-count"})
    assert kn.check(changed(WRONG), ignore=["tpu-host-count"]) == []
    assert kn.check(annotated) == kn.check(saved("a.yaml", annotated)) == []
    with pytest.raises(kn.InvalidSpec, match="tpu-host-count"):
        kn.check(valid(), ignore=["tpu-host-cuont"])
    with pytest.raises(kn.InvalidSpec, match=r"the nearest are ([\w-]+, ){4}[\w-]+\.$"):
        kn.check(valid(), ignore=["hosts"])


def test_silencing_a_cause_shows_its_symptom():
    manifest = changed({"slice numOfHosts": None, "slice numOfHost": 4})
    assert [finding.code for finding in kn.check(manifest, ignore=["misspelt-field"])] == [
        "tpu-host-count"
    ]


@pytest.mark.parametrize(
    ("changes", "line"), [(WRONG, "numOfHosts: 2"), ({"kind": "Rayclusters"}, "kind: Rayclusters")]
)
def test_a_finding_gives_its_file_and_line(saved, tmp_path, changes, line):
    file = saved("a.yaml", valid("RayJob"), changed(changes))
    (finding,) = kn.check(file)
    assert finding.file == file
    assert (tmp_path / "a.yaml").read_text().splitlines()[finding.line - 1].strip() == line


def test_a_manifest_without_a_kind_is_told_so(saved):
    (finding,) = kn.check(saved("a.yaml", changed({"kind": None}, "RayJob")))
    assert (finding.code, finding.field) == ("missing-field", "kind")


def test_repair_fixes_only_the_findings_it_is_given():
    spec = kn.ClusterSpec.from_manifest(changed({**WRONG, "workers replicas": "1"}))
    first, second = kn.check(spec)
    repair = kn.repair(spec, findings=[second])
    assert kn.check(repair.spec) == [first]
    assert "+    numOfHosts: 4" in repair.diff


def test_the_command_exits_by_the_worst_file(saved, capsys):
    good, bad = saved("good.yaml", valid()), saved("bad.yaml", changed(WRONG))
    assert main(["check", good, saved("w.yaml", changed({"cluster somethingNew": 1}))]) == 0
    assert main(["check", good, bad]) == 1
    assert main(["check", bad, "--ignore", "tpu-host-count"]) == 0
    capsys.readouterr()
    assert main(["check", "absent.yaml", bad, "--format", "json"]) == 2
    printed = capsys.readouterr()
    assert "absent.yaml" in printed.err
    assert [(f["code"], f["file"]) for f in json.loads(printed.out)] == [("tpu-host-count", bad)]


@pytest.mark.parametrize(
    "changes",
    [
        {"head params redis-password": f"{SECRET} {SECRET}"},
        {"head params redis_password": SECRET},
        {"head params redis-password": f"a${SECRET.upper()}", **WRONG},
        {"head pod env": env(HF_TOKEN=SECRET)},
        {"head ray env": {"name": "HF_TOKEN", "value": SECRET}},
        {"head ray env": env(DB_PASSWORD=f"a${SECRET}"), **WRONG},
        {"head ray env": env(DB_PASSWORD="a$(S3CR3T)"), **WRONG},
        {"head ray image": f"https://me:{SECRET}@registry/ray"},
        {"head ray command": [f"login --token {SECRET}; sleep infinity"]},
    ],
)
def test_no_finding_or_diff_shows_a_secret(changes):
    spec = kn.ClusterSpec.from_manifest(changed(changes))
    findings = kn.check(spec)
    shown = f"{findings} {findings!r} {findings._repr_html_()} {kn.repair(spec).diff}"
    assert findings
    assert "s3cr3t" not in shown.lower()


def test_an_error_that_can_be_fixed_hides_no_finding_about_a_mounted_program(saved):
    program = {"kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"a.py": "import jax"}}
    code = mounted("/code", {"configMap": {"name": "code"}}, group="head")
    job = changed({**WRONG, **code}, "RayJob")
    found = kn.check(saved("a.yaml", job, {"apiVersion": "v1", **program}))
    assert [finding.code for finding in found] == ["tpu-host-count", "jax-on-head"]
