"""One real service for every test in this folder. Leave it running."""

import pytest

import kuberay_nb as kn
from tests.api.serving.designs import images
from tests.widgets.browser.conftest import chromium_path, lab, lab_server, page, screenshots

__all__ = ["chromium_path", "lab", "lab_server", "page", "screenshots"]


@pytest.fixture(scope="package")
def service(sandbox):
    with kn.connect(sandbox=True) as k8s:
        service = k8s.launch(images())
        try:
            service.wait(timeout=300)
            yield service
        finally:
            service.delete()
