"""The manual's `kuberay-nb` lines parse, and its `make` targets exist."""

import re
import shlex

import pytest

from kuberay_nb._cli.main import build_parser
from tests.docs.pages import PAGES, ROOT, blocks, spans

COMMAND = re.compile(r"(?:^|\$\(|&& |bin/)kuberay-nb ([^#)|&>\n]+)", re.M)
TARGETS = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))


def shell_texts(page):
    scripts = [block.source.replace("\\\n", " ") for block in blocks(page, "sh", "bash")]
    return [*scripts, *spans(page)]


def parses(line, capsys):
    """`[--flag]` counts as given. A line with `...`, or a bare command, may lack arguments."""
    words = shlex.split(re.sub(r"\[|\]|\.\.\.", "", line))
    try:
        build_parser().parse_args(words)
    except SystemExit as ended:
        is_cut_short = "are required" in capsys.readouterr().err
        return ended.code == 0 or (is_cut_short and ("..." in line or len(words) == 1))
    return True


def test_every_command_line_parses(capsys):
    lines = {
        (page.name, line)
        for page in PAGES
        for text in shell_texts(page)
        for line in COMMAND.findall(text)
    }
    assert lines
    assert [each for each in sorted(lines) if not parses(each[1], capsys)] == []


@pytest.mark.parametrize("line", ["chek a.yaml", "check a.yaml --fromat json", "record demo"])
def test_a_wrong_line_is_noticed(line, capsys):
    assert not parses(line, capsys)


def test_every_make_target_exists():
    texts = [text for page in PAGES for text in shell_texts(page)]
    named = {name for text in texts for name in re.findall(r"^make ([\w-]+)", text, re.M)}
    assert "lab" in named
    assert named - TARGETS == set()
