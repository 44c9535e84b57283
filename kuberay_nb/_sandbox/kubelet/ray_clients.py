"""Run the containers that call Ray, for real: a RayJob's submitter, and Ray's autoscaler."""

from __future__ import annotations

import asyncio
import re

from kuberay_nb._core.manifest import dig
from kuberay_nb._kube import paths
from kuberay_nb._sandbox.api import REQUEST_ERRORS, AsyncClient, Object, first_of
from kuberay_nb._sandbox.kubelet.containers import Crash, Exit
from kuberay_nb._sandbox.kubelet.inside.sitecustomize import relocated
from kuberay_nb._sandbox.kubelet.ray_nodes import ContainerRun, RayNode, guarded
from kuberay_nb._sandbox.kubelet.ray_settings import (
    RAY_PYTHON,
    StartLine,
    process_environment,
    script_of,
)
from kuberay_nb._sandbox.network import LOOPBACK, Network
from kuberay_nb._spec.images import image_ray_version, is_before

_ADDRESS = "RAY_DASHBOARD_ADDRESS"
# Read in 2.55 and 2.61; the release between them that changed it is not known.
_FIRST_TO_QUOTE = (2, 56)
_OWN_DASHBOARD = re.compile(r"(?<=http://)(?:localhost|127\.0\.0\.1):(\d+)")


def is_submitter(run: ContainerRun) -> bool:
    return _ADDRESS in run.variables and "ray job submit" in script_of(run.container, run.variables)


async def run_submitter(run: ContainerRun, network: Network) -> Exit:
    """Run a submitter's own shell line, with the dashboard's real address in it."""
    while not (url := await _dashboard(run, network)):
        await asyncio.sleep(0.5)
    address = url.removeprefix("http://")
    script = script_of(run.container, run.variables)
    named = run.variables[_ADDRESS]
    script = script.replace(named, address) if named else _OWN_DASHBOARD.sub(address, script)
    with run.linked() as (links, mounted):
        environment = {**process_environment(run.variables, links, mounted), _ADDRESS: address}
        # A path would name a file of the image. A command is no more than the line itself.
        if run.variables.get("BASH_ENV", "").startswith("`"):
            environment["BASH_ENV"] = run.variables["BASH_ENV"]
        if is_before(image_ray_version(run.container["image"]), _FIRST_TO_QUOTE):
            environment["SANDBOX_OLD_QUOTING"] = "1"
        command = ["/bin/bash", "-ce", "--", relocated(script, mounted)]
        async with guarded(command, links, environment, run.log) as process:
            return Exit(await process.wait())


async def _dashboard(run: ContainerRun, network: Network) -> str | None:
    host, _, port = run.variables[_ADDRESS].partition(":")
    if not host:  # a sidecar of the head
        own = _OWN_DASHBOARD.search(script_of(run.container, run.variables))
        return network.pod_url(run.pod, int(own[1])) if own else None
    head = network.pod_behind(await run.read("services", host.partition(".")[0]))
    return network.pod_url(head, int(port)) if head else None


async def run_autoscaler(
    run: ContainerRun, line: StartLine, head: RayNode, api: AsyncClient
) -> Exit:
    """Run `ray kuberay-autoscaler` as the Pod's service account, until it or its Ray exits."""
    assert head.process
    try:
        files = await _service_account(run.pod, api)
        server = dig(await api.get("/api"), "serverAddressByClientCIDRs", 0, "serverAddress")
    except REQUEST_ERRORS as error:
        raise Crash(f"The service account's token is not available: {error}") from None
    with run.linked() as (links, mounted):
        for name, text in files.items():
            (links / name).write_text(text)
        environment = {
            **process_environment(run.variables, links, mounted),
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT_HTTPS": server.rpartition(":")[2],
            "RAY_KUBERAY_CA_CERT_PATH": str(links / "ca.crt"),
            "AUTOSCALER_METRIC_PORT": str(head.ports["autoscaler-metrics"]),
            "SANDBOX_ACCOUNT_TOKEN": str(links / "token"),
        }
        command = [RAY_PYTHON, "-m", "ray.scripts.scripts", "kuberay-autoscaler"]
        command += [*line.words, f"--gcs-address={LOOPBACK}:{head.ports['port']}"]
        async with guarded(command, links, environment, run.log) as process:
            await first_of(process.wait(), head.process.wait())
            return Exit(1 if process.returncode is None else process.returncode)


async def _service_account(pod: Object, api: AsyncClient) -> dict[str, str]:
    """The files that a kubelet mounts for the Pod's service account, if it mounts them."""
    metadata, spec = pod["metadata"], pod["spec"]
    if spec.get("automountServiceAccountToken") is False:
        return {}
    namespace = metadata["namespace"]
    bound = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    token = await api.account_token(namespace, spec["serviceAccountName"], boundObjectRef=bound)
    authority = await api.get(paths.core(namespace, "configmaps", "kube-root-ca.crt"))
    return {"token": token, "ca.crt": authority["data"]["ca.crt"]}
