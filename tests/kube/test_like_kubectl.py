"""A kubeconfig and the proxy variables mean here what they mean to kubectl."""

import base64
import contextlib
import json
import os
import socket
import sys
import threading
import warnings

import pytest
from urllib3.exceptions import InsecureRequestWarning

import kuberay_nb as kn
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.port_forward import Tunnel
from tests.support.fake_api import fake_api, write_kubeconfig

# Never dialled: these tests either end at their proxy, or make no request.
SERVER = "https://127.0.0.1:1"
CALLS = {
    "request": lambda client: client.get("/"),
    "tunnel": lambda client: Tunnel(client, "ml", "head", 8265, timeout=2),
}


@pytest.fixture
def client_of(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with contextlib.ExitStack() as stack:

        def make(cluster, user=None):
            path = write_kubeconfig(tmp_path / "config", cluster, user or {"token": "t"})
            return stack.enter_context(contextlib.closing(Client(find_target(kubeconfig=path))))

        yield make


@pytest.fixture
def proxy():
    """Its address, and what it was sent. It refuses the one request that it takes."""
    heard = []

    def refuse():
        with contextlib.suppress(OSError), listener.accept()[0] as peer:
            with peer.makefile("rb") as lines:
                heard.extend(line.decode().strip() for line in iter(lines.readline, b"\r\n"))
            peer.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(2)
        threading.Thread(target=refuse, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heard


def plugin(code, **more):
    return {"exec": {"command": sys.executable, "args": ["-c", code], **more}}


@pytest.mark.parametrize("call", CALLS)
def test_a_proxy_gets_its_password_and_is_blamed_for_a_refusal(client_of, proxy, call):
    address, heard = proxy
    client = client_of({"server": SERVER, "proxy-url": f"http://ann:s3%40cret@{address}"})
    with pytest.raises(kn.Unreachable, match=r"the proxy .*407") as raised:
        CALLS[call](client)
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'ann:s3@cret').decode()}" in heard
    assert "cret" not in str(raised.value)


@pytest.mark.parametrize("call", CALLS)
def test_no_proxy_does_not_overrule_the_kubeconfigs_proxy(client_of, proxy, monkeypatch, call):
    address, heard = proxy
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(kn.Unreachable):
        CALLS[call](client_of({"server": SERVER, "proxy-url": f"http://{address}"}))
    assert heard[0].startswith("CONNECT 127.0.0.1:1 ")


@pytest.mark.parametrize(
    ("exempt", "used"),
    [("", True), ("a.test, 192.0.2.0/24", False), ("192.0.2.7:6443", False), ("10.0.0.0/8", True)],
)
def test_the_variables_may_have_no_scheme_and_name_ranges(client_of, monkeypatch, exempt, used):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    configuration, _ = client_of({"server": "https://192.0.2.7:6443"}).login()
    assert configuration.proxy == ("http://127.0.0.1:3128" if used else None)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("socks5://127.0.0.1:1", "pip install"),
        ("ftp://ann:s3cret@127.0.0.1:1", "http://HOST:PORT"),
        ("http://ann:s3cret", "http://HOST:PORT"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_explained(client_of, monkeypatch, url, words):
    monkeypatch.setitem(sys.modules, "socks", None)
    with pytest.raises(kn.Error, match=words) as raised:
        client_of({"server": SERVER, "proxy-url": url}).login()
    assert "s3cret" not in str(raised.value)


def test_a_tunnel_sends_nothing_in_the_clear_to_an_https_proxy(client_of, proxy):
    address, heard = proxy
    with pytest.raises(kn.Forbidden, match="https://"):
        CALLS["tunnel"](client_of({"server": SERVER, "proxy-url": f"https://a:b@{address}"}))
    assert not heard


@pytest.mark.parametrize("call", [*CALLS.values(), lambda client: client.create("/", {})])
def test_a_user_who_acts_as_another_does_not_get_their_own_rights(client_of, call):
    seen = []
    user = plugin("""print('{"status": {"token": "t"}}')""")
    user |= {"as": "viewer", "as-groups": ["a", "b"], "as-user-extra": {"x.io/why": ["test"]}}
    with (
        fake_api(lambda request: seen.append(request.headers) or (403, {})) as url,
        pytest.raises(kn.Forbidden),
    ):
        call(client_of({"server": url}, user))
    assert (seen[0]["Authorization"], seen[0]["Impersonate-User"]) == ("Bearer t", "viewer")
    assert seen[0].get_all("Impersonate-Group") == ["a", "b"]
    assert seen[0]["Impersonate-Extra-x.io%2Fwhy"] == "test"


def test_a_token_beside_a_plugin_wins(client_of):
    client = client_of({"server": SERVER}, {"token": "own", **plugin("raise SystemExit(1)")})
    assert "Bearer own" in str(client.login()[1])


def test_a_plugin_may_give_a_token_and_a_certificate(client_of):
    status = {"token": "t", "clientCertificateData": "cert", "clientKeyData": "key"}
    client = client_of({"server": SERVER}, plugin(f"print({json.dumps({'status': status})!r})"))
    configuration, headers = client.login()
    assert configuration.cert_file
    assert "Bearer t" in str(headers)


def test_a_plugin_is_told_the_clusters_authority_and_its_own_settings(client_of, tmp_path):
    (tmp_path / "ca.crt").write_text("pem")
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = {"server": SERVER, "certificate-authority": "ca.crt", "extensions": [extension]}
    code = "import json, os; print(json.dumps({'status': {'token': os.environ[%r]}}))"
    client = client_of(cluster, plugin(code % "KUBERNETES_EXEC_INFO", provideClusterInfo=True))
    [token] = dict(client.login()[1]).values()
    assert json.loads(token.removeprefix("Bearer "))["spec"]["cluster"] == {
        "server": SERVER,
        "certificate-authority-data": base64.b64encode(b"pem").decode(),
        "config": {"audience": "a"},
    }


def test_an_unverified_server_is_warned_of_once_and_not_at_every_poll(client_of):
    text = "Unverified HTTPS request is being made to host '127.0.0.1'. Adding certificate"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # as urllib3 sets it
        client_of({"server": SERVER, "insecure-skip-tls-verify": True}).login()
        for _ in range(3):
            warnings.warn(text, InsecureRequestWarning, stacklevel=1)
    assert len(caught) == 1
