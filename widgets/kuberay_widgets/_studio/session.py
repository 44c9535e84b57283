"""The state that the Studio's steps share: one design with its history, and the connection."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import traitlets

from kuberay_nb import (
    Cluster,
    Connection,
    Error,
    Finding,
    Inventory,
    Job,
    Preflight,
    Prices,
    Service,
    WorkerGroup,
)
from kuberay_nb._api.design import Design, Nearest, OpenedFile, Remedy
from kuberay_nb._api.drafts import Drafts
from kuberay_nb._api.protocols import CapacitySource, ConnectionAdapter, PreflightAdapter
from kuberay_nb._core.findings import SEVERITIES
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec
from kuberay_nb._views.markup import Content
from kuberay_nb._views.preflight import FIT_CODES
from kuberay_nb._views.studio import group_name
from kuberay_nb.cloud._billable import BillableResources

_UNDO_DEPTH = 100
# Preflight reads every node, so it waits for a run of clicks to end, and few run at once.
_SETTLE_SECONDS = 0.3
_MOST_PREFLIGHTS = 2


@dataclass(frozen=True, eq=False)
class Review:
    """One run of preflight. With neither a report nor a failure, it is still under way."""

    time: float | None = None
    report: Preflight | None = None
    nearest: Nearest | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Refusal:
    """An entry that the design did not take. It stays in its field while `stands` holds."""

    typed: object
    reason: str
    stands: Callable[[Design], bool]


@dataclass(frozen=True)
class Destination:
    """Where, and how, the Cloud step would get nodes."""

    gke: GkeName
    zone: str
    from_zero: bool
    k8s: Connection | None
    """The connection, if it is to this cluster."""


def _trait(default: object = None) -> Any:
    return traitlets.Any(default)


class Session(traitlets.HasTraits):
    """What the steps are drawn from. They keep nothing of the design themselves.

    Clicks, cells and threads all change it, so its traits are set only under `lock`.
    """

    design: Design = _trait()
    k8s: Connection | None = _trait()
    step: str = _trait("Design")
    review: Review | None = _trait()
    """The preflight of the present design and connection. None with no nodes to ask."""
    refused: Mapping[tuple[str, int | None], Refusal] = _trait({})
    """By the field's label and its group's place."""
    opened: Cluster | Job | Service | None = _trait()
    """What the Dashboard step shows."""
    disk_types: Mapping[str, str] | None = _trait()
    """The disk type of each of the connection's storage classes, once they are read."""
    target: Destination | None = _trait()
    teardowns: int = _trait(0)
    """How many teardowns have run. Each outdates the plan and the outcome on show."""
    billable: Mapping[GkeName, BillableResources] = _trait({})
    """The pools and requests of the GKE clusters that the user asked about, and no other."""

    def __init__(
        self,
        design: Design,
        k8s: Connection | None,
        prices: Prices,
        inventory: Inventory | None,
        drafts: Drafts,
    ) -> None:
        super().__init__(design=design, k8s=k8s)
        self._prices, self.inventory, self.drafts = prices, inventory, drafts
        self.lock = threading.RLock()
        self.place = design.first_place
        """The place of the group that the Design step shows."""
        self.news: Content = None
        """What the last change did, if that is not plain to see. It stays on its step."""
        self.cluster: Cluster | None = None
        self.outdated = threading.Event()
        """Set to have `billable` read again at once."""
        self.unread: set[GkeName] = set()
        """GKE clusters to read once on any step, as an apply may end after the user moves on."""
        self._earlier: deque[Design] = deque(maxlen=_UNDO_DEPTH)
        self._own_k8s: Connection | None = None
        self._is_closed = False
        self._preflights = threading.Semaphore(_MOST_PREFLIGHTS)
        # The first observers, so that no other sees a review of what was there before.
        self.observe(self._catch_up, "design")
        self.observe(lambda _change: self._connected(), "k8s")
        self._connected()

    @property
    def nodes(self) -> CapacitySource:
        return CapacitySource(self.k8s, self.inventory)

    @property
    def prices(self) -> Prices:
        """The user's prices, in the connection's region."""
        return prices_or_list(self._prices, self.k8s.context if self.k8s else "")

    def cost(self, spec: ClusterSpec | None = None) -> Cost:
        return cost_of(spec or self.design.cluster, self.prices, disk_types=self.disk_types)

    @property
    def group(self) -> GroupSpec:
        return self.design.groups[self.place]

    @property
    def worker_group(self) -> WorkerGroup:
        group = self.group
        assert isinstance(group, WorkerGroup)
        return group

    @property
    def concerns(self) -> dict[Finding, Remedy | None]:
        """All that is wrong with the design, the worst first. Every step shows this one list."""
        report = self.review and self.review.report
        found = report.findings if report else self.design.findings
        every = {
            **{self._not_taken(place, it.reason): None for (_, place), it in self.refused.items()},
            **self.design.concerns,
            **{finding: None for finding in found if finding.code not in FIT_CODES},
        }
        return dict(sorted(every.items(), key=lambda item: SEVERITIES.index(item[0].severity)))

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    def edit(self, design: Design, *, news: Content = None) -> None:
        """Make this the design, as one step for Undo."""
        with self.lock:
            if design != self.design:
                self._earlier.append(self.design)
                self.news = news
            self.design = design

    def start_from(self, design: Design, *, news: Content) -> None:
        """Take a design that was opened or restored, and show it."""
        with self.lock:
            self.go("Design")
            self.drafts.start_another()  # Undo has the design that goes, but not after a restart
            self.refused = {}
            self.edit(design, news=news)

    def edit_group(self, **changes: Any) -> None:
        self.edit(self.design.with_group(self.place, self.group.replace(**changes)))

    def undo(self) -> None:
        with self.lock:
            if self._earlier:
                self.news = None
                self.design = self._earlier.pop()

    def saved(self, old: OpenedFile | None, new: OpenedFile) -> None:
        """Note that a design has a new file. That is no step for Undo, which cannot unsave."""

        def moved(design: Design) -> Design:
            return replace(design, file=new) if design.file is old else design

        with self.lock:
            self._earlier = deque(map(moved, self._earlier), _UNDO_DEPTH)
            self.design = moved(self.design)

    def go(self, step: str) -> None:
        with self.lock:
            if step != self.step:
                self.news, self.step = None, step

    def check(self) -> None:
        """Start preflight. Its answer counts only if no later one has been started."""
        with self.lock:
            design, nodes = self.design, self.nodes
            pending = self.review = Review() if nodes else None

        def work() -> None:
            time.sleep(_SETTLE_SECONDS)
            with self._preflights:
                done = _review(design, nodes) if self.review is pending else None
            with self.lock:
                if self.review is pending:
                    self.review = done

        if pending is not None:
            _start("run preflight", work)

    def follow(self, k8s: Connection, handle: Cluster | Job | Service) -> bool:
        """Show a dashboard, unless the session has left the handle's connection."""
        with self.lock:
            if k8s is self.k8s:
                self.cluster = handle if isinstance(handle, Cluster) else self.cluster
                self.opened = handle
                self.go("Dashboard")
            return k8s is self.k8s

    def track(self, gke: GkeName) -> None:
        """Start to read a GKE cluster's pools and requests."""
        with self.lock:
            self.billable = {gke: BillableResources(gke), **self.billable}
            self.unread.add(gke)
        self.outdated.set()

    def followed(self, *, on_show: bool) -> list[BillableResources]:
        """What to keep fresh: all that may start to bill and, if `on_show`, the target's."""
        chosen = self.target.gke if on_show and self.target else None
        tracked = self.billable.values()
        return [found for found in tracked if found.pending or found.target == chosen]

    def adopt(self, k8s: Connection) -> None:
        """Move to a connection that the Studio opened, and so must close."""
        with self.lock:
            if self._is_closed:
                finished: Connection | None = k8s
            else:
                finished, self._own_k8s = self._own_k8s, k8s
                self.cluster, self.opened, self.k8s = None, None, k8s
        if finished is not None:
            finished.close()

    def close(self) -> None:
        with self.lock:
            self.unobserve_all()
            self._is_closed, self.review = True, None
            finished, self._own_k8s = self._own_k8s, None
        if finished is not None:
            finished.close()

    def _not_taken(self, place: int | None, reason: str) -> Finding:
        whose = "" if place is None else f" for {group_name(self.design.groups[place])}"
        message, fix = f"An entry{whose} was not taken. {reason}", "Correct it under Design."
        return Finding(
            code="not-taken", severity="warning", object="", field="", message=message, fix=fix
        )

    def _catch_up(self, change: Mapping[str, Design]) -> None:
        old, new = change["old"], change["new"]
        is_another = new.file is not old.file and new.spec != old.spec
        self.place = new.first_place if is_another else min(self.place, len(new.groups) - 1)
        with self.hold_trait_notifications():
            same_places = len(old.groups) == len(new.groups)
            self.refused = {
                key: refusal
                for key, refusal in self.refused.items()
                if same_places and refusal.stands(new)
            }
            if (old.spec, old.models, old.spills) != (new.spec, new.models, new.spills):
                self.check()

    def _connected(self) -> None:
        k8s, self.disk_types = self.k8s, None

        def list_disks(k8s: Connection) -> None:
            # Without the right to list them, a custom class shows as not priced.
            with contextlib.suppress(Error):
                classes = ConnectionAdapter(k8s).storage_classes()
                with self.lock:
                    if k8s is self.k8s:
                        self.disk_types = {c.name: c.disk_type for c in classes if c.disk_type}

        self.check()
        if k8s is not None:
            _start("read the storage classes", lambda: list_disks(k8s))


def _start(action: str, work: Callable[[], None]) -> None:
    threading.Thread(target=work, name=f"kuberay-nb: {action}", daemon=True).start()


def _review(design: Design, nodes: CapacitySource) -> Review:
    """Run preflight. A failure is part of the result."""
    started = time.time()
    try:
        report = nodes.preflight(design.spec)
        lacks_nodes = PreflightAdapter(report).lacks_nodes
        return Review(started, report, design.nearest(report, nodes) if lacks_nodes else None)
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        return Review(started, failure=f"Preflight failed. {kind}{error}")
