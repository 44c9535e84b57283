import pytest

import kuberay_nb as kn

NAME, GANG = "ray.io/scheduler-name", "ray.io/gang-scheduling-enabled"
YUNIKORN = {NAME: "yunikorn", "yunikorn.apache.org/app-id": "demo"}


@pytest.mark.parametrize(
    ("scheduler", "labels"),
    [
        (kn.Scheduler("Kueue", queue="q"), {"kueue.x-k8s.io/queue-name": "q"}),
        (kn.Scheduler("volcano"), {NAME: "volcano"}),
        (kn.Scheduler("volcano", queue="q"), {NAME: "volcano", "volcano.sh/queue-name": "q"}),
        (kn.Scheduler("KAI", queue="q"), {NAME: "kai-scheduler", "kai.scheduler/queue": "q"}),
        (kn.Scheduler("scheduler-plugins"), {NAME: "scheduler-plugins", GANG: "true"}),
        (kn.Scheduler("yunikorn", gang=False), YUNIKORN),
        (
            kn.Scheduler("yunikorn", queue="root.a"),
            {**YUNIKORN, GANG: "true", "yunikorn.apache.org/queue": "root.a"},
        ),
    ],
)
def test_each_gets_its_labels_and_reads_back(scheduler, labels):
    plain = kn.ClusterSpec("demo", workers=[kn.WorkerGroup("cpu")], labels={"team": "a"})
    spec = plain.replace(scheduler=kn.Scheduler("kueue", queue="old")).replace(scheduler=scheduler)
    assert spec.labels == {"team": "a", **labels}
    assert spec.scheduler == scheduler
    assert kn.check(spec) == []
    assert spec.replace(scheduler=None) == plain
    rebuilt = {}
    exec(spec.to_python(), rebuilt)
    assert rebuilt["spec"] == spec


def test_a_renamed_cluster_is_another_yunikorn_application():
    spec = kn.ClusterSpec("demo", scheduler=kn.Scheduler("yunikorn")).replace(name="other")
    assert spec.labels["yunikorn.apache.org/app-id"] == "other"


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("vulcano", {}, "Did you mean 'volcano'"),
        ("kueue", {}, "needs a queue"),
        ("scheduler-plugins", {"queue": "q"}, "has no queues"),
        ("volcano", {"gang": False}, "as a whole"),
        ("volcano", {"queue": "a/b"}, "not a Kubernetes label"),
    ],
)
def test_what_cannot_work_is_refused(name, options, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        kn.Scheduler(name, **options)
