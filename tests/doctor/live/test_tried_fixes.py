"""No fix tells the user to do what their manifest does already."""

import copy

import pytest

import kuberay_nb as kn
from kuberay_nb._core.manifest import put
from kuberay_nb._doctor.resource import Resource
from tests.doctor.design.changes import JOB
from tests.doctor.design.manifests import changed
from tests.doctor.design.scenarios import deletion, disk
from tests.doctor.live import objects as o
from tests.doctor.live.explanations import FORBIDDEN, crashed, job_said
from tests.doctor.live.situations import BASE, refused
from tests.doctor.live.test_live_rules import live_findings

DENIED = o.pod(state=o.waiting("ErrImagePull", "401 unauthorized"))
ROOT = o.pod(state=o.waiting("CreateContainerConfigError", "has runAsNonRoot and image will"))
NO_MODULE = job_said("ModuleNotFoundError: No module named 'smart_open'")
SPILL = {"volumes": [{"name": "v", **disk()}]}
SPILL["containers 0 volumeMounts"] = [{"name": "v", "mountPath": "/tmp/ray"}]
TAINTED = [*BASE, o.node(taints=[{"key": "a", "value": "b", "effect": "NoSchedule"}])]

# What happened, a change to each Pod's spec, and words of the fix without and with that change.
LIVE = [
    ([*BASE, DENIED], {"imagePullSecrets": [{"name": "a"}]}, "add an", "have not expired"),
    (
        crashed("PermissionError: [Errno 13] Permission denied: '/data/a'"),
        {"securityContext fsGroup": 100},
        "set securityContext.fsGroup",
        "has an fsGroup",
    ),
    ([*BASE, ROOT], {"containers 0 securityContext runAsUser": 9}, "to a number", "the others"),
    (
        [*BASE, o.event("Evicted", "The node was low on resource: ephemeral-storage.")],
        SPILL,
        "Give the group a spill volume",
        "HF_HOME",
    ),
    (
        [*BASE, o.event("Evicted", "The node was low on resource: ephemeral-storage.")],
        {
            **SPILL,
            "containers 0 volumeMounts": [{"name": "v", "mountPath": "/a"}],
            "containers 0 env": [{"name": "RAY_object_spilling_directory", "value": "/a/b"}],
        },
        "Give the group a spill volume",
        "HF_HOME",
    ),
    ([*BASE, o.event("Preempted")], {"priorityClassName": "a"}, "a higher priority", "outranks"),
    (
        [*TAINTED, o.pending("1 had untolerated taint")],
        {"tolerations": [{"key": "a", "value": "c"}]},
        "Add a toleration",
        "another value",
    ),
]


def first_fix(objects):
    return live_findings(o.snapshot(objects))[0].fix


@pytest.mark.parametrize(("objects", "changes", "usual", "instead"), LIVE)
def test_a_live_fix_moves_on_once_it_was_followed(objects, changes, usual, instead):
    assert usual in first_fix(objects)
    objects = copy.deepcopy(objects)
    pods = [one["spec"] for one in objects if one["kind"] == "Pod"]
    for pod in (*pods, *(group.pod.value for group in Resource(objects[0]).groups)):
        for words, value in changes.items():
            put(pod, tuple(int(w) if w.isdigit() else w for w in words.split()), value)
    assert instead in first_fix(objects) and usual not in first_fix(objects)


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        ("pip: [Smart-Open==7.0]", "lists smart_open already"),
        ("uv: {packages: ['smart_open[s3]']}", "lists smart_open already"),
        ("pip: [smart_open_extras]", "Add that module"),
    ],
)
def test_a_module_that_is_listed_is_not_to_be_listed(listed, words):
    (job,) = copy.deepcopy(NO_MODULE)
    job["spec"]["runtimeEnvYAML"] = listed
    assert words in first_fix([job])


def test_a_quota_names_the_container_that_the_operator_adds():
    said = FORBIDDEN + "failed quota: q: must specify limits.ephemeral-storage for: wait-gcs-ready"
    assert "LimitRange" in first_fix(refused(said))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"workers replica": 2}, "replicas is set too"),
        ({"workers params": {"num-cpus": "1", "num_cpus": "2"}}, "num-cpus is set too"),
        ({"workers params resources": "'{a: 1}'"}, "Correct the JSON"),
        ({"workers params object-store-memory": "50000000"}, "at least 78643200"),
        ({**deletion(("DeleteSelf", 1)), "spec ttlSecondsAfterFinished": 9}, "Remove ttl"),
        ({"workers groupName": "a" * 64}, "Shorten"),
    ],
)
def test_a_design_fix_is_not_what_is_written(changes, words):
    assert words in kn.check(changed(changes, JOB))[0].fix
