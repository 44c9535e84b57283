"""Google Cloud: GKE clusters, node pools and queued TPU requests. Its libraries load on use."""

from kuberay_nb.cloud._apply import Outcome
from kuberay_nb.cloud._errors import QuotaExceeded, StockOut
from kuberay_nb.cloud._login import clusters
from kuberay_nb.cloud._plan import Plan, plan
from kuberay_nb.cloud._pools import pools
from kuberay_nb.cloud._queued_resources import (
    QueuedResource,
    QueuedStatus,
    queued_resource,
    queued_resources,
    request_tpu,
)
from kuberay_nb.cloud._teardown import teardown

__all__ = [
    "Outcome",
    "Plan",
    "QueuedResource",
    "QueuedStatus",
    "QuotaExceeded",
    "StockOut",
    "clusters",
    "plan",
    "pools",
    "queued_resource",
    "queued_resources",
    "request_tpu",
    "teardown",
]
