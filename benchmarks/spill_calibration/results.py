"""Measured peaks, kept as CSV, and how the planner's sizes compare with them."""

from __future__ import annotations

import csv
import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks.spill_calibration.grids import PATTERN_OF, Case
from benchmarks.spill_calibration.meter import Use
from kuberay_nb._core.quantities import MIB
from kuberay_nb._sizing.spill import DISK_THRESHOLD, plan_spill

RECORDED = Path(__file__).parent
Peaks = Mapping[Case, Use]


def write(file: Path, peaks: Peaks) -> None:
    with file.open("w", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow([*Case._fields, "peak_bytes", "of_which_fallback_bytes"])
        writer.writerows([*case, *peak] for case, peak in peaks.items())


def read(file: Path) -> dict[Case, Use]:
    _, *rows = csv.reader(file.read_text().splitlines())
    return {
        Case(int(nodes), int(store), workload, int(data), int(block), float(skew)): Use(
            int(peak), int(fallback)
        )
        for nodes, store, workload, data, block, skew, peak, fallback in rows
    }


def planned_bytes(case: Case) -> int:
    plan = plan_spill(
        case.data_mib * MIB,
        pattern=PATTERN_OF[case.workload],
        pods=case.nodes,
        object_store=case.store_mib * MIB,
        block=case.block_mib * MIB,
        skew=case.skew,
    )
    return plan.bytes_per_pod


def under_sized(peaks: Peaks) -> list[Case]:
    """The cases that would have passed Ray's 95% line on a disk of the planned size."""
    return [c for c, peak in peaks.items() if peak.total_bytes > DISK_THRESHOLD * planned_bytes(c)]


def over_sizes(peaks: Peaks) -> list[float]:
    """Planned size over peak, for each case that spilled."""
    return [planned_bytes(c) / peak.total_bytes for c, peak in peaks.items() if peak.total_bytes]


def meets_target(peaks: Peaks) -> bool:
    return not under_sized(peaks) and statistics.median(over_sizes(peaks)) < 2


def describe(case: Case, peak: Use) -> str:
    planned = planned_bytes(case)
    ratio = f"{planned / peak.total_bytes:.2f}×" if peak.total_bytes else "no spill"
    return (
        f"{case.nodes} × {case.store_mib:3} MiB  {case.workload:17} {case.data_mib:4} MiB  "
        f"skew {case.skew:3.0%}  peak {peak.total_bytes / MIB:4.0f} "
        f"(fallback {peak.fallback_bytes / MIB:3.0f})  planned {planned / MIB:4.0f}  {ratio}"
    )


def summary(peaks: Peaks) -> str:
    ratios = over_sizes(peaks)
    return (
        f"{len(peaks)} runs, {len(under_sized(peaks))} under-sized. Planned over peak in the "
        f"{len(ratios)} that spilled: least {min(ratios):.2f}, "
        f"median {statistics.median(ratios):.2f}, most {max(ratios):.2f}."
    )
