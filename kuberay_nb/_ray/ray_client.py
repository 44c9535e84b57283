"""Ray Client in this process: the version check, the relay to the head, and Ray's internals."""

from __future__ import annotations

import contextlib
import copy
import importlib
import logging
import os
import socket
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from kuberay_nb._core.errors import Conflict, Error, Forbidden, InvalidSpec, NotFound, Unreachable
from kuberay_nb._core.manifest import dig_text
from kuberay_nb._core.quantities import MIB
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._kube.port_forward import Tunnel
from kuberay_nb._ray import listener
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.jobs import texts_in
from kuberay_nb._ray.listener import Listener
from kuberay_nb._ray.working_dir import pack
from kuberay_nb._spec.images import default_image

_CLIENT_PORT = 10001
_IDLE_SECONDS = 120
# Ray's limit for a package in its GCS.
_MAX_UPLOAD_BYTES = 512 * MIB
# A head is ready a moment before this port is.
_STARTUP_SECONDS = 15
_RETRY_SECONDS = 0.5
# HTTP/2's greeting and an empty SETTINGS frame, which any gRPC server answers.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"

# With token auth on, its default from 2.61, Ray refuses to connect unless the process has a token,
# and then sends that one to every cluster. It has no switch but an environment variable.
_OWN_TOKEN = (
    ("authentication_token_setup", "ensure_token_if_auth_enabled"),
    ("grpc_authentication_client_interceptor", "_get_authentication_metadata_tuple"),
)
_SET_BY_IMPORT = "RAY_CLIENT_MODE"
# The head forks a server for each client, and a race in gRPC kills some of those forks.
_DIED_AT_START = "Starting Ray client server failed"
_TRIES = 4


class RayClient:
    """One connection. Making it imports Ray, and raises if Ray is in use."""

    def __init__(self) -> None:
        mode = os.environ.get(_SET_BY_IMPORT)
        try:
            import grpc  # type: ignore[import-untyped,unused-ignore]  # noqa: F401
            import ray
            import ray.util.client
        except ImportError as error:
            raise Error(
                f'Ray Client cannot be imported: {error}. Run %pip install "ray[client]" and '
                "restart the kernel."
            ) from None
        finally:
            if mode is None:
                os.environ.pop(_SET_BY_IMPORT, None)
            else:
                os.environ[_SET_BY_IMPORT] = mode
        if ray.is_initialized():
            raise Conflict(
                "Ray is already running or connected in this kernel. Call ray.shutdown() first."
            )
        self._ray = ray
        self.version: str = ray.__version__
        self._worker: Any = None
        self._undo = contextlib.ExitStack()

    @property
    def has_ended(self) -> bool:
        """By `ray.shutdown()`, or because Ray gave up reconnecting."""
        return bool(getattr(self._worker, "_in_shutdown", False))

    def connect(self, address: str, authorization: str | None, **options: Any) -> None:
        metadata = [("authorization", authorization)] if authorization else None
        self._set_own_token_aside()
        # It would report, in red, arguments that the user never gave.
        logger = logging.getLogger("ray.client_builder")
        self._undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
        options["runtime_env"] = self._with_folders_packed(options.get("runtime_env"))
        try:
            self._init(f"ray://{address}", {"_metadata": metadata, **options})
        except Exception as error:
            detail = masked_text(str(error).strip())[-1500:]
            if isinstance(error, ValueError | TypeError):
                raise InvalidSpec(f"Ray refused the runtime_env: {detail}") from None
            raise Unreachable(f"Ray Client could not connect: {detail}") from None
        self._worker = self._current_worker()

    def disconnect(self) -> None:
        """End this connection, but not one that the user has made since."""
        with self._undo:
            current = self._current_worker()
            if self._worker is None or current is self._worker:
                self._ray.util.client.ray.disconnect()

    def _with_folders_packed(self, env: dict[str, Any] | None) -> dict[str, Any] | None:
        """Give Ray our own packs of the local folders, since its own would hold credentials."""
        if not env:
            return env
        env, excludes = dict(env), texts_in(env, "excludes")
        if folder := _local_folder(env.get("working_dir")):
            env["working_dir"] = str(self._zipped(folder, excludes))
        if isinstance(modules := env.get("py_modules"), list):
            env["py_modules"] = [self._copied(module, excludes) for module in modules]
        return env

    def _zipped(self, folder: Path, excludes: list[str]) -> Path:
        package = pack(folder, excludes=excludes, max_bytes=_MAX_UPLOAD_BYTES)
        file = Path(self._undo.enter_context(tempfile.TemporaryDirectory()), package.name)
        file.write_bytes(package.content)
        return file

    def _copied(self, module: object, excludes: list[str]) -> object:
        """An item of `py_modules`, for which Ray takes a folder but no local zip."""
        places = list(getattr(module, "__path__", [module]))
        if len(places) != 1 or not (folder := _local_folder(places[0])):
            return module
        file = self._zipped(folder, excludes)
        (copy := file.with_name(Path(os.path.normpath(folder.absolute())).name)).mkdir()
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                Path(archive.extract(entry, copy)).chmod(entry.external_attr >> 16 & 0o777)
        return str(copy)

    def _init(self, url: str, options: dict[str, Any]) -> None:
        for tries_left in reversed(range(_TRIES)):
            try:
                self._ray.init(url, **copy.deepcopy(options))  # Ray edits a runtime env
                return
            except ConnectionAbortedError as error:
                if not tries_left or _DIED_AT_START not in str(error):
                    raise
                self._ray.util.client.ray.disconnect()

    def _current_worker(self) -> Any:
        return self._ray.util.client.ray.get_context().client_worker

    def _set_own_token_aside(self) -> None:
        """Keep Ray from sending this process's own token, until the connection ends."""
        for module_name, name in _OWN_TOKEN:
            with contextlib.suppress(ImportError, AttributeError):  # a Ray from before tokens
                module = importlib.import_module(f"ray._private.authentication.{module_name}")
                original = getattr(module, name)
                self._undo.callback(setattr, module, name, original)
                setattr(module, name, partial(self._once_ended, original))

    def _once_ended(self, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return original(*args, **options) if self.has_ended else ()


def check_versions(ray: RayApi, kernel_ray: str) -> None:
    """Raise `Conflict` unless the cluster has this kernel's versions of Ray and Python."""
    if "RAY_IGNORE_VERSION_MISMATCH" in os.environ:  # Ray's own switch
        return
    python, version = python_of(ray), ray.version()
    kernel_python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if python not in (None, kernel_python):
        here = f'use a kernel with Python {python} and "ray[client]=={version}"'
    elif version != kernel_ray:
        here = f'run %pip install "ray[default,client]=={version}" and restart the kernel'
    else:
        return
    raise Conflict(
        f"The cluster runs Ray {version}{f' on Python {python}' if python else ''} and this kernel "
        f"Ray {kernel_ray} on Python {kernel_python}, but Ray Client needs them to agree. "
        f'Either {here}, or launch the cluster with ray_version="{kernel_ray}", '
        f'image="{default_image(kernel_ray)}". submit() works as they are.'
    )


def python_of(ray: RayApi) -> str | None:
    """Major and minor. None if the cluster does not say, which leaves the check to Ray."""
    with contextlib.suppress(NotFound):
        version = dig_text(ray.json("GET", "/api/v0/cluster_metadata"), "data", "pythonVersion")
        return version and ".".join(version.split(".")[:2])
    return None


def open_client_relay(ray: RayApi, pod: str, tick: Callable[[], None]) -> Listener:
    """A listener, not yet started, that relays this process to the head's Ray Client port.

    It tries the port-forward first, since gRPC would hide why that fails.
    """
    client, namespace = ray.client, ray.namespace
    port = ray.port("ray-client-server-port", _CLIENT_PORT)

    def tunnel() -> contextlib.closing[Tunnel]:
        return contextlib.closing(Tunnel(client, namespace, pod, port, timeout=_IDLE_SECONDS))

    def serve(connection: socket.socket) -> None:
        if listener.is_this_process(connection):
            with tunnel() as opened:
                opened.settimeout(_IDLE_SECONDS)
                opened.relay(connection)

    try:
        _greet(tunnel, f"Port {port} of Pod {pod}")
    except Forbidden:
        raise Forbidden(
            f"Ray Client needs a port-forward, which context {client.context!r} may not open. Ask "
            "the cluster's administrator for get and create on pods/portforward in namespace "
            f"{namespace!r}, or use submit()."
        ) from None
    finally:
        client.in_flight.leave()
    return Listener(client.in_flight, serve, tick)


def _greet(tunnel: Callable[[], contextlib.closing[Tunnel]], where: str) -> None:
    deadline = time.monotonic() + _STARTUP_SECONDS
    while time.monotonic() < deadline:
        with tunnel() as opened, contextlib.suppress(OSError):
            opened.sendall(_GREETING)
            if opened.recv(1):
                return
        time.sleep(_RETRY_SECONDS)
    raise Unreachable(
        f'{where} has no Ray Client server. The head\'s image needs "ray[client]"; '
        "submit() works without it."
    )


def _local_folder(given: object) -> Path | None:
    is_folder = isinstance(given, str | os.PathLike) and given and Path(given).is_dir()
    return Path(str(given)) if is_folder else None
