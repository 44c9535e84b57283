"""What a page from a stand-in head can do to the JupyterLab whose notebook links to it."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.api.test_ray_links import Head
from tests.support.fake_api import fake_api, write_kubeconfig

pytestmark = pytest.mark.browser

PAGE = """<body><script>
const tried = promise => promise.catch(() => "refused");
Promise.all([
  tried(fetch("JUPYTER/api/contents", {credentials: "include"}).then(reply => reply.text())),
  tried(navigator.serviceWorker.register("worker.js").then(() => "registered")),
]).then(([files, worker]) => {
  document.body.textContent = JSON.stringify({files, worker, cookies: document.cookie});
});
</script>"""
NOTHING = {"files": "refused", "worker": "refused", "cookies": ""}


@pytest.fixture
def notebook(lab, lab_server, tmp_path):
    pytest.importorskip("jupyter_server_proxy")
    head = Head()
    page = PAGE.replace("JUPYTER/", lab_server.url).encode()
    own_policy = "Content-Security-Policy", "default-src * 'unsafe-inline'"
    head.answers["/proxy/"] = 200, page, ("Content-Type", "text/html"), own_policy
    head.answers["/worker.js"] = 200, b"", ("Content-Type", "text/javascript")
    with fake_api(head) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        first = f"""
import kuberay_nb as kn, kuberay_widgets as kw
cluster = kn.connect(kubeconfig={str(config)!r}).cluster("demo")
cluster.ray_dashboard()"""
        lab.open([first, "kw.Dashboard(cluster)", "cluster.ray_dashboard(proxy=True)"])
        lab.run(0)
        yield lab
        lab.page.close()


def found_by_the_page(lab, cell):
    with lab.page.context.expect_page() as opened:
        lab.output(cell).get_by_role("link", name="Open Ray's dashboard").click()
    body = opened.value.locator("body")
    expect(body).to_contain_text("cookies")
    return json.loads(body.inner_text())


def test_a_heads_page_reaches_jupyter_only_if_the_proxy_was_asked_for(notebook, lab_server):
    lab = notebook
    assert found_by_the_page(lab, 0) == NOTHING

    port = urlsplit(lab.output(0).get_by_role("link").first.get_attribute("href")).port
    for route in port, f"127.0.0.1:{port}", f"absolute/{port}":
        reply = lab.page.request.get(f"{lab_server.url}proxy/{route}/")
        assert (reply.status, "proxy=True" in reply.text()) == (403, True)

    lab.run(1, 2)
    lab.output(1).get_by_role("button", name="Ray dashboard").click()
    expect(lab.output(1)).to_contain_text("cluster.ray_dashboard(proxy=True)")
    assert found_by_the_page(lab, 1) == NOTHING
    assert ".ipynb" in found_by_the_page(lab, 2)["files"]
    assert found_by_the_page(lab, 0) == NOTHING
    for theme in "light", "dark":
        lab.set_theme(theme)
        lab.screenshot(f"ray-links-{theme}")
