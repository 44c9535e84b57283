"""Keeps when a cluster's jobs ran, for the time axis and for recordings."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable

from msgspec import structs

from kuberay_nb._core.records import JobSpan
from kuberay_nb._core.timing import Throttle
from kuberay_nb._kube.errors import as_error
from kuberay_nb._monitor.store import Store
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.jobs import list_submissions

MAX_JOBS = 200
_COMMAND_LENGTH = 200
_OUTAGE_SECONDS = 1.0


class JobSpans:
    """Lists Ray's jobs, and seldom: each carries its own times, so a late look loses nothing."""

    def __init__(self, store: Store, ray: RayApi) -> None:
        self._store, self._ray = store, ray
        self._lock = threading.Lock()
        # The list has every job's runtime env, and so grows heavy on a head that has run many.
        self._throttle = Throttle(100, least=10, most=300)
        self._listed_at = 0.0

    def poll_if_due(self) -> float:
        """List the jobs if that is due, and return the seconds until it is again."""
        if self._store.state.outage:
            self._throttle.reset()  # so that they are listed as soon as it ends
            return _OUTAGE_SECONDS
        if self._throttle.is_due:
            self.poll()
        return self._throttle.remaining

    def add(self, earlier: Iterable[JobSpan]) -> None:
        """Take in jobs that are known from elsewhere."""
        with self._lock:
            state = self._store.state
            spans = merged(earlier, state.jobs, last_seen=0)
            self._store.set_jobs(spans, missing=state.missing.get("jobs"))

    def poll(self) -> None:
        """List the jobs now. A fault becomes the reason that they are missing."""
        asked, listed, reason = time.time(), [], None
        try:
            with self._throttle.timed():
                listed = [
                    JobSpan(
                        id=job.id,
                        command=job.command[:_COMMAND_LENGTH],
                        status=job.status,
                        started=job.started,
                        ended=job.ended,
                    )
                    for job in list_submissions(self._ray)
                    if job.started
                ]
        except Exception as error:
            reason = f"Jobs could not be listed. {as_error(error, 'Listing jobs')}"
            self._throttle.record((time.time() - asked) / 50)
        with self._lock:
            if asked < self._listed_at:
                return
            state = self._store.state
            spans = merged(state.jobs, listed, last_seen=self._listed_at, has_answered=not reason)
            # Where Ray is not read at all, the readings' own reason says why.
            self._store.set_jobs(spans, missing=reason if state.spill else None)
            self._listed_at = self._listed_at if reason else asked


def merged(
    known: Iterable[JobSpan],
    listed: Iterable[JobSpan],
    *,
    last_seen: float,
    has_answered: bool = False,
) -> tuple[JobSpan, ...]:
    """The latest jobs. One that is listed no more, and had not ended, stops where it was seen."""
    status = "LOST" if has_answered else "UNKNOWN"
    spans = {
        (job.started, job.id): job
        if job.ended and job.status != "UNKNOWN"
        else structs.replace(job, status=status, ended=job.ended or max(last_seen, job.started))
        for job in known
    }
    spans.update({(job.started, job.id): job for job in listed})
    # A job that still runs outlasts any number of short ones.
    kept = sorted(spans, key=lambda key: (spans[key].ended is None, key))[-MAX_JOBS:]
    return tuple(spans[key] for key in sorted(kept))
