"""What the measurements share, each part made on first use."""

import gc
import statistics
import tempfile
import time
import tracemalloc
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchmarks.api_server import api_server
from benchmarks.dashboard import fleets, real_ray


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    holds: bool


class Bench:
    def __init__(self, stack, *, rounds, shrink, against=None):
        self.stack, self.rounds, self._shrink = stack, rounds, shrink
        self.against, self._fleets = against, {}

    @cached_property
    def folder(self):
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def client(self):
        client = self.stack.enter_context(api_server())
        fleets.install_crds(client)
        return client

    @cached_property
    def ray(self):
        return real_ray.capture(self.folder / "sandbox")

    def size(self, pods):
        return pods // self._shrink

    def fleet(self, pods):
        if pods not in self._fleets:
            self._fleets[pods] = fleets.Fleet(self.client, self.size(pods))
        return self._fleets[pods]

    def medians(self, contenders):
        """Each contender returns its figure. They take turns, and the order rotates."""
        names, figures = list(contenders), {name: [] for name in contenders}
        for turn in range(self.rounds):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                gc.collect()
                figures[name].append(contenders[name]())
        return {name: statistics.median(values) for name, values in figures.items()}


def seconds(work, *arguments, clock=time.perf_counter):
    started = clock()
    result = work(*arguments)
    took = clock() - started
    del result  # only now, so that freeing it is not timed
    return took


def bytes_kept(work):
    """Python's heap that is still in use while what `work` returned is alive."""
    gc.collect()
    tracemalloc.start()
    try:
        result = work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], result
    finally:
        tracemalloc.stop()
