"""What KubeRay's own operator needs of a cluster's network: routes to Ray, and endpoints."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import logging

import aiohttp
from aiohttp import web

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._sandbox.admission import lent_token
from kuberay_nb._sandbox.api import (
    AsyncClient,
    Object,
    first_of,
    has_condition,
    ignoring,
    is_terminating,
    keep_up,
)
from kuberay_nb._sandbox.network import LOOPBACK, Network, declared_port, selects, serving

log = logging.getLogger(__name__)

_MAX_BODY_BYTES = 2**23
_HOP_HEADERS = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding")
# The API server refuses loopback addresses as endpoints. These are reserved, and never dialled.
_PLACEHOLDERS = ipaddress.ip_network("198.18.0.0/15")


class Services:
    """An HTTP proxy on `port` that resolves Services, and the endpoints of Serve's Services."""

    def __init__(self, api: AsyncClient, network: Network, *, port: int) -> None:
        self.proxy = f"{LOOPBACK}:{port}"
        self._api, self._network, self._port = api, network, port
        self._services: dict[str, Object] = {}
        self._pods: dict[str, Object] = {}
        self._published: dict[str, list[str]] = {}  # the uids of each Service's ready Pods
        self._heads: dict[str, contextlib.AsyncExitStack] = {}
        self._changed = asyncio.Event()

    async def run(self) -> None:
        """Run until cancelled."""
        follow = self._api.follow
        async with serving(self._application(), port=self._port):
            await first_of(
                follow("/api/v1/services", self._on_change, self._services),
                follow(
                    "/api/v1/pods", self._on_change, self._pods, labelSelector=labels.RAY_CLUSTER
                ),
                keep_up(self._changed, self._update),
            )

    def _on_change(self, item: Object, deleted: bool) -> None:
        if deleted:
            self._published.pop(item["metadata"]["uid"], None)
        self._changed.set()

    async def _update(self) -> None:
        await self._listen_as_heads()
        await asyncio.gather(*map(self._publish, self._services.values()))

    async def _listen_as_heads(self) -> None:
        """Answer on the address of each head that serves, since Go never proxies loopback."""
        heads = {uid: pod for uid, pod in self._pods.items() if _is_serving_head(pod)}
        for uid in self._heads.keys() - heads.keys():
            await self._heads.pop(uid).aclose()
        for uid in heads.keys() - self._heads.keys():
            pod, self._heads[uid] = heads[uid], contextlib.AsyncExitStack()
            port = declared_port(pod["spec"]["containers"][0], "serve")
            server = serving(self._application(), host=pod["status"]["podIP"], port=port)
            try:
                await self._heads[uid].enter_async_context(server)
            except OSError as error:
                log.warning("KubeRay cannot probe Serve on %s: %s", pod["metadata"]["name"], error)

    async def _publish(self, service: Object) -> None:
        """Write a Serve Service's ready Pods as Endpoints, for KubeRay 1.5, and as a slice."""
        metadata = service["metadata"]
        name, namespace, uid = metadata["name"], metadata["namespace"], metadata["uid"]
        if labels.RAY_SERVE not in dig_mapping(service, "spec", "selector"):
            return
        pods = {
            pod_uid: {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod_uid}
            for pod_uid, pod in self._pods.items()
            if selects(service, pod) and has_condition(pod, "Ready") and not is_terminating(pod)
        }
        if self._published.get(uid) == list(pods):
            return
        ready = list(zip(map(str, _PLACEHOLDERS.hosts()), pods.values(), strict=False))
        owned = {
            "name": name,
            "labels": {"kubernetes.io/service-name": name},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid}],
        }
        addresses = [{"ip": ip, "targetRef": pod} for ip, pod in ready]
        endpoints = [
            {"addresses": [ip], "conditions": {"ready": True}, "targetRef": pod}
            for ip, pod in ready
        ]
        await self._write(
            f"/api/v1/namespaces/{namespace}/endpoints",
            {"metadata": owned, "subsets": [{"addresses": addresses}] if ready else []},
        )
        await self._write(
            f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices",
            {"metadata": owned, "addressType": "IPv4", "endpoints": endpoints},
        )
        self._published[uid] = list(pods)

    async def _write(self, collection: str, item: Object) -> None:
        with ignoring(404):
            await self._api.patch(f"{collection}/{item['metadata']['name']}", item)
            return
        await self._api.create(collection, item)

    def _application(self) -> web.Application:
        application = web.Application(client_max_size=_MAX_BODY_BYTES)
        application.router.add_route("*", "/{path:.*}", self._forward)
        return application

    async def _forward(self, request: web.Request) -> web.Response:
        headers = {k: v for k, v in request.headers.items() if k.lower() not in _HOP_HEADERS}
        host, _, port = request.headers.get("Host", "").rpartition(":")
        pod = self._resolve(host)
        if pod and port.isdecimal() and (url := self._network.pod_url(pod, int(port))):
            if token := lent_token(pod):
                headers["X-Ray-Authorization"] = f"Bearer {token}"
            with contextlib.suppress(aiohttp.ClientError):
                async with aiohttp.request(
                    request.method,
                    f"{url}{request.rel_url}",
                    headers=headers,
                    data=await request.read() or None,
                    allow_redirects=False,
                ) as answer:
                    body, kind = await answer.read(), answer.content_type
                    return web.Response(status=answer.status, body=body, content_type=kind)
        # A cluster would give no answer at all, and the operator takes any status for Ray's.
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)

    def _resolve(self, host: str) -> Object | None:
        """The Pod behind a Service's name, or with this address."""
        for service in self._services.values():
            if host.startswith("{name}.{namespace}.svc".format_map(service["metadata"])):
                return self._network.pod_behind(service)
        return next((p for p in self._pods.values() if dig(p, "status", "podIP") == host), None)


def _is_serving_head(pod: Object) -> bool:
    own = pod["metadata"]["labels"]
    is_head = own.get(labels.RAY_NODE_TYPE) == "head"
    return is_head and labels.RAY_SERVE in own and "podIP" in pod["status"]
