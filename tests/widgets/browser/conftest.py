"""Real JupyterLab in real Chromium.

KUBERAY_NB_CHROMIUM names the browser where it is not on PATH, and KUBERAY_NB_SCREENSHOTS a folder
in which to keep screenshots.
"""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.widgets.browser.chromium import find_chromium
from tests.widgets.browser.lab import Lab
from tests.widgets.browser.server import running_server

PATIENCE_MS = 90_000
# anywidget gives a widget two seconds to load, which a busy machine misses. Here it always does.
_SLOW_TO_LOAD = """
const timeout = AbortSignal.timeout.bind(AbortSignal);
AbortSignal.timeout = (ms) => timeout(ms === 2000 ? 0 : ms);
"""


@pytest.fixture(scope="session")
def chromium_path():
    try:
        return find_chromium()
    except FileNotFoundError as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def page(chromium_path):
    # Per test, because Playwright occupies this thread's event loop for as long as it runs.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path)
        page = browser.new_page(viewport={"width": 1000, "height": 2400})
        page.add_init_script(_SLOW_TO_LOAD)
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page
        browser.close()


@pytest.fixture(scope="session")
def lab_server(chromium_path, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def screenshots(tmp_path):
    return Path(os.environ.get("KUBERAY_NB_SCREENSHOTS", tmp_path))


@pytest.fixture
def lab(lab_server, page, screenshots):
    yield Lab(lab_server, page, screenshots)
    page.close()
    lab_server.reset()


@pytest.fixture(scope="session")
def server_without_anywidget(chromium_path, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("lab"), only_ipywidgets=True) as server:
        yield server


@pytest.fixture
def lab_without_anywidget(server_without_anywidget, page, screenshots):
    """The kernel has every package, but the server only ipywidgets' extension."""
    yield Lab(server_without_anywidget, page, screenshots)
    page.close()
    server_without_anywidget.reset()
