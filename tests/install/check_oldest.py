"""The quickstart as on an older Workbench image. See `make test-oldest`."""

import pytest
from playwright.sync_api import expect

from kuberay_nb._cli.lab import copy_notebooks
from tests.widgets.browser.lab import Lab


@pytest.fixture
def old_lab(user_of, page, screenshots):
    kernel, newer = user_of("kernel"), user_of("wheel")
    versions = "import sys, ipywidgets; print(sys.version_info[:2], ipywidgets.__version__)"
    assert "(3, 10) 7.7.0" in kernel.run("python", "-c", versions)
    kernel.run("python", "-m", "ipykernel", "install", "--user")
    notebooks = kernel.folder / "kuberay-nb-notebooks"
    copy_notebooks(notebooks)
    # Or the server would prefer the kernel in its own environment.
    command = ("env", "JUPYTER_PREFER_ENV_PATH=0", "jupyter-lab", notebooks, "--allow-root")
    newer.run("kuberay-nb", "sandbox", "up")
    try:
        with user_of("server").serving(*command) as server:
            lab = Lab(server, page, screenshots)
            lab.open(notebooks / "01-quickstart.ipynb")
            yield lab
            lab.screenshot("oldest")
    finally:
        newer.run("kuberay-nb", "sandbox", "down")


def test_the_quickstart(old_lab):
    lab = old_lab
    lab.run("import kuberay_nb", "kw.SliceDesigner(")
    designer = lab.output("kw.SliceDesigner(")
    for name, chips in (("Grow y", 32), ("Shrink y", 16)):
        designer.get_by_role("button", name=name).click()
        expect(designer.locator("[data-chip]")).to_have_count(chips)

    lab.run_all()
    dashboard = lab.output("kw.Dashboard(")
    expect(dashboard.locator("[data-phase]")).to_have_attribute("data-phase", "deleted")
    expect(dashboard).to_contain_text("mean of a Pod’s chips (simulated)")
    dashboard.locator(".lm-TabBar-tab", has_text="Charts").first.click()
    dashboard.locator(".krn-plot").first.hover()
    expect(dashboard.locator(".krn-readout")).to_contain_text("head-")
    lab.screenshot("oldest-dashboard", of=dashboard)
    notebook = lab.page.locator(".jp-Notebook")
    expect(notebook.get_by_role("alert")).to_have_count(0)
    for broken in ("Error displaying widget", "javascript error", "Loading widget", "Traceback"):
        expect(notebook.locator(".jp-OutputArea", has_text=broken)).to_have_count(0)
