"""Google's own client against a gRPC server on loopback. No test looks for real credentials."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import google.auth
import grpc
import pytest
from google.auth.exceptions import DefaultCredentialsError
from google.cloud import monitoring_v3 as monitoring

import kuberay_nb as kn
from tests.monitor.scripted import REFUSED, host

VALUES = {
    "tensorcore_utilization": ((0, 1, 2, 3), {"double_value": 41.5}),
    "duty_cycle": ((10, 11, 14, 15), {"int64_value": 90}),
    "memory_used": ((10, 11, 14, 15), {"int64_value": 12 * 10**9}),
}


class Service:
    """A page for each host, with the newest point first and two minutes late."""

    def __init__(self):
        self.requests, self.refusal = [], None

    def list_time_series(self, request, context):
        self.requests.append(request)
        if self.refusal:
            context.abort(self.refusal, "No")
        chips, value = VALUES.get(re.search(r"accelerator/(\w+)", request.filter)[1], ((), None))
        end = int(request.interval.end_time.timestamp())
        points = [
            {"interval": {"end_time": {"seconds": end - ago}}, "value": value}
            for ago in (120, 180, 240)
        ]
        resource = {"type": "k8s_container", "labels": {"pod_name": host(len(request.page_token))}}
        return monitoring.ListTimeSeriesResponse(
            time_series=[
                {
                    "metric": {"labels": {"accelerator_id": f"7001-{chip}"}},
                    "resource": resource,
                    "points": points,
                }
                for chip in chips
            ],
            next_page_token="" if request.page_token else "1",
        )


@pytest.fixture(autouse=True)
def no_default_credentials(monkeypatch):
    def refuse(*args, **options):
        raise DefaultCredentialsError("none")

    monkeypatch.setattr(google.auth, "default", refuse)


@pytest.fixture
def service():
    service = Service()
    method = grpc.unary_unary_rpc_method_handler(
        service.list_time_series,
        monitoring.ListTimeSeriesRequest.deserialize,
        monitoring.ListTimeSeriesResponse.serialize,
    )
    name = "google.monitoring.v3.MetricService"
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(
            pool, [grpc.method_handlers_generic_handler(name, {"ListTimeSeries": method})]
        )
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
            transport = monitoring.MetricServiceClient.get_transport_class("grpc")(channel=channel)
            client = monitoring.MetricServiceClient(transport=transport)
            service.source = kn.CloudMonitoring(
                project="p", gke_cluster='c"', location="us-east5", client=client
            )
            yield service
        server.stop(0).wait()


def test_it_gives_history_and_then_the_readings_that_the_cluster_does_not(cluster, service):
    cluster.answers["kube-system"] = REFUSED
    cluster.poller.add_source(service.source)
    history = cluster.store.state.history[host(1)]
    assert [(each.tensorcore_pct, each.hbm_used_bytes) for each in history] == [(41.5, 12e9)] * 3
    assert service.requests[0].name == "projects/p"
    assert service.requests[0].filter.split(" AND ") == [
        'metric.type = "kubernetes.io/container/accelerator/tensorcore_utilization"',
        'resource.type = "k8s_container"',
        r'resource.labels.cluster_name = "c\""',
        'resource.labels.location = "us-east5"',
        'resource.labels.namespace_name = "ml"',
        'resource.labels.pod_name = starts_with("demo-")',
    ]

    cluster.poll()
    state = cluster.poll()
    assert [
        (c.chip, c.duty_cycle_pct, c.hbm_total_bytes, c.source) for c in state.chips[host(1)]
    ] == [(chip, 90, None, "Cloud Monitoring") for chip in range(4)]
    assert state.sources["tpu"].time <= time.time() - 120 and not state.missing
    asked = len(service.requests)
    cluster.poll()
    assert len(service.requests) == asked


def test_a_long_span_is_asked_for_as_peaks(service):
    span = {"start": 0, "end": 86400, "step": 600}
    query = kn.Query(cluster="demo", namespace="ml", pods=(), measures=("duty_cycle_pct",), **span)
    assert len(list(service.source.read(query))) == 8
    aggregation = service.requests[0].aggregation
    assert aggregation.alignment_period.total_seconds() == 600
    assert aggregation.per_series_aligner.name == "ALIGN_MAX"


@pytest.mark.parametrize(
    ("code", "kind", "fix"),
    [
        ("PERMISSION_DENIED", kn.Forbidden, "roles/monitoring.viewer"),
        ("UNAUTHENTICATED", kn.Unauthorized, "application-default login"),
        ("NOT_FOUND", kn.InvalidSpec, "project's id"),
        ("RESOURCE_EXHAUSTED", kn.Unreachable, "Try again"),
    ],
)
def test_a_refusal_names_the_fix(cluster, service, code, kind, fix):
    service.refusal = grpc.StatusCode[code]
    with pytest.raises(kind, match=fix):
        cluster.poller.add_source(service.source)


def test_no_credentials_and_no_client_library(cluster, monkeypatch):
    source = kn.CloudMonitoring(project="p", gke_cluster="c")
    with pytest.raises(kn.Unauthorized, match="application-default login"):
        cluster.poller.add_source(source)
    monkeypatch.setitem(sys.modules, "google.cloud", None)
    with pytest.raises(kn.Error, match=r"pip install 'kuberay-nb\[gcp\]'"):
        cluster.poller.add_source(source)
