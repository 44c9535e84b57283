"""The built-in operator and KubeRay's own, each in a sandbox, make the same of the same manifests.

No Pod is scheduled. The test itself says when they are ready, so nothing here reaches Ray.
"""

import contextlib
import copy
import json
import re
import time
from collections import defaultdict

import pytest

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._kube import paths
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._sandbox import lifecycle
from kuberay_nb._sandbox.operator.cluster import KUBERAY_VERSION
from tests.sandbox.operator import cases

pytestmark = [pytest.mark.operator, pytest.mark.slow]

PREFIX = "both-"
PATIENCE_SECONDS = 120
RBAC = "/apis/rbac.authorization.k8s.io/v1"
LISTS = {
    **{kind: f"/apis/ray.io/v1/{kind.lower()}s" for kind in cases.KINDS},
    **{kind: f"/api/v1/{kind.lower()}s" for kind in ("Pod", "Service", "Secret", "ServiceAccount")},
    **{kind: f"{RBAC}/{kind.lower()}s" for kind in ("Role", "RoleBinding")},
    "Job": "/apis/batch/v1/jobs",
}
MAKE_READY = [
    {"op": "add", "path": "/status/phase", "value": "Running"},
    {"op": "add", "path": "/status/conditions", "value": [{"type": "Ready", "status": "True"}]},
]

# Patterns for the end of a field's path.
RANDOM = (
    r"metadata\.(uid|resourceVersion|creationTimestamp|managedFields)|\.uid|controller-uid",
    r"Time|stateTransitionTimes\.\w+|clusterIPs?|serviceIP|nodePort|auth_token",
    r"RAY_AUTH_TOKEN\.value",
)
NODE_PORTS = range(30000, 32768)
DELIBERATE = {
    r"-hash|hash-without-replicas-and-workers-to-delete": "a hash is only compared with its like",
    r"wait-gcs-ready\.args": "the script is our own, around the same health check",
    r"status\.(conditions\.\w+\.)?message": "messages are in our own words; reasons are compared",
    r"rayClusterStatus|observedGeneration": "copied when something else changes, so by timing",
    r"Job/[^.]+\.status\.(active|ready|terminating|uncountedTerminatedPods)": "not the operator's",
}
IGNORED = re.compile(f"(?:{'|'.join([*RANDOM, *DELIBERATE])})$")
# Also deliberate: the submitter's loop that waits for the dashboard is our own.
WAITING_LOOP = re.compile(r"^until .*? ; done ; ", re.DOTALL)


class Side:
    """One sandbox, with a namespace for each case."""

    def __init__(self, client):
        self.client = client

    def create(self, case, manifest):
        manifest, namespace = copy.deepcopy(manifest), PREFIX + case
        manifest["metadata"].pop("namespace", None)
        self.client.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        spec = manifest["spec"]
        config = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
        groups = [
            *filter(None, [config.get("headGroupSpec")]),
            *dig_items(config, "workerGroupSpecs"),
        ]
        pods = [group["template"]["spec"] for group in groups]
        for pod in pods:
            pod["schedulerName"] = "nobody"
        for account in {"default", *(pod.get("serviceAccountName", "default") for pod in pods)}:
            with contextlib.suppress(kn.Conflict):
                body = {"metadata": {"name": account}}
                self.client.create(paths.core(namespace, "serviceaccounts"), body)
        self.client.create(paths.ray(namespace, f"{manifest['kind'].lower()}s"), manifest)

    def items(self, path, **params):
        listed = self.client.get(path, **params)["items"]
        return [item for item in listed if item["metadata"]["namespace"].startswith(PREFIX)]

    def read(self):
        """Each case's Ray resources, what they own, and the operator's reasons to refuse them."""
        found = defaultdict(list)
        for kind, path in LISTS.items():
            for item in self.items(path):
                owner = dig(item, "metadata", "ownerReferences", 0, "kind")
                if kind in cases.KINDS or owner in cases.KINDS:
                    found[item["metadata"]["namespace"]].append({**item, "kind": kind})
        for event in self.items("/api/v1/events", fieldSelector="type=Warning"):
            if re.match("Invalid|RayClusterNotFound", event["reason"]):
                refusal = {"kind": "Event", "metadata": {"name": event["reason"]}}
                found[event["metadata"]["namespace"]].append(refusal)
        return {namespace.removeprefix(PREFIX): items for namespace, items in found.items()}

    def make_pods_ready(self):
        for pod in self.items("/api/v1/pods", labelSelector=labels.RAY_NODE):
            path = paths.core(pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])
            self.client.patch(f"{path}/status", MAKE_READY)

    def edit(self, op, field, value=None):
        path = paths.ray(f"{PREFIX}edited", "rayclusters", "demo")
        self.client.patch(path, [{"op": op, "path": f"/spec/{field}", "value": value}])

    def clear(self):
        for kind in cases.KINDS:
            for namespace in {item["metadata"]["namespace"] for item in self.items(LISTS[kind])}:
                with contextlib.suppress(kn.NotFound, kn.Conflict):
                    self.client.request("DELETE", paths.ray(namespace, f"{kind.lower()}s"))
                    self.client.request("DELETE", paths.core(namespace))


def fields(items):
    """Flatten a case's objects to values by path, with one name for what is named at random."""
    names = {}
    for item in items:
        metadata = item["metadata"]
        if item["kind"] == "RayCluster" and "ownerReferences" in metadata:
            names[metadata["name"]] = metadata["name"][:-5] + "xxxxx"
        if job := dig(item, "status", "jobId"):
            names[job] = "job-id"
        if replica := dig(metadata, "labels", labels.RAY_REPLICA_NAME):
            names[replica] = f"replica-{metadata['labels'][labels.RAY_REPLICA_INDEX]}"
        if item["kind"] == "Pod":
            keys = (labels.RAY_GROUP, labels.RAY_REPLICA_INDEX, labels.RAY_HOST_INDEX)
            names[metadata["name"]] = "-".join(metadata["labels"].get(key, "") for key in keys)
    text = re.sub(r"kube-api-access-\w{5}", "kube-api-access", json.dumps(items))
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, names[name])
    flat = {}
    for item in json.loads(text):
        flat.update(flatten(item, f"{item['kind']}/{item['metadata']['name']}"))
    return flat


def flatten(value, path):
    # Also deliberate: Go's empty structs are copied in a spec, where they mislead, not in a status.
    if IGNORED.search(path) or (value == {} and re.match(r"[^.]+\.status", path)):
        return
    if path.endswith((".env", ".conditions", "ontainers", ".volumes", ".volumeMounts", ".ports")):
        keys = ("mountPath", "name", "type", "containerPort", "port")
        value = {next(item[key] for key in keys if key in item): item for item in value}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from flatten(item, f"{path}.{key}")
    elif ".endpoints." in path and int(value) in NODE_PORTS:
        yield path, "a node port"
    elif path.endswith(".args"):
        yield path, [WAITING_LOOP.sub("", word) for word in value]
    else:
        yield path, value


def differences(real, built_in):
    real, built_in = fields(real), fields(built_in)
    return [
        f"{path}: KubeRay {real.get(path)!r}, built-in {built_in.get(path)!r}"
        for path in sorted(real.keys() | built_in.keys())
        if real.get(path) != built_in.get(path)
    ]


def agree(sides, names, is_reached):
    """Wait until KubeRay has reached a stage in every case, and the built-in operator equals it."""
    fewest, deadline = None, None
    while True:
        real, built_in = (side.read() for side in sides)
        found = {
            name: differences(real[name], built_in[name]) if is_reached(real[name]) else ["not yet"]
            for name in names
        }
        names = [name for name in names if found[name]]
        problems = [f"{name}: {each}" for name in names for each in found[name]]
        if not problems:
            return
        if fewest is None or len(names) < fewest:
            fewest, deadline = len(names), time.monotonic() + PATIENCE_SECONDS
        assert time.monotonic() < deadline, "\n".join(problems)
        time.sleep(1)


def of_kind(items, kind):
    return [item for item in items if item["kind"] == kind]


def has_its_pods(items):
    wanted = [dig(each, "status") for each in of_kind(items, "RayCluster")]
    counts = [status.get("desiredWorkerReplicas", 0) + 1 for status in wanted if status]
    return counts == [len(of_kind(items, "Pod"))]


def is_started(items):
    return of_kind(items, "Event") or has_its_pods(items)


def is_in_state(state):
    return lambda items: any(dig(item, "status", "state") == state for item in items)


def is_running(items):
    phases = {dig(job, "status", "jobDeploymentStatus") for job in of_kind(items, "RayJob")}
    return of_kind(items, "Event") or (is_in_state("ready")(items) and "Initializing" not in phases)


@pytest.fixture
def sides(request, tmp_path):
    if f"v{request.config.getoption('kuberay')}" != KUBERAY_VERSION:
        pytest.skip(f"needs --kuberay {KUBERAY_VERSION[1:]}, which the built-in operator follows")
    real = Side(request.getfixturevalue("admin"))
    for kind in cases.KINDS:
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{kind.lower()}s.ray.io"
        crd = real.client.get(path)
        crd["metadata"] = {"name": crd["metadata"]["name"]}
        (tmp_path / f"{kind}.yaml").write_text(json.dumps(crd))
    with contextlib.ExitStack() as stack:
        stack.callback(real.clear)
        stack.callback(lifecycle.down, home=tmp_path / "home")
        kubeconfig = lifecycle.up(home=tmp_path / "home", crds=tmp_path)
        client = stack.enter_context(contextlib.closing(Client(find_target(kubeconfig=kubeconfig))))
        yield real, Side(client)


def test_both_operators_make_the_same_objects(sides):
    manifests = {**cases.designs(), **cases.oddities(), **cases.samples()}
    for name, manifest in manifests.items():
        for side in sides:
            side.create(name, manifest)
    agree(sides, manifests, is_started)
    found = sides[0].read()
    for name in [*cases.designs(), *cases.oddities()]:
        assert bool(of_kind(found[name], "Event")) == name.startswith("bad-"), name

    for side in sides:
        side.make_pods_ready()
    agree(sides, manifests, is_running)

    def pods(count):
        return lambda items: len(of_kind(items, "Pod")) == count

    for edit, is_reached in [
        (("replace", "workerGroupSpecs/1/replicas", 2), pods(11)),
        (("add", "workerGroupSpecs/0/suspend", True), pods(9)),
        (("add", "suspend", True), is_in_state("suspended")),
        (("remove", "suspend"), pods(9)),
    ]:
        for side in sides:
            side.edit(*edit)
        agree(sides, ["edited"], is_reached)
