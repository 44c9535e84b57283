"""A GKE control plane's door: a real API server behind a proxy that takes Google's tokens."""

import base64
import re
from types import SimpleNamespace

import yaml

from kuberay_nb._sandbox.home import Home
from tests.monitor.faults.proxy import Proxy

_BEARER = re.compile(rb"(?i)(?<=authorization: Bearer )\S+")


class GkeFront(Proxy):
    """A live token becomes the sandbox user's. The API server itself refuses any other."""

    def __init__(self, google, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        folder = Home(kubeconfig.parent).control_plane
        super().__init__(config["clusters"][0]["cluster"]["server"], folder)
        self.accepted, self.refused = [], []
        self.authority = folder / "ca.crt"
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.fields = {
            "endpoint": self.address,
            "masterAuth": {"clusterCaCertificate": base64.b64encode(self._authority).decode()},
        }
        self._google, self._token = google, config["users"][0]["user"]["token"].encode()
        self.__enter__()

    def close(self):
        self.__exit__()

    async def _relay(self, reader, writer):
        async def read(size):
            return _BEARER.sub(self._exchange, await reader.read(size), count=1)

        await super()._relay(SimpleNamespace(read=read), writer)

    def _exchange(self, match):
        token = match[0].decode()
        is_live = self._google.accepts(token)
        (self.accepted if is_live else self.refused).append(token)
        return self._token if is_live else match[0]
