"""Someone with a new home and an activated environment, who has never seen the checkout."""

import contextlib
import json
import os
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.waiting import eventually
from tests.widgets.browser.server import Server

USER_IDS = (61001, 61002)
KEPT = ("SSL_CERT_DIR", "SSL_CERT_FILE", "HTTPS_PROXY", "https_proxy", "NO_GCE_CHECK")
LAB_FLAGS = (
    "--no-browser",
    "--expose-app-in-browser",
    "--ip=127.0.0.1",
    "--LabApp.news_url=",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
)


class UsersServer(Server):
    """Keeps the kernels that the user has."""

    @property
    def notebooks(self):
        return self.home / "empty folder/kuberay-nb-notebooks"

    def set_kernel_env(self, env):
        assert not env


@dataclass(frozen=True)
class User:
    prefix: Path
    home: Path
    uid: int | None = None

    @classmethod
    def other(cls, uid, installs):
        return cls(installs / "users", installs / f"home of {uid}", uid)

    def __post_init__(self):
        for folder in (self.home, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
            if self.uid:
                os.chown(folder, self.uid, self.uid)

    @property
    def folder(self):
        return self.home / "empty folder"

    def run(self, *command):
        with self._start(command, subprocess.PIPE) as process:
            try:
                output, _ = process.communicate()
            finally:
                process.terminate()
        assert process.returncode == 0, output
        return output

    @contextlib.contextmanager
    def serving(self, *command):
        """Runs a command that starts JupyterLab."""
        token, log = secrets.token_hex(16), self.home / "server.log"
        with log.open("w") as output:
            process = self._start([*command, *LAB_FLAGS], output, JUPYTER_TOKEN=token)

        def answering():
            if process.poll() is not None:
                raise RuntimeError(f"JupyterLab stopped:\n{log.read_text()}")
            with contextlib.suppress(OSError, ValueError):
                for record in self.home.glob(".local/share/jupyter/runtime/jpserver-*.json"):
                    server = UsersServer(json.loads(record.read_text())["url"], token, self.home)
                    server.call("GET", "api/status")
                    return server
            return None

        with process:
            try:
                yield eventually(answering)
            finally:
                process.terminate()

    def _start(self, command, output, **extra):
        env = {name: os.environ[name] for name in KEPT if name in os.environ}
        env |= {"HOME": str(self.home), "PATH": f"{self.prefix}/bin:{os.defpath}", **extra}
        account = {"user": self.uid, "group": self.uid, "extra_groups": []} if self.uid else {}
        if self.uid:
            env["USER"] = f"student{self.uid}"
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            **account,
        )
