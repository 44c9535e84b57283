"""A fleet's dashboard, open in JupyterLab and headless Chromium, with its telemetry flowing."""

import contextlib
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from benchmarks.dashboard import replayed_ray
from benchmarks.dashboard.fleets import NAME
from tests.widgets.browser.chromium import find_chromium
from tests.widgets.browser.lab import Lab
from tests.widgets.browser.server import running_server

_SHOW = """
import kuberay_nb as kn, kuberay_widgets as kw
from benchmarks.dashboard.replayed_ray import Redirect
k8s = kn.connect(kubeconfig={fleet.kubeconfig!r}, namespace={fleet.namespace!r})
cluster = k8s.cluster({name!r})
ray = Redirect(cluster, {url!r})
kw.Dashboard(cluster)
"""


@contextlib.contextmanager
def open_dashboard(bench, fleet, *, cells=(), prepare=lambda page: None):
    """Yields the `Lab` after its first readings. `cells` follow, from index 2, and have not run."""
    chromium = find_chromium()
    home = Path(tempfile.mkdtemp(dir=bench.folder))
    with (
        replayed_ray.serving(bench, fleet) as url,
        running_server(home) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1000, "height": 1900})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        prepare(page)
        lab = Lab(server, page, home)
        show = _SHOW.format(fleet=fleet, name=NAME, url=url)
        lab.open([show, "ray.wait(2)", *cells], env={"PYTHONPATH": Path(__file__).parents[2]})
        lab.run(0, 1)
        lab.cell(0).evaluate("cell => cell.scrollIntoView()")
        ready = page.locator(f'[data-ready-pods="{len(fleet.pods)}"]').first
        expect(ready).to_be_in_viewport()
        yield lab
        browser.close()
