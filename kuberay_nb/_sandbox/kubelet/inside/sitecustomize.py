"""Loaded by every Python process of a Pod: what a network namespace and an image would give it.

This folder is on the Pod's PYTHONPATH, so its modules import nothing from kuberay_nb.
"""

from __future__ import annotations

import functools
import gc
import importlib.util
import json
import os
import re
import shlex
import socket
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any

LOOPBACK = "127.0.0.1"
_PORTS = {int(pod): real for pod, real in json.loads(os.getenv("SANDBOX_PORTS", "{}")).items()}
_MOUNTS = json.loads(os.getenv("SANDBOX_MOUNTS", "{}"))
_CHIPS = int(os.getenv("SANDBOX_CHIPS", "0"))
_COORDINATOR = os.getenv("SANDBOX_COORDINATOR")
_INSTALLERS = ("pip", "uv", "conda", "container", "image_uri")
_DOWNLOADERS = ("working_dir", "py_modules", "java_jars")


def refusal(field: str, value: object) -> str | None:
    """Why the sandbox will not set up this field of a runtime env, if it will not."""
    if value and field in _INSTALLERS:
        return (
            f"The sandbox downloads nothing, so it refuses `{field}` in a runtime env. Install "
            "the packages where kuberay-nb is installed: its Pods use that Python."
        )
    if field in _DOWNLOADERS:
        for uri in value if isinstance(value, list) else [value]:
            scheme, separator, _ = str(uri).partition("://")
            if separator and scheme not in ("gcs", "file"):
                return (
                    f"The sandbox downloads nothing, so it refuses the {scheme}:// URI in "
                    f"`{field}`. Give a local folder instead, which is uploaded."
                )
    return None


def relocated(text: str, mounts: Mapping[str, str]) -> str:
    """Replace each whole mount path in `text` by the real path that `mounts` gives for it.

    Pods have no file system of their own, so a path is rewritten wherever it is named.
    """
    if not mounts:
        return text
    paths = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    whole = rf"(?:(?<=file://)|(?<![\w./~-]))(?:{paths})(?![\w.-])"
    return re.sub(whole, lambda match: mounts[match[0]], text)


def _in_pod(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make "every interface" mean loopback, and a Pod's port mean the real one behind it."""

    def call(self: socket.socket, address: Any) -> Any:
        if self.family in (socket.AF_INET, socket.AF_INET6):
            host, port, *rest = address
            if host in ("", "0.0.0.0", "::"):
                host = LOOPBACK if self.family == socket.AF_INET else "::1"
            if host in (LOOPBACK, "localhost", "::1"):
                address = (host, _PORTS.get(port, port), *rest)
        return method(self, address)

    return call


def _keep_to_own_node(services: Any) -> None:
    find_node = services.get_node_to_connect_for_driver

    def find_own_node(*args: Any, **options: Any) -> Any:
        # Ray tells nodes apart by address, which all Pods share here.
        own = os.environ["SANDBOX_RAY_TEMP_DIR"]
        return find_node(*args, **{**options, "temp_dir": own})

    if "temp_dir" in find_node.__code__.co_varnames:  # not in older versions
        services.get_node_to_connect_for_driver = find_own_node
    services.get_node_ip_address = lambda address=None: LOOPBACK


def _skip_metadata_server(tpu: Any) -> None:
    tpu._get_tpu_metadata = lambda key: None


def _refuse_downloads(plugins: Any) -> None:
    create = plugins.create_for_plugin_if_needed

    async def create_or_refuse(runtime_env: Any, *args: Any, **options: Any) -> Any:
        for field, value in runtime_env.items():
            if reason := refusal(field, value):
                raise RuntimeError(reason)
        return await create(runtime_env, *args, **options)

    plugins.create_for_plugin_if_needed = create_or_refuse


def _relocated(text: str) -> str:
    """Relocate by this process's mounts. Pickled callers find it by name, in their own Pod."""
    return relocated(text, _MOUNTS)


def _relocate_entrypoint(supervisors: Any) -> None:
    class Subprocess:
        def __getattr__(self, name: str) -> Any:
            return getattr(subprocess, name)

        def Popen(self, command: Any, **options: Any) -> Any:
            is_line = isinstance(command, str)
            return subprocess.Popen(_relocated(command) if is_line else command, **options)

    # Ray pickles the supervisor's methods, so they are better left as they are.
    subprocess, supervisors.subprocess = supervisors.subprocess, Subprocess()


def _relocate_variables(contexts: Any) -> None:
    update = contexts.update_envs

    def update_in_pod(variables: dict[str, str]) -> None:
        update({name: _relocated(value) for name, value in variables.items()})
        # A runtime env may replace PYTHONPATH, and the worker must still load this file.
        here, path = os.path.dirname(__file__), os.getenv("PYTHONPATH", "")  # noqa: PTH120
        if here not in path.split(os.pathsep):
            os.environ["PYTHONPATH"] = os.pathsep.join([here, path])

    contexts.update_envs = update_in_pod


def _measure_pod(reporter: Any) -> None:
    if "SANDBOX_LIMITS" in os.environ:
        importlib.import_module("sandbox_usage").measure_pod(reporter)


def _find_account_token(provider: Any) -> None:
    provider.IN_CLUSTER_TOKEN_PATH = os.getenv("SANDBOX_ACCOUNT_TOKEN", "")


def _quote_as_the_image_does(cli: Any) -> None:
    """Older versions rejoin a job's words in double quotes, within which a shell expands `$`."""
    if "SANDBOX_OLD_QUOTING" in os.environ:
        from subprocess import list2cmdline

        cli.shlex = SimpleNamespace(**{**vars(shlex), "join": list2cmdline})


def _chips_as_cpu_devices(bridge: Any) -> None:
    if _CHIPS:
        bridge.config.update("jax_platforms", "cpu")
        if "JAX_NUM_CPU_DEVICES" not in os.environ:
            bridge.config.update("jax_num_cpu_devices", _CHIPS)


def _detect_gke_slice(clusters: Any) -> None:
    """Let JAX read the webhook's variables, as it does only where it has found a TPU."""
    clusters.running_in_cloud_tpu_vm = bool(_CHIPS)
    clusters.GceTpuCluster.is_env_present = lambda: False
    clusters.get_tpu_env_value_from_metadata = lambda key: None


def _connect_jax_on_loopback(distributed: Any) -> None:
    """Do for JAX's own sockets, which are not Python's, what `_in_pod` does."""

    def in_pod(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(address: str, *args: Any, **options: Any) -> Any:
            host, _, port = address.rpartition(":")
            if host in ("[::]", "0.0.0.0", "localhost", LOOPBACK, _COORDINATOR):
                address = f"{LOOPBACK}:{_PORTS.get(int(port), port)}"
            return function(address, *args, **options)

        return call

    native = distributed._jax
    for name in ("get_distributed_runtime_service", "get_distributed_runtime_client"):
        setattr(native, name, in_pod(getattr(native, name)))
    collectives = native.make_gloo_tcp_collectives
    native.make_gloo_tcp_collectives = functools.partial(collectives, hostname=LOOPBACK)


class _PatchOnImport:
    """Adjusts a module when it is imported, so that other programs start no slower."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        patch = self._patches.pop(name, None)
        spec: Any = importlib.util.find_spec(name) if patch else None
        if patch is None or spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]


if __name__ == "sitecustomize":
    # A Pod starts many Pythons, and each would spend a quarter of its imports collecting nothing.
    gc.set_threshold(100_000)
    for _method in ("bind", "connect", "connect_ex"):
        setattr(socket.socket, _method, _in_pod(getattr(socket.socket, _method)))
    # Python's HTTP servers ask for this, which can be a DNS query.
    socket.getfqdn = lambda name="": name or "localhost"
    _resolve = socket.gethostbyname
    socket.gethostbyname = lambda name: LOOPBACK if name == _COORDINATOR else _resolve(name)
    sys.meta_path.insert(
        0,
        _PatchOnImport(
            {
                "ray._private.services": _keep_to_own_node,
                "ray._private.accelerators.tpu": _skip_metadata_server,
                "ray._private.runtime_env.plugin": _refuse_downloads,
                "ray._private.runtime_env.context": _relocate_variables,
                "ray.dashboard.modules.job.job_supervisor": _relocate_entrypoint,
                "ray.dashboard.modules.job.cli": _quote_as_the_image_does,
                "ray.dashboard.modules.reporter.reporter_agent": _measure_pod,
                "ray.autoscaler._private.kuberay.node_provider": _find_account_token,
                "jax._src.xla_bridge": _chips_as_cpu_devices,
                "jax._src.clusters.cloud_tpu_cluster": _detect_gke_slice,
                "jax._src.distributed": _connect_jax_on_loopback,
            }
        ),
    )
