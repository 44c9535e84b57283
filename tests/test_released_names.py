"""What running clusters and installed plugins already carry, and later releases must still read."""

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.launch import prepare
from kuberay_nb._core import labels
from kuberay_nb._hardware.registry import ENTRY_POINT_GROUP
from kuberay_nb._ray.on_slice import COMMAND, GROUP, HOSTS

TPUS = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), spill=kn.SpillVolume("500Gi"))
CLUSTER = kn.ClusterSpec(
    "train", ray_version="2.55.0", image="rayproject/ray:2.55.0-py311", workers=[TPUS]
)
BY_HAND = {
    "apiVersion": "ray.io/v1",
    "kind": "RayCluster",
    "metadata": {"name": "a", "labels": {"team": "é"}},
    "spec": {"rayVersion": "2.9.0"},
}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (BY_HAND, "fe2fc812be96325eee07ab6f9a787876"),
        (CLUSTER.to_manifest(), "feaaf9dcdd588d93f4280fb7c9185c73"),
        (
            kn.JobSpec("nightly", "python train.py", cluster=CLUSTER).to_manifest(),
            "6b73d1e2ee9fa2487107b0c8eb966b57",
        ),
    ],
)
def test_a_design_keeps_its_hash(manifest, expected):
    """With another hash, running a launch cell again would raise Conflict."""
    annotations = prepare(manifest, namespace="ml")["metadata"]["annotations"]
    assert annotations == {"kuberay-nb/spec-hash": expected}


def test_annotations_job_metadata_and_the_entry_point_keep_their_names():
    annotations = labels.OWNER, labels.IGNORE, labels.LOG_TAIL, labels.SIMULATED, labels.NOTE
    assert [*annotations, COMMAND, GROUP, HOSTS] == [
        f"kuberay-nb/{name}"
        for name in (
            "owner",
            "ignore",
            "log-tail",
            "simulated",
            "note",
            "command",
            "group",
            "hosts",
        )
    ]
    assert ENTRY_POINT_GROUP == "kuberay_nb.accelerators"
