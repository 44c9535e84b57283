"""The sandbox's webhooks: KubeRay's TPU webhook, GKE's rule on TPU Pods, and a token for Ray."""

from __future__ import annotations

import asyncio
import base64
import copy
import itertools
import json
import math
import re
import secrets
import ssl
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from kuberay_nb._core import labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig, dig_items, dig_mapping, env_value, named
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._kube import paths
from kuberay_nb._sandbox.api import AsyncClient, Object, is_terminating
from kuberay_nb._sandbox.network import LOOPBACK, serving
from kuberay_nb._sandbox.operator.cluster import RayCluster, shorten
from kuberay_nb._sandbox.operator.pods import add_env, field_ref
from kuberay_nb._spec.images import is_before
from kuberay_nb._spec.options.cluster import FIRST_TO_REQUIRE_AUTH

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PEER_PORT = 8471
_MULTISLICE_PORT = 8081

_MAX_REVIEW_BYTES = 2**23
_ASKS_FOR_TPUS = {
    "name": "asks-for-tpus",
    "expression": "object.spec.containers.exists(c, has(c.resources) && has(c.resources.limits) "
    f"&& '{labels.TPU_RESOURCE}' in c.resources.limits)",
}
_RUNS_RAY = {
    "name": "is-ray-node-or-submitter",
    "expression": "object.spec.containers.exists(c, has(c.env) && "
    "c.env.exists(e, e.name in ['KUBERAY_GEN_RAY_START_CMD', 'RAY_JOB_SUBMISSION_ID']))",
}
_LENT = "kuberay-nb/sandbox-lent-token"


class _Denied(Exception):
    """The object is refused, for the reason given."""


class _Unreadable(Exception):
    """The real webhook answers such an object with a bare HTTP 403."""


async def serve_webhooks(*, port: int, tls: ssl.SSLContext, api: AsyncClient) -> None:
    """Answer the API server's admission reviews, until cancelled."""
    token = secrets.token_urlsafe(32)

    async def mutate(pod: Object) -> Object:
        return mutate_pod(pod, await _group_of(pod, api))

    async def lend(pod: Object) -> Object:
        return lend_token(pod, token)

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/mutate", _reviewer(mutate))
    app.router.add_post("/token", _reviewer(lend))
    app.router.add_post("/validate", _reviewer(_validate_cluster))
    app.router.add_post("/warden", _reviewer(_validate_pod))
    async with serving(app, port=port, tls=tls):
        await asyncio.Event().wait()


async def register_webhooks(api: AsyncClient, *, port: int, ca_bundle: str) -> None:
    """Create the webhook configurations that point the API server at `serve_webhooks`."""
    tpu = {"name": "kuberay-tpu-webhook.ray-system.svc"}
    warden = {"name": "warden-validating.common-webhooks.networking.gke.io"}
    lender = {"name": "token.sandbox.kuberay-nb.invalid", "matchConditions": [_RUNS_RAY]}
    pods, clusters = _on_create("", "pods"), _on_create("ray.io", "rayclusters")
    tpu_pods = {**pods, "matchConditions": [_ASKS_FOR_TPUS]}
    by_kuberay = {"objectSelector": {"matchLabels": {labels.APP_NAME: "kuberay"}}}
    common = {"admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30}
    for kind, name, route, webhook in (
        ("mutating", "kuberay-tpu-mutating-webhook-cfg", "mutate", tpu_pods | tpu | by_kuberay),
        ("validating", "kuberay-tpu-validating-webhook-cfg", "validate", clusters | tpu),
        ("validating", "warden-validating", "warden", tpu_pods | warden),
        ("mutating", "sandbox-token", "token", pods | lender),
    ):
        client = {"url": f"https://{LOOPBACK}:{port}/{route}", "caBundle": ca_bundle}
        webhooks = [{**common, **webhook, "clientConfig": client}]
        path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
        await api.create(path, {"metadata": {"name": name}, "webhooks": webhooks})


def lend_token(pod: Object, token: str) -> Object:
    """Return a copy of a Pod in which the containers that would run Ray openly have `token`.

    Others on this machine can reach loopback, so the sandbox's Ray always asks for a token.
    A container that wants one and has none is left to fail, as it would anywhere.
    """
    pod = copy.deepcopy(pod)
    containers = pod["spec"]["containers"]
    if _runs_openly(containers[0]):
        pod["metadata"].setdefault("annotations", {})[_LENT] = "true"
    lent = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    for container in filter(_runs_openly, containers):
        kept = [entry for entry in container.get("env", []) if entry["name"] not in lent]
        container["env"] = kept + [{"name": name, "value": value} for name, value in lent.items()]
    return pod


def lent_token(head: Object) -> str | None:
    """The token to add to an operator's requests, if the head would have needed none."""
    is_lent = _LENT in dig_mapping(head, "metadata", "annotations")
    return env_value(head["spec"]["containers"][0], "RAY_AUTH_TOKEN") if is_lent else None


def _runs_openly(container: Object) -> bool:
    if mode := named(container, "env", name="RAY_AUTH_MODE"):
        return str(mode.get("value")).lower() == "disabled"
    tag = re.search(r":(2\.\d+)[^/]*$", container.get("image", ""))
    return tag is not None and is_before(tag[1], FIRST_TO_REQUIRE_AUTH)


def mutate_pod(pod: Object, group_pods: Sequence[Object] = ()) -> Object:
    """Return a copy of a Pod with the TPU webhook's hostname, affinity and variables.

    `group_pods` are the Pods that its worker group has already.
    """
    pod = copy.deepcopy(pod)
    spec, pod_labels = pod["spec"], dig(pod, "metadata", "labels", default={})
    containers = list(filter(_chips, spec["containers"]))
    if not containers:
        return pod
    if not {labels.RAY_CLUSTER, labels.RAY_GROUP} <= pod_labels.keys():
        raise _Unreadable
    hosts, group = _hosts(spec), pod_labels[labels.RAY_GROUP]
    if _is_indexed(pod):
        replica = _number(pod_labels[labels.RAY_REPLICA_INDEX])
        host = _number(pod_labels[labels.RAY_HOST_INDEX])
    else:
        replica, host = _next_place(group_pods, hosts)
        pod_labels[labels.WEBHOOK_REPLICA] = f"{group}-{replica}"
    slice_name = f"{group}-{replica}"
    subdomain = shorten(f"{pod_labels[labels.RAY_CLUSTER]}-headless")
    if hosts > 1:
        # The user's affinity is lost, as with the real one.
        spec.update(
            hostname=f"{slice_name}-{host}", subdomain=subdomain, affinity=_affinity(pod_labels)
        )
    peers = [f"{slice_name}-{index}.{subdomain}" for index in range(hosts)]
    is_tpu7x = spec["nodeSelector"].get(labels.TPU_ACCELERATOR, "").startswith("tpu7x")
    for index, container in enumerate(containers):
        env: Object = {
            "TPU_WORKER_ID": str(host * len(containers) + index if is_tpu7x else host),
            "TPU_NAME": slice_name,
            "TPU_DEVICE_PLUGIN_HOST_IP": field_ref("status.hostIP"),
            "TPU_DEVICE_PLUGIN_ADDR": "$(TPU_DEVICE_PLUGIN_HOST_IP):2112",
        }
        if hosts > 1:
            env["TPU_WORKER_HOSTNAMES"] = ",".join(peers)
        if hosts > 1 and is_tpu7x:
            ports = range(_PEER_PORT, _PEER_PORT + len(containers))
            env["TPU_PROCESS_ADDRESSES"] = ",".join(f"{p}:{port}" for p in peers for port in ports)
            env["TPU_PROCESS_PORT"] = str(ports[index])
        if named(container, "env", name="MEGASCALE_NUM_SLICES"):
            port = f":{_MULTISLICE_PORT}" if is_tpu7x else ""
            env["MEGASCALE_SLICE_ID"] = str(replica)
            env["MEGASCALE_COORDINATOR_ADDRESS"] = f"{group}-0-0.{subdomain}{port}"
            env["MEGASCALE_PORT"] = str(_MULTISLICE_PORT + (index if is_tpu7x else 0))
        # These look like an image's defaults, so the real one overrides them.
        defaults = {"TPU_WORKER_ID": str(index), "TPU_WORKER_HOSTNAMES": "localhost"}
        for name, value in env.items():
            own = named(container, "env", name=name)
            if own and isinstance(value, str) and own.get("value", "") in ("", defaults.get(name)):
                container["env"].append({"name": name, "value": value})
            add_env(container, name, value)
    return pod


def _is_indexed(pod: Object) -> bool:
    """Whether KubeRay numbered a Pod. It does from 1.6, and only in multi-host groups."""
    present = dig_mapping(pod, "metadata", "labels").keys()
    return {labels.RAY_REPLICA_INDEX, labels.RAY_HOST_INDEX} <= present


async def _group_of(pod: Object, api: AsyncClient) -> list[Object]:
    if _is_indexed(pod):
        return []
    own = dig_mapping(pod, "metadata", "labels")
    same = [f"{key}={own.get(key, '')}" for key in (labels.RAY_CLUSTER, labels.RAY_GROUP)]
    path = paths.core(pod["metadata"]["namespace"], "pods")
    return list((await api.get(path, labelSelector=",".join(same)))["items"])


def _next_place(group_pods: Sequence[Object], hosts: int) -> tuple[int, int]:
    """Choose a replica and a host index as the real webhook does.

    With no gap to fill, the replica's index is the count of replicas, which may be in use.
    """
    taken: dict[int, list[int]] = defaultdict(list)
    for pod in group_pods:
        name = dig(pod, "metadata", "labels", labels.WEBHOOK_REPLICA)
        if name and not is_terminating(pod):
            containers = list(filter(_chips, pod["spec"]["containers"]))
            ids = [e.get("value") for e in containers[0]["env"] if e["name"] == "TPU_WORKER_ID"]
            host = _number(next(filter(None, ids), "")) // len(containers)
            taken[_number(name.rpartition("-")[2])].append(host)
    replica = min((index for index in taken if len(taken[index]) < hosts), default=len(taken))
    host = next(index for index in itertools.count() if index not in taken[replica])
    if sum(index < host for index in taken[replica]) > host:
        raise _Unreadable  # two Pods have one TPU_WORKER_ID
    return replica, host


async def _validate_cluster(manifest: Object) -> None:
    """Apply the TPU webhook's rule: `numOfHosts` matches the topology."""
    for group in RayCluster(manifest).workers:
        if _chips_requested(group.pod_spec) and group.hosts != _hosts(group.pod_spec):
            raise _Denied("Number of workers in worker group not equal to specified topology")


async def _validate_pod(pod: Object) -> None:
    """Apply GKE's rule: a TPU Pod selects a slice's nodes, and takes a whole host."""
    if violation := _violation(pod["spec"]):
        raise _Denied(
            "GKE Warden rejected the request because it violates one or more constraints.\n"
            f"Violations details: [denied by tpu-accelerator-topology-constraints] {violation}"
        )


def _chips_requested(pod_spec: Object) -> int:
    return sum(map(_chips, pod_spec.get("containers", [])))


def _chips(container: Object) -> int:
    limit = dig(container, "resources", "limits", labels.TPU_RESOURCE)
    quantity = dig(container, "resources", "requests", labels.TPU_RESOURCE, default=limit)
    return math.ceil(quantity_or_none(quantity) or 0)


def _violation(spec: Object) -> str | None:
    chips = _chips_requested(spec)
    if not chips:
        return None
    selected = _selected_labels(spec)
    for label in (labels.TPU_ACCELERATOR, labels.TPU_TOPOLOGY):
        if label not in selected:
            return f"A Pod that requests {labels.TPU_RESOURCE} must select nodes by {label}."
    shape = selected[labels.TPU_ACCELERATOR], selected[labels.TPU_TOPOLOGY]
    try:
        Slice._from_labels(*shape)
    except InvalidSpec:
        return None  # no node has such labels, so the Pod stays Pending
    try:
        Slice._from_labels(*shape, chips_per_host=chips)
    except InvalidSpec as error:
        return str(error)
    return None


def _selected_labels(spec: Object) -> dict[str, str]:
    term = dig(spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms", 0)
    by_affinity = {
        expression["key"]: expression["values"][0]
        for expression in dig_items(term, "matchExpressions")
        if expression["operator"] == "In"
    }
    return {**by_affinity, **spec.get("nodeSelector", {})}


def _hosts(pod_spec: Object) -> int:
    topology = dig(pod_spec, "nodeSelector", labels.TPU_TOPOLOGY, default="")
    return max(math.prod(map(_number, topology.split("x"))) // _chips_requested(pod_spec), 1)


def _number(text: str) -> int:
    if not text.isdecimal():
        raise _Unreadable
    return int(text)


def _affinity(pod_labels: dict[str, str]) -> Object:
    """Keep a Pod in one node pool with its own slice's Pods, and apart from every other's."""
    replica = (
        labels.RAY_REPLICA_NAME if labels.RAY_REPLICA_NAME in pod_labels else labels.WEBHOOK_REPLICA
    )

    def label(key: str, operator: str) -> Object:
        return {"key": key, "operator": operator, "values": [pod_labels.get(key, "")]}

    def term(*expressions: Object) -> Object:
        return {"labelSelector": {"matchExpressions": expressions}, "topologyKey": labels.NODE_POOL}

    this_cluster = label(labels.RAY_CLUSTER, "In")
    any_slice = {"key": replica, "operator": "Exists"}
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
    apart = [
        term(label(replica, "NotIn"), this_cluster),
        term(label(labels.RAY_CLUSTER, "NotIn"), any_slice)
        | {"namespaceSelector": {"matchExpressions": [others]}},
    ]
    return {
        "podAffinity": {_REQUIRED: [term(this_cluster, label(replica, "In"))]},
        "podAntiAffinity": {_REQUIRED: apart},
    }


def _reviewer(admit: Callable[[Object], Awaitable[Object | None]]) -> Handler:
    """Make a webhook's handler. `admit` raises to refuse an object, or may return a new one."""

    async def review(http: web.Request) -> web.Response:
        request = (await http.json())["request"]
        response: Object = {"uid": request["uid"], "allowed": True}
        try:
            changed = await admit(request["object"])
        except _Unreadable:
            return web.Response(status=403, text=f"Failed to validate {request['kind']['kind']}")
        except _Denied as denial:
            response.update(allowed=False, status={"code": 400, "message": str(denial)})
        else:
            if changed is not None:
                response.update(patchType="JSONPatch", patch=_patch(changed))
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    return review


def _patch(changed: Object) -> str:
    steps = [{"op": "replace", "path": f"/{k}", "value": changed[k]} for k in ("metadata", "spec")]
    return base64.b64encode(json.dumps(steps).encode()).decode()


def _on_create(group: str, resource: str) -> Object:
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}
    return {"rules": [{"operations": ["CREATE"], **rule}]}
