"""Tasks, actors, placement groups and jobs that wait for resources, and whether they ever come."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._doctor.design_rules.applications import offer
from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot, Row, named, seconds_of
from kuberay_nb._doctor.resource import RayGroup
from kuberay_nb._doctor.rule import rule

Amounts = Mapping[str, float]

# Workers and runtime envs take a while to start, and short queues are normal.
_PATIENCE_SECONDS = 10
_TURN_SECONDS = 600
_ARGUMENTS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


@dataclass(frozen=True)
class _Demand:
    row: Row
    who: str
    bundles: Sequence[Amounts]
    since: float

    @property
    def is_group(self) -> bool:
        return "bundles" in self.row

    def __str__(self) -> str:
        shapes = Counter(map(_amounts, self.bundles))
        if not self.is_group:
            return f"{self.who} asks for {next(iter(shapes))}"
        parts = (f"{counted(count, 'bundle')} of {shape}" for shape, count in shapes.items())
        return f"{self.who} asks for {' and '.join(parts)}"


@rule("demand-infeasible", "error", "Ask for less, or add a group whose Pods have that much.")
def demand_infeasible(ray: RaySnapshot) -> Problems:
    """A task, an actor or a placement group asks for what the cluster can never have."""
    for demand in _demands(ray):
        if why := _why_never(ray, demand):
            message = f"{demand}, but {why[0]}. It can never be scheduled, and waits for ever."
            yield ray.at(demand.row).problem(message, why[1])


@rule("slice-held", "warning", "Wait for it, stop what holds it, or scale the group up.")
def slice_held(ray: RaySnapshot) -> Problems:
    """A job waits for a slice that other work holds. For ten minutes behind a job, a note."""
    for run in ray.runs:
        if not (run.status == "PENDING" and run.waits_for):
            continue
        waited = ray.now - run.started
        start = f"The job has waited {duration(waited)} for a slice of group {run.group!r}"
        if "autoscaler" in run.waits_for and _can_grow(ray, run.group):
            fix = "Wait: a slice takes minutes to come."
            yield run.at.note(f"{start}, which the autoscaler adds.", fix)
        elif "holds" not in run.waits_for:
            fix = "Look at its Pods, and scale the group up if it has no slice."
            yield run.at.note(f"{start}, whose hosts are not all up.", fix)
        else:
            hosts = [node for node in _alive(ray) if _group_of(ray, node) == run.group]
            # A slice that was asked for by number is a resource of its hosts.
            wanted = run.waits_for.partition(":")[0].split()[-1]
            hosts = [node for node in hosts if wanted in node["resources_total"]] or hosts
            nodes = {node["node_id"] for node in hosts}
            rows = [
                row
                for row, node, held in _holdings(ray, ray.tasks)
                if node in nodes and "TPU" in held
            ]
            jobs = [job for row in rows if (job := ray.run_of(row)) and not job.ended]
            is_turn = jobs and not any(job.notebook for job in jobs) and waited < _TURN_SECONDS
            stop = f"cluster.submission({jobs[0].id!r}).stop()" if jobs else ""
            yield run.at.problem(
                f"{start}, whose chips are held by {_holders(ray, rows)}.",
                f"{slice_held.fix} In Python, {stop} stops it." if stop else None,
                severity="note" if is_turn else None,
            )


@rule(
    "placement-group-waiting",
    "warning",
    "Free what holds the resources, ask for fewer or smaller bundles, or scale up.",
)
def placement_group_waiting(ray: RaySnapshot) -> Problems:
    """A placement group waits, as its bundles do not all fit beside what is held."""
    yield from _waiting(ray, [demand for demand in _demands(ray) if demand.is_group])


@rule(
    "resources-held",
    "warning",
    "End the actors or placement groups that hold them, have them ask for less, or scale up.",
)
def resources_held(ray: RaySnapshot) -> Problems:
    """A task or an actor waits for resources that actors or placement groups keep."""
    yield from _waiting(ray, [demand for demand in _demands(ray) if not demand.is_group])


def _waiting(ray: RaySnapshot, demands: list[_Demand]) -> Problems:
    """Tasks end and give their share back, so only actors and placement groups are in the way."""
    free = {node["node_id"]: Counter[str](node["resources_total"]) for node in _alive(ray)}
    holdings = list(_holdings(ray, ()))
    # So is a task that waits for its child: it lends its CPUs meanwhile, and nothing else.
    parents = {demand.row.get("parent_task_id") for demand in demands} - {None}
    running = [row for row in ray.tasks if row["state"] == "RUNNING"]
    for row in (row for row in running if row.get("task_id") in parents):
        holdings.append((row, row["node_id"], {**(row.get("required_resources") or {}), "CPU": 0}))
        running = [other for other in running if other is not row]
    for _, node, held in holdings:
        free.get(node, Counter()).subtract(held)
    for demand in demands:
        waited = ray.now - demand.since
        if waited < _PATIENCE_SECONDS or _why_never(ray, demand):
            continue
        at, names = ray.at(demand.row), {name for bundle in demand.bundles for name in bundle}
        start = f"{demand}, and has been pending for {duration(waited)}"
        has_room = not _shortfall(demand.bundles, [(room, 1) for room in free.values()])
        coming = _offers(ray, names, only_to_come=True)
        if any(_copies(bundle, has) for bundle in demand.bundles for has, _ in coming):
            if not has_room:
                fix = "Wait: Pods take minutes to come."
                yield at.note(f"{start}, until more Pods are up.", fix)
        elif not has_room:
            rows = [row for row, _, held in holdings if any(map(held.get, names))]
            jobs = [ray.run_of(row) for row in rows]
            own = ray.run_of(demand.row)
            is_turn = all(job and job != own and not (job.ended or job.notebook) for job in jobs)
            # As when a tuner has more trials than room, or a pool more actors.
            is_turn = is_turn or _is_working(ray, rows, running)
            yield at.problem(
                f"{start}: the resources are held by {_holders(ray, rows)}.",
                severity="note" if is_turn and waited < _TURN_SECONDS else None,
            )
        elif demand.is_group and not _shortfall(demand.bundles, _less(free, running)):
            yield at.problem(
                f"{start}, though the Pods have room in all. STRICT_SPREAD needs a Pod for each "
                "bundle, and STRICT_PACK one Pod for them all.",
                "Use the strategy SPREAD or PACK, or fewer bundles, or add Pods.",
            )


def _less(free: Mapping[str, Counter[str]], running: list[Row]) -> list[tuple[Amounts, float]]:
    left = {node: room.copy() for node, room in free.items()}
    for row in running:
        left.get(row["node_id"], Counter()).subtract(row.get("required_resources") or {})
    return [(room, 1) for room in left.values()]


def _is_working(ray: RaySnapshot, holders: list[Row], running: list[Row]) -> bool:
    ids = {row.get("actor_id") or row.get("placement_group_id") for row in holders} - {None}
    ids |= {row["actor_id"] for row in ray.actors if row.get("placement_group_id") in ids}
    return any((row.get("actor_id") or row.get("placement_group_id")) in ids for row in running)


def _demands(ray: RaySnapshot) -> list[_Demand]:
    """What waits, once for each job and shape. A job's own claims on slices are left out."""
    waiting = [row for row in ray.tasks if row["state"] == "PENDING_NODE_ASSIGNMENT"]
    asked_at = {row.get("actor_id"): seconds_of(row, "creation_time_ms") for row in waiting}
    found = []
    for row in ray.asked([*ray.placement_groups, *ray.actors, *waiting]):
        run = ray.run_of(row)
        if run and ((run.ended and not row.get("is_detached")) or (run.group and not run.pods)):
            continue
        if row["state"] in ("PENDING", "RESCHEDULING"):
            since = int(dig(row, "stats", "creation_request_received_ns", default=0)) / 1e9
            who = f"The placement group {row.get('name') or row['placement_group_id'][:8]}"
            bundles = [bundle["unit_resources"] for bundle in row["bundles"]]
            found.append(_Demand(row, who, bundles, since or (run.started if run else ray.now)))
        elif not row.get("placement_group_id") and (
            row["state"] == "PENDING_CREATION" or row.get("type") == "NORMAL_TASK"
        ):
            since = seconds_of(row, "creation_time_ms") or asked_at.get(row["actor_id"], ray.now)
            found.append(_Demand(row, named(row), [row.get("required_resources") or {}], since))
    oldest_last = sorted(found, key=lambda demand: -demand.since)
    return list({(ray.at(d.row).object, str(d)): d for d in oldest_last}.values())[::-1]


def _why_never(ray: RaySnapshot, demand: _Demand) -> tuple[str, str | None] | None:
    """Why even the cluster at its largest cannot meet a demand, and the fix."""
    names = {name for bundle in demand.bundles for name in bundle}
    offers = _offers(ray, names)
    if not ray.nodes:
        return None
    for key, value in (demand.row.get("label_selector") or {}).items():
        is_plain = not value.startswith(("!", "in(")) and not dig(
            demand.row, "fallback_strategy", "options"
        )
        is_there = any(dig(node, "labels", key) == value for node in _alive(ray))
        if is_plain and not (is_there or _offers(ray, names, only_to_come=True)):
            return f"no Pod has the label {key}={value} that it selects", "Correct label_selector."
    for name in sorted(names):
        wanted = max(bundle.get(name, 0) for bundle in demand.bundles)
        most = max((has.get(name, 0) for has, _ in offers), default=0)
        if wanted > most:
            argument = _ARGUMENTS.get(name, f"resources[{name!r}]")
            if most:
                fix = f"Lower {argument} to {most:.12g}, or add a group of larger Pods."
                return f"no Pod has more than {_amounts({name: most})}", fix
            known = {key for node in _alive(ray) for key in node["resources_total"]}
            known = {key for key in known if not key.startswith(("node:", "object_store"))}
            fix = f"Correct or drop {argument}, or add a group that has it. The Pods have "
            return f"no Pod has any {name}", f"{fix}{', '.join(sorted(known))}."
    if short := _shortfall(demand.bundles, offers):
        limit = "even at maxReplicas" if ray.live.resource.autoscaled else "and no autoscaler"
        if demand.is_group:
            fix = "Ask for fewer bundles, or give the group more replicas."
            return f"the cluster has room for only {short}, {limit}", fix
        return "no one Pod has all of that", None
    return None


def _shortfall(bundles: Sequence[Amounts], offers: Sequence[tuple[Amounts, float]]) -> str:
    """How little room there is, if it is surely too little."""
    for shape, count in Counter(tuple(sorted(bundle.items())) for bundle in bundles).items():
        copies = ((_copies(dict(shape), has), pods) for has, pods in offers)
        if (room := sum(each * pods for each, pods in copies if each)) < count:
            return f"{room:g} of the {count} bundles"
    for name in {name for bundle in bundles for name in bundle}:
        total = sum(has.get(name, 0) * pods for has, pods in offers)
        if total + 1e-6 < sum(bundle.get(name, 0) for bundle in bundles):
            return _amounts({name: total})
    return ""


def _copies(bundle: Amounts, has: Amounts) -> float:
    shares = (has.get(name, 0) / amount for name, amount in bundle.items() if amount)
    least = min(shares, default=math.inf)
    return least if least == math.inf else max(math.floor(least + 1e-6), 0)


def _offers(
    ray: RaySnapshot, names: set[str], *, only_to_come: bool = False
) -> list[tuple[Amounts, float]]:
    """What each kind of Pod has, and how many there can be: those up, and those still to come."""
    alive = _alive(ray)
    offers = [] if only_to_come else [(node["resources_total"], 1.0) for node in alive]
    for group in ray.live.resource.groups_with_pods:
        own = [node["resources_total"] for node in alive if _group_of(ray, node) == group.name]
        if (more := group.most_pods - len(own)) > 0:
            offers.append(({name: _to_come(group, name, own) for name in names}, more))
    return offers


def _to_come(group: RayGroup, name: str, like: list[Amounts]) -> float:
    if group.chips and name.startswith(f"{group.name}-"):
        return 1  # a slice's name
    if like:
        return max(has.get(name, 0) for has in like)
    stated = offer(group, name)
    return math.inf if stated is None else float(stated)


def _can_grow(ray: RaySnapshot, name: str | None) -> bool:
    up = sum(_group_of(ray, node) == name for node in _alive(ray))
    return any(g.name == name and g.most_pods > up for g in ray.live.resource.workers)


def _holdings(ray: RaySnapshot, tasks: Sequence[Row]) -> Iterator[tuple[Row, str, Amounts]]:
    """Who holds what, on which node."""
    for row in ray.placement_groups:
        for bundle in row["bundles"] if row["state"] == "CREATED" else ():
            yield row, bundle["node_id"], bundle["unit_resources"]
    for row in (*ray.actors, *tasks):
        if row["state"] in ("ALIVE", "RUNNING") and not row.get("placement_group_id"):
            yield row, row["node_id"], row.get("required_resources") or {}


def _holders(ray: RaySnapshot, rows: list[Row]) -> str:
    def holder(row: Row) -> str:
        run = ray.run_of(row)
        if run and run.pods:
            return str(run)
        what = "a placement group" if "bundles" in row else f"t{named(row)[1:]}"
        what += f" {row['name']!r}, which is detached," if row.get("is_detached") else ""
        return f"{what} of {run or 'a driver that was not submitted'}"

    return "; ".join(list(dict.fromkeys(map(holder, rows)))[:3]) or "other work"


def _alive(ray: RaySnapshot) -> list[Row]:
    return [node for node in ray.nodes if node["state"] == "ALIVE"]


def _group_of(ray: RaySnapshot, node: Row) -> str | None:
    return ray.group_of.get(ray.pod_of.get(node["node_id"], ""))


def _amounts(amounts: Amounts) -> str:
    parts = (
        f"{format_bytes(amount)} of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in sorted(amounts.items())
    )
    return " + ".join(parts) or "no resources"
