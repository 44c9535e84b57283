"""The kernel's end of `remote/inside.py`: one request to one Pod, by Kubernetes' exec."""

from __future__ import annotations

import contextlib
import io
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from kuberay_nb._core.errors import Conflict, Error, NotFound, Unreachable
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.records import Pod
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._kube.exec import Exec, Stopped
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.remote import inside
from kuberay_nb._spec.layout import group_specs

# The program and the request come by standard input, as a URL is too short for them.
COMMAND = ("python3", "-ISc", "import json,sys;exec(json.loads(sys.stdin.buffer.readline()))")
_ERRORS = {kind.__name__: kind for kind in (Conflict, NotFound, Unreachable)}
_LONGEST_REPLY = 2**28
ENDING_SECONDS = 6
_LOGS, _MOST_ASKED = "/api/v0/logs", 100


class Visit:
    """One request to a Pod. Other threads may read how far it is, and end it by `stop`."""

    def __init__(self, ray: RayApi, pod: Pod, folder: str | None, stop: threading.Event) -> None:
        self._ray, self.pod, self._folder, self._stop = ray, pod, folder, stop
        self.moved_bytes = self.total_bytes = 0
        self.left_out: list[str] = []

    def run(self, command: str | list[str], timeout: float | None) -> dict[str, Any]:
        with self._request("run", command=command, timeout=timeout):
            try:
                return inside.read_line(self, _LONGEST_REPLY)
            except Stopped:
                # Kubernetes does not end a command whose client has gone.
                self._exec.stop, self._exec.silence = threading.Event(), ENDING_SECONDS
                self._exec.write(b"\n")
                return inside.read_line(self, _LONGEST_REPLY)

    def logs(self, lines: int | None) -> dict[str, Any]:
        groups = group_specs(self._ray.cluster.resource)
        # A worker takes the head's folder, unless it has its own.
        named = (
            dig(groups, group, "rayStartParams", "temp-dir") for group in (self.pod.group, *groups)
        )
        with self._request("logs", temp_dir=next(filter(None, named), None), lines=lines):
            return inside.read_line(self, _LONGEST_REPLY)

    def upload(
        self, source: Path, entries: list[tuple[str, int | None]], target: str, *, overwrite: bool
    ) -> str:
        self.total_bytes = sum(size or 0 for _, size in entries)
        with self._request("upload", target=target, name=source.name, overwrite=overwrite):
            with contextlib.suppress(ConnectionError):  # the reply, or its lack, says why
                inside.send(source, entries, self)
            return str(inside.read_line(self)["path"])

    def download(self, source: str, target: str, *, overwrite: bool) -> Path:
        name = "" if Path(source).name in ("..", "~") else Path(source).name
        with self._request("download", source=source):
            about = inside.read_line(self, _LONGEST_REPLY)
            self.total_bytes, self.left_out = about["bytes"], about["left_out"]
            return inside.receive(self, target, name, overwrite=overwrite)

    def readline(self, most: int) -> bytes:
        return self._output.readline(most)

    def read(self, size: int) -> bytes:
        data = self._output.read(size)
        self.moved_bytes += len(data)
        return data

    def write(self, data: bytes) -> None:
        if self._exec.has_answered():
            raise ConnectionAbortedError
        self.moved_bytes += self._exec.write(data)

    @contextlib.contextmanager
    def _request(self, verb: str, **arguments: object) -> Iterator[None]:
        ray, pod = self._ray, self.pod
        template = dig(group_specs(ray.cluster.resource), pod.group, "template", "spec")
        container = dig(template, "containers", 0, "name", default="")  # KubeRay takes it for Ray's
        with translated(), contextlib.ExitStack() as stack:
            stack.callback(ray.client.in_flight.leave)
            where = ray.client, ray.namespace, pod.name, container
            self._exec = Exec(*where, COMMAND, silence=inside.SILENCE_SECONDS, stop=self._stop)
            self._output = stack.enter_context(io.BufferedReader(self._exec))
            with contextlib.suppress(ConnectionError):  # as when the image has no python3
                inside.write_line(self._exec, Path(inside.__file__).read_text(encoding="utf-8"))
                inside.write_line(self._exec, {"verb": verb, "folder": self._folder, **arguments})
            yield


def logs_through_ray(ray: RayApi, node_id: str, lines: int | None) -> dict[str, Any]:
    """What `Visit.logs` gives, from Ray's dashboard. It tells no times, so pids give the order."""
    listed = ray.json("GET", f"{_LOGS}?{urlencode({'node_id': node_id, 'glob': 'worker-*'})}")
    kinds = ("worker_out", "worker_err")
    names = [name for kind in kinds for name in dig(listed, "data", "result", kind, default=[])]
    names.sort(key=lambda name: name.rpartition("-")[2].zfill(16), reverse=True)

    def read(name: str) -> bytes:
        query = {"node_id": node_id, "filename": name, "lines": lines or -1, "format": "text"}
        return ray.request("GET", f"{_LOGS}/file?{urlencode(query)}")

    asked = names[:_MOST_ASKED]
    found = inside.worker_logs(((name, read(name)) for name in asked), lines)
    return {**found, "has_more": found["has_more"] or asked != names}


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Raise the refusals of either end, and the system's errors, as our own."""
    try:
        yield
    except inside.Refused as refusal:
        kind, message = refusal.args
        raise _ERRORS.get(kind, Error)(masked_text(message)) from None
    except (ConnectionError, TimeoutError, ssl.SSLError) as error:
        raise Unreachable(f"The Pod stopped answering ({error}). Try again.") from None
    except OSError as error:
        raise Error(f"On this machine: {error}.") from None
