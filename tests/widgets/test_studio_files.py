"""Opening and saving files in the Studio, with no connection."""

import os
from pathlib import Path

import ipywidgets
import pytest

import kuberay_nb as kn
from tests import programs
from tests.support.waiting import eventually
from tests.widgets.looking import send_file
from tests.widgets.studio_driver import (
    button,
    control,
    enter,
    labelled,
    press,
    sees,
    words,
)

V6E = kn.Slice("v6e", "4x4")
TOKEN = "not-a-real-credential"
pytestmark = pytest.mark.usefixtures("no_kubeconfig")


def test_a_file_with_several_clusters_and_placeholders(studio, tmp_path):
    first = kn.ClusterSpec("first")
    text = kn.ClusterSpec("second", service_account="account").to_yaml()
    text = text.replace("second", "${TEAM}-ray").replace(": account", ": $KSA_NAME")
    (tmp_path / "two.yaml").write_text(f"{first.to_yaml()}---\n{text}")
    press(studio, "Open and save")
    enter(studio, File_to_open=str(tmp_path / "two.yaml"))
    press(studio, "Open")
    button(studio, "Open this design")
    enter(studio, Design_in_the_file=1, TEAM="vision")
    control(studio, "KSA_NAME").value = "trainer"
    press(studio, "Open this design")
    assert studio.value == kn.ClusterSpec("vision-ray", service_account="trainer")
    sees(studio, "vision-ray, a cluster")


def test_a_credential_is_typed_unseen_whether_its_name_or_its_place_tells(studio, tmp_path):
    env = {"DB_PASSWORD": "${PW}", "LOGIN": "${HF_TOKEN}", "OWNER": "${TEAM}"}
    kn.ClusterSpec("mine", head=kn.Head(env=env)).save(tmp_path / "mine.yaml")
    press(studio, "Open and save")
    enter(studio, File_to_open=str(tmp_path / "mine.yaml"))
    press(studio, "Open")
    button(studio, "Open this design")
    unseen = labelled(studio, "*", ipywidgets.Password)
    assert {field.description for field in unseen} == {"PW", "HF_TOKEN"}


def test_an_upload_is_read_and_then_forgotten(studio):
    spec = kn.ClusterSpec("uploaded", head=kn.Head(env={"HF_TOKEN": TOKEN}))
    press(studio, "Open and save")

    def upload(content):
        [field] = labelled(studio, "Upload")
        send_file(field, "a.yaml", content)
        assert field.comm is None

    upload(b"kind: [")
    sees(studio, "a.yaml, line 1")
    upload(spec.to_yaml().encode("utf-16"))
    eventually(lambda: studio.value == spec)


def test_saving_asks_before_it_writes_over_a_file(studio, tmp_path):
    path, first = tmp_path / "design.yaml", studio.value
    first.save(path)
    press(studio, "Open and save")
    enter(studio, File_to_save=str(path))
    studio.value = first.replace_group("tpu", replicas=2)
    press(studio, "Save")
    assert kn.load(path) == first
    assert "Saved" not in words(studio)
    press(studio, "Save over it")
    sees(studio, "Saved my-cluster")
    assert kn.load(path) == studio.value
    studio.value = first.replace(name="second")
    enter(studio, File_to_save=str(path))
    press(studio, "Save")
    assert "design.yaml holds another RayCluster" in words(studio)
    press(studio, "Save it there")
    sees(studio, "Saved second")
    assert kn.load(path, name="second") == studio.value
    assert kn.load(path, name="my-cluster").group("tpu").replicas == 2


def test_a_question_about_one_file_goes_when_another_is_named(studio, tmp_path):
    path = tmp_path / "theirs.yaml"
    path.write_text(text := studio.value.replace_group("tpu", replicas=3).to_yaml())
    press(studio, "Open and save")
    enter(studio, File_to_save=str(path))
    press(studio, "Save")
    late = button(studio, "Save over it")
    enter(studio, File_to_save=str(tmp_path / "mine.yaml"))
    assert "theirs.yaml" not in words(studio)
    late.click()
    saved(studio)
    assert path.read_text() == text


def test_saving_asks_before_it_undoes_an_edit_made_elsewhere(studio, tmp_path):
    path = tmp_path / "cluster.yaml"
    studio.value.save(path)
    press(studio, "Open and save")
    enter(studio, File_to_open=str(path))
    press(studio, "Open")
    button(studio, "Spill volume")
    press(studio, "Open and save")
    theirs = kn.load(path).replace_group("tpu", replicas=3)
    theirs.save(path)
    press(studio, "Save")
    sees(studio, "has changed since you opened it")
    assert kn.load(path) == theirs
    press(studio, "Save over that change")
    sees(studio, "Saved my-cluster")
    assert kn.load(path) == studio.value != theirs


def opened(studio, path, **fields):
    press(studio, "Open and save")
    enter(studio, File_to_open=str(path), **fields)
    press(studio, "Open")
    button(studio, "General")


def saved(studio, **fields):
    press(studio, "Open and save")
    enter(studio, **fields)
    press(studio, "Save")
    sees(studio, f"Saved {studio.value.name}")


def test_save_writes_the_opened_file_and_follows_the_next(studio, tmp_path):
    other = "---\napiVersion: v1\nkind: Service\nmetadata: {name: other}  # not ours\n"
    text = f"# Ask before you change this.\n{studio.value.to_yaml()}{other}"
    first, second, copy = (tmp_path / f"{name}.yaml" for name in ("first", "second", "copy"))
    first.write_text(text)
    second.write_text(text)
    opened(studio, first)
    for name in ("one", "two"):
        studio.value = studio.value.replace(name=name)
        saved(studio)
        assert first.read_text() == text.replace("my-cluster", name)
    opened(studio, second)
    enter(studio, Slices=2)
    saved(studio)
    assert (kn.load(first).name, kn.load(second)) == ("two", studio.value)
    saved(studio, File_to_save=str(copy))
    assert copy.read_text() == second.read_text()
    press(studio, "Design", "Undo")
    saved(studio)
    assert [kn.load(path).group("tpu").replicas for path in (copy, second)] == [1, 2]


@pytest.mark.parametrize(("kind", "what"), [(kn.JobSpec, "python a.py"), (kn.ServiceSpec, "a:app")])
def test_a_job_or_a_service_is_opened_edited_and_saved_whole(studio, tmp_path, kind, what):
    path, cluster = tmp_path / "work.yaml", studio.value
    kind("work", what, cluster=cluster, files={"a.py": "app = 1"}).save(path)
    opened(studio, path)
    enter(studio, Slices=2)
    press(studio, "General")
    before = studio.value
    enter(studio, Launch_as="RayCluster")
    assert isinstance(studio.value, kn.ClusterSpec)
    enter(studio, Launch_as=before.to_manifest()["kind"])
    saved(studio)
    wider = cluster.replace_group("tpu", replicas=2)
    assert kn.load(path) == kind("work", what, cluster=wider, files={"a.py": "app = 1"})
    assert kn.load(path).files == {"a.py": "app = 1"}


def test_helm_values_open_with_their_chart_and_are_not_saved_over(studio, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(programs.require("helm")).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("apiVersion: v2\nname: ray\nversion: 1.0.0\n")
    template = studio.value.to_yaml().replace("my-cluster", "{{ .Values.head.name }}")
    (tmp_path / "chart/templates/ray.yaml").write_text(template)
    (tmp_path / "values.yaml").write_text("head: {name: charted}\nworker: {}\n")
    press(studio, "Open and save")
    enter(studio, File_to_open="values.yaml")
    press(studio, "Open")
    sees(studio, "fill in Helm chart with kuberay/ray-cluster")
    eventually(lambda: "Reading" not in words(studio))
    opened(studio, "values.yaml", Helm_chart="chart")
    sees(studio, "Save writes a new file")
    saved(studio)
    assert kn.load("charted.yaml") == studio.value
    enter(studio, File_to_open="charted.yaml", Helm_chart="chart")
    press(studio, "Open")
    sees(studio, "Leave Helm chart empty")
    eventually(lambda: "Reading" not in words(studio))
    opened(studio, "charted.yaml", Helm_chart="")
    (tmp_path / "prod.yaml").write_text("head: {name: layered}\n")
    opened(studio, "values.yaml, prod.yaml", Helm_chart="chart")
    assert studio.value.name == "layered"


def test_saving_it_as_a_job_leaves_the_cluster_its_own_file(studio, tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(f"# Ours.\n{studio.value.to_yaml()}")
    opened(studio, path)
    press(studio, "General")
    enter(studio, Launch_as="RayJob")
    saved(studio, File_to_save=str(tmp_path / "job.yaml"))
    press(studio, "Design")
    enter(studio, Launch_as="RayCluster", Name="renamed")
    saved(studio)
    assert path.read_text() == f"# Ours.\n{studio.value.to_yaml()}"
    assert isinstance(kn.load(tmp_path / "job.yaml"), kn.JobSpec)
