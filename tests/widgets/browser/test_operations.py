"""Everyday operations by clicks. No Ray starts here."""

import re

import pytest
from playwright.sync_api import expect

import kuberay_nb as kn
from kuberay_nb._kube.kubeconfig import Kubeconfig
from kuberay_nb._sandbox.home import Home
from tests.monitor.faults.proxy import DROP, Proxy
from tests.support.parked import NOWHERE, SECRET, launched, names

pytestmark = pytest.mark.browser


@pytest.fixture
def proxy(sandbox, sandbox_home):
    server = Kubeconfig([sandbox]).context(None).cluster["server"]
    with Proxy(server, Home(sandbox_home).control_plane) as proxy:
        yield proxy


def test_outage_scale_edit_remove_suspend_and_delete(k8s, sandbox, proxy, tmp_path, lab):
    cluster, user = launched(k8s), Kubeconfig([sandbox]).context(None).user
    config = proxy.write_kubeconfig(tmp_path / "config", user, namespace=k8s.namespace)
    source = (
        "import kuberay_nb as kn, kuberay_widgets as kw\n"
        f"k8s = kn.connect(kubeconfig={str(config)!r})\n"
        "kw.Dashboard(k8s.cluster('demo'))"
    )
    lab.open([source, "kw.Dashboard(k8s.cluster('wide'))"])
    lab.resize()
    lab.run(0)
    dashboard = lab.output(0)
    question, pods = dashboard.locator("[data-question]"), dashboard.locator("[data-pod]")

    def click(*labels):
        for label in labels:
            dashboard.get_by_role("button", name=label, exact=True).click()

    def edit(variable):
        click("Edit spec…")
        text, before = dashboard.get_by_label("Spec"), "- name: HF_TOKEN"
        assert SECRET not in text.input_value()
        added = f"- {{name: {variable}, value: b}}\n          {before}"
        text.fill(text.input_value().replace(before, added))
        click("Review…")
        return names(cluster, "cpu")

    def are_replaced(old):
        expect(dashboard.locator(f"[data-pod='{old[0]}'], [data-pod='{old[1]}']")).to_have_count(0)
        expect(pods).to_have_count(5)
        expect(dashboard.locator("[data-outdated]")).to_have_count(0)

    expect(pods).to_have_count(7)
    proxy.rule = lambda request: DROP
    proxy.drop()
    expect(dashboard.locator("[data-phase]")).to_contain_text("No contact")
    expect(dashboard.locator(".krn-notice:visible")).to_have_count(1)
    click("Scale…")
    expect(dashboard.get_by_role("alert")).to_be_visible()
    proxy.heal()
    expect(dashboard.locator("[data-phase]")).not_to_contain_text("No contact")
    expect(dashboard.get_by_role("alert")).to_have_count(0)

    click("Scale…")
    dashboard.get_by_label("Replicas").fill("1000000")
    click("Review…")
    expect(question).to_contain_text("It does not fit.")
    dashboard.get_by_label("Replicas").fill("1")
    click("Review…")
    expect(question).to_contain_text(re.compile(rf"{k8s.namespace}.*\$\d.* less"))
    apply = dashboard.get_by_role("button", name="Apply")
    assert lab.out_of_view(dashboard, apply) == []
    lab.screenshot("operations-scale")
    click("Apply")
    expect(pods).to_have_count(5)

    lab.set_theme("dark")
    old = edit("LATER")
    click("Apply")
    accepted = dashboard.get_by_text(": accepted.")
    expect(accepted).to_be_visible()
    expect(dashboard.locator("[data-outdated]")).to_contain_text("2 outdated Pods")
    expect(accepted).to_have_count(0)
    assert names(cluster, "cpu") == old
    click("Restart outdated Pods…", "Restart")
    are_replaced(old)

    old = edit("NOW")
    dashboard.get_by_label("Restart 2 Pods now").check()
    assert lab.out_of_view(dashboard, apply) == []
    lab.screenshot("operations-edit-dark")
    click("Apply")
    are_replaced(old)

    lab.set_theme("light")
    dashboard.locator(f"[data-pod] span[data-inspect='{names(cluster, 'tpu')[0]}']").first.click()
    click("Remove…")
    expect(question).to_contain_text("A host takes its whole slice")
    lab.screenshot("operations-remove")
    click("Remove")
    expect(pods).to_have_count(3)

    click("Suspend…", "Suspend demo")
    expect(pods).to_have_count(0)
    expect(dashboard.get_by_text("It is suspended").first).to_be_visible()
    expect(dashboard).not_to_contain_text(re.compile(r"no Pod yet|spec\.suspend|In Python"))
    lab.screenshot("operations-suspended", of=dashboard)
    click("Resume…", "Resume demo")
    expect(pods).to_have_count(3)
    click("Delete…", "Delete demo")
    expect(dashboard).to_contain_text("Deleted demo")
    assert k8s.clusters().empty

    wide = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "8x8"))
    wide = k8s.launch(kn.ClusterSpec("wide", head=kn.Head(node_selector=NOWHERE), workers=[wide]))
    lab.run(1)
    dashboard = lab.output(1)
    findings = dashboard.locator(".krn-panel-findings")
    expect(findings).to_contain_text("1 of 2")
    if "v6e" not in findings.inner_text():
        findings.get_by_role("button", name="Next").click()
    expect(findings).to_contain_text("Error There are no v6e 8x8 nodes here")
    click("Suspend…")
    expect(dashboard.locator("[data-question]")).to_be_visible()
    wide.delete()
    expect(dashboard).to_contain_text("The question no longer applies")
    expect(dashboard.get_by_role("button", name="Suspend wide")).to_have_count(0)
    assert lab.console_errors == []
