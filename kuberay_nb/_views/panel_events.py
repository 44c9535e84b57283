"""The events panel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from kuberay_nb._core.records import Event, State
from kuberay_nb._views.markup import (
    Content,
    Markup,
    badge,
    caption,
    clock,
    join,
    muted,
    short_clock,
    table,
    tag,
)
from kuberay_nb._views.selection import Selection, empty_caption, short_pod_link

_MAX_EVENTS = 8


def events_panel(state: State, selection: Selection | None = None) -> Markup:
    """The newest events, one row for those that are alike, keeping open warnings in sight."""
    selection = selection or Selection()
    by_text = defaultdict(list)  # a slice's hosts often share an event
    for event in reversed(_matching(state, selection)):
        by_text[event.reason, event.message].append(event)
    alike = list(by_text.values())
    # Routine events must not push a warning out of sight, unless its Pod has got over it.
    healthy = {pod.name for pod in state.pods if pod.ready and not pod.restarts}
    unresolved = [
        at
        for at, events in enumerate(alike)
        if any(_warns(state, event) and event.name not in healthy for event in events)
    ]
    pinned = unresolved[: _MAX_EVENTS // 2]
    order = [*pinned, *(at for at in range(len(alike)) if at not in pinned)]
    shown = [alike[at] for at in sorted(selection.cut(order, _MAX_EVENTS))]
    if not shown:
        is_unread = "events" in state.missing
        return (
            caption("The events were not read.")
            if is_unread
            else empty_caption("events", selection)
        )
    is_cut = selection.pages > 1 and not selection.is_live
    columns = (f"Time\u00a0({clock(shown[0][0].time, '%Z')})", "Reason", "Object", "Message")
    return join(
        table(columns, (_row(state, events) for events in shown)),
        caption(f"events() has all {len(state.events):,}.") if is_cut else None,
    )


def _warns(state: State, event: Event) -> bool:
    return event.type == "Warning" and event.uid not in state.superseded


def _matching(state: State, selection: Selection) -> Sequence[Event]:
    if not (terms := selection.terms):
        return state.events
    pods = {pod.name for pod in selection.pods(state)}
    return [
        event
        for event in state.events
        if event.name in pods
        or all(term in f"{event.name} {event.reason} {event.message}".lower() for term in terms)
    ]


def _row(state: State, alike: Sequence[Event]) -> Markup:
    event, others = alike[0], len({other.name for other in alike}) - 1
    is_pod, warns = event.kind == "Pod", any(_warns(state, each) for each in alike)
    about = short_pod_link(state, event.name) if is_pod else tag("span.krn-mono", event.name)
    reason: Content = badge(event.reason, "warn") if warns else event.reason
    if event.type == "Warning" and not warns:
        reason = muted(reason, ", resolved")
    return tag(
        "tr",
        tag("td.krn-muted.krn-tight", short_clock(event.time, state.time)),
        tag("td.krn-tight", reason),
        # Other objects, such as a Pod's claim, have long names that would squeeze the message.
        tag("td.krn-tight" if is_pod else "td", about, muted(f" +{others}") if others else None),
        tag("td.krn-prose", event.message, muted(f" ×{event.count}") if event.count > 1 else None),
        data_event=event.reason,
        data_type=event.type,
    )
