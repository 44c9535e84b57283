"""What the reconcilers of a RayCluster, a RayJob and a RayService share."""

from __future__ import annotations

import base64
import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, ClassVar

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_mapping, named
from kuberay_nb._sandbox.admission import lent_token
from kuberay_nb._sandbox.api import ApiError, AsyncClient, Object, is_terminating
from kuberay_nb._sandbox.events import EventRecorder
from kuberay_nb._sandbox.network import DashboardClient, DashboardError, Network
from kuberay_nb._sandbox.operator.cluster import RayCluster, owner_reference
from kuberay_nb._sandbox.operator.owned import head_service
from kuberay_nb._sandbox.operator.pods import TOKEN_KEY, token_secret_name
from kuberay_nb._sandbox.operator.round_trip import round_trip
from kuberay_nb._sandbox.operator.status import ReconcileError

_DNS1035_LABEL = re.compile("[a-z]([-a-z0-9]*[a-z0-9])?")
_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_RBAC_API = "/apis/rbac.authorization.k8s.io/v1"
_APIS = {"Job": "/apis/batch/v1", "Role": _RBAC_API, "RoleBinding": _RBAC_API}


class Reconciler:
    """Reconciles one Ray resource once. If `run` raises, the manager runs it again soon."""

    kind: ClassVar[str]
    longest_name: ClassVar[int]
    poll_seconds: ClassVar[float | None] = None
    """How often to run although nothing has changed."""

    def __init__(
        self, api: AsyncClient, recorder: EventRecorder, network: Network, manifest: Object
    ) -> None:
        self.api, self.network, self.manifest = api, network, manifest
        self._recorder = recorder
        self.name: str = manifest["metadata"]["name"]
        self.namespace: str = manifest["metadata"]["namespace"]
        self.spec: Object = manifest.get("spec") or {}

    async def run(self) -> None:
        raise NotImplementedError

    def first_fault(self, spec_faults: Iterator[str]) -> tuple[str, str] | None:
        """The reason and message of the Warning event, if the name or the spec is invalid."""
        where = f"{self.namespace}/{self.name}"
        if len(self.name) > self.longest_name or not _DNS1035_LABEL.fullmatch(self.name):
            part = "metadata"
            fault = f"the name must be a DNS1035 label of at most {self.longest_name} characters"
        else:
            part, fault = "spec", next(spec_faults, "")
        message = f"The {self.kind} {part} is invalid {where}: {fault}"
        return (f"Invalid{self.kind}{part.title()}", message) if fault else None

    @property
    def is_managed_elsewhere(self) -> bool:
        return self.spec.get("managedBy") not in (None, "ray.io/kuberay-operator")

    async def find(self, kind: str, name: str | None) -> Object | None:
        """Find an object in this namespace. By selector, as a spec's name may not fit a URL."""
        if not name:
            return None
        escaped = re.sub(r"[\\,=]", r"\\\g<0>", name)
        listing = await self.api.get(self.path(kind), fieldSelector=f"metadata.name={escaped}")
        return next(iter(listing["items"]), None)

    async def labelled(self, kind: str, key: str, value: str) -> list[Object]:
        return list((await self.api.get(self.path(kind), labelSelector=f"{key}={value}"))["items"])

    def path(self, kind: str, name: str = "") -> str:
        root = "/apis/ray.io/v1" if kind.startswith("Ray") else _APIS.get(kind, "/api/v1")
        return f"{root}/namespaces/{self.namespace}/{kind.lower()}s/{name}".rstrip("/")

    async def event(self, reason: str, note: str, *, warning: bool = False) -> None:
        await self._recorder.record(self.manifest, reason, note, warning=warning)

    @contextlib.asynccontextmanager
    async def reporting(
        self, reason: str, note: str, replica_failure: str | None = None
    ) -> AsyncIterator[None]:
        """Turn a refused request into a Warning event and a `ReconcileError`."""
        try:
            yield
        except ApiError as error:
            await self.event(reason, f"{note}, {error}", warning=True)
            raise ReconcileError(str(error), replica_failure=replica_failure) from error

    async def create(self, kind: str, body: Object, *, called: str | None = None) -> Object:
        """Create an object and record an event, in which `called` replaces the kind."""
        what = f"{kind} {self.namespace}/{body['metadata']['name']}"
        async with self.reporting(f"FailedToCreate{called or kind}", f"Failed to create {what}"):
            created = await self.api.create(self.path(kind), body)
        await self.event(f"Created{called or kind}", f"Created {what}")
        return created

    async def write_status(self, status: Object) -> None:
        if status != self.manifest.get("status"):
            path = f"{self.path(self.kind, self.name)}/status"
            self.manifest = await self.api.put(path, {**self.manifest, "status": status})


class WorkloadReconciler(Reconciler):
    """The base for a RayJob and a RayService, which own RayClusters and call their Ray."""

    longest_name = 47

    def new_name(self) -> str:
        return f"{self.name}-{random_suffix()}"

    def owned(self, name: str, **metadata: Any) -> Object:
        """Metadata for an object that the garbage collector deletes with this resource."""
        origin = {labels.RAY_ORIGIN_NAME: self.name, labels.RAY_ORIGIN_KIND: self.kind}
        return {
            **metadata,
            "name": name,
            "labels": {**metadata.get("labels", {}), **origin},
            "ownerReferences": [owner_reference(self.kind, self.manifest)],
        }

    async def delete(self, kind: str, name: str | None, *, called: str | None = None) -> bool:
        """Delete an object and record an event. Returns True once it has gone."""
        found = await self.find(kind, name)
        if name and found and not is_terminating(found):
            await self.api.delete(self.path(kind, name), propagationPolicy="Background")
            await self.event(f"Deleted{called or kind}", f"Deleted {kind} {self.namespace}/{name}")
        return found is None

    async def create_cluster(self, name: str, spec: Object, **extra: Mapping[str, str]) -> Object:
        """Create a RayCluster with this resource's `labels` and `annotations`, and those given."""
        inherited = {
            key: {**dig_mapping(self.manifest, "metadata", key), **extra.get(key, {})}
            for key in ("labels", "annotations")
        }
        body = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": round_trip(spec)}
        return await self.create("RayCluster", {**body, "metadata": self.owned(name, **inherited)})

    async def point_head_service_at(self, cluster: RayCluster) -> None:
        """Give the cluster's head a second Service, whose name outlives the cluster."""
        own = {labels.RAY_NODE_TYPE: "head", "ray.io/identifier": f"{self.name}-head"}
        metadata = self.owned(f"{self.name}-head-svc", labels=own)
        await self.point_service(metadata, head_service(cluster)["spec"])

    async def point_service(self, metadata: Object, spec: Object) -> None:
        """Create a Service, or update it if it has another selector."""
        name = metadata["name"]
        if (service := await self.find("Service", name)) is None:
            await self.create("Service", {"metadata": metadata, "spec": spec})
        elif service["spec"]["selector"] != spec["selector"]:
            change = {key: spec[key] for key in ("selector", "ports")}
            await self.api.patch(self.path("Service", name), {"spec": change})
            await self.event("UpdatedService", f"Updated Service {self.namespace}/{name}")

    async def dashboard(self, cluster: Object) -> DashboardClient:
        """Find a cluster's dashboard as KubeRay does, by its Service's port name."""
        name = RayCluster(cluster).head_service
        service = await self.find("Service", name)
        port = dig(named(service, "spec", "ports", name="dashboard"), "port")
        head = self.network.pod_behind(service)
        if not (port and head and (url := self.network.pod_url(head, port))):
            raise DashboardError(f"nothing answers on a port named dashboard of Service {name}")
        # KubeRay knows only the token of `authOptions`, not one that a manifest sets by hand.
        secret = await self.find("Secret", token_secret_name(RayCluster(cluster)))
        token = base64.b64decode(dig(secret, "data", TOKEN_KEY, default="")).decode()
        return DashboardClient(url, lent_token(head) or token)

    async def set_finalizer(self, *, present: bool) -> None:
        ours = f"ray.io/{self.kind.lower()}-finalizer"
        metadata = self.manifest["metadata"]
        held = metadata.get("finalizers", [])
        if (ours in held) != present:
            wanted = [*held, ours] if present else [other for other in held if other != ours]
            # KubeRay writes the whole object for this, and so changes its spec.
            edited = {"metadata": {**metadata, "finalizers": wanted}, "spec": round_trip(self.spec)}
            path = self.path(self.kind, self.name)
            self.manifest = await self.api.put(path, {**self.manifest, **edited})
            self.spec = self.manifest["spec"]


def random_suffix() -> str:
    """Five characters, as Kubernetes adds to a generated name."""
    return "".join(secrets.choice(_NAME_ALPHABET) for _ in range(5))
