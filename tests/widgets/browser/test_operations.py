"""Everyday operations by clicks. No Ray starts here."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.parked import SECRET, launched, names

pytestmark = pytest.mark.browser


def test_scale_edit_remove_suspend_and_delete(k8s, sandbox_home, lab):
    cluster = launched(k8s)
    source = (
        "import kuberay_nb as kn, kuberay_widgets as kw\n"
        f"kw.Dashboard(kn.connect(sandbox=True, namespace={k8s.namespace!r}).cluster('demo'))"
    )
    lab.open([source], env={"KUBERAY_NB_HOME": sandbox_home})
    lab.resize()
    lab.run(0)
    dashboard = lab.output(0)
    question, pods = dashboard.locator("[data-question]"), dashboard.locator("[data-pod]")

    def click(*labels):
        for label in labels:
            dashboard.get_by_role("button", name=label, exact=True).click()

    click("Scale…")
    dashboard.get_by_label("Replicas").fill("1")
    click("Review…")
    expect(question).to_contain_text(re.compile(rf"sandbox.*{k8s.namespace}.*\$\d.* less"))
    apply = dashboard.get_by_role("button", name="Apply")
    assert lab.out_of_view(dashboard, apply) == []
    lab.screenshot("operations-scale")
    click("Apply")
    expect(pods).to_have_count(5)

    old = names(cluster, "cpu")
    lab.set_theme("dark")
    click("Edit spec…")
    text = dashboard.get_by_label("Spec")
    assert SECRET not in text.input_value()
    text.fill(
        text.input_value().replace(
            "- name: HF_TOKEN", "- {name: RUN, value: b}\n          - name: HF_TOKEN"
        )
    )
    click("Review…")
    dashboard.get_by_label("Restart 2 Pods now").check()
    assert lab.out_of_view(dashboard, apply) == []
    lab.screenshot("operations-edit-dark")
    click("Apply")
    expect(dashboard.locator(f"[data-pod='{old[0]}'], [data-pod='{old[1]}']")).to_have_count(0)
    expect(pods).to_have_count(5)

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
    lab.screenshot("operations-suspended", of=dashboard)
    click("Resume…", "Resume demo")
    expect(pods).to_have_count(3)
    click("Delete…", "Delete demo")
    expect(dashboard).to_contain_text("Deleted demo")
    assert k8s.clusters().empty
    assert lab.console_errors == []
