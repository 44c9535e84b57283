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
    # As in JupyterLab, which saves no widget state unless it is told to.
    client = NotebookClient(notebook, store_widget_state=False)
    client.execute(cwd=str(Path(__file__).parents[3]))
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
