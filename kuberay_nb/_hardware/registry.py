"""Load accelerator plugins and call them, so that a broken one harms nothing else."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import cache
from types import MappingProxyType

from kuberay_nb._core import pod_template
from kuberay_nb._core.capacity import Amounts, Node
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import MAX_REPLICAS, Tree
from kuberay_nb._hardware.plugins import (
    TRAIT_WORD,
    AcceleratorPlugin,
    Device,
    NvidiaPlugin,
    TpuPlugin,
    label_traits,
)

ENTRY_POINT_GROUP = "kuberay_nb.accelerators"
_BUILT_IN = {"tpu": TpuPlugin(), "nvidia": NvidiaPlugin()}
_LONGEST_CAUSE = 200

_log = logging.getLogger(__name__)
_failures: dict[tuple[str, str], str] = {}


@cache
def plugins() -> Mapping[str, AcceleratorPlugin]:
    """The plugins that loaded, by name, in the order in which they are asked: built-in first."""
    from importlib import metadata

    found: dict[str, AcceleratorPlugin] = dict(_BUILT_IN)
    entries: list[metadata.EntryPoint] = []
    with _guard(ENTRY_POINT_GROUP, "loading"):
        entries += metadata.entry_points(group=ENTRY_POINT_GROUP)
    for entry in sorted(entries, key=lambda entry: (entry.name, entry.value)):
        with _guard(entry.name, "loading"):
            if entry.name in found:
                raise InvalidSpec(f"{entry.value} has the name of another plugin")
            loaded = entry.load()
            plugin = loaded() if isinstance(loaded, type) else loaded
            if not isinstance(plugin, AcceleratorPlugin):
                raise InvalidSpec(f"{entry.value} is not a kuberay_nb.AcceleratorPlugin")
            found[entry.name] = plugin
    return MappingProxyType(found)


def has_third_party() -> bool:
    return len(plugins()) > len(_BUILT_IN)


def broken() -> tuple[str, ...]:
    """A sentence for each way in which a plugin has failed so far."""
    catalog()
    return tuple(_failures.values())


def device_of(node: Node) -> Device | None:
    """The first device that a plugin recognizes on a node."""
    return next(devices_in(node.labels, node.allocatable), None)


def traits_of(node: Node) -> frozenset[str]:
    """A node's named traits. Each of its labels is a trait too, as `key=value`."""
    return label_traits(node.labels) | plugin_traits(node.labels, node.allocatable)


def devices_in(labels: Mapping[str, str], amounts: Amounts) -> Iterator[Device]:
    """What each plugin sees in a node's labels and resources."""
    if any("/" in resource for resource in amounts):
        for name in plugins():
            if device := _recognized(name, labels, amounts):
                yield device


def devices_asked(selector: Mapping[str, str], requests: Amounts) -> Iterator[Device]:
    """What each plugin sees in a Pod. None is shown, and so blamed for, an impossible count."""
    counts = {name for name, n in requests.items() if n % 1 == 0 and 0 < n <= MAX_REPLICAS}
    return devices_in(selector, {k: n for k, n in requests.items() if k in counts or "/" not in k})


def plugin_traits(labels: Mapping[str, str], amounts: Amounts) -> frozenset[str]:
    """The traits that the plugins give a node with these labels and resources."""
    found: set[str] = set()
    for name, plugin in plugins().items():
        with _guard(name, "traits()"):
            given = plugin.traits(dict(labels), _numbers(amounts))
            words = [] if isinstance(given, str) else list(given)
            if isinstance(given, str) or not all(re.fullmatch(TRAIT_WORD, w) for w in words):
                raise InvalidSpec(f"{given!r} is not a list of lower-case words")
            found.update(words)
    return frozenset(found)


def pod_template_of(device: Device) -> Tree | None:
    """What its Pods need, or None if no working plugin knows the device. Do not change it."""
    for name in plugins():
        own = _recognized(name, device.selector, amounts_of(device))
        if own and own.resource == device.resource:
            return _template(name, own)
    return None


@cache
def catalog() -> tuple[Device, ...]:
    """What the plugins offer with no cluster."""
    offered: list[Device] = []
    for name, plugin in plugins().items():
        with _guard(name, "catalog()"):
            devices = list(plugin.catalog())
            for device in devices:
                _check_type(device)
                if _recognized(name, device.selector, amounts_of(device)) is None:
                    raise InvalidSpec(f"it offers {device.name}, but does not recognize it")
            offered += devices
    return tuple(dict.fromkeys(offered))


def amounts_of(device: Device) -> Amounts:
    return {device.resource: Fraction(device.count)}


def _recognized(name: str, labels: Mapping[str, str], amounts: Amounts) -> Device | None:
    plugin = plugins()[name]
    with _guard(name, "recognize()"):
        device = plugin.recognize(dict(labels), _numbers(amounts))
        if device is None:
            return None
        _check_type(device)
        if device.count != int(amounts.get(device.resource, 0)):
            raise InvalidSpec(f"the count of {device.name} is not that of {device.resource}")
        if not device.selector.items() <= labels.items():
            raise InvalidSpec(f"the selector of {device.name} does not match the labels")
        # Otherwise a group would not read back from its manifest.
        again = plugin.recognize(device.selector, {device.resource: device.count})
        if again is None or again.name != device.name:
            raise InvalidSpec(f"it does not recognize {device.name} by its selector and resource")
        return device if _template(name, again) is not None else None
    return None


@cache
def _template(name: str, device: Device) -> Tree | None:
    with _guard(name, "pod_template()"):
        return pod_template.checked(plugins()[name].pod_template(device))
    return None


def _check_type(device: object) -> None:
    if not isinstance(device, Device):
        raise InvalidSpec(f"it gave a {type(device).__name__}, not a kuberay_nb.Device")


def _numbers(amounts: Amounts) -> dict[str, float]:
    return {name: int(n) if n.denominator == 1 else float(n) for name, n in amounts.items()}


@contextlib.contextmanager
def _guard(name: str, step: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if (name, step) not in _failures:
            kind = "" if isinstance(error, InvalidSpec) else f"{type(error).__name__}: "
            cause = " ".join(f"{kind}{error}".split())[:_LONGEST_CAUSE].rstrip(".: ")
            _failures[name, step] = (
                f"The accelerator plugin {name!r} failed in {step} and was skipped: {cause}. "
                "Update or uninstall its package."
            )
            _log.warning("%s", _failures[name, step])
