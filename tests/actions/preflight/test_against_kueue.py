"""Seeded random queues and designs: Kueue itself must never contradict the forecast."""

import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field

import pytest

import kuberay_nb as kn
from kuberay_nb._core.manifest import condition_of, dig, dig_items, put
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.forecast import forecast
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._kube import paths
from kuberay_nb._monitor.queues import read_queues
from tests.support import kueue
from tests.support.kueue import PRIORITY, SPOT, TPU
from tests.support.waiting import eventually

pytestmark = [pytest.mark.kueue, pytest.mark.slow]

CASES = 100
FIRST_SEED = random.randrange(10**6) if os.environ.get("KUBERAY_NB_EXPLORE") else 0
QUIET_SECONDS = 2  # Kueue writes a queue's status up to a second late
ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
FLAVORS = {
    "plain": {},
    "spot": {"nodeLabels": {SPOT: "true"}},
    "demand": {"nodeLabels": {SPOT: "false"}},
    "tainted": {"nodeLabels": {"team": "a"}, "nodeTaints": [TAINT]},
    "tolerant": {"nodeLabels": {"team": "a"}, "nodeTaints": [TAINT], "tolerations": [TAINT]},
    "v6e": {"nodeLabels": {ACCELERATOR: "tpu-v6e-slice"}},
    "v5e": {"nodeLabels": {ACCELERATOR: "tpu-v5-lite-podslice"}},
    "any-tpu": {},
}
NOT_SPOT = {"matchExpressions": [{"key": SPOT, "operator": "NotIn", "values": ["true"]}]}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [NOT_SPOT]}}
PODS = [
    *[{}] * 6,
    {"nodeSelector": {SPOT: "true"}},
    {"tolerations": [TAINT]},
    {"affinity": {"nodeAffinity": REQUIRED}},
    {"containers": [{"name": "side", "image": "none"}]},
    {"initContainers": [{"name": "first", "image": "none", "resources": {"limits": {"cpu": "3"}}}]},
]
DEFAULTS = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "500m"}}]}


@dataclass
class Case:
    name: str
    manifest: dict
    queues: list = field(default_factory=list)
    others: list = field(default_factory=list)
    """Workloads that come first."""
    held: list = field(default_factory=list)


def draw_design(draw, name):
    workers = []
    for index in range(draw.randint(1, 2)):
        pod = {"spec": draw.choice(PODS)}
        sizes = {"cpu": draw.randint(1, 2), "memory": "4Gi", "replicas": draw.choice([0, 1, 1, 2])}
        if draw.random() < 0.3:
            sizes |= {"cpu": 1, "accelerator": kn.Slice(draw.choice(["v6e", "v5e"]), "4x4")}
        workers.append(kn.WorkerGroup(f"g{index}", pod_template=pod, **sizes))
    spec = kueue.queued(name, name, *workers)
    if mode := draw.choice([None, None, None, "K8sJobMode", "SidecarMode", "HTTPMode"]):
        cluster = spec.replace(scheduler=None)
        spec = kn.JobSpec(name, "true", cluster=cluster, scheduler=spec.scheduler)
    manifest = spec.to_manifest()
    put(manifest, ("spec", "submissionMode"), mode)
    if not mode and draw.random() < 0.25:
        put(manifest, ("spec", "enableInTreeAutoscaling"), True)
        put(manifest, ("metadata", "annotations", "kueue.x-k8s.io/elastic-job"), "true")
    put(manifest, ("metadata", "labels", PRIORITY), draw.choice([None, "high", "high", "low"]))
    # KubeRay then leaves it alone, so no Pod is made.
    put(manifest, ("spec", "managedBy"), "kueue.x-k8s.io/multikueue")
    return manifest


def draw_groups(draw, flavors, *, shares):
    def quota(*amounts):
        nominal = draw.choice(amounts)
        limits = {"borrowingLimit": draw.choice(amounts), "lendingLimit": nominal // 2}
        chosen = {key: n for key, n in limits.items() if shares and draw.random() < 0.25}
        return {"nominalQuota": nominal, **chosen}

    pods = {"pods": draw.choice([4, 12])} if draw.random() < 0.15 else {}
    memory = draw.choice(["16Gi", *["200Gi"] * 7])
    groups = [{name: {"cpu": quota(4, 8, 8, 10), "memory": memory, **pods} for name in flavors}]
    if draw.random() < 0.9:
        kinds = draw.sample(["v6e", "v5e", "any-tpu"], 2)
        groups.append({name: {TPU: quota(8, 32, 32, 64)} for name in kinds})
    return groups


def draw_case(seed, namespace):
    draw, name = random.Random(seed), f"case-{seed}"
    case = Case(name, draw_design(draw, name))
    flavors = draw.sample(list(FLAVORS)[:5], draw.choice([1, 1, 2]))
    shares = draw.random() < 0.5
    cohort = {"cohortName": name} if shares else {}
    spec = {
        "queueingStrategy": draw.choice(["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
        "flavorFungibility": {"whenCanBorrow": draw.choice(["MayStopSearch", "TryNextFlavor"])},
        "preemption": {
            "withinClusterQueue": draw.choice(["Never", "LowerPriority", "LowerPriority"]),
            "reclaimWithinCohort": draw.choice(["Never", "LowerPriority", "Any"]),
        },
    }
    if spec["preemption"]["reclaimWithinCohort"] != "Never" and draw.random() < 0.3:
        spec["preemption"]["borrowWithinCohort"] = {"policy": "LowerPriority"}
    groups, oddity = draw_groups(draw, flavors, shares=shares), draw.randrange(40)
    if oddity < 2:
        spec["namespaceSelector"] = {"matchLabels": {"team": "ab"[oddity]}}
    elif oddity < 5:
        check = {"name": "manual", "onFlavors": flavors[: oddity - 2]}
        spec["admissionChecksStrategy"] = {"admissionChecks": [check]}
    elif oddity == 5:
        groups[0]["absent"] = groups[0][flavors[0]]
    case.queues.append(kueue.cluster_queue(name, *groups, **spec, **cohort))
    if oddity != 6:
        case.queues.append(kueue.local_queue(name, namespace, "absent" if oddity == 7 else name))
    if oddity in (8, 9):
        case.held.append(case.queues[oddity - 8])
    names = [name] * (oddity not in (0, 1, 5, 6, 7))
    if shares:
        names.append(sibling := f"{name}-sibling")
        if draw.random() < 0.4:  # the sibling is then one level up
            own = kueue.resource_group(
                {flavors[0]: {"cpu": {"nominalQuota": 2, "borrowingLimit": 4}}}
            )
            cohort = {"cohortName": f"{name}-root"}
            parent = {"parentName": f"{name}-root", "resourceGroups": [own]}
            case.queues.insert(0, kueue.kueue_object("Cohort", name, spec=parent))
        order = draw.choice(["StrictFIFO", *["BestEffortFIFO"] * 3])
        groups = draw_groups(draw, flavors, shares=True)
        other = kueue.cluster_queue(sibling, *groups, queueingStrategy=order, **cohort)
        case.queues += [other, kueue.local_queue(sibling, namespace)]
        case.held += [other] * (draw.random() < 0.15)
    for index in range(draw.choice([1, 2, 3, 3]) if names else 0):
        requests, priority = {"cpu": draw.choice([4, 7, 8, 14])}, draw.choice([0, 0, 50, 200])
        title = f"{name}-other-{index}"
        case.others.append(
            kueue.workload(title, namespace, draw.choice(names), requests, priority=priority)
        )
    return case


class Kueue:
    """Plays the controllers around Kueue, and reads what it decided."""

    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace
        self.path = kueue.collection("Workload", namespace)

    def settled(self, *, expected=(), approves=False):
        """The designs' Workloads, once all have been judged and nothing changes any more."""
        last, since = None, 0

        def probe():
            nonlocal last, since
            time.sleep(0.4)
            items = self.client.get(self.path)["items"]
            for item in items:
                self._tend(item, approves)
            owned = {dig(item, "metadata", "ownerReferences", 0, "name"): item for item in items}
            if (now := [(i["metadata"]["name"], is_admitted(i)) for i in items]) != last:
                last, since = now, time.monotonic()
            assert not set(expected) - owned.keys()
            assert not [i["metadata"]["name"] for i in items if self._is_unjudged(i)]
            assert time.monotonic() - since > QUIET_SECONDS
            return [owned]

        self._strict = {
            queue["metadata"]["name"]
            for queue in self.client.get(kueue.collection("ClusterQueue"))["items"]
            if queue["spec"]["queueingStrategy"] == "StrictFIFO"
        }
        return eventually(probe)[0]

    def until_counted(self):
        """Wait until the ClusterQueues' status counts every Workload."""
        queues = self.client.get(kueue.collection("ClusterQueue"))["items"]
        ours = [q.get("status", {}) for q in queues if q["metadata"]["name"].startswith("case-")]
        items = self.client.get(self.path)["items"]
        reserved = sum(bool(dig(item, "status", "admission")) for item in items)
        assert all(status.get("conditions") for status in ours)
        assert sum(status.get("reservingWorkloads", 0) for status in ours) == reserved
        return sum(status.get("pendingWorkloads", 0) for status in ours) == len(items) - reserved

    def hold(self, queue, policy):
        metadata = queue["metadata"]
        path = f"{kueue.collection(queue['kind'], metadata.get('namespace'))}/{metadata['name']}"
        self.client.patch(path, [{"op": "add", "path": "/spec/stopPolicy", "value": policy}])

    def _is_unjudged(self, item):
        # Kueue does not look at those behind the first of a StrictFIFO queue.
        return (
            not condition_of(item, "QuotaReserved")
            and item["spec"]["queueName"] not in self._strict
        )

    def _tend(self, item, approves):
        metadata = item["metadata"]
        path = f"{self.path}/{metadata['name']}"
        if condition_of(item, "Evicted") and not metadata.get("ownerReferences"):
            self.client.delete(path, uid=metadata["uid"])  # as its job would stop
        elif approves and dig(item, "status", "admission"):
            for index, check in enumerate(dig_items(item, "status", "admissionChecks")):
                ready = {"op": "add", "path": f"/status/admissionChecks/{index}/state"}
                if check["state"] != "Ready":
                    self.client.patch(f"{path}/status", [ready | {"value": "Ready"}])


def is_admitted(workload):
    return condition_of(workload, "Admitted").get("status") == "True"


def set_up(client, namespace):
    label = {"op": "add", "path": "/metadata/labels/team", "value": "a"}
    client.patch(paths.core(namespace), [label])
    for name, spec in FLAVORS.items():
        kueue.create(client, kueue.flavor(name, **spec))
    for name, value in {"high": 100, "low": -1}.items():
        kueue.create(client, kueue.kueue_object("WorkloadPriorityClass", name, value=value))
    manual = {"controllerName": "example.com/manual"}
    kueue.create(client, kueue.kueue_object("AdmissionCheck", "manual", spec=manual))
    active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
    status = {"conditions": [active | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    path = f"{kueue.collection('AdmissionCheck')}/manual/status"
    client.patch(path, [{"op": "add", "path": "/status", "value": status}])
    limits = {"metadata": {"name": "defaults"}, "spec": DEFAULTS}
    return [Field.of(client.create(paths.core(namespace, "limitranges"), limits))]


def test_kueue_never_contradicts_the_forecast(admin, namespace):
    real, limit_ranges = Kueue(admin, namespace), set_up(admin, namespace)
    cases = [draw_case(FIRST_SEED + number, namespace) for number in range(CASES)]
    for queue in (queue for case in cases for queue in case.queues):
        kueue.create(admin, queue)
    eventually(real.until_counted)
    for other in (other for case in cases for other in case.others):
        kueue.create(admin, other)
    real.settled()
    held = [queue for case in cases for queue in case.held]
    for queue in held:
        real.hold(queue, "Hold")
    if held:
        real.settled()

    queues = read_queues(admin, namespace)
    told = {case.name: forecast(Resource(case.manifest), queues, limit_ranges) for case in cases}
    for manifest in (case.manifest for case in cases):
        admin.create(paths.ray(namespace, f"{manifest['kind'].lower()}s"), manifest)
    at_first = real.settled(expected=told)

    # All that can pass does: the others end, holds are lifted and checks succeed.
    admin.request("DELETE", real.path, params={"labelSelector": "!kueue.x-k8s.io/job-uid"})
    for queue in held:
        real.hold(queue, "None")
    at_last = real.settled(approves=True)

    wrong = []
    for name, said in told.items():
        happened = "later" if is_admitted(at_last[name]) else "never"
        happened = "now" if is_admitted(at_first[name]) else happened
        if said.verdict not in (happened, "unknown"):
            why = [
                condition_of(at[name], "QuotaReserved").get("message") for at in (at_first, at_last)
            ]
            wrong.append(f"{name}: {happened}, not {said.verdict} ({said.reason}). Kueue: {why}")
    verdicts = Counter(said.verdict for said in told.values())
    preempting = sum("preempting" in said.reason for said in told.values())
    print(f"From seed {FIRST_SEED}: {dict(verdicts)}; {preempting} preempt")
    assert not wrong, "\n".join(wrong)
    assert min(verdicts[verdict] for verdict in ("now", "later", "never")) >= 15
    assert verdicts["unknown"] <= 5
