"""Preflight's rules on a RayJob or RayService, from inputs that are given here."""

import pytest

import kuberay_nb as kn
from kuberay_nb._doctor.admission import Dependency
from kuberay_nb._doctor.diagnose import check_preflight
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.preflight_context import PreflightContext, PreflightInputs
from kuberay_nb._doctor.resource import Resource
from tests.doctor.design.changes import JOB, SERVICE, mounted
from tests.doctor.design.manifests import changed
from tests.doctor.design.scenarios import OWN_SUBMITTER, SUBMITTER


def found(manifest, **inputs):
    return check_preflight(PreflightContext(Resource(manifest), PreflightInputs(**inputs)))


def quota(**hard):
    return Field.of({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})


@pytest.mark.parametrize("kind", ["RayCluster", JOB, SERVICE])
def test_a_claim_for_one_node_cannot_serve_a_slice(kind):
    changes = mounted("/a", {"persistentVolumeClaim": {"claimName": "c"}}, group="slice")
    claims = {"c": Field.of({"spec": {"accessModes": ["ReadWriteOnce"]}})}
    (finding,) = found(changed(changes, kind), claims=claims)
    assert finding.message == "The claim 'c' is ReadWriteOnce, but 4 Pods would mount it."


def test_the_submitters_service_account_must_exist():
    job = changed({**OWN_SUBMITTER, f"{SUBMITTER} serviceAccountName": "robot"}, JOB)
    (finding,) = found(job, missing={Dependency("ServiceAccount", "robot")})
    assert finding.code == "service-account-missing"
    assert finding.field == "spec.submitterPodTemplate.spec.serviceAccountName"


def test_a_quota_needs_the_submitter_to_state_its_size():
    assert found(changed({}, JOB), quotas=[quota(cpu="99")]) == []
    (finding,) = found(changed(OWN_SUBMITTER, JOB), quotas=[quota(cpu="99")])
    assert "do not state cpu for container 'a' of the submitter" in finding.message


def test_a_device_that_is_named_like_memory_is_counted_not_sized():
    vgpu = {"resources": {"limits": {"example.com/gpu-memory": "3000"}}}
    group = kn.WorkerGroup("g", pod_template={"spec": {"containers": [vgpu]}})
    hard = {"requests.example.com/gpu-memory": "2000", "limits.memory": "1Gi"}
    (finding,) = found(kn.ClusterSpec("a", workers=[group]).to_manifest(), quotas=[quota(**hard)])
    assert "3000 of requests.example.com/gpu-memory" in finding.message
    assert "16 GiB of limits.memory" in finding.message


def test_an_absurd_number_of_hosts_is_over_the_quota():
    (finding,) = found(changed({"workers numOfHosts": 10**400}), quotas=[quota(cpu="99")])
    assert finding.code == "quota-exceeded"
