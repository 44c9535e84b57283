"""Launching a design after a confirming click."""

from __future__ import annotations

from collections.abc import Iterable

import ipywidgets

from kuberay_nb import (
    Cluster,
    Connection,
    Error,
    Finding,
    InvalidSpec,
    Job,
    Prices,
    Service,
    check,
)
from kuberay_nb._core import arguments
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._views.change import cost_phrase
from kuberay_nb._views.markup import Markup, context_and_namespace, muted, notice
from kuberay_nb._views.studio import cluster_in, launch_question, warning_lines
from kuberay_widgets._base import Component, Pane, Question, busy, checkbox, reveal, row


def launch_anyway(findings: Iterable[Finding]) -> ipywidgets.Checkbox | None:
    """The tick that a launch needs, if any finding is an error."""
    errors = sum(finding.severity == "error" for finding in findings)
    return checkbox(f"Launch anyway, despite {counted(errors, 'error')}") if errors else None


class Launcher(Component):
    """Names the context, the namespace and the price of a design, and launches it on a click.

    `spec` is a `ClusterSpec`, `JobSpec` or `ServiceSpec`. With `confirm=False` it launches at
    once, and raises as `k8s.launch` does. `prices` replace the list prices.

    Example:
        launcher = kw.Launcher(k8s, spec)
        launcher  # click Launch; then, in the next cell:
        cluster = launcher.launched
    """

    def __init__(
        self, k8s: Connection, spec: Spec, *, confirm: bool = True, prices: Prices | None = None
    ) -> None:
        if not isinstance(k8s, Connection) or not isinstance(spec, Spec):
            raise InvalidSpec(
                "Launcher takes a connection and then a ClusterSpec, JobSpec or ServiceSpec, not "
                f"{type(k8s).__name__} and {type(spec).__name__}."
            )
        if not isinstance(prices, Prices | None):
            raise InvalidSpec(f"prices must be a kn.Prices, not {type(prices).__name__}.")
        launched = None if arguments.flag(confirm, "confirm") else k8s.launch(spec)
        super().__init__("krn-studio")
        self._k8s, self._spec, self._prices = k8s, spec, prices_or_list(prices, k8s.context)
        self._launched: Cluster | Job | Service | None = launched
        self._launching = False
        self._status, self._question = Pane(), Question(self._button)
        self._again = self._button("Launch…", "ask", self._ask, "primary")
        self._fill(row(self._status, self._again), self._question, self._banner)
        self._question.observe(lambda _change: self._draw(), "_dom_classes")
        if confirm:
            self._ask()
        self._draw()

    @property
    def launched(self) -> Cluster | Job | Service:
        """What `k8s.launch` returned. Raises until the design is launched."""
        if self._launched is not None:
            return self._launched
        if self._launching:
            raise Error(f"{self._spec.name} is being launched. Run this cell again in a moment.")
        raise Error(
            f"{self._spec.name} is not launched yet. Click Launch above, then go on from this cell."
        )

    def __repr__(self) -> str:
        state = "not launched" if self._launched is None else "launched"
        return f"<Launcher for {self._spec.name}: {state}>"

    def _ask(self) -> None:
        if self._launched is None and not self._launching:
            findings = check(self._spec)
            anyway = launch_anyway(findings)
            where = self._k8s.context, self._k8s.namespace
            self._question.ask(
                [launch_question(self._spec, *where, self._cost()), *warning_lines(findings)],
                f"Launch {self._spec.name}",
                lambda: self._start(checked=anyway is None),
                asked_by=self._again,
                only_if=anyway,
            )

    def _start(self, *, checked: bool) -> None:
        def launch() -> None:
            try:
                self._launched = self._k8s.launch(self._spec, check=checked)
            finally:
                self._launching = False
                self._draw()

        self._launching = True
        self._draw()
        self._in_background("launch", launch)

    def _draw(self) -> None:
        is_busy = self._launching or self._question.is_open
        reveal(self._again, self._launched is None and not is_busy)
        self._status.show(None if self._question.is_open else self._static())

    def _cost(self) -> Cost | None:
        cluster = cluster_in(self._spec)
        return cost_of(cluster, self._prices) if cluster else None

    def _static(self) -> Markup:
        name, cost = self._spec.name, self._cost()
        where = context_and_namespace(self._k8s.context, self._k8s.namespace)
        if self._launching:
            return busy(f"Launching {name}…")
        if self._launched is None:
            return muted(f"{name} is not launched. It would go to ", where, ".")
        price = f" In a cloud: {cost_phrase(cost)}." if cost else None
        return notice(f"Launched {name} in ", where, ".", price, tone="good", role="status")
