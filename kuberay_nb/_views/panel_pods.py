"""The Pods panel, with each Pod's main readings, and the page for one Pod."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from kuberay_nb._core.records import Pod, Sample, State
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.slices import known_slice
from kuberay_nb._views.chart_svg import legend, series_svg
from kuberay_nb._views.charts import timeline_of
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    caption,
    join,
    muted,
    notice,
    table,
    tag,
)
from kuberay_nb._views.panel_events import events_panel
from kuberay_nb._views.panel_spill import disk_gauge, store_gauge, total
from kuberay_nb._views.panel_table import Columns, cells
from kuberay_nb._views.panel_tpu import chip_use
from kuberay_nb._views.panel_usage import cpu_gauge, memory_gauge
from kuberay_nb._views.selection import (
    Selection,
    SliceOrGroup,
    by_slice_or_group,
    empty_caption,
    idle_caption,
    short_pod_link,
)

_UNFOLDED_PODS = 20
# A head and two slices of four hosts fit a laptop's screen.
_LIVE_LINES, _REPORT_LINES = 11, 40
# The scheduler ends each refusal with the same remarks, which say nothing about this Pod.
_ROUTINE = re.compile(r" (no new claims|preemption:).*")
_UNDER_WAY = {"Pending", "ContainerCreating", "PodInitializing", "Running", "SchedulingGated"}

_SPILL: Columns = {
    "Object store": store_gauge,
    ">Spilled": partial(total, "spilled_total_bytes"),
    "On disk": disk_gauge,
}
# As in `table`: `>` is a number, and `?` gives way in a narrow dashboard.
_WITH_TPUS: Columns = {"?>TensorCore": partial(chip_use, "tensorcore_pct"), **_SPILL}
_WITHOUT_TPUS: Columns = {"?CPUs": cpu_gauge, "?Memory": memory_gauge, **_SPILL}


def pods_panel(state: State, selection: Selection | None = None) -> Markup:
    """A table of Pods by slice or group. A long one lists only the head and troubled Pods."""
    selection = selection or Selection()
    lines, is_folded = _lines(state, selection)
    page = selection.cut(lines, _LIVE_LINES if selection.is_live else _REPORT_LINES)
    if (idle := idle_caption(state)) or not page:
        return idle or empty_caption("Pods", selection)
    columns = _WITH_TPUS if any(group.chips_per_host for group in state.groups) else _WITHOUT_TPUS
    rows: list[Markup] = []
    for reason, run in groupby(page, key=_reason):
        alike = list(run)
        for at, line in enumerate(alike):
            if isinstance(line, SliceOrGroup):
                rows.append(_band(state, line, columns, selection, is_folded))
            elif reason is None:
                rows.append(_row(state, line, cells(state, [line], columns), selection))
            else:
                shared = tag("td.krn-why", reason, colspan=len(columns), rowspan=len(alike))
                rows.append(_row(state, line, None if at else shared, selection))
    rest = "Click a slice or a group for its Pods." if selection.is_live else "pods() has all."
    folded = f"{len(state.pods):,} Pods by slice, with troubled ones listed first. {rest}"
    notes = [*([folded] * is_folded), *_notes(state.pods)]
    return join(
        table(["Pod", "Status", *columns], rows),
        caption([(note, " ") for note in notes]) if notes else None,
    )


def pod_named(state: State, name: str) -> Pod | None:
    return next((pod for pod in state.pods if pod.name == name), None)


def pod_facts(state: State, name: str) -> Markup:
    """One Pod's status, place and restarts."""
    pod, title = pod_named(state, name), tag("b", name, role="heading", aria_level=3)
    if pod is None:
        gone = badge("Not in the cluster", "idle")
        return tag("div.krn-heading", title, gone, data_inspected=name)
    facts = [
        f"group {pod.group}",
        None if pod.slice is None else f"slice {pod.slice}",
        None if pod.host is None else f"host {pod.host}",
        pod.node and f"node {pod.node}",
        pod.ip,
        counted(pod.restarts, "restart"),
    ]
    return join(
        tag("div.krn-heading", title, _status(state, pod), data_inspected=name),
        muted(" · ".join(filter(None, facts))),
        notice(reason, tone="warn") if (reason := _reason(pod)) else None,
    )


def pod_history(state: State, name: str, chip: int | None, selection: Selection) -> Markup:
    """One Pod's charts. With `chip`, that chip's use is shown beside the mean."""
    samples = list(state.history.get(name, ()))
    has_tpus = any(sample.tensorcore_pct is not None for sample in samples)
    lines: dict[str, list[Sequence[Sample]]] = {"This Pod": [samples]} if samples else {}
    if has_tpus and chip is not None:
        lines[f"Chip {chip}"] = [[_of_chip(sample, chip) for sample in samples]]
    events = [event for event in state.events if event.name == name]
    drawn = timeline_of(state, lines, events, has_tpus=has_tpus, seconds=selection.seconds)
    if len(lines) <= 1:
        return series_svg(drawn)
    *others, use = drawn.charts
    use = replace(use, title=use.title.replace(", mean", f" of chip {chip}, and the mean"))
    return join(legend(drawn), series_svg(replace(drawn, charts=[use, *others])))


def pod_events(state: State, name: str, selection: Selection) -> Markup:
    own = tuple(event for event in state.events if event.name == name)
    return events_panel(replace(state, events=own), selection)


def _lines(state: State, selection: Selection) -> tuple[list[Pod | SliceOrGroup], bool]:
    """The table's lines, and whether the Pods that are well are left to their slice's line."""
    pods, outdated = selection.pods(state), set(state.outdated)

    def rank(pod: Pod) -> tuple[bool, ...]:
        """The head first, then Pods that are not ready, have restarted or are outdated."""
        return not pod.is_head, pod.ready, not pod.restarts, pod.name not in outdated

    units = by_slice_or_group(state, pods)
    is_long = len(pods) + len(units) - 1 > _LIVE_LINES
    is_folded = len(pods) > _UNFOLDED_PODS and not selection.terms
    if is_long:
        units.sort(key=lambda unit: min(map(rank, unit.pods)))
    if not selection.terms:
        created = {unit.group for unit in units}
        units += [SliceOrGroup(g.name, None, []) for g in state.groups if g.name not in created]
    lines: list[Pod | SliceOrGroup] = []
    for unit in units:
        members = [pod for pod in unit.pods if not (is_folded and all(rank(pod)))]
        if not (members and members[0].is_head):
            lines.append(unit)
        lines += sorted(members, key=rank) if is_long else members
    return lines, is_folded


def _reason(line: Pod | SliceOrGroup) -> str | None:
    message = line.message if isinstance(line, Pod) and not line.ready else None
    return _ROUTINE.sub("", message) if message else None


def _band(
    state: State, unit: SliceOrGroup, columns: Columns, selection: Selection, is_folded: bool
) -> Markup:
    """A slice's or a group's line. In a folded table it has the readings of its Pods."""
    group = next((group for group in state.groups if group.name == unit.group), None)
    size = len(unit.pods) if group is None else group.pods if unit.slice is None else group.hosts
    if not unit.pods:
        summary = f"0 of {counted(size, 'Pod')} created" if size else "scaled to 0"
    elif selection.terms and len(unit.pods) < size:
        summary = f"{len(unit.pods)} of {size} match"
    else:
        summary = f"{sum(pod.ready for pod in unit.pods)} of {size} ready"
    if is_folded and unit.pods:
        names = tag("td.krn-tight", unit.link), tag("td.krn-tight", muted(summary))
        return tag("tr.krn-band", names, cells(state, unit.pods, columns))
    tpu = group and known_slice(group.tpu_accelerator, group.tpu_topology, group.chips_per_host)
    hardware = str(tpu) if tpu else None
    detail = muted(" · ".join(filter(None, [hardware, summary])))
    return tag("tr.krn-band", tag("td", unit.link, " ", detail, colspan=2 + len(columns)))


def _row(state: State, pod: Pod, readings: Content, selection: Selection) -> Markup:
    host = None if pod.host is None else tag("b.krn-host-number", pod.host, title="Its host")
    node = None if selection.is_live else tag("div.krn-label", pod.node)
    return tag(
        "tr",
        tag("td.krn-tight", host, short_pod_link(state, pod.name), node),
        tag("td", _status(state, pod)),
        readings,
        data_pod=pod.name,
        data_inspect=pod.name,
        data_status=pod.status,
        data_ready=pod.ready,
    )


def _status(state: State, pod: Pod) -> Markup:
    is_outdated = pod.name in state.outdated
    restarts = tag(
        "span", badge(f"↻{pod.restarts}", "warn"), title=counted(pod.restarts, "restart")
    )
    remarks = [
        muted("not\u00a0ready") if pod.status == "Running" and not pod.ready else None,
        restarts if pod.restarts else None,
        muted("outdated") if is_outdated and not pod.ready else None,
    ]
    word = badge("Outdated", "warn") if is_outdated and pod.ready else badge(pod.status, _tone(pod))
    return join(word, [(" ", remark) for remark in remarks if remark])


def _tone(pod: Pod) -> Tone:
    if pod.status in ("Terminating", "Completed"):
        return "idle"
    if pod.ready:
        return "good"
    initializing = pod.status.startswith("Init:") and "/" in pod.status
    return "busy" if initializing or pod.status in _UNDER_WAY else "bad"


def _notes(pods: Sequence[Pod]) -> Iterator[Content]:
    for note, count in Counter(pod.note for pod in pods if pod.note).items():
        yield note if count == len(pods) else (tag("b", counted(count, "Pod")), ": ", note)


def _of_chip(sample: Sample, chip: int) -> Sample:
    by_chip = sample.chip_tensorcore_pct
    return Sample(
        time=sample.time,
        after_gap=sample.after_gap,
        tensorcore_pct=by_chip[chip] if chip < len(by_chip) else None,
    )
