import pytest

import kuberay_nb as kn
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


def test_a_hint_may_be_worked_out_from_the_answer(capsys):
    answer = {"chips": 3}
    course.check(False, lambda: f"That is {answer['chips']} chips.")
    course.check(False, lambda: answer["hosts"])
    course.check(True, lambda: answer["hosts"])
    assert capsys.readouterr().out.splitlines() == [
        "Not yet. That is 3 chips.",
        "Not yet. Your answer could not be tried. (KeyError: 'hosts')",
        "Correct.",
    ]


def test_a_wait_that_ends_in_vain_says_what_for():
    course.wait_until(lambda: True, "nothing", timeout=0)
    with pytest.raises(kn.WaitTimeout, match="Waited 0 s for the scheduler"):
        course.wait_until(lambda: False, "the scheduler", timeout=0)


def test_clean_up_takes_names():
    with pytest.raises(kn.InvalidSpec, match="name"):
        course.clean_up(["lesson-3"])


def test_clean_up_starts_no_sandbox(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path))
    course.clean_up("lesson-3")
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out
