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
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sandbox.api import (
    Api,
    Object,
    add_env,
    field_ref,
    find_env,
    labels_of,
    resource_of,
)
from kuberay_nb._sandbox.credentials import LOOPBACK
from kuberay_nb._sandbox.operator.raycluster import RayCluster, shorten


class Denied(Exception):
    """The object is refused, for the reason given."""


def tpu_containers(pod_spec: Object) -> list[Object]:
    return [container for container in pod_spec.get("containers", []) if _chips(container)]


def chips_requested(pod_spec: Object) -> int:
    return sum(map(_chips, tpu_containers(pod_spec)))


def _chips(container: Object) -> int:
    quantity = resource_of(container, labels.TPU_RESOURCE, "requests", "limits")
    return math.ceil(quantity_or_none(quantity) or 0)


def check_pod(pod: Object) -> None:
    if violation := _violation(pod["spec"]):
        raise Denied(
            "GKE Warden rejected the request because it violates one or more constraints.\n"
            f"Violations details: [denied by tpu-accelerator-topology-constraints] {violation}"
        )


def _violation(spec: Object) -> str | None:
    chips = chips_requested(spec)
    if not chips:
        return None
    selected = _selected(spec)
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


def _selected(spec: Object) -> dict[str, str]:
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    by_affinity = {
        expression["key"]: expression["values"][0]
        for term in required.get("nodeSelectorTerms", [])[:1]
        for expression in term.get("matchExpressions", [])
        if expression["operator"] == "In"
    }
    return {**by_affinity, **spec.get("nodeSelector", {})}


_PEER_PORT = 8471
_MULTISLICE_PORT = 8081


class Unreadable(Exception):
    """The real webhook answers such an object with a bare HTTP 403."""


def check_cluster(manifest: Object) -> None:
    for group in RayCluster(manifest).workers:
        if chips_requested(group.pod_spec) and group.hosts != _hosts(group.pod_spec):
            raise Denied("Number of workers in worker group not equal to specified topology")


def mutate_pod(pod: Object) -> Object:
    pod = copy.deepcopy(pod)
    spec, own = pod["spec"], labels_of(pod)
    containers = tpu_containers(spec)
    if not containers:
        return pod
    if not {labels.RAY_CLUSTER, labels.RAY_GROUP} <= own.keys():
        raise Unreadable
    hosts, group = _hosts(spec), own[labels.RAY_GROUP]
    replica = _number(own.get(labels.RAY_REPLICA_INDEX, "0"))
    host = _number(own.get(labels.RAY_HOST_INDEX, "0"))
    slice_name = f"{group}-{replica}"
    subdomain = shorten(f"{own[labels.RAY_CLUSTER]}-headless")
    if not {labels.RAY_REPLICA_INDEX, labels.RAY_HOST_INDEX} <= own.keys():
        own[labels.WEBHOOK_REPLICA] = slice_name
    if hosts > 1:
        # The user's affinity is lost, as with the real one.
        spec.update(hostname=f"{slice_name}-{host}", subdomain=subdomain, affinity=_affinity(own))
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
        if find_env(container, "MEGASCALE_NUM_SLICES"):
            port = f":{_MULTISLICE_PORT}" if is_tpu7x else ""
            env["MEGASCALE_SLICE_ID"] = str(replica)
            env["MEGASCALE_COORDINATOR_ADDRESS"] = f"{group}-0-0.{subdomain}{port}"
            env["MEGASCALE_PORT"] = str(_MULTISLICE_PORT)
        for name, value in env.items():
            add_env(container, name, value)
    return pod


def _hosts(pod_spec: Object) -> int:
    topology = pod_spec.get("nodeSelector", {}).get(labels.TPU_TOPOLOGY, "")
    return max(math.prod(map(_number, topology.split("x"))) // chips_requested(pod_spec), 1)


def _number(text: str) -> int:
    if not text.isdecimal():
        raise Unreadable
    return int(text)


def _affinity(own: dict[str, str]) -> Object:
    """One slice to a node pool: with this replica's Pods, and apart from every other's."""
    replica = labels.RAY_REPLICA_NAME if labels.RAY_REPLICA_NAME in own else labels.WEBHOOK_REPLICA

    def label(key: str, operator: str) -> Object:
        return {"key": key, "operator": operator, "values": [own.get(key, "")]}

    def term(*expressions: Object) -> Object:
        return {"labelSelector": {"matchExpressions": expressions}, "topologyKey": labels.NODE_POOL}

    this_cluster = label(labels.RAY_CLUSTER, "In")
    any_slice = {"key": replica, "operator": "Exists"}
    apart = [
        term(this_cluster, any_slice, label(replica, "NotIn")),
        {**term(label(labels.RAY_CLUSTER, "NotIn"), any_slice), "namespaceSelector": {}},
    ]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    return {
        "podAffinity": {required: [term(this_cluster, label(replica, "In"))]},
        "podAntiAffinity": {required: apart},
    }


_MAX_REVIEW_BYTES = 2**23
_ASKS_FOR_TPUS = {
    "name": "asks-for-tpus",
    "expression": "object.spec.containers.exists(c, has(c.resources) && has(c.resources.limits) "
    f"&& '{labels.TPU_RESOURCE}' in c.resources.limits)",
}


async def serve_webhooks(*, port: int, tls: ssl.SSLContext) -> None:
    """Until cancelled."""
    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/mutate", _reviewer(mutate_pod))
    app.router.add_post("/validate", _reviewer(check_cluster))
    app.router.add_post("/warden", _reviewer(check_pod))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _reviewer(judge: Callable[[Object], Object | None]) -> Handler:
    """`judge` raises to refuse an object, and may return a changed one."""

    async def review(http: web.Request) -> web.Response:
        request = (await http.json())["request"]
        response: Object = {"uid": request["uid"], "allowed": True}
        try:
            changed = judge(request["object"])
        except Unreadable:
            return web.Response(status=403, text=f"Failed to validate {request['kind']['kind']}")
        except Denied as denial:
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


async def register_webhooks(api: Api, *, port: int, ca_bundle: str) -> None:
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
        "objectSelector": {"matchLabels": {"app.kubernetes.io/name": "kuberay"}},
    }
    clusters = {"rules": _on_create("ray.io", "rayclusters")}
    webhook = {"name": "kuberay-tpu-webhook.ray-system.svc"}
    warden = {"name": "warden-validating.common-webhooks.networking.gke.io"}
    await register("mutating", "kuberay-tpu-mutating-webhook-cfg", "/mutate", webhook | ray_pods)
    await register(
        "validating", "kuberay-tpu-validating-webhook-cfg", "/validate", webhook | clusters
    )
    await register("validating", "warden-validating", "/warden", warden | tpu_pods)


def _on_create(group: str, resource: str) -> list[Object]:
    return [
        {
            "operations": ["CREATE"],
            "apiGroups": [group],
            "apiVersions": ["v1"],
            "resources": [resource],
        }
    ]
