"""Building a controller with real Go, from a small module behind a proxy of the test's own."""

import dataclasses
import functools
import shutil
import socket
import subprocess
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kuberay_nb._core.errors import Error, InvalidSpec, NotFound, Unreachable
from kuberay_nb._sandbox import lifecycle, programs, releases

TINY = releases.Release("Tiny", "1.0.0", "example.invalid/tiny", "cmd/tiny", "config")


@pytest.fixture(scope="module")
def go():
    return releases._find_go() if shutil.which("go") else pytest.skip("Go is not on PATH")


@pytest.fixture
def proxy(go, tmp_path, monkeypatch):
    """Serves TINY, and a version 1.1.0 of it for a Go of the future."""
    folder = tmp_path / "proxy" / TINY.module / "@v"
    folder.mkdir(parents=True)
    for version, needs in (("v1.0.0", "1.21"), ("v1.1.0", "1.999")):
        files = {
            "go.mod": f"module {TINY.module}\ngo {needs}\n",
            "cmd/tiny/main.go": 'package main\nfunc main() { println("built") }\n',
            "config/rbac/role.yaml": "kind: ClusterRole\n",
        }
        (folder / f"{version}.info").write_text(f'{{"Version": "{version}"}}')
        (folder / f"{version}.mod").write_text(files["go.mod"])
        with zipfile.ZipFile(folder / f"{version}.zip", "w") as archive:
            for name, text in files.items():
                archive.writestr(f"{TINY.module}@{version}/{name}", text)
    (folder / "list").write_text("v1.0.0\n")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "proxy")
    monkeypatch.setattr(releases, "_find_go", lambda: go)
    monkeypatch.setattr(programs, "cache_folder", lambda name: tmp_path / "cache" / name)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GOPROXY", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GOMODCACHE", str(tmp_path / "modules"))
        monkeypatch.setenv("GOFLAGS", "-modcacherw")
        monkeypatch.setenv("GOSUMDB", "off")
        monkeypatch.setenv("GOTOOLCHAIN", "local")
        yield
        server.shutdown()


@pytest.mark.slow
def test_what_is_built_once_needs_no_go_and_no_modules(proxy, tmp_path, monkeypatch):
    program = TINY.fetch()
    shutil.rmtree(tmp_path / "modules")
    monkeypatch.setattr(releases, "_find_go", pytest.fail)
    assert TINY.fetch() == program
    assert subprocess.run([program], capture_output=True, text=True).stderr == "built\n"
    assert (TINY.folder / "rbac" / "role.yaml").read_text() == "kind: ClusterRole\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "error", "words"),
    [("1.2.0", NotFound, "not serve Tiny 1.2.0"), ("1.1.0", Error, "needs Go 1.999 or later")],
)
def test_a_version_that_cannot_be_had_says_why(proxy, version, error, words):
    release = dataclasses.replace(TINY, version=version)
    with pytest.raises(error, match=words):
        release.fetch()
    assert [path.suffix for path in release.folder.parent.iterdir()] in ([], [".lock"])


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["off", "http://127.0.0.1:{port}"])
def test_no_proxy_is_named(proxy, monkeypatch, setting):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GOPROXY", setting.format(port=closed.getsockname()[1]))
        with pytest.raises(Unreachable, match="no Go module proxy"):
            TINY.fetch()


def test_an_old_go_is_passed_over_and_named_if_there_is_no_other(tmp_path, monkeypatch):
    def unreachable(packages, target):
        raise RuntimeError("no route")

    (tmp_path / "go").write_text("#!/bin/sh\necho go1.19.8\n")
    (tmp_path / "go").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "install", unreachable)
    with pytest.raises(Unreachable, match=r"needs Go 1\.26 or later: .* is go1\.19\.8, .*no route"):
        TINY.fetch()


def test_kueue_brings_a_real_operator():
    assert releases.chosen(None, False) == []
    assert list(map(str, releases.chosen(None, True))) == ["KubeRay 1.8.0", "Kueue 0.17.8"]
    assert list(map(str, releases.chosen("v1.5.1", False))) == ["KubeRay 1.5.1"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kuberay": "1.8"}, "all three numbers"),
        ({"kuberay": ""}, "not a version"),
        ({"kuberay": "../1.8.0"}, "not a version"),
        ({"kuberay": "1.3.2"}, "1.4.0 and later"),
        ({"kueue": True, "crds": "."}, "its own CRDs"),
    ],
)
def test_wrong_options_start_nothing(tmp_path, options, words):
    with pytest.raises(InvalidSpec, match=words):
        lifecycle.up(home=tmp_path / "home", **options)
    assert not (tmp_path / "home").exists()
