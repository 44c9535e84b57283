"""What the rules for Ray get: a cluster's snapshot, Ray's own tables, and the jobs asked about."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from kuberay_nb._core.stacks import Activity
from kuberay_nb._core.wording import duration
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot

Row = Mapping[str, Any]

_SUPERVISOR = "_ray_internal_job_actor_"


@dataclass(frozen=True, kw_only=True)
class Run:
    """A Ray job."""

    id: str
    status: str
    ray_id: str | None = None
    """The id that its tasks and actors carry."""
    started: float = 0
    ended: float | None = None
    message: str = ""
    group: str | None = None
    pods: Sequence[str] = ()
    """Those that it has or had to itself, in host order."""
    owner: str | None = None
    notebook: str | None = None
    waits_for: str = ""
    """Why it has no hosts yet, in its driver's words."""
    told_loss: str = ""
    """The last line of its log to say that a node, or what was on one, has gone."""
    silent_seconds: float = 0
    hosts: Mapping[int, Activity] = field(default_factory=dict)
    """Only if it was silent for long enough to be watched."""

    @property
    def at(self) -> Field:
        return Field.naming("Job", self.id)

    def __str__(self) -> str:
        who = f" of {self.owner}" if self.owner else ""
        return f"the notebook {self.notebook}{who}" if self.notebook else f"job {self.id}{who}"


@dataclass(frozen=True, kw_only=True)
class RaySnapshot:
    """Ray at one time. Its rows are as the state API gives them."""

    live: ResourceSnapshot
    runs: Sequence[Run] = ()
    """The jobs that are asked about."""
    others: Sequence[Run] = ()
    only: str | None = None
    """The id of the one job that is asked about. None for the whole cluster."""
    is_forgotten: bool = False
    """Whether that job has gone with its head."""
    nodes: Sequence[Row] = ()
    pod_of: Mapping[str, str] = field(default_factory=dict)
    """Each node's Pod, by the node's id."""
    stores: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    """Each node's bytes restored, bytes spilled, and object store."""
    actors: Sequence[Row] = ()
    tasks: Sequence[Row] = ()
    """Only those that wait for a node, run, or have failed."""
    placement_groups: Sequence[Row] = ()
    unread: Mapping[str, Exception] = field(default_factory=dict)

    @property
    def now(self) -> float:
        return self.live.snapshot.now

    @cached_property
    def group_of(self) -> dict[str, str]:
        return {pod.record.name: pod.record.group for pod in self.live.all_pods}

    def run_of(self, row: Row) -> Run | None:
        """The job that made a task, an actor or a placement group, or that an actor supervises."""
        ray_id, name = row.get("job_id") or row.get("creator_job_id"), row.get("name")
        jobs = (*self.runs, *self.others)
        return next((j for j in jobs if j.ray_id == ray_id or name == _SUPERVISOR + j.id), None)

    def asked(self, rows: Iterable[Row]) -> list[Row]:
        """The rows of the jobs asked about. The whole cluster's include those of other drivers."""

        def is_asked(row: Row) -> bool:
            run = self.run_of(row)
            is_left = row.get("is_detached") and row["state"] not in ("DEAD", "REMOVED")
            return run in self.runs or (self.only is None and bool(run is None or is_left))

        return list(filter(is_asked, rows))

    def at(self, row: Row) -> Field:
        run = self.run_of(row)
        return run.at if run else self.live.top

    def where(self, row: Row) -> str:
        pod = self.pod_of.get(row.get("node_id") or "")
        return f" on Pod {pod}" if pod else ""

    def when(self, time: float) -> str:
        clock = datetime.fromtimestamp(time, timezone.utc)
        return f"at {clock:%H:%M:%S} UTC, {duration(self.now - time)} ago"


def named(row: Row) -> str:
    """A task or an actor, for the start of a sentence."""
    if str(row.get("name")).startswith(_SUPERVISOR):
        return "The job's entrypoint"
    return f"The actor {row['class_name']}" if "class_name" in row else f"The task {row['name']}"


def seconds_of(row: Row, column: str) -> float:
    return float(row.get(column) or 0) / 1000
