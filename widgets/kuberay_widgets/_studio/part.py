"""What the Studio's steps and forms are made of."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ipywidgets

from kuberay_nb._views.markup import notice
from kuberay_widgets._boxes import discard, mark, row
from kuberay_widgets._card import Card, Pane
from kuberay_widgets._studio.session import Session


class Part(Card):
    """A region of the Studio. Its errors show in a banner of its own, near their cause."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.remove_class("krn-card")
        self._session = session
        self._progress = Pane()
        self._working = threading.Lock()

    def draw(self) -> None:
        """Catch up with the session. Called only while the part is on show."""

    def enter(self) -> None:
        """The user has just come to this part."""

    def close(self) -> None:
        discard(self._banner, self._progress)
        super().close()

    def _button(self, label: str, action: str, callback: Callable[[], None], *looks: str) -> Any:
        """`action` is also the tooltip, and `looks` are `primary`, `danger`, `quiet` or `tab`."""
        button = ipywidgets.Button(description=label, tooltip=action[0].upper() + action[1:])
        for look in ("button", *looks):
            button.add_class(f"krn-studio-{look}")

        def locked() -> None:
            with self._session.lock:
                callback()

        self._on_click(button, action, locked)
        return button

    def _work(self, action: str, progress: str, work: Callable[[], None]) -> None:
        """Run `work` on a thread, with `progress` on show. A part does one thing at a time."""
        if not self._working.acquire(blocking=False):
            return
        self._forgive(action)
        self._report(progress)

        def run() -> None:
            try:
                work()
            finally:
                self._progress.show(None)
                self._working.release()

        self._in_background(action, run)

    def _report(self, progress: str) -> None:
        self._progress.show(notice(progress, tone="busy", role="status"))

    def _forgive(self, action: str) -> None:
        self._banner.report(action, None)


class Tabs(Part):
    """Pages under a row of names. Each is built when it is first shown, and then kept."""

    def __init__(self, session: Session, pages: Mapping[str, Callable[[], Part]]) -> None:
        super().__init__(session)
        self._builders = pages
        self._pages: dict[str, Part] = {}
        self._buttons = {name: self._tab(name) for name in pages}
        self._names = row(look="tabs")
        self._offered: list[str] = []
        self._current = ""

    def offer(self, names: Iterable[str]) -> None:
        self._offered = list(names)
        self._names.children = [self._buttons[name] for name in self._offered]
        self.select(self._current if self._current in self._offered else self._offered[0])

    def select(self, name: str) -> None:
        if name not in self._pages:
            self._pages[name] = self._builders[name]()
        self._current = name
        for each, button in self._buttons.items():
            mark(button, "current", each == name)
        self._pages[name].draw()
        self.children = (self._names, self._banner, self._pages[name])

    def built(self, name: str) -> Part | None:
        return self._pages.get(name)

    def close(self) -> None:
        discard(*self._pages.values(), *self._buttons.values())
        super().close()

    def _tab(self, name: str) -> Any:
        return self._button(name, f"show {name}", lambda: self.select(name), "tab")


def text_input(label: str, placeholder: str = "", *, wide: bool = False) -> ipywidgets.Text:
    """It reports on Enter or on leaving, since half a size or a name is often valid too."""
    field = ipywidgets.Text(description=label, placeholder=placeholder, continuous_update=False)
    if wide:
        field.add_class("krn-wide")
    return field


def tick(label: str) -> ipywidgets.Checkbox:
    box = ipywidgets.Checkbox(description=label, indent=False)
    box.add_class("krn-studio-tick")
    return box
