"""The dashboard's panels, in the order that the dashboard, replays and reports show them.

To add a panel:

1. In a new `panel_NAME.py`, write a pure function of a `State` and a `Selection` that returns
   `Markup`. Build it with `markup.tag`, which escapes text. Empty markup hides the panel.
   `panel_spill.py` is a short example.
2. Add it to `PANELS` below.
3. Put its styles, if any, in `css/`, and test it on the states in `tests/views/states.py`.

This module also draws what surrounds the panels: the header, the headings and a replay's track.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kuberay_nb._core.findings import Finding
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Phase, Source, State, Topic
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._doctor.diagnose import insights
from kuberay_nb._doctor.insight_rules import is_busy
from kuberay_nb._views.charts import over_time_panel
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import (
    Markup,
    Tone,
    badge,
    caption,
    clock,
    context_and_namespace,
    heading,
    join,
    missing_notice,
    muted,
    notice,
    simulated_label,
    stat,
    tag,
    title_bar,
    unknown,
)
from kuberay_nb._views.panel_pods import events_panel, pods_panel
from kuberay_nb._views.panel_spill import spill_panel
from kuberay_nb._views.panel_tpu import tpu_panel
from kuberay_nb._views.panel_usage import usage_panel
from kuberay_nb._views.selection import Selection

_STALE_SECONDS = 150
"""Polling slows to once a minute at most, so this is more than two rounds."""
_TPU_STALE_SECONDS = 360
"""Cloud Monitoring's readings are minutes old when they arrive."""
_FRESH_SECONDS = 10
_STALE_ADVICE = (
    "Nothing new has arrived. Check that this kernel can reach the cluster and that its head is "
    "running; cluster.diagnose() looks for the cause."
)

MAX_FINDINGS = 4
_PHASE_TONES: dict[Phase, Tone] = {
    "queued": "busy",
    "starting": "busy",
    "ready": "good",
    "suspended": "idle",
    "deleted": "bad",
}

_READINGS = ("groups", "pods", "spill", "chips", "history", "missing")

_MOMENT = "%b %d %H:%M:%S"

_Gaps = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Panel:
    """How to draw one panel, and when to draw it again."""

    draw: Callable[[State, Selection], Markup]
    reads: tuple[str, ...]
    """The fields of `State` that it shows. It is redrawn only when one of them changes."""
    title: str | None = None
    topics: tuple[Topic, ...] = ()
    """The keys of `State.sources` whose names and ages its heading shows."""

    def heading(self, state: State, now: float, *, live: bool) -> Markup | None:
        """Its title and sources. `live` is false in a replay or report, which gives no advice."""
        if self.title is None:
            return None
        topics = self.topics
        sources = [state.sources[topic] for topic in topics if topic in state.sources]
        texts = dict.fromkeys(f"{source.name}, {_when(source, now, live)}" for source in sources)
        stale = is_stale(state, topics, now)
        origin = tag(
            "span.krn-source.krn-muted",
            (badge("stale", "warn"), " ") if stale else None,
            " · ".join(texts),
            data_stale=stale,
        )
        # A panel that draws on several topics leaves the advice to each topic's own.
        is_unexplained = stale and live and len(topics) == 1 and topics[0] not in state.missing
        return tag(
            "div.krn-section",
            heading(self.title, origin if sources else None),
            notice(_STALE_ADVICE, tone="warn") if is_unexplained else None,
        )


def _findings(findings: Sequence[Finding], selection: Selection) -> Markup:
    shown = selection.cut(findings, MAX_FINDINGS)
    left_out = caption(f"{len(shown)} of {len(findings):,}.") if selection.pages > 1 else None
    return join(findings_list(shown), left_out)


def _insights(state: State, selection: Selection) -> Markup:
    if not state.history:
        return Markup()
    is_read = state.spill or state.chips
    calm = "Nothing in the readings stands out." if is_read else "No current readings to judge."
    return _findings(insights(state), selection) or caption(calm)


PANELS = {
    "header": Panel(lambda state, _: header(state), ("phase", "findings", *_READINGS)),
    "findings": Panel(lambda state, chosen: _findings(state.findings, chosen), ("findings",)),
    "insights": Panel(_insights, _READINGS, "Insights", ("spill", "tpu")),
    "pods": Panel(pods_panel, ("groups", "pods", "missing"), "Pods", ("pods",)),
    "usage": Panel(usage_panel, ("groups", "pods", "usage"), "Usage", ("spill",)),
    "tpu": Panel(tpu_panel, ("groups", "pods", "chips", "missing"), "TPU use", ("tpu",)),
    "spill": Panel(spill_panel, _READINGS, "Object store and spilling", ("spill",)),
    "series": Panel(
        over_time_panel, ("groups", "history", "events", "jobs"), "Over time", ("spill", "tpu")
    ),
    "events": Panel(events_panel, ("events", "pods", "missing"), "Events", ("events",)),
}


def overview(state: State) -> Markup:
    """Every panel, as the dashboard would show it at this moment."""
    panels = (
        (panel.heading(state, state.time, live=False), body)
        for panel in PANELS.values()
        if (body := panel.draw(state, Selection()))
    )
    return tag("div.krn-card", panels)


def is_stale(state: State, topics: Sequence[Topic], now: float) -> bool:
    """Whether any of these topics was last read too long ago."""
    return any(
        _age(state.sources[topic], now) > (_TPU_STALE_SECONDS if topic == "tpu" else _STALE_SECONDS)
        for topic in topics
        if topic in state.sources
    )


def _age(source: Source, now: float) -> float:
    return 0 if source.time is None else now - source.time


def _when(source: Source, now: float, live: bool) -> str:
    age = _age(source, now)
    if age >= _FRESH_SECONDS:
        return f"{duration(age)} old"
    if not live:
        return "current at the time"
    return "live" if source.time is None else f"under {_FRESH_SECONDS} s old"


def header(state: State) -> Markup:
    """The cluster's name and phase, and its totals."""
    where = muted(context_and_namespace(state.context, state.namespace))
    title = title_bar(state.name, _phase_badge(state), where, data_phase=state.phase)
    pods = stat(
        "Pods ready",
        state.ready_pods,
        f"of {state.wanted_pods:,}",
        data_ready_pods=state.ready_pods,
    )
    stats = tag("div.krn-stats", pods, _chips_stat(state), _store_stat(state), _spilled_stat(state))
    return join(title, stats, missing_notice(state, "cluster"))


def _phase_badge(state: State) -> Markup:
    # "Starting" would promise that waiting is enough.
    if state.phase == "starting" and any(finding.severity == "error" for finding in state.findings):
        return badge("Not ready", "bad")
    return badge(state.phase.title(), _PHASE_TONES[state.phase])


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
    return stat("TPU chips busy", busy, detail, data_busy_chips=busy)


def _store_stat(state: State) -> Markup:
    stores = [
        (reading.store_used_bytes, reading.store_capacity_bytes)
        for reading in state.spill.values()
        if reading.store_used_bytes is not None and reading.store_capacity_bytes is not None
    ]
    if not stores:
        return stat("Object store", unknown())
    used, capacity = map(sum, zip(*stores, strict=True))
    return stat("Object store", format_bytes(used), f"of {format_bytes(capacity)}")


def _spilled_stat(state: State) -> Markup:
    totals = [reading.spilled_total_bytes for reading in state.spill.values()]
    known = [total for total in totals if total is not None]
    gone = sum(
        state.history[name][-1].spilled_total_bytes or 0 for name in Selection().departed(state)
    )
    more = f"and {format_bytes(gone)} on Pods that have gone" if gone else None
    if not known:
        return stat("Spilled, total", unknown(), more)
    partial = f"on {len(known)} of {len(state.pods)} Pods" if len(known) < len(state.pods) else None
    detail = ", ".join(filter(None, [partial, more])) or None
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
        notice(
            f"Nothing was recorded from {clock(since, _MOMENT)} to {clock(until, _MOMENT)}.",
            tone="warn",
            data_in_gap=True,
        )
        for since, until in gaps
        if since < time < until
    )
    return join(tag("div.krn-heading", badge("Replay", "info"), now), inside)
