"""One Pod, or one of its chips: its facts, history, events and log."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from kuberay_nb._core.records import Pod, Sample, State
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import counted
from kuberay_nb._views.charts import series_svg
from kuberay_nb._views.markup import Markup, badge, caption, heading, join, muted, notice, tag
from kuberay_nb._views.pods import events_panel, status_badge
from kuberay_nb._views.selection import Selection
from kuberay_nb._views.series import legend, timeline_of

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MAX_LOG_CHARACTERS = 100_000


def pod_named(state: State, name: str) -> Pod | None:
    return next((pod for pod in state.pods if pod.name == name), None)


def pod_facts(state: State, name: str) -> Markup:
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
        tag("div.krn-heading", title, status_badge(pod), data_inspected=name),
        muted(" · ".join(filter(None, facts))),
        notice(pod.message, tone="warn") if pod.message and not pod.ready else None,
    )


def pod_history(state: State, name: str, chip: int | None, selection: Selection) -> Markup:
    """With `chip`, the TensorCore chart shows that chip beside the mean of its host."""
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
    """Scrolled to its end, by the stylesheet."""
    shown = masked_text(_TERMINAL_CODES.sub("", text))[-_MAX_LOG_CHARACTERS:]
    if not shown.strip():
        return caption("The log is empty.")
    return tag("div.krn-log", tag("div.krn-mono", shown), tabindex=0, role="log", aria_label="Log")


def _of_chip(sample: Sample, chip: int) -> Sample:
    by_chip = sample.chip_tensorcore_pct
    return Sample(
        time=sample.time,
        after_gap=sample.after_gap,
        tensorcore_pct=by_chip[chip] if chip < len(by_chip) else None,
    )
