"""Laying out, restyling and freeing the small widgets within a card."""

from __future__ import annotations

from collections.abc import Iterable

import ipywidgets

from kuberay_nb._views.markup import Content
from kuberay_widgets._card import Card, Pane, close_parts


def pane(content: Content) -> Pane:
    shown = Pane()
    shown.show(content)
    return shown


def row(*children: ipywidgets.Widget, look: str = "row") -> ipywidgets.HBox:
    box = ipywidgets.HBox(children)
    box.add_class(f"krn-studio-{look}")
    return box


def mark(widget: ipywidgets.Widget, look: str, wanted: bool) -> None:
    (widget.add_class if wanted else widget.remove_class)(f"krn-studio-{look}")


def focus(widget: ipywidgets.Widget) -> None:
    """For when the focused control goes away. ipywidgets 7 cannot move the focus."""
    if hasattr(widget, "focus") and widget.comm is not None:
        widget.focus()


def discard(*widgets: ipywidgets.Widget) -> None:
    for widget in widgets:
        if not isinstance(widget, Card):
            close_parts(widget)
        widget.close()


def refill(box: ipywidgets.Box, children: Iterable[ipywidgets.Widget]) -> None:
    """Give a box these children, and free those that it loses."""
    before, box.children = box.children, tuple(children)
    discard(*(child for child in before if child not in box.children))
