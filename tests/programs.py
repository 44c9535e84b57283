"""Real programs for the tests. Running this module fetches them from conda-forge, once."""

import os
import shutil

import pytest
from filelock import FileLock

from kuberay_nb._sandbox import programs

PACKAGES = {"prometheus": "prometheus", "helm": "kubernetes-helm"}


def find(name):
    return shutil.which(name, path=programs.cache_folder(name) / "bin") or shutil.which(name)


def require(name):
    """The program's path. Without it the test skips, or fails in CI."""
    if not (program := find(name)):
        reason = f"No {name} here. Run: python -m tests.programs"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return program


if __name__ == "__main__":
    for name, package in PACKAGES.items():
        folder = programs.cache_folder(name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not find(name):
                programs.install([package], folder)
