"""The Studio's preflight, profiles, hardware search and plugins, on an inventory."""

import threading
from types import SimpleNamespace

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._api.protocols import CapacitySource
from kuberay_nb._core.labels import TPU_ACCELERATOR, TPU_TOPOLOGY
from kuberay_nb._doctor.preflight_context import PreflightInputs
from tests.doctor.test_kueue import seen
from tests.support import kueue
from tests.support.plugin import (
    MODEL_LABEL,
    RESOURCE,
    installed,
    installed_plugin,  # noqa: F401
)
from tests.support.waiting import eventually
from tests.widgets.looking import field, parts
from tests.widgets.studio_driver import button, control, enter, errors, labelled, press, sees, words

POOLS = {
    "train": {"tpu": "v6e 4x4"},
    "big": {"tpu": "v5p 2x2x4"},
    "cpu": {"machine_type": "n2-standard-16", "nodes": 1},
}


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def studio():
    studio = kw.Studio(inventory=kn.Inventory(POOLS))
    yield studio
    assert errors(studio) == []
    studio.close()


def test_the_nearest_design_is_taken_only_for_the_design_that_it_was_found_for(studio):
    enter(studio, Slices=3)
    press(studio, "Review")
    sees(studio, "Does not fit.")
    late = button(studio, "Use the nearest design")
    studio.value = renamed = studio.value.replace(name="renamed")
    late.click()
    assert studio.value == renamed
    press(studio, "Use the nearest design")
    assert studio.value == renamed.replace_group("tpu", replicas=1)
    sees(studio, "Fits.")
    press(studio, "Placement")
    sees(studio, "group tpu, 4 Pods")


def test_the_nearest_design_holds_the_model():
    def offered(*pools):
        inventory = {f"pool-{n}": {"tpu": tpu} for n, tpu in enumerate(pools)}
        studio = kw.Studio(inventory=kn.Inventory({**inventory, "cpu": POOLS["cpu"]}))
        press(studio, "Model fit")
        enter(studio, Task="serve", Slices="v4 2x2x2")
        press(studio, "Review")
        sees(studio, "Does not fit.")
        return studio

    studio = offered("v4 2x2x1")
    sees(studio, "No small change fits here and still holds the model")
    assert labelled(studio, "Use the nearest design", ipywidgets.Button) == []
    studio.value = studio.value.replace_group("tpu", accelerator=kn.Slice("v4", "2x2x1"))
    for step in ("Design", "Review"):
        press(studio, step)
        sees(studio, "v4 2x2x1 does not hold llama-3-70b (Serving)")
    studio.close()

    studio = offered("v4 2x2x1", "v5p 2x2x1")
    press(studio, "Use the nearest design")
    assert studio.value.group("tpu").accelerator == kn.Slice("v5p", "2x2x1")
    sees(studio, "The HBM of tpu goes from 256 GiB to 380 GiB.")
    studio.close()


@pytest.mark.parametrize(("is_planned", "size"), [(True, "1815Gi"), (False, "2408Gi")])
def test_the_nearest_design_holds_the_spill_and_can_be_undone(studio, is_planned, size):
    studio.value = studio.value.replace_group("tpu", replicas=4, spill=kn.SpillVolume("602Gi"))
    if is_planned:
        press(studio, "Spill volume", "Give each Pod *")
    before = studio.value
    press(studio, "Review", "Use the nearest design")
    assert studio.value == before.replace_group("tpu", replicas=1, spill=kn.SpillVolume(size))
    sees(studio, "Changed to the nearest design")
    sees(studio, "each volume goes from 602 GiB to")
    press(studio, "Undo")
    assert studio.value == before
    assert "Changed to" not in words(studio)
    press(studio, "Use the nearest design", "Clusters")
    assert "Changed to" not in words(studio)


def test_a_nearest_design_that_its_queue_would_never_admit_is_not_offered(studio, monkeypatch):
    """The queue has quota for the shape that has no nodes, and for no other."""
    wanted = kn.Slice("v6e", "8x8")
    shape = {TPU_TOPOLOGY: wanted.topology, TPU_ACCELERATOR: wanted.gke_accelerator}
    quota = {"cpu": 9999, "memory": "99Ti", kueue.TPU: 64}
    team = kueue.cluster_queue("team", {"f": quota, "plain": {**quota, kueue.TPU: 0}})
    queues = seen(team, kueue.flavor("f", nodeLabels=shape), kueue.flavor("plain"))

    def preflight(sources, spec):
        return kn.Preflight(spec, PreflightInputs(queues=queues), sources.capacity(), set())

    monkeypatch.setattr(CapacitySource, "preflight", preflight)
    studio.value = kueue.queued("demo", "team", kn.WorkerGroup("tpu", accelerator=wanted))
    press(studio, "Review")
    sees(studio, "There are no v6e 8x8 nodes here")
    assert labelled(studio, "Use the nearest design", ipywidgets.Button) == []


def test_a_slow_answer_about_an_earlier_design_is_never_shown(studio, monkeypatch):
    first, release, slow, preflight = studio.value, threading.Event(), [], CapacitySource.preflight

    def held_back(sources, spec):
        if spec == first:
            slow.append(threading.current_thread())
            release.wait(60)
        return preflight(sources, spec)

    monkeypatch.setattr(CapacitySource, "preflight", held_back)
    press(studio, "Review")
    sees(studio, "Checking…")
    [thread] = eventually(lambda: slow)
    studio.value = first.replace(name="later").replace_group("tpu", replicas=3)
    sees(studio, "Does not fit.")
    release.set()
    thread.join()
    assert "Does not fit." in words(studio)


def test_a_preflight_that_fails_leaves_the_offline_check(studio, monkeypatch):
    def unreachable(_sources, _spec):
        raise kn.Unreachable("No answer.")

    monkeypatch.setattr(CapacitySource, "preflight", unreachable)
    studio.value = studio.value.replace_group("head", memory="2Gi", object_store="4Gi")
    press(studio, "Review")
    sees(studio, "Cannot tell if it fits. Preflight failed. No answer.")
    assert kn.check(studio.value)[0].message in words(studio)


def test_a_failed_preflight_gives_no_advice_for_programs(studio, monkeypatch):
    def fail(sources, spec):
        raise kn.Error("The nodes cannot be read. In Python, pass check=False.")

    monkeypatch.setattr(CapacitySource, "preflight", fail)
    press(studio, "Review")
    sees(studio, "Preflight failed. The nodes cannot be read.")
    assert "check=False" not in words(studio)


def test_hardware_is_found_cheapest_first_and_used(studio):
    press(studio, "Find hardware")
    enter(studio, **{"Chips, at least": "16", "HBM for each chip": "200 GiB"})
    press(studio, "Find")
    sees(studio, "Nothing matches.")
    enter(studio, HBM_for_each_chip="32 GiB", Must_not_have="spot")
    press(studio, "Find")
    sees(studio, "1 v5p 2x2x4 slice")
    assert words(studio).rindex("1 v6e 4x4 slice") < words(studio).index("1 v5p 2x2x4 slice")
    button(studio, "Use", 1).click()
    assert studio.value.group("tpu").accelerator == kn.Slice("v5p", "2x2x4")


def test_a_saved_profile_is_listed_and_a_request_takes_the_cheapest_match(studio):
    press(studio, "Save as profile")
    enter(studio, Profile_name="ours", What_it_is_for="Our <slice>")
    press(studio, "Save profile")
    studio.value = studio.value.replace_group("tpu", replicas=2)
    press(studio, "Save profile")
    assert kn.profiles()["ours"].group().replicas == 1
    press(studio, "Replace it", "+ From a profile")
    sees(studio, "Our <slice>")
    press(studio, "Add group")
    eventually(lambda: studio.value.workers[1:])
    assert studio.value.group("ours") == studio.value.group("tpu").replace(name="ours")
    press(studio, "+ From a profile")
    button(studio, "Add group", list(kn.profiles()).index("tpu-training")).click()
    eventually(lambda: studio.value.workers[2:])
    assert studio.value.group("tpu-training").accelerator == kn.Slice("v6e", "4x4")


def test_a_profile_in_a_named_file_is_listed_also_by_the_next_studio(studio, tmp_path):
    press(studio, "Save as profile")
    enter(studio, Profile_name="elsewhere", File=str(tmp_path / "team.yaml"))
    press(studio, "Save profile")
    later = kw.Studio()
    for each in (studio, later):
        press(each, "+ From a profile")
        assert "elsewhere" in words(each)
    later.close()


def test_a_plugins_device_reaches_the_form_the_manifest_and_placement(installed_plugin):  # noqa: F811
    npu = {"machine_type": "n2-standard-16", "nodes": 1, "labels": {MODEL_LABEL: "x1"}}
    studio = kw.Studio(inventory=kn.Inventory({"npu": {**npu, "allocatable": {RESOURCE: 4}}}))
    press(studio, "Pods")
    assert labelled(studio, "Devices per Pod") == []
    assert control(studio, "Hardware").options == ("TPU", "GPU", "CPU", "acme-x1")
    enter(studio, Hardware="acme-x1", Devices_per_Pod=4)
    assert studio.value.group("tpu").accelerator == installed_plugin.with_count(4)
    sees(studio, "1 Pod with 4 × acme-x1")
    press(studio, "Review")
    sees(studio, "Fits.")
    press(studio, "YAML")
    sees(studio, f"{RESOURCE}: '4'")
    press(studio, "Summary")
    studio.value = studio.value.replace_group("tpu", replicas=2)
    sees(studio, "Does not fit.")
    assert errors(studio) == []
    studio.close()


def test_a_broken_plugin_is_named(tmp_path):
    with installed(tmp_path / "site-packages", "raise RuntimeError('no driver')"):
        studio = kw.Studio()
        press(studio, "Design")
        sees(studio, "'acme' failed in loading")
        studio.close()


def test_a_choice_of_several_slices_reaches_the_design_as_one_job(studio):
    press(studio, "Model fit")
    [fitter] = [part for part in parts(studio) if isinstance(part, kw.ModelFitter)]
    field(fitter, "Batch").value = 64
    field(fitter, "Slices").value = "2 × v5p 2x2x4"
    group = studio.value.group("tpu")
    assert (group.accelerator, group.replicas) == (kn.Slice("v5p", "2x2x4"), 2)
    assert group.multislice
    sees(studio, "2 × v5p 2x2x4 holds it")
    field(fitter, "Slices").value = "v5p 2x4x4"
    group = studio.value.group("tpu")
    assert (group.replicas, group.multislice) == (1, False)


def test_a_choice_of_several_servers_stays_chosen(studio):
    press(studio, "Model fit")
    enter(studio, Task="serve", Batch=512)
    [fitter] = [part for part in parts(studio) if isinstance(part, kw.ModelFitter)]
    fitter._read_nodes(SimpleNamespace(slices_with_nodes=lambda: {kn.Slice("v6e", "4x4"): 2}))
    several = "2 × v6e 4x4"
    enter(studio, Slices=several)
    sees(studio, f"{several} holds it")
    assert control(studio, "Slices").value == several
    assert labelled(studio, "Give the group *", ipywidgets.Button) == []


def test_a_model_is_not_held_by_pods_too_small_for_what_it_offloads(studio):
    press(studio, "Model fit")
    enter(studio, Batch=64)
    assert "v6e 4x4 holds it" in words(studio)
    studio.value = studio.value.replace_group("tpu", memory="64Gi")
    assert "v6e 4x4 does not hold it" in words(studio)
    press(studio, "Review")
    assert "It offloads 270 GiB to each host, and Pod memory is 64 GiB." in words(studio)


def test_a_model_is_not_passed_over_when_its_group_leaves_tpus(studio):
    press(studio, "Model fit", "Use this model", "Pods")
    enter(studio, Hardware="CPU")
    press(studio, "Review")
    assert "whether it holds llama-3-70b is not checked" in words(studio)
    press(studio, "Forget the model")
    sees(studio, "No known mistake")
