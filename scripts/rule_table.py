"""docs/rules.md, from the doctor's rules."""

from types import SimpleNamespace

from kuberay_nb._doctor.all_rules import (
    DESIGN_RULES,
    INSIGHT_RULES,
    LIVE_RULES,
    PREFLIGHT_RULES,
    RAY_RULES,
)
from kuberay_nb._doctor.logs.read import LOG_CODES

INTRO = """# Finding codes

Made by `make docs` from the rules. A finding carries its own fix, and its severity can differ \
from the usual one listed here. [Troubleshoot](troubleshoot.md) says how to run and silence the \
rules, and [Install](install.md#self-check) has the self-check's codes.
"""


def section(title, rules):
    """A heading for each code, so that `rules.md#CODE` leads to it."""
    entries = [
        f"\n### {rule.code}\n\n*{rule.severity.capitalize()}.* {plain(rule.summary)}\n"
        for rule in rules
    ]
    return f"\n## {title}\n" + "".join(entries)


def plain(text):
    return " ".join(text.split()).replace("<", "&lt;")


def page():
    sections = {
        "Before launch": DESIGN_RULES,
        "In preflight": PREFLIGHT_RULES,
        "On a live cluster": LIVE_RULES,
        "From Ray": RAY_RULES,
        "From logs": [
            SimpleNamespace(code=c, severity="warning" if c == "log-slow" else "error", summary=s)
            for c, s in LOG_CODES.items()
        ],
        "From readings": INSIGHT_RULES,
    }
    return INTRO + "".join(section(title, rules) for title, rules in sections.items())
