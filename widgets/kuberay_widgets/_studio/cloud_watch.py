"""Keeping pools and requests fresh, and in view from every step while they may start to bill."""

from __future__ import annotations

from kuberay_widgets._boxes import row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._dashboard.presence import Presence
from kuberay_widgets._studio.cloud_views import pending_notice
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session

REFRESH_SECONDS = 15.0


class CloudWatch(Part):
    """One thread does all the reading, so that an older answer never replaces a newer one."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._notices = Pane()
        self._notices.add_class("krn-studio-grow")
        go = self._button("Show", "go to Cloud", lambda: session.go("Cloud"))
        self._row = row(self._notices, go, look="finding")
        self._row.layout.margin = "8px 0 0"
        self._presence = Presence(on_answer=lambda: None)
        self._started = False
        self.children = (self._row, self._banner, self._presence)
        for trait in ("holdings", "step"):
            self._watch(session, trait, "show what may bill", self.draw)
        self.draw()

    def draw(self) -> None:
        session = self._session
        waiting = session.followed(on_show=False)
        reveal(self._row, bool(waiting) and session.step != "Cloud")
        self._notices.show(
            [pending_notice(each.target, each.pending, stale=each.is_stale) for each in waiting]
        )
        if session.holdings and not self._started:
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
            on_show = session.step == "Cloud"
            chosen = session.target.gke if on_show and session.target else None
            due = {held.target for held in session.followed(on_show=on_show)} | session.unread
            session.unread = set()
        for gke in due:
            fresh = session.holdings[gke].refreshed(session.prices, on_show=gke == chosen)
            with session.lock:
                session.holdings = {**session.holdings, gke: fresh}
