"""One round of readings: Ray's summary, then a few scrapes for what the summary lacks."""

from __future__ import annotations

import contextlib
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from kuberay_nb._core.errors import Error, InvalidSpec
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._core.records import Pod, Source, SpillReading, Topic
from kuberay_nb._core.timing import Throttle
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.errors import as_error
from kuberay_nb._monitor.scrape_pool import Scrape, ScrapePool, join_all
from kuberay_nb._monitor.sources import series
from kuberay_nb._monitor.sources.device_plugin import Chips, TpuFallback
from kuberay_nb._monitor.sources.interface import TelemetrySource
from kuberay_nb._monitor.sources.prometheus import LOCKED_OUT, Prometheus, locks_metrics
from kuberay_nb._monitor.store import Store
from kuberay_nb._ray import metrics
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.metrics import SpillMetrics, StaleAgentDetector, read_spill_metrics

MIN_INTERVAL_SECONDS = 2.0
MAX_INTERVAL_SECONDS = 60.0
_SCRAPE_WAIT_SECONDS = 1.0
_DRAIN_SECONDS = 2.0
_OLDEST_SCRAPE_SECONDS = 300.0
# A source has had time to sample a cluster that is older than this.
_YOUNG_SECONDS = 300

_SUMMARY = "Ray's node summary"
_NO_TPU_READINGS = (
    "Ray has no TPU readings for {lacking} of {hosts} hosts. They need Ray 2.48 or later with "
    "TPU_DEVICE_PLUGIN_ADDR set. Ray stops asking after one failed or hung attempt; restarting "
    "the Pod fixes that."
)


class Poller:
    """Writes readings to the store, as often as the head and this machine can bear."""

    def __init__(self, client: Client, store: Store, ray: RayApi) -> None:
        self._client, self._store, self._ray = client, store, ray
        self._lock = threading.Lock()
        # The user's head builds each summary, so it spends at most a twentieth of its time on us.
        self._head_load = Throttle(20, least=MIN_INTERVAL_SECONDS, most=MAX_INTERVAL_SECONDS)
        # Under a twentieth of a core here, with room for rounds that differ.
        self._cpu_load = Throttle(24)
        # A head that is too busy to answer is left alone for as long again.
        self._failures = Throttle(1, least=MIN_INTERVAL_SECONDS / 2, most=MAX_INTERVAL_SECONDS)
        self._throttles = self._head_load, self._cpu_load, self._failures
        self._reply_seconds: list[float] = []
        self._stale_agents = StaleAgentDetector()
        self._fallback = TpuFallback(client, store)
        self._scrapes: ScrapePool[SpillMetrics] = ScrapePool("Scraping Ray", cleanup=ray.close_idle)

    def poll_if_due(self) -> float:
        """Take a round of readings if one is due, and return the seconds until the next."""
        with self._lock:
            if self._store.state.outage and self._failures.remaining > MIN_INTERVAL_SECONDS:
                self._failures.reset()  # it was not the head that failed
            if all(throttle.is_due for throttle in self._throttles):
                before, started = time.thread_time(), time.monotonic()
                try:
                    self._round()
                except Exception as error:
                    self._without_ray(str(as_error(error, "Reading Ray")))
                    self._failures.record(time.monotonic() - started)
                scrapes = sum(pool.take_cpu_seconds() for pool in self._pools())
                self._cpu_load.record(time.thread_time() - before + scrapes)
            return max(throttle.remaining for throttle in self._throttles)

    def add_source(self, source: TelemetrySource) -> None:
        """Add a source and read its history now, so that a wrong address or login raises."""
        if not isinstance(source, TelemetrySource):
            raise InvalidSpec(
                "A source is a kn.Prometheus(url), a kn.CloudMonitoring(...) or another "
                f"kn.TelemetrySource, not {type(source).__name__}."
            )
        query = series.history_query(self._client, self._store)
        history = series.read_history(source, query, self._store)
        self._store.backfill(history)
        self._fallback.add(source)
        if history:
            return
        is_locked = isinstance(source, Prometheus) and locks_metrics(self._ray.cluster.resource)
        if is_locked or query.end - query.start > _YOUNG_SECONDS:
            warnings.warn(
                f"{source.name} has no readings of Pods named {query.pod_prefix}* in namespace "
                f"{query.namespace}. Check that it collects them, and under which labels."
                + (f" {LOCKED_OUT}" if is_locked else ""),
                stacklevel=4,  # the caller of `Cluster.add_source`
            )

    def drain(self) -> None:
        """Wait briefly for the scrapes that still run. One that hangs closes its own tunnel."""
        running = [thread for pool in self._pools() for thread in pool.drain()]
        join_all(running, seconds=_DRAIN_SECONDS)
        self._fallback.http.close_idle()

    def close(self) -> None:
        """Fails the reads of the device plugin that are in flight, and all later ones."""
        self._fallback.http.close()

    def _pools(self) -> list[ScrapePool[Any]]:
        return [self._scrapes, *self._fallback.pools]

    def _round(self) -> None:
        nodes = self._summary()
        self._size_claims()
        now, pods = time.time(), self._store.state.pods
        node_of = self._stale_agents.without_frozen(metrics.nodes_by_pod(nodes, pods))
        joined = [(pod, node_of[pod.name]) for pod in pods if pod.name in node_of]
        spill = [(pod, metrics.spill_reading(node, pod, time=now)) for pod, node in joined]
        hosts = [
            (pod, metrics.chip_readings(node, pod, time=now)) for pod, node in joined if pod.chips
        ]
        silent = [pod for pod, readings in hosts if not readings]
        reads = {
            reading.node_id: partial(self._scrape, pod)
            for pod, reading in spill
            if reading.spilled_live_bytes is None
        }
        started = self._scrapes.start(reads) + self._fallback.start(silent, with_plugin=True)
        join_all(started, seconds=_SCRAPE_WAIT_SECONDS)

        scrapes, found = self._scrapes.outcomes(), self._fallback.found(silent)
        missing: dict[Topic, str] = {}
        if unscraped := _unscraped(spill, scrapes):
            missing["spill"] = unscraped
        lacking = [pod for pod in silent if pod.name not in found.chips]
        if any(self._stale_agents.is_overdue(node_of[pod.name]) for pod in lacking):
            cause = _NO_TPU_READINGS.format(lacking=len(lacking), hosts=len(hosts))
            missing["tpu"] = " ".join([cause, *found.reasons])
        chips = {pod.name: readings for pod, readings in hosts if readings}
        names = [_SUMMARY, *found.names] if chips else found.names
        chips.update(found.chips)
        self._store.set_readings(
            {pod.name: _completed(reading, scrapes.get(reading.node_id)) for pod, reading in spill},
            chips,
            {pod.name: metrics.usage_reading(node, pod, time=now) for pod, node in joined},
            missing=missing,
            sources={"spill": Source(name=_SUMMARY, time=now), **_tpu_source(names, chips)},
        )
        # The quickest of the last few, so that one slow reply does not freeze the view.
        self._head_load.record(min(self._reply_seconds))

    def _without_ray(self, reason: str) -> None:
        """Take the readings of added sources alone, which need no head."""
        hosts = [pod for pod in self._store.state.pods if pod.chips and pod.ready]
        join_all(self._fallback.start(hosts, with_plugin=False), seconds=_SCRAPE_WAIT_SECONDS)
        found = self._fallback.found(hosts)
        missing: dict[Topic, str] = {"spill": reason}
        if not hosts or len(found.chips) < len(hosts):
            missing["tpu"] = reason
        sources = _tpu_source(found.names, found.chips)
        self._store.set_readings({}, found.chips, missing=missing, sources=sources)

    def _summary(self) -> list[metrics.RayNode]:
        started = time.monotonic()
        nodes = metrics.read_summary(self._ray)
        took = time.monotonic() - started
        # The first reply also pays for the tunnel and the token.
        self._reply_seconds = [*self._reply_seconds[-4:], took] if self._reply_seconds else [0.0]
        return nodes

    def _size_claims(self) -> None:
        pods = self._store.state.pods
        unsized = {pod.volume_claim for pod in pods if pod.volume_capacity_bytes is None}
        for claim in filter(None, unsized):
            # Without the right to read claims, the capacity stays unknown.
            with contextlib.suppress(Error):
                path = paths.core(self._store.namespace, "persistentvolumeclaims", claim)
                size = dig(self._client.get(path), "status", "capacity", "storage")
                if size_bytes := quantity_or_none(size):
                    self._store.set_claim_size(claim, int(size_bytes))

    def _scrape(self, pod: Pod) -> SpillMetrics:
        return read_spill_metrics(self._ray.scrape(pod))


def _completed(reading: SpillReading, scrape: Scrape[SpillMetrics] | None) -> SpillReading:
    if scrape and scrape.value and time.monotonic() - scrape.ended < _OLDEST_SCRAPE_SECONDS:
        # Ray's metrics trail its summary, and until they catch up they say that nothing is live.
        is_behind = (scrape.value.spilled_total_bytes or 0) < (reading.spilled_total_bytes or 0)
        reading = scrape.value.fill(reading)
        if is_behind and not reading.spilled_live_bytes:
            reading = msgspec.structs.replace(reading, spilled_live_bytes=None)
    if reading.volume_used_bytes is not None or reading.spilled_live_bytes is None:
        return reading
    return msgspec.structs.replace(
        reading, volume_used_bytes=reading.spilled_live_bytes, volume_used_is_lower_bound=True
    )


def _unscraped(
    spill: Sequence[tuple[Pod, SpillReading]], scrapes: Mapping[str, Scrape[SpillMetrics]]
) -> str | None:
    """Why Pods that have spilled lack their live bytes, if any do."""
    errors = [
        scrape.error
        for _, reading in spill
        if reading.spilled_total_bytes and (scrape := scrapes.get(reading.node_id)) and scrape.error
    ]
    if not errors:
        return None
    return f"Live spilled bytes are missing for {len(errors)} of {len(spill)} Pods. {errors[0]}"


def _tpu_source(names: Sequence[str], chips: Chips) -> dict[Topic, Source]:
    """The source of the TPU readings, dated by the oldest. Empty if there are none."""
    if not chips:
        return {}
    oldest = min(readings[0].time for readings in chips.values())
    return {"tpu": Source(name=" and ".join(names), time=oldest)}
