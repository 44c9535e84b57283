"""How smoothly the slice designer turns 6,144 chips, in JupyterLab and headless Chromium.

Run from the repository's root: python -m benchmarks.slice_turning
"""

import os
import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.widgets.browser.chromium import find_chromium
from tests.widgets.browser.lab import Lab
from tests.widgets.browser.server import running_server

FRAMES = 300
CELL = "import kuberay_widgets as kw; kw.SliceDesigner('v5p 16x16x24')"
# The gap between animation frames includes the browser's own rasterising and compositing.
FRAME_GAPS = """async (stage, [frames, turning]) => {
  const gaps = [];
  let last = await new Promise(requestAnimationFrame);
  while (gaps.length < frames) {
    if (turning) stage.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft" }));
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


def main() -> None:
    chromium = find_chromium()
    with (
        tempfile.TemporaryDirectory() as home,
        running_server(Path(home)) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=chromium)
        lab = Lab(server, browser.new_page(viewport={"width": 900, "height": 1000}), Path(home))
        lab.open([CELL])
        lab.run(0)
        stage = lab.output(0).locator("[data-view]")
        print(f"Chromium {browser.version}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        for name, turning in (("at rest", False), ("turning", True)):
            gaps = stage.evaluate(FRAME_GAPS, [FRAMES, turning])
            median, slow = statistics.median(gaps), statistics.quantiles(gaps, n=20)[-1]
            print(f"{name}: median {median:.1f} ms a frame, 95th percentile {slow:.1f} ms")


if __name__ == "__main__":
    main()
