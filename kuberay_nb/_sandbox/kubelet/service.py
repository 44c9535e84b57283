"""The node side of the sandbox, as one task of its supervisor."""

from __future__ import annotations

import contextlib
import ipaddress
import ssl
from pathlib import Path

from aiohttp import web

from kuberay_nb._sandbox.api import Api, first_of
from kuberay_nb._sandbox.kubelet import streams
from kuberay_nb._sandbox.kubelet.containers import HOST_IP
from kuberay_nb._sandbox.kubelet.device_plugin import DevicePlugin, keep_plugin_pods
from kuberay_nb._sandbox.kubelet.kubelet import Kubelet
from kuberay_nb._sandbox.kubelet.pod import Host
from kuberay_nb._sandbox.kubelet.ray_nodes import RayNodes
from kuberay_nb._sandbox.kubelet.volumes import Attacher, Provisioner
from kuberay_nb._sandbox.network import Network

# Only for show: nothing listens on a Pod's address.
_POD_ADDRESSES = ipaddress.ip_network("127.64.0.0/10")


async def serve_nodes(
    api: Api, network: Network, *, folder: Path, port: int, tls: ssl.SSLContext
) -> None:
    """Be the kubelet of every Node whose endpoint is `port`. Cancelling ends every Ray."""
    plugin, volumes = DevicePlugin(), folder / "volumes"
    addresses = map(str, _POD_ADDRESSES.hosts())
    host = Host(api, Attacher(api, volumes), RayNodes(plugin, network), folder / "pods", addresses)
    kubelet = Kubelet(host, port=port)
    application = streams.application(kubelet, plugin)
    server = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    async with contextlib.AsyncExitStack() as stack:
        await plugin.start()
        stack.push_async_callback(plugin.stop)
        await server.setup()
        stack.push_async_callback(server.cleanup)
        await web.TCPSite(server, HOST_IP, port, ssl_context=tls).start()
        await first_of(
            kubelet.run(), Provisioner(api, volumes).run(), keep_plugin_pods(api, plugin)
        )
