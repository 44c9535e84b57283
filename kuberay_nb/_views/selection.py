"""What the panels share: filtering, paging, grouping by slice, and links to Pods."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from kuberay_nb._core.records import Pod, State
from kuberay_nb._views.markup import Content, Markup, caption, notice, tag

_Row = TypeVar("_Row")
_NAME_CHARACTERS = 18
_SLICE_TERM = re.compile(r"([^/]+)/(\d*)")


@dataclass
class Selection:
    """What the reader chose. Drawing fills in how many pages there are."""

    query: str = ""
    page: int = 0
    seconds: float | None = None
    """How far back the time charts reach."""
    pages: int = 1
    is_live: bool = False
    """In a widget, which has one screen, and buttons to turn pages. A report has neither."""
    has_logs: bool = False
    """Whether a job's log can be opened, as it cannot in a replay or a report."""

    @property
    def terms(self) -> list[str]:
        return self.query.lower().split()

    def pods(self, state: State) -> Sequence[Pod]:
        """The Pods that match every term. `tpu/3` is a slice, and `tpu/` a whole group."""
        pods: Sequence[Pod] = state.pods
        for term in self.terms:
            if place := _SLICE_TERM.fullmatch(term):
                group, index = place.groups()
                pods = [p for p in pods if p.group.lower() == group and index in ("", str(p.slice))]
            else:
                pods = [p for p in pods if term in f"{p.name} {p.status} {p.node or ''}".lower()]
        return pods

    def departed(self, state: State) -> list[str]:
        """The Pods that have gone but still have a history, where their names match."""
        present, terms = {pod.name for pod in state.pods}, self.terms
        return [
            name
            for name, samples in state.history.items()
            if name not in present and samples and all(term in name for term in terms)
        ]

    def cut(self, rows: Sequence[_Row], size: int) -> Sequence[_Row]:
        """The current page of `rows`. Also sets `pages`, and keeps `page` within it."""
        self.pages = max(math.ceil(len(rows) / size), 1)
        self.page = min(max(self.page, 0), self.pages - 1)
        return rows[self.page * size : (self.page + 1) * size]


@dataclass(frozen=True)
class SliceOrGroup:
    """A multi-host slice, or a whole group where it has none."""

    group: str
    slice: int | None
    pods: list[Pod]

    @property
    def title(self) -> str:
        return self.group if self.slice is None else f"{self.group} › slice {self.slice}"

    @property
    def link(self) -> Markup:
        term = f"{self.group}/{'' if self.slice is None else self.slice}"
        short = replace(self, group=short_name(self.group))
        return tag("b", short.title, title=self.title, data_filter=term)


def by_slice_or_group(state: State, pods: Iterable[Pod]) -> list[SliceOrGroup]:
    """Group Pods by multi-host slice, and the rest by worker group."""
    # A group of single-host slices would otherwise be a unit for every Pod.
    single = {group.name for group in state.groups if group.hosts == 1}
    members: dict[tuple[str, int | None], list[Pod]] = {}
    for pod in pods:
        members.setdefault((pod.group, None if pod.group in single else pod.slice), []).append(pod)
    return [SliceOrGroup(group, index, pods) for (group, index), pods in members.items()]


def pod_link(pod: str, text: Content) -> Markup:
    """A Pod's name, which opens that Pod when clicked in a live dashboard."""
    return tag("span.krn-mono", text, title=pod, data_inspect=pod)


def job_link(job: str, text: Content) -> Markup:
    """Opens a job's log when clicked in a live dashboard."""
    return tag("span", text, title=job, data_open_job=job)


def idle_caption(state: State) -> Markup | None:
    """Says that a cluster has no Pods because it is suspended or deleted, if that is so."""
    is_idle = state.phase in ("suspended", "deleted") and not state.pods
    return caption(f"The cluster is {state.phase}, so it has no Pods.") if is_idle else None


def unread_notice(reason: str) -> Markup:
    """Why something was not read. Waiting for the head is no warning: its Pod's row says more."""
    if reason.startswith("Ray is not up"):
        return caption("Ray is not up until its head is ready.")
    return notice(reason, tone="warn", data_missing=True)


def empty_caption(what: str, selection: Selection) -> Markup:
    """Says that there is no `what`, or that none matches the filter."""
    return caption(f"No {what} match the filter." if selection.terms else f"No {what}.")


def short_pod_link(state: State, pod: str) -> Markup:
    """A Pod's name without its cluster's, for where room is tight."""
    return pod_link(pod, short_name(pod.removeprefix(f"{state.name}-")))


def short_name(name: str) -> str:
    """A long name without its middle. Its end is what tells a group's Pods apart."""
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: _NAME_CHARACTERS - 7]}…{name[-6:]}"


def why_no_reading(pod: Pod | None) -> str:
    """Why a Pod has no reading, judged from its status."""
    if pod is None:
        return "no Pod yet"
    if pod.ready:
        return "no reading yet"
    return "Pod is not ready" if pod.status == "Running" else f"Pod is {pod.status}"
