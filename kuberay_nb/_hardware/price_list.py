"""Google's list prices, in US dollars. None has been compared with a bill."""

from __future__ import annotations

import csv
import functools
from pathlib import Path
from typing import NamedTuple

DATE = "October 2026"
HOME = "us-central1"
"""The region of every price here that names none."""


class ChipPrices(NamedTuple):
    """A chip and hour, with its host."""

    regions: dict[str, tuple[float, float, float]]
    """On demand, and committed for one and for three years. The first stands in for the rest."""
    flex_start: float | None = None
    """The same in every region."""


# Source: cloud.google.com/tpu/pricing.
_V5E, _V5P, _V6E = (1.20, 0.84, 0.54), (4.20, 2.94, 1.89), (2.70, 1.89, 1.22)
TPUS = {
    "v3": ChipPrices({"europe-west4": (2.00, 1.26, 0.90)}),
    "v4": ChipPrices({"us-central2": (3.22, 2.0286, 1.449)}),
    "v5e": ChipPrices(
        {
            **dict.fromkeys(("us-central1", "us-east5", "us-west1", "us-west4"), _V5E),
            **dict.fromkeys(("europe-west4", "asia-southeast1"), (1.56, 1.092, 0.702)),
            "us-south1": (1.416, 0.9912, 0.6372),
            "europe-west1": (1.32132, 0.924924, 0.594594),
        },
        flex_start=0.60,
    ),
    "v5p": ChipPrices({"us-east5": _V5P, "us-east1": _V5P}, flex_start=2.10),
    "v6e": ChipPrices(
        {
            **dict.fromkeys(("us-east5", "us-east1"), _V6E),
            "europe-west4": (2.97, 2.08, 1.34),
            "asia-northeast1": (3.24, 2.27, 1.46),
        },
        flex_start=1.35,
    ),
    "tpu7x": ChipPrices(
        {"us-central1": (12.00, 8.40, 5.40), "europe-west2": (13.20, 9.24, 5.94)}, flex_start=6.00
    ),
}
TPU_MACHINES = {"ct3-hightpu-4t": ChipPrices({"europe-west4": (2.20, 1.386, 0.99)})}
"""Hosts with a price of their own: a v3 device costs more than a part of a v3 Pod."""

# A vCPU and hour, and a GiB and hour. Source: the Cloud Billing catalog of July 2026, as
# Cyclenerd/google-cloud-pricing-cost-calculator has it. E2 is GKE's default.
FAMILIES = {
    "e2": (0.021811, 0.002923),
    **dict.fromkeys(("n1", "n2", "a2"), (0.031611, 0.004237)),
    **dict.fromkeys(("n2d", "t2d"), (0.027502, 0.003686)),
    "n4": (0.03119, 0.00354),
    "n4d": (0.02911, 0.00331),
    "c2": (0.033982, 0.004555),
    **dict.fromkeys(("c2d", "c3d"), (0.029563, 0.003959)),
    **dict.fromkeys(("c3", "c4"), (0.03465, 0.003938)),
    "c4a": (0.03086, 0.00351),
    "c4d": (0.032703, 0.003753),
    "t2a": (0.0249, 0.0034),
    "g2": (0.024988, 0.0029275),
}


class GpuMachinePrices(NamedTuple):
    """An hour of one machine, with its GPUs and local SSDs. Its other sizes follow from it."""

    machine_type: str
    on_demand: float | None
    flex_start: float | None = None
    calendar: float | None = None
    """For those that are reserved only by calendar or with a commitment."""


# Source: cloud.google.com/products/compute/pricing/accelerator-optimized.
GPU_MACHINES = {
    "nvidia-l4": GpuMachinePrices("g2-standard-4", 0.706832),
    "nvidia-tesla-a100": GpuMachinePrices("a2-highgpu-1g", 3.673385, 2.00),
    "nvidia-a100-80gb": GpuMachinePrices("a2-ultragpu-1g", 5.068798, 2.40),
    "nvidia-h100-80gb": GpuMachinePrices("a3-highgpu-8g", 88.49, 38.32),
    "nvidia-h100-mega-80gb": GpuMachinePrices("a3-megagpu-8g", 93.400713, 40.32),
    "nvidia-h200-141gb": GpuMachinePrices("a3-ultragpu-8g", 84.806908, 42.40, 59.36),
    "nvidia-b200": GpuMachinePrices("a4-highgpu-8g", None, 64.44, 90.22),
}
# A GPU and hour, on an N1 machine. Source: the same page.
ATTACHED_GPUS = {"nvidia-tesla-t4": 0.35, "nvidia-tesla-p4": 0.60, "nvidia-tesla-v100": 2.48}

# A GiB and month. Source: cloud.google.com/compute/disks-image-pricing.
DISKS = {"pd-standard": 0.04, "pd-balanced": 0.10, "pd-ssd": 0.17, "hyperdisk-balanced": 0.08}
# A month of each IOPS and each MiB/s beyond a Hyperdisk's free 3,000 and 140.
PER_IOPS, PER_MIBPS = 0.005, 0.04


def factor(region: str | None, what: str) -> float | None:
    """How many times its price at home a family, a GPU's machine or a `disk` costs in a region."""
    return 1 if region in (None, HOME) else _factors().get((region, what))


@functools.cache
def _factors() -> dict[tuple[str | None, str], float]:
    # Source: as for FAMILIES. `disk` is pd-balanced's, which stands for every type.
    rows = csv.DictReader(Path(__file__).with_name("price_factors.csv").read_text().splitlines())
    return {
        (row["region"], what): float(times)
        for row in rows
        for what, times in row.items()
        if times and what != "region"
    }
