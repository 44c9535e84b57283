"""Clusters in trouble and not, each with all the findings that it must get, in order."""

from kuberay_nb._core import labels
from tests.doctor.live import objects as o
from tests.doctor.live.situations import (
    BACKING_OFF,
    BASE,
    BROKEN_APP,
    CLAIMED,
    CREATING,
    DRAINED,
    GCS_WAIT,
    HEAD,
    JOBS_CLUSTER,
    OOM,
    OWN,
    WAITING,
    changed,
    held,
    mounting,
    refused,
    serve_answered,
)

HEALTHY = [*BASE, o.pod()]
SLICE = [o.cluster(accelerator=o.V6E), HEAD]
POOL = [o.node(f"n{n}", marks=o.TPU_LABELS) for n in range(3)]
THREE_HOSTS = [o.host(n, on=f"n{n}") for n in range(3)]
UNREADY = o.pod(ready=False)
NO_IMAGE = o.waiting("ImagePullBackOff")
ELSEWHERE = {"nodeSelector": {"pool": "new"}}
TRIGGERED = o.event("TriggeredScaleUp", "pod triggered scale-up: [{a 0->4 (max: 4)}]", age=100)
VOLCANO = "--batch-scheduler=volcano"
GANG_CRD = o.thing("CustomResourceDefinition", "podgroups.scheduling.volcano.sh")
CHILD = o.cluster(meta=o.owned("RayService"))
UPGRADE = {
    "activeServiceStatus": {"rayClusterName": "old"},
    "pendingServiceStatus": {"rayClusterName": "demo"},
}
GANG_STATUS = {
    "phase": "Pending",
    "conditions": [o.condition("Unschedulable", True, message="2/2 tasks in gang unschedulable")],
}
RWO = o.thing("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"]})
BAD_HEAD = o.condition("HeadPodReady", False, reason="ImagePullBackOff")
V1_3 = o.operator(image="quay.io/kuberay/operator:v1.3.2")
SLICE_JOB = o.job(jobId="a")
SLICE_JOB["spec"]["rayClusterSpec"] = o.cluster_spec(accelerator=o.V6E)
BORROWER = o.ray("RayJob", {"clusterSelector": {labels.RAY_CLUSTER: "dmeo"}}, {"jobId": "a"})
OLD_PEERS = {"subdomain": "demo-headless-worker-svc"}
NEW_HEAD = o.pod("headgroup", meta={"annotations": {"ray.io/kuberay-version": "v1.7.0"}})
EDITED = o.cluster(meta={"generation": 2}, image="rayproject/ray:2.56.0-py311-gpu")


def restarted(group, count, ago, **ending):
    made = o.pod(group, last={"exitCode": 1, "finishedAt": o.ago(ago), **ending})
    made["status"]["containerStatuses"][0]["restartCount"] = count
    return made


def started_with(cpus):
    cluster, pod = o.cluster(meta={"generation": 2}), o.pod()
    group = cluster["spec"]["workerGroupSpecs"][0]
    group["rayStartParams"] = {"num-cpus": "2"}
    group["template"] = {"spec": {"containers": [{"name": "ray", "image": o.IMAGE}]}}
    cluster["spec"]["headGroupSpec"]["template"] = group["template"]
    pod["spec"]["containers"][0]["args"] = [f"ray start  --block  --num-cpus={cpus} "]
    return [cluster, HEAD, pod]


# fmt: off
# A code is an error, unless its severity follows.
SCENARIOS = {
    "healthy, with GKE's hidden operator": ("", HEALTHY),
    "starting": ("", [*BASE, o.pod(age=20, state=o.waiting("ContainerCreating"))]),
    "just scaled": ("", [o.cluster(replicas=3), HEAD, o.pod(age=1)]),
    "an API server is no operator": (
        "", [*HEALTHY, o.operator(up=False, name="kuberay-apiserver", image="apiserver:v1")]),
    "old events": ("", [
        *HEALTHY, o.event("FailedMount"), o.event("Evicted", age=5000), o.event("NodeNotReady"),
        o.event("FailedToCreateWorkerPod", "exceeded quota: q, cpu", about=OWN)]),
    "a fixed spec": ("", [
        *HEALTHY, o.event("InvalidRayClusterSpec", about=OWN, age=90),
        o.event("CreatedHeadPod", about=OWN)]),
    "both flags": ("operator-scheduler-flags operator-down", [
        *HEALTHY, GANG_CRD, o.operator(VOLCANO, "--enable-batch-scheduler", up=False)]),
    "the old flag": ("operator-scheduler-flags:warning", [
        *HEALTHY, GANG_CRD, o.operator("--enable-batch-scheduler")]),
    "no PodGroup CRD": ("podgroup-crd-missing operator-down", [
        o.cluster(status={}), o.operator(VOLCANO, up=False)]),
    "no PodGroup rights": ("podgroup-rights-missing", [
        o.cluster(), GANG_CRD, o.operator(VOLCANO), o.thing("ClusterRole", "kuberay-operator")]),
    "another scheduler": ("scheduler-disagrees:warning", [
        o.cluster(meta={"labels": {"volcano.sh/queue-name": "q"}}), o.operator()]),
    "a job on KAI": ("gang-unsupported", [
        o.job(jobId="a"), o.operator("--batch-scheduler", "kai-scheduler")]),
    "another namespace": ("operator-watches-elsewhere", [
        o.cluster(status={}), o.operator("--watch-namespace=other")]),
    "rejected": ("operator-rejected", [
        o.cluster(status={}), o.event("InvalidRayClusterSpec", about=OWN)]),
    "ignored": ("operator-silent", [o.cluster(status={})]),
    "MultiKueue": ("managed-elsewhere:note", [
        o.cluster(status={}, spec={"managedBy": "kueue.x-k8s.io/multikueue"})]),
    "a finalizer": ("deletion-stuck", [
        o.cluster(meta={"deletionTimestamp": o.ago(900), "finalizers": ["ray.io/a"]})]),
    "Terminating": ("deletion-stuck", [*BASE, o.pod(meta={"deletionTimestamp": o.ago(900)})]),
    "Kueue, never": ("kueue-waiting", held("request > maximum capacity (8)")),
    "Kueue, later": ("kueue-waiting:warning", held(
        "flavor a doesn't match node affinity, insufficient unused quota for cpu in flavor b")),
    "gated": ("scheduling-gated", [*BASE, o.pending(spec={"schedulingGates": [{"name": "a/b"}]})]),
    "suspended": ("suspended:note", [o.cluster(spec={"suspend": True})]),
    "quota": ("quota-exceeded", refused("forbidden: exceeded quota: q, requested: cpu=4")),
    "no account": ("service-account-missing", refused('serviceaccount "a" not found')),
    "Pod security": ("creation-refused", refused("violates PodSecurity")),
    "evicted, and its node is full": ("evicted taint-not-tolerated", [
        *BASE, o.pending(n=1), o.event("Evicted", "low on resource: ephemeral-storage"),
        o.node(taints=[{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}])]),
    "preempted": ("pod-lost:warning", [*BASE, o.pod(n=1), o.event("Preempted")]),
    "a node is down": ("pod-lost", [*BASE, UNREADY, o.node(ready=False)]),
    "no claim": ("claim-missing", mounting()),
    "one disk, two nodes": ("claim-not-shareable", [
        *mounting(replicas=2), RWO, CREATING, o.event("FailedAttachVolume", "Multi-Attach error")]),
    "no volume": ("claim-unbound", [
        *mounting(), RWO, o.pending("unbound immediate PersistentVolumeClaims", spec=CLAIMED)]),
    "a wrong disk": ("disk-attach-refused", [
        *BASE, CREATING, o.event("FailedAttachVolume", "pd-balanced disk type cannot be used")]),
    "no mount": ("volume-not-ready", [*BASE, CREATING, o.event("FailedMount")]),
    "a slow mount": ("volume-not-ready:note", [
        *BASE, o.pod(age=20, state=o.waiting("ContainerCreating")), o.event("FailedMount")]),
    "stock-out": ("scale-up-failed", [
        *BASE, o.pending(), TRIGGERED, o.event("FailedScaleUp", "GCE out of resources", age=50),
        o.event("NotTriggerScaleUp", "1 in backoff after failed scale-up")]),
    "nodes are coming": ("scale-up-under-way:note", [
        *BASE, o.node(), o.pending(spec=ELSEWHERE), o.pending(n=1, spec=ELSEWHERE), TRIGGERED,
        o.event("NotTriggerScaleUp", "1 max node group size reached")]),
    "the autoscaler is yet to speak": ("no-matching-node:note", [
        *BASE, o.node(providerID="gce://a"), o.pending(age=5, spec=ELSEWHERE)]),
    "Autopilot": ("no-matching-node:note", [
        *BASE, o.node("gk3-a"), o.pending(age=400, spec=ELSEWHERE)]),
    "a compute class": ("no-matching-node:note", [
        *BASE, o.node(), o.pending(age=400, spec={"nodeSelector": {labels.COMPUTE_CLASS: "a"}})]),
    "the autoscaler declines": ("no-matching-node", [
        *BASE, o.node("gk3-a"), o.pending(age=20, spec=ELSEWHERE), o.event("NotTriggerScaleUp")]),
    "too large": ("pod-too-large", [*BASE, o.node(), o.pending(limits={"cpu": "9"})]),
    "a small pool": ("slice-incomplete", [*SLICE, *POOL, *THREE_HOSTS, o.host(3, make=o.pending)]),
    "an upgrade": ("upgrade-needs-room", [
        o.service(**UPGRADE), CHILD, HEAD, o.node(), o.pending()]),
    "full": ("unschedulable", [*BASE, o.node(), o.pending()]),
    "Volcano": ("gang-waiting", [
        *BASE, o.node(), o.pending("pod group is not ready", spec={"schedulerName": "volcano"}),
        o.thing("PodGroup", "ray-demo-pg", spec={"minMember": 2}, status=GANG_STATUS)]),
    "YuniKorn": ("gang-waiting", [
        *BASE, o.pending("", spec={"schedulerName": "yunikorn"}),
        o.event("Scheduling", "is queued and waiting for allocation")]),
    "no scheduler": ("scheduler-absent", [*BASE, o.pending("", spec={"schedulerName": "a"})]),
    "no image name": ("invalid-image-name", [*BASE, o.pod(state=o.waiting("InvalidImageName"))]),
    "one image, two groups": ("image-pull", [
        o.cluster(), o.pod("headgroup", state=NO_IMAGE), o.pod(state=NO_IMAGE)]),
    "no Secret": ("container-not-created", [
        *BASE, o.pod(state=o.waiting("CreateContainerConfigError", 'secret "a" not found'))]),
    "no network": ("container-not-created", [*BASE, CREATING, o.event("FailedCreatePodSandBox")]),
    "workers die with their head": ("oom-killed", [
        o.cluster(), o.pod("headgroup", state=BACKING_OFF, last={"reason": "OOMKilled"}),
        o.pod(state=BACKING_OFF, last={"exitCode": 1})]),
    "crashing": ("crash-loop", [*BASE, o.pod(state=BACKING_OFF, last={"exitCode": 127})]),
    "a probe": ("probe-failing", [*BASE, UNREADY, o.event("Unhealthy", "Readiness probe failed")]),
    "no Serve replica": ("probe-failing:note", [
        CHILD, HEAD, UNREADY, o.event("Unhealthy", "Readiness probe failed")]),
    "no way to the head": ("head-unreachable", [
        *BASE, changed(CREATING, initContainerStatuses=[GCS_WAIT])]),
    "no webhook": ("tpu-webhook-missing", [*SLICE, *(o.host(n, told=False) for n in range(4))]),
    "two pools": ("slice-split", [
        *SLICE, *POOL, o.node("n3", pool="b"), *THREE_HOSTS, o.host(3, on="n3")]),
    "two heads": ("several-heads", [*HEALTHY, o.pod("headgroup", 1)]),
    "edited": ("pods-outdated:warning", [o.cluster(meta={"generation": 2}), o.pod(age=9)]),
    "renamed": ("group-removed:warning", [*HEALTHY, o.pod("former")]),
    "a failed job": ("job-failed", [o.job(jobDeploymentStatus="Failed", reason="AppFailed")]),
    "no cluster": ("job-cluster-missing", [
        o.job(jobId="a"), o.event("RayClusterNotFound", about="RayJob/demo")]),
    "a failed application": ("serve-unhealthy", [o.service(activeServiceStatus=BROKEN_APP)]),
    "KubeRay 1.1 and a quota": ("quota-exceeded", [HEAD, o.cluster(status={
        "state": "failed", "reason": 'pods "a" is forbidden: exceeded quota: q, cpu'})]),
    "a newer field": ("operator-too-old:warning", [*HEALTHY, V1_3]),
    "a job's slice on 1.3": ("operator-too-old operator-too-old:warning", [SLICE_JOB, V1_3]),
    "an old webhook": ("tpu-webhook-missing", [o.cluster(), NEW_HEAD, o.pod(spec=OLD_PEERS)]),
    "an old webhook and its operator": ("", [*BASE, o.pod(spec=OLD_PEERS)]),
    "a fixed image, an old Pod": ("pods-outdated image-pull pods-outdated:warning", [
        EDITED, HEAD, o.pod(state=NO_IMAGE)]),
    "an edited parameter": ("pods-outdated:warning", started_with(4)),
    "the same parameter": ("", started_with(2)),
    "between two OOM kills": ("oom-killed", [*BASE, restarted("g", 9, 60, reason="OOMKilled")]),
    "the head is back": ("oom-killed:warning", [
        o.cluster(), restarted("headgroup", 1, 200, reason="OOMKilled"), restarted("g", 1, 140)]),
    "a claim that never binds": ("claim-unbound", [
        *BASE, o.pending('running PreBind plugin "VolumeBinding": context deadline exceeded')]),
    "a missing host": ("not-ready", [*SLICE, *THREE_HOSTS]),
    "a status alone": ("not-ready", [o.cluster(status={"conditions": [BAD_HEAD]})]),
}
# fmt: on

SNAPSHOTS = {name: (want.split(), o.snapshot(found)) for name, (want, found) in SCENARIOS.items()}
SNAPSHOTS["no right"] = ["not-checked:note"], o.snapshot(HEALTHY, unread={"Node": "no right"})
SNAPSHOTS["only some kinds"] = ["unschedulable", "not-checked:note"], [*BASE, o.pending()]

# Files from kubectl: no record and no events, so no clock.
SNAPSHOTS["Pods alone"] = [], [HEAD, o.pod()]
SNAPSHOTS["Pods alone, out of memory"] = ["oom-killed"], [HEAD, OOM]
SNAPSHOTS["Pods alone, no claim"] = (
    ["claim-missing"],
    [HEAD, o.pending('persistentvolumeclaim "data" not found', spec=CLAIMED)],
)
SNAPSHOTS["a job and Pods"] = ["image-pull"], [o.job(jobId="a"), HEAD, o.pod(state=NO_IMAGE)]
SNAPSHOTS["a misspelt cluster"] = ["job-cluster-missing"], [BORROWER, *HEALTHY]
SNAPSHOTS["no status yet"] = ["operator-silent:note", "not-checked:note"], [o.cluster(status={})]
SNAPSHOTS["no operator"] = (
    ["operator-silent", "not-checked:note"],
    [o.cluster(status={}), o.thing("CustomResourceDefinition", "rayclusters.ray.io", age=9000)],
)
SNAPSHOTS["no scheduler, no clock"] = (
    ["scheduler-absent", "not-checked:note"],
    [*BASE, o.pending("", spec={"schedulerName": "a"})],
)
SNAPSHOTS["no way to the head, no clock"] = ["head-unreachable"], [*BASE, WAITING]
SNAPSHOTS["Pods alone, one evicted"] = ["evicted"], [HEAD, o.pod(n=1), o.event("Evicted")]
LONG_INIT = changed(CREATING, initContainerStatuses=[{**GCS_WAIT, "name": "fetch"}])
SNAPSHOTS["a long init"] = ["init-stuck:warning"], o.snapshot([*BASE, LONG_INIT])
TAKEN = o.event("UpdatedServeApplications", about="RayService/demo", age=1)
SNAPSHOTS["a config taken at last"] = [], o.snapshot([*serve_answered("400"), TAKEN])


def replaced(role, code, reason="Error", *, count=5, age=10):
    said = (
        f"Deleted {role} Pod default/demo-g-worker-00009; Pod status: Failed; Pod restart policy: "
        "Never; Ray container terminated status: "
        f"&ContainerStateTerminated{{ExitCode:{code},Signal:0,Reason:{reason},Message:,}}"
    )
    return {**o.event(f"Deleted{role.title()}Pod", said, about=OWN, age=age), "count": count}


def following(log):
    return o.pod(meta={"labels": {"job-name": "demo"}, "annotations": {"kuberay-nb/log-tail": log}})


def running(state, **ages):
    times = {key: o.ago(age) for key, age in ages.items()}
    return o.job(jobDeploymentStatus="Running", jobStatus=state, rayJobInfo=times)


def serving(state, side="pendingServiceStatus", *, head=o.OLD, **status):
    status[side] = {"rayClusterName": "demo", "applicationStatuses": {"a": {"status": state}}}
    up = o.condition("HeadPodReady", True, lastTransitionTime=o.ago(head))
    return [o.service(**status), changed(CHILD, conditions=[up]), HEAD, o.pod()]


def slice_died(why, *, times):
    said = f"Deleted worker Pod default/demo-g-worker-00008 for group g: {why}"
    event = {**o.event("DeletedWorkerPod", said, about=OWN), "count": 4 * times}
    return [*SLICE, *(o.host(n, **NEW) for n in range(4)), event]


def numbered(*numbers, peers="a,b,c,d"):
    hosts = [o.host(n) for n in range(len(numbers))]
    for host, number in zip(hosts, numbers, strict=True):
        env = {"TPU_WORKER_ID": str(number), "TPU_WORKER_HOSTNAMES": peers}
        host["spec"]["containers"][0]["env"] = [{"name": k, "value": v} for k, v in env.items()]
    return hosts


def operator_pod(**options):
    made = o.pod(meta={"name": "kuberay-operator-a", "labels": {}}, **options)
    made["spec"]["containers"][0]["image"] = "quay.io/kuberay/operator:v1.7.0"
    return made


HOST_FAILED = "The worker Pod demo-g-worker-00009 status is Failed which is a terminal state."
HOST_OOM = (
    "The Pod status of the worker Pod demo-g-worker-00009 is Running, and the Ray container "
    "terminated status is &ContainerStateTerminated{ExitCode:137,Signal:0,Reason:OOMKilled,}."
)
UNTOUCHED = o.cluster(status={})
NEW = {"age": 5, "state": o.waiting("ContainerCreating")}
NO_HEAD, NO_WORKER = [o.cluster(), o.pod("headgroup", **NEW)], [*BASE, o.pod(**NEW)]
JOBS_PODS = [JOBS_CLUSTER, HEAD, o.pod()]
NOT_SERVING = [o.condition("Ready", False, reason="Initializing")]

# fmt: off
FROM_TRACES = {
    "heads that die and go": ("crash-loop", [*NO_HEAD, replaced("head", 127)]),
    "one head that died": ("", [*NO_HEAD, replaced("head", 1, count=1)]),
    "heads that died earlier": ("", [*NO_HEAD, replaced("head", 1, age=900)]),
    "a head that came up at last": ("", [*HEALTHY, replaced("head", 1)]),
    "workers that die and go": ("crash-loop", [*NO_WORKER, replaced("worker", 2)]),
    "workers that die or were let go": ("crash-loop:warning", [*NO_WORKER, replaced("worker", 1)]),
    "workers that go with their head": ("", [*NO_HEAD, replaced("worker", 1)]),
    "scaled to none": ("", [o.cluster(replicas=0), HEAD, replaced("worker", 1)]),
    "OOM-killed and gone": ("oom-killed:warning", [*HEALTHY, replaced("worker", 137, "OOMKilled")]),
    "all OOM-killed and gone": ("oom-killed", [*NO_WORKER, replaced("worker", 137, "OOMKilled")]),
    "preempted and gone": ("pod-lost:warning", [
        *NO_WORKER, replaced("worker", 137),
        o.event("Preempted", about="Pod/demo-g-worker-00009")]),
    "slices that die and go": ("crash-loop:warning", slice_died(HOST_FAILED, times=3)),
    "one slice that died": ("", slice_died(HOST_FAILED, times=1)),
    "slices that were let go": ("", slice_died("scaling down", times=3)),
    "slices that are OOM-killed": ("oom-killed", slice_died(HOST_OOM, times=3)),
    "a node that Karpenter emptied": ("pod-lost:warning", DRAINED),
    "two hosts with one number": ("tpu-webhook-missing", [*SLICE, *numbered(0, 1, 1, 2)]),
    "two slices with the same numbers": ("", [
        *SLICE, *numbered(0, 1, 2, 3), *numbered(0, 1, 2, 3, peers="e,f,g,h")]),
    "an operator's Pod alone": ("operator-down", [UNTOUCHED, operator_pod(state=BACKING_OFF)]),
    "an operator's Pod that is up": ("operator-silent", [UNTOUCHED, operator_pod()]),
    "another operator's Pod": ("", [*HEALTHY, operator_pod(state=BACKING_OFF)]),
    "a submitter that hangs on": ("job-failed", [running("FAILED", endTime=600)]),
    "a job that waits for ever": (
        "job-stuck",
        [running("RUNNING"), following("No available node types can fulfill resource request {}")],
    ),
    "a job that gets on": ("", [running("RUNNING"), following("step 1 loss 0.5")]),
    "a submitter about to end": ("", [running("FAILED", endTime=5)]),
    "a job older than its head": ("pod-lost:warning", [
        running("RUNNING", startTime=5000), *JOBS_PODS]),
    "a job younger than its head": ("", [running("RUNNING", startTime=900), *JOBS_PODS]),
    "deploying for long": ("serve-unhealthy:warning", serving("DEPLOYING")),
    "deploying on a new head": ("", serving("DEPLOYING", head=60)),
    "deploying a new config": ("", serving("DEPLOYING", "activeServiceStatus")),
    "no endpoints": ("not-ready:warning", serving(
        "RUNNING", conditions=NOT_SERVING, lastUpdateTime=o.ago(600))),
    "endpoints to come": ("", serving("RUNNING", conditions=NOT_SERVING, lastUpdateTime=o.ago(2))),
}
# fmt: on
SNAPSHOTS |= {
    name: (want.split(), o.snapshot(found)) for name, (want, found) in FROM_TRACES.items()
}


WAITING_JOB = o.job(jobDeploymentStatus="Initializing", rayClusterName="demo")
NO_QUOTA = o.event("FailedToCreateHeadPod", "exceeded quota: q, cpu", about=OWN, age=60)
COPIED = {"conditions": [o.condition("ReplicaFailure", True, message="exceeded quota: q, cpu")]}
SNAPSHOTS["a job, and its cluster's events"] = ["quota-exceeded"], [WAITING_JOB, NO_QUOTA]
SNAPSHOTS["a job, and a refusal that has passed"] = (
    [],
    [WAITING_JOB, NO_QUOTA, o.event("CreatedHeadPod", about=OWN)],
)
SNAPSHOTS["a job alone, refused"] = (
    ["quota-exceeded"],
    [changed(WAITING_JOB, rayClusterStatus=COPIED)],
)
