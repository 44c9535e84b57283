"""Getting nodes from Google Cloud, and seeing what is there."""

from __future__ import annotations

import ipywidgets

from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._views.markup import introduction, muted
from kuberay_widgets._boxes import discard, pane, row
from kuberay_widgets._card import reveal
from kuberay_widgets._studio.cloud_form import CloudForm
from kuberay_widgets._studio.cloud_lists import CloudLists
from kuberay_widgets._studio.cloud_plan import PlanPanel
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session

_ABOUT = "The nodes that the design needs. This step contacts Google only at a click."


class CloudStep(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._form, self._plan = CloudForm(session), PlanPanel(session)
        words = pane(muted("Node pools and queued requests, with their state, age and price."))
        words.add_class("krn-studio-grow")
        look = self._button("Show what exists", "list pools and requests", self._look)
        self._offer = row(words, look, look="offer")
        self._lists: dict[GkeName, CloudLists] = {}
        self._shown = ipywidgets.VBox()
        about = pane(introduction("Google Cloud", _ABOUT))
        self.children = (about, self._form, self._banner, self._plan, self._offer, self._shown)
        self._watch(session, "target", "draw the plan", self._plan.draw)
        for trait in ("target", "holdings"):
            self._watch(session, trait, "draw the lists", self._draw_lists)

    def enter(self) -> None:
        self._session.outdated.set()

    def draw(self) -> None:
        self._form.draw()
        self._plan.draw()
        self._draw_lists()

    def close(self) -> None:
        discard(*self._lists.values())
        super().close()

    def _look(self) -> None:
        if self._session.target:
            self._session.look_at(self._session.target.gke)

    def _draw_lists(self) -> None:
        session = self._session
        reveal(self._offer, bool(session.target and session.target.gke not in session.holdings))
        shown = session.followed(on_show=True)
        for held in shown:
            if held.target not in self._lists:
                self._lists[held.target] = CloudLists(session, held.target)
            self._lists[held.target].show(held)
        self._shown.children = [self._lists[held.target] for held in shown]
