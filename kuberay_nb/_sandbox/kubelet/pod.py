"""Run one Pod on its Node, from volumes and images to restarts and deletion."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import aiohttp

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig_mapping
from kuberay_nb._kube import paths
from kuberay_nb._sandbox.api import (
    REQUEST_ERRORS,
    ApiError,
    AsyncClient,
    Object,
    first_of,
    is_terminating,
)
from kuberay_nb._sandbox.events import CoreEventRecorder
from kuberay_nb._sandbox.home import remove_folder
from kuberay_nb._sandbox.kubelet import containers
from kuberay_nb._sandbox.kubelet.containers import Crash, Exit, KubeletContainer, PodStatusTracker
from kuberay_nb._sandbox.kubelet.device_plugin import Chips
from kuberay_nb._sandbox.kubelet.probes import Probe
from kuberay_nb._sandbox.kubelet.ray_clients import is_submitter, run_autoscaler, run_submitter
from kuberay_nb._sandbox.kubelet.ray_nodes import ContainerRun, RayNode, RayNodes
from kuberay_nb._sandbox.kubelet.ray_settings import read_start_line, script_of
from kuberay_nb._sandbox.kubelet.volumes import Attacher, Mounts, VolumeError
from kuberay_nb._sandbox.operator import deployment

log = logging.getLogger(__name__)
_T = TypeVar("_T")

_HEALTH_CHECK = re.compile(r"ray health-check\s+--address[ =]([^\s;]+)")
_NOT_RUN = "The sandbox does not run this container's command."
_RETRY_SECONDS = 2
_STABLE_SECONDS = 600


@dataclass(frozen=True)
class KubeletContext:
    """What all Pods share."""

    api: AsyncClient
    attacher: Attacher
    rays: RayNodes
    folder: Path
    addresses: Iterator[str]


class PodRunner:
    """Does for one Pod what a kubelet would, and publishes its status and events."""

    def __init__(self, pod: Object, node: Object, context: KubeletContext) -> None:
        self.pod = pod
        self.status = PodStatusTracker(pod["spec"])
        self.ray: RayNode | None = None
        self._node = node
        self._context = context
        self._path = paths.core(pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])
        self._uid: str = pod["metadata"]["uid"]
        self._folder = context.folder / self._uid
        self._events = CoreEventRecorder(context.api, "Pod", pod, component="kubelet")
        self._deleting = asyncio.Event()
        self.node_shutdown = asyncio.Event()
        self._publishing = asyncio.Lock()

    def update(self, pod: Object, *, deleted: bool) -> None:
        self.pod = pod
        if deleted or is_terminating(pod):
            self._deleting.set()
            if self.ray:
                self.ray.is_leaving = True

    async def run(self) -> None:
        """Run the Pod, and return once it is deleted."""
        try:
            await first_of(self._start_and_run(), self._until_stopped(), self._until_shutdown())
            for container in self.status.containers:
                container.terminate(Exit(137 if self.status.eviction else 0))
            self.status.finished = True
            await self._publish()
        finally:
            self._context.attacher.detach(self.pod)
            await asyncio.to_thread(remove_folder, self._folder)
        await self._deleting.wait()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
        await _with_retries(lambda: self._context.api.delete(self._path, **options))

    async def _until_stopped(self) -> None:
        await self._deleting.wait()
        for container in self.status.containers:
            if "running" in container.state:
                await self._event(container, "Killing", f"Stopping container {container.name}")
        if self.ray and self.ray.process:
            grace = self.pod["metadata"].get("deletionGracePeriodSeconds", 0)
            await self.ray.process.stop_gracefully(grace)

    async def _until_shutdown(self) -> None:
        await self.node_shutdown.wait()
        await self._events.record(
            "NodeNotReady", "Node is not ready", warning=True, component="node-controller"
        )
        message = "Pod was terminated in response to imminent node shutdown."
        self.status.eviction = "Terminated", message

    async def _start_and_run(self) -> None:
        await self._publish()
        mounts = await self._mount()
        self.status.ip = next(self._context.addresses)
        await first_of(self._run_containers(mounts), self._until_evicted(mounts))

    async def _mount(self) -> Mounts:
        attacher, own = self._context.attacher, self._folder / "volumes"
        while True:
            try:
                volumes = await attacher.attach(self.pod, self._node, own, self._read)
                return Mounts(self.pod["spec"], volumes, self._folder / "root")
            except VolumeError as error:
                await self._events.record(
                    error.reason, str(error), warning=True, component=error.component
                )
            except REQUEST_ERRORS as error:
                log.warning("volumes of %s: %s", self._path, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _until_evicted(self, mounts: Mounts) -> None:
        reason = None
        while reason is None:
            await asyncio.sleep(_RETRY_SECONDS)
            if self.ray:  # nothing else writes
                reason = await asyncio.to_thread(mounts.overflow)
        self.status.eviction = "Evicted", reason
        await self._events.record("Evicted", reason, warning=True)

    async def _run_containers(self, mounts: Mounts) -> None:
        for container in self.status.init:
            await self._keep_running(container, mounts)
            if container.exit_code:
                return
        await asyncio.gather(*(self._keep_running(c, mounts) for c in self.status.main))

    async def _keep_running(self, container: KubeletContainer, mounts: Mounts) -> None:
        await self._pull(container)
        policy, pauses, pause = self.pod["spec"]["restartPolicy"], _back_offs(), 0
        while True:
            variables = await self._configure(container)
            started, output = time.monotonic(), container.start()
            await self._event(container, "Created", f"Created container: {container.name}")
            await self._event(container, "Started", f"Started container {container.name}")
            if container.is_sidecar:
                container.ready = True
                return
            await self._publish()
            run = ContainerRun(self.pod, container.spec, variables, mounts, output, self._read)
            result = await self._run_once(container, run)
            container.terminate(result)
            await self._publish()
            is_done = result.code == 0 and (container.is_init or policy == "OnFailure")
            if is_done or policy == "Never" or self._deleting.is_set():
                return
            if time.monotonic() - started > _STABLE_SECONDS:
                pauses, pause = _back_offs(), 0
            if pause:
                await self._back_off(container, pause)
            pause = next(pauses)

    async def _back_off(self, container: KubeletContainer, seconds: int) -> None:
        metadata = self.pod["metadata"]
        pod = f"{metadata['name']}_{metadata['namespace']}({self._uid})"
        pause = f"{seconds // 60}m{seconds % 60}s".removeprefix("0m")
        container.wait(
            "CrashLoopBackOff",
            f"back-off {pause} restarting failed container={container.name} pod={pod}",
        )
        message = f"Back-off restarting failed container {container.name} in pod {pod}"
        await self._event(container, "BackOff", message, warning=True)
        await self._publish()
        await asyncio.sleep(seconds)

    async def _pull(self, container: KubeletContainer) -> None:
        pauses = _back_offs()
        while True:
            # A Pod's image is one of the few things that may be edited in place.
            specs = self.pod["spec"]["initContainers" if container.is_init else "containers"]
            container.spec = next(spec for spec in specs if spec["name"] == container.name)
            image = container.spec["image"]
            if not containers.is_valid_image(image):
                message = f'Failed to apply default image tag "{image}": invalid reference format'
                await self._fail(container, "InvalidImageName", message, event="InspectFailed")
            elif error := containers.pull_error(image):
                await self._event(container, "Pulling", f'Pulling image "{image}"')
                message = f'Failed to pull image "{image}": {error}'
                await self._fail(container, "ErrImagePull", message)
                message = f'Back-off pulling image "{image}": ErrImagePull: {error}'
                await self._fail(container, "ImagePullBackOff", message, event="BackOff")
            else:
                message = f'Container image "{image}" already present on machine'
                await self._event(container, "Pulled", message)
                return
            await asyncio.sleep(next(pauses))

    async def _configure(self, container: KubeletContainer) -> dict[str, str]:
        while True:
            pod = {**self.pod, "status": self.status.to_object()}
            try:
                return await containers.resolve_env(pod, container.spec, self._read)
            except containers.ConfigError as error:
                await self._fail(container, "CreateContainerConfigError", str(error))

    async def _fail(
        self, container: KubeletContainer, reason: str, message: str, *, event: str = "Failed"
    ) -> None:
        container.wait(reason, message)
        text = f"Error: {message}" if reason == "CreateContainerConfigError" else message
        await self._event(container, event, text, warning=event != "BackOff")
        await self._publish()
        await asyncio.sleep(_RETRY_SECONDS)

    async def _run_once(self, container: KubeletContainer, run: ContainerRun) -> Exit:
        try:
            return await (self._run_init(run) if container.is_init else self._run(container, run))
        except Crash as crash:
            run.log.write(str(crash))
            return crash.exit
        except (OSError, ValueError) as error:  # such as a null byte in a variable, or a full disk
            run.log.write(f"The container could not start: {error}")
            return Exit(128, "StartError")

    async def _run_init(self, run: ContainerRun) -> Exit:
        if check := _HEALTH_CHECK.search(script_of(run.container, run.variables)):
            run.log.write("Waiting for GCS to be ready.")
            await self._context.rays.until_head(check[1], run)
        run.log.write("GCS is ready." if check else _NOT_RUN)
        return Exit(0)

    async def _run(self, container: KubeletContainer, run: ContainerRun) -> Exit:
        api, rays = self._context.api, self._context.rays
        chips = Chips.allocate(self.pod, container.spec, self._node)

        async def annotate(note: str, is_simulated: bool = False) -> None:
            notes = {labels.NOTE: note, labels.SIMULATED: "true" if chips or is_simulated else None}
            patch = {"metadata": {"uid": self._uid, "annotations": notes}}
            await _with_retries(lambda: api.patch(self._path, patch))

        is_first = container is self.status.main[0]
        if is_submitter(run):
            await self._set_ready(container, True)
            await annotate("The TPU readings in its log are simulated.", is_simulated=True)
            return await run_submitter(run, rays.network)
        if is_first and (line := read_start_line(container.spec, run.variables)):
            ray = self.ray = RayNode(**vars(run), line=line, chips=chips)
            return await rays.run(ray, annotate, lambda: self._probe(container, ray))
        if line := read_start_line(container.spec, run.variables, "kuberay-autoscaler"):
            await self._set_ready(container, True)
            run.log.write("Waiting for the head's Ray.")
            while not (self.ray and self.ray.is_up and self.ray.process):
                await asyncio.sleep(0.5)
            return await run_autoscaler(run, line, self.ray, api)
        if deployment.is_operator(container.spec):
            served = await _with_retries(lambda: api.get("/apis")) or {}
            groups = [group["name"] for group in served.get("groups", [])]
            if error := deployment.start_error(container.spec, groups):
                raise Crash(error)
        run.log.write(_NOT_RUN)
        if is_first and labels.RAY_CLUSTER in dig_mapping(self.pod, "metadata", "labels"):
            await annotate(f"{labels.NO_RAY}, because its command has no `ray start`.")
        await self._set_ready(container, True)
        return await asyncio.Future[Exit]()

    async def _probe(self, container: KubeletContainer, ray: RayNode) -> None:
        """Keep a container's readiness true, and return once its liveness probe has failed."""
        specs = {kind: container.spec.get(f"{kind}Probe") for kind in ("readiness", "liveness")}
        probes = {
            kind: Probe(spec, container.spec, ray.pod_ports)
            for kind, spec in specs.items()
            if spec and ray.process
        }
        if "readiness" not in probes:
            await self._set_ready(container, True)
        repeats = [self._repeat(container, kind, probe) for kind, probe in probes.items()]
        await first_of(asyncio.Event().wait(), *repeats)

    async def _repeat(self, container: KubeletContainer, kind: str, probe: Probe) -> None:
        delay = probe.spec.get("initialDelaySeconds", 0)
        due = time.monotonic() + delay
        if kind == "liveness":  # readiness begins at once but in silence, so Pods start sooner
            await asyncio.sleep(delay)
        async for passing, failure in probe.results(passing=kind == "liveness"):
            if failure and time.monotonic() >= due and not self._deleting.is_set():
                message = f"{kind.title()} probe failed: {failure}"
                await self._event(container, "Unhealthy", message, warning=True)
            if kind == "readiness":
                await self._set_ready(container, passing)
            elif not passing:
                message = f"Container {container.name} failed liveness probe, will be restarted"
                await self._event(container, "Killing", message)
                return

    async def _set_ready(self, container: KubeletContainer, ready: bool) -> None:
        if container.ready != ready:
            container.ready = ready
            await self._publish()

    async def _event(
        self, container: KubeletContainer, reason: str, message: str, *, warning: bool = False
    ) -> None:
        await self._events.record(reason, message, warning=warning, field=container.field_path)

    async def _read(self, plural: str, name: str) -> Object | None:
        path = paths.core(self.pod["metadata"]["namespace"], plural, name)
        return await _with_retries(lambda: self._context.api.get(path)) if name else None

    async def _publish(self) -> None:
        async with self._publishing:
            patch = {"metadata": {"uid": self._uid}, "status": self.status.to_object()}
            api, path = self._context.api, f"{self._path}/status"
            await _with_retries(lambda: api.patch(path, patch, kind="strategic-merge"))


def _back_offs() -> Iterator[int]:
    """A kubelet's pauses between attempts, in seconds."""
    return itertools.chain((10, 20, 40, 80, 160), itertools.repeat(300))


async def _with_retries(call: Callable[[], Awaitable[_T]]) -> _T | None:
    """Retry a call while the API server is unavailable. None if it refuses the call."""
    while True:
        with contextlib.suppress(aiohttp.ClientError, asyncio.TimeoutError):
            try:
                return await call()
            except ApiError as error:
                if error.status < 500 and error.status != 429:
                    log.log(logging.DEBUG if error.status == 404 else logging.WARNING, "%s", error)
                    return None
        await asyncio.sleep(1)
