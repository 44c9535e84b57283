"""docs/command-line.md, from the parser of `kuberay-nb`."""

import argparse

from kuberay_nb._cli.main import build_parser
from scripts.rule_table import cell

INTRO = """# Command line

Made by `make docs` from the parser itself. Every command takes `--help`, and \
`kuberay-nb --version` prints the version. `python -m kuberay_nb` is the same program.

| Exit code | Means |
|---|---|
| 0 | Done |
| 1 | The answer is no: a finding is an error, the sandbox is not running, or you declined |
| 2 | It could not be done, or the arguments are wrong |
| 130 | Interrupted |"""


def commands(parser, summary=None):
    """Each command that has no commands under it, with the line that its parent lists it by."""
    nested = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not nested:
        yield parser, summary
    for action in nested:
        summaries = {each.dest: each.help for each in action._choices_actions}
        for name, child in action.choices.items():
            yield from commands(child, summaries.get(name))


def sentence(text):
    return text[:1].upper() + text[1:]


def spelling(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    if not action.option_strings:
        return value + ("..." if action.nargs in ("*", "+") else "")
    return ", ".join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")


def row(action):
    meaning = cell(sentence((action.help or "") % vars(action)))
    return f"| `{cell(spelling(action))}` | {meaning} |"


def section(parser, summary):
    yield f"## {parser.prog}"
    yield sentence(parser.description or summary).removesuffix(".") + "."
    shown = [x for x in parser._actions if x.dest != "help" and x.help != argparse.SUPPRESS]
    if shown:
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *map(row, shown)])


def page():
    parts = [part for command in commands(build_parser()) for part in section(*command)]
    return "\n\n".join([INTRO, *parts]) + "\n"
