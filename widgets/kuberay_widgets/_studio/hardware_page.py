"""Finding a group's hardware by what it can do, not by its labels."""

from __future__ import annotations

import ipywidgets

from kuberay_nb import Candidate, Request
from kuberay_nb._core.wording import counted
from kuberay_nb._sizing.candidates import Candidates, candidates
from kuberay_nb._views.markup import caption, notice, tag
from kuberay_nb._views.studio import candidate_line
from kuberay_widgets._boxes import pane, refill, row
from kuberay_widgets._card import Pane, form
from kuberay_widgets._studio.group_place import GroupPlace
from kuberay_widgets._studio.part import Part, text_input
from kuberay_widgets._studio.session import Session

_MOST_SHOWN = 10


class HardwarePage(Part):
    """Searching changes nothing until a candidate is taken."""

    def __init__(self, session: Session, place: GroupPlace) -> None:
        super().__init__(session)
        self._place = place
        self._chips = text_input("Chips, at least", "any")
        self._hbm = text_input("HBM for each chip", "such as 32 GiB")
        self._require = text_input("Must have", "such as tpu, v6e")
        self._forbid = text_input("Must not have", "such as spot")
        inputs = form(self._chips, self._hbm, self._require, self._forbid)
        find = self._button("Find", "find hardware", self._find, "primary")
        inputs.children += (find,)
        self._list = ipywidgets.VBox()
        self._list.add_class("krn-studio-list")
        self._note, self._search = Pane(), object()
        if not session.sources:
            find.disabled = True
            self._note.show(
                caption("Connect, or give the Studio an inventory, to search its nodes.")
            )
        self.children = (inputs, self._banner, self._list, self._note)

    def _find(self) -> None:
        this = self._search = object()
        refill(self._list, [])
        self._forgive("search")
        self._note.show(None)
        chips = self._chips.value.strip()
        request = Request(
            chips=int(chips) if chips.isdecimal() else chips or None,
            hbm=self._hbm.value.strip() or None,
            require=_words(self._require.value),
            forbid=_words(self._forbid.value),
        )
        session, sources = self._session, self._session.sources

        def work() -> None:
            found = None
            try:
                found = candidates(request, sources.capacity(), prices=session.prices)
            finally:
                with session.lock:
                    if self.comm is not None and self._search is this:
                        self._note.show(None)
                        if found is not None:
                            self._show(found)

        self._note.show(notice("Looking for hardware…", tone="busy", role="status"))
        self._in_background("search", work)

    def _show(self, found: Candidates) -> None:
        refill(self._list, map(self._row, found[:_MOST_SHOWN]))
        if not found:
            self._note.show(notice(["Nothing matches. ", found.reason], tone="warn", role="status"))
            return
        left_out = len(found) - _MOST_SHOWN
        more = f"{counted(left_out, 'other')} left out. " if left_out > 0 else None
        ruled_out = found.reason and tag("div", "Not offered: ", found.reason)
        self._note.show(caption("Cheapest first, by estimated price. ", more, ruled_out))

    def _row(self, candidate: Candidate) -> ipywidgets.HBox:
        words = pane(candidate_line(candidate))
        words.add_class("krn-studio-grow")
        use = self._button(
            "Use", "use this hardware", lambda: self._place.change(candidate.apply_to)
        )
        return row(words, use, look="item")


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]
