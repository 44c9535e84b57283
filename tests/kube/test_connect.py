import json
import socket
import sys
from base64 import b64decode
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import kuberay_nb as kn
from kuberay_nb._api import connection
from kuberay_nb._kube import auth
from kuberay_nb._kube.kubeconfig import Kubeconfig
from tests.support.fake_api import fake_api, status, write_kubeconfig
from tests.support.waiting import eventually


@pytest.fixture
def server(sandbox):
    return Kubeconfig([sandbox]).context(None).cluster


@pytest.fixture
def token(kubectl, namespace):
    """Of an account that may list RayClusters in its namespace, and nothing else."""
    kubectl("-n", namespace, "create", "role", "r", "--verb=list", "--resource=rayclusters.ray.io")
    account = f"{namespace}:default"
    kubectl("-n", namespace, "create", "rolebinding", "r", "--role=r", "--serviceaccount", account)
    user = f"--as=system:serviceaccount:{account}"
    eventually(lambda: kubectl("-n", namespace, "auth", "can-i", "list", "rayclusters", user))
    return kubectl("-n", namespace, "create", "token", "default").strip()


def plugin(code, **more):
    version = "client.authentication.k8s.io/v1"
    return {
        "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code], **more}
    }


def test_the_sandbox_is_found_and_a_closed_connection_says_so(sandbox):
    with kn.connect(sandbox=True) as k8s:
        assert (k8s.context, k8s.namespace) == ("sandbox", "default")
    with pytest.raises(kn.Error, match="closed"):
        k8s.clusters()


def test_a_plugin_is_run_again_when_its_token_is_refused(server, token, namespace, tmp_path):
    answers = tmp_path / "answers"
    answers.write_text(json.dumps(["stale", token]))
    code = (
        "import json, os, pathlib; file = pathlib.Path(os.environ['ANSWERS']);"
        "first, *rest = json.loads(file.read_text()); file.write_text(json.dumps(rest));"
        "print(json.dumps({'status': {'token': first}}))"
    )
    user = plugin(code, env=[{"name": "ANSWERS", "value": str(answers)}])
    config = write_kubeconfig(tmp_path / "config", server, user, namespace=namespace)
    with kn.connect(kubeconfig=config) as k8s:
        assert k8s.clusters().empty
    assert json.loads(answers.read_text()) == []


def test_a_token_near_its_expiry_is_renewed(tmp_path):
    seen = []
    code = (
        "import json, uuid; print(json.dumps({'status': {'token': uuid.uuid4().hex,"
        "'expirationTimestamp': '2020-01-01T00:00:00Z'}}))"
    )

    def answer(request):
        seen.append(request.headers["Authorization"])
        return 200, {"items": []}

    with fake_api(answer) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, plugin(code))
        kn.connect(kubeconfig=config).close()
    assert len(set(seen)) == len(seen) == 2


def test_the_service_account_is_used_inside_a_pod(server, token, namespace, tmp_path, monkeypatch):
    if "certificate-authority" in server:
        authority = Path(server["certificate-authority"]).read_bytes()
    else:
        authority = b64decode(server["certificate-authority-data"])
    (tmp_path / "ca.crt").write_bytes(authority)
    (tmp_path / "token").write_text(token + "\n")
    (tmp_path / "namespace").write_text(namespace)
    monkeypatch.setattr(auth, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(server["server"]).port))
    with kn.connect() as k8s:
        assert (k8s.context, k8s.namespace) == ("in-cluster", namespace)


def test_expired_credentials(server, tmp_path):
    config = write_kubeconfig(tmp_path / "config", server, {"token": "s3cret"})
    with pytest.raises(kn.Unauthorized, match=r"expired.*Log in again") as raised:
        kn.connect(kubeconfig=config)
    assert "s3cret" not in str(raised.value)


def test_a_missing_right(server, token, tmp_path):
    config = write_kubeconfig(tmp_path / "config", server, {"token": token})
    with pytest.raises(kn.Forbidden, match=r'list resource "rayclusters".*administrator'):
        kn.connect(kubeconfig=config, namespace="kube-system")


def test_a_server_that_the_kubeconfig_does_not_trust(server, tmp_path):
    config = write_kubeconfig(tmp_path / "config", {"server": server["server"]}, {})
    with pytest.raises(kn.Unreachable, match="certificate"):
        kn.connect(kubeconfig=config)


@pytest.mark.parametrize(
    ("listening", "cause"), [(False, "was refused"), (True, "did not answer in time")]
)
def test_an_unreachable_server(tmp_path, monkeypatch, listening, cause):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(kn.Unreachable, match=f"{url}.*{cause}"):
            kn.connect(kubeconfig=write_kubeconfig(tmp_path / "config", {"server": url}, {}))


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((404, b"404 page not found"), kn.NotFound, "KubeRay is not installed.*RayOperator"),
        ((200, b"<html>Sign in</html>"), kn.Error, "not a Kubernetes API server"),
        (status(429, "slow down"), kn.Unreachable, "429: slow down"),
    ],
)
def test_other_answers(tmp_path, answer, error, words):
    with fake_api(lambda _: answer) as url, pytest.raises(error, match=words):
        kn.connect(kubeconfig=write_kubeconfig(tmp_path / "config", {"server": url}, {}))


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (plugin("", command="no-such-plugin", installHint="Get it."), "not installed. Get it."),
        (plugin("raise SystemExit('reauthentication needed')"), "reauthentication needed"),
        (plugin("print('hello')"), "printed no credential"),
    ],
)
def test_a_plugin_that_fails_is_quoted(tmp_path, user, words):
    config = write_kubeconfig(tmp_path / "config", {"server": "http://127.0.0.1:1"}, user)
    with pytest.raises(kn.Unauthorized, match=words):
        kn.connect(kubeconfig=config)


def test_a_plugin_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(auth, "TIMEOUT_SECONDS", 0.2)
    user = plugin("import time; time.sleep(600)")
    config = write_kubeconfig(tmp_path / "config", {"server": "http://127.0.0.1:1"}, user)
    with pytest.raises(kn.Unauthorized, match="waiting for you to log in"):
        kn.connect(kubeconfig=config)
