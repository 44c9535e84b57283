"""Our status words against those of the real API server, which kubectl prints."""

import json

import msgspec

from kuberay_nb._core.wire import WirePod, trim_pod


def container(name, restarts=0, ready=False, started=False, **state):
    fixed = {"image": "i", "imageID": "", "restartCount": restarts}
    return {"name": name, "ready": ready, "started": started, "state": state, **fixed}


def conditions(**states):
    return [{"type": name, "status": str(state)} for name, state in states.items()]


def initializing(first, second):
    return {"phase": "Pending", "initContainerStatuses": [first, second]}


def initialized(a, b, *, ready=False, **more):
    return {
        "phase": "Running",
        "conditions": conditions(Initialized=True, Ready=ready),
        "initContainerStatuses": [SIDECAR, container("init", 4, terminated={"exitCode": 0})],
        "containerStatuses": [a, b],
        **more,
    }


SIDECAR = container("sidecar", 1, started=True, running={})
B = container("b", ready=True, running={})
NEXT = container("init", waiting={"reason": "PodInitializing"})
STATUSES = [
    {"phase": "Pending"},
    {"phase": "Failed", "reason": "Evicted"},
    initializing(container("sidecar", running={}), NEXT),
    initializing(SIDECAR, container("init", running={})),
    initializing(SIDECAR, container("init", 2, waiting={"reason": "ImagePullBackOff"})),
    initializing(SIDECAR, container("init", terminated={"exitCode": 3})),
    initialized(container("a", 2, ready=True, running={}), B, ready=True),
    initialized(container("a", 5, waiting={"reason": "CrashLoopBackOff"}), B),
    initialized(container("a", terminated={"exitCode": 137, "reason": "OOMKilled"}), B),
    initialized(container("a", terminated={"exitCode": 1, "signal": 9}), B),
    initialized(container("a", terminated={"exitCode": 0, "reason": "Completed"}), B),
    initialized(
        container("a", waiting={"reason": "ErrImagePull"}),
        container("b", waiting={"reason": "ContainerCreating"}),
    ),
]


def test_words_and_restarts_are_kubectls(kubectl, namespace):
    spec = {
        "schedulerName": "nobody",
        "initContainers": [
            {"name": "sidecar", "image": "i", "restartPolicy": "Always"},
            {"name": "init", "image": "i"},
        ],
        "containers": [{"name": "a", "image": "i"}, {"name": "b", "image": "i"}],
    }
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{index}"}, "spec": spec}
        for index in range(len(STATUSES))
    ]
    pods[0]["metadata"]["finalizers"] = ["example.com/hold"]
    kubectl("-n", namespace, "create", "-f-", input="".join(map(json.dumps, pods)))
    for index, status in enumerate(STATUSES):
        patch = json.dumps({"status": status})
        kubectl("-n", namespace, "patch", f"pod/p{index}", "--subresource=status", "-p", patch)
    kubectl("-n", namespace, "delete", "pod/p0", "--wait=false")

    printed = [row.split() for row in kubectl("-n", namespace, "get", "pods").splitlines()[1:]]
    items = json.loads(kubectl("-n", namespace, "get", "pods", "-ojson"))["items"]
    kubectl("-n", namespace, "patch", "pod/p0", "-p", '{"metadata": {"finalizers": null}}')

    ours = [trim_pod(msgspec.convert(item, WirePod)) for item in items]
    assert [(p.name, p.status, p.restarts) for p in ours] == [
        (row[0], row[2], int(row[3])) for row in printed
    ]
    assert len({pod.status for pod in ours}) == len(STATUSES)
