"""What works gets no error: our own designs, KubeRay's samples, and every field of its CRDs."""

import itertools

import pytest
import yaml

import kuberay_nb as kn
from kuberay_nb._doctor.resource import CLUSTER_PATHS
from kuberay_nb._doctor.schema import schema_of
from kuberay_nb._hardware.slices import legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._spec.files.documents import read_documents
from tests.support.shared import CRDS, SAMPLES, needs_public_files

V6E = kn.Slice("v6e", "4x4")
SPILLS = [
    None,
    kn.SpillVolume("200Gi"),
    kn.SpillVolume("20Gi", kind="emptyDir"),
    kn.SpillVolume(claim="scratch"),
]
GROUPS = [
    {},
    {"accelerator": kn.GPU("nvidia-l4", 2)},
    {"accelerator": kn.GPU(None)},
    {"accelerator": V6E, "replicas": 2, "multislice": True},
    {"accelerator": V6E, "spot": True},
    {"mounts": {"/data": kn.Bucket("bucket"), "/ckpt": kn.Claim("c")}},
    {"min_replicas": 0, "max_replicas": 4},
    {"replicas": 0},
    {"object_store": "2Gi", "env": {"HF_TOKEN": kn.Secret("hf", "token")}},
    {"ray_start_params": {"resources": {"a": 1}}},
]
# Each is a value that its tutorial has envsubst fill. Unfilled, it names no account, image or
# bucket, so no Pod starts.
TRUE_ERRORS = {
    ("ray-service.vllm-tpu-v6e-singlehost.yaml", "unfilled-placeholder", field)
    for field in ("serviceAccountName", "image", "bucketName")
}


@pytest.mark.parametrize("generation", GENERATIONS)
def test_every_confirmed_slice_is_clean(generation):
    for tpu in legal_slices(generation):
        group = kn.WorkerGroup("tpu", accelerator=tpu, spill=kn.SpillVolume("200Gi"))
        assert kn.check(kn.ClusterSpec("demo", workers=[group])) == []


@pytest.mark.parametrize("version", ["2.9.3", "2.46.0", "2.55.0", "2.61.0"])
def test_our_designs_are_clean(version):
    for options, spill in itertools.product(GROUPS, SPILLS):
        head = kn.Head(spill=spill if "max_replicas" in options else None)
        workers = [kn.WorkerGroup("w", spill=spill, **options)]
        spec = kn.ClusterSpec("demo", head=head, workers=workers, ray_version=version)
        assert kn.check(spec) == kn.check(spec.replace(auth=None)) == []


@needs_public_files
def test_the_only_errors_in_kuberays_samples_are_true():
    errors = {
        (path.name, finding.code, finding.field.rpartition(".")[2])
        for path in SAMPLES.rglob("*.yaml")
        if any(document.content.get("kind") in CLUSTER_PATHS for document in read_documents(path))
        for finding in kn.check(path)
        if finding.severity == "error"
    }
    assert errors == TRUE_ERRORS


def disagreements(ours, real, path):
    if ours.get("type") != real.get("type"):
        yield f"{path} has another type"
    if "enum" in ours and not set(real.get("enum", ())) <= set(ours["enum"]):
        yield f"{path} has more choices"
    for name in set(ours.get("required", ())) - set(real.get("required", ())):
        yield f"{path}.{name} is optional"
    for name, inner in real.get("properties", {}).items() if "properties" in ours else ():
        if name in ours["properties"]:
            yield from disagreements(ours["properties"][name], inner, f"{path}.{name}")
        else:
            yield f"{path}.{name} is unknown"
    for key in ("items", "additionalProperties"):
        if key in ours:
            yield from disagreements(ours[key], real[key], f"{path}[]")


@needs_public_files
@pytest.mark.parametrize("kind", CLUSTER_PATHS)
def test_we_take_all_that_the_real_crd_takes(kind):
    text = (CRDS / f"ray.io_{kind.lower()}s.yaml").read_text()
    crd = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    version = next(version for version in crd["spec"]["versions"] if version["name"] == "v1")
    real = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    found = set(disagreements(schema_of(kind)["properties"]["spec"], real, "spec"))
    # The CRD lets it be left out, but the operator then finds no head container.
    assert found - {"spec.rayClusterConfig is optional"} == set()
