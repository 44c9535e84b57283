"""The handle of some hosts, each with a warm process that runs cells."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kuberay_nb._api.cell_output import CellOutput, describe_errors
from kuberay_nb._api.interactive import Closing, DashboardLink, Interactive
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import CellFailed, Error, Forbidden, InvalidSpec, WaitTimeout, shown
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.redaction import KEY_LINES, Masker
from kuberay_nb._core.timing import Deadline
from kuberay_nb._core.wording import counted, last_lines
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._ray.cells import Cells, Ending
from kuberay_nb._ray.dashboard_relay import forwarded_port
from kuberay_nb._ray.hold import Hold, Released
from kuberay_nb._ray.inside import Visit, logs_through_ray, results, translated, visit_each
from kuberay_nb._ray.jobs import runtime_envs
from kuberay_nb._ray.metrics import nodes_by_pod, read_summary
from kuberay_nb._ray.remote import values
from kuberay_nb._ray.remote.inside import listing
from kuberay_nb._ray.stacks import Stacks, of_pods
from kuberay_nb._ray.sync import Folder
from kuberay_nb._spec.files.credentials import holds_credentials, report_left_out

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

_LAST_PORT = 65535
_LINES_IN_ERROR = 10


class Interrupted(KeyboardInterrupt):
    """An interrupt that says where each host was."""

    def _render_traceback_(self) -> list[str]:
        return [f"KeyboardInterrupt: {self}"]


class Hosts(Closing):
    """Hosts that run cells together and keep their variables, from `Cluster.hosts`.

    `%%on hosts` runs a notebook's cell on them. `hosts[0]` and `hosts[1:]` are some of them.
    A `with` block closes them at its end.
    """

    def __init__(
        self,
        monitor: ClusterMonitor,
        hold: Hold,
        *,
        working_dir: str | os.PathLike[str] | None,
        allow_pickle: bool,
    ) -> None:
        self._monitor, self._hold = monitor, hold
        # A subset has some of these, and shares every other attribute.
        self._numbers = list(range(len(hold.pods)))
        folder = None if working_dir is None else Folder(working_dir, hold.excludes)
        self._cells = Cells(hold, CellOutput, folder=folder, allow_pickle=allow_pickle)

    def __repr__(self) -> str:
        pods, group = [self._hold.pods[n].name for n in self._numbers], self._hold.pods[0].group
        names = ", ".join(pods if len(pods) < 5 else [pods[0], "...", pods[-1]])
        return f"<Hosts: {counted(len(self), 'host')} of group {group!r}: {names}>"

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> Self:
        subset, numbers = copy.copy(self), self._numbers
        try:
            chosen = numbers[index] if isinstance(index, slice) else [numbers[index]]
        except TypeError:
            raise InvalidSpec(
                f"Choose hosts by position, as in hosts[0] or hosts[1:], not by {index!r}."
            ) from None
        except IndexError:
            chosen = []
        if not chosen:
            raise IndexError(f"There is no host there: they run from 0 to {len(self) - 1}.")
        subset._numbers = chosen
        return subset

    def run(self, code: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
        """Run a function or source text on every host at once, and return each host's value.

        The value of source is its last expression's, and its variables stay for later calls. The
        values may take 256 MiB in all. If a host fails, the others are stopped, and it raises
        `CellFailed`. A host that goes on waiting for 10 s after that, or after Interrupt, as in a
        collective, gets a fresh process. One that is computing has five minutes.

        Example:
            hosts.run("import os; rank = int(os.environ['TPU_WORKER_ID'])")
            hosts.run("rank * 2")
        """
        if isinstance(code, str) and (args or kwargs):
            raise InvalidSpec("Source text takes no arguments. Pass a function that does.")
        if not (isinstance(code, str) or callable(code)):
            raise InvalidSpec(f"run takes a function or source text, not {type(code).__name__}.")
        endings = self._run(code if isinstance(code, str) else (code, args, kwargs), show=False)
        allow_pickle = self._cells.allow_pickle
        try:
            return [
                values.loads(endings[n].value, allow_pickle=allow_pickle) for n in self._numbers
            ]
        except values.CannotCross as error:
            why = self._hold.masker.mask(str(error))
            raise CellFailed(f"It ran, but its value cannot come back. {why}") from None

    def stacks(self) -> Stacks:
        """Where the cell or the job on these hosts is now. Hosts with equal stacks are shown once.

        It takes no chips, and disturbs nothing.
        """
        pods = self._hold.pods_now()
        return of_pods(self._monitor.current_ray(), {n: pods[n].name for n in self._numbers})

    def restart(self) -> None:
        """Give these hosts fresh processes, with no variables, and keep their chips.

        If one of them was lost, all the hosts are taken anew.
        """
        try:
            endings, is_interrupted = self._cells.restart(self._numbers)
            is_lost = any(ending.outcome == "lost" for ending in endings.values())
        except Released:
            is_lost = True
        if is_lost:
            self.close()
            endings, is_interrupted = self._cells.restart(self._numbers)
        self._check(endings, is_interrupted)

    def close(self) -> None:
        """End the processes of all the hosts, and give their chips back. A later cell starts anew.

        Files that cells wrote stay for as long as their Pods do.
        """
        self._cells.disconnect()
        self._hold.release()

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

        return results(self._visit(run))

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

        outcomes = self._visit(read)
        if all(isinstance(outcome, Error) for outcome in outcomes.values()):
            results(outcomes)
        return "".join(
            outcome if isinstance(outcome, str) else f"==> host {number}: not read. {outcome}\n"
            for number, outcome in outcomes.items()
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

        return results(self._visit(copy_to, Progress(quiet=arguments.flag(quiet, "quiet"))))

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

        return results(self._visit(copy_from, Progress(quiet=arguments.flag(quiet, "quiet"))))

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
        site = forwarded_port(self._monitor.current_ray(), self._hold.pods[self._numbers[0]], port)
        return Interactive(self._monitor).link(site, proxy=proxy)

    def _masking(
        self, raw: bool, *, patience: float
    ) -> Callable[[dict[str, Any]], Callable[[str], str]]:
        """Give each host's reply a mask that knows its Pod's secrets, and those of Ray's jobs.

        Ray may be down, so it has `patience` seconds to list them.
        """
        ray, envs = self._monitor.current_ray(), []
        if not arguments.flag(raw, "raw"):
            with contextlib.suppress(Error), Deadline(patience).enforced():
                envs = runtime_envs(ray)
        secrets = ray.secrets()
        return lambda reply: Masker(*envs, reply.get("environment"), secrets=secrets, raw=raw).mask

    def _visit(
        self, work: Callable[[Visit, int], T], progress: Progress | None = None
    ) -> dict[int, T | Error]:
        pods = {number: self._hold.pods[number] for number in self._numbers}
        return visit_each(self._monitor.current_ray(), pods, work, self._hold.folder, progress)

    def _run_cell(self, source: str) -> None:
        self._run(source, show=True)

    def _run(self, code: str | tuple[Any, ...], *, show: bool) -> Mapping[int, Ending]:
        endings, is_interrupted = self._cells.run(self._numbers, code, show=show)
        self._check(endings, is_interrupted)
        return endings

    def _check(self, endings: Mapping[int, Ending], is_interrupted: bool) -> None:
        """Raise unless every host got to the end. Causes come before their effects."""
        failed = {host: end for host, end in sorted(endings.items()) if end.outcome != "done"}
        if not (failed or is_interrupted):
            return
        parts = [
            describe_errors(
                {host: end.detail for host, end in failed.items() if end.outcome in outcomes},
                [pod.name for pod in self._hold.pods],
                self._hold.masker,
            )
            for outcomes in (("lost", "died", "raised", "unsent"), ("interrupted", "killed"))
        ]
        outcomes = {ending.outcome for ending in failed.values()}
        if outcomes & {"died", "killed"}:
            state = "If JAX had joined the hosts, it ends them all: call restart()."
        else:
            state = "" if "lost" in outcomes else "Variables are kept."
        if is_interrupted:
            raise Interrupted("\n\n".join(filter(None, [f"The cell was stopped. {state}", *parts])))
        headline = "It ran, but its value cannot come back." if outcomes == {"unsent"} else ""
        if parts[1]:
            parts.insert(1, "So the cell was stopped on the others.")
        headline = f"{headline or 'The cell failed.'} {state}".strip()
        raise CellFailed("\n\n".join(filter(None, [headline, *parts])))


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
