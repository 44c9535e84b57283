"""The interface of an accelerator plugin, and the built-in ones for NVIDIA GPUs and TPUs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core import labels as names
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB, Size, to_quantity
from kuberay_nb._hardware import landing
from kuberay_nb._hardware.machines import GPUS, family_of
from kuberay_nb._hardware.prices import checked_price
from kuberay_nb._hardware.slices import Slice, known_slice
from kuberay_nb._hardware.tpus import GENERATIONS

TRAIT_WORD = r"[a-z0-9][-_.a-z0-9]{0,62}"
SPOT, FLEX_START, RESERVED, ON_DEMAND = PURCHASES = ("spot", "flex-start", "reserved", "on-demand")
ZONE, FAMILY = "zone", "machine-family"

PLUGIN_ADDRESS_ENV = "TPU_DEVICE_PLUGIN_ADDR"

# On such a node, one unit of the resource is only part of a GPU.
_SHARING_LABELS = (
    "cloud.google.com/gke-gpu-partition-size",
    "cloud.google.com/gke-gpu-sharing-strategy",
)

HOST_IP_ENV = "TPU_DEVICE_PLUGIN_HOST_IP"
PORTS = {"tpu-metrics": 8431, "tpu-peers": 8471}

_slice = lru_cache(maxsize=256)(known_slice)


@dataclass(frozen=True, init=False, repr=False)
class Device:
    """`count` chips of one kind, on a node or for each Pod of a group.

    `resource` is the extended resource that counts them, and `selector` the node labels that tell
    this kind from others. `hbm` is the memory of one chip, and `price_per_hour` its price in US
    dollars, without its host.
    """

    name: str
    count: int
    resource: str
    _selector: tuple[tuple[str, str], ...]
    hbm: str | None
    price_per_hour: float | None

    def __init__(
        self,
        name: str,
        count: int = 1,
        *,
        resource: str,
        selector: Mapping[str, str] | None = None,
        hbm: Size | None = None,
        price_per_hour: float | None = None,
    ) -> None:
        if not (isinstance(name, str) and name and arguments.is_label("name", name)):
            raise InvalidSpec(f"{name!r} cannot name a device. Write it like 'acme-x1'.")
        if not (isinstance(resource, str) and "/" in resource and arguments.is_label(resource, "")):
            raise InvalidSpec(
                f"{resource!r} is not an extended resource. Write it like 'example.com/npu'."
            )
        price = None if price_per_hour is None else checked_price(price_per_hour, "price_per_hour")
        vars(self).update(
            name=name,
            count=arguments.count(count, "The device count", least=1),
            resource=resource,
            _selector=tuple(sorted(arguments.labels(selector, "The device's selector").items())),
            hbm=None if hbm is None else to_quantity(arguments.capacity(hbm, "hbm")),
            price_per_hour=price,
        )

    @property
    def selector(self) -> dict[str, str]:
        """The node labels that a Pod selects to get this kind, as a copy."""
        return dict(self._selector)

    def with_count(self, count: int) -> Device:
        """The same kind of device, in another number."""
        return Device(self.name, count, **self._keywords())

    def __str__(self) -> str:
        return f"{self.name} ({self.count})"

    def __repr__(self) -> str:
        given = [f"{key}={v!r}" for key, v in self._keywords().items() if v not in (None, {})]
        return f"Device({self.name!r}, {self.count}, {', '.join(given)})"

    def _keywords(self) -> dict[str, Any]:
        names = [field.name.lstrip("_") for field in fields(self)[2:]]
        return {name: getattr(self, name) for name in names}


class AcceleratorPlugin:
    """Teaches the package a kind of accelerator. Only `recognize` must be overridden.

    Name the subclass in the entry point group `kuberay_nb.accelerators`. Its methods are called
    often and from any thread, so they should only compute.
    """

    def recognize(
        self, labels: Mapping[str, str], allocatable: Mapping[str, float]
    ) -> Device | None:
        """The devices of a node, or None if it has none of this plugin's.

        A Pod's node selector and resources are read with the same call.
        """
        raise NotImplementedError("a plugin must override recognize")

    def traits(self, labels: Mapping[str, str], allocatable: Mapping[str, float]) -> Iterable[str]:
        """Words that a `Request` can require or forbid of this node, such as `npu`."""
        return ()

    def pod_template(self, device: Device) -> Mapping[str, Any]:
        """What a Pod needs besides the device's resource, selector and toleration.

        It has the form of a group's `pod_template`. A container with no name is Ray's.
        """
        return {}

    def catalog(self) -> Iterable[Device]:
        """The devices to offer where there is no cluster to look at."""
        return ()


def label_traits(labels: Mapping[str, str]) -> frozenset[str]:
    """The traits that any node's labels give: how it is bought, its zone and machine family."""
    found: set[str] = set(landing.ways_bought(labels))
    if zone := labels.get(names.ZONE):
        found.add(f"{ZONE}={zone}")
    if family := labels.get(landing.FAMILY) or family_of(labels.get(names.MACHINE_TYPE, "")):
        found.add(f"{FAMILY}={family}")
    return frozenset(found)


class NvidiaPlugin(AcceleratorPlugin):
    def recognize(
        self, labels: Mapping[str, str], allocatable: Mapping[str, float]
    ) -> Device | None:
        count, label = (
            int(allocatable.get(names.GPU_RESOURCE, 0)),
            labels.get(names.GPU_ACCELERATOR),
        )
        if count < 1:
            return None
        is_valid = arguments.is_label(names.GPU_ACCELERATOR, label or "")
        is_shared = any(key in labels for key in _SHARING_LABELS)
        return gpu_device(label if is_valid else None, count, is_shared=is_shared)

    def traits(self, labels: Mapping[str, str], allocatable: Mapping[str, float]) -> Iterable[str]:
        device = self.recognize(labels, allocatable)
        return ("gpu", "nvidia", device.name.lower()) if device else ()

    def catalog(self) -> Iterable[Device]:
        return [gpu_device(label, 1) for label, row in GPUS.items() if "ended" not in row]


@lru_cache(maxsize=256)
def gpu_device(label: str | None, count: int, *, is_shared: bool = False) -> Device:
    """The `Device` for `count` GPUs of a GKE type, or of any type if `label` is None."""
    gibibytes = None if is_shared else GPUS.get(label or "", {}).get("gib")
    return Device(
        label or "gpu",
        count,
        resource=names.GPU_RESOURCE,
        selector={names.GPU_ACCELERATOR: label} if label else None,
        hbm=gibibytes and gibibytes * GIB,
    )


class TpuPlugin(AcceleratorPlugin):
    def recognize(
        self, labels: Mapping[str, str], allocatable: Mapping[str, float]
    ) -> Device | None:
        chips = int(allocatable.get(names.TPU_RESOURCE, 0))
        if chips < 1:
            return None
        tpu = _slice(labels.get(names.TPU_ACCELERATOR), labels.get(names.TPU_TOPOLOGY), chips)
        return device_of_slice(tpu) if tpu else Device("tpu", chips, resource=names.TPU_RESOURCE)

    def traits(self, labels: Mapping[str, str], allocatable: Mapping[str, float]) -> Iterable[str]:
        device = self.recognize(labels, allocatable)
        if device is None:
            return ()
        tpu = slice_of(device)
        if tpu is None:
            return ("tpu",)
        return ("tpu", tpu.generation, "multi-host" if tpu.hosts > 1 else "single-host")

    def pod_template(self, device: Device) -> Mapping[str, Any]:
        # Ray reports TPU use only with this address. Newer webhooks add the same pair if absent.
        env = [
            {"name": HOST_IP_ENV, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": PLUGIN_ADDRESS_ENV, "value": f"$({HOST_IP_ENV}):2112"},
        ]
        ports = [{"name": name, "containerPort": port} for name, port in PORTS.items()]
        return {"spec": {"containers": [{"env": env, "ports": ports}]}}

    def catalog(self) -> Iterable[Device]:
        return [
            device_of_slice(Slice(family.name, shape))
            for family in GENERATIONS.values()
            for shape in family.listed_shapes
        ]


@lru_cache(maxsize=256)
def device_of_slice(tpu: Slice) -> Device:
    """The `Device` for one host of a slice."""
    return Device(
        f"{tpu.generation}-{tpu.topology}",
        tpu.chips_per_host,
        resource=names.TPU_RESOURCE,
        selector={names.TPU_ACCELERATOR: tpu.gke_accelerator, names.TPU_TOPOLOGY: tpu.topology},
        hbm=tpu.hbm_bytes_per_chip,
    )


def slice_of(device: Device) -> Slice | None:
    """The slice that has such hosts, if there is one."""
    selector = device.selector
    return _slice(
        selector.get(names.TPU_ACCELERATOR), selector.get(names.TPU_TOPOLOGY), device.count
    )
