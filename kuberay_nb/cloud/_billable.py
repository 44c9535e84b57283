"""A GKE cluster's pools and its project's queued requests, as last read."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from kuberay_nb._core.errors import Error
from kuberay_nb._hardware.prices import Prices
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._pools import LiveCluster, LivePool, read_cluster
from kuberay_nb.cloud._queued_resources import QueuedStatus, list_requests

BillableResource = LivePool | QueuedStatus


@dataclass(frozen=True)
class LastRead:
    """When a list was last read, and why the latest try failed if it did."""

    time: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class BillableResources:
    """What may bill for one cluster. A failed read keeps what was known, which may still bill."""

    target: GkeName
    cluster: LiveCluster | None = None
    requests: tuple[QueuedStatus, ...] = ()
    pools_read: LastRead = LastRead()
    requests_read: LastRead = LastRead()
    awaited: frozenset[tuple[str, str]] = frozenset()
    """What was waiting to bill at some time since the user last saw the lists."""

    @property
    def pools(self) -> tuple[LivePool, ...]:
        return self.cluster.pools if self.cluster else ()

    @property
    def pending(self) -> list[BillableResource]:
        """What may start billing by itself, or has done so unseen."""
        held: list[BillableResource] = [*self.pools, *self.requests]
        return [
            resource
            for resource in held
            if resource.billing == "later"
            or (resource.billing in ("now", "unknown") and key_of(resource) in self.awaited)
        ]

    @property
    def is_stale(self) -> bool:
        """Whether a list that was once read could not be read again."""
        return any(read.time and read.failure for read in (self.pools_read, self.requests_read))

    def refreshed(self, prices: Prices, *, on_show: bool) -> BillableResources:
        """Read both lists again. Each may fail alone, as a project may have only one API on."""
        awaited = frozenset(() if on_show else map(key_of, self.pending))
        return replace(self._with_pools(prices)._with_requests(prices), awaited=awaited)

    def _with_pools(self, prices: Prices) -> BillableResources:
        target = self.target
        try:
            cluster = read_cluster(target.project, target.location, target.name, prices=prices)
        except Error as error:
            return replace(self, pools_read=replace(self.pools_read, failure=str(error)))
        return replace(self, cluster=cluster, pools_read=LastRead(time.time()))

    def _with_requests(self, prices: Prices) -> BillableResources:
        try:
            requests, unreachable = list_requests(self.target.project, prices=prices)
        except Error as error:
            return replace(self, requests_read=replace(self.requests_read, failure=str(error)))
        kept = [request for request in self.requests if request.zone in unreachable]
        failure = f"No answer from {', '.join(unreachable)}, so requests there may have changed."
        read = LastRead(time.time(), failure if unreachable else None)
        return replace(self, requests=(*requests, *kept), requests_read=read)


def key_of(held: BillableResource) -> tuple[str, str]:
    """What identifies a pool or a request from one read to the next."""
    return held.zone if isinstance(held, QueuedStatus) else "", held.name
