import random
from dataclasses import replace

import msgspec
import pandas as pd
import pytest

import kuberay_nb as kn
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.records import ChipReading, Event, Pod, Sample, Source, SpillReading
from kuberay_nb._core.wire import WireEvent, WirePod
from kuberay_nb._monitor.store import MAX_EVENTS, Store
from kuberay_nb._views import frames

CREATED = "2026-01-01T00:00:00Z"


@pytest.fixture
def store():
    spec = kn.ClusterSpec(
        "demo", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v5e", "2x2"))]
    )
    metadata = {"name": "demo", "namespace": "ml", "uid": "mine", "creationTimestamp": CREATED}
    return Store({**spec.to_manifest(), "metadata": metadata}, context="test")


def pod(name, group, *, uid=None, owner="mine", ready=True):
    labels = {"ray.io/group": group, "ray.io/node-type": "worker" if group == "tpu" else "head"}
    limits = {"google.com/tpu": "4"} if group == "tpu" else {}
    whole = {
        "metadata": {
            "name": name,
            "uid": uid or name,
            "labels": labels,
            "ownerReferences": [{"uid": owner}],
        },
        "spec": {"containers": [{"resources": {"limits": limits}}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]},
    }
    return msgspec.convert(whole, WirePod)


def event(name, time="2026-01-01T00:00:01Z"):
    about = {"kind": "Pod", "name": name, "uid": name}
    whole = {"metadata": {"uid": name}, "involvedObject": about, "lastTimestamp": time}
    return msgspec.convert(whole, WireEvent)


def test_ready_needs_every_group_and_does_not_stick(store):
    store.pods.replace([pod("h1", "headgroup"), pod("h2", "headgroup")])
    assert store.state.phase == "starting"
    store.pods.change(pod("w", "tpu"), deleted=False)
    assert store.state.phase == "ready"
    store.pods.change(pod("w", "tpu", ready=False), deleted=False)
    assert store.state.phase == "starting"


def test_a_list_that_is_cut_changes_nothing(store):
    def arriving():
        yield pod("new", "tpu")
        raise kn.Unreachable("cut")

    store.pods.replace([pod("old", "tpu")])
    with pytest.raises(kn.Unreachable):
        store.pods.replace(arriving())
    assert [each.name for each in store.state.pods] == ["old"]


def test_a_change_that_shows_nowhere_leaves_the_same_state(store):
    store.pods.replace([pod("w", "tpu")])
    before = store.state
    store.pods.change(pod("w", "tpu"), deleted=False)
    assert store.state is before


def test_an_earlier_cluster_of_the_same_name_is_not_mixed_in(store):
    store.pods.replace([pod("demo-head-aaaaa", "headgroup", owner="earlier")])
    store.events.replace(
        [event("demo-head-aaaaa"), event("demo-head-bbbbb", "2025-01-01T00:00:00Z")]
    )
    assert store.state.pods == store.state.events == ()


def test_events_of_vanished_pods_and_their_claims_are_kept_and_a_neighbours_are_not(store):
    own = ["demo-tpu-worker-x7k2p", "demo-tpu-worker-x7k2p-ray-logs"]
    store.events.replace([*map(event, [*own, "demo-2-head-x7k2p", "demo-tpu-head-x7k2p"])])
    assert [each.name for each in store.state.events] == own


def test_a_missing_reading_is_na_with_its_reason(store):
    store.pods.replace([pod("h", "headgroup"), pod("w", "tpu", ready=False)])
    reading = SpillReading(time=1, node_id="n", spilled_total_bytes=0)
    store.set_readings({"h": reading}, {}, missing={})
    spill, tpu = frames.spill_frame(store.state), frames.tpu_frame(store.state)
    assert spill.spilled_total_bytes.tolist() == [0, pd.NA]
    assert spill.missing.tolist() == [
        "Ray has not reported this Pod's object store yet.",
        "The Pod is Running and not ready.",
    ]
    assert tpu.chip.tolist() == [0, 1, 2, 3]
    assert tpu.tensorcore_pct.isna().all()


def test_readings_do_not_outlive_their_source(store):
    store.pods.replace([pod("h", "headgroup")])
    store.set_readings({"h": SpillReading(time=1, node_id="n", store_used_bytes=5)}, {}, missing={})
    store.set_readings({}, {}, missing={"spill": "Ray did not answer."})
    assert frames.spill_frame(store.state).missing.tolist() == ["Ray did not answer."]
    assert len(store.state.history["h"]) == 1


def test_every_pod_that_leaves_keeps_its_history(store):
    for time in range(100):
        store.pods.replace([pod(f"w{time}", "tpu")])
        store.set_readings({f"w{time}": SpillReading(time=time, node_id="n")}, {}, missing={})
    store.pods.replace([])
    assert list(store.state.history) == [f"w{n}" for n in range(100)]


@pytest.mark.parametrize("reads_per_change", [1, 0.2, 0.002])
def test_pods_changed_one_by_one_equal_a_fresh_list(store, reads_per_change):
    chance, present = random.Random(0), {}
    for _ in range(1500):
        number = chance.randrange(200)
        group = "tpu" if number % 9 else "headgroup"
        item = pod(f"p{number % 150}", group, uid=str(number), ready=chance.random() < 0.5)
        deleted = chance.random() < 0.3
        present[number] = None if deleted else item
        store.pods.change(item, deleted=deleted)
        if chance.random() < reads_per_change:
            assert len(store.state.pods) == sum(map(bool, present.values()))
    fresh = Store(store.resource, context="test")
    fresh.pods.replace([*filter(None, present.values())])
    assert store.state.pods == fresh.state.pods


def test_a_deleted_pod_takes_its_reading_along_and_leaves_its_history(store):
    store.pods.replace([pod("w", "tpu")])
    store.set_readings({"w": SpillReading(time=1, node_id="n")}, {}, missing={})
    store.pods.change(pod("w", "tpu"), deleted=True)
    assert (list(store.state.spill), list(store.state.history)) == ([], ["w"])


def test_of_too_many_listed_events_the_newest_stay(store):
    newest = event("demo-head-aaaaa", "2026-01-02T00:00:00Z")
    store.events.replace([newest, *(event(f"demo-head-b{n:04}") for n in range(MAX_EVENTS))])
    assert len(store.state.events) == MAX_EVENTS
    assert store.state.events[-1].name == "demo-head-aaaaa"


def test_a_watch_is_dated_from_its_first_fault_until_it_resumes(store):
    store.pods.replace([pod("w", "tpu")])
    current = store.state
    assert current.sources == {"pods": Source(name="Kubernetes watch")}
    store.pods.set_error(kn.Unreachable("Down."))
    since = store.state.sources["pods"].time
    store.pods.set_error(kn.Unreachable("Still down."))
    assert store.state.sources["pods"].time == since >= current.time
    assert (store.state.outage, store.state.current_at) == ("Still down.", since)
    store.pods.set_error(None)
    assert store.state.outage is None
    assert store.state.sources == current.sources
    assert store.state.pods is current.pods


@pytest.mark.parametrize(
    ("kind", "name", "reason", "over_when"),
    [
        ("Pod", "w", "FailedScheduling", {"scheduled", "ready", "gone"}),
        ("Pod", "w", "Unhealthy", {"ready", "gone"}),
        ("PersistentVolumeClaim", "w-ray-spill", "ProvisioningFailed", {"ready", "gone"}),
        ("Pod", "w", "Evicted", set()),
    ],
)
def test_a_warning_is_superseded_once_its_cause_is_over(store, kind, name, reason, over_when):
    warning = Event(
        uid="e", time=1, type="Warning", reason=reason, kind=kind, name=name, message=""
    )
    stages = {"pending": (None, False), "scheduled": ("n", False), "ready": ("n", True)}
    pods = {
        stage: (Pod(name="w", uid="w", group="g", is_head=False, status="", node=node, ready=up),)
        for stage, (node, up) in stages.items()
    }
    assert over_when == {
        stage
        for stage, present in {**pods, "gone": ()}.items()
        if replace(store.state, pods=present, events=(warning,)).superseded
    }


def test_backfill_goes_in_front_of_what_was_read(store):
    store.pods.replace([pod("w", "tpu")])
    store.set_readings({"w": SpillReading(time=100, node_id="n")}, {}, missing={})
    store.backfill({"w": [Sample(time=time) for time in (40, 70, 100, 130)]})
    assert [each.time for each in store.state.history["w"]] == [40, 70, 100]


def finding(about):
    return Finding(code="crash-loop", severity="error", object=about, field="", message="", fix="")


def test_a_finding_goes_with_its_pod_even_if_its_diagnosis_ends_later(store):
    store.pods.replace([pod("v", "tpu"), pod("w", "tpu")])
    found, began = [*map(finding, ["Pod/w", "Pod/v", "Pod/operator", "RayCluster/w"])], store.state
    store.set_findings(found, None, began)
    assert list(store.state.findings) == found
    store.pods.change(pod("w", "tpu"), deleted=True)
    assert list(store.state.findings) == found[1:]
    store.set_findings(found, None, began)
    assert list(store.state.findings) == found[1:]


def test_a_diagnosis_that_began_in_another_phase_is_not_shown(store):
    began = store.state
    store.pods.replace([pod("h", "headgroup"), pod("w", "tpu")])
    store.set_findings([finding("RayCluster/demo")], None, began)
    assert store.state.findings == ()


def test_chips_that_have_gone_leave_no_source_to_grow_stale(store):
    store.pods.replace([pod("w", "tpu")])
    chips, read = {"w": (ChipReading(time=1, chip=0, source="ray"),)}, Source(name="Ray", time=1)
    store.set_readings({}, chips, missing={}, sources={"spill": read, "tpu": read})
    assert "tpu" in store.state.sources
    store.set_readings({}, {}, missing={}, sources={"spill": replace(read, time=999)})
    assert "tpu" not in store.state.sources
