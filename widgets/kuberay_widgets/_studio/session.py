"""The state that the Studio's steps share: one design with its history, and the connection."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import traitlets

from kuberay_nb import (
    Cluster,
    Connection,
    Error,
    Finding,
    InvalidSpec,
    Inventory,
    Job,
    Preflight,
    Prices,
    Service,
    Slice,
    WorkerGroup,
)
from kuberay_nb._api.protocols import CapacitySource, ConnectionAdapter, PreflightAdapter
from kuberay_nb._core.findings import SEVERITIES
from kuberay_nb._core.wording import listed
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec
from kuberay_nb._studio.concerns import Nearest, Remedy, concern, concerns_of, nearest_design
from kuberay_nb._studio.design import Design
from kuberay_nb._studio.drafts import Drafts
from kuberay_nb._views.markup import Content, notice
from kuberay_nb._views.preflight import FIT_CODES
from kuberay_nb._views.studio import group_name, with_buttons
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

    reason: str
    stands: Callable[[Design], bool]
    typed: object = None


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
    """By the label of the field, or of the planner, and its group's place."""
    opened: Cluster | Job | Service | None = _trait()
    """What the Dashboard step shows."""
    disk_types: Mapping[str, str] | None = _trait()
    """The disk type of each of the connection's storage classes, once they are read."""
    target: Destination | None = _trait()
    lists_chosen: bool = _trait(False)
    """Whether the Cloud step shows what exists, in place of its plan."""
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
        self._first = design
        self._earlier: deque[Design] = deque(maxlen=_UNDO_DEPTH)
        self._undone: deque[Design] = deque()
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
    def tpu(self) -> Slice:
        accelerator = getattr(self.group, "accelerator", None)
        if not isinstance(accelerator, Slice):  # a click that came late
            raise InvalidSpec("That group has no slice now, so nothing was changed.")
        return accelerator

    @property
    def concerns(self) -> dict[Finding, Remedy | None]:
        """All that is wrong with the design, the worst first. Every step shows this one list."""
        report = self.review and self.review.report
        found = report.findings if report else self.design.findings
        said_elsewhere = {*FIT_CODES, "unfilled-placeholder"} if self.design.left_out else FIT_CODES
        every = {
            **{self._not_taken(place, it.reason): None for (_, place), it in self.refused.items()},
            **concerns_of(self.design, self.k8s.namespace if self.k8s else None),
            **{finding: None for finding in found if finding.code not in said_elsewhere},
        }
        return dict(sorted(every.items(), key=lambda item: SEVERITIES.index(item[0].severity)))

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def edit(self, design: Design, *, news: Content = None) -> None:
        """Make this the design, as one step for Undo."""
        with self.lock:
            if design != self.design:
                self._earlier.append(self.design)
                self._undone.clear()
                self.news = news
            self.design = design

    def start_from(self, design: Design, *, news: Content) -> None:
        """Take a design that was opened or restored, and show it."""
        with self.lock:
            self.drafts.start_another()  # Undo has the design that goes, but not after a restart
            self.refused = {}
            self.edit(design, news=news)
            self.step = "Design"

    def edit_group(self, **changes: Any) -> None:
        self.edit(self.design.changed(self.place, **changes))

    def refuse(self, label: str, place: int | None, refusal: Refusal | None) -> None:
        """Note an entry that was not taken, or with None that it has gone."""
        every = {**self.refused, (label, place): refusal}
        self.refused = {key: it for key, it in every.items() if it is not None}

    def read_files(self) -> None:
        """Catch up with a job's or a service's files on disk, which is no step for Undo."""
        with self.lock:
            self.design = self.design.with_fresh_files()

    def undo(self) -> None:
        self._travel("Undid", self._earlier, self._undone)

    def redo(self) -> None:
        self._travel("Redid", self._undone, self._earlier)

    def keep_draft(self) -> None:
        with self.lock:
            if self.design == self._first:
                self.drafts.forget()
            else:
                self.drafts.keep(self.design)

    def go(self, step: str) -> None:
        with self.lock:
            if step != self.step:
                self.news = self.news if self.can_redo else None
                self.step = step

    def go_to_cloud(self, *, lists: bool) -> None:
        with self.lock:
            self.lists_chosen = lists
            self.go("Cloud")
        self.outdated.set()

    @property
    def lists_on_show(self) -> bool:
        return self.step == "Cloud" and self.lists_chosen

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

    def _travel(self, verb: str, source: deque[Design], passed: deque[Design]) -> None:
        """Move through the history, and say what that changed, which may be on another page."""
        with self.lock:
            if source:
                old, new = self.design, source.pop()
                passed.append(old)
                what = f"the change to {listed(new.differences(old))}"
                what = what if new.files is old.files else "the move to another design"
                self.news = notice(f"{verb} {what}.", role="status")
                self.design = new

    def _not_taken(self, place: int | None, reason: str) -> Finding:
        whose = "" if place is None else f" for {group_name(self.design.groups[place])}"
        message = f"An entry{whose} was not taken. {reason}"
        return concern("not-taken", "warning", "", message, "Correct it under Design.")

    def _catch_up(self, change: Mapping[str, Design]) -> None:
        old, new = change["old"], change["new"]
        is_another = new.files is not old.files and new.spec != old.spec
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
    started, named = time.time(), design.spec.namespace
    if nodes.k8s and named not in (None, "", nodes.k8s.namespace):
        return Review(started, failure="The design is for another namespace.")
    try:
        report = nodes.preflight(design.spec)
        lacks_nodes = PreflightAdapter(report).lacks_nodes
        return Review(
            started, report, nearest_design(design, report, nodes) if lacks_nodes else None
        )
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        return Review(started, failure=with_buttons(f"Preflight failed. {kind}{error}"))
