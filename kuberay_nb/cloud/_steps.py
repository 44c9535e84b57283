"""The things that a plan makes, as bodies for Google's Python clients and as gcloud lines."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, ClassVar, Literal

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node, Taint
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

_ADD_ONS = {"ray-operator": "ray_operator_config", "bucket-mounts": "gcs_fuse_csi_driver_config"}

_ADD_ON_FLAGS = {"ray-operator": "RayOperator", "bucket-mounts": "GcsFuseCsiDriver"}
# Naming any add-on turns the two default ones off, unless they are named too.
_DEFAULT_ADD_ONS = ("HttpLoadBalancing", "HorizontalPodAutoscaling")


def is_ours(found: Mapping[str, str]) -> bool:
    """Whether these labels mark something that kuberay-nb made."""
    return all(found.get(key) == value for key, value in OUR_LABEL.items())


def _labels(maker: str, key: str = MAKER_LABEL) -> dict[str, str]:
    return {**OUR_LABEL, key: maker} if maker else dict(OUR_LABEL)


def _pool_labels(pool: NodePool) -> dict[str, str]:
    """A pool's resource labels. They include its name, since it also inherits its cluster's."""
    return {**_labels(pool.maker), POOL_LABEL: pool.name}


def region_of(location: str) -> str:
    """`us-east5` for both `us-east5` and `us-east5-a`."""
    return re.sub(r"(?<=\d)-[a-z0-9]+$", "", location)


def workload_pool(project: str) -> str:
    """The project's Workload Identity pool."""
    # A domain-scoped project, example.com:name, is written name.example.com here.
    return f"{'.'.join(reversed(project.split(':')))}.svc.id.goog"


@dataclass(frozen=True, kw_only=True)
class PoolNodes:
    """What the nodes of a pool are like, whether it is planned or exists."""

    kind: ClassVar[str] = "node pool"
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
        """An hour of one of them."""
        rates = prices._at(self.zone, self.provisioning)
        return rates._node(self.machine_type, self.gpu, self.disk_type, self.disk_gib)

    def price_of(self, nodes: int | None, prices: Prices) -> float | None:
        """US dollars for an hour of so many. No nodes cost nothing, even if they have no price."""
        if not nodes:
            return None if nodes is None else 0.0
        return self.quote(prices).times(nodes).per_hour


@dataclass(frozen=True, kw_only=True)
class NodePool(PoolNodes):
    """A pool to make, in one zone. It autoscales from `min_nodes`, which is where it starts."""

    min_nodes: int
    max_nodes: int
    groups: tuple[str, ...] = ()
    """The design's groups that it is for."""
    maker: str = ""

    @property
    def is_slice(self) -> bool:
        """Whether it is one multi-host slice, which has all of its nodes or none."""
        return self.tpu is not None and self.tpu.hosts > 1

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
    def body(self) -> dict[str, Any]:
        """A `container_v1.NodePool`."""
        return {**self.settings, "max_pods_constraint": {"max_pods_per_node": self.max_pods}}

    @property
    def settings(self) -> dict[str, Any]:
        """The part of `body` that names of pools and plans are hashed from, so it must not grow."""
        body: dict[str, Any] = {
            "name": self.name,
            "locations": [self.zone],
            "initial_node_count": self.min_nodes,
            "config": self._config(),
            "management": {"auto_upgrade": True, "auto_repair": self.provisioning != "flex-start"},
        }
        if self.autoscales:
            body["autoscaling"] = {
                "enabled": True,
                "min_node_count": self.min_nodes,
                "max_node_count": self.max_nodes,
                "location_policy": "ANY",
            }
        if self.policy:
            body["placement_policy"] = {"policy_name": self.policy}
        elif self.tpu and self.is_slice:
            body["placement_policy"] = {"type_": "COMPACT", "tpu_topology": self.tpu.topology}
        return body

    def _config(self) -> dict[str, Any]:
        gpu = self.gpu and {
            "accelerator_type": self.gpu.type,
            "accelerator_count": self.gpu.count,
            "gpu_driver_installation_config": {"gpu_driver_version": "DEFAULT"},
        }
        affinity: dict[str, Any] = {}
        if self.provisioning == "flex-start":
            affinity = {"consume_reservation_type": "NO_RESERVATION"}
        elif self.reservation:
            named = {"key": _RESERVATION_KEY, "values": [self.reservation]}
            affinity = {"consume_reservation_type": "SPECIFIC_RESERVATION", **named}
        return _given(
            machine_type=self.machine_type,
            disk_type=self.disk_type,
            disk_size_gb=self.disk_gib,
            oauth_scopes=list(_NODE_SCOPES),
            resource_labels=_pool_labels(self),
            labels=dict(self.node_labels),
            taints=[{"key": t.key, "value": t.value, "effect": "NO_SCHEDULE"} for t in self.taints],
            workload_metadata_config=self.workload_identity and {"mode": "GKE_METADATA"},
            accelerators=gpu and [gpu],
            spot=self.provisioning == "spot",
            flex_start=self.provisioning == "flex-start",
            reservation_affinity=affinity,
        )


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

    @property
    def body(self) -> dict[str, Any]:
        """Its fields of a `container_v1.Cluster`."""
        return _given(
            network=self.name,
            subnetwork=self.subnetwork,
            ip_allocation_policy=_given(
                use_ip_aliases=True,
                cluster_secondary_range_name=self.pod_range,
                cluster_ipv4_cidr_block=self.pod_prefix and f"/{self.pod_prefix}",
            ),
            network_config=self.dataplane_v2 and {"datapath_provider": "ADVANCED_DATAPATH"},
        )

    @property
    def flags(self) -> list[str]:
        values = {
            "network": self.name,
            "subnetwork": self.subnetwork,
            "cluster-secondary-range-name": self.pod_range,
            "cluster-ipv4-cidr": self.pod_prefix and f"/{self.pod_prefix}",
        }
        flags = [f"--{name}={value}" for name, value in values.items() if value]
        return ["--enable-ip-alias", *flags, *["--enable-dataplane-v2"] * self.dataplane_v2]


@dataclass(frozen=True, kw_only=True)
class GkeCluster:
    """A Standard cluster with the Ray operator add-on and Workload Identity."""

    kind: ClassVar[str] = "GKE cluster"
    target: GkeName
    system_pool: NodePool
    """Made with the cluster, for GKE's own Pods."""
    bucket_mounts: bool = False
    network: Network = field(default_factory=Network)
    maker: str = ""

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def body(self) -> dict[str, Any]:
        """A `container_v1.Cluster`."""
        features = ["ray-operator", *["bucket-mounts"] * self.bucket_mounts]
        add_ons = ["gce_persistent_disk_csi_driver_config", *map(_ADD_ONS.__getitem__, features)]
        return {
            "name": self.name,
            "locations": [self.system_pool.zone],
            "node_pools": [self.system_pool.body],
            "resource_labels": _labels(self.maker, CLUSTER_MAKER_LABEL),
            "release_channel": {"channel": "REGULAR"},
            "addons_config": {name: {"enabled": True} for name in add_ons},
            "workload_identity_config": {"workload_pool": workload_pool(self.target.project)},
            **self.network.body,
        }


@dataclass(frozen=True, kw_only=True)
class ClusterFeature:
    """Something to turn on in an existing cluster. GKE takes one change in each update."""

    kind: ClassVar[str] = "cluster feature"
    target: GkeName
    name: Feature

    @property
    def body(self) -> dict[str, Any]:
        """A `container_v1.ClusterUpdate`."""
        if self.name == "workload-identity":
            config = {"workload_pool": workload_pool(self.target.project)}
            return {"desired_workload_identity_config": config}
        return {"desired_addons_config": {_ADD_ONS[self.name]: {"enabled": True}}}


@dataclass(frozen=True, kw_only=True)
class WorkloadPolicy:
    """Gives multi-host tpu7x and GB200 pools their topology. Pools of one topology share it."""

    kind: ClassVar[str] = "workload policy"
    name: str
    region: str
    topology: str
    target: GkeName
    maker: str = ""

    @property
    def description(self) -> str:
        """A policy has no labels, so this holds them."""
        return _pairs({**_labels(self.maker), "cluster": str(self.target)})

    @property
    def body(self) -> dict[str, Any]:
        """A `compute_v1.ResourcePolicy`."""
        return {
            "name": self.name,
            "description": self.description,
            "workload_policy": {"type_": "HIGH_THROUGHPUT", "accelerator_topology": self.topology},
        }


@dataclass(frozen=True, kw_only=True)
class SpillClass:
    """A storage class of Hyperdisk Balanced."""

    kind: ClassVar[str] = "storage class"
    name: str = HYPERDISK
    steers_pods: bool = False
    """Whether it keeps Pods off the nodes that cannot attach its disks. That takes GKE 1.34."""
    maker: str = ""

    @property
    def body(self) -> dict[str, Any]:
        """A Kubernetes manifest."""
        steering = {"use-allowed-disk-topology": "true"} if self.steers_pods else {}
        return {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": self.name, "labels": _labels(self.maker)},
            "provisioner": GKE_DISKS,
            "parameters": {"type": HYPERDISK, **steering},
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": True,
        }


Step = GkeCluster | ClusterFeature | WorkloadPolicy | NodePool | SpillClass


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
    found = {name for name, key in _ADD_ONS.items() if getattr(cluster.addons_config, key).enabled}
    has_identity = cluster.workload_identity_config.workload_pool
    return found | {"workload-identity"} if has_identity else found


def pool_of(step: Step) -> NodePool | None:
    """The nodes that a step makes, if any."""
    if isinstance(step, GkeCluster):
        return step.system_pool
    return step if isinstance(step, NodePool) else None


def made_by(step: Step, plan_id: str) -> Step:
    """The step, marking what it creates with a plan's ID."""
    return step if isinstance(step, ClusterFeature) else replace(step, maker=plan_id)


def gcloud_lines(step: Step, target: GkeName) -> list[str]:
    """The shell commands that carry out a step."""
    project = f"--project={target.project}"
    where = [project, f"--location={target.location}"]
    if isinstance(step, GkeCluster):
        words = ["container", "clusters", "create", step.name, *where, *_cluster(step)]
    elif isinstance(step, ClusterFeature):
        words = ["container", "clusters", "update", target.name, *where, _feature(step)]
    elif isinstance(step, NodePool):
        words = ["container", "node-pools", "create", step.name, *where]
        words += [f"--cluster={target.name}", *_nodes(step), *_pool(step)]
    elif isinstance(step, WorkloadPolicy):
        words = ["compute", "resource-policies", "create", "workload-policy", step.name, project]
        words += [f"--region={step.region}", "--type=HIGH_THROUGHPUT"]
        words += [f"--accelerator-topology={step.topology}", f"--description={step.description}"]
    else:
        login = ["gcloud", "container", "clusters", "get-credentials", target.name, *where]
        context = f"--context={target.context}"
        pipe = (["echo", json.dumps(step.body)], ["kubectl", context, "create", "-f", "-"])
        return [shlex.join(login), " | ".join(map(shlex.join, pipe))]
    return [shlex.join(["gcloud", *words])]


def _cluster(cluster: GkeCluster) -> Iterator[str]:
    yield from _nodes(cluster.system_pool)
    add_ons = [*_DEFAULT_ADD_ONS, "GcePersistentDiskCsiDriver", _ADD_ON_FLAGS["ray-operator"]]
    add_ons += [_ADD_ON_FLAGS["bucket-mounts"]] * cluster.bucket_mounts
    yield f"--addons={','.join(add_ons)}"
    yield f"--workload-pool={workload_pool(cluster.target.project)}"
    yield from ("--release-channel=regular", *cluster.network.flags)
    yield f"--labels={_pairs(_labels(cluster.maker, CLUSTER_MAKER_LABEL))}"
    yield f"--node-labels={POOL_LABEL}={SYSTEM_POOL}"


def _feature(feature: ClusterFeature) -> str:
    if feature.name == "workload-identity":
        return f"--workload-pool={workload_pool(feature.target.project)}"
    return f"--update-addons={_ADD_ON_FLAGS[feature.name]}=ENABLED"


def _nodes(pool: NodePool) -> Iterator[str]:
    yield from (f"--node-locations={pool.zone}", f"--machine-type={pool.machine_type}")
    yield from (f"--disk-type={pool.disk_type}", f"--disk-size={pool.disk_gib}")
    yield f"--num-nodes={pool.min_nodes}"


def _pool(pool: NodePool) -> Iterator[str]:
    yield f"--max-pods-per-node={pool.max_pods}"
    if pool.autoscales:
        yield from ("--enable-autoscaling", "--location-policy=ANY")
        yield from (f"--min-nodes={pool.min_nodes}", f"--max-nodes={pool.max_nodes}")
    if pool.policy:
        yield f"--placement-policy={pool.policy}"
    elif pool.tpu and pool.is_slice:
        yield from ("--placement-type=COMPACT", f"--tpu-topology={pool.tpu.topology}")
    if gpu := pool.gpu:
        yield f"--accelerator=type={gpu.type},count={gpu.count},gpu-driver-version=default"
    if pool.provisioning == "spot":
        yield "--spot"
    elif pool.provisioning == "flex-start":
        yield from ("--flex-start", "--reservation-affinity=none", "--no-enable-autorepair")
    elif pool.reservation:
        yield from ("--reservation-affinity=specific", f"--reservation={pool.reservation}")
    if pool.workload_identity:
        yield "--workload-metadata=GKE_METADATA"
    if pool.node_labels:
        yield f"--node-labels={_pairs(pool.node_labels)}"
    if pool.taints:
        yield f"--node-taints={','.join(map(str, pool.taints))}"
    yield f"--labels={_pairs(_pool_labels(pool))}"


def _pairs(mapping: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in mapping.items())


def _given(**fields: Any) -> dict[str, Any]:
    """The fields that have a value."""
    return {key: value for key, value in fields.items() if value}
