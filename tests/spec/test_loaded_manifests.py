import contextlib
import copy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig, wanted_replicas
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import Head, WorkerGroup
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.spill_volume import SpillVolume
from tests.support.seeding import seeded
from tests.support.shared import SAMPLES, needs_public_files

OPTIONS = {
    "accelerator": Slice("v6e", "4x4"),
    "replicas": 2,
    "multislice": True,
    "cpu": 3,
    "memory": "20Gi",
    "object_store": "1Gi",
    "spill": SpillVolume("9Gi"),
    "mounts": {"/data": Bucket("b"), "/ckpt": Claim("c")},
    "env": {"A": "1", "B": Secret("s", "k")},
    "service_account": "trainer",
    "spot": True,
    "labels": {"a": "b"},
    "annotations": {"a": "b"},
    "node_selector": {"a": "b"},
    "tolerations": [{"key": "a"}],
    "ray_start_params": {"a": "b"},
}
RICH = ClusterSpec("demo", workers=[WorkerGroup("g", **OPTIONS)], auth=None).to_manifest()
EDITS = [
    *({keyword: value} for keyword, value in OPTIONS.items()),
    *({keyword: None} for keyword in ("accelerator", "spill", "mounts", "env", "tolerations")),
    {"accelerator": GPU("nvidia-l4")},
    {"spill": SpillVolume(claim="c")},
    {"mounts": {"/other": Claim("c")}},
    {"image": "my:1"},
    {"pod_template": {"spec": {"containers": [{"env": [{"name": "A", "value": "2"}]}]}}},
]


def paths(tree, path=()):
    steps = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    return [found for step in steps for found in [(*path, step), *paths(tree[step], (*path, step))]]


def changed_leaves(before, after):
    every = {*paths(before), *paths(after)}
    values = {path: (dig(before, *path), dig(after, *path)) for path in every}
    return {
        path
        for path, (old, new) in values.items()
        if old != new and not isinstance(old, dict | list) and not isinstance(new, dict | list)
    }


@pytest.fixture(scope="module")
def samples():
    files = sorted(SAMPLES.glob("*ray-cluster*.yaml"))
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    clusters = [document for document in documents if dig(document, "kind") == "RayCluster"]
    assert len(clusters) > 25
    return clusters


@needs_public_files
def test_samples_survive_loading_and_writing_back_what_was_read(samples):
    for manifest in samples:
        spec = ClusterSpec.from_manifest(manifest)
        assert spec.to_manifest() == yaml.safe_load(spec.to_yaml()) == manifest
        assert spec.replace(head=spec.head, workers=spec.workers, image=spec.image) == spec
        for group in spec.workers:
            read = {keyword: getattr(group, keyword) for keyword in [*OPTIONS, "pod_template"]}
            unchanged = {keyword: value for keyword, value in read.items() if value is not None}
            assert spec.replace_group(group.name, **unchanged) == spec, spec.name


@needs_public_files
def test_one_edit_of_a_sample_changes_only_its_own_fields(samples):
    for manifest in samples:
        spec = ClusterSpec.from_manifest(manifest)
        renamed = spec.replace(name="other").to_manifest()
        assert changed_leaves(manifest, renamed) == {("metadata", "name")}
        for at, group in enumerate(spec.workers):
            here = ("spec", "workerGroupSpecs", at)
            resources = (*here, "template", "spec", "containers", 0, "resources")
            edited = spec.replace_group(group.name, memory="77Gi").to_manifest()
            assert changed_leaves(manifest, edited) == {
                (*resources, side, "memory") for side in ("requests", "limits")
            }
            edited = spec.replace_group(group.name, replicas=77).to_manifest()
            counts = {(*here, field) for field in ("replicas", "minReplicas", "maxReplicas")}
            assert changed_leaves(manifest, edited) <= counts
            assert wanted_replicas(dig(edited, *here)) == 77


def test_a_spill_volume_at_another_path_is_resized_where_it_is():
    group = WorkerGroup(
        "g",
        spill=SpillVolume("9Gi"),
        ray_start_params={"object-spilling-directory": "/scratch/objects"},
    )
    manifest = ClusterSpec("demo", workers=[group]).to_manifest()
    pod = manifest["spec"]["workerGroupSpecs"][0]["template"]["spec"]
    pod["containers"][0]["volumeMounts"][0]["mountPath"] = "/scratch"
    spec = ClusterSpec.from_manifest(manifest)
    assert spec.group("g").spill == SpillVolume("9Gi")
    edited = spec.replace_group("g", spill=SpillVolume("1Ti")).to_manifest()
    assert [path[-1] for path in changed_leaves(manifest, edited)] == ["storage"]


def test_groups_that_share_a_yaml_anchor_are_edited_apart():
    manifest = ClusterSpec("demo", workers=[WorkerGroup("a")]).to_manifest()
    groups = manifest["spec"]["workerGroupSpecs"]
    groups.append({**groups[0], "groupName": "b"})
    edited = ClusterSpec.from_manifest(manifest).replace_group("a", cpu=9)
    assert [group.cpu for group in edited.workers] == [9, 2]


def test_a_manifests_own_fault_does_not_stop_an_edit():
    manifest = copy.deepcopy(RICH)
    manifest["spec"]["workerGroupSpecs"] *= 2
    assert ClusterSpec.from_manifest(manifest).replace(head=Head(cpu=1)).head.cpu == 1


@pytest.mark.parametrize("manifest", ["kind: RayCluster", {"kind": "RayJob"}])
def test_only_a_ray_cluster_mapping_is_taken(manifest):
    with pytest.raises(InvalidSpec):
        ClusterSpec.from_manifest(manifest)


@seeded(80)
@given(
    path=st.sampled_from([path for path in paths(RICH) if path != ("kind",)]),
    wrong=st.sampled_from([None, "", "x", -1, 1.5, True, [], [None], [[]], {}, {1: {}}]),
)
def test_wrong_values_are_kept_and_never_cause_a_traceback(path, wrong):
    manifest = copy.deepcopy(RICH)
    dig(manifest, *path[:-1])[path[-1]] = wrong
    spec = ClusterSpec.from_manifest(manifest)
    for view in (spec, spec.head, *spec.workers):
        assert repr(view)
        for attribute in dir(view):
            if not attribute.startswith("_"):
                getattr(view, attribute)
    assert spec.replace() == spec
    for edit in EDITS:
        with contextlib.suppress(InvalidSpec):
            spec.replace_group("g", **edit)
    with contextlib.suppress(InvalidSpec):
        spec.replace(auth="token", ray_version="2.55.0", service_account="a", labels={"a": "b"})
    assert spec.to_manifest() == manifest


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ({}, 0),
        ({"replicas": 3}, 3),
        ({"replicas": 3, "maxReplicas": 2}, 2),
        ({"minReplicas": 2}, 2),
        ({"minReplicas": 4, "maxReplicas": 2}, 2),
        ({"replicas": 3, "suspend": True}, 0),
        ({"replicas": "3"}, 0),
    ],
)
def test_wanted_replicas(group, expected):
    assert wanted_replicas(group) == expected
