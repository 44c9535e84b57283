"""Reconcile one RayService: its clusters, their Serve applications, and its Services."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import yaml

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._sandbox.api import Object, has_condition, is_terminating, new_condition, timestamp
from kuberay_nb._sandbox.network import DashboardClient, DashboardError, answers, declared_port
from kuberay_nb._sandbox.operator.cluster import KUBERAY_VERSION, RayCluster, spec_faults
from kuberay_nb._sandbox.operator.owned import serve_ports
from kuberay_nb._sandbox.operator.pods import spec_hash
from kuberay_nb._sandbox.operator.reconciler import WorkloadReconciler
from kuberay_nb._sandbox.operator.round_trip import round_trip
from kuberay_nb._sandbox.operator.status import with_label
from kuberay_nb._spec.diff import Upgrade, makes_new_clusters

_HASH = "ray.io/hash-without-replicas-and-workers-to-delete"
_GROUPS = "ray.io/num-worker-groups"
_STRATEGIES = (None, "NewCluster", "None", "NewClusterWithIncrementalUpgrade")
_SIDES = ("activeServiceStatus", "pendingServiceStatus")

_SERVE_PATH = "/api/serve/applications/"
_DELETION_DELAY_SECONDS = 60
_NO_SERVE = (
    "The sandbox runs Ray Serve from the Python that kuberay-nb is installed in, which lacks it. "
    "Run `pip install 'ray[serve]'` there, then delete this service and launch it again."
)


@dataclass
class _ClusterCache:
    """What the operator keeps about a cluster in memory only, as KubeRay does."""

    sent_config: str | None = None
    delete_at: float | None = None


class RayServiceReconciler(WorkloadReconciler):
    kind = "RayService"
    poll_seconds = 2
    _caches: ClassVar[dict[str, _ClusterCache]] = {}

    async def run(self) -> None:
        is_deleted = is_terminating(self.manifest)
        if is_deleted:
            await self._delete_old_clusters(keep=(), delay=0)
        await self.set_finalizer(present=not is_deleted)
        if is_deleted:
            return
        if fault := self.first_fault(_faults(self.manifest)):
            refused = _with_condition(self._status, "Ready", False, "ValidationFailed", fault[1])
            if refused != self._status:
                await self.event(*fault, warning=True)
                await self.write_status(refused)
        elif self.spec.get("suspend"):
            await self._suspend()
        else:
            await self._reconcile()

    @property
    def _status(self) -> Object:
        return self.manifest.get("status") or {}

    def _cache(self, cluster: Object) -> _ClusterCache:
        return self._caches.setdefault(cluster["metadata"]["uid"], _ClusterCache())

    async def _reconcile(self) -> None:
        active_name, pending_name = (dig(self._status, side, "rayClusterName") for side in _SIDES)
        delay = self.spec.get("rayClusterDeletionDelaySeconds", _DELETION_DELAY_SECONDS)
        await self._delete_old_clusters(keep=(active_name, pending_name), delay=delay)
        active = await self.find("RayCluster", active_name)
        pending = await self.find("RayCluster", pending_name)
        if pending_name and not pending:
            config, notes = self.spec["rayClusterConfig"], self._annotations()
            pending = await self.create_cluster(pending_name, config, annotations=notes)
        newest = pending or active
        upgrade = upgrade_of(newest, self.spec) if newest else "new cluster"
        applications: Object = {}
        if newest and upgrade == "groups added":
            await self._add_groups(newest)
        if newest and upgrade != "new cluster":
            applications = await self._deploy(newest)
        if newest and _all_running(applications):
            await self._point_services_at(RayCluster(newest))
            active, pending = newest, None
        # The name is written first, so that a failed write leaves no stray cluster.
        waiting = {"rayClusterName": self.new_name()} if upgrade == "new cluster" else None
        if pending:
            await self._label_head(pending)
        await self._write(
            next_status(
                self._status,
                active=_cluster_status(active, {} if pending else applications),
                pending=waiting or _cluster_status(pending, applications),
                endpoints=await self._label_head(active) if active else 0,
            )
        )

    async def _write(self, status: Object) -> None:
        if _is_worth_writing(self._status, status):
            generation = self.manifest["metadata"]["generation"]
            stamps = {"observedGeneration": generation, "lastUpdateTime": timestamp()}
            await self.write_status({**status, **stamps})

    def _annotations(self) -> dict[str, str]:
        own = cluster_annotations(self.spec["rayClusterConfig"])
        return {**dig_mapping(self.manifest, "metadata", "annotations"), **own}

    async def _delete_old_clusters(self, *, keep: tuple[str | None, ...], delay: float) -> bool:
        """Delete the clusters not in `keep`, after `delay` seconds. True if there is none."""
        uid = self.manifest["metadata"]["uid"]
        others = [
            cluster
            for cluster in await self.labelled("RayCluster", labels.RAY_ORIGIN_NAME, self.name)
            if cluster["metadata"]["name"] not in keep
            and dig(cluster, "metadata", "ownerReferences", 0, "uid") == uid
        ]
        for cluster in others:
            cache = self._cache(cluster)
            cache.delete_at = cache.delete_at or time.monotonic() + delay
            if not delay or time.monotonic() >= cache.delete_at:
                await self.delete("RayCluster", cluster["metadata"]["name"])
                del self._caches[cluster["metadata"]["uid"]]
        return not others

    async def _suspend(self) -> None:
        is_done = await self._delete_old_clusters(keep=(), delay=0)
        for name in (f"{self.name}-head-svc", self._serve_service):
            await self.delete("Service", name)
        reason = "SuspendComplete" if is_done else "SuspendInProgress"
        status = {"conditions": self._status.get("conditions", [])}
        for kind, value in (("Ready", False), ("Suspending", not is_done), ("Suspended", is_done)):
            status = _with_condition(status, kind, value, reason, "spec.suspend is true")
        await self._write(status)

    async def _add_groups(self, cluster: Object) -> None:
        name = cluster["metadata"]["name"]
        metadata = {**cluster["metadata"], "annotations": self._annotations()}
        edited = {"metadata": metadata, "spec": round_trip(self.spec["rayClusterConfig"])}
        await self.api.put(self.path("RayCluster", name), cluster | edited)
        await self.event("UpdatedRayCluster", f"Updated RayCluster {self.namespace}/{name}")

    async def _deploy(self, cluster: Object) -> Object:
        """Send the Serve config if needed. Returns the applications' statuses from before."""
        if not has_condition(cluster, "HeadPodReady"):
            return {}
        if not all(map(importlib.util.find_spec, ("fastapi", "starlette", "uvicorn"))):
            return {self.name: {"status": "DEPLOY_FAILED", "message": _NO_SERVE}}
        dashboard = await self.dashboard(cluster)
        applications = _application_statuses(await dashboard.call("GET", _SERVE_PATH))
        config = self.spec.get("serveConfigV2", "")
        # A head that restarted has forgotten its applications.
        if not applications or self._cache(cluster).sent_config != config:
            await self._send(dashboard, cluster["metadata"]["name"], config)
            self._cache(cluster).sent_config = config
        return applications

    async def _send(self, dashboard: DashboardClient, name: str, config: str) -> None:
        what = f"serve applications to the RayCluster {self.namespace}/{name}"
        try:
            await dashboard.call("PUT", _SERVE_PATH, yaml.safe_load(config) or {})
        except (DashboardError, yaml.YAMLError) as error:
            note = f"Failed to update {what}: {error}"
            await self.event("FailedToUpdateServeApplications", note, warning=True)
            raise DashboardError(note) from error
        await self.event("UpdatedServeApplications", f"Updated {what}")

    async def _label_head(self, cluster: Object) -> int:
        """Label the head by whether its Serve proxy answers, and count the Pods that take requests.

        A worker always has the label; with no proxy it fails its readiness probe instead.
        """
        pods = await self.labelled("Pod", labels.RAY_CLUSTER, cluster["metadata"]["name"])
        for head in with_label(pods, labels.RAY_NODE_TYPE, "head"):
            serves = not self.spec.get("excludeHeadPodFromServeSvc") and await self._has_proxy(head)
            name, own = head["metadata"]["name"], head["metadata"]["labels"]
            if own.get(labels.RAY_SERVE) != (word := str(serves).lower()):
                own[labels.RAY_SERVE] = word
                change = {"metadata": {"labels": {labels.RAY_SERVE: word}}}
                await self.api.patch(self.path("Pod", name), change)
                note = f"Updated the serve label to {word} for Pod {self.namespace}/{name}"
                await self.event("UpdatedHeadPodServeLabel", note)
        return sum(
            has_condition(pod, "Ready") for pod in with_label(pods, labels.RAY_SERVE, "true")
        )

    async def _has_proxy(self, pod: Object) -> bool:
        url = self.network.pod_url(pod, declared_port(pod["spec"]["containers"][0], "serve"))
        return url is not None and await answers(f"{url}/-/healthz")

    @property
    def _serve_service(self) -> str:
        return str(dig(self.spec, "serveService", "metadata", "name") or f"{self.name}-serve-svc")

    async def _point_services_at(self, cluster: RayCluster) -> None:
        await self.point_head_service_at(cluster)
        if not (ports := serve_ports(cluster)):
            raise DashboardError("the head container declares ports, but none named serve")
        selector = {labels.RAY_CLUSTER: cluster.name, labels.RAY_SERVE: "true"}
        metadata = self.owned(self._serve_service, labels={labels.RAY_SERVE: f"{self.name}-serve"})
        await self.point_service(metadata, {"selector": selector, "ports": ports})


def upgrade_of(cluster: Object, spec: Object) -> Upgrade:
    """Decide what a spec means for a cluster.

    It goes by the cluster's annotations, since the autoscaler and others edit its spec.
    """
    annotations, config = cluster["metadata"]["annotations"], spec["rayClusterConfig"]
    if annotations[_HASH] == spec_hash(config):
        return "ignored"
    if annotations[_HASH] == spec_hash(config, int(annotations[_GROUPS])):
        return "groups added"
    return "new cluster" if makes_new_clusters(spec) else "ignored"


def cluster_annotations(config: Object) -> dict[str, str]:
    """The annotations that record which config a service's cluster was made from."""
    return {
        _HASH: spec_hash(config),
        _GROUPS: str(len(config.get("workerGroupSpecs", []))),
        labels.KUBERAY_VERSION: KUBERAY_VERSION,
    }


def next_status(old: Object, *, active: Object, pending: Object, endpoints: int) -> Object:
    """Compute a RayService's status from those of its active and pending clusters."""
    status: Object = {"conditions": old.get("conditions", [])}
    status.update(activeServiceStatus=active, pendingServiceStatus=pending)
    reasons = {condition["type"]: condition["reason"] for condition in status["conditions"]}
    starting = False, "Initializing", "RayService is initializing"
    ready: tuple[object, str, str] = starting
    if endpoints:
        status.update(numServeEndpoints=endpoints, serviceStatus="Running")
        ready = True, "NonZeroServeEndpoints", "The serve Service has endpoints"
    elif reasons.get("Ready") in ("NonZeroServeEndpoints", "ZeroServeEndpoints"):
        ready = False, "ZeroServeEndpoints", "The serve Service has lost its endpoints"
    upgrading: tuple[object, str, str] = starting
    if active and pending:
        upgrading = True, "BothActivePendingClustersExist", "There are two clusters"
    elif active:
        upgrading = False, "NoPendingCluster", "There is only the active cluster"
    elif ready != starting:
        upgrading = "Unknown", "NoActiveCluster", "There is no active cluster"
    if reasons.get("Suspended") in ("SuspendComplete", "SuspendInProgress"):
        status = _with_condition(status, "Suspended", False, "RayServiceResumed", "It was resumed")
    return _with_condition(
        _with_condition(status, "Ready", *ready), "UpgradeInProgress", *upgrading
    )


def _faults(service: Object) -> Iterator[str]:
    """List what KubeRay refuses in a RayService's spec."""
    spec = service.get("spec") or {}
    config = spec.get("rayClusterConfig") or {}
    yield from spec_faults(RayCluster({"metadata": service["metadata"], "spec": config}))
    if dig(config, "authOptions", "enableK8sTokenAuth"):
        yield "a RayService does not support enableK8sTokenAuth"
    if dig(config, "headGroupSpec", "headService", "metadata", "name"):
        yield "headService.metadata.name should not be set"
    if (strategy := dig(spec, "upgradeStrategy", "type")) not in _STRATEGIES:
        yield f"upgradeStrategy.type {strategy} is invalid"
    if spec.get("rayClusterDeletionDelaySeconds", 0) < 0:
        yield "rayClusterDeletionDelaySeconds should not be negative"


def _application_statuses(serve: Object) -> Object:
    def brief(item: Object) -> Object:
        return {key: item[key] for key in ("status", "message") if item.get(key)}

    return {
        name: {
            **brief(application),
            "serveDeploymentStatuses": {
                part: brief(deployment) for part, deployment in application["deployments"].items()
            },
        }
        for name, application in (serve.get("applications") or {}).items()
    }


def _all_running(applications: Object) -> bool:
    return {application["status"] for application in applications.values()} == {"RUNNING"}


def _with_condition(status: Object, kind: str, value: object, reason: str, message: str) -> Object:
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    conditions[kind] = new_condition(status, kind, value, reason, message)
    return {**status, "conditions": list(conditions.values())}


def _is_worth_writing(old: Object, new: Object) -> bool:
    """Compare what KubeRay compares, so `observedGeneration` and a cluster's status lag."""

    def compared(status: Object) -> list[object]:
        keys = ("rayClusterName", "applicationStatuses")
        sides = [dig(status, side, key) or None for side in _SIDES for key in keys]
        return [*sides, status.get("conditions"), status.get("numServeEndpoints")]

    return compared(old) != compared(new)


def _cluster_status(cluster: Object | None, applications: Object) -> Object:
    if cluster is None:
        return {}
    side = {
        "rayClusterName": cluster["metadata"]["name"],
        "rayClusterStatus": cluster.get("status"),
        "applicationStatuses": applications,
    }
    return {key: value for key, value in side.items() if value}
