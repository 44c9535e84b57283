"""Decode Ray's node summary and `/metrics`, and tell when a node's agent has gone stale."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import structs

from kuberay_nb._core.errors import Unreachable
from kuberay_nb._core.quantities import MIB
from kuberay_nb._core.records import ChipReading, Pod, SpillReading, UsageReading
from kuberay_nb._ray.client import RayApi

# From its cache, Ray would give the answer that was true at the request before, however old.
SUMMARY_PATH = "/nodes?view=summary&nocache=1"

# A filesystem is a little smaller than the disk it is made on.
_SMALLEST_FILESYSTEM_SHARE = 0.93
# Python writes these, though JSON has no such values. One gauge must not hide every node.
_NOT_A_NUMBER = re.compile(rb"(?<=[ :,\[])(NaN|-?Infinity)(?=[,}\]])")

# An agent reports every 5 seconds, and a node's first TPU readings take a few such cycles.
FROZEN_SECONDS = 30.0
GRACE_SECONDS = 20.0

_NO_REPORT = "Ray's agent in the Pod has not reported yet, or has stopped."
WHOLE_MACHINE = (
    "Ray measures the Pod's whole machine, as it does in a privileged container, so CPU and "
    "memory are left out."
)
_UNDER_ONE_CPU = "Ray does not measure CPU use under a limit of less than one CPU."
_NO_GPUS = "Ray cannot read the Pod's GPUs: it needs NVIDIA's NVML library in the container."
_NO_GPU_USE = "NVIDIA's driver does not give these GPUs' use, as with a MIG partition."


class SpillMetrics(msgspec.Struct, frozen=True):
    """What one Pod's `/metrics` says of its object store and spilling."""

    store_used_bytes: int | None
    store_capacity_bytes: int | None
    spilled_total_bytes: int | None
    restored_total_bytes: int | None
    spilled_live_bytes: int | None

    def fill(self, reading: SpillReading) -> SpillReading:
        """The reading, with what it lacks taken from this scrape."""
        lacking = [name for name in self.__struct_fields__ if getattr(reading, name) is None]
        # A scrape can be ahead of the summary, and the live bytes would then exceed the total.
        if (self.spilled_total_bytes or 0) > (reading.spilled_total_bytes or 0):
            lacking.append("spilled_total_bytes")
        return structs.replace(reading, **{name: getattr(self, name) for name in lacking})


def read_spill_metrics(scrape: bytes) -> SpillMetrics:
    text = b"\n" + scrape
    used = _total(text, b"ray_object_store_used_memory")
    free = _total(text, b"ray_object_store_available_memory")
    fallback = _total(text, b"ray_object_store_fallback_memory") or 0
    restored = _total(text, b"ray_spill_manager_objects_bytes", b'State="Restored"')
    restored_objects = _total(text, b"ray_spill_manager_request_total", b'Type="Restored"')
    return SpillMetrics(
        store_used_bytes=used,
        # The two add up to the capacity only while nothing has fallen back to disk.
        store_capacity_bytes=None if used is None or free is None or fallback else used + free,
        spilled_total_bytes=_total(text, b"ray_spill_manager_objects_bytes", b'State="Spilled"'),
        # Old versions of Ray put the number of objects in the series of bytes.
        restored_total_bytes=None if restored and restored == restored_objects else restored,
        spilled_live_bytes=_total(text, b"ray_object_store_memory", b'Location="SPILLED"'),
    )


def _total(text: bytes, name: bytes, label: bytes = b"") -> int | None:
    values = [value for labels, value in samples(text, name) if label in labels]
    return int(sum(values)) if values else None


def samples(text: bytes, name: bytes) -> Iterator[tuple[bytes, float]]:
    """The labels and value of each line of one series. `text` must begin with a line break."""
    prefix = b"\n" + name + b"{"
    start = text.find(prefix)
    # A last line with no end was cut short, and so may its number be.
    while start >= 0 and (end := text.find(b"\n", start + 1)) >= 0:
        labels, _, rest = text[start:end].rpartition(b"}")
        try:
            value = float(rest.split()[0])
        except (IndexError, ValueError):
            value = math.nan
        if math.isfinite(value):
            yield labels, value
        start = text.find(prefix, end)


class _Camel(msgspec.Struct, rename="camel", gc=False):
    pass


class _Store(_Camel):
    """Ray leaves out fields that are zero."""

    object_store_bytes_used: int = 0
    object_store_bytes_avail: int = 0
    spilled_bytes_total: int = 0
    restored_bytes_total: int = 0
    spill_time_total_s: float = 0
    restore_time_total_s: float = 0


class _Raylet(_Camel):
    node_id: str = ""
    state: str = ""
    instance_id: str = ""
    node_manager_address: str = ""
    start_time_ms: int = 0
    store_stats: _Store | None = None


class _Disk(_Camel):
    total: int = 0
    used: int = 0


class _Tpu(_Camel):
    index: int = 0
    tensorcore_utilization: float | None = None
    hbm_utilization: float | None = None
    duty_cycle: float | None = None
    memory_used: float | None = None
    memory_total: float | None = None


class _Gpu(_Camel):
    utilization_gpu: float | None = None
    memory_used: float | None = None
    memory_total: float | None = None
    """With `memory_used`, in MiB."""


class RayNode(_Camel):
    """One node of Ray's summary."""

    raylet: _Raylet = msgspec.field(default_factory=_Raylet)
    now: float | None = None
    """When the node's agent last reported all that follows, by the node's clock."""
    cpu: float | None = None
    """In percent of `cpus[0]`, and at most 100."""
    cpus: tuple[float | None, ...] | None = None
    """First the container's limit, rounded down, or the machine's CPUs if it has none."""
    mem: tuple[float | None, ...] | None = None
    """Total, available, percent and used. The total is the limit, or else the machine's."""
    cgroup_mem: tuple[float, ...] | None = ()
    """None if the agent finds no cgroup of its own. Older versions do not say."""
    gpus: list[_Gpu] | None = None
    disk: dict[str, _Disk] | None = None
    tpus: list[_Tpu] | None = None


class _Data(_Camel):
    summary: list[RayNode]


class _Reply(_Camel):
    data: _Data


# Not strict, since Ray writes 64-bit integers as strings.
_DECODER = msgspec.json.Decoder(_Reply, strict=False)


def read_summary(ray: RayApi) -> list[RayNode]:
    """Every node that Ray knows of, dead ones too."""
    return decode_summary(ray.request("GET", SUMMARY_PATH))


def decode_summary(body: bytes) -> list[RayNode]:
    try:
        return _DECODER.decode(body).data.summary
    except msgspec.DecodeError as error:
        if (fixed := _NOT_A_NUMBER.sub(b"null", body)) != body:
            return decode_summary(fixed)
        raise Unreachable(f"Ray's node summary cannot be read ({error}).") from None


def nodes_by_pod(nodes: Iterable[RayNode], pods: Sequence[Pod]) -> dict[str, RayNode]:
    """Each Pod's live node. Ray also keeps dead ones, under the name of a restarted Pod."""
    name_at = {pod.ip: pod.name for pod in pods}
    named = {
        node.raylet.instance_id or name_at.get(node.raylet.node_manager_address): node
        # For some seconds after a restart both are alive, and the later one counts.
        for node in sorted(nodes, key=lambda node: node.raylet.start_time_ms)
        if node.raylet.state == "ALIVE"
    }
    return {pod.name: named[pod.name] for pod in pods if pod.name in named}


def pods_of_nodes(nodes: Iterable[RayNode], pods: Sequence[Pod]) -> dict[str, str]:
    """The Pod of each node, living or dead, by the node's id."""
    name_at = {pod.ip: pod.name for pod in pods}
    raylets = (node.raylet for node in nodes)
    named = {r.node_id: r.instance_id or name_at.get(r.node_manager_address) for r in raylets}
    return {key: pod for key, pod in named.items() if pod}


def spill_reading(node: RayNode, pod: Pod, *, time: float) -> SpillReading:
    """A Pod's object store and spilling, from its node's summary."""
    store, used = node.raylet.store_stats, _volume_used(node, pod)
    if store is None or not store.object_store_bytes_avail:
        return SpillReading(time=time, node_id=node.raylet.node_id, volume_used_bytes=used)
    return SpillReading(
        time=time,
        node_id=node.raylet.node_id,
        store_used_bytes=store.object_store_bytes_used,
        store_capacity_bytes=store.object_store_bytes_avail,
        spilled_total_bytes=store.spilled_bytes_total,
        restored_total_bytes=store.restored_bytes_total,
        spilled_live_bytes=None if store.spilled_bytes_total else 0,
        volume_used_bytes=used,
    )


def usage_reading(node: RayNode, pod: Pod, *, time: float) -> UsageReading:
    """What a Pod's Ray container uses, from its node's summary."""
    percent, cpus, memory = node.cpu, node.cpus, node.mem
    if percent is None or not cpus or not memory or memory[-1] is None:
        return UsageReading(time=time, missing=_NO_REPORT)
    measured = None if node.cgroup_mem is None else memory[0] or 0
    if is_whole_machine(measured, pod.memory_limit_bytes, privileged=pod.privileged):
        reading = UsageReading(time=time, missing=WHOLE_MACHINE)
    else:
        whole = cpus[0] or 0
        reading = UsageReading(
            time=time,
            cpus_used=round(percent * whole) / 100 if whole else None,
            cpus_used_is_lower_bound=percent >= 100 and whole < (pod.cpu_limit or 0),
            memory_used_bytes=int(memory[-1]),
            missing=None if whole else _UNDER_ONE_CPU,
        )
    return _with_gpus(reading, node.gpus or [], pod) if pod.gpus else reading


def is_whole_machine(
    cgroup_bytes: float | None, limit_bytes: float | None, *, privileged: bool
) -> bool:
    """Whether Ray measures more than the Pod, by the memory of the cgroup that it found.

    Under cgroup v2, a privileged container sees the machine's cgroup in place of its own. With
    no limit to compare with, it is taken to.
    """
    return cgroup_bytes is None or (cgroup_bytes > limit_bytes if limit_bytes else privileged)


def _with_gpus(reading: UsageReading, gpus: Sequence[_Gpu], pod: Pod) -> UsageReading:
    # Ray writes -1 where the driver gives no figure.
    uses = [use for gpu in gpus if (use := gpu.utilization_gpu) is not None and use >= 0]
    fullest = max(gpus, key=lambda gpu: gpu.memory_used or 0, default=_Gpu())
    reason = None if uses else _NO_GPU_USE
    if len(gpus) > pod.gpus:
        reason = f"Ray sees {len(gpus)} GPUs, and does not say which are the Pod's {pod.gpus}."
    elif fullest.memory_used is None or not fullest.memory_total:
        reason = _NO_GPUS
    else:
        reading = structs.replace(
            reading,
            gpu_pct=sum(uses) / len(uses) if uses else None,
            gpu_memory_used_bytes=int(fullest.memory_used * MIB),
            gpu_memory_total_bytes=int(fullest.memory_total * MIB),
        )
    missing = " ".join(filter(None, [reading.missing, reason]))
    return structs.replace(reading, missing=missing or None)


def chip_readings(node: RayNode, pod: Pod, *, time: float) -> tuple[ChipReading, ...]:
    """A reading for each of a Pod's TPU chips, from its node's summary."""
    tpus = sorted(node.tpus or [], key=lambda tpu: tpu.index)
    # Before Ray 2.56 the runtime series, numbered across the slice, come as extra chips.
    hosts = [tpu for tpu in tpus if tpu.index < pod.chips]
    runtimes = [tpu for tpu in tpus if tpu.memory_total]
    if len(tpus) == len(hosts):
        runtime_of = {tpu.index: tpu for tpu in runtimes}
    else:
        runtime_of = dict(enumerate(runtimes)) if len(runtimes) == len(hosts) else {}
    readings = []
    for host in hosts:
        # With no process on the chip Ray reports zeros, which are not readings.
        runtime = runtime_of.get(host.index, _Tpu())
        readings.append(
            ChipReading(
                time=time,
                chip=host.index,
                tensorcore_pct=host.tensorcore_utilization,
                hbm_bandwidth_pct=host.hbm_utilization,
                duty_cycle_pct=runtime.duty_cycle,
                hbm_used_bytes=None if runtime.memory_used is None else int(runtime.memory_used),
                hbm_total_bytes=int(runtime.memory_total) if runtime.memory_total else None,
                source="simulated" if pod.simulated else "ray",
            )
        )
    return tuple(readings)


def _volume_used(node: RayNode, pod: Pod) -> int | None:
    """Ray reports the disk under its temp folder, which is the volume only if the sizes agree."""
    capacity, disks = pod.volume_capacity_bytes or 0, node.disk or {}
    # The folder may be on the boot disk, whose usual 100 GB would pass for a volume of 100Gi.
    boot = disks["/"].total if "/" in disks else None
    for disk in disks.values():
        if disk.total != boot and capacity * _SMALLEST_FILESYSTEM_SHARE < disk.total <= capacity:
            return disk.used
    return None


class _Seen(msgspec.Struct, frozen=True, gc=False):
    first: float
    changed: float
    report: float | None


class StaleAgentDetector:
    """Finds nodes whose agent has stopped reporting, by each node's own clock."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}  # by Ray's node id

    def without_frozen(self, nodes: Mapping[str, RayNode]) -> dict[str, RayNode]:
        """The nodes, less what their agent reports where it has hung.

        Ray asks the device plugin with no timeout, and its head repeats a hung agent's last report
        for ever. The object store's figures come another way.
        """
        now, seen, current = time.monotonic(), {}, {}
        for name, node in nodes.items():
            last = self._seen.get(node.raylet.node_id) or _Seen(now, now, node.now)
            if node.now != last.report:
                last = _Seen(last.first, now, node.now)
            seen[node.raylet.node_id] = last
            is_frozen = node.now is not None and now - last.changed > FROZEN_SECONDS
            current[name] = RayNode(node.raylet, node.now) if is_frozen else node
        self._seen = seen
        return current

    def is_overdue(self, node: RayNode) -> bool:
        """Whether it has been up for long enough to have TPU readings."""
        started = node.raylet.start_time_ms / 1000
        age = node.now - started if node.now and started else 0
        return max(age, time.monotonic() - self._seen[node.raylet.node_id].first) > GRACE_SECONDS
