"""Ray Client and Ray's dashboard, against real Ray with token auth on."""

import base64
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import kuberay_nb as kn
from kuberay_nb._ray.ray_client import python_of
from tests.api.test_outages import Server
from tests.support.fake_api import fake_api, write_kubeconfig
from tests.widgets.browser import conftest as browser

pytestmark = pytest.mark.slow

chromium_path, page, screenshots = browser.chromium_path, browser.page, browser.screenshots
lab_server, lab = browser.lab_server, browser.lab

IN_A_SESSION = """
import ray
with cluster.ray():
    print("answer", ray.get(ray.put(6 * 7)))"""


class RayWithoutAuth(Server):
    """As Ray does with auth off, it refuses whoever sends a token."""

    def __init__(self):
        super().__init__()
        self.answers |= {
            "/authentication_mode": (200, {"authentication_mode": "disabled"}),
            "/api/jobs/": (200, {"submission_id": "j"}),
            "/api/jobs/j": (200, {"submission_id": "j", "status": "SUCCEEDED"}),
            "/api/jobs/j/logs": (200, {"logs": "hello\n"}),
        }

    def __call__(self, request):
        if "authorization" in str(request.headers).lower():
            return 401, b"Token authentication is not enabled"
        return super().__call__(request)


def token_of(cluster, kubectl):
    where = "secret", cluster.name, "-n", cluster.namespace
    return base64.b64decode(kubectl("get", *where, "-o=jsonpath={.data.auth_token}")).decode()


def test_one_kernel_uses_three_rays_and_keeps_its_environment(cluster, k8s, kubectl, tmp_path):
    second = k8s.launch(kn.ClusterSpec("second"))
    second.wait(timeout=300, quiet=True)
    tokens = {token_of(each, kubectl) for each in (cluster, second)}
    assert len(tokens - {""}) == 2
    assert python_of(second._monitor.ray) == platform.python_version().rpartition(".")[0]
    strays = []
    with (
        fake_api(RayWithoutAuth()) as url,
        fake_api(lambda request: strays.append(request.path) or (404, b"")) as decoy,
    ):
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        done = subprocess.run(
            [sys.executable, "-m", "tests.api.running.one_kernel", second.namespace, config],
            cwd=Path(__file__).parents[3],
            env={**os.environ, "RAY_ADDRESS": decoy, "RAY_AUTH_TOKEN": "of-another-ray"},
            capture_output=True,
            text=True,
            timeout=300,
        )
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    assert not any(token in output for token in tokens)
    assert strays == []


@pytest.mark.browser
def test_a_notebook_connects_and_opens_rays_dashboard_by_proxy_and_directly(
    cluster, lab, lab_server, kubectl, sandbox_home
):
    pytest.importorskip("jupyter_server_proxy")
    source = f"""
import kuberay_nb as kn, kuberay_widgets as kw
cluster = kn.connect(sandbox=True).cluster({cluster.name!r})
kw.Dashboard(cluster)"""
    cells = [source, IN_A_SESSION, "cluster.ray_dashboard(proxy=True)"]
    lab.open(cells, env={"KUBERAY_NB_HOME": sandbox_home})
    lab.run(0, 1, 2)
    expect(lab.output(1)).to_contain_text("answer 42")
    output, token = lab.output(0), token_of(cluster, kubectl)
    output.get_by_role("button", name="Ray dashboard").click()
    direct, proxied = (lab.output(n).get_by_role("link", name="Open Ray's") for n in (0, 2))
    for link, url in (direct, ".localhost:"), (proxied, "/proxy/"):
        with lab.page.context.expect_page() as opened:
            link.click()
        tab = opened.value
        tab.get_by_role("link", name="Cluster", exact=True).click()
        expect(tab.get_by_role("table").get_by_text("ALIVE").nth(2)).to_be_visible()
        assert url in tab.url
        assert token not in tab.url + str(tab.context.cookies())
        tab.close()
    assert token not in lab.page.content()
    # The proxy passes on a name that is not loopback's, as it does on a remote server.
    path = proxied.get_attribute("href")
    headers = {"Host": "127.0.0.2", "Authorization": f"token {lab_server.token}"}
    through = lab.page.request.get(f"{lab_server.url}{path[1:]}api/version", headers=headers)
    assert "ray_version" in through.text()
    rebound = lab.page.request.get(direct.get_attribute("href"), headers={"Host": "127.0.0.2"})
    assert rebound.status == 403
    lab.screenshot("ray-link", of=output)
    output.get_by_role("button", name="Close Ray link").click()
    expect(direct).to_have_count(0)


def test_a_sessions_folders_go_without_credentials(cluster, tmp_path):
    for name in ("pkg/a.py", "pkg/.env", "src/mine/__init__.py", "src/mine/.env"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("A = 1")
    program = f"""
import os, ray, kuberay_nb as kn
cluster = kn.connect(sandbox=True, namespace={cluster.namespace!r}).cluster({cluster.name!r})
def sent():
    import mine
    return os.listdir("pkg"), [name for name in os.listdir(mine.__path__[0]) if "." in name]
with cluster.ray(runtime_env={{"working_dir": ".", "py_modules": ["src/mine"]}}):
    print("sent", *ray.get(ray.remote(num_cpus=0)(sent).remote()))
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "sent ['a.py'] ['__init__.py']" in done.stdout, done.stderr
    assert "'pkg/.env'" in done.stderr
