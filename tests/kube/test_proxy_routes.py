"""An API server will not proxy to loopback, so these routes meet a scripted one."""

import contextlib

import pytest

import kuberay_nb as kn
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.pod_http import Address, PodHttp, PodRequest
from tests.support.fake_api import fake_api, status, write_kubeconfig

HEAD = Address("head", 8265, service="head-svc")
POD_PROXY = "/api/v1/namespaces/ml/pods/head:8265/proxy"
SERVICE_PROXY = "/api/v1/namespaces/ml/services/head-svc:8265/proxy"


@contextlib.contextmanager
def allowing(prefix, tmp_path, reply=(200, b"ok"), tunnel=None, under=""):
    seen = []

    def answer(request):
        seen.append(request)
        if tunnel and "/portforward" in request.path:
            return tunnel
        return (
            reply if request.path.startswith(under + prefix) else status(403, "User cannot get it")
        )

    with fake_api(answer) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url + under}, {"token": "k8s"})
        with contextlib.closing(Client(find_target(kubeconfig=config))) as client:
            yield PodHttp(client, "ml"), seen


@pytest.mark.parametrize("prefix", [POD_PROXY, SERVICE_PROXY])
def test_the_allowed_route_is_found_once(tmp_path, prefix):
    request = PodRequest("POST", "/api/jobs/?a=b", {"X-Ray-Authorization": "Bearer ray"}, b"{}")
    with allowing(prefix, tmp_path) as (http, seen):
        assert http.send(HEAD, request).body == b"ok"
        seen.clear()
        http.send(HEAD, request)
    [sent] = seen
    assert (sent.path, sent.body) == (f"{prefix}/api/jobs/?a=b", b"{}")
    assert sent.headers["Authorization"] == "Bearer k8s"
    assert sent.headers["X-Ray-Authorization"] == "Bearer ray"


def test_rays_own_refusal_is_not_taken_for_a_missing_right(tmp_path):
    with allowing(POD_PROXY, tmp_path, (403, b"Forbidden: wrong token")) as (http, _):
        assert http.send(HEAD, PodRequest("GET", "/")).status == 403


def test_with_no_route_the_rights_are_named(tmp_path):
    rights = "pods/portforward, pods/proxy, services/proxy"
    with allowing("/nothing", tmp_path) as (http, _), pytest.raises(kn.Forbidden, match=rights):
        http.send(HEAD, PodRequest("GET", "/"))


@pytest.mark.parametrize(
    "refusal",
    [status(400, "Upgrade request required"), (404, b"<html>"), (429, b"quota"), (502, b"")],
)
def test_a_port_forward_that_cannot_open_gives_way_to_the_proxy(tmp_path, refusal):
    with allowing(POD_PROXY, tmp_path, tunnel=refusal) as (http, seen):
        for _ in range(2):
            assert http.send(HEAD, PodRequest("POST", "/", body=b"{}")).body == b"ok"
    assert [request.command for request in seen].count("POST") == 2
    assert len(seen) == 3


@pytest.mark.parametrize("proxy", [status(403, "User cannot get it"), status(503, "no route")])
def test_if_the_proxy_fails_too_the_port_forward_is_named_and_stays_first(tmp_path, proxy):
    with allowing(POD_PROXY, tmp_path, proxy, tunnel=(400, b"no upgrades")) as (http, seen):
        for _ in range(2):
            seen.clear()
            with pytest.raises(kn.Unreachable, match=r"400: no upgrades.*websockets"):
                http.send(HEAD, PodRequest("GET", "/"))
            assert "/portforward" in seen[0].path


def test_connect_gateways_few_streams_are_left_for_others(tmp_path):
    with allowing(POD_PROXY, tmp_path, under="/connectgateway.googleapis.com/v1") as (http, seen):
        http.send(HEAD, PodRequest("GET", "/"))
    assert len(seen) == 1
