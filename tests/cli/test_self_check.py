import json
import re
import sys
import threading
import uuid
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import psutil
import pytest
import websocket

import kuberay_nb as kn
from kuberay_nb._actions.jupyter import JupyterServer
from kuberay_nb._api import self_check
from kuberay_nb._api.self_check import CODES
from kuberay_nb._cli.main import main
from kuberay_nb.cloud import _credentials
from tests.cloud.conftest import google  # noqa: F401
from tests.widgets.browser.server import running_server

MANAGER = "lab/extensions/@jupyter-widgets/jupyterlab-manager/package.json"


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setattr(self_check, "find_server", lambda: None)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Puts a file on a stand-in for Jupyter, whose base URL is /base/."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    found = JupyterServer(
        psutil.Process(), f"http://127.0.0.1:{server.server_port}/base/", "/base/"
    )
    monkeypatch.setattr(self_check, "find_server", lambda: found)

    def put(path, text):
        (tmp_path / "base" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "base" / path).write_text(text)

    yield put
    server.shutdown()
    server.server_close()


def found(**options):
    return {finding.code: finding for finding in kn.self_check(**options)}


def pretend(monkeypatch, versions):
    real = self_check.metadata.version

    def version(name):
        if versions.get(name, "") is None:
            raise self_check.metadata.PackageNotFoundError(name)
        return versions.get(name) or real(name)

    monkeypatch.setattr(self_check.metadata, "version", version)


@pytest.mark.slow
def test_a_kernel_sees_what_its_real_server_lacks(tmp_path):
    code = "import kuberay_nb as kn; print(kn.self_check(), flush=True)"
    with running_server(tmp_path, only_ipywidgets=True) as server:
        server.set_kernel_env({})
        path = f"api/kernels/{server.call('POST', 'api/kernels')['id']}/channels"
        url = f"ws{server.url.removeprefix('http')}{path}?token={server.token}"
        with closing(websocket.create_connection(url, timeout=120, http_no_proxy=["*"])) as ws:
            header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
            parts = {"parent_header": {}, "metadata": {}, "channel": "shell"}
            content = {"code": code, "silent": False}
            ws.send(json.dumps({"header": header, "content": content, **parts}))
            while (reply := json.loads(ws.recv()))["msg_type"] not in ("stream", "error"):
                pass
    text = reply["content"].get("text") or str(reply["content"])
    assert re.findall(r"\[(\S+)\] server", text) == ["anywidget-extension-missing"]
    assert f"For the server, run `{sys.executable} -m pip install anywidget`" in text
    assert server.token not in text


def test_a_server_with_no_extensions(serve):
    errors = found()
    assert next(iter(errors)) == "widgets-extension-missing"
    assert {"anywidget-extension-missing", "server-proxy-missing"} < errors.keys()
    assert main(["self-check"]) == 1


@pytest.mark.parametrize(
    ("ours", "theirs", "fix"),
    [
        ("8.1.5", "5.0.13", None),
        ("7.8.1", "3.1.11", None),
        ("8.1.5", "3.1.11", "'ipywidgets>=7.7,<8'"),
        ("7.8.1", "5.0.13", "'ipywidgets>=8,<9'"),
        ("8.1.5", "2.0.0", "'jupyterlab_widgets>=3,<4'"),
    ],
)
def test_ipywidgets_against_the_extension(ours, theirs, fix, serve, monkeypatch):
    serve(MANAGER, json.dumps({"version": theirs}))
    pretend(monkeypatch, {"ipywidgets": ours})
    mismatch = found().get("widgets-extension-mismatch")
    assert fix in mismatch.fix if fix else mismatch is None


def test_packages_that_are_missing_old_or_changed(monkeypatch):
    import pandas  # noqa: F401

    declared = [
        "pathspec>=0.12",
        "pandas>=1.5",
        "google-cloud-monitoring>=2.19; extra == 'gcp'",
        "absent>=1; extra == 'dev'",
    ]
    monkeypatch.setattr(self_check.metadata, "requires", lambda name: declared)
    pretend(
        monkeypatch,
        {"pathspec": None, "pandas": "1.1", "ray": "2.9", "google-cloud-monitoring": None},
    )
    findings = found()
    assert f"{sys.executable} -m pip install 'pathspec>=" in findings["package-missing"].fix
    assert "pandas is 1.1" in findings["package-too-old"].message
    assert "google-cloud-monitoring>=" in findings["gcp-extra-missing"].fix
    assert {"kernel-needs-restart", "sandbox-unavailable"} < findings.keys()


def test_outside_jupyter_nothing_is_an_error(capsys):
    assert main(["self-check", "--format", "json"]) == 0
    codes = {finding["code"] for finding in json.loads(capsys.readouterr().out)}
    assert {"server-not-checked", "kubeconfig-missing", "versions"} <= codes


def test_a_kubeconfig_whose_plugin_is_absent(tmp_path, monkeypatch):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"exec": {"command": "gke-gcloud-auth-plugin"}}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "gcloud components install" in found()["auth-plugin-missing"].fix
    (tmp_path / "gke-gcloud-auth-plugin").touch(0o700)
    assert "auth-plugin-missing" not in found()


def test_broken_credentials_are_named_and_never_shown(tmp_path, monkeypatch):
    (tmp_path / "kubeconfig").write_text("users: [token: hunter2")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", '{"private_key": "hunter2"}' * 20)
    assert {"kubeconfig-unusable", "google-credentials-unusable"} < found().keys()
    assert "hunter2" not in str(kn.self_check())


def test_a_token_is_fetched_only_when_asked(google):  # noqa: F811
    assert not any(code.startswith("google") for code in found())
    assert not google.tokens
    google.revoked = True
    assert "revoked" in found(online=True)["google-credentials-unusable"].fix
    google.revoked = False
    assert "google-credentials-unusable" not in found(online=True)
    assert len(google.tokens) == 1


@pytest.mark.parametrize(("on_google", "code"), [(True, "not-checked"), (False, "missing")])
def test_with_no_file_it_looks_no_further(on_google, code, monkeypatch):
    monkeypatch.setattr(_credentials, "credentials_expected", lambda: on_google)
    monkeypatch.setattr(
        _credentials, "_default_credentials", lambda: pytest.fail("It looked for credentials.")
    )
    assert f"google-credentials-{code}" in found()


def test_the_docs_list_every_code():
    page = (Path(__file__).parents[2] / "docs/install.md").read_text()
    rows = re.findall(r"^\| (error|warning|note) \|(.*)", page, re.MULTILINE)
    listed = {code: severity for severity, codes in rows for code in re.findall("`(.+?)`", codes)}
    assert listed == {code: severity for code, (severity, _) in CODES.items()}
