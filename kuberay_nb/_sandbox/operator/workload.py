"""What the passes over a RayJob and over a RayService share: each owns RayClusters."""

from __future__ import annotations

import asyncio
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import aiohttp

from kuberay_nb._sandbox.api import Api, ApiError, Object, labels_of
from kuberay_nb._sandbox.kubelet.containers import resolve
from kuberay_nb._sandbox.network import Network
from kuberay_nb._sandbox.operator.events import Recorder
from kuberay_nb._sandbox.operator.raycluster import RayCluster

_TIMEOUT = aiohttp.ClientTimeout(total=30)


class DashboardError(Exception):
    """`status` is None when Ray did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Dashboard:
    url: str
    token: str = field(repr=False)

    async def call(self, method: str, path: str, body: object = None) -> Object:
        headers = {"X-Ray-Authorization": f"Bearer {self.token}"}
        try:
            async with aiohttp.request(
                method, self.url + path, json=body, headers=headers, timeout=_TIMEOUT
            ) as response:
                text = await response.text()
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise DashboardError(f"{method} {path}: {error!r}") from error
        if not response.ok:
            raise DashboardError(f"{response.status} {response.reason} {text}", response.status)
        answer: Object = json.loads(text or "{}")
        return answer


_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_APIS = {"Job": "/apis/batch/v1", "EndpointSlice": "/apis/discovery.k8s.io/v1"}


class OwnerPass:
    """One pass over one resource. `run` may raise `ApiError` or `DashboardError` to be retried."""

    kind: ClassVar[str]
    poll_seconds: ClassVar[float]

    def __init__(self, api: Api, recorder: Recorder, network: Network, manifest: Object) -> None:
        self.api, self.network, self.manifest = api, network, manifest
        self._recorder = recorder
        self.name: str = manifest["metadata"]["name"]
        self.namespace: str = manifest["metadata"]["namespace"]
        self.spec: Object = manifest.get("spec") or {}

    async def run(self) -> None:
        raise NotImplementedError

    def new_name(self) -> str:
        return f"{self.name}-{''.join(secrets.choice(_NAME_ALPHABET) for _ in range(5))}"

    def path(self, kind: str, name: str = "") -> str:
        root = "/apis/ray.io/v1" if kind.startswith("Ray") else _APIS.get(kind, "/api/v1")
        return f"{root}/namespaces/{self.namespace}/{kind.lower()}s/{name}".rstrip("/")

    def owned(self, name: str, **metadata: Any) -> Object:
        """Metadata for an object that the garbage collector deletes with this resource."""
        origin = {
            "ray.io/originated-from-cr-name": self.name,
            "ray.io/originated-from-crd": self.kind,
        }
        owner = {
            "apiVersion": "ray.io/v1",
            "kind": self.kind,
            "name": self.name,
            "uid": self.manifest["metadata"]["uid"],
            "controller": True,
            "blockOwnerDeletion": True,
        }
        labels = {**metadata.get("labels", {}), **origin}
        return {**metadata, "name": name, "labels": labels, "ownerReferences": [owner]}

    async def event(self, reason: str, note: str, *, warning: bool = False) -> None:
        await self._recorder.record(self.manifest, reason, note, warning=warning)

    async def find(self, kind: str, name: str | None) -> Object | None:
        return await self._get(self.path(kind, name)) if name else None

    async def create(self, kind: str, body: Object, *, called: str | None = None) -> Object:
        """With its event, in whose reason `called` stands for the kind."""
        what = f"{kind} {self.namespace}/{body['metadata']['name']}"
        try:
            created = await self.api.create(self.path(kind), body)
        except ApiError as error:
            note = f"Failed to create {what}: {error}"
            await self.event(f"FailedToCreate{called or kind}", note, warning=True)
            raise
        await self.event(f"Created{called or kind}", f"Created {what}")
        return created

    async def delete(self, kind: str, name: str | None, *, called: str | None = None) -> bool:
        """True once it has gone."""
        found = await self.find(kind, name)
        if name and found and "deletionTimestamp" not in found["metadata"]:
            await self.api.delete(self.path(kind, name), propagationPolicy="Background")
            await self.event(f"Deleted{called or kind}", f"Deleted {kind} {self.namespace}/{name}")
        return found is None

    async def create_cluster(
        self, name: str, spec: Object, *, annotations: Mapping[str, str]
    ) -> Object:
        metadata = self.owned(name, labels=labels_of(self.manifest), annotations=dict(annotations))
        body = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}
        return await self.create("RayCluster", body)

    async def dashboard(self, cluster: Object) -> Dashboard:
        """By the head Service's port named `dashboard`, as KubeRay finds it."""
        name = RayCluster(cluster).head_service
        service = await self.find("Service", name)
        ports = service["spec"].get("ports", []) if service else []
        port = next((each["port"] for each in ports if each.get("name") == "dashboard"), None)
        head = self.network.pod_behind(service) if service else None
        if not (port and head and (url := self.network.pod_url(head, port))):
            raise DashboardError(f"nothing answers on a port named dashboard of Service {name}")
        variables = await resolve(head, head["spec"]["containers"][0], self._read)
        return Dashboard(url, variables.get("RAY_AUTH_TOKEN", ""))

    async def set_finalizer(self, *, present: bool) -> None:
        ours = f"ray.io/{self.kind.lower()}-finalizer"
        metadata = self.manifest["metadata"]
        held = metadata.get("finalizers", [])
        if (ours in held) != present:
            wanted = [*held, ours] if present else [each for each in held if each != ours]
            change = {"finalizers": wanted, "resourceVersion": metadata["resourceVersion"]}
            path = self.path(self.kind, self.name)
            self.manifest = await self.api.patch(path, {"metadata": change})

    async def write_status(self, status: Object) -> None:
        if status != self.manifest.get("status"):
            path = f"{self.path(self.kind, self.name)}/status"
            self.manifest = await self.api.put(path, {**self.manifest, "status": status})

    async def _read(self, plural: str, name: str) -> Object | None:
        return await self._get(f"/api/v1/namespaces/{self.namespace}/{plural}/{name}")

    async def _get(self, path: str) -> Object | None:
        try:
            return await self.api.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
