"""Google's real clients against loopback: credentials, retries and what each refusal says."""

import os
import sys
import threading
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb.cloud import _client
from kuberay_nb.cloud._client import _endpoint
from kuberay_nb.cloud._errors import operation_error
from tests.cloud.google_server import ACCOUNT, PROJECT, Refusal, denied, disabled

CLUSTERS = "/v1/projects/{project}/locations/-/clusters"
RATE = "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute' of service"
QUOTA = "Quota limit 'TPUV5sPodPerProjectPerZoneForTPUAPI' has been exceeded. Limit: 0"
SCOPES = "Request had insufficient authentication scopes."


@pytest.fixture
def listing(google):
    reply = {}
    google.route("GET", CLUSTERS, lambda call, project: reply)
    return reply


def test_clusters_lists_those_of_the_credentials_project(google, listing):
    empty = cloud.clusters()
    ray = {"addonsConfig": {"rayOperatorConfig": {"enabled": True}}, "endpoint": "192.0.2.1"}
    listing["clusters"] = [
        {"name": "tpus", "location": "us-east5", "status": "RUNNING", **ray},
        {"name": "auto", "location": "us-west4", "status": 2, "autopilot": {"enabled": True}},
    ]
    listing["missingZones"] = ["us-central2-b"]
    with pytest.warns(UserWarning, match="us-central2-b"):
        found = cloud.clusters()
    assert list(found["gke"]) == [f"{PROJECT}/us-west4/auto", f"{PROJECT}/us-east5/tpus"]
    assert list(found["ray_operator"]) == [False, True] == list(~found["autopilot"])
    assert list(found["endpoint"].fillna("")) == ["", "public"]
    assert list(found.dtypes) == list(empty.dtypes)
    assert len(google.tokens) == 1


@pytest.mark.parametrize(
    ("refusal", "kind", "words"),
    [
        (
            denied("container.clusters.list"),
            kn.Forbidden,
            f"--member serviceAccount:{ACCOUNT} --role roles/container.clusterViewer",
        ),
        (denied("container.clusters.update"), kn.Forbidden, "roles/container.clusterAdmin"),
        (Refusal(403, "Permission 'tpu.nodes.create' denied"), kn.Forbidden, "roles/tpu.admin"),
        (Refusal(403, "No."), kn.Forbidden, "roles/container.clusterViewer"),
        (
            Refusal(400, "Ask a project owner to grant you the iam.serviceAccountUser role"),
            kn.Forbidden,
            "--role roles/iam.serviceAccountUser",
        ),
        (
            disabled("container.googleapis.com", consumer="123"),
            kn.Forbidden,
            "gcloud services enable container.googleapis.com --project 123",
        ),
        (Refusal(403, SCOPES), kn.Forbidden, "--scopes cloud-platform"),
        (Refusal(403, "The API requires a quota project"), kn.Forbidden, "set-quota-project"),
        (Refusal(403, "No.", reason="BILLING_DISABLED"), kn.Forbidden, "gcloud billing"),
        (Refusal(403, "No.", reason="CONSUMER_INVALID"), kn.NotFound, "project's id"),
        (Refusal(429, QUOTA), cloud.QuotaExceeded, f"quotas?project={PROJECT}"),
        (Refusal(403, "Insufficient regional quota to satisfy"), cloud.QuotaExceeded, "waiting"),
        (Refusal(429, "There is no more capacity in the zone"), cloud.StockOut, "another zone"),
        (Refusal(503, "ZONE_RESOURCE_POOL_EXHAUSTED"), cloud.StockOut, "another zone"),
        (Refusal(400, "Pool 'quota-test' is invalid"), kn.InvalidSpec, "'quota-test' is invalid"),
        (Refusal(409, "Already exists"), kn.Conflict, "Already exists"),
    ],
)
def test_a_refusal_names_its_fix_and_is_not_retried(google, listing, refusal, kind, words):
    google.fail("GET", "clusters", refusal)
    with pytest.raises(kind) as raised:
        cloud.clusters()
    assert words in str(raised.value)
    assert google.url not in str(raised.value)
    assert len(google.calls) == 1


@pytest.mark.parametrize("refusal", [Refusal(429, RATE), Refusal(403, RATE), Refusal(503, "Down")])
def test_rate_limits_and_outages_are_retried_for_a_while(google, listing, refusal):
    google.fail("GET", "clusters", refusal, times=4)
    assert cloud.clusters().empty
    google.fail("GET", "clusters", refusal, times=5)
    with pytest.raises(kn.Unreachable, match="Try again"):
        cloud.clusters()


def test_a_late_failure_tells_quota_from_a_stock_out():
    def kind(code, message):
        return type(operation_error(code, message, doing="make it", project=PROJECT))

    assert kind(8, "Insufficient quota to satisfy the request") is cloud.QuotaExceeded
    assert kind(8, "[GCE_STOCKOUT]: Instance creation failed") is cloud.StockOut
    assert kind(13, "Internal error") is kn.Error


def test_a_call_has_a_deadline(google, monkeypatch):
    monkeypatch.setattr(_client, "_CALL_SECONDS", 0.2)
    done = threading.Event()
    google.route("GET", CLUSTERS, lambda call, project: done.wait(30) and {})
    with pytest.raises(kn.Unreachable, match=r"Cannot reach .* to list the GKE clusters"):
        cloud.clusters()
    done.set()


def test_an_answer_that_is_not_googles_points_at_the_proxy(google):
    google.route("GET", CLUSTERS, lambda call, project: {"clusters": "Log in to continue"})
    with pytest.raises(kn.Unreachable, match="Check your network or proxy"):
        cloud.clusters()


def test_no_pause_outlasts_the_deadline(monkeypatch):
    monkeypatch.setattr(_client, "_FIRST_POLL_PAUSE", 1e9)
    change = _client.Change(0.05, lambda text: None, "It goes on.", longest_pause=1e9)

    def check():
        raise _client.Pending

    with pytest.raises(kn.WaitTimeout, match=r"Creating it\. It goes on"):
        change.call("Creating it", check)


def test_revoked_credentials_are_named_and_a_new_login_takes_effect(google, listing):
    cloud.clusters()
    google.tokens.clear()
    google.revoked = True
    with pytest.raises(kn.Unauthorized, match=r"expired or revoked.*application-default login"):
        cloud.clusters()
    google.revoked = False
    assert cloud.clusters().empty


@pytest.mark.parametrize("text", [None, "", "[]", '{"type": "service_account"}', "s3cret"])
def test_a_bad_credentials_file_is_named_but_not_quoted(google, monkeypatch, text):
    file = Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])
    if text is None:
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", f'{{"key": "{"s3cret" * 99}"}}')
    else:
        file.write_text(text)
    with pytest.raises(kn.Unauthorized, match="not the path of a valid file") as raised:
        cloud.clusters()
    assert "s3cret" not in str(raised.value)


def test_a_missing_extra_is_named(google, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.container_v1", None)
    with pytest.raises(kn.Error, match=r"pip install 'kuberay-nb\[gcp\]'"):
        cloud.clusters(PROJECT)


def test_tokens_are_not_sent_in_the_clear(monkeypatch):
    monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU", "http://tpu.invalid/")
    with pytest.raises(kn.InvalidSpec, match="https://"):
        _endpoint("tpu")


@pytest.mark.parametrize("project", ["", "My Project", "a/b", 7])
def test_a_project_is_an_id(project):
    with pytest.raises(kn.InvalidSpec, match="project must be a name or ID"):
        cloud.clusters(project)
