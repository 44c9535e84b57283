"""Sharing out spilled bytes, and the stores and designs that follow."""

from dataclasses import replace

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.resize import stores_for, with_stores
from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._ray.spill import bursts_in
from kuberay_nb._sizing.spill_owners import Burst, Driver, Held, Node, Spilling, Store
from kuberay_nb._views.spill_owners import job_spill, owners_frame, owners_table


def node(*bursts, id="n", seconds=10):
    return Node(
        id=id,
        pod=f"pod-{id}",
        group="data",
        store_bytes=100 * MIB,
        spilled_bytes=sum(mib for mib, _ in bursts) * MIB,
        disk_seconds=seconds,
        bursts=[Burst(mib * MIB, (at,)) for mib, at in bursts],
    )


def job(name, started=0, ended=1000, *, held=None, **more):
    ledger = {"n": Held(*(mib * MIB for mib in held))} if held else {}
    return Driver(job=name, started=started, ended=ended, ledger=ledger, **more)


def shares(nodes, *drivers):
    found = Spilling(nodes, drivers).by_job()
    return {s.job: (s.spilled_bytes // MIB, s.estimated_bytes // MIB) for s in found}


def test_what_a_ledger_missed_goes_to_the_job_that_filled_the_store():
    big, small = job("big", held=(400, 400, 300)), job("small", held=(900, 2, 0))
    assert shares([node((200, 10), (150, 20))], big, small) == {"big": (350, 50), "small": (0, 0)}


def test_the_end_of_one_jobs_spilling_is_not_put_down_to_the_next():
    bursts = Burst(100 * MIB, (10,)), Burst(192 * MIB, (10, 40)), Burst(192 * MIB, (40, 45))
    first, second = job("a", 0, 20, held=(300, 300, 100)), job("b", 30, 50, held=(256, 256, 256))
    found = shares([replace(node((484, 0)), bursts=bursts)], first, second)
    assert found == {"a": (228, 128), "b": (256, 0)}


def test_no_job_gets_more_than_it_had():
    found = shares([node((900, 10))], job("big", held=(400, 400, 300)), job("unseen"))
    assert found == {"big": (400, 100), "unseen": (0, 0), None: (500, 0)}


def test_without_ledgers_time_and_place_tell_jobs_apart():
    jobs = job("a", 0, 50), job("b", 100, 150), job("far", nodes=frozenset({"other"}))
    found = shares([node((200, 10), (150, 120))], *jobs)
    assert found == {"a": (200, 200), "b": (150, 150), "far": (0, 0)}


def test_jobs_that_cannot_be_told_apart_are_named_but_not_blamed():
    spilling = Spilling([node((200, 10))], [job("a"), job("b", held=(1, 1, 0)), job("c", 500)])
    frame = owners_frame(spilling, "job").set_index("job")
    assert frame.spilled_bytes.to_dict() == {"a": 0, "b": 0, "c": 0, "(unattributed)": 200 * MIB}
    assert "One or more of a, b." in frame.missing["(unattributed)"]
    assert frame.missing.isna().to_dict() == {name: name == "c" for name in frame.index}
    assert "may be its own" in job_spill(spilling, "a")
    assert "spilled nothing" in job_spill(spilling, "c")


def test_objects_in_use_point_to_a_running_job_and_count_once():
    nodes = [node((200, 10)), node((200, 10), id="m")]
    found = shares(nodes, job("actor", unlisted_bytes=300 * MIB), job("b", unlisted_bytes=MIB))
    assert found == {"actor": (300, 300), "b": (0, 0), None: (100, 0)}


def test_a_ledger_outlives_its_pod_but_the_time_is_then_unknown():
    [share] = Spilling([], [job("a", held=(400, 400, 300))]).by_job()
    assert (share.spilled_bytes, share.lost_seconds) == (300 * MIB, None)
    assert "Pods have gone" in share.missing


def test_operators_add_up_to_their_job_and_share_the_slowest_pods_time():
    driver = job("a", held=(400, 400, 300), operators={"<Sort>": 100 * MIB, "Map": 200 * MIB})
    spilling = Spilling([node((300, 10)), node((100, 10), id="m", seconds=20)], [driver])
    frame = owners_frame(spilling, "operator")
    assert list(frame.operator) == ["Map", "<Sort>", "(unattributed)"]
    assert list(frame.spilled_bytes // MIB) == [200, 100, 100]
    assert list(frame.estimated_lost_seconds) == [10, 5, 5]
    assert "&lt;Sort&gt;" in owners_table(spilling)


def test_a_store_is_for_the_peak_of_jobs_that_ran_together_not_for_their_total():
    jobs = job("a", 0, 50, held=(900, 300, 800)), job("b", 40, 60, held=(20, 20, 0))
    later = job("c", 100, 150, held=(200, 200, 150))
    spilling = Spilling([node((800, 10), (150, 120))], [*jobs, later])
    [store] = spilling.stores()
    assert (store.peak_bytes, store.is_upper_bound, store.size) == (320 * MIB, False, "528Mi")
    assert [store.peak_bytes for store in stores_for(spilling, "c")] == [200 * MIB]
    assert stores_for(spilling, "b") == []
    with pytest.raises(kn.NotFound, match="no job 'd'"):
        stores_for(spilling, "d")


def test_without_a_ledger_the_peak_is_an_upper_bound():
    [store] = Spilling([node((300, 10))], [job("a")]).stores()
    assert (store.peak_bytes, store.is_upper_bound) == (380 * MIB, True)


def store(group, gib):
    return Store(group=group, pod="p", now_bytes=GIB, peak_bytes=gib * GIB, is_upper_bound=False)


def test_a_larger_store_takes_nothing_from_the_heap_and_is_given_once():
    data = kn.WorkerGroup("data", memory="20Gi", object_store="4Gi")
    spec = kn.ClusterSpec("demo", head=kn.Head(memory="8Gi", object_store="1Gi"), workers=[data])
    stores = [store("data", 16), store("headgroup", 1), store("gone", 1)]
    resized = with_stores(spec, stores)
    assert (resized.group("data").object_store, resized.group("data").memory) == ("26Gi", "42Gi")
    assert (resized.head.object_store, resized.head.memory) == ("1664Mi", "8Gi")
    assert with_stores(resized, stores) == resized


def test_a_tpu_hosts_memory_cannot_grow():
    spec = kn.ClusterSpec("demo", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e-16"))])
    group = with_stores(spec, [store("tpu", 160)]).group("tpu")
    assert (group.object_store, group.memory) == ("260Gi", spec.group("tpu").memory)
    with pytest.raises(kn.InvalidSpec, match="too little of a TPU host"):
        with_stores(spec, [store("tpu", 400)])


@pytest.mark.parametrize("hour", ["00", "09"])
def test_a_raylets_log_dates_what_it_spilled_in_any_time_zone(hour):
    def line(clock, mib, objects):
        return (
            f"[1970-01-01 {hour}:{clock},000 I 7 7] (raylet) local_object_manager.cc:291: "
            f":info_message:Spilled {mib} MiB, {objects} objects, write throughput 90 MiB/s.\n"
        )

    dump = "[state-dump] - cumulative spill requests: 30\n"
    log = line("00:10", 100, 10) + line("00:20", 200, 20) + dump + line("05:00", 400, 40)
    bursts = bursts_in(log.encode(), total=450 * MIB, now=330)
    assert [(burst.size // MIB, burst.times) for burst in bursts] == [
        (100, (10,)),
        (100, (10, 20)),
        (100, (20,)),
        (100, (300,)),
        (50, (300,)),
    ]
