"""Build HTML and SVG so that text stays text, and the small pieces that views are made of."""

from __future__ import annotations

import html
import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Literal, Union

from kuberay_nb._core.quantities import format_bytes

Content = Union[str, int, None, Iterable["Content"]]  # noqa: UP007 - a forward reference
Attribute = str | float | None

Tone = Literal["good", "busy", "warn", "bad", "info", "idle"]

NEAR_LIMIT = 0.9
"""The share of its limit from which a gauge warns."""

# Each tone has a shape as well as a colour.
_GLYPHS: dict[Tone, str] = {
    "good": "✓",
    "busy": "◔",
    "warn": "▲",
    "bad": "✕",
    "info": "●",
    "idle": "○",
}


class Markup(str):
    """Finished HTML or SVG. Every other string is escaped when it is put in an element."""


def join(*content: Content) -> Markup:
    """Concatenate content, escaping every string that is not `Markup`."""
    return Markup("".join(map(_render, content)))


def tag(name: str, /, *content: Content, **attributes: Attribute) -> Markup:
    """An element. `tag("p.a.b", data_x=1)` has classes a and b, and leaves out what is None."""
    name, *classes = name.split(".")
    written = "".join(
        f' {key.replace("_", "-")}="{_attribute(value)}"'
        for key, value in {"class": " ".join(classes) or None, **attributes}.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{_render(content)}</{name}>")


def svg(width: float, height: float, label: str, *content: Content) -> Markup:
    """A picture that shrinks to fit, described by `label` for screen readers."""
    return tag(
        "svg.krn-picture",
        content,
        viewBox=f"0 0 {width:g} {height:g}",
        width=width,
        height=height,
        role="img",
        aria_label=label,
    )


def scoped(*content: Content) -> Markup:
    """Content inside the element that the stylesheet applies to, and that MathJax skips."""
    return tag("div.krn.tex2jax_ignore.mathjax_ignore", content)


@cache
def stylesheet() -> Markup:
    """One `<style>` element with every file in `css/`."""
    # The shared rules come first, so that a figure's own can override them.
    sheets = sorted(Path(__file__).parent.rglob("*.css"), key=lambda f: (f.name != "style.css", f))
    css = "".join(sheet.read_text(encoding="utf-8") for sheet in sheets)
    return tag("style", Markup(" ".join(css.split())))


def standalone(*content: Content) -> Markup:
    """Content with the stylesheet, ready to be a cell's `text/html`."""
    return join(stylesheet(), scoped(content))


def clock(seconds: float, pattern: str = "%H:%M:%S") -> str:
    """Format seconds since the epoch in the kernel's time zone."""
    return time.strftime(pattern, time.localtime(seconds))


def short_clock(seconds: float, now: float) -> str:
    """The time of day, with the date if it was over twelve hours ago."""
    return clock(seconds, "%b %d %H:%M" if now - seconds > 12 * 3600 else "%H:%M:%S")


def badge(text: str, tone: Tone) -> Markup:
    """A status word, with its tone's colour and shape."""
    return tag(f"span.krn-badge.krn-{tone}", tag("i", _GLYPHS[tone], aria_hidden=True), text)


def simulated_label() -> Markup:
    return tag("span.krn-simulated", "simulated", title="These readings do not come from a TPU.")


def notice(*content: Content, tone: Tone = "info", **attributes: Attribute) -> Markup:
    """A message in a box, with its tone's colour and shape."""
    glyph = tag("i", _GLYPHS[tone], aria_hidden=True)
    return tag(f"div.krn-notice.krn-{tone}", glyph, tag("div", content), **attributes)


def caption(*content: Content) -> Markup:
    return tag("div.krn-caption", content)


def muted(*content: Content) -> Markup:
    return tag("span.krn-muted", content)


def unknown() -> Markup:
    """The dash that stands for a missing reading."""
    return tag("span.krn-muted", "–", title="Not reported")


def title_bar(title: str, *aside: Content, **attributes: Attribute) -> Markup:
    """The first line of a card."""
    return tag("div.krn-title", tag("b", title, role="heading", aria_level=2), aside, **attributes)


def heading(title: str, *aside: Content) -> Markup:
    return tag("div.krn-heading", tag("b", title, role="heading", aria_level=3), aside)


def section(title: str, *content: Content, aside: Content = None) -> Markup:
    return tag("div.krn-section", heading(title, aside), content)


def stat(label: str, value: Content, detail: Content = None, **attributes: Attribute) -> Markup:
    """A labelled figure, for a row of them in `div.krn-stats`."""
    return tag(
        "div.krn-stat",
        tag("div.krn-label", label),
        tag("div", tag("b", value), " ", muted(detail) if detail else None),
        **attributes,
    )


def table(columns: Iterable[str], rows: Content) -> Markup:
    """A table. A title that starts with `>` is of numbers, and with `?` of an optional column."""

    def head(title: str) -> Markup:
        text = title.lstrip("?>")
        marks = title.removesuffix(text)
        classes = ".krn-number" * (">" in marks) + ".krn-optional" * ("?" in marks)
        return tag(f"th{classes}", text, scope="col")

    titles = map(head, columns)
    return tag("div.krn-table", tag("table", tag("thead", tag("tr", titles)), tag("tbody", rows)))


def gauge(fraction: float, text: Content, *, limit: float | None = None) -> Markup:
    """A bar under its reading, with a mark at `limit`."""
    near_limit = limit is not None and fraction >= NEAR_LIMIT * limit
    bar = tag(
        "div.krn-bar.krn-bad" if near_limit else "div.krn-bar",
        tag("span", style=f"width:{min(max(fraction, 0), 1):.1%}"),
        None if limit is None else tag("u", style=f"left:{limit:.0%}"),
    )
    warning = badge("nearly full", "bad") if near_limit else None
    return tag("div.krn-gauge", tag("div", text), bar, warning)


def bytes_gauge(
    used: int | None, capacity: int | None, *, at_least: bool = False, limit: float | None = None
) -> Content:
    """A gauge where both numbers are known, and otherwise whichever of them is."""
    of = muted(f" of {format_bytes(capacity)}") if capacity else None
    if used is None:
        return unknown(), of
    text = ("≥\u00a0" if at_least else "") + format_bytes(used)
    if not capacity:
        return text
    shared_unit = " " + format_bytes(capacity).split()[-1]
    return gauge(used / capacity, (text.removesuffix(shared_unit), of), limit=limit)


def context_and_namespace(context: str, namespace: str) -> Markup:
    return join("context ", tag("b", context), " · namespace ", tag("b", namespace))


def introduction(title: str, text: Content) -> Markup:
    """A heading with a line of explanation."""
    return tag("div.krn-studio-about", tag("b", title, role="heading", aria_level=3), muted(text))


def question(title: str, note: str, facts: Mapping[str, str]) -> Markup:
    """What a confirming click agrees to: a title, a consequence and a list of facts."""
    cells = (join(muted(label), tag("b", value)) for label, value in facts.items())
    return tag(
        "div",
        introduction(title, note),
        tag("div.krn-studio-facts", cells),
        role="alert",
        data_question=title,
    )


def _render(content: Content) -> str:
    if content is None:
        return ""
    if isinstance(content, Markup):
        return content
    if isinstance(content, str | int):
        return html.escape(str(content))
    return "".join(map(_render, content))


def _attribute(value: str | float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{round(value, 2):g}"
    return html.escape(str(value))
