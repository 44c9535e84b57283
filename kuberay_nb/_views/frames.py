"""Every DataFrame. A missing reading is NA, and the column `missing` says why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Capacity, Node
from kuberay_nb._core.columns import TIME, Columns, columns_of, frame_of
from kuberay_nb._core.records import Pod, State
from kuberay_nb._doctor.placement.place import Placement
from kuberay_nb._monitor.listing import Listed
from kuberay_nb._monitor.queues import QueueRow
from kuberay_nb._ray.jobs import Submitted
from kuberay_nb._ray.serve import Replica, RequestResult
from kuberay_nb._sizing.usage import Hardware, by_hardware, state_of, usage_of
from kuberay_nb._spec.service_status import Deployment
from kuberay_nb._views import reasons

_POD = {
    "status": "string",
    "ready": "bool",
    "restarts": "int64",
    "node": "string",
    "ip": "string",
    "chips": "int64",
    "created": TIME,
    "message": "string",
    "note": "string",
}
_CLUSTER = {
    "ready_pods": "Int64",
    "wanted_pods": "int64",
    "ray_version": "string",
    "part_of": "string",
    "message": "string",
}
_JOB_OR_SERVICE = {"cluster": "string", "message": "string"}
_QUEUE = {
    **dict.fromkeys(["queue", "status", "flavor", "resource", "unit"], "string"),
    **dict.fromkeys(["quota", "used", "free", "most"], "Float64"),
    "waiting": "Int64",
    **dict.fromkeys(["in_line", "cluster_queue", "cohort", "message", "missing"], "string"),
}
_EVENT = {"time": TIME, "type": "string", "reason": "string", "message": "string", "count": "int64"}
_SPILL = {
    "store_used_bytes": "Int64",
    "store_capacity_bytes": "Int64",
    "spilled_total_bytes": "Int64",
    "restored_total_bytes": "Int64",
    "spilled_live_bytes": "Int64",
    "volume_used_bytes": "Int64",
    "volume_used_is_lower_bound": "boolean",
}
_CHIP = {
    "tensorcore_pct": "Float64",
    "duty_cycle_pct": "Float64",
    "hbm_bandwidth_pct": "Float64",
    "hbm_used_bytes": "Int64",
    "hbm_total_bytes": "Int64",
    "source": "string",
    "time": TIME,
}

_CAPACITY = {
    **dict.fromkeys(["pool", "accelerator", "machine_type"], "string"),
    **dict.fromkeys(["nodes", "nodes_cordoned", "nodes_down", "nodes_planned"], "Int64"),
    **dict.fromkeys(["devices", "devices_used", "devices_free"], "Int64"),
    **dict.fromkeys(["cpus", "cpus_used", "cpus_free"], "Float64"),
    **dict.fromkeys(["memory_bytes", "memory_used_bytes", "memory_free_bytes"], "Int64"),
    "used_by": "object",
    "missing": "string",
}

_READINGS = {
    "store_used_bytes": "Int64",
    "spilled_total_bytes": "Int64",
    "restored_total_bytes": "Int64",
    "spill_bytes_per_second": "Float64",
    "restore_bytes_per_second": "Float64",
    "volume_used_bytes": "Int64",
    "volume_used_is_lower_bound": "bool",
    "tensorcore_pct": "Float64",
    "chip_tensorcore_pct": "object",
    "hbm_used_bytes": "Int64",
    "simulated": "bool",
    "after_gap": "bool",
    "cpus_used": "Float64",
    "memory_used_bytes": "Int64",
    "gpu_pct": "Float64",
}

_SUBMISSION = {
    **dict.fromkeys(["id", "status", "command", "group"], "string"),
    "hosts": "Int64",
    "started": TIME,
    "ended": TIME,
    **dict.fromkeys(["message", "owner", "notebook"], "string"),
}

_APPLICATIONS = dict.fromkeys(
    ("application", "status", "deployment", "deployment_status", "message", "cluster", "role"),
    "string",
)
_REPLICAS = {
    **dict.fromkeys(("application", "deployment", "replica", "state", "pod"), "string"),
    "batches": "Int64",
    "mean_batch_size": "Float64",
    "message": "string",
    "cluster": "string",
}
_REQUESTS = {
    "label": "string",
    "status": "Int64",
    "latency_seconds": "Float64",
    "error": "string",
    "reply": "object",
    "start_seconds": "Float64",
    "pod": "string",
}


def pods_frame(state: State) -> pd.DataFrame:
    return frame_of({**_positions(state.pods), **columns_of(state.pods, _POD)})


def events_frame(state: State) -> pd.DataFrame:
    events = state.events
    by_name = {pod.name: pod for pod in state.pods}
    names = [event.name if event.kind == "Pod" else None for event in events]
    return frame_of(
        {
            **columns_of(events, _EVENT),
            "object": ([f"{event.kind}/{event.name}" for event in events], "string"),
            **_positions([by_name.get(name or "") for name in names]),
            "pod": (names, "string"),
        }
    )


def spill_frame(state: State) -> pd.DataFrame:
    readings = [state.spill.get(pod.name) for pod in state.pods]
    return frame_of(
        {
            **_positions(state.pods),
            **columns_of(readings, _SPILL),
            **columns_of(state.pods, {"volume_capacity_bytes": "Int64"}),
            **columns_of(readings, {"time": TIME}),
            "missing": ([reasons.of_spill(state, pod) for pod in state.pods], "string"),
        }
    )


def usage_frame(state: State) -> pd.DataFrame:
    pods = state.pods
    readings = [state.usage.get(pod.name) for pod in pods]
    gpu = {
        "gpu_pct": "Float64",
        "gpu_memory_used_bytes": "Int64",
        "gpu_memory_total_bytes": "Int64",
    }
    return frame_of(
        {
            **_positions(pods),
            **columns_of(readings, {"cpus_used": "Float64"}),
            **columns_of(pods, {"cpu_limit": "Float64"}),
            **columns_of(readings, {"memory_used_bytes": "Int64"}),
            **columns_of(pods, {"memory_limit_bytes": "Int64", "gpus": "int64"}),
            **columns_of(readings, {**gpu, "cpus_used_is_lower_bound": "boolean", "time": TIME}),
            "missing": ([reasons.of_usage(state, pod) for pod in pods], "string"),
        }
    )


def tpu_frame(state: State) -> pd.DataFrame:
    chips = [(pod, chip) for pod in state.pods for chip in range(pod.chips)]
    known = {
        (name, reading.chip): reading for name, host in state.chips.items() for reading in host
    }
    readings = [known.get((pod.name, chip)) for pod, chip in chips]
    why = [
        reasons.of_chip(state, pod, read) for (pod, _), read in zip(chips, readings, strict=True)
    ]
    return frame_of(
        {
            **_positions([pod for pod, _ in chips]),
            "chip": ([chip for _, chip in chips], "int64"),
            **columns_of(readings, _CHIP),
            "missing": (why, "string"),
        }
    )


def clusters_frame(clusters: Sequence[Listed]) -> pd.DataFrame:
    return _listing_frame(clusters, _CLUSTER)


def workloads_frame(jobs_or_services: Sequence[Listed]) -> pd.DataFrame:
    return _listing_frame(jobs_or_services, _JOB_OR_SERVICE)


def queues_frame(rows: Sequence[QueueRow]) -> pd.DataFrame:
    return frame_of(columns_of(rows, _QUEUE))


def placement_frame(placement: Placement) -> pd.DataFrame:
    options = placement.options
    return frame_of(
        {
            **columns_of(options, {"group": "string", "pool": "string"}),
            "candidate": ([option.reason is None for option in options], "bool"),
            **columns_of(options, {"room": "int64", "pods": "int64", "reason": "string"}),
        }
    )


def capacity_frame(capacity: Capacity) -> pd.DataFrame:
    rows = []
    for pool, nodes in capacity.pools.items():
        # Nodes that are in no pool can differ, and chips do not add up with GPUs.
        for hardware, alike in by_hardware(nodes).items():
            rows.append({"pool": pool, **_capacity_row(hardware, alike, capacity)})
    if capacity.unread_nodes and not rows:
        rows.append({"missing": capacity.unread_nodes})
    return frame_of(
        {name: ([row.get(name) for row in rows], dtype) for name, dtype in _CAPACITY.items()}
    )


def history_frame(state: State) -> pd.DataFrame:
    """A row for each sample. A Pod that has gone keeps its rows, with no group, slice or host."""
    rows = [(name, sample) for name, samples in state.history.items() for sample in samples]
    rows.sort(key=lambda row: row[1].time)
    by_name = {pod.name: pod for pod in state.pods}
    pods = [by_name.get(name) for name, _ in rows]
    samples = [sample for _, sample in rows]
    return frame_of(
        {
            **columns_of(samples, {"time": TIME}),
            "pod": ([name for name, _ in rows], "string"),
            **columns_of(pods, {"group": "string", "slice": "Int64", "host": "Int64"}),
            **columns_of(samples, _READINGS),
            "missing": (list(map(reasons.of_sample, pods, samples)), "string"),
        }
    )


def submissions_frame(jobs: Sequence[Submitted]) -> pd.DataFrame:
    return frame_of(columns_of(jobs, _SUBMISSION))


def applications_frame(deployments: Sequence[Deployment]) -> pd.DataFrame:
    return frame_of(columns_of(deployments, _APPLICATIONS))


def replicas_frame(replicas: Sequence[Replica]) -> pd.DataFrame:
    return frame_of(columns_of(replicas, _REPLICAS))


def requests_frame(outcomes: Sequence[RequestResult]) -> pd.DataFrame:
    ordered = sorted(outcomes, key=lambda outcome: outcome.number)
    return frame_of(columns_of(ordered, _REQUESTS))


def _listing_frame(listed: Sequence[Listed], own: Mapping[str, str]) -> pd.DataFrame:
    first = {"name": "string", "status": "string", "owner": "string"}
    size = {"chips": "int64", "price_per_hour": "Float64"}
    frame = frame_of(
        columns_of(listed, {**first, **size, **own, "position": "Int64", "created": TIME})
    )
    frame.insert(len(first), "age", pd.Timestamp.now(tz="UTC").floor("s") - frame["created"])
    return frame


def _positions(pods: Sequence[Pod | None]) -> Columns:
    columns = columns_of(pods, {"name": "string", "group": "string"})
    numbers = columns_of(pods, {"slice": "Int64", "host": "Int64"})
    return {"pod": columns["name"], "group": columns["group"], **numbers}


def _capacity_row(
    hardware: Hardware, nodes: Sequence[Node], capacity: Capacity
) -> dict[str, object]:
    states = Counter(state_of(node, capacity) for node in nodes)
    machines = sorted({node.labels.get(labels.MACHINE_TYPE, "") for node in nodes} - {""})
    row: dict[str, object] = {
        "accelerator": hardware.accelerator,
        "machine_type": ", ".join(machines) or None,
        "nodes": len(nodes),
        **{f"nodes_{state}": states[state] for state in ("cordoned", "down", "planned")},
    }
    for resource, pattern, number in (
        (hardware.resource if hardware.accelerator else "", "devices{}", int),
        ("cpu", "cpus{}", float),
        ("memory", "memory{}_bytes", int),
    ):
        usage = usage_of(nodes, resource, capacity)
        row[pattern.format("")] = number(usage.total)
        if usage.is_known:
            row[pattern.format("_used")] = number(usage.used)
            row[pattern.format("_free")] = number(usage.free)
        if resource == hardware.resource:
            row["used_by"] = tuple(owner for owner, _ in usage.owners.most_common())
    row["missing"] = capacity.unread_nodes if usage.is_known else capacity.unread_pods
    return row
