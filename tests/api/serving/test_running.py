"""A RayService with real Ray Serve and token auth."""

import json

import pytest
from playwright.sync_api import expect

import kuberay_nb as kn
from kuberay_nb._ray.serve import raster
from tests.api.serving.designs import APPLICATIONS, PROMPTS, images
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.mark.operator
def test_eight_prompts_give_eight_images_in_batches(service):
    results = service.request_many("/imagine", params=[{"prompt": each} for each in PROMPTS])
    assert list(results.status) == [200] * 8
    assert results.error.isna().all()
    assert {raster(reply.body) for reply in results.reply} == {("image/png", 256, 256)}
    assert len({reply.body for reply in results.reply}) == 8
    assert service.request("/imagine", params={"prompt": PROMPTS[3]}).body == results.reply[3].body

    def painter():
        row = (
            service.replicas()
            .set_index("deployment")
            .loc[["Painter"]]
            .dropna(subset="mean_batch_size")
        )
        return [each for each in row.itertuples() if each.mean_batch_size == 9 / each.batches]

    (replica,) = eventually(painter)
    assert (replica.state, "-tpu-worker-" in replica.pod) == ("RUNNING", True)


@pytest.mark.operator
def test_status_and_services_name_the_active_cluster(service, kubectl):
    status = service.status()
    assert (status.state, status.pending_cluster) == ("running", None)
    assert status.active_cluster == service.cluster.name
    assert list(service.applications().deployment_status) == ["HEALTHY", "HEALTHY"]
    serve = json.loads(kubectl("get", "service", "images-serve-svc", "-o", "json"))["spec"]
    assert serve["selector"] == {"ray.io/cluster": status.active_cluster, "ray.io/serve": "true"}
    assert not service.diff(images())


def test_the_application_gets_the_callers_headers_and_no_token(service):
    echo = service.request("/echo", json={"é": 1}, headers={"X-Mine": "yes"}).json()
    assert json.loads(echo["body"]) == {"é": 1}
    assert echo["headers"]["x-mine"] == "yes"
    assert echo["headers"]["user-agent"] == "kuberay-nb"  # Ray 2.9's dashboard needs one
    assert [name for name in echo["headers"] if "authorization" in name or name == "cookie"] == []


def test_a_refusal_raises_for_one_request_and_is_a_row_among_many(service):
    with pytest.raises(kn.Error, match="HTTP 400: The parameter `prompt` is missing"):
        service.request("/imagine")
    results = service.request_many("/imagine", params=[{"prompt": "a"}, {}], count=4, quiet=True)
    assert list(results.status) == [200, 400, 200, 400]
    assert list(results.error.notna()) == [False, True, False, True]
    late = service.request_many(
        "/imagine?prompt=a", timeout=0.3, quiet=True
    )  # less than its batch waits
    assert late.status.isna().all()
    assert late.error.notna().all()


@pytest.mark.browser
def test_prompts_by_clicks(service, sandbox_home, lab):
    lab.open(
        [
            "import kuberay_nb as kn, kuberay_widgets as kw\n"
            "service = kn.connect(sandbox=True).service('images')\n"
            "panel = kw.RequestPanel(service); panel",
            "assert list(panel.results.status) == [200] * 10",
        ],
        env={"KUBERAY_NB_HOME": sandbox_home},
    )
    lab.run(0)
    panel = lab.output(0)

    def send(path, *, count):
        panel.get_by_label("Path").fill(path)
        panel.get_by_role("spinbutton", name="Requests").fill(str(count))
        panel.get_by_role("button", name="Send").click()

    panel.get_by_label("Path").fill("/imagine")
    panel.get_by_label("Prompts").fill("\n".join([*PROMPTS, "a ninth", "a tenth"]))
    panel.get_by_role("button", name="Send").click()
    expect(panel.locator("[data-requests=done]")).to_contain_text("10 of 10")
    widths = "images => Promise.all(images.map(i => i.decode().then(() => i.naturalWidth)))"
    assert panel.locator("figure img").evaluate_all(widths) == [256] * 10
    expect(panel.locator("figcaption").nth(4)).to_contain_text("<b>fog</b>")
    lab.run(1)
    lab.screenshot("requests-light", of=panel)

    send("/nothing", count=3)
    expect(panel.locator("[data-failed='3']")).to_be_visible()
    expect(panel).to_contain_text("HTTP 404")
    lab.set_theme("dark")
    lab.screenshot("requests-failed", of=panel)

    send("/echo", count=1_000_000)
    expect(panel.locator("figure").first).to_contain_text('"word":"first"')
    panel.get_by_role("button", name="Stop").click()
    expect(panel.locator("[data-requests=stopped]")).to_be_visible()
    expect(panel.locator("[data-failed='0']")).to_be_visible()
    lab.screenshot("requests-dark", of=panel)

    send("/echo", count=0)
    expect(panel.get_by_role("alert")).to_contain_text("count must be from 1")
    assert lab.console_errors == []


@pytest.mark.operator
def test_an_edit_of_the_applications_applies_in_place_and_a_failure_gives_its_reason(service):
    cluster, painter, echo = service.cluster.name, *APPLICATIONS
    invalid = {**echo, "deployments": [{"name": "Echo", "num_replicas": -3}]}
    service.apply(images().replace(applications=[painter, invalid]))

    def refusal():
        with pytest.raises(kn.WaitTimeout) as raised:
            service.wait(timeout=0, quiet=True)
        return "Serve did not take" in str(raised.value)

    eventually(refusal)

    broken = {"name": "broken", "import_path": "absent:app", "route_prefix": "/broken"}
    service.apply(images().replace(applications=[painter, echo, broken]))
    with pytest.raises(kn.Error, match=r"(?s)'broken'.*No module named 'absent'"):
        service.wait()
    eventually(lambda: service.status().state == "failed")
    assert "No module named 'absent'" in service.status().message

    reworded = {**echo, "deployments": [{"name": "Echo", "user_config": {"word": "second"}}]}
    service.apply(images().replace(applications=[painter, reworded]))
    service.wait()
    assert service.request("/echo").json()["word"] == "second"
    assert service.cluster.name == cluster


@pytest.mark.operator
def test_during_an_upgrade_the_cluster_that_serves_is_still_reported(service):
    spec, active = service.spec, service.cluster.name
    unplaceable = spec.cluster.replace_group("head", node_selector={"no": "where"})
    service.apply(service.diff(spec.replace(cluster=unplaceable)), check=False)
    eventually(lambda: service.status().pending_cluster)
    assert service.status().state == "upgrading"
    rows = service.applications().set_index("cluster").loc[active]
    assert list(rows.deployment_status) == ["HEALTHY", "HEALTHY"]
