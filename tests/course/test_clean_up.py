"""What `course.clean_up` deletes, and all that it must not. No Pod here gets a node."""

from unittest import mock

import pytest

import kuberay_nb as kn
from kuberay_nb import course
from tests.support.fake_api import write_kubeconfig
from tests.support.parked import design
from tests.support.waiting import eventually

LESSON = {"kuberay-nb/lesson": "3"}


@pytest.fixture
def k8s(sandbox):
    """The namespace that the lessons use."""
    with kn.connect(sandbox=True) as connection:
        yield connection
        for name in up(connection):
            connection.cluster(name).delete()


def up(k8s):
    return {name for name in k8s.clusters().name if name.startswith("tidy-")}


def test_it_deletes_only_a_lessons_cluster_that_is_named(k8s, capsys, tmp_path, monkeypatch):
    lessons = design(name="tidy-lesson", labels=LESSON, workers=[])
    k8s.launch(lessons)
    k8s.launch(lessons.replace(name="tidy-copy"))
    k8s.launch(design(name="tidy-mine", workers=[]))
    unusable = write_kubeconfig(tmp_path / "config", {"server": "no address"}, {"token": "none"})
    monkeypatch.setenv("KUBECONFIG", str(unusable))

    course.clean_up("tidy-lesson", "tidy-mine", "tidy-absent")

    assert up(k8s) == {"tidy-copy", "tidy-mine"}
    deleted, left = capsys.readouterr().out.splitlines()
    assert "Deleting the sandbox's cluster tidy-lesson, which an earlier run of lesson 3" in deleted
    assert "left alone: tidy-copy (lesson 3)." in left


def test_it_deletes_nothing_if_the_student_has_changed_one(k8s):
    k8s.launch(design(name="tidy-first", labels=LESSON, workers=[]))
    k8s.launch(design(name="tidy-scaled", labels=LESSON)).scale("cpu", 1)

    with pytest.raises(kn.Conflict, match=r"k8s\.cluster\('tidy-scaled'\)\.delete\(\)"):
        course.clean_up("tidy-first", "tidy-scaled")
    assert up(k8s) == {"tidy-first", "tidy-scaled"}


def test_a_service_whose_deletion_was_interrupted_is_not_taken_for_changed(k8s, kubectl, capsys):
    cluster = design(name="tidy-service", workers=[])
    service = k8s.launch(kn.ServiceSpec("tidy-service", "a:app", cluster=cluster, labels=LESSON))
    eventually(lambda: up(k8s))
    patch = ("-n", k8s.namespace, "patch", "rayservice", "tidy-service", "--type=json", "-p")
    kubectl(*patch, '[{"op": "add", "path": "/metadata/finalizers/-", "value": "a.example/hold"}]')
    service.delete(wait=False)
    delete = kn.Service.delete

    def let_go_and_delete(handle):
        kubectl(*patch, '[{"op": "remove", "path": "/metadata/finalizers"}]')
        delete(handle)

    with mock.patch.object(kn.Service, "delete", let_go_and_delete):
        course.clean_up("tidy-service")
    assert "Deleting the sandbox's service tidy-service" in capsys.readouterr().out
    assert not up(k8s)
