"""Applying a spec that was read before someone else's edit, on the real API server."""

import pytest

import kuberay_nb as kn
from tests.api.serving.test_edits import design as service_design
from tests.support.parked import NOWHERE, design, launched, names
from tests.support.waiting import eventually


@pytest.fixture
def colleague(k8s):
    with kn.connect(sandbox=True, namespace=k8s.namespace) as connection:
        yield connection


def with_group(spec, name):
    return spec.replace(workers=[*spec.workers, kn.WorkerGroup(name, node_selector=NOWHERE)])


def replicas(cluster):
    return {group.name: group.replicas for group in cluster.spec.workers}


def test_a_stale_spec_leaves_a_colleagues_pods(k8s, colleague):
    ours, theirs = launched(k8s), colleague.cluster("demo")
    mine = ours.spec
    theirs.scale("tpu", 3)
    theirs.apply(with_group(theirs.spec, "theirs"))
    eventually(lambda: names(ours, "theirs"))
    assert mine == kn.ClusterSpec.from_manifest(mine.to_manifest()) != ours.spec
    assert mine in {kn.ClusterSpec.from_manifest(mine.to_manifest())}

    unchanged = ours.apply(mine)
    assert not unchanged
    assert "spec.workerGroupSpecs[theirs]" in " ".join(unchanged.warnings)
    change = ours.apply(kn.repair(mine.replace_group("cpu", memory="9Gi")).spec)
    assert not change.removals
    assert replicas(ours) == {"tpu": 3, "cpu": 2, "theirs": 1}
    assert ours.spec.group("cpu").memory == "9Gi"

    before = ours.spec
    for collision in mine.replace_group("tpu", replicas=1), mine.replace(workers=mine.workers[1:]):
        with pytest.raises(kn.Conflict, match=r"workerGroupSpecs\[tpu\]"):
            ours.apply(collision)
    assert ours.spec == before


def test_a_spec_can_be_applied_again_edited_again_and_taken_back(k8s, colleague):
    cluster = k8s.launch(design())
    original = cluster.spec
    edited = with_group(original.replace_group("cpu", replicas=3), "mine")
    cluster.diff(edited.replace_group("cpu", replicas=9))
    assert cluster.apply(edited)
    assert k8s.launch(edited) is cluster
    colleague.cluster("demo").scale("tpu", 1)
    assert not cluster.apply(edited)
    cluster.apply(edited.replace_group("cpu", replicas=4))
    assert replicas(cluster) == {"tpu": 1, "cpu": 4, "mine": 1}
    cluster.apply(original)
    assert replicas(cluster) == {"tpu": 1, "cpu": 2}


def test_the_autoscalers_counts_collide_with_nothing(k8s):
    cluster = k8s.launch(design().replace_group("cpu", min_replicas=0, max_replicas=9))
    mine = cluster.spec

    def autoscale(count):
        path = "/spec/workerGroupSpecs/1/replicas"
        cluster._ref.patch([{"op": "add", "path": path, "value": count}])

    autoscale(5)
    assert not cluster.diff(mine).warnings
    cluster.apply(mine.replace_group("cpu", min_replicas=3))
    assert (replicas(cluster)["cpu"], cluster.spec.group("cpu").min_replicas) == (5, 3)
    autoscale(6)
    cluster.apply(mine.replace(workers=mine.workers[:1]))
    assert replicas(cluster) == {"tpu": 2}


def test_a_spec_describes_all_of_another_cluster_but_not_of_a_namesake(k8s, colleague):
    first = k8s.launch(design())
    mine = first.spec.replace_group("cpu", replicas=3)
    other = k8s.launch(with_group(design(name="other"), "extra"))
    assert not other.diff(with_group(mine.replace(name="other"), "extra")).warnings
    other.apply(mine.replace(name="other"))
    assert replicas(other) == {"tpu": 2, "cpu": 3}

    first.delete()
    remade = colleague.launch(with_group(design(), "theirs"))
    k8s.cluster("demo").apply(mine)
    assert replicas(remade) == {"tpu": 2, "cpu": 3, "theirs": 1}

    remade.delete()
    again = k8s.launch(mine.replace_group("cpu", replicas=4))
    colleague.cluster("demo").scale("tpu", 1)
    again.apply(mine.replace_group("cpu", replicas=5))
    assert replicas(again) == {"tpu": 1, "cpu": 5}


@pytest.mark.operator
def test_a_stale_service_spec_keeps_a_colleagues_edit(k8s, colleague):
    ours = k8s.launch(service_design(), check=False)
    mine, theirs = ours.spec, colleague.service("idle")
    edited = theirs.spec.replace(route_prefix="/theirs")
    theirs.apply(edited.replace(cluster=with_group(edited.cluster, "theirs")))
    env = {"env_vars": {"MINE": "1"}}
    ours.apply(mine.replace(runtime_env=env))
    now = ours.spec
    assert (now.route_prefix, now.runtime_env) == ("/theirs", env)
    assert [group.name for group in now.cluster.workers] == ["tpu", "theirs"]
    with pytest.raises(kn.Conflict, match="route_prefix"):
        ours.apply(mine.replace(route_prefix="/mine"))
