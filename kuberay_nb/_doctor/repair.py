"""Apply mechanical fixes, so that none leaves an error that was not there before."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.manifest import plain_copy, put

Check = Callable[[Mapping[str, Any]], Sequence[Finding]]

# Fixing one field can uncover the next.
_MOST_STEPS, _MOST_FIXES = 20, 200


def apply_fix(manifest: Mapping[str, Any], finding: Finding) -> dict[str, Any]:
    """Return a copy with all of a finding's edits, or with none if a wrong type is in their way."""
    edited: dict[str, Any] = plain_copy(manifest)
    try:
        for edit in finding._edits:
            put(edited, edit.path, plain_copy(edit.value))
    except InvalidSpec:
        edited = plain_copy(manifest)
    return edited


def followed_through(
    manifest: Mapping[str, Any], finding: Finding, before: Sequence[Finding], check: Check
) -> Finding:
    """Add to a fix the fixes of the errors that it uncovers. If one has none, drop its edits."""
    known = {_place(old) for old in before if old.severity == "error"}
    step, edits = finding, finding._edits
    for _ in range(_MOST_STEPS):
        if not step.fixable:
            break
        manifest = apply_fix(manifest, step)
        new = (f for f in check(manifest) if f.severity == "error" and _place(f) not in known)
        if (uncovered := next(new, None)) is None:
            return replace(finding, _edits=edits)
        step, edits = uncovered, (*edits, *uncovered._edits)
    return replace(finding, _edits=())


def repaired(
    manifest: Mapping[str, Any], check: Check, only: Collection[Finding] | None = None
) -> dict[str, Any]:
    """Apply every fix that can be followed through, or only those of some findings."""
    wanted = None if only is None else set(map(_place, only))
    edited, found, tried = plain_copy(manifest), check(manifest), set()
    for _ in range(_MOST_FIXES):
        left = (f for f in found if f.fixable and (_place(f), f._edits[0].path) not in tried)
        finding = next((f for f in left if wanted is None or _place(f) in wanted), None)
        if finding is None:
            break
        tried.add((_place(finding), finding._edits[0].path))
        edited = apply_fix(edited, followed_through(edited, finding, found, check))
        found = check(edited)  # afresh, so that no edit is aimed at a field that has moved
    return dict(edited)


def _place(finding: Finding) -> tuple[str, str]:
    return finding.code, finding.field
