"""The sandbox's etcd and API server alone, so that nothing reacts to what a benchmark creates."""

import contextlib
import tempfile
import time

import ephemeral_port_reserve

from kuberay_nb._core.errors import Error
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._sandbox.control_plane import ControlPlane
from kuberay_nb._sandbox.credentials import USER, Credentials
from kuberay_nb._sandbox.home import Home


@contextlib.contextmanager
def api_server():
    """Yields a client. Pods can be created in the namespace `default`."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as lock:
        home = Home.find(folder)
        home.claim()
        home.renew()
        port = ephemeral_port_reserve.reserve()
        credentials = Credentials(home.control_plane)
        plane = ControlPlane(home, credentials, port=port, lock_fd=lock.fileno())
        try:
            plane.start_etcd()
            plane.start_api_server()
            credentials.write_kubeconfig(home.kubeconfig, server=plane.server, user=USER)
            with contextlib.closing(Client(find_target(kubeconfig=home.kubeconfig))) as client:
                _add_default_account(client, plane)
                yield client
        finally:
            plane.stop()


def _add_default_account(client, plane):
    while True:
        plane.check()
        with contextlib.suppress(Error):
            path = "/api/v1/namespaces/default/serviceaccounts"
            return client.create(path, {"metadata": {"name": "default"}})
        time.sleep(0.2)
