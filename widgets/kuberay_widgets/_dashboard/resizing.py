"""Opening the spill planner with what a run measured."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable

import ipywidgets

from kuberay_nb import Slice
from kuberay_nb._core.quantities import MIB, to_quantity
from kuberay_nb._core.records import Group, State
from kuberay_nb._hardware.slices import known_slice
from kuberay_nb._views.markup import notice
from kuberay_nb._views.spill_design import Peak, peak_notice, spill_peak
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._dashboard.part import Part, controls, styled
from kuberay_widgets._spill_planner import SpillPlanner

_ACTION = "plan from this run"
_NO_PEAK = "There is no peak to plan from: no Pod has been seen with spilled objects on its disk."


class Resizing(Part):
    def __init__(self, latest: Callable[[], State]) -> None:
        super().__init__()
        self._latest, self._lock = latest, threading.Lock()
        self._notice, self._holder = Pane(), ipywidgets.VBox()
        self._drawer = styled(ipywidgets.VBox([self._notice, self._holder]), "krn-drawer")
        start = self._button(
            "Resize from this run",
            _ACTION,
            lambda: self._in_background("find the peak", self._plan),
        )
        self._dismiss = self._button("Close the planner", _ACTION, lambda: self._hold(None))
        self.children = (controls(start, self._dismiss), self._banner, self._drawer)
        self._hold(None)

    def _plan(self) -> None:
        peak = spill_peak(self._latest())
        self._notice.show(peak_notice(peak) if peak else notice(_NO_PEAK))
        self._hold(_planner(peak) if peak else None, is_open=True)

    def _hold(self, planner: SpillPlanner | None, *, is_open: bool = False) -> None:
        with self._lock:
            earlier, self._holder.children = self._holder.children, (planner,) if planner else ()
            for each in earlier:
                each.close()
            for part in (self._drawer, self._dismiss):
                reveal(part, is_open)


def _planner(peak: Peak) -> SpillPlanner:
    pods = 1 if peak.group is None else max(peak.group.pods, 1)
    store = {"object_store": _whole_mib(peak.store_bytes)} if peak.store_bytes else {}
    return SpillPlanner(
        _whole_mib(peak.used_bytes * pods),
        pattern="driver" if peak.on_head else "hold",
        pods=pods,
        accelerator=_slice_of(peak.group),
        **store,  # type: ignore[arg-type]
    )


def _whole_mib(size_bytes: int) -> str:
    return to_quantity(math.ceil(size_bytes / MIB) * MIB)


def _slice_of(group: Group | None) -> Slice | None:
    if group and group.tpu_accelerator and group.tpu_topology:
        return known_slice(group.tpu_accelerator, group.tpu_topology, group.chips_per_host)
    return None
