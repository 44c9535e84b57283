"""One cluster with real Ray for every test in this folder. Leave it ready, with no job running."""

import os

import pytest

import kuberay_nb as kn

PLANTED = "planted-in-a-pod-7c41"
# `make test-old-ray` sets this, and gives the sandbox a Python with that Ray.
RAY_VERSION = os.environ.get("KUBERAY_NB_RAY_VERSION")


@pytest.fixture(scope="package")
def cluster(sandbox):
    """A head, and the group `tpu`: one v5p slice of two hosts, with token auth on."""
    tpu = kn.WorkerGroup(
        "tpu",
        accelerator=kn.Slice("v5p", "2x2x2"),
        object_store="100Mi",
        spill=kn.SpillVolume("8Gi"),
        env={"HF_TOKEN": PLANTED},
    )
    with kn.connect(sandbox=True) as k8s:
        cluster = k8s.launch(kn.ClusterSpec("running", workers=[tpu], ray_version=RAY_VERSION))
        try:
            cluster.wait(timeout=300)
            yield cluster
        finally:
            cluster.delete()
