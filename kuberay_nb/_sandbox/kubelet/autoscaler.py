"""Run Ray's own autoscaler for a head Pod, with the rights of the Pod's service account."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from kuberay_nb._core.manifest import dig
from kuberay_nb._sandbox.api import REQUEST_ERRORS, AsyncClient, Object, first_of
from kuberay_nb._sandbox.kubelet.containers import Crash, Exit, Log
from kuberay_nb._sandbox.kubelet.ray_nodes import RayNode, guarded, temporary_links
from kuberay_nb._sandbox.kubelet.ray_settings import RAY_PYTHON, StartLine, process_environment
from kuberay_nb._sandbox.network import LOOPBACK

# Nothing renews the token here. It is bound to the Pod, and ends with it.
_TOKEN_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class Autoscaler:
    """A container that runs `ray kuberay-autoscaler`, beside the Ray of `head`."""

    head: RayNode
    container: Object
    line: StartLine
    variables: Mapping[str, str]

    async def run(self, api: AsyncClient, log: Log) -> Exit:
        """Run until the autoscaler exits, or its Ray does."""
        head, mounts = self.head, self.head.mounts
        assert head.process
        try:
            files = await self._service_account(api)
            server = dig(await api.get("/api"), "serverAddressByClientCIDRs", 0, "serverAddress")
        except REQUEST_ERRORS as error:
            raise Crash(f"The service account's token is not available: {error}") from None
        with temporary_links(mounts.own_folders(self.container)) as links:
            for name, text in files.items():
                (links / name).write_text(text)
            mounted = mounts.link_files(self.container, links)
            environment = {
                **process_environment(self.variables, links, mounted),
                "KUBERNETES_SERVICE_HOST": LOOPBACK,
                "KUBERNETES_SERVICE_PORT_HTTPS": server.rpartition(":")[2],
                "RAY_KUBERAY_CA_CERT_PATH": str(links / "ca.crt"),
                "AUTOSCALER_METRIC_PORT": str(head.ports["autoscaler-metrics"]),
                "SANDBOX_ACCOUNT_TOKEN": str(links / "token"),
            }
            command = [RAY_PYTHON, "-m", "ray.scripts.scripts", "kuberay-autoscaler"]
            command += [*self.line.words, f"--gcs-address={LOOPBACK}:{head.ports['port']}"]
            async with guarded(command, links, environment, log) as process:
                await first_of(process.wait(), head.process.wait())
                return Exit(1 if process.returncode is None else process.returncode)

    async def _service_account(self, api: AsyncClient) -> dict[str, str]:
        """The files that a kubelet mounts for the Pod's service account, if it mounts them."""
        metadata, spec = self.head.pod["metadata"], self.head.pod["spec"]
        if spec.get("automountServiceAccountToken") is False:
            return {}
        namespace = f"/api/v1/namespaces/{metadata['namespace']}"
        pod = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
        request = {"spec": {"boundObjectRef": pod, "expirationSeconds": _TOKEN_SECONDS}}
        granted, authority = await asyncio.gather(
            api.create(f"{namespace}/serviceaccounts/{spec['serviceAccountName']}/token", request),
            api.get(f"{namespace}/configmaps/kube-root-ca.crt"),
        )
        return {"token": granted["status"]["token"], "ca.crt": authority["data"]["ca.crt"]}
