"""What each lesson's text says of a cell's result. Each runs in the kernel, right after its cell.

A parameter gets the lesson's variable of that name, and `shown` the text of the cell's output.
"""

import re

import kuberay_nb as kn

MIB = 2**20
EXPECTATIONS = {}
# What the text tells a student to look for, in the widget that this cell shows.
ON_SCREEN = {
    (2, "cell-08"): ("Slices", "Precision", "KV cache"),
    (2, "cell-16"): ("Tokens a second", "bound by", "best trade-offs", "Halve or double the batch"),
    (3, "cell-12"): ("Spilling", "Charts"),
    (7, "cell-12"): ("Send", "At a time"),
    (9, "cell-05"): ("Play", "On disk"),
}


def after(lesson, cell_id):
    return lambda expectation: EXPECTATIONS.setdefault((lesson, cell_id), expectation)


def first_code(shown):
    return re.search(r"code='([a-z-]+)'", shown)[1]


@after(1, "cell-07")
def the_planner_showed_the_disk_that_the_design_gets(planner, tpu):
    assert planner._class.chosen.name == tpu.spill.storage_class


@after(1, "pods")
def every_host_and_the_head_is_ready(pods):
    assert pods.ready.sum() == 5


@after(1, "spill")
def every_worker_spilled_and_the_head_did_not(spill):
    written = spill.spilled_total_bytes.fillna(0)
    assert list(written > 0) == list(spill.group == "tpu")
    assert written.sum() <= 1.51 * 2**30


@after(2, "hosts")
def four_pods(shown):
    assert "16 chips on 4 hosts" in shown


@after(2, "cell-08")
def it_opens_on_the_eight_chips(fitter):
    assert fitter.value == kn.Slice("v6e", "2x4")


@after(2, "picks")
def the_cheapest_hour_makes_a_dearer_and_longer_run(fit, hours_and_dollars, training):
    cheapest, best = (
        hours_and_dollars(kn.estimate("llama-3-8b", tpu, **training))
        for tpu in (fit.cheapest, fit.best_value)
    )
    assert cheapest[0] > best[0] and cheapest[1] > best[1]


@after(2, "by_hand")
def the_manifest_has_an_error(manifest):
    assert any(finding.severity == "error" for finding in kn.check(manifest))


@after(2, "repair")
def the_repair_gives_the_slice(repair, tpu):
    assert repair.spec.group("tpu").accelerator == tpu


@after(2, "by_design")
def the_design_is_sound_and_its_settings_are_picked_out(spec, shown):
    assert not kn.check(spec)
    values = [line.split(": ")[1] for line in shown.splitlines()]
    assert values == ["2", "4", "'4'", "'4'", "tpu-v5p-slice", "2x2x4"]


@after(2, "tidy")
def the_manifest_has_gone(manifest):
    assert not manifest.exists()


@after(3, "measured")
def one_job_wrote_between_the_least_and_the_plan(measured, plan):
    assert 380 * MIB <= measured.spilled_total_bytes <= plan.bytes_per_pod
    assert measured.spilled_live_bytes == 0


@after(4, "tally")
def both_cpu_nodes_are_too_small(shown):
    assert "2 Insufficient cpu" in shown


@after(4, "too_large")
def the_pod_is_too_large(shown):
    assert first_code(shown) == "pod-too-large"


@after(4, "unwelcome")
def the_taint_keeps_it_out(shown):
    assert first_code(shown) == "taint-not-tolerated"


@after(4, "wide")
def no_pool_has_the_shape(k8s, wide):
    assert k8s.preflight(kn.ClusterSpec("wide", workers=[wide])).fits is False


@after(5, "in_part")
def one_host_is_placed(train):
    assert train.pods().query("group == 'tpu'").node.count() == 1


@after(5, "incomplete")
def the_slice_is_incomplete(shown):
    assert first_code(shown) == "slice-incomplete"


@after(5, "whole")
def every_pod_is_placed(train):
    assert train.pods().node.count() == 3


@after(5, "volcano")
def the_gang_waits(shown):
    assert first_code(shown) == "gang-waiting"


@after(5, "kueue")
def the_queue_is_too_small(shown):
    assert first_code(shown) == "kueue-waiting"
    assert "maximum capacity (12)" in shown


@after(6, "candidates")
def small_slices_do_not_add_up(found):
    assert found and not any("small" in each.pools for each in found)


@after(6, "profile")
def the_profile_gives_a_tolerated_slice(train, shown):
    assert train.accelerator == kn.Slice("v6e", "4x4")
    assert "NoSchedule" in shown


@after(6, "no_fit")
def it_is_sound_and_only_the_nearest_design_fits(spec, report, inventory):
    assert not kn.check(spec)
    assert report.fits is False
    assert kn.preflight(report.nearest, inventory).fits
    assert report.nearest.group("load").replicas == 2


@after(6, "tidy")
def the_profile_has_gone(team_file):
    assert not team_file.exists()


@after(7, "replicas")
def one_replica_runs_on_the_worker(service):
    [replica] = service.replicas().itertuples()
    assert replica.state == "RUNNING" and "worker" in replica.pod


@after(7, "picture")
def it_answers_with_a_picture(service):
    assert service.request("/imagine", params={"prompt": "a"}).content_type == "image/png"


@after(7, "timed")
def lone_requests_wait_and_a_crowd_is_under_way_together(shown, results):
    assert float(re.search(r"1 at a time: ([\d.]+) s", shown)[1]) >= 4
    assert list(results.status) == [200] * 8
    elapsed = (results.start_seconds + results.latency_seconds).max() - results.start_seconds.min()
    assert results.latency_seconds.sum() > 2 * elapsed


@after(7, "new_file")
def only_a_new_file_needs_a_second_cluster(change, service, spec):
    assert "a second cluster" in str(change.warnings)
    assert "a second cluster" not in str(service.diff(spec.replace(route_prefix="/v2")).warnings)


@after(8, "plan")
def three_pools_hold_the_design(plan, spec):
    assert (plan.steps["kind"] == "node pool").sum() == 3
    assert kn.preflight(spec, plan.inventory).fits


@after(8, "weekend")
def empty_pools_cost_next_to_nothing(plan):
    assert plan.idle_price_per_hour < plan.price_per_hour / 100


@after(8, "studio")
def the_studio_has_reached_no_cluster(studio):
    assert studio.k8s is None and studio.cluster is None


@after(9, "pods")
def the_workers_are_healthy_replacements(pods):
    assert pods.ready.all() and not pods.restarts.any()
    assert pods.created.idxmin() == pods.index[pods.host.isna()][0]


@after(9, "volumes")
def the_fullest_volume_was_evicted(hosts, evicted):
    assert hosts.volume_used_bytes.idxmax() == evicted["pod"]


@after(9, "warnings")
def two_insights_gave_notice(first_seen):
    assert {"volume-filling", "tpu-idle-while-spilling"} <= set(first_seen)


@after(9, "sized")
def the_new_volume_is_a_disk_of_its_own(plan):
    assert plan.volume.kind == "ephemeral"


@after(9, "cell-18")
def the_planner_spreads_a_third_as_the_recording_did(hosts):
    plan = kn.plan_spill("600Gi", pattern="hold", pods=4, object_store="60Gi", skew=1 / 3)
    spilled = hosts.spilled_total_bytes
    assert abs(plan.live_bytes_per_pod / plan.data_bytes - spilled.min() / spilled.sum()) < 0.01


@after(9, "report")
def the_report_names_the_pod(report, evicted):
    assert evicted["pod"] in report.read_text(encoding="utf-8")


@after(10, "curves")
def the_hosts_agree_and_training_went_on(curves, curve):
    assert curves == [curve] * 4
    assert len(curve) == 60 and curve[-1] < curve[30] < curve[0]


@after(10, "hang")
def no_step_ends(shown):
    assert "0 of 5 steps done" in shown


@after(10, "freed")
def every_step_ends(shown):
    assert "5 of 5 steps done" in shown
