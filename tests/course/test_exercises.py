import pytest

from kuberay_nb import course


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (True, "Correct."),
        (lambda: 1, "Correct."),
        (None, "Not yet. Add."),
        (lambda: False, "Not yet. Add."),
        (lambda: {}["answer"], "Not yet. Add. (KeyError: 'answer')"),
    ],
)
def test_a_check_gives_a_verdict_and_never_raises(condition, message, capsys):
    course.check(condition, "Add.")
    assert capsys.readouterr().out.strip() == message
