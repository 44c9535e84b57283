"""The stand-in operator's decisions about a RayJob, with no server."""

import pytest

import kuberay_nb as kn
from kuberay_nb._sandbox.kubelet.inside.sandbox_mounts import relocated
from kuberay_nb._sandbox.kubelet.volumes import files_of
from kuberay_nb._sandbox.operator import rayjob as rules
from kuberay_nb._sandbox.operator.rayjob import PHASE, SubmitterEnd, stamp

RUNNING = {PHASE: "Running", "startTime": stamp(0)}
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
        ({}, {"jobStatusCheckFailureStartTime": stamp(0)}, 299, None),
        (
            {},
            {"jobStatusCheckFailureStartTime": stamp(0)},
            300,
            ("Failed", "JobStatusCheckTimeoutExceeded"),
        ),
    ],
)
def test_suspension_and_time_limits(spec, status, now, outcome):
    after = rules.interrupted(spec, {**RUNNING, **status}, now)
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
    status = rules.settled({}, rules.mirrored(RUNNING, {"status": ray}, awaits_submitter=awaits), 5)
    assert (status[PHASE], (status["succeeded"], status["failed"])) == (phase, counts)
    assert ("endTime" in status) == (phase != "Running")


def test_a_submitter_that_fails_or_ends_too_soon_fails_the_job():
    assert rules.after_submitter(RUNNING, SubmitterEnd(stamp(0)), 29) is None
    assert "GracePeriod" in rules.after_submitter(RUNNING, SubmitterEnd(stamp(0)), 30)["reason"]
    broken = SubmitterEnd(stamp(0), "no")
    assert rules.after_submitter(RUNNING, broken, 1)["reason"] == "SubmissionFailed"
    ray_failed = {**RUNNING, "jobStatus": "FAILED"}
    assert rules.after_submitter(ray_failed, broken, 1)["reason"] == "AppFailed"


@pytest.mark.parametrize(
    ("reason", "earlier", "phase"),
    [("AppFailed", 1, "Retrying"), ("AppFailed", 2, "Failed"), ("DeadlineExceeded", 0, "Failed")],
)
def test_retries(reason, earlier, phase):
    status = rules.failed({**RUNNING, "failed": earlier}, reason, "")
    assert rules.settled({"backoffLimit": 2}, status, 0)[PHASE] == phase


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
    status = {PHASE: "Complete", "jobStatus": "SUCCEEDED", "endTime": stamp(0)}
    assert rules.deletions(spec, status, 10) == due


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"suspend": True, "shutdownAfterJobFinishes": False}, "suspended"),
        ({"ttlSecondsAfterFinished": 5, "shutdownAfterJobFinishes": False}, "ttlSeconds"),
        ({"backoffLimit": 1, **SELECTOR}, "backoffLimit"),
        ({"activeDeadlineSeconds": 0}, "positive"),
        ({"runtimeEnvYAML": "a: ["}, "runtimeEnvYAML"),
        ({"submissionMode": "SidecarMode", **SELECTOR}, "SidecarMode"),
    ],
)
def test_invalid_jobs(change, words):
    spec = kn.JobSpec("job", "true", cluster=kn.ClusterSpec("job")).to_manifest()["spec"]
    assert rules.first_fault("job", spec) is None
    assert words in rules.first_fault("job", {**spec, **change})[1]


def test_a_volume_has_only_the_listed_keys():
    found = {"kind": "ConfigMap", "data": {"a": "1", "b": "2"}, "binaryData": {"c": "AA=="}}
    assert files_of({}, found) == {"a": b"1", "b": b"2", "c": b"\0"}
    assert files_of({"items": [{"key": "a", "path": "x/a.py"}]}, found) == {"x/a.py": b"1"}
    with pytest.raises(KeyError):
        files_of({"items": [{"key": "z", "path": "z"}]}, found)


def test_only_whole_mount_paths_are_rewritten():
    line = "PATH=/code:/code2 python /code/a.py /my/code ./code"
    assert relocated(line, {"/code": "/x"}) == "PATH=/x:/code2 python /x/a.py /my/code ./code"
