"""Which spellings of a manifest mean the same, and when Pods amount to a ready cluster."""

import pytest

from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.records import Pod
from kuberay_nb._spec.diff import respelled
from kuberay_nb._spec.layout import groups_of, phase_of
from tests.support.parked import design


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"metadata": {}, "scaleStrategy": {}, "resources": {"limits": {}}, "env": []}),
        ({}, {"status": {"loadBalancer": {}}, "hostNetwork": False, "divisor": "0"}),
        ({"env": [{"name": "A", "value": ""}]}, {"env": [{"name": "A"}]}),
        (
            {"limits": {"cpu": 0.5, "memory": "1024Mi"}},
            {"limits": {"cpu": "500m", "memory": "1Gi"}},
        ),
        ({"emptyDir": {"sizeLimit": "2048Mi"}}, {"emptyDir": {"sizeLimit": "2Gi"}}),
    ],
)
def test_what_go_adds_drops_or_rewrites_is_the_same(one, other):
    assert (respelled(one, other), respelled(other, one)) == (other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"emptyDir": {}}),
        ({}, {"automountServiceAccountToken": False}),
        ({}, {"storageClassName": ""}),
        ({}, {"maxReplicas": 0}),
        ({"labels": {"name": ""}}, {"labels": {}}),
        ({"labels": {"size": "1000m"}}, {"labels": {"size": "1"}}),
        ({"value": "1000m"}, {"value": "1"}),
        ({"limits": {"memory": "1G"}}, {"limits": {"memory": "1Gi"}}),
        ({"limits": {"cpu": "many"}}, {"limits": {"cpu": "few"}}),
        ({"env": [{"name": "A"}, {"name": "B"}]}, {"env": [{"name": "B"}, {"name": "A"}]}),
    ],
)
def test_what_means_something_else_stays(one, other):
    assert (respelled(one, other), respelled(other, one)) == (one, other)


@pytest.mark.parametrize(
    ("slices", "phase"), [((1, 1), "ready"), ((0, 1), "starting"), ((None, None), "ready")]
)
def test_two_halves_are_no_slice(slices, phase):
    spec = design().replace_group("tpu", replicas=1).replace_group("cpu", replicas=0)
    cluster, up = spec.to_manifest(), {"uid": "", "name": "", "status": "Running", "ready": True}
    hosts = [Pod(group="tpu", is_head=False, slice=index, **up) for index in slices]
    head = Pod(group=HEAD_GROUP, is_head=True, **up)
    assert phase_of(cluster, groups_of(cluster), [head, *hosts]) == phase
