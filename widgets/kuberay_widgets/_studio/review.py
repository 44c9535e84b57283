"""The Review step: what is wrong, where it fits, what it costs, its YAML and Python, and Launch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import Connection, Finding, InvalidSpec, JobSpec
from kuberay_nb._api.protocols import PreflightAdapter
from kuberay_nb._core.redaction import MASK
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._spec.python_source import to_python
from kuberay_nb._studio.concerns import Nearest
from kuberay_nb._studio.files import documents_of, spec_from
from kuberay_nb._views.change import cost_table
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    caption,
    clock,
    context_and_namespace,
    notice,
)
from kuberay_nb._views.preflight import FIT_TONES, FIT_WORDS, fit_verdict
from kuberay_nb._views.studio import (
    changes_notice,
    code_block,
    concern_notice,
    fix_of,
    fix_question,
    groups_table,
    launch_question,
    warning_lines,
)
from kuberay_widgets._base import Pane, busy, focus, form, refill, reveal, row, styled
from kuberay_widgets._launcher import launch_anyway
from kuberay_widgets._studio.fields import kind_fields
from kuberay_widgets._studio.parts import Confirmation, Pages, SessionView
from kuberay_widgets._studio.session import Review, Session

_NO_NODES = "Press Connect, or give the Studio an inventory, to see where it would run."
_EXISTS = "It is launched already, so Launch only opens it. For a second one, change Name."
_UNLAUNCHABLE = ("left-out", "other-namespace", "name-taken")
"""The errors that Launch anyway does not get past."""


def fit_words(review: Review | None) -> tuple[str, Tone]:
    """A review's verdict in a word or two."""
    if review is None:
        return "Fit not checked", "idle"
    if review.time is None:
        return "Checking…", "busy"
    fits = review.report.fits if review.report else None
    return FIT_WORDS[fits], FIT_TONES[fits]


def fit_notice(review: Review | None) -> Content:
    """A review's verdict with its reason."""
    if review is None:
        return notice(_NO_NODES, tone="idle")
    if review.report is not None:
        exists = notice(_EXISTS) if PreflightAdapter(review.report).is_running else None
        return fit_verdict(review.report.fits, review.report.reason), exists
    if review.failure is not None:
        return fit_verdict(None, review.failure)
    return busy("Whether it fits is not known yet. Checking…")


class ReviewStep(SessionView):
    """The summary and its details, and the one click that starts to cost money."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-split")
        self._figures: dict[str, Callable[[Session], Content]] = {
            "Placement": _placement,
            "Price": lambda session: cost_table(session.cost()),
            "YAML": _yaml,
            "Python": _python,
        }
        pages = {name: partial(_FigurePage, figure=it) for name, it in self._figures.items()}
        self._pages = Pages(session, {"Summary": _Summary, **pages})
        self._launch = self._button("Launch…", "ask to launch", self._ask, "primary")
        self._connect = self._button(
            "Connect first", "go to Connect", lambda: session.go("Connect"), "primary"
        )
        self.actions = (self._own(self._connect), self._own(self._launch))
        self._confirmation = Confirmation(session, "design", "k8s")
        self._outcome = Pane()
        self._outlook: Pane | None = None
        below = self._confirmation, self._progress, self._banner, self._outcome
        main = styled(ipywidgets.VBox([self._pages, *below]), "krn-studio-main")
        self.children = (styled(ipywidgets.VBox([self._pages.menu]), "krn-studio-rail"), main)
        session.observe(lambda _change: self._clear(), ["design", "k8s"])

    def enter(self) -> None:
        with self._banner.catching("ask to launch"):
            self._session.read_files()
        self._session.check()  # the cluster may have changed since the last visit

    def draw(self) -> None:
        session, k8s = self._session, self._session.k8s
        reveal(self._connect, k8s is None)
        reveal(self._launch, k8s is not None)
        if self._outlook is not None:
            self._outlook.show([fit_notice(session.review), *warning_lines(session.concerns)])
        self._pages.offer(["Summary", *self._figures])

    def _clear(self) -> None:
        for action in ("ask to launch", "launch"):
            self._banner.report(action, None)

    def _ask(self) -> None:
        session, k8s = self._session, self._session.k8s
        if k8s is None or self._working.locked():
            return
        session.read_files()
        design, concerns = session.design, session.concerns
        for found in concerns:
            if found.code in _UNLAUNCHABLE:
                raise InvalidSpec(f"Nothing was launched. {found.message} {fix_of(found)}")
        anyway = launch_anyway(concerns)
        self._outcome.show(None)
        self._outlook = Pane()
        self.draw()
        self._confirmation.ask(
            launch_question(design.masked_spec, k8s.context, k8s.namespace, session.cost()),
            f"Launch {design.spec.name}",
            lambda: self._start(design.spec, k8s, checked=anyway is None),
            asked_by=self._launch,
            inputs=[self._outlook],
            only_if=anyway,
        )

    def _start(self, spec: Spec, k8s: Connection, *, checked: bool) -> None:
        def work() -> None:
            if not self._session.follow(k8s, k8s.launch(spec, check=checked)):
                where = context_and_namespace(k8s.context, k8s.namespace)
                text = f"{spec.name} runs in ", where, ", which the Studio has since left."
                self._outcome.show(notice(text, tone="warn"))

        self._work("launch", f"Launching {spec.name}…", work)


class _FigurePage(SessionView):
    def __init__(self, session: Session, figure: Callable[[Session], Content]) -> None:
        super().__init__(session)
        self._figure, self._pane = figure, Pane()
        self.children = (self._pane,)

    def draw(self) -> None:
        self._pane.show(self._figure(self._session))


def _placement(session: Session) -> Content:
    if not (report := session.review and session.review.report):
        return fit_notice(session.review)
    parts = PreflightAdapter(report)
    return fit_notice(session.review), parts.capacity_figure(), parts.pools()


def _yaml(session: Session) -> Content:
    return _code("YAML", session.design.masked_spec.to_yaml())


def _python(session: Session) -> Content:
    design, spec = session.design, session.design.spec_without_files
    if isinstance(spec, JobSpec) and (command := design.masked(spec.command)) != spec.command:
        spec = spec.replace(command=command)  # quoted as the constructor would quote it
    shown = spec_from(design.masked(documents_of(spec)))
    return _code("Python", to_python(shown, files=design.paths))


def _code(label: str, text: str) -> Content:
    note = caption(
        f"Values that look secret show as {MASK}, so that the notebook does not keep them. "
        "Launch and Save use the real ones."
    )
    return note if MASK in text else None, code_block(text, label)


class _Summary(SessionView):
    """What is launched, whether it fits, and all that is wrong with it, each with its button."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._fields = kind_fields(session)
        self._fit, self._groups = Pane(), Pane()
        self._again = self._button("Check again", "run preflight again", session.check, "quiet")
        self._get = self._button(
            "Get nodes…", "plan nodes", partial(session.go_to_cloud, lists=False)
        )
        self._nearest, self._list = ipywidgets.VBox(), ipywidgets.VBox()
        self._offered: Review | None = None
        self._rows: dict[Finding, ipywidgets.HBox] = {}
        self._confirmation = Confirmation(session, "design")
        self.children = (
            *(self._fields, self._banner),
            row(self._fit, self._again, self._get, style="finding"),
            *(self._nearest, self._list, self._confirmation, self._groups),
        )

    def draw(self) -> None:
        session, concerns = self._session, self._session.concerns
        self._fields.draw()
        self._draw_fit(session.review)
        # Rows are kept, so that preflight's answer does not take a button from under the user.
        self._rows = {found: self._rows.get(found) or self._row(found) for found in concerns}
        refill(self._list, self._rows.values())
        self._groups.show(groups_table(session.design.spec))

    def _draw_fit(self, review: Review | None) -> None:
        lacks_nodes = bool(review and review.report and PreflightAdapter(review.report).lacks_nodes)
        self._fit.show(fit_notice(review))
        reveal(self._again, review is not None)
        reveal(self._get, lacks_nodes)
        if review is self._offered:
            return
        self._offered = review
        if review and review.time:
            self._again.tooltip = f"Last read at {clock(review.time)}"
        if review and review.nearest:
            use = partial(self._take, review, review.nearest)
            button = self._button("Use the nearest design", "use the nearest design", use)
            text = Pane(self._changes("Nearest design that fits", review.nearest))
            refill(self._nearest, [row(text, button, style="finding")])
        else:
            none = caption("No small change fits here and still holds the model and the spill.")
            design = self._session.design
            has_intent = bool(design.models or design.spills)
            refill(self._nearest, [Pane(none)] if lacks_nodes and has_intent else [])

    def _changes(self, title: str, nearest: Nearest) -> Markup:
        before, after = self._session.cost(), self._session.cost(nearest.design.cluster)
        return changes_notice(title, nearest.changes, before, after)

    def _take(self, review: Review, nearest: Nearest) -> None:
        # A click can wait behind a busy cell until the design is another.
        if self._session.review is review:
            news = self._changes("Changed to the nearest design. Undo takes it back.", nearest)
            design = self._session.design.with_cluster(nearest.design.cluster)
            self._session.edit(design, news=news)
            focus(self._again)

    def _row(self, finding: Finding) -> ipywidgets.HBox:
        design = self._session.design
        parts: list[ipywidgets.Widget] = []
        if remedy := self._session.concerns.get(finding):
            fields = [ipywidgets.Password(description="Its value")] if remedy.needs_value else []
            act = partial(self._remedy, finding, fields)
            button = self._button(remedy.label, remedy.label.lower(), act)
            for field in fields:
                field.on_msg(lambda *_enter: button.click())
            parts = [form(*fields, button) if fields else button]
        # `repair` fixes only what shows with no cluster.
        elif any(_is_same(finding, found) and found.fixable for found in design.findings):
            parts = [
                self._button("Fix…", f"fix {finding.code}", lambda: self._fix(finding, *parts))
            ]
        return row(Pane(concern_notice(finding)), *parts, style="finding")

    def _remedy(self, finding: Finding, fields: list[ipywidgets.Password]) -> None:
        typed = [field.value.strip() for field in fields]
        for field in fields:
            field.value = ""  # a saved notebook would keep it
        if remedy := self._session.concerns.get(finding):
            self._session.edit(remedy.make(*typed))

    def _fix(self, finding: Finding, button: ipywidgets.Widget) -> None:
        design, diff = self._session.design.repaired(finding)
        apply = partial(self._session.edit, design)
        self._confirmation.ask(
            fix_question(finding.code, diff), "Apply the fix", apply, asked_by=button
        )


def _is_same(one: Finding, other: Finding) -> bool:
    return (one.code, one.field) == (other.code, other.field)
