"""What a telemetry source is asked, and what it answers."""

from __future__ import annotations

import abc
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec, shown

if TYPE_CHECKING:
    from kuberay_nb._kube.client import Client

POD_MEASURES = (
    "store_used_bytes",
    "spilled_total_bytes",
    "restored_total_bytes",
    "spilled_live_bytes",
)
CHIP_MEASURES = (
    "tensorcore_pct",
    "hbm_bandwidth_pct",
    "duty_cycle_pct",
    "hbm_used_bytes",
    "hbm_total_bytes",
)


@dataclass(frozen=True, kw_only=True)
class Query:
    """What a `TelemetrySource` is asked for. Times are seconds since the epoch."""

    cluster: str
    namespace: str
    pods: tuple[str, ...]
    """The Pods of interest. History may also cover those that the cluster had before."""
    measures: tuple[str, ...]
    """Named as the columns of `spill()` and `tpu()`. A source skips those that it lacks."""
    start: float
    end: float
    step: float
    """The seconds between points that would suffice. Each should be its interval's peak."""
    _client: Client | None = field(default=None, repr=False, compare=False)

    @property
    def pod_prefix(self) -> str:
        """What the names of the cluster's Pods begin with, for a short filter."""
        return os.path.commonprefix([f"{self.cluster}-", *self.pods])  # noqa: RUF071 (no paths)


@dataclass(frozen=True)
class Series:
    """One measure of one Pod, or of one of its chips, as `(time, value)` points in any order.

    `chip` need only sort a Pod's chips: they are numbered again from 0.
    """

    pod: str
    measure: str
    points: Sequence[tuple[float, float]]
    chip: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.measure not in (known := POD_MEASURES + CHIP_MEASURES):
            advice = arguments.suggestion(self.measure, known)
            raise InvalidSpec(f"The measure {shown(self.measure)} is not known. {advice}")
        if (self.chip is None) == (self.measure in CHIP_MEASURES):
            fix = "Give chip=." if self.chip is None else "Leave chip= out."
            whose = "a chip" if self.chip is None else "a whole Pod"
            raise InvalidSpec(f"{self.measure} is a measure of {whose}. {fix}")


class TelemetrySource(abc.ABC):
    """Subclass this and pass one to `Cluster.add_source` to bring in readings kept elsewhere."""

    refresh_seconds: float | None = None
    """How often to ask for TPU readings that the cluster does not give. None: history only."""

    @property
    def name(self) -> str:
        """What panels and the column `source` call it."""
        return type(self).__name__

    @abc.abstractmethod
    def read(self, query: Query) -> Iterable[Series]:
        """The series that it has for `query`. Called from any thread.

        Raise a `kn.Error` that names the cause and the fix: its text is shown and recorded.
        """
