"""The Studio's Cloud step, through Google's real clients."""

import sys
import threading

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb import cloud
from kuberay_nb.cloud._gke import InClusterResources
from kuberay_widgets._studio import cloud_resources
from tests.cloud.gke_server import LOCATION, QUOTA, STOCKOUT, ZONE
from tests.cloud.google_server import PROJECT, denied
from tests.cloud.tpu_api import TpuApi
from tests.support.waiting import eventually
from tests.widgets.studio_driver import (
    button,
    control,
    enter,
    labelled,
    press,
    sees,
    visible,
    words,
)

APPLY, TEAR_DOWN = f"Apply in {PROJECT}", f"Tear down in {PROJECT}"

pytestmark = pytest.mark.slow


@pytest.fixture
def tpus(google):
    return TpuApi(google)


@pytest.fixture
def studio(gke, tpus, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr(cloud_resources, "REFRESH_SECONDS", 0.2)
    gke.polls = 1
    gke.add_cluster("ray")
    gke.add_pool("ray", "theirs", "n2-standard-16")
    earlier = set(threading.enumerate())
    studio = kw.Studio(inventory=kn.Inventory({"cpu": {"machine_type": "n2-standard-16"}}))
    press(studio, "Review", "Get nodes…")
    enter(studio, Project=PROJECT, Location=LOCATION, GKE_cluster="ray")
    drain(earlier)
    yield studio
    studio.close()
    drain(earlier)


def drain(earlier):
    def at_work():
        return [t for t in set(threading.enumerate()) - earlier if t.name.startswith("kuberay-nb:")]

    eventually(lambda: not at_work())


def our_pool(gke):
    [name] = set(gke.pools("ray")) - {"theirs"}
    return name


def test_the_plan_shows_without_google_or_its_libraries(studio, google, monkeypatch):
    assert control(studio, "Zone").value == ZONE
    assert control(studio, "Zone").options == (ZONE, "us-east5-b")
    assert "gcloud container node-pools create" in words(studio)
    enter(studio, Location="europe-west1")
    assert "No zone of europe-west1 is known to have v6e" in words(studio)
    assert labelled(studio, "Apply…", ipywidgets.Button) == []
    enter(studio, Location=LOCATION)
    # Connect lists the project's clusters by itself.
    assert [call for call in google.calls if not call.path.endswith("/-/clusters")] == []

    for name in ("auth", "cloud.container_v1", "cloud.compute_v1", "cloud.tpu_v2"):
        monkeypatch.setitem(sys.modules, f"google.{name}", None)
    press(studio, "Apply…")
    sees(studio, "pip install 'kuberay-nb[gcp]'")
    assert "ct6e-standard-4t" in words(studio)


def test_the_finders_empty_field_names_the_project_that_it_would_search(studio, google):
    google.fail("GET", "not-ours", denied("container.clusters.list"))
    press(studio, "Connect")
    eventually(lambda: "1 GKE cluster of" in words(studio) and "Looking" not in words(studio))
    enter(studio, Google_Cloud_project="not-ours")
    press(studio, "Find GKE clusters")
    sees(studio, "Google refused")
    assert control(studio, "Google Cloud project").placeholder == PROJECT


def test_flex_start_is_offered_only_its_own_zones(studio):
    flex = {"cloud.google.com/gke-flex-start": "true"}
    studio.value = studio.value.replace(
        workers=[g.replace(node_selector=flex) for g in studio.value.workers]
    )
    enter(studio, Location="europe-west4")
    assert "No zone of europe-west4 is known to have flex-start v6e" in words(studio)


def test_a_question_lapses_when_the_design_or_the_target_changes(studio, gke):
    def rename():
        studio.value = studio.value.replace(name="renamed")

    for change in (rename, lambda: enter(studio, Zone="us-east5-b")):
        press(studio, "Apply…")
        late = button(studio, APPLY)
        change()
        late.click()
        assert "the question was withdrawn" in words(studio)
    press(studio, "Apply…", APPLY)
    sees(studio, f"Applied in {PROJECT}")
    assert gke.made == [our_pool(gke)]
    assert gke.pools("ray")[our_pool(gke)]["locations"] == ["us-east5-b"]


def test_teardown_deletes_only_what_its_question_named(studio, gke, inside):
    press(studio, "Apply…", APPLY)
    sees(studio, f"Applied in {PROJECT}")
    first = our_pool(gke)
    press(studio, "Show what exists", "Tear down…")
    confirm = button(studio, TEAR_DOWN)
    later = gke.add_pool("ray", "later", nodes=0)
    labels = gke.pools("ray")[first]["config"]["resourceLabels"]
    later["config"]["resourceLabels"] = {**labels, "kuberay-nb-pool": "later"}
    confirm.click()
    sees(studio, "Torn down.")
    assert set(gke.pools("ray")) == {"theirs", "later"}
    press(studio, "Back to the plan")
    assert "pplied" not in words(studio)


def test_an_applied_plan_is_not_taken_for_the_next_designs(studio):
    press(studio, "Apply…", APPLY)
    sees(studio, "This plan has been applied.")
    assert button(studio, "Apply…").disabled
    studio.value = studio.value.replace_group("tpu", replicas=2)
    assert f"An earlier plan was applied in {PROJECT}" in words(studio)
    assert "Price: about $86." in words(studio)
    assert not button(studio, "Apply…").disabled


def test_a_shared_pool_is_left_to_its_other_user(studio, gke, monkeypatch):
    monkeypatch.setattr(InClusterResources, "items", lambda self, path: [])
    monkeypatch.setattr(InClusterResources, "nodes", lambda self: [])
    press(studio, "Apply…", APPLY)
    sees(studio, f"Applied in {PROJECT}")
    pool = our_pool(gke)
    where = {"project": PROJECT, "gke_cluster": "ray", "location": LOCATION, "zone": ZONE}
    with monkeypatch.context() as patch:
        patch.setenv("JUPYTERHUB_USER", "ben")
        theirs = cloud.plan(studio.value, **where, existing=True)
        theirs.apply()
    press(studio, "Show what exists", "Tear down…")
    sees(studio, "Leaves to others")
    assert f"node pool {pool}" in words(studio).partition("Leaves to others")[2]
    press(studio, TEAR_DOWN)
    sees(studio, "Torn down.")
    assert pool in gke.pools("ray")
    monkeypatch.setenv("JUPYTERHUB_USER", "ben")
    theirs.teardown()
    assert pool not in gke.pools("ray")


@pytest.mark.parametrize(
    ("failure", "shown", "hidden"),
    [(QUOTA, "Out of quota.", "out of stock"), (STOCKOUT, "out of stock.", "Out of quota")],
)
def test_quota_and_stock_out_are_told_apart(studio, gke, failure, shown, hidden):
    where = {"project": PROJECT, "gke_cluster": "ray", "zone": ZONE}
    gke.late_failures = dict.fromkeys(cloud.plan(studio.value, **where).steps.name, failure)
    del gke.late_failures["ray"]
    press(studio, "Apply…", APPLY)
    for other_page in ("Show what exists", "Back to the plan"):
        sees(studio, shown)  # by the apply, and then on the pool's line
        assert hidden not in words(studio)
        press(studio, other_page)


def test_a_stock_out_after_the_user_has_moved_on_is_shown(studio, gke):
    where = {"project": PROJECT, "gke_cluster": "ray", "zone": ZONE}
    gke.late_failures = dict.fromkeys(cloud.plan(studio.value, **where).steps.name, STOCKOUT)
    press(studio, "Apply…")
    confirm = button(studio, APPLY)
    with gke.google.lock:
        confirm.click()
        press(studio, "Design")
    sees(studio, "may start billing later")


def test_a_request_that_may_bill_stays_in_view(studio, google, tpus):
    tpus.add("train", "v6e-16", "WAITING_FOR_RESOURCES")
    press(studio, "Show what exists")
    sees(studio, "$43.20/h once it runs")
    enter(studio, GKE_cluster="another")
    assert "may bill later" in words(studio)
    press(studio, "Design")
    assert "train may start billing later" in words(studio)
    press(studio, "Review", "Get nodes…")
    assert "train may start billing later" in words(studio)  # the plan hides the lists

    google.fail("GET", "queuedResources", denied("tpu.nodes.list"), times=10_000)
    sees(studio, "The last refresh failed.")
    assert "train may start billing later" in words(studio)
    with google.lock:
        google._failures.clear()
        tpus.move("train", "ACTIVE")
    sees(studio, "train stopped waiting, so expect a bill")


def test_requests_go_at_a_confirming_click_and_googles_words_stay_text(studio, tpus):
    tpus.add("waiting", "v6e-16", "WAITING_FOR_RESOURCES")
    tpus.add("failed", "v6e-16", "ACTIVE")
    tpus.move("failed", "FAILED", error={"code": 8, "message": "<img src=x> no more capacity"})
    press(studio, "Show what exists")
    sees(studio, "<img src=x> no more capacity")
    assert "More quota will not help" in words(studio)
    assert not any("<img" in str(getattr(widget, "value", "")) for widget in visible(studio))

    press(studio, "Cancel…")
    assert tpus.deleted == []
    press(studio, "Cancel waiting")
    sees(studio, "The request waiting is gone.")
    press(studio, "Delete…", "Delete failed")
    sees(studio, "The request failed is gone.")
    assert tpus.requests == {}


def test_a_later_request_of_the_same_name_needs_a_question_of_its_own(studio, google, tpus):
    tpus.add("train", "v6e-16", "WAITING_FOR_RESOURCES")
    tpus.requests[ZONE, "train"]["createTime"] = "2026-03-01T12:00:00Z"
    press(studio, "Show what exists", "Cancel…")
    with google.lock:
        tpus.add("train", "v6e-32", "WAITING_FOR_RESOURCES")
    press(studio, "Cancel train")
    sees(studio, "a later request has its name")
    assert tpus.deleted == []
    sees(studio, "v6e 4x8")
    press(studio, "Cancel…", "Cancel train")
    sees(studio, "The request train is gone.")
