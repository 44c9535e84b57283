"""Reconcile one RayJob: KubeRay's decisions, its submitter, and the requests that follow."""

from __future__ import annotations

import contextlib
import copy
import json
import time
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

import yaml

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_items, named
from kuberay_nb._core.timing import parse_time
from kuberay_nb._sandbox.api import Object, is_terminating, timestamp
from kuberay_nb._sandbox.network import DashboardError, declared_port
from kuberay_nb._sandbox.operator.cluster import RayCluster, spec_faults
from kuberay_nb._sandbox.operator.pods import add_auth, add_env
from kuberay_nb._sandbox.operator.raycluster import NO_SECOND_HEAD
from kuberay_nb._sandbox.operator.reconciler import WorkloadReconciler
from kuberay_nb._sandbox.operator.status import with_label
from kuberay_nb._spec import submitter

_SUBMITTER_CONTAINER = submitter.CONTAINER["name"]

PHASE = "jobDeploymentStatus"
_TERMINAL_STATUSES = ("SUCCEEDED", "FAILED", "STOPPED")
_SUBMITTER_GRACE_SECONDS = 30
_STATUS_CHECK_SECONDS = 300
_NEVER_RETRIED = ("DeadlineExceeded", "JobStatusCheckTimeoutExceeded")
_DEADLINES = {
    "activeDeadlineSeconds": ("DeadlineExceeded", ("Initializing", "Running")),
    "preRunningDeadlineSeconds": ("PreRunningDeadlineExceeded", ("Initializing", "Waiting")),
}

_SUBMITTER = "RayJobSubmitter"
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}


class RayJobReconciler(WorkloadReconciler):
    kind = "RayJob"
    poll_seconds = 3

    async def run(self) -> None:
        status = self.manifest.get("status") or {}
        if self.is_managed_elsewhere:
            return
        if is_terminating(self.manifest):
            await self._stop(status)
            await self.set_finalizer(present=False)
        elif fault := self.first_fault(_faults(self.spec)):
            await self._fail_validation(status, *fault)
        elif status.get(PHASE) in ("Complete", "Failed"):
            await self._clean_up(status)
        elif status.get(PHASE) != "ValidationFailed":
            after = interrupted(self.spec, status, time.time()) or await self._next(status)
            await self.write_status(count_attempt(self.spec, after, time.time()))

    async def _next(self, status: Object) -> Object:
        match status.get(PHASE):
            case "Initializing":
                return await self._initialise(status)
            case "Waiting" if self.spec.get("jobId"):
                return {**status, PHASE: "Running", "jobId": self.spec["jobId"]}
            case "Running":
                return await self._follow(status)
            case "Suspending" | "Retrying":
                cluster_gone = await self.delete("RayCluster", status.get("rayClusterName"))
                job_gone = await self.delete("Job", self._submitter_job, called=_SUBMITTER)
                return _reset_status(status) if cluster_gone and job_gone else status
            case "Suspended" if not self.spec.get("suspend"):
                return {key: value for key, value in status.items() if key != PHASE}
            case None:
                return await self._begin(status)
        return status

    @property
    def _mode(self) -> str:
        return _submission_mode(self.spec)

    @property
    def _submitter_job(self) -> str | None:
        return self.name if self._mode == "K8sJobMode" else None

    async def _fail_validation(self, status: Object, reason: str, message: str) -> None:
        if status.get(PHASE) != "ValidationFailed":
            await self.event(reason, message, warning=True)
            refused = failed(status, "ValidationFailed", message)
            await self.write_status({**refused, PHASE: "ValidationFailed"})

    async def _begin(self, status: Object) -> Object:
        await self.set_finalizer(present=True)
        names = {"rayClusterName": _selected_cluster(self.spec) or self.new_name()}
        if self._mode != "InteractiveMode":
            names["jobId"] = self.spec.get("jobId") or self.new_name()
        return {**status, **names, PHASE: "Initializing", "startTime": timestamp()}

    async def _initialise(self, status: Object) -> Object:
        if (cluster := await self._cluster(status)) is None:
            return status
        seen = cluster.manifest.get("status") or {}
        status = {**status, "rayClusterStatus": seen}
        port = dig(seen, "endpoints", "dashboard")
        if seen.get("state") != "ready" or not port:
            return status
        status["dashboardURL"] = f"{cluster.head_host}:{port}"
        if self._submitter_job and not await self.find("Job", self.name):
            metadata = self.owned(self.name, labels={labels.APP_CREATED_BY: "kuberay-operator"})
            spec = _submitter_job_spec(self.spec, status, cluster, metadata["labels"])
            await self.create("Job", {"metadata": metadata, "spec": spec}, called=_SUBMITTER)
        return {**status, PHASE: "Waiting" if self._mode == "InteractiveMode" else "Running"}

    async def _cluster(self, status: Object) -> RayCluster | None:
        name = status["rayClusterName"]
        if found := await self.find("RayCluster", name):
            return RayCluster(found)
        if _selected_cluster(self.spec):
            note = f"RayCluster {self.namespace}/{name} set in the clusterSelector is not found"
            await self.event("RayClusterNotFound", note, warning=True)
            return None
        spec, notes = self.spec["rayClusterSpec"], {}
        if self._mode == "SidecarMode":
            planned = RayCluster({"metadata": {"name": name}, "spec": spec})
            spec, notes = _with_sidecar(self.spec, status, planned), {NO_SECOND_HEAD: "true"}
        mode = {"ray.io/job-submission-mode": self._mode}
        return RayCluster(await self.create_cluster(name, spec, labels=mode, annotations=notes))

    async def _follow(self, status: Object) -> Object:
        if (cluster := await self._cluster(status)) is None:
            return status
        if not _selected_cluster(self.spec):
            await self.point_head_service_at(cluster)
        if self._mode == "SidecarMode" and not dig(cluster.manifest, "status", "head", "podName"):
            return failed(status, "AppFailed", "Ray head pod not found.")
        end = await self._submitter_end(cluster)
        if decided := after_submitter(status, end, time.time()):
            return decided
        try:
            job = await self._ray_job(cluster, status)
        except DashboardError:
            return {"jobStatusCheckFailureStartTime": timestamp(), **status}
        if job is None:
            message = "Submitter completed but Ray job not found in RayCluster."
            return failed(status, "AppFailed", message) if end else status
        status = {**status, "rayClusterStatus": cluster.manifest.get("status") or {}}
        has_submitter = self._mode in ("K8sJobMode", "SidecarMode")
        return with_ray_status(status, job, awaits_submitter=has_submitter and not end)

    async def _ray_job(self, cluster: RayCluster, status: Object) -> Object | None:
        dashboard = await self.dashboard(cluster.manifest)
        try:
            return await dashboard.call("GET", _job_path(status))
        except DashboardError as error:
            if error.status != 404:
                raise
        if self._mode == "HTTPMode":
            await dashboard.call("POST", "/api/jobs/", _submit_request(self.spec, status))
        return None

    async def _submitter_end(self, cluster: RayCluster) -> SubmitterEnd | None:
        if self._mode == "SidecarMode":
            return await self._sidecar_end(cluster)
        job = await self.find("Job", self._submitter_job)
        for condition in dig_items(job, "status", "conditions"):
            if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
                why = f"Reason: {condition.get('reason')}. Message: {condition.get('message')}"
                failure = {"Failed": f"Job submission has failed. {why}"}.get(condition["type"])
                return SubmitterEnd(condition["lastTransitionTime"], failure)
        return None

    async def _sidecar_end(self, cluster: RayCluster) -> SubmitterEnd | None:
        pods = await self.labelled("Pod", labels.RAY_CLUSTER, cluster.name)
        for head in with_label(pods, labels.RAY_NODE_TYPE, "head"):
            sidecar = named(head, "status", "containerStatuses", name=_SUBMITTER_CONTAINER)
            if end := dig(sidecar, "state", "terminated"):
                failure = f"{_SUBMITTER_CONTAINER} terminated with exit code {end['exitCode']}"
                return SubmitterEnd(end["finishedAt"], failure if end["exitCode"] else None)
        return None

    async def _clean_up(self, status: Object) -> None:
        due, name = due_deletions(self.spec, status, time.time()), status["rayClusterName"]
        if "DeleteSelf" in due:
            await self.api.delete(self.path(self.kind, self.name))
        elif "DeleteCluster" in due:
            await self.delete("RayCluster", name)
        elif "DeleteWorkers" in due and (cluster := await self.find("RayCluster", name)):
            groups = cluster["spec"].get("workerGroupSpecs", [])
            if not all(group.get("suspend") for group in groups):
                change = {"workerGroupSpecs": [{**group, "suspend": True} for group in groups]}
                await self.api.patch(self.path("RayCluster", name), {"spec": change})
                await self.event("UpdatedRayCluster", f"Suspended the workers of {name}")

    async def _stop(self, status: Object) -> None:
        cluster = await self.find("RayCluster", status.get("rayClusterName"))
        if cluster and "jobId" in status and status.get("jobStatus") not in _TERMINAL_STATUSES:
            with contextlib.suppress(DashboardError):
                await (await self.dashboard(cluster)).call("POST", f"{_job_path(status)}/stop")


class SubmitterEnd(NamedTuple):
    """When the submitter finished, and why it failed if it did."""

    time: str
    failure: str | None = None


def interrupted(spec: Object, status: Object, now: float) -> Object | None:
    """The next status, if suspension or a time limit comes before the phase's own work."""
    phase = status.get(PHASE)
    if spec.get("suspend") and phase in ("Initializing", "Running"):
        return {**status, PHASE: "Suspending"}
    for field, (reason, phases) in _DEADLINES.items():
        if phase in phases and field in spec and _age(status["startTime"], now) >= spec[field]:
            return failed(status, reason, f"The RayJob has passed the {field}: {spec[field]}")
    silent_since = status.get("jobStatusCheckFailureStartTime")
    if phase == "Running" and silent_since and _age(silent_since, now) >= _STATUS_CHECK_SECONDS:
        message = f"Job status checks have been failing since {silent_since}"
        return failed(status, "JobStatusCheckTimeoutExceeded", message)
    return None


def after_submitter(status: Object, end: SubmitterEnd | None, now: float) -> Object | None:
    """The next status, if the submitter's end decides it."""
    if end and _age(end.time, now) >= _SUBMITTER_GRACE_SECONDS:
        reason = "JobDeploymentStatusTransitionGracePeriodExceeded"
        message = f"The submitter finished at {end.time}, but the Ray job did not end"
        return failed({**status, "jobStatus": "FAILED"}, reason, message)
    if end and end.failure:
        if status.get("jobStatus") == "FAILED":
            return failed(status, "AppFailed", status.get("message", ""))
        return failed(status, "SubmissionFailed", end.failure)
    return None


def with_ray_status(status: Object, job: Object, *, awaits_submitter: bool) -> Object:
    """Copy the state of `job`, which is Ray's record of it, into the RayJob's status."""
    times = {"startTime": job.get("start_time"), "endTime": job.get("end_time")}
    status = {
        **{key: value for key, value in status.items() if key != "jobStatusCheckFailureStartTime"},
        "jobStatus": job["status"],
        "message": job.get("message") or "",
        "rayJobInfo": {key: timestamp(ms / 1000) for key, ms in times.items() if ms},
    }
    if awaits_submitter or job["status"] not in _TERMINAL_STATUSES:
        return status
    if job["status"] == "FAILED":
        return failed(status, "AppFailed", status["message"])
    return {**status, PHASE: "Complete"}


def count_attempt(spec: Object, status: Object, now: float) -> Object:
    """Count an attempt that has just ended, and turn a failure into a retry if one is left."""
    has_failed, has_completed = status.get(PHASE) == "Failed", status.get(PHASE) == "Complete"
    has_succeeded = has_completed and status.get("jobStatus") == "SUCCEEDED"
    status = {
        **status,
        "failed": status.get("failed", 0) + has_failed,
        "succeeded": status.get("succeeded", 0) + has_succeeded,
    }
    may_retry = has_failed and status["reason"] not in _NEVER_RETRIED
    if may_retry and status["failed"] <= spec.get("backoffLimit", 0):
        return {**status, PHASE: "Retrying"}
    return {**status, "endTime": timestamp(now)} if has_failed or has_completed else status


def failed(status: Object, reason: str, message: str) -> Object:
    return {**status, PHASE: "Failed", "reason": reason, "message": message}


def due_deletions(spec: Object, status: Object, now: float) -> set[str]:
    """The deletion policies that are due for a job that has ended."""
    if spec.get("clusterSelector"):
        return set()
    age, strategy = _age(status["endTime"], now), spec.get("deletionStrategy") or {}
    if "deletionRules" in strategy:
        return {
            rule["policy"]
            for rule in strategy["deletionRules"]
            if age >= (condition := rule["condition"]).get("ttlSeconds", 0)
            and any(status.get(key) == condition.get(key, "none") for key in ("jobStatus", PHASE))
        }
    if age < spec.get("ttlSecondsAfterFinished", 0):
        return set()
    if strategy:
        side = {"SUCCEEDED": "onSuccess", "FAILED": "onFailure"}.get(status.get("jobStatus", ""))
        return {strategy[side]["policy"]} if side in strategy else set()
    return {"DeleteCluster"} if spec.get("shutdownAfterJobFinishes") else set()


def _reset_status(status: Object) -> Object:
    """The status once the cluster and submitter of a suspended or retried attempt are gone."""
    kept: Object = {
        key: status[key] for key in ("startTime", "failed", "succeeded") if key in status
    }
    return {**kept, PHASE: "Suspended"} if status[PHASE] == "Suspending" else kept


def _faults(spec: Object) -> Iterator[str]:
    selector, shutdown = spec.get("clusterSelector"), spec.get("shutdownAfterJobFinishes")
    ttl, retries = spec.get("ttlSecondsAfterFinished", 0), spec.get("backoffLimit", 0)
    if not selector and "rayClusterSpec" not in spec:
        yield "one of rayClusterSpec or clusterSelector must be set"
    if selector and not _selected_cluster(spec):
        yield f"clusterSelector needs the key {labels.RAY_CLUSTER}"
    if spec.get("suspend") and (selector or not shutdown):
        yield "only a RayJob with its own cluster and shutdownAfterJobFinishes can be suspended"
    if ttl < 0 or (ttl and not shutdown):
        yield "ttlSecondsAfterFinished cannot be negative, and needs shutdownAfterJobFinishes"
    if retries < 0 or (retries and (selector or _submission_mode(spec) == "InteractiveMode")):
        yield "backoffLimit cannot be negative, or used with clusterSelector or InteractiveMode"
    yield from (f"{field} must be positive" for field in _DEADLINES if spec.get(field, 1) <= 0)
    if shutdown and "deletionRules" in spec.get("deletionStrategy", {}):
        yield "deletionRules cannot be used with shutdownAfterJobFinishes"
    try:
        if not isinstance(_runtime_env(spec), dict):
            yield "runtimeEnvYAML is not a mapping"
    except yaml.YAMLError:
        yield "failed to unmarshal runtimeEnvYAML"
    yield from _cluster_faults(spec)


def _cluster_faults(spec: Object) -> Iterator[str]:
    cluster = RayCluster({"metadata": {}, "spec": spec.get("rayClusterSpec")})
    if _submission_mode(spec) == "SidecarMode":
        if spec.keys() & {"clusterSelector", "submitterPodTemplate", "submitterConfig"}:
            yield "SidecarMode excludes clusterSelector, submitterPodTemplate and submitterConfig"
        if cluster.head.pod_spec.get("restartPolicy", "Never") != "Never":
            yield "in SidecarMode the head's restartPolicy must be Never"
    if dig(cluster.spec, "authOptions", "enableK8sTokenAuth"):
        yield "enableK8sTokenAuth is not supported for a RayJob"
    if "rayClusterSpec" in spec:
        yield from spec_faults(cluster)


def _runtime_env(spec: Object) -> Object:
    return yaml.safe_load(spec.get("runtimeEnvYAML") or "") or {}


def _submit_request(spec: Object, status: Object) -> Object:
    return {
        "entrypoint": spec.get("entrypoint", ""),
        "submission_id": status["jobId"],
        "runtime_env": _runtime_env(spec),
        "metadata": spec.get("metadata"),
        "entrypoint_num_cpus": spec.get("entrypointNumCpus"),
        "entrypoint_num_gpus": spec.get("entrypointNumGpus"),
        "entrypoint_resources": json.loads(spec.get("entrypointResources") or "null"),
    }


def _submitter_job_spec(
    spec: Object, status: Object, cluster: RayCluster, pod_labels: Object
) -> Object:
    plain = {"spec": {"containers": [_default_container(cluster)], "restartPolicy": "Never"}}
    template: Object = copy.deepcopy(spec.get("submitterPodTemplate") or plain)
    template.setdefault("metadata", {}).setdefault("labels", {}).update(pod_labels)
    address, job_id = f"http://{status['dashboardURL']}", status["jobId"]
    line = (
        f"if ! ray job status --address {address} {job_id} >/dev/null 2>&1 ; then "
        f"{_submit(spec, job_id, f'{address} --no-wait')} ; fi ; "
        f"ray job logs --address {address} --follow {job_id}"
    )
    container = template["spec"]["containers"][0]
    _configure(container, _when_healthy(address, line), status)
    add_auth(cluster, template["spec"], container)
    limit = dig(spec, "submitterConfig", "backoffLimit", default=2)
    return {"backoffLimit": limit, "template": template}


def _with_sidecar(spec: Object, status: Object, cluster: RayCluster) -> Object:
    """The cluster's spec, with a submitter in its head."""
    cluster = RayCluster(copy.deepcopy(cluster.manifest))
    port = declared_port(cluster.head.container, "dashboard")
    address, sidecar = f"http://127.0.0.1:{port}", _default_container(cluster)
    line = _when_healthy(address, f"{_submit(spec, status['jobId'], address)} ;")
    _configure(sidecar, line, status)
    add_auth(cluster, cluster.head.pod_spec, sidecar)
    cluster.head.pod_spec["containers"].append(sidecar)
    cluster.head.pod_spec["restartPolicy"] = "Never"
    return cluster.spec


def _default_container(cluster: RayCluster) -> Object:
    return {**submitter.CONTAINER, "image": cluster.head.container["image"]}


def _configure(container: Object, line: str, status: Object) -> None:
    if not container.get("command"):
        container.update(command=["/bin/bash", "-ce", "--"], args=[line])
    add_env(container, "PYTHONUNBUFFERED", "1")
    add_env(container, "RAY_DASHBOARD_ADDRESS", status.get("dashboardURL", ""))
    add_env(container, "RAY_JOB_SUBMISSION_ID", status["jobId"])


def _when_healthy(address: str, line: str) -> str:
    probe = f"import urllib.request as r; r.urlopen('{address}/api/gcs_healthz', timeout=10)"
    waiting = f"Waiting for Ray Dashboard GCS to become healthy at {address} ..."
    return (
        f'until python -c "{probe}" >/dev/null 2>&1 ; do echo "{waiting}" ; sleep 2 ; done ; {line}'
    )


def _submit(spec: Object, job_id: str, address: str) -> str:
    """Build `ray job submit`. As in KubeRay, the entrypoint is not quoted and `$` is expanded."""
    words = [address, *_options(spec, job_id), "--", spec.get("entrypoint", "").strip()]
    return f"ray job submit --address {' '.join(words)}"


def _options(spec: Object, job_id: str) -> Iterator[str]:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    for flag, value in (("runtime-env", _runtime_env(spec)), ("metadata", spec.get("metadata"))):
        if value:
            text = json.dumps(value, default=str, separators=(",", ":"), sort_keys=True)
            yield f"--{flag}-json {quoted(text.translate(_GO_ESCAPES))}"
    yield f"--submission-id {job_id}"
    for unit in ("Cpus", "Gpus"):
        if count := spec.get(f"entrypointNum{unit}"):
            yield f"--entrypoint-num-{unit.lower()} {count:f}"
    if resources := spec.get("entrypointResources"):
        yield f"--entrypoint-resources {quoted(resources)}"


def _submission_mode(spec: Object) -> str:
    return str(spec.get("submissionMode") or "K8sJobMode")


def _selected_cluster(spec: Object) -> str | None:
    name: str | None = dig(spec, "clusterSelector", labels.RAY_CLUSTER)
    return name


def _age(since: str, now: float) -> float:
    return now - parse_time(since).timestamp()


def _job_path(status: Object) -> str:
    return f"/api/jobs/{quote(status['jobId'], safe='')}"
