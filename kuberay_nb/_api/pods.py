"""Some Pods of a cluster, and the ways to look inside them that take no chips."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kuberay_nb._api.interactive import DashboardLink
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import (
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unreachable,
    WaitTimeout,
    shown,
)
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Pod, State
from kuberay_nb._core.redaction import KEY_LINES, Masker
from kuberay_nb._core.timing import Deadline
from kuberay_nb._core.wording import counted, last_lines
from kuberay_nb._kube.pod_http import Address, PodHttp, PodRequest, shares_streams
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._ray.dashboard_relay import Site
from kuberay_nb._ray.inside import ENDING_SECONDS, Visit, logs_through_ray, translated
from kuberay_nb._ray.metrics import nodes_by_pod, read_summary
from kuberay_nb._ray.remote.inside import listing
from kuberay_nb._spec.files.credentials import holds_credentials, report_left_out

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

_AT_ONCE, _AT_ONCE_BY_GATEWAY = 16, 4
_TICK_SECONDS = 0.5
_LISTEN_SECONDS = 30
_LAST_PORT = 65535
_LINES_IN_ERROR = 10
# So that running a cell again opens no more ports.
_links: dict[tuple[ClusterMonitor, str, int, bool], DashboardLink] = {}


class Pods(Discoverable):
    """Pods in host order. A subset keeps their numbers, and shares every other attribute."""

    _folder: str | None = None
    """The name of the cells' folder on each host, where relative paths start."""

    def __init__(self, monitor: ClusterMonitor, pods: Sequence[Pod]) -> None:
        self._monitor = monitor
        self._pods = list(pods)
        self._numbers = list(range(len(pods)))

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> Self:
        places = range(len(self))
        try:
            chosen = places[index] if isinstance(index, slice) else [places[operator.index(index)]]
        except TypeError:
            raise InvalidSpec(
                f"Choose hosts by position, as in hosts[0] or hosts[1:], not by {index!r}."
            ) from None
        except IndexError:
            chosen = []
        if not chosen:
            raise IndexError(f"There is no host there: they run from 0 to {len(self) - 1}.")
        subset = copy.copy(self)
        subset._pods = [self._pods[place] for place in chosen]
        subset._numbers = [self._numbers[place] for place in chosen]
        return subset

    def exec(
        self, command: str | Sequence[str], *, timeout: float | None = 600, raw: bool = False
    ) -> list[subprocess.CompletedProcess[str]]:
        """Run a shell command, or a list of words, in each host's Ray container. Takes no chips.

        As in `subprocess.run`, a failure shows in `returncode`. It runs on 16 hosts at a time, and
        keeps the last 4 MiB of each stream, with credentials hidden unless `raw`. An interrupt ends
        the command, and so does `timeout`, with `WaitTimeout`. What it starts with `&` stays.
        It runs in the cells' working directory, where a copy's relative paths start too.

        Example:
            for result in hosts.exec("df -h /tmp/ray"):
                print(result.stdout)
        """
        words, seconds = _checked_command(command), Deadline(timeout).timeout
        mask = self._masking(raw, patience=2)

        def run(visit: Visit, _: int) -> subprocess.CompletedProcess[str]:
            reply = visit.run(words, None if seconds is None else float(seconds))
            masked = mask(reply)
            stdout, stderr = map(masked, reply["texts"])
            if reply["was_ended"]:
                said = last_lines(stdout + stderr, _LINES_IN_ERROR).rstrip()
                raise WaitTimeout(
                    f"The command was ended after {seconds} s. Give it a longer timeout, or None."
                    + (said and f" It last printed:\n{said}")
                )
            given = masked(words) if isinstance(words, str) else [masked(word) for word in words]
            return subprocess.CompletedProcess(given, reply["code"], stdout, stderr)

        return self._on_all(run)

    def logs(self, *, tail: int | None = 200, raw: bool = False) -> str:
        """What Ray's workers on these hosts printed, which a Pod's own log lacks.

        It has the last `tail` lines of each of a host's 20 newest outputs, each under a heading.
        Credentials are hidden, unless `raw`. A host that cannot be read says so in its place.

        Example:
            print(hosts.logs(tail=20))
        """
        tail = None if tail is None else arguments.count(tail, "tail")
        lines = None if tail is None else tail + KEY_LINES
        mask, ray = self._masking(raw, patience=10), self._monitor.ray
        nodes = functools.cache(lambda: nodes_by_pod(read_summary(ray), self._monitor.state.pods))

        def read(visit: Visit, number: int) -> str:
            try:
                reply = visit.logs(lines)
            except Forbidden as refusal:
                try:
                    reply = logs_through_ray(ray, nodes()[visit.pod.name].raylet.node_id, lines)
                except (Error, KeyError):
                    raise Forbidden(f"Ray did not give this host's logs. {refusal}") from None
            masked, parts = mask(reply), []
            if reply["has_more"]:
                parts.append(f"==> host {number}: older outputs are left out\n")
            for file in reply["files"]:
                text = last_lines(masked(file["text"]), tail).removesuffix("\n")
                parts.append(f"==> host {number}: {masked(file['title'])}\n{text}\n")
            return "".join(parts) or f"==> host {number}: its workers have printed nothing\n"

        outcomes = self._on_each(read)
        if all(isinstance(outcome, Error) for outcome in outcomes):
            self._results(outcomes)
        return "".join(
            outcome if isinstance(outcome, str) else f"==> host {number}: not read. {outcome}\n"
            for number, outcome in zip(self._numbers, outcomes, strict=True)
        )

    def upload(
        self,
        local: str | os.PathLike[str],
        remote: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        quiet: bool = False,
    ) -> list[str]:
        """Copy a file or a folder to each host, and return its path on each.

        `remote` is the copy's name or, if it ends in "/", the folder to put it in. A file of that
        very name is replaced. Any other that exists and differs raises `Conflict`, unless
        `overwrite`. Files appear once all have come. A folder goes without its `.env` files
        and keys.

        Example:
            hosts.upload("data", "/tmp/data")
        """
        source = Path(os.path.abspath(arguments.local_path(_checked_path(local, "local"))))  # noqa: PTH100
        target, overwrite = _checked_path(remote, "remote"), arguments.flag(overwrite, "overwrite")
        with translated():
            entries, left_out = listing(source)
            private = {
                name for name, size in entries if name and size and holds_credentials(source / name)
            }
        entries = [entry for entry in entries if entry[0] not in private]
        remedy = "To send one, upload it by its own name."
        report_left_out(f"The upload of {source} leaves out credentials", sorted(private), remedy)

        def copy_to(visit: Visit, _: int) -> str:
            visit.left_out = left_out
            return visit.upload(source, entries, target, overwrite=overwrite)

        return self._on_all(copy_to, Progress(quiet=arguments.flag(quiet, "quiet")))

    def download(
        self,
        remote: str | os.PathLike[str],
        local: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        quiet: bool = False,
    ) -> list[Path]:
        """Copy a file or a folder from each host, and return the path of each copy.

        From one host, `local` and `overwrite` work as in `upload`. From several, `local` is a
        folder, and each host's copy goes in a folder of its own there: `host-0`, `host-1`.

        Example:
            hosts.download("/tmp/profile", "profiles")
        """
        source, target = _checked_path(remote, "remote"), _checked_path(local, "local")
        overwrite = arguments.flag(overwrite, "overwrite")
        if len(self) > 1 and arguments.local_path(target).is_file():
            raise InvalidSpec(
                f"{target} is a file, and {len(self)} hosts' copies need a folder. Name one, or "
                "choose one host, as in hosts[0].download(...)."
            )

        def copy_from(visit: Visit, number: int) -> Path:
            own = target if len(self) == 1 else f"{target}/host-{number}/"
            return visit.download(source, own, overwrite=overwrite)

        return self._on_all(copy_from, Progress(quiet=arguments.flag(quiet, "quiet")))

    def forward(self, port: int, *, proxy: bool = False) -> DashboardLink:
        """A link to the web pages on a port of one host, such as TensorBoard's.

        It waits up to 30 s for the port to answer, and passes GET and POST but no websockets. The
        pages are kept apart from Jupyter, unless `proxy`, as in `Cluster.ray_dashboard`.

        Example:
            hosts[0].exec("tensorboard --logdir /tmp/logs &")
            hosts[0].forward(6006)
        """
        port, proxy = arguments.count(port, "port", least=1), arguments.flag(proxy, "proxy")
        if port > _LAST_PORT:
            raise InvalidSpec(f"port must be from 1 to {_LAST_PORT}, not {port}.")
        if len(self) > 1:
            raise InvalidSpec(f"A link leads to one host. Choose it: hosts[0].forward({port}).")
        monitor, pod = self._monitor, self._pods[0]

        def locate() -> tuple[Address, dict[str, str]]:
            now = _running(monitor.state, pod)
            return Address(now.name, port, run=f"{now.uid}/{now.restarts}"), {}

        def has_lost(address: Address) -> bool:
            try:
                return locate()[0] != address
            except Error:
                return True

        monitor.current()
        _until_listening(monitor, locate()[0])
        for closed in [key for key, link in _links.items() if link.closed]:
            del _links[closed]
        if (key := (monitor, pod.name, port, proxy)) not in _links:
            call = f"forward({port}, proxy=True)"
            site = Site(f"port {port} of {pod.name}", call, locate, has_lost, takes_posts=True)
            _links[key] = DashboardLink(monitor, site, proxy=proxy)
        return _links[key]

    def _masking(
        self, raw: bool, *, patience: float
    ) -> Callable[[dict[str, Any]], Callable[[str], str]]:
        """Give each host's reply a mask that knows its Pod's secrets, and those of Ray's jobs.

        Ray may be down, so it has `patience` seconds to list them.
        """
        ray, jobs = self._monitor.current_ray(), []
        if not arguments.flag(raw, "raw"):
            with contextlib.suppress(Error), Deadline(patience).enforced():
                jobs = [job.get("runtime_env") for job in ray.items("/api/jobs/")]
        secrets = ray.secrets()
        return lambda reply: Masker(*jobs, reply.get("environment"), secrets=secrets, raw=raw).mask

    def _on_all(self, work: Callable[[Visit, int], T], progress: Progress | None = None) -> list[T]:
        return self._results(self._on_each(work, progress))

    def _on_each(
        self, work: Callable[[Visit, int], T], progress: Progress | None = None
    ) -> list[T | Error]:
        """Visit the hosts, a few at a time, and return each one's result or error."""
        ray, stop = self._monitor.current_ray(), threading.Event()
        visits: list[Visit] = []

        def visit(pod: Pod, number: int) -> T | Error:
            try:
                visits.append(
                    own := Visit(ray, _running(self._monitor.state, pod), self._folder, stop)
                )
                return work(own, number)
            except Error as error:
                return error

        at_once = _AT_ONCE_BY_GATEWAY if shares_streams(ray.client) else _AT_ONCE
        threads: list[threading.Thread] = []
        pool = ThreadPoolExecutor(
            at_once, "kuberay-nb exec", lambda: threads.append(threading.current_thread())
        )
        futures = []
        try:
            for pod, number in zip(self._pods, self._numbers, strict=True):
                futures.append(pool.submit(visit, pod, number))
            while waiting := wait(futures, _TICK_SECONDS).not_done:
                if progress:
                    progress.show(_copied(visits, len(self) - len(waiting), len(self)))
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            wait([future for future in futures if not future.cancelled()], ENDING_SECONDS)
            ray.client.in_flight.end(threads)
        outcomes = [future.result() for future in futures]
        if progress:
            done = sum(not isinstance(outcome, Error) for outcome in outcomes)
            progress.show(_copied(visits, done, len(self)))
        left_out = sorted({name for visit in visits for name in visit.left_out})
        remedy = "Of links, it follows only those to files."
        report_left_out("The copy leaves out what is no file or plain folder", left_out, remedy)
        return outcomes

    def _results(self, outcomes: Sequence[T | Error]) -> list[T]:
        """The results, or else an error that says once for each cause which hosts it struck."""
        errors = [outcome for outcome in outcomes if isinstance(outcome, Error)]
        results = [outcome for outcome in outcomes if not isinstance(outcome, Error)]
        if not errors:
            return results
        struck: dict[str, list[str]] = {}
        for number, outcome in zip(self._numbers, outcomes, strict=True):
            if isinstance(outcome, Error):
                struck.setdefault(str(outcome), []).append(str(number))
        lines = [
            f"Host{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {cause}"
            for cause, numbers in struck.items()
        ]
        if results:
            lines.append(f"It succeeded on the other {counted(len(results), 'host')}.")
        raise type(errors[0])("\n".join(lines))


def _running(state: State, pod: Pod) -> Pod:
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


def _until_listening(monitor: ClusterMonitor, address: Address) -> None:
    deadline, progress = Deadline(_LISTEN_SECONDS), Progress(quiet=False)
    with contextlib.closing(PodHttp(monitor.ray.client, monitor.ray.namespace)) as http:
        while True:
            try:
                with deadline.round():
                    http.send(address, PodRequest("HEAD", "/"))
                return
            except Unreachable as error:
                if deadline.passed:
                    raise Unreachable(f"{error} A web server must be listening there.") from None
            progress.show(f"Waiting for a web server on port {address.port} of {address.pod}")
            deadline.sleep(_TICK_SECONDS)


def _copied(visits: Sequence[Visit], done: int, hosts: int) -> str:
    moved = sum(min(visit.moved_bytes, visit.total_bytes) for visit in visits)
    # Hosts that have yet to start count as the others' mean.
    sizes = [visit.total_bytes for visit in visits if visit.total_bytes] or [0]
    total = sum(sizes) + sum(sizes) / len(sizes) * (hosts - len(visits))
    hosts_done = f"{done} of {counted(hosts, 'host')} done"
    return f"{format_bytes(moved)} of {format_bytes(total)} sent, {hosts_done}"


def _checked_command(command: object) -> str | list[str]:
    words = list(map(arguments.plain, command)) if isinstance(command, list | tuple) else [command]
    texts = [word for word in words if isinstance(word, str) and "\0" not in word]
    if not (texts and texts == words and texts[0].strip()):
        raise InvalidSpec(
            f'command must be text such as "df -h", or a list of words, not {shown(command)}. To '
            "call a function, use run()."
        )
    return command if isinstance(command, str) else texts


def _checked_path(path: object, what: str) -> str:
    text = arguments.plain(path)
    if not (isinstance(text, str) and text and "\0" not in text) or "://" in text:
        raise InvalidSpec(f"{what} must be the path of a file or folder, not {shown(path)}.")
    return text
