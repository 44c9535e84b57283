"""The link to Ray's dashboard, and the checks before Ray Client, against a scripted head."""

import base64
import contextlib
import copy
import http.client
import json
import os
import platform
import socket
import sys
import threading
import tracemalloc
from urllib.parse import urlsplit

import psutil
import pytest

import kuberay_nb as kn
from kuberay_nb._actions.jupyter import proxy_to
from kuberay_nb._api.protocols import ClusterControls
from kuberay_nb._ray import listener
from kuberay_nb._spec.images import default_image, kernel_ray_version
from kuberay_widgets._dashboard.operations import RayLink
from tests.api import test_outages
from tests.api.test_outages import HEAD, Server
from tests.support.fake_api import fake_api
from tests.support.waiting import eventually

TOKEN = "the-token-of-this-ray"
RAY, PYTHON = kernel_ray_version(), platform.python_version()

k8s, cluster = test_outages.k8s, test_outages.cluster


class Head(Server):
    def __init__(self):
        super().__init__()
        self.asked = []
        self.answers |= {
            "/authentication_mode": (200, {"authentication_mode": "token"}),
            "/pods/head": (200, HEAD),
            "/secrets/s": (200, {"data": {"k": base64.b64encode(TOKEN.encode()).decode()}}),
            "/api/version": (200, {"ray_version": RAY}),
            "/proxy/": (200, b"<title>Ray Dashboard</title>"),
        }

    def __call__(self, request):
        if "/proxy/" in request.path:
            self.asked.append((request.path, request.headers))
        return super().__call__(request)


@pytest.fixture
def server():
    return Head()


@contextlib.contextmanager
def reply_of(link, path="/", method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(link.url).netloc, timeout=30)
    with contextlib.closing(connection):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, headers=named)
        with connection.getresponse() as response:
            yield response


def visit(link, *args, **headers):
    with reply_of(link, *args, **headers) as response:
        return response.status, response.read().decode()


def listening():
    own = psutil.Process().net_connections("tcp")
    return {tuple(each.laddr) for each in own if each.status == psutil.CONN_LISTEN}


def listener_threads():
    return [each for each in threading.enumerate() if each.name == "kuberay-nb listener"]


def test_the_head_gets_its_token_and_none_of_the_browsers_credentials(server, cluster):
    link = cluster.ray_dashboard()
    seen = visit(link, Cookie="jupyter=login", Authorization="token jupyter")
    assert seen == (200, "<title>Ray Dashboard</title>")
    _, headers = server.asked[-1]
    assert headers["X-Ray-Authorization"] == f"Bearer {TOKEN}"
    assert "jupyter" not in str(headers)
    assert link.url in link._repr_html_()
    assert TOKEN not in link._repr_html_() + repr(link)


@pytest.mark.parametrize(
    ("code", "request_"),
    [
        (403, {"Host": "rebound.example"}),
        (403, {"Host": "localhost.rebound.example:80", "X_Forwarded_Context": "/proxy/1"}),
        (403, {"path": "/api/jobs/", "Sec_Fetch_Site": "cross-site"}),
        (403, {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "iframe"}),
        (403, {"Host": "127.0.0.1:8888", "X_Forwarded_Context": "/proxy/1"}),
        (403, {"Host": "127.0.0.1:8888", "path": "/base/proxy/absolute/1/"}),
        (403, {"path": "/worker.js", "Service_Worker": "script"}),
        (403, {"path": "/../../secrets/s"}),
        (403, {"path": "/%2e%2e/%2E%2E/secrets/s"}),
        (501, {"path": "/api/jobs/", "method": "POST"}),
    ],
)
def test_what_is_refused_never_reaches_the_head(server, cluster, code, request_):
    link = cluster.ray_dashboard()
    server.asked.clear()
    assert visit(link, **request_)[0] == code
    assert server.asked == []
    assert visit(link, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 307


def test_scripts_run_only_under_a_name_that_shares_no_cookies(server, cluster):
    link = cluster.ray_dashboard()
    with reply_of(link, "/?a=1", Host="localhost:9000", Sec_Fetch_Dest="document") as reply:
        own = urlsplit(reply.headers["Location"])
    assert (own.hostname.partition(".")[2], own.port, own.query) == ("localhost", 9000, "a=1")
    with reply_of(link, Host=own.netloc, Sec_Fetch_Dest="document") as reply:
        assert reply.status == 200
        assert "connect-src 'self'" in reply.headers["Content-Security-Policy"]
    for method in "GET", "POST":
        with reply_of(link, method=method) as reply:
            assert reply.headers["Content-Security-Policy"] == "sandbox"


def test_the_head_sets_no_header_of_the_relays(server, cluster):
    loose = "Content-Security-Policy", "sandbox allow-scripts allow-same-origin"
    folded = "ETag", "a\r\n Set-Cookie: b=c"
    others = ("Set-Cookie", "_xsrf=a"), ("Access-Control-Allow-Origin", "*")
    server.answers["/proxy/"] = 200, b"page", loose, folded, *others
    with reply_of(cluster.ray_dashboard()) as reply:
        assert reply.headers.get_all("Content-Security-Policy") == ["sandbox"]
        assert reply.headers["ETag"] == "a Set-Cookie: b=c"
        assert not any(name in reply.headers for name, _ in others)


def test_a_proxied_link_is_another_one_and_keeps_jupyters_token_from_the_head(server, cluster):
    link = cluster.ray_dashboard(proxy=True)
    assert cluster.ray_dashboard() is not link is cluster.ray_dashboard(proxy=True)
    assert visit(link, "/?token=jupyter&a=%20&_xsrf=jupyter", X_Forwarded_Context="/p")[0] == 200
    assert server.asked[-1][0].endswith("/proxy/?a=%20")
    assert visit(link, Host="rebound.example", X_Forwarded_Context="/p")[0] == 403
    with pytest.raises(kn.InvalidSpec, match="proxy"):
        cluster.ray_dashboard(proxy="no")


def test_a_long_download_is_not_held_in_memory(server, cluster):
    server.answers["/log"] = 200, bytes(2**25)
    link = cluster.ray_dashboard()
    tracemalloc.start()
    try:
        with reply_of(link, "/log") as reply:
            size = sum(map(len, iter(lambda: reply.read(2**16), b"")))
        assert tracemalloc.get_traced_memory()[1] < size / 4 == 2**23
    finally:
        tracemalloc.stop()


def test_a_download_that_breaks_off_does_not_look_whole(server, cluster):
    server.answers["/log"] = 200, b"not gzip", ("Content-Encoding", "gzip")
    link = cluster.ray_dashboard()
    with pytest.raises(http.client.IncompleteRead):
        visit(link, "/log")
    assert visit(link)[0] == 200


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's table of sockets")
def test_another_account_is_refused(cluster, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()), server.accept()[0] as accepted:
            assert listener._linux_owner(accepted) == os.geteuid()
            assert listener.is_this_process(accepted)
            assert not listener.is_an_ancestor(accepted)
        assert not listener_threads()
    monkeypatch.setattr(listener, "_linux_owner", lambda connection: os.geteuid() + 1)
    code, text = visit(cluster.ray_dashboard())
    assert code == 403
    assert "only for the account" in text


def test_the_link_follows_a_replaced_head(server, cluster):
    link = cluster.ray_dashboard()
    server.pods = []
    eventually(lambda: visit(link)[0] == 503, timeout=20)
    assert "head Pod does not exist" in visit(link)[1]
    second = copy.deepcopy(HEAD)
    second["metadata"] |= {"name": "second", "uid": "second"}
    server.answers["/pods/second"] = 200, second
    server.pods = [second]
    eventually(lambda: visit(link)[0] == 200, timeout=20)
    assert "/pods/second:8265/" in server.asked[-1][0]


@pytest.mark.parametrize("owner", ["link", "connection", "deleted here", "deleted elsewhere"])
def test_a_link_opens_on_request_and_leaves_nothing(server, k8s, cluster, owner):
    before = listening()
    cluster.pods()
    assert listening() == before
    link = cluster.ray_dashboard()
    assert cluster.ray_dashboard() is link
    (address,) = listening() - before
    assert address == ("127.0.0.1", urlsplit(link.url).port)
    with socket.create_connection(address, timeout=30) as open_tab:
        eventually(lambda: len(listener_threads()) == 2, timeout=20)
        if owner.startswith("deleted"):
            server.pods = []
        if owner == "deleted elsewhere":
            server.cluster = None
            eventually(lambda: not listener_threads(), timeout=20)
        else:
            {"link": link.close, "connection": k8s.close, "deleted here": cluster.delete}[owner]()
        assert open_tab.recv(1) == b""
    assert link.closed
    assert "closed" in link._repr_html_()
    assert listening() == before
    eventually(lambda: not listener_threads(), timeout=20)


def test_the_button_opens_a_link_that_closes_with_the_widget(server, cluster):
    part = RayLink(ClusterControls(cluster))
    server.answers["/api/version"] = 503, b"starting"
    part.button.click()
    eventually(lambda: "starting" in part._banner.value, timeout=20)
    assert not listener_threads()
    server.answers["/api/version"] = 200, {}
    part.button.click()
    eventually(lambda: "href" in part._pane.value and not part._banner.value, timeout=20)
    assert visit(part._link)[0] == 200
    part.close()
    assert not listener_threads()


def test_the_proxys_path_is_under_the_servers_base_url(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    monkeypatch.delenv("JUPYTERHUB_SERVICE_PREFIX", raising=False)
    assert proxy_to(7) is None
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/a/")
    assert proxy_to(7) == "/user/a/proxy/7/"
    for code in 302, 404:
        with fake_api(lambda request, code=code: (code, b"")) as url:
            record = json.dumps({"url": f"{url}/base/", "base_url": "/base/"})
            (tmp_path / f"jpserver-{os.getppid()}.json").write_text(record)
            with cluster.ray_dashboard() as link:
                assert link.proxy_url is None
                assert "/proxy/" not in link._repr_html_()
                assert "ray_dashboard(proxy=True)" in link._repr_html_()
            with cluster.ray_dashboard(proxy=True) as link:
                path = f"/base/proxy/{urlsplit(link.url).port}/"
                assert link.proxy_url == (path if code == 302 else None)
                assert "pip install jupyter-server-proxy" in link._repr_html_()


@pytest.mark.parametrize(
    ("ray", "python", "fix"),
    [
        ("2.9.3", PYTHON, '%pip install "ray[default,client]==2.9.3"'),
        (RAY, "3.9.18", "a kernel with Python 3.9"),
    ],
)
def test_other_versions_are_refused_with_both_ways_to_fix_it(server, cluster, ray, python, fix):
    server.answers["/api/version"] = 200, {"ray_version": ray}
    server.answers["/cluster_metadata"] = 200, {"data": {"pythonVersion": python}}
    with pytest.raises(kn.Conflict) as raised:
        cluster.ray()
    assert fix in str(raised.value)
    assert f'image="{default_image(RAY)}"' in str(raised.value)
    assert not listener_threads()


def test_ray_client_names_the_right_and_the_argument_that_it_needs(server, cluster):
    other_patch = PYTHON.rpartition(".")[0] + ".99"
    server.answers["/cluster_metadata"] = 200, {"data": {"pythonVersion": other_patch}}
    with pytest.raises(kn.Forbidden, match="pods/portforward"):
        cluster.ray()
    for name, value in ("namespace", 3), ("namespace", ""), ("runtime_env", "env.yaml"):
        with pytest.raises(kn.InvalidSpec, match=name):
            cluster.ray(**{name: value})
    assert not listener_threads()
