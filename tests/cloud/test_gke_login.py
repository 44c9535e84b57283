"""`connect(gke=...)`: Google's real client finds the door to the sandbox's real API server."""

import socket
import time

import msgspec
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._cli.main import main
from kuberay_nb._kube import watch
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._kube.port_forward import Tunnel
from tests.cloud.front import GkeFront
from tests.cloud.google_server import PROJECT, denied
from tests.monitor.faults.proxy import refuse
from tests.support.waiting import eventually
from tests.widgets.studio_driver import press

GKE = f"{PROJECT}/us-east5/tpus"


class Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str


class Named(msgspec.Struct):
    metadata: Metadata


@pytest.fixture
def described(google):
    """What GKE says of the cluster."""
    cluster = {"name": "tpus", "location": "us-east5", "status": "RUNNING", "network": "ml-net"}
    google.route("GET", f"/v1/{GkeName.parse(GKE).path}", lambda call: cluster)
    everywhere = f"/v1/projects/{PROJECT}/locations/-/clusters"
    google.route("GET", everywhere, lambda call: {"clusters": [cluster]})
    return cluster


@pytest.fixture
def front(google, described, sandbox):
    front = GkeFront(google, sandbox)
    described.update(front.fields)
    yield front
    front.close()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def doors(*, dns=None, **addresses):
    ip = {f"{kind}Endpoint": address for kind, address in addresses.items()}
    return {
        "controlPlaneEndpointsConfig": {
            "dnsEndpointConfig": {
                "endpoint": dns or "off.invalid",
                "allowExternalTraffic": bool(dns),
            },
            "ipEndpointsConfig": {"enabled": bool(ip), **ip},
        }
    }


def test_it_connects_by_ip_and_remembers_the_cluster(front):
    with kn.connect(gke=GKE) as k8s:
        assert not k8s.capacity().empty
        assert (k8s.context, str(k8s._gke)) == (f"gke_{PROJECT}_us-east5_tpus", GKE)
    assert front.accepted
    assert not front.refused


def test_the_dns_endpoint_comes_first_and_needs_a_public_certificate(
    front, described, closed_port, monkeypatch
):
    described.update(doors(dns=front.address, public=closed_port, private=front.address))
    with pytest.raises(kn.Unreachable, match=r"certificate.*DNS endpoint"):
        kn.connect(gke=GKE)
    kn.connect(gke=GKE, endpoint="private").close()
    monkeypatch.setenv("SSL_CERT_FILE", str(front.authority))
    with kn.connect(gke=GKE) as k8s, pytest.raises(kn.NotFound, match='"absent" not found'):
        Tunnel(k8s._client, "default", "absent", 8265, timeout=10)


def test_a_tunnel_renews_a_refused_token(front, google):
    with kn.connect(gke=GKE) as k8s:
        google.tokens.clear()
        with pytest.raises(kn.NotFound, match='"absent" not found'):
            Tunnel(k8s._client, "default", "absent", 8265, timeout=10)
    assert len(front.refused) == 1


def test_an_endpoint_that_is_off_or_out_of_reach_is_named_with_the_fix(
    front, described, closed_port
):
    fix = f"update tpus --location us-east5 --project {PROJECT} --enable-dns-access"
    described.update(doors(private=closed_port))
    with pytest.raises(kn.Unreachable, match=f"private endpoint.*'ml-net'.*{fix}"):
        kn.connect(gke=GKE)
    with pytest.raises(kn.Unreachable, match=f"no dns endpoint.*{fix}.*endpoint='private'"):
        kn.connect(gke=GKE, endpoint="dns")
    described.update(doors(public=closed_port), masterAuthorizedNetworksConfig={"enabled": True})
    with pytest.raises(kn.Unreachable, match="only its authorized networks"):
        kn.connect(gke=GKE)
    described.update(doors(), status="PROVISIONING")
    with pytest.raises(kn.Unreachable, match="still being created"):
        kn.connect(gke=GKE)


def test_a_missing_role_or_cluster_is_named(front, google):
    google.fail("GET", "tpus", denied("container.clusters.get"))
    with pytest.raises(kn.Forbidden, match=r"roles/container\.clusterViewer"):
        kn.connect(gke=GKE)
    with pytest.raises(kn.NotFound, match=r"cloud\.clusters"):
        kn.connect(gke=f"{GKE}-2")
    front.rule = lambda request: refuse(403)
    with pytest.raises(kn.Forbidden, match=r"RoleBinding.*roles/container\.developer"):
        kn.connect(gke=GKE)


@pytest.mark.parametrize("foreseen", [True, False], ids=["on time", "early"])
def test_a_token_that_expires_during_a_watch_leaves_no_gap(
    front, google, k8s, monkeypatch, foreseen
):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 1)
    google.token_seconds = 2 if foreseen else 3600
    heard = []

    class Sink:
        def replace(self, items):
            list(items)
            heard.append("list")

        def change(self, item, *, deleted):
            heard.append(item.metadata.name)

        def set_error(self, error):
            heard.append(error)

    def change():
        names.append(f"change-{len(names)}")
        k8s._client.create(path, {"metadata": {"name": names[-1]}})

    def has_watched_with_a_new_token():
        change()
        watches = front.count("watch=true")
        return watches > 1 and not google.accepts(first) and google.accepts(front.accepted[-1])

    path, names = f"/api/v1/namespaces/{k8s.namespace}/secrets", []
    with kn.connect(gke=GKE) as gke:
        following = watch.Watch(gke._client, path, {}, Named, Sink())
        following.start()
        eventually(lambda: front.carrying("watch=true"))
        first = front.accepted[-1]
        if not foreseen:
            google.tokens[first] = time.time()
        eventually(has_watched_with_a_new_token)
        change()
        eventually(lambda: names[-1] in heard)
        following.stop()
    assert heard == ["list", *names]
    assert foreseen or first in front.refused


def test_a_token_is_renewed_before_it_is_refused(front, google):
    with kn.connect(gke=GKE) as k8s:
        (expires,) = google.tokens.values()
        assert expires - 300 < k8s._client._renew_at < expires
        k8s._client._renew_at = 0
        k8s.clusters()
    assert (len(set(front.accepted)), front.refused) == (2, [])


def test_commands_take_gke(front, tmp_path):
    assert (
        main(["inventory", str(tmp_path / "pools.yaml"), "--gke", GKE, "--endpoint", "public"]) == 0
    )
    assert "v5p" in (tmp_path / "pools.yaml").read_text()
    assert front.accepted


def test_the_studio_offers_the_projects_clusters(front, google, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    studio = kw.Studio()
    press(studio, "Connect")
    step = next(widget for widget in walk(studio) if type(widget).__name__ == "ConnectStep")
    label = f"tpus (GKE, {PROJECT}, us-east5)"
    eventually(lambda: label in dict(step._context.options) and step._finder._result.value)
    assert step._context.label.startswith("The sandbox")
    assert not front.requests
    step._context.label = label
    step._connect()
    eventually(lambda: "Connected to" in step._status.value)
    assert str(step._session.k8s._gke) == GKE
    studio.close()


def walk(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


@pytest.mark.parametrize(
    "arguments",
    [
        {"gke": "tpus"},
        {"gke": "a/b/c/d"},
        {"gke": "a/b/c?x"},
        {"gke": 7},
        {"gke": GKE, "endpoint": "ip"},
        {"gke": GKE, "sandbox": True},
        {"gke": GKE, "context": "other"},
        {"endpoint": "dns"},
    ],
)
def test_bad_arguments_are_refused_before_any_call(google, arguments):
    with pytest.raises(kn.InvalidSpec):
        kn.connect(**arguments)
    assert not google.tokens


def test_a_cluster_is_known_by_each_of_its_names():
    name = GkeName("example.com:ml", "us-east5-a", "tpus")
    assert {GkeName.parse(text) for text in (str(name), name.path, name.context)} == {name}
    assert [GkeName.of_context(context) for context in (name.context, "gke_mine")] == [name, None]
