"""TPU readings from GKE's system metrics in Google Cloud Monitoring."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Error, Forbidden, InvalidSpec, Unauthorized, Unreachable
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._monitor.sources.device_plugin import GAUGES
from kuberay_nb._monitor.sources.interface import Query, Series, TelemetrySource

_SAMPLE_SECONDS = 60
_TIMEOUT_SECONDS = 30
_LOG_IN = "Run `gcloud auth application-default login`, or pass client=."


class CloudMonitoring(TelemetrySource):
    """TPU readings and their history from Google Cloud, for `Cluster.add_source`.

    It needs the `gcp` extra, and uses your application default credentials unless `client` is a
    `MetricServiceClient` of your own. Google may charge for reads. Building one calls nothing.
    """

    refresh_seconds = _SAMPLE_SECONDS

    def __init__(
        self, *, project: str, gke_cluster: str, location: str | None = None, client: Any = None
    ) -> None:
        self._project = arguments.word(project, "project")
        self._cluster = arguments.word(gke_cluster, "gke_cluster")
        self._location = None if location is None else arguments.word(location, "location")
        if not (client is None or hasattr(client, "list_time_series")):
            raise InvalidSpec(
                f"client must be a monitoring_v3.MetricServiceClient, not {type(client).__name__}."
            )
        self._client = client

    @property
    def name(self) -> str:
        """What panels and the column `source` call it."""
        return "Cloud Monitoring"

    def read(self, query: Query) -> Iterator[Series]:
        """The accelerator series of the cluster's containers."""
        try:
            from google.api_core.exceptions import GoogleAPIError
            from google.auth.exceptions import GoogleAuthError
            from google.cloud import monitoring_v3
        except ImportError:
            raise Error(
                "Cloud Monitoring needs Google's client. Run: pip install 'kuberay-nb[gcp]'"
            ) from None
        try:
            with contextlib.ExitStack() as stack:
                # Our own is closed each time, so that no channel or thread outlives a read.
                client = self._client or stack.enter_context(monitoring_v3.MetricServiceClient())
                for measure in query.measures:
                    if measure in GAUGES:
                        request = self._request(measure, query)
                        found = client.list_time_series(request=request, timeout=_TIMEOUT_SECONDS)
                        yield from _series(measure, found)
        except GoogleAuthError:
            raise Unauthorized(f"There are no valid Google credentials here. {_LOG_IN}") from None
        except GoogleAPIError as error:
            raise self._explained(error) from None

    def __repr__(self) -> str:
        return f"CloudMonitoring(project={self._project!r}, gke_cluster={self._cluster!r})"

    def _request(self, measure: str, query: Query) -> dict[str, Any]:
        equal = {
            "metric.type": f"kubernetes.io/container/accelerator/{GAUGES[measure]}",
            "resource.type": "k8s_container",
            "resource.labels.cluster_name": self._cluster,
            "resource.labels.location": self._location,
            "resource.labels.namespace_name": query.namespace,
        }
        terms = [f"{name} = {json.dumps(value)}" for name, value in equal.items() if value]
        terms.append(f"resource.labels.pod_name = starts_with({json.dumps(query.pod_prefix)})")
        request: dict[str, Any] = {
            "name": f"projects/{self._project}",
            "filter": " AND ".join(terms),
            "interval": {
                "start_time": {"seconds": int(query.start)},
                "end_time": {"seconds": int(query.end)},
            },
            "view": "FULL",
        }
        if query.step > _SAMPLE_SECONDS:
            request["aggregation"] = {
                "alignment_period": {"seconds": int(query.step)},
                "per_series_aligner": "ALIGN_MAX",
            }
        return request

    def _explained(self, error: Exception) -> Error:
        code = getattr(error, "code", None)
        cause = masked_text(str(getattr(error, "message", error)))[:300].rstrip(".")
        where = f"Cloud Monitoring in project {self._project!r}"
        if code == 401:
            return Unauthorized(f"{where} refused the credentials. {_LOG_IN}")
        if code == 403:
            return Forbidden(
                f"{where} refused the request: {cause}. Ask for roles/monitoring.viewer there, and "
                "check that the Monitoring API is enabled."
            )
        if code in (400, 404):
            return InvalidSpec(f"{where} refused the request: {cause}. Check the project's id.")
        return Unreachable(f"{where} did not answer: {cause}. Try again shortly.")


def _series(measure: str, found: Any) -> Iterator[Series]:
    for wrapped in found:
        # The bare message, since its wrapper converts each field on every access.
        series = type(wrapped).pb(wrapped)
        chip = series.metric.labels.get("accelerator_id", "").rpartition("-")[2]
        if chip.isdecimal():
            points = [
                (
                    point.interval.end_time.seconds,
                    point.value.double_value or point.value.int64_value,
                )
                for point in series.points
            ]
            yield Series(series.resource.labels["pod_name"], measure, points, chip=int(chip))
