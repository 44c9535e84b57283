"""Whether the design fits, and where: preflight, run in the background."""

from __future__ import annotations

import time

import ipywidgets

from kuberay_nb import ClusterSpec, Error, Preflight
from kuberay_nb._api.protocols import CapacitySource, PreflightAdapter
from kuberay_nb._views.capacity import verdict
from kuberay_nb._views.markup import Content, clock, heading, muted, notice, section
from kuberay_widgets._boxes import focus, refill, row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Review, Session, as_cluster_spec


class FitPanel(Part):
    """Sets the session's `review`, which any change of design or connection takes away."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._heading, self._answer = Pane(), Pane()
        self._heading.add_class("krn-studio-grow")
        self._again = self._button("Check again", "run preflight again", self.enter, "quiet")
        self._offer = ipywidgets.HBox()
        self._drawn: Review | None = None
        self._get = self._button("Get nodes…", "plan nodes", lambda: session.go("Cloud"), "primary")
        bar = row(self._heading, self._again, self._offer, self._get, look="bar")
        self.children = (bar, self._answer, self._banner)

    def enter(self) -> None:
        """The cluster may have changed since the last visit."""
        session = self._session
        if session.sources:
            pending = session.review = Review()
            spec, sources = session.spec, session.sources

            def work() -> None:
                done = review_of(spec, sources)
                with session.lock:
                    if session.review is pending:
                        session.review = done

            self._in_background("run preflight", work)

    def draw(self) -> None:
        if self._session.review is None:
            self.enter()
        review = self._session.review
        if review is self._drawn and review is not None:
            return
        self._drawn, report = review, review and review.report
        age = muted(f"read {clock(review.time)}") if review and review.time else None
        self._heading.show(heading("Will it fit?", age))
        reveal(self._again, review is not None)
        reveal(self._get, bool(report and PreflightAdapter(report).lacks_nodes))
        refill(self._offer, [self._nearest(report)] if report and report.nearest else [])
        self._answer.show(_answer(report) if report else fit_notice(review))

    def _nearest(self, report: Preflight) -> ipywidgets.Button:
        def take() -> None:
            # A click can wait behind a busy cell until the design is another.
            if self._session.review and self._session.review.report is report:
                self._session.edit(lambda spec: as_cluster_spec(report.nearest or spec))
                focus(self._again)

        return self._button("Use the nearest design", "use the nearest design", take)


def review_of(spec: ClusterSpec, sources: CapacitySource) -> Review:
    started = time.time()
    try:
        return Review(started, report=sources.preflight(spec))
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        return Review(started, failure=f"Preflight failed. {kind}{error}")


def _answer(report: Preflight) -> Content:
    parts = PreflightAdapter(report)
    return parts.summary(), section("Capacity", parts.capacity_figure())


def fit_notice(review: Review | None) -> Content:
    if review is None:
        return muted("Connect, or give the Studio an inventory, to see where it would run.")
    if review.report is not None:
        return verdict(review.report.fits, review.report.reason)
    if review.failure is not None:
        return verdict(None, review.failure)
    return notice("Whether it fits is not known yet. Checking…", tone="busy", role="status")
