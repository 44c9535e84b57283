"""Has Ray's agent measure its Pod's processes, as a cgroup would, and not this whole machine."""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# Walking the processes is dear, and many Pods share a few cores.
_SECONDS = 2.0


class PodMeter:
    """The CPUs and memory that the guard of this Pod and all below it use."""

    def __init__(self, psutil: Any) -> None:
        self._psutil = psutil
        self._guard: Any = None
        self._seconds: dict[int, float] = {}
        self._time: float | None = None
        self._reading = 0.0, 0

    def read(self) -> tuple[float, int]:
        now, before = time.monotonic(), self._time
        if before is not None and now - before < _SECONDS:
            return self._reading
        self._guard = self._guard or self._psutil.Process(int(os.environ["SANDBOX_GUARD_PID"]))
        seconds, memory = {}, 0
        for process in self._guard.children(recursive=True):
            with contextlib.suppress(self._psutil.Error, OSError), process.oneshot():
                seconds[process.pid] = sum(process.cpu_times()[:2])
                sizes = process.memory_info()
                # What is shared is libraries, which a cgroup's figure leaves out, and the store.
                memory += sizes.rss - getattr(sizes, "shared", 0)
                memory += _store_bytes(process.pid) if process.name() == "raylet" else 0
        used = sum(max(total - self._seconds.get(pid, 0), 0) for pid, total in seconds.items())
        self._reading = 0 if before is None else used / (now - before), memory
        self._seconds, self._time = seconds, now
        return self._reading


def _store_bytes(raylet: int) -> int:
    """The pages of the object store that have been written."""
    total = 0
    for descriptor in Path(f"/proc/{raylet}/fd").glob("*"):
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).startswith("/dev/shm/plasma"):
                total += descriptor.stat().st_blocks * 512
    return total


def measure_pod(module: Any) -> None:
    """Patch Ray's reporter. As in a container, it drops a limit's fraction and stops at 100%."""
    psutil, agent, meter = module.psutil, module.ReporterAgent, PodMeter(module.psutil)
    cpu_limit, memory_limit = json.loads(os.environ["SANDBOX_LIMITS"])
    cpus, machine = int(cpu_limit or psutil.cpu_count()), psutil.virtual_memory().total
    total = int(min(memory_limit or machine, machine))

    def cpu_percent(in_k8s: bool) -> float:
        return min(round(100 * meter.read()[0] / cpus, 1), 100.0) if cpus else 0.0

    def memory() -> tuple[int, int, float, int]:
        used = min(meter.read()[1], total)
        return total, total - used, round(100 * used / total, 1), used

    agent._get_cpu_percent, agent._get_mem_usage = staticmethod(cpu_percent), staticmethod(memory)
    agent._cpu_counts = property(lambda self: (cpus, cpus), lambda self, counts: None)
    if hasattr(module, "utils"):
        own = {"get_cgroup_mem_stats": lambda: (memory()[3], total)}
        module.utils = SimpleNamespace(**{**vars(module.utils), **own})
