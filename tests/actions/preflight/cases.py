"""For each preflight rule, a design and a namespace that make it fire on the real API server."""

from dataclasses import dataclass, field

import kuberay_nb as kn

V6E = kn.Slice("v6e", "4x4")
HEAD = kn.Head(cpu=1, memory="4Gi")


def design(name="demo", *, head=HEAD, pod=None, **group):
    sizes = {} if "accelerator" in group else {"cpu": 1, "memory": "4Gi"}
    template = {"pod_template": {"spec": pod}} if pod else {}
    return kn.ClusterSpec(
        name, head=head, workers=[kn.WorkerGroup("g", **sizes | template | group)]
    )


def edited(spec, edit):
    manifest = spec.to_manifest()
    edit(manifest)
    return kn.ClusterSpec.from_manifest(manifest)


def quota(hard, name="team", **scopes):
    return "resourcequotas", {"metadata": {"name": name}, "spec": {"hard": hard, **scopes}}


def limit_range(kind="Container", **bounds):
    limits = [{"type": kind, **bounds}]
    return "limitranges", {"metadata": {"name": "sizes"}, "spec": {"limits": limits}}


def claim(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "9Gi"}}}
    return "persistentvolumeclaims", {"metadata": {"name": name}, "spec": spec}


def sidecar(**resources):
    return {"initContainers": [{"name": "side", "image": "busybox:1", "resources": resources}]}


@dataclass
class Case:
    code: str
    words: str
    spec: kn.ClusterSpec
    objects: list = field(default_factory=list)
    severity: str = "error"

    def __str__(self):
        return f"{self.code} {self.words}"


DISK = kn.SpillVolume("10Gi")
ZONE_SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
NOT_TERMINATING = quota({"pods": "1"}, scopes=["NotTerminating"])
ITEMS = [{"key": key, "path": key} for key in "ab"]
CASES = [
    Case(
        "wrong-namespace",
        "names the namespace 'other'",
        edited(design(), lambda m: m["metadata"].update(namespace="other")),
    ),
    Case("service-account-missing", "'robot'", design(pod={"serviceAccountName": "robot"})),
    Case("creation-refused", "no PriorityClass", design(pod={"priorityClassName": "vip"})),
    Case(
        "creation-refused",
        'unknown field "spec.zzz"',
        edited(design(), lambda m: m["spec"].update(zzz=1)),
    ),
    Case("reference-missing", "no Secret 'hf'", design(env={"TOKEN": kn.Secret("hf", "token")})),
    Case(
        "reference-missing",
        "no ConfigMap 'c'",
        design(pod={"volumes": [{"name": "c", "configMap": {"name": "c"}}]}),
    ),
    Case(
        "reference-missing",
        "The Secret 'hf' has no key 'tokn', so its Pods cannot start",
        design(env={"A": kn.Secret("hf", "token"), "B": kn.Secret("hf", "tokn")}),
        [("secrets", {"metadata": {"name": "hf"}, "stringData": {"token": "hunter2"}})],
    ),
    Case(
        "reference-missing",
        "The ConfigMap 'c' has no key 'b'",
        design(pod={"volumes": [{"name": "c", "configMap": {"name": "c", "items": ITEMS}}]}),
        [("configmaps", {"metadata": {"name": "c"}, "binaryData": {"a": "AA=="}})],
    ),
    Case(
        "reference-missing",
        "private image",
        design(pod={"imagePullSecrets": [{"name": "registry"}]}),
        severity="warning",
    ),
    Case(
        "outside-limit-range",
        "maximum of 2 for cpu, but in group 'g', container 'ray-worker' asks for 3",
        design(cpu=3),
        [limit_range(max={"cpu": "2"})],
    ),
    Case(
        "outside-limit-range",
        "container 'wait-gcs-ready' asks for 0.2",
        design(),
        [limit_range(min={"cpu": "500m"})],
    ),
    Case(
        "outside-limit-range",
        "gets that limit but requests 2",
        design(pod=sidecar(requests={"cpu": "2"})),
        [limit_range(default={"cpu": "1"})],
    ),
    Case(
        "outside-limit-range",
        "asks for 10 GiB",
        design(spill=DISK),
        [limit_range("PersistentVolumeClaim", max={"storage": "5Gi"})],
    ),
    Case("quota-exceeded", "4 of cpu (3 of 3 left)", design(replicas=3), [quota({"cpu": "3"})]),
    Case("quota-exceeded", "2 of pods", design(), [NOT_TERMINATING]),
    Case(
        "quota-exceeded",
        "16 of requests.google.com/tpu (2 of 2 left)",
        design(accelerator=V6E),
        [quota({"requests.google.com/tpu": "2"})],
    ),
    Case(
        "quota-exceeded",
        "20 GiB of standard-rwo.storageclass.storage.k8s.io/requests.storage",
        design(replicas=2, spill=DISK),
        [quota({"standard-rwo.storageclass.storage.k8s.io/requests.storage": "15Gi"})],
    ),
    Case(
        "quota-exceeded",
        "do not state limits.memory for container 'side'",
        design(pod=sidecar()),
        [quota({"limits.memory": "1Ti"})],
    ),
    Case(
        "quota-exceeded",
        "not grow to its maxReplicas. Then it needs 10 of pods",
        edited(
            design(),
            lambda m: (
                m["spec"].update(enableInTreeAutoscaling=True),
                m["spec"]["workerGroupSpecs"][0].update(maxReplicas=9),
            ),
        ),
        [quota({"pods": "5"})],
        "warning",
    ),
    Case(
        "storage-class-missing",
        "suits: hyperdisk-balanced, standard-rwo",
        design(spill=kn.SpillVolume("10Gi", storage_class="fast")),
    ),
    Case(
        "disk-not-attachable",
        "'standard-rwo', whose disks ct6e-standard-4t cannot attach",
        edited(
            design(accelerator=V6E, spill=DISK),
            lambda m: m["spec"]["workerGroupSpecs"][0]["template"]["spec"]["volumes"][0][
                "ephemeral"
            ]["volumeClaimTemplate"]["spec"].pop("storageClassName"),
        ),
    ),
    Case("claim-missing", "no claim 'ckpt'", design(mounts={"/ckpt": kn.Claim("ckpt")})),
    Case(
        "claim-not-shareable",
        "ReadWriteOnce, but 2 Pods",
        design(replicas=2, mounts={"/ckpt": kn.Claim("ckpt")}),
        [claim("ckpt")],
    ),
    Case("does-not-fit", "2 of the 3 whole slices", design(accelerator=V6E, replicas=3)),
    Case(
        "does-not-fit",
        "no room for the Pod of group 'g'",
        design(pod=sidecar()),
        [limit_range(defaultRequest={"cpu": "999"})],
    ),
    Case(
        "fit-unknown",
        "topologySpreadConstraints",
        design(pod={"topologySpreadConstraints": [ZONE_SPREAD]}),
        severity="warning",
    ),
]
