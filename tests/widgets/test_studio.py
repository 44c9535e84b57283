"""The Studio's forms, with no cluster and no browser."""

import ipywidgets
import pytest
import yaml

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.shared import SAMPLES, needs_public_files
from tests.widgets.looking import live_widgets, parts
from tests.widgets.studio_driver import (
    button,
    control,
    enter,
    errors,
    labelled,
    press,
    sees,
    words,
)

V6E = kn.Slice("v6e", "4x4")
TOKEN = "not-a-real-credential"
pytestmark = pytest.mark.usefixtures("no_kubeconfig")


def with_manifest(spec, edit):
    manifest = spec.to_manifest()
    edit(manifest)
    return kn.ClusterSpec.from_manifest(manifest)


def test_a_design_is_built_with_no_connection(studio):
    seen = []
    studio.observe(lambda change: seen.append(change.new), "value")
    enter(studio, Slices=2, Multislice=True)
    press(studio, "General")
    enter(studio, Name="train")
    press(studio, "+ GPU group")
    enter(studio, GPU_type="nvidia-tesla-t4", GPUs_per_Pod=2, Spot_VMs=True, Autoscale_to="3")
    press(studio, "+ CPU group")
    enter(studio, Group_name="prep", CPUs_per_Pod="4", Pod_memory="16 GiB")
    gpus = kn.GPU("nvidia-tesla-t4", 2)
    workers = [
        kn.WorkerGroup("tpu", accelerator=V6E, replicas=2, multislice=True),
        kn.WorkerGroup("gpu", accelerator=gpus, spot=True, min_replicas=1, max_replicas=3),
        kn.WorkerGroup("prep", cpu=4, memory="16Gi"),
    ]
    assert studio.value == seen[-1] == kn.ClusterSpec("train", workers=workers)
    sees(studio, "11 Pods, 32 TPU chips, 2 GPUs")
    press(studio, "Next: Review")
    sees(studio, "4 CPUs · 16 GiB of memory")
    press(studio, "Connect first")
    sees(studio, "Where should it run?")


def test_copy_remove_and_undo(studio):
    first = studio.value
    press(studio, "Copy")
    assert [group.name for group in studio.value.workers] == ["tpu", "tpu-2"]
    press(studio, "Pods")
    assert control(studio, "Group name").value == "tpu-2"
    press(studio, "tpu", "Remove")
    assert studio.value.workers == (first.workers[0].replace(name="tpu-2"),)
    press(studio, "Undo", "Undo")
    assert studio.value == first
    assert button(studio, "Undo").disabled


def test_setting_the_value_moves_the_form_and_the_designer(studio):
    tpu = kn.Slice("v5p", "2x2x2")
    studio.value = studio.value.replace_group("tpu", accelerator=tpu, replicas=0, memory="99Gi")
    assert control(studio, "Slices").value == 0
    assert control(studio, "Shape").value == tpu
    assert studio.value.group("tpu").replicas == 0
    enter(studio, Shape=kn.Slice("v5p", "2x2x4"))
    assert studio.value.group("tpu").hosts == 4
    press(studio, "Pods")
    assert control(studio, "Pod memory").value == "99Gi"
    assert labelled(studio, "Replicas") == []
    with pytest.raises(kn.InvalidSpec, match=r"kn\.load"):
        studio.value = "cluster.yaml"


def test_a_refused_entry_stays_with_its_reason_and_the_review_repeats_it(studio):
    before = studio.value
    press(studio, "Pods")
    enter(studio, Pod_memory="1,500G")
    sees(studio, "ambiguous")
    assert studio.value == before
    press(studio, "head")
    assert control(studio, "Pod memory").value == "8Gi"
    press(studio, "tpu")
    assert control(studio, "Pod memory").value == "1,500G"
    enter(studio, Group_name="train")
    press(studio, "Review")
    sees(studio, "An entry for train was not taken. Pod memory")
    press(studio, "Design")
    enter(studio, Pod_memory="500G")
    press(studio, "Review")
    assert "not taken" not in words(studio)


def test_a_model_and_a_shuffle_change_the_design_only_when_taken(studio):
    studio.value = before = studio.value.replace_group("tpu", accelerator=kn.Slice("v6e", "2x2"))
    press(studio, "Spill volume", "Model fit")
    assert studio.value == before
    [fitter] = [part for part in parts(studio) if isinstance(part, kw.ModelFitter)]
    press(studio, "Give the group *", "Spill volume", "Give each Pod *")
    group = studio.value.group("tpu")
    assert group.accelerator == fitter.value
    assert group.accelerator.chips * group.accelerator.hbm_bytes_per_chip > 140e9
    assert group.spill.size_bytes * group.pods > 2 * 2**41
    assert studio.value.head.spill is None


def test_what_the_driver_holds_gives_the_head_a_volume_sized_for_the_head(studio):
    press(studio, "Spill volume")
    enter(studio, Pattern="driver")
    press(studio, "Give the head *")
    [planner] = [part for part in parts(studio) if isinstance(part, kw.SpillPlanner)]
    assert planner.plan.object_store_bytes < 8 * 2**30
    assert studio.value.head.spill == planner.value
    assert studio.value.group("tpu").spill is None


def test_a_volume_that_an_edit_outgrows_is_pointed_out(studio):
    enter(studio, Slices=4)
    press(studio, "Spill volume", "Give each Pod *", "Slice")
    assert "plan needs" not in words(studio)
    enter(studio, Slices=1)
    warning = "Each Pod of tpu has 602 GiB, and its spill plan needs 1.77 TiB."
    sees(studio, warning)
    press(studio, "Review")
    sees(studio, warning)
    assert "No known mistake" not in words(studio)
    press(studio, "Take the volume")
    assert "plan needs" not in words(studio)
    press(studio, "Design", "Spill volume", "Remove it")
    assert "plan needs" not in words(studio)
    assert studio.value.group("tpu").spill is None


def test_a_volume_that_is_just_short_is_told_by_how_much(studio):
    press(studio, "Spill volume", "Give each Pod *")
    studio.value = studio.value.replace_group("tpu", spill=kn.SpillVolume("1814Gi"))
    sees(studio, "has 1.77 TiB, and its spill plan needs 1 GiB more.")


def test_a_model_that_one_slice_holds_leaves_the_replicas_alone(studio):
    enter(studio, Slices=3)
    press(studio, "Model fit", "Use this model")
    sees(studio, "v6e 4x4 holds it")
    assert studio.value.group("tpu").replicas == 3
    enter(studio, Slices="v5p 2x4x4")
    group = studio.value.group("tpu")
    assert (group.accelerator, group.replicas) == (kn.Slice("v5p", "2x4x4"), 3)


def test_a_plan_for_earlier_inputs_cannot_be_taken(studio):
    press(studio, "Spill volume")
    enter(studio, Data_size="lots")
    assert button(studio, "Give each Pod *").disabled
    enter(studio, Data_size="1Ti")
    press(studio, "Give each Pod *")
    assert studio.value.group("tpu").spill


def test_variables_and_mounts(studio):
    press(studio, "Environment")
    enter(studio, Variable="HF_TOKEN", Value_is="Secret", Value="hf/token")
    press(studio, "Add")
    enter(studio, Mount_path="/data", Source="gs://corpus/en")
    button(studio, "Add", 1).click()
    group = studio.value.group("tpu")
    assert group.env == {"HF_TOKEN": kn.Secret("hf", "token")}
    assert group.mounts == {"/data": kn.Bucket("gs://corpus/en")}
    button(studio, "Remove", -1).click()
    assert studio.value.group("tpu").mounts == {}


def test_no_credential_reaches_widget_state(studio):
    studio.value = studio.value.replace_group("head", ray_start_params={"redis-password": TOKEN})
    press(studio, "Environment")
    enter(studio, Variable="HF_TOKEN", Value=TOKEN)
    press(studio, "Add", "Review", "Python")
    sees(studio, "show as <hidden>")
    assert studio.value.to_yaml().count(TOKEN) == 2
    assert TOKEN not in str([widget.get_state() for widget in live_widgets().values()])
    assert TOKEN not in str(studio._repr_mimebundle_())


def test_an_edit_keeps_what_the_form_does_not_know(studio):
    def unusual(manifest):
        manifest["spec"]["gcsFaultToleranceOptions"] = {"redisAddress": "redis:6379"}
        manifest["spec"]["workerGroupSpecs"] *= 2

    studio.value = before = with_manifest(studio.value, unusual)
    button(studio, "tpu", -1).click()
    press(studio, "Pods")
    enter(studio, Autoscale_from=0)

    def edited(manifest):
        manifest["spec"]["workerGroupSpecs"][1]["minReplicas"] = 0
        manifest["spec"]["enableInTreeAutoscaling"] = True
        whole_slices = {"name": "AUTOSCALER_MAX_CONCURRENT_LAUNCHES", "value": "1000"}
        manifest["spec"]["autoscalerOptions"] = {"env": [whole_slices]}

    assert studio.value == with_manifest(before, edited)


@needs_public_files
def test_showing_kuberays_samples_changes_none(studio):
    files = sorted(SAMPLES.rglob("ray-cluster*.yaml"))[::4]
    documents = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    manifests = [each for each in documents if each and each.get("kind") == "RayCluster"]
    assert len(manifests) > 5
    for manifest in manifests:
        studio.value = kn.ClusterSpec.from_manifest(manifest)
        for step in ("Review", "Design", "Pods", "Spill volume", "Environment"):
            press(studio, step)
            assert errors(studio) == []
        assert studio.value.to_manifest() == manifest


def test_a_fix_shows_its_difference_first_and_lapses_with_the_design(studio):
    good = studio.value
    wrong = with_manifest(good, lambda m: m["spec"]["workerGroupSpecs"][0].update(numOfHosts=1))
    studio.value = wrong
    press(studio, "Review", "Fix…")
    sees(studio, "numOfHosts: 4")
    late = button(studio, "Apply the fix")
    studio.value = renamed = wrong.replace(name="renamed")
    late.click()
    assert studio.value == renamed
    press(studio, "Fix…", "Apply the fix")
    assert studio.value == good.replace(name="renamed")


def test_closing_frees_every_widget():
    before = live_widgets()
    studio = kw.Studio()
    press(studio, "Design", "Environment", "Spill volume", "Model fit", "+ GPU group", "Remove")
    press(studio, "General", "+ From a profile", "head")
    press(studio, "Review", "Python", "Dashboard", "Clusters", "Open and save")
    studio.close()
    assert [each for key, each in live_widgets().items() if key not in before] == []


def test_the_review_points_out_a_slice_with_no_idle_timeout_and_one_click_adds_it(studio):
    press(studio, "Review")
    assert "tpu has no idle timeout" in words(studio)
    press(studio, "Add idle timeout")
    assert (studio.value.group("tpu").idle_timeout, studio.value.autoscaling) == (600, True)
    assert "no idle timeout" not in words(studio)
    press(studio, "Design", "Pods")
    assert control(studio, "Idle timeout").value == "10m"
    enter(studio, Idle_timeout="1h")
    assert studio.value.group("tpu").idle_timeout == 3600


def test_a_limit_leaves_a_request_of_its_own_alone(studio):
    def memory():
        resources = studio.value.group("tpu").pod_template["spec"]["containers"][0]["resources"]
        return resources["requests"]["memory"], resources["limits"]["memory"]

    press(studio, "Pods")
    enter(studio, Pod_memory="100 GiB")
    assert memory() == ("100Gi", "100Gi")
    assert control(studio, "Memory request").value == ""
    enter(studio, Memory_request="40 GiB", Pod_memory="200Gi")
    assert memory() == ("40Gi", "200Gi")
    enter(studio, Pod_memory="20Gi")
    sees(studio, "The request, 40Gi, cannot be above the limit, 20Gi.")
    enter(studio, Pod_memory="200Gi", Memory_request="")
    assert memory() == ("200Gi", "200Gi")


def test_no_replicas_have_one_price_and_no_maximum_has_no_number(studio):
    studio.value = with_manifest(
        studio.value.replace_group("tpu", replicas=0),
        lambda manifest: manifest["spec"]["workerGroupSpecs"][0].pop("maxReplicas"),
    )
    assert words(studio).count("$") == 1
    assert "from 0 with no limit" in words(studio)
    press(studio, "Pods")
    assert control(studio, "Autoscale to").value == ""
    press(studio, "Review")
    assert "2,147" not in words(studio)


def test_undo_after_a_rename_keeps_the_model_and_the_data(studio):
    def inputs():
        press(studio, "Model fit")
        model = control(studio, "Task").label, control(studio, "Batch").value
        press(studio, "Spill volume")
        return *model, control(studio, "Data size").value

    press(studio, "Model fit")
    enter(studio, Task="serve", Batch=128)
    press(studio, "Spill volume")
    enter(studio, Data_size="10Ti")
    press(studio, "Pods")
    enter(studio, Group_name="serving")
    assert inputs() == ("Serving", 128, "10Ti")
    press(studio, "Undo")
    assert (studio.value.workers[0].name, *inputs()) == ("tpu", "Serving", 128, "10Ti")
    press(studio, "+ TPU group")
    assert inputs() == ("Training", 32, "2Ti")
    press(studio, "Undo", "Undo", "Undo")
    assert inputs() == ("Serving", 32, "2Ti")


def test_a_job_follows_its_group_and_its_files(studio, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("print(1)")
    press(studio, "General")
    enter(studio, Launch_as="RayJob", Runs_on="tpu", Files="train.py", Deadline="2h")
    enter(studio, Command=f"python train.py --password={TOKEN}")
    assert TOKEN not in control(studio, "Command").value
    press(studio, "tpu", "Pods")
    enter(studio, Group_name="slice")
    (tmp_path / "train.py").write_text("print(2)")
    press(studio, "Review")
    job = studio.value
    assert (job.on, job.files, job.deadline) == ("slice", {"train.py": "print(2)"}, 7200)
    assert job.command.endswith(TOKEN)
    press(studio, "Python")
    code = '"python train.py --password=<hidden>",\n    files=["train.py"],\n    on="slice",'
    assert code in words(studio)
    with pytest.raises(kn.InvalidSpec, match="nothing to design"):
        studio.value = kn.JobSpec("train", "true", cluster="theirs")


def test_undo_says_what_it_took_back_and_redo_brings_it_again(studio):
    press(studio, "Spill volume")
    enter(studio, Data_size="10Ti")
    press(studio, "Review", "Undo")
    sees(studio, "Undid the change to the data of tpu.")
    press(studio, "Design", "Redo")
    assert control(studio, "Data size").value == "10Ti"
    press(studio, "Undo", "+ CPU group")
    assert labelled(studio, "Redo", ipywidgets.Button) == []
    for step in ("Clusters", "Cloud", "Open and save"):
        press(studio, step)
        assert labelled(studio, "Undo", ipywidgets.Button) == []


@pytest.mark.parametrize(
    ("page", "label", "wrong", "right", "other"),
    [
        ("Spill volume", "Data size", "10,0Ti", "10Ti", {"Pattern": "sort"}),
        ("Model fit", "Tokens in all", "lots", "1T", {"Batch": 64}),
        ("Model fit", "Or a parameter count*", "lama", "8B", {"Batch": 64}),
    ],
)
def test_review_repeats_what_a_planner_refused(studio, page, label, wrong, right, other):
    press(studio, page)
    control(studio, label).value = wrong
    enter(studio, **other)
    press(studio, "Review")
    sees(studio, f"An entry for tpu was not taken. {page}: ")
    assert "No known mistake" not in words(studio)
    press(studio, "Design")
    assert control(studio, label).value == wrong
    control(studio, label).value = right
    assert "not taken" not in words(studio)


def test_a_planner_never_shows_an_entry_that_review_has_forgotten(studio):
    press(studio, "+ CPU group", "tpu", "Spill volume")
    enter(studio, Data_size="lots")
    press(studio, "Undo")
    assert control(studio, "Data size").value == "2Ti"
    press(studio, "Model fit")
    enter(studio, Batch=0)
    press(studio, "Pods")
    enter(studio, Hardware="GPU")
    assert "not taken" not in words(studio)


@pytest.mark.parametrize(
    ("page", "label", "typed", "advice"),
    [
        ("Pods", "Idle timeout", "10", "Give 10 a unit: 10s, 10m or 10h."),
        ("General", "Ray version", "2.9", "Untick Token auth under Design, General."),
        ("General", "Name", "", "The name '' is not"),
        ("Pods", "Autoscale to", "many", "Autoscale to must be a whole number"),
    ],
)
def test_a_refusal_speaks_of_the_form(page, label, typed, advice):
    studio = kw.Studio()
    press(studio, page)
    control(studio, label).value = typed
    assert advice in words(studio)
    studio.close()


def test_a_refused_click_speaks_of_the_form(studio):
    press(studio, "Environment")
    enter(studio, Variable="LOGIN", Value_is="Secret", Value="not a name/key")
    press(studio, "Add*")
    assert "Write it like hf/token." in words(studio)
    enter(studio, Value="hf/token")
    press(studio, "Add*")
    assert studio.value.group("tpu").env["LOGIN"] == kn.Secret("hf", "token")


def test_a_price_that_is_missing_names_no_call(studio):
    studio.value = studio.value.replace_group("tpu", spill=kn.SpillVolume("1Ti", storage_class="a"))
    press(studio, "Review", "Price")
    assert "not priced" in words(studio)
    assert "kn.Prices" not in words(studio)


def test_a_planned_volume_has_the_storage_class_that_was_chosen(studio):
    own = kn.SpillVolume("10Gi", storage_class="ours")
    studio.value = studio.value.replace_group("tpu", spill=own)
    press(studio, "Spill volume", "Give each Pod *")
    assert studio.value.group("tpu").spill == kn.SpillVolume("1815Gi", storage_class="ours")
    press(studio, "+ GPU group", "Spill volume")
    enter(studio, Storage_class="premium-rwo")
    press(studio, "Review", "Take the volume")
    assert studio.value.group("gpu").spill.storage_class == "premium-rwo"


def test_a_job_keeps_its_command_when_its_group_goes(studio):
    press(studio, "General")
    enter(studio, Launch_as="RayJob", Runs_on="tpu", Command="nproc")
    press(studio, "tpu", "Remove")
    sees(studio, "First change Runs on, under General.")
    press(studio, "General")
    enter(studio, Launch_as="RayCluster")
    press(studio, "tpu", "Remove", "General")
    enter(studio, Launch_as="RayJob")
    assert (studio.value.command, studio.value.on) == ("nproc", None)


def test_a_jobs_submitter_is_counted_as_preflight_counts_it(studio):
    press(studio, "Review")
    enter(studio, Launch_as="RayJob")
    sees(studio, "6 Pods, 16 TPU chips")
    sees(studio, "submitter1 Pod")


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        ({"Launch_as": "RayService"}, "the module app"),
        ({"Launch_as": "RayJob", "Command": "python app.py --fast"}, "app.py"),
    ],
)
def test_code_that_would_not_be_there_is_pointed_out(studio, tmp_path, entries, wanted):
    warning = f"since {wanted} is neither in Files nor in Ray's image"
    (tmp_path / "app.py").write_text("app = 1")
    press(studio, "General")
    enter(studio, **entries)
    sees(studio, warning)
    for way_out in ({"Files": str(tmp_path / "app.py")}, {"Image": "example.com/ours:1"}):
        enter(studio, **way_out)
        assert warning not in words(studio)
        press(studio, "Undo")
        sees(studio, warning)
