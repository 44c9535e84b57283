"""Launching and waiting, on the real API server and scheduler. No Ray starts here."""

import json
import threading

import pytest

import kuberay_nb as kn
from kuberay_nb._core.progress import Progress
from tests.support.fake_api import fake_api, status, write_kubeconfig
from tests.support.waiting import eventually

# A head that no node takes keeps Ray from starting.
PARKED = kn.Head(node_selector={"pool": "absent"})
V6E = kn.Slice("v6e", "4x4")


def design(name="demo", **group):
    return kn.ClusterSpec(name, head=PARKED, workers=[kn.WorkerGroup("g", **group)])


def stored(kubectl, k8s, name="demo"):
    return json.loads(kubectl("-n", k8s.namespace, "get", "raycluster", name, "-ojson"))


def edited(spec, edit):
    manifest = spec.to_manifest()
    edit(manifest)
    return kn.ClusterSpec.from_manifest(manifest)


@pytest.mark.operator
def test_the_same_cell_twice_changes_nothing_and_another_design_is_refused(k8s, kubectl):
    cluster = k8s.launch(design())
    first = stored(kubectl, k8s)
    assert k8s.launch(design()) is cluster is k8s.cluster("demo")
    with pytest.raises(kn.Conflict, match="different design"):
        k8s.launch(design(replicas=2))
    after = stored(kubectl, k8s)
    assert (after["metadata"]["uid"], after["spec"]) == (first["metadata"]["uid"], first["spec"])
    row = k8s.clusters().iloc[0]
    assert (row["name"], row.status, row.ready_pods, row.wanted_pods) == ("demo", "starting", 0, 2)


@pytest.mark.operator
def test_what_kubectl_printed_launches_again_but_only_in_its_namespace(k8s, kubectl):
    cluster = k8s.launch(design())
    printed = kn.ClusterSpec.from_manifest(stored(kubectl, k8s))
    assert k8s.launch(printed) is cluster
    cluster.delete()
    assert k8s.launch(printed) is not cluster
    with kn.connect(sandbox=True) as other, pytest.raises(kn.InvalidSpec, match=k8s.namespace):
        other.launch(printed)


@pytest.mark.operator
def test_a_misspelt_field_is_refused_not_dropped(k8s):
    spec = edited(design(), lambda m: m["spec"]["workerGroupSpecs"][0].update(numOfHost=4))
    with pytest.raises(kn.InvalidSpec, match="numOfHost"):
        k8s.launch(spec, check=False)
    assert k8s.clusters().empty


@pytest.mark.operator
def test_a_hidden_value_is_not_sent_for_the_real_one(k8s):
    spec = kn.ClusterSpec("demo", head=kn.Head(env={"HF_TOKEN": "<hidden>"}))
    with pytest.raises(kn.InvalidSpec, match="has <hidden> in place of a value"):
        k8s.launch(spec, check=False)
    files = {"a.py": "token = '<hidden>'"}
    with pytest.raises(kn.InvalidSpec, match="has <hidden> in place of a value"):
        k8s.launch(kn.JobSpec("demo", "python a.py", cluster=kn.ClusterSpec("c"), files=files))
    assert k8s.clusters().empty


def test_an_old_handle_cannot_delete_a_new_cluster(k8s):
    old = k8s.launch(design())
    eventually(lambda: len(old.pods()) == 2)
    old.delete()
    assert old.pods().empty
    k8s.launch(design())
    old.delete()
    assert k8s.clusters()["name"].tolist() == ["demo"]
    with pytest.raises(kn.NotFound, match="was deleted"):
        old.wait()
    with pytest.raises(kn.NotFound, match="It has: demo"):
        k8s.cluster("dmeo")


@pytest.mark.operator
def test_a_slice_without_nodes_stays_pending_with_the_schedulers_reason(k8s, capsys):
    head = kn.Head(pod_template={"spec": {"schedulerName": "nobody"}})
    cluster = k8s.launch(design(accelerator=kn.Slice("v6e", "4x8")).replace(head=head))
    eventually(lambda: cluster.pods().message.notna().sum() == 8)
    with pytest.raises(kn.WaitTimeout, match="nodes are available") as raised:
        cluster.wait(timeout=1)
    assert "nodes are available" in capsys.readouterr().err
    assert raised.value.findings[0].severity == "error"
    assert set(cluster.pods().status) == {"Pending"}
    eventually(lambda: "FailedScheduling" in set(cluster.events().reason))
    assert cluster.tpu().missing.str.contains("Pending").tolist() == [True] * 32


def test_an_interrupt_leaves_the_cluster_and_its_handle_working(k8s, monkeypatch, capsys):
    cluster, show, interrupts = k8s.launch(design()), Progress.show, [KeyboardInterrupt]

    def show_then_interrupt(self, text):
        show(self, text)
        if interrupts:
            raise interrupts.pop()

    monkeypatch.setattr(Progress, "show", show_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        cluster.wait()
    assert "Stopped waiting" in capsys.readouterr().err
    eventually(lambda: len(cluster.pods()) == 2)


def test_a_disk_that_v6e_cannot_attach_is_refused_and_if_forced_fails_as_on_gke(k8s):
    spec = design(accelerator=V6E, spill=kn.SpillVolume("10Gi", storage_class="standard-rwo"))
    with pytest.raises(kn.InvalidSpec, match=r"(?s)cannot attach.*hyperdisk-balanced"):
        k8s.launch(spec)
    cluster = k8s.launch(spec, check=False)
    with pytest.raises(kn.InvalidSpec, match=r"pd-balanced.*ct6e-standard-4t"):
        cluster.wait(timeout=120)
    assert "FailedAttachVolume" in set(cluster.events().reason)


def test_a_claim_for_one_node_is_refused_for_several_pods(k8s, kubectl):
    wants = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "9Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "scratch"}}
    kubectl("-n", k8s.namespace, "create", "-f-", input=json.dumps({**claim, "spec": wants}))
    with pytest.raises(kn.InvalidSpec, match="ReadWriteOnce"):
        k8s.launch(design(replicas=2, spill=kn.SpillVolume(claim="scratch")))


@pytest.mark.operator
def test_a_spec_that_the_operator_rejects_ends_the_wait_early(k8s):
    spec = edited(design(), lambda m: m["spec"]["workerGroupSpecs"][0].update(minReplicas=9))
    with pytest.raises(kn.InvalidSpec, match=r"(?i)minReplicas"):
        k8s.launch(spec, check=False).wait(timeout=120)


@pytest.mark.operator
def test_what_the_cluster_offers(k8s):
    offered = k8s._slices_with_nodes()
    assert (offered[V6E], offered[kn.Slice("v5e", "2x2")], len(offered)) == (2, 2, 4)
    assert [each.disk_type for each in k8s._storage_classes() if each.is_default] == ["pd-balanced"]


def test_closing_leaves_no_thread(sandbox, namespace):
    before = set(threading.enumerate())
    with kn.connect(sandbox=True, namespace=namespace) as k8s:
        cluster = k8s.launch(design())
        cluster._monitor.subscribe(lambda state: None)
        cluster.spill()
        assert set(threading.enumerate()) - before
    eventually(lambda: set(threading.enumerate()) <= before, timeout=20)


def older_cluster(request):
    """KubeRay before token auth, on a GKE cluster with only its default storage class."""
    if request.command == "POST" and "dryRun" not in request.path:
        return status(400, 'strict decoding error: unknown field "spec.authOptions"')
    if request.path.endswith("/demo"):
        return status(404, "not found")
    disks = {"provisioner": "pd.csi.storage.gke.io", "parameters": {"type": "pd-balanced"}}
    is_classes = request.path.endswith("storageclasses")
    return 200, {"items": [{"metadata": {"name": "standard-rwo"}, **disks}] if is_classes else []}


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ({}, r"Upgrade KubeRay.*auth=None"),
        ({"accelerator": V6E, "spill": kn.SpillVolume("10Gi")}, r"(?s)lacks.*kind: StorageClass"),
    ],
)
def test_what_an_older_cluster_lacks_is_named(tmp_path, group, words):
    with fake_api(older_cluster) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        with kn.connect(kubeconfig=config) as k8s, pytest.raises(kn.InvalidSpec, match=words):
            k8s.launch(design(**group))
