import gzip
import json
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.records import Pod
from kuberay_nb._ray import metrics


def pod(name="w", **more):
    return Pod(name=name, uid=name, group="g", is_head=False, status="Running", ready=True, **more)


def decoded(*nodes):
    return metrics.decode_summary(json.dumps({"data": {"summary": nodes}}).encode())


def raylet(node_id, state="ALIVE", **more):
    return {"raylet": {"nodeId": node_id, "state": state, **more}}


def test_live_nodes_join_by_name_and_only_then_by_address():
    nodes = decoded(
        raylet("new", instanceId="a", nodeManagerAddress="10.0.0.2"),
        raylet("old", "DEAD", instanceId="a"),
        raylet("by-ip", instanceId="", nodeManagerAddress="10.0.0.2"),
        raylet("stranger", instanceId="gone"),
    )
    joined = metrics.nodes_by_pod(nodes, [pod("a"), pod("b", ip="10.0.0.2"), pod("c")])
    assert {name: node.raylet.node_id for name, node in joined.items()} == {
        "a": "new",
        "b": "by-ip",
    }


def test_an_omitted_field_is_zero_but_absent_statistics_are_missing():
    stats = {"objectStoreBytesAvail": "9007199254740993"}
    idle, silent = decoded(raylet("a", storeStats=stats), raylet("b"))
    reading = metrics.spill_reading(idle, pod(), time=0)
    assert (reading.store_capacity_bytes, reading.spilled_total_bytes) == (9007199254740993, 0)
    assert metrics.spill_reading(silent, pod(), time=0).spilled_total_bytes is None


@pytest.mark.parametrize(
    ("path", "total", "used"), [("/tmp/ray", 98, 7), ("/tmp/ray", 500, None), ("/", 98, None)]
)
def test_rays_disk_counts_only_when_it_is_the_volume(path, total, used):
    [node] = decoded({**raylet("a"), "disk": {path: {"total": total * GIB, "used": 7}}})
    reading = metrics.spill_reading(node, pod(volume_capacity_bytes=100 * GIB), time=0)
    assert reading.volume_used_bytes == used


def test_a_boot_disk_of_the_volumes_size_is_not_the_volume():
    boot = {"total": 95 * GIB, "used": 40 * GIB}
    [node] = decoded({**raylet("a"), "disk": {"/": boot, "/tmp": boot}})
    reading = metrics.spill_reading(node, pod(volume_capacity_bytes=100 * GIB), time=0)
    assert reading.volume_used_bytes is None


def test_a_restarted_pod_reads_as_its_new_node_before_ray_marks_the_old_one_dead():
    nodes = decoded(
        raylet("new", instanceId="a", startTimeMs="2000"),
        raylet("old", instanceId="a", startTimeMs="1000"),
    )
    assert metrics.nodes_by_pod(nodes, [pod("a")])["a"].raylet.node_id == "new"


def tpu(index, tensorcore=0, duty=0, total=0):
    values = {"dutyCycle": duty, "memoryUsed": total / 2, "memoryTotal": total}
    return {"index": index, "tensorcoreUtilization": tensorcore, **values}


def chips(tpus, **more):
    [node] = decoded({"tpus": tpus})
    return metrics.chip_readings(node, pod(chips=2, **more), time=0)


def test_zeros_for_an_unused_runtime_are_missing():
    busy, idle = chips([tpu(0, 40.5, 90, 32), tpu(1)], simulated=True)
    assert (busy.duty_cycle_pct, busy.hbm_used_bytes, busy.source) == (90, 16, "simulated")
    assert (idle.tensorcore_pct, idle.duty_cycle_pct, idle.hbm_total_bytes) == (0, None, None)


def test_phantom_chips_of_older_ray_are_paired_with_the_real_ones():
    readings = chips([tpu(0, 10), tpu(1, 20), tpu(14, 0, 70, 32), tpu(10, 0, 60, 32)])
    assert [(each.chip, each.tensorcore_pct, each.duty_cycle_pct) for each in readings] == [
        (0, 10, 60),
        (1, 20, 70),
    ]


def test_a_real_summary_of_ray_2_9():
    """Of one node that had spilled seven objects, less its command lines and paths."""
    file = Path(__file__).parent / "scrapes" / "summary-2.9.3.json.gz"
    nodes = metrics.decode_summary(gzip.decompress(file.read_bytes()))
    node = metrics.nodes_by_pod(nodes, [head := pod("demo-head", chips=4)])[head.name]
    reading = metrics.spill_reading(node, head, time=0)
    assert (reading.spilled_total_bytes, reading.restored_total_bytes) == (146_800_661, 20 * 2**20)
    assert (reading.store_used_bytes, reading.store_capacity_bytes) == (0, 100 * 2**20)
    assert 0 < node.now - node.raylet.start_time_ms / 1000 < 60
    assert metrics.chip_readings(node, head, time=0) == ()


def test_a_gauge_that_is_not_a_number_is_missing():
    assert [each.tensorcore_pct for each in chips([tpu(0, float("nan")), tpu(1, 5)])] == [None, 5]


def test_a_reply_that_is_no_summary():
    with pytest.raises(kn.Unreachable, match="cannot be read"):
        metrics.decode_summary(b"<html>")


def usage(report, **limits):
    [node] = decoded({"cpu": 50.0, "cpus": [4, None], "mem": [8 * GIB, 0, 0, GIB], **report})
    return metrics.usage_reading(node, pod(**limits), time=0)


def test_cpu_is_a_share_of_the_limits_whole_cpus():
    reading = usage({}, cpu_limit=4.5, memory_limit_bytes=8 * GIB)
    assert (reading.cpus_used, reading.memory_used_bytes, reading.missing) == (2, GIB, None)
    assert not reading.cpus_used_is_lower_bound
    assert usage({"cpu": 100}, cpu_limit=4.5).cpus_used_is_lower_bound
    assert not usage({"cpu": 100}, cpu_limit=4).cpus_used_is_lower_bound
    small = usage({"cpu": 0, "cpus": [0, 2]}, cpu_limit=0.5)
    assert (small.cpus_used, small.memory_used_bytes) == (None, GIB)
    assert "less than one CPU" in small.missing


@pytest.mark.parametrize(
    ("report", "limit", "reason"),
    [
        ({}, 4 * GIB, "whole machine"),
        ({"cgroupMem": None}, None, "whole machine"),
        ({"cpu": None}, None, "has not reported"),
    ],
)
def test_what_is_not_the_pods_own_use_is_missing(report, limit, reason):
    reading = usage(report, memory_limit_bytes=limit)
    assert (reading.cpus_used, reading.memory_used_bytes) == (None, None)
    assert reason in reading.missing


@pytest.mark.parametrize(
    ("privileged", "limit", "used"), [(True, None, None), (True, 8 * GIB, GIB), (False, None, GIB)]
)
def test_a_privileged_pod_needs_a_memory_limit_to_show_that_the_use_is_its_own(
    privileged, limit, used
):
    reading = usage({}, privileged=privileged, memory_limit_bytes=limit)
    assert reading.memory_used_bytes == used
    assert ("whole machine" in (reading.missing or "")) == (used is None)


def test_gpus_count_only_when_they_are_the_pods_own():
    def read(*uses, gpus=2):
        seen = [{"utilizationGpu": use, "memoryUsed": use, "memoryTotal": 1024} for use in uses]
        return usage({"gpus": seen}, gpus=gpus)

    both = read(20, 60)
    assert (both.gpu_pct, both.gpu_memory_used_bytes, both.missing) == (40, 60 * 2**20, None)
    assert both.gpu_memory_total_bytes == GIB
    assert (read(20, gpus=0).gpu_pct, read(20, gpus=0).missing) == (None, None)
    for reading, reason in [(read(), "NVML"), (read(-1), "MIG"), (read(1, 2, 3), "sees 3 GPUs")]:
        assert reading.gpu_pct is None and reason in reading.missing
