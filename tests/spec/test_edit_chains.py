"""An edit changes what it names, and takes back what it once added."""

import pytest

import kuberay_nb as kn

QUEUE = kn.Scheduler("kueue", queue="research")


def claims_of(group):
    volumes = group.pod_template["spec"]["volumes"]
    return [
        v["persistentVolumeClaim"]["claimName"] for v in volumes if "persistentVolumeClaim" in v
    ]


@pytest.mark.parametrize("path", ["/data", "/tmp"])
@pytest.mark.parametrize("old", [None, kn.SpillVolume("5Gi"), kn.SpillVolume(claim="shared")])
@pytest.mark.parametrize(
    "new",
    [None, kn.SpillVolume("9Gi"), kn.SpillVolume(claim="other"), kn.SpillVolume(claim="shared")],
)
def test_a_change_of_spill_volume_leaves_the_mounts(path, old, new):
    mounts = {path: kn.Claim("shared")}
    group = kn.WorkerGroup("g", spill=old, mounts=mounts).replace(spill=new)
    assert group.mounts == mounts
    assert claims_of(group).count("shared") == 1
    assert new is None or group.spill == new


def test_a_claim_that_holds_more_than_the_spill_folder_stays():
    mounts, params = {"/data": kn.Claim("data")}, {"object-spilling-directory": "/data/spill"}
    group = kn.WorkerGroup("g", mounts=mounts, ray_start_params=params)
    changed = group.replace(spill=kn.SpillVolume("9Gi"))
    assert changed.mounts == mounts
    assert (changed.spill, changed.ray_start_params) == (kn.SpillVolume("9Gi"), {})


@pytest.mark.parametrize("first", [True, False])
def test_a_claim_read_at_one_path_and_written_at_another_is_one_volume(first):
    mounts = {"/a": kn.Claim("c", read_only=first), "/b": kn.Claim("c", read_only=not first)}
    group = kn.WorkerGroup("g", mounts=mounts)
    assert (group.mounts, claims_of(group)) == (mounts, ["c"])


def test_new_labels_do_not_take_a_design_out_of_its_queue():
    cluster = kn.ClusterSpec("c", scheduler=QUEUE, labels={"old": "x"})
    for spec in (cluster, kn.JobSpec("j", "true", cluster=cluster)):
        changed = spec.replace(labels={"team": "a"})
        assert changed.scheduler == QUEUE
        assert changed.replace(scheduler=None).labels == {"team": "a"}
    assert cluster.replace(labels={"volcano.sh/queue-name": "q"}).scheduler.name == "volcano"


def test_a_job_that_leaves_kai_gets_its_submitter_back():
    job = kn.JobSpec("j", "true", cluster=kn.ClusterSpec("c"))
    assert job.replace(scheduler=kn.Scheduler("kai", queue="q")).replace(scheduler=None) == job


def test_the_autoscaler_goes_with_the_last_timeout_without_auth_too():
    spec = kn.ClusterSpec("c", workers=[kn.WorkerGroup("g")], auth=None)
    assert spec.replace_group("g", idle_timeout=60).replace_group("g", idle_timeout=None) == spec


def test_an_idle_group_that_starts_empty_needs_room_to_grow():
    with pytest.raises(kn.InvalidSpec, match="max_replicas"):
        kn.WorkerGroup("g", replicas=0, idle_timeout="10m")
    assert kn.WorkerGroup("g", replicas=0, max_replicas=2, idle_timeout="10m").max_replicas == 2


def test_sixteen_a100s_fit_the_96_cpus_of_their_only_machine():
    group = kn.WorkerGroup("g", accelerator=kn.GPU("nvidia-tesla-a100", 8))
    assert group.replace(accelerator=kn.GPU("nvidia-tesla-a100", 16)).cpu < 96
