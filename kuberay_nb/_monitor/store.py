"""One cluster's Pods, events and readings: written by watches and pollers, read as a `State`."""

from __future__ import annotations

import threading
import time
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import msgspec

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Error
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.records import (
    ChipReading,
    Event,
    Group,
    JobSpan,
    Phase,
    Pod,
    Sample,
    Source,
    SpillReading,
    State,
    Topic,
    UsageReading,
)
from kuberay_nb._core.redaction import Masker, secrets_in
from kuberay_nb._core.wire import Metadata, WireEvent, WirePod, trim_event, trim_pod
from kuberay_nb._kube.client import Object
from kuberay_nb._kube.watch import WentSilent
from kuberay_nb._monitor import history
from kuberay_nb._spec.layout import groups_of, is_child_name, phase_of
from kuberay_nb._spec.scheduler import is_queued

# Past this many, sorting every row again is quicker than placing each.
_MAX_EDITS = 128

Kept = TypeVar("Kept")

MAX_EVENTS = 2000


class WireCluster(msgspec.Struct):
    metadata: Metadata
    spec: Object = {}
    status: Object = {}


class Store:
    """One cluster's data, bound to its uid so that a later namesake's is never mixed in."""

    def __init__(self, resource: Object, *, context: str) -> None:
        metadata = msgspec.convert(resource["metadata"], Metadata)
        self.name, self.uid = metadata.name, metadata.uid
        self.namespace: str = resource["metadata"]["namespace"]
        self.resource = resource
        self._secrets = set(secrets_in(resource))
        self._masker = Masker(secrets=self._secrets)
        self._created = metadata.created or 0
        self.changed = threading.Condition()
        self.clusters: WatchCache[WireCluster] = WatchCache(self._own, self.changed, None)
        self.pods: WatchCache[Pod] = WatchCache(self._own_pod, self.changed, None)
        self.events: WatchCache[Event] = WatchCache(self._own_event, self.changed, MAX_EVENTS)
        self._tables: dict[Topic, WatchCache[Any]] = {
            "cluster": self.clusters,
            "pods": self.pods,
            "events": self.events,
        }
        # The history grows under a lock of its own, so that a Pod's change does not wait for it.
        self._extending = threading.Lock()
        self._names: set[str] = set()
        self._claim_sizes: dict[str, int] = {}
        self._foreign_pods: set[str] = set()
        self._outdated_uids = frozenset[str]()
        self._unread: Mapping[Topic, str] = {}
        self._unlisted: Mapping[Topic, str] = {}
        self._state = State(
            name=self.name,
            namespace=self.namespace,
            context=context,
            time=time.time(),
            groups=groups_of(resource, context),
        )

    @property
    def state(self) -> State:
        """The present state: the same object for as long as nothing has changed."""
        with self.changed:
            if self.clusters.dirty or self.pods.dirty or self.events.dirty:
                self._state = self._rebuilt()
            return self._state

    def set_claim_size(self, claim: str, size_bytes: int) -> None:
        with self.changed:
            self._claim_sizes[claim] = size_bytes
            self.pods.mark_all_edited()

    def set_findings(
        self, findings: Sequence[Finding], outdated: Iterable[str] | None, about: State
    ) -> None:
        """Take a diagnosis, with the uids of the outdated Pods, or None if it could not tell.

        `about` is the state in which it began.
        """
        # Without their sources, which would keep a whole snapshot alive.
        kept = tuple(replace(finding, _source=None) for finding in findings)
        with self.changed:
            if outdated is not None:
                self._outdated_uids = frozenset(outdated)
            state = self.state
            kept, names = _still_true(kept, about, state.phase, state.pods), self._outdated(state)
            if (kept, names) != (state.findings, state.outdated):
                self._state = replace(state, findings=kept, outdated=names)
                self.changed.notify_all()

    def set_jobs(self, jobs: tuple[JobSpan, ...], *, missing: str | None = None) -> None:
        with self.changed:
            state, self._unlisted = self.state, {"jobs": missing} if missing else {}
            if (jobs, self._missing()) != (state.jobs, state.missing):
                reasons = _same_if_equal(state.missing, self._missing())
                self._state = replace(state, time=time.time(), jobs=jobs, missing=reasons)
                self.changed.notify_all()

    def set_readings(
        self,
        spill: Mapping[str, SpillReading],
        chips: Mapping[str, tuple[ChipReading, ...]],
        usage: Mapping[str, UsageReading] | None = None,
        *,
        missing: Mapping[Topic, str],
        sources: Mapping[Topic, Source] | None = None,
    ) -> None:
        with self._extending:
            series = history.with_readings(self.state.history, spill, chips, usage)
            series = history.compacted(series, self._names)
            with self.changed:
                state = self.state
                self._unread = missing
                # With no chip's reading left, their source would only grow old, and then stale.
                earlier = {t: source for t, source in state.sources.items() if t != "tpu" or chips}
                self._state = replace(
                    state,
                    time=time.time(),
                    spill=spill,
                    chips=chips,
                    usage=usage or {},
                    sources=_same_if_equal(state.sources, {**earlier, **(sources or {})}),
                    history=series,
                    missing=_same_if_equal(state.missing, self._missing()),
                )
                self.changed.notify_all()

    def backfill(self, by_pod: Mapping[str, Sequence[Sample]]) -> None:
        """Puts points, oldest first, in front of each Pod's history. An overlap is dropped."""
        with self._extending:
            series = history.backfilled(self.state.history, by_pod)
            series = history.compacted(series, self._names)
            with self.changed:
                self._state = replace(self.state, history=series)
                self.changed.notify_all()

    def _rebuilt(self) -> State:
        state = self._state
        if self.clusters.dirty and (cluster := self.clusters.rows.get(self.uid)):
            self.resource = {**self.resource, "spec": cluster.spec, "status": cluster.status}
            groups = groups_of(self.resource, state.context)
            state = replace(state, groups=_same_if_equal(state.groups, groups))
        if self.pods.dirty:
            state = self._with_pods(state)
        if self.events.dirty:
            events = sorted(self.events.rows.values(), key=lambda event: event.time)
            state = replace(state, events=_same_if_equal(state.events, tuple(events)))
        for table in self._tables.values():
            table.mark_read()
        phase = self._phase(state.groups, state.pods)
        return replace(
            state,
            time=time.time(),
            phase=phase,
            outdated=self._outdated(state),
            findings=_still_true(state.findings, self._state, phase, state.pods),
            sources=_same_if_equal(state.sources, {**state.sources, **self._watch_sources()}),
            missing=_same_if_equal(state.missing, self._missing()),
        )

    def _outdated(self, state: State) -> tuple[str, ...]:
        uids = self._outdated_uids
        pods = state.pods if uids else ()
        names = [pod.name for pod in pods if pod.uid in uids and pod.status != "Terminating"]
        return _same_if_equal(state.outdated, tuple(names))

    def _with_pods(self, state: State) -> State:
        pods = _same_if_equal(state.pods, self._pods_after(state.pods))
        rows, edited = self.pods.rows, self.pods.edited
        if edited is not None and all(before and uid in rows for uid, before in edited.items()):
            return replace(state, pods=pods)
        self._names = names = {pod.name for pod in pods}
        return replace(
            state,
            pods=pods,
            spill=_only(state.spill, names),
            chips=_only(state.chips, names),
            usage=_only(state.usage, names),
        )

    def _pods_after(self, earlier: Sequence[Pod]) -> tuple[Pod, ...]:
        rows, edited = self.pods.rows, self.pods.edited
        if edited is None:
            return tuple(sorted(map(self._with_claim_size, rows.values()), key=_pod_order))
        pods = list(earlier)
        for uid, before in edited.items():
            if before is not None:
                place = _pod_order(before)
                at = bisect_left(pods, place, key=_pod_order)
                if uid in rows and _pod_order(rows[uid]) == place:
                    pods[at] = self._with_claim_size(rows[uid])
                    continue
                del pods[at]
            if uid in rows:
                insort(pods, self._with_claim_size(rows[uid]), key=_pod_order)
        return tuple(pods)

    def _with_claim_size(self, pod: Pod) -> Pod:
        if pod.volume_claim in self._claim_sizes:
            size = self._claim_sizes[pod.volume_claim]
            return msgspec.structs.replace(pod, volume_capacity_bytes=size)
        return pod

    def _phase(self, groups: Sequence[Group], pods: Sequence[Pod]) -> Phase:
        if self.clusters.listed and self.uid not in self.clusters.rows:
            return "deleted"
        return "queued" if is_queued(self.resource) else phase_of(self.resource, groups, pods)

    def _missing(self) -> Mapping[Topic, str]:
        errors = {topic: str(table.error) for topic, table in self._tables.items() if table.error}
        return {**errors, **self._unread, **self._unlisted}

    def _watch_sources(self) -> Mapping[Topic, Source]:
        tables = self._tables.items()
        return {topic: table.source for topic, table in tables if table.listed or table.error}

    def _own(self, cluster: WireCluster) -> WireCluster | None:
        if cluster.metadata.uid != self.uid:
            return None
        # Earlier secrets stay known, since running Pods keep their old settings.
        self._secrets.update(secrets_in(cluster.spec))
        self._masker = Masker(secrets=self._secrets)
        return cluster

    def _own_pod(self, pod: WirePod) -> Pod | None:
        for owner in pod.metadata.owner_references:
            if owner.uid == self.uid and pod.metadata.labels.group:
                return trim_pod(pod, self._masker)
        self._foreign_pods.add(pod.metadata.uid)
        return None

    def _own_event(self, wire: WireEvent) -> Event | None:
        about = wire.involved_object
        if about.uid == self.uid:
            return trim_event(wire, self._masker)
        # By name, since the events that matter most are about Pods that are already gone.
        if about.uid in self._foreign_pods or not is_child_name(self.resource, about.name):
            return None
        event = trim_event(wire, self._masker)
        return event if event.time >= self._created else None


class WatchCache(Generic[Kept]):
    """Rows by uid. `keep` trims an object, or gives None for another cluster's.

    With a `limit`, rows have a `time`, and the oldest go first.
    """

    def __init__(
        self, keep: Callable[[Any], Kept | None], changed: threading.Condition, limit: int | None
    ) -> None:
        self._keep, self._changed, self._limit = keep, changed, limit
        self.rows: dict[str, Kept] = {}
        self.listed = False
        self.error: Error | None = None
        self.dirty = False
        self.edited: dict[str, Kept | None] | None = {}
        """By uid, each changed row as it was at `mark_read`. None when any may have changed."""
        self._failed_at: float | None = None

    @property
    def source(self) -> Source:
        return Source(name="Kubernetes watch", time=self._failed_at if self.error else None)

    def replace(self, items: Iterable[Any]) -> None:
        kept: list[Any] = [(item.metadata.uid, row) for item in items if (row := self._keep(item))]
        if self._limit is not None:
            kept = sorted(kept, key=lambda pair: pair[1].time)[-self._limit :]
        with self._changed:
            self.rows, self.listed, self.error = dict(kept), True, None
            self.mark_all_edited()

    def change(self, item: Any, *, deleted: bool) -> None:
        uid, row = item.metadata.uid, None if deleted else self._keep(item)
        with self._changed:
            before = self.rows.pop(uid, None)
            if row is not None:
                self.rows[uid] = row
            if row == before:
                return
            if self._limit is not None and len(self.rows) > self._limit:
                del self.rows[next(iter(self.rows))]
                self.edited = None
            if self.edited is not None and len(self.edited) < _MAX_EDITS:
                self.edited.setdefault(uid, before)
                self._touch()
            else:
                self.mark_all_edited()

    def set_error(self, error: Error | None) -> None:
        """Record why the watch fails, until the next list or until it has resumed."""
        with self._changed:
            if self.error is None:
                silence = error.seconds if isinstance(error, WentSilent) else 0
                self._failed_at = time.time() - silence
            self.error = error
            self._touch()

    def raise_error(self) -> None:
        if error := self.error:
            raise type(error)(*error.args)

    def mark_all_edited(self) -> None:
        self.edited = None
        self._touch()

    def mark_read(self) -> None:
        self.dirty, self.edited = False, {}

    def _touch(self) -> None:
        self.dirty = True
        self._changed.notify_all()


def _still_true(
    findings: tuple[Finding, ...], about: State, phase: Phase, pods: Sequence[Pod]
) -> tuple[Finding, ...]:
    """Without what would mislead until the next diagnosis: another phase's, or a gone Pod's."""
    if phase != about.phase:
        return ()
    if pods is about.pods or not any(each.object.startswith("Pod/") for each in findings):
        return findings
    gone = {pod.name for pod in about.pods} - {pod.name for pod in pods}
    kept = tuple(each for each in findings if each.object.removeprefix("Pod/") not in gone)
    return _same_if_equal(findings, kept)


def _pod_order(pod: Pod) -> tuple[bool, str, int, int, str, str]:
    is_worker = pod.group != labels.HEAD_GROUP
    return is_worker, pod.group, pod.slice or 0, pod.host or 0, pod.name, pod.uid


def _only(by_pod: Mapping[str, Kept], names: set[str]) -> Mapping[str, Kept]:
    if by_pod.keys() <= names:
        return by_pod
    return {name: value for name, value in by_pod.items() if name in names}


def _same_if_equal(old: Kept, new: Kept) -> Kept:
    return old if old == new else new
