"""`demo` and `lab` from each kind of install. See `make test-install`."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.install.build import PROJECT
from tests.install.user import USER_IDS, User
from tests.widgets.browser.lab import Lab

LAB = ("kuberay-nb", "lab", "--")
INSTALLED_AS = {
    "kuberay_nb": "kuberay_nb",
    "widgets/kuberay_widgets": "kuberay_widgets",
    "notebooks": "kuberay_nb/notebooks",
}
each_way = pytest.mark.parametrize("way", ["wheel", "sdist", "git", "conda"])


def committed(folder):
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD"]
    names = subprocess.check_output(command, cwd=PROJECT / folder, text=True).splitlines()
    assert names
    return names


def absent(names, folder):
    return [name for name in names if not (folder / name).is_file()]


def run_demo(user):
    output = user.run("kuberay-nb", "demo", "--tpu", "v5e-2x2")
    assert "Spilled" in output and "4 chips were busy" in output, output
    assert (user.folder / "kuberay-nb-demo.html").read_text().count('data-busy="true"') == 4
    assert not (user.home / ".local/state/kuberay-nb/kubeconfig").exists()


@each_way
def test_every_file_is_installed(way, user_of):
    user = user_of(way)
    package = user.run("python", "-c", "import kuberay_nb; print(kuberay_nb.__path__[0])")
    packages = Path(package.strip()).parent
    assert packages.is_relative_to(user.prefix)
    for source, target in INSTALLED_AS.items():
        assert absent(committed(source), packages / target) == []


@each_way
def test_demo(way, user_of):
    run_demo(user_of(way))


@each_way
def test_lab(way, user_of, page, screenshots):
    with user_of(way).serving(*LAB) as server:
        assert absent(committed("notebooks"), server.notebooks) == []
        page.goto(f"{server.url}?token={server.token}")
        expect(page.locator(".jp-mod-current", has_text="01-quickstart.ipynb")).to_be_visible()
        lab = Lab(server, page, screenshots)
        lab.open(["import kuberay_nb as kn, kuberay_widgets as kw\nkw.SliceDesigner('v6e-4x4')"])
        lab.run(0)
        lab.output(0).get_by_role("button", name="Grow y").click()
        expect(lab.output(0).locator("[data-chip]")).to_have_count(32)


def test_two_users_at_once(installs):
    first, second = users = [User.other(uid, installs) for uid in USER_IDS]
    with first.serving(*LAB) as one, second.serving(*LAB) as other:
        assert one.url != other.url
        for user, server in zip(users, (one, other), strict=True):
            assert server.call("GET", "api/contents/01-quickstart.ipynb")["writable"]
            assert server.notebooks.stat().st_uid == user.uid
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(run_demo, users))
