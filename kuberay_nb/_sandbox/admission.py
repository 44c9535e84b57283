"""Stand-ins for KubeRay's TPU webhook v1.3 and GKE's rule on TPU Pods, served as real webhooks."""

from __future__ import annotations

import asyncio
import base64
import copy
import json
import math
import ssl
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from kuberay_nb._core import labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig, dig_items, named
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sandbox.api import AsyncClient, Object
from kuberay_nb._sandbox.network import LOOPBACK, serving
from kuberay_nb._sandbox.operator.cluster import RayCluster, shorten
from kuberay_nb._sandbox.operator.pods import add_env, field_ref

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PEER_PORT = 8471
_MULTISLICE_PORT = 8081

_MAX_REVIEW_BYTES = 2**23
_ASKS_FOR_TPUS = {
    "name": "asks-for-tpus",
    "expression": "object.spec.containers.exists(c, has(c.resources) && has(c.resources.limits) "
    f"&& '{labels.TPU_RESOURCE}' in c.resources.limits)",
}


async def serve_webhooks(*, port: int, tls: ssl.SSLContext) -> None:
    """Answer the API server's admission reviews, until cancelled."""
    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/mutate", _reviewer(mutate_pod))
    app.router.add_post("/validate", _reviewer(_validate_cluster))
    app.router.add_post("/warden", _reviewer(_validate_pod))
    async with serving(app, port=port, tls=tls):
        await asyncio.Event().wait()


async def register_webhooks(api: AsyncClient, *, port: int, ca_bundle: str) -> None:
    """Create the webhook configurations that point the API server at `serve_webhooks`."""

    async def register(kind: str, configuration: str, route: str, webhook: Object) -> None:
        common = {
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": f"https://{LOOPBACK}:{port}{route}", "caBundle": ca_bundle},
        }
        await api.create(
            f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations",
            {"metadata": {"name": configuration}, "webhooks": [{**common, **webhook}]},
        )

    tpu_pods = {"rules": _on_create("", "pods"), "matchConditions": [_ASKS_FOR_TPUS]}
    ray_pods = {
        **tpu_pods,
        "objectSelector": {"matchLabels": {labels.APP_NAME: "kuberay"}},
    }
    clusters = {"rules": _on_create("ray.io", "rayclusters")}
    webhook = {"name": "kuberay-tpu-webhook.ray-system.svc"}
    warden = {"name": "warden-validating.common-webhooks.networking.gke.io"}
    await register("mutating", "kuberay-tpu-mutating-webhook-cfg", "/mutate", webhook | ray_pods)
    await register(
        "validating", "kuberay-tpu-validating-webhook-cfg", "/validate", webhook | clusters
    )
    await register("validating", "warden-validating", "/warden", warden | tpu_pods)


def mutate_pod(pod: Object) -> Object:
    """Return a copy of a Pod with the TPU webhook's hostname, affinity and variables."""
    pod = copy.deepcopy(pod)
    spec, pod_labels = pod["spec"], dig(pod, "metadata", "labels", default={})
    containers = list(filter(_chips, spec["containers"]))
    if not containers:
        return pod
    if not {labels.RAY_CLUSTER, labels.RAY_GROUP} <= pod_labels.keys():
        raise _Unreadable
    hosts, group = _hosts(spec), pod_labels[labels.RAY_GROUP]
    replica = _number(pod_labels.get(labels.RAY_REPLICA_INDEX, "0"))
    host = _number(pod_labels.get(labels.RAY_HOST_INDEX, "0"))
    slice_name = f"{group}-{replica}"
    subdomain = shorten(f"{pod_labels[labels.RAY_CLUSTER]}-headless")
    if not {labels.RAY_REPLICA_INDEX, labels.RAY_HOST_INDEX} <= pod_labels.keys():
        pod_labels[labels.WEBHOOK_REPLICA] = slice_name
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
            env["MEGASCALE_PORT"] = str(_MULTISLICE_PORT)
        for name, value in env.items():
            add_env(container, name, value)
    return pod


def _validate_cluster(manifest: Object) -> None:
    """Apply the TPU webhook's rule: `numOfHosts` matches the topology."""
    for group in RayCluster(manifest).workers:
        if _chips_requested(group.pod_spec) and group.hosts != _hosts(group.pod_spec):
            raise _Denied("Number of workers in worker group not equal to specified topology")


def _validate_pod(pod: Object) -> None:
    """Apply GKE's rule: a TPU Pod selects a slice's nodes, and takes a whole host."""
    if violation := _violation(pod["spec"]):
        raise _Denied(
            "GKE Warden rejected the request because it violates one or more constraints.\n"
            f"Violations details: [denied by tpu-accelerator-topology-constraints] {violation}"
        )


class _Denied(Exception):
    """The object is refused, for the reason given."""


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


class _Unreadable(Exception):
    """The real webhook answers such an object with a bare HTTP 403."""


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
    apart = [
        term(this_cluster, any_slice, label(replica, "NotIn")),
        {**term(label(labels.RAY_CLUSTER, "NotIn"), any_slice), "namespaceSelector": {}},
    ]
    return {
        "podAffinity": {_REQUIRED: [term(this_cluster, label(replica, "In"))]},
        "podAntiAffinity": {_REQUIRED: apart},
    }


def _reviewer(admit: Callable[[Object], Object | None]) -> Handler:
    """Make a webhook's handler. `admit` raises to refuse an object, or may return a new one."""

    async def review(http: web.Request) -> web.Response:
        request = (await http.json())["request"]
        response: Object = {"uid": request["uid"], "allowed": True}
        try:
            changed = admit(request["object"])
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


def _on_create(group: str, resource: str) -> list[Object]:
    return [
        {
            "operations": ["CREATE"],
            "apiGroups": [group],
            "apiVersions": ["v1"],
            "resources": [resource],
        }
    ]
