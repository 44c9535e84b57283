"""The Pods and Events panels, and the page for one Pod: its facts, history, events and log."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from kuberay_nb._core.records import Event, Group, Pod, Sample, State
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import counted
from kuberay_nb._views.charts import legend, series_svg, timeline_of
from kuberay_nb._views.markup import (
    Markup,
    Tone,
    badge,
    caption,
    clock,
    heading,
    join,
    missing_notice,
    muted,
    notice,
    short_clock,
    table,
    tag,
)
from kuberay_nb._views.selection import (
    Selection,
    SliceOrGroup,
    by_slice_or_group,
    empty_caption,
    pod_link,
    short_pod_link,
)

_MAX_ROWS = 20
_COLUMNS = ("Pod", "Status", ">Restarts", ">Host", "Node")
_UNDER_WAY = {"Pending", "ContainerCreating", "PodInitializing", "Running", "SchedulingGated"}

_MAX_EVENTS = 6


_MAX_LOG_CHARACTERS = 100_000


def pods_panel(state: State, selection: Selection | None = None) -> Markup:
    """A table of Pods by slice or group. A long one lists only the head and troubled Pods."""
    selection = selection or Selection()
    pods = selection.pods(state)
    is_long = len(pods) > _MAX_ROWS
    is_folded = is_long and not selection.terms
    listed = by_slice_or_group(state, pods)
    if is_long:
        listed.sort(key=lambda unit: min(map(_sort_key, unit.pods)))
    if not selection.terms:
        created = {unit.group for unit in listed}
        listed += [
            SliceOrGroup(group.name, None, [])
            for group in state.groups
            if group.name not in created
        ]
    entries: list[tuple[SliceOrGroup, Pod | None]] = []
    for unit in listed:
        members = [pod for pod in unit.pods if not (is_folded and all(_sort_key(pod)))]
        if is_long:
            members.sort(key=_sort_key)
        entries += [(unit, pod) for pod in members] or [(unit, None)]
    groups = {group.name: group for group in state.groups}
    rows = [
        _unit_rows(unit, groups.get(unit.group), [pod for _, pod in page if pod], selection)
        for unit, page in groupby(selection.cut(entries, _MAX_ROWS), key=lambda entry: entry[0])
    ]
    folded = f"{len(pods):,} Pods by slice, with troubled ones listed first. pods() has all."
    return join(
        missing_notice(state, "pods"),
        table(_COLUMNS, rows) if rows else empty_caption("Pods", selection),
        caption(folded) if is_folded else None,
        _notes(state.pods),
    )


def events_panel(state: State, selection: Selection | None = None) -> Markup:
    """The newest events, one row for those that are alike, keeping open warnings in sight."""
    selection = selection or Selection()
    alike = list(_alike(_matching(state, selection)).values())
    # Routine events must not push a warning out of sight, unless its Pod has got over it.
    healthy = {pod.name for pod in state.pods if pod.ready and not pod.restarts}
    unresolved = [
        at
        for at, events in enumerate(alike)
        if events[0].type == "Warning" and any(event.name not in healthy for event in events)
    ]
    pinned = unresolved[: _MAX_EVENTS // 2]
    order = [*pinned, *(at for at in range(len(alike)) if at not in pinned)]
    shown = [alike[at] for at in sorted(selection.cut(order, _MAX_EVENTS))]
    missing = missing_notice(state, "events")
    if not shown:
        return missing or empty_caption("events", selection)
    columns = (f"Time\u00a0({clock(shown[0][0].time, '%Z')})", "Reason", "Object", "Message")
    return join(
        missing,
        table(columns, (_event_row(state, events) for events in shown)),
        caption(f"events() has all {len(state.events):,}.") if selection.pages > 1 else None,
    )


def pod_named(state: State, name: str) -> Pod | None:
    return next((pod for pod in state.pods if pod.name == name), None)


def pod_facts(state: State, name: str) -> Markup:
    """One Pod's status, place and restarts."""
    pod, title = pod_named(state, name), tag("b", name, role="heading", aria_level=3)
    if pod is None:
        return tag(
            "div.krn-heading", title, badge("Not in the cluster", "idle"), data_inspected=name
        )
    facts = [
        f"group {pod.group}",
        None if pod.slice is None else f"slice {pod.slice}",
        None if pod.host is None else f"host {pod.host}",
        pod.node and f"node {pod.node}",
        pod.ip,
        counted(pod.restarts, "restart"),
    ]
    return join(
        tag("div.krn-heading", title, _status_badge(pod), data_inspected=name),
        muted(" · ".join(filter(None, facts))),
        notice(pod.message, tone="warn") if pod.message and not pod.ready else None,
    )


def pod_history(state: State, name: str, chip: int | None, selection: Selection) -> Markup:
    """One Pod's charts and events. With `chip`, that chip's use is shown beside the mean."""
    samples = list(state.history.get(name, ()))
    events = tuple(event for event in state.events if event.name == name)
    has_tpus = any(sample.tensorcore_pct is not None for sample in samples)
    lines: dict[str, list[Sequence[Sample]]] = {"This Pod": [samples]} if samples else {}
    if has_tpus and chip is not None:
        lines[f"Chip {chip}"] = [[_of_chip(sample, chip) for sample in samples]]
    drawn = timeline_of(state, lines, events, has_tpus=has_tpus, seconds=selection.seconds)
    if len(lines) > 1:
        *others, use = drawn.charts
        use = replace(use, title=use.title.replace(", mean", f" of chip {chip}, and the mean"))
        drawn = replace(drawn, charts=[use, *others])
    return join(
        legend(drawn) if len(lines) > 1 else None,
        series_svg(drawn),
        tag("div.krn-section", heading("Its events")),
        events_panel(replace(state, events=events), selection),
    )


def log_text(text: str) -> Markup:
    """The end of a log, without secrets or terminal codes."""
    shown = masked_text(text)[-_MAX_LOG_CHARACTERS:]
    if not shown.strip():
        return caption("The log is empty.")
    return tag("div.krn-log", tag("div.krn-mono", shown), tabindex=0, role="log", aria_label="Log")


def _status_badge(pod: Pod) -> Markup:
    not_ready = muted(" not ready") if pod.status == "Running" and not pod.ready else None
    return join(badge(pod.status, _tone(pod)), not_ready)


def _sort_key(pod: Pod) -> tuple[bool, bool, bool]:
    """Sorts the head first, then Pods that are not ready, then those that restarted."""
    return (not pod.is_head, pod.ready, not pod.restarts)


def _unit_rows(
    unit: SliceOrGroup, group: Group | None, listed: list[Pod], selection: Selection
) -> Iterator[Markup]:
    size = len(unit.pods) if group is None else group.pods if unit.slice is None else group.hosts
    if not unit.pods:
        summary = f"0 of {counted(size, 'Pod')} created" if size else "scaled to 0"
    elif selection.terms and len(unit.pods) < size:
        summary = f"{len(unit.pods)} of {size} match"
    else:
        summary = f"{sum(pod.ready for pod in unit.pods)} of {size} ready"
    detail = " · ".join(filter(None, [_hardware(group), summary]))
    yield tag("tr.krn-band", tag("td", unit.link, " ", muted(detail), colspan=len(_COLUMNS)))
    for reason, alike in groupby(listed, key=lambda pod: None if pod.ready else pod.message):
        rows = [*map(_row, alike)]
        yield from rows
        if reason:
            whose = tag("b", f"These {len(rows)}: ") if len(rows) > 1 else None
            yield tag("tr.krn-reason", tag("td", "↳ ", whose, reason, colspan=len(_COLUMNS)))


def _hardware(group: Group | None) -> str:
    return " ".join(filter(None, [group.tpu_accelerator, group.tpu_topology])) if group else ""


def _row(pod: Pod) -> Markup:
    return tag(
        "tr",
        tag("td.krn-tight", pod_link(pod.name, pod.name)),
        tag("td.krn-tight", _status_badge(pod)),
        tag("td.krn-number", badge(str(pod.restarts), "warn") if pod.restarts else muted(0)),
        tag("td.krn-number", pod.host),
        tag("td.krn-mono.krn-muted", pod.node or "–"),
        data_pod=pod.name,
        data_status=pod.status,
        data_ready=pod.ready,
    )


def _tone(pod: Pod) -> Tone:
    if pod.status in ("Terminating", "Completed"):
        return "idle"
    if pod.ready:
        return "good"
    initializing = pod.status.startswith("Init:") and "/" in pod.status
    return "busy" if initializing or pod.status in _UNDER_WAY else "bad"


def _notes(pods: Sequence[Pod]) -> Iterator[Markup]:
    for note, count in Counter(pod.note for pod in pods if pod.note).items():
        yield caption(
            tag("b", "All Pods" if count == len(pods) else counted(count, "Pod")), ": ", note
        )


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


def _alike(events: Sequence[Event]) -> dict[tuple[str, str], list[Event]]:
    """Group events by reason and message, newest first. A slice's hosts often share them."""
    found = defaultdict(list)
    for event in reversed(events):
        found[event.reason, event.message].append(event)
    return found


def _event_row(state: State, alike: Sequence[Event]) -> Markup:
    event, others = alike[0], len({other.name for other in alike}) - 1
    about = (
        short_pod_link(state, event.name)
        if event.kind == "Pod"
        else tag("span.krn-mono", event.name)
    )
    return tag(
        "tr",
        tag("td.krn-muted.krn-tight", short_clock(event.time, state.time)),
        tag(
            "td.krn-tight", badge(event.reason, "warn") if event.type == "Warning" else event.reason
        ),
        # Other objects, such as a Pod's claim, have long names that would squeeze the message.
        tag(
            "td.krn-tight" if event.kind == "Pod" else "td",
            about,
            muted(f" +{others}") if others else None,
        ),
        tag("td.krn-prose", event.message, muted(f" ×{event.count}") if event.count > 1 else None),
        data_event=event.reason,
        data_type=event.type,
    )


def _of_chip(sample: Sample, chip: int) -> Sample:
    by_chip = sample.chip_tensorcore_pct
    return Sample(
        time=sample.time,
        after_gap=sample.after_gap,
        tensorcore_pct=by_chip[chip] if chip < len(by_chip) else None,
    )
