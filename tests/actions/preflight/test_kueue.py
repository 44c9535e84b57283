"""Queues as a user meets them, on Kueue itself."""

import pytest

import kuberay_nb as kn
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube import paths
from tests.support import kueue
from tests.support.kueue import POOL, TPU, queued
from tests.support.waiting import eventually

pytestmark = [pytest.mark.kueue, pytest.mark.slow]

NOWHERE = {"pool": "nowhere"}  # so that no Pod runs


def add_queue(k8s, quotas, **flavor):
    """Give the namespace the LocalQueue `team`, with a ClusterQueue and a flavor of its own."""
    client, name = k8s._client, k8s.namespace
    kueue.create(client, kueue.flavor(name, **flavor))
    kueue.create(client, kueue.cluster_queue(name, {name: {"memory": "9Ti", **quotas}}))
    kueue.create(client, kueue.local_queue("team", name, name))
    path = f"{kueue.collection('ClusterQueue')}/{name}"
    eventually(lambda: dig(client.get(path), "status", "conditions", 0, "status") == "True")


def cpus(name, count):
    return queued(name, "team", kn.WorkerGroup("g", cpu=count - 1, memory="4Gi"))


def finding(report, code="kueue-admission"):
    (found,) = (each for each in report.findings if each.code == code)
    return found


def assert_wait_says(handle, pattern):
    def probe():
        with pytest.raises(kn.WaitTimeout, match=f"(?s){pattern}"):
            handle.wait(timeout=1.5)  # which also makes whatever is launched next younger
        return True

    eventually(probe)


def test_a_queue_from_preflight_to_waiting_in_line(k8s):
    add_queue(k8s, {"cpu": 4}, nodeLabels=NOWHERE)
    report = k8s.preflight(cpus("huge", 5))
    assert (report.admission, report.ok, report.fits) == ("never", False, False)
    assert "needs 5 of cpu" in finding(report).message
    report = k8s.preflight(cpus("first", 3))
    # The flavor's node selector counts.
    assert (report.admission, report.fits) == ("now", False) and "pool" in report.reason

    k8s.launch(cpus("first", 3))
    eventually(lambda: k8s.queues().set_index("resource").used["cpu"] == 3)
    assert k8s.preflight(cpus("first", 3)).admission == "now"
    report = k8s.preflight(cpus("second", 3))
    assert (report.admission, report.ok) == ("later", True)

    second = k8s.launch(cpus("second", 3))
    scheduler, cluster = kn.Scheduler("kueue", queue="team"), cpus("c", 2).replace(scheduler=None)
    eventually(lambda: "unused quota" in k8s.clusters().set_index("name").message["second"])
    assert_wait_says(second, r"queued.*number 1 of 1 in line.*unused quota")
    assert second._monitor.state.phase == "queued"
    k8s.launch(kn.JobSpec("third", "true", cluster=cluster, scheduler=scheduler))
    k8s.launch(
        kn.ServiceSpec("fourth", "app:app", cluster=cluster, scheduler=scheduler), check=False
    )
    eventually(lambda: k8s.queues().waiting[0] == 3)
    rows = [
        k8s.clusters().set_index("name").loc["second"],
        k8s.jobs().loc[0],
        k8s.services().loc[0],
    ]
    assert [row.status for row in rows] == ["queued"] * 3
    assert rows[0].position == 1 and {row.position for row in rows} == {1, 2, 3}
    for waiting in (k8s.job("third"), k8s.service("fourth")):
        assert_wait_says(waiting, "of 3 in line")
    cpu = k8s.queues().set_index("resource").loc["cpu"]
    assert (cpu.quota, cpu.used, cpu.free, cpu.most) == (4, 3, 1, 4)
    assert k8s.queues().set_index("unit").used["GiB"] == 8
    assert cpu.in_line.startswith("RayCluster/second, ")


def test_a_slice_gets_one_node_pool_from_a_flavor_with_a_topology(k8s):
    client, name = k8s._client, k8s.namespace
    levels = [{"nodeLabel": POOL}, {"nodeLabel": "kubernetes.io/hostname"}]
    kueue.create(client, kueue.kueue_object("Topology", name, spec={"levels": levels}))
    nodes = client.get(paths.NODES)["items"]
    zone = {key: nodes[0]["metadata"]["labels"][key] for key in ["topology.kubernetes.io/zone"]}
    add_queue(k8s, {"cpu": 2000, TPU: 64}, nodeLabels=zone, topologyName=name)
    pool_of = {node["metadata"]["name"]: node["metadata"]["labels"][POOL] for node in nodes}

    def design(title):
        spec = queued(title, "team", kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4")))
        manifest = spec.to_manifest()
        manifest["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"  # KubeRay then makes no Pod
        return kn.ClusterSpec.from_manifest(manifest)

    def pools(title):
        for each in client.get(kueue.collection("Workload", name))["items"]:
            placed = dig(each, "status", "admission", "podSetAssignments", 1, "topologyAssignment")
            if placed and dig(each, "metadata", "ownerReferences", 0, "name") == title:
                return {pool_of[host] for host in hosts(placed)}
        return None

    def hosts(placed):
        for part in placed["slices"]:
            values = part["valuesPerLevel"][-1]
            some = values.get("individual") or {"roots": [values["universal"]]}
            yield from (some.get("prefix", "") + r + some.get("suffix", "") for r in some["roots"])

    # One host of the first pool is taken, so only the second can hold a slice.
    taker = kueue.workload("taker", name, "team", {TPU: 4})
    taker["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = {POOL: "v6e-4x4-a"}
    kueue.create(client, taker)
    eventually(lambda: k8s.queues().set_index("resource").used[TPU] == 4)

    bare = client.create(paths.ray(name, "rayclusters"), design("bare").to_manifest())
    assert eventually(lambda: pools("bare")) == {"v6e-4x4-a", "v6e-4x4-b"}
    client.delete(paths.ray(name, "rayclusters", "bare"), uid=bare["metadata"]["uid"])
    eventually(lambda: k8s.queues().set_index("resource").used[TPU] == 4)

    report = k8s.preflight(design("whole"))
    assert report.admission == "now"
    assert "kueue-splits-slice" not in [each.code for each in report.findings]
    cluster = k8s.launch(design("whole"))
    assert eventually(lambda: pools("whole")) == {"v6e-4x4-b"}
    assert k8s.launch(design("whole")) is cluster
    assert not cluster.diff(design("whole"))

    two = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), replicas=2)
    with pytest.raises(kn.InvalidSpec, match="kueue-splits-slice"):
        k8s.launch(queued("two", "team", two))
