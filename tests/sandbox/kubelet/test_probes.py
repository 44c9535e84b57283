import asyncio

import pytest
from aiohttp import web

from kuberay_nb._sandbox.kubelet.probes import Probe
from kuberay_nb._sandbox.network import serving

WGET = "wget --tries 1 -T 2 -q -O- http://localhost:{} | grep success"
TIMING = {"periodSeconds": 0, "failureThreshold": 2, "successThreshold": 1}


def shell(*lines):
    return {"exec": {"command": ["bash", "-c", " && ".join(lines)]}}


@pytest.mark.parametrize(
    ("spec", "targets"),
    [
        ({"httpGet": {"port": "serve", "path": "ping"}}, [(8000, "/ping")]),
        ({"tcpSocket": {"port": 8265}}, [(8265, None)]),
        (
            shell(WGET.format("52365/api/local_raylet_healthz"), WGET.format("8000/-/healthz")),
            [(52365, "/api/local_raylet_healthz"), (8000, "/-/healthz")],
        ),
        (shell("curl http://elsewhere.invalid:80/", "false"), []),
    ],
)
def test_a_probe_stands_for_the_pods_own_ports(spec, targets):
    container = {"ports": [{"name": "serve", "containerPort": 8000}]}
    assert Probe(spec, container, {}).targets == targets


def test_the_verdict_changes_only_at_a_threshold():
    statuses = [503, 200, 503, 200, 503, 503, 200]
    answers = iter(statuses)

    async def answer(request):
        return web.Response(status=next(answers))

    async def probe():
        app = web.Application()
        app.router.add_get("/", answer)
        async with serving(app) as address:
            ports = {80: int(address.partition(":")[2])}
            results = Probe({"httpGet": {"port": 80}, **TIMING}, {}, ports).results(passing=False)
            return [await anext(results) for _ in statuses]

    verdicts, failures = zip(*asyncio.run(probe()), strict=True)
    assert verdicts == (False, True, True, True, True, False, True)
    assert failures[:2] == ("HTTP probe failed with statuscode: 503", None)


def test_a_port_that_is_not_the_pods_is_never_dialled():
    failure = asyncio.run(Probe({"tcpSocket": {"port": 1234}}, {}, {}).failure())
    assert failure.endswith("1234: connect: connection refused")
