"""Findings, each with its fix."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._views.markup import Markup, Tone, join, notice, standalone, tag
from kuberay_nb._views.selection import pod_link

_TONES: dict[Severity, Tone] = {"error": "bad", "warning": "warn", "note": "info"}
# Findings and errors name calls only in such a sentence, since a widget has a button or a tick.
_FOR_PROGRAMS = re.compile(r" ?\bIn Python, .*?(?:\.(?= )|$)", re.MULTILINE)


def widget_advice(text: str) -> str:
    """A message without the advice that only a program can follow."""
    return _FOR_PROGRAMS.sub("", text).strip()


def refusal_notice(error: object) -> Markup:
    """Why a widget could not read something."""
    return notice(widget_advice(str(error)), tone="warn")


def findings_html(findings: Iterable[Finding], if_none: str) -> str:
    """The findings with their stylesheet, for a `_repr_html_`."""
    return standalone(findings_list(findings) or notice(if_none, tone="good"))


def findings_list(findings: Iterable[Finding]) -> Markup:
    return join(map(_finding, findings))


def _finding(finding: Finding) -> Markup:
    place = f"{finding.file}:{finding.line}" if finding.line and finding.file else finding.file
    kind, _, name = finding.object.partition("/")
    about = pod_link(name, finding.object) if kind == "Pod" else finding.object
    where = finding.code, [(" · ", part) for part in (about, finding.field, place) if part]
    return notice(
        tag("div", tag("b.krn-toned", finding.severity.title()), " ", finding.message),
        tag("div", tag("b", "Fix"), " ", finding.fix) if finding.fix else None,
        tag("div.krn-muted.krn-mono", where),
        tone=_TONES[finding.severity],
        data_finding=finding.code,
        data_severity=finding.severity,
    )
