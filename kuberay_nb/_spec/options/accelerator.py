"""A group's TPU slice, GPUs or plugin's device, and all that follows from them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from kuberay_nb._core import arguments, labels, pod_template
from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.manifest import (
    CONTAINER,
    Tree,
    add_item,
    dig,
    dig_mapping,
    dig_texts,
    drop_named,
    named,
    put,
    put_item,
    put_resource,
    resource_of,
)
from kuberay_nb._core.quantities import GIB, to_quantity
from kuberay_nb._hardware import plugins, registry
from kuberay_nb._hardware.machines import GPU, GPUS
from kuberay_nb._hardware.plugins import PLUGIN_ADDRESS_ENV, Device, gpu_device
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import MACHINES, allocatable_cpu, allocatable_memory
from kuberay_nb._spec.images import with_cuda
from kuberay_nb._spec.options import container
from kuberay_nb._spec.options.container import ENV, SLICE_COUNT_ENV, has_resource
from kuberay_nb._spec.options.placement import SELECTOR, tolerate
from kuberay_nb._spec.options.replicas import slices_in_job

Accelerator = Slice | GPU | Device | None

# The rest of a TPU host is left to DaemonSets and sidecars, such as the one for buckets.
HOST_CPU_SHARE, HOST_MEMORY_SHARE = 0.9, 0.85
_A100 = "nvidia-tesla-a100"
_PER_OTHER_GPU = (3, 10)
_WITHOUT_ACCELERATOR = (2, "8Gi")

_PORTS = (*CONTAINER, "ports")
_MULTISLICE_PORT = {"name": "megascale", "containerPort": 8081}
# Cleared even where their values are too wrong to be recognized.
_BUILT_IN_SELECTORS = (labels.TPU_ACCELERATOR, labels.TPU_TOPOLOGY, labels.GPU_ACCELERATOR)
_BUILT_IN_RESOURCES = (labels.TPU_RESOURCE, labels.GPU_RESOURCE)


def default_size(accelerator: Accelerator) -> tuple[int, str]:
    """CPUs and memory for a Pod that was given none."""
    if isinstance(accelerator, Slice):
        machine = MACHINES[accelerator.machine_type]
        gibibytes = math.floor(allocatable_memory(machine.memory_bytes) * HOST_MEMORY_SHARE / GIB)
        cpus = math.floor(allocatable_cpu(machine.vcpus) * HOST_CPU_SHARE)
        return cpus, to_quantity(gibibytes * GIB)
    if isinstance(accelerator, GPU):
        cpus, gibibytes = GPUS.get(accelerator.type or "", {}).get("pod", _PER_OTHER_GPU)
        # The machine with 16 A100s has no more CPUs than the one with 8.
        shares = min(accelerator.count, 8) if accelerator.type == _A100 else accelerator.count
        return cpus * shares, to_quantity(gibibytes * accelerator.count * GIB)
    return _WITHOUT_ACCELERATOR


def accelerator_of(device: Device) -> Accelerator:
    """A device as a `Slice` or `GPU` if it is one. None for TPU chips of no known slice."""
    if device.resource == labels.TPU_RESOURCE:
        return plugins.slice_of(device)
    if device.resource == labels.GPU_RESOURCE:
        return GPU(device.selector.get(labels.GPU_ACCELERATOR), device.count)
    return device


def device_for(accelerator: Slice | GPU | Device) -> Device:
    """The device that each Pod of a group with this accelerator gets."""
    if isinstance(accelerator, Slice):
        return plugins.device_of_slice(accelerator)
    if isinstance(accelerator, GPU):
        return gpu_device(accelerator.type, accelerator.count)
    return accelerator


def read_accelerator(group: Tree) -> Accelerator:
    device = next(_devices(group), None)
    if device is None:
        return None
    has_wrong_type = device.resource == labels.GPU_RESOURCE and not device.selector
    if has_wrong_type and dig(group, *SELECTOR, labels.GPU_ACCELERATOR) is not None:
        return None
    return accelerator_of(device)


def write_accelerator(group: Tree, value: object) -> None:
    new = _checked(value)
    old = read_accelerator(group)
    # A manifest with wrong TPU values reads as None too, and None must still clear it.
    if new is None or new != old:
        had_tpu, had_gpu = (
            has_resource(group, r) for r in (labels.TPU_RESOURCE, labels.GPU_RESOURCE)
        )
        _write_device(group, device_for(new) if new else None, keep_split=isinstance(old, Slice))
        if isinstance(new, Slice):
            put(group, ("numOfHosts",), new.hosts)
        elif had_tpu:
            _leave_slice(group)
        if had_gpu != isinstance(new, GPU) and (image := container.read_image(group)):
            container.write_image(group, with_cuda(image, not had_gpu))
    if new != old:
        _follow_defaults(group, old, new)


def plugin_part(group: Tree) -> Tree:
    """A bare group with only what a third party's device put in this one."""
    part = pod_template.bare_group()
    may_have_one = any("/" in name and name not in _BUILT_IN_RESOURCES for name in _asked(group))
    if may_have_one and isinstance(accelerator := read_accelerator(group), Device):
        _write_device(part, accelerator, keep_split=False)
    return part


def _checked(value: object) -> Accelerator:
    if not isinstance(value, Slice | GPU | Device | None):
        raise InvalidSpec(
            f"accelerator must be a Slice or a GPU, or a plugin's Device, not {shown(value)}. "
            "Write it like Slice('v6e', '4x4'), Slice('v6e-16') or GPU('nvidia-l4', 2)."
        )
    if not isinstance(value, Device):
        return value
    known = next(registry.devices_in(value.selector, registry.amounts_of(value)), None)
    if known and known.selector == value.selector and (accelerator := accelerator_of(known)):
        return accelerator
    advice = " ".join(registry.broken()) or "Install its plugin, then restart the kernel."
    raise InvalidSpec(f"No accelerator plugin recognizes {shown(value)}. {advice}")


def _devices(group: Tree) -> Iterator[Device]:
    asked = {name: n for name in _asked(group) if (n := resource_of(dig(group, *CONTAINER), name))}
    asked[labels.TPU_RESOURCE] = container.chips_of(group)
    return registry.devices_asked(dig_texts(group, *SELECTOR), asked)


def _asked(group: Tree) -> set[str]:
    """The resources that Ray's container names."""
    resources = dig(group, *CONTAINER, "resources")
    return {str(name) for side in ("requests", "limits") for name in dig_mapping(resources, side)}


def _write_device(group: Tree, new: Device | None, *, keep_split: bool) -> None:
    """Swap one device for another. What both need stays where it is."""
    olds = list(_devices(group))
    selector, template = (new.selector, registry.pod_template_of(new)) if new else ({}, None)
    old_templates = [registry.pod_template_of(old) for old in olds]
    for old_template in old_templates:
        if old_template and old_template != template:
            pod_template.remove(group, old_template)
    for key in (*selector, *_BUILT_IN_SELECTORS, *(key for old in olds for key in old.selector)):
        put(group, (*SELECTOR, key), selector.get(key))
    for resource in {*_BUILT_IN_RESOURCES, *(old.resource for old in olds)}:
        if not new or resource != new.resource:
            if has_resource(group, resource):
                tolerate(group, resource, False)
            put_resource(group, resource, None)
    if new is None:
        return
    had_resource = has_resource(group, new.resource)
    if not (keep_split and (olds[0].resource, olds[0].count) == (new.resource, new.count)):
        put_resource(group, new.resource, str(new.count))
    if not had_resource:
        tolerate(group, new.resource, True)
    if template and template not in old_templates:
        pod_template.add(group, template)


def _leave_slice(group: Tree) -> None:
    put(group, ("numOfHosts",), 1)
    # By name, since a manifest written by hand may give them other values.
    drop_named(group, ENV, plugins.HOST_IP_ENV, PLUGIN_ADDRESS_ENV)
    drop_named(group, _PORTS, *plugins.PORTS)
    write_multislice(group, False)


def _follow_defaults(group: Tree, old: Accelerator, new: Accelerator) -> None:
    """What was the default for the old machine becomes the default for the new one."""
    (old_cpu, old_memory), (cpu, memory) = default_size(old), default_size(new)
    if container.read_cpu(group) == old_cpu:
        container.write_cpu(group, cpu)
    if container.read_memory(group) == old_memory:
        container.write_memory(group, memory)


def read_multislice(group: Tree) -> bool:
    return named(group, *ENV, name=SLICE_COUNT_ENV) is not None


def write_multislice(group: Tree, value: object) -> None:
    if arguments.flag(value, "multislice") == read_multislice(group):
        return
    if value:
        put_item(group, ENV, {"name": SLICE_COUNT_ENV, "value": str(slices_in_job(group))})
        add_item(group, _PORTS, dict(_MULTISLICE_PORT), key="containerPort")
    else:
        drop_named(group, ENV, SLICE_COUNT_ENV)
        drop_named(group, _PORTS, _MULTISLICE_PORT["name"])
