"""The handle of one namespace of one Kubernetes cluster."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar, overload

from kuberay_nb._actions import launch
from kuberay_nb._actions.check import refuse_errors, require_spec
from kuberay_nb._actions.edit import design_of, set_base
from kuberay_nb._actions.preflight import Preflight, check_slices, check_storage, preflight_on
from kuberay_nb._api.base import Workload
from kuberay_nb._api.cluster import Cluster
from kuberay_nb._api.job import Job
from kuberay_nb._api.service import Service
from kuberay_nb._core import arguments
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import Error, InvalidSpec, NotFound
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._core.redaction import MASK
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.prices import Prices, prices_or_list
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._kube import capacity, paths
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.capacity import read_capacity
from kuberay_nb._kube.client import CONNECT_SECONDS, Client, Object
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._kube.kubeconfig import PathLike
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.listing import list_resources
from kuberay_nb._monitor.queues import list_queues
from kuberay_nb._profiles.inventory import Inventory, as_inventory
from kuberay_nb._sizing.candidates import Candidates, candidates
from kuberay_nb._sizing.request import Request
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._spec.service import ServiceSpec
from kuberay_nb._views.frames import capacity_frame, clusters_frame, queues_frame, workloads_frame

if TYPE_CHECKING:
    import pandas as pd

W = TypeVar("W", bound=Workload)


def connect(
    *,
    context: str | None = None,
    namespace: str | None = None,
    kubeconfig: PathLike | Sequence[PathLike] | None = None,
    sandbox: bool = False,
    gke: str | None = None,
    endpoint: str | None = None,
) -> Connection:
    """Connect as kubectl would, and check that KubeRay is there and that you may use it.

    The defaults are `$KUBECONFIG` or `~/.kube/config`, its current context, and that context's
    namespace; inside a Pod with no kubeconfig, the Pod's service account. `sandbox=True` starts or
    finds the local sandbox instead.

    `gke="PROJECT/LOCATION/NAME"` needs no kubeconfig and no gcloud, only the `gcp` extra and
    Application Default Credentials. `endpoint` is "dns", "public" or "private"; the default is the
    first of these that the cluster has.

    Example:
        k8s = kn.connect(namespace="ml")
        k8s = kn.connect(gke="my-project/us-east5/ml")
        k8s = kn.connect(sandbox=True)
    """
    sandbox = arguments.flag(sandbox, "sandbox")
    if namespace is not None:
        namespace = arguments.object_name(namespace, "namespace")
    if gke is not None and (context or kubeconfig or sandbox):
        raise InvalidSpec("Pass gke= alone, without context=, kubeconfig= or sandbox=True.")
    if gke is None and endpoint is not None:
        raise InvalidSpec("endpoint= goes with gke=. A kubeconfig names its own server.")
    if sandbox:
        if context or kubeconfig:
            raise InvalidSpec("Pass either sandbox=True or context= and kubeconfig=, not both.")
        from kuberay_nb._sandbox.lifecycle import up

        kubeconfig = up()
    if gke is None:
        target = find_target(kubeconfig=kubeconfig, context=context)
    else:
        from kuberay_nb.cloud._login import gke_target

        target = gke_target(GkeName.parse(gke), endpoint)
    connection = Connection(Client(target), namespace or target.namespace)
    try:
        connection._probe()
    except BaseException as error:
        connection.close()
        if isinstance(error, Error) and (advice := target.advice.get(type(error))):
            raise type(error)(f"{error} {advice}") from None
        raise
    return connection


class Connection(Discoverable):
    """One namespace of one cluster, from `connect`. Works in a `with` block."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._lock = threading.Lock()
        self._clusters: dict[str, Cluster] = {}
        self._workloads: dict[str, Workload] = {}

    @property
    def context(self) -> str:
        """The kubeconfig context in use. With `gke=`, the name that gcloud would give it."""
        return self._client.context

    @property
    def namespace(self) -> str:
        """The namespace in which everything is launched and listed."""
        return self._namespace

    def preflight(
        self,
        spec: Spec,
        *,
        inventory: Inventory | PathLike | None = None,
        ignore: Iterable[str] = (),
    ) -> Preflight:
        """Find out whether a design would be admitted and scheduled here. Creates nothing.

        `inventory` adds nodes that the cluster does not show. `ignore` silences finding codes.

        Example:
            report = k8s.preflight(spec)
            report.ok, report.findings
        """
        read = partial(self._capacity, inventory=inventory)
        return preflight_on(self._client, spec, read, namespace=self.namespace, ignore=ignore)

    @overload
    def launch(self, spec: ClusterSpec, *, check: bool = True) -> Cluster: ...
    @overload
    def launch(self, spec: JobSpec, *, check: bool = True) -> Job: ...
    @overload
    def launch(self, spec: ServiceSpec, *, check: bool = True) -> Service: ...

    def launch(self, spec: Spec, *, check: bool = True) -> Cluster | Job | Service:
        """Create the cluster, job or service and return at once. This call starts to cost money.

        If the same design exists under this name already, attaches to it and changes nothing; if
        another does, or the job has ended, raises `Conflict`. `check=False` skips our checks, never
        the API server's.

        Example:
            cluster = k8s.launch(kn.ClusterSpec("demo"))
            cluster.wait()
        """
        require_spec(spec, "launch")
        check = arguments.flag(check, "check")
        client, namespace, configmaps = self._client, self.namespace, spec._configmaps()
        body = launch.prepare(spec.to_manifest(), namespace=namespace)
        # A file may hold that text by right, so `check=False` lets it pass.
        if MASK in str(body) or (check and MASK in str(configmaps)):
            raise InvalidSpec(
                f"{spec.name} was not launched: it has {MASK} in place of a value. "
                "Write the value out, or refer to a Secret."
            )
        if resource := launch.find_same(client, body, namespace=namespace):
            # An earlier launch may have been cut off between the resource and its files.
            launch.ensure_configmaps(client, resource, configmaps)
        else:
            if check:
                refuse_errors(spec)
                check_storage(client, spec, namespace=namespace)
                check_slices(client, spec, namespace=namespace)
            # After the hash, so that the design is still known when the queue has changed.
            body = launch.with_topology(client, body, namespace=namespace)
            resource = launch.create(client, body, namespace=namespace, configmaps=configmaps)
            set_base(spec, ResourceRef(client, resource), design_of(resource))
        if isinstance(spec, JobSpec):
            return self._workload(Job, resource)
        if isinstance(spec, ServiceSpec):
            return self._workload(Service, resource)
        return self._handle(resource)

    def cluster(self, name: str) -> Cluster:
        """Attach to a RayCluster, however it was made."""
        return self._handle(self._resource(name))

    def job(self, name: str) -> Job:
        """Attach to a RayJob, however it was made."""
        return self._workload(Job, self._resource(name, "RayJob"))

    def service(self, name: str) -> Service:
        """Attach to a RayService, however it was made."""
        return self._workload(Service, self._resource(name, "RayService"))

    def clusters(self) -> pd.DataFrame:
        """A row per RayCluster in the namespace.

        Example:
            k8s.clusters()[["name", "status"]]
        """
        return clusters_frame(list_resources(self._client, self.namespace, "RayCluster"))

    def jobs(self) -> pd.DataFrame:
        """A row per RayJob in the namespace, with the chips and price of its present cluster."""
        return workloads_frame(list_resources(self._client, self.namespace, "RayJob"))

    def services(self) -> pd.DataFrame:
        """A row per RayService in the namespace, with the chips and price of its clusters.

        Example:
            k8s.services()[["name", "status"]]
        """
        return workloads_frame(list_resources(self._client, self.namespace, "RayService"))

    def queues(self) -> pd.DataFrame:
        """A row per Kueue queue of the namespace, flavor and resource: quota, use and who waits.

        `free` is what could be had now and `most` what could ever be, borrowing included. What
        could not be read is NA, and `missing` says why. Raises `NotFound` without Kueue.

        Example:
            k8s.queues().query("resource == 'google.com/tpu'")
        """
        return queues_frame(list_queues(self._client, self.namespace))

    def capacity(self, *, inventory: Inventory | PathLike | None = None) -> pd.DataFrame:
        """A row per node pool: its nodes and accelerator, what is used and free, and by whom.

        `inventory` adds nodes that the cluster does not show. What could not be read is NA.
        """
        return capacity_frame(self._capacity(inventory=inventory))

    def candidates(
        self,
        request: Request,
        *,
        inventory: Inventory | PathLike | None = None,
        prices: Prices | None = None,
    ) -> Candidates:
        """A list of the hardware that meets a request, cheapest first.

        Its `reason` says why other pools were ruled out. `inventory` adds nodes that the cluster
        does not show.
        """
        prices = prices_or_list(prices, self.context)
        return candidates(request, self._capacity(inventory=inventory), prices=prices)

    def inventory(self) -> Inventory:
        """The node pools that have nodes now, to save, add to, or rehearse on in the sandbox.

        Example:
            kn.preflight(spec, k8s.inventory())
        """
        return Inventory._of(self._capacity())

    def close(self) -> None:
        """End this connection's watches and tunnels. Its clusters keep running."""
        with self._lock:
            clusters, self._clusters = self._clusters, {}
            self._workloads = {}
        for cluster in clusters.values():
            cluster._close()
        self._client.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection to {self.context}, namespace {self.namespace}>"

    def _storage_classes(self) -> tuple[StorageClass, ...]:
        return capacity.storage_classes(self._client)

    def _capacity(self, *, inventory: Inventory | PathLike | None = None) -> Capacity:
        planned = None if inventory is None else as_inventory(inventory)
        live = read_capacity(self._client, self.namespace)
        return live if planned is None else planned._beside(live)

    def _slices_with_nodes(self) -> dict[Slice, int]:
        return capacity.slices_with_nodes(self._client)

    @property
    def _gke(self) -> GkeName | None:
        return GkeName.of_context(self.context)

    def _resource(self, name: str, kind: str = "RayCluster") -> Object:
        name = arguments.object_name(name, kind.removeprefix("Ray").lower())
        plural = f"{kind.lower()}s"
        try:
            return self._client.get(paths.ray(self.namespace, plural, name))
        except NotFound:
            others = self._client.get(paths.ray(self.namespace, plural))["items"]
            names = [other["metadata"]["name"] for other in others]
            raise NotFound(
                f"There is no {kind} {name!r} in namespace {self.namespace!r} of context "
                f"{self.context!r}. It has: {', '.join(names) or 'none'}."
            ) from None

    def _workload(self, kind: type[W], resource: Object) -> W:
        with self._lock:
            uid = resource["metadata"]["uid"]
            handle = self._workloads.get(uid)
            if not isinstance(handle, kind):
                handle = self._workloads[uid] = kind(self._client, resource, self._handle)
            return handle

    def _probe(self) -> None:
        path = paths.ray(self.namespace, "rayclusters")
        try:
            # Any user may read discovery, so a missing CRD is not taken for a missing right.
            self._client.get(paths.RAY_API, timeout=CONNECT_SECONDS)
            self._client.get(path, timeout=CONNECT_SECONDS, limit="1")
        except NotFound:
            gke = self._gke or GkeName("PROJECT", "LOCATION", "NAME")
            command = gke.update_command("--update-addons=RayOperator=ENABLED")
            raise NotFound(
                f"KubeRay is not installed in context {self.context!r}: there is no RayCluster CRD "
                f"at ray.io/v1. On GKE, run `{command}`; elsewhere, install the kuberay-operator "
                "Helm chart."
            ) from None

    def _handle(self, resource: Object) -> Cluster:
        """The cluster's handle. There is only one, so that it has one set of watches."""
        with self._lock:
            live = {
                uid: cluster
                for uid, cluster in self._clusters.items()
                if not cluster._monitor.closed
            }
            uid = resource["metadata"]["uid"]
            self._clusters = {uid: live.get(uid) or Cluster(self._client, resource), **live}
            return self._clusters[uid]
