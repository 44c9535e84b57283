"""Clicks on a figure, with core ipywidgets alone.

An HTML widget reports no clicks. So a fixed handler writes what was clicked into a hidden text
box, which does report. Names reach it as data attributes, never as script.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass

import ipywidgets

from kuberay_nb._views.markup import Content, tag
from kuberay_widgets._card import Pane
from kuberay_widgets._dashboard.part import Part, styled

# On the press, because a figure may be replaced before the button comes up again.
_HANDLER = (
    "const hit = event.target.closest('[data-inspect],[data-filter]');"
    "if (!hit || event.button) return;"
    "event.preventDefault();"
    "const card = this.closest('.krn-dashboard'), box = card.querySelector('.krn-relay input');"
    "box.value = JSON.stringify({...hit.dataset, at: Date.now()});"
    "box.dispatchEvent(new Event('change', {bubbles: true}));"
    "card.querySelector(hit.dataset.inspect ? '.krn-inspector' : '.krn-toolbar')"
    ".scrollIntoView({behavior: 'smooth', block: hit.dataset.inspect ? 'start' : 'nearest'});"
)


@dataclass(frozen=True)
class Click:
    pod: str | None
    chip: int | None
    query: str | None


class ClickablePane(Pane):
    def show(self, content: Content) -> None:
        super().show(tag("div", content, onmousedown=_HANDLER) if content else None)


class ClickRelay(Part):
    def __init__(self, on_click: Callable[[Click], None]) -> None:
        super().__init__()
        self._box = styled(ipywidgets.Text(), "krn-relay", "krn-unseen")
        self.children = (self._box, self._banner)
        self._watch(self._box, "value", "follow the click", lambda: on_click(self._click()))

    def _click(self) -> Click:
        hit = json.loads(self._box.value)
        chip = int(hit["chip"]) if "chip" in hit else None
        return Click(hit.get("inspect"), chip, hit.get("filter"))
