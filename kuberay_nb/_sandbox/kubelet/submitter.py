"""Run a RayJob's submitter for real: its own shell line, with Ray's own command line."""

from __future__ import annotations

import asyncio
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from kuberay_nb._sandbox.api import Object
from kuberay_nb._sandbox.kubelet.containers import Exit, Log, Read, expand
from kuberay_nb._sandbox.kubelet.inside.sitecustomize import relocated
from kuberay_nb._sandbox.kubelet.ray_nodes import guarded, temporary_links
from kuberay_nb._sandbox.kubelet.ray_settings import process_environment, script_of
from kuberay_nb._sandbox.kubelet.volumes import Mounts
from kuberay_nb._sandbox.network import Network
from kuberay_nb._spec.images import image_ray_version, is_before

_ADDRESS = "RAY_DASHBOARD_ADDRESS"
# Read in 2.55 and 2.61; the release between them that changed it is not known.
_FIRST_TO_QUOTE = (2, 56)
_OWN_DASHBOARD = re.compile(r"(?<=http://)(?:localhost|127\.0\.0\.1):(\d+)")


def is_submitter(container: Object, variables: Mapping[str, str]) -> bool:
    return _ADDRESS in variables and "ray job submit" in script_of(container, variables)


@dataclass(frozen=True)
class Submitter:
    """A submitter container, whose dashboard address is rewritten to the real one."""

    pod: Object
    container: Object
    variables: Mapping[str, str]
    mounts: Mounts

    async def run(self, network: Network, read: Read, log: Log) -> Exit:
        while not (url := await self._dashboard(network, read)):
            await asyncio.sleep(0.5)
        address = url.removeprefix("http://")
        with temporary_links(self.mounts.own_folders(self.container)) as links:
            mounted = self.mounts.link_files(self.container, links)
            environment = process_environment(self.variables, links, mounted)
            environment[_ADDRESS] = address
            # A path would name a file of the image. A command is no more than the line itself.
            if self.variables.get("BASH_ENV", "").startswith("`"):
                environment["BASH_ENV"] = self.variables["BASH_ENV"]
            if is_before(image_ray_version(self.container["image"]), _FIRST_TO_QUOTE):
                environment["SANDBOX_OLD_QUOTING"] = "1"
            command = ["/bin/bash", "-ce", "--", relocated(self._script(address), mounted)]
            async with guarded(command, links, environment, log) as process:
                return Exit(await process.wait())

    def _script(self, address: str) -> str:
        words = [*self.container.get("command", []), *self.container.get("args", [])]
        is_shell = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in words)
        script = expand(words[-1] if is_shell else shlex.join(words), self.variables)
        if named := self.variables[_ADDRESS]:
            return script.replace(named, address)
        return _OWN_DASHBOARD.sub(address, script)

    async def _dashboard(self, network: Network, read: Read) -> str | None:
        host, _, port = self.variables[_ADDRESS].partition(":")
        if not host:  # a sidecar of the head
            own = _OWN_DASHBOARD.search(script_of(self.container, self.variables))
            return network.pod_url(self.pod, int(own[1])) if own else None
        service = await read("services", host.partition(".")[0])
        head = network.pod_behind(service) if service else None
        return network.pod_url(head, int(port)) if head else None
