"""Preflight of a RayJob or RayService, against the real API server."""

import pytest

import kuberay_nb as kn
from tests.support.shared import SAMPLES, needs_public_files
from tests.support.waiting import eventually

TPU = kn.WorkerGroup("tpu", accelerator=kn.Slice("v4", "2x2x1"), idle_timeout=600)
CLUSTER = kn.ClusterSpec("demo", workers=[TPU])
FILES = {"app.py": "app = None\n", "pkg/data.bin": b"\xff\x00"}
JOB = kn.JobSpec("train", "python app.py", cluster=CLUSTER, files=FILES, deadline=60, retries=1)
SERVICE = kn.ServiceSpec("images", "app:app", cluster=CLUSTER, files=FILES)


def codes(report):
    return [finding.code for finding in report.findings if finding.severity != "note"]


def test_ours_pass_strict_validation_and_preflight_creates_nothing(k8s, kubectl):
    for spec in (JOB, SERVICE):
        report = k8s.preflight(spec)
        assert (codes(report), report.fits) == ([], True)
        assert "not-checked" not in str(report)
    both = f"{JOB.to_yaml()}---\n{SERVICE.to_yaml()}"
    kubectl(
        "create", "-n", k8s.namespace, "--dry-run=server", "--validate=strict", "-f-", input=both
    )
    left = kubectl("get", "rayjobs,rayservices,configmaps", "-n", k8s.namespace, "-oname")
    assert "train" not in left
    assert "images" not in left


@needs_public_files
def test_kuberays_stable_diffusion_service_fits_the_v4_node(k8s):
    report = k8s.preflight(kn.load(SAMPLES / "ray-service.tpu-single-host.yaml"))
    assert (report.ok, report.fits) == (True, True)
    (pool,) = report.placement.query("group == 'tpu-group' and pods == 1")["pool"]
    assert "v4" in pool


def test_the_nearest_design_is_still_a_job_with_its_files(k8s):
    report = k8s.preflight(JOB.replace(cluster=CLUSTER.replace_group("tpu", replicas=2)))
    assert report.fits is False
    assert report.nearest.files == FILES
    assert k8s.preflight(report.nearest).fits


def test_what_a_job_names_must_exist(k8s):
    borrower = k8s.preflight(kn.JobSpec("train", "ls", cluster="absent"))
    assert (codes(borrower), borrower.fits) == (["reference-missing"], True)
    assert "no RayCluster 'absent'" in str(borrower)
    without_files = kn.JobSpec.from_manifest(JOB.to_manifest())
    assert "no ConfigMap 'train-files-" in str(k8s.preflight(without_files))


def test_a_quota_counts_the_submitter(k8s, kubectl):
    kubectl("create", "quota", "few", "--hard=pods=2", "-n", k8s.namespace)
    eventually(lambda: "used" in kubectl("get", "quota", "few", "-n", k8s.namespace, "-ojson"))
    assert codes(k8s.preflight(SERVICE)) == []
    assert codes(k8s.preflight(JOB)) == ["quota-exceeded"]


@pytest.mark.parametrize(("spec", "plural"), [(JOB, "rayjobs"), (SERVICE, "rayservices")])
def test_launching_takes_rights_to_its_own_kind_and_its_files(spec, plural):
    from kuberay_nb._doctor.admission import LAUNCH, rights_needed
    from kuberay_nb._doctor.resource import Resource

    wanted = rights_needed(Resource(spec.to_manifest()), has_files=True)[LAUNCH]
    created = [right.resource for (right,) in wanted if right.verb == "create"]
    assert created == [plural, "configmaps"]
