import copy
import random
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._doctor.all_rules import LIVE_RULES
from kuberay_nb._doctor.diagnose import diagnose
from kuberay_nb._doctor.redaction import sanitise
from kuberay_nb._doctor.snapshot import Snapshot
from tests.doctor.live import objects as o
from tests.doctor.live.explanations import EXPLANATIONS
from tests.doctor.live.scenarios import SNAPSHOTS
from tests.doctor.live.situations import BASE, CREATING

CODES = {rule.code for rule in LIVE_RULES}
FIXTURE = Path(__file__).with_name("snapshot-format-1.yaml")
JUNK = [None, "", "x", "0", -1, 1.5, True, [], [None], ["x"], [{}], {}, {"x": None}]


def live_findings(objects):
    return [finding for finding in diagnose(Snapshot(objects)) if finding.code in CODES]


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_scenario(name):
    expected, objects = SNAPSHOTS[name]
    found = [f"{finding.code}:{finding.severity}" for finding in live_findings(objects)]
    assert [code.removesuffix(":error") for code in found] == expected


@pytest.mark.parametrize(("objects", "field", "words"), EXPLANATIONS)
def test_the_first_finding_says_where_and_why(objects, field, words):
    first = live_findings(o.snapshot(objects))[0]
    assert first.field.endswith(field)
    assert words in f"{first.message} {first.fix}"


def test_an_operator_that_is_down_is_told_which_crd_it_lacks():
    crd = o.thing("CustomResourceDefinition", "rayclusters.ray.io")
    assert "rayjobs.ray.io" in live_findings([*BASE, crd, o.operator(up=False)])[0].message


def test_a_habit_comes_after_what_is_amiss():
    cluster = o.cluster(meta={"generation": 2}, image="rayproject/ray:latest")
    found = diagnose(Snapshot(o.snapshot([cluster, BASE[1], o.pod()])))
    assert (found[0].code, found[-1].code) == ("pods-outdated", "floating-image-tag")


def test_every_rule_has_a_scenario():
    expected = {code.partition(":")[0] for codes, _ in SNAPSHOTS.values() for code in codes}
    assert expected == CODES


def test_a_slice_is_reported_once_with_its_pool():
    (finding,) = live_findings(SNAPSHOTS["a small pool"][1])
    assert finding.message == (
        "3 of the 4 hosts of slice 0 of group 'g' are placed; the pool a has 3 nodes."
    )


V6E_8X8 = {"nodeSelector": {**o.TPU_LABELS, labels.TPU_TOPOLOGY: "8x8"}}
L4 = {"nodeSelector": {labels.GPU_ACCELERATOR: "nvidia-l4"}}


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"spec": V6E_8X8}, "v6e 8x8"),
        ({"spec": L4}, "L4"),
        ({"limits": {"nvidia.com/gpu": "1"}}, "GPU"),
    ],
)
def test_a_pending_pod_is_first_told_which_hardware_is_missing(options, name):
    (finding,) = live_findings(
        o.snapshot([*BASE, o.node(marks=o.TPU_LABELS), o.pending(**options)])
    )
    assert finding.message.startswith(f"There are no {name} nodes here, only v6e 4x4 nodes. 1 Pod")


def test_its_hardware_is_named_where_the_nodes_cannot_be_read():
    first = live_findings([*BASE, o.pending(spec=V6E_8X8)])[0]
    assert first.message.startswith("1 Pod of group 'g' cannot be scheduled on v6e 8x8 nodes.")


UNMADE = "waiting for ephemeral volume controller to create the persistentvolumeclaim"
RACED = 'running PreBind plugin "VolumeBinding": the object has been modified'
SPILL_CLAIM = o.thing("PersistentVolumeClaim", "demo-g-worker-00000-spill")


@pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano"])
@pytest.mark.parametrize(
    ("said", "age", "claims"),
    [(UNMADE, 1, []), (UNMADE, 600, [SPILL_CLAIM]), (RACED, 600, [SPILL_CLAIM])],
)
def test_a_passing_refusal_about_a_pods_own_claim_is_no_finding(said, age, claims, scheduler):
    spec = {"volumes": [{"name": "spill", "ephemeral": {}}], "schedulerName": scheduler}
    pod, event = o.pending(said, age=age, spec=spec), o.event("FailedScheduling", said, age=1)
    assert live_findings(o.snapshot([*BASE, o.node(), pod, event, *claims])) == []


def test_the_advice_for_a_suspended_cluster_suits_a_button_too():
    assert live_findings(SNAPSHOTS["suspended"][1])[0].fix == "Resume it."


def test_a_claim_that_is_never_made_is_a_finding():
    pod = o.pending(UNMADE, spec={"volumes": [{"name": "spill", "ephemeral": {}}]})
    assert [finding.code for finding in live_findings(o.snapshot([*BASE, pod]))] == [
        "claim-unbound"
    ]


def test_a_large_cluster_gets_one_finding():
    many = [*(o.pending(n=n) for n in range(1000)), *(o.node(f"n{n}") for n in range(5000))]
    (finding,) = live_findings(o.snapshot(sanitise([*BASE, *many])))
    assert finding.message.startswith("1,000 Pods of group 'g' cannot be scheduled")


def test_the_first_format_is_still_read():
    assert kn.check(FIXTURE)[0].code == "pod-too-large"


def test_a_newer_format_is_refused(tmp_path):
    file = tmp_path / "newer.yaml"
    file.write_text(FIXTURE.read_text().replace("format: '1'", "format: '2'"))
    with pytest.raises(kn.InvalidSpec, match=r"format 2.*Upgrade"):
        kn.check(file)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.slow
@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_damaged_snapshot_gives_findings_and_no_traceback(name):
    chance = random.Random(name)
    for _ in range(6):
        objects = copy.deepcopy(SNAPSHOTS[name][1])
        for item in objects[1:]:
            for parent, key in chance.sample(list(places(item)), 2):
                parent[key] = copy.deepcopy(chance.choice(JUNK))
        assert all(finding.message and finding.fix for finding in diagnose(Snapshot(objects)))


def test_a_jobs_id_stays_in_its_message_though_a_variable_holds_it():
    env = [{"name": "RAY_JOB_SUBMISSION_ID", "value": "train-x7k2p"}]
    pod = {"kind": "Pod", "spec": {"containers": [{"env": env}]}}
    job = {"kind": "RayJob", "status": {"message": "Job 'train-x7k2p' failed"}}
    assert sanitise([job, pod])[0] == job


def test_a_launch_that_was_cut_off_before_its_files_is_to_be_repeated():
    job = kn.JobSpec("demo", "true", cluster=kn.ClusterSpec("demo"), files={"a.py": "1"})
    name = job._configmaps()[0]["metadata"]["name"]
    event = o.event("FailedMount", f'MountVolume.SetUp failed: configmap "{name}" not found')
    found = diagnose(Snapshot([*BASE, CREATING, event]))
    assert "Launch the same spec again" in {f.code: f.fix for f in found}["volume-not-ready"]
