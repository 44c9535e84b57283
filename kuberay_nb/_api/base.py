"""What the handles share: a Ray resource, a RayJob or RayService, and a cluster's readings."""

from __future__ import annotations

import contextlib
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from kuberay_nb._actions.check import Findings, known_codes
from kuberay_nb._actions.delete import delete_resource, owned_clusters, wait_until_gone
from kuberay_nb._actions.save import save_report, save_snapshot
from kuberay_nb._actions.wait import WorkloadCheck, wait_for_workload
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import NotFound
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.diagnose import diagnose, insights
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.snapshots import snapshot_of
from kuberay_nb._views import frames
from kuberay_nb._views.chart_plotly import series_plotly
from kuberay_nb._views.report import report_html

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

    from kuberay_nb._api.cluster import Cluster

_READ_SECONDS = 10


def print_reminder(reminder: str) -> None:
    print(reminder, file=sys.stderr, flush=True)


class ResourceHandle(Discoverable):
    """The handle of a RayCluster, a RayJob or a RayService."""

    def __init__(self, ref: ResourceRef) -> None:
        self._ref, self._client = ref, ref.client

    @property
    def name(self) -> str:
        """Its name in Kubernetes."""
        return self._ref.name

    @property
    def namespace(self) -> str:
        """The namespace that it runs in."""
        return self._ref.namespace

    def diagnose(self, *, ignore: Iterable[str] = ()) -> Findings:
        """Why it is stuck or has failed, the root cause first. `ignore` silences codes."""
        silenced = known_codes(ignore)
        return Findings(diagnose(snapshot_of(self._ref), ignore=silenced))

    def snapshot(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write what `diagnose` reads, less secrets, for a bug report or `kn.check`.

        Returns the file's path, by default `<name>-snapshot.yaml`.
        """
        return save_snapshot(snapshot_of(self._ref), path or f"{self.name}-snapshot.yaml")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} in {self.namespace} on {self._client.context}>"


class Workload(ResourceHandle, ABC):
    """The handle of a RayJob or a RayService, whose clusters KubeRay makes and removes."""

    _hints: ClassVar[Mapping[str, str]] = {
        name: f"Its cluster has that: use .cluster.{name}()."
        for name in ("pods", "events", "spill", "usage", "tpu", "history", "ray_dashboard")
    }

    def __init__(
        self, client: Client, resource: Object, attach: Callable[[Object], Cluster]
    ) -> None:
        super().__init__(ResourceRef(client, resource))
        self._attach = attach

    @property
    def cluster(self) -> Cluster:
        """The cluster that it has now; a retry or an upgrade brings another.

        Raises `NotFound` while it has none.
        """
        if cluster := self._cluster_of(self._ref.read()):
            return cluster
        raise NotFound(
            f"The {self._ref.kind} {self.name} has no cluster now: it is yet to get one, or it "
            "was removed. In Python, see status() and diagnose()."
        )

    def delete(self, *, wait: bool = True) -> None:
        """Delete it, with its own clusters, files and logs. Harmless if it has gone.

        With `wait`, return only when the Pods have gone. On GKE, names the pools that still bill.
        """
        self._delete(print_reminder, wait=arguments.flag(wait, "wait"))

    def _delete(self, remind: Callable[[str], None], *, wait: bool) -> None:
        clusters = owned_clusters(self._ref) if wait else ()
        delete_resource(self._ref, remind)
        if wait:
            wait_until_gone(self._ref, clusters=clusters)

    @abstractmethod
    def _cluster_name(self, resource: Object) -> str | None: ...

    def _cluster_of(self, resource: Object) -> Cluster | None:
        return self._cluster_named(self._cluster_name(resource))

    def _cluster_named(self, name: str | None) -> Cluster | None:
        if name:
            with contextlib.suppress(NotFound):
                path = paths.ray(self.namespace, "rayclusters", name)
                return self._attach(self._client.get(path, timeout=_READ_SECONDS))
        return None

    def _wait(self, check: WorkloadCheck, *, timeout: float | None, quiet: bool) -> None:
        deadline, progress = Deadline(timeout), Progress(quiet=quiet)
        wait_for_workload(self._ref, check, deadline=deadline, progress=progress)


class ClusterReader(Discoverable, ABC):
    """The readers that `Cluster` and `Recording` share."""

    def pods(self) -> pd.DataFrame:
        """A row per Pod, with the status word that kubectl prints.

        Example:
            cluster.pods()[["pod", "status"]]
        """
        return frames.pods_frame(self._with_pods())

    def events(self) -> pd.DataFrame:
        """Kubernetes events of the cluster, its Pods and their claims, oldest first.

        Example:
            cluster.events().query("type == 'Warning'")
        """
        return frames.events_frame(self._with_events())

    def spill(self) -> pd.DataFrame:
        """A row per Pod: its object store, what it has spilled, and its volume.

        Example:
            cluster.spill().spilled_total_bytes.sum()
        """
        return frames.spill_frame(self._with_readings())

    def usage(self) -> pd.DataFrame:
        """A row per Pod: the CPUs, memory and GPUs that its Ray container uses, and its limits.

        Example:
            cluster.usage().eval("memory_used_bytes / memory_limit_bytes")
        """
        return frames.usage_frame(self._with_readings())

    def tpu(self) -> pd.DataFrame:
        """A row per TPU chip: its use, its memory, and where the reading came from."""
        return frames.tpu_frame(self._with_readings())

    def history(self) -> pd.DataFrame:
        """A row per Pod and time, oldest first. In a long run, older rows merge into their peaks.

        A live cluster's grows while a dashboard shows it or a recorder runs.
        """
        return frames.history_frame(self._with_history())

    def insights(self) -> Findings:
        """What the readings call for, such as a volume that is filling or chips that idle."""
        return Findings(insights(self._with_readings()))

    def figure(self) -> go.Figure:
        """The history as a plotly figure."""
        return series_plotly(self._to_draw())

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML page that opens offline, and return its path.

        It replaces an earlier report, but no other file.

        Example:
            cluster.report("report.html")
        """
        state = self._to_draw()
        title = f"Ray cluster {state.name}"
        return save_report(report_html(state, title=title, logs=self._logs_to_report(state)), path)

    @abstractmethod
    def _with_readings(self) -> State: ...

    def _with_pods(self) -> State:
        return self._with_readings()

    def _with_events(self) -> State:
        return self._with_readings()

    def _with_history(self) -> State:
        return self._with_readings()

    def _to_draw(self) -> State:
        return self._with_readings()

    def _logs_to_report(self, state: State) -> dict[str, str]:
        return {}
