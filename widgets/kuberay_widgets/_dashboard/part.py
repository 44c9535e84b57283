"""What the dashboard's parts are built from."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb._views.markup import muted
from kuberay_nb._views.selection import Selection
from kuberay_widgets._card import Card, Pane, reveal


class Part(Card):
    """A card's banner and guarded callbacks, without its frame."""

    def __init__(self) -> None:
        super().__init__()
        self.remove_class("krn-card")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _button(
        self, label: str, action: str, callback: Callable[[], None], *looks: str
    ) -> ipywidgets.Button:
        """`looks` are the Studio's: `primary` or `danger`."""
        classes = (f"krn-studio-{look}" for look in looks if look != "button")
        button = styled(ipywidgets.Button(description=label), "krn-action", *classes)
        self._on_click(button, action, callback)
        return button


class Pager(Part):
    """Turns the pages of a selection. It shows only while there are several."""

    def __init__(self, selection: Selection, redraw: Callable[[], None]) -> None:
        super().__init__()
        self._selection, self._redraw, self._place = selection, redraw, Pane()
        back = self._button("Previous", "turn the page", lambda: self._turn(-1))
        forward = self._button("Next", "turn the page", lambda: self._turn(1))
        self.children = (styled(controls(self._place, back, forward), "krn-pager"), self._banner)
        self.refresh()

    def refresh(self) -> None:
        selection = self._selection
        reveal(self, selection.pages > 1)
        self._place.show(muted(f"Page {selection.page + 1:,} of {selection.pages:,}"))

    def _turn(self, step: int) -> None:
        # Round the ends, since a button that was disabled there would drop the keyboard's focus.
        self._selection.page = (self._selection.page + step) % self._selection.pages
        self._in_background("draw the page", self._redraw)


def styled(widget: ipywidgets.DOMWidget, *classes: str) -> ipywidgets.DOMWidget:
    for name in classes:
        widget.add_class(name)
    return widget


def controls(*widgets: ipywidgets.Widget) -> ipywidgets.Box:
    return styled(ipywidgets.HBox(widgets), "krn-controls")


def tick(label: str) -> ipywidgets.Checkbox:
    return styled(ipywidgets.Checkbox(description=label, indent=False), "krn-tick")
