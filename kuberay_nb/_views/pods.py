"""The Pod table, by group and slice, and the Kubernetes events."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from kuberay_nb._core.records import Event, Group, Pod, State
from kuberay_nb._core.wording import counted
from kuberay_nb._views.markup import (
    Markup,
    Tone,
    badge,
    caption,
    clock,
    join,
    missing_notice,
    muted,
    table,
    tag,
)
from kuberay_nb._views.selection import Selection, Unit, pod_link, units

MAX_ROWS = 20
_COLUMNS = ("Pod", "Status", ">Restarts", ">Host", "Node")
_UNDER_WAY = {"Pending", "ContainerCreating", "PodInitializing", "Running", "SchedulingGated"}


def pods_panel(state: State, selection: Selection | None = None) -> Markup:
    selection = selection or Selection()
    pods = selection.pods(state)
    is_long = len(pods) > MAX_ROWS
    is_folded = is_long and not selection.terms
    listed = units(state, pods)
    if is_long:
        listed.sort(key=lambda unit: min(map(_calm, unit.pods)))
    if not selection.terms:
        created = {unit.group for unit in listed}
        listed += [
            Unit(group.name, None, []) for group in state.groups if group.name not in created
        ]
    entries: list[tuple[Unit, Pod | None]] = []
    for unit in listed:
        members = [pod for pod in unit.pods if not (is_folded and all(_calm(pod)))]
        if is_long:
            members.sort(key=_calm)
        entries += [(unit, pod) for pod in members] or [(unit, None)]
    groups = {group.name: group for group in state.groups}
    rows = [
        _unit_rows(unit, groups.get(unit.group), [pod for _, pod in page if pod], selection)
        for unit, page in groupby(selection.cut(entries, MAX_ROWS), key=lambda entry: entry[0])
    ]
    folded = f"{len(pods):,} Pods by slice, with troubled ones listed first. pods() has all."
    return join(
        missing_notice(state, "pods"),
        table(_COLUMNS, rows) if rows else nothing("Pods", selection),
        caption(folded) if is_folded else None,
        _notes(state.pods),
    )


def nothing(what: str, selection: Selection) -> Markup:
    return caption(f"No {what} match the filter." if selection.terms else f"No {what}.")


def short_name(state: State, pod: str) -> Markup:
    """A Pod's name without its cluster's, for where room is tight."""
    return pod_link(pod, pod.removeprefix(f"{state.name}-"))


def why_no_reading(pod: Pod | None) -> str:
    """What the Pod itself says about a reading that is absent."""
    if pod is None:
        return "no Pod yet"
    if pod.ready:
        return "no reading yet"
    return "Pod is not ready" if pod.status == "Running" else f"Pod is {pod.status}"


def status_badge(pod: Pod) -> Markup:
    not_ready = muted(" not ready") if pod.status == "Running" and not pod.ready else None
    return join(badge(pod.status, _tone(pod)), not_ready)


def _calm(pod: Pod) -> tuple[bool, bool, bool]:
    return (not pod.is_head, pod.ready, not pod.restarts)


def _unit_rows(
    unit: Unit, group: Group | None, listed: list[Pod], selection: Selection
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
        tag("td.krn-tight", status_badge(pod)),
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


MAX_EVENTS = 6


def events_panel(state: State, selection: Selection | None = None) -> Markup:
    selection = selection or Selection()
    alike = list(_alike(_matching(state, selection)).values())
    # Routine events must not push a warning out of sight, unless its Pod has got over it.
    healthy = {pod.name for pod in state.pods if pod.ready and not pod.restarts}
    unresolved = [
        at
        for at, events in enumerate(alike)
        if events[0].type == "Warning" and any(each.name not in healthy for each in events)
    ]
    pinned = unresolved[: MAX_EVENTS // 2]
    order = [*pinned, *(at for at in range(len(alike)) if at not in pinned)]
    shown = [alike[at] for at in sorted(selection.cut(order, MAX_EVENTS))]
    notice = missing_notice(state, "events")
    if not shown:
        return notice or nothing("events", selection)
    columns = (f"Time\u00a0({clock(shown[0][0].time, '%Z')})", "Reason", "Object", "Message")
    return join(
        notice,
        table(columns, (_event_row(state, events) for events in shown)),
        caption(f"events() has all {len(state.events):,}.") if selection.pages > 1 else None,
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
    """Newest first. The hosts of a slice tend to report the same thing, which takes one row."""
    found = defaultdict(list)
    for event in reversed(events):
        found[event.reason, event.message].append(event)
    return found


def _event_row(state: State, alike: Sequence[Event]) -> Markup:
    event, others = alike[0], len({each.name for each in alike}) - 1
    is_old = state.time - event.time > 43200
    about = (
        short_name(state, event.name) if event.kind == "Pod" else tag("span.krn-mono", event.name)
    )
    return tag(
        "tr",
        tag("td.krn-muted.krn-tight", clock(event.time, "%b %d %H:%M" if is_old else "%H:%M:%S")),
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
