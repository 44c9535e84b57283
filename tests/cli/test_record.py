import threading

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from tests.support.waiting import eventually


def test_record_ends_with_its_cluster_and_refuses_the_next_of_that_name(k8s, tmp_path, capsys):
    # No node takes this head, so no Ray starts.
    spec = kn.ClusterSpec("brief", head=kn.Head(cpu=900))
    cluster, file = k8s.launch(spec, check=False), tmp_path / "run.sqlite"
    command = ["record", "brief", str(file), "--sandbox", "-n", k8s.namespace]

    def delete_once_recorded():
        eventually(file.exists)
        cluster.delete()

    deleter = threading.Thread(target=delete_once_recorded)
    deleter.start()
    assert main(command) == 0
    deleter.join()
    assert "brief has gone" in capsys.readouterr().out
    assert 'data-phase="deleted"' in kn.replay(file)._repr_html_()
    k8s.launch(spec, check=False)
    assert main(command) == 2
    assert "another cluster named 'brief'" in capsys.readouterr().err


def test_a_name_that_is_neither_kind_says_so(k8s, tmp_path, capsys):
    assert main(["record", "none", str(tmp_path / "f"), "--sandbox", "-n", k8s.namespace]) == 2
    error = capsys.readouterr().err
    assert "no RayCluster or RayJob 'none'" in error


def test_a_rayjob_without_a_cluster_has_its_file_checked_at_once(k8s, tmp_path, capsys):
    manifest = kn.JobSpec("held", "true", cluster=kn.ClusterSpec("c")).to_manifest()
    manifest["spec"]["suspend"] = True
    k8s.launch(kn.JobSpec.from_manifest(manifest), check=False)
    (file := tmp_path / "notes").write_text("mine")
    assert main(["record", "held", str(file), "--sandbox", "-n", k8s.namespace]) == 2
    assert "not a recording" in capsys.readouterr().err and file.read_text() == "mine"


@pytest.mark.slow
def test_record_follows_a_rayjob_through_its_attempts(k8s, tmp_path, capsys):
    spec = kn.JobSpec("night", "sleep 3; exit 3", cluster=kn.ClusterSpec("c"), retries=1)
    job, file = k8s.launch(spec), tmp_path / "run.sqlite"
    command = ["record", "night", str(file), "--sandbox", "-n", k8s.namespace]
    try:
        assert main(command) == 0
        assert "night has failed" in capsys.readouterr().out
        assert main(command) == 2
        assert "has failed already" in capsys.readouterr().err
    finally:
        job.delete()
    recording = kn.replay(file)
    assert recording.name == "night"
    assert [job.status for job in recording._to_draw().jobs] == ["FAILED", "FAILED"]
    assert recording.history().dropna(subset="memory_used_bytes").pod.nunique() == 2
