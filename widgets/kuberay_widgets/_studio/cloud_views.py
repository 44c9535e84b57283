"""Node pools and queued requests as lines, and the questions that the Studio asks about them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from kuberay_nb._api.protocols import PlanAdapter
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._hardware.prices import money
from kuberay_nb._views.markup import Content, Markup, Tone, badge, muted, notice, question, tag

if TYPE_CHECKING:
    from kuberay_nb._kube.gke_name import GkeName
    from kuberay_nb.cloud._apply import OutcomeRow
    from kuberay_nb.cloud._billable import BillableResource
    from kuberay_nb.cloud._plan import Plan
    from kuberay_nb.cloud._pools import LivePool
    from kuberay_nb.cloud._queued_resources import QueuedStatus

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("running", "active"), "good"),
    **dict.fromkeys(("creating", "accepted", "waiting_for_resources"), "busy"),
    **dict.fromkeys(("provisioning", "reconciling"), "busy"),
    **dict.fromkeys(("stopping", "deleting", "suspending", "running_with_error"), "warn"),
    **dict.fromkeys(("failed", "error"), "bad"),
}
_TITLES = {"quota": "Out of quota.", "stockout": "The zone is out of stock."}
_STOCKOUT_FIX = "More quota will not help. Try another zone, a smaller slice or a reservation."
_QUOTA_FIX = "Waiting will not help. Ask for more {} quota under IAM & Admin, Quotas."


def pool_line(pool: LivePool, *, now: float) -> Markup:
    most = pool.max_nodes and f"autoscales to {pool.max_nodes:,}"
    nodes = None if pool.nodes is None else counted(pool.nodes, "node")
    facts = str(pool.tpu or pool.machine_type), nodes, most or None, *pool.zones
    return _line(pool, facts, _pool_price(pool), "Compute Engine", now)


def request_line(request: QueuedStatus, *, now: float) -> Markup:
    what = counted(request.slices, f"{request.tpu or request.accelerator_type} slice")
    return _line(request, (what, request.zone), _request_price(request), "Cloud TPU API", now)


def problem_notice(problem: str, *words: Content) -> Markup:
    title = _TITLES.get(problem)
    tone: Tone = "warn" if problem == "stockout" else "bad"
    return notice(title and (tag("b", title), " "), words, tone=tone, data_problem=problem)


def pending_notice(target: GkeName, pending: Sequence[BillableResource], *, stale: bool) -> Markup:
    def names(*billing: str) -> str:
        return ", ".join(each.name for each in pending if each.billing in billing)

    later, started = names("later"), names("now", "unknown")
    return notice(
        f"In project {target.project}: ",
        later and (tag("b", later), " may start billing later, even with this notebook closed. "),
        started and (tag("b", started), " stopped waiting, so expect a bill. "),
        "The last refresh failed." if stale else None,
        tone="warn",
        role="status",
        data_pending=target.project,
    )


def reminder_notice(words: str | None) -> Markup | None:
    return notice(words, tone="warn", role="status") if words else None


def apply_question(plan: Plan) -> Markup:
    full, idle = plan.price_per_hour, plan.idle_price_per_hour
    price = "not known" if full is None else f"about {money(full)} an hour"
    if idle is not None and idle != full:
        price += f" at full size, {money(idle)} with no Ray Pods"
    steps = PlanAdapter(plan).steps
    zones = {zone for step in steps if (zone := getattr(step, "zone", None))}
    facts = {
        **({"Zone": ", ".join(sorted(zones))} if zones else {}),
        "Makes": ", ".join(f"{step.kind} {step.name}" for step in steps),
        "Price": price,
    }
    note = "What it makes stays, and its nodes bill, until you tear it down."
    return _about(PlanAdapter(plan).target, "Apply the plan?", note, facts)


def teardown_question(target: GkeName, going: Iterable[OutcomeRow]) -> Markup:
    facts = {"Deletes": ", ".join(f"{item.kind} {item.name}" for item in going)}
    note = "The nodes go, with whatever runs on them. Only what is named here is deleted."
    return _about(target, "Tear down?", note, facts)


def request_question(verb: str, request: QueuedStatus) -> Markup:
    notes = {
        "Cancel": "It loses its place in the queue. If it has VMs by now, nothing is done.",
        "Delete": "Its TPU VMs are deleted too, with whatever runs on them and their boot disks.",
    }
    facts = {"Project": request.project, "Zone": request.zone, "Price": _request_price(request)}
    if not request.ours:
        facts["Made by"] = "something other than kuberay-nb"
    return question(f"{verb} the request {request.name}?", notes[verb], facts)


def outcome_notice(title: str, items: Iterable[OutcomeRow]) -> Markup:
    lines = (tag("div", str(item)) for item in items)
    return notice(tag("b", title), lines, tone="good", role="status")


def _about(target: GkeName, title: str, note: str, facts: Mapping[str, str]) -> Markup:
    where = {"Project": target.project, "GKE cluster": f"{target.name} in {target.location}"}
    return question(title, note, {**where, **facts})


def _line(
    held: BillableResource, facts: Iterable[str | None], price: str, quota: str, now: float
) -> Markup:
    state = badge(held.state.replace("_", " ").capitalize(), _TONES.get(held.state, "idle"))
    later = badge("may bill later", "warn") if held.billing == "later" else None
    age = f"{duration(max(now - held.created, 0))} old" if held.created else "age unknown"
    origin = muted("made by kuberay-nb") if held.ours else None
    fix = {"quota": _QUOTA_FIX.format(quota), "stockout": _STOCKOUT_FIX}.get(held.problem or "")
    said = tag("div.krn-label", f"Google says: {held.message}") if held.message else None
    return tag(
        "div",
        tag("div.krn-heading", tag("b", held.name), state, later, origin),
        tag("div.krn-label", " · ".join(filter(None, [*facts, held.capacity, price, age]))),
        problem_notice(held.problem, fix, said) if held.problem else said,
        data_holding=held.name,
    )


def _pool_price(pool: LivePool) -> str:
    now, full = pool.price_per_hour, pool.full_price_per_hour
    price = "not priced" if now is None else f"{money(now)}/h"
    return f"{price} now, {money(full)}/h at full size" if full and full != now else price


def _request_price(request: QueuedStatus) -> str:
    if request.billing == "no":
        return "not billing"
    if request.price_per_hour is None:
        return "not priced"
    return f"{money(request.price_per_hour)}/h{' once it runs' * (request.billing == 'later')}"
