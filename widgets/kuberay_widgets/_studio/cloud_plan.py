"""What Google Cloud must make for the design, and the click that makes it."""

from __future__ import annotations

from typing import Any

from kuberay_nb import ClusterSpec, Error, cloud
from kuberay_nb._api.protocols import ConnectionAdapter, PlanAdapter, outcome_items
from kuberay_nb._views.markup import muted, notice
from kuberay_nb.cloud._apply import apply_steps
from kuberay_nb.cloud._errors import QuotaExceeded, StockOut
from kuberay_nb.cloud._pools import read_cluster
from kuberay_widgets._boxes import row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._studio.cloud_views import apply_question, outcome_notice, problem_notice
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.fit_panel import fit_notice, review_of
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Destination, Session

# No button's action: the click's success would clear an error that the work reports at once.
_APPLY = "apply the plan"


class PlanPanel(Part):
    """The plan is drawn from the design alone. Google is first asked at a click."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._plan, self._basis, self._outcome, self._fit = Pane(), Pane(), Pane(), Pane()
        self._basis.add_class("krn-studio-grow")
        self._compare = self._button(
            "Leave out what exists", "compare with the cluster", lambda: self._read(ask=False)
        )
        self._apply = self._button(
            "Apply…", "ask to apply", lambda: self._read(ask=True), "primary"
        )
        self._bar = row(self._basis, self._compare, self._apply, look="offer")
        self._review = self._button("Back to Review", "go to Review", lambda: session.go("Review"))
        self._fit.add_class("krn-studio-grow")
        self._after = row(self._fit, self._review, look="finding")
        reveal(self._after, False)
        self._confirmation = Confirmation(session, "spec", "k8s", "target")
        self._drawn: object = None
        self._shown: cloud.Plan | None = None
        below = self._confirmation, self._progress, self._banner, self._outcome, self._after
        self.children = (self._bar, *below, self._plan)
        session.observe(lambda _change: reveal(self._after, False), ["spec", "k8s"])
        self._watch(session, "teardowns", "draw the plan", self._start_over)

    def draw(self) -> None:
        spec, target = self._session.spec, self._session.target
        if (spec, target) == self._drawn:
            return
        self._drawn = spec, target
        reveal(self._bar, False)
        if target is None:
            self._plan.show(notice("Give a project, a location and a cluster, to see the plan."))
            return
        try:
            self._show(self._make(spec, target), compared=False)
        except Error as error:
            self._plan.show(notice(str(error), tone="warn", role="status"))

    def _start_over(self) -> None:
        self._confirmation.withdraw()
        self._outcome.show(None)
        reveal(self._after, False)
        self._drawn = None
        self.draw()

    def _make(self, spec: ClusterSpec, target: Destination, **live: Any) -> cloud.Plan:
        return cloud.plan(
            spec,
            project=target.gke.project,
            location=target.gke.location,
            gke_cluster=target.gke.name,
            zone=target.zone or None,
            prices=self._session.prices,
            scale_from_zero=target.from_zero,
            **live,
        )

    def _show(self, plan: cloud.Plan, *, compared: bool) -> None:
        self._shown = plan
        self._plan.show(PlanAdapter(plan).figure())
        basis = "This plan is for an empty project."
        self._basis.show(muted("What exists is left out." if compared else basis))
        reveal(self._bar, True)
        self._apply.disabled = not PlanAdapter(plan).steps

    def _read(self, *, ask: bool) -> None:
        session = self._session
        spec, target = session.spec, session.target
        if target is None or self._working.locked():
            return

        def compare() -> cloud.Plan:
            # A connection can compare without Google, but nothing can be applied without it.
            gke, needs_google = target.gke, ask or target.k8s is None
            found = read_cluster(gke.project, gke.location, gke.name) if needs_google else None
            return self._make(spec, target, k8s=target.k8s, existing=found is not None)

        def work() -> None:
            try:
                plan = compare()
            finally:
                self._progress.show(None)
            with session.lock:
                if (spec, target) != (session.spec, session.target) or self._working.locked():
                    return
                self._show(plan, compared=True)
                if ask and PlanAdapter(plan).steps:
                    self._confirmation.ask(
                        apply_question(plan),
                        f"Apply in {target.gke.project}",
                        lambda: self._start(plan, target),
                        asked_by=self._apply,
                    )

        self._confirmation.withdraw()
        # Not through `_work`, which would drop an answer that came before this thread had ended.
        self._report("Comparing the plan with what exists…")
        self._in_background(_APPLY, work)

    def _start(self, plan: cloud.Plan, target: Destination) -> None:
        session, gke = self._session, target.gke

        def work() -> None:
            try:
                outcome = apply_steps(
                    PlanAdapter(plan).steps,
                    target=gke,
                    kube=ConnectionAdapter(target.k8s).client if target.k8s else None,
                    progress=self._report,
                )
            except (QuotaExceeded, StockOut) as error:
                problem = "quota" if isinstance(error, QuotaExceeded) else "stockout"
                self._outcome.show(problem_notice(problem, str(error)))
                return
            finally:
                session.look_at(gke)
            with session.lock:
                if self._shown is plan:
                    self._basis.show(muted("This plan has been applied."))
            self._outcome.show(outcome_notice(f"Applied in {gke.project}.", outcome_items(outcome)))
            self._check_again(target)

        self._outcome.show(None)
        reveal(self._after, False)
        session.look_at(gke)
        self._work(_APPLY, "Applying…", work)

    def _check_again(self, target: Destination) -> None:
        session = self._session
        spec, sources = session.spec, session.sources
        if target.k8s is None or target.k8s is not sources.k8s:
            words = f"Connect to {target.gke.name} under Connect, and Review checks it again."
            self._fit.show(notice(words))
            reveal(self._after, True)
            return
        self._report("Running preflight again…")
        review = review_of(spec, sources)
        with session.lock:
            if (spec, sources) == (session.spec, session.sources):
                session.review = review
                self._fit.show(fit_notice(review))
                reveal(self._after, True)
