"""Runs a pass over a Ray resource whenever it, or something that it owns, changes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from functools import partial

from kuberay_nb._core import labels
from kuberay_nb._sandbox.api import Api, ApiError, Object, labels_of
from kuberay_nb._sandbox.network import Network
from kuberay_nb._sandbox.operator.deployment import is_served
from kuberay_nb._sandbox.operator.events import Recorder
from kuberay_nb._sandbox.operator.raycluster import RayCluster
from kuberay_nb._sandbox.operator.rayjob import RayJobPass
from kuberay_nb._sandbox.operator.rayservice import RayServicePass
from kuberay_nb._sandbox.operator.reconcile import Pass
from kuberay_nb._sandbox.operator.status import PassFailed
from kuberay_nb._sandbox.operator.workload import DashboardError, OwnerPass

log = logging.getLogger(__name__)

_PASSES: tuple[type[OwnerPass], ...] = (RayJobPass, RayServicePass)
_OWNERS = {each.kind: each for each in _PASSES}
_RETRY_SECONDS = 2
# Lets a burst of changes share one pass.
_PAUSE_SECONDS = 0.1

_Key = tuple[str, str, str]  # kind, namespace and name


class Operator:
    def __init__(self, api: Api, network: Network) -> None:
        self._api, self._network = api, network
        self._due: dict[_Key, asyncio.Event] = {}
        self._tasks: dict[_Key, asyncio.Task[None]] = {}
        self._deployments: dict[str, Object] = {}

    async def run(self) -> None:
        """Until cancelled."""
        follow = self._api.follow
        # A folder of CRDs need only have RayCluster.
        served = {each["kind"] for each in (await self._api.get("/apis/ray.io/v1"))["resources"]}
        try:
            await asyncio.gather(
                *(
                    follow(f"/apis/ray.io/v1/{kind.lower()}s", partial(self._on_resource, kind))
                    for kind in {"RayCluster", *(served & _OWNERS.keys())}
                ),
                follow("/api/v1/pods", self._on_owned, labelSelector=labels.RAY_CLUSTER),
                follow("/api/v1/services", self._on_owned),
                follow("/api/v1/secrets", self._on_owned),
                follow("/apis/batch/v1/jobs", self._on_owned),
                follow("/apis/apps/v1/deployments", self._on_deployment),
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
            self._tasks[key] = asyncio.create_task(self._tend(*key, self._due[key]))
        self._due[key].set()

    def _on_owned(self, item: Object, _deleted: bool) -> None:
        metadata = item["metadata"]
        owners = [(each["kind"], each["name"]) for each in metadata.get("ownerReferences", [])]
        for kind, name in (*owners, ("RayCluster", labels_of(item).get(labels.RAY_CLUSTER, ""))):
            if due := self._due.get((kind, metadata["namespace"], name)):
                due.set()

    def _on_deployment(self, deployment: Object, deleted: bool) -> None:
        self._deployments[deployment["metadata"]["uid"]] = deployment
        if deleted:
            del self._deployments[deployment["metadata"]["uid"]]
        for due in self._due.values():
            due.set()

    async def _tend(self, kind: str, namespace: str, name: str, due: asyncio.Event) -> None:
        recorder = Recorder(self._api, f"{kind.lower()}-controller")
        path = f"/apis/ray.io/v1/namespaces/{namespace}/{kind.lower()}s/{name}"
        owner = _OWNERS.get(kind)
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(due.wait(), owner.poll_seconds if owner else None)
            due.clear()
            if not is_served(namespace, self._deployments.values()):
                continue
            try:
                manifest = await self._api.get(path)
                if owner:
                    await owner(self._api, recorder, self._network, manifest).run()
                else:
                    await Pass(self._api, recorder, RayCluster(manifest)).run()
            except Exception as error:  # one odd manifest must not stop the sandbox
                expected = isinstance(error, PassFailed | ApiError | DashboardError)
                log.warning("%s %s/%s: %s", kind, namespace, name, error, exc_info=not expected)
                due.set()
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS)
