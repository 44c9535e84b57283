"""Who spilled, and the object stores that would avoid it, as a DataFrame and as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._sizing.spill_owners import Share, Spilling, Store
from kuberay_nb._views.markup import (
    Content,
    Markup,
    caption,
    gauge,
    join,
    muted,
    notice,
    table,
    tag,
    unknown,
)

if TYPE_CHECKING:
    import pandas as pd

UNATTRIBUTED = "(unattributed)"
_MOST_JOBS, _MOST_OPERATORS = 12, 5
_AMOUNTS = {
    "spilled_bytes": "Int64",
    "estimated_bytes": "Int64",
    "lost_seconds": "Float64",
    "missing": "string",
}


def owners_frame(spilling: Spilling, by: str) -> pd.DataFrame:
    """A row per job, or per operator of each job."""
    shares = spilling.by_job() if by == "job" else spilling.by_operator()
    names = {
        name: ([getattr(share, name) or UNATTRIBUTED for share in shares], "string")
        for name in dict.fromkeys(["job", by])
    }
    frame = frame_of({**names, **columns_of(shares, _AMOUNTS)})
    return frame.rename(columns={"lost_seconds": "estimated_lost_seconds"})


def owners_table(spilling: Spilling) -> Markup:
    """The jobs that spilled, the largest first, each with its operators."""
    jobs = spilling.by_job()
    spilled = [job for job in jobs if job.spilled_bytes]
    gaps = notice(" ".join(spilling.gaps), tone="warn") if spilling.gaps else None
    if not spilled:
        return join(gaps, caption("No Pod has spilled since it started."))
    shown = [job for at, job in enumerate(spilled) if at < _MOST_JOBS or job.job is None]
    quiet = sum(not job.spilled_bytes and not job.missing for job in jobs)
    return join(
        gaps,
        _table(spilling, shown, sum(job.spilled_bytes for job in spilled)),
        caption(f"{counted(quiet, 'other job')} spilled nothing.") if quiet else None,
        caption('spill(by="job") has all the jobs.') if shown != spilled else None,
    )


def job_spill(spilling: Spilling, job: str) -> Markup:
    """One job's part, for its report."""
    own = [share for share in spilling.by_job() if share.job == job]
    doubt = " ".join(filter(None, [*(share.missing for share in own), *spilling.gaps]))
    if not own or not own[0].spilled_bytes:
        return caption(f"No spilling is known. {doubt}" if doubt else "It spilled nothing.")
    return join(
        _table(spilling, own, own[0].spilled_bytes),
        caption(doubt) if doubt else None,
        stores_table(spilling.stores(job)),
    )


def stores_table(stores: Sequence[Store]) -> Markup | None:
    rows = (
        tag(
            "tr",
            tag("td", store.group),
            tag(
                "td.krn-number",
                "at most " * store.is_upper_bound + format_bytes(store.peak_bytes),
                title=store.pod,
            ),
            tag("td.krn-number", format_bytes(store.now_bytes)),
            tag("td.krn-number", tag("b", format_bytes(store.size_bytes))),
            data_store_bytes=store.size_bytes,
        )
        for store in stores
    )
    columns = ("Group", ">Most held by a Pod", ">Object store now", ">Store that avoids spilling")
    return table(columns, rows) if stores else None


def _table(spilling: Spilling, jobs: Sequence[Share], total: int) -> Markup:
    operators, rows = spilling.by_operator(), []
    for job in jobs:
        name = tag("b", job.job or "Unattributed")
        rows.append(_row((name, None if job.job else caption(job.missing)), job, total))
        own = [share for share in operators if share.job == job.job]
        if any(share.operator for share in own):
            for share in own[:_MOST_OPERATORS]:
                label = muted("\u2003", share.operator or "Operator not known")
                rows.append(_row(label, share, total))
            if own[_MOST_OPERATORS:]:
                more = '\u2003spill(by="operator") has the smaller ones.'
                rows.append(tag("tr", tag("td.krn-muted", more, colspan=3)))
    return join(
        table(("Job and operator", "Spilled", ">Time\u00a0lost"), rows),
        caption(
            "≈ marks an estimate. Time lost is a share of the slowest Pod’s time on writing and "
            "reading back; tasks that did not wait for it lost less."
        ),
    )


def _row(name: Content, share: Share, total: int) -> Markup:
    size = "≈\u00a0" * bool(share.estimated_bytes) + format_bytes(share.spilled_bytes)
    lost = share.lost_seconds
    return tag(
        "tr",
        tag("td", name),
        tag("td.krn-tight", gauge(share.spilled_bytes / total, size)),
        tag("td.krn-number", unknown() if lost is None else f"≈\u00a0{_seconds(lost)}"),
        data_spill_job=share.job,
        data_operator=share.operator,
    )


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f}\u00a0s" if seconds < 10 else duration(seconds)
