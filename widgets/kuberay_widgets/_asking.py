"""Asking before anything costs money or is lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ipywidgets

from kuberay_nb._views.markup import Content
from kuberay_widgets._boxes import focus, mark, pane, refill, row

MakeButton = Callable[[str, str, Callable[[], None], str], ipywidgets.Button]


class Question(ipywidgets.VBox):
    """One question at a time. `button` takes a label, an action, a callback and a look.

    Each question has buttons of its own. A click can wait minutes behind a busy cell, and must
    not answer a later question than the one that the user saw.
    """

    def __init__(self, button: MakeButton) -> None:
        super().__init__()
        self._button = button
        self._open: object | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def ask(
        self,
        question: Content,
        answer: str,
        act: Callable[[], None],
        *,
        asked_by: ipywidgets.Widget,
        look: str = "primary",
        inputs: Sequence[ipywidgets.Widget] = (),
        only_if: ipywidgets.Checkbox | None = None,
    ) -> None:
        """`act` runs at most once, and with `only_if` only while that box is ticked."""
        this = self._open = object()

        def confirm() -> None:
            if self._open is this and (only_if is None or only_if.value):
                cancel()
                act()

        def cancel() -> None:
            if self._open is this:
                self.withdraw()
                focus(asked_by)

        yes = self._button(answer, "confirm", confirm, look)
        if only_if is not None:
            ipywidgets.dlink((only_if, "value"), (yes, "disabled"), lambda ticked: not ticked)
        ticks = [] if only_if is None else [only_if]
        buttons = row(self._button("Cancel", "cancel", cancel, "button"), yes)
        self._show([pane(question), *inputs, *ticks, buttons])

    def withdraw(self, why: Content = None) -> None:
        self._open = None
        self._show([pane(why)] if why else [])

    def _show(self, children: Sequence[ipywidgets.Widget]) -> None:
        refill(self, children)
        mark(self, "question", self.is_open)
