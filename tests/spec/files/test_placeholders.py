import pytest
import yaml

import kuberay_nb as kn
from kuberay_nb._spec.files.documents import parse_documents
from kuberay_nb._spec.files.placeholders import fill, placeholders_in

TEMPLATE = """\
metadata: {name: ${NAME}, labels: {size: $N}}
replicas: $N
suspend: ${OFF}
env:
- {name: TOKEN, value: $TOKEN}
- {name: COUNT, value: $N}
- {name: PATH, value: "$PATH:$(HOST)/$$ESCAPED"}
args: ["$KUBERAY_GEN_RAY_START_CMD --model $MODEL"]
data: {run: "set -e\\necho $i"}
$patch: merge
"""


def read(**values):
    return parse_documents(TEMPLATE, name="f.yaml", values=values)[0].content


def test_only_placeholders_that_are_ours_are_reported():
    assert placeholders_in(read()) == [
        (("metadata", "name"), "NAME"),
        (("metadata", "labels", "size"), "N"),
        (("replicas",), "N"),
        (("suspend",), "OFF"),
        (("env", 0, "value"), "TOKEN"),
        (("env", 1, "value"), "N"),
    ]


@pytest.mark.parametrize("count", [3, "3"])
def test_a_value_takes_the_type_of_its_field(count):
    content = read(N=count, OFF=False, NAME="007", MODEL="m")
    assert content["metadata"] == {"name": "007", "labels": {"size": "3"}}
    assert (content["replicas"], content["suspend"], content["env"][1]["value"]) == (3, False, "3")
    assert content["args"] == ["$KUBERAY_GEN_RAY_START_CMD --model m"]
    assert [name for _, name in placeholders_in(content)] == ["TOKEN"]


@pytest.mark.parametrize("value", ["1\nprivileged: true", "{a: b}", "[1]", "*a", "$NAME", "\\1"])
def test_a_value_stays_one_value(value):
    content = read(N=value, NAME="a")
    assert content["replicas"] == value
    assert content.keys() == read().keys()


def test_a_value_cannot_change_embedded_yaml():
    manifest = {"serveConfigV2": 'env:\n  MODEL: "$MODEL"\n'}
    filled = fill(manifest, {"MODEL": "org/m: 1"})
    assert yaml.safe_load(filled["serveConfigV2"]) == {"env": {"MODEL": "org/m: 1"}}
    with pytest.raises(kn.InvalidSpec, match=r"\$MODEL would change the YAML"):
        fill(manifest, {"MODEL": 'm"\n  OTHER: "x'})


def test_an_unused_name_is_an_error_with_a_suggestion():
    with pytest.raises(kn.InvalidSpec, match=r"f.yaml has no placeholder \$token.*'TOKEN'"):
        read(token="x")
