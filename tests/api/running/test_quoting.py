"""A RayJob's submitter, which rejoins the command as the Ray of its image does."""

import shlex

import pytest

import kuberay_nb as kn

pytestmark = pytest.mark.slow

COMMAND = "LR=0.1; echo rate is $LR."


@pytest.mark.parametrize(
    ("entrypoint", "printed"),
    [(None, "rate is 0.1."), (f"bash -c {shlex.quote(COMMAND)}", "rate is .")],
    ids=["as designed", "quoted by hand"],
)
def test_a_variable_under_the_submitter_of_ray_2_52(cluster, entrypoint, printed):
    manifest = kn.JobSpec("quoting", COMMAND, cluster=cluster.name).to_manifest()
    old = {"name": "submitter", "image": "rayproject/ray:2.52.0"}
    manifest["spec"].update(
        submissionMode="K8sJobMode",
        submitterPodTemplate={"spec": {"containers": [old], "restartPolicy": "Never"}},
        entrypoint=entrypoint or manifest["spec"]["entrypoint"],
    )
    with kn.connect(sandbox=True) as k8s:
        job = k8s.launch(kn.JobSpec.from_manifest(manifest))
        try:
            job.wait(timeout=120, quiet=True)
            assert printed in job.logs().splitlines()
        finally:
            job.delete()
