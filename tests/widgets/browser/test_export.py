"""A notebook exported with nbconvert, seen with no kernel and no scripts."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SETUP = """import kuberay_nb as kn, kuberay_widgets as kw
from tests.views.states import FedCluster, running"""
WIDGETS = {
    "kw.SliceDesigner()": "v6e 4x4",
    "kw.ModelFitter()": "llama-3-70b",
    "kw.SpillPlanner()": "Spill volume",
    "kw.Studio()": "1 v6e 4x4 slice on 4 Pods",
    "kw.CapacityView(inventory=kn.Inventory({'train': {'tpu': 'v6e 4x4'}}))": "16 chips",
    "kw.Dashboard(FedCluster(running()))": "Pods ready",
}


def test_each_widget_leaves_a_picture_or_a_table(page, screenshots, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, [SETUP, *WIDGETS])])
    NotebookClient(notebook).execute(cwd=str(Path(__file__).parents[3]))
    with_state, _ = HTMLExporter().from_notebook_node(notebook)
    # As in JupyterLab, which saves no widget state unless it is told to.
    del notebook.metadata["widgets"]
    exported, _ = HTMLExporter().from_notebook_node(notebook)

    page.route("**/*", lambda route: route.abort())
    page.set_viewport_size({"width": 900, "height": 900})
    page.set_content(exported)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs).to_have_count(len(WIDGETS))
    for output, words in zip(outputs.all(), WIDGETS.values(), strict=True):
        expect(output).to_contain_text(words)
        expect(output.locator("svg.krn-picture, table, [role=img]").first).to_be_visible()
    page.screenshot(path=screenshots / "exported.png", full_page=True)

    # With the state, the page's scripts draw each widget in its output.
    page.set_content(with_state)
    expect(page.locator(".jp-OutputArea-child:visible > .jupyter-widgets")).to_have_count(
        len(WIDGETS)
    )
    expect(page.locator(".krn-lost:visible")).to_have_count(0)
