"""The Python stacks of what runs on some hosts: asking for them, comparing and showing them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kuberay_nb._core.errors import Conflict, Error, Unreachable
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.stacks import Activity, Frame, Process
from kuberay_nb._core.timing import Deadline
from kuberay_nb._core.wording import hosts_named
from kuberay_nb._ray import jobs
from kuberay_nb._ray.client import RayApi, head_pod
from kuberay_nb._ray.inside import Visit, results, visit_each
from kuberay_nb._ray.jobs import Submitted
from kuberay_nb._spec.programs import LOADER, PAYLOAD, packed, source

_MARK = "stacks"
_ANSWER = re.compile(rf"^{_MARK} (\{{.*\}})\n", re.MULTILINE)
_ANSWER_SECONDS = 150
_WATCH_SECONDS = 12
_WIDTH = 120
_OURS, _WARM = "<kuberay-nb ", "the cells' process"
_UNWATCHED = "no stack: it is not Python, or was started with -I, -E, -S or another PYTHONPATH"
_SILENT = "no stack: it did not answer, so it may be stopped, ending, or waiting for a disk"


@dataclass(frozen=True, repr=False)
class Stacks:
    """Where the Python processes of some hosts are, from `stacks()` of a run, a job or hosts.

    Printed, it shows equal hosts once and the odd ones first. Two are equal if no thread has moved.

    Example:
        print(run.stacks())
    """

    hosts: Mapping[int, tuple[Process, ...] | None]
    """Each host's processes, with every thread and frame. None if the host did not answer."""

    @property
    def groups(self) -> list[list[int]]:
        """The hosts that show alike, the fewest first."""
        alike: dict[object, list[int]] = {}
        for host, processes in sorted(self.hosts.items()):
            key = processes and frozenset(map(_shown, processes))
            alike.setdefault(key, []).append(host)
        return sorted(alike.values(), key=len)

    def to_dict(self) -> dict[int, Any]:
        """`hosts` as plain data: a process has `pid`, `command`, `threads` and `problem`."""
        return dict(dataclasses.asdict(self)["hosts"])

    def __repr__(self) -> str:
        groups = self.groups
        places = [_place(self.hosts[group[0]], len(group)) for group in groups]
        names = [hosts_named(group) for group in groups]
        subjects = list(names)
        if len(groups) > 1 and len(groups[-1]) > len(groups[-2]):
            subjects[-1] = f"the other {len(groups[-1])}"
        summary = "; ".join(map(" ".join, zip(subjects, places, strict=True)))
        lines = [f"{summary[:1].upper()}{summary[1:]}."]
        for name, group in zip(names, groups, strict=True):
            processes = self.hosts[group[0]] or ()
            first = {_shown(process): process for process in reversed(processes)}
            for shown, count in Counter(map(_shown, processes)).items():
                more = f", and {count - 1} alike" if count > 1 else ""
                lines += ["", f"{name.capitalize()}: {first[shown].command}{more}"]
                lines += _process_lines(shown)
        return "\n".join(lines)


def of_job(ray: RayApi, job: Submitted) -> Stacks:
    """The stacks of a running job, on its hosts or on the head."""
    if job.status != "RUNNING":
        advice = "See its log." if job.is_over else "In Python, wait() says what it waits for."
        raise Conflict(f"Job {job.id} is {job.status}, so it has no stacks. {advice}")
    plan, labels = _plan_for(job)
    return from_answer(_ask(ray, plan), labels, job.masker)


def activity_of(ray: RayApi, job: Submitted) -> dict[int, Activity]:
    """Watch a running job's hosts for some seconds. Those that do not answer are left out."""
    plan, labels = _plan_for(job)
    seconds = _WATCH_SECONDS if len(labels) > 1 else 1
    try:
        answer = _watch_by_exec(ray, labels, seconds)
    except Error:
        answer = _ask(ray, {**plan, "watch": seconds})
    return {
        host: Activity(
            processes=processes,
            has_moved=next((one["has_moved"] for one in found if one["threads"]), False),
            cores=sum(one["cores"] for one in found),
            bytes_per_second=sum(one["bytes_per_second"] for one in found),
            is_stopped=any(one["is_stopped"] for one in found),
        )
        for host, processes in from_answer(answer, labels, job.masker).hosts.items()
        if processes is not None
        for found in [answer[labels[host]]]
    }


def _watch_by_exec(ray: RayApi, labels: Mapping[int, str], seconds: float) -> dict[str, Any]:
    """Far quicker than a job, and starts no Ray worker, but needs the right to exec."""
    named, head = {pod.name: pod for pod in ray.cluster.state.pods}, head_pod(ray.cluster.state)
    pods = {host: pod for host, label in labels.items() if (pod := named.get(label, head))}

    def watch(visit: Visit, host: int) -> tuple[str, Any]:
        ask = f"print(json.dumps(observed({labels[host]!r}, {seconds})))"
        reply = visit.run(["python3", "-ISc", f"{source('ask_stacks')}\n{ask}"], _ANSWER_SECONDS)
        with contextlib.suppress(ValueError):
            return labels[host], json.loads(reply["texts"][0])
        raise Unreachable("It gave no stacks.")

    return dict(results(visit_each(ray, pods, watch)))


def _plan_for(job: Submitted) -> tuple[dict[str, Any], dict[int, str]]:
    if job.pods:
        return {"pods": job.pods}, dict(enumerate(job.pods))
    return {"job": job.id}, {0: job.id}


def of_pods(ray: RayApi, pods: Mapping[int, str]) -> Stacks:
    """The stacks of the job or the warm processes on these Pods, which are given by host."""
    masker = Masker(*jobs.runtime_envs(ray), secrets=ray.secrets())
    return from_answer(_ask(ray, {"pods": list(pods.values())}), pods, masker)


def from_answer(answer: Mapping[str, Any], labels: Mapping[int, str], masker: Masker) -> Stacks:
    """Read what `remote/ask_stacks.py` printed."""

    def clean(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = " ".join(masker.mask(value).split())
        return text if len(text) <= _WIDTH else f"{text[: _WIDTH // 2]}…{text[-_WIDTH // 2 :]}"

    def process(found: Mapping[str, Any]) -> Process:
        threads = [
            _without_loader([Frame(**{key: clean(one[key]) for key in one}) for one in thread])
            for thread in found["threads"] or ()
        ]
        problem = "" if threads else _UNWATCHED if found["threads"] is None else _SILENT
        ordered = (*threads[:1], *sorted(threads[1:]))
        command = _WARM if "KUBERAY_NB_WARM" in found["command"] else found["command"]
        return Process(found["pid"], clean(command), ordered, problem)

    return Stacks(
        {
            host: tuple(map(process, answer[label])) if label in answer else None
            for host, label in labels.items()
        }
    )


def _without_loader(frames: list[Frame]) -> tuple[Frame, ...]:
    """A thread less the `python -c` that starts a program of ours, which looks like the user's."""
    rest = tuple(itertools.dropwhile(lambda frame: frame.file == "<string>", frames))
    return rest if rest and rest[0].file.startswith(_OURS) else tuple(frames)


def _ask(ray: RayApi, plan: Mapping[str, Any]) -> dict[str, Any]:
    """Run a job of our own, which takes only the rights of `submit`."""
    env = {"env_vars": {PAYLOAD: packed(plan, "ask_stacks")}}
    body = {"submission_id": jobs.new_id(jobs.ASKING), "entrypoint": f"{LOADER} {_MARK}"}
    job_id, deadline = jobs.start_job(ray, {**body, "runtime_env": env}), Deadline(_ANSWER_SECONDS)
    try:
        while not ((job := jobs.read_submission(ray, job_id)).is_over or deadline.passed):
            time.sleep(0.2)
        if answer := _ANSWER.search(jobs.read_job_log(ray, job_id)):
            return dict(json.loads(answer[1]))
        raise Unreachable(
            f"The Ray job that reads stacks gave none, and is {job.status}. {job.message} In "
            "Python, diagnose() says whether Ray is well."
        )
    finally:
        with contextlib.suppress(Error):
            jobs.stop_job(ray, job_id)


def _shown(process: Process) -> Process:
    """A process less the helper threads of libraries, and less what is inside a library's call."""
    threads = (
        tuple(
            frame
            for is_library, run in itertools.groupby(thread, lambda frame: frame.is_library)
            for frame in (_ends(list(run)) if is_library else run)
        )
        for index, thread in enumerate(process.threads)
        if index == 0 or not all(frame.is_library for frame in thread)
    )
    return dataclasses.replace(process, threads=tuple(threads))


def _ends(frames: list[Frame]) -> list[Frame]:
    return frames if len(frames) <= 2 else [frames[0], frames[-1]]


def _process_lines(process: Process) -> Iterator[str]:
    if process.problem:
        yield f"  {process.problem}"
    for index, (thread, count) in enumerate(Counter(process.threads).items()):
        if index:
            yield "  Another thread:" if count == 1 else f"  {count} more threads:"
        for frame in thread:
            code = f": {frame.code}" if frame.code else ""
            yield f"{'    ' if index else '  '}{frame.file}:{frame.line} in {frame.function}{code}"


def _place(processes: Sequence[Process] | None, hosts: int) -> str:
    """The innermost line of the user's own code, and the library's function that it waits in."""
    verb = "is" if hosts == 1 else "are"
    if not processes:
        return "did not answer" if processes is None else f"{verb} running no job or cell"
    threads = [thread for process in processes for thread in process.threads]
    if not threads:
        return f"{verb} running `{processes[0].command}`"
    thread = next((t for t in threads if not all(f.is_library for f in t)), threads[0])
    own = next((frame for frame in reversed(thread) if not frame.is_library), thread[-1])
    if own.is_library and thread[0].file.startswith(_OURS):
        return f"{verb} between cells"
    inside = "" if own is thread[-1] else f", inside `{thread[-1].function}` of {thread[-1].file}"
    return f"{verb} in `{own.file}:{own.line}` ({own.function}){inside}"
