"""What we say the API server refuses, it does refuse; and what we pass, it takes."""

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import paths
from tests.doctor.design.lookalikes import LOOKALIKES
from tests.doctor.design.manifests import changed
from tests.doctor.design.scenarios import SCENARIOS
from tests.sandbox.operator.building import build_pod
from tests.support.shared import needs_public_files


def refusal(k8s, manifest, kind):
    """Why a dry run of the resource, or of one of a cluster's Pods, fails; None if none does."""
    create = k8s._client.create
    try:
        stored = create(paths.ray(k8s.namespace, f"{kind.lower()}s"), manifest, dryRun="All")
        workers = [group["groupName"] for group in stored["spec"].get("workerGroupSpecs", ())]
        for group in ["headgroup", *workers] if kind == "RayCluster" else ():
            create(paths.core(k8s.namespace, "pods"), build_pod(stored, group), dryRun="All")
    except (kn.InvalidSpec, kn.Forbidden) as error:
        return str(error)
    return None


@needs_public_files
@pytest.mark.parametrize("refused", [True, False])
def test_the_api_server_agrees(k8s, refused):
    # The operator makes this for the head of an autoscaled cluster.
    k8s._client.create(paths.core(k8s.namespace, "serviceaccounts"), {"metadata": {"name": "a"}})
    if refused:
        cases = {f"{s} {s.changes}": (s.manifest, s.kind) for s in SCENARIOS if s.refused}
    else:
        cases = {str(c): (changed(c, kind), kind) for c, kind in [({}, "RayCluster"), *LOOKALIKES]}
    answers = {name: refusal(k8s, *case) for name, case in cases.items()}
    assert {name: why for name, why in answers.items() if bool(why) != refused} == {}
