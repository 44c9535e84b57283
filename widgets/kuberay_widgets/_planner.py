"""What the model fitter and the spill planner share."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import InvalidSpec
from kuberay_widgets._base import Component, set_class

OnEntry = Callable[[str | None], None]
"""Told after each of the user's entries why the form is refused, or None if it was taken."""


class Planner(Component):
    """A form that is read as a whole. While any input is wrong, its last results stay, dimmed."""

    _ACTION = "work it out"
    _results: tuple[ipywidgets.Widget, ...] = ()
    _on_entry: OnEntry | None = None

    def _read_form(self) -> None:
        """Work out the results from every input, and draw them."""
        raise NotImplementedError

    def _read_at_input(self, *fields: ipywidgets.Widget) -> None:
        self._on_input(fields, self._ACTION, self._entered)

    def _entered(self) -> None:
        refusal = self._refresh()
        if self._on_entry:
            self._on_entry(refusal)

    def _refresh(self) -> str | None:
        """Read the form, and show and return why it is refused, if it is."""
        refusal = None
        try:
            self._read_form()
        except InvalidSpec as error:
            refusal = str(error)
        self._banner.report("read the form", refusal)
        for part in self._results:
            set_class(part, "krn-stale", refusal is not None)
        return refusal
