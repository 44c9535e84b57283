"""Autopilot's default of 1 GiB of ephemeral storage, as a dry run shows it."""

import pytest

import kuberay_nb as kn
from kuberay_nb._core.manifest import put
from kuberay_nb._doctor import admission
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.preflight_context import DryRun, PreflightContext, PreflightInputs
from kuberay_nb._doctor.preflight_rules import small_disk
from kuberay_nb._doctor.resource import Resource

LIMIT = ("spec", "containers", 0, "resources", "limits", "ephemeral-storage")


@pytest.mark.parametrize(("given", "warnings"), [("1Gi", 1), ("10Gi", 0), (None, 0)])
def test_a_small_disk_that_the_design_did_not_ask_for_is_reported(given, warnings):
    resource = Resource(kn.ClusterSpec("demo").to_manifest())
    put(pod := admission.first_pod(resource.head), LIMIT, given)
    runs = {resource.head.spec.path: DryRun(Field.of(pod))}
    context = PreflightContext(resource, PreflightInputs(pod_dry_runs=runs))
    assert len(list(small_disk.find(context))) == warnings
