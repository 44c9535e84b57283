from collections import Counter
from pathlib import Path

from kuberay_nb._doctor.check import DESIGN_RULES
from kuberay_nb._doctor.diagnose import BLOCKING, LIVE_RULES, PERMANENT
from kuberay_nb._doctor.insights import INSIGHT_RULES
from kuberay_nb._doctor.preflight_rules import PREFLIGHT_RULES


def test_each_code_belongs_to_one_rule():
    codes = Counter(rule.code for rule in (*DESIGN_RULES, *LIVE_RULES, *INSIGHT_RULES))
    assert [code for code, count in codes.items() if count > 1] == []
    assert codes.keys() >= PERMANENT | BLOCKING


def test_rules_run_in_the_listed_order():
    """The order decides which cause is named first, so moving a rule must be deliberate."""
    kinds = {
        "design": DESIGN_RULES,
        "live": LIVE_RULES,
        "preflight": PREFLIGHT_RULES,
        "insight": INSIGHT_RULES,
    }
    order = [
        f"{kind} {rule.code}" + " blocking" * (kind == "live" and rule.code in BLOCKING)
        for kind, rules in kinds.items()
        for rule in rules
    ]
    assert order == Path(__file__).with_name("rule_order.txt").read_text().splitlines()
