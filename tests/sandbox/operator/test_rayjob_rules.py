"""The stand-in operator's decisions about a RayJob, with no server."""

import pytest

from kuberay_nb._sandbox.api import timestamp
from kuberay_nb._sandbox.operator import rayjob
from kuberay_nb._sandbox.operator.rayjob import PHASE, SubmitterEnd

RUNNING = {PHASE: "Running", "startTime": timestamp(0)}
SELECTOR = {"clusterSelector": {"ray.io/cluster": "other"}}


@pytest.mark.parametrize(
    ("spec", "status", "now", "outcome"),
    [
        ({"suspend": True}, {}, 0, ("Suspending", None)),
        ({"suspend": True}, {PHASE: "Waiting"}, 0, None),
        ({"activeDeadlineSeconds": 9}, {}, 8, None),
        ({"activeDeadlineSeconds": 9}, {}, 9, ("Failed", "DeadlineExceeded")),
        ({"activeDeadlineSeconds": 9}, {PHASE: "Initializing"}, 9, ("Failed", "DeadlineExceeded")),
        ({"preRunningDeadlineSeconds": 9}, {}, 99, None),
        ({}, {"jobStatusCheckFailureStartTime": timestamp(0)}, 299, None),
        (
            {},
            {"jobStatusCheckFailureStartTime": timestamp(0)},
            300,
            ("Failed", "JobStatusCheckTimeoutExceeded"),
        ),
    ],
)
def test_suspension_and_time_limits(spec, status, now, outcome):
    after = rayjob.interrupted(spec, {**RUNNING, **status}, now)
    assert (after and (after[PHASE], after.get("reason"))) == outcome


@pytest.mark.parametrize(
    ("ray", "awaits", "phase", "counts"),
    [
        ("RUNNING", False, "Running", (0, 0)),
        ("SUCCEEDED", True, "Running", (0, 0)),
        ("SUCCEEDED", False, "Complete", (1, 0)),
        ("STOPPED", False, "Complete", (0, 0)),
        ("FAILED", False, "Failed", (0, 1)),
    ],
)
def test_the_end_follows_ray_and_the_submitter(ray, awaits, phase, counts):
    status = rayjob.count_attempt(
        {}, rayjob.with_ray_status(RUNNING, {"status": ray}, awaits_submitter=awaits), 5
    )
    assert (status[PHASE], (status["succeeded"], status["failed"])) == (phase, counts)
    assert ("endTime" in status) == (phase != "Running")


def test_a_submitter_that_fails_or_ends_too_soon_fails_the_job():
    assert rayjob.after_submitter(RUNNING, SubmitterEnd(timestamp(0)), 29) is None
    assert (
        "GracePeriod" in rayjob.after_submitter(RUNNING, SubmitterEnd(timestamp(0)), 30)["reason"]
    )
    broken = SubmitterEnd(timestamp(0), "no")
    assert rayjob.after_submitter(RUNNING, broken, 1)["reason"] == "SubmissionFailed"
    ray_failed = {**RUNNING, "jobStatus": "FAILED"}
    assert rayjob.after_submitter(ray_failed, broken, 1)["reason"] == "AppFailed"


@pytest.mark.parametrize(
    ("reason", "earlier", "phase"),
    [("AppFailed", 1, "Retrying"), ("AppFailed", 2, "Failed"), ("DeadlineExceeded", 0, "Failed")],
)
def test_retries(reason, earlier, phase):
    status = rayjob.failed({**RUNNING, "failed": earlier}, reason, "")
    assert rayjob.count_attempt({"backoffLimit": 2}, status, 0)[PHASE] == phase


def rule(policy, **condition):
    return {"policy": policy, "condition": condition}


@pytest.mark.parametrize(
    ("spec", "due"),
    [
        ({}, set()),
        ({"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 10}, {"DeleteCluster"}),
        ({"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 11}, set()),
        ({"shutdownAfterJobFinishes": True, **SELECTOR}, set()),
        ({"deletionStrategy": {"onSuccess": {"policy": "DeleteSelf"}}}, {"DeleteSelf"}),
        (
            {
                "deletionStrategy": {
                    "deletionRules": [
                        rule("DeleteWorkers", jobStatus="SUCCEEDED"),
                        rule("DeleteCluster", jobStatus="SUCCEEDED", ttlSeconds=11),
                        rule("DeleteSelf", jobDeploymentStatus="Failed"),
                    ]
                }
            },
            {"DeleteWorkers"},
        ),
    ],
)
def test_what_is_deleted_ten_seconds_after_success(spec, due):
    status = {PHASE: "Complete", "jobStatus": "SUCCEEDED", "endTime": timestamp(0)}
    assert rayjob.due_deletions(spec, status, 10) == due
