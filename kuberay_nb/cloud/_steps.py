"""The things that a plan makes, as bodies for Google's Python clients and as gcloud lines."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, ClassVar, Literal

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node, Taint
from kuberay_nb._core.manifest import Tree, put
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._hardware.landing import Needs, land
from kuberay_nb._hardware.machines import GPU, Provisioning
from kuberay_nb._hardware.prices import Prices, Quote
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, HYPERDISK
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._profiles.inventory import Inventory

OUR_LABEL = {"managed-by": "kuberay-nb"}
"""Among the resource labels of a cluster or node pool, and the labels of a storage class."""
POOL_LABEL = "kuberay-nb-pool"
SYSTEM_POOL = "default-pool"
"""A cluster's first pool, as gcloud names it."""
MAKER_LABEL = "kuberay-nb-plan"
CLUSTER_MAKER_LABEL = "kuberay-nb-cluster-plan"
"""A key of its own, since a cluster's pools inherit its labels."""
_SYSTEM_PODS = {"cpu": Fraction(3), "memory": Fraction(8 * GIB)}
POLICY_NAME = "cloud.google.com/placement-policy-name"
_DEFAULT_MAX_PODS = 110
_PROVISIONING_LABELS = {"spot": "spot", "on-demand": "standard", "reserved": "standard"}
_RESERVATION_KEY = "compute.googleapis.com/reservation-name"
# What gcloud calls gke-default. With no scopes, nodes could not pull from Artifact Registry.
_NODE_SCOPES = tuple(
    f"https://www.googleapis.com/auth/{scope}"
    for scope in (
        *("devstorage.read_only", "logging.write", "monitoring"),
        *("service.management.readonly", "servicecontrol", "trace.append"),
    )
)

Feature = Literal["ray-operator", "workload-identity", "bucket-mounts"]
Key = tuple[str, str]
"""A step's kind and its name."""
Option = tuple[str, str, Any]
"""One setting: gcloud's flag, the API's dotted field, and the value. None leaves it out.

A flag with `=` has its own spelling of the value. Either name is empty where that side needs none.
"""

_FEATURES = {
    "ray-operator": "The Ray operator add-on",
    "workload-identity": "Workload Identity, for buckets",
    "bucket-mounts": "The Cloud Storage FUSE add-on, for buckets",
}
# As gcloud and the API name them.
_ADD_ONS = {
    "disks": ("GcePersistentDiskCsiDriver", "gce_persistent_disk_csi_driver_config"),
    "ray-operator": ("RayOperator", "ray_operator_config"),
    "bucket-mounts": ("GcsFuseCsiDriver", "gcs_fuse_csi_driver_config"),
}
# Naming any add-on to gcloud turns the two default ones off, unless they are named too.
_DEFAULT_ADD_ONS = ("HttpLoadBalancing", "HorizontalPodAutoscaling")


def is_ours(found: Mapping[str, str]) -> bool:
    """Whether these labels mark something that kuberay-nb made."""
    return all(found.get(key) == value for key, value in OUR_LABEL.items())


def region_of(location: str) -> str:
    """`us-east5` for both `us-east5` and `us-east5-a`."""
    return re.sub(r"(?<=\d)-[a-z0-9]+$", "", location)


def _workload_pool(project: str) -> str:
    """The project's Workload Identity pool."""
    # A domain-scoped project, example.com:name, is written name.example.com here.
    return f"{'.'.join(reversed(project.split(':')))}.svc.id.goog"


@dataclass(frozen=True, kw_only=True)
class Step:
    """One thing to make. Its request and its gcloud line both follow from its `options`."""

    kind: ClassVar[str]
    name: str
    maker: str = ""
    """The ID of the plan that makes it."""

    @property
    def key(self) -> Key:
        return self.kind, self.name

    @property
    def pool(self) -> NodePool | None:
        """The nodes that it makes, if any."""
        return None

    @property
    def details(self) -> str:
        raise NotImplementedError

    @property
    def body(self) -> Tree:
        """What to send, in the form of the API that makes it."""
        body: Tree = {}
        for _, path, value in self.options():
            if path and value is not None:
                put(body, tuple(path.split(".")), value)
        return body

    def options(self) -> Iterator[Option]:
        raise NotImplementedError

    def commands(self, target: GkeName) -> list[str]:
        """The shell lines that do the same."""
        raise NotImplementedError

    def __str__(self) -> str:
        return " ".join(self.key)

    def _labels(self, key: str = MAKER_LABEL) -> dict[str, str]:
        return {**OUR_LABEL, key: self.maker} if self.maker else dict(OUR_LABEL)


@dataclass(frozen=True, kw_only=True)
class PoolNodes:
    """What the nodes of a pool are like, whether it is planned or exists."""

    name: str
    zone: str
    machine_type: str
    disk_type: str
    disk_gib: int
    tpu: Slice | None = None
    gpu: GPU | None = None
    provisioning: Provisioning = "on-demand"
    reservation: str | None = None
    policy: str | None = None
    """The name of its workload policy."""
    node_labels: Mapping[str, str] = field(default_factory=dict)
    """Those that the design selects and that GKE does not set by itself."""
    taints: tuple[Taint, ...] = ()
    """Beyond those that GKE puts on nodes with accelerators."""
    max_pods: int = _DEFAULT_MAX_PODS
    workload_identity: bool = False

    def entry(self, nodes: int) -> dict[str, Any]:
        """So many of them, as an entry of an `Inventory`."""
        implied = {
            labels.PROVISIONING: _PROVISIONING_LABELS.get(self.provisioning),
            labels.FLEX_START: self.provisioning == "flex-start" and "true",
            POLICY_NAME: self.policy,
            labels.METADATA_SERVER: self.workload_identity and "true",
        }
        return _given(
            tpu=self.tpu and f"{self.tpu.generation} {self.tpu.topology}",
            machine_type=self.machine_type,
            nodes=nodes,
            zone=self.zone,
            boot_disk=f"{self.disk_gib}Gi",
            spot=self.provisioning == "spot",
            reservation=self.reservation,
            labels={**_given(**implied), **self.node_labels},
            allocatable=self.max_pods != _DEFAULT_MAX_PODS and {"pods": self.max_pods},
            taints=[str(taint) for taint in self.taints],
            gpu=self.gpu and self.gpu.type,
            gpus_per_node=self.gpu and self.gpu.count,
        )

    def node(self) -> Node:
        """One of them as a Node. Raises `InvalidSpec` if the size of its machine is not known."""
        return Inventory({self.name: self.entry(1)})._nodes()[0]

    def quote(self, prices: Prices) -> Quote:
        """An hour of one of them, with its boot disk."""
        rates = prices._at(self.zone, self.provisioning)
        disk = rates._disk(self.disk_type, self.disk_gib * GIB)
        return rates._machine(self.machine_type, self.gpu).plus(disk)

    def price_of(self, nodes: int | None, prices: Prices) -> float | None:
        """US dollars for an hour of so many. No nodes cost nothing, even if they have no price."""
        if not nodes:
            return None if nodes is None else 0.0
        return self.quote(prices).times(nodes).per_hour


@dataclass(frozen=True, kw_only=True)
class NodePool(PoolNodes, Step):
    """A pool to make, in one zone. It autoscales from `min_nodes`, which is where it starts."""

    kind: ClassVar[str] = "node pool"
    min_nodes: int
    max_nodes: int
    groups: tuple[str, ...] = ()
    """The design's groups that it is for."""
    head_spare: int = 0
    """How many of `max_nodes` are there only for a head that waits for its disk."""

    @property
    def pool(self) -> NodePool:
        return self

    @property
    def details(self) -> str:
        device = self.tpu or (self.gpu and f"{self.gpu.count} {self.gpu.type}")
        machine = f"{device} on {self.machine_type}" if device else self.machine_type
        return f"{machine}, {self.disk_gib:,} GiB {self.disk_type}"

    @property
    def autoscales(self) -> bool:
        return self.min_nodes < self.max_nodes

    @property
    def quota(self) -> str:
        """What to look for on Google's page of quotas."""
        is_preemptible = self.provisioning in ("spot", "flex-start")
        if self.tpu:
            generation = GENERATIONS[self.tpu.generation]
            name = (is_preemptible and generation.preemptible_quota) or generation.quota
            return f'{self.tpu.chips_per_host * self.max_nodes:,} chips of "{name}"'
        kind = "preemptible " * is_preemptible
        if self.gpu:
            return f"{self.gpu.count * self.max_nodes:,} {kind}{self.gpu.type} GPUs"
        return f"the {kind}CPUs of {self.max_nodes:,} {self.machine_type}"

    @property
    def essential(self) -> NodePool:
        """The pool without the head's spare node. If it was made so, it still serves."""
        return replace(self, max_nodes=self.max_nodes - self.head_spare, head_spare=0)

    @property
    def settings(self) -> Tree:
        """The part of `body` that names of pools and plans are hashed from, so it must not grow."""
        body = self.essential.body
        return {key: value for key, value in body.items() if key != "max_pods_constraint"}

    def machine_options(self) -> Iterator[Option]:
        """Those that gcloud also takes for a cluster's first pool."""
        yield "node-locations", "locations", [self.zone]
        yield "machine-type", "config.machine_type", self.machine_type
        yield "disk-type", "config.disk_type", self.disk_type
        yield "disk-size", "config.disk_size_gb", self.disk_gib
        yield "num-nodes", "initial_node_count", self.min_nodes

    def options(self) -> Iterator[Option]:
        """Those of a `container_v1.NodePool`."""
        yield "", "name", self.name
        yield "", "config.oauth_scopes", list(_NODE_SCOPES)
        yield "", "management", {"auto_upgrade": True, "auto_repair": True}
        yield from self.machine_options()
        yield "max-pods-per-node", "max_pods_constraint.max_pods_per_node", self.max_pods
        if self.autoscales:
            yield "enable-autoscaling", "autoscaling.enabled", True
            yield "location-policy", "autoscaling.location_policy", "ANY"
            yield "min-nodes", "autoscaling.min_node_count", self.min_nodes
            yield "max-nodes", "autoscaling.max_node_count", self.max_nodes
        if self.policy:
            yield "placement-policy", "placement_policy.policy_name", self.policy
        elif self.tpu and self.tpu.hosts > 1:
            yield "placement-type", "placement_policy.type_", "COMPACT"
            yield "tpu-topology", "placement_policy.tpu_topology", self.tpu.topology
        if gpu := self.gpu:
            flag = f"accelerator=type={gpu.type},count={gpu.count},gpu-driver-version=default"
            kind = {"accelerator_type": gpu.type, "accelerator_count": gpu.count}
            driver = {"gpu_driver_installation_config": {"gpu_driver_version": "DEFAULT"}}
            yield flag, "config.accelerators", [{**kind, **driver}]
        yield from self._purchase()
        if self.workload_identity:
            yield "workload-metadata", "config.workload_metadata_config.mode", "GKE_METADATA"
        yield "node-labels", "config.labels", dict(self.node_labels) or None
        if self.taints:
            flag = f"node-taints={','.join(map(str, self.taints))}"
            yield flag, "config.taints", [{**vars(t), "effect": "NO_SCHEDULE"} for t in self.taints]
        # Its labels include its name, since it also inherits its cluster's.
        yield "labels", "config.resource_labels", {**self._labels(), POOL_LABEL: self.name}

    def commands(self, target: GkeName) -> list[str]:
        flags = [f"--cluster={target.name}", *_flags(self.options())]
        return [_gcloud("container node-pools create", self.name, target, flags)]

    def _purchase(self) -> Iterator[Option]:
        affinity = "config.reservation_affinity"
        uses = f"{affinity}.consume_reservation_type"
        if self.provisioning == "spot":
            yield "spot", "config.spot", True
        elif self.provisioning == "flex-start":
            yield "flex-start", "config.flex_start", True
            yield "reservation-affinity=none", uses, "NO_RESERVATION"
            yield "no-enable-autorepair", "management.auto_repair", False
        elif self.reservation:
            yield "reservation-affinity=specific", uses, "SPECIFIC_RESERVATION"
            yield "", f"{affinity}.key", _RESERVATION_KEY
            yield "reservation", f"{affinity}.values", [self.reservation]


@dataclass(frozen=True)
class Network:
    """A new cluster's network. What is None is left to GKE."""

    name: str | None = None
    subnetwork: str | None = None
    pod_range: str | None = None
    """The name of a secondary range that exists."""
    pod_prefix: int | None = None
    """The size of a range for GKE to make, such as 13 for a /13."""
    dataplane_v2: bool = False


@dataclass(frozen=True, kw_only=True)
class GkeCluster(Step):
    """A Standard cluster with the Ray operator add-on and Workload Identity."""

    kind: ClassVar[str] = "GKE cluster"
    target: GkeName
    system_pool: NodePool
    """Made with the cluster, for GKE's own Pods."""
    bucket_mounts: bool = False
    network: Network = field(default_factory=Network)

    @property
    def pool(self) -> NodePool:
        return self.system_pool

    @property
    def details(self) -> str:
        add_ons = "Ray operator and FUSE add-ons" if self.bucket_mounts else "Ray operator add-on"
        return f"{add_ons}, {self.pool.machine_type} for GKE's own Pods"

    def options(self) -> Iterator[Option]:
        """Those of a `container_v1.Cluster`."""
        network, ranges = self.network, "ip_allocation_policy"
        yield "", "name", self.name
        yield "", "locations", [self.pool.zone]
        yield "", "node_pools", [self.pool.body]
        yield from ((flag, "", value) for flag, _, value in self.pool.machine_options())
        add_ons = dict(v for k, v in _ADD_ONS.items() if k != "bucket-mounts" or self.bucket_mounts)
        yield "addons", "", [*_DEFAULT_ADD_ONS, *add_ons]
        yield "", "addons_config", {name: {"enabled": True} for name in add_ons.values()}
        identities = _workload_pool(self.target.project)
        yield "workload-pool", "workload_identity_config.workload_pool", identities
        yield "release-channel=regular", "release_channel.channel", "REGULAR"
        yield "enable-ip-alias", f"{ranges}.use_ip_aliases", True
        yield "network", "network", network.name
        yield "subnetwork", "subnetwork", network.subnetwork
        if name := network.pod_range:
            yield "cluster-secondary-range-name", f"{ranges}.cluster_secondary_range_name", name
        if network.pod_prefix:
            yield "cluster-ipv4-cidr", f"{ranges}.cluster_ipv4_cidr_block", f"/{network.pod_prefix}"
        if network.dataplane_v2:
            yield "enable-dataplane-v2", "", True
            yield "", "network_config.datapath_provider", "ADVANCED_DATAPATH"
        yield "labels", "resource_labels", self._labels(CLUSTER_MAKER_LABEL)
        yield "node-labels", "", {POOL_LABEL: SYSTEM_POOL}

    def commands(self, target: GkeName) -> list[str]:
        return [_gcloud("container clusters create", self.name, target, _flags(self.options()))]


@dataclass(frozen=True, kw_only=True)
class ClusterFeature(Step):
    """Something to turn on in an existing cluster. GKE takes one change in each update."""

    kind: ClassVar[str] = "cluster feature"
    target: GkeName
    name: Feature

    @property
    def details(self) -> str:
        return _FEATURES[self.name]

    def options(self) -> Iterator[Option]:
        """That of a `container_v1.ClusterUpdate`."""
        if self.name == "workload-identity":
            identities = _workload_pool(self.target.project)
            yield "workload-pool", "desired_workload_identity_config.workload_pool", identities
        else:
            flag, name = _ADD_ONS[self.name]
            yield f"update-addons={flag}=ENABLED", f"desired_addons_config.{name}.enabled", True

    def commands(self, target: GkeName) -> list[str]:
        return [_gcloud("container clusters update", target.name, target, _flags(self.options()))]


@dataclass(frozen=True, kw_only=True)
class WorkloadPolicy(Step):
    """Gives multi-host tpu7x and GB200 pools their topology. Pools of one topology share it."""

    kind: ClassVar[str] = "workload policy"
    topology: str
    target: GkeName

    @property
    def details(self) -> str:
        return f"Topology {self.topology} in {region_of(self.target.location)}"

    def options(self) -> Iterator[Option]:
        """Those of a `compute_v1.ResourcePolicy`. Its description stands in for labels."""
        yield "", "name", self.name
        yield "type", "workload_policy.type_", "HIGH_THROUGHPUT"
        yield "accelerator-topology", "workload_policy.accelerator_topology", self.topology
        yield "description", "description", _text({**self._labels(), "cluster": str(self.target)})

    def commands(self, target: GkeName) -> list[str]:
        create = "compute resource-policies create workload-policy"
        return [_gcloud(create, self.name, target, _flags(self.options()), by_region=True)]


@dataclass(frozen=True, kw_only=True)
class SpillClass(Step):
    """A storage class of Hyperdisk Balanced."""

    kind: ClassVar[str] = "storage class"
    name: str = HYPERDISK
    steers_pods: bool = False
    """Whether it keeps Pods off the nodes that cannot attach its disks. That takes GKE 1.34."""

    @property
    def details(self) -> str:
        return "Hyperdisk Balanced, for spill volumes"

    @property
    def body(self) -> Tree:
        steering = {"use-allowed-disk-topology": "true"} if self.steers_pods else {}
        return {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": self.name, "labels": self._labels()},
            "provisioner": GKE_DISKS,
            "parameters": {"type": HYPERDISK, **steering},
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": True,
        }

    def commands(self, target: GkeName) -> list[str]:
        kubectl = ["kubectl", f"--context={target.context}", "create", "-f", "-"]
        return [
            _gcloud("container clusters get-credentials", target.name, target),
            f"echo {shlex.quote(json.dumps(self.body))} | {shlex.join(kubectl)}",
        ]


def system_pool(zone: str) -> NodePool:
    """A new cluster's first pool: an e2-standard-4, or the like where the zone has none."""
    machine = land(Needs(requests=_SYSTEM_PODS), zone=zone).machine
    return NodePool(
        name=SYSTEM_POOL,
        zone=zone,
        machine_type=machine.name,
        min_nodes=1,
        max_nodes=1,
        disk_type=machine.boot_disk_type,
        disk_gib=100,
    )


def features_of(cluster: Any) -> set[str]:
    """Each `Feature` that a `container_v1.Cluster` has."""
    add_ons = cluster.addons_config
    found = {name for name, (_, key) in _ADD_ONS.items() if getattr(add_ons, key).enabled}
    has_identity = cluster.workload_identity_config.workload_pool
    return found | {"workload-identity"} if has_identity else found


def _gcloud(
    command: str, name: str, target: GkeName, flags: Iterable[str] = (), *, by_region: bool = False
) -> str:
    place = target.location
    where = f"--region={region_of(place)}" if by_region else f"--location={place}"
    return f"gcloud {command} {shlex.join([name, f'--project={target.project}', where, *flags])}"


def _flags(options: Iterable[Option]) -> Iterator[str]:
    for flag, _, value in options:
        if flag and value is not None:
            is_whole = "=" in flag or isinstance(value, bool)
            yield f"--{flag}" if is_whole else f"--{flag}={_text(value)}"


def _text(value: object) -> str:
    """A value as gcloud takes it."""
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return ",".join(value) if isinstance(value, list) else str(value)


def _given(**fields: Any) -> dict[str, Any]:
    """The fields that have a value."""
    return {key: value for key, value in fields.items() if value}
