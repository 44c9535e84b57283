"""Jobs that are hung, slow or only quiet. A silent job's hosts were watched for some seconds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.stacks import Activity, Frame
from kuberay_nb._core.wording import duration
from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot, Run, named, seconds_of
from kuberay_nb._doctor.rule import rule

SILENT_SECONDS = 20
"""A job that has printed since is not watched."""
# After this long, a line that looks like work is no excuse for keeping the others waiting.
_EXCUSED_SECONDS = 1800
_BUSY_CORES, _BUSY_BYTES_PER_SECOND = 0.05, 50_000
# A host that waits for ever writes next to nothing, while a step that ends is answered.
_STEPPING_BYTES_PER_SECOND = 20

_COMPILING = re.compile(r"backend_compile|compile_or_get_cached|_cached_compilation|lower_jaxpr")
_SAVING = re.compile(r"checkpoint|ckpt|orbax|(?<![a-z])save|upload", re.IGNORECASE)
_PEERS = re.compile(
    r"\bp(sum|mean|max|min|permute)|all_?(gather|reduce|to_all)|barrier|sync_global|broadcast"
    r"|block_until_ready|device_get|distributed\.initialize"
)
_FRAMEWORKS = ("jax/", "jaxlib/", "torch/distributed/", "torch_xla/")
_BLOCKING = re.compile(
    r"sleep\(|\.(acquire|get|wait|join|recv\w*|read\w*|accept|result)\(|\bopen\(|^with .*lock"
)


class _Doing(IntEnum):
    """What a host does, the likeliest to keep the others waiting first."""

    STOPPED = 0
    BLOCKED = 1
    ENDED = 2
    UNKNOWN = 3
    WAITING_FOR_PEERS = 4


@dataclass
class _Place:
    """The hosts that are on one line of the user's code."""

    doing: _Doing
    stack: Sequence[Frame]
    hosts: list[int]
    work: str = ""

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.hosts[:4])) + (" and more" if self.hosts[4:] else "")
        who = f"host {shown} is" if len(self.hosts) == 1 else f"hosts {shown} are"
        if self.doing in (_Doing.STOPPED, _Doing.ENDED):
            is_stopped = self.doing == _Doing.STOPPED
            return f"{who} {'stopped by a signal' if is_stopped else 'at the end of the program'}"
        if not self.stack:
            return f"{who} {self.work or 'idle'} in a program that gives no stack"
        own, last = _own(self.stack)[-1], self.stack[-1]
        code = f": `{own.code}`" if own.code else ""
        inside = "" if own is last else f", inside {last.function} of {last.file}"
        verb = self.work or "waiting"
        return f"{who} {verb} at {own.file}:{own.line} in {own.function}{code}{inside}"


@rule(
    "job-hung",
    "warning",
    "Find what that line waits for, and give it a timeout. In Python, stacks() shows every "
    "thread, and stop() frees the chips.",
)
def job_hung(ray: RaySnapshot) -> Problems:
    """A job is silent, and one host stands still somewhere else while the others wait for it."""
    for run in ray.runs:
        if _is_hung(run, places := _places(run)):
            odd, fix = places[0], None
            if odd.doing == _Doing.STOPPED:
                fix = "Send its process SIGCONT, or stop the job and submit it again."
            elif odd.doing in (_Doing.ENDED, _Doing.WAITING_FOR_PEERS):
                fix = (
                    "Have every host make the same collective calls in the same order: look for a "
                    "branch on process_index(), or for hosts with unequal numbers of batches."
                )
            yield run.at.problem(
                f"The job hangs, silent for at least {duration(run.silent_seconds)}: {odd} (Pod "
                f"{run.pods[odd.hosts[0]]}). Meanwhile {'; '.join(map(str, places[1:4]))}.",
                fix,
            )


@rule(
    "job-spilling",
    "note",
    "Give the group a larger object store, or keep fewer objects at a time. In Python, "
    'cluster.spill(by="job") says whose objects they are.',
)
def job_spilling(ray: RaySnapshot) -> Problems:
    """A job runs on a Pod that has read more spilled objects back than its object store holds."""
    at_work = [row for row in (*ray.tasks, *ray.actors) if row["state"] in ("RUNNING", "ALIVE")]
    for run in ray.runs:
        nodes = {row["node_id"] for row in at_work if row["job_id"] == run.ray_id}
        stores = [(store, node) for node, store in ray.stores.items() if node in nodes]
        if stores and not (run.ended or run.pods):
            (restored, spilled, size), node = max(stores)
            if restored > size > 0:
                yield run.at.problem(
                    f"The job may be slowed by spilling. In all, its Pod "
                    f"{ray.pod_of.get(node)} has spilled {format_bytes(spilled)} to disk and read "
                    f"{format_bytes(restored)} back, through an object store of "
                    f"{format_bytes(size)}."
                )


@rule(
    "job-quiet",
    "note",
    "Wait, or read its stacks twice to see whether it moves. In Python, that is stacks().",
)
def job_quiet(ray: RaySnapshot) -> Problems:
    """A job is silent but shows no sign of a fault, as while it compiles or saves a checkpoint."""
    for run in ray.runs:
        if (places := _places(run)) and not _is_hung(run, places):
            where = "; ".join(map(str, places[:3]))
            running = [row for row in ray.tasks if row["state"] == "RUNNING" and not run.pods]
            own = [row for row in running if row["job_id"] == run.ray_id]
            if row := min(own, key=lambda row: seconds_of(row, "start_time_ms"), default=None):
                age = ray.now - (seconds_of(row, "start_time_ms") or ray.now)
                where += f". {named(row)} has run for {duration(age)}{ray.where(row)}"
            yield run.at.problem(
                f"The job has printed nothing for at least {duration(run.silent_seconds)}: "
                f"{where if run.pods else where.replace('host 0', 'its driver', 1)}."
            )


def _is_hung(run: Run, places: list[_Place]) -> bool:
    if len(places) < 2:
        return False
    if places[0].doing == _Doing.STOPPED:
        return True
    if any(host.has_moved for host in run.hosts.values()):
        return False
    is_waited_for = places[-1].doing >= _Doing.UNKNOWN and bool(places[-1].stack)
    if run.silent_seconds > _EXCUSED_SECONDS:
        return is_waited_for and not any(
            place.work in ("compiling", "moving on") for place in places
        )
    return is_waited_for and not any(place.work for place in places)


def _places(run: Run) -> list[_Place]:
    found: dict[object, _Place] = {}
    if not any(host.processes for host in run.hosts.values()):
        return []  # it has just ended, or `submit` did not start it
    for number, host in sorted(run.hosts.items()):
        stack = next((process.threads[0] for process in host.processes if process.threads), ())
        doing = _doing(host, stack)
        place = found.setdefault((doing, *_own(stack)), _Place(doing, stack, []))
        place.hosts.append(number)
        place.work = place.work or _work(host, stack, doing)
    return sorted(found.values(), key=lambda place: (place.doing, len(place.hosts)))


def _doing(host: Activity, stack: Sequence[Frame]) -> _Doing:
    if host.is_stopped:
        return _Doing.STOPPED
    if not stack:
        return _Doing.UNKNOWN if host.processes else _Doing.ENDED
    own, last = _own(stack)[-1], stack[-1]
    # JAX meets the other hosts once more as Python exits.
    if last.function == "shutdown" and last.file.startswith("jax/"):
        return _Doing.ENDED
    if last.file.startswith(_FRAMEWORKS) or _PEERS.search(f"{own.function} {own.code}"):
        return _Doing.WAITING_FOR_PEERS
    return _Doing.BLOCKED if last.is_library or _BLOCKING.search(own.code) else _Doing.UNKNOWN


def _work(host: Activity, stack: Sequence[Frame], doing: _Doing) -> str:
    """What shows that a host is not stuck, if anything does."""
    if any(_COMPILING.search(frame.function) for frame in stack):
        return "compiling"
    words = " ".join(f"{frame.function} {frame.code}" for frame in _own(stack)[-2:])
    if doing != _Doing.WAITING_FOR_PEERS and _SAVING.search(words):
        return "saving"
    if host.bytes_per_second > _BUSY_BYTES_PER_SECOND:
        return "reading or writing"
    if host.cores > _BUSY_CORES:
        return "computing"
    is_stepping = doing >= _Doing.UNKNOWN and host.bytes_per_second > _STEPPING_BYTES_PER_SECOND
    return "moving on" if host.has_moved or is_stepping else ""


def _own(stack: Sequence[Frame]) -> Sequence[Frame]:
    """The frames of the user's code, or all if it is installed as a library."""
    return [frame for frame in stack if not frame.is_library] or stack
