"""The node pools and queued requests that exist, and the ways to be rid of them."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import cloud
from kuberay_nb._api.protocols import ConnectionAdapter, outcome_items
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._views.markup import Content, caption, clock, heading, muted, notice, tag
from kuberay_nb.cloud._billable import BillableResource, BillableResources, LastRead, key_of
from kuberay_nb.cloud._queued_resources import HOLDS_QUOTA, IN_LINE, OUTSIDE_GKE, QueuedStatus
from kuberay_nb.cloud._steps import NodePool
from kuberay_nb.cloud._teardown import tear_down
from kuberay_widgets._boxes import refill, row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._studio import cloud_views as figures
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session

_TEAR_DOWN = "tear down"
_REMOVAL_SECONDS = 3600


class CloudLists(Part):
    """One target's lists. Rows outlast a refresh, so that it takes away no click or focus."""

    def __init__(self, session: Session, target: GkeName) -> None:
        super().__init__(session)
        self._target = target
        self._title, self._pools_note, self._requests_note = Pane(), Pane(), Pane()
        self._title.add_class("krn-studio-grow")
        self._pools, self._requests, self._outcome = ipywidgets.VBox(), ipywidgets.VBox(), Pane()
        for box in (self._pools, self._requests):
            box.add_class("krn-studio-list")
        self._rows: dict[object, ipywidgets.HBox] = {}
        refresh = self._button("Refresh", "read the lists again", session.outdated.set, "quiet")
        self._all = self._button(
            "Tear down…", "ask to tear down", lambda: self._ask_teardown(self._all)
        )
        self._confirmation = Confirmation(session, "k8s", "target")
        self.children = (
            row(self._title, refresh, self._all, look="bar"),
            *(self._pools_note, self._pools, self._requests_note, self._requests),
            *(self._confirmation, self._progress, self._banner, self._outcome),
        )

    def show(self, held: BillableResources) -> None:
        target, cluster = self._target, held.cluster
        self._title.show(heading(f"Node pools of {target.name}", _age(held.pools_read)))
        if cluster is None:
            empty = f"{target.project} has no cluster {target.name} in {target.location}."
        else:
            empty = "Autopilot makes nodes as Pods need them." if cluster.autopilot else "None."
        self._pools_note.show(_note(held.pools_read, None if held.pools else empty))
        about = f"{OUTSIDE_GKE} {HOLDS_QUOTA}" if held.requests else "None."
        title = heading(f"Queued requests in {target.project}", _age(held.requests_read))
        self._requests_note.show(tag("div.krn-section", title, _note(held.requests_read, about)))
        earlier, self._rows = self._rows, {}
        refill(self._pools, [self._row(each, earlier) for each in held.pools])
        refill(self._requests, [self._row(each, earlier) for each in held.requests])

    def _row(
        self, held: BillableResource, earlier: dict[object, ipywidgets.HBox]
    ) -> ipywidgets.HBox:
        if isinstance(held, QueuedStatus):
            verb = "Cancel" if held.state in IN_LINE else "Delete"
            line = figures.request_line(held, now=time.time())
        else:
            verb, line = "Delete", figures.pool_line(held, now=time.time())

        def ask() -> None:
            if isinstance(held, QueuedStatus):
                self._ask_removal(button, verb, held)
            else:
                self._ask_teardown(button, {(NodePool.kind, held.name)})

        key = key_of(held), held.billing, verb
        if (shown := earlier.get(key)) is None:
            button = self._button(f"{verb}…", f"{verb.lower()} {held.name}", ask, "quiet")
            shown = row(Pane(), button, look="item")
            shown.children[0].add_class("krn-studio-grow")
        shown.children[0].show(line)
        reveal(shown.children[1], held.ours or isinstance(held, QueuedStatus))
        self._rows[key] = shown
        return shown

    def _ask_teardown(
        self, asked_by: ipywidgets.Widget, only: set[tuple[str, str]] | None = None
    ) -> None:
        session, gke, chosen = self._session, self._target, self._session.target
        k8s = chosen.k8s if chosen and chosen.gke == gke else None
        remove = partial(tear_down, target=gke, kube=ConnectionAdapter(k8s).client if k8s else None)

        def work(named: set[tuple[str, str]]) -> Content:
            try:
                done = remove(only=named, progress=self._report)
            finally:
                with session.lock:
                    session.teardowns += 1
            return figures.outcome_notice("Torn down.", outcome_items(done))

        def look() -> None:
            items = outcome_items(remove(only=only, dry_run=True))
            going = [item for item in items if item.result == "would be deleted"]
            if not going:
                self._outcome.show(figures.outcome_notice("Nothing to tear down.", items))
                return
            named = {(item.kind, item.name) for item in going}
            with session.lock:
                if session.target == chosen:
                    self._confirmation.ask(
                        figures.teardown_question(gke, going),
                        f"Tear down in {gke.project}",
                        lambda: self._remove("Tearing down…", partial(work, named)),
                        asked_by=asked_by,
                        look="danger",
                    )

        self._clear()
        self._work(_TEAR_DOWN, "Finding what would go…", look)

    def _ask_removal(self, asked_by: ipywidgets.Widget, verb: str, held: QueuedStatus) -> None:
        def work() -> Content:
            request = cloud.queued_resource(held.name, project=held.project, zone=held.zone)
            (request.cancel if verb == "Cancel" else request.delete)(
                quiet=True, timeout=_REMOVAL_SECONDS
            )
            return figures.outcome_notice(f"The request {held.name} is gone.", ())

        self._clear()
        self._confirmation.ask(
            figures.request_question(verb, held),
            f"{verb} {held.name}",
            lambda: self._remove(f"Removing {held.name}…", work),
            asked_by=asked_by,
            look="danger",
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
        self._report(progress)
        self._in_background("remove it", run)


def _age(read: LastRead) -> Content:
    return muted(f"read {clock(read.time)}") if read.time else None


def _note(read: LastRead, words: str | None) -> Content:
    if read.failure:
        kept = " What shows is from the last reading." if read.time else ""
        return notice(read.failure, kept, tone="warn", role="status")
    if read.time is None:
        return caption("Reading…")
    return words and caption(words)
