"""What a rule is: a pure function with a stable code, a severity, a fix and a one-line summary."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from types import ModuleType
from typing import Any, Generic, TypeVar

from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.redaction import Masker, masked_text
from kuberay_nb._doctor.field import Problem, Problems
from kuberay_nb._doctor.resource import RayGroup, Resource

Subject = TypeVar("Subject")
Find = Callable[[Subject], Iterable[Problem]]

# Recorded where a rule is defined, so that importing it elsewhere neither repeats nor moves it.
_BY_MODULE: dict[str, dict[str, Rule[Any]]] = defaultdict(dict)


@dataclass(frozen=True)
class Rule(Generic[Subject]):
    code: str
    severity: Severity
    fix: str
    summary: str
    find: Find[Subject]

    def finding(self, problem: Problem) -> Finding:
        """Give a problem this rule's code and defaults, and mask any secret in its text."""
        return Finding(
            code=self.code,
            severity=problem.severity or self.severity,
            object=problem.at.object,
            field=problem.at.dotted,
            message=Masker(problem.at.root).mask(problem.message),
            fix=masked_text(problem.fix or self.fix),
            _source=problem.at.root,
            _path=problem.at.path,
            _edits=problem.edits,
        )


def rule(code: str, severity: Severity, fix: str) -> Callable[[Find[Subject]], Rule[Subject]]:
    """Make a rule of a function that yields problems. Its docstring is the rule's summary."""

    def define(find: Find[Subject]) -> Rule[Subject]:
        defined = Rule(code, severity, fix, find.__doc__ or "", find)
        _BY_MODULE[find.__module__][find.__name__] = defined
        return defined

    return define


def group_rule(
    code: str, severity: Severity, fix: str
) -> Callable[[Find[RayGroup]], Rule[Resource]]:
    """Make a design rule that checks the head and each worker group in turn."""

    def define(find: Find[RayGroup]) -> Rule[Resource]:
        @wraps(find)
        def in_every_group(resource: Resource) -> Problems:
            for group in resource.groups:
                yield from find(group)

        return rule(code, severity, fix)(in_every_group)

    return define


def rules_in(*modules: ModuleType) -> tuple[Rule[Any], ...]:
    """List the rules that these modules define, in the order in which they are written."""
    return tuple(rule for module in modules for rule in _BY_MODULE[module.__name__].values())


def fix_for(message: str, fixes: Mapping[str, str], flags: int = 0) -> str | None:
    """Return the first fix whose key, a regular expression, is found in the message."""
    return next((fix for pattern, fix in fixes.items() if re.search(pattern, message, flags)), None)
