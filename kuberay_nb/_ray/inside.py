"""The kernel's end of `remote/inside.py`: requests to hosts' Pods, by Kubernetes' exec."""

from __future__ import annotations

import contextlib
import io
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from kuberay_nb._core.errors import Conflict, Error, NotFound, Unreachable
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Pod, State
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.timing import pass_on_deadline
from kuberay_nb._core.wording import counted, hosts_named
from kuberay_nb._kube.exec import Exec, Stopped
from kuberay_nb._kube.pod_http import shares_streams
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.remote import inside
from kuberay_nb._ray.state import log_file, log_names
from kuberay_nb._spec.files.credentials import report_left_out
from kuberay_nb._spec.layout import group_specs

T = TypeVar("T")

# The program and the request come by standard input, as a URL is too short for them.
COMMAND = ("python3", "-ISc", "import json,sys;exec(json.loads(sys.stdin.buffer.readline()))")
_ERRORS = {kind.__name__: kind for kind in (Conflict, NotFound, Unreachable)}
_LONGEST_REPLY = 2**28
_ENDING_SECONDS, _TICK_SECONDS = 6, 0.5
_MOST_ASKED = 100
_AT_ONCE, _AT_ONCE_BY_GATEWAY = 16, 4


class Visit:
    """One request to a Pod. Other threads may read how far it is, and end it by `stop`."""

    def __init__(self, ray: RayApi, pod: Pod, folder: str | None, stop: threading.Event) -> None:
        self._ray, self._folder, self._stop = ray, folder, stop
        self.pod = pod_now(ray.cluster.state, pod)
        self.moved_bytes = self.total_bytes = 0
        self.left_out: list[str] = []

    def run(self, command: str | list[str], timeout: float | None) -> dict[str, Any]:
        with self._request("run", command=command, timeout=timeout):
            try:
                return inside.read_line(self, _LONGEST_REPLY)
            except Stopped:
                # Kubernetes does not end a command whose client has gone.
                self._exec.stop, self._exec.silence = threading.Event(), _ENDING_SECONDS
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


def visit_each(
    ray: RayApi,
    pods: Mapping[int, Pod],
    work: Callable[[Visit, int], T],
    folder: str | None = None,
    progress: Progress | None = None,
) -> dict[int, T | Error]:
    """Visit hosts, a few at a time, and return each one's result or error.

    `folder` names the cells' folder on each, where relative paths start.
    """
    stop, visits, threads = threading.Event(), list[Visit](), list[threading.Thread]()
    take_deadline = pass_on_deadline()

    def visit(host: int) -> T | Error:
        take_deadline()
        try:
            visits.append(own := Visit(ray, pods[host], folder, stop))
            return work(own, host)
        except Error as error:
            return error

    at_once = _AT_ONCE_BY_GATEWAY if shares_streams(ray.client) else _AT_ONCE
    pool = ThreadPoolExecutor(
        at_once, "kuberay-nb exec", lambda: threads.append(threading.current_thread())
    )
    futures = {}
    try:
        for host in pods:
            futures[host] = pool.submit(visit, host)
        while waiting := wait(futures.values(), _TICK_SECONDS).not_done:
            if progress:
                progress.show(_copied(visits, len(pods) - len(waiting), len(pods)))
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures.values() if not future.cancelled()], _ENDING_SECONDS)
        ray.client.in_flight.end(threads)
    outcomes = {host: future.result() for host, future in futures.items()}
    if progress:
        done = sum(not isinstance(outcome, Error) for outcome in outcomes.values())
        progress.show(_copied(visits, done, len(pods)))
    left_out = sorted({name for visit in visits for name in visit.left_out})
    remedy = "Of links, it follows only those to files."
    report_left_out("The copy leaves out what is no file or plain folder", left_out, remedy)
    return outcomes


def results(outcomes: Mapping[int, T | Error]) -> list[T]:
    """The results, or else an error that says once for each cause which hosts it struck."""
    errors = {host: error for host, error in outcomes.items() if isinstance(error, Error)}
    found = [outcome for outcome in outcomes.values() if not isinstance(outcome, Error)]
    if not errors:
        return found
    lines = [
        f"{hosts_named([h for h in errors if str(errors[h]) == cause]).capitalize()}: {cause}"
        for cause in dict.fromkeys(map(str, errors.values()))
    ]
    if found:
        lines.append(f"It succeeded on the other {counted(len(found), 'host')}.")
    raise type(next(iter(errors.values())))("\n".join(lines))


def pod_now(state: State, pod: Pod) -> Pod:
    """A Pod as it is now, or the one that took its place as the head or in its slice."""
    place = pod.group, pod.slice, pod.host
    has_place = pod.is_head or pod.host is not None
    heirs = [now for now in state.pods if has_place and (now.group, now.slice, now.host) == place]
    found = [now for now in state.pods if now.name == pod.name] + heirs
    if not found:
        raise NotFound(f"Pod {pod.name} has gone. cluster.hosts() gives those that there are now.")
    # Another status may be a sidecar's, while Ray's container runs.
    now = max(found, key=lambda now: now.status == "Running")
    if now.node is None:
        raise Unreachable(f"Pod {now.name} has not started ({now.status}). diagnose() says why.")
    return now


def _copied(visits: Sequence[Visit], done: int, hosts: int) -> str:
    moved = sum(min(visit.moved_bytes, visit.total_bytes) for visit in visits)
    # Hosts that have yet to start count as the others' mean.
    sizes = [visit.total_bytes for visit in visits if visit.total_bytes] or [0]
    total = sum(sizes) + sum(sizes) / len(sizes) * (hosts - len(visits))
    hosts_done = f"{done} of {counted(hosts, 'host')} done"
    return f"{format_bytes(moved)} of {format_bytes(total)} sent, {hosts_done}"


def logs_through_ray(ray: RayApi, node_id: str, lines: int | None) -> dict[str, Any]:
    """What `Visit.logs` gives, from Ray's dashboard. It tells no times, so pids give the order."""
    names = log_names(ray, node_id, "worker-*")
    names.sort(key=lambda name: name.rpartition("-")[2].zfill(16), reverse=True)
    asked = names[:_MOST_ASKED]
    files = ((name, log_file(ray, node_id, name, lines)) for name in asked)
    found = inside.worker_logs(files, lines)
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
