"""A rule is a pure function with a stable code, a severity and a fix. Its docstring sums it up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, TypeVar

from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._doctor.field import Problem
from kuberay_nb._doctor.resource import Group, Resource

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Rule(Generic[Subject]):
    code: str
    severity: Severity
    fix: str
    summary: str
    find: Callable[[Subject], Iterable[Problem]]

    def finding(self, problem: Problem) -> Finding:
        return Finding(
            code=self.code,
            severity=problem.severity or self.severity,
            object=problem.at.object,
            field=problem.at.dotted,
            message=masked_text(problem.message),
            fix=masked_text(problem.fix or self.fix),
            _source=problem.at.root,
            _path=problem.at.path,
            _edits=problem.edits,
        )


def rule(
    code: str, severity: Severity, fix: str
) -> Callable[[Callable[[Subject], Iterable[Problem]]], Rule[Subject]]:
    return lambda find: Rule(code, severity, fix, find.__doc__ or "", find)


def group_rule(
    code: str, severity: Severity, fix: str
) -> Callable[[Callable[[Group], Iterable[Problem]]], Rule[Resource]]:
    """A rule that looks at the head and at each worker group in turn."""

    def define(find: Callable[[Group], Iterable[Problem]]) -> Rule[Resource]:
        def in_each(resource: Resource) -> Iterator[Problem]:
            for group in resource.groups:
                yield from find(group)

        return Rule(code, severity, fix, find.__doc__ or "", in_each)

    return define


def rules_in(modules: Sequence[ModuleType]) -> tuple[Rule[Any], ...]:
    """In the order that they are written, which puts causes before their symptoms."""
    found = (value for module in modules for value in vars(module).values())
    return tuple(value for value in found if isinstance(value, Rule))
