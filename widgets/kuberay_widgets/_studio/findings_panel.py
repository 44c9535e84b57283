"""What the doctor finds in the design, and the fixes that it can make."""

from __future__ import annotations

import ipywidgets

from kuberay_nb import Finding, check, repair
from kuberay_nb._core.wording import counted
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import notice, section
from kuberay_nb._views.preflight import FIT_CODES
from kuberay_nb._views.studio import fix_question
from kuberay_widgets._boxes import pane, refill, row
from kuberay_widgets._card import Pane
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session, as_cluster_spec


class FindingsPanel(Part):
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
        findings = [each for each in found if each.code not in FIT_CODES]
        refused = [notice(words, tone="warn") for words in self._session.refused.values()]
        clean = None if findings else notice("The design has no known mistake.", tone="good")
        aside = counted(len(findings), "finding") if findings else None
        self._heading.show(section("Check", refused, clean, aside=aside))
        # `repair` fixes only what shows with no cluster.
        fixable = {(each.code, each.field) for each in offline if each.fixable}
        # Rows are kept, so that preflight's answer does not take a button from under the user.
        self._rows = {
            each: self._rows.get(each) or self._row(each, (each.code, each.field) in fixable)
            for each in findings
        }
        refill(self._list, self._rows.values())

    def _row(self, finding: Finding, is_fixable: bool) -> ipywidgets.HBox:
        words = pane(findings_list([finding]))
        words.add_class("krn-studio-grow")
        if not is_fixable:
            return row(words, look="finding")
        fix: ipywidgets.Button = self._button(
            "Fix…", f"fix {finding.code}", lambda: self._offer(finding, fix)
        )
        return row(words, fix, look="finding")

    def _offer(self, finding: Finding, button: ipywidgets.Button) -> None:
        fixed = repair(self._session.spec, findings=[finding])
        self._confirmation.ask(
            fix_question(finding.code, fixed.diff),
            "Apply the fix",
            lambda: self._session.edit(lambda _spec: as_cluster_spec(fixed.spec)),
            asked_by=button,
        )
