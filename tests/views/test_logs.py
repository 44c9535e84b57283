import pytest

from kuberay_nb._views.logs import GAP, continued, log_block, log_lines
from tests.views.page import parse, text
from tests.views.states import MARKUP


@pytest.mark.parametrize(
    ("known", "tail", "joined"),
    [
        ("", "a b", "a b"),
        ("a b c", "a b c", "a b c"),
        ("a b c", "b c d", "a b c d"),
        ("a b c", "c d e", "a b c d e"),
        ("a b 4%", "a b 9% c", "a b 9% c"),
        ("a a a", "a a a a", "a a a a"),
        ("a b", "", "a b"),
        ("a b", "y z", "a b GAP y z"),
    ],
)
def test_a_later_tail_continues_the_known_lines(known, tail, joined):
    expected = [GAP if line == "GAP" else line for line in joined.split()]
    assert continued(known.split(), tail.split()) == expected


def test_a_search_is_plain_text_and_finds_no_secret():
    log = f"HF_TOKEN=abc123\nloss (1.5\n{MARKUP}"
    assert log_lines(log, "abc123") == []
    assert log_lines(log, "LOSS (1") == ["loss (1.5"]
    block = log_block(log_lines(log, "<em"), "<em")
    assert (text(block), parse(block).findtext(".//mark")) == (MARKUP, "<em")
