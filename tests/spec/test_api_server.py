"""Our manifests, and the Pods made from them, before a real API server with KubeRay's real CRDs."""

import json

from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import Head, WorkerGroup
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.spill_volume import SpillVolume
from tests.hardware.shapes import CONFIRMED, slice_of
from tests.sandbox.operator.building import build_pod
from tests.support.shared import needs_public_files

pytestmark = needs_public_files

DRY_RUN = ("create", "--dry-run=server", "--validate=strict", "--output=json", "--filename=-")


def dry_run(kubectl, namespace, documents):
    """The objects as the API server would store them."""
    output = kubectl(*DRY_RUN, "-n", namespace, input="\n---\n".join(documents)).strip()
    objects = []
    while output:
        found, end = json.JSONDecoder().raw_decode(output)
        objects += found.get("items", [found])
        output = output[end:].lstrip()
    assert len(objects) == len(documents)
    return objects


def admitted_pods(kubectl, namespace, specs):
    clusters = dry_run(kubectl, namespace, [spec.to_yaml() for spec in specs])
    pods = []
    for cluster, spec in zip(clusters, specs, strict=True):
        pods.append(build_pod(cluster))
        pods += [build_pod(cluster, group.name, host=group.hosts - 1) for group in spec.workers]
    return dry_run(kubectl, namespace, [f"# JSON is YAML\n{json.dumps(pod)}" for pod in pods])


def test_every_confirmed_shape_is_admitted(kubectl, namespace):
    groups = {}
    for row in CONFIRMED:
        name = f"{row['machine_type']}-{row['topology']}"
        group = WorkerGroup(name, accelerator=slice_of(row), spill=SpillVolume("200Gi"))
        groups.setdefault(row["generation"], []).append(group)
    specs = [ClusterSpec(generation, workers=workers) for generation, workers in groups.items()]
    pods = admitted_pods(kubectl, namespace, specs)
    chips = [
        pod["spec"]["containers"][0]["resources"]["limits"].get("google.com/tpu") for pod in pods
    ]
    assert list(filter(None, chips)) == [row["chips_per_host"] for row in CONFIRMED]


def test_every_option_is_admitted(kubectl, namespace):
    workers = [
        WorkerGroup(
            "t" * 53,
            accelerator=Slice("v6e", "4x4"),
            replicas=2,
            multislice=True,
            spot=True,
            spill=SpillVolume("20 GB", kind="emptyDir"),
        ),
        WorkerGroup(
            "gpu",
            accelerator=GPU("nvidia-l4", 2),
            min_replicas=0,
            max_replicas=2,
            reservation="projects/p/reservations/r",
            spill=SpillVolume(claim="scratch"),
        ),
        WorkerGroup(
            "cpu",
            cpu=0.5,
            object_store="1Gi",
            mounts={"/My Data": Bucket("gs://bucket/x", read_only=True), "/ckpt": Claim("c")},
            env={"TOKEN": Secret("hf", "token"), "RATE": "1e-4", "ANSWER": "y", "STEPS": 3},
            labels={"team": "ml"},
            annotations={"note": "two\nlines"},
            node_selector={"pool": "a"},
            tolerations=[{"key": "team", "operator": "Exists"}],
            ray_start_params={"resources": {"custom": 1}},
            pod_template={"spec": {"containers": [{"name": "log", "image": "shipper"}]}},
        ),
    ]
    shared = {
        "workers": workers,
        "head": Head(spill=SpillVolume("50Gi")),
        "service_account": "default",
    }
    specs = [
        ClusterSpec("n" * 41, labels={"team": "ml"}, **shared),
        ClusterSpec("open", auth=None, **shared),
        ClusterSpec("older", ray_version="2.46.0", **shared),
        ClusterSpec("oldest", ray_version="2.9.3", **shared),
    ]
    assert len(admitted_pods(kubectl, namespace, specs)) == 16


def test_the_dry_run_refuses_a_misspelt_field(kubectl, namespace):
    spec = ClusterSpec("demo", head=Head(pod_template={"spec": {"nodeSelecter": {"a": "b"}}}))
    output = kubectl(*DRY_RUN, "-n", namespace, input=spec.to_yaml(), check=False)
    assert "unknown field" in output
