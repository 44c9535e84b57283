"""Reconcile a Ray resource whenever it, or something that it owns, changes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from functools import partial

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube import paths
from kuberay_nb._sandbox.api import ApiError, AsyncClient, Object
from kuberay_nb._sandbox.events import EventRecorder
from kuberay_nb._sandbox.network import DashboardError, Network
from kuberay_nb._sandbox.operator.deployment import is_served
from kuberay_nb._sandbox.operator.raycluster import RayClusterReconciler
from kuberay_nb._sandbox.operator.rayjob import RayJobReconciler
from kuberay_nb._sandbox.operator.rayservice import RayServiceReconciler
from kuberay_nb._sandbox.operator.reconciler import Reconciler
from kuberay_nb._sandbox.operator.status import ReconcileError

log = logging.getLogger(__name__)

_RECONCILERS: dict[str, type[Reconciler]] = {
    "RayCluster": RayClusterReconciler,
    "RayJob": RayJobReconciler,
    "RayService": RayServiceReconciler,
}
_RETRY_SECONDS = 2
# Lets a burst of changes share one reconcile.
_PAUSE_SECONDS = 0.1

_Key = tuple[str, str, str]  # kind, namespace and name


class OperatorManager:
    """Watches the API server, and keeps one reconcile loop for each Ray resource."""

    def __init__(self, api: AsyncClient, network: Network) -> None:
        self._api, self._network = api, network
        self._due: dict[_Key, asyncio.Event] = {}
        self._tasks: dict[_Key, asyncio.Task[None]] = {}
        self._deployments: dict[str, Object] = {}

    async def run(self) -> None:
        """Run until cancelled."""
        follow = self._api.follow
        # A folder of CRDs need only have RayCluster.
        resources = (await self._api.get("/apis/ray.io/v1"))["resources"]
        served = {resource["kind"] for resource in resources}
        try:
            await asyncio.gather(
                *(
                    follow(f"/apis/ray.io/v1/{kind.lower()}s", partial(self._on_resource, kind))
                    for kind in {"RayCluster", *(served & _RECONCILERS.keys())}
                ),
                follow("/api/v1/pods", self._on_owned, labelSelector=labels.RAY_CLUSTER),
                follow("/api/v1/services", self._on_owned),
                follow("/api/v1/secrets", self._on_owned),
                follow("/apis/batch/v1/jobs", self._on_owned),
                follow("/apis/apps/v1/deployments", self._on_deployment, self._deployments),
            )
        finally:
            for task in self._tasks.values():
                task.cancel()

    def _on_resource(self, kind: str, manifest: Object, deleted: bool) -> None:
        key = kind, manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        self._on_owned(manifest, deleted)
        if deleted:
            self._tasks.pop(key).cancel()
            del self._due[key]
            return
        if key not in self._tasks:
            self._due[key] = asyncio.Event()
            self._tasks[key] = asyncio.create_task(self._reconcile_loop(*key, self._due[key]))
        self._due[key].set()

    def _on_owned(self, item: Object, _deleted: bool) -> None:
        metadata = item["metadata"]
        owners = [(ref["kind"], ref["name"]) for ref in metadata.get("ownerReferences", [])]
        for kind, name in (*owners, ("RayCluster", dig(metadata, "labels", labels.RAY_CLUSTER))):
            if due := self._due.get((kind, metadata["namespace"], name)):
                due.set()

    def _on_deployment(self, _deployment: Object, _deleted: bool) -> None:
        for due in self._due.values():
            due.set()

    async def _reconcile_loop(
        self, kind: str, namespace: str, name: str, due: asyncio.Event
    ) -> None:
        recorder = EventRecorder(self._api, f"{kind.lower()}-controller")
        path = paths.ray(namespace, f"{kind.lower()}s", name)
        reconciler = _RECONCILERS[kind]
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(due.wait(), reconciler.poll_seconds)
            due.clear()
            if not is_served(namespace, self._deployments.values()):
                continue
            try:
                manifest = await self._api.get(path)
                await reconciler(self._api, recorder, self._network, manifest).run()
            except Exception as error:  # one odd manifest must not stop the sandbox
                expected = isinstance(error, ReconcileError | ApiError | DashboardError)
                log.warning("%s %s/%s: %s", kind, namespace, name, error, exc_info=not expected)
                due.set()
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS)
