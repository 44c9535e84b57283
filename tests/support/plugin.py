"""A third party's accelerator plugin, installed as pip would: a module and its dist-info."""

import contextlib
import importlib
import sys
from fractions import Fraction

import pytest

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node, Taint
from kuberay_nb._hardware import registry

RESOURCE, MODEL_LABEL = "example.com/npu", "example.com/npu-model"
MODULE = "acme_npu"
SOURCE = """
import kuberay_nb as kn

RESOURCE, MODEL = "example.com/npu", "example.com/npu-model"


def x1(count):
    return kn.Device("acme-x1", count, resource=RESOURCE, selector={MODEL: "x1"}, hbm="48Gi")


class Acme(kn.AcceleratorPlugin):
    def recognize(self, labels, allocatable):
        count = allocatable.get(RESOURCE)
        return x1(count) if count and labels.get(MODEL) == "x1" else None

    def traits(self, labels, allocatable):
        if not self.recognize(labels, allocatable):
            return []
        return ["npu", "fast-link"] if labels.get("example.com/link") == "fast" else ["npu"]

    def pod_template(self, device):
        ray = {
            "env": [{"name": "ACME_CHIPS", "value": str(device.count)}],
            "volumeMounts": [{"name": "acme", "mountPath": "/run/acme"}],
        }
        return {
            "metadata": {"annotations": {"example.com/driver": "7"}},
            "spec": {"containers": [ray], "volumes": [{"name": "acme", "emptyDir": {}}]},
        }

    def catalog(self):
        return [x1(1)]
"""


@contextlib.contextmanager
def installed(folder, source, *, module=MODULE, name="acme", attribute="Acme"):
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        f"[kuberay_nb.accelerators]\n{name} = {module}:{attribute}\n"
    )
    (folder / f"{module}.py").write_text(source)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    forget_plugins()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.modules.pop(module, None)
        forget_plugins()


@pytest.fixture
def installed_plugin(tmp_path):
    """Installs the plugin for one test. The value is the device that it offers, `acme-x1`."""
    with installed(tmp_path / "site-packages", SOURCE):
        yield next(device for device in registry.catalog() if device.resource == RESOURCE)


def plugin_node(name="npu-0", *, pool="npu", more_labels=()):
    """A node with four of the plugin's chips."""
    room = {"cpu": 16, "memory": 64 * 2**30, "pods": 110, RESOURCE: 4}
    return Node(
        name=name,
        labels={labels.NODE_POOL: pool, MODEL_LABEL: "x1", **dict(more_labels)},
        taints=(Taint(RESOURCE, "present", "NoSchedule"),),
        allocatable={resource: Fraction(amount) for resource, amount in room.items()},
    )


def forget_plugins():
    """Have the registry look for plugins anew at its next use."""
    for cached in (registry.plugins, registry.catalog, registry._template):
        cached.cache_clear()
    registry._failures.clear()
