"""Batch schedulers and Kueue, which a resource asks for through its labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig

# KubeRay's operator is started with one of these, and uses it for every cluster.
OF_THE_OPERATOR = ("volcano", "yunikorn", "kai-scheduler", "scheduler-plugins")
NAME_LABEL = "ray.io/scheduler-name"
GANG_LABEL = "ray.io/gang-scheduling-enabled"
QUEUE_LABELS = {
    "kueue": "kueue.x-k8s.io/queue-name",
    "volcano": "volcano.sh/queue-name",
    "yunikorn": "yunikorn.apache.org/queue",
    "kai-scheduler": "kai.scheduler/queue",
}
POD_GROUP_APIS = {"volcano": "scheduling.volcano.sh", "scheduler-plugins": "scheduling.x-k8s.io"}
APP_ID_LABEL = "yunikorn.apache.org/app-id"
ALL_LABELS = (NAME_LABEL, GANG_LABEL, APP_ID_LABEL, *QUEUE_LABELS.values())

_GANG_IS_OPTIONAL = ("yunikorn", "scheduler-plugins")
_NEEDS_QUEUE = ("kueue", "kai-scheduler")


@dataclass(frozen=True, init=False)
class Scheduler:
    """A batch scheduler or queue, such as `Scheduler("kueue", queue="research")`.

    `name` is `kueue`, `volcano`, `yunikorn`, `kai-scheduler` or `scheduler-plugins`. With `gang`,
    all Pods are placed together or none is. All but Kueue must also be the operator's own choice.

    Example:
        kn.ClusterSpec("demo", scheduler=kn.Scheduler("kueue", queue="research"))
    """

    name: str
    queue: str | None
    gang: bool

    def __init__(self, name: str, *, queue: str | None = None, gang: bool = True) -> None:
        typed = "kai-scheduler" if str(name).strip().lower() == "kai" else name
        name = arguments.choice(typed, ("kueue", *OF_THE_OPERATOR), "scheduler")
        if queue is not None:
            if name not in QUEUE_LABELS:
                raise InvalidSpec(f"{name} has no queues. Leave queue out.")
            queue = arguments.word(queue, "queue")
            arguments.labels({QUEUE_LABELS[name]: queue}, "The queue's label")
        elif name in _NEEDS_QUEUE:
            raise InvalidSpec(
                f"{name} needs a queue. In Python, write Scheduler({name!r}, queue='team-a')."
            )
        gang = arguments.flag(gang, "gang")
        if not gang and name not in _GANG_IS_OPTIONAL:
            raise InvalidSpec(f"{name} always takes a cluster as a whole. Leave gang out.")
        vars(self).update(name=name, queue=queue, gang=gang)


def is_queued(resource: object) -> bool:
    """Whether Kueue holds a RayCluster, RayJob or RayService back, which it does by suspending."""
    spec = dig(resource, "spec")
    is_suspended = dig(spec, "suspend") or dig(spec, "rayClusterConfig", "suspend")
    return bool(is_suspended and dig(resource, "metadata", "labels", QUEUE_LABELS["kueue"]))


def labels_for(scheduler: Scheduler, *, cluster: str) -> dict[str, str]:
    """The labels by which a cluster of this name asks for the scheduler."""
    name = scheduler.name
    wanted = {
        # The operator ignores this one since 1.2, but the doctor can then tell if it disagrees.
        NAME_LABEL: name if name in OF_THE_OPERATOR else None,
        QUEUE_LABELS.get(name, ""): scheduler.queue,
        GANG_LABEL: "true" if scheduler.gang and name in _GANG_IS_OPTIONAL else None,
        APP_ID_LABEL: cluster if name == "yunikorn" else None,
    }
    return {key: value for key, value in wanted.items() if value}


def scheduler_in(labels: Mapping[str, str]) -> Scheduler | None:
    """The scheduler that a resource's labels ask for, if any."""
    queued = (name for name, label in QUEUE_LABELS.items() if label in labels)
    name = next(queued, labels.get(NAME_LABEL, ""))
    gang = GANG_LABEL in labels or name not in _GANG_IS_OPTIONAL
    try:
        return Scheduler(name, queue=labels.get(QUEUE_LABELS.get(name, "")), gang=gang)
    except InvalidSpec:
        return None
