"""The review: what is wrong, where it fits, what it costs, and what it is as YAML and as Python."""

from __future__ import annotations

from collections.abc import Callable

from kuberay_nb import ClusterSpec
from kuberay_nb._core.redaction import MASK, masked
from kuberay_nb._views.change import cost_table
from kuberay_nb._views.markup import caption, section
from kuberay_nb._views.studio import code_block, totals
from kuberay_widgets._card import Pane
from kuberay_widgets._studio.findings_panel import FindingsPanel
from kuberay_widgets._studio.fit_panel import FitPanel
from kuberay_widgets._studio.idle_panel import IdlePanel
from kuberay_widgets._studio.launch_panel import LaunchPanel
from kuberay_widgets._studio.part import Part, Tabs
from kuberay_widgets._studio.session import Session


class PricePanel(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._table = Pane()
        self.children = (self._table, self._banner)

    def draw(self) -> None:
        self._table.show(None)
        cost = self._session.cost(self._session.spec)
        self._table.show(section("Price", cost_table(cost)))


class CodePage(Part):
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


class CodePanel(Tabs):
    def __init__(self, session: Session) -> None:
        pages = {
            "YAML": lambda: CodePage(session, "YAML", ClusterSpec.to_yaml),
            "Python": lambda: CodePage(session, "Python", ClusterSpec.to_python),
        }
        super().__init__(session, pages)

    def draw(self) -> None:
        self.offer(self._builders)


class ReviewStep(Part):
    """A stack of panels, of which one that fails leaves the others standing."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._totals = Pane()
        self._panels = {
            "findings": FindingsPanel(session),
            "idle": IdlePanel(session),
            "fit": FitPanel(session),
            "price": PricePanel(session),
            "code": CodePanel(session),
            "launch": LaunchPanel(session),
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
