"""What a handle says to a wrong argument, or to a call at the wrong time."""

import pytest

import kuberay_nb as kn
from kuberay_nb._core import labels
from tests.api.test_outages import HEAD, SPEC, cluster, k8s, server  # noqa: F401

# ruff: noqa: F811 - fixtures are imported


def test_a_suspended_cluster_takes_no_job_even_while_its_head_lasts(server, cluster):
    server.cluster["spec"]["suspend"] = True
    server.answers["/api/jobs/"] = 200, {"submission_id": "j"}
    for call in lambda: cluster.submit("true"), cluster.submissions, cluster.ray_dashboard:
        with pytest.raises(kn.Unreachable, match=r"suspended\. Resume"):
            call()


def test_a_deleted_cluster_says_so(server, cluster, tmp_path, capsys):
    server.pods = []
    cluster.delete()
    for call in (
        cluster.wait,
        cluster.diagnose,
        cluster.resume,
        lambda: cluster.spec,
        lambda: cluster.snapshot(tmp_path / "out"),
        lambda: cluster.record(tmp_path / "out"),
    ):
        with pytest.raises(kn.NotFound, match="demo was deleted"):
            call()
    assert not (tmp_path / "out").exists()
    assert "Waiting" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("note", "reason"),
    [
        ("Ray is scaled down to 1 CPU.", "Ray has not reported this Pod yet."),
        ("Runs no Ray, because its head runs none.", "Runs no Ray, because its head runs none."),
    ],
)
def test_a_missing_reading_is_put_down_to_a_note_only_if_that_explains_it(
    server, cluster, note, reason
):
    server.pods = [{**HEAD, "metadata": {**HEAD["metadata"], "annotations": {labels.NOTE: note}}}]
    server.answers["/proxy/nodes"] = 200, {"data": {"summary": []}}
    assert list(cluster.spill().missing) == [reason]


@pytest.mark.parametrize(
    ("field", "meant"),
    [
        ("envvars", "env_vars"),
        ("env", "env_vars"),
        ("workingDir", "working_dir"),
        ("working_directory", "working_dir"),
        ("exclude", "excludes"),
        ("requirements", "pip"),
    ],
)
def test_a_misspelt_runtime_env_field_is_refused_wherever_one_is_given(cluster, field, meant):
    env = {field: "x"}
    for call in (
        lambda: cluster.submit("true", runtime_env=env),
        lambda: cluster.ray(runtime_env=env),
        lambda: kn.JobSpec("j", "true", cluster=SPEC, runtime_env=env),
        lambda: kn.ServiceSpec("s", "app:app", cluster=SPEC, runtime_env=env),
    ):
        with pytest.raises(kn.InvalidSpec, match=f"Did you mean '{meant}'"):
            call()


def test_a_plugins_runtime_env_field_is_kept():
    env = {"nsight": "default", "my_plugin": {"a": 1}}
    assert kn.JobSpec("j", "true", cluster=SPEC, runtime_env=env).runtime_env == env


def test_arguments_of_the_wrong_type_are_named(k8s, cluster):
    for word, call in [
        ("one Pod's name", lambda: cluster.logs(cluster.pods().pod)),
        ("one Pod's name", lambda: cluster.follow_logs(cluster.pods().pod)),
        ("check", lambda: k8s.launch(SPEC, check=None)),
        ("sandbox", lambda: kn.connect(sandbox="false")),
        ("kubeconfig", lambda: kn.connect(kubeconfig={"users": []})),
        ("path", lambda: cluster.snapshot(3)),
    ]:
        with pytest.raises(kn.InvalidSpec, match=word):
            call()


def test_no_lines_of_a_jobs_log_are_no_text(server, cluster):
    server.answers["/api/jobs/j"] = 200, {"submission_id": "j", "status": "RUNNING"}
    server.answers["/api/jobs/j/logs"] = 200, {"logs": "one line\n"}
    assert cluster.submission("j").logs(tail=0) == ""
