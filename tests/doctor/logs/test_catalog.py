import re

import pytest

from kuberay_nb._doctor.logs.catalog import RANKS, kinds, kinds_in
from kuberay_nb._doctor.logs.read import log_findings

TROUBLE = [kind for kind in kinds().values() if kind.role != "harmless"]


@pytest.mark.parametrize("kind", TROUBLE, ids=lambda kind: kind.name)
def test_each_example_is_read_as_its_own_kind(kind):
    lines = [f"(fit pid=7, ip=10.0.0.2) {line}" for line in kind.example.splitlines()]
    first = log_findings(["starting", *lines], object="log", has_failed=True)[0]
    cause, fix = kind.told(kind.example)
    assert (first.message[: len(cause)], first.fix, first.line) == (cause, fix, 2)
    assert "on 10.0.0.2" in first.message


@pytest.mark.parametrize("kind", TROUBLE, ids=lambda kind: kind.name)
def test_each_entry_is_whole(kind):
    assert kind.role in RANKS
    assert set(kind.explains) <= kinds().keys() - {kind.name}
    captured = {name for w in (*kind.says, *kind.figures) for name in w.pattern.groupindex}
    assert set(re.findall(r"\{(\w+)", kind.cause + kind.fix)) <= captured
    assert not re.search(r"\{\w|[<>]", "".join(kind.told("")))
    for wording in kind.says:
        line = re.sub(r"\{\w+[#*]?\}", "12", wording.text).replace("*", " x ").strip("^$")
        assert kind in [match.kind for match in kinds_in(line)], wording.text


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("ModuleNotFoundError: No module named 'sklearn.svm'", "(scikit-learn)"),
        (kinds()["tensor-parallel-size"].example, "(1, 2, 4, 5, 8, 10, 20, 40)"),
        (kinds()["kv-cache-too-small"].example, "max_model_len to 28112 or less"),
        (kinds()["object-store-full"].example, "24.1 GiB"),
    ],
)
def test_a_fix_uses_the_figures_of_its_line(line, advice):
    assert advice in log_findings([line], object="log")[0].fix
