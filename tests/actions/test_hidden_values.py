import pytest

import kuberay_nb as kn
from kuberay_nb._core.redaction import masked, with_hidden_restored
from kuberay_nb._spec.diff import differences

ORIGINAL = {
    "env": [{"name": "A_TOKEN", "value": "one"}, {"name": "B_TOKEN", "value": "two"}],
    "args": ["--token", "three", "--api-key", "four"],
    "command": "run --password five",
}


def test_hidden_values_come_back_by_name_wherever_they_moved():
    edited = masked(ORIGINAL)
    edited["env"].reverse()
    edited["args"].append("--fast")
    assert with_hidden_restored(edited, ORIGINAL) == {
        **ORIGINAL,
        "env": ORIGINAL["env"][::-1],
        "args": [*ORIGINAL["args"], "--fast"],
    }


@pytest.mark.parametrize(
    "edit",
    [
        {"env": [{"name": "C_TOKEN", "value": "<hidden>"}]},
        {"args": ["--api-key", "<hidden>", "--token", "<hidden>"]},
        {"command": "walk --password <hidden>"},
        {"new": ["<hidden>"]},
    ],
)
def test_a_mask_that_cannot_be_traced_is_refused(edit):
    with pytest.raises(kn.InvalidSpec, match="cannot be put back"):
        with_hidden_restored({**masked(ORIGINAL), **edit}, ORIGINAL)


def test_a_difference_names_the_field_and_hides_the_value():
    env = [{"name": "A_TOKEN", "value": "six"}, {"name": "C_TOKEN", "value": "seven"}]
    assert dict(differences(ORIGINAL, {**ORIGINAL, "env": env})) == {
        "env[A_TOKEN].value": ("~ a hidden value changes",),
        "env[B_TOKEN]": ("- name: B_TOKEN", "- value: <hidden>"),
        "env[C_TOKEN]": ("+ name: C_TOKEN", "+ value: <hidden>"),
    }
