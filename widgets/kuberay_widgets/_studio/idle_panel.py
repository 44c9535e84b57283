"""TPU groups that would bill until someone remembers them."""

from __future__ import annotations

from functools import partial

import ipywidgets

from kuberay_nb import ClusterSpec, Slice
from kuberay_nb._views.markup import notice
from kuberay_widgets._boxes import pane, refill, row
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session

_MINUTES = 10


class IdlePanel(Part):
    """Advice, and no finding: a slice that is meant to stay is no mistake."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._list = ipywidgets.VBox()
        self._rows: dict[str, ipywidgets.HBox] = {}
        self.children = (self._list, self._banner)

    def draw(self) -> None:
        names = _never_released(self._session.spec)
        self._rows = {name: self._rows.get(name) or self._row(name) for name in names}
        refill(self._list, self._rows.values())

    def _row(self, name: str) -> ipywidgets.HBox:
        words = pane(
            notice(
                f"The TPU group {name} has no idle timeout, so its chips bill until you delete "
                f"the cluster. With one, it scales to zero after {_MINUTES} idle minutes.",
                tone="info",
            )
        )
        words.add_class("krn-studio-grow")
        action = f"give {name} an idle timeout"
        fix = self._button("Add idle timeout", action, partial(self._add, name))
        return row(words, fix, look="finding")

    def _add(self, name: str) -> None:
        self._session.edit(lambda spec: spec.replace_group(name, idle_timeout=_MINUTES * 60))


def _never_released(spec: ClusterSpec) -> list[str]:
    """A group that may autoscale to zero has the autoscaler's own timeout."""
    return [
        group.name
        for group in spec.workers
        if isinstance(group.accelerator, Slice)
        and group.pods
        and not (spec.autoscaling and (group.idle_timeout is not None or group.min_replicas == 0))
    ]
