"""Under the spill panel: who spilled, and the sizes that a run calls for. Read only on a click."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import Error, Slice
from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.quantities import MIB, to_quantity
from kuberay_nb._core.records import Group, State
from kuberay_nb._hardware.slices import known_slice
from kuberay_nb._views.markup import caption, clock, heading, join, muted, notice
from kuberay_nb._views.spill_design import Peak, peak_notice, spill_peak
from kuberay_nb._views.spill_owners import owners_table, stores_table
from kuberay_widgets._base import Component, Pane, busy, controls, discard, refill, reveal, styled
from kuberay_widgets._dashboard.dialog import Dialog
from kuberay_widgets._spill_planner import SpillPlanner

_READ, _RESIZE = "find who spilled", "plan from this run"
_NO_PEAK = "There is no peak to plan from: no Pod has been seen with spilled objects on its disk."


class SpillDrawer(Component):
    """Its buttons, and the drawer that they fill. A replay has no `cluster` to ask."""

    def __init__(
        self, latest: Callable[[], State], cluster: StateSource | None, dialog: Dialog
    ) -> None:
        super().__init__(banner=dialog.banner)
        self._latest, self._cluster, self._dialog = latest, cluster, dialog
        self._opening = object()
        self._drawer = styled(ipywidgets.VBox(), "krn-drawer")
        who = self._button("Who spilled", _READ, partial(self._open, _READ, self._owners))
        resize = partial(self._open, _RESIZE, self._sizes)
        start = self._button("Resize from this run", _RESIZE, resize)
        self._dismiss = self._button("Hide", _RESIZE, lambda: self._hold([]))
        self.children = (controls(who, start, self._dismiss), self._drawer)
        reveal(who, cluster is not None)
        self._hold([])

    def _open(self, action: str, build: Callable[[], list[ipywidgets.Widget]]) -> None:
        self._banner.forget()
        self._hold([Pane(busy("Reading…"))])
        opening = self._opening

        def work() -> None:
            parts: list[ipywidgets.Widget] = []
            try:
                parts = build()
            finally:
                with self._lock:
                    if opening is self._opening:
                        self._hold(parts)
                    else:
                        discard(*parts)

        self._in_background(action, work)

    def _hold(self, parts: list[ipywidgets.Widget]) -> None:
        with self._lock:
            refill(self._drawer, parts)
            for part in (self._drawer, self._dismiss):
                reveal(part, bool(parts))
            self._opening = object()

    def _owners(self) -> list[ipywidgets.Widget]:
        assert self._cluster is not None
        found = owners_table(self._cluster.controls.spilling())
        return [Pane(join(heading("Who spilled", muted(f"as of {clock(time.time())}")), found))]

    def _sizes(self) -> list[ipywidgets.Widget]:
        parts = self._store_parts(self._cluster) if self._cluster else []
        peak = spill_peak(self._latest())
        title = heading("Or go on spilling") if parts else None
        parts.append(Pane(join(title, peak_notice(peak) if peak else notice(_NO_PEAK))))
        return [*parts, _planner(peak)] if peak else parts

    def _store_parts(self, cluster: StateSource) -> list[ipywidgets.Widget]:
        title = heading("Object store", muted("to stop spilling"))
        try:
            stores = cluster.controls.spilling().stores()
        except Error as error:
            return [Pane(join(title, notice(str(error), tone="warn")))]
        if not stores:
            return []
        if cluster.controls.is_owned:
            note = caption("An estimate. Set the object store in the design of its job or service.")
            return [Pane(join(title, stores_table(stores), note))]

        def ask() -> None:
            plan = partial(cluster.controls.plan_stores, stores)
            self._dialog.propose(plan, "Apply", asked_by=button)

        button: ipywidgets.Button = self._button("Use these stores…", _RESIZE, ask)
        note = caption("An estimate, for the same jobs on as many Pods.")
        return [Pane(join(title, stores_table(stores), note)), controls(button)]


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
