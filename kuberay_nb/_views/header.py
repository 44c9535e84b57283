"""What surrounds the dashboard's tabs: state, totals, findings, sources and a replay's track."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuberay_nb._core.findings import SEVERITIES, Finding
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Phase, Source, State, Topic
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._doctor.diagnose import insights
from kuberay_nb._doctor.insight_rules import is_busy
from kuberay_nb._views.change import some_of
from kuberay_nb._views.findings import findings_list, widget_advice
from kuberay_nb._views.markup import (
    Markup,
    Tone,
    badge,
    caption,
    clock,
    context_and_namespace,
    join,
    muted,
    notice,
    simulated_label,
    stat,
    tag,
    title_bar,
    unknown,
)
from kuberay_nb._views.selection import Selection, idle_caption, job_link, unread_notice

_STALE_SECONDS = 150
"""Polling slows to once a minute at most, so this is more than two rounds."""
_TPU_STALE_SECONDS = 360
"""Cloud Monitoring's readings are minutes old when they arrive."""
_FRESH_SECONDS = 10
_STALE_ADVICE = (
    "Nothing new has arrived. Check that this kernel can reach the cluster and that its head is "
    "running."
)
_PHASE_TONES: dict[Phase, Tone] = {
    "queued": "busy",
    "starting": "busy",
    "ready": "good",
    "suspended": "idle",
    "deleted": "bad",
}
_WANTS_NONE = {"suspended": "while suspended", "deleted": "in the deleted cluster"}
_MOMENT = "%b %d %H:%M:%S"

_Gaps = Sequence[tuple[float, float]]


def title_line(state: State) -> Markup:
    """The cluster's name, state and place."""
    where = muted(context_and_namespace(state.context, state.namespace))
    return title_bar(state.name, phase_badge(state), where, data_phase=state.phase)


def phase_badge(state: State) -> Markup:
    if state.outage:
        shown = badge("No contact", "warn")
    elif is_stuck(state):
        shown = badge("Not ready", "bad")
    else:
        shown = badge(state.phase.title(), _PHASE_TONES[state.phase])
    return tag("span.krn-live", shown)


def is_stuck(state: State) -> bool:
    """Whether "Starting" would wrongly promise that waiting is enough."""
    return state.phase == "starting" and any(each.severity == "error" for each in state.findings)


def outdated_notice(state: State) -> Markup | None:
    if not state.outdated:
        return None
    count = tag("b", counted(len(state.outdated), "outdated Pod"))
    names = some_of([name.removeprefix(f"{state.name}-") for name in state.outdated])
    words = f": {names}. An edit reaches a Pod only when it restarts."
    return notice(count, words, tone="warn", data_outdated=len(state.outdated))


def findings_panel(state: State, selection: Selection) -> Markup:
    """What is in the cluster's way and what its readings warn of, the gravest first.

    In an outage nothing else is known, so that is all that it says.
    """
    if state.outage:
        since = tag("b", f"Last seen at {clock(state.current_at or state.time)}.")
        return notice(since, " ", widget_advice(state.outage), tone="warn", data_outage=True)
    found = [*state.findings, *insights(state)]
    found.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    if selection.is_live:
        if state.outdated:  # `outdated_notice` says it, beside the button that mends it
            found = [finding for finding in found if finding.code != "pods-outdated"]
        found = [*map(_for_widget, selection.cut(found, 1))]
    if found or not state.history or idle_caption(state):
        return findings_list(found)
    is_read = state.spill or state.chips
    return caption(
        "Nothing in the readings stands out." if is_read else "No current readings to judge."
    )


def totals_panel(state: State, selection: Selection | None = None) -> Markup:
    if not state.groups:
        return Markup()
    ready = state.ready_pods
    of = _WANTS_NONE.get(state.phase, f"of {state.wanted_pods:,}")
    pods = stat("Pods ready", f"{ready:,}", of, data_ready_pods=ready)
    jobs = _jobs_stat(state, has_logs=bool(selection and selection.has_logs))
    others = _chips_stat(state), _store_stat(state), _spilled_stat(state), jobs
    return tag("div.krn-stats", pods, others)


def sources_line(state: State, now: float, *, live: bool) -> Markup | None:
    """Where the figures came from and how old they are, and why any are missing.

    `live` is false in a replay or a report, which gives no advice.
    """
    if state.outage or idle_caption(state):
        return None
    sources = state.sources
    ages = dict.fromkeys(f"{each.name}, {_when(each, now, live)}" for each in sources.values())
    stale = [topic for topic in sources if is_stale(state, topic, now)]
    reasons = [*_reasons(state)]
    if live and any(topic not in state.missing for topic in stale):
        reasons.append(_STALE_ADVICE)
    return tag(
        "div.krn-sources",
        map(unread_notice, map(widget_advice, reasons) if live else reasons),
        tag(
            "div.krn-caption.krn-live",
            (badge("stale", "warn"), " ") if stale else None,
            " · ".join(ages),
            data_stale=bool(stale),
        ),
    )


def is_stale(state: State, topic: Topic, now: float) -> bool:
    """Whether a topic was last read too long ago."""
    source = state.sources.get(topic)
    limit = _TPU_STALE_SECONDS if topic == "tpu" else _STALE_SECONDS
    return source is not None and _age(source, now) > limit


def _for_widget(finding: Finding) -> Finding:
    # A note, as that it is suspended, is answered by a button and not by an edit of its field.
    field = "" if finding.severity == "note" else finding.field
    return replace(finding, fix=widget_advice(finding.fix), field=field)


def _reasons(state: State) -> Iterator[str]:
    """Each reason once. One cause often keeps several topics from being read."""
    said: list[str] = []
    for reason in sorted(state.missing.values(), key=len):
        for earlier in said:
            reason = reason.replace(earlier, "").strip()
        if reason:
            said.append(reason)
            yield reason


def _jobs_stat(state: State, *, has_logs: bool) -> Markup | None:
    if not state.jobs or not state.pods:
        return None
    running = [job for job in state.jobs if job.ended is None]
    last = (running or state.jobs)[-1]
    is_unread = "jobs" in state.missing or not state.spill
    if last.status == "UNKNOWN" or (is_unread and not running):
        return stat("Jobs running", unknown())
    if last.status == "LOST":
        return stat("Jobs running", 0, "the last was lost with the head")
    ended = f"the last {last.status.lower()}" if last.ended else None
    detail = job_link(last.id, ended or "open log") if has_logs else ended
    return stat("Jobs running", len(running), detail)


def _age(source: Source, now: float) -> float:
    return 0 if source.time is None else now - source.time


def _when(source: Source, now: float, live: bool) -> str:
    age = _age(source, now)
    if age >= _FRESH_SECONDS:
        return f"{duration(age)} old"
    if not live:
        return "current at the time"
    return "live" if source.time is None else f"under {_FRESH_SECONDS} s old"


def _chips_stat(state: State) -> Markup | None:
    wanted = sum(group.pods * group.chips_per_host for group in state.groups)
    if not wanted:
        return None
    chips = [chip for host in state.chips.values() for chip in host]
    known = [chip.tensorcore_pct for chip in chips if chip.tensorcore_pct is not None]
    if not known:
        return stat("TPU chips busy", unknown(), f"of {wanted:,}")
    busy = sum(map(is_busy, known))
    detail = (
        f"of {wanted:,} ",
        f"({wanted - len(known):,} unread) " if len(known) < wanted else None,
        simulated_label() if any(chip.source == "simulated" for chip in chips) else None,
    )
    return stat("TPU chips busy", f"{busy:,}", detail, data_busy_chips=busy)


def _store_stat(state: State) -> Markup:
    stores = [
        (reading.store_used_bytes, reading.store_capacity_bytes)
        for reading in state.spill.values()
        if reading.store_used_bytes is not None and reading.store_capacity_bytes is not None
    ]
    if not stores:
        return stat("Object store", unknown())
    used, capacity = map(sum, zip(*stores, strict=True))
    detail = filter(None, [f"of {format_bytes(capacity)}", _on_some(len(stores), state)])
    return stat("Object store", format_bytes(used), " ".join(detail))


def _on_some(read: int, state: State) -> str | None:
    """Says that a total leaves Pods out, if it does."""
    return f"on {read} of {len(state.pods)} Pods" if read < len(state.pods) else None


def _spilled_stat(state: State) -> Markup:
    totals = [reading.spilled_total_bytes for reading in state.spill.values()]
    known = [total for total in totals if total is not None]
    gone = sum(
        state.history[name][-1].spilled_total_bytes or 0 for name in Selection().departed(state)
    )
    more = f"and {format_bytes(gone)} on Pods that have gone" if gone else None
    if not known:
        return stat("Spilled, total", unknown(), more)
    rates = (
        state.history[name][-1].spill_bytes_per_second
        for name in state.spill
        if state.history.get(name)
    )
    rate = sum(filter(None, rates))
    partial = _on_some(len(known), state)
    detail = (
        ", ".join(filter(None, [f"+{format_bytes(rate)}/s" if rate else None, partial, more]))
        or None
    )
    return stat(
        "Spilled, total", format_bytes(sum(known)), detail, data_total_spilled_bytes=sum(known)
    )


def gap_track(start: float, end: float, gaps: _Gaps) -> Markup:
    """A replay's time span with its gaps marked, to go under the slider."""
    span = max(end - start, 1)
    marks = (
        tag(
            "span",
            title=f"Not recorded: {clock(since, _MOMENT)} to {clock(until, _MOMENT)}",
            style=f"left:{(since - start) / span:.2%};width:{(until - since) / span:.2%}",
            data_gap=True,
        )
        for since, until in gaps
    )
    summary = duration(end - start) + (f", with {counted(len(gaps), 'gap')}" if gaps else "")
    ends = muted(clock(start, _MOMENT)), muted(summary), muted(clock(end, _MOMENT))
    return join(tag("div.krn-track", marks), tag("div.krn-track-ends", ends))


def moment(time: float, gaps: _Gaps) -> Markup:
    """The time that a replay shows, with a warning if nothing was recorded then."""
    now = tag("b", clock(time, "%Y-%m-%d %H:%M:%S %Z"))
    inside = (
        tag(
            "span",
            badge("Nothing was recorded", "warn"),
            title=f"From {clock(since, _MOMENT)} to {clock(until, _MOMENT)}",
            data_in_gap=True,
        )
        for since, until in gaps
        if since < time < until
    )
    return tag("div.krn-moment", now, tag("div", join(inside) or badge("Replay", "info")))
