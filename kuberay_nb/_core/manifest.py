"""Read and edit Kubernetes objects as plain dicts. A missing or wrong value reads as absent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any

from kuberay_nb._core.arguments import plain
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.quantities import quantity_or_none

MAX_REPLICAS = 2**31 - 1

# Paths from a head or worker group. The Ray container is the first, whatever its name.
POD = ("template", "spec")
CONTAINER = (*POD, "containers", 0)

Tree = dict[str, Any]

_MAX_DEPTH = 100


def dig(mapping: object, *path: str | int, default: Any = None) -> Any:
    """The value at a path of keys and list positions, or `default` if it is absent or null."""
    value = mapping
    for step in path:
        if type(value) is dict or isinstance(value, Mapping):  # the first is much faster
            value = value.get(step)
        elif isinstance(value, list | tuple) and isinstance(step, int):
            value = value[step] if -len(value) <= step < len(value) else None
        else:
            return default
    return default if value is None else value


def dig_text(mapping: object, *path: str | int) -> str | None:
    value = dig(mapping, *path)
    return value if isinstance(value, str) else None


def dig_int(mapping: object, *path: str | int, default: int) -> int:
    value = dig(mapping, *path)
    return value if isinstance(value, int) and not isinstance(value, bool) else default


def dig_mapping(mapping: object, *path: str | int) -> Mapping[str, Any]:
    value = dig(mapping, *path)
    return value if isinstance(value, Mapping) else {}


def dig_texts(mapping: object, *path: str | int, without: Collection[str] = ()) -> dict[str, str]:
    """The entries of the mapping at a path whose values are text, such as labels."""
    entries = dig_mapping(mapping, *path).items()
    return {key: value for key, value in entries if isinstance(value, str) and key not in without}


def dig_items(mapping: object, *path: str | int) -> list[Mapping[str, Any]]:
    """The mappings in the list at a path."""
    value = dig(mapping, *path)
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def named(mapping: object, *path: str | int, name: object) -> Mapping[str, Any] | None:
    """The item of a list that has this name. As with env, the last one counts."""
    return next((i for i in reversed(dig_items(mapping, *path)) if i.get("name") == name), None)


def condition_of(resource: object, kind: str) -> Mapping[str, Any]:
    """The status condition of this type, or an empty mapping."""
    conditions = dig_items(resource, "status", "conditions")
    return next((condition for condition in conditions if condition.get("type") == kind), {})


def is_pod_ready(pod: object) -> bool:
    return condition_of(pod, "Ready").get("status") == "True"


def env_value(container: object, name: str) -> str | None:
    """A variable's literal value."""
    return dig_text(named(container, "env", name=name), "value")


def resource_of(container: object, resource: str) -> Fraction | None:
    """A container's limit for a resource, or else its request."""
    request = dig(container, "resources", "requests", resource)
    return quantity_or_none(dig(container, "resources", "limits", resource, default=request))


def replica_bounds(group: object) -> tuple[int, int]:
    """A worker group's minimum and maximum, with the CRD's defaults."""
    least = dig_int(group, "minReplicas", default=0)
    return least, dig_int(group, "maxReplicas", default=MAX_REPLICAS)


def wanted_replicas(group: object) -> int:
    """How many replicas the operator will keep: clamped to the bounds, and none if suspended."""
    if dig(group, "suspend") is True:
        return 0
    least, most = replica_bounds(group)
    return max(0, min(max(dig_int(group, "replicas", default=0), least), most))


def hosts_per_replica(group: object) -> int:
    return max(1, dig_int(group, "numOfHosts", default=1))


def pods_per_claim(cluster: object) -> Counter[str]:
    """How many Pods of a RayCluster may mount each claim. ReadWriteOnce can serve only one."""
    autoscaled = dig(cluster, "spec", "enableInTreeAutoscaling") is True
    groups = [(dig(cluster, "spec", "headGroupSpec"), 1)]
    for group in dig_items(cluster, "spec", "workerGroupSpecs"):
        replicas = replica_bounds(group)[1] if autoscaled else wanted_replicas(group)
        groups.append((group, replicas * hosts_per_replica(group)))
    pods: Counter[str] = Counter()
    for group, count in groups:
        volumes = dig_items(group, *POD, "volumes")
        claims = {dig_text(volume, "persistentVolumeClaim", "claimName") for volume in volumes}
        pods.update({claim: count for claim in claims if claim})
    return pods


def plain_copy(value: Any, depth: int = 0) -> Any:
    """A deep copy in dicts and lists. Parts that YAML anchors shared become separate."""
    if type(value) is str:
        return value
    if depth > _MAX_DEPTH:
        raise InvalidSpec(
            f"The manifest nests more than {_MAX_DEPTH} levels deep. Look for a part that "
            "contains itself."
        )
    if isinstance(value, Mapping):
        return {plain(key): plain_copy(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_copy(item, depth + 1) for item in value]
    return plain(value)


def put(tree: Tree, path: FieldPath, value: object) -> None:
    """Set the value at a path, making what is missing. None removes it."""
    if value is None:
        _remove(tree, path)
        return
    parent: Any = tree
    for depth, step in enumerate(path):
        fits = isinstance(parent, list if isinstance(step, int) else dict)
        if not fits:
            raise _wrong_type(path[:depth], "list" if isinstance(step, int) else "mapping")
        if isinstance(step, int) and step == len(parent):
            parent.append(None)
        if depth == len(path) - 1:
            parent[step] = value
        elif dig(parent, step) is None:
            parent[step] = [] if isinstance(path[depth + 1], int) else {}
        parent = parent[step]


def put_item(tree: Tree, path: FieldPath, item: Tree, *, key: str = "name") -> None:
    """Replace the list's items that have the same `key`, or else append."""
    items = _list_at(tree, path)
    same = [dig(old, key) == item[key] for old in items]
    replaced = [plain_copy(item) if hit else old for old, hit in zip(items, same, strict=True)]
    put(tree, path, replaced if any(same) else [*items, item])


def add_item(tree: Tree, path: FieldPath, item: Tree, *, key: str = "name") -> None:
    """Append to a list, unless it has an item with the same `key`."""
    if all(dig(old, key) != item[key] for old in _list_at(tree, path)):
        put_item(tree, path, item, key=key)


def drop_items(tree: Tree, path: FieldPath, unwanted: Callable[[Any], bool]) -> None:
    """Remove some of a list's items, and the list with the last of them."""
    items = _list_at(tree, path)
    kept = [item for item in items if not unwanted(item)]
    if len(kept) < len(items):
        put(tree, path, kept or None)


def drop_named(tree: Tree, path: FieldPath, *names: object, key: str = "name") -> None:
    """Remove the list's items that have any of these names."""
    drop_items(tree, path, lambda item: dig(item, key) in names)


def put_entries(
    tree: Tree, path: FieldPath, old: Mapping[str, Any], new: Mapping[str, Any]
) -> None:
    """Turn the entries `old` of a mapping into `new`. Its other entries stay."""
    for key in {**new, **old}:
        if old.get(key) != new.get(key):
            put(tree, (*path, key), new.get(key))


def put_resource(group: Tree, resource: str, quantity: str | None) -> None:
    """Set the Ray container's request and limit alike: Ray reads one, the scheduler the other."""
    for side in ("requests", "limits"):
        put(group, (*CONTAINER, "resources", side, resource), quantity)


def identity(item: object) -> str:
    """A key that identifies a list's item across edits: its name or mount path, or else itself."""
    names = (dig(item, key) for key in ("groupName", "mountPath", "name"))
    return repr(next(filter(None, names), item))


def _remove(tree: Tree, path: FieldPath) -> None:
    parent = dig(tree, *path[:-1])
    if isinstance(parent, dict) and path[-1] in parent:
        del parent[path[-1]]
        # KubeRay up to 1.3 requires rayStartParams, even when it is empty.
        if not parent and len(path) > 1 and path[-2] != "rayStartParams":
            _remove(tree, path[:-1])


def _list_at(tree: Tree, path: FieldPath) -> list[Any]:
    items = dig(tree, *path, default=[])
    if not isinstance(items, list):
        raise _wrong_type(path, "list")
    return items


def _wrong_type(path: FieldPath, expected: str) -> InvalidSpec:
    field = ".".join(map(str, path)) or "the group"
    return InvalidSpec(
        f"Cannot make this edit, because {field} is not a {expected}. Fix the manifest first."
    )
