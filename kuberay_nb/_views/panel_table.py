"""The table that panels of readings share: a row for each Pod, or each slice if there are many."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from kuberay_nb._core.records import Pod, State
from kuberay_nb._views.markup import Content, Markup, caption, join, table, tag
from kuberay_nb._views.selection import (
    Selection,
    by_slice_or_group,
    empty_caption,
    short_pod_link,
    why_no_reading,
)

Columns = Mapping[str, Callable[[State, Sequence[Pod]], Content]]
"""By title, marked as for `table`: what a column shows of some Pods."""

_LIVE_ROWS, _REPORT_ROWS = 9, 12


def cells(state: State, pods: Sequence[Pod], columns: Columns) -> Iterator[Markup]:
    for title, draw in columns.items():
        kind = "td.krn-number" if ">" in title else "td.krn-tight"
        yield tag(kind + ".krn-optional" * ("?" in title), draw(state, pods))


def readings_table(
    name: str,
    state: State,
    selection: Selection,
    columns: Columns,
    *,
    read: Container[str],
    pressure: Callable[[State, Pod], tuple[float, ...]],
    missing: Callable[[State, Pod], str | None],
    about: str,
    about_slices: str,
) -> Markup:
    """A page of rows, with a caption. If there are several pages, the most pressed come first.

    `name` is the method that has all rows. `read` names the Pods that have a reading, and `missing`
    says why one of them lacks a figure.
    """
    pods, size = selection.pods(state), _LIVE_ROWS if selection.is_live else _REPORT_ROWS
    slices = by_slice_or_group(state, pods)
    by_slice = len(pods) > size and (len(slices) > 1 or not selection.terms)
    rows = [(unit, unit.pods) for unit in slices] if by_slice else [(None, [pod]) for pod in pods]
    if len(rows) > size:
        rows.sort(key=lambda row: max(pressure(state, pod) for pod in row[1]), reverse=True)
    body, reasons = [], dict[str | None, None]()
    for unit, members in selection.cut(rows, size):
        known = [pod for pod in members if pod.name in read]
        reasons |= dict.fromkeys(missing(state, pod) for pod in known)
        link = unit.link if unit else short_pod_link(state, members[0].name)
        unread = len(members) - len(known)
        remark = caption(f"{unread} of {len(members)} unread") if known and unread else None
        why = tag("td.krn-muted", why_no_reading(members[0]), colspan=len(columns))
        hook = {f"data_{name}_pod": None if unit else members[0].name}
        figures = cells(state, known, columns) if known else why
        body.append(tag("tr", tag("td.krn-tight", link, remark), figures, **hook))
    if not body:
        return empty_caption("Pods", selection)
    rest = "" if selection.is_live else f"; {name}() has all"
    order = f" The most pressed come first{rest}." * (selection.pages > 1)
    said = {None, *state.missing.values()}
    return join(
        table(["Slice" if by_slice else "Pod", *columns], body),
        caption(about, f" {about_slices}" * by_slice, order),
        [caption("Missing: ", reason) for reason in reasons if reason not in said],
    )
