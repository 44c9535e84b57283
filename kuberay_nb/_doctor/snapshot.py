"""Objects of a cluster, frozen at one time, with a record of what could not be read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.wire import WireEvent, trim_event
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.scheduling import node_of

Wire = TypeVar("Wire")

_LONGEST_QUOTE = 500

FORMAT = 1
# The record is an item of the List, so that the file is still what kubectl would print.
_RECORD = "kuberay-nb-snapshot"
_TIME_KEY = re.compile(r"(?<!deletion)Timestamp$|Time$|(started|finished)At$")


class Snapshot:
    """Kubernetes objects as read at one time, indexed by kind, name, cluster and event."""

    def __init__(self, objects: Iterable[Mapping[str, Any]]) -> None:
        self._by_kind: dict[str, list[Field]] = defaultdict(list)
        self._by_name: dict[tuple[str, str], list[Field]] = defaultdict(list)
        self.objects = list(objects)
        for field in map(Field.of, self.objects):
            self._by_kind[field["kind"].text].append(field)
            self._by_name[field["kind"].text, name_of(field)].append(field)
        self._record = self.find("ConfigMap", _RECORD)
        self.has_record = self._record is not None
        data = self._record["data"] if self._record else Field.of({})
        if data["format"] and str(data["format"].value) != str(FORMAT):
            raise InvalidSpec(
                f"This snapshot has format {data['format'].value}, and this version of kuberay-nb "
                f"reads format {FORMAT}. Upgrade kuberay-nb."
            )
        # In a file from elsewhere, a kind that is absent was not collected.
        self._collected = {*self._by_kind, *data["collected"].text.split()}
        self.unread = {
            key.removeprefix("unread."): reason.text
            for key, reason in data.entries.items()
            if key.startswith("unread.")
        }

    @cached_property
    def now(self) -> float:
        """When the snapshot was taken. For a file from kubectl, the latest time in it."""
        return max(_times(self._record.value if self._record else self.objects), default=0.0)

    @property
    def has_clock(self) -> bool:
        """Whether `now` can be trusted. In a stuck cluster, only events show time passing."""
        return self.has_record or self.knows("Event")

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in map(node_of, self.of("Node"))}

    @property
    def clusters_with_pods(self) -> list[tuple[str, str]]:
        """The namespace and name of each RayCluster that Pods' labels name."""
        return [(space, name) for space, kind, name in self._pods if kind == "RayCluster"]

    def of(self, kind: str, *, namespace: str | None = None) -> list[Field]:
        found = self._by_kind.get(kind, [])
        return [field for field in found if namespace is None or namespace_of(field) == namespace]

    def find(self, kind: str, name: str, *, namespace: str | None = None) -> Field | None:
        named = self._by_name.get((kind, name), ())
        return next((field for field in named if namespace in (None, namespace_of(field))), None)

    def pods_of(self, kind: str, name: str, *, namespace: str) -> list[Field]:
        """List a RayCluster's Ray Pods, or a RayJob's submitters, by their labels."""
        return self._pods.get((namespace, kind, name), [])

    def events_in(self, namespace: str) -> Mapping[tuple[str, str], list[LiveEvent]]:
        """Map the kind and name of each object to its events, oldest first."""
        return self._events.get(namespace, {})

    def knows(self, kind: str) -> bool:
        """Whether this kind was collected, so that an object that is absent does not exist."""
        return kind in self._collected and kind not in self.unread

    def age(self, time: Field) -> float:
        """Seconds from a timestamp to the snapshot's own latest time."""
        return self.now - (seconds(time.text) or self.now)

    def is_recent(self, time: Field, grace_seconds: float) -> bool:
        """Whether a timestamp is known to be less than `grace_seconds` old."""
        return self.has_clock and bool(time) and self.age(time) < grace_seconds

    @cached_property
    def _pods(self) -> dict[tuple[str, str, str], list[Field]]:
        found = defaultdict(list)
        for pod in self.of("Pod"):
            namespace, own = namespace_of(pod), pod["metadata", "labels"]
            if job := own["job-name"].text or own["batch.kubernetes.io/job-name"].text:
                found[namespace, "RayJob", job].append(pod)
            elif own[labels.RAY_GROUP].text:
                found[namespace, "RayCluster", own[labels.RAY_CLUSTER].text].append(pod)
        return found

    @cached_property
    def _events(self) -> dict[str, dict[tuple[str, str], list[LiveEvent]]]:
        found: dict[str, dict[tuple[str, str], list[LiveEvent]]] = defaultdict(dict)
        for event in sorted(
            filter(None, map(LiveEvent.of, self.of("Event"))), key=attrgetter("time")
        ):
            found[namespace_of(event.field)].setdefault((event.kind, event.name), []).append(event)
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class LiveEvent:
    """A Kubernetes event, from either of the two event APIs."""

    field: Field
    time: float
    """When it was last seen."""
    count: int
    reason: str
    message: str
    kind: str
    name: str
    uid: str
    """With `kind` and `name`, of the object that it is about."""

    @classmethod
    def of(cls, field: Field) -> LiveEvent | None:
        value = field.value
        # `kubectl get events.events.k8s.io` names some fields differently.
        if field["regarding"]:
            value = {
                **value,
                "involvedObject": value["regarding"],
                "message": value.get("note"),
                "lastTimestamp": value.get("deprecatedLastTimestamp"),
            }
        if (wire := decoded(value, WireEvent)) is None:
            return None
        about, trimmed = wire.involved_object, trim_event(wire)
        return cls(
            field=field,
            time=trimmed.time,
            count=trimmed.count or 1,
            reason=wire.reason,
            message=sentence(wire.message),
            kind=about.kind,
            name=about.name,
            uid=about.uid,
        )


def latest(events: Sequence[LiveEvent], *reasons: str) -> LiveEvent | None:
    """Return the last event that has one of these reasons."""
    return next((event for event in reversed(events) if event.reason in reasons), None)


def sentence(text: str, *, keep_end: bool = False) -> str:
    """Shorten text to one line that can be quoted. `keep_end` suits a log or a traceback."""
    line = " ".join(text.split()).rstrip(". ")
    if len(line) <= _LONGEST_QUOTE:
        return f"{line}." if line else ""
    return f"…{line[-_LONGEST_QUOTE:]}." if keep_end else f"{line[:_LONGEST_QUOTE]}…"


def decoded(value: object, kind: type[Wire]) -> Wire | None:
    """Convert an object to a struct, or return None if it is too damaged."""
    try:
        return msgspec.convert(_without_nulls(value), kind)
    except msgspec.ValidationError:
        return None


def record(
    *, time: datetime, collected: Iterable[str], unread: Mapping[str, str]
) -> dict[str, Any]:
    """Build the item that says when a snapshot was taken, and which kinds were read."""
    stamp = time.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": _RECORD, "creationTimestamp": stamp},
        "data": {
            "format": str(FORMAT),
            "collected": " ".join(sorted(collected)),
            **{f"unread.{kind}": reason for kind, reason in sorted(unread.items())},
        },
    }


def name_of(resource: Field) -> str:
    return resource["metadata", "name"].text


def namespace_of(resource: Field) -> str:
    return resource["metadata", "namespace"].text or "default"


def condition(resource: Field, name: str) -> Field:
    return resource["status", "conditions"].named(name, key="type")


def seconds(text: str) -> float | None:
    """Parse an RFC 3339 time to seconds since the epoch."""
    try:
        return msgspec.convert(text, datetime).timestamp()
    except (msgspec.ValidationError, OverflowError, ValueError):
        return None


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _times(value: object) -> Iterator[float]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if isinstance(item, str) and _TIME_KEY.search(str(key)) and (time := seconds(item)):
                yield time
            elif key != "spec":
                yield from _times(item)
    elif isinstance(value, list):
        for item in value:
            yield from _times(item)
