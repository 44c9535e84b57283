"""Reconcile one RayJob: KubeRay's decisions, its submitter, and the requests that follow."""

from __future__ import annotations

import contextlib
import copy
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from urllib.parse import quote

import yaml

from kuberay_nb._core import labels
from kuberay_nb._core.timing import parse_time
from kuberay_nb._sandbox.api import Object, add_env, annotations_of
from kuberay_nb._sandbox.operator.pods import add_token
from kuberay_nb._sandbox.operator.raycluster import RayCluster
from kuberay_nb._sandbox.operator.reconcile import build_companions
from kuberay_nb._sandbox.operator.validation import spec_faults
from kuberay_nb._sandbox.operator.workload import DashboardError, OwnerPass

CONTAINER = "ray-job-submitter"
_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}


def runtime_env(spec: Object) -> Object:
    return yaml.safe_load(spec.get("runtimeEnvYAML") or "") or {}


def submit_request(spec: Object, status: Object) -> Object:
    return {
        "entrypoint": spec.get("entrypoint", ""),
        "submission_id": status["jobId"],
        "runtime_env": runtime_env(spec),
        "metadata": spec.get("metadata"),
        "entrypoint_num_cpus": spec.get("entrypointNumCpus"),
        "entrypoint_num_gpus": spec.get("entrypointNumGpus"),
        "entrypoint_resources": json.loads(spec.get("entrypointResources") or "null"),
    }


def submitter_job_spec(spec: Object, status: Object, cluster: RayCluster, labels: Object) -> Object:
    plain = {"spec": {"containers": [_default_container(cluster)], "restartPolicy": "Never"}}
    template: Object = copy.deepcopy(spec.get("submitterPodTemplate") or plain)
    template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    address, job_id = f"http://{status['dashboardURL']}", status["jobId"]
    line = (
        f"if ! ray job status --address {address} {job_id} >/dev/null 2>&1 ; then "
        f"{_submit(spec, job_id, f'{address} --no-wait')} ; fi ; "
        f"ray job logs --address {address} --follow {job_id}"
    )
    _configure(template["spec"]["containers"][0], _when_healthy(address, line), status, cluster)
    limit = spec.get("submitterConfig", {}).get("backoffLimit", 2)
    return {"backoffLimit": limit, "template": template}


def with_sidecar(spec: Object, status: Object, cluster: RayCluster) -> Object:
    """The cluster's spec, with a submitter in its head."""
    cluster = RayCluster(copy.deepcopy(cluster.manifest))
    ports = cluster.head.container.get("ports", [])
    port = next((each["containerPort"] for each in ports if each.get("name") == "dashboard"), 8265)
    address, sidecar = f"http://127.0.0.1:{port}", _default_container(cluster)
    line = _when_healthy(address, _submit(spec, status["jobId"], address))
    _configure(sidecar, line, status, cluster)
    cluster.head.pod_spec["containers"].append(sidecar)
    cluster.head.pod_spec["restartPolicy"] = "Never"
    return cluster.spec


def _default_container(cluster: RayCluster) -> Object:
    return {"name": CONTAINER, "image": cluster.head.container["image"], "resources": _RESOURCES}


def _configure(container: Object, line: str, status: Object, cluster: RayCluster) -> None:
    if not container.get("command"):
        container.update(command=["/bin/bash", "-ce", "--"], args=[line])
    add_env(container, "PYTHONUNBUFFERED", "1")
    add_env(container, "RAY_DASHBOARD_ADDRESS", status.get("dashboardURL", ""))
    add_env(container, "RAY_JOB_SUBMISSION_ID", status["jobId"])
    add_token(cluster, cluster.head, container)


def _when_healthy(address: str, line: str) -> str:
    probe = f"import urllib.request as r; r.urlopen('{address}/api/gcs_healthz', timeout=10)"
    waiting = f"Waiting for Ray Dashboard GCS to become healthy at {address} ..."
    return (
        f'until python -c "{probe}" >/dev/null 2>&1 ; do echo "{waiting}" ; sleep 2 ; done ; {line}'
    )


def _submit(spec: Object, job_id: str, address: str) -> str:
    """As in KubeRay, the entrypoint is not quoted, and `$` stays live inside the options."""
    options = " ".join(_options(spec))
    entrypoint = spec.get("entrypoint", "").strip()
    return f"ray job submit --address {address} {options} --submission-id {job_id} -- {entrypoint}"


def _options(spec: Object) -> Iterator[str]:
    environment, metadata = runtime_env(spec), spec.get("metadata")
    values = {
        "runtime-env-json": environment and json.dumps(environment, default=str),
        "metadata-json": metadata and json.dumps(metadata),
        "entrypoint-num-cpus": spec.get("entrypointNumCpus"),
        "entrypoint-num-gpus": spec.get("entrypointNumGpus"),
        "entrypoint-resources": spec.get("entrypointResources"),
    }
    return (f"--{flag} {json.dumps(value)}" for flag, value in values.items() if value)


PHASE = "jobDeploymentStatus"
RAY_ENDINGS = ("SUCCEEDED", "FAILED", "STOPPED")
_MAX_NAME = 47
_SUBMITTER_GRACE_SECONDS = 30
_STATUS_CHECK_SECONDS = 300
_NEVER_RETRIED = ("DeadlineExceeded", "JobStatusCheckTimeoutExceeded")
_DEADLINES = {
    "activeDeadlineSeconds": ("DeadlineExceeded", ("Initializing", "Running")),
    "preRunningDeadlineSeconds": ("PreRunningDeadlineExceeded", ("Initializing", "Waiting")),
}


@dataclass(frozen=True)
class SubmitterEnd:
    time: str
    failure: str | None = None


def mode_of(spec: Object) -> str:
    return str(spec.get("submissionMode") or "K8sJobMode")


def selected_cluster(spec: Object) -> str | None:
    name: str | None = spec.get("clusterSelector", {}).get(labels.RAY_CLUSTER)
    return name


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def failed(status: Object, reason: str, message: str) -> Object:
    return {**status, PHASE: "Failed", "reason": reason, "message": message}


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


def mirrored(status: Object, job: Object, *, awaits_submitter: bool) -> Object:
    """`job` is Ray's record of it."""
    times = {"startTime": job.get("start_time"), "endTime": job.get("end_time")}
    status = {
        **{key: value for key, value in status.items() if key != "jobStatusCheckFailureStartTime"},
        "jobStatus": job["status"],
        "message": job.get("message") or "",
        "rayJobInfo": {key: stamp(ms / 1000) for key, ms in times.items() if ms},
    }
    if awaits_submitter or job["status"] not in RAY_ENDINGS:
        return status
    if job["status"] == "FAILED":
        return failed(status, "AppFailed", status["message"])
    return {**status, PHASE: "Complete"}


def settled(spec: Object, status: Object, now: float) -> Object:
    """Counts an attempt that has just ended, and turns a failure into a retry if one is left."""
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
    return {**status, "endTime": stamp(now)} if has_failed or has_completed else status


def cleared(status: Object) -> Object:
    """After the cluster and submitter of a suspended or retried attempt have gone."""
    kept: Object = {
        key: status[key] for key in ("startTime", "failed", "succeeded") if key in status
    }
    return {**kept, PHASE: "Suspended"} if status[PHASE] == "Suspending" else kept


def deletions(spec: Object, status: Object, now: float) -> set[str]:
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


def first_fault(name: str, spec: Object) -> tuple[str, str] | None:
    """The reason and message of the Warning event, if the RayJob is invalid."""
    if len(name) > _MAX_NAME or not re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", name):
        message = f"the name must be a DNS1035 label of at most {_MAX_NAME} characters"
        return "InvalidRayJobMetadata", f"The RayJob metadata is invalid: {message}"
    if fault := next(_faults(spec), None):
        return "InvalidRayJobSpec", f"The RayJob spec is invalid: {fault}"
    return None


def _faults(spec: Object) -> Iterator[str]:
    selector, shutdown = spec.get("clusterSelector"), spec.get("shutdownAfterJobFinishes")
    ttl, retries = spec.get("ttlSecondsAfterFinished", 0), spec.get("backoffLimit", 0)
    if not selector and "rayClusterSpec" not in spec:
        yield "one of rayClusterSpec or clusterSelector must be set"
    if selector and not selected_cluster(spec):
        yield f"clusterSelector needs the key {labels.RAY_CLUSTER}"
    if spec.get("suspend") and (selector or not shutdown):
        yield "only a RayJob with its own cluster and shutdownAfterJobFinishes can be suspended"
    if ttl < 0 or (ttl and not shutdown):
        yield "ttlSecondsAfterFinished cannot be negative, and needs shutdownAfterJobFinishes"
    if retries < 0 or (retries and (selector or mode_of(spec) == "InteractiveMode")):
        yield "backoffLimit cannot be negative, or used with clusterSelector or InteractiveMode"
    yield from (f"{field} must be positive" for field in _DEADLINES if spec.get(field, 1) <= 0)
    if shutdown and "deletionRules" in spec.get("deletionStrategy", {}):
        yield "deletionRules cannot be used with shutdownAfterJobFinishes"
    try:
        if not isinstance(runtime_env(spec), dict):
            yield "runtimeEnvYAML is not a mapping"
    except yaml.YAMLError:
        yield "failed to unmarshal runtimeEnvYAML"
    yield from _cluster_faults(spec)


def _cluster_faults(spec: Object) -> Iterator[str]:
    cluster = RayCluster({"metadata": {}, "spec": spec.get("rayClusterSpec")})
    if mode_of(spec) == "SidecarMode":
        if spec.keys() & {"clusterSelector", "submitterPodTemplate", "submitterConfig"}:
            yield "SidecarMode excludes clusterSelector, submitterPodTemplate and submitterConfig"
        if cluster.head.pod_spec.get("restartPolicy", "Never") != "Never":
            yield "in SidecarMode the head's restartPolicy must be Never"
    if cluster.option("authOptions", "enableK8sTokenAuth"):
        yield "enableK8sTokenAuth is not supported for a RayJob"
    if "rayClusterSpec" in spec:
        yield from spec_faults(cluster)


def _age(since: str, now: float) -> float:
    return now - parse_time(since).timestamp()


_SUBMITTER = "RayJobSubmitter"


class RayJobPass(OwnerPass):
    kind = "RayJob"
    poll_seconds = 3

    async def run(self) -> None:
        status = self.manifest.get("status") or {}
        if self.spec.get("managedBy") not in (None, "ray.io/kuberay-operator"):
            return
        if "deletionTimestamp" in self.manifest["metadata"]:
            await self._stop(status)
            await self.set_finalizer(present=False)
        elif fault := first_fault(self.name, self.spec):
            await self._refuse(status, *fault)
        elif status.get(PHASE) in ("Complete", "Failed"):
            await self._clean_up(status)
        elif status.get(PHASE) != "ValidationFailed":
            after = interrupted(self.spec, status, time.time()) or await self._next(status)
            await self.write_status(settled(self.spec, after, time.time()))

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
                return cleared(status) if cluster_gone and job_gone else status
            case "Suspended" if not self.spec.get("suspend"):
                return {key: value for key, value in status.items() if key != PHASE}
            case None:
                return await self._begin(status)
        return status

    @property
    def _mode(self) -> str:
        return mode_of(self.spec)

    @property
    def _submitter_job(self) -> str | None:
        return self.name if self._mode == "K8sJobMode" else None

    async def _refuse(self, status: Object, reason: str, message: str) -> None:
        if status.get(PHASE) != "ValidationFailed":
            await self.event(reason, f"{self.namespace}/{self.name}: {message}", warning=True)
            refused = failed(status, "ValidationFailed", message)
            await self.write_status({**refused, PHASE: "ValidationFailed"})

    async def _begin(self, status: Object) -> Object:
        await self.set_finalizer(present=True)
        names = {"rayClusterName": selected_cluster(self.spec) or self.new_name()}
        if self._mode != "InteractiveMode":
            names["jobId"] = self.spec.get("jobId") or self.new_name()
        return {**status, **names, PHASE: "Initializing", "startTime": stamp(time.time())}

    async def _initialise(self, status: Object) -> Object:
        if (cluster := await self._cluster(status)) is None:
            return status
        seen = cluster.manifest.get("status") or {}
        status = {**status, "rayClusterStatus": seen}
        port = seen.get("endpoints", {}).get("dashboard")
        if seen.get("state") != "ready" or not port:
            return status
        status["dashboardURL"] = f"{cluster.head_host}:{port}"
        if self._submitter_job and not await self.find("Job", self.name):
            metadata = self.owned(self.name)
            spec = submitter_job_spec(self.spec, status, cluster, metadata["labels"])
            await self.create("Job", {"metadata": metadata, "spec": spec}, called=_SUBMITTER)
        return {**status, PHASE: "Waiting" if self._mode == "InteractiveMode" else "Running"}

    async def _cluster(self, status: Object) -> RayCluster | None:
        name = status["rayClusterName"]
        if found := await self.find("RayCluster", name):
            return RayCluster(found)
        if selected_cluster(self.spec):
            note = f"RayCluster {self.namespace}/{name} set in the clusterSelector is not found"
            await self.event("RayClusterNotFound", note, warning=True)
            return None
        spec = self.spec["rayClusterSpec"]
        if self._mode == "SidecarMode":
            planned = RayCluster({"metadata": {"name": name}, "spec": spec})
            spec = with_sidecar(self.spec, status, planned)
        notes = annotations_of(self.manifest)
        return RayCluster(await self.create_cluster(name, spec, annotations=notes))

    async def _follow(self, status: Object) -> Object:
        if (cluster := await self._cluster(status)) is None:
            return status
        await self._point_service_at(cluster)
        end = await self._submitter_end(cluster)
        if decided := after_submitter(status, end, time.time()):
            return decided
        try:
            job = await self._ray_job(cluster, status)
        except DashboardError:
            return {"jobStatusCheckFailureStartTime": stamp(time.time()), **status}
        if job is None:
            message = "Submitter completed but Ray job not found in RayCluster."
            return failed(status, "AppFailed", message) if end else status
        status = {**status, "rayClusterStatus": cluster.manifest.get("status") or {}}
        has_submitter = self._mode in ("K8sJobMode", "SidecarMode")
        return mirrored(status, job, awaits_submitter=has_submitter and not end)

    async def _ray_job(self, cluster: RayCluster, status: Object) -> Object | None:
        dashboard = await self.dashboard(cluster.manifest)
        try:
            return await dashboard.call("GET", _job_path(status))
        except DashboardError as error:
            if error.status != 404:
                raise
        if self._mode == "HTTPMode":
            await dashboard.call("POST", "/api/jobs/", submit_request(self.spec, status))
        return None

    async def _submitter_end(self, cluster: RayCluster) -> SubmitterEnd | None:
        if self._mode == "SidecarMode":
            return await self._sidecar_end(cluster)
        job = await self.find("Job", self._submitter_job) or {}
        for each in job.get("status", {}).get("conditions", []):
            if each["type"] in ("Complete", "Failed") and each["status"] == "True":
                why = f"Reason: {each.get('reason')}. Message: {each.get('message')}"
                failure = f"Job submission has failed. {why}" if each["type"] == "Failed" else None
                return SubmitterEnd(each["lastTransitionTime"], failure)
        return None

    async def _sidecar_end(self, cluster: RayCluster) -> SubmitterEnd | None:
        selector = f"{labels.RAY_CLUSTER}={cluster.name},{labels.RAY_NODE_TYPE}=head"
        for head in (await self.api.get(self.path("Pod"), labelSelector=selector))["items"]:
            for each in head["status"].get("containerStatuses", []):
                if each["name"] == CONTAINER and (end := each["state"].get("terminated")):
                    failure = f"{CONTAINER} terminated with exit code {end['exitCode']}"
                    return SubmitterEnd(end["finishedAt"], failure if end["exitCode"] else None)
        return None

    async def _point_service_at(self, cluster: RayCluster) -> None:
        if selected_cluster(self.spec):
            return
        services = (each for each in build_companions(cluster) if each["kind"] == "Service")
        name, spec = f"{self.name}-head-svc", next(services)["spec"]
        found = await self.find("Service", name)
        if found is None:
            await self.create("Service", {"metadata": self.owned(name), "spec": spec})
        elif found["spec"]["selector"] != spec["selector"]:
            change = {"spec": {"selector": spec["selector"]}}
            await self.api.patch(self.path("Service", name), change)
            await self.event("UpdatedService", f"Updated Service {self.namespace}/{name}")

    async def _clean_up(self, status: Object) -> None:
        due, name = deletions(self.spec, status, time.time()), status["rayClusterName"]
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
        if cluster and "jobId" in status and status.get("jobStatus") not in RAY_ENDINGS:
            with contextlib.suppress(DashboardError):
                await (await self.dashboard(cluster)).call("POST", f"{_job_path(status)}/stop")


def _job_path(status: Object) -> str:
    return f"/api/jobs/{quote(status['jobId'], safe='')}"
