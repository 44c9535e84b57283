"""Which Pods missed an edit. They are built as the sandbox's operator builds them."""

import copy

import pytest

import kuberay_nb as kn
from kuberay_nb._core.manifest import dig, put
from kuberay_nb._doctor.outdated import (
    outdated_pods,
    surely_outdated,
    template_hashes,
    write_hashes,
)
from kuberay_nb._doctor.redaction import sanitise
from kuberay_nb._sandbox.operator.cluster import RayCluster
from kuberay_nb._sandbox.operator.pods import build_group_pod

GROUP = ("spec", "workerGroupSpecs", 0)
POD = (*GROUP, "template", "spec")
RAY = (*POD, "containers", 0)
PARAMS = (*GROUP, "rayStartParams")


def cluster(*edits):
    containers = [{"command": ["warm", "--token", "hunter22"]}, {"name": "log", "image": "tail:1"}]
    group = kn.WorkerGroup(
        "g",
        memory="4Gi",
        env={"MODE": "1000m", "KEY": kn.Secret("keys", "a")},
        ray_start_params={"num-cpus": "2", "redis-password": "hunter22", "verbose": "true"},
        pod_template={"spec": {"containers": containers}},
    )
    manifest = kn.ClusterSpec("demo", image="ray:2.56.0", workers=[group]).to_manifest()
    manifest["metadata"].update(namespace="ml", uid="cluster", generation=2)
    return changed(manifest, *edits)


def changed(manifest, *edits):
    manifest = copy.deepcopy(manifest)
    for path, value in edits:
        put(manifest, path, value)
    return manifest


def applied(before, *edits):
    after = changed(before, *edits)
    write_hashes(after, template_hashes(before, after))
    return after


def pod_of(manifest):
    built = RayCluster(copy.deepcopy(manifest))
    pod = build_group_pod(built, built.workers[0], {})
    pod["metadata"]["uid"] = "pod"
    return pod


def missed(manifest, pod):
    return dig(outdated_pods(manifest, [pod]), "pod", default=[None])[-1]


@pytest.mark.parametrize(
    ("path", "value", "field"),
    [
        ((*RAY, "env", 0, "value"), "1", "env"),
        ((*RAY, "env", 0, "value"), None, "env"),
        ((*RAY, "env", 1, "valueFrom", "secretKeyRef", "key"), "b", "env"),
        ((*RAY, "image"), "ray:2.56", "image"),
        ((*RAY, "resources", "requests", "memory"), "3Gi", "memory"),
        ((*RAY, "command", 2), "hunter23", "command"),
        ((*POD, "containers", 1, "image"), "tail:2", "image"),
        ((*POD, "containers", 1, "name"), "other", "image"),
        ((*POD, "serviceAccountName"), "trainer", "serviceAccountName"),
        ((*POD, "tolerations"), [{"operator": "Exists"}], "tolerations"),
        ((*PARAMS, "redis-password"), "hunter2", "redis-password"),
        ((*PARAMS, "object-store-memory"), "100000000", "object-store-memory"),
        ((*PARAMS, "verbose"), "false", "verbose"),
    ],
)
def test_an_edit_by_another_tool_reaches_only_later_pods(path, value, field):
    edited = cluster((path, value))
    assert missed(edited, pod_of(cluster())) == field
    assert missed(edited, pod_of(edited)) is None
    hidden, pod = sanitise([edited, pod_of(edited)])
    assert missed(hidden, pod) is None


@pytest.mark.parametrize("value", ["/tmp/spill", "spilling"])
def test_a_snapshot_that_hides_part_of_the_start_line_shows_no_edit(value):
    manifest = cluster(
        ((*RAY, "env", 0, "value"), value),
        ((*PARAMS, "object-spilling-directory"), "/tmp/spill"),
    )
    assert missed(*sanitise([manifest, pod_of(manifest)])) is None


@pytest.mark.parametrize(
    ("wanted", "found", "field"),
    [
        ("rayproject/ray:2", "rayprojct/ray:2", "image"),
        ("rayproject/ray:2", "not-rayproject/ray:2", "image"),
        ("pkg.example/team-b/ray:2", "pkg.example/team-a/ray:2", "image"),
        ("rayproject/ray:2", "mirror.example/hub/rayproject/ray:2", None),
        ("docker.io/rayproject/ray:2", "mirror.example:5000/rayproject/ray:2@sha256:01", None),
    ],
)
def test_a_mirror_keeps_an_images_path_and_an_edit_does_not(wanted, found, field):
    image = (*RAY, "image")
    assert missed(cluster((image, wanted)), pod_of(cluster((image, found)))) == field


@pytest.mark.parametrize(
    "edits",
    [
        [(("spec", "containers", 0, "image"), "mirror.example/ray:2.56.0@sha256:0123")],
        [(("spec", "containers", 0, "resources", "limits", "memory"), "4096Mi")],
        [
            (("spec", "containers", 0, "resources", "limits", "memory"), "5Gi"),
            (("metadata", "annotations", "autopilot.gke.io/resource-adjustment"), "{}"),
        ],
    ],
)
def test_what_admission_does_to_a_pod_is_no_edit(edits):
    pod = changed(pod_of(cluster()), *edits)
    pod["spec"]["containers"].insert(0, {"name": "injected", "image": "proxy"})
    assert missed(cluster(), pod) is None


@pytest.mark.parametrize(
    ("path", "value"), [((*RAY, "env"), None), (("spec", "authOptions"), None)]
)
def test_our_own_edit_shows_whatever_it_is_until_it_is_taken_back(path, value):
    first = cluster()
    second = applied(first, (path, value))
    third = applied(second, (path, dig(first, *path)))
    assert [missed(second, pod_of(made)) for made in (first, second)] == ["template", None]
    assert [bool(missed(third, pod_of(made))) for made in (first, second, third)] == [0, 1, 0]


def test_what_a_policy_overwrote_is_shown_but_is_never_sure():
    pod = changed(pod_of(cluster()), (("spec", "containers", 0, "image"), "approved/other:1"))
    for after in cluster(), applied(cluster(), ((*GROUP, "replicas"), 3)):
        assert missed(after, pod) == "image"
        assert not surely_outdated(cluster(), after, [pod])


def test_another_tool_may_take_our_edit_back():
    pod, image = pod_of(cluster()), (*RAY, "image")
    restored = changed(applied(cluster(), (image, "ray:2")), (image, dig(cluster(), *image)))
    assert not surely_outdated(restored, restored, [pod])
    assert missed(restored, pod) is None


def test_an_edit_reaches_the_pods_that_hashes_cannot_tell_apart():
    image = (*RAY, "image")
    broken = changed(applied(cluster(), (image, "ray:2")), (image, "ray:typo"))
    assert surely_outdated(broken, applied(broken, (image, "ray:2")), [pod_of(broken)])
    tolerant = cluster(
        (("spec", "upgradeStrategy"), {"type": "Recreate"}),
        ((*POD, "tolerations"), [{"operator": "Exists"}]),
    )
    strict = applied(tolerant, ((*POD, "tolerations"), None))
    assert surely_outdated(tolerant, strict, [pod_of(tolerant)])


@pytest.mark.parametrize(
    "edit",
    [
        ((*GROUP, "replicas"), 3),
        (("spec", "networkPolicy"), {"mode": "DenyAll"}),
        (("spec", "headGroupSpec", "ingressOptions"), {"host": "ray.example"}),
    ],
)
def test_what_no_pod_is_built_from_leaves_the_templates_alone(edit):
    assert applied(cluster(), edit) == cluster(edit)


def test_the_recreate_strategy_leaves_the_template_alone():
    recreated = cluster((("spec", "upgradeStrategy"), {"type": "Recreate"}))
    tolerant = (*POD, "tolerations"), [{"operator": "Exists"}]
    assert applied(recreated, tolerant) == changed(recreated, tolerant)


def test_a_snapshot_has_no_hash_of_the_spec():
    edited = applied(cluster(), ((*RAY, "env"), None))
    pod = pod_of(edited)
    hashes = pod["metadata"]["annotations"]["kuberay-nb/template-hash"].split("-")
    assert not any(each in str(sanitise([edited, pod])) for each in hashes)
