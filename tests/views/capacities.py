"""Hand-built clusters for the capacity view."""

from fractions import Fraction

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import CORDON, BoundPod, Capacity, Node

TPU, GPU = labels.TPU_RESOURCE, labels.GPU_RESOURCE
V6E = {labels.TPU_ACCELERATOR: "tpu-v6e-slice", labels.TPU_TOPOLOGY: "4x4"}


def amounts(of):
    return {name: Fraction(amount) for name, amount in of.items()}


def node(name, pool, marks=None, devices=None, *, taints=(), **state):
    return Node(
        name=name,
        labels={labels.NODE_POOL: pool, **(marks or {})},
        taints=taints,
        allocatable=amounts({"cpu": 8, "memory": 32 * 2**30, "pods": 110, **(devices or {})}),
        **state,
    )


def v6e(pool, **state):
    return [node(f"{pool}-{host}", pool, V6E, {TPU: 4}, **state) for host in range(4)]


def tenant(on, owner, requests, namespace="vision"):
    return BoundPod(namespace=namespace, name=on, node=on, owner=owner, requests=amounts(requests))


def mixed(**gaps):
    l4 = {labels.GPU_ACCELERATOR: "nvidia-l4", labels.SPOT: "true"}
    nodes = [
        *(node for pool in ("a", "b", "c") for node in v6e(f"v6e-{pool}")),
        *v6e("repair", taints=(CORDON,)),
        *v6e("reserved", is_planned=True),
        *(node(f"l4-{n}", "l4", l4, {GPU: 2}, is_down=n == 2) for n in range(3)),
        *(node(f"cpu-{n}", "cpu") for n in range(40)),
    ]
    tenants = [
        *(tenant(f"v6e-a-{host}", "RayCluster/train", {TPU: 4}) for host in range(4)),
        tenant("v6e-b-0", "Job/probe", {TPU: 4}, "speech"),
        tenant("l4-0", "Job/embed", {GPU: 1}),
        *(tenant(f"cpu-{n}", "ReplicaSet/web", {"cpu": 1 + n % 8}) for n in range(16)),
    ]
    return Capacity(nodes=tuple(nodes), pods=tuple(tenants), **gaps)


LAYOUT = {"cpu-1": {labels.HEAD_GROUP: 1}, **{f"v6e-c-{host}": {"tpu": 1} for host in range(4)}}
