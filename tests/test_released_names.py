"""What running clusters and installed plugins already carry, and later releases must still read."""

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.launch import prepare
from kuberay_nb._core import labels
from kuberay_nb._hardware.registry import ENTRY_POINT_GROUP
from kuberay_nb._ray.jobs import COMMAND, GROUP, HOSTS

TPUS = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), spill=kn.SpillVolume("500Gi"))
CLUSTER = kn.ClusterSpec(
    "train", ray_version="2.55.0", image="rayproject/ray:2.55.0-py311", workers=[TPUS]
)
IDLE = CLUSTER.replace(ray_version="2.52.0").replace_group("tpu", idle_timeout=600)
OPEN = CLUSTER.replace(ray_version="2.61.0", auth=None, service_account="trainer").replace_group(
    "tpu", max_replicas=2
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
        # These have since gained settings for the autoscaler or the submitter.
        (IDLE.to_manifest(), "6b36d60e203529ecfe513f71e4b9934b"),
        (OPEN.to_manifest(), "46b1ed58177dccfb7ff270218b83f688"),
        (
            kn.JobSpec("nightly", "python train.py", cluster=OPEN).to_manifest(),
            "dbd01715417b0406955a770a7ffc46fd",
        ),
        (
            kn.ServiceSpec("web", "app:main", cluster=OPEN).to_manifest(),
            "5ebebde722ab1fdc87955cf1fc7cc439",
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
