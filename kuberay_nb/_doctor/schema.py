"""Check a manifest against the CRD schema, and suggest names for unknown fields."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._spec.schema import Schema, schema_of

TYPES: dict[str | None, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), "a list"),
    "object": ((dict,), "a mapping"),
    None: ((str, int), "text or a whole number"),
}
# Names from older KubeRay, from its Helm chart or from a neighbouring type.
_MISTAKEN_FOR = {
    "name": ("groupName", "secretName", "claimName"),
    "head": ("headGroupSpec",),
    "headGroup": ("headGroupSpec",),
    "workerGroups": ("workerGroupSpecs",),
    "rayClusterSpec": ("rayClusterConfig",),
    "rayClusterConfig": ("rayClusterSpec",),
    "rayStartParameters": ("rayStartParams",),
    "enableAutoscaling": ("enableInTreeAutoscaling",),
    "runtimeEnv": ("runtimeEnvYAML",),
    "storageClass": ("storageClassName",),
}
_COUNTS = ("replicas", "minReplicas", "maxReplicas", "numOfHosts")


@dataclass(frozen=True)
class SchemaField:
    """A field, written or not, and what the schema expects there."""

    field: Field
    expected: Schema

    @property
    def known(self) -> Mapping[str, Schema]:
        known: Mapping[str, Schema] = self.expected.get("properties", {})
        return known

    @property
    def is_mistyped(self) -> bool:
        """Whether the value has the wrong type. A null is wrong only in a list."""
        if not self.field:
            return isinstance(self.field.path[-1], int)
        return type(self.field.value) not in TYPES[self.expected.get("type")][0]

    def child(self, name: str) -> SchemaField:
        inner = self.known.get(name, self.expected.get("additionalProperties", {}))
        return SchemaField(self.field[name], inner)

    def walk(self) -> Iterator[SchemaField]:
        yield self
        for item in self.field.items if "items" in self.expected else ():
            yield from SchemaField(item, self.expected["items"]).walk()
        for name in self.field.entries:
            if (child := self.child(name)).expected:
                yield from child.walk()


def schema_fields(resource: Resource) -> Iterator[SchemaField]:
    """Yield every field of the manifest that the schema describes."""
    return SchemaField(resource.top, schema_of(resource.kind)).walk()


def unknown_fields(resource: Resource) -> Iterator[tuple[Field, SchemaField]]:
    """Yield each field that the schema does not allow where it is, with its parent."""
    for place in schema_fields(resource):
        for name, child in place.field.entries.items():
            # The API server ignores a null, such as the creationTimestamp that Go programs write.
            is_unknown = place.known and name not in place.known
            if child and (is_unknown or _is_overindented(child, place)):
                yield child, place


def similar_field(unknown: Field, parent: SchemaField) -> SchemaField | None:
    """Return the known field that an unknown one is probably a misspelling of."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    by_letters, typed = {letters(name): name for name in parent.known}, letters(unknown.key)
    # A longer name that contains a known one, such as rayVersionPolicy, is more likely new.
    close = difflib.get_close_matches(typed, by_letters, cutoff=0.8)
    names = [name for name in _MISTAKEN_FOR.get(unknown.key, ()) if name in parent.known]
    names += [by_letters[name] for name in close if abs(len(name) - len(typed)) <= 2]
    return parent.child(names[0]) if names else None


def right_locations(resource: Resource, unknown: Field, parent: SchemaField) -> list[SchemaField]:
    """List the nearest places that take a field of this name and shape, the likeliest first."""
    if location := _map_for(unknown, parent):
        return [location.child(unknown.key)]

    def shared_steps(place: SchemaField) -> int:
        pairs = zip(place.field.path, unknown.path, strict=False)
        return next((i for i, (a, b) in enumerate(pairs) if a != b), len(place.field.path))

    own = next((group.spec for group in resource.groups if unknown.is_inside(group.spec)), None)
    others = [group.spec for group in resource.groups if own and group.spec is not own]
    locations = [
        location
        for place in schema_fields(resource)
        if isinstance(place.field.value, Mapping)
        and not any(place.field.is_inside(other) for other in others)
        for location in _locations_in(place, unknown)
        if not location.field.is_inside(unknown)
    ]
    nearest = max(map(shared_steps, locations), default=0)
    # A Pod may have resources of its own, but the operator reads only its container's.
    return sorted(
        (location for location in locations if shared_steps(location) == nearest),
        key=lambda location: (_is_of_whole_pod(location.field), len(location.field.path)),
    )


def _is_of_whole_pod(field: Field) -> bool:
    return ("template", "spec", "resources") in (field.path[-3:], field.path[-4:-1])


def _locations_in(place: SchemaField, unknown: Field, depth: int = 0) -> Iterator[SchemaField]:
    """Yield where a field could go: in this mapping, or up to two unwritten levels below it."""
    for child in map(place.child, place.known):
        is_nested = child.expected.get("type") in ("object", "array")
        if child.field.key == unknown.key and is_nested == isinstance(unknown.value, dict | list):
            yield child
        elif not child.field and depth < 2:
            yield from _locations_in(child, unknown, depth + 1)


def _is_overindented(entry: Field, parent: SchemaField) -> bool:
    """Whether a field is indented so far that it became an entry of the map above it."""
    if "additionalProperties" not in parent.expected:
        return False
    is_nested = isinstance(entry.value, dict | list)
    if parent.field.key == "rayStartParams":
        return entry.key in _COUNTS or (is_nested and entry.key == "template")
    return is_nested


def _map_for(unknown: Field, parent: SchemaField) -> SchemaField | None:
    """Return the map that an entry fell out of, by being indented too little."""
    if isinstance(unknown.value, dict | list):
        return None
    is_qualified = "/" in unknown.key
    belongs = {
        "limits": is_qualified or unknown.key in ("cpu", "memory", "ephemeral-storage"),
        "nodeSelector": is_qualified,
        "rayStartParams": "-" in unknown.key and not is_qualified,
    }
    return next((parent.child(name) for name in parent.known if belongs.get(name)), None)
