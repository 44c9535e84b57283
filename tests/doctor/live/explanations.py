"""Clusters in trouble, each with where its first finding must point and what it must say."""

from tests.doctor.live import objects as o
from tests.doctor.live.situations import (
    BACKING_OFF,
    BASE,
    BROKEN_APP,
    CLAIMED,
    CREATING,
    DRAINED,
    HEAD,
    JOBS_CLUSTER,
    OOM,
    QUEUED,
    WAITING,
    changed,
    held,
    mounting,
    refused,
    serve_answered,
)

ON_HOST = o.cluster()
ON_HOST["spec"]["workerGroupSpecs"][0]["template"]["spec"]["hostNetwork"] = True
MESHED = {**WAITING, "spec": {**WAITING["spec"], "containers": [{"name": "istio-proxy"}]}}
KILLED = [*BASE, o.pod(ready=False, last={"exitCode": 137})]
KILLED.append(o.event("Killing", "Container ray failed liveness probe, will be restarted"))
SIDECAR_OOM = [{**OOM["status"]["containerStatuses"][0], "name": "autoscaler"}]
CLASSED = o.thing("PersistentVolumeClaim", "data", spec={"storageClassName": "fast"})
FORBIDDEN = 'pods "demo-g-worker-x" is forbidden: '
SLOW_SIDECAR = o.pod(ready=False)
(_RAY,) = SLOW_SIDECAR["status"]["containerStatuses"]
SLOW_SIDECAR["status"]["containerStatuses"] = [{**_RAY, "name": "logs"}, {**_RAY, "ready": True}]


def crashed(log):
    meta = {"annotations": {"kuberay-nb/log-tail": log}}
    return [*BASE, o.pod(state=BACKING_OFF, last={"exitCode": 1}, meta=meta)]


HELD_CHILD = o.cluster(
    spec={"suspend": True}, meta={**o.owned("RayJob"), "labels": {"kueue.x-k8s.io/queue-name": "q"}}
)


def unmounted(message):
    return [*BASE, CREATING, o.event("FailedMount", message)]


def job_said(message):
    return [o.job(jobDeploymentStatus="Failed", reason="AppFailed", message=message)]


def head_with(name, **state):
    statuses = [*HEAD["status"]["containerStatuses"], {"name": name, "state": state}]
    return changed(HEAD, containerStatuses=statuses, conditions=[o.condition("Ready", False)])


TOO_SLOW = {"conditions": [o.condition("Evicted", True, reason="PodsReadyTimeout")]}
REDIS = {"deletionTimestamp": o.ago(900), "finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]}
ABORTED = {"exitCode": 1, "message": "RedisError: connection reset\n" + "_raylet.so(+0x1)\n" * 50}


def on_arm(lasted):
    ending = {"exitCode": 255, "startedAt": o.ago(60 + lasted), "finishedAt": o.ago(60)}
    node = o.node(marks={"kubernetes.io/arch": "arm64"})
    return [*BASE, node, o.pod(state=BACKING_OFF, last=ending)]


RESTRICTED = 'is forbidden: violates PodSecurity "restricted:latest": a (container "{}" must set b)'
FETCHING = o.cluster()
FETCHING["spec"]["workerGroupSpecs"][0]["template"]["spec"]["initContainers"] = [{"name": "fetch"}]
SUBMITTER = o.pending("1 had untolerated taint", meta={"labels": {"job-name": "demo"}})


def gang_told(scheduler, gang, said, **meta):
    held = o.pending("", spec={"schedulerName": scheduler}, meta=meta)
    return [*BASE, held, o.event("Unschedulable", said, about=f"PodGroup/{gang}")]


def denied(webhook, said):
    return refused(f'admission webhook "{webhook}" denied the request: {said}')


MOVED_AGENT, PROBED = o.cluster(), o.pod(ready=False)
MOVED_AGENT["spec"]["workerGroupSpecs"][0]["rayStartParams"] = {"dashboard-agent-listen-port": "9"}
PROBED["spec"]["containers"][0]["readinessProbe"] = {"httpGet": {"port": 52365}}
CROWDED = o.service(pendingServiceStatus=BROKEN_APP)
CROWDED["spec"]["serveConfigV2"] = (
    "applications: [{name: a, import_path: 'a:app', deployments: "
    "[{name: d, num_replicas: 99, ray_actor_options: {num_cpus: 1}}]}]"
)

# fmt: off
# The end of the first finding's field, and words of its message or fix.
EXPLANATIONS = [
    (gang_told("volcano", "ray-demo-pg", "queue resource quota insufficient"),
     "schedulerName", "quota insufficient"),
    (gang_told("kai-scheduler", "a", "Queue q does not exist", annotations={"pod-group-name": "a"}),
     "schedulerName", "Create that queue"),
    ([*BASE, o.pending("resource gap: cpu", spec={"schedulerName": "scheduler-plugins-scheduler"})],
     "schedulerName", "whole gang"),
    ([*BASE, changed(o.pending(""), phase="Failed", reason="ResourceReservationTimeout")],
     "reason", "app-id"),
    ([QUEUED, o.event("Pending", "resource a unavailable in ClusterQueue",
                      about="Workload/raycluster-demo-1a2b3")], 'queue-name"]', "coveredResources"),
    (held("LocalQueue q doesn't exist"), "[QuotaReserved]", "queue created"),
    (held("ClusterQueue q is inactive"), "[QuotaReserved]", "Active condition"),
    (denied("validate.kyverno.svc", "resource Pod/a/demo-g-worker-x was blocked"),
     "workerGroupSpecs[0].template", "meet that policy"),
    (denied("validation.gatekeeper.sh", "Container <autoscaler> in your <Pod> <demo-head-x>"),
     "headGroupSpec.template", "autoscalerOptions"),
    (denied("validation.gatekeeper.sh", "container <wait-gcs-ready> has no probe"),
     "spec", "The operator adds"),
    ([o.job(jobId="a"), o.event(
        "FailedToCreateRayJobSubmitter", "Failed to create new Kubernetes Job a/demo: "
        "ValidatingAdmissionPolicy 'a' denied request", about="RayJob/demo")],
     "submitterPodTemplate", "only its image"),
    ([o.job(jobId="a"), o.event(
        "FailedCreate", "Error creating: failed quota: q: must specify cpu", about="Job/demo")],
     "submitterPodTemplate", "every container"),
    ([*BASE, o.pending("ephemeral volume"), o.event("FailedBinding", "exceeded quota: disks")],
     "", "smaller volume"),
    ([*BASE, o.event("Evicted", 'Usage of EmptyDir volume "logs" exceeds the limit "1Gi"')],
     "reason", "sizeLimit of the volume 'logs'"),
    ([MOVED_AGENT, HEAD, PROBED, o.event("Unhealthy", "Readiness probe failed")],
     "readinessProbe", "asks port 52365"),
    ([CROWDED], "", "allow more workers"),
    ([*BASE, o.pending("1 node(s) had untolerated taint {a: b}")], "]", "Add a toleration"),
    ([*BASE, o.pending("1 node(s) didn't match Pod's node affinity/selector")], "]", "labels"),
    ([*BASE, o.pending("1 Insufficient cpu, 1 had untolerated taint")], "]", "one node can"),
    ([o.job(jobDeploymentStatus="Initializing"), HELD_CHILD], 'queue-name"]', "Upgrade Kueue"),
    (crashed("Failed to connect to Redis\nRuntimeError: no GCS"), "exitCode", "Redis address"),
    (crashed("RuntimeError: Version mismatch:\n  Ray: 2.9.0"), "exitCode", "Ray: 2.9.0"),
    (crashed("Check failed: a\n*** StackTrace ***"), "exitCode", "Check failed: a"),
    (crashed("403 Client Error: for url: /v1/rayclusters/a"), "exitCode", "service account"),
    ([*crashed(""), o.event("FailedPostStartHook")], "exitCode", "lifecycle.postStart"),
    ([o.job(jobDeploymentStatus="Failed", reason="AppFailed", message="OutOfDiskError")],
     "message", "SpillVolume"),
    ([*BASE, SLOW_SIDECAR], "containerStatuses[0]", "container logs is not"),
    (serve_answered("404 Not Found"), "serveConfigV2", "ray[serve]"),
    (serve_answered("400 Bad Request: num_replicas"), "serveConfigV2", "num_replicas"),
    (refused(FORBIDDEN + "maximum memory usage per Container is 8Gi"), "resources", "LimitRange"),
    (refused(FORBIDDEN + "violates PodSecurity"), "securityContext", "Pod Security"),
    (refused(FORBIDDEN + "no PriorityClass with name a"), "priorityClassName", "priority"),
    (refused(FORBIDDEN + "failed quota: q: must specify cpu"), "resources", "every container"),
    (KILLED, "exitCode", "liveness probe"),
    ([*KILLED, o.event("Unhealthy", "Readiness probe failed: wget: command not found")],
     "exitCode", "Add wget"),
    ([o.cluster(), changed(HEAD, containerStatuses=SIDECAR_OOM)], "reason", "autoscalerOptions"),
    ([*BASE, o.event("Evicted", 'Usage of EmptyDir volume "shared-mem"')], "reason", "/dev/shm"),
    ([*mounting(), CLASSED, o.pending("unbound immediate PersistentVolumeClaims", spec=CLAIMED)],
     "storageClassName", "'fast'"),
    ([ON_HOST, HEAD, WAITING], "initContainerStatuses[0]", "ClusterFirstWithHostNet"),
    ([*BASE, MESHED], "initContainerStatuses[0]", "istio-proxy"),
    ([*BASE, WAITING, o.thing("NetworkPolicy", "deny-all")], "[0]", "deny-all"),
    ([ON_HOST, HEAD, o.pending("1 node(s) didn't have free ports")], "hostNetwork", "a node each"),
    ([*BASE, o.pod(state=BACKING_OFF, last={"exitCode": 132})], "exitCode", "SIGILL"),
    ([*BASE, o.pod(state=o.waiting("CreateContainerConfigError", "has runAsNonRoot"))],
     "reason", "runAsUser"),
    (unmounted("failed to find the sidecar container in Pod spec"), "volumes", "gcsfuse/volumes"),
    (unmounted("NotFound desc = storage: bucket doesn't exist"), "volumes", "bucket's name"),
    (unmounted("ResourceExhausted desc = the sidecar container"), "volumes", "memory-limit"),
    (unmounted("PermissionDenied desc = SetUpBucket: 403"), "volumes", "Workload Identity"),
    (unmounted("PermissionDenied desc = no such share"), "volumes", "its driver or rights"),
    (unmounted("dial unix /a/csi.sock: connect: refused"), "volumes", "driver is not running"),
    ([o.cluster(), head_with("gke-gcsfuse-sidecar", terminated={"reason": "OOMKilled"})],
     "reason", "gke-gcsfuse/memory-limit"),
    (job_said("OSError: Transport endpoint is not connected"), "message", "FUSE"),
    (job_said("Job supervisor actor failed to start within 900.0"), "message", "entrypointNumGpus"),
    (job_said("Worker unexpectedly exits with a connection error code 2"), "message", "memory"),
    (job_said("Submitter completed but Ray job not found in RayCluster."), "message", "on-demand"),
    ([o.job(jobDeploymentStatus="Initializing"), JOBS_CLUSTER,
      head_with("ray-job-submitter", terminated={"exitCode": 1})], "exitCode", "submitted again"),
    ([*BASE, o.pod(state=BACKING_OFF, last=ABORTED)], "exitCode", "rediss://"),
    ([*KILLED, o.event("Unhealthy", "Liveness probe failed: command timed out")],
     "exitCode", "timeoutSeconds"),
    ([o.cluster(meta=REDIS)], "finalizers", "keys in Redis"),
    ([*BASE, o.event("UnexpectedAdmissionError", "GPU is lost")], "reason", "device plugin"),
    ([QUEUED, o.thing("Workload", "w", meta=o.owned(), status=TOO_SLOW)],
     "[Evicted]", "waitForPodsReady"),
    (refused('pods "demo-head-x" ' + RESTRICTED.format("autoscaler")),
     "spec.autoscalerOptions.securityContext", "autoscalerOptions"),
    ([FETCHING, *refused(FORBIDDEN + "failed quota: q: must specify cpu for: fetch")[1:]],
     "initContainers[0].resources", "every container"),
    ([o.job(jobId="a"), o.event(
        "FailedCreate", "Error creating: " + RESTRICTED.format("a"), about="Job/demo")],
     "submitterPodTemplate", "only its image"),
    ([o.job(jobId="a"), SUBMITTER], "]", "submitterPodTemplate"),
    (refused("[denied by autogke-gpu-limitation] GPU-using init containers"), "spec", "upgrade"),
    (refused(FORBIDDEN + "you must specify either node selector"), "nodeSelector", "GPU's type"),
    (refused("failed calling webhook: x509: unknown authority"), "spec", "cert-manager"),
    (refused("to grant RBAC permissions not currently held"), "spec", "operator's role"),
    ([*BASE, o.pending(), o.event("NotTriggerScaleUp", "1 max node group size reached")],
     "]", "raise its maximum"),
    ([o.cluster(), head_with("istio-proxy", terminated={"reason": "OOMKilled"})],
     "reason", "proxyMemoryLimit"),
    (on_arm(0), "exitCode", "arm64"),
    (on_arm(30), "exitCode", "Fix what its log names"),
    (DRAINED, "reason", "do-not-disrupt"),
    ([*BASE, o.pod(n=1), o.event("ScaleDown")], "reason", "safe-to-evict"),
    ([o.cluster(), changed(HEAD, reason="Evicted"), o.operator(image="kuberay/operator:v1.1.1")],
     "reason", "Delete the head Pod"),
]
# fmt: on
