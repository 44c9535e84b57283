"""The row of buttons that change a running cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable

import ipywidgets

from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.records import State
from kuberay_widgets._boxes import refill
from kuberay_widgets._card import reveal
from kuberay_widgets._dashboard.acting import Acting
from kuberay_widgets._dashboard.operation_forms import Form, ScaleForm, SpecForm
from kuberay_widgets._dashboard.part import Part, controls, styled
from kuberay_widgets._dashboard.ray_link import RayLink

_OPEN = "open the form"


class Operations(Part):
    """It offers nothing that a RayJob, a RayService or Kueue would undo."""

    def __init__(self, cluster: StateSource, latest: Callable[[], State]) -> None:
        super().__init__()
        self._controls, self._latest = cluster.controls, latest
        self._lock, self._opening = threading.RLock(), object()
        self._acting, self._form = Acting(cluster), ipywidgets.VBox()
        self._scale = self._button("Scale…", _OPEN, lambda: self._open(ScaleForm))
        self._edit = self._button("Edit spec…", _OPEN, lambda: self._open(SpecForm))
        # Two buttons, so that a click that waited behind a cell still means what it said.
        self._suspend = self._button("Suspend…", "suspend", lambda: self._ask_to_suspend(True))
        self._resume = self._button("Resume…", "resume", lambda: self._ask_to_suspend(False))
        self._delete = styled(self._button("Delete…", "delete", self._ask_to_delete), "krn-apart")
        link = RayLink(cluster.controls)
        buttons = (self._scale, self._edit, self._suspend, self._resume, link.button, self._delete)
        self._row = styled(controls(*buttons), "krn-operations")
        self.children = (self._row, link, self._banner, self._form, self._acting)
        self.refresh()

    def refresh(self) -> None:
        phase, is_ours = self._latest().phase, not self._controls.is_owned
        may_suspend = is_ours and not self._controls.is_queued
        reveal(self._row, phase != "deleted")
        reveal(self._edit, is_ours)
        reveal(self._delete, is_ours)
        reveal(self._suspend, may_suspend and phase != "suspended")
        reveal(self._resume, may_suspend and phase == "suspended")

    def _open(self, kind: type[Form]) -> None:
        self._acting.clear()
        opening = self._close_form()

        def work() -> None:
            spec = self._controls.read_spec()
            with self._lock:
                if opening is self._opening:
                    refill(self._form, [kind(self._controls, spec, self._acting, done)])

        def done() -> None:
            with self._lock:
                if opening is self._opening:
                    self._close_form()

        self._in_background(_OPEN, work)

    def _close_form(self) -> object:
        with self._lock:
            self._opening = object()
            refill(self._form, [])
            return self._opening

    def _ask_to_suspend(self, suspend: bool) -> None:
        self._close_form()
        self._acting.propose(
            lambda: self._controls.plan_suspension(suspend=suspend),
            f"{'Suspend' if suspend else 'Resume'} {self._latest().name}",
            asked_by=self._suspend if suspend else self._resume,
            look="danger" if suspend else "primary",
        )

    def _ask_to_delete(self) -> None:
        self._close_form()
        self._acting.propose_deletion(asked_by=self._delete)
