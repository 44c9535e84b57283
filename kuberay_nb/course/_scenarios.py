"""The drills' scenarios: how each fault comes about in the sandbox, and when it is fixed."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kuberay_nb._core import labels
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.groups import WorkerGroup
from kuberay_nb._spec.spill_volume import SpillVolume

if TYPE_CHECKING:
    from kuberay_nb._api.cluster import Cluster
    from kuberay_nb.course._namespace import DrillNamespace

# A shape that the sandbox's usual nodes lack, so that only a drill's own can take it.
_SLICE = Slice("v4", "2x2x2")
_POOL = {"tpu": "v4 2x2x2"}
_WORKING_PCT = 40
_TRAIN = """\
import time

for step in range(100_000):
    for batch in range(100):
        sum(range(10**6))
        time.sleep(0.03)
    print("step", step)
"""
_SHUFFLE = """\
import time, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

@ray.remote(max_retries=-1)
def living_node():  # Ray takes a while to notice that a Pod has gone
    return ray.get_runtime_context().get_node_id()

@ray.remote(max_retries=0)
def shuffle():
    blocks = [ray.put(bytes(20 * 2**20)) for _ in range(15)]
    time.sleep(5)  # working on them
    return len(blocks)

there = NodeAffinitySchedulingStrategy(ray.get(living_node.remote()), soft=False)
print(ray.get(shuffle.options(scheduling_strategy=there).remote()), "blocks shuffled")
"""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One drill: how its fault is injected, and what counts as fixed."""

    story: str
    """What a colleague would report, and the goal."""
    codes: set[str]
    """What the doctor finds once the fault shows."""
    hints: tuple[str, str]
    fix: str
    """Code that meets the goal, given `drill`. It is the last hint."""
    inject: Callable[[DrillNamespace], None]
    workers: int = 1
    """Pods that must be ready in the end."""
    chips: int = 0
    job: str | None = None
    job_group: str | None = None
    unmet: Callable[[Cluster], str | None] = lambda cluster: None
    """What else is still wrong, once the Pods are ready."""


def _add(namespace: DrillNamespace, group: WorkerGroup) -> Cluster:
    cluster = namespace.cluster
    cluster.apply(cluster.spec.replace(workers=[group]), check=False)
    return cluster


def _add_and_wait(namespace: DrillNamespace, group: WorkerGroup) -> None:
    _add(namespace, group).wait(quiet=True)


def _bad_image(namespace: DrillNamespace) -> None:
    _add(namespace, WorkerGroup("workers", image=f"{namespace.cluster.spec.image}-cpuu"))


def _oom_kill(namespace: DrillNamespace) -> None:
    _add(namespace, WorkerGroup("workers", memory="300Mi"))


def _preempted_host(namespace: DrillNamespace) -> None:
    spot = {**_POOL, "spot": True, "taints": [f"{labels.SPOT}=true:NoSchedule"]}
    namespace.add_pools({"drill-spot": spot, "drill-on-demand": _POOL})
    _add_and_wait(namespace, WorkerGroup("tpu", accelerator=_SLICE, spot=True))
    namespace.preempt("drill-spot-1")


def _spill_overflow(namespace: DrillNamespace) -> None:
    volume = SpillVolume("100Mi", kind="emptyDir")
    _add_and_wait(namespace, WorkerGroup("workers", object_store="100Mi", spill=volume))


def _quota(namespace: DrillNamespace) -> None:
    namespace.set_quota({"requests.cpu": "8"})
    _add(namespace, WorkerGroup("workers", replicas=2, cpu=4))


def _lagging_host(namespace: DrillNamespace) -> None:
    namespace.add_pools({"drill-a": _POOL, "drill-b": _POOL})
    namespace.label("drill-a-1", labels.THROTTLED)
    pinned = {labels.NODE_POOL: "drill-a"}
    _add_and_wait(namespace, WorkerGroup("tpu", accelerator=_SLICE, node_selector=pinned))


def _operator_crash(namespace: DrillNamespace) -> None:
    namespace.run_operator(["--enable-batch-scheduler"])
    _add(namespace, WorkerGroup("workers"))


def _shuffle_unfinished(cluster: Cluster) -> str | None:
    jobs = cluster.submissions()
    own = jobs[jobs.command.str.contains("blocks shuffled")]
    if own.empty or own.status.iloc[0] != "SUCCEEDED":
        return "The job's latest run has not succeeded. Run it again: drill.run_job().wait()."
    return None


def _chips_not_working(cluster: Cluster) -> str | None:
    loads = cluster.tpu().tensorcore_pct.fillna(0)
    if not loads.any():
        return "No chip is working. Start the job with drill.run_job(), and give it a moment."
    if slow := int((loads < _WORKING_PCT).sum()):
        return f"{slow} of {len(loads)} chips are far below full pace. See drill.cluster.tpu()."
    return None


def _apply(edit: str) -> str:
    return (
        f"fixed = drill.cluster.spec.replace_group({edit})\n"
        "drill.cluster.apply(fixed, restart=True)\n"
        "drill.cluster.wait()"
    )


SCENARIOS = {
    "bad-image": Scenario(
        story="The head is up, but the worker never starts. Get one worker ready.",
        codes={"image-pull"},
        hints=(
            "Read the worker's status in drill.cluster.pods(), then drill.cluster.diagnose().",
            "A Pod's programs come in an image. Compare the head's with the worker's.",
        ),
        fix=_apply('"workers", image=drill.cluster.spec.image'),
        inject=_bad_image,
    ),
    "oom-kill": Scenario(
        story="The worker starts, dies and starts again, with an empty log. Get one worker ready.",
        codes={"oom-killed"},
        hints=(
            "A process that Linux kills cannot log why. drill.cluster.diagnose() knows.",
            "Ray needs memory before any task runs. What is the worker's limit?",
        ),
        fix=_apply('"workers", memory="2Gi"'),
        inject=_oom_kill,
    ),
    "preempted-host": Scenario(
        story="A TPU slice was ready a moment ago, and nobody touched it. Get all 8 chips back.",
        codes={"pod-lost", "slice-incomplete"},
        hints=(
            "drill.cluster.events() has what happened, and drill.cluster.diagnose() has why.",
            "The Spot machine is not coming back. What else does drill.k8s.capacity() list?",
        ),
        fix=_apply('"tpu", spot=False'),
        inject=_preempted_host,
        workers=2,
        chips=8,
    ),
    "spill-overflow": Scenario(
        story="A job that holds 300 MiB dies, yet every Pod soon looks well. Make the job succeed.",
        codes={"evicted"},
        hints=(
            "The worker is younger than the job. drill.cluster.diagnose() knows the one before.",
            "What does not fit the 100 MiB object store goes to the spill volume. How large is it?",
        ),
        fix="import kuberay_nb as kn\n\n"
        "drill.cluster.wait()  # for the worker that replaces the evicted one\n"
        + _apply('"workers", spill=kn.SpillVolume("1Gi")')
        + "\ndrill.run_job().wait()",
        inject=_spill_overflow,
        job=f"python -c {shlex.quote(_SHUFFLE)}",
        unmet=_shuffle_unfinished,
    ),
    "quota": Scenario(
        story="Two workers were asked for. There is one, and none is Pending. Get both ready.",
        codes={"quota-exceeded"},
        hints=(
            "A Pod that is refused never exists, so no table has it. Try drill.cluster.diagnose().",
            "The quota will not be raised. The head counts against it too.",
        ),
        fix=_apply('"workers", cpu=3'),
        inject=_quota,
        workers=2,
    ),
    "lagging-host": Scenario(
        story="Every Pod is ready and the job runs, but slowly. Get all 8 chips to full pace.",
        codes={"lagging-host"},
        hints=(
            "Compare the hosts in drill.cluster.tpu(), whose readings are simulated.",
            "The work is even, so suspect the node. drill.k8s.capacity() lists a second pool.",
        ),
        fix=_apply(f'"tpu", node_selector={{"{labels.NODE_POOL}": "drill-b"}}')
        + "\ndrill.run_job()",
        inject=_lagging_host,
        workers=2,
        chips=8,
        job=f"python -c {shlex.quote(_TRAIN)}",
        job_group="tpu",
        unmet=_chips_not_working,
    ),
    "operator-crash": Scenario(
        story="A worker was added, and nothing happened: no Pod, no event. Get it ready.",
        codes={"podgroup-crd-missing"},
        hints=(
            "Who turns a manifest into Pods? drill.cluster.diagnose() looks there too.",
            "No edit helps. You are the administrator: see help(drill.set_operator_flags).",
        ),
        fix="drill.set_operator_flags([])\ndrill.cluster.wait()",
        inject=_operator_crash,
    ),
}
