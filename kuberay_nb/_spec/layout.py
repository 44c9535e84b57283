"""What a RayCluster asks for, group by group, and whether its Pods amount to that."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_items, hosts_per_replica, wanted_replicas
from kuberay_nb._core.records import Group, Phase, Pod
from kuberay_nb._hardware.landing import Needs
from kuberay_nb._hardware.prices import LIST_PRICES, Prices
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.options.accelerator import read_accelerator
from kuberay_nb._spec.options.container import chips_of

Manifest = Mapping[str, Any]

_POD_PREFIX_LENGTH = 50  # where the operator cuts a Pod's name
# Five random characters end a Pod's name; its ephemeral claims add their volume's name.
_POD_SUFFIX = re.compile(r"-?[a-z0-9]{5}(-.+)?")


def group_specs(cluster: Manifest) -> dict[str, Manifest]:
    """A RayCluster's group specs by name, the head first."""
    workers = dig_items(cluster, "spec", "workerGroupSpecs")
    return {
        labels.HEAD_GROUP: dig(cluster, "spec", "headGroupSpec", default={}),
        **{str(dig(group, "groupName")): group for group in workers},
    }


def groups_of(cluster: Manifest, context: str = "") -> tuple[Group, ...]:
    """The groups, priced in the zone that they select, or else where the `context` is."""
    prices = LIST_PRICES._in_context(context)
    return tuple(_group(name, spec, prices) for name, spec in group_specs(cluster).items())


def phase_of(cluster: Manifest, groups: Iterable[Group], pods: Iterable[Pod]) -> Phase:
    """A cluster's phase, judged from its Pods: `status.state` stays `ready` whatever happens."""
    if dig(cluster, "spec", "suspend") is True:
        return "suspended"
    # A RayService's worker fails its probe for as long as it has no Serve replica.
    serves = dig(cluster, "metadata", "ownerReferences", 0, "kind") == "RayService"
    ready = (
        pod for pod in pods if pod.ready or (serves and not pod.is_head and pod.status == "Running")
    )
    return "starting" if short_groups(groups, ready) else "ready"


def short_groups(groups: Iterable[Group], pods: Iterable[Pod]) -> list[str]:
    """The groups for which these Pods make too few whole replicas. Two halves are no slice."""
    sizes = defaultdict(list)
    for (name, _), size in Counter((pod.group, pod.slice) for pod in pods).items():
        sizes[name].append(size)
    return [
        group.name
        for group in groups
        if sum(size // group.hosts for size in sizes[group.name]) < group.replicas
    ]


def is_child_name(cluster: Manifest, name: str) -> bool:
    """Whether the operator would give this name to one of the cluster's Pods or their claims."""
    own = cluster["metadata"]["name"]
    if not name.startswith(own[:_POD_PREFIX_LENGTH]):
        return False
    stems = ["head"]
    for group in list(group_specs(cluster))[1:]:
        stems += [f"{group}-worker", f"worker-{group}"]
    prefixes = (f"{own}-{stem}"[:_POD_PREFIX_LENGTH].lower() for stem in stems)
    return name == f"{own}-head" or any(
        name.startswith(prefix) and _POD_SUFFIX.fullmatch(name, len(prefix)) for prefix in prefixes
    )


def _group(name: str, spec: Manifest, prices: Prices) -> Group:
    pod = dig(spec, "template", "spec", default={})
    tpu, per_chip = read_accelerator(dict(spec)), None
    if isinstance(tpu, Slice):
        per_chip = prices._for(Needs.of(spec).selector)._slice(tpu).times(1 / tpu.chips).per_hour
    return Group(
        name=name,
        replicas=1 if name == labels.HEAD_GROUP else wanted_replicas(spec),
        hosts=hosts_per_replica(spec),
        chips_per_host=int(chips_of(spec)),
        tpu_accelerator=dig(pod, "nodeSelector", labels.TPU_ACCELERATOR),
        tpu_topology=dig(pod, "nodeSelector", labels.TPU_TOPOLOGY),
        price_per_chip_hour=per_chip,
    )
