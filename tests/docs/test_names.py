"""What the manual names exists: in every example, run or not, and in its prose."""

import re

import pytest

from tests.docs.names import problems_in
from tests.docs.pages import PAGES, blocks, spans

MENTION = re.compile(r"(?:kn|kw|cloud|course|k8s|cluster)\.(?!google\.com|yaml)\w+")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_names_and_arguments_exist(page):
    assert problems_in(*(block.source for block in blocks(page, "python"))) == []
    assert problems_in(*(found[0] for found in map(MENTION.match, spans(page)) if found)) == []


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("kn.Slise('v6e', '4x4')", "kn.Slise is not public"),
        ("kn.Slice()", "missing a required argument"),
        ("kn.Head(cpus=1)", "unexpected keyword argument 'cpus'"),
        ("run = cluster.submit('ls')\nrun.log()", "Submission has no log"),
        ("job = k8s.launch(spec)\njob.cluster.wait(seconds=1)", "'seconds'"),
        ("print(absent)", "absent is not defined"),
    ],
)
def test_a_mistake_is_noticed(source, problem):
    [found] = problems_in(source)
    assert problem in found
