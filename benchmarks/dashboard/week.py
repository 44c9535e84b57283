"""A week of one host's readings, two seconds apart, on a clock that does not wait."""

import gc
import random
import sys
import time

from benchmarks.dashboard.bench import Row
from kuberay_nb._core.records import ChipReading, SpillReading
from kuberay_nb._monitor import history

STEP, DAY, DAYS = 2, 86_400, 7
START = 1_800_000_000.0
SPIKE_AT, SPIKE_BYTES = 5000, 2**40


def measure(_):
    chance, samples, kept, cpu = random.Random(0), (), [], 0.0
    for second in range(0, DAYS * DAY, STEP):
        spill, chips = _readings(second, chance)
        started = time.thread_time()
        samples = history.extended(samples, spill, chips)
        cpu += time.thread_time() - started
        if second % DAY == 0:
            kept.append(0)
        # Downsampling comes in batches, so a day's figure is the most of its last 100 readings.
        if DAY - second % DAY <= 100 * STEP:
            kept[-1] = max(kept[-1], _deep_size(samples))
    first, middle, last = (kept[day] / 1e3 for day in (0, 3, -1))
    yield Row(
        "A week of readings: memory per Pod",
        f"{first:.0f} kB after one day, {middle:.0f} after four, {last:.0f} after seven; "
        f"{cpu / (DAYS * DAY / STEP) * 1e6:.0f} µs a reading",
        "levels off",
        last <= 1.05 * middle,
    )
    survived = max(sample.store_used_bytes for sample in samples) == SPIKE_BYTES
    measured = f"a spike of one reading on the first day is {'kept' if survived else 'lost'}"
    yield Row("A week of readings: peaks", measured, "survive", survived)


def _readings(second, chance):
    now, refreshes = START + second, second // 15
    spill = SpillReading(
        time=now,
        node_id="node",
        store_used_bytes=SPIKE_BYTES if second == SPIKE_AT else chance.getrandbits(36),
        spilled_total_bytes=refreshes * 2**30,
        restored_total_bytes=refreshes * 2**29,
        volume_used_bytes=chance.getrandbits(37),
    )
    chips = [
        ChipReading(
            time=now,
            chip=chip,
            tensorcore_pct=chance.random() * 100,
            hbm_used_bytes=chance.getrandbits(35),
        )
        for chip in range(4)
    ]
    return spill, chips


def _deep_size(root):
    sizes, pending = {}, [root]
    while pending:
        item = pending.pop()
        if id(item) not in sizes and not isinstance(item, type):
            sizes[id(item)] = sys.getsizeof(item)
            # The collector does not see into the records.
            fields = [getattr(item, name) for name in getattr(item, "__struct_fields__", ())]
            pending += fields or gc.get_referents(item)
    return sum(sizes.values())
