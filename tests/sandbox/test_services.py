"""The proxy through which KubeRay's own operator reaches Ray."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from kuberay_nb._sandbox.network import Network, serving
from kuberay_nb._sandbox.services import Services

WHERE = {"namespace": "team", "labels": {"ray.io/cluster": "demo"}}
HEAD = {"metadata": {"uid": "p", **WHERE}, "spec": {"containers": [{"name": "ray"}]}}
SERVICE = {"metadata": {"uid": "s", "name": "demo", **WHERE}, "spec": {"selector": WHERE["labels"]}}


async def echo(request):
    words = request.path_qs, request.headers["X-Ray-Authorization"], await request.text()
    return web.Response(status=404, text=" ".join(words))


async def post(url):
    ray, network = web.Application(), Network()
    ray.router.add_post("/{path:.*}", echo)
    services = Services(None, network, port=0)
    services._services["s"] = SERVICE
    async with serving(ray) as real, serving(services._application()) as proxy:
        with network.listening(HEAD, {8265: int(real.rpartition(":")[2])}):
            options = {"data": "body", "headers": {"X-Ray-Authorization": "token"}}
            async with aiohttp.request("POST", url, proxy=f"http://{proxy}", **options) as answer:
                return answer.status, await answer.text()


def test_a_request_to_a_service_reaches_its_pod_whole():
    url = "http://demo.team.svc.cluster.local:8265/api/jobs/?a=1"
    assert asyncio.run(post(url)) == (404, "/api/jobs/?a=1 token body")


@pytest.mark.parametrize("host", ["demo.other.svc:8265", "demo.team.svc:9999", "demo.team.svc"])
def test_any_other_address_gets_no_answer(host):
    with pytest.raises(aiohttp.ClientConnectionError):
        asyncio.run(post(f"http://{host}/"))
