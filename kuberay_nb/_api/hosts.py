"""The handle of some hosts, each with a warm process that runs cells."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kuberay_nb._api.cell_output import CellOutput, describe_errors
from kuberay_nb._api.pods import Pods
from kuberay_nb._core.errors import CellFailed, InvalidSpec
from kuberay_nb._core.wording import counted
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._ray.cells import Cells, Ending, Released
from kuberay_nb._ray.hold import Hold
from kuberay_nb._ray.remote import values
from kuberay_nb._ray.stacks import Stacks, of_pods
from kuberay_nb._ray.sync import Folder

if TYPE_CHECKING:
    from typing_extensions import Self


class Interrupted(KeyboardInterrupt):
    """An interrupt that says where each host was."""

    def _render_traceback_(self) -> list[str]:
        return [f"KeyboardInterrupt: {self}"]


class Hosts(Pods):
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
        super().__init__(monitor, hold.pods)
        self._hold, self._folder = hold, hold.folder
        folder = None if working_dir is None else Folder(working_dir, hold.excludes)

        def output(hosts: Sequence[int]) -> CellOutput:
            return CellOutput({host: f"host {host}" for host in hosts}, hold.masker)

        self._cells = Cells(hold, output, folder=folder, allow_pickle=allow_pickle)

    def __repr__(self) -> str:
        pods = [self._hold.pods[number].name for number in self._numbers]
        names = ", ".join(pods if len(pods) < 5 else [pods[0], "...", pods[-1]])
        return f"<Hosts: {counted(len(self), 'host')} of group {self._pods[0].group!r}: {names}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        labels = {n: f"host {n} (Pod {self._hold.pods[n].name})" for n in self._numbers}
        parts = [
            describe_errors(
                {host: end.detail for host, end in failed.items() if end.outcome in outcomes},
                labels,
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
