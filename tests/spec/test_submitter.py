"""The submitter's Pod, which KubeRay gives nothing of the head's but its image."""

import pytest

import kuberay_nb as kn

DISABLED = [{"name": "RAY_AUTH_MODE", "value": "disabled"}]
PULLS = {"imagePullSecrets": [{"name": "registry"}]}
PLAIN = kn.ClusterSpec("demo", ray_version="2.61.0")
PRIVATE = PLAIN.replace(
    image="example.com/team/ray:2.61.0",
    service_account="trainer",
    head=kn.Head(pod_template={"spec": PULLS}),
)


def job(cluster, **keywords):
    return kn.JobSpec("train", "python train.py", cluster=cluster, **keywords)


def pod(spec):
    return spec.to_manifest()["spec"].get("submitterPodTemplate", {}).get("spec")


def test_with_no_token_the_submitter_sends_none():
    spec = job(PLAIN.replace(auth=None))
    assert (pod(spec)["containers"][0]["env"], kn.check(spec)) == (DISABLED, [])


def test_it_pulls_the_image_as_the_head_does():
    made = pod(job(PRIVATE))
    assert made.items() >= {**PULLS, "serviceAccountName": "trainer"}.items()
    assert (made["containers"][0]["image"], kn.check(job(PRIVATE))) == (PRIVATE.image, [])


@pytest.mark.parametrize(
    "spec",
    [
        job(PLAIN),
        job(PLAIN.replace(auth=None, ray_version="2.60.0")),
        job(PRIVATE, scheduler=kn.Scheduler("kai-scheduler", queue="research")),
        job(PRIVATE).replace(cluster="running"),
    ],
)
def test_no_template_is_written_where_none_is_needed(spec):
    assert pod(spec) is None


def test_it_follows_the_cluster_unless_it_is_the_users_own():
    newer = PRIVATE.replace(image="example.com/team/ray:2.61.1")
    assert job(PRIVATE).replace(cluster=newer) == job(newer)
    assert job(PRIVATE).replace(cluster=PLAIN) == job(PLAIN)
    manifest = job(PRIVATE).to_manifest()
    own = manifest["spec"]["submitterPodTemplate"]["spec"]
    own["nodeSelector"] = {"pool": "small"}
    assert pod(kn.JobSpec.from_manifest(manifest).replace(cluster=newer)) == own


def test_a_job_that_was_saved_without_one_loads_as_it_is_and_can_be_repaired():
    manifest = job(PRIVATE).to_manifest()
    del manifest["spec"]["submitterPodTemplate"]
    saved = kn.JobSpec.from_manifest(manifest)
    assert saved.replace(retries=0).to_manifest() == manifest
    assert kn.repair(saved).spec == job(PRIVATE)


def test_one_that_launch_fitted_to_a_running_cluster_does_not_move_to_another():
    manifest = job("running").to_manifest()
    manifest["spec"]["submitterPodTemplate"] = {"spec": pod(job(PRIVATE.replace(auth=None)))}
    assert kn.JobSpec.from_manifest(manifest).replace(cluster="other") == job("other")
