"""What a design writes to files and drafts, with no widget."""

import io
import os
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._studio.design import Design, SpillIntent
from kuberay_nb._studio.drafts import Drafts
from tests.spec.files.examples import CLUSTER

TOKEN = "not-a-real-credential"
pytestmark = pytest.mark.filterwarnings("ignore:Placeholders that stand for credentials")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def opened(values, **env):
    group = kn.WorkerGroup("db", image="postgres:15", env=env)
    kn.ClusterSpec("a", workers=[group]).save("mine.yaml")
    return Design.of(kn.load("mine.yaml", values=values))


def restored(design):
    Drafts("a.ipynb", "1").keep(design)
    return next(Drafts("a.ipynb", "1").others()).design


def on_disk():
    return "".join(file.read_text() for file in Path().rglob("*.*"))


def test_a_draft_keeps_only_the_variables_that_the_file_uses(monkeypatch):
    monkeypatch.setenv("TEAM", "vision")
    monkeypatch.setenv("UNRELATED", "something-private")
    design = opened(os.environ, OWNER="$TEAM")
    restored(design).save(Path("mine.yaml"))
    assert kn.load("mine.yaml").group("db").env == {"OWNER": "$TEAM"}
    assert "something-private" not in on_disk()


@pytest.mark.parametrize("env", [{"DB_PASSWORD": "${PW}"}, {"DB": "redis://me:${PW}@db.local/0"}])
def test_a_credential_is_known_by_its_place(env):
    first = opened({"PW": TOKEN}, **env)
    later = restored(first).filled("PW", TOKEN)
    assert later.spec == first.spec
    restored(job := later.edited(kind="RayJob"))
    job.save(Path("job.yaml"))
    assert kn.load("job.yaml", values={"PW": TOKEN}) == job.spec
    assert TOKEN not in on_disk()


@pytest.mark.parametrize("secret", ["", "postgres"])
def test_a_password_that_is_a_common_word_changes_no_other_field(secret):
    design = opened({"DB_PASSWORD": secret}, DB_PASSWORD="${DB_PASSWORD}", WHO="postgres", NONE="")
    before = Path("mine.yaml").read_text()
    design.save(Path("mine.yaml"))
    assert Path("mine.yaml").read_text() == before


@pytest.mark.parametrize("now", [CLUSTER.replace("demo", "theirs"), "kind: ["])
def test_a_design_is_saved_elsewhere_whatever_became_of_its_file(now):
    Path("mine.yaml").write_text(CLUSTER)
    design = Design.of(kn.load("mine.yaml"))
    Path("mine.yaml").write_text(now)
    design.save(Path("copy.yaml"))
    assert kn.load("copy.yaml") == design.spec


def test_a_refused_save_leaves_no_copy():
    Path("mine.yaml").write_text(CLUSTER)
    with pytest.raises(kn.Conflict):
        Design.of(kn.load("mine.yaml")).save(Path("kustomization.yaml"))
    assert [*Path().iterdir()] == [Path("mine.yaml")]


@pytest.mark.parametrize("around", ["cat <<EOF | kubectl apply -f -\n{}EOF\n", "```yaml\n{}```\n"])
def test_a_copy_of_pasted_text_is_plain_yaml(around):
    Path("notes.txt").write_text(around.format(CLUSTER))
    Design.of(kn.load("notes.txt")).save(Path("copy.yaml"))
    assert Path("copy.yaml").read_text().strip() == CLUSTER.strip()


def test_a_draft_remembers_the_file_of_each_kind():
    job = opened(None).edited(kind="RayJob")
    job.save(Path("job.yaml"))
    later = restored(job)
    paths = [it.path for it in (later, later.edited(kind="RayCluster"))]
    assert paths == [os.path.realpath(name) for name in ("job.yaml", "mine.yaml")]


def test_a_design_takes_no_data_from_another_one_in_its_file():
    design = opened(None).with_spill(1, SpillIntent("9Ti"))
    kn.ClusterSpec("b", workers=design.cluster.workers).save("mine.yaml", add=True)
    drafts = Drafts("a.ipynb", "1")
    drafts.keep(design.edited(name="renamed"))
    spills = [drafts.with_intents(Design.of(kn.load("mine.yaml", name=it))).spills for it in "ab"]
    assert spills == [design.spills, {}]


@pytest.mark.parametrize("value", ["${PW}", "Bearer ${PW}", "q7Z"])
def test_the_text_of_an_upload_brings_no_credential_into_a_draft_or_a_save(value):
    group = kn.WorkerGroup("db", env={"DB_PASSWORD": value, "HOST": "${HOST}"})
    text = f"# Mine.\n{kn.ClusterSpec('a', workers=[group]).to_yaml()}"
    values = {"HOST": "db", **({"PW": TOKEN} if "$" in value else {})}
    later = restored(Design.of(kn.load(io.StringIO(text), values=values), text=text))
    assert TOKEN not in on_disk()
    assert "q7Z" not in on_disk()
    [place] = later.left_out
    later.filled(place, values.get("PW", value)).save(Path("a.yaml"))
    assert TOKEN not in on_disk()
    assert kn.load("a.yaml", values={"PW": TOKEN} if "$" in value else None).name == "a"
    assert "<hidden>" not in Path("a.yaml").read_text()
