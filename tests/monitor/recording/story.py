"""A small cluster whose readings tell which step they are from."""

import contextlib
from dataclasses import replace

from kuberay_nb._core.records import (
    ChipReading,
    Event,
    Group,
    Pod,
    Sample,
    Source,
    SpillReading,
    State,
)
from kuberay_nb._monitor.recording.writer import Writer

START = 1_790_000_000.0
HEAD = Pod(name="run-head", uid="h", group="head", is_head=True, status="Running", ready=True)
BLANK = State(
    name="run",
    namespace="ml",
    context="gke",
    time=START,
    phase="ready",
    groups=(
        Group(name="head", replicas=1),
        Group(name="tpu", replicas=1, hosts=2, chips_per_host=2, price_per_chip_hour=1.2),
    ),
)


def worker(host, **fields):
    place = {"group": "tpu", "is_head": False, "slice": 0, "host": host, "chips": 2}
    fields = {"status": "Running", "ready": True, **place, **fields}
    return Pod(name=f"run-tpu-{host}", uid=f"w{host}", **fields)


def event(uid, message, *, time=START, count=1):
    about = {"type": "Warning", "reason": "Evicted", "kind": "Pod", "name": "run-tpu-0"}
    return Event(uid=uid, time=time, message=message, count=count, **about)


def step(number, *, pods=None, store=None, **fields):
    """The state `2 * number` seconds in, when each Pod has spilled `1000 * number` bytes."""
    time, pods = START + 2 * number, pods or (HEAD, worker(0), worker(1))
    values = {"time": time, "spilled_total_bytes": 1000 * number, "store_used_bytes": store}
    chips = tuple(
        ChipReading(time=time, chip=n, tensorcore_pct=number % 90 + n / 2) for n in (0, 1)
    )
    return replace(
        BLANK,
        time=time,
        pods=pods,
        spill={pod.name: SpillReading(node_id="n", **values) for pod in pods},
        chips={pod.name: chips for pod in pods if pod.chips},
        history={pod.name: (Sample(**values),) for pod in pods},
        sources={"spill": Source(name="Ray's node summary", time=time)},
        **fields,
    )


def record(file, states, *, uid="u", every_reading=False):
    with contextlib.closing(Writer(file, BLANK, uid=uid)) as writer:
        writer._db.execute("PRAGMA synchronous = OFF")
        for state in states:
            writer.write(state, state.time, last=every_reading)
    return file
