"""`idle_timeout`, against what KubeRay's validation and Ray's autoscaler make of it."""

import pytest

import kuberay_nb as kn

V5P = kn.Slice("v5p", "2x2x2")


def cluster(**keywords):
    return kn.ClusterSpec("demo", workers=[kn.WorkerGroup("tpu", accelerator=V5P, **keywords)])


def test_rays_own_autoscaler_reads_it_as_a_group_that_scales_to_zero():
    from ray.autoscaler._private.kuberay import autoscaling_config

    spec = cluster(replicas=2, idle_timeout="10m").replace(namespace="default")
    manifest = spec.to_manifest()
    assert manifest["spec"]["enableInTreeAutoscaling"] is True
    assert manifest["spec"]["autoscalerOptions"]["version"] == "v2"
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(manifest)
    read = config["available_node_types"]["tpu"]
    assert (read["idle_timeout_s"], read["min_workers"], read["max_workers"]) == (600, 0, 4)
    assert (spec.group("tpu").replicas, kn.check(spec)) == (2, [])


def test_adding_and_removing_it_changes_only_what_follows():
    added = cluster(replicas=2).replace_group("tpu", idle_timeout=600)
    assert added == cluster(replicas=2, idle_timeout=600)
    assert added.replace_group("tpu", idle_timeout=None) == cluster(replicas=2)
    assert cluster(min_replicas=1, max_replicas=3, idle_timeout=0).group("tpu").min_replicas == 1


def test_the_older_switch_for_v2_is_not_doubled():
    head = kn.Head(env={"RAY_enable_autoscaler_v2": "1"})
    spec = cluster().replace(head=head).replace_group("tpu", idle_timeout=60)
    assert "version" not in spec.to_manifest()["spec"]["autoscalerOptions"]
    assert kn.check(spec) == []


@pytest.mark.parametrize("keywords", [{}, {"min_replicas": 1}, {"min_replicas": 0}])
def test_it_round_trips_through_python(keywords):
    spec, scope = cluster(idle_timeout=90, **keywords), {}
    exec(spec.to_python(), scope)
    assert scope["spec"] == spec
    assert "idle_timeout=90" in spec.to_python()


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"autoscaling": False}, "needs Ray's autoscaler"), ({"ray_version": "2.39.0"}, "2.40")],
)
def test_a_timeout_that_would_do_nothing_is_refused(changes, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        cluster(idle_timeout=60).replace(auth=None, **changes)


def test_it_round_trips_through_a_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    group = kn.WorkerGroup("tpu", accelerator=V5P, idle_timeout="10m")
    path = kn.Profile("thrifty", group).save()
    assert "idle_timeout: 600" in path.read_text()
    assert kn.profiles()["thrifty"].group("tpu") == group
