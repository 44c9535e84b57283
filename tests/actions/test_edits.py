"""Operations on the real API server and an operator. No Ray starts here."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.scale import plan_scale
from kuberay_nb._api.protocols import ClusterAdapter
from kuberay_nb._kube import paths
from tests.support.parked import SECRET, design, edit_pod, launched, make_ready, names, stored, user
from tests.support.waiting import eventually

pytestmark = pytest.mark.operator


def counts(cluster, name):
    group = cluster.spec.group(name)
    return group.replicas, group.min_replicas, group.max_replicas


def slices(cluster):
    pods = cluster.pods().query("group == 'tpu'")
    return {index: list(hosts.pod) for index, hosts in pods.groupby("slice")}


@pytest.mark.scaling
def test_scaling_is_by_slices_and_wait_outlasts_the_pods_that_go(k8s):
    cluster = launched(k8s)
    make_ready(k8s, cluster)
    cluster.wait(quiet=True)
    held = names(cluster, "tpu")
    for pod in held:
        edit_pod(k8s, pod, "/metadata/finalizers", ["test.example/hold"])
    change = cluster.scale("tpu", 1)
    assert change.price_before - change.price_after == pytest.approx(8 * 4.2, rel=0.1)
    with pytest.raises(kn.WaitTimeout, match="has not taken effect"):
        cluster.wait(timeout=0.5, quiet=True)
    for pod in held:
        edit_pod(k8s, pod, "/metadata/finalizers", [])
    cluster.wait(quiet=True)
    assert len(names(cluster, "tpu")) == 2

    cluster.scale("tpu", 3)
    with pytest.raises(kn.WaitTimeout, match="of 9 Pods"):
        cluster.wait(timeout=1, quiet=True)
    assert counts(cluster, "tpu") == (3, 3, 3)
    assert k8s.launch(design()) is cluster
    assert not cluster.scale("tpu", 3)
    with pytest.raises(kn.InvalidSpec, match="Did you mean 'tpu'"):
        cluster.scale("tpus", 1)


def test_two_users_may_scale_different_groups_at_once_but_not_the_same(k8s):
    ours = launched(k8s)
    with kn.connect(sandbox=True, namespace=k8s.namespace) as other:
        theirs = other.cluster("demo")
        plans = [
            (ours, plan_scale(ours._editor.live(), "tpu", replicas=1)),
            (theirs, plan_scale(theirs._editor.live(), "cpu", replicas=3)),
        ]
        late = plan_scale(theirs._editor.live(), "tpu", replicas=5)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda pair: pair[0].apply(pair[1]), plans))
        with pytest.raises(kn.Conflict, match="changed or replaced meanwhile"):
            theirs.apply(late)
    assert [group.replicas for group in ours.spec.workers] == [1, 3]


def test_with_the_autoscaler_only_bounds_move(k8s):
    cluster = k8s.launch(design().replace_group("cpu", min_replicas=0, max_replicas=4))
    with pytest.raises(kn.InvalidSpec, match="min_replicas=3"):
        cluster.scale("cpu", 3)
    cluster.scale("cpu", min_replicas=3)
    assert counts(cluster, "cpu") == (3, 3, 4)
    cluster.scale("cpu", min_replicas=0, max_replicas=1)
    assert counts(cluster, "cpu") == (3, 0, 1)
    cluster.apply(design().replace_group("cpu", replicas=0, min_replicas=0, max_replicas=9))
    assert counts(cluster, "cpu") == (3, 0, 9)


@pytest.mark.scaling
def test_a_host_takes_its_slice_and_stale_names_are_cleared(k8s):
    cluster = launched(k8s)
    tpu, cpu = names(cluster, "tpu"), names(cluster, "cpu")
    with pytest.raises(kn.InvalidSpec, match="is the head"):
        cluster.remove_workers([cpu[0], *names(cluster, "headgroup")])
    change = cluster.remove_workers([tpu[1], cpu[0]])
    assert set(change.removals) == {*tpu[:2], cpu[0]}
    eventually(lambda: (names(cluster, "tpu"), names(cluster, "cpu")) == (tpu[2:], cpu[1:]))
    with pytest.raises(kn.NotFound, match="nothing was removed"):
        cluster.remove_workers(cpu[0])
    cluster.remove_workers(cpu[1])
    group = stored(k8s)["spec"]["workerGroupSpecs"][1]
    assert (group["replicas"], group["scaleStrategy"]) == (0, {"workersToDelete": cpu[1:]})


@pytest.mark.scaling
@pytest.mark.parametrize("how", ["scale", "apply"])
def test_shrinking_takes_whole_slices_the_broken_first_and_then_the_highest(k8s, how):
    cluster = k8s.launch(design().replace_group("tpu", replicas=4))
    eventually(lambda: len(cluster.pods()) == 11)
    make_ready(k8s, cluster)
    before = slices(cluster)
    edit_pod(k8s, before[1][0], "/status/conditions", [], "status")
    change = cluster.scale("tpu", 2) if how == "scale" else cluster.apply(design())
    eventually(lambda: len(cluster.pods()) == 7)
    assert slices(cluster) == {0: before[0], 2: before[2]}
    assert (set(change.removals), change.restarts) == ({*before[1], *before[3]}, ())
    assert not cluster.diff(design())


@pytest.mark.scaling
def test_a_multislice_job_keeps_its_coordinator_even_if_that_is_not_ready(k8s):
    cluster = launched(k8s, design().replace_group("tpu", multislice=True))
    make_ready(k8s, cluster)
    before = slices(cluster)
    edit_pod(k8s, before[0][0], "/status/conditions", [], "status")
    cluster.scale("tpu", 1)
    eventually(lambda: slices(cluster) == {0: before[0]})


@pytest.mark.scaling
def test_a_pod_stays_named_while_it_terminates(k8s):
    cluster = k8s.launch(design().replace_group("cpu", replicas=3))
    eventually(lambda: len(cluster.pods()) == 8)
    slow, second, spared = sorted(names(cluster, "cpu"))
    edit_pod(k8s, slow, "/metadata/finalizers", ["test.example/hold"])
    cluster.remove_workers(slow)
    eventually(lambda: "Terminating" in set(cluster.pods().status))
    assert cluster.remove_workers(second).removals == (second,)
    group = stored(k8s)["spec"]["workerGroupSpecs"][1]
    assert (group["replicas"], group["scaleStrategy"]) == (1, {"workersToDelete": [slow, second]})
    edit_pod(k8s, slow, "/metadata/finalizers", [])
    eventually(lambda: names(cluster, "cpu") == [spared])


def test_suspend_and_resume_replace_every_pod_even_back_to_back(k8s):
    cluster = launched(k8s)
    first = set(cluster.pods().pod)
    cluster.suspend()
    cluster.resume()
    assert not first & set(cluster.pods().query("status != 'Terminating'").pod)
    eventually(lambda: len(pods := set(cluster.pods().pod)) == 7 and not first & pods)
    cluster.suspend()
    cluster.wait(quiet=True)
    assert cluster.pods().empty
    with kn.connect(sandbox=True, namespace=k8s.namespace) as restarted:
        again = restarted.cluster("demo")
        again.suspend()
        again.wait(timeout=5, quiet=True)
    change = cluster.apply(design().replace_group("cpu", replicas=1))
    assert (change.price_after, change.warnings) == (0, ())
    assert stored(k8s)["spec"]["suspend"] is True


def test_what_kueue_or_an_owner_decides_is_refused(k8s):
    cluster = k8s.launch(design(labels={"kueue.x-k8s.io/queue-name": "team"}), check=False)
    with pytest.raises(kn.Conflict, match="Kueue decides"):
        cluster.suspend()
    # The garbage collector leaves alone an owner whose kind it cannot look up.
    owner = {"apiVersion": "absent.example/v1", "kind": "RayService", "name": "app", "uid": "1"}
    adopt = {"op": "add", "path": "/metadata/ownerReferences", "value": [owner]}
    k8s._client.patch(paths.ray(k8s.namespace, "rayclusters", "demo"), [adopt])
    owned = kn.Cluster(k8s._client, stored(k8s))
    for act in (owned.suspend, owned.delete, lambda: owned.apply(design())):
        with pytest.raises(kn.Conflict, match=r"k8s.service\('app'\)"):
            act()
    assert stored(k8s)["metadata"]["generation"] == 1


def test_scaling_a_multislice_group_advises_only_a_call_that_would_work(k8s):
    cluster = launched(k8s, design().replace_group("tpu", multislice=True))

    def warnings():
        return " ".join(plan_scale(cluster._editor.live(), "tpu", replicas=3).warnings)

    assert "restart=True" in warnings()
    owner = {"apiVersion": "absent.example/v1", "kind": "RayService", "name": "app", "uid": "1"}
    adopt = {"op": "add", "path": "/metadata/ownerReferences", "value": [owner]}
    k8s._client.patch(cluster._ref.path, [adopt])
    assert warnings().endswith("until they restart.")


def test_apply_shows_then_restarts_only_what_it_must(k8s):
    cluster = launched(k8s)
    tpu, cpu = names(cluster, "tpu"), names(cluster, "cpu")
    assert not cluster.diff(design())
    assert not cluster.apply(cluster.spec)
    assert k8s.launch(design()) is cluster

    edited = design().replace_group("cpu", memory="9Gi", env={"HF_TOKEN": "another-credential"})
    change = cluster.diff(edited)
    assert set(change.restarts) == set(cpu)
    assert "+ 9Gi" in change.diff
    assert "a hidden value changes" in change.diff
    for text in (repr(change), change._repr_html_()):
        assert SECRET not in text
        assert "another-credential" not in text
    assert "Needs a restart of 2 Pods" in repr(cluster.apply(change))
    assert names(cluster, "cpu") == cpu
    assert k8s.launch(edited) is cluster
    with pytest.raises(kn.Conflict, match="different design"):
        k8s.launch(design())
    with pytest.raises(kn.Conflict, match="meanwhile"):
        cluster.apply(change)

    with kn.connect(sandbox=True, namespace=k8s.namespace) as next_kernel:
        assert set(next_kernel.cluster("demo").apply(edited, restart=True).restarts) == set(cpu)
    eventually(lambda: len(set(names(cluster, "cpu")) - set(cpu)) == 2)
    assert names(cluster, "tpu") == tpu
    assert not cluster.diff(edited).restarts
    assert "pods-outdated" not in [finding.code for finding in cluster.diagnose()]
    assert len(cluster.diff(edited.replace_group("head", memory="9Gi")).restarts) == 7

    assert set(cluster.apply(edited.replace(workers=edited.workers[1:])).removals) == set(tpu)
    eventually(lambda: not names(cluster, "tpu"))


def by_hand(cluster, path, value):
    step = {"op": "replace", "path": f"/spec/workerGroupSpecs/{path}", "value": value}
    cluster._client.patch(cluster._ref.path, [step])


def test_a_new_value_by_kubectl_is_seen_everywhere_and_shown_nowhere(k8s, tmp_path):
    cluster = launched(k8s)
    cpu, source = names(cluster, "cpu"), ClusterAdapter(cluster)
    source.subscribe(lambda state: None)
    by_hand(cluster, "1/template/spec/containers/0/env/0/value", "another-credential")
    eventually(lambda: source.state.outdated == tuple(cpu))
    with kn.connect(sandbox=True, namespace=k8s.namespace) as unwatched:
        report = unwatched.cluster("demo").report(tmp_path / "report.html").read_text()
    assert "2 outdated Pods" in report
    saved = cluster.snapshot(tmp_path / "snapshot.yaml")
    for findings in (cluster.diagnose(), kn.check(saved)):
        [found] = [finding for finding in findings if finding.code == "pods-outdated"]
        assert "2 Pods of group 'cpu' did not get an edit of env" in found.message
    digest = stored(k8s)["metadata"]["annotations"]["kuberay-nb/spec-hash"]
    for hidden in (SECRET, "another-credential", digest):
        assert hidden not in saved.read_text() + report + repr(source.state)
    with pytest.warns(UserWarning, match=f"does not restart {', '.join(cpu)}") as warned:
        change = cluster.apply(cluster.spec, restart=True)
    assert not change
    assert change.warnings == (str(warned[0].message),)
    assert warned[0].filename == __file__
    source.controls.plan_restart().apply(restart=False, allow_eviction=False)
    eventually(lambda: len(set(names(cluster, "cpu")) - set(cpu)) == 2)
    assert not cluster.diff(cluster.spec).warnings


@pytest.mark.filterwarnings("ignore:This does not restart")
def test_pods_that_a_policy_rewrote_outlast_the_restart_of_another_group(k8s):
    cluster = launched(k8s)
    kept, cpu = names(cluster, "headgroup") + names(cluster, "tpu"), names(cluster, "cpu")
    for pod in kept:
        edit_pod(k8s, pod, "/spec/containers/0/image", "approved.example/other:1")
    edited = design().replace_group("cpu", memory="9Gi")
    change = cluster.apply(edited, restart=True)
    assert set(change.restarts) == set(cpu)
    assert "does not restart" in change.warnings[0]
    assert not cluster.apply(edited, restart=True)
    cluster.apply(edited.replace_group("cpu", memory="8Gi"))
    ClusterAdapter(cluster).controls.plan_restart().apply(restart=False, allow_eviction=False)
    assert set(kept) < {pod["metadata"]["name"] for pod in cluster._editor.live().pods}


def test_a_confirmed_restart_does_not_take_in_a_later_edit_of_the_head(k8s):
    cluster = launched(k8s)
    head = cluster._editor.live().head_uid
    cluster.apply(cluster.spec.replace_group("cpu", memory="9Gi"))
    asked = ClusterAdapter(cluster).controls.plan_restart()
    cluster.apply(cluster.spec.replace_group("head", memory="9Gi"))
    asked.apply(restart=False, allow_eviction=False)
    assert cluster._editor.live().head_uid == head


def test_a_removal_outdates_pods_until_it_is_taken_back(k8s):
    cluster = launched(k8s)
    original, cpu = cluster.spec, set(names(cluster, "cpu"))
    assert set(cluster.apply(design().replace_group("cpu", env={})).restarts) == cpu
    assert set(cluster.diff(cluster.spec).restarts) == cpu
    assert "template-hash" not in str(cluster.spec.to_manifest())
    assert k8s.launch(cluster.spec) is cluster
    assert not cluster.apply(design()).restarts
    assert cluster.spec == original


def test_the_pods_of_a_rich_design_are_not_taken_for_outdated(k8s):
    extras = {"containers": [{"command": ["echo"], "args": ["a b"]}, {"name": "log", "image": "a"}]}
    spec = design().replace_group(
        "tpu",
        multislice=True,
        spill=kn.SpillVolume("8Gi"),
        env={"EMPTY": "", "KEY": kn.Secret("keys", "a")},
        ray_start_params={"resources": "'{\"a\": 1}'", "log-color": "false", "verbose": "true"},
        pod_template={"spec": extras},
    )
    cluster = k8s.launch(spec.replace_group("cpu", min_replicas=2, max_replicas=4), check=False)
    eventually(lambda: len(cluster.pods()) == 7)
    cluster.scale("cpu", max_replicas=5)
    assert not cluster.diff(cluster.spec, check=False)
    assert "pods-outdated" not in [finding.code for finding in cluster.diagnose()]


def test_a_restart_of_the_head_takes_every_pod_and_is_noted(k8s):
    cluster = launched(k8s)
    first, head = set(cluster.pods().pod), cluster._editor.live().head_uid
    change = cluster.apply(design().replace_group("head", memory="9Gi"), restart=True)
    assert set(change.restarts) == first
    assert all("Restarted 7 Pods" in text for text in (repr(change), change._repr_html_()))
    assert "Restarting the head" in change.warnings[-1]
    assert stored(k8s)["metadata"]["annotations"]["kuberay-nb/restarted-head"] == head
    eventually(lambda: len(set(cluster.pods().pod) - first) == 7)
    assert not cluster.diff(cluster.spec)


def test_outdated_pods_are_known_whoever_edits_and_restart_alone(k8s):
    cluster = launched(k8s)
    tpu, cpu = names(cluster, "tpu"), names(cluster, "cpu")
    source = ClusterAdapter(cluster)
    source.subscribe(lambda state: None)
    assert not source.controls.plan_restart()
    cluster.apply(design().replace_group("cpu", env={"MODE": "fast"}))
    eventually(lambda: source.state.outdated == tuple(cpu))
    by_hand(cluster, "0/template/spec/containers/0/image", "other:1")
    eventually(lambda: set(source.state.outdated) == {*tpu, *cpu})

    head, restart = names(cluster, "headgroup"), source.controls.plan_restart()
    assert (restart.optional_restarts, restart.fit) == (0, None)
    restart.apply(restart=False, allow_eviction=False)
    assert names(cluster, "tpu") == tpu  # which only seem outdated, and so take a second request
    source.controls.plan_restart().apply(restart=False, allow_eviction=False)
    eventually(lambda: len(set(cluster.pods().pod) - {*tpu, *cpu}) == 7)
    assert (source.state.outdated, names(cluster, "headgroup")) == ((), head)


def test_a_restart_reaches_the_pods_that_an_earlier_one_brings_meanwhile(k8s, kubectl):
    def modes():
        pods = k8s._client.get(paths.core(k8s.namespace, "pods"))["items"]
        env = [var for pod in pods for var in pod["spec"]["containers"][0]["env"]]
        return [var["value"] for var in env if var["name"] == "MODE"]

    def with_mode(mode):
        return design().replace_group("cpu", env={"MODE": mode})

    cluster = launched(k8s, with_mode("a"))
    planned = cluster.diff(with_mode("b"))
    replaced = names(cluster, "cpu")[0]
    kubectl("-n", k8s.namespace, "delete", "pod", replaced)
    eventually(lambda: len({*names(cluster, "cpu")} - {replaced}) == 2)
    cluster.apply(planned, restart=True)
    eventually(lambda: modes() == ["b", "b"])
    for mode in "cde":
        cluster.apply(with_mode(mode), restart=True)
    assert modes() == ["e", "e"]


def test_a_preview_says_whether_more_pods_fit(k8s):
    spec = design().replace_group("cpu", node_selector={}, replicas=0)
    spec = spec.replace(head=kn.Head(), workers=spec.workers[1:])
    manifest = spec.to_manifest()
    manifest["spec"]["suspend"] = True
    controls = ClusterAdapter(k8s.launch(kn.ClusterSpec.from_manifest(manifest))).controls
    assert controls.plan_suspension(suspend=False).fit.fits is not False
    assert controls.plan_scale("cpu", {"replicas": 9}).fit is None

    parked = k8s.launch(design(name="parked"))
    controls = ClusterAdapter(parked).controls
    assert controls.plan_scale("cpu", {"replicas": 1}).fit is None
    fit = controls.plan_scale("cpu", {"replicas": 1_000_000}).fit
    assert fit.fits is False
    assert "of the 1,000,000 Pods" in fit.reason


def test_a_first_label_replaces_none_that_came_since_the_diff(k8s, kubectl):
    manifest = design().to_manifest()
    manifest["metadata"].pop("labels", None)
    cluster = k8s.launch(kn.ClusterSpec.from_manifest(manifest))
    mine = cluster.spec.replace(labels={"mine": "1"})
    change = cluster.diff(mine)
    kubectl("-n", k8s.namespace, "label", "raycluster", "demo", "theirs=1")
    with pytest.raises(kn.Conflict, match="meanwhile"):
        cluster.apply(change)
    cluster.apply(mine)
    assert stored(k8s)["metadata"]["labels"] == {"mine": "1", "theirs": "1"}

    other = k8s.launch(kn.ClusterSpec.from_manifest(manifest).replace(name="other"))
    other.apply(other.spec.replace(labels={"mine": "1"}))
    assert other.spec.labels == {"mine": "1"}


def test_a_bad_spec_changes_nothing(k8s):
    cluster = k8s.launch(design())
    manifest = design().to_manifest()
    manifest["spec"]["workerGroupSpecs"][0]["numOfHost"] = 2
    for check in (True, False):
        with pytest.raises(kn.InvalidSpec, match="numOfHost"):
            cluster.apply(kn.ClusterSpec.from_manifest(manifest), check=check)
    volume = kn.SpillVolume("8Gi", storage_class="absent")
    with pytest.raises(kn.InvalidSpec, match="was not changed, as its volumes"):
        cluster.apply(design().replace_group("cpu", spill=volume))
    with pytest.raises(kn.InvalidSpec, match="renamed"):
        cluster.apply(design(name="other"))
    assert stored(k8s)["metadata"]["generation"] == 1


def recreated(spec):
    manifest = spec.to_manifest()
    manifest["spec"]["upgradeStrategy"] = {"type": "Recreate"}
    return kn.ClusterSpec.from_manifest(manifest)


def test_turning_recreate_on_warns_that_an_earlier_edit_restarts_everything(k8s):
    cluster = launched(k8s)
    first = set(cluster.pods().pod)
    assert not cluster.diff(recreated(design())).warnings
    cluster.apply(design().replace_group("cpu", memory="9Gi"))
    [warning] = cluster.apply(recreated(cluster.spec)).warnings
    assert "restarts every Pod at once" in warning
    eventually(lambda: not first & set(cluster.pods().pod))


def test_a_restart_names_the_pods_that_recreate_leaves(k8s):
    cluster = launched(k8s, recreated(design()))
    tolerant = {"spec": {"tolerations": [{"key": "spare", "operator": "Exists"}]}}
    change = cluster.apply(cluster.spec.replace_group("cpu", pod_template=tolerant))
    assert (set(change.restarts), change.warnings) == (set(names(cluster, "cpu")), ())
    with pytest.warns(UserWarning, match=f"does not restart {', '.join(change.restarts)}"):
        cluster.apply(cluster.spec, restart=True)


def test_the_recreate_strategy_restarts_everything_unasked(k8s):
    spec = recreated(design())
    cluster = launched(k8s, spec)
    assert not cluster.diff(spec.replace_group("cpu", replicas=3)).restarts
    change = cluster.apply(spec.replace_group("cpu", memory="9Gi"))
    assert len(change.restarts) == 7
    eventually(lambda: not set(change.restarts) & set(cluster.pods().pod))


def test_nothing_meant_for_an_old_cluster_reaches_a_new_one(k8s):
    old = launched(k8s)
    change = old.diff(design().replace_group("cpu", replicas=1))
    before = stored(k8s)
    old.delete()
    new = k8s.launch(design())
    for act in (old.suspend, lambda: old.scale("cpu", 1), lambda: old.apply(change)):
        with pytest.raises(kn.Conflict, match="another cluster"):
            act()
    old._ref.read_for_edit = lambda: before  # as if it were replaced just before the patch
    with pytest.raises(kn.Conflict, match="replaced"):
        old.suspend()
    with pytest.raises(kn.InvalidSpec, match="another cluster"):
        new.apply(change)
    assert stored(k8s)["metadata"]["generation"] == 1


def test_a_missing_right_raises_before_anything_is_half_done(k8s, kubectl, sandbox, tmp_path):
    launched(k8s)
    verbs = "get,list,watch,patch"
    with user(k8s, kubectl, sandbox, tmp_path, cluster_verbs=verbs) as limited:
        cluster = limited.cluster("demo")
        with pytest.raises(kn.Forbidden, match="must delete Pods"):
            cluster.apply(design().replace_group("cpu", memory="9Gi"), restart=True)
        with pytest.raises(kn.Forbidden, match="cannot delete"):
            cluster.delete()
    assert stored(k8s)["metadata"]["generation"] == 1
