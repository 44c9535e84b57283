"""Editing a service on the real API server. Its Pods fit no node, so no Ray starts."""

import pytest

import kuberay_nb as kn
from tests.support.waiting import eventually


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


def test_an_edit_of_the_counts_alone_scales_the_running_cluster(k8s):
    service = k8s.launch(design(), check=False)
    cluster = eventually(lambda: service._cluster_of(service._ref.read()))
    spec = design().replace(cluster=design().cluster.replace_group("tpu", replicas=2))
    change = service.apply(spec, check=False)
    eventually(lambda: list(cluster.pods().group).count("tpu") == 2)
    assert service.cluster is cluster
    assert change._costs[1].per_hour > change._costs[0].per_hour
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
