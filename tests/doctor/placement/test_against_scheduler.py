"""`fits` against what the real kube-scheduler then does. KUBERAY_NB_CASES sets how many cases."""

import json
import os
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from kuberay_nb._core import labels
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import decode_capacity, read_capacity
from tests.doctor.placement.random_cases import CASE, random_case
from tests.support.waiting import eventually

CASES = int(os.environ.get("KUBERAY_NB_CASES", 30))
BATCH = 30


def set_up(k8s, case):
    client, merge = k8s._client, {"Content-Type": "application/merge-patch+json"}
    for node in case.nodes:
        client.create(paths.NODES, node)
        # Lifts the not-ready taint that admission adds.
        path, spec = f"{paths.NODES}/{node['metadata']['name']}", {"spec": node["spec"]}
        client.request("PATCH", path, headers=merge, body=json.dumps(spec).encode())
    for tenant in case.tenants:
        client.create(paths.core(k8s.namespace, "pods"), tenant)


def outcomes(k8s, cases):
    """By case: True if all its Pods have nodes, False if the scheduler refused one, else None."""
    pods = defaultdict(list)
    for pod in k8s._client.get(paths.core(k8s.namespace, "pods"))["items"]:
        conditions = {
            condition["type"]: condition for condition in pod["status"].get("conditions", [])
        }
        refused = conditions.get("PodScheduled", {}).get("reason") == "Unschedulable"
        state = True if pod["spec"].get("nodeName") else False if refused else None
        pods[pod["metadata"].get("labels", {}).get(labels.RAY_CLUSTER)].append(state)
    return {
        case.name: all(states) if len(states) == wanted and None not in states else None
        for case in cases
        for states, wanted in [(pods[case.name], 1 + sum(g.pods for g in case.spec.workers))]
    }


def run_batch(k8s, cases):
    try:
        for case in cases:
            set_up(k8s, case)
        capacity = read_capacity(k8s._client, k8s.namespace)
        placements = {}
        for case in cases:
            own = tuple(node for node in capacity.nodes if node.labels.get(CASE) == case.name)
            manifest = case.spec.to_manifest()
            placements[case.name] = place(
                manifest, replace(capacity, nodes=own), namespace=k8s.namespace
            )
            k8s._client.create(paths.ray(k8s.namespace, "rayclusters"), manifest)

        def settled():
            # A refusal may be undone a moment later, so it must hold on two looks.
            found = outcomes(k8s, cases)
            assert None not in found.values()
            assert [n for n, p in placements.items() if p.fits and not found[n]] == []
            assert found == outcomes(k8s, cases)
            return found

        scheduled = eventually(settled, timeout=180)
        return [(case, placements[case.name], scheduled[case.name]) for case in cases]
    finally:
        for collection in (
            paths.ray(k8s.namespace, "rayclusters"),
            paths.core(k8s.namespace, "pods"),
        ):
            k8s._client.request("DELETE", collection, params={"gracePeriodSeconds": "0"})
        k8s._client.request("DELETE", paths.NODES, params={"labelSelector": CASE})


def has_rivals(placement):
    groups = Counter(option.pool for option in placement.options if option.room)
    return max(groups.values(), default=0) > 1


@pytest.mark.slow
def test_fits_is_never_contradicted(k8s):
    cases = [random_case(seed) for seed in range(CASES)]
    batches = (cases[start : start + BATCH] for start in range(0, CASES, BATCH))
    results = [result for batch in batches for result in run_batch(k8s, batch)]

    wrong = [(c.name, p.reason) for c, p, scheduled in results if p.fits not in (None, scheduled)]
    assert wrong == []
    answers = Counter(placement.fits for _, placement, _ in results)
    unsure = Counter(scheduled for _, p, scheduled in results if p.fits is None)
    print(f"{CASES} cases: {dict(answers)}; of None, scheduled: {dict(unsure)}")
    assert min(answers[True], answers[False]) >= CASES / 4


def test_the_full_set_of_cases_is_hard_and_mostly_answered():
    """These shares need no scheduler, so they are always taken over all 300."""
    answers, contested = Counter(), 0
    for case in map(random_case, range(300)):
        pods = [{**pod, "metadata": {**pod["metadata"], "namespace": "ml"}} for pod in case.tenants]
        nodes, tenants = (json.dumps({"items": items}).encode() for items in (case.nodes, pods))
        capacity = decode_capacity(nodes, tenants)
        placement = place(case.spec.to_manifest(), capacity, namespace="ml")
        answers[placement.fits] += 1
        contested += case.has_partly_used_slice or has_rivals(placement)
    print(f"{dict(answers)}; {contested} contested")
    assert min(answers[True], answers[False], contested) >= 100
    assert answers[None] < 30
