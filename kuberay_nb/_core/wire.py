"""The fields of Pods and events that are in use. Decoding skips the rest, which is most of it."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from kuberay_nb._core import labels


class _Wire(Struct, rename="camel", frozen=True, gc=False):
    pass


class Reference(_Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class Annotations(_Wire, frozen=True):
    simulated: str = field(name=labels.SIMULATED, default="")
    note: str | None = field(name=labels.NOTE, default=None)


class Labels(_Wire, frozen=True):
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
    labels: Labels = Labels()
    annotations: Annotations = Annotations()
    owner_references: tuple[Reference, ...] = ()

    @property
    def created(self) -> float | None:
        return self.creation_timestamp.timestamp() if self.creation_timestamp else None


class Limits(_Wire, frozen=True):
    tpu: str | int = field(name=labels.TPU_RESOURCE, default=0)


class Resources(_Wire, frozen=True):
    limits: Limits = Limits()


class Mount(_Wire, frozen=True):
    name: str = ""
    mount_path: str = ""


class Container(_Wire, frozen=True):
    resources: Resources = Resources()
    volume_mounts: tuple[Mount, ...] = ()
    args: tuple[str, ...] = ()


class InitContainer(_Wire, frozen=True):
    name: str = ""
    restart_policy: str = ""


class Volume(_Wire, frozen=True):
    name: str = ""
    empty_dir: dict[str, Any] | None = None
    ephemeral: dict[str, Any] | None = None
    persistent_volume_claim: dict[str, Any] | None = None


class Selector(_Wire, frozen=True):
    accelerator: str | None = field(name=labels.TPU_ACCELERATOR, default=None)
    topology: str | None = field(name=labels.TPU_TOPOLOGY, default=None)


class PodSpec(_Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[InitContainer, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_selector: Selector = Selector()
    node_name: str | None = None
    hostname: str = ""


class StateDetail(_Wire, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    signal: int = 0


class ContainerState(_Wire, frozen=True):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(_Wire, frozen=True):
    name: str = ""
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0
    state: ContainerState = ContainerState()


class Condition(_Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class PodStatus(_Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    pod_ip: str | None = field(name="podIP", default=None)
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class WirePod(_Wire, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Series(_Wire, frozen=True):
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
    series: Series | None = None
