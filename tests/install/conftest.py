"""The files here are named check_*, so only the make targets that build for them run them."""

import os
from pathlib import Path

import pytest

from kuberay_nb._sandbox.programs import cache_folder
from tests.install.user import User
from tests.widgets.browser.conftest import chromium_path, page, screenshots

__all__ = ["chromium_path", "page", "screenshots"]


@pytest.fixture
def installs():
    return Path(os.environ["KUBERAY_NB_INSTALLS"])


@pytest.fixture
def user_of(installs, tmp_path):
    """One person in any environment. The sandbox's programs are fetched, or come with conda."""

    def user_of(environment):
        user = User(installs / environment, tmp_path / "my home")
        cache = user.home / ".cache/kuberay-nb"
        if environment != "conda" and not cache.exists():
            cache.parent.mkdir(exist_ok=True)
            cache.symlink_to(cache_folder("any").parent)
        return user

    return user_of
