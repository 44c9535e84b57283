"""Keeps one cluster's store current, and tells subscribers when it changes."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Error, Forbidden, Unreachable
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.records import JobSpan, State
from kuberay_nb._core.timing import Deadline, Throttle, held, time_left
from kuberay_nb._core.wire import WireEvent, WirePod
from kuberay_nb._doctor.all_rules import LIVE_RULES
from kuberay_nb._doctor.diagnose import diagnose
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import CONNECT_SECONDS, READ_SECONDS, Client, Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._kube.watch import Watch
from kuberay_nb._monitor.job_spans import JobSpans
from kuberay_nb._monitor.poller import Poller
from kuberay_nb._monitor.snapshots import outdated_in, snapshot_of
from kuberay_nb._monitor.store import Store, WireCluster
from kuberay_nb._ray.client import RayApi

if TYPE_CHECKING:
    from kuberay_nb._monitor.sources.interface import TelemetrySource

# Some faults are only a matter of time having passed, or are in objects that are not watched.
_RECHECK_SECONDS = 30.0
# A cluster that is as it was asked to be, with a finding that stays, is diagnosed ever less often.
_LAST_RECHECK_SECONDS = 600.0
_MAY_PASS = {rule.code for rule in LIVE_RULES}

Subscriber = Callable[[State], None]

_UNVIEWED_GAP_SECONDS = 0.5
_DIAGNOSE_GAP_SECONDS = 0.5
# Work that rests may fall due sooner than it said, as when an outage ends.
_LONGEST_WAIT_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_IDLE_SECONDS = 120.0
_CATCH_UP_SECONDS = 5
# The watch of one object is cheap to renew, so it is the one that notices a silent API server.
_PULSE_SECONDS = 10
_CLOSED = "This cluster's connection is closed. Connect again."

log = logging.getLogger(__name__)


@dataclass
class _Run:
    """The watches and threads that run from a first use until the monitor is idle."""

    watches: list[Watch]
    threads: list[threading.Thread] = field(default_factory=list)
    stopped: threading.Event = field(default_factory=threading.Event)


class ClusterMonitor:
    """Keeps one cluster's store current.

    Watches start on use and stop when idle. Ray is polled for a subscriber, or on request.
    """

    def __init__(self, client: Client, resource: Object) -> None:
        self._client = client
        self.ref = ResourceRef(client, resource)
        self.store = store = Store(resource, context=client.context)
        self.ray = RayApi(client, store)
        self.diagnosis = DiagnosisLoop(self.ref, store)
        self._poller = Poller(client, store, self.ray)
        self._jobs = JobSpans(store, self.ray)
        self._tables = store.clusters, store.pods, store.events
        self._delivered: dict[Subscriber, State | None] = {}
        # Apart from the store's condition, so that with no subscriber a change wakes no thread.
        self._viewed = threading.Condition()
        self._run: _Run | None = None
        self._used = 0.0
        self._closed = False

    @property
    def state(self) -> State:
        """The latest, without waiting for anything."""
        return self.store.state

    @property
    def closed(self) -> bool:
        return self._closed

    def current(self, *, timeout: float = READ_SECONDS) -> State:
        """The state once the first lists are in. Raises if the Pods cannot be known."""
        self._start()
        store = self.store
        with store.changed:
            is_listed = store.changed.wait_for(
                lambda: self.closed or all(table.listed or table.error for table in self._tables),
                time_left(timeout),
            )
            if self.closed and not self._is_over():
                raise Error(_CLOSED)
            if not is_listed:
                raise Unreachable("The API server did not list the Pods in time. Try again.")
            store.pods.raise_error()
            store.clusters.raise_error()
            return store.state

    def current_ray(self) -> RayApi:
        """The Ray client, once the watches know where the head is now."""
        self.current()
        return self.ray

    def has_ended(self) -> bool:
        """Whether the cluster has gone, or its connection. Asking keeps the watches running."""
        with contextlib.suppress(Error):
            self.current(timeout=0)
        return self.closed or self.state.phase == "deleted"

    def catch_up(self) -> None:
        """Wait briefly for the watch to show an edit that was just made."""
        deadline, state = Deadline(_CATCH_UP_SECONDS), self.current()
        while not (state.phase == "deleted" or deadline.passed or self.is_up_to_date()):
            state = self.next_state(state, timeout=deadline.tick)

    def is_up_to_date(self) -> bool:
        """Whether the store has the spec that the API server has: a watch lags behind an edit."""
        try:
            live = self.ref.find(timeout=CONNECT_SECONDS)
        except Unreachable:
            return False
        if live is None or dig(live, "metadata", "deletionTimestamp"):
            return False
        return live.get("spec") == self.store.resource.get("spec")

    def with_readings(self) -> State:
        """The state with a recent round of readings from Ray."""
        self.current()
        self._poller.poll_if_due()
        return self.state

    def with_jobs(self) -> State:
        """The state with the jobs as Ray has them now, if it answers soon."""
        with Deadline(_CATCH_UP_SECONDS).enforced():
            self._jobs.poll()
        return self.state

    def add_jobs(self, jobs: Iterable[JobSpan]) -> None:
        self._jobs.add(jobs)

    def add_source(self, source: TelemetrySource) -> None:
        self.current()
        self._poller.add_source(source)

    def next_state(self, seen: State, *, timeout: float) -> State:
        """Returns when the state is no longer `seen`, or at the timeout."""
        with self.store.changed:
            self.store.changed.wait_for(lambda: self.closed or self.state is not seen, timeout)
            return self.state

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Call `subscriber` now and on changes, on our thread. Returns the way to stop."""

        def unsubscribe() -> None:
            with self.store.changed:
                self._delivered.pop(subscriber, None)
                self._used = time.monotonic()
                self.store.changed.notify_all()

        with self.store.changed:
            self._delivered[subscriber] = None
            self._wake()
        if self.closed:
            subscriber(self.state)
        self._start()
        return unsubscribe

    def close(self) -> None:
        with self.store.changed:
            if not (self._closed or self._is_over()):
                # So that no view takes the last state for the present.
                self.store.pods.set_error(Error(_CLOSED))
            self._closed = True
            run = self._detach()
        self.ray.close()
        self._poller.close()
        self._end(run)

    def _start(self) -> None:
        with self.store.changed:
            self._used = time.monotonic()
            if self._run or self.closed:
                return
            for table in self._tables:
                table.listed, table.error = False, None
            self._run = run = _Run(self._new_watches())
            run.threads = [
                threading.Thread(target=work, args=[run], name="kuberay-nb monitor", daemon=True)
                for work in (
                    self._publish,
                    partial(self._repeat, self._poller.poll_if_due),
                    partial(self._repeat, self._jobs.poll_if_due),
                    partial(self._repeat, self._diagnose),
                )
            ]
            for watch in run.watches:
                watch.start()
            for thread in run.threads:
                thread.start()

    def _new_watches(self) -> list[Watch]:
        client, store, namespace = self._client, self.store, self.store.namespace
        by_name = {"fieldSelector": f"metadata.name={store.name}"}
        by_label = {"labelSelector": f"{labels.RAY_CLUSTER}={store.name}"}
        clusters = paths.ray(namespace, "rayclusters")
        return [
            Watch(client, clusters, by_name, WireCluster, store.clusters, seconds=_PULSE_SECONDS),
            Watch(client, paths.core(namespace, "pods"), by_label, WirePod, store.pods),
            Watch(client, paths.core(namespace, "events"), {}, WireEvent, store.events),
        ]

    def _detach(self) -> _Run | None:
        """Mark the run as stopped, under the store's lock. `_end` must follow without it."""
        run, self._run = self._run, None
        if run:
            run.stopped.set()
        self._wake()
        return run

    def _wake(self) -> None:
        self.store.changed.notify_all()
        with self._viewed:
            self._viewed.notify_all()

    def _until_viewed(self, run: _Run, timeout: float | None = None) -> None:
        with self._viewed:
            self._viewed.wait_for(lambda: run.stopped.is_set() or self._delivered, timeout)

    def _end(self, run: _Run | None) -> None:
        if run:
            for watch in run.watches:
                watch.stop()
            self._client.in_flight.end(run.threads)
        self._poller.drain()
        self.ray.close_idle()

    def _is_over(self) -> bool:
        """Whether the cluster and its Pods have gone, so that nothing is left to watch."""
        clusters, pods = self.store.clusters, self.store.pods
        if not clusters.listed or clusters.rows or clusters.error:
            return False
        if pods.error:
            return isinstance(pods.error, Forbidden)
        return pods.listed and not pods.rows

    def _publish(self, run: _Run) -> None:
        # Changes in a burst share one drawing, and the cheaper that is, the sooner it comes.
        throttle = Throttle(2, least=0.05, most=0.2)
        while True:
            self._until_viewed(run, _UNVIEWED_GAP_SECONDS)
            with self.store.changed:
                self.store.changed.wait_for(
                    lambda: (
                        run.stopped.is_set()
                        or not self._delivered
                        or self._is_over()
                        or self._due()
                    )
                )
                started = time.monotonic()
                due, over = self._due(), self._is_over()
                states = dict.fromkeys(due, self.state) if due else {}
                self._delivered.update(states)
                stopped = run.stopped.is_set()
                if not (stopped or self._delivered) and started - self._used > _IDLE_SECONDS:
                    self._detach()
                    break
            for subscriber, state in states.items():
                try:
                    subscriber(state)
                except Exception:
                    log.exception("A subscriber of cluster %s failed", state.name)
            if stopped:
                return
            if over:
                self.close()
            if due:
                self.ray.abandon_lost_head()
                throttle.record(time.monotonic() - started)
                run.stopped.wait(throttle.remaining)
        self._end(run)

    def _due(self) -> list[Subscriber]:
        return [
            subscriber for subscriber, seen in self._delivered.items() if seen is not self.state
        ]

    def _diagnose(self) -> float:
        self.diagnosis.run_if_due()
        return _DIAGNOSE_GAP_SECONDS

    def _repeat(self, work: Callable[[], float], run: _Run) -> None:
        """Repeat `work` while someone is subscribed. It returns the seconds until it is due."""
        while not run.stopped.is_set():
            self._until_viewed(run)
            with self.store.changed:
                self.store.changed.wait_for(lambda: run.stopped.is_set() or self.store.pods.listed)
            if self._delivered and not run.stopped.is_set():
                run.stopped.wait(min(work(), _LONGEST_WAIT_SECONDS))
        self.ray.close_idle()


class DiagnosisLoop:
    """Keeps the store's findings current. A ready cluster with no changes costs no request."""

    def __init__(self, ref: ResourceRef, store: Store) -> None:
        self._ref, self._store = ref, store
        self._retry_at = 0.0
        self._lock = threading.Lock()
        self._diagnosed: object = None
        self._ended = 0.0
        self._throttle = Throttle(10, least=2)
        self._recheck = _RECHECK_SECONDS

    def run_if_due(self, *, now: bool = False) -> None:
        """Diagnose the cluster again if that is due, or `now`. Faults are logged, not raised."""
        if time.monotonic() < self._retry_at:
            return
        try:
            self._run_if_due(now)
        except Unreachable:
            return  # another thread's diagnosis outlasted this one's deadline
        except Exception:
            if not self._retry_at:
                log.exception("Diagnosing cluster %s failed", self._ref.name)
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _run_if_due(self, now: bool) -> None:
        with held(self._lock):
            state, started = self._store.state, time.monotonic()
            fingerprint = _fingerprint(state), self._store.resource.get("spec")
            idle = started - self._ended
            starting = state.phase in ("queued", "starting")
            changed = fingerprint != self._diagnosed
            may_change = starting or any(finding.code in _MAY_PASS for finding in state.findings)
            stale = changed or (may_change and idle > self._recheck)
            if state.phase == "deleted" or not (now or (stale and self._throttle.is_due)):
                return
            try:
                snapshot = snapshot_of(self._ref)
                findings, outdated = diagnose(snapshot), outdated_in(snapshot)
                self._diagnosed = fingerprint
            except Error:
                findings, outdated = [], None  # the watches report the outage, or the deletion
            if state.phase == "ready":
                findings = [finding for finding in findings if finding.severity != "note"]
            self._store.set_findings(findings, outdated, state)
            later = min(self._recheck * 2, _LAST_RECHECK_SECONDS)
            self._recheck = _RECHECK_SECONDS if starting or changed else later
            self._ended = time.monotonic()
            self._throttle.record(self._ended - started)


def _fingerprint(state: State) -> object:
    """What must change for a new diagnosis to be due."""
    news = {
        event.uid
        for event in state.events
        if event.type == "Warning" or "ScaleUp" in event.reason or "Workload" in event.reason
    }
    return state.phase, state.groups, state.pods, news
