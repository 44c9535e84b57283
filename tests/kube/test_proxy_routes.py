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
def allowing(prefix, tmp_path, reply=(200, b"ok")):
    seen = []

    def answer(request):
        seen.append(request)
        return reply if request.path.startswith(prefix) else status(403, "User cannot get it")

    with fake_api(answer) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {"token": "k8s"})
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
