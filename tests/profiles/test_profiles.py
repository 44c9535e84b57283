import pytest

import kuberay_nb as kn


def holding(*names, cpu):
    return "version: 1\nprofiles:\n" + "".join(f"  {n}: {{group: {{cpu: {cpu}}}}}\n" for n in names)


@pytest.fixture(autouse=True)
def notebooks(tmp_path, monkeypatch):
    folder = tmp_path / "repo" / "notebooks"
    folder.mkdir(parents=True)
    (folder.parent / ".git").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return folder


GROUPS = [
    kn.WorkerGroup(
        "training",
        accelerator=kn.Slice("v6e", "4x4"),
        replicas=2,
        multislice=True,
        object_store="60Gi",
        spill=kn.SpillVolume("200Gi"),
        reservation="projects/shared/reservations/tpus",
        mounts={
            "/data": kn.Bucket("corpus", folder="train"),
            "/eval": kn.Bucket("corpus", folder="eval", read_only=True),
            "/ckpt": kn.Claim("checkpoints"),
        },
        env={"HF_TOKEN": kn.Secret("hf", "token"), "JAX_VERSION": "0.10"},
    ),
    kn.WorkerGroup(
        "two-hosts",
        accelerator=kn.Slice("v5e", "2x4", machine_type="ct5lp-hightpu-4t"),
        spill=kn.SpillVolume(claim="scratch"),
    ),
    kn.WorkerGroup(
        "serving",
        accelerator=kn.GPU("nvidia-l4", 2),
        min_replicas=0,
        max_replicas=4,
        cpu=6,
        memory="24Gi",
        image="example.com/serve:2.61.0",
        spill=kn.SpillVolume("50Gi", kind="emptyDir"),
        spot=True,
        service_account="server",
        node_selector={"team": "ml"},
        tolerations=[{"key": "team", "operator": "Exists"}],
        labels={"tier": "web"},
        annotations={"owner": "ml"},
        ray_start_params={"num-cpus": 4},
        pod_template={"spec": {"priorityClassName": "high"}},
    ),
    kn.WorkerGroup(
        "any-gpu",
        accelerator=kn.GPU(None),
        spill=kn.SpillVolume("1Ti", storage_class="premium-rwo"),
    ),
]


def test_format_1_still_reads(format_1):
    found = kn.profiles(path=format_1)
    assert [found[group.name].group() for group in GROUPS] == GROUPS
    assert found["training"].description == "Two joined slices"
    assert found["roomy"].request == kn.Request(
        chips=16, hbm="32Gi", cpu=8, memory="32Gi", require=["tpu"], forbid=["spot"]
    )
    assert (found["by-hand"].group("w").name, found["by-hand"].group().replicas) == ("w", 3)
    with pytest.raises(kn.InvalidSpec, match="No accelerator plugin recognizes"):
        found["npu"].group()


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.name)
@pytest.mark.parametrize("settings", [{}, {"auth": None, "service_account": "ray"}], ids=str)
def test_a_group_leaves_its_cluster_behind(group, settings):
    old = kn.ClusterSpec("old", workers=[group], ray_version="2.61.0", **settings)
    file = kn.Profile("mine", old.workers[0]).save()
    assert "    group:\n" in file.read_text()
    assert kn.profiles()["mine"].group(group.name) == group


def test_a_group_that_keywords_cannot_give_is_kept_as_its_manifest():
    manifest = kn.ClusterSpec("a", workers=[kn.WorkerGroup("w")]).to_manifest()
    manifest["spec"]["workerGroupSpecs"][0]["priority"] = 30
    spec = kn.ClusterSpec.from_manifest(manifest)
    assert "    manifest:\n" in kn.Profile("odd", spec.workers[0]).save().read_text()
    assert kn.ClusterSpec("a", workers=[kn.profiles()["odd"].group("w")]) == spec


def test_the_nearest_wins_and_the_search_ends_at_the_repository(write, tmp_path):
    write(holding("outside", cpu=9), "kuberay-nb.yaml")
    write(holding("a", cpu=1), "repo/notebooks/kuberay-nb.yaml")
    write(holding("a", "b", cpu=2), "repo/kuberay-nb.yml")
    team = write(holding("a", "b", "tpu-small", cpu=3), "config/kuberay-nb/team.yaml")
    found = kn.profiles()
    assert [found[name].group().cpu for name in ("a", "b", "tpu-small")] == [1, 2, 3]
    assert (found["tpu-small"].source, found["cpu-small"].source) == (str(team), "built in")
    assert "outside" not in found
    (tmp_path / "repo" / ".git").rmdir()
    assert kn.profiles()["b"].group().cpu == 3


def test_it_saves_to_the_file_that_the_project_has(write):
    file = write(holding("a", cpu=1), "repo/kuberay-nb.yaml")
    assert kn.Profile("b", kn.Request(chips=4)).save() == file
    assert list(kn.profiles())[:2] == ["a", "b"]


def test_a_broken_file_is_named_and_not_skipped(write):
    file = write(holding("tpu-small", cpu="many"), "config/kuberay-nb/team.yaml")
    with pytest.raises(kn.InvalidSpec, match=rf"{file}, line 3, profiles.tpu-small.group.cpu: "):
        kn.profiles()


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(kn.NotFound, match=r"^There is no .* Did you mean 'shuffle-heavy'\?$"):
        kn.profiles()["shufle-heavy"]
    assert kn.profiles().get("nothing") is None


def test_the_built_in_profiles_pass_the_checks(format_1):
    groups = [profile.group(inventory=format_1) for profile in kn.profiles().values()]
    findings = kn.check(kn.ClusterSpec("demo", workers=groups))
    assert [finding for finding in findings if finding.severity != "note"] == []


def test_a_request_takes_its_hardware_from_the_nodes(format_1):
    profile = kn.profiles()["tpu-training"]
    assert profile.group(inventory=format_1).accelerator == kn.Slice("v6e", "4x4")
    with pytest.raises(kn.NotFound, match="small: spot, which is forbidden"):
        profile.group(inventory=kn.Inventory({"small": {"tpu": "v6e 4x4", "spot": True}}))
    with pytest.raises(kn.InvalidSpec, match="pass k8s= or inventory="):
        profile.group()


@pytest.mark.parametrize(
    "keywords",
    [
        {"env": {"HF_TOKEN": "hunter2"}},
        {"env": {"DATABASE": "postgres://me:hunter2@db/x"}},
        {"ray_start_params": {"redis-password": "hunter2"}},
        {"pod_template": {"spec": {"containers": [{"args": ["--api-key", "hunter2"]}]}}},
    ],
)
def test_a_credential_is_never_written(keywords, notebooks):
    profile = kn.Profile("leaky", kn.WorkerGroup("w", **keywords))
    for share in (profile.save, profile.to_yaml):
        with pytest.raises(kn.InvalidSpec, match=r"kn\.Secret") as caught:
            share()
        assert "hunter2" not in str(caught.value)
    assert list(notebooks.iterdir()) == []


def test_a_setting_with_a_secret_sounding_name_is_written():
    group = kn.WorkerGroup("w", env={"MAX_TOKEN_LENGTH": 512, "USE_AUTH_TOKEN": "true"})
    kn.Profile("w", group).save()
    assert kn.profiles()["w"].group() == group
