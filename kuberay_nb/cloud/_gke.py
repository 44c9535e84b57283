"""The calls to GKE and Compute Engine for one cluster, and waiting for their operations."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from kuberay_nb._core import labels
from kuberay_nb._core.errors import (
    Conflict,
    Error,
    InvalidSpec,
    NotFound,
    Unreachable,
    WaitTimeout,
    shown,
)
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.timing import Deadline
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import RUNNING_PODS, decode_nodes
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._client import Api, compute_api, gke_api
from kuberay_nb.cloud._errors import operation_error, with_advice
from kuberay_nb.cloud._steps import SYSTEM_POOL, region_of

# GKE has worded this refusal, a 400, in several ways.
_BUSY = re.compile(r"incompatible operation|is currently [a-z]+ing|wait and try again", re.I)
_GROUP_URL = re.compile(r"/projects/([^/]+)/zones/([^/]+)/instanceGroupManagers/([^/]+)$")


class Busy(Conflict):
    """GKE runs another operation on the cluster."""


class InUse(Conflict):
    """Compute Engine will not delete what something else refers to."""


class Status(NamedTuple):
    done: bool
    detail: str = ""
    failure: Error | None = None


Operation = Callable[[], Status]
"""Asks Google how far it has got."""


def checked_target(project: str, location: str, cluster: str) -> GkeName:
    try:
        if not all(isinstance(part, str) for part in (project, location, cluster)):
            raise InvalidSpec("not text")
        return GkeName.parse(f"{project}/{location}/{cluster}")
    except InvalidSpec:
        raise InvalidSpec(
            "project, location and gke_cluster must be like 'my-project', 'us-east5' and 'ml', not "
            f"{shown(project)}, {shown(location)} and {shown(cluster)}. See cloud.clusters()."
        ) from None


def conditions_text(conditions: Iterable[Any]) -> str:
    """GKE's `StatusCondition`s as text, with the codes that tell quota from stock-out."""
    parts = []
    for condition in conditions:
        code = getattr(condition.code, "name", "")
        is_news = code.startswith("GCE_") and code not in condition.message
        meaning = code.removeprefix("GCE_").replace("_", " ").capitalize()
        parts.append(f"{meaning}: {condition.message}" if is_news else condition.message)
    return " ".join(parts)


class Gke:
    def __init__(self, target: GkeName) -> None:
        self.target = target
        self._api = gke_api(target.project)
        self._parent = f"projects/{target.project}/locations/{target.location}"
        self._region = {"project": target.project, "region": region_of(target.location)}

    def cluster(self) -> Any:
        """A `container_v1.Cluster`, or None."""
        doing = f"read GKE cluster {self.target.name}"
        try:
            return self._api.call("get_cluster", {"name": self.target.path}, doing=doing)
        except NotFound:
            return None

    def clusters(self) -> list[Any]:
        request = {"parent": f"projects/{self.target.project}/locations/-"}
        return list(self._api.call("list_clusters", request, doing="list GKE clusters").clusters)

    def clusters_in_region(self) -> list[Any]:
        return [
            each for each in self.clusters() if region_of(each.location) == self._region["region"]
        ]

    def create_cluster(self, body: Mapping[str, Any]) -> Operation:
        request = {"parent": self._parent, "cluster": body}
        return self._change("create_cluster", request, f"create GKE cluster {body['name']}")

    def update_cluster(self, body: Mapping[str, Any]) -> Operation:
        request = {"name": self.target.path, "update": body}
        return self._change("update_cluster", request, f"update GKE cluster {self.target.name}")

    def delete_cluster(self) -> Operation:
        doing = f"delete GKE cluster {self.target.name}"
        return self._change("delete_cluster", {"name": self.target.path}, doing)

    def create_pool(self, body: Mapping[str, Any]) -> Operation:
        request = {"parent": self.target.path, "node_pool": body}
        return self._change("create_node_pool", request, f"create node pool {body['name']}")

    def delete_pool(self, name: str) -> Operation:
        request = {"name": f"{self.target.path}/nodePools/{name}"}
        return self._change("delete_node_pool", request, f"delete node pool {name}")

    def instance_groups(self, urls: Iterable[str]) -> dict[str, Any]:
        """The `InstanceGroupManager` of each URL that has one, by one list for each zone."""
        wanted = {match.groups(): url for url in urls if (match := _GROUP_URL.search(url))}
        found = {}
        for project, zone in sorted({key[:2] for key in wanted}):
            api = compute_api("InstanceGroupManagersClient", self.target.project)
            request = {"project": project, "zone": zone}
            for page in api.pages("list", request, doing="list the pools' instance groups"):
                found.update({wanted.get((project, zone, each.name)): each for each in page.items})
        return {url: group for url, group in found.items() if url}

    def policy(self, name: str) -> Any:
        """A `compute_v1.ResourcePolicy`, or None."""
        request = {**self._region, "resource_policy": name}
        try:
            return self._policies().call("get", request, doing=f"read workload policy {name}")
        except NotFound:
            return None

    def policies(self) -> list[Any]:
        pages = self._policies().pages("list", self._region, doing="list workload policies")
        return [policy for page in pages for policy in page.items]

    def create_policy(self, body: Mapping[str, Any]) -> Operation:
        doing = f"create workload policy {body['name']}"
        return self._change_policy("insert_unary", {"resource_policy_resource": body}, doing)

    def delete_policy(self, name: str) -> Operation:
        doing = f"delete workload policy {name}"
        try:
            return self._change_policy("delete_unary", {"resource_policy": name}, doing)
        except InvalidSpec as error:
            if "being used by" in str(error):
                raise InUse(str(error)) from None
            raise

    def _policies(self) -> Api:
        return compute_api("ResourcePoliciesClient", self.target.project)

    def _change(self, method: str, request: Mapping[str, Any], doing: str) -> Operation:
        try:
            started = self._api.call(method, request, doing=doing)
        except (InvalidSpec, Conflict) as error:
            if _BUSY.search(str(error)):
                raise Busy(str(error)) from None
            raise
        name = f"{self._parent}/operations/{started.name}"

        def status() -> Status:
            now = self._api.call("get_operation", {"name": name}, doing=f"follow {started.name}")
            if now.status != self._api.types.Operation.Status.DONE:
                return Status(False, now.detail)
            if not (now.error.code or now.error.message or now.status_message):
                return Status(True)
            said = now.error.message or now.status_message
            more = conditions_text([*now.nodepool_conditions, *now.cluster_conditions])
            said = more if said in more else f"{said} {more}"
            return Status(True, failure=self.failure(doing, said, code=now.error.code))

        return status

    def _change_policy(self, method: str, fields: Mapping[str, Any], doing: str) -> Operation:
        started = self._policies().call(method, {**self._region, **fields}, doing=doing)
        api = compute_api("RegionOperationsClient", self.target.project)

        def status() -> Status:
            request = {**self._region, "operation": started.name}
            now = api.call("get", request, doing=f"follow {started.name}")
            if now.status != api.types.Operation.Status.DONE:
                return Status(False)
            if not now.error.errors:
                return Status(True)
            said = " ".join(f"{each.code}: {each.message}" for each in now.error.errors)
            failure = self.failure(doing, said, code=now.http_error_status_code)
            return Status(True, failure=InUse(str(failure)) if "IN_USE" in said else failure)

        return status

    def failure(self, doing: str, said: str, *, code: int = 0) -> Error:
        return operation_error(code, said, doing=doing, project=self.target.project)


T = TypeVar("T")
Report = Callable[[str], None]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_ATTEMPTS = 3  # each of which waits out rate limits by itself


class OperationWaiter:
    def __init__(self, *, timeout: float | None, progress: Report | None, if_late: str) -> None:
        self._deadline, self._if_late = Deadline(timeout), if_late
        self.say: Report = progress or (lambda text: None)

    def call(self, doing: str, request: Callable[[], T]) -> T:
        """Repeating a change is safe: Google refuses a second thing of the same name."""
        pauses, failures = _pauses(), 0
        while True:
            try:
                return request()
            except Busy:
                failures = 0
                self._pause(f"{doing}: waiting for another operation on the cluster", next(pauses))
            except Unreachable:
                if (failures := failures + 1) == _ATTEMPTS:
                    raise
                self._pause(f"{doing}: no answer from Google, trying again", 4 * next(pauses))

    def until(self, doing: str, look: Callable[[], T], settled: Callable[[T], bool]) -> T:
        pauses = _pauses()
        while not settled(found := self.call(doing, look)):
            self._pause(doing, next(pauses))
        return found

    def change(self, doing: str, start: Callable[[], Operation | None]) -> Error | None:
        """Starts an operation, if one is needed, and follows it. Returns its late failure."""
        self.say(doing)
        operation, pauses = self.call(doing, start), _pauses()
        if operation is None:
            return None
        while not (status := self._follow(doing, operation)).done:
            self._pause(f"{doing}: {status.detail}" if status.detail else doing, next(pauses))
        return status.failure

    def _follow(self, doing: str, operation: Operation) -> Status:
        """Losing sight of an operation neither stops it nor shows that it has ended."""
        try:
            return self.call(doing, operation)
        except WaitTimeout:
            raise
        except NotFound as error:  # a caller would take it for word of the thing itself
            raise Unreachable(f"{error} {self._if_late}") from None
        except Error as error:
            with_advice(error, self._if_late)
            raise

    def _pause(self, text: str, seconds: float) -> None:
        pause = Deadline(seconds)
        while True:
            if self._deadline.passed:
                raise WaitTimeout(f"Out of time. {text.rstrip('.')}. {self._if_late}")
            self.say(text)
            time.sleep(min(pause.tick, self._deadline.tick))
            if pause.passed:
                return


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


class InClusterResources:
    """Without a client it logs in at first need, since the cluster may be yet to be made."""

    def __init__(self, target: GkeName, client: Client | None) -> None:
        self._target, self._given = target, client
        self._own: Client | None = None
        if client and GkeName.of_context(client.context) not in (None, self._target):
            raise InvalidSpec(
                f"k8s is connected to {client.context}, not to {self._target}. Leave it out, or "
                f"use kn.connect(gke='{self._target}')."
            )

    def close(self) -> None:
        if self._own:
            self._own.close()

    def storage_classes(self) -> list[Object]:
        return self._list(paths.STORAGE_CLASSES)

    def storage_class(self, name: str) -> Object | None:
        return next((c for c in self.storage_classes() if c["metadata"]["name"] == name), None)

    def create_storage_class(self, manifest: Mapping[str, Any]) -> bool:
        """False if one of that name is there."""
        if self.storage_class(manifest["metadata"]["name"]):
            return False
        try:
            self._client().create(paths.STORAGE_CLASSES, manifest)
        except Conflict:
            return False
        return True

    def delete_storage_class(self, found: Object) -> None:
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        with contextlib.suppress(NotFound):
            self._client().delete(f"{paths.STORAGE_CLASSES}/{name}", uid=uid)

    def claims_of(self, storage_class: str) -> list[str]:
        return [
            f"{claim['metadata']['namespace']}/{claim['metadata']['name']}"
            for claim in self._list("/api/v1/persistentvolumeclaims")
            if dig(claim, "spec", "storageClassName") == storage_class and _stays(claim)
        ]

    def disks(self) -> list[str]:
        """The Compute Engine disks behind its persistent volumes."""
        sources = [dig(volume, "spec", "csi") for volume in self._list("/api/v1/persistentvolumes")]
        handles = [each["volumeHandle"] for each in sources if dig(each, "driver") == GKE_DISKS]
        return [handle.rpartition("/")[2] for handle in handles]

    def ray_clusters_on(self, pools: Collection[str]) -> dict[str, set[str]]:
        """For each pool that runs Ray Pods, their clusters as `namespace/name`."""
        selector = {"labelSelector": f"{labels.NODE_POOL} in ({','.join(pools)})"}
        nodes = decode_nodes(self._client().read(paths.NODES, selector))
        pool_of = {node.name: node.labels[labels.NODE_POOL] for node in nodes}
        if self._given and GkeName.of_context(self._given.context) is None:
            # A renamed context may be any cluster's. Pools' names repeat, above all the first's.
            try:
                with contextlib.closing(InClusterResources(self._target, None)) as logged_in:
                    return logged_in.ray_clusters_on(pools)
            except Error:
                if set(pool_of.values()) <= {SYSTEM_POOL}:
                    raise
        if not pool_of:
            return {}
        users: dict[str, set[str]] = {}
        for pod in self._list(paths.ALL_PODS, labelSelector=labels.RAY_CLUSTER, **RUNNING_PODS):
            if (pool := pool_of.get(pod["spec"]["nodeName"])) and _stays(pod):
                metadata = pod["metadata"]
                cluster = f"{metadata['namespace']}/{metadata['labels'][labels.RAY_CLUSTER]}"
                users.setdefault(pool, set()).add(cluster)
        return users

    def _list(self, path: str, **params: Any) -> list[Object]:
        return list(self._client().get(path, **params)["items"])

    def _client(self) -> Client:
        from kuberay_nb.cloud._login import gke_target

        if self._given:
            return self._given
        self._own = self._own or Client(gke_target(self._target))
        return self._own


def _stays(found: Object) -> bool:
    return "deletionTimestamp" not in found["metadata"]
