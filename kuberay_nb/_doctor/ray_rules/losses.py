"""Heads, nodes and workers that Ray has lost. Nobody need have been watching at the time."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Forbidden
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot, Row, Run, named, seconds_of
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import condition, latest, seconds, sentence

# Kubernetes' times are whole seconds, by other clocks than Ray's.
_SKEW_SECONDS = 2
# Ray takes this long to give up on a node that has gone silent.
_NOTICE_SECONDS = 60
_DELETED = "was deleted"
_DEATHS = ("NODE_DIED", "WORKER_DIED", "ACTOR_DIED", "ACTOR_UNAVAILABLE")
_TAKEN = ("Evicted", "Preempted", "Preempting", "TaintManagerEviction", "NodeNotReady", "ScaleDown")

_USE = re.compile(r"[\d.]+GB / [\d.]+GB")
_OFTEN = 2
_LATELY_SECONDS, _RECENT_SECONDS = 120, 3600


@dataclass(frozen=True)
class _Loss:
    pod: str
    time: float
    how: str
    """Completes "The Pod …"."""
    is_followup: bool = False
    """Whether KubeRay deleted it, as it does with the rest of a broken slice."""
    node: str = ""
    """Ray's id, once Ray has noticed."""


@rule(
    "head-replaced",
    "warning",
    "Submit the lost jobs again, from their last checkpoint. Keep the head on an on-demand node, "
    "with enough memory.",
)
def head_replaced(ray: RaySnapshot) -> Problems:
    """The head was replaced or restarted, so Ray's jobs are lost. A note once work has resumed."""
    loss, live = _lost_head(ray.live), ray.live
    what = f"The head Pod {loss.pod} {loss.how} {ray.when(loss.time)}." if loss else ""
    if ray.is_forgotten:
        what = what or "Ray's head has been replaced or stopped since the job began."
        yield Run(id=ray.only or "", status="").at.problem(
            f"The job was lost with Ray's head, and so was its log. {' '.join(what.split())}",
            severity="error",
        )
    elif loss and ray.only is None and ray.now - loss.time < _RECENT_SECONDS:
        has_resumed = any(run.started > loss.time for run in (*ray.runs, *ray.others))
        yield live.top.problem(
            f"{' '.join(what.split())} Any job that ran then was lost, with its log and objects.",
            severity="note" if has_resumed or _was_asked_for(live, loss) else None,
        )


@rule(
    "node-lost",
    "error",
    "Once the cluster is whole, submit the job again, from its last checkpoint. If Pods are "
    "taken often, use on-demand nodes.",
)
def node_lost(ray: RaySnapshot) -> Problems:
    """A Pod went while a job used it. A warning if the job lived on, and a note if none did."""
    losses, told = _lost_workers(ray), set()
    for run in ray.runs:
        if own := _losses_of(run, losses, ray):
            first, *rest = sorted(own, key=lambda loss: (loss.is_followup, loss.time))
            told.update(own)
            who = f"Pod {first.pod}"
            if first.pod in run.pods:
                who = f"host {run.pods.index(first.pod)}, {who},"
            more = f" {counted(len(rest), 'more Pod')} went too." if rest else ""
            if any(loss.is_followup for loss in rest) and run.pods:
                more = " KubeRay then replaced its whole slice."
            is_fatal = run.status == "FAILED" or bool(run.pods)
            yield run.at.problem(
                f"The job lost a node: {who} {first.how} {ray.when(first.time)}.{more}",
                None if is_fatal else "Ray runs the lost work again, if it has retries left.",
                severity=None if is_fatal else "warning",
            )
    began = max((run.started for run in (*ray.runs, *ray.others)), default=0)
    began = max(began, ray.now - _RECENT_SECONDS)
    idle = [loss for loss in losses if loss.time > began and not loss.is_followup]
    if ray.only is None and idle and not told:
        last = max(idle, key=lambda loss: loss.time)
        yield ray.live.top.problem(
            f"Ray lost a node: Pod {last.pod} {last.how} {ray.when(last.time)}. Its objects went "
            "with it.",
            "KubeRay replaces it, with the rest of its slice. See the events if you did not do "
            "this.",
            severity="note" if last.how == _DELETED else "warning",
        )


@rule("job-stopped", "note", "Submit it again, with a longer timeout if it needs one.")
def job_stopped(ray: RaySnapshot) -> Problems:
    """The job was stopped. A warning if its timeout did that."""
    for run in ray.runs:
        is_late = "timeout" in run.message
        if run.status == "STOPPED" and (is_late or ray.only):
            yield run.at.problem(
                f"The job was stopped {ray.when(run.ended or ray.now)}. "
                + (run.message if is_late else "Someone asked for that."),
                severity="warning" if is_late else None,
            )


@rule(
    "ray-not-read",
    "warning",
    'Try again. If it lasts, see the head\'s log. In Python, that is logs("head").',
)
def ray_not_read(ray: RaySnapshot) -> Problems:
    """Ray did not answer, so the rules that need it did not run. A note if it is not up yet."""
    if ray.unread and not ray.is_forgotten:
        error, head = next(iter(ray.unread.values())), ray.live.head
        is_mute = not (ray.nodes or isinstance(error, Forbidden))
        is_up = head is not None and head.record.ready
        yield ray.live.top.problem(
            f"Not checked, as Ray did not give them: {', '.join(ray.unread)}. "
            + (sentence(str(error)) if is_up else "Its head is not ready."),
            None if is_up else "Diagnose again once the cluster is ready.",
            severity=None if is_up and is_mute else "note",
        )


@rule(
    "memory-kill",
    "warning",
    "Give the group more memory, or run fewer at once by raising num_cpus or memory in "
    "@ray.remote, or have each hold less.",
)
def memory_kill(ray: RaySnapshot) -> Problems:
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
    "See why it dies in its worker's log. A process that leaves no traceback was killed, often "
    "for memory, crashed in native code, or called exit. In Python, hosts(POD).logs() reads that "
    "log.",
)
def actor_restarting(ray: RaySnapshot) -> Problems:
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
def task_retrying(ray: RaySnapshot) -> Problems:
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


def _lost_head(live: ResourceSnapshot) -> _Loss | None:
    """The latest loss of a head since the cluster last became whole, which a resume begins anew."""
    whole = condition(live.top, "RayClusterProvisioned")
    since = seconds(whole["lastTransitionTime"].text)
    if not live.wants_pods or whole["status"].text == "False":
        return None
    head = live.head
    names = {e.name for e in live.pod_events if re.search(r"-head(-\w{5})?$", e.name)}
    names |= {pod.record.name for pod in live.all_pods if pod.record.is_head}
    losses = [loss for name in names if (loss := _by_kubernetes(live, name))]
    losses = [loss for loss in losses if loss.time >= (since or 0)]
    if not losses and head and since and (head.record.created or 0) > since:
        return _Loss("", head.record.created or 0, "was replaced")
    return max(losses, key=lambda loss: loss.time, default=None)


def _was_asked_for(live: ResourceSnapshot, loss: _Loss) -> bool:
    """Whether an edit needed this Pod restarted, by `apply` or by KubeRay's Recreate strategy."""
    restarted = live.resource.annotations[labels.RESTARTED_HEAD].value
    if any(event.uid == restarted for event in live.events_of("Pod", loss.pod)):
        return True
    of_all = latest(live.own_events, "DeletedPod")
    return of_all is not None and abs(of_all.time - loss.time) < _NOTICE_SECONDS


def _by_kubernetes(live: ResourceSnapshot, name: str) -> _Loss | None:
    """What Kubernetes remembers of a Pod that has gone, or whose Ray has ended."""
    if pod := next((pod for pod in live.pods if pod.record.name == name), None):
        status = pod.ray_status
        end = status["state", "terminated"] or status["lastState", "terminated"]
        if (time := seconds(end["finishedAt"].text)) is None:
            return None
        why = f"{end['reason'].text or 'Error'}, exit code {end['exitCode'].value}"
        return _Loss(name, time, f"had its Ray container die ({why})")
    events = live.events_of("Pod", name)
    if taken := latest(events, *_TAKEN):
        return _Loss(name, taken.time, f"was taken ({taken.reason}: {taken.message.rstrip('.')})")
    deleted = (e for e in live.own_events if e.reason.startswith("Deleted"))
    if order := next((e for e in deleted if re.search(rf"/{re.escape(name)}\b", e.message)), None):
        if ended := re.search(r"Pod status: (Failed|Succeeded)", order.message):
            return _Loss(name, order.time, f"ended ({ended[1]}) and was replaced")
        why = order.message.partition(": ")[2].rstrip(".") or "scaling down"
        return _Loss(name, order.time, f"was deleted by KubeRay ({why})", is_followup=True)
    killing = latest(events, "Killing")
    return _Loss(name, killing.time, _DELETED) if killing else None


def _lost_workers(ray: RaySnapshot) -> list[_Loss]:
    """Kubernetes knows sooner and says why. Ray remembers for longer, and sees a frozen node."""
    live = ray.live
    names = {name for run in ray.runs for name in run.pods}
    found = {name: loss for name in names if (loss := _by_kubernetes(live, name))}
    present = {pod.record.name for pod in live.pods}
    for node in sorted(ray.nodes, key=lambda node: seconds_of(node, "end_time_ms")):
        said = node.get("state_message") or "it stopped answering"
        if node["state"] == "DEAD" and not node.get("is_head_node") and "idle" not in said.lower():
            time = seconds_of(node, "end_time_ms")
            name = ray.pod_of.get(node["node_id"]) or _pod_gone_at(time, node, ray)
            known = _by_kubernetes(live, name)
            if known and abs(known.time - time) < 2 * _NOTICE_SECONDS:
                found[name] = known
            elif "SIGTERM" in said and name not in present:
                found[name] = _Loss(name, time, _DELETED)
            else:
                found[name] = _Loss(name, time, f"was marked dead by Ray ({said.rstrip('.')})")
            found[name] = replace(found[name], node=node["node_id"])
    return list(found.values())


def _pod_gone_at(time: float, node: Row, ray: RaySnapshot) -> str:
    """The Pod of a dead node that Ray no longer names: the one of its group that went with it."""
    group = dig(node, "labels", "ray.io/node-group") or ""
    gone = {event.name for event in ray.live.pod_events} - {*ray.pod_of.values(), *ray.group_of}
    losses = (_by_kubernetes(ray.live, name) for name in gone if f"{group}-worker-" in name)
    near = [loss.pod for loss in losses if loss and abs(loss.time - time) < _NOTICE_SECONDS]
    return near[0] if len(near) == 1 else f"of node {node['node_id'][:8]}"


def _losses_of(run: Run, losses: list[_Loss], ray: RaySnapshot) -> list[_Loss]:
    """The losses that hurt a job. Only if none can be tied to it, any that its log may mean."""
    end = run.ended or ray.now
    during = [
        loss
        for loss in losses
        if run.started - _SKEW_SECONDS <= loss.time
        and loss.time <= end + (_NOTICE_SECONDS if "marked dead" in loss.how else _SKEW_SECONDS)
    ]
    own = [row for row in (*ray.tasks, *ray.actors) if row["job_id"] == run.ray_id]

    def is_tied(loss: _Loss) -> bool:
        if loss.pod in run.pods:
            # A job that had failed already is not hurt by a Pod that was deleted a moment later.
            return run.status in ("RUNNING", "FAILED") and bool(loss.time <= end or run.told_loss)
        return bool(loss.node and loss.node in run.told_loss) or any(
            dig(row, "death_cause", "actor_died_error_context", "reason") == "NODE_DIED"
            or (
                row.get("error_type") in _DEATHS
                and abs(seconds_of(row, "end_time_ms") - loss.time) < _NOTICE_SECONDS
            )
            for row in own
            if row.get("node_id") == loss.node
        )

    return list(filter(is_tied, during)) or (during if run.told_loss and not run.pods else [])
