"""A JobSpec with `on=`, and the doctor's view of one without."""

import pytest

import kuberay_nb as kn


def cluster(topology="2x2x2", name="v5p", **options):
    group = kn.WorkerGroup(name, accelerator=kn.Slice("v5p", topology), **options)
    return kn.ClusterSpec("demo", workers=[group, kn.WorkerGroup("cpu")])


def job(command="python train.py", **keywords):
    return kn.JobSpec("train", command, **{"cluster": cluster(), **keywords})


def codes(spec):
    return [
        (f.code, f.severity) for f in kn.check(spec) if f.code in ("jax-on-head", "invalid-job")
    ]


@pytest.mark.parametrize("command", ["python train.py", "echo '$A' \"`b`\" && c\nd"])
@pytest.mark.parametrize("env", [{}, {"pip": ["jax"], "env_vars": {"A": "$B"}}])
def test_on_survives_a_file_and_leaves_no_trace_when_taken_away(tmp_path, command, env):
    plain = job(command, runtime_env=env, retries=2, deadline="1h")
    plain.replace(on="tpu").save(tmp_path / "job.yaml")
    spec = kn.load(tmp_path / "job.yaml")
    assert spec == job(command, runtime_env=env, retries=2, deadline="1h", on="v5p")
    assert (spec.on, spec.command, spec.runtime_env, plain.on) == ("v5p", command, env, None)
    assert "on='v5p'" in repr(spec)
    assert [f for f in kn.check(spec) if f not in kn.check(plain)] == []
    assert spec.replace(on=None) == plain


def test_other_edits_keep_it_and_a_new_cluster_is_planned_for():
    spec = job(on="tpu")
    for changes in (
        {"command": "a; b"},
        {"runtime_env": {"pip": ["x"]}},
        {"cluster": cluster("2x2x4")},
        {"cluster": cluster(replicas=2, multislice=True)},
    ):
        assert spec.replace(**changes) == job(on="tpu", **changes) != spec
        assert codes(spec.replace(**changes)) == []


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"on": "cpu"}, "'cpu' has no TPUs"),
        ({"on": "v5"}, "Did you mean 'v5p'"),
        ({"on": ""}, "does not exist"),
        ({"on": ["v5p"]}, "does not exist"),
        ({"on": "tpu", "cluster": "running"}, r"cluster.submit\(command, on="),
        ({"on": "tpu", "cluster": cluster(replicas=0)}, "Give it more replicas"),
    ],
)
def test_hosts_that_cannot_come_are_refused(keywords, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        job(**keywords)


@pytest.mark.parametrize("other", [cluster("2x2x4"), cluster(name="renamed")])
def test_the_doctor_finds_a_plan_that_an_edit_by_hand_has_outdated(other):
    manifest = job(on="tpu").to_manifest()
    manifest["spec"]["rayClusterSpec"] = other.to_manifest()["spec"]
    edited = kn.JobSpec.from_manifest(manifest)
    assert codes(edited) == [("invalid-job", "error")]
    assert codes(edited.replace(on="tpu")) == []


@pytest.mark.parametrize(
    ("keywords", "severity"),
    [
        ({"files": {"train.py": "import os, jax.numpy as jnp"}}, "warning"),
        ({"files": {"train.py": "import model", "model.py": "from jax import jit"}}, "warning"),
        ({"runtime_env": {"pip": ["jax[tpu]"]}}, "note"),
        ({"files": {"train.py": "import jax"}, "on": "tpu"}, None),
        ({"files": {"train.py": "import jax\nfrom ray.train import X"}}, None),
        ({"files": {"train.py": "import jax"}, "cluster": kn.ClusterSpec("cpus")}, None),
        ({}, None),
    ],
)
def test_the_doctor_warns_of_jax_on_the_head_alone(keywords, severity):
    assert codes(job(**keywords)) == ([("jax-on-head", severity)] if severity else [])


def test_and_of_such_a_job_in_a_file(tmp_path):
    job(files={"train.py": "import jax"}).save(tmp_path / "job.yaml")
    assert codes(tmp_path / "job.yaml") == [("jax-on-head", "warning")]
