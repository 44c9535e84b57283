"""The node pools and queued requests that exist in Google Cloud: lists, warnings and removal."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import ipywidgets

from kuberay_nb import Conflict, cloud
from kuberay_nb._api.protocols import ConnectionAdapter, outcome_items
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._hardware.prices import money
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._views.findings import widget_advice
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    caption,
    clock,
    heading,
    muted,
    notice,
    question,
    tag,
)
from kuberay_nb.cloud._apply import OutcomeRow
from kuberay_nb.cloud._billable import BillableResource, BillableResources, LastRead, key_of
from kuberay_nb.cloud._pools import LivePool
from kuberay_nb.cloud._queued_resources import HOLDS_QUOTA, IN_LINE, OUTSIDE_GKE, QueuedStatus
from kuberay_nb.cloud._steps import NodePool
from kuberay_nb.cloud._teardown import tear_down
from kuberay_widgets._base import Pane, list_box, refill, reveal, row
from kuberay_widgets._browser import Presence
from kuberay_widgets._studio.parts import Confirmation, SessionView
from kuberay_widgets._studio.session import Session

_TEAR_DOWN = "tear down"
_REMOVAL_SECONDS = 3600
REFRESH_SECONDS = 15.0
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("running", "active"), "good"),
    **dict.fromkeys(("creating", "accepted", "waiting_for_resources"), "busy"),
    **dict.fromkeys(("provisioning", "reconciling"), "busy"),
    **dict.fromkeys(("stopping", "deleting", "suspending", "running_with_error"), "warn"),
    **dict.fromkeys(("failed", "error"), "bad"),
}
_TITLES = {"quota": "Out of quota.", "stockout": "The zone is out of stock."}
_STOCKOUT_FIX = "More quota will not help. Try another zone, a smaller slice or a reservation."
_QUOTA_FIX = "Waiting will not help. Ask for more {} quota under IAM & Admin, Quotas."


class CloudLists(SessionView):
    """One GKE cluster's node pools and queued requests, with the buttons that remove them.

    Rows outlast a refresh, so that it takes away no click or focus.
    """

    def __init__(self, session: Session, target: GkeName) -> None:
        super().__init__(session)
        self._target = target
        self._title, self._pools_note, self._requests_note = Pane(), Pane(), Pane()
        self._pools, self._requests, self._outcome = list_box(), list_box(), Pane()
        self._rows: dict[object, ipywidgets.HBox] = {}
        refresh = self._button("Refresh", "read the lists again", session.outdated.set, "quiet")
        self._all = self._button(
            "Tear down…", "ask to tear down", lambda: self._ask_teardown(self._all)
        )
        self._confirmation = Confirmation(session, "k8s", "target")
        self.children = (
            row(self._title, refresh, self._all, style="bar"),
            *(self._confirmation, self._progress, self._banner, self._outcome),
            *(self._pools_note, self._pools, self._requests_note, self._requests),
        )

    def show(self, billable: BillableResources) -> None:
        target, cluster = self._target, billable.cluster
        self._title.show(heading(f"Node pools of {target.name}", _age(billable.pools_read)))
        if cluster is None:
            empty = f"{target.project} has no cluster {target.name} in {target.location}."
        else:
            empty = "Autopilot makes nodes as Pods need them." if cluster.autopilot else "None."
        self._pools_note.show(_note(billable.pools_read, None if billable.pools else empty))
        about = f"{OUTSIDE_GKE} {HOLDS_QUOTA}" if billable.requests else "None."
        title = heading(f"Queued requests in {target.project}", _age(billable.requests_read))
        self._requests_note.show(
            tag("div.krn-section", title, _note(billable.requests_read, about))
        )
        earlier, self._rows = self._rows, {}
        refill(self._pools, [self._row(pool, earlier) for pool in billable.pools])
        refill(self._requests, [self._row(request, earlier) for request in billable.requests])

    def _row(
        self, resource: BillableResource, earlier: dict[object, ipywidgets.HBox]
    ) -> ipywidgets.HBox:
        if isinstance(resource, QueuedStatus):
            verb = "Cancel" if resource.state in IN_LINE else "Delete"
            line = _request_line(resource, now=time.time())
        else:
            verb, line = "Delete", _pool_line(resource, now=time.time())

        def ask() -> None:
            if isinstance(resource, QueuedStatus):
                self._ask_removal(button, verb, resource)
            else:
                self._ask_teardown(button, {(NodePool.kind, resource.name)})

        key = key_of(resource), resource.created, resource.billing, verb
        if (shown := earlier.get(key)) is None:
            button = self._button(f"{verb}…", f"{verb.lower()} {resource.name}", ask, "quiet")
            shown = row(Pane(), button, style="item")
        shown.children[0].show(line)
        reveal(shown.children[1], resource.ours or isinstance(resource, QueuedStatus))
        self._rows[key] = shown
        return shown

    def _ask_teardown(
        self, asked_by: ipywidgets.Widget, only: set[tuple[str, str]] | None = None
    ) -> None:
        session, gke, chosen = self._session, self._target, self._session.target
        k8s = chosen.k8s if chosen and chosen.gke == gke else None
        kube = ConnectionAdapter(k8s).client if k8s else None
        remove = partial(tear_down, target=gke, kube=kube, anyones=only is not None)

        def work(named: set[tuple[str, str]]) -> Content:
            try:
                done = remove(only=named, progress=self._show_progress)
            finally:
                with session.lock:
                    session.teardowns += 1
                    session.check()
            return outcome_notice("Torn down.", outcome_items(done))

        def dry_run() -> None:
            items = outcome_items(remove(only=only, dry_run=True))
            going = [item for item in items if item.goes or item.is_handed_over]
            if not going:
                self._outcome.show(outcome_notice("Nothing to tear down.", items))
                return
            named = {(item.kind, item.name) for item in going}
            with session.lock:
                if session.target == chosen:
                    self._confirmation.ask(
                        _teardown_question(gke, going),
                        f"Tear down in {gke.project}",
                        lambda: self._remove("Tearing down…", partial(work, named)),
                        asked_by=asked_by,
                        style="danger",
                    )

        self._clear()
        self._work(_TEAR_DOWN, "Finding what would go…", dry_run)

    def _ask_removal(self, asked_by: ipywidgets.Widget, verb: str, resource: QueuedStatus) -> None:
        def work() -> Content:
            request = cloud.queued_resource(
                resource.name, project=resource.project, zone=resource.zone
            )
            if request.status().created != resource.created:
                raise Conflict(
                    f"Nothing was removed: {resource.name} has gone, and a later request has its "
                    "name. See that one in the list."
                )
            (request.cancel if verb == "Cancel" else request.delete)(
                quiet=True, timeout=_REMOVAL_SECONDS
            )
            return outcome_notice(f"The request {resource.name} is gone.", ())

        self._clear()
        self._confirmation.ask(
            _request_question(verb, resource),
            f"{verb} {resource.name}",
            lambda: self._remove(f"Removing {resource.name}…", work),
            asked_by=asked_by,
            style="danger",
        )

    def _clear(self) -> None:
        self._confirmation.withdraw()
        self._outcome.show(None)

    def _remove(self, progress: str, work: Callable[[], Content]) -> None:
        def run() -> None:
            try:
                self._outcome.show(work())
            finally:
                self._progress.show(None)
                self._session.outdated.set()

        # Not through `_work`: a request must be cancelled even while a teardown takes minutes.
        self._show_progress(progress)
        self._in_background("remove it", run)


def _age(read: LastRead) -> Content:
    return muted(f"read {clock(read.time)}") if read.time else None


def _note(read: LastRead, text: str | None) -> Content:
    if read.failure:
        kept = " What shows is from the last reading." if read.time else ""
        return notice(widget_advice(read.failure), kept, tone="warn", role="status")
    if read.time is None:
        return caption("Reading…")
    return text and caption(text)


class CloudWatch(SessionView):
    """Keeps the session's `billable` fresh, and warns on every step of what may start to bill.

    One thread does all the reading, so that an older answer never replaces a newer one.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._notices = Pane()
        go = self._button("Show", "show what exists", partial(session.go_to_cloud, lists=True))
        self._row = row(self._notices, go, style="finding")
        self._row.layout.margin = "8px 0 0"
        self._presence = Presence(on_answer=lambda: None)
        self._started = False
        self.children = (self._row, self._banner, self._presence)
        self._watch(session, "billable step lists_chosen", "show what may bill", self.draw)
        self.draw()

    def draw(self) -> None:
        session = self._session
        waiting = session.followed(on_show=False)
        reveal(self._row, bool(waiting) and not session.lists_on_show)
        self._notices.show(
            [
                _pending_notice(found.target, found.pending, stale=found.is_stale)
                for found in waiting
            ]
        )
        if session.billable and not self._started:
            self._started = True
            self._in_background("follow Google Cloud", self._follow)

    def close(self) -> None:
        super().close()
        self._session.outdated.set()

    def _follow(self) -> None:
        while self.comm is not None:
            self._session.outdated.clear()
            if not self._presence.is_gone():
                with self._banner.catching("read the pools and requests"):
                    self._refresh()
            if self.comm is not None:
                self._session.outdated.wait(REFRESH_SECONDS)

    def _refresh(self) -> None:
        session = self._session
        with session.lock:
            on_show = session.lists_on_show
            chosen = session.target.gke if on_show and session.target else None
            due = {found.target for found in session.followed(on_show=on_show)} | session.unread
            session.unread = set()
        for gke in due:
            fresh = session.billable[gke].refreshed(session.prices, on_show=gke == chosen)
            with session.lock:
                session.billable = {**session.billable, gke: fresh}


def _pool_line(pool: LivePool, *, now: float) -> Markup:
    most = pool.max_nodes and f"autoscales to {pool.max_nodes:,}"
    nodes = None if pool.nodes is None else counted(pool.nodes, "node")
    facts = str(pool.tpu or pool.machine_type), nodes, most or None, *pool.zones
    return _line(pool, facts, _pool_price(pool), "Compute Engine", now)


def _request_line(request: QueuedStatus, *, now: float) -> Markup:
    what = counted(request.slices, f"{request.tpu or request.accelerator_type} slice")
    return _line(request, (what, request.zone), _request_price(request), "Cloud TPU API", now)


def problem_notice(problem: str, *text: Content) -> Markup:
    title = _TITLES.get(problem)
    tone: Tone = "warn" if problem == "stockout" else "bad"
    return notice(title and (tag("b", title), " "), text, tone=tone, data_problem=problem)


def _pending_notice(target: GkeName, pending: Sequence[BillableResource], *, stale: bool) -> Markup:
    def names(*billing: str) -> str:
        return ", ".join(item.name for item in pending if item.billing in billing)

    later, started = names("later"), names("now", "unknown")
    return notice(
        f"In project {target.project}: ",
        later and (tag("b", later), " may start billing later, even with this notebook closed. "),
        started and (tag("b", started), " stopped waiting, so expect a bill. "),
        "The last refresh failed." if stale else None,
        tone="warn",
        role="status",
        data_pending=target.project,
    )


def _teardown_question(target: GkeName, items: Sequence[OutcomeRow]) -> Markup:
    facts = {
        title: ", ".join(names)
        for title, goes in (("Deletes", True), ("Leaves to others", False))
        if (names := [f"{item.kind} {item.name}" for item in items if item.goes == goes])
    }
    note = "Only what is named here is deleted, and nothing that a workload needs."
    return gke_question(target, "Tear down?", note, facts)


def _request_question(verb: str, request: QueuedStatus) -> Markup:
    notes = {
        "Cancel": "It loses its place in the queue. If it has VMs by now, nothing is done.",
        "Delete": "Its TPU VMs are deleted too, with whatever runs on them and their boot disks.",
    }
    facts = {"Project": request.project, "Zone": request.zone, "Price": _request_price(request)}
    if not request.ours:
        facts["Made by"] = "something other than kuberay-nb"
    return question(f"{verb} the request {request.name}?", notes[verb], facts)


def outcome_notice(title: str, items: Iterable[OutcomeRow]) -> Markup:
    lines = (tag("div", str(item)) for item in items)
    return notice(tag("b", title), lines, tone="good", role="status")


def gke_question(target: GkeName, title: str, note: str, facts: Mapping[str, str]) -> Markup:
    """A question whose facts start with the project and the GKE cluster."""
    where = {"Project": target.project, "GKE cluster": f"{target.name} in {target.location}"}
    return question(title, note, {**where, **facts})


def _line(
    resource: BillableResource, facts: Iterable[str | None], price: str, quota: str, now: float
) -> Markup:
    state = badge(resource.state.replace("_", " ").capitalize(), _TONES.get(resource.state, "idle"))
    later = badge("may bill later", "warn") if resource.billing == "later" else None
    age = f"{duration(max(now - resource.created, 0))} old" if resource.created else "age unknown"
    origin = muted("made by kuberay-nb") if resource.ours else None
    fix = {"quota": _QUOTA_FIX.format(quota), "stockout": _STOCKOUT_FIX}.get(resource.problem or "")
    quote = tag("div.krn-label", f"Google says: {resource.message}") if resource.message else None
    return tag(
        "div",
        tag("div.krn-heading", tag("b", resource.name), state, later, origin),
        tag("div.krn-label", " · ".join(filter(None, [*facts, resource.capacity, price, age]))),
        problem_notice(resource.problem, fix, quote) if resource.problem else quote,
        data_holding=resource.name,
    )


def _pool_price(pool: LivePool) -> str:
    now, full = pool.price_per_hour, pool.full_price_per_hour
    price = "not priced" if now is None else f"{money(now)}/h"
    return f"{price} now, {money(full)}/h at full size" if full and full != now else price


def _request_price(request: QueuedStatus) -> str:
    if request.billing == "no":
        return "not billing"
    if request.price_per_hour is None:
        return "not priced"
    return f"{money(request.price_per_hour)}/h{' once it runs' * (request.billing == 'later')}"
