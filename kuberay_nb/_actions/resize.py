"""A cluster's design with the object stores that would have spared its jobs their spilling."""

from __future__ import annotations

from collections.abc import Iterable

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec, NotFound, shown
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.spill import default_object_store
from kuberay_nb._sizing.spill_owners import Spilling, Store
from kuberay_nb._spec.cluster import ClusterSpec

_MOST_OF_A_HOST = 0.6


def stores_for(spilling: Spilling, job: object) -> list[Store]:
    """The stores for the job of this id, or with None for all."""
    if job is not None and job not in [driver.job for driver in spilling.drivers]:
        raise NotFound(f'The cluster has no job {shown(job)}. Give an id from spill(by="job").')
    return spilling.stores(None if job is None else str(job))


def with_stores(spec: ClusterSpec, stores: Iterable[Store]) -> ClusterSpec:
    """Give groups these stores, and the memory for them. Nothing shrinks."""
    groups = {HEAD_GROUP: spec.head, **{group.name: group for group in spec.workers}}
    for store in stores:
        if (group := groups.get(store.group)) is None:
            continue
        memory = arguments.capacity(group.memory, "memory") if group.memory else None
        now = max(store.now_bytes, default_object_store(memory or 0))
        if group.object_store:
            now = arguments.capacity(group.object_store, "object store size")
        if store.size_bytes <= now:
            continue
        changes = {"object_store": store.size_bytes}
        if memory and isinstance(getattr(group, "accelerator", None), Slice):
            if store.size_bytes > _MOST_OF_A_HOST * memory:
                raise InvalidSpec(
                    f"Group {store.group} would need an object store of "
                    f"{format_bytes(store.size_bytes)}, which leaves too little of a TPU host's "
                    f"{format_bytes(memory)}. Do that work in a group of CPU Pods, or let it "
                    "spill to a volume. In Python, plan_spill sizes one."
                )
        elif memory and store.size_bytes > default_object_store(memory):
            changes["memory"] = memory + store.size_bytes - now  # the heap keeps its size
        spec = spec.replace_group(store.group, **changes)
    return spec
