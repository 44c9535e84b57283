import pkgutil
from collections import Counter
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType

import pytest

from kuberay_nb._doctor import all_rules, design_rules, live_rules
from kuberay_nb._doctor.rule import rules_in

KINDS = {
    "design": all_rules.DESIGN_RULES,
    "live": all_rules.LIVE_RULES,
    "preflight": all_rules.PREFLIGHT_RULES,
    "ray": all_rules.RAY_RULES,
    "insight": all_rules.INSIGHT_RULES,
}


def test_each_code_belongs_to_one_rule():
    codes = Counter(
        rule.code for kind in ("design", "live", "ray", "insight") for rule in KINDS[kind]
    )
    assert [code for code, count in codes.items() if count > 1] == []


def test_rules_run_in_the_listed_order():
    """The order decides which cause is named first, so moving a rule must be deliberate."""
    order = [
        f"{kind} {rule.code}" + " blocking" * (kind == "live" and rule.code in all_rules.BLOCKING)
        for kind, rules in KINDS.items()
        for rule in rules
    ]
    assert order == Path(__file__).with_name("rule_order.txt").read_text().splitlines()


@pytest.mark.parametrize(("package", "kind"), [(design_rules, "design"), (live_rules, "live")])
def test_every_module_of_rules_is_listed(package, kind):
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    assert set(rules_in(*(import_module(module.name) for module in found))) == set(KINDS[kind])


def test_an_imported_rule_is_neither_repeated_nor_moved():
    module = ModuleType("example_rules")
    source = """
from kuberay_nb._doctor.design_rules.fields import api_version
from kuberay_nb._doctor.rule import group_rule, rule

second = None

@group_rule("first", "note", "")
def first(group): ...

@rule("second", "note", "")
def second(resource): ...

alias = first
"""
    exec(source, vars(module))
    assert [rule.code for rule in rules_in(module)] == ["first", "second"]


def test_the_tables_name_only_rules_that_exist():
    design, live = ({rule.code for rule in KINDS[kind]} for kind in ("design", "live"))
    assert live >= {*all_rules.PERMANENT, *all_rules.LIKELY_CAUSES}
    causes = chain(*all_rules.LIKELY_CAUSES.values())
    assert design >= {*all_rules.LISTED_LAST, *all_rules.SCHEMA_GUESSES, *causes}


def test_every_rule_has_a_fix_and_a_summary_of_one_line():
    for rule in chain(*KINDS.values()):
        assert rule.fix and len(rule.summary.splitlines()) == 1, rule.code
