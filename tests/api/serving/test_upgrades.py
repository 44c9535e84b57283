"""What an edit leads to, what the operator decides, and when a wait is over."""

import asyncio
import copy
import sys

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.serve import check_service, consequences
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.records import Pod
from kuberay_nb._sandbox.operator import rayservice as rules
from kuberay_nb._sandbox.operator.rayservice import RayServiceReconciler
from kuberay_nb._spec.diff import upgrade_for
from kuberay_nb._spec.layout import groups_of, phase_of
from kuberay_nb._spec.service_status import service_status
from kuberay_nb._views.workloads import service_panel
from tests.api.serving.designs import APPLICATIONS, images


def edited(edit):
    before = images().to_manifest()
    after = copy.deepcopy(before)
    edit(after["spec"]["rayClusterConfig"]["workerGroupSpecs"])
    return before, after


@pytest.mark.parametrize(
    ("edit", "upgrade", "warning"),
    [
        (lambda g: g[0].update(replicas=2, maxReplicas=9), "ignored", "is scaled"),
        (lambda g: g[0]["template"]["spec"].update(tolerations=[{}]), "ignored", "does not pass"),
        (lambda g: g.append({**g[0], "groupName": "b"}), "groups added", "join the running"),
        (lambda g: g.insert(0, {**g[0], "groupName": "b"}), "new cluster", "both (12 chips)"),
        (lambda g: g[0].update(rayStartParams={"a": "b"}), "new cluster", "twice the TPUs"),
        (lambda g: g.clear(), "new cluster", "the nodes of both"),
    ],
)
def test_the_warning_and_the_operator_agree(edit, upgrade, warning):
    before, after = edited(edit)
    old, new = (each["spec"]["rayClusterConfig"] for each in (before, after))
    cluster = {"metadata": {"annotations": rules.cluster_annotations(old)}}
    assert upgrade_for(old, new) == rules.upgrade_of(cluster, after["spec"]) == upgrade
    (said,) = consequences(before, after)
    assert warning in said


@pytest.mark.parametrize(
    ("operator", "warning"),
    [("v1.4.2", "second cluster"), ("v1.5.1", "second cluster"), ("v1.10.0", "does not pass")],
)
def test_old_operators_build_a_cluster_for_new_tolerations(operator, warning):
    before, after = edited(lambda g: g[0]["template"]["spec"].update(tolerations=[{}]))
    (said,) = consequences(before, after, operator)
    assert warning in said


def test_the_strategy_none_builds_no_second_cluster():
    before, after = edited(list.clear)
    after["spec"]["upgradeStrategy"] = {"type": "None"}
    notes = rules.cluster_annotations(before["spec"]["rayClusterConfig"])
    assert rules.upgrade_of({"metadata": {"annotations": notes}}, after["spec"]) == "ignored"
    assert "does not reach" in next(consequences(before, after))


def side(name, status=None, message=""):
    applications = {"images": {"status": status, "message": message}} if status else {}
    return {"rayClusterName": name, "applicationStatuses": applications}


def test_conditions_and_states_through_a_life():
    status, seen = {}, []
    for active, pending, endpoints in [
        ({}, side("a", "DEPLOYING"), 0),
        (side("a", "RUNNING"), {}, 2),
        (side("a"), side("b"), 2),
        (side("a"), side("b"), 0),
        (side("a"), side("b", "DEPLOY_FAILED"), 2),
        (side("b", "RUNNING"), {}, 0),
    ]:
        status = rules.next_status(status, active=active, pending=pending, endpoints=endpoints)
        reasons = [each["reason"] for each in status["conditions"]]
        seen.append((service_status({"status": status}).state, *reasons))
    assert seen == [
        ("starting", "Initializing", "Initializing"),
        ("running", "NonZeroServeEndpoints", "NoPendingCluster"),
        ("upgrading", "NonZeroServeEndpoints", "BothActivePendingClustersExist"),
        ("unhealthy", "ZeroServeEndpoints", "BothActivePendingClustersExist"),
        ("failed", "NonZeroServeEndpoints", "BothActivePendingClustersExist"),
        ("unhealthy", "ZeroServeEndpoints", "NoPendingCluster"),
    ]


def test_a_failed_cluster_that_is_being_replaced_is_not_said_to_serve():
    sides = {"active": side("a", "DEPLOY_FAILED", "boom"), "pending": side("b")}
    status = service_status({"status": rules.next_status({}, **sides, endpoints=1)})
    assert (status.state, status.message) == (
        "unhealthy",
        "The application 'images' is DEPLOY_FAILED. boom b is being built to replace a.",
    )


def test_a_services_cluster_is_ready_though_a_worker_has_no_replica():
    cluster = kn.ClusterSpec("a", workers=[kn.WorkerGroup("cpu")]).to_manifest()
    head = Pod(name="h", uid="h", group=HEAD_GROUP, is_head=True, status="Running", ready=True)

    def phase(status):
        worker = Pod(name="w", uid="w", group="cpu", is_head=False, status=status, ready=False)
        return phase_of(cluster, groups_of(cluster), [head, worker])

    assert phase("Running") == "starting"
    cluster["metadata"]["ownerReferences"] = [{"kind": "RayService"}]
    assert (phase("Running"), phase("CrashLoopBackOff")) == ("ready", "starting")


def test_a_failure_shows_as_text_without_credentials():
    failed = side("a", "DEPLOY_FAILED", "\x1b[31m<script>\x1b[0m\nKeyError: HF_TOKEN=hunter2")
    shown = service_panel(service_status({"status": {"activeServiceStatus": failed}}))
    assert "&lt;script&gt;\nKeyError" in shown
    assert "hunter2" not in shown


def look(applications, *, status="RUNNING", observed=1, edited_at=2, rebuilt_at=0):
    """At generation 2, with an operator that says all is well."""
    resource = images().to_manifest()
    resource["metadata"]["generation"] = 2
    reported = rules.next_status({}, active=side("a", "RUNNING"), pending={}, endpoints=1)
    resource["status"] = {**reported, "observedGeneration": observed}

    def serve(_cluster):
        if applications is None:
            raise kn.Forbidden("no")
        if isinstance(applications, Exception):
            raise applications
        details = {a["name"]: {"status": status, "deployed_app_config": a} for a in applications}
        return {"applications": details}

    return check_service(resource, serve, edited_at=edited_at, rebuilt_at=rebuilt_at)[0]


def test_a_wait_believes_neither_the_success_nor_the_failure_of_an_earlier_spec():
    earlier = [APPLICATIONS[0], {**APPLICATIONS[1], "args": {"a": 1}}]
    assert look(APPLICATIONS)
    assert not look(earlier)
    assert not look(earlier, edited_at=0)
    assert not look(earlier, status="DEPLOY_FAILED")
    assert not look(APPLICATIONS, status="DEPLOYING")
    assert not look(APPLICATIONS, rebuilt_at=2)
    assert not look([], observed=2)
    with pytest.raises(kn.Error, match="failed to deploy"):
        look(APPLICATIONS, status="DEPLOY_FAILED")


def test_a_wait_outlasts_a_cluster_that_was_replaced_as_it_looked():
    assert not look(kn.NotFound("The cluster a was deleted."), observed=2)


def test_who_may_not_reach_ray_waits_for_the_operators_word():
    assert not look(None)
    assert look(None, observed=2)


def test_a_sandbox_without_serve_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    cluster = {"status": {"conditions": [{"type": "HeadPodReady", "status": "True"}]}}
    applications = asyncio.run(
        RayServiceReconciler(
            None, None, None, {"metadata": {"name": "s", "namespace": "n"}}
        )._deploy(cluster)
    )
    resource = images().to_manifest()
    resource["metadata"]["generation"] = 1
    pending = {"rayClusterName": "a", "applicationStatuses": applications}
    resource["status"] = {"pendingServiceStatus": pending, "observedGeneration": 1}

    def serve(_cluster):
        raise kn.Unreachable("Ray answered 501")

    with pytest.raises(kn.Error, match=r"pip install 'ray\[serve\]'"):
        check_service(resource, serve, edited_at=0, rebuilt_at=0)
