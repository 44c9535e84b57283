import datetime
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kuberay_nb as kn
from kuberay_nb._spec import images
from kuberay_nb._spec.files.documents import read_documents
from kuberay_nb._spec.files.load import load_text
from kuberay_nb._spec.python_source import to_python
from tests.spec.files.examples import texts, trees
from tests.support.seeding import seeded
from tests.support.shared import SAMPLES, needs_public_files

COMMON = {
    "cpu": st.sampled_from([0.5, 4, "1500m"]),
    "memory": st.sampled_from(["16Gi", "20 GB"]),
    "object_store": st.just("1Gi"),
    "image": st.just("mine:1"),
    "spill": st.sampled_from(
        [kn.SpillVolume("9Gi"), kn.SpillVolume("9Gi", kind="emptyDir"), kn.SpillVolume(claim="s")]
    ),
    "mounts": st.just({"/a": kn.Bucket("gs://b/it's", read_only=True), "/c": kn.Claim("c")}),
    "env": st.dictionaries(st.sampled_from("AB"), texts | st.just(kn.Secret("s", "k"))),
    "annotations": st.fixed_dictionaries({"note": texts}),
    "spot": st.booleans(),
    "service_account": st.just("own"),
    "tolerations": st.just([{"key": "a"}]),
    "ray_start_params": st.just({"resources": {"a": 1}}),
    "pod_template": st.just({"spec": {"containers": [{"name": "side", "image": "a"}]}}),
}
WORKER = {
    "accelerator": st.sampled_from([kn.Slice("v6e", "4x4"), kn.GPU("nvidia-l4", 2), kn.GPU(None)]),
    "replicas": st.integers(0, 3),
    "max_replicas": st.integers(3, 4),
}
CLUSTER = {
    "auth": st.none(),
    "autoscaling": st.booleans(),
    "namespace": st.just("team"),
    "ray_version": st.just("2.51.1"),
    "service_account": st.just("shared"),
}


def keywords(optional):
    return st.fixed_dictionaries({}, optional=optional)


def rebuilt(spec):
    return run(spec.to_python())


def run(code):
    """The code runs where the kernel's own Ray and Python must not matter."""
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(images, "kernel_ray_version", lambda: "2.9.0")
        patch.setattr(images, "default_image", lambda version: "another:kernel")
        exec(code, names)
    return names["spec"]


def test_the_code_is_what_a_person_would_write():
    code = """\
import kuberay_nb as kn

spec = kn.ClusterSpec(
    "demo",
    ray_version="2.52.0",
    image="rayproject/ray:2.52.0-py312",
    workers=[
        kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), replicas=2),
        kn.WorkerGroup("cpu", min_replicas=0, max_replicas=4, cpu=8),
    ],
)
"""
    names = {}
    exec(code, names)
    assert names["spec"].to_python() == code


@pytest.mark.slow
@seeded()
@given(keywords(CLUSTER), keywords(COMMON), keywords(COMMON | WORKER), keywords(COMMON | WORKER))
def test_built_and_edited_specs_survive_python_and_yaml(cluster, head, worker, edit):
    groups = {"head": kn.Head(**head), "workers": [kn.WorkerGroup("g", **worker)]}
    spec = kn.ClusterSpec("demo", **groups, **cluster)
    assert "from_manifest" not in spec.to_python()
    edited = spec.replace_group("g", **edit)
    assert rebuilt(edited) == load_text(edited.to_yaml()) == edited


@seeded()
@given(trees | st.sampled_from([datetime.date(2024, 1, 1), float("inf"), {1: b"a"}]))
def test_any_manifest_survives_python(value):
    manifest = kn.ClusterSpec("demo").to_manifest()
    manifest["spec"]["headGroupSpec"]["template"]["spec"]["volumes"] = value
    spec = kn.ClusterSpec.from_manifest(manifest)
    assert rebuilt(spec) == spec


@needs_public_files
def test_public_samples_survive_python():
    documents = [doc for file in SAMPLES.glob("*.yaml") for doc in read_documents(file)]
    clusters = [doc.content for doc in documents if doc.content["kind"] == "RayCluster"]
    assert len(clusters) > 25
    for spec in map(kn.ClusterSpec.from_manifest, clusters):
        assert rebuilt(spec) == spec


def test_a_job_and_a_service_are_written_as_a_person_would(tmp_path):
    (tmp_path / "app.py").write_text("app = 1")
    files = [str(tmp_path / "app.py")]
    cluster = kn.ClusterSpec("a", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e 4x4"))])
    common = {"cluster": cluster, "runtime_env": {"pip": ["jax"]}, "namespace": "team"}
    for spec in (
        kn.JobSpec("a", "python app.py 'it'", on="tpu", deadline="2h", retries=1, **common),
        kn.JobSpec("a", "nproc", scheduler=kn.Scheduler("kueue", queue="ours"), **common),
        kn.ServiceSpec("a", "app:app", route_prefix="/api", **common),
    ):
        whole = spec.replace(files=files)
        for code in (to_python(spec, files=files), to_python(whole)):
            assert "from_manifest" not in code
            assert "kn.load" not in code
            assert run(code).to_yaml() == whole.to_yaml()


def test_a_job_that_no_constructor_gives_keeps_its_files(tmp_path):
    (tmp_path / "a.py").write_text("print('$HOME')")
    files = [str(tmp_path / "a.py")]
    manifest = kn.JobSpec("a", "python a.py", cluster=kn.ClusterSpec("a")).to_manifest()
    manifest["spec"]["ttlSecondsAfterFinished"] = 5
    spec = kn.JobSpec.from_manifest(manifest)
    whole = spec.replace(files=files)
    for code in (to_python(spec, files=files), to_python(whole)):
        assert (run(code), run(code).files) == (whole, whole.files)


@needs_public_files
@pytest.mark.filterwarnings("ignore")
def test_public_jobs_and_services_survive_python():
    texts = [file.read_text() for file in SAMPLES.glob("*.yaml")]
    specs = [load_text(it) for it in texts if re.search("^kind: Ray(Job|Service)", it, re.M)]
    assert len(specs) > 20
    for spec in specs:
        assert run(to_python(spec)) == spec
