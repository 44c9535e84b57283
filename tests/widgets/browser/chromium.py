"""Finds Chromium, for the tests, the benchmarks and the screenshots."""

import os
import shutil

# The headless shell is Chromium without its windows, and starts with less work.
_PROGRAMS = (
    *("chromium-headless-shell", "chromium", "chromium-browser"),
    *("google-chrome", "google-chrome-stable"),
)


def find_chromium() -> str:
    chosen = os.environ.get("KUBERAY_NB_CHROMIUM")
    for path in filter(None, map(shutil.which, [chosen] if chosen else _PROGRAMS)):
        return path
    raise FileNotFoundError(
        "Chromium was not found. Install it, or set KUBERAY_NB_CHROMIUM to its path."
    )
