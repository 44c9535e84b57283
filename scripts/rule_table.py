"""docs/rules.md, from the doctor's rules."""

from kuberay_nb._doctor.check import DESIGN_RULES
from kuberay_nb._doctor.diagnose import LIVE_RULES
from kuberay_nb._doctor.insights import INSIGHT_RULES
from kuberay_nb._doctor.preflight_rules import PREFLIGHT_RULES

INTRO = """# The doctor's rules

Made by `make docs` from the rules themselves. The severity and the fix are the usual ones: a \
finding gives those that suit its case. See [the doctor](doctor.md) for how to run and silence them.
"""


def cell(text):
    return " ".join(text.split()).replace("|", r"\|").replace("<", "&lt;")


def table(title, rules):
    rows = [
        f"| `{rule.code}` | {rule.severity} | {cell(rule.summary)} | {cell(rule.fix)} |"
        for rule in rules
    ]
    head = ["", f"## {title}", "", "| Code | Severity | Finds | Fix |", "|---|---|---|---|"]
    return "\n".join([*head, *rows, ""])


def page():
    sections = {
        "Before launch": DESIGN_RULES,
        "In preflight": PREFLIGHT_RULES,
        "On a live cluster": LIVE_RULES,
        "From readings": INSIGHT_RULES,
    }
    return INTRO + "".join(table(title, rules) for title, rules in sections.items())
