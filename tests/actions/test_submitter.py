"""The fields that a spec works out for itself, against the API server and the operator."""

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import paths
from kuberay_nb._spec.derived import without_derived

PULLS = [{"name": "registry"}]
NOWHERE = {"node_selector": {"no": "node"}}


def test_a_job_on_a_running_cluster_gets_a_submitter_to_match(k8s):
    head = kn.Head(pod_template={"spec": {"imagePullSecrets": PULLS}}, **NOWHERE)
    k8s.launch(kn.ClusterSpec("open", head=head, ray_version="2.61.0", auth=None))
    spec = kn.JobSpec("train", "true", cluster="open")
    job = k8s.launch(spec)
    pod = job._ref.read()["spec"]["submitterPodTemplate"]["spec"]
    assert pod["imagePullSecrets"] == PULLS
    assert pod["containers"][0]["env"][0] == {"name": "RAY_AUTH_MODE", "value": "disabled"}
    assert k8s.launch(spec) is job


def test_a_cluster_from_before_them_is_attached_to_and_can_be_given_them(k8s):
    tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "8x8"), replicas=0, max_replicas=1)
    spec = kn.ClusterSpec("older", head=kn.Head(**NOWHERE), workers=[tpu])
    older = k8s.launch(kn.ClusterSpec.from_manifest(without_derived(spec.to_manifest())))
    assert k8s.launch(spec) is k8s.cluster("older") is older
    assert "autoscaler-miscounts" in [finding.code for finding in kn.check(older.spec)]
    older.apply(spec)
    assert "autoscaler-miscounts" not in [finding.code for finding in kn.check(older.spec)]


@pytest.mark.slow
@pytest.mark.operator
@pytest.mark.scaling  # KubeRay 1.5 does not turn the submitter's auth off by itself
def test_a_job_with_no_token_and_a_private_image_is_submitted(k8s):
    k8s._client.create(paths.core(k8s.namespace, "serviceaccounts"), {"metadata": {"name": "own"}})
    head = kn.Head(pod_template={"spec": {"imagePullSecrets": PULLS}})
    cluster = kn.ClusterSpec("open", head=head, auth=None, service_account="own")
    job = k8s.launch(kn.JobSpec("open", "echo $((6 * 7)) apples", cluster=cluster))
    job.wait(timeout=200, quiet=True)
    assert "42 apples" in job.logs()
    pods = k8s._client.get(paths.core(k8s.namespace, "pods"), labelSelector="job-name=open")
    [made] = [pod["spec"] for pod in pods["items"]]
    assert (made["serviceAccountName"], made["imagePullSecrets"]) == ("own", PULLS)
