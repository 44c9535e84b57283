"""What Google refuses, from its documentation of October 2026 and not from the product's catalog.

The requests are JSON, as the REST API gets them.
"""

import re

from tests.cloud.google_server import PROJECT, Refusal

FLEX_START_ZONES = {
    "tpu7x": ["us-central1-c"],
    "ct6e": ["asia-northeast1-b", "us-east5-a", "us-east5-b"],
    "ct5lp": ["us-west4-a"],
    "ct5p": ["us-east5-a"],
}
_NO_PERSISTENT_DISK = r"(n4|n4d|n4a|c4|c4a|c4d|h4d|g4|a4|a4x|a3-ultragpu|ct6e|tpu7x)-"
_NO_HYPERDISK = r"(e2|n1|g2|ct3|ct3p|ct4p|ct5lp|ct5p)-"
_NOT_ON_DEMAND = r"a3-ultragpu-|a4-|a4x-|a3-highgpu-[124]g"
_RESERVATION = (
    r"(projects/[^/]+/reservations/)?[^/]+(/reservationBlocks/[^/]+(/reservationSubBlocks/[^/]+)?)?"
)


def attaches(machine, disk_type):
    barred = _NO_HYPERDISK if disk_type == "hyperdisk-balanced" else _NO_PERSISTENT_DISK
    is_balanced_only = re.match(r"(ct4p|ct5lp|ct5p)-", machine)
    return disk_type == "pd-balanced" if is_balanced_only else not re.match(barred, machine)


def check_pool(pool):
    config, zone = pool["config"], pool["locations"][0]
    machine, gpus = config["machineType"], config.get("accelerators", [])
    family, is_flex, is_spot = machine.split("-")[0], config.get("flexStart"), config.get("spot")
    reservations = config.get("reservationAffinity", {}).get("values", [])
    max_pods = int(pool.get("maxPodsConstraint", {}).get("maxPodsPerNode", 110))
    refusals = {
        f"Flex-start is not supported for {machine} in {zone}.": is_flex
        and not (gpus or family == "h4d" or zone in FLEX_START_ZONES.get(family, ())),
        f"{machine} needs a reservation, Spot or flex-start.": re.match(_NOT_ON_DEMAND, machine)
        and not (is_flex or is_spot or reservations),
        f"Spot is not supported for {machine}.": is_spot and family in ("ct3", "ct3p", "a4x"),
        "The accelerator type nvidia-tesla-p100 was not found.": any(
            gpu["acceleratorType"] == "nvidia-tesla-p100" for gpu in gpus
        ),
        f"{config['diskType']} cannot be used by {machine}.": not attaches(
            machine, config["diskType"]
        ),
        f"Machine type {machine} does not exist in zone {zone}.": (family, zone)
        == ("e2", "us-central2-b"),
        "Invalid reservation.": not all(re.fullmatch(_RESERVATION, name) for name in reservations),
        "Maximum Pods per node must be from 8 to 256.": not 8 <= max_pods <= 256,
    }
    for message, applies in refusals.items():
        if applies:
            raise Refusal(400, message)


def check_network(cluster):
    ranges = cluster.get("ipAllocationPolicy", {})
    host = re.match(r"projects/([^/]+)/", cluster.get("network", ""))
    if host and host[1] != PROJECT and not ranges.get("clusterSecondaryRangeName"):
        raise Refusal(400, "A Shared VPC cluster must name a secondary range for Pods.")
    if ranges.get("clusterSecondaryRangeName") and ranges.get("clusterIpv4CidrBlock"):
        raise Refusal(400, "Give either a secondary range or a CIDR block.")


def lack_of_room(cluster, sizes):
    """The late failure of a cluster whose pools have these sizes, as (pool, nodes), if any."""
    blocks = {8: 28, 16: 27, 32: 26, 64: 25, 128: 24, 256: 23}  # by the most Pods on a node
    used = 0
    for pool, nodes in sizes:
        pods = int(pool.get("maxPodsConstraint", {}).get("maxPodsPerNode", 110))
        used += nodes * 2 ** (32 - next(size for most, size in blocks.items() if pods <= most))
    block = cluster.get("ipAllocationPolicy", {}).get("clusterIpv4CidrBlock", "/14")
    if used > 2 ** (32 - int(block.split("/")[1])):
        return 8, "UNKNOWN", "[IP_SPACE_EXHAUSTED]: IP space of 'gke-pods' is exhausted."
    is_regional = cluster["location"].count("-") == 1
    is_large = is_regional and "datapathProvider" in cluster.get("networkConfig", {})
    if sum(nodes for _, nodes in sizes) > (5000 if is_large else 1000):
        return 8, "UNKNOWN", "The cluster would exceed its limit of nodes."
    return None
