"""What must exist in Google Cloud for a design."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from kuberay_nb._core import labels
from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.progress import Progress
from kuberay_nb._hardware.prices import LIST_PRICES, Prices
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._views.cloud_plan import NOTHING_TO_MAKE, Row, nodes_text, plan_figure, price_text
from kuberay_nb._views.markup import Markup, muted, standalone, tag
from kuberay_nb.cloud._apply import Outcome, apply_steps
from kuberay_nb.cloud._new_pools import Entry, entry_of
from kuberay_nb.cloud._pools import CLUSTER_FEE, pool_per_hour
from kuberay_nb.cloud._steps import (
    ClusterFeature,
    GkeCluster,
    NodePool,
    Step,
    Target,
    WorkloadPolicy,
    lines_for,
)
from kuberay_nb.cloud._teardown import tear_down

if TYPE_CHECKING:
    import pandas as pd

    from kuberay_nb.cloud._in_cluster import Connected

COLUMNS = {
    **dict.fromkeys(("kind", "name", "details", "groups", "zone", "provisioning"), "string"),
    **dict.fromkeys(("min_nodes", "max_nodes"), "Int64"),
    **dict.fromkeys(("idle_price_per_hour", "price_per_hour"), "Float64"),
}
_FEATURES = {
    "ray-operator": "The Ray operator add-on",
    "workload-identity": "Workload Identity, for buckets",
    "bucket-mounts": "The Cloud Storage FUSE add-on, for buckets",
}


def row_of(step: Step, prices: Prices) -> Row:
    if isinstance(step, NodePool):
        return _with_nodes(step, step, _hardware(step), prices, fee=0)
    if isinstance(step, GkeCluster):
        add_ons = "Ray operator and FUSE add-ons" if step.bucket_mounts else "Ray operator add-on"
        details = f"{add_ons}, {step.system_pool.machine_type} for GKE's own Pods"
        return _with_nodes(step, step.system_pool, details, prices, fee=CLUSTER_FEE)
    if isinstance(step, ClusterFeature):
        return Row(step.kind, step.name, _FEATURES[step.name])
    if isinstance(step, WorkloadPolicy):
        return Row(step.kind, step.name, f"Topology {step.topology} in {step.region}")
    return Row(step.kind, step.name, "Hyperdisk Balanced, for spill volumes")


def _with_nodes(step: Step, pool: NodePool, details: str, prices: Prices, *, fee: float) -> Row:
    idle, full = (pool_per_hour(pool, nodes, prices) for nodes in (pool.min_nodes, pool.max_nodes))
    groups = ["head" if each == labels.HEAD_GROUP else each for each in pool.groups]
    return Row(
        step.kind,
        step.name,
        details,
        groups=", ".join(groups) or None,
        zone=pool.zone,
        provisioning=pool.provisioning,
        min_nodes=pool.min_nodes,
        max_nodes=pool.max_nodes,
        idle_price_per_hour=None if idle is None else idle + fee,
        price_per_hour=None if full is None else full + fee,
    )


def _hardware(pool: NodePool) -> str:
    device = pool.tpu or (pool.gpu and f"{pool.gpu.count} {pool.gpu.type}")
    machine = f"{device} on {pool.machine_type}" if device else pool.machine_type
    return f"{machine}, {pool.disk_gib:,} GiB {pool.disk_type}"


class Plan:
    """The steps that give a design its nodes. Nothing is made, or billed, until `apply`."""

    def __init__(
        self,
        target: Target,
        steps: Iterable[Step],
        *,
        k8s: Connected | None = None,
        prices: Prices = LIST_PRICES,
        notes: Iterable[str] = (),
        existing: Mapping[str, Entry] | None = None,
    ) -> None:
        self._target, self._steps, self._k8s = target, tuple(steps), k8s
        self._prices, self._existing = prices, existing or {}
        self._notes = tuple(dict.fromkeys(notes))
        self._rows = [row_of(step, prices) for step in self._steps]

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each thing to make, in order, with its nodes and US dollars an hour."""
        return frame_of(columns_of(self._rows, COLUMNS))

    @property
    def commands(self) -> list[str]:
        """The same steps as `gcloud` lines, quoted for a POSIX shell."""
        return [line for step in self._steps for line in lines_for(step, self._target)]

    @property
    def notes(self) -> list[str]:
        """What the plan assumes, leaves out or cannot do for you."""
        return list(self._notes)

    @property
    def price_per_hour(self) -> float | None:
        """US dollars with every new pool at its maximum. None if a part has no price."""
        return _sum([row.price_per_hour for row in self._rows])

    @property
    def idle_price_per_hour(self) -> float | None:
        """US dollars with every new pool at its minimum. None if a part has no price."""
        return _sum([row.idle_price_per_hour for row in self._rows])

    @property
    def inventory(self) -> Inventory | None:
        """The new pools and those that Google listed, at full size, for `preflight`.

        None if there are none, as on Autopilot.
        """
        new = {step.name: entry_of(step) for step in self._steps if isinstance(step, NodePool)}
        return Inventory({**self._existing, **new}) if new or self._existing else None

    def apply(self, *, timeout: float | None = 3600, quiet: bool = False) -> Outcome:
        """Make what the plan lists, which starts billing. After an interruption, call it again.

        Raises `Conflict` if a name is taken by something else, and `QuotaExceeded` or `StockOut`.
        """
        return apply_steps(
            self._steps,
            target=self._target,
            kube=self._k8s._client if self._k8s else None,
            timeout=timeout,
            progress=Progress(quiet=quiet).show,
        )

    def teardown(
        self,
        *,
        force: bool = False,
        dry_run: bool = False,
        timeout: float | None = 3600,
        quiet: bool = False,
    ) -> Outcome:
        """Delete what the plan lists, where it carries our label. See `cloud.teardown`."""
        return tear_down(
            target=self._target,
            only={(step.kind, step.name) for step in self._steps},
            kube=self._k8s._client if self._k8s else None,
            force=force,
            dry_run=dry_run,
            timeout=timeout,
            progress=Progress(quiet=quiet).show,
        )

    def __repr__(self) -> str:
        lines = [f"Plan for {self._where()}"]
        for row in self._rows:
            nodes = f"; {row.provisioning} nodes in {row.zone}: {nodes_text(row)}"
            price = f"; at full size, {price_text(row.price_per_hour)}"
            more = nodes + price if row.zone else ""
            lines.append(f"  {row.kind} {row.name}: {row.details}{more}")
        idle, full = map(price_text, (self.idle_price_per_hour, self.price_per_hour))
        total = f"An hour: {idle} with no Ray Pods, {full} at full size. {self._basis()}"
        return "\n".join([*lines, total if self._rows else NOTHING_TO_MAKE, *self._notes])

    def _repr_html_(self) -> str:
        title = tag("div.krn-title", tag("b", "Cloud plan"), muted(self._where()))
        return standalone(tag("div.krn-card", title, self._html()))

    def _html(self) -> Markup:
        totals = (self.idle_price_per_hour, self.price_per_hour)
        return plan_figure(
            self._rows, totals, basis=self._basis(), notes=self._notes, commands=self.commands
        )

    def _where(self) -> str:
        return f"{self._target.project}/{self._target.location}/{self._target.cluster}"

    def _basis(self) -> str:
        ways = {row.provisioning for row in self._rows}
        if self._prices.spot_discount is not None:
            ways.discard("spot")
        cheaper = " and ".join(way for way in ("spot", "flex-start", "reserved") if way in ways)
        caveat = f" Its {cheaper} nodes are priced on demand." if cheaper else ""
        return f"An estimate from {self._prices.source}, without spill volumes or traffic.{caveat}"


def _sum(prices: list[float | None]) -> float | None:
    return None if None in prices else sum(filter(None, prices), 0.0)
