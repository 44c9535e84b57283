"""Name the root cause in a log: the first real error, not its echoes or a harmless warning."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.redaction import Masker
from kuberay_nb._doctor.logs.catalog import RANKS
from kuberay_nb._doctor.logs.lines import Line, parsed
from kuberay_nb._doctor.logs.scan import LONG_AGO, Scan, Sighting

LOG_CODES = {
    "log-error": "A log shows an error of a known kind, from which the run did not recover.",
    "log-exception": "A log shows an exception of no known kind, most often in your own code.",
    "log-stuck": "A log shows a wait or a repeated fault, with no progress after it.",
    "log-slow": "A log shows that work runs far slower than it should, as on CPUs beside a TPU.",
    "log-unknown": "A run failed, and its log does not say why. Its last faults are quoted.",
}
_CODES = {"wait": "log-stuck", "passing": "log-unknown", "slow": "log-slow", "echo": "log-unknown"}
_QUOTE = 360
_HOST = re.compile(r"\b(?:IP(?: address)?|ip|node name):? (\d{1,3}(?:\.\d{1,3}){3})")


def log_findings(
    lines: Iterable[str],
    *,
    object: str,
    has_failed: bool | None = None,
    has_succeeded: bool = False,
    masker: Masker | None = None,
) -> list[Finding]:
    """Find what went wrong in a log, the root cause first. Each finding's `line` counts from 1.

    With `has_failed`, there is always a finding. With False, the run goes on, and most findings
    are warnings. With None, the log itself tells. `has_succeeded` leaves only what made it slow.
    """
    return numbered_findings(enumerate(lines, 1), object, has_failed, has_succeeded, masker)


def first_finding(text: str, manifest: object, *, has_failed: bool = True) -> Finding | None:
    """What the end of a log or a status shows, if anything, without its manifest's secrets."""
    lines, masker = text.split("\n"), Masker(manifest)
    found = log_findings(lines, object="", has_failed=has_failed, masker=masker) if text else []
    if not found:
        return None
    # Counted from where the log was cut, a number would point at another line of the whole.
    message = found[0].message.replace(f"Line {found[0].line or 0:,}", "Reported", 1)
    return replace(found[0], message=message, line=None)


def root_cause(text: str, manifest: object) -> Finding | None:
    """The cause of a failure from a log's end or a status, or None if it does not say."""
    first = first_finding(text, manifest)
    return first if first and first.code != "log-unknown" else None


def numbered_findings(
    numbered: Iterable[tuple[int, str]],
    object: str,
    has_failed: bool | None = None,
    has_succeeded: bool = False,
    masker: Masker | None = None,
) -> list[Finding]:
    """Like `log_findings`, for lines with their numbers. A long line may come in several parts."""
    scan, masker = Scan(), masker or Masker()
    for line in parsed(numbered):
        scan.feed(line)
    if has_failed is None:
        has_failed, has_succeeded = scan.has_failed, has_succeeded or scan.has_failed is False
    causes = _causes(scan, has_failed)
    if has_succeeded:
        causes = [seen for seen in causes if seen.kind.role == "slow"]
    findings: list[Finding] = []
    for seen in causes:
        is_fatal = has_failed or seen.kind.permanent
        is_fatal = is_fatal or (has_failed is None and seen.kind.role != "slow")
        severity: Severity = "error" if is_fatal and not findings else "warning"
        findings.append(_finding(seen, scan, object, severity, masker))
    return findings or ([_unknown(scan, object, masker)] if has_failed else [])


def _causes(scan: Scan, has_failed: bool | None) -> list[Sighting]:
    """The root cause, and then what else held the run back or ended it."""
    seen = list(scan.sightings.values())
    live = [s for s in seen if s.kind.role != "slow" and not scan.is_overcome(s)]
    if has_failed or any(s.is_raised for s in live):
        # What seemed overcome is still a better answer than an echo, if it is recent.
        if all(s.rank > RANKS["symptom"] for s in live):
            past = [s for s in seen if s.rank <= RANKS["general"] or s.is_raised or s.count >= 3]
            past = [s for s in past if s.rank <= RANKS["symptom"]]
            past = [s for s in past if scan.progress_since(s) < LONG_AGO]
            live += sorted(past, key=lambda s: (-s.progress, s.rank, s.line.number))[:1]
    else:
        # Processes complain of each other as they shut down.
        is_over = scan.has_ended_well()
        most = RANKS["wait" if is_over else "symptom"]
        repeats = has_failed is None and not is_over
        live = [s for s in live if s.rank <= most or (repeats and s.count > 1)]
        live = [s for s in live if not s.kind.doubtful]
    if has_failed is False:
        live = [s for s in live if s.kind.name or s.line.process]
    if not scan.has_accelerator:
        # A driver needs no accelerator when its workers do the work.
        slow = [s for s in seen if s.kind.role == "slow"]
        if not (has_failed or scan.names_accelerator or any(s.is_raised for s in live)):
            slow = [s for s in slow if not s.kind.doubtful]
        live += [s for s in slow if s.line.process or not scan.has_workers]

    def order(sighting: Sighting) -> tuple[int, int, int]:
        effects = [s for s in live if s.kind.name in sighting.kind.explains]
        return min((s.rank, s.line.number, -s.weight) for s in (sighting, *effects))

    explained = {name for s in live for name in s.kind.explains}
    ranked = sorted((s for s in live if s.kind.name not in explained), key=order)
    others = [s for s in ranked[1:] if s.kind.role in ("wait", "slow")]
    if ranked and not ranked[0].is_raised and ranked[0].rank >= RANKS["wait"]:
        others += [s for s in ranked[1:] if not s.kind.name and s.kind.role != "echo"][:1]
    return ranked[:1] + [s for s in others if s.line.number != ranked[0].line.number][:2]


def _finding(
    seen: Sighting, scan: Scan, object: str, severity: Severity, masker: Masker
) -> Finding:
    line = seen.line
    text = masker.mask("\n".join(x.text for x in (line, *seen.context)))
    first, *rest = text.split("\n")
    # What follows a colon is on the next lines.
    quote = _quote(" ".join([first, *rest[:5]]) if first.endswith(":") else first, seen.start)
    if not seen.kind.name:
        code, cause = "log-exception", "An exception was raised, of no kind that is known here."
        fix = "Read the traceback above that line, and check what the failing call was given."
        if seen.place:
            cause = "Your code raised an exception."
            fix = f"Fix the code at {seen.place}, or the input that it was given: {quote}"
    else:
        code, (cause, fix) = _CODES.get(seen.kind.role, "log-error"), seen.kind.told(text)
    named = _HOST.search(text)
    host = named[1] if named and line.process in ("", "raylet") else ""
    where = [
        f"Line {line.number:,}",
        f" on {host}" if (host := line.host or host) else "",
        f" ({line.process})" if line.process else "",
        f", from {seen.place}" if seen.place else "",
        f", seen {seen.count:,} times" if seen.count > 2 else "",
    ]
    message = f"{cause} {''.join(where)}: {quote}"
    last = scan.last_raised
    if seen.kind.role == "passing":
        message += " Healthy runs print that too, but the log shows no surer cause."
    elif code == "log-unknown":
        message += _quoted(" Before it: ", [x for x in scan.faults() if x < line], masker)
    elif code == "log-exception" and last and last.text != line.text:
        message += _quoted(" The last exception: ", [last], masker)
    return Finding(
        code=code,
        severity=severity,
        object=object,
        field="",
        message=masker.mask(message),
        fix=masker.mask(fix),
        line=line.number,
    )


def _unknown(scan: Scan, object: str, masker: Masker) -> Finding:
    lines = scan.faults()
    quote = _quoted(" Its log ends: ", lines, masker) or " Its log is empty."
    return Finding(
        code="log-unknown",
        severity="error",
        object=object,
        field="",
        message=f"It failed, with no error of a known kind.{quote}",
        fix=(
            "Start from those lines. If the log just stops, the process was killed from outside: "
            "see whether its Pod was OOM-killed, evicted or deleted. In Python, diagnose() says "
            "so."
        ),
        line=lines[0].number if lines else None,
    )


def _quoted(lead: str, lines: list[Line], masker: Masker) -> str:
    quotes = map(_quote, masker.mask("\n".join(line.text for line in lines)).split("\n"))
    return lead + " ".join(quotes) if lines else ""


def _quote(text: str, start: int = 0) -> str:
    """One line of masked text, cut to the part around `start`."""
    start = start - _QUOTE // 4 if start > _QUOTE // 2 and len(text) > _QUOTE else 0
    part = " ".join(text[start : start + _QUOTE].split()).lstrip("| ").rstrip(".")
    return f"{'…' if start else ''}{part}{'…' if len(text) > start + _QUOTE else '.'}"
