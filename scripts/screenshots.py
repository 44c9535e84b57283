"""Remakes docs/images from real JupyterLab and a sandbox of its own: `make screenshots`."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from kuberay_nb._sandbox import lifecycle
from tests.support.waiting import eventually
from tests.widgets.browser.chromium import find_chromium
from tests.widgets.browser.lab import Lab
from tests.widgets.browser.server import running_server

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
TIMEOUT_MS = 180_000
SPILLED = "data-total-spilled-bytes"
CELLS = [
    """
import kuberay_nb as kn, kuberay_widgets as kw
k8s = kn.connect(sandbox=True)
tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), spill=kn.SpillVolume("200Gi"))
spec = kn.ClusterSpec("demo", workers=[tpu])
""",
    "kw.SliceDesigner('v5p 4x4x4', k8s=k8s)",
    "kw.Studio(k8s, value=spec)",
    "cluster = k8s.launch(spec); cluster.wait(quiet=True)",
    "kw.Dashboard(cluster)",
    "cluster.submit('python hold_and_spill.py --step-seconds 1.5', working_dir='jobs');",
]


def slice_designer(lab):
    lab.run("kw.SliceDesigner")
    designer = lab.output("kw.SliceDesigner")
    expect(designer.get_by_role("application")).to_be_visible()
    expect(designer).to_contain_text("has nodes")
    return designer


def studio(lab):
    lab.run("kw.Studio")
    shown = lab.output("kw.Studio")
    expect(shown.locator(".krn-studio-verdict").first).to_contain_text("Fits")
    expect(shown.locator("[data-chip]").first).to_be_visible()
    return shown


def dashboard(lab):
    lab.run("k8s.launch", "kw.Dashboard", "cluster.submit")
    shown = lab.output("kw.Dashboard")
    expect(shown.locator("[data-chip][data-busy=true]")).to_have_count(16)
    eventually(lambda: int(shown.locator(f"[{SPILLED}]").get_attribute(SPILLED)) > 2**30)
    return shown


def take_all(lab):
    lab.run(0)
    for scene in (slice_designer, studio, dashboard):
        name = scene.__name__.replace("_", "-")
        card = scene(lab).locator(".krn-card").first
        lab.page.mouse.move(0, 0)
        print(f"Wrote {lab.screenshot(name, of=card)}", flush=True)


def main(scratch):
    chromium = find_chromium()
    home = scratch / "sandbox"
    try:
        with running_server(scratch) as server, sync_playwright() as playwright:
            shutil.copytree(ROOT / "notebooks" / "jobs", server.notebooks / "jobs")
            browser = playwright.chromium.launch(executable_path=chromium)
            page = browser.new_page(viewport={"width": 1120, "height": 1200})
            page.set_default_timeout(TIMEOUT_MS)
            expect.set_options(timeout=TIMEOUT_MS)
            lab = Lab(server, page, IMAGES)
            lab.open(CELLS, env={"KUBERAY_NB_HOME": home, "KUBECONFIG": scratch / "none"})
            take_all(lab)
    finally:
        lifecycle.down(home=home)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
