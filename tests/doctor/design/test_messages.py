"""A rule with several conditions has one scenario. Each of its other conditions is here."""

import pytest

import kuberay_nb as kn
from tests.doctor.design.changes import AUTOSCALED, GPU, JOB, SERVICE, STORE, env, mounted
from tests.doctor.design.manifests import ACCELERATOR, IMAGE, TOPOLOGY, changed
from tests.doctor.design.scenarios import (
    BORROWED,
    FT,
    KUEUE,
    NODE_TERMS,
    OVERWRITTEN,
    deletion,
    disk,
)

V2 = {**AUTOSCALED, "cluster autoscalerOptions version": "v2"}
ROCKS = {f"{FT} backend": "rocksdb"}
COLLECTOR = "cluster historyServerOptions collectorOptions"
TOLERATIONS, DELETION = "workers pod tolerations", "spec deletionStrategy"
ON_DISK = {**mounted("/tmp/ray", disk()), "workers pod securityContext fsGroup": 100}
SIDECAR = {"name": "s", "image": IMAGE, "restartPolicy": "Always"}
SMALL_SHM = mounted("/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}})

OF_A_CLUSTER = [
    ("There is no apiVersion", {"apiVersion": None}),
    ("has no name", {"metadata": {"namespace": "a"}}),
    ("No namespace can be named", {"metadata namespace": "A_b"}),
    ("This item of command must be text", {"head ray command": [1]}),
    ("minReplicas of group 'cpu' is negative", {"workers minReplicas": -1}),
    ("version are set", {**V2, "head ray env": env(RAY_enable_autoscaler_v2="1")}),
    ("timeout is negative", {**V2, "workers idleTimeoutSeconds": -1}),
    ("priority needs autoscaler v2", {"workers priority": 1}),
    ("The Redis user belongs", {"head params redis-username": "a"}),
    ("only for the rocksdb", {f"{FT} redisAddress": "a", f"{FT} storage size": "1Gi"}),
    ("has its own size", {**ROCKS, f"{FT} storage": {"claimName": "a", "size": "1Gi"}}),
    ("adds gcs-storage", {**ROCKS, "head pod volumes": [{"name": "gcs-storage"}]}),
    ("no storage backend", {f"{COLLECTOR} image": IMAGE}),
    (
        "leaves this direction open",
        {"cluster networkPolicy": {"mode": "DenyAllEgress", "head": {"ingressRules": [{}]}}},
    ),
    ("works only in a RayCluster", {"cluster authOptions enableK8sTokenAuth": True}),
    (
        "Exists takes no values",
        {NODE_TERMS: [{"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]}]},
    ),
    ("no port with this number", {"workers ray ports": [{"containerPort": 70000}]}),
    ("Two volumes have the name", {"workers pod volumes": [{"name": "a"}, {"name": "a"}]}),
    ("is both emptyDir and hostPath", mounted("/a", {"emptyDir": {}, "hostPath": {"path": "/"}})),
    ("The claim has no size", mounted("/a", disk(resources={}))),
    ("is not an operator", {TOLERATIONS: [{"key": "a", "operator": "In"}]}),
    ("has no key", {TOLERATIONS: [{"effect": "NoSchedule"}]}),
    ("cpu cannot be -1", {"workers ray max cpu": "-1"}),
    ("leaves little beyond", {"head ray max memory": "1Gi"}),
    ("leaves tasks almost nothing", {STORE: str(7 * 2**30)}),
    ("keeps objects on disk", {STORE: str(2**31), **SMALL_SHM}),
    ("hides the GPUs", {**GPU, "workers params num-gpus": "0"}),
    ("replaces the affinity", {"slice pod affinity podAffinity": {}}),
    ("Write tpu-v6e-slice", {f"slice pod nodeSelector {ACCELERATOR}": "ct6e-standard-4t"}),
    (
        "cannot find their coordinator",
        {
            f"slice pod nodeSelector {TOPOLOGY}": "2x2",
            "slice numOfHosts": 1,
            "slice ray env": env(MEGASCALE_NUM_SLICES="2"),
        },
    ),
    (
        "less than a Pod of group 'tpu' requests",
        {"slice pod initContainers": [{**SIDECAR, "resources": {"requests": {"cpu": "179"}}}]},
    ),
    ("rejects labels here", {"workers params labels": "a=b"}),
    ("the group's resources field", {"workers params num-cpus": "1", "workers resources a": "1"}),
    ("--block takes no value", {"workers params block": "yes"}),
    ("refuses CPU as a custom", {"workers params resources": """'{"CPU": 1}'"""}),
    ("has no --block", {"workers ray args": ["ray start --address=a:1"]}),
    ("does not seem to", {**OVERWRITTEN, "workers ray args": ["python a.py"]}),
    ("/dev/shm/a is in RAM", {"workers params object-spilling-directory": "/dev/shm/a"}),
    ("the volume at /tmp/ray stays empty", {**ON_DISK, "head params temp-dir": "/ray"}),
]
OF_A_JOB = [
    ("suspend needs", {"spec suspend": True, "spec shutdownAfterJobFinishes": False}),
    ("is too small", {"spec preRunningDeadlineSeconds": 0}),
    ("keeps the name head", {**KUEUE, "workers groupName": "head"}),
    ("keeps its cluster", {**KUEUE, "spec shutdownAfterJobFinishes": False}),
    ("clusterSelector lacks", {"cluster": None, "spec clusterSelector a": "b"}),
    ("cannot be suspended", {**BORROWED, "spec suspend": True}),
    ("no cluster is made from", {"spec clusterSelector ray.io/cluster": "b"}),
    ("There is no mode", {"spec submissionMode": "Http"}),
    ("cannot be retried", {"spec submissionMode": "InteractiveMode", "spec backoffLimit": 1}),
    (
        "never to restart",
        {"spec submissionMode": "SidecarMode", "head pod restartPolicy": "Always"},
    ),
    ("is incomplete", {f"{DELETION} onSuccess policy": "DeleteSelf"}),
    (
        "deletionRules excludes",
        {**deletion(("DeleteSelf", 0)), "spec shutdownAfterJobFinishes": True},
    ),
    ("DeleteCluster excludes clusterSelector", {**BORROWED, **deletion(("DeleteCluster", 0))}),
    ("the same policy and status", deletion(("DeleteSelf", 0), ("DeleteSelf", 1))),
]
OF_A_SERVICE = [
    ("not a positive duration", {"metadata annotations ray.io/initializing-timeout": "0s"}),
    (
        "An incremental upgrade needs",
        {"spec upgradeStrategy type": "NewClusterWithIncrementalUpgrade"},
    ),
]
CASES = {
    words: changed(changes, kind)
    for kind, cases in (("RayCluster", OF_A_CLUSTER), (JOB, OF_A_JOB), (SERVICE, OF_A_SERVICE))
    for words, changes in cases
}


@pytest.mark.parametrize("words", CASES)
def test_the_first_finding_names_the_mistake(words):
    first = kn.check(CASES[words])[0]
    assert words in f"{first.message} {first.fix}"


@pytest.mark.parametrize("folder", ["/tmp/ray/a", "'/tmp/ray'", "$RAY_FOLDER"])
def test_a_temp_dir_that_may_be_on_the_spill_volume_is_clean(folder):
    assert kn.check(changed({**ON_DISK, "head params temp-dir": folder})) == []
