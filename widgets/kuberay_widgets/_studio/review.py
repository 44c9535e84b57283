"""The Review step: what is wrong, where it fits, what it costs, its YAML and Python, and Launch."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import ClusterSpec, Connection, Error, Finding, Preflight, Slice, check, repair
from kuberay_nb._api.protocols import CapacitySource, PreflightAdapter
from kuberay_nb._core.redaction import MASK, masked
from kuberay_nb._core.wording import counted
from kuberay_nb._views.capacity import verdict
from kuberay_nb._views.change import cost_table
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import (
    Content,
    caption,
    clock,
    context_and_namespace,
    heading,
    muted,
    notice,
    section,
    tag,
)
from kuberay_nb._views.preflight import FIT_CODES
from kuberay_nb._views.studio import code_block, fix_question, launch_question, totals
from kuberay_widgets._base import Pane, busy, checkbox, focus, refill, reveal, row
from kuberay_widgets._studio.parts import Confirmation, SessionView, Tabs
from kuberay_widgets._studio.session import Review, Session, as_cluster_spec

_IDLE_MINUTES = 10


class ReviewStep(SessionView):
    """A stack of panels, of which one that fails leaves the others standing."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._totals = Pane()
        self._panels = {
            "findings": _FindingsPanel(session),
            "idle": _IdlePanel(session),
            "fit": _FitPanel(session),
            "price": _PricePanel(session),
            "code": _CodePanel(session),
            "launch": _LaunchPanel(session),
        }
        self.children = (self._totals, self._banner, *self._panels.values())
        self._watch(session, "review", "show the preflight", self._reviewed)

    def enter(self) -> None:
        self._panels["fit"].enter()

    def draw(self) -> None:
        self._totals.show(totals(self._session.spec))
        self._draw(*self._panels)

    def _reviewed(self) -> None:
        if self._session.review is not None and self._session.step == "Review":
            self._draw("findings", "fit", "launch")

    def _draw(self, *names: str) -> None:
        for name in names:
            with self._banner.catching(f"draw the {name} panel"):
                self._panels[name].draw()


class _PricePanel(SessionView):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._table = Pane()
        self.children = (self._table, self._banner)

    def draw(self) -> None:
        self._table.show(None)
        cost = self._session.cost(self._session.spec)
        self._table.show(section("Price", cost_table(cost)))


class _CodePage(SessionView):
    def __init__(self, session: Session, label: str, write: Callable[[ClusterSpec], str]) -> None:
        super().__init__(session)
        self._label, self._write = label, write
        self._code = Pane()
        self.children = (self._code,)

    def draw(self) -> None:
        spec = self._session.spec
        shown = ClusterSpec.from_manifest(masked(spec.to_manifest()))
        note = caption(
            f"Values that look secret show as {MASK}, so that the notebook does not keep them. "
            "Launch and Save use the real ones."
        )
        self._code.show(
            [code_block(self._write(shown), self._label), note if shown != spec else None]
        )


class _CodePanel(Tabs):
    def __init__(self, session: Session) -> None:
        pages = {
            "YAML": lambda: _CodePage(session, "YAML", ClusterSpec.to_yaml),
            "Python": lambda: _CodePage(session, "Python", ClusterSpec.to_python),
        }
        super().__init__(session, pages)

    def draw(self) -> None:
        self.offer([*self._builders])


class _FindingsPanel(SessionView):
    """What the doctor finds in the design, and the fixes that it can make."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._heading = Pane()
        self._list = ipywidgets.VBox()
        self._confirmation = Confirmation(session, "spec")
        self._rows: dict[Finding, ipywidgets.HBox] = {}
        self.children = (self._heading, self._list, self._confirmation, self._banner)

    def draw(self) -> None:
        offline, review = check(self._session.spec), self._session.review
        found = review.report.findings if review and review.report else offline
        findings = [finding for finding in found if finding.code not in FIT_CODES]
        refused = [notice(text, tone="warn") for text in self._session.refused.values()]
        clean = None if findings else notice("The design has no known mistake.", tone="good")
        aside = counted(len(findings), "finding") if findings else None
        self._heading.show(section("Check", refused, clean, aside=aside))
        # `repair` fixes only what shows with no cluster.
        fixable = {(finding.code, finding.field) for finding in offline if finding.fixable}
        # Rows are kept, so that preflight's answer does not take a button from under the user.
        self._rows = {
            finding: self._rows.get(finding)
            or self._row(finding, (finding.code, finding.field) in fixable)
            for finding in findings
        }
        refill(self._list, self._rows.values())

    def _row(self, finding: Finding, is_fixable: bool) -> ipywidgets.HBox:
        text = Pane(findings_list([finding]))
        if not is_fixable:
            return row(text, style="finding")
        fix: ipywidgets.Button = self._button(
            "Fix…", f"fix {finding.code}", lambda: self._offer(finding, fix)
        )
        return row(text, fix, style="finding")

    def _offer(self, finding: Finding, button: ipywidgets.Button) -> None:
        fixed = repair(self._session.spec, findings=[finding])
        self._confirmation.ask(
            fix_question(finding.code, fixed.diff),
            "Apply the fix",
            lambda: self._session.edit(lambda _spec: as_cluster_spec(fixed.spec)),
            asked_by=button,
        )


class _IdlePanel(SessionView):
    """Offers an idle timeout to TPU groups that would bill until they are deleted.

    It is no finding, since a slice that is meant to stay is no mistake.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._list = ipywidgets.VBox()
        self._rows: dict[str, ipywidgets.HBox] = {}
        self.children = (self._list, self._banner)

    def draw(self) -> None:
        names = _never_released(self._session.spec)
        self._rows = {name: self._rows.get(name) or self._row(name) for name in names}
        refill(self._list, self._rows.values())

    def _row(self, name: str) -> ipywidgets.HBox:
        advice = (
            f"The TPU group {name} has no idle timeout, so its chips bill until you delete "
            f"the cluster. With one, it scales to zero after {_IDLE_MINUTES} idle minutes."
        )
        action = f"give {name} an idle timeout"
        fix = self._button("Add idle timeout", action, partial(self._add, name))
        return row(Pane(notice(advice)), fix, style="finding")

    def _add(self, name: str) -> None:
        self._session.edit(lambda spec: spec.replace_group(name, idle_timeout=_IDLE_MINUTES * 60))


def _never_released(spec: ClusterSpec) -> list[str]:
    """The TPU groups that no idle timeout, their own or the autoscaler's, scales to zero."""
    return [
        group.name
        for group in spec.workers
        if isinstance(group.accelerator, Slice)
        and group.pods
        and not (spec.autoscaling and (group.idle_timeout is not None or group.min_replicas == 0))
    ]


class _FitPanel(SessionView):
    """Whether the design fits, and where. It runs preflight and sets the session's `review`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._heading, self._answer = Pane(), Pane()
        self._again = self._button("Check again", "run preflight again", self.enter, "quiet")
        self._offer = ipywidgets.HBox()
        self._drawn: Review | None = None
        self._get = self._button("Get nodes…", "plan nodes", lambda: session.go("Cloud"), "primary")
        bar = row(self._heading, self._again, self._offer, self._get, style="bar")
        self.children = (bar, self._answer, self._banner)

    def enter(self) -> None:
        """Run preflight again, since the cluster may have changed since the last visit."""
        session = self._session
        if session.nodes:
            pending = session.review = Review()
            spec, nodes = session.spec, session.nodes

            def work() -> None:
                done = review_of(spec, nodes)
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


def review_of(spec: ClusterSpec, nodes: CapacitySource) -> Review:
    """Run preflight. A failure is part of the result."""
    started = time.time()
    try:
        return Review(started, report=nodes.preflight(spec))
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        return Review(started, failure=f"Preflight failed. {kind}{error}")


def _answer(report: Preflight) -> Content:
    parts = PreflightAdapter(report)
    return parts.summary(), section("Capacity", parts.capacity_figure())


def fit_notice(review: Review | None) -> Content:
    """A review's verdict in one line."""
    if review is None:
        return muted("Connect, or give the Studio an inventory, to see where it would run.")
    if review.report is not None:
        return verdict(review.report.fits, review.report.reason)
    if review.failure is not None:
        return verdict(None, review.failure)
    return busy("Whether it fits is not known yet. Checking…")


class _LaunchPanel(SessionView):
    """The one click that starts to cost money, and the question before it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._launch = self._button("Launch…", "launch", self._ask, "primary")
        self._connect = self._button(
            "Connect first", "go to Connect", lambda: session.go("Connect"), "primary"
        )
        self._move = self._button(
            "Use the connection's", "change the namespace", self._drop_namespace
        )
        self._where, self._outcome = Pane(), Pane()
        self._fit: Pane | None = None
        self._confirmation = Confirmation(session, "spec", "k8s")
        bar = row(self._where, self._move, self._connect, self._launch, style="footer")
        self.children = (bar, self._confirmation, self._progress, self._banner, self._outcome)
        session.observe(lambda _change: self._banner.report("launch", None), ["spec", "k8s"])

    def draw(self) -> None:
        spec, k8s = self._session.spec, self._session.k8s
        elsewhere = k8s is not None and spec.namespace not in (None, "", k8s.namespace)
        if self._fit is not None:
            self._fit.show(_outlook(self._session.review))
        reveal(self._connect, k8s is None)
        reveal(self._launch, k8s is not None)
        reveal(self._move, elsewhere)
        self._launch.disabled = elsewhere or k8s is None
        if k8s is None:
            self._where.show(muted("Launching needs a connection."))
        elif elsewhere:
            named, ours = tag("b", spec.namespace), tag("b", k8s.namespace)
            self._where.show(
                ["The design names namespace ", named, "; the connection, ", ours, "."]
            )
        else:
            self._where.show(muted("To ", context_and_namespace(k8s.context, k8s.namespace)))

    def _drop_namespace(self) -> None:
        self._session.edit(lambda spec: spec.replace(namespace=None))
        focus(self._launch)

    def _ask(self) -> None:
        spec, k8s = self._session.spec, self._session.k8s
        if k8s is None or self._working.locked():
            return
        errors = sum(finding.severity == "error" for finding in check(spec))
        anyway = checkbox(f"Launch anyway, despite {counted(errors, 'error')}") if errors else None
        self._outcome.show(None)
        self._fit = Pane(_outlook(self._session.review))
        self._confirmation.ask(
            launch_question(spec, k8s.context, k8s.namespace, self._session.cost(spec)),
            f"Launch {spec.name}",
            lambda: self._start(spec, k8s, checked=not errors),
            asked_by=self._launch,
            inputs=[self._fit],
            only_if=anyway,
        )

    def _start(self, spec: ClusterSpec, k8s: Connection, *, checked: bool) -> None:
        def work() -> None:
            if not self._session.follow(k8s, k8s.launch(spec, check=checked)):
                where = context_and_namespace(k8s.context, k8s.namespace)
                text = f"{spec.name} runs in ", where, ", which the Studio has since left."
                self._outcome.show(notice(text, tone="warn"))

        self._work("launch", f"Launching {spec.name}…", work)


def _outlook(review: Review | None) -> Content:
    """Whether the design fits, and its other errors, such as a quota that refuses it."""
    found = review.report.findings if review and review.report else ()
    codes = [finding.code for finding in found if finding.severity == "error"]
    errors = [code for code in codes if code not in FIT_CODES]
    text = f"Check shows {counted(len(errors), 'error')}: {', '.join(dict.fromkeys(errors))}."
    return fit_notice(review), notice(text, tone="bad") if errors else None
