"""Timestamps, deadlines and throttles."""

from __future__ import annotations

import contextlib
import math
import numbers
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime

from kuberay_nb._core.errors import InvalidSpec, Unreachable

_TICK_SECONDS = 0.5
_LEAST_ROUND_SECONDS = 3.0
_INSTANT = 0.001  # a socket takes a timeout of 0 to mean that it must not block

# Not a context variable, which a watch that starts under a deadline could inherit for good.
_thread = threading.local()


def parse_time(text: str) -> datetime:
    """ISO 8601. Python reads a final Z by itself only from 3.11."""
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


class Deadline:
    """The end of a timeout in seconds, on the monotonic clock. None never ends."""

    def __init__(self, timeout: float | None) -> None:
        is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
        if timeout is not None and not (is_number and timeout >= 0):
            raise InvalidSpec(
                f"timeout must be a number of seconds, such as 600, or None, not {timeout!r}."
            )
        self.timeout = timeout
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def remaining(self) -> float:
        return max(self._end - time.monotonic(), 0)

    @property
    def tick(self) -> float:
        """How long to block: briefly, so that progress moves and Interrupt gets through."""
        return min(_TICK_SECONDS, self.remaining)

    def sleep(self, seconds: float) -> None:
        """Sleep for that long, or until the deadline if it comes first."""
        pause = Deadline(seconds)
        while not (pause.passed or self.passed):
            time.sleep(min(pause.tick, self.tick))

    @contextlib.contextmanager
    def enforced(self) -> Iterator[Deadline]:
        """Give no request that this thread makes in the block more than the time left."""
        outer = _enforced()
        _thread.deadline = self if self._end < outer._end else outer
        try:
            yield self
        finally:
            _thread.deadline = outer

    def round(self) -> contextlib.AbstractContextManager[Deadline]:
        """The same for one round of a wait. Even the last has time to say what is in the way."""
        return Deadline(max(self.remaining, _LEAST_ROUND_SECONDS)).enforced()


def time_left(seconds: float) -> float:
    """A timeout of that many seconds, or fewer if this thread is under a deadline."""
    return min(seconds, max(_enforced().remaining, _INSTANT))


def pass_on_deadline() -> Callable[[], None]:
    """An initializer that puts a pool's threads under this thread's deadline."""
    deadline = _enforced()
    return lambda: setattr(_thread, "deadline", deadline)


@contextlib.contextmanager
def held(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock that other threads keep during their requests, unless the deadline passes."""
    if not lock.acquire(timeout=time_left(threading.TIMEOUT_MAX)):
        raise Unreachable("The cluster did not answer an earlier request in time.")
    try:
        yield
    finally:
        lock.release()


def _enforced() -> Deadline:
    return getattr(_thread, "deadline", None) or Deadline(None)


class Throttle:
    """Spaces out repeated work: after each run, wait `factor` times as long as that run took.

    The wait is kept between `least` and `most` seconds. A new throttle is due at once.
    """

    def __init__(self, factor: float, *, least: float = 0, most: float = math.inf) -> None:
        self._factor, self._least, self._most = factor, least, most
        self._due = -math.inf

    @property
    def remaining(self) -> float:
        """The seconds until the next run is due."""
        return max(self._due - time.monotonic(), 0)

    @property
    def is_due(self) -> bool:
        return self.remaining == 0

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Time the block as one run, whether or not it raises."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.record(time.monotonic() - started)

    def record(self, seconds: float) -> None:
        """Start the wait that follows a run of this many seconds."""
        self._due = time.monotonic() + min(max(seconds * self._factor, self._least), self._most)

    def reset(self) -> None:
        """Make the next run due now."""
        self._due = -math.inf
