"""Every design rule fires, alone, where it should; and its mechanical fix works."""

import pytest

import kuberay_nb as kn
from kuberay_nb._doctor.all_rules import DESIGN_RULES
from kuberay_nb._doctor.resource import CLUSTER_PATHS
from tests.doctor.design.changes import env, everywhere
from tests.doctor.design.lookalikes import LOOKALIKES
from tests.doctor.design.manifests import changed, valid
from tests.doctor.design.scenarios import SCENARIOS


def repaired(manifest):
    # Not from_manifest, which takes only a well-spelt RayCluster.
    return kn.repair(kn.ClusterSpec._view(manifest)).spec.to_manifest()


def test_every_rule_has_a_scenario():
    assert {rule.code for rule in DESIGN_RULES} == {scenario.code for scenario in SCENARIOS}


@pytest.mark.parametrize("kind", CLUSTER_PATHS)
def test_the_manifests_that_scenarios_start_from_are_clean(kind):
    assert kn.check(valid(kind)) == []


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_a_mistake_gets_its_finding_and_no_symptom(scenario):
    findings = kn.check(scenario.manifest)
    assert (findings[0].code, findings[0].severity) == (scenario.code, scenario.severity)
    assert [finding for finding in findings[1:] if finding.severity != "note"] == []


@pytest.mark.parametrize(("changes", "kind"), LOOKALIKES)
def test_what_only_looks_wrong_is_clean(changes, kind):
    assert kn.check(changed(changes, kind)) == []


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_a_repair_removes_what_is_fixable_and_adds_no_error(scenario):
    before, after = kn.check(scenario.manifest), kn.check(repaired(scenario.manifest))
    assert not [finding for finding in before if finding.fixable and finding in after]
    assert not [
        finding for finding in after if finding.severity == "error" and finding not in before
    ]


def test_replicas_that_counted_hosts_are_repaired_to_one_slice_not_four():
    wrong = changed({"slice numOfHosts": None, "slice replicas": 4, "slice maxReplicas": 8})
    assert repaired(wrong) == changed({"slice maxReplicas": 2})


def test_a_field_is_never_moved_to_a_guessed_group():
    assert repaired(changed({"head replicas": 3})) == valid()
    assert not kn.check(changed({"cluster nodeSelector": {"a": "b"}}))[0].fixable


def test_each_placeholder_is_reported_once_where_it_does_most_harm():
    changes = {f"{group} ray image": "$REPO/ray:$TAG" for group in ("workers", "slice")}
    tag, repo = kn.check(changed({"head ray env": env(A="$TAG"), **changes}))
    assert "$REPO" in repo.message and "1 other place " in repo.message
    assert "$TAG" in tag.message and "2 other places" in tag.message
    assert (tag.severity, tag.field) == ("error", repo.field)


def test_an_old_ray_is_told_how_it_can_spill():
    old = everywhere("rayproject/ray:2.40.0", "2.40.0")
    found = kn.check(changed({**old, "head params object-spilling-directory": "/a"}))
    assert "RAY_object_spilling_config" in found[0].fix


def test_two_mistakes_are_both_reported():
    findings = kn.check(changed({"workers replicas": "1", "slice numOfHosts": 2}))
    assert [finding.code for finding in findings] == ["wrong-type", "tpu-host-count"]


def test_sizes_that_are_compared_are_in_one_kind_of_unit():
    (found,) = kn.check(changed({"head params object-store-memory": str(9 * 2**30)}))
    assert found.message.endswith("is 9 GiB, but its memory limit is only 8 GiB.")
