"""Under the spill panel: who spilled, and the sizes that a run calls for. Read only on a click."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import Error, Slice
from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.quantities import GIB, MIB, to_quantity
from kuberay_nb._core.records import Group, State
from kuberay_nb._hardware.slices import known_slice
from kuberay_nb._sizing.spill_owners import Spilling
from kuberay_nb._views.findings import refusal_notice
from kuberay_nb._views.markup import caption, clock, heading, join, muted, notice
from kuberay_nb._views.spill_design import Peak, peak_notice, spill_peak
from kuberay_nb._views.spill_owners import owners_table, stores_table
from kuberay_widgets._base import Banner, Component, Pane, busy, controls, refill, reveal, styled
from kuberay_widgets._dashboard.dialog import Dialog
from kuberay_widgets._dashboard.updates import Poll
from kuberay_widgets._spill_planner import SpillPlanner

_Found = Spilling | Error | None
_Build = Callable[[_Found], list[ipywidgets.Widget]]

_READ = "read what spilled"
_NO_PEAK = "There is no peak to plan from: no Pod has been seen with spilled objects on its disk."
_ESTIMATE = "An estimate, for the same jobs on as many Pods."
_LARGE_ENOUGH = "The design already asks for stores at least this large, so it stays as it is."


class SpillDrawer(Component):
    """Its buttons, and the drawer that they fill. A replay has no `cluster` to ask."""

    def __init__(self, latest: Callable[[], State], cluster: StateSource | None) -> None:
        super().__init__()
        self._latest, self._cluster = latest, cluster
        self._dialog: Dialog | None = None
        self._poll: Poll[Spilling | None] = Poll(self._in_background, _READ, self._arrived)
        self._build: _Build = self._owners
        self._drawer = styled(ipywidgets.VBox(), "krn-drawer")
        who = self._button("Who spilled", _READ, partial(self._open, self._owners))
        resize = self._button("Resize from this run", _READ, partial(self._open, self._sizes))
        self._dismiss = self._button("Hide", _READ, lambda: self._hold([]))
        self.children = (controls(who, resize, self._dismiss), self._banner, self._drawer)
        reveal(who, cluster is not None)
        self._hold([])

    def tick(self, outlived: float) -> None:
        """Take away the refusals that came before `outlived`, on the monotonic clock."""
        with self._poll.lock:
            if self._refused_at < outlived:
                self._hold([])
        if dialog := self._dialog:
            dialog.banner.forget(before=outlived)
            dialog.tick()

    def _open(self, build: _Build) -> None:
        self._hold([Pane(busy("Reading…"))])
        self._build, cluster = build, self._cluster
        self._poll.run_if_due(lambda: cluster.controls.spilling() if cluster else None)

    def _arrived(self, found: _Found) -> None:
        self._hold(self._build(found))
        if isinstance(found, Error):
            self._refused_at = time.monotonic()

    def _hold(self, parts: list[ipywidgets.Widget]) -> None:
        with self._poll.lock:
            self._poll.reset()
            self._refused_at = math.inf
            refill(self._drawer, parts)
            for part in (self._drawer, self._dismiss):
                reveal(part, bool(parts))

    def _owners(self, found: _Found) -> list[ipywidgets.Widget]:
        body = owners_table(found) if isinstance(found, Spilling) else refusal_notice(found)
        return [Pane(join(heading("Who spilled", muted(_as_of())), body))]

    def _sizes(self, found: _Found) -> list[ipywidgets.Widget]:
        parts = self._store_parts(self._cluster, found) if self._cluster and found else []
        peak = spill_peak(self._latest())
        title = heading("Or go on spilling") if parts else None
        parts.append(Pane(join(title, peak_notice(peak) if peak else notice(_NO_PEAK))))
        return [*parts, _planner(peak)] if peak else parts

    def _store_parts(
        self, cluster: StateSource, found: Spilling | Error
    ) -> list[ipywidgets.Widget]:
        title = heading("Object store", muted(f"to stop spilling, {_as_of()}"))
        if isinstance(found, Error):
            return [Pane(join(title, refusal_notice(found)))]
        if not (stores := found.stores()):
            return []
        runs = any(job.ended is None for job in self._latest().jobs)
        estimate = _ESTIMATE, " A job was still running, and may need more." if runs else None
        if cluster.controls.is_owned:
            note = caption(estimate, " Set the object store in the design of its job or service.")
            return [Pane(join(title, stores_table(stores), note))]

        # One of its own, since the dashboard's may be scrolled out of view from here.
        self._dialog = dialog = Dialog(self._latest, Banner())

        def ask() -> None:
            plan = partial(cluster.controls.plan_stores, stores)
            dialog.propose(plan, "Apply", asked_by=button, if_same=_LARGE_ENOUGH)

        button: ipywidgets.Button = self._button("Use these stores…", _READ, ask)
        note = caption(estimate, " A Pod gets its new store only when it restarts.")
        return [
            Pane(join(title, stores_table(stores), note)),
            controls(button),
            dialog,
            dialog.banner,
        ]


def _as_of() -> str:
    return f"as of {clock(time.time())}"


def _planner(peak: Peak) -> SpillPlanner:
    pods = 1 if peak.group is None else max(peak.group.pods, 1)
    store = {"object_store": _rounded_up(peak.store_bytes)} if peak.store_bytes else {}
    return SpillPlanner(
        _rounded_up(peak.used_bytes * pods),
        pattern="driver" if peak.on_head else "hold",
        pods=pods,
        accelerator=_slice_of(peak.group),
        **store,  # type: ignore[arg-type]
    )


def _rounded_up(size_bytes: int) -> str:
    unit = GIB if size_bytes > 10 * GIB else MIB
    return to_quantity(math.ceil(size_bytes / unit) * unit)


def _slice_of(group: Group | None) -> Slice | None:
    if group and group.tpu_accelerator and group.tpu_topology:
        return known_slice(group.tpu_accelerator, group.tpu_topology, group.chips_per_host)
    return None
