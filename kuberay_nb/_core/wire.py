"""Decode the API server's Pods and events, and trim them to records with kubectl's status word."""

from __future__ import annotations

import re
import sys
from datetime import datetime
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct, field

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._core.records import Event, Pod
from kuberay_nb._core.redaction import Masker

_SPILL_FLAG = re.compile(r"--object-spilling-directory=(\S+)")


class _Wire(Struct, rename="camel", frozen=True, gc=False):
    pass


class Reference(_Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Annotations(_Wire, frozen=True):
    simulated: str = field(name=labels.SIMULATED, default="")
    note: str | None = field(name=labels.NOTE, default=None)


class _Labels(_Wire, frozen=True):
    group: str = field(name=labels.RAY_GROUP, default="")
    node_type: str = field(name=labels.RAY_NODE_TYPE, default="")
    replica_index: str = field(name=labels.RAY_REPLICA_INDEX, default="")
    host_index: str = field(name=labels.RAY_HOST_INDEX, default="")
    webhook_replica: str = field(name=labels.WEBHOOK_REPLICA, default="")


class Metadata(_Wire, frozen=True):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: _Labels = _Labels()
    annotations: _Annotations = _Annotations()
    owner_references: tuple[Reference, ...] = ()

    @property
    def created(self) -> float | None:
        return self.creation_timestamp.timestamp() if self.creation_timestamp else None


class _Limits(_Wire, frozen=True):
    tpu: str | int = field(name=labels.TPU_RESOURCE, default=0)
    gpu: str | int = field(name=labels.GPU_RESOURCE, default=0)
    cpu: str | int | None = None
    memory: str | int | None = None


class _Resources(_Wire, frozen=True):
    limits: _Limits = _Limits()


class _Mount(_Wire, frozen=True):
    name: str = ""
    mount_path: str = ""


class _Security(_Wire, frozen=True):
    privileged: bool = False


class _Container(_Wire, frozen=True):
    resources: _Resources = _Resources()
    security_context: _Security = _Security()
    volume_mounts: tuple[_Mount, ...] = ()
    args: tuple[str, ...] = ()


class _InitContainer(_Wire, frozen=True):
    name: str = ""
    restart_policy: str = ""


class _Volume(_Wire, frozen=True):
    name: str = ""
    empty_dir: dict[str, Any] | None = None
    ephemeral: dict[str, Any] | None = None
    persistent_volume_claim: dict[str, Any] | None = None


class _Selector(_Wire, frozen=True):
    accelerator: str | None = field(name=labels.TPU_ACCELERATOR, default=None)
    topology: str | None = field(name=labels.TPU_TOPOLOGY, default=None)


class _PodSpec(_Wire, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_InitContainer, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    node_selector: _Selector = _Selector()
    node_name: str | None = None
    hostname: str = ""


class _StateDetail(_Wire, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    signal: int = 0


class _ContainerState(_Wire, frozen=True):
    waiting: _StateDetail | None = None
    running: _StateDetail | None = None
    terminated: _StateDetail | None = None


class _ContainerStatus(_Wire, frozen=True):
    name: str = ""
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0
    state: _ContainerState = _ContainerState()


class Condition(_Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _PodStatus(_Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    pod_ip: str | None = field(name="podIP", default=None)
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class WirePod(_Wire, frozen=True):
    metadata: Metadata = Metadata()
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


class _EventSeries(_Wire, frozen=True):
    count: int = 1
    last_observed_time: datetime | None = None


class WireEvent(_Wire, frozen=True):
    metadata: Metadata = Metadata()
    involved_object: Reference = Reference()
    type: str = "Normal"
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _EventSeries | None = None


_NO_CONDITION = Condition()
_NO_SECRETS_KNOWN = Masker()


def condition(pod: WirePod, name: str) -> Condition:
    """The Pod's condition of this type, or an empty one."""
    for found in pod.status.conditions:
        if found.type == name:
            return found
    return _NO_CONDITION


def _is_ready(pod: WirePod) -> bool:
    return condition(pod, "Ready").status == "True" and pod.metadata.deletion_timestamp is None


def _status_word(pod: WirePod) -> str:
    status = pod.status
    if pod.metadata.deletion_timestamp is not None:
        if status.reason == "NodeLost":
            return "Unknown"
        if status.phase not in ("Succeeded", "Failed"):
            return "Terminating"
    word = status.reason or status.phase
    if condition(pod, "PodScheduled").reason == "SchedulingGated":
        word = "SchedulingGated"
    initializing = _init_word(pod)
    if initializing and condition(pod, "Initialized").status != "True":
        return initializing
    return _container_word(pod) or initializing or word


def _restart_count(pod: WirePod) -> int:
    inits = pod.status.init_container_statuses
    if not any(status.restart_count for status in inits + pod.status.container_statuses):
        return 0
    if _init_word(pod) and condition(pod, "Initialized").status != "True":
        return sum(status.restart_count for status in inits)
    sidecars = _sidecars(pod)
    counted = [
        *pod.status.container_statuses,
        *(status for status in inits if status.name in sidecars),
    ]
    return sum(status.restart_count for status in counted)


def _obstacle_message(pod: WirePod) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.status == "False" and scheduled.message:
        return scheduled.message
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if status.state.waiting and status.state.waiting.message:
            return status.state.waiting.message
    return pod.status.message or None


def _sidecars(pod: WirePod) -> set[str]:
    return {
        container.name
        for container in pod.spec.init_containers
        if container.restart_policy == "Always"
    }


def _init_word(pod: WirePod) -> str | None:
    for index, status in enumerate(pod.status.init_container_statuses):
        ended, waiting = status.state.terminated, status.state.waiting
        if (ended and ended.exit_code == 0) or (status.started and status.name in _sidecars(pod)):
            continue
        if ended:
            return f"Init:{_ending(ended)}"
        if waiting and waiting.reason not in ("", "PodInitializing"):
            return f"Init:{waiting.reason}"
        return f"Init:{index}/{len(pod.spec.init_containers)}"
    return None


def _container_word(pod: WirePod) -> str | None:
    word, any_running = None, False
    for status in pod.status.container_statuses:
        if status.state.waiting and status.state.waiting.reason:
            word = word or status.state.waiting.reason
        elif status.state.terminated:
            word = word or _ending(status.state.terminated)
        elif status.ready and status.state.running:
            any_running = True
    if word == "Completed" and any_running:
        return "Running" if condition(pod, "Ready").status == "True" else "NotReady"
    return word


def _ending(state: _StateDetail) -> str:
    if state.reason:
        return state.reason
    return f"Signal:{state.signal}" if state.signal else f"ExitCode:{state.exit_code}"


def trim_pod(pod: WirePod, masker: Masker = _NO_SECRETS_KNOWN) -> Pod:
    """Reduce a decoded Pod to its record."""
    metadata, spec = pod.metadata, pod.spec
    chips = sum(_whole(container.resources.limits.tpu) or 0 for container in spec.containers)
    slice_index, host = _position(pod) if chips else (None, None)
    volume = _spill_volume(spec)
    accelerator, topology = spec.node_selector.accelerator, spec.node_selector.topology
    message = _obstacle_message(pod)
    ray = spec.containers[0] if spec.containers else _Container()
    limits = ray.resources.limits
    return Pod(
        name=metadata.name,
        uid=metadata.uid,
        group=sys.intern(metadata.labels.group),
        is_head=metadata.labels.node_type == "head",
        status=sys.intern(_status_word(pod)),
        ready=_is_ready(pod),
        restarts=_restart_count(pod),
        created=metadata.created,
        slice=slice_index,
        host=host,
        node=spec.node_name,
        ip=pod.status.pod_ip,
        message=message and masker.mask(message),
        chips=chips,
        tpu_accelerator=accelerator and sys.intern(accelerator),
        tpu_topology=topology and sys.intern(topology),
        cpu_limit=_fraction(limits.cpu) or None,
        memory_limit_bytes=_whole(limits.memory) or None,
        gpus=_whole(limits.gpu) or 0,
        privileged=ray.security_context.privileged,
        volume_capacity_bytes=_capacity(volume),
        volume_claim=dig(volume.persistent_volume_claim, "claimName"),
        simulated=metadata.annotations.simulated == "true",
        note=metadata.annotations.note,
    )


def trim_event(event: WireEvent, masker: Masker = _NO_SECRETS_KNOWN) -> Event:
    """Reduce a decoded event to its record."""
    # The newer events API fills `series` and `eventTime`; the older, `count` and `lastTimestamp`.
    series = event.series
    seen = (
        (series and series.last_observed_time)
        or event.last_timestamp
        or event.event_time
        or event.metadata.creation_timestamp
    )
    return Event(
        uid=event.metadata.uid,
        time=seen.timestamp() if seen else 0.0,
        type=event.type,
        reason=event.reason,
        kind=event.involved_object.kind,
        name=event.involved_object.name,
        message=masker.mask(event.message),
        count=series.count if series else event.count,
    )


def _position(pod: WirePod) -> tuple[int | None, int | None]:
    """A Pod's slice and host index, from the operator's labels or else the TPU webhook's."""
    labels = pod.metadata.labels
    replica = _last_number(labels.replica_index or labels.webhook_replica)
    if replica is None:
        return None, None
    return replica, _last_number(labels.host_index or pod.spec.hostname) or 0


def _last_number(text: str) -> int | None:
    digits = text.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else None


def _spill_volume(spec: _PodSpec) -> _Volume:
    if spec.containers:
        mounts = spec.containers[0].volume_mounts
        at = _spill_mount(spec.containers[0].args, tuple([mount.mount_path for mount in mounts]))
        name = None if at is None else mounts[at].name
        for volume in spec.volumes:
            if volume.name == name:
                return volume
    return _Volume()


@lru_cache(maxsize=256)
def _spill_mount(args: tuple[str, ...], paths: tuple[str, ...]) -> int | None:
    """Which mount holds the spill directory. Cached by path, since mount names differ by Pod."""
    flag = _SPILL_FLAG.search(" ".join(args))
    directory = PurePosixPath(flag[1] if flag else "/tmp/ray")
    holding = [path for path in paths if directory.is_relative_to(path)]
    return paths.index(max(holding, key=len)) if holding else None


def _capacity(volume: _Volume) -> int | None:
    if volume.ephemeral:
        size = ("volumeClaimTemplate", "spec", "resources", "requests", "storage")
        return _whole(dig(volume.ephemeral, *size))
    return _whole(dig(volume.empty_dir, "sizeLimit"))


@lru_cache(maxsize=256)
def _fraction(quantity: str | int | None) -> float:
    return float(quantity_or_none(quantity) or 0)


@lru_cache(maxsize=256)
def _whole(quantity: str | int | None) -> int | None:
    value = quantity_or_none(quantity)
    return None if value is None else int(value)
