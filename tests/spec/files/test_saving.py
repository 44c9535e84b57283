import difflib
import json
import os

import pytest
from hypothesis import given

import kuberay_nb as kn
from kuberay_nb._spec.files.documents import read_documents
from kuberay_nb._spec.files.load import load_text
from tests.spec.files.examples import CLUSTER, CONFIG_MAP, trees
from tests.support.seeding import seeded
from tests.support.shared import SAMPLES, needs_public_files


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(CLUSTER)
    return path


def changed_lines(before, after):
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=0)
    return [line for line in list(lines)[2:] if line[0] in "+-"]


def names(path):
    return [document.content["metadata"]["name"] for document in read_documents(path)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("cp1252", "")]
    + [(f"utf-{n}", m) for n in ("8", "16-le", "16-be", "32-le", "32-be") for m in ("", "\ufeff")],
)
def test_only_the_edited_bytes_change(file, encoding, mark, newline):
    def saved(cluster):
        return f"{mark}{CONFIG_MAP}---\n{cluster}---\n{CONFIG_MAP}".replace("\n", newline).encode(
            encoding
        )

    file.write_bytes(saved(CLUSTER))
    kn.load(file).replace_group("cpu", replicas=3).replace(name="new", namespace="a").save(file)
    expected = CLUSTER.replace("replicas: 2", "replicas: 3").replace("demo", "new")
    assert file.read_bytes() == saved(expected.replace("short\n", "short\n  namespace: a\n"))


@pytest.mark.parametrize("value", ["é", "Ã©", "日本語", "\ue780\U0001a591" * 99])
@pytest.mark.parametrize("before", [b"", b"# \xe9\n"], ids=["ascii", "cp1252"])
def test_text_that_the_files_encoding_may_lack_is_saved_whole(file, before, value):
    file.write_bytes(before + CLUSTER.encode())
    kn.load(file).replace_group("cpu", env={"A": value}).save(file)
    assert kn.load(file).group("cpu").env == {"A": value}


def test_an_object_that_cannot_be_edited_in_place_is_written_anew_beside_the_others(file):
    odd = CLUSTER.replace("kind: RayCluster", "? kind\n: RayCluster")
    file.write_text(f"{CONFIG_MAP}---\n{odd}---\n{CONFIG_MAP}")
    (spec := kn.load(file).replace(name="new")).save(file)
    assert kn.load(file) == spec
    assert file.read_text().count(CONFIG_MAP) == 2


def test_groups_come_and_go_and_comments_stay(file):
    spec = kn.load(file)
    spec.replace(workers=[kn.WorkerGroup("a"), *spec.workers, kn.WorkerGroup("z")]).save(file)
    assert [group.name for group in kn.load(file).workers] == ["a", "cpu", "z"]
    assert {line[0] for line in changed_lines(CLUSTER, file.read_text())} == {"+"}
    spec.save(file)
    assert file.read_text() == CLUSTER


def test_an_edit_under_an_anchor_leaves_its_aliases_as_they_were(file):
    anchored = CLUSTER.replace("- groupName: cpu", "- &cpu\n      groupName: cpu")
    file.write_text(anchored + "    - <<: *cpu  # a twin\n      groupName: twin\n")
    spec = kn.load(file).replace_group("cpu", replicas=5, memory="1Gi")
    spec.save(file)
    assert kn.load(file) == spec
    assert "<<: *cpu  # a twin" in file.read_text()


@pytest.mark.parametrize("indent", [None, 4, "\t"])
def test_a_json_list_keeps_its_other_items_and_layout(tmp_path, indent):
    def listing(spec):
        items = [{"kind": "Pod", "a": 1.0}, spec.to_manifest()]
        return json.dumps({"kind": "List", "items": items}, indent=indent)

    file, spec = tmp_path / "all.json", load_text(CLUSTER)
    file.write_text(listing(spec))
    edited = spec.replace_group("cpu", replicas=4, memory="1Gi")
    edited.save(file)
    assert file.read_text() == listing(edited)


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_another_cluster_is_replaced_or_joined_only_on_request(tmp_path, suffix):
    file = tmp_path / f"new{suffix}"
    kn.ClusterSpec("a").save(file)
    assert file.read_text().startswith("{" if suffix == ".json" else "apiVersion")
    with pytest.raises(kn.Conflict, match=r"replace='a'.*add=True"):
        kn.ClusterSpec("b").save(file)
    kn.ClusterSpec("b").save(file, add=True)
    kn.ClusterSpec("c").save(file, replace="a")
    assert names(file) == ["c", "b"]
    with pytest.raises(kn.Conflict, match="Give each its own name"):
        kn.load(file, name="c").replace(name="b").save(file)
    kn.load(file, name="c").replace(name="copy").save(file, add=True)
    assert names(file) == ["c", "b", "copy"]


def test_a_renamed_spec_does_not_replace_its_old_namesake_in_another_file(file, tmp_path):
    other = tmp_path / "other.yaml"
    other.write_text(CLUSTER)
    with pytest.raises(kn.Conflict):
        kn.load(file).replace(name="new").save(other)


def test_a_cluster_joins_a_file_of_other_kinds(file):
    file.write_text(CONFIG_MAP.rstrip())
    kn.ClusterSpec("a").save(file)
    assert file.read_text() == f"{CONFIG_MAP}---\n{kn.ClusterSpec('a').to_yaml()}"


def test_placeholders_stay_in_their_file_and_are_filled_in_a_new_one(file, tmp_path):
    template = CLUSTER.replace("demo", "${NAME}").replace("replicas: 2", "replicas: $N")
    file.write_text(template)
    spec = kn.load(file, values={"NAME": "mine", "N": 2}).replace_group("cpu", max_replicas=5)
    spec.save(file)
    assert file.read_text() == template.replace("maxReplicas: 9", "maxReplicas: 5")
    spec.save(tmp_path / "filled.yaml")
    assert kn.load(tmp_path / "filled.yaml") == spec


@pytest.mark.parametrize("contents", [b"a: [1", b"my notes", b"\x89PNG\0", b"channels: [a]"])
def test_a_file_that_is_no_manifest_is_not_overwritten(file, contents):
    file.write_bytes(contents)
    with pytest.raises(kn.Error, match="Nothing was saved"):
        kn.ClusterSpec("demo").save(file)
    assert file.read_bytes() == contents


def test_links_and_modes_stay(file, tmp_path):
    link = tmp_path / "link.yaml"
    link.symlink_to(file)
    file.chmod(0o640)
    kn.load(link).replace(name="new").save(link)
    assert (link.is_symlink(), file.stat().st_mode & 0o777, names(file)) == (True, 0o640, ["new"])
    file.chmod(0o444)
    with pytest.raises(kn.InvalidSpec, match="read-only"):
        kn.load(file).replace(name="newer").save(file)


def test_a_failed_write_leaves_the_old_file_and_no_litter(file, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(kn.InvalidSpec, match="No space left"):
        kn.load(file).replace(name="new").save(file)
    assert (file.read_text(), list(file.parent.iterdir())) == (CLUSTER, [file])


def test_a_label_beside_a_very_long_key_keeps_the_comments(file):
    long_key = "a" * 130 + ".example.com/team"
    for labels in ({long_key: "a"}, {long_key: "b", "more": "c"}):
        spec = kn.load(file).replace(labels=labels)
        spec.save(file)
        assert kn.load(file) == spec
    assert "# enough" in file.read_text()


@seeded()
@given(first=trees, second=trees)
def test_any_value_survives_yaml_json_and_saving_over_another(tmp_path_factory, first, second):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "a.yaml").write_text(CLUSTER)
    for value in (first, second):
        spec = kn.ClusterSpec.from_manifest({"x": value, **load_text(CLUSTER).to_manifest()})
        assert load_text(spec.to_yaml()) == spec
        for path in (folder / "a.yaml", folder / "a.json"):
            spec.save(path)
            assert kn.load(path) == spec
    assert "# enough" in (folder / "a.yaml").read_text()


@needs_public_files
def test_one_edit_of_a_public_sample_changes_one_line(file):
    for sample in SAMPLES.glob("*ray-cluster*.yaml"):
        before = sample.read_text()
        clusters = [doc for doc in read_documents(sample) if doc.content["kind"] == "RayCluster"]
        for name in (doc.content["metadata"]["name"] for doc in clusters):
            file.write_text(before)
            spec = kn.load(file, name=name).replace(name="renamed")
            spec.save(file)
            removed, added = changed_lines(before, file.read_text())
            assert added[1:] == removed[1:].replace(name, "renamed", 1)
            spec = spec.replace_group("head", memory="77Gi", spill=kn.SpillVolume("9Gi"))
            spec.save(file)
            assert kn.load(file, name="renamed") == spec
            assert file.read_text().count("#") == before.count("#"), sample.name


def test_an_edit_made_in_the_file_since_loading_is_not_undone(file):
    spec = kn.load(file).replace(namespace="a")
    file.write_text(edited := CLUSTER.replace("replicas: 2", "replicas: 7"))
    with pytest.raises(kn.Conflict, match=r"has changed since.*replace='demo'"):
        spec.save(file)
    assert file.read_text() == edited
    spec.save(file, replace="demo")
    assert kn.load(file) == spec


def test_comments_and_other_objects_may_change_between_loading_and_saving(file):
    spec = kn.load(file)
    file.write_text(f"# New\n{CONFIG_MAP}---\n{CLUSTER}")
    for replicas in (3, 4):
        spec.replace_group("cpu", replicas=replicas).save(file)
    assert kn.load(file).workers[0].replicas == 4


def test_an_edit_made_since_saving_is_not_undone(file, tmp_path):
    spec = kn.load(file).replace(name="new")
    for path in (file, tmp_path / "copy.yaml"):
        spec.save(path)
        kn.load(path).replace_group("cpu", replicas=7).save(path)
        with pytest.raises(kn.Conflict, match="has changed since"):
            spec.save(path)


def test_a_revert_is_an_edit_too(file):
    spec = kn.load(file).replace_group("cpu", replicas=7)
    spec.save(file)
    file.write_text(CLUSTER)
    with pytest.raises(kn.Conflict, match="has changed since"):
        spec.save(file)


def test_comments_stay_when_an_anchor_in_use_is_removed(file):
    anchored = CLUSTER.replace("- groupName: cpu", "- &cpu\n      groupName: cpu")
    file.write_text(anchored + "    - <<: *cpu  # a twin\n      groupName: twin\n")
    spec = kn.load(file)
    spec = spec.replace(workers=spec.workers[1:])
    spec.save(file)
    assert kn.load(file) == spec
    assert "# a twin" in file.read_text() and "short\n" in file.read_text()


def test_a_credential_that_filled_a_placeholder_reaches_no_file(tmp_path):
    file, values = tmp_path / "template.yaml", {"HF_TOKEN": "hunter2", "WHO": "me"}
    env = {"A": "$HF_TOKEN", "B": "https://$WHO:${HF_TOKEN}@host"}
    kn.ClusterSpec("a", workers=[kn.WorkerGroup("w", env=env)]).save(file)
    spec, copy = kn.load(file, values=values), tmp_path / "copy.yaml"
    with pytest.warns(UserWarning, match="saved unfilled"):
        spec.save(copy)
    assert kn.load(copy).group("w").env == {"A": "$HF_TOKEN", "B": "https://me:${HF_TOKEN}@host"}
    assert kn.load(copy, values={"HF_TOKEN": "hunter2"}) == spec


def test_a_copied_group_keeps_the_placeholders_of_its_original(tmp_path):
    file, values = tmp_path / "template.yaml", {"TOKEN": "hunter2"}
    kn.ClusterSpec("a", workers=[kn.WorkerGroup("w", env={"KEY": "$TOKEN"})]).save(file)
    spec = kn.load(file, values=values)
    spec = spec.replace(workers=[*spec.workers, spec.workers[0].replace(name="copy")])
    spec.save(file)
    assert "hunter2" not in file.read_text()
    assert kn.load(file, values=values) == spec


UNFILLED = pytest.mark.filterwarnings("ignore:Placeholders that stand for credentials")


def job_with(placeholder, file):
    env, cluster = {"env_vars": {"DB_PASSWORD": placeholder}}, kn.ClusterSpec("a")
    command = f"python a.py --password={placeholder}"
    kn.JobSpec("a", command, cluster=cluster, runtime_env=env).save(file)


@UNFILLED
@pytest.mark.parametrize("name", ["DB_PASSWORD", "PW"])
@pytest.mark.parametrize("secret", ["s3same", "not-a-real-credential"])
def test_a_credential_stays_out_of_a_text_that_was_edited(tmp_path, name, secret):
    job_with(f"${{{name}}}", file := tmp_path / "job.yaml")
    job = kn.load(file, values={name: secret})
    job = job.replace(command=f"{job.command} -v", runtime_env={**job.runtime_env, "pip": ["jax"]})
    for path in (tmp_path / "new.yaml", file):
        job.save(path)
        again = kn.load(path, values={name: secret})
        assert secret not in path.read_text()
        assert (again.command, again.runtime_env) == (job.command, job.runtime_env)


@UNFILLED
def test_a_credential_stays_out_when_its_cluster_moves_to_or_from_a_job_or_service(tmp_path):
    file, values = tmp_path / "template.yaml", {"PW": "hunter2"}
    kn.ClusterSpec("a", workers=[kn.WorkerGroup("w", env={"DB_PASSWORD": "$PW"})]).save(file)
    cluster = kn.load(file, values=values)
    job = kn.JobSpec("b", "true", cluster=cluster).replace(retries=1)
    job.save(tmp_path / "job.yaml")
    inner = kn.load(tmp_path / "job.yaml", values=values).cluster
    for at, spec in enumerate([job, kn.ServiceSpec("c", "app:app", cluster=cluster), inner]):
        spec.save(path := tmp_path / f"{at}.yaml")
        assert "hunter2" not in path.read_text()
        assert kn.load(path, values=values) == spec


def test_a_credential_that_an_edit_has_quoted_is_not_saved(tmp_path):
    job_with("${PW}", file := tmp_path / "job.yaml")
    before, job = file.read_text(), kn.load(file, values={"PW": "pa$$word"})
    with pytest.raises(kn.InvalidSpec, match=r"credential that filled \$PW"):
        job.replace(runtime_env={**job.runtime_env, "pip": ["jax"]}).save(file)
    assert file.read_text() == before


@UNFILLED
@pytest.mark.parametrize("secret", ["", "db", "postgres"])
def test_a_password_that_is_a_common_word_changes_no_other_field(tmp_path, secret):
    env = {"DB_PASSWORD": "${DB_PASSWORD}", "DB_USER": "postgres", "EMPTY": ""}
    group = kn.WorkerGroup("db", image="postgres:15", env=env)
    (written := kn.ClusterSpec("a", workers=[group])).save(file := tmp_path / "db.yaml")
    kn.load(file, values={"DB_PASSWORD": secret}).replace_group("db", replicas=2).save(file)
    assert kn.load(file) == written.replace_group("db", replicas=2)
