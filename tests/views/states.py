"""Hand-built states, and a cluster that feeds them to a dashboard."""

import math
import threading
from dataclasses import replace

from msgspec.structs import replace as changed

from kuberay_nb._core.errors import Forbidden, NotFound
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.records import (
    ChipReading,
    Event,
    Group,
    JobSpan,
    Pod,
    Sample,
    Source,
    SpillReading,
    State,
    UsageReading,
)
from kuberay_nb._core.redaction import Masker
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._monitor.recording.writer import Writer
from kuberay_nb._ray.jobs import Submitted

NOW = 1_790_000_000.0
MARKUP = "\"><em onclick='x'>&amp;</em>"
NOTE = "Ray is scaled down to one CPU and a 100 MiB object store."
OUTAGE = "The API server did not answer. Check your network."
NO_NODES = "0/15 nodes are available: 15 node(s) didn't match Pod's node affinity/selector."


def running(tpu="v6e-4x4", *, slices=1, ticks=60, start=NOW):
    """A head and TPU workers, `ticks` readings into a job that spills."""
    tpu = Slice.parse(tpu)
    labels = {"tpu_accelerator": tpu.gke_accelerator, "tpu_topology": tpu.topology}
    common = {"status": "Running", "ready": True, "note": NOTE, "simulated": True}
    head = Pod(name="demo-head-x7k2p", uid="h", group="head", is_head=True, node="cpu-0", **common)
    workers = [
        Pod(
            name=f"demo-tpu-worker-{number * 7919 + 70001:x}",
            uid=str(number),
            group="tpu",
            is_head=False,
            slice=number // tpu.hosts,
            host=number % tpu.hosts,
            node=f"gke-tpu-5b1c09e2-{number:04}",
            chips=tpu.chips_per_host,
            volume_capacity_bytes=200 * GIB,
            **labels,
            **common,
        )
        for number in range(tpu.hosts * slices)
    ]
    history = {pod.name: _history(n, ticks, start) for n, pod in enumerate(workers)}
    history[head.name] = tuple(
        Sample(time=start + 5 * tick, store_used_bytes=GIB, spilled_total_bytes=0)
        for tick in range(ticks)
    )
    now = start + 5 * ticks
    return State(
        name="demo",
        namespace="ml",
        context="gke-us-east5",
        time=now,
        phase="ready",
        groups=(
            Group(name="head", replicas=1),
            Group(
                name="tpu",
                replicas=slices,
                hosts=tpu.hosts,
                chips_per_host=tpu.chips_per_host,
                **labels,
            ),
        ),
        pods=(head, *workers),
        events=tuple(
            event(pod.name, "Started", "Started container ray", time=start) for pod in workers[:3]
        ),
        spill={name: _spill(samples[-1]) for name, samples in history.items()},
        chips={pod.name: _chips(pod, history[pod.name][-1]) for pod in workers},
        history=history,
        sources={
            "pods": Source(name="Kubernetes watch"),
            "events": Source(name="Kubernetes watch"),
            "spill": Source(name="Ray's node summary", time=now),
            "tpu": Source(name="Ray's node summary", time=now),
        },
    )


def stuck():
    """The slice has no nodes."""
    state = running()
    head, *workers = state.pods
    pending = {"status": "Pending", "ready": False, "node": None, "message": NO_NODES, "note": None}
    finding = Finding(
        code="no-matching-nodes",
        severity="error",
        object="RayCluster/demo",
        field="spec.workerGroupSpecs[0]",
        message="No node has a v6e 4x4 slice.",
        fix="Create a node pool for it, or choose a shape that the cluster has.",
    )
    return replace(
        state,
        phase="starting",
        pods=(changed(head, restarts=2), *(changed(pod, **pending) for pod in workers)),
        events=(event(workers[0].name, "FailedScheduling", NO_NODES, type="Warning", count=4),),
        spill={},
        chips={},
        history={},
        sources={},
        missing={"spill": "Ray's dashboard did not answer. Check the head Pod's logs."},
        findings=(finding,),
    )


def working(*args, **options):
    """`running`, with CPU and memory readings and a job."""
    state = running(*args, **options)
    pods = tuple(changed(pod, cpu_limit=24, memory_limit_bytes=200 * GIB) for pod in state.pods)
    used = UsageReading(time=state.time, cpus_used=9.5, memory_used_bytes=88 * GIB)
    job = JobSpan(
        id="train-1", command="python train.py", status="RUNNING", started=state.time - 200
    )
    history = {
        name: tuple(
            changed(sample, cpus_used=9.5, memory_used_bytes=88 * GIB) for sample in samples
        )
        for name, samples in state.history.items()
    }
    usage = {pod.name: used for pod in pods}
    return replace(state, pods=pods, usage=usage, history=history, jobs=(job,))


def with_long_names(state):
    """Names as long as those on GKE, and more events than fit."""
    name, group = "llama-3-70b-pretraining-run", "embedding-shuffle-workers"
    groups = {"head": "head", "tpu": group}
    pods = {p.name: p.name.replace("tpu", group).replace("demo", name) for p in state.pods}
    readings = {
        topic: {pods[pod]: reading for pod, reading in getattr(state, topic).items()}
        for topic in ("spill", "chips", "usage", "history")
    }
    head = pods[state.pods[0].name]
    return replace(
        state,
        name=name,
        context="gke_my-research-project-123456_us-east5-b_tpu-training-cluster",
        groups=tuple(replace(each, name=groups[each.name]) for each in state.groups),
        pods=tuple(changed(p, name=pods[p.name], group=groups[p.group]) for p in state.pods),
        events=tuple(event(head, "Failed", f"{n} {NO_NODES * 2}", time=NOW + n) for n in range(20)),
        **readings,
    )


def cut_off(state):
    """The API server has stopped answering, so every topic fails alike."""
    topics = ("cluster", "pods", "events", "spill", "tpu", "jobs")
    lost = dict.fromkeys(topics[:3], Source(name="Kubernetes watch", time=state.time))
    return replace(state, missing=dict.fromkeys(topics, OUTAGE), sources={**state.sources, **lost})


def event(name, reason, message, *, type="Normal", time=NOW, count=1):
    about = {"uid": f"{name}{time}", "kind": "Pod", "name": name}
    return Event(time=time, type=type, reason=reason, message=message, count=count, **about)


def _history(number, ticks, start):
    def sample(tick):
        per_tick = (2 + number % 4 * 0.7) * GIB
        spilled = int(max(0, tick - 16) * per_tick)
        use = 0 if tick < 8 else 84 - number % 4 * 17 + 5 * math.sin(tick / 2 + number)
        return Sample(
            time=start + 5 * tick,
            store_used_bytes=int(min(tick * 3, 48 + 6 * math.sin(tick / 4 + number)) * GIB),
            spilled_total_bytes=spilled,
            spill_bytes_per_second=per_tick / 5 if spilled else 0,
            restore_bytes_per_second=per_tick / 25 if spilled else 0,
            volume_used_bytes=spilled * 3 // 4,
            volume_used_is_lower_bound=True,
            tensorcore_pct=use,
            chip_tensorcore_pct=tuple(use * (1 + chip / 40) for chip in range(4)),
        )

    return tuple(map(sample, range(ticks)))


def _spill(sample):
    total = sample.spilled_total_bytes
    return SpillReading(
        time=sample.time,
        node_id="n",
        store_used_bytes=sample.store_used_bytes,
        store_capacity_bytes=60 * GIB,
        spilled_total_bytes=total,
        restored_total_bytes=total // 5,
        spilled_live_bytes=total * 3 // 4,
        volume_used_bytes=total * 3 // 4,
        volume_used_is_lower_bound=True,
    )


def _chips(pod, sample):
    return tuple(
        ChipReading(
            time=sample.time,
            chip=chip,
            tensorcore_pct=sample.tensorcore_pct * (1 + chip / 40),
            duty_cycle_pct=min(100, sample.tensorcore_pct * 1.3),
            hbm_used_bytes=21 * GIB,
            hbm_total_bytes=32 * GIB,
            source="simulated",
        )
        for chip in range(pod.chips)
    )


def write_recording(path):
    """100 seconds of a run, nothing for 200, and 100 more, in which a Pod restarts."""
    states = [running(ticks=ticks) for ticks in (*range(1, 22, 4), *range(61, 82, 4))]
    head, *workers = states[-1].pods
    states[-1] = replace(states[-1], pods=(changed(head, restarts=3), *workers))
    writer = Writer(path, states[0], uid="u")
    for state in states:
        writer.write(state, state.time)
    writer.close()
    return path


class ForbiddenControls:
    """The `ClusterControls` of a user who may only watch."""

    is_owned = is_queued = False

    def __getattr__(self, name):
        def refuse(*_args, **_options):
            raise Forbidden(f"This cluster allows no {name}.")

        return refuse


class OneJob(ForbiddenControls):
    """The controls of a cluster whose one job has printed `lines` lines so far."""

    def __init__(self, lines):
        self.lines, self.stacks_read = lines, 0

    def submissions(self):
        about = {"id": "train-1", "status": "RUNNING", "command": "python train.py", "message": ""}
        return [Submitted(**about, group="tpu", hosts=4, started=NOW, ended=None, masker=Masker())]

    def submission(self, _job_id):
        return self

    def logs(self, *, host, tail):
        return "".join(f"step {n} loss\n" for n in range(self.lines)[-tail:])

    def stacks(self):
        self.stacks_read += 1
        return "All 4 hosts are in train.py:12"


class FedCluster:
    """A `StateSource` whose states are pushed by hand. Callbacks come on another thread."""

    def __init__(self, state):
        self.state, self.controls, self.subscribers = state, ForbiddenControls(), []

    def logs(self, pod, *, container=None, previous=False, tail=None):
        if container:
            raise NotFound(f"Pod {pod} has no container {container}.")
        return f"{'Earlier log' if previous else 'Log'} of {pod}\nHF_TOKEN=abc123\n\x1b[31m{MARKUP}"

    def subscribe(self, callback):
        self.subscribers.append(callback)
        self.push(self.state)
        return lambda: self.subscribers.remove(callback)

    def push(self, state):
        self.state = state
        for callback in list(self.subscribers):
            thread = threading.Thread(target=callback, args=[state])
            thread.start()
            thread.join()
