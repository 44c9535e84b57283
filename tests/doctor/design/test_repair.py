"""A repair never leaves a new error, and `fixable` promises only what it does."""

import base64
import json

import pytest
import yaml
from hypothesis import Phase, given
from hypothesis import strategies as st

import kuberay_nb as kn
from kuberay_nb._actions.launch import prepare
from tests.doctor.design.changes import JOB
from tests.doctor.design.manifests import changed, valid
from tests.doctor.design.scenarios import SCENARIOS
from tests.doctor.design.test_mutations import mutants, slots
from tests.support.seeding import seeded

ENV = {"pip": ["requests==2.26.0"], "env_vars": {"HF_TOKEN": "planted9marker"}}
ENCODED = base64.encodebytes(json.dumps(ENV).encode()).decode()


def errors(spec):
    return {(f.code, f.field) for f in kn.check(spec) if f.severity == "error"}


@st.composite
def mixtures(draw):
    """Several mistakes at once, and then a typo that may hide one of them."""
    first, *others = draw(st.lists(st.sampled_from(SCENARIOS), min_size=1, max_size=3))
    changes, manifest = first.changes, first.manifest
    for other in (other for other in others if other.kind in ("RayCluster", first.kind)):
        try:
            manifest = changed(changes | other.changes, first.kind)
            changes = changes | other.changes
        except kn.InvalidSpec:
            continue  # the first mistake took the place of the second
    keys = [(holder, key) for holder, key in slots(manifest["spec"]) if isinstance(key, str)]
    if keys and draw(st.booleans()):
        holder, key = keys[draw(st.integers(0, len(keys) - 1))]
        holder[key + key[-1]] = holder.pop(key)
    return manifest


@pytest.mark.slow
@seeded(50, phases=[Phase.generate])
@given(mixtures() | mutants(), st.data())
def test_no_repair_leaves_a_new_error(manifest, data):
    spec = kn.ClusterSpec._view(manifest)
    before = errors(spec)
    assert errors(kn.repair(spec).spec) <= before
    if fixable := [finding for finding in kn.check(spec) if finding.fixable]:
        one = fixable[data.draw(st.integers(0, len(fixable) - 1))]
        after = kn.repair(spec, findings=[one]).spec
        assert after != spec and errors(after) <= before


@pytest.mark.parametrize("key", ["runtimeEnv", "runtimeEnvYAML"])
@pytest.mark.parametrize("value", [ENCODED, json.dumps(ENV), ENV], ids=["base64", "json", "map"])
def test_an_old_runtime_env_becomes_plain_yaml_and_stays_out_of_the_diff(key, value):
    old = changed({"apiVersion": "ray.io/v1alpha1", f"spec {key}": value}, JOB)
    repair = kn.repair(kn.JobSpec.from_manifest(old))
    assert yaml.safe_load(repair.spec.to_manifest()["spec"]["runtimeEnvYAML"]) == ENV
    assert kn.check(repair.spec) == []
    assert "planted9marker" not in repair.diff and ENCODED[:40] not in repair.diff


@pytest.mark.parametrize(
    "changes",
    [
        {"spec runtimeEnv": "not base64"},
        {"workers ray imagePullPolicyy": "Sometimes"},
    ],
)
def test_a_fix_that_would_uncover_an_error_without_one_is_left_to_the_user(changes):
    spec = kn.JobSpec._view(changed(changes, JOB))
    first = kn.check(spec)[0]
    assert (first.code, first.fixable) == ("misspelt-field", False)
    assert kn.repair(spec).spec == spec


def test_the_old_api_version_is_launched_as_the_current_one():
    old = changed({"apiVersion": "ray.io/v1alpha1"})
    assert prepare(old, namespace="a") == prepare(valid(), namespace="a")
