"""What is sent to Ray for a job, and what is refused first."""

import ast
import copy
import json
import pkgutil
import shlex

import pytest

import kuberay_nb as kn
from kuberay_nb._core.records import State
from kuberay_nb._ray import jobs, remote
from kuberay_nb._spec import programs
from kuberay_nb._spec.layout import groups_of
from kuberay_nb._spec.slice_plan import slice_plan
from tests.api.test_outages import AWAY, cluster, k8s, server  # noqa: F401

# ruff: noqa: F811 - fixtures are imported

SLICE = kn.Slice("v5p", "2x2x2")
CPU = kn.WorkerGroup("cpu")


def tpu(name="tpu", **options):
    return kn.WorkerGroup(name, accelerator=SLICE, **options)


def made(*groups, autoscaler=False):
    manifest = kn.ClusterSpec("demo", workers=list(groups)).to_manifest()
    manifest["spec"]["enableInTreeAutoscaling"] = autoscaler
    state = State(name="demo", namespace="n", context="c", time=0, groups=groups_of(manifest))
    return state, manifest


def plan(*groups, on="tpu", slice=None, **options):
    return slice_plan(made(*groups, **options)[1], (), on=on, slice=slice)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"working_dir": "no-such-folder"}, "not a folder"),
        ({"working_dir": ".", "runtime_env": {"working_dir": "."}}, "given twice"),
        ({"runtime_env": {"env_vars": {"N": 1}}}, "must be text"),
        ({"runtime_env": {"py_modules": ["./lib"]}}, "cannot see"),
        ({"working_dir": "~no-such-user/job"}, "Check the path"),
        ({"runtime_env": {"pip": "~no-such-user/requirements.txt"}}, "Check the path"),
        ({"runtime_env": {"pip": {"packages": "no-such-file.txt"}}}, "requirements file"),
        ({"slice": 0}, "on='tpu'"),
        ({"on": "tpu"}, "No group has TPUs"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_it_is_sent(cluster, options, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        cluster.submit("true", **options)


def test_a_refusal_does_not_quote_a_secret_of_the_runtime_env(server, cluster):
    env = {"env_vars": {"MY_TOKEN": "planted\n4f1c9e27é"}}
    server.answers["/api/jobs/"] = 400, f"ValueError: {env} {json.dumps(env)}".encode()
    with pytest.raises(kn.Error, match="ValueError") as raised:
        cluster.submit("true", runtime_env=env)
    assert "4f1c9e27" not in str(raised.value)
    assert "planted" not in str(raised.value)


def test_a_requirements_file_goes_with_those_that_it_includes(tmp_path):
    remote = ["-r https://example.com/r.txt", "-r /in/the/image.txt", "-r ${HERE}/r.txt"]
    (tmp_path / "deps").mkdir()
    (tmp_path / "all.txt").write_text("\n".join(["jax", "-r deps/base.txt  # shared", *remote]))
    (tmp_path / "deps/base.txt").write_text("# why\nnumpy\n--requirement=more.txt")
    (tmp_path / "deps/more.txt").write_text("optax\n-r base.txt")
    env = {"pip": tmp_path / "all.txt"}
    assert jobs.checked_env(env, None) == {"pip": ["jax", "numpy", "optax", *remote]}
    (tmp_path / "deps/more.txt").unlink()
    with pytest.raises(kn.InvalidSpec, match=r"more\.txt"):
        jobs.checked_env(env, None)


def test_a_job_that_got_no_answer_may_have_started(server, cluster, monkeypatch):
    monkeypatch.setattr("kuberay_nb._kube.errors._FIND_OUT_SECONDS", 0)
    server.answers["/api/jobs/"] = AWAY
    with pytest.raises(kn.Unreachable, match=r"may have started.*submissions\(\)"):
        cluster.submit("true")


def test_a_job_is_not_sent_ahead_of_an_edit_just_made(server, cluster):
    server.answers["/api/jobs/"] = 200, {"submission_id": "j"}
    cluster.wait(quiet=True)
    suspended = copy.deepcopy(server.cluster)
    suspended["spec"]["suspend"] = True

    def read_directly():
        server.cluster = suspended  # only now can the watch learn of it
        return 200, suspended

    server.answers["/demo"] = read_directly
    with pytest.raises(kn.Unreachable, match=r"is suspended. Resume it.$"):
        cluster.submit("true")


@pytest.mark.parametrize("path", ["~no-such-user/out", "x" * 300])
def test_a_path_that_cannot_be_is_named(cluster, path):
    for save in cluster.report, cluster.snapshot:
        with pytest.raises(kn.InvalidSpec, match="Check the path"):
            save(path)


@pytest.mark.parametrize(
    ("groups", "options", "words"),
    [
        ([CPU, tpu()], {"on": "cpu"}, "'cpu' has no TPUs"),
        ([tpu()], {"on": "tpus"}, "does not exist. Did you mean 'tpu'"),
        ([tpu("a"), tpu("b")], {}, "Choose from a, b"),
        ([tpu(replicas=0)], {}, "Scale it to 1 first"),
        ([tpu(replicas=2)], {"slice": 2}, "no slice 2. Choose from 0, 1"),
        ([tpu()], {"slice": "first"}, "whole number"),
        ([tpu(env={"MEGASCALE_NUM_SLICES": "2"})], {}, "needs 2 slices"),
    ],
)
def test_a_slice_that_cannot_come_is_refused(groups, options, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        plan(*groups, **options)


def test_one_slice_is_taken_unless_jax_expects_more():
    assert plan(CPU, tpu("v5p", replicas=3))["count"] == 1
    assert plan(tpu(replicas=3), slice="all")["count"] == 3
    joined = tpu(replicas=2, env={"MEGASCALE_NUM_SLICES": "2"})
    assert (plan(joined)["count"], "MEGASCALE_" in plan(joined)["unset"]) == (2, False)
    alone = plan(joined, slice=1)
    assert (alone["count"], alone["slice"], "MEGASCALE_" in alone["unset"]) == (1, "tpu-1", True)


def test_the_autoscaler_is_asked_for_a_slice_of_the_right_group():
    empty = tpu(replicas=0, min_replicas=0, max_replicas=1)
    assert plan(tpu())["demand"] == []
    assert plan(empty, autoscaler=True)["demand"] == [{"TPU": 4}] * 2
    other = kn.WorkerGroup("other", accelerator=kn.Slice("v6e", "4x4"))
    assert plan(empty, autoscaler=True)["shape"] is None
    assert plan(empty, other, autoscaler=True)["shape"] == "TPU-v5p-16-head"


def test_the_command_is_one_word_to_the_heads_shell():
    command = "echo '$(date)' \"`x`\"; ${A}\nb"
    sent = jobs.on_hosts(command, {}, plan(tpu()), "driver")
    assert shlex.split(sent["entrypoint"])[4:] == [command]


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(remote.__path__)])
def test_what_runs_on_the_cluster_needs_nothing_of_ours_that_is_not_sent(name):
    tree = ast.dump(ast.parse(programs.source(name), feature_version=(3, 8)))
    assert "kuberay_nb" not in tree.replace("kuberay_nb._ray.remote.", "")
