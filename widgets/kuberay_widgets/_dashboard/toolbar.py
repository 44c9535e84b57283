"""The filter, the charts' range, and the keyboard's way to a Pod."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import NotFound
from kuberay_nb._core.records import State
from kuberay_nb._views.selection import Selection
from kuberay_widgets._card import form
from kuberay_widgets._dashboard.part import Part, styled

_RANGES = [
    ("Whole run", 0),
    ("Last 10 minutes", 600),
    ("Last hour", 3600),
    ("Last 6 hours", 21600),
    ("Last day", 86400),
]


class Toolbar(Part):
    def __init__(
        self,
        latest: Callable[[], State],
        *,
        on_change: Callable[[], None],
        on_inspect: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._latest, self._on_inspect = latest, on_inspect
        self._inspected: str | None = None
        self.filter = ipywidgets.Text(
            description="Filter", placeholder="Pod, status, node or group/0"
        )
        self.range = ipywidgets.Dropdown(description="Charts", options=_RANGES)
        fields = form(styled(self.filter, "krn-wide"), self.range)
        fields.children += (
            self._button("Show all", "clear the filter", self._clear),
            self._button("Inspect next Pod", "open the Pod", self._inspect_next),
        )
        self.children = (fields, self._banner)
        styled(self, "krn-toolbar")
        for field in (self.filter, self.range):
            self._watch(field, "value", "filter", on_change)

    def _clear(self) -> None:
        self.filter.value = ""

    def _inspect_next(self) -> None:
        """Steps through the Pods that match, and then those that have gone."""
        state, selection = self._latest(), Selection(self.filter.value)
        names = [*(pod.name for pod in selection.pods(state)), *selection.departed(state)]
        if not names:
            raise NotFound("No Pod matches the filter. Change it, or choose Show all.")
        after = names.index(self._inspected) + 1 if self._inspected in names else 0
        self._inspected = names[after % len(names)]
        self._on_inspect(self._inspected)
