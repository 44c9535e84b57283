"""The commands in docs/api.md, from the parser of `kuberay-nb`."""

import argparse

from kuberay_nb._cli.main import build_parser

INTRO = """## Command line

`--help` explains each command's arguments, and `kuberay-nb --version` prints the version. \
`python -m kuberay_nb` is the same program.

The exit code is 0 when done, 2 on a failure or wrong arguments, and 130 when interrupted. It is \
1 when the answer is no: a finding is an error, the sandbox is not running, or you declined."""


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
    return "[" + "|".join(action.option_strings) + ("]" if action.nargs == 0 else f" {value}]")


def section(parser, summary):
    shown = [
        action
        for action in parser._actions
        if action.dest != "help" and action.help != argparse.SUPPRESS
    ]
    yield f"### {parser.prog}"
    yield " ".join(f"`{spelling(action)}`" for action in shown)
    yield sentence(parser.description or summary).removesuffix(".") + "."


def sections():
    yield INTRO
    for command in commands(build_parser()):
        yield from section(*command)
