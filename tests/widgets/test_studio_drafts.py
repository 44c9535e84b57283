"""What a Studio leaves for the next one."""

import json
import re
import shutil
import stat
import time
from pathlib import Path
from types import SimpleNamespace

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._studio import drafts as store
from kuberay_nb._studio.design import Design
from kuberay_widgets._studio import widget
from tests.support.waiting import eventually
from tests.widgets.looking import parts, send_file
from tests.widgets.studio_driver import button, control, enter, errors, labelled, press, sees, words

TOKEN = "not-a-real-credential"
GIVEN = kn.ClusterSpec("given", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"))])


@pytest.fixture
def drafts(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home/drafts"


@pytest.fixture
def run_cell(drafts, monkeypatch):
    """Make a Studio as a cell of a notebook does."""
    made = []

    def run(notebook="a.ipynb", cell="1", **options):
        shell = SimpleNamespace(parent_header={"metadata": {"cellId": cell}})
        Path(notebook).touch()
        monkeypatch.setenv("JPY_SESSION_NAME", notebook)
        monkeypatch.setattr(widget, "get_ipython", lambda: shell)
        made.append(kw.Studio(**options))
        return made[-1]

    yield run
    for studio in made:
        studio.close()


def is_offered(studio):
    return bool(labelled(studio, "Restore the draft", ipywidgets.Button))


def fill_in(studio, value=TOKEN):
    next(it for it in parts(studio) if isinstance(it, ipywidgets.Password)).value = value
    labelled(studio, "Fill in", ipywidgets.Button)[0].click()


def test_a_draft_is_offered_whole_and_applied_only_at_a_click(run_cell, drafts):
    first = run_cell(value=GIVEN)
    assert not drafts.exists()
    press(first, "Model fit")
    enter(first, Model="mixtral-8x7b", Task="serve", Batch=128, Tokens_in_all="1T")
    press(first, "Spill volume")
    enter(first, Data_size="10Ti", Pattern="sort")
    press(first, "Give each Pod *")
    [file] = drafts.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (drafts, file)] == [0o700, 0o600]

    run_cell(value=GIVEN)  # left untouched
    third = run_cell(value=GIVEN)
    assert third.value == GIVEN
    press(third, "Restore the draft", "Model fit")
    assert third.value == first.value
    labels = ("Model", "Task", "Batch", "Tokens in all")
    assert [control(third, it).value for it in labels] == ["mixtral-8x7b", "serve", 128, "1T"]
    press(third, "Spill volume")
    assert [control(third, it).value for it in ("Data size", "Pattern")] == ["10Ti", "sort"]
    press(third, "Undo")
    assert third.value == GIVEN


def test_notebooks_and_cells_keep_their_own_drafts(run_cell, drafts):
    places = {"one": ("a.ipynb", "1"), "two": ("a.ipynb", "2"), "three": ("b.ipynb", "1")}
    for name, place in places.items():
        run_cell(*place).value = GIVEN.replace(name=name)
    for count in range(11):
        run_cell("c.ipynb").value = GIVEN.replace(name=f"busy-{count}")
    assert len([*drafts.iterdir()]) == 3 + 10
    for name, place in places.items():
        assert f"A draft of {name}" in words(run_cell(*place))
    assert not is_offered(run_cell("new.ipynb"))


def test_a_draft_follows_a_renamed_notebook_and_reaches_another_cell_only_after_a_restart(
    run_cell, monkeypatch
):
    run_cell("Untitled.ipynb").value = GIVEN
    run_cell(".", cell="7").value = GIVEN  # where Jupyter does not name the notebook
    assert not is_offered(run_cell("Untitled.ipynb", cell="2"))
    monkeypatch.setattr(store, "_THIS_KERNEL", "restarted")
    assert is_offered(run_cell("Untitled.ipynb", cell="2"))
    assert not is_offered(run_cell(".", cell="2"))
    Path("Untitled.ipynb").rename("mine.ipynb")
    assert is_offered(run_cell("mine.ipynb"))


def test_the_drafts_of_many_cells_do_not_pile_up(drafts, monkeypatch):
    monkeypatch.setattr(store, "_KEPT_IN_ALL", 3)
    for cell in "abcde":
        store.Drafts("a.ipynb", cell).keep(Design.of(GIVEN.replace(name=cell)))
    assert [it.design.spec.name for it in store.Drafts("", "").others()] == ["e", "d", "c"]


def test_neither_a_dismissal_nor_an_open_overwrites_a_draft(run_cell):
    first = run_cell()
    first.value = GIVEN
    second = run_cell()
    first.value = GIVEN.replace(name="later")
    press(second, "Dismiss")
    GIVEN.replace(name="opened").save("other.yaml")
    press(first, "Open and save")
    enter(first, File_to_open="other.yaml")
    press(first, "Open")
    sees(first, "opened, a cluster")
    assert [it.design.spec.name for it in store.Drafts("", "").others()] == ["opened", "later"]


def test_a_filled_placeholder_is_neither_shown_nor_saved_even_after_a_restore(run_cell, drafts):
    path = Path("mine.yaml")
    GIVEN.replace_group("tpu", env={"LOGIN": "${DB_PASSWORD}"}).save(path)
    first = run_cell(value=kn.load(path, values={"DB_PASSWORD": TOKEN}))
    enter(first, Slices=2)
    press(first, "Environment", "Review", "YAML")
    press(first, "Python")
    assert TOKEN not in json.dumps(ipywidgets.Widget.get_manager_state(), default=str)
    later = run_cell()
    press(later, "Restore the draft", "Review")
    next(it for it in parts(later) if isinstance(it, ipywidgets.Password)).value = TOKEN
    press(later, "Fill in", "Open and save", "Save")
    sees(later, "Saved given")
    assert kn.load(path, values={"DB_PASSWORD": TOKEN}) == later.value == first.value
    assert TOKEN not in "".join(file.read_text() for file in (path, *drafts.iterdir()))


@pytest.mark.filterwarnings("ignore:Placeholders that stand for credentials")
@pytest.mark.parametrize("kind", ["RayCluster", "RayJob"])
@pytest.mark.parametrize(
    ("head", "worker"),
    [
        ({}, {"URL": "redis://u:${DB_PASSWORD}@db/0?token=${HF_TOKEN}"}),
        ({"LOGIN": "${DB_PASSWORD}"}, {"LOGIN": "${HF_TOKEN}"}),
        ({"LOGIN": "u:$DB_PASSWORD"}, {"AUTH_TOKEN": "Bearer ${HF_TOKEN}", "T": "${HF_TOKEN}"}),
    ],
    ids=["in one text", "under one name", "inside texts"],
)
def test_each_placeholder_is_asked_for_once_and_never_saved(run_cell, drafts, kind, head, worker):
    values = {"DB_PASSWORD": "s3same", "HF_TOKEN": TOKEN}
    GIVEN.replace(head=kn.Head(env=head)).replace_group("tpu", env=worker).save("mine.yaml")
    first = run_cell(value=kn.load("mine.yaml", values=values))
    enter(first, Slices=2)
    later = run_cell()
    press(later, "Restore the draft", "Review")
    assert "is not filled in" not in words(later)
    for _ in values:
        asked = re.search(r"The value of \$(\w+) is missing", words(later))[1]
        fill_in(later, values[asked])
    assert later.value == first.value
    press(later, "Design", "General")
    enter(later, Launch_as=kind)
    press(later, "Open and save", "Save")
    sees(later, "Saved given")
    saved = "mine.yaml" if kind == "RayCluster" else "given.yaml"
    assert kn.load(saved, values=values) == later.value
    written = "".join(file.read_text() for file in (Path(saved), *drafts.iterdir()))
    assert [value for value in values.values() if value in written] == []


def test_save_finds_the_opened_file_from_another_directory(run_cell, tmp_path, monkeypatch):
    GIVEN.save("mine.yaml")
    studio = run_cell(value=kn.load("mine.yaml"))
    enter(studio, Slices=2)
    press(studio, "Open and save")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    press(studio, "Save")
    sees(studio, "Saved given")
    assert kn.load(tmp_path / "mine.yaml") == studio.value


def test_a_dismissed_draft_is_not_offered_again_and_not_lost(run_cell):
    run_cell().value = GIVEN
    press(run_cell(), "Dismiss")
    last = run_cell()
    assert not is_offered(last)
    press(last, "Open and save", "Restore")
    assert last.value == GIVEN


def test_secrets_are_left_out_named_and_asked_for(run_cell, drafts, tmp_path):
    cluster = GIVEN.replace_group("tpu", env={"HF_TOKEN": TOKEN})
    files = {"a.py": f"login({TOKEN!r})"}
    job = kn.JobSpec("train", "python a.py", cluster=cluster, files=files, on="tpu")
    run_cell().value = job
    assert TOKEN not in "".join(path.read_text() for path in drafts.iterdir())
    later = run_cell()
    press(later, "Restore the draft")
    sees(later, "Restored without HF_TOKEN, ")
    for buttons in (("Save as profile", "Save profile"), ("Open and save", "Save")):
        press(later, *buttons)
        sees(later, "Nothing was saved")
    assert [*tmp_path.glob("*.yaml")] == []
    press(later, "Review")
    for _ in ("the variable", "the file"):
        fill_in(later)
    assert (later.value, later.value.files) == (job, files)
    assert "is missing" not in words(later)


def test_a_restored_design_still_saves_into_its_file(run_cell, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(f"# Mine.\n{GIVEN.to_yaml()}")
    first = run_cell(value=kn.load(path))
    first.value = first.value.replace(name="renamed")
    later = run_cell()
    press(later, "Restore the draft", "Open and save", "Save")
    sees(later, "Saved renamed")
    assert path.read_text() == f"# Mine.\n{first.value.to_yaml()}"
    later.value = later.value.replace(name="again")
    press(later, "Save")
    sees(later, "Saved again")
    assert path.read_text() == f"# Mine.\n{later.value.to_yaml()}"


def test_damaged_drafts_and_a_folder_that_cannot_be_written_break_nothing(run_cell, drafts):
    run_cell().value = GIVEN
    [file] = drafts.iterdir()
    good = {**json.loads(file.read_text()), "time": 2e9}
    changes = [{"version": 2}, {"documents": []}, {"spills": {"tpu": {"pattern": "none"}}}]
    for number, text in enumerate(["", "{", "[]", *(json.dumps(good | it) for it in changes)]):
        (drafts / f"{number}.json").write_text(text)
    later = run_cell()
    press(later, "Open and save")
    assert len(labelled(later, "Restore", ipywidgets.Button)) == 1
    button(later, "Restore the draft").click()
    assert (later.value, errors(later)) == (GIVEN, [])

    drafts.rename(drafts.with_name("moved"))
    drafts.write_text("a file")
    last = run_cell()
    enter(last, Slices=2)
    sees(last, "Could not keep a draft")
    assert last.value.group("tpu").replicas == 2


def test_a_draft_of_version_1_opens_whole(run_cell, drafts):
    """The file is frozen. If a record that it holds changes, give `_decoded` a migration."""
    drafts.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("draft-v1.json"), drafts)
    studio = run_cell()
    press(studio, "Restore the draft", "Model fit")
    labels = ("Model", "Task", "Batch", "Tokens in all")
    assert [control(studio, it).value for it in labels] == ["mixtral-8x7b", "serve", 128, "1T"]
    press(studio, "Spill volume")
    assert [control(studio, it).value for it in ("Data size", "Pattern")] == ["10Ti", "sort"]
    assert (studio.value.name, studio.value.group("tpu").accelerator.chips) == ("given", 16)
    press(studio, "Open and save")
    assert control(studio, "File to save").value == "/designs/given.yaml"


def test_a_restored_design_knows_its_own_saves_from_another_persons(run_cell):
    GIVEN.save("mine.yaml")
    studio = run_cell(value=kn.load("mine.yaml"))
    for slices in (2, 3, 4):
        if slices == 4:
            studio = run_cell()
            press(studio, "Restore the draft")
        press(studio, "Design")
        enter(studio, Slices=slices)
        press(studio, "Open and save", "Save")
        sees(studio, "Saved given")
    assert kn.load("mine.yaml").group("tpu").replicas == 4


def test_a_file_opens_with_the_data_that_it_was_saved_with(run_cell):
    first = run_cell()
    press(first, "Spill volume")
    enter(first, Data_size="10Ti")
    press(first, "Open and save", "Save")
    sees(first, "Saved my-cluster")
    later = run_cell("other.ipynb")
    press(later, "Open and save")
    enter(later, File_to_open="my-cluster.yaml")
    press(later, "Open")
    sees(later, "those of this file's last draft")
    press(later, "Spill volume")
    assert control(later, "Data size").value == "10Ti"


def test_restoring_again_and_again_pushes_no_other_draft_out(drafts):
    for name in ("older", *["newer"] * 11):
        store.Drafts("a.ipynb", "1").keep(Design.of(GIVEN.replace(name=name)))
    assert [it.design.spec.name for it in store.Drafts("", "").others()] == ["newer", "older"]


@pytest.mark.filterwarnings("ignore:Placeholders that stand for credentials")
def test_a_filled_placeholder_stays_out_of_the_file_of_another_kind(run_cell, drafts):
    GIVEN.replace_group("tpu", env={"LOGIN": "${DB_PASSWORD}"}).save("mine.yaml")
    studio = run_cell(value=kn.load("mine.yaml", values={"DB_PASSWORD": TOKEN}))
    press(studio, "General")
    enter(studio, Launch_as="RayJob")
    press(studio, "Open and save", "Save")
    sees(studio, "Saved given")
    assert kn.load("given.yaml", values={"DB_PASSWORD": TOKEN}) == studio.value
    assert TOKEN not in "".join(
        file.read_text() for file in (Path("given.yaml"), *drafts.iterdir())
    )


def test_a_job_and_a_service_outlast_a_restart_as_a_cluster(run_cell, drafts):
    for name in ("train.py", "app.py"):
        Path(name).write_text("app = 1")
    first = run_cell()
    press(first, "General")
    enter(first, Launch_as="RayJob", Runs_on="tpu", Files="train.py")
    enter(first, Command=f"python train.py --password={TOKEN}")
    job = first.value
    enter(first, Launch_as="RayService", Import_path="app:chat", Files="app.py")
    service = first.value
    enter(first, Launch_as="RayCluster")
    assert TOKEN not in "".join(path.read_text() for path in drafts.iterdir())

    later = run_cell()
    press(later, "Restore the draft", "Review")
    assert "is missing" not in words(later)
    enter(later, Launch_as="RayService")
    assert (later.value, later.value.files) == (service, service.files)
    enter(later, Launch_as="RayJob")
    fill_in(later)
    assert (later.value, later.value.files) == (job, job.files)

    enter(later, Launch_as="RayCluster")
    Path("train.py").unlink()
    enter(later, Launch_as="RayJob")
    assert later.value.command == job.command


def test_a_look_at_another_kind_leaves_no_draft(run_cell, drafts):
    studio = run_cell()
    press(studio, "General")
    for kind in ("RayJob", "RayService", "RayCluster"):
        enter(studio, Launch_as=kind)
    assert [*drafts.iterdir()] == []


def test_a_value_that_is_filled_in_stays_hidden_under_an_innocent_name(run_cell, drafts):
    run_cell().value = GIVEN.replace_group("tpu", env={"LOGIN": TOKEN, "HF_TOKEN": TOKEN})
    later = run_cell()
    press(later, "Restore the draft", "Review")
    fill_in(later)
    assert later.value.group("tpu").env == {"LOGIN": TOKEN, "HF_TOKEN": "<hidden>"}
    press(later, "YAML")
    assert TOKEN not in "".join([words(later), *(path.read_text() for path in drafts.iterdir())])


@pytest.mark.filterwarnings("ignore:Placeholders that stand for credentials")
def test_a_short_password_of_a_placeholder_stays_out_of_the_draft(run_cell, drafts):
    GIVEN.replace_group("tpu", env={"LOGIN": "${DB_PASSWORD}"}).save("mine.yaml")
    studio = run_cell(value=kn.load("mine.yaml", values={"DB_PASSWORD": "s3same"}))
    enter(studio, Slices=2)
    press(studio, "Review", "YAML")
    [draft] = drafts.iterdir()
    assert "s3same" not in words(studio) + draft.read_text()


@pytest.mark.filterwarnings("ignore:Placeholders that stand for credentials")
def test_a_jobs_runtime_env_and_command_keep_their_placeholders(run_cell, drafts):
    values = {"HF_TOKEN": TOKEN, "WANDB_API_KEY": "another-made-up-value"}
    env = {"env_vars": {name: f"${{{name}}}" for name in values}}
    command = "python -c pass --token=${HF_TOKEN} --password=my-${WANDB_API_KEY}"
    env["env_vars"]["DB_PASSWORD"] = typed = "written-in-the-file"
    kn.JobSpec("given", command, cluster=GIVEN, runtime_env=env).save("mine.yaml")
    first = run_cell(value=kn.load("mine.yaml", values=values))
    enter(first, Slices=2)
    later = run_cell()
    press(later, "Restore the draft", "Review")
    for _ in values:
        fill_in(later, values[re.search(r"The value of \$(\w+) is missing", words(later))[1]])
    assert typed not in "".join(file.read_text() for file in drafts.iterdir())
    fill_in(later, typed)
    press(later, "Open and save", "Save")
    sees(later, "Saved given")
    assert kn.load("mine.yaml", values=values) == later.value == first.value
    written = "".join(file.read_text() for file in (Path("mine.yaml"), *drafts.iterdir()))
    assert [value for value in values.values() if value in written] == []


def other_object(kind, **data):
    return json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": "b"}, "data": data})


def restored_upload(run_cell, text):
    first = run_cell()
    press(first, "Open and save")
    send_file(control(first, "Upload"), "mine.yaml", text.encode())
    eventually(lambda: first.value.name == "given")
    for _ in range(2):  # a restored design is drafted again
        later = run_cell()
        press(later, "Restore the draft")
    return later


def test_an_upload_keeps_its_comments_and_other_objects_but_no_secret(run_cell, drafts):
    spec = GIVEN.replace_group("tpu", env={"HF_TOKEN": TOKEN})
    text = f"# Mine.\n{spec.to_yaml()}---\n{other_object('ConfigMap', a='b')}\n"
    studio = restored_upload(run_cell, text)
    assert "The upload" not in words(studio)
    assert TOKEN not in "".join(file.read_text() for file in drafts.iterdir())
    press(studio, "Review")
    fill_in(studio)
    press(studio, "Open and save", "Save")
    sees(studio, "Saved given")
    assert Path("given.yaml").read_text() == text


@pytest.mark.parametrize(("kind", "key"), [("Secret", "a"), ("ConfigMap", "DB_PASSWORD")])
def test_an_upload_with_a_secret_in_another_object_is_said_to_be_left_out(
    run_cell, drafts, kind, key
):
    text = f"{GIVEN.to_yaml()}---\n{other_object(kind, **{key: TOKEN})}\n"
    studio = restored_upload(run_cell, text)
    assert "its comments and other objects were not kept" in words(studio)
    assert TOKEN not in "".join(file.read_text() for file in drafts.iterdir())
    press(studio, "Open and save", "Save")
    sees(studio, "Saved given")
    assert Path("given.yaml").read_text() == GIVEN.to_yaml()


def test_an_offer_tells_a_time_which_stays_true_while_it_is_on_show(run_cell, drafts):
    run_cell().value = GIVEN
    [file] = drafts.iterdir()
    written = time.localtime(json.loads(file.read_text())["time"])
    assert time.strftime("edited %H:%M:%S", written) in words(run_cell())
