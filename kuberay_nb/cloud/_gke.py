"""Read and change one GKE cluster: through Google's APIs, and through its Kubernetes API."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from kuberay_nb._core.capacity import Node
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import decode_nodes
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._client import GKE_CLIENT, Change, GoogleApi, Operation, Pending, Report
from kuberay_nb.cloud._errors import operation_error
from kuberay_nb.cloud._login import gke_target, read_clusters
from kuberay_nb.cloud._ownership import user_ids
from kuberay_nb.cloud._steps import (
    ClusterFeature,
    GkeCluster,
    NodePool,
    Step,
    WorkloadPolicy,
    region_of,
)

# GKE has worded this refusal, a 400, in several ways.
_BUSY = re.compile(r"incompatible operation|is currently [a-z]+ing|wait and try again", re.I)
_GROUP_URL = re.compile(r"/projects/([^/]+)/zones/([^/]+)/instanceGroupManagers/([^/]+)$")

VOLUMES = "/api/v1/persistentvolumes"


class InUse(Conflict):
    """Compute Engine will not delete what something else refers to."""


class Gke:
    """One cluster's calls to GKE and Compute Engine. Each change returns its `Operation`."""

    def __init__(self, target: GkeName) -> None:
        self.target = target
        self._api = GoogleApi(GKE_CLIENT, target.project)
        self._parent = f"projects/{target.project}/locations/{target.location}"
        self._region = {"project": target.project, "region": region_of(target.location)}

    def cluster(self) -> Any:
        """A `container_v1.Cluster`, or None."""
        doing = f"read GKE cluster {self.target.name}"
        return self._api.find("get_cluster", {"name": self.target.path}, doing=doing)

    def clusters(self) -> list[Any]:
        """Those of the whole project."""
        return list(read_clusters(self.target.project).clusters)

    def create(self, step: Step) -> Operation:
        """Make the cluster, a pool or a workload policy, or turn a feature on."""
        doing, path = f"create {step}", self.target.path
        if isinstance(step, WorkloadPolicy):
            return self._change_policy("insert_unary", doing, resource_policy_resource=step.body)
        if isinstance(step, GkeCluster):
            return self._change("create_cluster", doing, parent=self._parent, cluster=step.body)
        if isinstance(step, ClusterFeature):
            return self._change("update_cluster", f"turn on {step}", name=path, update=step.body)
        return self._change("create_node_pool", doing, parent=path, node_pool=step.body)

    def delete(self, kind: str, name: str) -> Operation:
        """Delete the cluster, or a pool or workload policy."""
        doing, path = f"delete {kind} {name}", self.target.path
        if kind == GkeCluster.kind:
            return self._change("delete_cluster", doing, name=path)
        if kind == NodePool.kind:
            return self._change("delete_node_pool", doing, name=f"{path}/nodePools/{name}")
        try:
            return self._change_policy("delete_unary", doing, resource_policy=name)
        except InvalidSpec as error:
            if "being used by" in str(error):
                return partial(InUse, str(error))  # an operation that has failed already
            raise

    def set_labels(self, cluster: Any, labels: Mapping[str, str]) -> Operation:
        """Replace the labels of `cluster`. Raises `Pending` if they changed since it was read."""
        request = {"resource_labels": labels, "label_fingerprint": cluster.label_fingerprint}
        doing = f"label GKE cluster {self.target.name} with who shares it"
        try:
            return self._change("set_labels", doing, name=self.target.path, **request)
        except (InvalidSpec, Conflict):
            if (now := self.cluster()) and now.label_fingerprint == cluster.label_fingerprint:
                raise
            raise Pending("its labels changed meanwhile") from None

    def instance_groups(self, urls: Iterable[str]) -> dict[str, Any]:
        """The `InstanceGroupManager` of each URL that has one, by one list for each zone."""
        wanted = {match.groups(): url for url in urls if (match := _GROUP_URL.search(url))}
        found: dict[tuple[str, ...], Any] = {}
        for project, zone in sorted({key[:2] for key in wanted}):
            api = self._compute("InstanceGroupManagers")
            request = {"project": project, "zone": zone}
            for page in api.pages("list", request, doing="list the pools' instance groups"):
                found |= {(project, zone, group.name): group for group in page.items}
        return {url: found[key] for key, url in wanted.items() if key in found}

    def policy(self, name: str) -> Any:
        """A `compute_v1.ResourcePolicy`, or None."""
        request, doing = {**self._region, "resource_policy": name}, f"read workload policy {name}"
        return self._compute("ResourcePolicies").find("get", request, doing=doing)

    def policies(self) -> list[Any]:
        api = self._compute("ResourcePolicies")
        pages = api.pages("list", self._region, doing="list workload policies")
        return [policy for page in pages for policy in page.items]

    def _compute(self, collection: str) -> GoogleApi:
        return GoogleApi(f"compute_v1.{collection}Client", self.target.project)

    def _change(self, method: str, doing: str, **request: Any) -> Operation:
        try:
            started = self._api.call(method, request, doing=doing)
        except (InvalidSpec, Conflict) as error:
            if _BUSY.search(str(error)):
                raise Pending("waiting for another operation on the cluster") from None
            raise
        name = f"{self._parent}/operations/{started.name}"

        def check() -> Error | None:
            now = self._api.call("get_operation", {"name": name}, doing=f"follow {started.name}")
            if now.status != self._api.types.Operation.Status.DONE:
                raise Pending(now.detail)
            if not (now.error.code or now.error.message or now.status_message):
                return None
            message = now.error.message or now.status_message
            more = conditions_text([*now.nodepool_conditions, *now.cluster_conditions])
            message = more if message in more else f"{message} {more}"
            return self.failure(doing, message, code=now.error.code)

        return check

    def _change_policy(self, method: str, doing: str, **fields: Any) -> Operation:
        policies, api = self._compute("ResourcePolicies"), self._compute("RegionOperations")
        started = policies.call(method, {**self._region, **fields}, doing=doing)

        def check() -> Error | None:
            request = {**self._region, "operation": started.name}
            now = api.call("get", request, doing=f"follow {started.name}")
            if now.status != api.types.Operation.Status.DONE:
                raise Pending
            if not now.error.errors:
                return None
            message = " ".join(f"{error.code}: {error.message}" for error in now.error.errors)
            failure = self.failure(doing, message, code=now.http_error_status_code)
            return InUse(str(failure)) if "IN_USE" in message else failure

        return check

    def failure(self, doing: str, message: str, *, code: int = 0) -> Error:
        return operation_error(code, message, doing=doing, project=self.target.project)


class ClusterChange(Change):
    """An apply or a teardown, with its clients. Without `kube`, it logs in if it must."""

    def __init__(
        self,
        target: GkeName,
        kube: Client | None,
        timeout: float | None,
        progress: Report,
        if_late: str,
    ) -> None:
        super().__init__(timeout, progress, if_late)
        self.in_cluster, self.gke = InClusterResources(target, kube), Gke(target)

    def __enter__(self) -> ClusterChange:
        self.report("Reading what exists")
        self.users = self.call("Logging in", partial(user_ids, ask_google=True))
        return self

    def __exit__(self, *raised: object) -> None:
        self.in_cluster.close()
        super().__exit__(*raised)


class InClusterResources:
    """Reads and changes objects inside the cluster.

    Without a client it logs in on first use, since the cluster may not exist yet.
    """

    def __init__(self, target: GkeName, client: Client | None) -> None:
        self._target, self._given = target, client
        self._own: Client | None = None
        if client and GkeName.of_context(client.context) not in (None, self._target):
            raise InvalidSpec(
                f"The connection is to {client.context}, not to {self._target}. Connect to that "
                f"one. In Python, leave k8s out, or use kn.connect(gke='{self._target}')."
            )

    def close(self) -> None:
        if self._own:
            self._own.close()

    def storage_classes(self) -> dict[str, Object]:
        return {found["metadata"]["name"]: found for found in self.items(paths.STORAGE_CLASSES)}

    def create(self, step: Step) -> None:
        """Make a storage class."""
        self._client().create(paths.STORAGE_CLASSES, step.body)

    def delete_storage_class(self, found: Object) -> None:
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        with contextlib.suppress(NotFound):
            self._client().delete(f"{paths.STORAGE_CLASSES}/{name}", uid=uid)

    def nodes(self) -> list[Node]:
        return list(decode_nodes(self._client().read(paths.NODES, {})))

    def disks(self) -> dict[str, Object]:
        """Its persistent volumes that are Compute Engine disks, by the disk's name."""
        return {
            volume["spec"]["csi"]["volumeHandle"].rpartition("/")[2]: volume
            for volume in self.items(VOLUMES)
            if dig(volume, "spec", "csi", "driver") == GKE_DISKS
        }

    def verify(self, cluster: Any) -> None:
        """Log in rather than trust a renamed context, which may be any cluster's.

        If that fails, the context must show one of this cluster's machines. Pools' names repeat
        between clusters, but a machine is named after its instance group, which has a random part.
        """
        if self._given is None or GkeName.of_context(self._given.context):
            return
        try:
            self._log_in().get(paths.NODES, limit="1")
        except Error:
            urls = [url for pool in cluster.node_pools for url in pool.instance_group_urls]
            stems = tuple(url.rpartition("/")[2].removesuffix("grp") for url in urls)
            if not any(node.name.startswith(stems) for node in self.nodes()):
                raise
        else:
            self._given = None

    def items(self, path: str) -> list[Object]:
        return list(self._client().get(path)["items"])

    def _client(self) -> Client:
        return self._given or self._log_in()

    def _log_in(self) -> Client:
        self._own = self._own or Client(gke_target(self._target))
        return self._own


def conditions_text(conditions: Iterable[Any]) -> str:
    """GKE's `StatusCondition`s as text, with the codes that tell quota from stock-out."""
    parts = []
    for condition in conditions:
        code = getattr(condition.code, "name", "")
        is_news = code.startswith("GCE_") and code not in condition.message
        meaning = code.removeprefix("GCE_").replace("_", " ").capitalize()
        parts.append(f"{meaning}: {condition.message}" if is_news else condition.message)
    return " ".join(parts)
