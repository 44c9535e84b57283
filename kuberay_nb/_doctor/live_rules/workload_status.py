"""What a RayJob or a RayService reports of its own work."""

from __future__ import annotations

import re

from kuberay_nb._core import labels
from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.logs.read import first_finding, root_cause
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import condition, latest, sentence

_ABOUT_THE_CONFIG = (
    *("FailedToUpdateServeApplications", "WaitForServeDeploymentReady"),
    *("UpdatedServeApplications", "SubmittedServeDeployment", "Running"),
)
# The operator tries every few seconds, but repeats of an event are recorded only now and then.
_STALE_SECONDS = 1800
_SUBMITTER_SECONDS = 60
# Large models take many minutes to load.
_DEPLOY_SECONDS = 900
_JOB_FIXES = {
    "SubmissionFailed": "See the submitter's log: it could not hand the job to Ray.",
    "DeadlineExceeded": "Raise activeDeadlineSeconds; it includes the wait for nodes.",
    "PreRunningDeadlineExceeded": "Fix what held its cluster back, or raise the deadline.",
    "JobStatusCheckTimeoutExceeded": "See the head's log: Ray's dashboard stopped answering.",
}


@rule(
    "job-failed", "error", "Read the job's log, fix the code or its environment, and run it again."
)
def job_failed(live: ResourceSnapshot) -> Problems:
    """A RayJob has failed."""
    status = live.status
    reason, state = status["reason"].text, status["jobDeploymentStatus"].text
    if state != "Failed" and status["jobStatus"].text != "FAILED":
        return
    said = status["message"].text
    log = live.job_log if reason in ("", "AppFailed", "SubmissionFailed") else ""
    cause = root_cause(f"{log}\n{said}".strip(), live.top.root)
    detail = cause.message if cause else sentence(said, keep_end=True)
    has_just_ended = live.snapshot.is_recent(status["rayJobInfo", "endTime"], _SUBMITTER_SECONDS)
    if state == "Failed" and reason != "ValidationFailed":
        fix = cause.fix if cause else _JOB_FIXES.get(reason)
        at = status["message" if cause else "reason"]
        yield at.problem(f"The job failed{f' ({reason})' if reason else ''}. {detail}", fix)
    elif state == "Running" and status["jobStatus"].text == "FAILED" and not has_just_ended:
        yield status["jobStatus"].problem(
            f"The job failed, but the RayJob stays Running until its submitter ends. {detail}",
            f"{(cause or job_failed).fix} If it stays so, delete the RayJob.",
        )


@rule("job-stuck", "error", "Fix what the job's log names, and run it again.")
def job_stuck(live: ResourceSnapshot) -> Problems:
    """A RayJob is running, but its log ends in a wait or a fault. What may pass only warns."""
    state = live.status["jobStatus"]
    if state.text != "RUNNING" or live.is_over:
        return
    if not ((log := live.job_log) or live.snapshot.has_record):
        yield state.note(
            "The job is running. Only its log would show a task that can never be scheduled, or "
            "any other wait, and this file does not have it.",
            f"Check that: kubectl logs -n {live.namespace} job/{live.name} | kuberay-nb check -",
        )
    elif found := first_finding(log, live.top.root, has_failed=False):
        message = f"The job is running, but the end of its log shows this. {found.message}"
        yield state.problem(message, found.fix, severity=found.severity)


@rule("job-cluster-missing", "error", "Create that cluster, or correct clusterSelector.")
def job_cluster_missing(live: ResourceSnapshot) -> Problems:
    """A RayJob selects a cluster that does not exist."""
    events, snapshot = live.own_events, live.snapshot
    selector = live.resource.spec["clusterSelector"]
    name = selector[labels.RAY_CLUSTER].text
    if events and events[-1].reason == "RayClusterNotFound":
        yield selector.problem(f"Its cluster is missing: {events[-1].message}")
    elif name and snapshot.of("RayCluster") and not (live.is_over or snapshot.has_record):
        is_waiting = live.status["jobDeploymentStatus"].text in ("", "Initializing")
        if is_waiting and not live.find("RayCluster", name):
            yield selector.problem(f"There is no RayCluster {name!r} in {live.namespace}.")


@rule(
    "serve-unhealthy",
    "error",
    "Fix the application's import path, code or resources in serveConfigV2.",
)
def serve_unhealthy(live: ResourceSnapshot) -> Problems:
    """A RayService's application failed or is slow to deploy, is unhealthy, or lacks resources."""
    for side in ("pendingServiceStatus", "activeServiceStatus"):
        for name, application in live.status[side, "applicationStatuses"].entries.items():
            deployments = application["serveDeploymentStatuses"].entries.values()
            detail = "\n".join(part["message"].text for part in (application, *deployments)).strip()
            state, quote = application["status"].text, sentence(detail, keep_end=True)
            if state in ("DEPLOY_FAILED", "UNHEALTHY") or "to be scheduled" in detail:
                cause = root_cause(detail, live.top.root)
                yield application.problem(
                    f"The application {name!r} is {state}. {cause.message if cause else quote}",
                    cause.fix if cause else None,
                    severity="warning" if state == "DEPLOYING" else None,
                )
            elif state == "DEPLOYING" and _is_overdue(live, live.status[side]):
                yield application.warning(
                    f"The application {name!r} is still DEPLOYING, though its head has been ready "
                    f"for over {_DEPLOY_SECONDS // 60} min. {quote}".strip(),
                    "Unless it is slow to load, see the logs of Serve's controller and of the "
                    "runtime env's setup, in /tmp/ray/session_latest/logs.",
                )
    yield from _config_refused(live)


def _is_overdue(live: ResourceSnapshot, side: Field) -> bool:
    """Whether a first deployment or an upgrade is late. An edit in place has no known start."""
    ready = condition(live.top, "Ready")
    is_first = ready["reason"].text == "Initializing"
    cluster = live.find("RayCluster", side["rayClusterName"].text)
    if cluster is None or not (is_first or side.key == "pendingServiceStatus"):
        return False
    head = condition(cluster, "HeadPodReady")
    is_up = head["status"].text == "True"
    return is_up and live.snapshot.age(head["lastTransitionTime"]) > _DEPLOY_SECONDS


def _config_refused(live: ResourceSnapshot) -> Problems:
    """Report a config that Serve refuses, which shows only in an event."""
    event = latest(live.own_events, *_ABOUT_THE_CONFIG)
    if event is None or live.since(event) > _STALE_SECONDS:
        return
    text = event.field["message"].text or event.field["note"].text
    if answer := re.search(r"UpdateDeployments fail: (\d{3}).*", text, re.DOTALL):
        is_absent = answer[1] in ("404", "501")
        yield live.resource.spec["serveConfigV2"].problem(
            f"Ray does not take the Serve config. {sentence(answer[0], keep_end=True)}",
            "Use an image with ray[serve], of Ray 2.8 or later." if is_absent else None,
            # A head that has just started may answer 5xx for a moment.
            severity=None if is_absent or answer[1] == "400" else "warning",
        )
