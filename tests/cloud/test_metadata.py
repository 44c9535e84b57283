"""A metadata server is asked only on an explicit call. The one here is the test's own."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.cloud.google_server import ACCOUNT, PROJECT
from tests.support.no_metadata import guarded

SCRIPT = """
import importlib, pkgutil, sys, threading

sockets = []
def note(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        sockets.append(host)
        if host != "127.0.0.1":
            raise OSError(f"{host} is not loopback")
sys.addaudithook(note)

import kuberay_nb as kn, kuberay_widgets as kw
from kuberay_nb import cloud
from tests.widgets.studio_driver import press
for module in pkgutil.iter_modules(cloud.__path__, "kuberay_nb.cloud."):
    importlib.import_module(module.name)
kn.CloudMonitoring(project="p", gke_cluster="c")
press(kw.Studio(), "Connect")
for thread in threading.enumerate():
    if "GKE" in thread.name:
        thread.join()
assert not sockets, sockets
loaded = [name for name in sys.modules if name.startswith(("google.api_core", "google.cloud."))]
assert not loaded, loaded

print(*cloud.clusters()["gke"])
assert set(sockets) == {"127.0.0.1"}, sockets
"""


@pytest.fixture
def metadata(google):
    """The address of a VM's metadata server, as in Workbench."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            google.tokens["of-the-vm"] = time.time() + 3600
            replies = {
                "token": {"access_token": "of-the-vm", "expires_in": 3600},
                "": {"email": ACCOUNT, "scopes": []},
                "project-id": PROJECT,
                "universe-domain": "googleapis.com",
            }
            reply = replies.get(self.path.partition("?")[0].rpartition("/")[2], "")
            is_text = isinstance(reply, str)
            self.send_response(200)
            self.send_header("Metadata-Flavor", "Google")
            self.send_header("Content-Type", "application/text" if is_text else "application/json")
            self.end_headers()
            self.wfile.write((reply if is_text else json.dumps(reply)).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_nothing_is_contacted_until_a_call_needs_the_vms_credentials(google, metadata, tmp_path):
    reply = {"clusters": [{"name": "tpus", "location": "us-east5"}]}
    google.route("GET", "/v1/projects/{project}/locations/-/clusters", lambda call, project: reply)
    dropped = ("GOOGLE_APPLICATION_CREDENTIALS", "NO_GCE_CHECK")
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    env.update(GCE_METADATA_HOST=metadata, GCE_METADATA_IP=metadata, CLOUDSDK_CONFIG=str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, f"{PROJECT}/us-east5/tpus"), done.stderr


def test_the_suites_guard_notes_and_stops_a_metadata_address():
    resolved, attempts = [], []
    resolve = guarded(resolved.append, attempts)
    resolve("localhost")
    for host in ("169.254.169.254", "metadata.google.internal"):
        with pytest.raises(socket.gaierror):
            resolve(host)
    assert (resolved, len(attempts)) == (["localhost"], 2)
    assert socket.getaddrinfo.__code__ is resolve.__code__
