"""JobSpec and ServiceSpec, with no cluster."""

import datetime
import shlex
import shutil

import pytest
import yaml

import kuberay_nb as kn
from kuberay_nb._spec.files.documents import read_documents
from tests.support.shared import SAMPLES, needs_public_files

TPU = kn.WorkerGroup("tpu", accelerator=kn.Slice("v5p", "2x2x2"), env={"PYTHONPATH": "/lib"})
CLUSTER = kn.ClusterSpec("demo", workers=[TPU])
MARKER = "planted-marker-value"
FILES = {
    "train.py": "print('${HOME} é')\n",
    "pkg/__init__.py": "",
    "pkg/windows.txt": "a \r\n\tb\u00a0\r\n\r\n",
    "pkg_windows.txt": "\ufeff  indented\n---\nkind: x",
    "read me.md": "```yaml\nkind: RayJob\n```\n",
    "weights.bin": bytes(range(256)),
}


def job(**keywords):
    return kn.JobSpec("train", "python train.py", **{"cluster": CLUSTER, **keywords})


def service(**keywords):
    return kn.ServiceSpec("images", "app:app", **{"cluster": CLUSTER, **keywords})


def kinds_in(path):
    return [document.content["kind"] for document in read_documents(path)]


def test_a_job_removes_its_cluster_and_has_a_deadline_retries_and_a_queue():
    queue = kn.Scheduler("kueue", queue="research")
    spec = job(deadline=datetime.timedelta(hours=2), retries=3, scheduler=queue, labels={"a": "b"})
    manifest = spec.to_manifest()
    assert manifest["metadata"]["labels"] == {"a": "b", "kueue.x-k8s.io/queue-name": "research"}
    assert manifest["spec"] == {
        "entrypoint": "python train.py",
        "activeDeadlineSeconds": 7200,
        "backoffLimit": 3,
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": CLUSTER.to_manifest()["spec"],
    }
    assert (spec.deadline, spec.retries, spec.keep_cluster) == (7200, 3, False)
    assert spec.replace(cluster=CLUSTER, deadline="2h") == spec
    assert kn.check(spec) == kn.check(job(keep_cluster=True)) == []


def test_a_shell_command_reaches_ray_whole():
    command = "cd /tmp && echo 'a b' > ~/out"
    spec = job().replace(command=command)
    assert shlex.split(spec.to_manifest()["spec"]["entrypoint"]) == ["bash", "-c", command]
    assert spec.command == command


def test_a_job_on_a_running_cluster_has_none_of_its_own():
    spec = job(cluster="demo")
    assert spec.to_manifest()["spec"]["clusterSelector"] == {"ray.io/cluster": "demo"}
    assert (spec.cluster, spec.keep_cluster, kn.check(spec)) == (None, True, [])
    assert spec.replace(cluster=CLUSTER) == job()


@pytest.mark.parametrize("build", [job, service])
def test_files_are_mounted_in_every_ray_container_and_named_by_content(build):
    spec = build(files=FILES)
    (config_map,) = spec._configmaps()
    body = spec._body()
    for group, path in [(body["headGroupSpec"], ""), (body["workerGroupSpecs"][0], ":/lib")]:
        pod = group["template"]["spec"]
        assert pod["volumes"][-1]["configMap"]["name"] == config_map["metadata"]["name"]
        assert pod["containers"][0]["workingDir"] == "/mnt/ray-files"
        assert {"name": "PYTHONPATH", "value": f"/mnt/ray-files{path}"} in pod["containers"][0][
            "env"
        ]
    assert list(yaml.safe_load_all(spec.to_yaml())) == [spec.to_manifest(), config_map]
    assert spec.files == FILES
    assert spec.cluster == CLUSTER.replace(name=spec.name)
    assert spec.replace(cluster=spec.cluster) == spec == build(files=dict(reversed(FILES.items())))
    assert spec.replace(files={**FILES, "train.py": "pass"}) != spec
    assert spec.replace(files=None) == build()
    moved = spec.replace(name="other", namespace="team")._configmaps()[0]["metadata"]
    assert (moved["name"][:12], moved["namespace"]) == ("other-files-", "team")
    assert kn.check(spec) == []


def test_local_folders_keep_their_layout_without_hidden_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.py", "pkg/b.py", "pkg/.env", "pkg/__pycache__/b.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "pkg/sa.json").write_text('{"private_key": "k"}')
    with pytest.warns(UserWarning, match=r"'pkg/.env', 'pkg/sa.json'. To send one") as said:
        for given in (".", ["a.py", "pkg"], [tmp_path / "a.py", tmp_path / "pkg"]):
            assert job(files=given).files == {"a.py": "a.py", "pkg/b.py": "pkg/b.py"}
        assert len(job(files=["pkg", "pkg/.env", "pkg/sa.json"]).files) == 3
    assert len(said) == 1


@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_saving_replaces_the_old_files_and_loading_gives_them_back(tmp_path, suffix):
    path = tmp_path / f"both.{suffix}"
    job(files={"old.py": ""}).save(path)
    service(files={"app.py": "app = 1"}).save(path)
    kn.load(path, name="train").replace(files=FILES).save(path)
    assert kinds_in(path) == ["RayJob", "ConfigMap", "RayService", "ConfigMap"]
    assert kn.load(path, name="RayJob/train").files == FILES
    assert kn.load(path, name="images").files == {"app.py": "app = 1"}
    with pytest.raises(kn.InvalidSpec, match=r"'RayJob/train' .*'RayService/images' .*name="):
        kn.load(path)


def test_saving_does_not_undo_an_edit_of_the_code_in_the_file(tmp_path):
    path = tmp_path / "job.yaml"
    (spec := job(files={"a.py": "first"})).save(path)
    path.write_text(edited := path.read_text().replace("first", "second"))
    with pytest.raises(kn.Conflict, match="other content"):
        spec.replace(retries=1).save(path)
    assert path.read_text() == edited


@pytest.mark.parametrize(
    ("build", "keywords", "words"),
    [
        (job, {"runtime_env": {"working_dir": "."}}, "local path.*files="),
        (job, {"runtime_env": {"py_modules": ["gs://b/a.zip", "./pkg"]}}, "py_modules is a local"),
        (job, {"runtime_env": {"pip": "requirements.txt"}}, "pip is a local"),
        (service, {"runtime_env": {"pip": ["-r requirements.txt"]}}, "pip is a local"),
        (service, {"runtime_env": {"conda": "env.yml"}}, "conda is a local"),
        (job, {"files": {"a": "x" * 2**19, "b": b"x" * (2**19 + 1)}}, "over 1 MiB.*'b'"),
        (job, {"files": {"../a.py": ""}}, "relative path"),
        (job, {"files": {"a": "", "a/b": ""}}, "as a file and as a folder"),
        (job, {"files": ["absent.py"]}, "absent.py, which is not a file"),
        (job, {"files": "import ray\nray.init()"}, "contents by name"),
        (job, {"files": {"a": ""}, "cluster": "demo"}, "cluster.submit"),
        (job, {"retries": 1, "cluster": "demo"}, "cannot retry"),
        (job, {"deadline": "soon"}, "like '10m'"),
        (job, {"deadlin": 1}, "Did you mean 'deadline'"),
        (service, {"cluster": None}, "must be a ClusterSpec"),
        (service, {"route_prefix": "api/"}, "start with a slash"),
        (service, {"applications": []}, "either an import_path"),
        (service().replace, {"import_path": "app.py"}, "'app:app'"),
        (job().replace, {"name": "x" * 36}, "multi-host slice use at most 35"),
    ],
)
def test_bad_input_names_its_fix(build, keywords, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        build(**keywords)


def test_a_service_takes_serves_own_config():
    first = {"name": "a", "import_path": "a:app", "deployments": [{"name": "A", "num_replicas": 2}]}
    second = {"name": "b", "import_path": "b:app", "route_prefix": None}
    spec = kn.ServiceSpec("two", cluster=CLUSTER, applications=[first, second])
    assert (spec.applications, spec.route_prefix, kn.check(spec)) == ((first, second), "/", [])
    with pytest.raises(kn.InvalidSpec, match="2 applications"):
        spec.replace(route_prefix="/x")


@pytest.mark.parametrize("build", [job, service])
def test_a_repair_keeps_the_files_and_nothing_shows_a_runtime_envs_values(build):
    spec = build(files={"a.py": MARKER}, runtime_env={"env_vars": {"PLAIN": MARKER}})
    manifest = spec.to_manifest()
    # The runtime env goes last, beside the edit, so that it falls within the diff's context.
    inner = dict(sorted(manifest["spec"].items(), key=lambda item: MARKER in str(item)))
    manifest = {"kind": spec._KIND, "metadata": manifest["metadata"], "spec": inner}
    manifest["apiVersion"] = "ray.io/v2"
    repaired = kn.repair(spec._with_manifest(manifest))
    assert (repaired.spec, repaired.spec.files) == (spec, spec.files)
    assert "PLAIN" in repaired.diff
    assert MARKER not in repaired.diff + repr(spec)


@needs_public_files
def test_every_public_job_and_service_round_trips_unchanged(tmp_path):
    seen = 0
    for sample in sorted(SAMPLES.glob("*.yaml")):
        if not any(f"kind: {kind}" in sample.read_text() for kind in ("RayJob", "RayService")):
            continue
        for manifest in filter(None, yaml.safe_load_all(sample.read_text())):
            if manifest["kind"] not in ("RayJob", "RayService"):
                continue
            seen += 1
            copy = shutil.copyfile(sample, tmp_path / sample.name)
            spec = kn.load(copy, name=f"{manifest['kind']}/{manifest['metadata'].get('name', '')}")
            assert spec.to_manifest() == next(yaml.safe_load_all(spec.to_yaml())) == manifest
            assert spec.name in repr(spec)
            assert not spec.cluster or spec.replace(cluster=spec.cluster) == spec
            spec.save(copy)
            assert copy.read_bytes() == sample.read_bytes(), sample.name
    assert seen > 20
