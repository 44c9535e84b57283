"""Timestamps, deadlines and throttles."""

from __future__ import annotations

import math
import numbers
import time
from datetime import datetime

from kuberay_nb._core.errors import InvalidSpec


def parse_time(text: str) -> datetime:
    """ISO 8601. Python reads a final Z by itself only from 3.11."""
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


_TICK_SECONDS = 0.5


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
        if timeout is not None and not (is_number and timeout >= 0):
            raise InvalidSpec(
                f"timeout must be a number of seconds, such as 600, or None, not {timeout!r}."
            )
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def tick(self) -> float:
        """How long to block: briefly, so that progress moves and Interrupt gets through."""
        return max(min(_TICK_SECONDS, self._end - time.monotonic()), 0)

    def rest(self, seconds: float) -> None:
        """Sleep for that long, or until the deadline if it comes first."""
        pause = Deadline(seconds)
        while not (pause.passed or self.passed):
            time.sleep(min(pause.tick, self.tick))
