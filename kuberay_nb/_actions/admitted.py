"""What Kueue added to a cluster that it admitted, and which edits make it evict that cluster."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, NamedTuple

from kuberay_nb._actions.launch import with_topology
from kuberay_nb._core.errors import Forbidden, NotFound
from kuberay_nb._core.manifest import (
    POD,
    dig,
    dig_items,
    dig_mapping,
    hosts_per_replica,
    put,
)
from kuberay_nb._doctor.kueue.pod_sets import pods_counted
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._spec.code_files import groups_in
from kuberay_nb._spec.job_status import queue_of

EVICTION = (
    "Kueue evicts it for this edit: every Pod is deleted, the head too, so every job ends and the "
    "object store is lost. It then waits in the queue again."
)

_KUEUE = "kueue.x-k8s.io"
# The fields of a Pod template that Kueue adds to, each with its name in a flavor or a check.
_FIELDS = {
    ("metadata", "labels"): ("labels",),
    ("metadata", "annotations"): ("annotations",),
    ("spec", "nodeSelector"): ("nodeLabels", "nodeSelector"),
    ("spec", "tolerations"): ("tolerations",),
    ("spec", "schedulingGates"): (),
}


class _Entry(NamedTuple):
    """One pair of a template's mapping, or with no `key` one item of its list."""

    field: tuple[str, str]
    key: str | None
    value: Any

    @property
    def is_kueues(self) -> bool:
        return str(self.key or dig(self.value, "name")).startswith(f"{_KUEUE}/")


# Kueue's webhook adds it at creation, only if its feature gate lets the workload be elastic.
_ELASTIC = _Entry(("spec", "schedulingGates"), None, {"name": f"{_KUEUE}/elastic-job"})


@dataclass(frozen=True)
class Admission:
    """Kueue's hold on a cluster. Every `config` is a RayCluster's spec."""

    config: Object
    added: Mapping[str, list[_Entry]]
    """By Pod set, what Kueue added to its template."""
    is_exact: bool
    """False if the Workload may not be read. `added` then has all that Kueue may have added."""

    @property
    def is_waiting(self) -> bool:
        return bool(self.config.get("suspend"))

    def evicts(self, config: Mapping[str, Any]) -> bool:
        """Whether Kueue stops the cluster when its spec becomes this."""
        old, new = _pod_sets(self.config), _pod_sets(config)
        if self.is_waiting or (self._is_elastic and old.keys() == new.keys()):
            return False
        return [*map(_compared, old.values())] != [*map(_compared, new.values())]

    def keep(self, config: Object) -> list[str]:
        """Put what Kueue added into `config`, and return a warning for each value it overrides."""
        warnings = []
        for name, group in self._with_demands(config).items():
            for entry in self.added.get(name, ()):
                asked = dig(group, "template", *entry.field, entry.key or "")
                if asked in (None, entry.value) or self.is_exact:
                    _add(group, entry)
                if asked not in (None, entry.value) and self.is_exact and not entry.is_kueues:
                    warnings.append(
                        f"{entry.key} of {name} stays {entry.value}, as Kueue admitted it so."
                    )
        return warnings

    def requeued(self, ref: ResourceRef, manifest: Object, *, was_read: bool) -> Any:
        """The spec with which to ask for a new admission. `was_read` from the running cluster.

        It is sent suspended. Were Kueue to suspend it, Kueue would also put back each group's old
        node selector and tolerations, by position, and so undo a part of the edit.
        """
        manifest = copy.deepcopy(manifest)
        config = config_of(manifest)
        config["suspend"] = True
        marks = [entry for added in self.added.values() for entry in added if entry.is_kueues]
        for name, group in _pod_sets(config).items():
            placed = self.added.get(name, []) if was_read else []
            for entry in [*marks, *placed] if self.is_exact else ():
                _remove(group, entry)
        self._with_demands(config)
        return with_topology(ref.client, manifest, namespace=ref.namespace)["spec"]

    @property
    def _is_elastic(self) -> bool:
        return _ELASTIC in _entries(dig(self.config, "headGroupSpec", "template"))

    def _with_demands(self, config: Object) -> dict[str, Object]:
        """Its Pod sets, given the elastic gate, and the slice annotations that still hold."""
        groups, running = _pod_sets(config), _pod_sets(self.config)
        for name, group in groups.items():
            if self._is_elastic:
                _add(group, _ELASTIC)
            old = running.get(name, {})
            # Kueue refuses a slice size above the number of Pods.
            holds = pods_counted(group) > 0 and hosts_per_replica(group) == hosts_per_replica(old)
            notes = dig_mapping(group, "template", "metadata", "annotations")
            has_own = any(fnmatch(str(key), f"{_KUEUE}/podset-*-topology") for key in notes)
            for entry in _entries(old.get("template")):
                if str(entry.key).startswith(f"{_KUEUE}/podset-slice-") and not (holds and has_own):
                    (_add if holds else _remove)(group, entry)
        return groups


def config_of(resource: Object) -> Any:
    """The spec of a RayCluster, or of a RayService's clusters."""
    spec = resource.get("spec")
    return dig(spec, "rayClusterConfig") if resource["kind"] == "RayService" else spec


def is_managed(resource: Object) -> bool:
    """Whether Kueue may manage it. Kueue can be set to take resources that name no queue."""
    marks = dig(config_of(resource), "headGroupSpec", "template", "metadata", "labels", default={})
    return bool(queue_of(resource)) or f"{_KUEUE}/podset" in marks


def read_admission(client: Client, resource: Object) -> Admission | None:
    """None unless Kueue holds this very resource. It ignores the cluster of a job that it runs."""
    config = config_of(resource)
    if not is_managed(resource):
        return None
    if config.get("suspend"):
        return Admission(config, {}, is_exact=True)
    has = {name: [*_entries(group.get("template"))] for name, group in _pod_sets(config).items()}
    try:
        api, workload = _workload(client, resource["metadata"])
    except NotFound:
        return None
    except Forbidden:
        is_jobs = dig(resource, "metadata", "ownerReferences", 0, "kind") == "RayJob"
        return None if is_jobs else Admission(config, has, is_exact=False)
    added = {}
    for pod_set in dig_items(workload, "spec", "podSets"):
        name, own = pod_set["name"], [*_entries(pod_set.get("template"))]
        added[name] = [entry for entry in has.get(name, ()) if entry not in own]
        # The rest of what the Workload lacks came from an edit since, which Kueue ignored.
        with contextlib.suppress(Forbidden, NotFound):
            offered = [*_offered(client, api, workload, name)]
            added[name] = [entry for entry in added[name] if entry.is_kueues or entry in offered]
    return Admission(config, added, is_exact=True)


def _workload(client: Client, metadata: Object) -> tuple[str, Object]:
    """Kueue's API, and the Workload that holds the resource's quota. Raises `NotFound`."""
    api = f"/apis/{client.get(f'/apis/{_KUEUE}')['preferredVersion']['groupVersion']}"
    path = paths.namespaced(api, metadata["namespace"], "workloads")
    found = client.get(path, labelSelector=f"{_KUEUE}/job-uid={metadata['uid']}")["items"]
    if not (admitted := [each for each in found if dig(each, "status", "admission")]):
        raise NotFound(f"Kueue has admitted no Workload of {metadata['name']}.")
    return api, max(admitted, key=lambda each: each["metadata"]["creationTimestamp"])


def _offered(client: Client, api: str, workload: Object, name: str) -> Iterator[_Entry]:
    """What a Pod set's flavors and admission checks add to its template."""
    sources = [
        client.get(f"{api}/resourceflavors/{flavor}").get("spec")
        for assignment in dig_items(workload, "status", "admission", "podSetAssignments")
        if assignment["name"] == name
        for flavor in set(dig(assignment, "flavors", default={}).values())
    ]
    for check in dig_items(workload, "status", "admissionChecks"):
        sources += [each for each in dig_items(check, "podSetUpdates") if each["name"] == name]
    for source in sources:
        for field, names in _FIELDS.items():
            for key in names:
                yield from _entries_in(field, dig(source, key))


def _pod_sets(config: Mapping[str, Any]) -> dict[str, Object]:
    return {str(group.get("groupName", "head")).lower(): group for group in groups_in(config)}


def _compared(group: Object) -> tuple[object, ...]:
    """What Kueue compares with the Workload."""
    return pods_counted(group), dig(group, *POD, "containers"), dig(group, *POD, "initContainers")


def _entries(template: object) -> Iterator[_Entry]:
    for field in _FIELDS:
        yield from _entries_in(field, dig(template, *field))


def _entries_in(field: tuple[str, str], held: Any) -> list[_Entry]:
    if isinstance(held, Mapping):
        return [_Entry(field, key, value) for key, value in held.items()]
    return [_Entry(field, None, item) for item in dig_items(held)]


def _add(group: Object, entry: _Entry) -> None:
    path = ("template", *entry.field)
    if entry.key is not None:
        put(group, (*path, entry.key), entry.value)
    elif entry.value not in (items := dig_items(group, *path)):
        put(group, path, [*items, entry.value])


def _remove(group: Object, entry: _Entry) -> None:
    path = ("template", *entry.field)
    if entry not in _entries(group.get("template")):
        return
    if entry.key is not None:
        put(group, (*path, entry.key), None)
    else:
        put(group, path, [item for item in dig_items(group, *path) if item != entry.value] or None)
