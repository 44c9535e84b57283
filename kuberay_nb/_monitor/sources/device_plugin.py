"""TPU readings for hosts that Ray has none for: GKE's device plugin, then added sources."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kuberay_nb._core.errors import Forbidden, NotFound, Unreachable
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.records import ChipReading, Pod
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.pod_http import Address, PodHttp, PodRequest
from kuberay_nb._monitor.scrape_pool import ScrapePool
from kuberay_nb._monitor.sources.interface import CHIP_MEASURES, Query, Series, TelemetrySource
from kuberay_nb._monitor.sources.series import by_pod, latest_chips
from kuberay_nb._monitor.store import Store
from kuberay_nb._ray import metrics

NAME = "device plugin"
GAUGES = {
    "tensorcore_pct": "tensorcore_utilization",
    "hbm_bandwidth_pct": "memory_bandwidth_utilization",
    "duty_cycle_pct": "duty_cycle",
    "hbm_used_bytes": "memory_used",
    "hbm_total_bytes": "memory_total",
}

_NAMESPACE, _SELECTOR, _PORT = "kube-system", "k8s-app=tpu-device-plugin", 2112
_TIMEOUT_SECONDS = 5
_CHIP = re.compile(rb'accelerator_id="[^"]*-(\d+)"')

Chips = Mapping[str, tuple[ChipReading, ...]]

_PLUGIN_SECONDS = 10.0  # its own period
_REFUSED_SECONDS = 60.0
# Cloud Monitoring samples once a minute, and shows a point up to two minutes later.
_OLDEST_SECONDS = 300.0
_NOT_REACHED = (
    "The device plugin is read for a few hosts at a time, and has not been read for these lately. "
    "kn.CloudMonitoring, added as a source, covers all hosts at once."
)


@dataclass
class Found:
    chips: dict[str, tuple[ChipReading, ...]] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    """Of the sources that gave some."""
    reasons: list[str] = field(default_factory=list)
    """Why the others gave none."""


class TpuFallback:
    """Gets the TPU readings that Ray lacks from the device plugin, then from added sources."""

    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store
        self.http = PodHttp(client, _NAMESPACE)
        self._plugin_on: dict[str, str] = {}  # by node
        self._scrapes: ScrapePool[tuple[ChipReading, ...]] = ScrapePool(
            "Reading the TPU device plugin", every=_PLUGIN_SECONDS, cleanup=self.http.close_idle
        )
        self._added: dict[str, tuple[TelemetrySource, ScrapePool[Chips]]] = {}
        self._refused_until = 0.0

    @property
    def pools(self) -> list[ScrapePool[Any]]:
        return [self._scrapes, *(pool for _, pool in self._added.values())]

    def add(self, source: TelemetrySource) -> None:
        """Add a source. It replaces one of the same name, so that a cell can be run again."""
        if source.refresh_seconds is not None:
            pool: ScrapePool[Chips] = ScrapePool(
                f"Reading {source.name}", every=source.refresh_seconds
            )
            self._added = {**self._added, source.name: (source, pool)}

    def start(self, pods: Sequence[Pod], *, with_plugin: bool) -> list[threading.Thread]:
        scraped = pods if with_plugin else ()
        threads = self._scrapes.start({pod.uid: partial(self._scrape, pod) for pod in scraped})
        # Sources may charge for a query, so they wait until the plugin has failed or fallen short.
        outcomes = self._scrapes.outcomes()
        served = {uid for uid, scrape in outcomes.items() if _is_fresh(scrape.value)}
        unserved = [pod for pod in pods if pod.uid not in served]
        if len(unserved) > len(threads):
            for source, pool in self._added.values():
                threads += pool.start({"": partial(self._ask, source, unserved)})
        return threads

    def found(self, pods: Sequence[Pod]) -> Found:
        found, scrapes = Found(), self._scrapes.outcomes()
        own = {pod.name: scrapes[pod.uid] for pod in pods if pod.uid in scrapes}
        plugin = {name: scrape.value or () for name, scrape in own.items()}
        refusal = next((scrape.error for scrape in own.values() if scrape.error), _NOT_REACHED)
        offers: list[tuple[str, Chips, object]] = [(NAME, plugin, refusal)]
        for name, (_, pool) in self._added.items():
            if last := pool.outcomes().get(""):
                offers.append(
                    (name, last.value or {}, last.error or f"{name} has no recent ones either.")
                )
        for name, chips, reason in offers:
            fresh = {
                pod.name: chips[pod.name]
                for pod in pods
                if pod.name not in found.chips and _is_fresh(chips.get(pod.name))
            }
            found.chips.update(fresh)
            found.names += [name] if fresh else []
            found.reasons.append(str(reason))
        return found

    def _ask(self, source: TelemetrySource, pods: Sequence[Pod]) -> Chips:
        now = time.time()
        query = Query(
            cluster=self._store.name,
            namespace=self._store.namespace,
            pods=tuple(pod.name for pod in pods),
            measures=CHIP_MEASURES,
            start=now - _OLDEST_SECONDS,
            end=now,
            step=source.refresh_seconds or 1,
            _client=self._client,
        )
        series = by_pod(source.read(query))
        return {
            pod.name: latest_chips(series.get(pod.name, ()), pod, source=source.name)
            for pod in pods
        }

    def _scrape(self, pod: Pod) -> tuple[ChipReading, ...]:
        # Rights are the same for every node, so one refusal stands for all for a while.
        if time.monotonic() >= self._refused_until:
            try:
                page = self._page(pod.node or "")
            except Forbidden:
                self._refused_until = time.monotonic() + _REFUSED_SECONDS
            else:
                namespace = self._store.namespace
                if chips := chip_readings(page, pod, namespace=namespace, time=time.time()):
                    return chips
                raise NotFound(
                    f"The TPU device plugin on node {pod.node} has no readings for Pod {pod.name}. "
                    "A new Pod's take up to a minute."
                )
        raise Forbidden(
            f"Context {self._client.context!r} may not read GKE's TPU device plugin. Add "
            "kn.CloudMonitoring as a source; or, unless this is Autopilot, ask the cluster's "
            "administrator for list on pods, and get and create on pods/portforward, in "
            f"{_NAMESPACE}."
        )

    def _page(self, node: str) -> bytes:
        # Kept only after a good reply, since the plugin's Pod may have been replaced.
        name = self._plugin_on.pop(node, None) or self._find(node)
        request = PodRequest("GET", "/metrics", timeout=_TIMEOUT_SECONDS)
        reply = self.http.send(Address(name, _PORT), request)
        if reply.status != 200:
            raise Unreachable(
                f"The TPU device plugin {name} answered {reply.status}. See its log in "
                f"{_NAMESPACE}, or add kn.CloudMonitoring as a source."
            )
        self._plugin_on[node] = name
        return reply.body

    def _find(self, node: str) -> str:
        found = self._client.get(
            paths.core(_NAMESPACE, "pods"),
            timeout=_TIMEOUT_SECONDS,
            labelSelector=_SELECTOR,
            fieldSelector=f"spec.nodeName={node},status.phase=Running",
            resourceVersion="0",  # from the API server's cache
        )
        for pod in found.get("items") or []:
            return str(dig(pod, "metadata", "name"))
        raise NotFound(
            f"Node {node} runs no TPU device plugin ({_SELECTOR} in {_NAMESPACE}). "
            "Add kn.CloudMonitoring as a source."
        )


def chip_readings(page: bytes, pod: Pod, *, namespace: str, time: float) -> tuple[ChipReading, ...]:
    """A Pod's readings from the page of the device plugin on its node."""
    page, series = b"\n" + page, list[Series]()
    own = f'pod="{pod.name}"'.encode(), f'namespace="{namespace}"'.encode()
    for measure, gauge in GAUGES.items():
        values = _by_chip(page, gauge, own)
        if not values:
            # Some versions give a gauge for the node only, which is the Pod's if it has every chip.
            values = _by_chip(page, f"{gauge}_node", ())
            if len(values) != pod.chips:
                continue
        series += [Series(pod.name, measure, [(time, values[chip])], chip=chip) for chip in values]
    return latest_chips(series, pod, source=NAME)


def _by_chip(page: bytes, gauge: str, wanted: tuple[bytes, ...]) -> dict[int, float]:
    return {
        int(chip[1]): value
        for labels, value in metrics.samples(page, gauge.encode())
        if all(label in labels for label in wanted) and (chip := _CHIP.search(labels))
    }


def _is_fresh(chips: Sequence[ChipReading] | None) -> bool:
    return bool(chips and time.time() - chips[0].time < _OLDEST_SECONDS)
