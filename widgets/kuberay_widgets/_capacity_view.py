"""A cluster's pools, what is free in them, and where a design would go."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

import ipywidgets
import traitlets

from kuberay_nb import ClusterSpec, Connection, InvalidSpec, Inventory
from kuberay_nb._api.protocols import CapacitySource, PreflightAdapter
from kuberay_nb._profiles.inventory import as_inventory
from kuberay_nb._views.capacity import capacity_figure
from kuberay_nb._views.markup import (
    Content,
    Markup,
    clock,
    context_and_namespace,
    join,
    muted,
    notice,
    tag,
)
from kuberay_nb._views.preflight import fit_verdict
from kuberay_widgets._base import Component, Pane, busy, styled, title

_FIRST_READING_SECONDS = 3


class CapacityView(Component):
    """Pools and slices: what is used, what is free, and by whom. It creates nothing.

    Give a connection, an `inventory` (or its path), or both. `spec` is a design to lay over the
    pools, and can be set later. The view reads when it is made, and again on Refresh.

    Example:
        view = kw.CapacityView(k8s)
        view.spec = spec  # shows where its Pods would go
    """

    spec: ClusterSpec | None = traitlets.Any()  # type: ignore[assignment]

    def __init__(
        self,
        k8s: Connection | None = None,
        *,
        spec: ClusterSpec | None = None,
        inventory: Inventory | str | os.PathLike[str] | None = None,
    ) -> None:
        self._nodes = CapacitySource(k8s, None if inventory is None else as_inventory(inventory))
        if not isinstance(k8s, Connection | None) or not self._nodes:
            raise InvalidSpec(
                "CapacityView needs nodes to show. Write CapacityView(kn.connect()), "
                "or CapacityView(inventory=path)."
            )
        _as_spec(spec)
        super().__init__()
        self.spec = spec
        self._answered = threading.Event()
        self._reading = object()
        self._shown: Content = None
        self._title, self._figure = Pane(), Pane()
        self._title.layout.flex = "1 1 0"
        refresh = ipywidgets.Button(description="Refresh", tooltip="Read again")
        top = ipywidgets.HBox([self._title, styled(refresh, "krn-refresh")])
        self._fill(styled(top, "krn-capacity-top"), self._banner, self._figure)
        self._on_click(refresh, "refresh", self._refresh)
        self._watch(self, "spec", "show the design", self._start_over)
        self._start_over()

    def __repr__(self) -> str:
        return f"CapacityView({self._nodes.k8s or 'an inventory'})"

    @traitlets.validate("spec")
    def _check_spec(self, proposal: Any) -> ClusterSpec | None:
        return _as_spec(proposal["value"])

    def _start_over(self) -> None:
        with self._lock:
            self._shown = None
            self._figure.show(busy("Reading nodes and Pods…"))
            self._refresh()

    def _refresh(self) -> None:
        with self._lock:
            this = self._reading = object()
            self._answered.clear()
            self._title.show(self._heading("reading…"))
        spec = self.spec
        self._in_background("refresh", lambda: self._read(this, spec))

    def _read(self, this: object, spec: ClusterSpec | None) -> None:
        started, figure, failure = time.time(), None, None
        try:
            figure = self._draw(spec)
        except Exception as error:
            failure = error
        with self._lock:
            if self._reading is not this:
                return
            heading = self._heading("not read" if failure else f"read {clock(started, '%d %b %X')}")
            self._shown = heading, figure
            self._title.show(heading)
            self._figure.show(figure)
            with self._banner.catching("read the capacity"):
                if failure:
                    raise failure
            self._answered.set()

    def _draw(self, spec: ClusterSpec | None) -> Markup:
        if spec is None:
            return capacity_figure(self._nodes.capacity())
        report = self._nodes.preflight(spec)
        figure = PreflightAdapter(report).capacity_figure()
        return join(fit_verdict(report.fits, report.reason), figure)

    def _heading(self, age: str) -> Markup:
        k8s = self._nodes.k8s
        where = context_and_namespace(k8s.context, k8s.namespace) if k8s else "an inventory alone"
        name = f"Capacity for {self.spec.name}" if self.spec else "Capacity"
        return title(name, muted(where, " · ", age))

    def _static(self) -> Markup:
        # An exported notebook keeps only this, so it is worth a short wait.
        self._answered.wait(_FIRST_READING_SECONDS)
        waiting = notice("The nodes had not been read yet. k8s.capacity() waits for them.")
        return tag("div.krn-card", self._shown or waiting, Markup(self._banner.value))


def _as_spec(value: object) -> ClusterSpec | None:
    if not isinstance(value, ClusterSpec | None):
        raise InvalidSpec(
            f"spec is a ClusterSpec or None, not a {type(value).__name__}. "
            "Read a file with kn.load(path)."
        )
    return value
