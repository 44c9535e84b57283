"""A GKE cluster's network, and how many nodes it has addresses for.

The limits are those of GKE's "Plan for large GKE clusters" and "Configure maximum Pods per node".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._steps import Network, NodePool, region_of

MOST_NODES_IN_ANY_CLUSTER = 1000
"""More take a regional cluster with Dataplane V2."""
_MOST_NODES_UNASKED = 5000
_MOST_NODES_IN_AUTO_SUBNET = 4092  # a /20
_DEFAULT_POD_PREFIX = 14
_UPGRADE_ADDRESSES = 256  # an upgrade adds a node before it removes one


def nodes_of(pools: Sequence[NodePool]) -> int:
    return sum(pool.max_nodes for pool in pools)


def _check_shared_vpc(network: Network, target: GkeName) -> None:
    """Raise `InvalidSpec` unless the network's paths agree, and say all that a Shared VPC needs."""
    host, subnet_host = (
        path.split("/")[1] if path and "/" in path else target.project
        for path in (network.name, network.subnetwork)
    )
    region = region_of(target.location)
    if "/" in (subnet := network.subnetwork or "") and subnet.split("/")[3] != region:
        raise InvalidSpec(f"subnetwork must be in {region}, as the cluster is, not {subnet}.")
    if host != subnet_host or (host != target.project and not network.pod_range):
        raise InvalidSpec(
            "A Shared VPC takes network='projects/HOST/global/networks/NAME', subnetwork="
            f"'projects/HOST/regions/{region}/subnetworks/NAME' and pod_range=, the name of that "
            "subnetwork's secondary range for Pods. GKE cannot make a range in the host project."
        )
    if network.pod_range and not network.subnetwork:
        raise InvalidSpec("pod_range names a secondary range of a subnetwork. Pass subnetwork=.")


def network_for(pools: Sequence[NodePool], network: Network, target: GkeName) -> Network:
    """The network of a new cluster that holds these pools at full size. It cannot grow later."""
    _check_shared_vpc(network, target)
    nodes, region = nodes_of(pools), region_of(target.location)
    if nodes > _MOST_NODES_UNASKED:
        raise InvalidSpec(
            f"This plan has {nodes:,} nodes, and Google must approve a cluster of more than "
            f"{_MOST_NODES_UNASKED:,}. Lower max_replicas, or have that cluster made and connect "
            "to it. In Python, then pass k8s=."
        )
    if nodes > _MOST_NODES_IN_AUTO_SUBNET and not network.subnetwork:
        raise InvalidSpec(
            f"This plan has {nodes:,} nodes, and a default subnetwork has addresses for "
            f"{_MOST_NODES_IN_AUTO_SUBNET:,}. Use a subnetwork with a /19, or lower max_replicas. "
            "In Python, pass subnetwork=."
        )
    if nodes > MOST_NODES_IN_ANY_CLUSTER and target.location != region:
        raise InvalidSpec(
            f"This plan has {nodes:,} nodes, and a zonal cluster holds "
            f"{MOST_NODES_IN_ANY_CLUSTER:,}. Use a region as the location. In Python, pass "
            f"location={region!r}."
        )
    prefix = 32 - (_pod_addresses(pools) + _UPGRADE_ADDRESSES - 1).bit_length()
    return replace(
        network,
        pod_prefix=prefix if prefix < _DEFAULT_POD_PREFIX and not network.pod_range else None,
        dataplane_v2=nodes > MOST_NODES_IN_ANY_CLUSTER,
    )


@dataclass(frozen=True)
class Headroom:
    """How many more nodes and Pod addresses an existing cluster can take, as far as GKE tells."""

    nodes: float = math.inf
    pod_addresses: float = math.inf

    @classmethod
    def of(cls, cluster: Any) -> Headroom:
        """Read it from a `container_v1.Cluster`."""
        policy, nodes, addresses = cluster.ip_allocation_policy, math.inf, math.inf
        dataplane = getattr(cluster.network_config.datapath_provider, "name", "")
        if region_of(cluster.location) != cluster.location or dataplane != "ADVANCED_DATAPATH":
            nodes = max(0, MOST_NODES_IN_ANY_CLUSTER - cluster.current_node_count)
        # Older clients lack these fields. GKE does not say how large such further ranges are.
        has_more = policy.additional_pod_ranges_config.pod_range_names or any(
            getattr(policy, name, None)
            for name in ("additional_ip_ranges_configs", "auto_ipam_config")
        )
        if (prefix := policy.cluster_ipv4_cidr_block.partition("/")[2]) and not has_more:
            addresses = round(
                2 ** (32 - int(prefix)) * (1 - policy.default_pod_ipv4_range_utilization)
            )
        return cls(nodes, addresses)

    def require(self, pools: Sequence[NodePool]) -> None:
        """Raise `InvalidSpec` if these new pools could never reach their full size."""
        if (nodes := nodes_of(pools)) > self.nodes:
            raise InvalidSpec(
                f"The new pools have {nodes:,} nodes, and this cluster can take {self.nodes:,} "
                f"more: beyond {MOST_NODES_IN_ANY_CLUSTER:,} it must be regional, with Dataplane "
                "V2. Lower max_replicas, or plan a new cluster under another name."
            )
        if (needed := _pod_addresses(pools)) > self.pod_addresses:
            raise InvalidSpec(
                f"The new pools take {needed:,} Pod addresses, and the cluster's range has "
                f"{self.pod_addresses:,} left. Lower max_replicas, or add a range with `gcloud "
                "container clusters update --additional-pod-ipv4-ranges`."
            )


def _pod_addresses(pools: Sequence[NodePool]) -> int:
    """A node takes a block of at least twice as many addresses as it may have Pods."""
    return sum(pool.max_nodes * 2 ** (2 * pool.max_pods - 1).bit_length() for pool in pools)
