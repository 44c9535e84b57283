"""What can be read of a cluster, whether it is live or recorded."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from kuberay_nb._actions.check import Findings
from kuberay_nb._actions.save import save_report
from kuberay_nb._core.records import State
from kuberay_nb._doctor.diagnose import insights
from kuberay_nb._views import frames
from kuberay_nb._views.charts import series_plotly
from kuberay_nb._views.frames import history_frame
from kuberay_nb._views.report import report_html

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go


class ClusterReader(ABC):
    """The readers that `Cluster` and `Recording` share."""

    def pods(self) -> pd.DataFrame:
        """A row per Pod, with the status word that kubectl prints."""
        return frames.pods_frame(self._with_pods())

    def events(self) -> pd.DataFrame:
        """Kubernetes events of the cluster, its Pods and their claims, oldest first."""
        return frames.events_frame(self._with_events())

    def spill(self) -> pd.DataFrame:
        """A row per Pod: its object store, what it has spilled, and its volume."""
        return frames.spill_frame(self._with_readings())

    def tpu(self) -> pd.DataFrame:
        """A row per TPU chip: its use, its memory, and where the reading came from."""
        return frames.tpu_frame(self._with_readings())

    def history(self) -> pd.DataFrame:
        """A row per Pod and time, oldest first. In a long run, older rows merge into their peaks.

        A live cluster's grows while a dashboard shows it or a recorder runs.
        """
        return history_frame(self._with_history())

    def insights(self) -> Findings:
        """What the readings call for, such as a volume that is filling or chips that idle."""
        return Findings(insights(self._with_readings()))

    def figure(self) -> go.Figure:
        """The history as a plotly figure."""
        import plotly.graph_objects as go

        return go.Figure(series_plotly(self._with_readings())).update_layout(showlegend=True)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML page that opens offline, and return its path.

        It replaces an earlier report, but no other file.
        """
        state = self._with_readings()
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

    def _logs_to_report(self, state: State) -> dict[str, str]:
        return {}
