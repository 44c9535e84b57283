"""A group's spill volume, sized from the data."""

from __future__ import annotations

import ipywidgets

from kuberay_nb import WorkerGroup
from kuberay_nb._core.quantities import parse_size
from kuberay_nb._views.markup import badge, notice
from kuberay_nb._views.studio import volume_phrase
from kuberay_widgets._boxes import focus, mark, row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._spill_planner import SpillPlanner
from kuberay_widgets._studio.group_place import GroupPlace
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session


class SpillPage(Part):
    """Planning changes nothing until the volume is taken. `shortfall` is shown by the form."""

    def __init__(self, session: Session, place: GroupPlace, shortfall: Pane) -> None:
        super().__init__(session)
        self._place, self._shortfall = place, shortfall
        self._planner = SpillPlanner(k8s=session.k8s, prices=session.prices)
        self._served: dict[str, object] = {}
        self._taken = False
        self._status = Pane()
        self._status.add_class("krn-studio-grow")
        self._use = self._button("", "use this volume", self._take)
        self._drop = self._button("Remove it", "remove the volume", self._remove, "quiet")
        offer = row(self._status, self._drop, self._use, look="offer")
        self.children = (offer, self._banner, self._planner)
        self._watch(self._planner, "value", "show the volume", self.draw)
        ipywidgets.dlink((self._planner, "_is_stale"), (self._use, "disabled"))

    def draw(self) -> None:
        group = self._holder().group
        facts = {
            # The data spreads over the Pods that are sure to be there.
            "pods": max(group.pods, group.hosts) if isinstance(group, WorkerGroup) else 1,
            "memory_bytes": parse_size(group.memory) if group.memory else None,
            "object_store_bytes": parse_size(group.object_store) if group.object_store else None,
            "accelerator": getattr(group, "accelerator", None),
        }
        if facts != self._served:
            self._served = facts
            self._planner._serve(**facts)  # type: ignore[arg-type]
        self._compare()

    def _holder(self) -> GroupPlace:
        """What the driver holds spills on the head."""
        return GroupPlace(self._session, None) if self._planner.plan.on_head else self._place

    def _compare(self) -> None:
        holder, planned = self._holder(), self._planner.value
        current = holder.group.spill
        whom, who = ("the head", "The head") if holder.key is None else ("each Pod", "Each Pod")
        self._use.description = f"Give {whom} {volume_phrase(planned)}"
        mark(self._use, "primary", current != planned)
        reveal(self._drop, current is not None)
        needed, size = planned.size_bytes, current and current.size_bytes
        is_short = bool(size and needed and size < needed)
        if current is None:
            self._status.show(f"{who} has no spill volume yet.")
        else:
            has = f"{who} has {volume_phrase(current)}"
            self._status.show(badge(has, "warn" if is_short else "good"))
        warning = f"The spill plan now needs {planned.size}. Take it again under Spill volume."
        self._shortfall.show(notice(warning, tone="warn") if is_short and self._taken else None)

    def _take(self) -> None:
        self._taken = True
        self._holder().replace(spill=self._planner.value)

    def _remove(self) -> None:
        self._holder().replace(spill=None)
        focus(self._use)
