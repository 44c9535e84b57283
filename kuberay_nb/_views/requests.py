"""Many requests to a service: how far they are, how long they took, and what came back."""

from __future__ import annotations

import base64
import itertools
import math
from collections import Counter
from collections.abc import Sequence

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import counted
from kuberay_nb._ray.serve import MOST_SHOWN_BYTES, Reply, RequestResult, raster
from kuberay_nb._views.markup import (
    Content,
    Markup,
    caption,
    join,
    muted,
    notice,
    section,
    stat,
    table,
    tag,
    unknown,
)

MOST_TILES = 24
_MOST_BARS = 200
_MOST_FAILURES = 5
_MOST_CHARACTERS = 2000
_GRID_BYTES = 2 * MOST_SHOWN_BYTES


def progress(outcomes: Sequence[RequestResult], count: int, state: str, left_out: int) -> Markup:
    """A bar of requests that succeeded and failed. `state` is `sending`, `stopped` or `done`.

    `left_out` is how many prompts are beyond `count`.
    """
    done, failed = len(outcomes), sum(outcome.error is not None for outcome in outcomes)
    bar = tag(
        "div.krn-request-bar",
        tag("span", style=f"width:{(done - failed) / count:.1%}"),
        tag("span.krn-bad", style=f"width:{failed / count:.1%}"),
        role="progressbar",
        aria_label="Requests",
        aria_valuenow=done,
        aria_valuemax=count,
    )
    text = muted(f"{state.title()}: {done:,} of {counted(count, 'request')}")
    warning = f"{counted(left_out, 'prompt')} left out, as Requests is only {count:,}."
    return join(
        tag("div.krn-request-progress", bar, text, data_requests=state),
        notice(warning, tone="warn") if left_out else None,
    )


def measures(outcomes: Sequence[RequestResult]) -> Markup | None:
    """Counts, latencies and the reasons for failures."""
    if not outcomes:
        return None
    times = sorted(outcome.latency_seconds for outcome in outcomes if outcome.error is None)
    failed = len(outcomes) - len(times)
    elapsed = max(outcome.start_seconds + outcome.latency_seconds for outcome in outcomes)
    stats = tag(
        "div.krn-stats",
        stat("Succeeded", f"{len(times):,}", data_succeeded=len(times)),
        stat("Failed", f"{failed:,}", data_failed=failed),
        stat("Median latency", _percentile(times, 50)),
        stat("95th percentile", _percentile(times, 95)),
        stat("Successes a second", f"{len(times) / elapsed:,.1f}" if elapsed else unknown()),
    )
    return join(stats, _latencies(outcomes), _failures(outcomes))


def replies(outcomes: Sequence[RequestResult]) -> Markup | None:
    """A grid of the first successful replies, which stops changing once it is full."""
    successes = [
        (outcome, outcome.reply) for outcome in outcomes if outcome.reply and not outcome.error
    ]
    sizes = (len(reply.body) if raster(reply.body) else 0 for _, reply in successes[:MOST_TILES])
    shown = successes[: sum(total <= _GRID_BYTES for total in itertools.accumulate(sizes))]
    if not shown:
        return None
    tiles = [_tile(*pair) for pair in sorted(shown, key=lambda pair: pair[0].number)]
    is_cut = len(shown) < len(successes)
    more = muted(f"the first {len(shown)}; .results has the rest") if is_cut else None
    return section("Replies", tag("div.krn-replies", tiles), aside=more)


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def _percentile(ordered: Sequence[float], percent: int) -> Content:
    return _seconds(ordered[math.ceil(len(ordered) * percent / 100) - 1]) if ordered else unknown()


def _latencies(outcomes: Sequence[RequestResult]) -> Markup:
    latest = sorted(outcomes[-_MOST_BARS:], key=lambda outcome: outcome.number)
    longest = max(outcome.latency_seconds for outcome in latest) or 1
    bars = (
        tag(
            "span.krn-bad" if sent.error else "span",
            style=f"height:{sent.latency_seconds / longest:.1%}",
            title=f"{sent.number}: {_seconds(sent.latency_seconds)}{', failed' * bool(sent.error)}",
        )
        for sent in latest
    )
    which = f"the last {len(latest)} requests" if len(latest) < len(outcomes) else "each request"
    return section(
        "Latency",
        tag("div.krn-latencies", bars, role="img", aria_label=f"Latency of {which}"),
        caption("From this kernel through the API server, so longer than inside the cluster."),
        aside=muted(f"of {which}, up to {_seconds(longest)}"),
    )


def _failures(outcomes: Sequence[RequestResult]) -> Markup | None:
    reasons = Counter(outcome.error for outcome in outcomes if outcome.error)
    rows = [
        tag("tr", tag("td.krn-prose", reason), tag("td.krn-number", f"{count:,}"))
        for reason, count in reasons.most_common(_MOST_FAILURES)
    ]
    others = len(reasons) - len(rows)
    more = muted(f"and {counted(others, 'other reason')} in .results") if others else None
    return section("Failures", table(["Reason", ">Requests"], rows), aside=more) if rows else None


def _tile(outcome: RequestResult, reply: Reply) -> Markup:
    note = tag(
        "figcaption",
        tag("span", outcome.label, title=outcome.label),
        muted(_seconds(outcome.latency_seconds)),
    )
    if image := raster(reply.body):
        source = f"data:{image.media_type};base64,{base64.b64encode(reply.body).decode()}"
        # An element with no end tag; the rest is escaped by `tag`.
        picture = Markup(tag("img", src=source, alt=outcome.label).removesuffix("</img>"))
        return tag("figure", picture, note, data_reply=outcome.number)
    text = tag("div.krn-mono.krn-reply-text", _text(reply), tabindex=0)
    return tag("figure.krn-written", text, note, data_reply=outcome.number)


def _text(reply: Reply) -> Content:
    start, size = reply.body[: 4 * _MOST_CHARACTERS], format_bytes(len(reply.body))
    text = masked_text(start.decode(errors="replace"))  # well beyond what is shown
    if "\0" in text or text.count("\ufffd") > len(text) / 10:
        return muted(f"{size} of {reply.content_type[:60] or 'data'}, not shown. See .results.")
    is_cut = len(text) > _MOST_CHARACTERS or len(start) < len(reply.body)
    return [
        text[:_MOST_CHARACTERS] or muted("Empty."),
        muted(f"… {size} in all") if is_cut else None,
    ]
