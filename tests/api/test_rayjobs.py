"""RayJobs against the real API server, with Pods that never get a node."""

import contextlib

import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._kube import paths
from tests.support.parked import user
from tests.support.waiting import eventually
from tests.widgets.looking import field, shown

pytestmark = pytest.mark.operator


def stuck(name="train", *, extra=None, **options):
    cluster = kn.ClusterSpec(name, head=kn.Head(node_selector={"no": "node"}))
    spec = kn.JobSpec(name, "python main.py", cluster=cluster, **options)
    if extra:
        manifest = spec.to_manifest()
        manifest["spec"].update(extra)
        return kn.JobSpec.from_manifest(manifest)
    return spec


def files_in(k8s):
    listed = k8s._client.get(paths.core(k8s.namespace, "configmaps"))["items"]
    return [each for each in listed if "-files-" in each["metadata"]["name"]]


def test_files_live_and_die_with_their_job_and_an_old_handle_spares_a_new_one(k8s):
    spec = stuck(files={"main.py": "print(1)"})
    old = k8s.launch(spec)
    assert k8s.launch(spec) is k8s.job("train") is old
    with pytest.raises(kn.Conflict, match=r"k8s\.job\('train'\)"):
        k8s.launch(spec.replace(files={"main.py": "print(2)"}))
    assert len(files_in(k8s)) == 1
    old.delete()

    new = k8s.launch(spec)
    [files] = files_in(k8s)
    assert [each["uid"] for each in files["metadata"]["ownerReferences"]] == [new._ref.uid]
    old.delete()
    with pytest.raises(kn.NotFound, match="was deleted"):
        old.suspend()
    with pytest.raises(kn.WaitTimeout, match="starting"):
        new.wait(timeout=0, quiet=True)
    assert new.logs() == ""
    new.delete()
    eventually(lambda: not files_in(k8s))


def test_launching_an_ended_job_again_neither_passes_it_off_as_new_nor_replaces_it(k8s):
    spec = stuck(deadline=1)
    old = k8s.launch(spec)
    eventually(lambda: old.status().state == "failed")
    with pytest.raises(kn.Conflict, match=r"already ended \(failed\).*job\('train'\)\.delete"):
        k8s.launch(spec)
    assert "name-taken" in [finding.code for finding in k8s.preflight(spec).findings]
    assert k8s.job("train") is old
    old.delete()
    assert k8s.launch(spec) is not old


def test_someone_elses_config_map_is_not_overwritten_and_no_job_stays(k8s):
    spec = stuck(files={"main.py": "print(1)"})
    theirs = {**spec._configmaps()[0], "data": {"main.py": "theirs"}}
    k8s._client.create(paths.core(k8s.namespace, "configmaps"), theirs)
    with pytest.raises(kn.Conflict, match="train was not launched"):
        k8s.launch(spec)
    assert files_in(k8s)[0]["data"] == theirs["data"]
    eventually(lambda: k8s.jobs().empty and k8s.clusters().empty)


def test_a_job_that_never_starts_is_retried_and_then_fails(k8s):
    job = k8s.launch(stuck(retries=1, extra={"preRunningDeadlineSeconds": 1}))
    with pytest.raises(kn.JobFailed, match=r"2 attempts \(PreRunningDeadlineExceeded\).*never ran"):
        job.wait(timeout=120, quiet=True)
    with contextlib.closing(kw.Dashboard(job)) as dashboard:
        eventually(lambda: "or raise the deadline" in shown(dashboard))
    eventually(lambda: k8s.clusters().empty)
    with pytest.raises(kn.NotFound, match="no cluster"):
        job.cluster.pods()
    with pytest.raises(kn.InvalidSpec, match="failed"):
        job.resume()


def test_the_dashboard_suspends_resumes_and_follows_the_new_cluster(k8s):
    job = k8s.launch(stuck())
    dashboard = kw.Dashboard(job)

    def confirm(verb):
        field(dashboard, f"{verb}…").click()
        field(dashboard, f"{verb} train").click()

    try:
        first = eventually(lambda: job.status().cluster)
        eventually(lambda: f"{first}-head" in shown(dashboard))
        confirm("Suspend")
        eventually(lambda: 'data-job-state="suspended"' in shown(dashboard))
        assert k8s.clusters().empty
        confirm("Resume")
        second = eventually(lambda: job.status().cluster)
        eventually(lambda: f"{second}-head" in shown(dashboard))
        assert first not in shown(dashboard)
        job.delete()
        eventually(lambda: "data-deleted" in shown(dashboard))
        confirm("Delete")
        eventually(lambda: "This RayJob train was deleted" in shown(dashboard))
    finally:
        dashboard.close()


def test_jobs_that_kuberay_or_kueue_would_not_let_us_suspend(k8s):
    kept = k8s.launch(stuck("kept", keep_cluster=True))
    with pytest.raises(kn.InvalidSpec, match="removes the job's cluster"):
        kept.suspend()
    queue = {"kueue.x-k8s.io/queue-name": "team"}
    queued = k8s.launch(stuck("queued", labels=queue, extra={"suspend": True}))
    assert queued.status().state == "queued"
    with pytest.raises(kn.InvalidSpec, match="Kueue"):
        queued.resume()
    invalid = k8s.launch(stuck("bad", keep_cluster=True, extra={"suspend": True}), check=False)
    with pytest.raises(kn.JobFailed, match="ValidationFailed"):
        invalid.wait(timeout=120, quiet=True)


def test_a_missing_right_raises_and_changes_nothing(k8s, kubectl, sandbox, tmp_path):
    job = k8s.launch(stuck())
    create = ("-n", k8s.namespace, "create")
    kubectl(*create, "role", "jobs", "--resource=rayjobs", "--verb=get,create")
    kubectl(
        *create, "rolebinding", "jobs", "--role=jobs", f"--serviceaccount={k8s.namespace}:default"
    )
    with user(k8s, kubectl, sandbox, tmp_path, cluster_verbs="get,list") as limited:
        with pytest.raises(kn.Forbidden, match="configmaps"):
            limited.launch(stuck("other", files={"main.py": ""}))
        for refused in (limited.job("train").suspend, limited.job("train").delete):
            with pytest.raises(kn.Forbidden):
                refused()
    assert list(k8s.jobs()["name"]) == ["train"]
    assert job.status().state == "starting"


def test_a_cluster_that_its_job_would_make_again_is_not_deleted(k8s):
    job = k8s.launch(stuck(keep_cluster=True))
    eventually(lambda: not k8s.clusters().empty)
    with pytest.raises(kn.Conflict, match=r"k8s\.job\('train'\)"):
        job.cluster.delete()
    job._ref.patch([{"op": "add", "path": "/spec/activeDeadlineSeconds", "value": 1}])
    eventually(lambda: job.status().state == "failed")
    job.cluster.delete()
    assert k8s.clusters().empty
