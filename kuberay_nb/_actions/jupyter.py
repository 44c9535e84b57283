"""Find the Jupyter server that started this kernel, and its proxy path to a local port."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from jupyter_core.paths import jupyter_runtime_dir

_ASK_SECONDS = 3


@dataclass(frozen=True)
class JupyterServer:
    """A running Jupyter server: its process and its address."""

    process: psutil.Process
    url: str
    base_url: str


def proxy_to(port: int) -> str | None:
    """The path at which Jupyter's proxy leads to a local port, unless there is sure to be none."""
    server, at_root = find_server(), "/" if "JPY_SESSION_NAME" in os.environ else None
    base = server.base_url if server else os.environ.get("JUPYTERHUB_SERVICE_PREFIX", at_root)
    if base is None:
        return None
    path = f"{base.rstrip('/')}/proxy/{port}/"
    return None if server and ask(server.url, path)[0] == 404 else path


def find_server() -> JupyterServer | None:
    """The Jupyter server among this process's ancestors."""
    for parent in psutil.Process().parents():
        with contextlib.suppress(OSError, ValueError, KeyError):
            file = Path(jupyter_runtime_dir(), f"jpserver-{parent.pid}.json")
            record = json.loads(file.read_bytes())
            return JupyterServer(parent, record["url"], record["base_url"])
    return None


def ask(address: str, path: str) -> tuple[int | None, bytes]:
    """GET a path with no credential, and return the status and body. None if nothing answers."""
    url = urlsplit(address)
    if url.scheme != "http":
        return None, b""
    connection = http.client.HTTPConnection(url.netloc, timeout=_ASK_SECONDS)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read()
    return None, b""
