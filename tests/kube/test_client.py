import contextlib
import json
import time

import pytest
from kubernetes.client import Configuration

import kuberay_nb as kn
from kuberay_nb._kube.auth import ConnectionTarget, Login
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.errors import api_error
from tests.support.fake_api import fake_api, status


@contextlib.contextmanager
def client_of(answer, *, expires=None):
    logins = []

    def log_in():
        logins.append(Configuration(host=url))
        logins[-1].proxy = None
        return Login(logins[-1], expires)

    with (
        fake_api(answer) as url,
        contextlib.closing(Client(ConnectionTarget("t", "ml", log_in))) as client,
    ):
        yield client, logins


def test_a_plugins_cached_token_is_not_asked_for_at_every_request():
    with client_of(lambda request: (200, {}), expires=time.time() + 59) as (client, logins):
        for _ in range(3):
            client.get("/")
    assert len(logins) == 1


def test_a_dropped_read_is_sent_again_and_a_dropped_write_is_not():
    seen = []

    def drop_the_first(request):
        seen.append(request.command)
        if seen.count(request.command) == 1:
            raise ConnectionResetError
        return 200, {}

    with client_of(drop_the_first) as (client, _):
        assert client.get("/") == {}
        with pytest.raises(kn.Unreachable):
            client.create("/", {})
    assert seen == ["GET", "GET", "POST"]


def test_the_tpu_webhooks_bare_refusal_is_not_taken_for_an_outage():
    message = (
        'Internal error occurred: failed calling webhook "raycluster-kuberay-tpu-webhook": '
        "failed to call webhook: "
    )
    refused, down = (
        api_error(500, json.dumps(status(500, message + cause)[1]).encode(), context="c")
        for cause in ("Failed to validate RayCluster", "connection refused")
    )
    assert (type(refused), type(down)) == (kn.InvalidSpec, kn.Unreachable)
    assert "topology" in str(refused) and "Try again" not in str(refused)
