"""What a snapshot keeps of a command, and of text that repeats one."""

import json

import pytest

from kuberay_nb._doctor.diagnose import check_manifest
from kuberay_nb._doctor.redaction import sanitise
from tests.doctor.design.lookalikes import LOOKALIKES
from tests.doctor.design.manifests import changed


def pod(*args):
    return {"kind": "Pod", "spec": {"containers": [{"args": list(args)}]}}


def message_beside(command, message):
    return sanitise([pod(*command), {"kind": "Event", "message": message}])[1]["message"]


@pytest.mark.parametrize(
    "command",
    [
        "ray start --head # the login is canary",
        "ray start --head --node-name $(fetch canary)",
        "ray start --head \\\n  --other canary \\\n  canary",
        'echo "ray start " canary',
    ],
)
def test_a_word_beside_ray_start_is_hidden_as_any_other(command):
    assert "canary" not in json.dumps(sanitise([pod(command)]))


def test_ray_start_keeps_its_sizes_on_a_continued_line():
    started = pod("ray start --head \\\n  --object-store-memory=8000000000 --block")
    assert sanitise([started]) == [started]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["a.py \\\n  --db canary\ncanary"], "For job a: a.py \\\n  --db canary\ncanary"),
        (["cd /tmp\nlogin canary"], "Its log ends: login canary"),
        (["bash -c 'a.py --db canary'"], 'For job a: bash -c "a.py --db canary"'),
        (["sh", "-c", "login canary"], "Exec lifecycle hook ([sh -c login canary]) failed"),
    ],
)
def test_a_message_that_repeats_a_command_loses_the_same_words(command, message):
    shown = message_beside(command, message)
    assert "canary" not in shown and shown[:9] == message[:9]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["python -c 'raise ValueError(\"no such shard\")'"], "ValueError: no such shard"),
        (["pip install \\\n  transformers"], "No module named 'transformers'"),
        (["python -c 'import a\ntrain()'"], "Job train-x7k2p failed to train"),
        (["myserver"], "exec: myserver: not found"),
    ],
)
def test_an_error_keeps_the_words_that_it_shares_with_a_command(command, message):
    assert message_beside(command, message) == message


@pytest.mark.parametrize(("changes", "kind"), LOOKALIKES)
def test_what_is_clean_gets_no_finding_from_being_masked(changes, kind):
    assert check_manifest(sanitise([changed(changes, kind)])[0]) == []
