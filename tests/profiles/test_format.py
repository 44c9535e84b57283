"""What both sections share: the version, errors, tolerance and saving."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import kuberay_nb as kn
from kuberay_nb._core.manifest import plain_copy, put
from tests.support.seeding import seeded

TEXT = Path(__file__).with_name("format-1.yaml").read_text()
TREE = yaml.safe_load(TEXT)


def read(file):
    profiles = kn.profiles(path=file)
    groups = {name: p.request or p.group() for name, p in profiles.items() if name != "npu"}
    return groups, kn.Inventory.load(file)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"```yaml\n{TEXT}```\n".encode(),
        f"%%writefile kuberay-nb.yaml\n{TEXT}".encode(),
        TEXT.replace("  ", "\xa0\xa0").encode(),
        TEXT.replace("\ninventory:", "\n---\nversion: '1'\ninventory:").encode(),
        TEXT.replace("slices: 2", "slices: '2'").replace("spot: true", 'spot: "true"').encode(),
        TEXT.replace("v6e 4x4", "V6E 4 × 4").replace("256Gi", "256 GiB").encode(),
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it_reads_the_same(data, format_1, tmp_path):
    (tmp_path / "other").write_bytes(data)
    assert read(tmp_path / "other") == read(format_1)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("version", "verison"),
        ("inventory", "inventories"),
        ("profiles", "Profiles"),
        ("description", "descripton"),
        ("group", "groups"),
        ("object_store", "objectStore"),
        ("read_only", "readonly"),
        ("secret", "secrt"),
        ("storage_class", "storageClass"),
        ("count", "cuont"),
        ("hbm", "HBM"),
        ("forbid", "forbidden"),
        ("slices", "slice"),
        ("boot_disk", "bootdisk"),
        ("effect", "efect"),
        ("pods", "pod"),
    ],
)
def test_a_misspelt_key_names_its_line_and_the_right_one(right, wrong, write):
    before, _, after = TEXT.partition(f"{right}:")
    file = write(f"{before}{wrong}:{after}")
    with pytest.raises(kn.InvalidSpec) as caught:
        read(file)
    assert str(caught.value).startswith(f"{file}, line {before.count(chr(10)) + 1}, ")
    assert f"Did you mean {right!r}?" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "version: 2\nquotas: {}",
            "has version 2 of the format, and this kuberay-nb reads version 1",
        ),
        ("inventory: {a: {tpu: v6e 4x4}}", "Write 'version: 1'"),
        ("version: true", "Write 'version: 1'"),
        ("apiVersion: ray.io/v1\nkind: RayCluster", "a Kubernetes manifest"),
        ("version: 1\ninventory: [a]", "line 2, inventory: expected"),
    ],
)
def test_another_kind_of_file_is_neither_read_nor_overwritten(text, words, write):
    file = write(text)
    with pytest.raises(kn.InvalidSpec, match=words):
        kn.Inventory.load(file)
    with pytest.raises(kn.InvalidSpec, match=words):
        kn.Inventory({"a": {"tpu": "v6e 2x2"}}).save(file, replace=True)
    assert file.read_text() == text


def paths(value, path=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from paths(value[step], (*path, step))


@seeded(60)
@given(
    path=st.sampled_from(list(paths(TREE))),
    value=st.sampled_from(["", "?", -1, 0, 1.5, True, [], [[1]], [None], {}, {"x": 1}, 10**12]),
)
def test_a_wrong_value_anywhere_is_an_error_with_its_file(path, value, write):
    tree = plain_copy(TREE)
    put(tree, path, value)
    file = write(json.dumps(tree))
    try:
        read(file)
    except kn.InvalidSpec as error:
        message = str(error)
    else:
        return
    assert message.startswith(str(file))


def test_saving_a_profile_only_adds_lines(format_1):
    kn.Profile("new", kn.Request(chips=8)).save(format_1)
    assert format_1.read_text().replace("  new:\n    request:\n      chips: 8\n", "") == TEXT


def test_replacing_takes_a_word_and_keeps_the_rest(format_1):
    groups, _ = read(format_1)
    inventory = kn.Inventory({"train": {"tpu": "v6e 2x2"}})
    profile = kn.Profile("training", groups["training"].replace(replicas=3), description="Three")
    for thing in (inventory, profile):
        before = format_1.read_text()
        with pytest.raises(kn.Conflict, match="replace=True"):
            thing.save(format_1)
        assert format_1.read_text() == before
        thing.save(format_1, replace=True)
        thing.save(format_1)
    assert read(format_1) == ({**groups, "training": profile.group()}, inventory)
    assert re.findall("#.*", format_1.read_text()) == re.findall("#.*", TEXT)


@pytest.mark.parametrize("start", ["", "# ours\n", "version: 1\nprofiles:\ninventory: {}\n", None])
@pytest.mark.parametrize("name", ["copy.yaml", "copy.json"])
def test_what_is_read_can_be_saved_elsewhere(format_1, tmp_path, write, start, name):
    copy = tmp_path / name if start is None else write(start, name)
    kn.Inventory.load(format_1).save(copy)
    for profile in kn.profiles(path=format_1).values():
        profile.save(copy)
    assert read(copy) == read(format_1)


def test_the_manual_s_examples_are_read(write):
    manual = (Path(__file__).parents[2] / "docs" / "specs.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", manual, re.S)
    assert all(read(write(blocks[0])))


@pytest.mark.parametrize("value", ["2", "'2'", "true", "no", "none"])
@pytest.mark.parametrize("right", ["gpu: nvidia-tesla-t4", "gpu: any"])
def test_a_count_or_a_yes_is_no_gpu_type(right, value, write):
    with pytest.raises(kn.InvalidSpec, match=r"line \d+, .*gpu: name the GPU's type"):
        read(write(TEXT.replace(right, f"gpu: {value}")))


def test_a_region_is_no_zone(write):
    with pytest.raises(kn.InvalidSpec, match=r"zone: this is a region.*us-east5-a"):
        read(write(TEXT.replace("zone: us-east5-b", "zone: us-east5")))


def test_text_stays_as_typed_through_an_anchor(write):
    file = write("version: 1\nprofiles:\n  a:\n    group: {env: {A: &python 3.10, B: *python}}")
    assert kn.profiles(path=file)["a"].group().env == {"A": "3.10", "B": "3.10"}
