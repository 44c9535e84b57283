"""Waiting for a condition rather than for a number of seconds."""

import time


def eventually(probe, *, timeout=120):
    """Return the first true result of `probe`; one that fails an assertion is tried again."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = probe()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)
