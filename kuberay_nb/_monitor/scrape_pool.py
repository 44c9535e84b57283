"""Slow reads on their own threads, so that a hung one holds up neither a round nor the rest."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from kuberay_nb._core.errors import Error
from kuberay_nb._kube.errors import as_error

T = TypeVar("T")

# Fewer than the tunnels that may be busy, so that hung Pods leave the head its turn.
MOST_AT_ONCE = 12
_RETRY_SECONDS = 15.0


@dataclass(frozen=True)
class Scrape(Generic[T]):
    """The result of one read."""

    ended: float
    """On the monotonic clock."""
    value: T | None = None
    error: Error | None = None


class ScrapePool(Generic[T]):
    """One kind of read, by key. A few start each round, those that waited longest first."""

    def __init__(self, doing: str, *, every: float = 0, cleanup: Callable[[], None] | None = None):
        """`cleanup` closes what a read leaves open when it ends after `drain`."""
        self._doing, self._every, self._cleanup = doing, every, cleanup
        self._lock = threading.Lock()
        self._outcomes: dict[str, Scrape[T]] = {}
        self._running: dict[str, threading.Thread] = {}
        self._cpu_seconds = 0.0
        self._draining = False

    def start(self, reads: Mapping[str, Callable[[], T]]) -> list[threading.Thread]:
        """Start the reads that are due, forget other keys, and return the threads to wait for."""
        now, awaited = time.monotonic(), []
        with self._lock:
            self._draining = False
            self._outcomes = {key: last for key, last in self._outcomes.items() if key in reads}
            due = [key for key in reads if key not in self._running and self._due(key) <= now]
            for key in sorted(due, key=self._due)[: MOST_AT_ONCE - len(self._running)]:
                thread = self._running[key] = threading.Thread(
                    target=self._run, args=[key, reads[key]], name="kuberay-nb scrape", daemon=True
                )
                thread.start()
                if key not in self._outcomes or not self._outcomes[key].error:
                    awaited.append(thread)
        return awaited

    def outcomes(self) -> dict[str, Scrape[T]]:
        with self._lock:
            return dict(self._outcomes)

    def take_cpu_seconds(self) -> float:
        """What the reads have used since this was last called."""
        with self._lock:
            used, self._cpu_seconds = self._cpu_seconds, 0.0
        return used

    def drain(self) -> list[threading.Thread]:
        """Note that polling has stopped, and return the threads that still run."""
        with self._lock:
            self._draining = True
            return list(self._running.values())

    def _due(self, key: str) -> float:
        if (last := self._outcomes.get(key)) is None:
            return -math.inf
        return last.ended + (max(self._every, _RETRY_SECONDS) if last.error else self._every)

    def _run(self, key: str, read: Callable[[], T]) -> None:
        value, error = None, None
        try:
            value = read()
        except Exception as fault:
            # A copy, since a traceback would keep the reply alive.
            error = Error(str(as_error(fault, self._doing)))
        with self._lock:
            self._outcomes[key] = Scrape(time.monotonic(), value, error)
            self._cpu_seconds += time.thread_time()
            del self._running[key]
            draining = self._draining
        if draining and self._cleanup:
            self._cleanup()


def join_all(threads: Iterable[threading.Thread], *, seconds: float) -> None:
    """Wait for the threads, for this long in all."""
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
