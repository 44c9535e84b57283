"""The three-way merge of a spec's edits with those that others made meanwhile."""

import pytest

import kuberay_nb as kn
from kuberay_nb._spec.merge import merge

GROUPS = [kn.WorkerGroup("a", env={"A": "1"}), kn.WorkerGroup("b")]
CLUSTER = kn.ClusterSpec("demo", workers=GROUPS)
APPS = [{"name": name, "import_path": f"{name}:app"} for name in "xy"]
SERVICE = kn.ServiceSpec("demo", applications=APPS, cluster=CLUSTER, files={"x.py": "1"})


def edit(name, **changes):
    return lambda spec: spec.replace_group(name, **changes)


def add(name, **options):
    return lambda spec: spec.replace(workers=[*spec.workers, kn.WorkerGroup(name, **options)])


def drop(name):
    return lambda spec: spec.replace(workers=[g for g in spec.workers if g.name != name])


def env(name, **variables):
    return lambda spec: spec.replace_group(name, env={**spec.group(name).env, **variables})


def label(key):
    return lambda spec: spec.replace(labels={**spec.labels, key: "1"})


def route(position, prefix):
    def change(spec):
        applications = spec.applications
        applications[position]["route_prefix"] = prefix
        return spec.replace(applications=applications)

    return change


def merged(base, mine, theirs):
    return merge(base.to_manifest(), mine(base).to_manifest(), theirs(base).to_manifest())


@pytest.mark.parametrize(
    ("base", "mine", "theirs"),
    [
        (CLUSTER, edit("a", memory="9Gi"), edit("b", replicas=3)),
        (CLUSTER, edit("a", memory="9Gi"), edit("a", replicas=3)),
        (CLUSTER, edit("a", memory="9Gi"), edit("a", memory="9Gi")),
        (CLUSTER, edit("b", memory="9Gi"), drop("a")),
        (CLUSTER, drop("a"), edit("b", replicas=3)),
        (CLUSTER, drop("a"), drop("b")),
        (CLUSTER, add("mine"), add("theirs")),
        (CLUSTER, env("a", MINE="1"), env("a", THEIRS="1")),
        (CLUSTER, env("b", MINE="1"), env("b", THEIRS="1")),
        (CLUSTER, label("mine"), label("theirs")),
        (SERVICE, route(0, "/mine"), route(1, "/theirs")),
        (
            SERVICE,
            lambda spec: spec.replace(files={"x.py": "2"}),
            lambda spec: spec.replace(cluster=add("theirs")(spec.cluster)),
        ),
    ],
)
def test_edits_that_do_not_collide_end_as_if_made_in_turn(base, mine, theirs):
    assert merged(base, mine, theirs) == mine(theirs(base)).to_manifest()


@pytest.mark.parametrize(
    ("base", "one", "other", "field"),
    [
        (CLUSTER, edit("a", replicas=2), edit("a", replicas=3), "workerGroupSpecs[a].replicas"),
        (CLUSTER, drop("a"), edit("a", replicas=3), "workerGroupSpecs[a]"),
        (CLUSTER, add("c", cpu=1), add("c", spot=True), "workerGroupSpecs[c]"),
        (CLUSTER, env("a", A="planted"), env("a", A="3"), "env[A].value"),
        (SERVICE, route(0, "/mine"), route(0, "/theirs"), "applications[x].route_prefix"),
    ],
)
def test_a_collision_names_the_field_and_no_value(base, one, other, field):
    for mine, theirs in (one, other), (other, one):
        with pytest.raises(kn.Conflict) as raised:
            merged(base, mine, theirs)
        assert field in str(raised.value)
        assert "planted" not in str(raised.value)


def test_a_new_order_is_kept_whoever_chose_it():
    def reverse(spec):
        return spec.replace(workers=spec.workers[::-1])

    for mine, theirs in (reverse, add("c")), (add("c"), reverse):
        groups = merged(CLUSTER, mine, theirs)["spec"]["workerGroupSpecs"]
        assert [group["groupName"] for group in groups] == ["b", "a", "c"]
