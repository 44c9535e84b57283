"""Workers that Ray kills, and those that keep dying."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from kuberay_nb._core.manifest import dig
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.field import Problem
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot, Row, named, seconds_of
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import sentence

_USE = re.compile(r"[\d.]+GB / [\d.]+GB")
_OFTEN = 2
_LATELY_SECONDS, _RECENT_SECONDS = 120, 3600


@rule(
    "memory-kill",
    "warning",
    "Give the group more memory, or run fewer at once by raising num_cpus or memory in "
    "@ray.remote, or have each hold less.",
)
def memory_kill(ray: RaySnapshot) -> Iterator[Problem]:
    """Ray's memory monitor killed a task or an actor. An error if the job then failed."""
    actors = [row for row in ray.actors if dig(row, "death_cause", "oom_context")]
    tasks = [row for row in ray.tasks if row.get("error_type") == "OUT_OF_MEMORY"]
    for rows in _by_job(ray, [*tasks, *actors]):
        row, run = rows[0], ray.run_of(rows[0])
        time = seconds_of(row, "end_time_ms")
        use = _USE.search(f"{row.get('error_message')} {row.get('death_cause')}")
        who, pod = named(row), ray.pod_of.get(row.get("node_id") or "")
        if run and pod in run.pods:
            who = f"Host {run.pods.index(pod)}"
        last = max(seconds_of(row, "end_time_ms") or ray.now for row in rows)
        is_fatal = run and run.status == "FAILED" and (run.ended or 0) - last < _LATELY_SECONDS
        yield ray.at(row).problem(
            f"{who} was killed by Ray's memory monitor{ray.where(row)}"
            f"{f' {ray.when(time)}' if time else ''}, as the node was running out of memory"
            f"{f' ({use[0]})' if use else ''}. The job had {counted(len(rows), 'such kill')}.",
            severity="error" if is_fatal else None,
        )


@rule(
    "actor-restarting",
    "warning",
    "See why it dies in hosts(POD).logs(). A process that leaves no traceback was killed, often "
    "for memory, crashed in native code, or called exit.",
)
def actor_restarting(ray: RaySnapshot) -> Iterator[Problem]:
    """An actor keeps dying, and Ray keeps restarting it."""
    actors = sorted(ray.actors, key=_restarts, reverse=True)
    for row, *others in _by_job(ray, (row for row in actors if _restarts(row) >= _OFTEN)):
        said = dig(row, "death_cause", "actor_died_error_context", "error_message", default="")
        more = f" So did {counted(len(others), 'other actor')}." if others else ""
        last = f" Ray says: {sentence(said)}" if "worker process has died" in said else ""
        yield ray.at(row).problem(
            f"{named(row)} keeps dying: it was restarted {_restarts(row)} times, last"
            f"{ray.where(row) or ' just now'}.{more}{last}"
        )


@rule("task-retrying", "warning", "Fix what makes it fail, and give max_retries a low bound.")
def task_retrying(ray: RaySnapshot) -> Iterator[Problem]:
    """A task of a running job keeps failing, and Ray keeps running it again."""
    failed = [
        row
        for row in sorted(ray.tasks, key=lambda row: -row["attempt_number"])
        if row["type"] == "NORMAL_TASK"
        and row["attempt_number"] > _OFTEN
        and ray.now - (seconds_of(row, "end_time_ms") or ray.now) < _LATELY_SECONDS
        and row.get("error_type") in ("WORKER_DIED", "TASK_EXECUTION_EXCEPTION")
    ]
    for row, *_ in _by_job(ray, failed):
        if not ((run := ray.run_of(row)) and run.ended):
            has_died = row["error_type"] == "WORKER_DIED"
            said = (row.get("error_message") or "").strip().rpartition("\n")[2]
            yield ray.at(row).problem(
                f"{named(row)} keeps failing, and is retried: attempt {row['attempt_number'] + 1} "
                f"ended{ray.where(row)}. {'Its worker process died.' if has_died else said}",
                actor_restarting.fix if has_died else None,
            )


def _restarts(actor: Row) -> int:
    """Restarts less those that are no fault of the actor's. Old versions of Ray give no count."""
    excused = ("node_preemption", "lineage_reconstruction")
    count = int(actor.get("num_restarts") or 0)
    return count - sum(int(actor.get(f"num_restarts_due_to_{why}") or 0) for why in excused)


def _by_job(ray: RaySnapshot, rows: Iterable[Row]) -> Iterable[list[Row]]:
    """Gather rows by job. Of a driver that was not submitted, only the living and recent count."""
    found: dict[str, list[Row]] = {}
    for row in ray.asked(rows):
        age = ray.now - (seconds_of(row, "end_time_ms") or ray.now)
        if ray.run_of(row) or (row["state"] != "DEAD" and age < _RECENT_SECONDS):
            found.setdefault(row["job_id"], []).append(row)
    return found.values()
