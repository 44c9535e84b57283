"""Editing a service on the real API server. Its Pods fit no node, so no Ray starts."""

import pytest

import kuberay_nb as kn
from tests.support import parked
from tests.support.waiting import eventually

pytestmark = pytest.mark.operator


def design(text="app = 1"):
    tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v5e", "2x2"), node_selector={"no": "where"})
    cluster = kn.ClusterSpec("idle", head=kn.Head(node_selector={"no": "where"}), workers=[tpu])
    return kn.ServiceSpec("idle", "app:app", cluster=cluster, files={"app.py": text})


def test_new_files_warn_and_bring_another_cluster(k8s, kubectl):
    service = k8s.launch(design(), check=False)
    first = eventually(lambda: service._cluster_of(service._ref.read())).name
    with pytest.raises(kn.Unreachable, match="No Pod of idle takes requests"):
        service.request("/")
    with pytest.warns(UserWarning, match=r"twice the TPUs \(8 chips\)"):
        service.apply(design("app = 2"))
    eventually(lambda: service.status().pending_cluster != first)
    assert "app = 2" in kubectl("get", "configmaps", "-n", k8s.namespace, "-o", "yaml")
    assert k8s.launch(design("app = 2"), check=False).name == "idle"
    service.delete()


@pytest.mark.scaling
def test_an_edit_of_the_counts_alone_scales_the_running_cluster(k8s):
    service = k8s.launch(design(), check=False)
    cluster = eventually(lambda: service._cluster_of(service._ref.read()))
    spec = design().replace(cluster=design().cluster.replace_group("tpu", replicas=2))
    change = service.apply(spec, check=False)
    eventually(lambda: list(cluster.pods().group).count("tpu") == 2)
    assert service.cluster is cluster
    assert change._costs[1].per_hour > change._costs[0].per_hour
    service.delete()


@pytest.mark.scaling
def test_a_group_that_shrinks_as_another_joins_keeps_a_whole_slice(k8s):
    spec = design().replace(cluster=parked.design())
    service = k8s.launch(spec, check=False)
    cluster = eventually(lambda: service._cluster_of(service._ref.read()))
    eventually(lambda: len(cluster.pods()) == 7)
    first = parked.names(cluster, "tpu")[:2]
    smaller = spec.cluster.replace_group("tpu", replicas=1)
    more = kn.WorkerGroup("more", node_selector=parked.NOWHERE)
    service.apply(
        spec.replace(cluster=smaller.replace(workers=[*smaller.workers, more])), check=False
    )
    eventually(lambda: parked.names(cluster, "more") and len(cluster.pods()) == 6)
    assert parked.names(cluster, "tpu") == first
    service.delete()


def test_what_the_operator_writes_back_is_no_edit(k8s):
    manifest = design().to_manifest()
    [ray] = manifest["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"]
    ray["resources"] = {part: {"cpu": "2000m", "memory": "8192Mi"} for part in ray["resources"]}
    ray["env"] = [*ray.get("env", []), {"name": "EMPTY", "value": ""}]
    spec = kn.ServiceSpec.from_manifest(manifest)
    service = k8s.launch(spec, check=False)
    early, planned = service.spec, service.diff(spec.replace(route_prefix="/new"))
    eventually(lambda: service.status().pending_cluster)
    for same in spec, early, service.spec:
        change = service.diff(same)
        assert (change.diff, change.warnings) == ("", ())
    assert planned.diff.startswith("spec.serveConfigV2")
    service.apply(planned, check=False)
    assert service.spec.route_prefix == "/new"
    service.delete()


@pytest.mark.scaling
def test_the_warning_for_new_tolerations_is_true_of_this_operator(k8s):
    service = k8s.launch(design(), check=False)
    first = eventually(lambda: service.status().pending_cluster)
    manifest = service.spec.to_manifest()
    head = manifest["spec"]["rayClusterConfig"]["headGroupSpec"]
    head["template"]["spec"]["tolerations"] = [{"key": "new", "operator": "Exists"}]
    change = service.diff(kn.ServiceSpec.from_manifest(manifest))
    service.apply(change, check=False)
    if "builds a second cluster" in change.warnings[0]:
        eventually(lambda: service.status().pending_cluster != first)
    else:
        # The operator takes up an added group only where all else is the same to it.
        groups = manifest["spec"]["rayClusterConfig"]["workerGroupSpecs"]
        groups.append({**groups[0], "groupName": "more"})
        service.apply(kn.ServiceSpec.from_manifest(manifest), check=False)
        eventually(lambda: len(k8s.cluster(first).spec.workers) == 2)
    service.delete()


def test_a_stale_change_or_a_remade_service_is_a_conflict(k8s):
    service = k8s.launch(design(), check=False)
    stale = service.diff(design().replace(route_prefix="/mine"))
    service.apply(design().replace(route_prefix="/theirs"))
    with pytest.raises(kn.Conflict):
        service.apply(stale)
    assert service.spec.route_prefix == "/theirs"

    service.delete()
    remade = k8s.launch(design(), check=False)
    for edit in (stale, design().replace(route_prefix="/mine")):
        with pytest.raises(kn.Conflict, match="another service"):
            service.apply(edit)
    assert remade.spec.route_prefix == "/"
    remade.delete()
