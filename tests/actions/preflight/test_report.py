"""The report, from an inventory alone."""

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.preflight import Preflight
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._doctor.admission import first_pod
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.preflight_context import DryRun, PreflightInputs
from kuberay_nb._doctor.resource import Resource
from tests.actions.preflight.cases import V6E, design, edited

INVENTORY = kn.Inventory(
    {"cpu": {"machine_type": "n2-standard-8"}, "tpu": {"tpu": "v6e 4x4"}},
)
TOO_MANY = design(accelerator=V6E, replicas=2)


def test_a_design_that_fits_says_what_needs_a_cluster(tmp_path):
    INVENTORY.save(tmp_path / "inventory.yaml")
    report = kn.preflight(design(accelerator=V6E), tmp_path / "inventory.yaml")
    assert (report.ok, report.fits, report.nearest) == (True, True, None)
    assert "quotas, rights, storage (no cluster)" in report.findings[-1].message
    rows = report.placement.set_index(["group", "pool"])
    assert list(rows) == ["candidate", "room", "pods", "reason"]
    assert rows.loc["g", "tpu"].tolist()[:3] == [True, 1, 4]
    assert rows.candidate.tolist() == rows.reason.isna().tolist()


def test_a_design_that_does_not_fit_offers_one_that_does():
    report = kn.preflight(TOO_MANY, INVENTORY)
    assert (report.ok, report.fits, report.findings[0].message) == (False, False, report.reason)
    assert report.nearest.workers[0].replicas == 1
    assert kn.preflight(report.nearest, INVENTORY).fits is True
    for shown in (repr(report), report._repr_html_()):
        assert "1 error" in shown and "Does not fit." in shown
        assert shown.count("1 of the 2 whole slices") == shown.count("Nearest design") == 1


def test_a_code_is_silenced_by_argument_or_annotation_and_a_misspelt_one_is_refused():
    marks = {"kuberay-nb/ignore": "does-not-fit"}
    marked = edited(TOO_MANY, lambda m: m["metadata"].update(annotations=marks))
    silenced = kn.preflight(TOO_MANY, INVENTORY, ignore=["does-not-fit"])
    assert (silenced.ok, silenced.fits) == (True, False)
    assert kn.preflight(marked, INVENTORY).ok
    with pytest.raises(kn.InvalidSpec, match="does-not-fit"):
        kn.preflight(TOO_MANY, INVENTORY, ignore=["doesnt-fit"])


def test_a_path_is_refused_with_the_way_to_load_it():
    with pytest.raises(kn.InvalidSpec, match=r"kn\.load"):
        kn.preflight("cluster.yaml", INVENTORY)


def test_names_stay_text():
    def rename(manifest):
        manifest["metadata"]["name"] = manifest["spec"]["workerGroupSpecs"][0]["groupName"] = "<q>"

    page = kn.preflight(edited(design(), rename), INVENTORY)._repr_html_()
    assert "&lt;q&gt;" in page and "<q>" not in page


def test_a_report_with_checks_left_out_does_not_read_as_clean():
    report = kn.preflight(design(), INVENTORY)
    assert repr(report).startswith("Preflight of demo: no errors found, not fully checked\n")
    assert "No errors found, not fully checked" in report._repr_html_()


def test_a_pod_that_leaves_a_planned_node_no_room_for_system_pods_may_not_fit():
    def fits(cpu):
        pools = {"head": {"cpu": 4, "memory": "16Gi"}, "big": {"machine_type": "n2-standard-8"}}
        head = kn.Head(node_selector={"cloud.google.com/gke-nodepool": "head"})
        return kn.preflight(design(head=head, cpu=cpu), kn.Inventory(pools))

    assert [fits(cpu).fits for cpu in (7, 7.8, 8)] == [True, None, False]
    assert "system Pods" in fits(7.8).reason


def test_the_nearest_design_leaves_room_for_system_pods():
    pools = {"head": {"cpu": 4, "memory": "16Gi"}, "big": {"machine_type": "n2-standard-8"}}
    head = kn.Head(node_selector={"cloud.google.com/gke-nodepool": "head"})
    inventory = kn.Inventory(pools)
    nearest = kn.preflight(design(head=head, memory="64Gi"), inventory).nearest
    assert kn.preflight(nearest, inventory).fits is True


def test_a_nearest_design_that_may_not_fit_says_why():
    inventory = kn.Inventory({"cpu": {"machine_type": "n2-standard-16"}})
    report = kn.preflight(design(cpu=8, replicas=2, pod={"hostNetwork": True}), inventory)
    assert kn.preflight(report.nearest, inventory).fits is None
    assert "host ports" in repr(report).partition("Nearest design")[2]


def test_more_disks_than_a_node_is_sure_to_attach_may_not_fit():
    def report(replicas):
        spec = design(cpu=1, memory="2Gi", replicas=replicas, spill=kn.SpillVolume("10Gi"))
        return kn.preflight(spec, kn.Inventory({"cpu": {"machine_type": "n2-standard-64"}}))

    assert (report(15).fits, report(16).fits) == (True, None)
    assert "attach 16 disks" in report(16).reason


def test_the_nearest_design_stays_on_the_nodes_that_admission_selects():
    spec, pool = design(cpu=12, memory="4Gi"), {"cloud.google.com/gke-nodepool": "small"}
    pools = {"small": {"machine_type": "n2-standard-8", "nodes": 2}}
    inventory = kn.Inventory({**pools, "large": {"machine_type": "n2-standard-32"}})
    group = Resource(spec.to_manifest()).workers[0]
    pod = first_pod(group)
    pod["spec"]["nodeSelector"] = pool
    inputs = PreflightInputs(pod_dry_runs={group.spec.path: DryRun(admitted=Field.of(pod))})
    report = Preflight(spec, inputs, Capacity(nodes=inventory._nodes()), ())
    assert report.fits is False and kn.preflight(spec, inventory).fits
    assert kn.preflight(report.nearest, kn.Inventory(pools)).fits
    assert report.nearest.workers[0].node_selector == {}
