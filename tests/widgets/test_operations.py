"""The dashboard's buttons, on the real API server. No Ray starts here."""

import json
import re

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._sizing.cost import cost_of
from kuberay_widgets._dashboard import dialog
from tests.support.parked import SECRET, design, launched, names, stored, user
from tests.support.waiting import eventually
from tests.widgets.looking import parts, shown
from tests.widgets.studio_driver import button, enter, errors, labelled, press, sees, words


@pytest.fixture
def show():
    opened = []
    yield lambda cluster: opened.append(kw.Dashboard(cluster)) or opened[-1]
    for dashboard in opened:
        dashboard.close()


def test_an_edited_spec_keeps_its_hidden_values_and_a_late_answer_conflicts(k8s, show):
    cluster = launched(k8s)
    dashboard = show(cluster)
    press(dashboard, "Edit spec…")
    [text] = eventually(lambda: labelled(dashboard, "Spec"))
    assert SECRET not in json.dumps([part.get_state() for part in parts(dashboard)], default=str)
    press(dashboard, "Review…")
    sees(dashboard, "That would change nothing")

    text.value = "minReplicas: 0".join(text.value.rsplit("minReplicas: 2", 1))
    press(dashboard, "Review…")
    sees(dashboard, f"Edit demo?In context sandbox · namespace {k8s.namespace}")
    cluster.scale("tpu", 1)
    press(dashboard, "Apply")
    sees(dashboard, "changed or replaced meanwhile")
    assert "accepted" not in words(dashboard)

    press(dashboard, "Review…")
    sees(dashboard, "were changed since this spec was read, and stay so")
    press(dashboard, "Apply")
    sees(dashboard, "Edit demo: accepted")
    scaled, group = stored(k8s)["spec"]["workerGroupSpecs"]
    assert (scaled["replicas"], group["minReplicas"]) == (1, 0)
    assert SECRET in json.dumps(group)
    assert not errors(dashboard)


def test_a_delete_clicked_for_an_old_cluster_spares_the_new_one(k8s, show):
    old = launched(k8s)
    dashboard = show(old)
    press(dashboard, "Delete…")
    late = button(dashboard, "Delete demo")
    dashboard._updates.pause()  # or it would withdraw the question
    old.delete()
    k8s.launch(design())
    late.click()
    sees(dashboard, "now belongs to another cluster")
    assert "Deleted demo" not in words(dashboard)
    assert "deletionTimestamp" not in stored(k8s)["metadata"]


@pytest.mark.parametrize("kind", ["cluster", "job"])
def test_a_question_goes_with_what_it_was_about(k8s, kubectl, show, kind):
    spec = design() if kind == "cluster" else kn.JobSpec("demo", "true", cluster=design())
    dashboard = show(k8s.launch(spec))
    sees(dashboard, "of 7")
    press(dashboard, "Delete…")
    button(dashboard, "Delete demo")
    kubectl("-n", k8s.namespace, "delete", f"ray{kind}", "demo")
    sees(dashboard, "no longer applies")
    assert not labelled(dashboard, "Delete demo", ipywidgets.Button)


def test_a_suspended_job_says_so_once_and_gives_the_price_of_resuming(k8s, show):
    job = k8s.launch(kn.JobSpec("demo", "true", cluster=design()))
    dashboard = show(job)
    sees(dashboard, "of 7")
    press(dashboard, "Suspend…", "Suspend demo")
    sees(dashboard, "Resume it to run it again")
    sees(dashboard, "Below is its last cluster")
    assert words(dashboard).count("It has no cluster") == 1
    press(dashboard, "Resume…")
    sees(dashboard, f"That costs about ${cost_of(design()).per_hour:.2f} an hour")
    press(dashboard, "Resume demo")
    sees(dashboard, "of 7")


def test_a_refusal_shows_and_no_success_does(k8s, kubectl, sandbox, tmp_path, show):
    launched(k8s)
    with user(k8s, kubectl, sandbox, tmp_path, cluster_verbs="get,list,watch") as limited:
        dashboard = show(limited.cluster("demo"))
        press(dashboard, "Scale…")
        button(dashboard, "Review…")
        enter(dashboard, Replicas=3)
        press(dashboard, "Review…")
        outdated = button(dashboard, "Apply")
        enter(dashboard, Replicas=4)
        outdated.click()
        assert not labelled(dashboard, "Apply", ipywidgets.Button)
        press(dashboard, "Review…", "Apply")
        sees(dashboard, "cannot patch")
        press(dashboard, "Delete…", "Delete demo")
        sees(dashboard, "cannot delete")
        assert "accepted" not in words(dashboard)
        assert "Deleted demo" not in words(dashboard)


def test_an_edit_without_a_restart_names_the_outdated_pods_and_offers_it(k8s, show, monkeypatch):
    cluster = launched(k8s)
    dashboard, old, others = show(cluster), names(cluster, "cpu"), names(cluster, "tpu")
    assert not labelled(dashboard, "Restart outdated Pods…", ipywidgets.Button)
    monkeypatch.setattr(dialog, "READING_SECONDS", 0)
    press(dashboard, "Edit spec…")
    [text] = eventually(lambda: labelled(dashboard, "Spec"))
    text.value = text.value.replace(
        "- name: HF_TOKEN", "- {name: A, value: b}\n          - name: HF_TOKEN"
    )
    press(dashboard, "Review…", "Apply")
    sees(dashboard, "2 outdated Pods")
    eventually(lambda: "accepted" not in words(dashboard))

    press(dashboard, "Restart outdated Pods…")
    restart = button(dashboard, "Restart")
    assert names(cluster, "cpu") == old
    assert not re.search("restart=True|No field differs", words(dashboard))
    restart.click()
    eventually(lambda: len({*names(cluster, "cpu")} - {*old}) == 2)
    eventually(lambda: "outdated" not in words(dashboard))
    assert names(cluster, "tpu") == others


@pytest.mark.parametrize("kind", ["cluster", "job"])
def test_without_the_api_server_nothing_is_green_and_it_says_why_once(k8s, sandbox, show, kind):
    k8s.launch(design() if kind == "cluster" else kn.JobSpec("demo", "true", cluster=design()))
    with kn.connect(kubeconfig=sandbox, namespace=k8s.namespace) as other:
        dashboard = show(getattr(other, kind)("demo"))
        sees(dashboard, "of 7")
    sees(dashboard, "No contact")
    sees(dashboard, "Last seen at")
    assert words(dashboard).count("Connect again") == 1
    assert not re.search("data-job-state|live<", shown(dashboard))


def test_a_job_whose_pods_cannot_start_is_not_only_said_to_be_starting(k8s, show):
    sees(show(k8s.launch(kn.JobSpec("demo", "true", cluster=design()))), "Not ready")


def test_waiting_for_the_head_is_no_warning(k8s, show):
    dashboard = show(launched(k8s))
    sees(dashboard, "Ray is not up until its head is ready.")
    assert "data-missing" not in shown(dashboard)


def test_scaling_says_before_apply_that_it_does_not_fit(k8s, show):
    dashboard = show(launched(k8s))
    press(dashboard, "Scale…")
    button(dashboard, "Review…")
    enter(dashboard, Replicas=1_000_000)
    press(dashboard, "Review…")
    sees(dashboard, "It does not fit.")
    assert "krn-studio-danger" in button(dashboard, "Apply")._dom_classes
    assert words(dashboard).count("on-demand prices") == 1
    assert stored(k8s)["spec"]["workerGroupSpecs"][0]["replicas"] == 2
