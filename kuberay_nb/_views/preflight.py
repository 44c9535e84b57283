"""A preflight report: the verdict, what was found, and where each group could go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from kuberay_nb._core import labels
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.placement.nearest import Alternative
from kuberay_nb._doctor.placement.place import Placement, PoolOption
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import (
    Markup,
    Tone,
    badge,
    caption,
    join,
    muted,
    notice,
    section,
    standalone,
    table,
    tag,
)

FIT_WORDS = {True: "Fits", False: "Does not fit", None: "Cannot tell if it fits"}
# The summary says these in its own way.
FIT_CODES = ("does-not-fit", "fit-unknown")
FIT_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: "warn"}
_MOST_POOLS = 12


def verdict(findings: Sequence[Finding]) -> str:
    """Count the errors and warnings, as in `No errors, 2 warnings`."""
    counts = Counter(finding.severity for finding in findings)
    clean = "No errors found, not fully checked" if _is_partial(findings) else "No errors"
    return ", ".join(
        [counted(counts["error"], "error") if counts["error"] else clean]
        + ([counted(counts["warning"], "warning")] if counts["warning"] else [])
    )


def fit_verdict(fits: bool | None, reason: str) -> Markup:
    """Whether a design fits, and why."""
    words = tag("b.krn-toned", f"{FIT_WORDS[fits]}.")
    answer = "unknown" if fits is None else fits
    return notice(words, " ", reason, tone=FIT_TONES[fits], role="status", data_fits=answer)


def preflight_html(
    name: str, findings: Sequence[Finding], placement: Placement, alternative: Alternative | None
) -> str:
    """The whole report with its stylesheet, for a `_repr_html_`."""
    found = {finding.severity for finding in findings}
    is_doubtful = "warning" in found or _is_partial(findings)
    tone: Tone = "bad" if "error" in found else "warn" if is_doubtful else "good"
    others = [finding for finding in findings if finding.code not in FIT_CODES]
    return standalone(
        tag(
            "div.krn-card",
            tag("div.krn-title", tag("b", f"Preflight of {name}"), badge(verdict(findings), tone)),
            findings_list(others),
            section("Placement", preflight_summary(placement, alternative)),
        )
    )


def preflight_summary(placement: Placement, alternative: Alternative | None) -> Markup:
    """Whether it fits and why, the nearest design that does, and each group's pools."""
    answer = fit_verdict(placement.fits, placement.reason)
    nearest = _nearest(alternative) if alternative else None
    return join(answer, nearest, pools_table(placement))


def pools_table(placement: Placement) -> Markup:
    """The pools that each group could go to, and why not the others."""
    by_group = [
        list(options) for _, options in groupby(placement.options, lambda option: option.group)
    ]
    candidates = [[option for option in options if not option.reason] for options in by_group]
    ruled_out = [[option for option in options if option.reason] for options in by_group]
    return join(_candidates(candidates), map(_ruled_out, ruled_out, candidates))


def _is_partial(findings: Sequence[Finding]) -> bool:
    return any(finding.code == "not-checked" for finding in findings)


def _nearest(alternative: Alternative) -> Markup:
    changes = (tag("div", change) for change in alternative.changes)
    return notice(tag("b", "Nearest design that fits"), changes, data_nearest=True)


def _candidates(by_group: Sequence[Sequence[PoolOption]]) -> Markup | None:
    rows = [
        tag(
            "tr",
            tag("td", _group(option)),
            tag("td.krn-mono", option.pool),
            (tag("td.krn-number", f"{number:,}") for number in (option.room, option.pods)),
        )
        for options in by_group
        for option in sorted(options, key=lambda option: -option.pods)[:_MOST_POOLS]
    ]
    if not rows:
        return None
    columns = ["Group", "Candidate pool", ">Room, in replicas", ">Pods laid there"]
    return join(table(columns, rows), map(_more, by_group))


def _ruled_out(options: Sequence[PoolOption], candidates: Sequence[PoolOption]) -> Markup | None:
    if not options:
        return None
    rows = (
        tag("tr", tag("td.krn-mono.krn-tight", option.pool), tag("td", option.reason))
        for option in options[:_MOST_POOLS]
    )
    return tag(
        "details",
        tag("summary", muted(f"{_group(options[0])}: {counted(len(options), 'pool')} ruled out")),
        table(["Pool", "Why not"], rows),
        _more(options),
        open=None if candidates else "",
    )


def _more(options: Sequence[PoolOption]) -> Markup | None:
    hidden = len(options) - _MOST_POOLS
    if hidden <= 0:
        return None
    return caption(f"{counted(hidden, 'more pool')} for {_group(options[0])} not shown.")


def _group(option: PoolOption) -> str:
    return "head" if option.group == labels.HEAD_GROUP else option.group
