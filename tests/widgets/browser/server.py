"""A private JupyterLab server on loopback."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import ephemeral_port_reserve
from jupyter_core.paths import jupyter_path

from tests.support.waiting import eventually

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    # Windowing takes cells out of the page once they scroll away, and locators then miss them.
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    home: Path

    @property
    def notebooks(self):
        return self.home / "notebooks"

    def call(self, method, path):
        request = urllib.request.Request(
            self.url + path, method=method, headers={"Authorization": f"token {self.token}"}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def set_kernel_env(self, env):
        """Kernels started from now on run this Python, with `env` added."""
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": "Python 3", "language": "python", "env": env}
        _write_json(self.home / "data/kernels/python3/kernel.json", spec)

    def reset(self):
        """Leaves no kernel and no chosen theme for the next test."""
        shutil.rmtree(self.home / "settings")
        _write_settings(self.home)
        for session in self.call("GET", "api/sessions"):
            self.call("DELETE", f"api/sessions/{session['id']}")


@contextlib.contextmanager
def running_server(home, *, only_ipywidgets=False):
    """`only_ipywidgets` leaves out every other Lab extension, as on Vertex AI Workbench."""
    token = secrets.token_hex(16)
    (home / "notebooks").mkdir()
    _write_settings(home)
    _write_json(home / "config/jupyter_lab_config.json", _config(home, token, only_ipywidgets))
    env = {
        **os.environ,
        "IPYTHONDIR": str(home / "ipython"),
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_PATH": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
    }
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def answering():
        if process.poll() is not None:
            raise RuntimeError(f"JupyterLab stopped:\n{log.read_text()}")
        with contextlib.suppress(OSError, ValueError):
            for record in (home / "runtime").glob("jpserver-*.json"):
                server = Server(json.loads(record.read_text())["url"], token, home)
                server.call("GET", "api/status")
                return server
        return None

    try:
        yield eventually(answering)
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _config(home, token, only_ipywidgets):
    lab = {
        "open_browser": False,
        "expose_app_in_browser": True,
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    }
    if not version("jupyterlab").startswith("3."):
        lab["extension_manager"] = "readonly"
    if only_ipywidgets:
        installed = map(Path, jupyter_path("labextensions", "@jupyter-widgets"))
        shutil.copytree(next(filter(Path.exists, installed)), home / "extensions/@jupyter-widgets")
        lab["labextensions_path"] = [str(home / "extensions")]
    port = ephemeral_port_reserve.reserve()
    return {
        "LabApp": lab,
        "IdentityProvider": {"token": token},
        "LanguageServerManager": {"autodetect": False},
        "ServerApp": {
            "ip": "127.0.0.1",
            "port": port,
            "allow_root": True,
            "open_browser": False,
            "root_dir": str(home / "notebooks"),
        },
    }


def _write_settings(home):
    for plugin, values in SETTINGS.items():
        _write_json(home / f"settings/@jupyterlab/{plugin}.jupyterlab-settings", values)


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
