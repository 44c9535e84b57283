"""Record a cluster to a file, and read the recording with no cluster."""

from __future__ import annotations

import contextlib
import logging
import math
import numbers
import os
import threading
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from msgspec import structs

from kuberay_nb._api.base import ClusterReader
from kuberay_nb._core.errors import Error, InvalidSpec, shown
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._core.manifest import dig_text
from kuberay_nb._core.records import JobSpan, State, Topic
from kuberay_nb._core.timing import parse_time
from kuberay_nb._core.wording import counted
from kuberay_nb._kube.errors import as_error
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.job_spans import merged
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.recording.database import file_path
from kuberay_nb._monitor.recording.reader import ENDED, Reader
from kuberay_nb._monitor.recording.writer import Writer
from kuberay_nb._views.markup import caption, clock, standalone
from kuberay_nb._views.panels import overview

_TICK_SECONDS = 1.0

log = logging.getLogger(__name__)

_JOB_FIELDS = ("jobId", "jobStatus")
_STAMP = "%Y-%m-%d %H:%M:%S %Z"
# A datetime holds no more than microseconds, so `at(recording.end)` may miss the tick by that.
_ROUNDING_SECONDS = 1e-5


class Recorder(Discoverable):
    """Writes a cluster to a file in the background, from `Cluster.record`. Works in a `with` block.

    It ends at `stop()`, when its connection closes, or when the cluster has gone. While the
    disk is full it pauses, with a warning.
    """

    def __init__(self, monitor: ClusterMonitor, file: Path, job: ResourceRef | None = None) -> None:
        """With `job`, the file is that RayJob's, and holds one attempt's cluster after another."""
        self._monitor, self._job = monitor, job
        self._fault: Error | None = None
        self._stopping = threading.Event()
        self._state = state = monitor.current()
        if state.phase == "deleted":
            raise monitor.ref.deleted()
        about = replace(state, name=job.name) if job else state
        self._writer = Writer(file, about, uid=(job or monitor.store).uid)
        try:
            monitor.add_jobs(_recorded_jobs(file))
            self._writer.write(monitor.state, time.time())
            # Ray is polled only for a subscriber. Writing has its own thread, to hold up no view.
            self._unsubscribe = monitor.subscribe(lambda state: None)
        except BaseException:
            self._writer.close()
            raise
        self._thread = threading.Thread(target=self._run, name="kuberay-nb recorder", daemon=True)
        self._thread.start()

    @property
    def path(self) -> Path:
        """The file, for `kn.replay`."""
        return self._writer.file

    def stop(self) -> None:
        """Write a last tick and close the file. Raises if that tick could not be written."""
        self._end()
        if self._fault:
            raise type(self._fault)(*self._fault.args)

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        # The block's own exception matters more, and the fault has been logged.
        if error is None:
            self.stop()
        else:
            self._end()

    def __repr__(self) -> str:
        well, unwell = ("recording", "paused") if self._is_running() else ("stopped", "failed")
        status = f"{unwell}: {self._fault}" if self._fault else well
        return f"<Recorder of {self._state.name} to {self.path}, {status}>"

    def _is_running(self) -> bool:
        return self._thread.is_alive()

    def _end(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            self._record()
        except Exception as error:
            self._fault = as_error(error, "Recording")
            log.error("The recording of %s has stopped. %s", self._state.name, self._fault)
        finally:
            self._unsubscribe()
            self._writer.close()

    def _record(self) -> None:
        last = False
        while not last:
            stopping = self._stopping.wait(_TICK_SECONDS)
            if stopping and not self._monitor.closed:
                self._monitor.with_jobs()
            state, closed = self._monitor.state, self._monitor.closed
            # That our own connection was closed is not something that happened to the cluster.
            if not closed or state.phase == "deleted":
                self._state = state
            last = stopping or closed
            if last:
                self._state = self._with_outcomes(self._state)
            fault = self._writer.write(self._state, time.time(), last=last)
            if fault and last:
                raise fault
            if fault and not self._fault:
                log.warning("The recording of %s is paused. %s", self._state.name, fault)
            self._fault = fault

    def _with_outcomes(self, state: State) -> State:
        """With the ends of the jobs whose cluster went before Ray was asked again."""
        jobs = state.jobs
        if state.phase == "deleted":
            jobs = merged(jobs, (), last_seen=state.time)
        with contextlib.suppress(Error, ValueError):
            if self._job and (resource := self._job.find()):
                job_id, status = (dig_text(resource, "status", key) for key in _JOB_FIELDS)
                ended = dig_text(resource, "status", "rayJobInfo", "endTime")
                if status in ("SUCCEEDED", "FAILED", "STOPPED"):
                    end = parse_time(ended).timestamp() if ended else None
                    jobs = tuple(
                        structs.replace(job, status=status, ended=end or job.ended)
                        if job.id == job_id and job.status in ("UNKNOWN", "LOST")
                        else job
                        for job in jobs
                    )
        return replace(state, jobs=jobs)


def _recorded_jobs(file: Path) -> tuple[JobSpan, ...]:
    """The jobs of the recording that is being added to, which Ray may know no more."""
    try:
        reader = Reader(file)
    except InvalidSpec:  # it has no tick yet
        return ()
    end = reader.times[-1]
    return merged(reader.state_at(end).jobs, (), last_seen=end)


def replay(path: str | os.PathLike[str]) -> Recording:
    """Open a file from `Cluster.record` or `kuberay-nb record`. It needs no cluster.

    A file that is still being written opens up to its latest tick.

    Example:
        recording = kn.replay("run.sqlite")
        recording.events()
    """
    reader = Reader(file_path(path))
    return Recording(reader, reader.times[-1])


class Recording(ClusterReader):
    """A cluster's past, from `replay`. It reads as of its end; `at` gives another moment."""

    def __init__(self, reader: Reader, time: float) -> None:
        self._reader, self._time = reader, time
        self._times, self._gaps = reader.times, reader.gaps

    @property
    def name(self) -> str:
        """The name of the RayCluster, or of the RayJob."""
        return self._reader.blank.name

    @property
    def namespace(self) -> str:
        """The namespace that it ran in."""
        return self._reader.blank.namespace

    @property
    def start(self) -> datetime:
        """The time of the first tick, in UTC."""
        return datetime.fromtimestamp(self._times[0], timezone.utc)

    @property
    def end(self) -> datetime:
        """The time of the last tick, in UTC."""
        return datetime.fromtimestamp(self._times[-1], timezone.utc)

    def at(self, time: datetime | timedelta | str | float) -> Recording:
        """The same recording, read as of another moment.

        `time` is a datetime or its ISO text (local time unless it names a zone), seconds since the
        epoch, or a timedelta from the start.

        Example:
            recording.at(timedelta(minutes=5)).pods()
        """
        first, last = self._times[0], self._times[-1]
        seconds = _seconds(time, first)
        if not first - _ROUNDING_SECONDS <= seconds <= last + _ROUNDING_SECONDS:
            raise InvalidSpec(
                f"{time} is outside the recording, which runs {self._span()}. Pass a time "
                "between its start and end, or a timedelta from its start."
            )
        near = (tick for tick in self._times if abs(tick - seconds) <= _ROUNDING_SECONDS)
        return Recording(self._reader, next(near, seconds))

    def __repr__(self) -> str:
        moment = "" if self._time == self._times[-1] else f", at {clock(self._time, _STAMP)}"
        return f"<Recording of {self.name} {self._span()}{moment}>"

    def _repr_html_(self) -> str:
        gaps = f", with {counted(len(self._gaps), 'gap')}" if self._gaps else ""
        about = caption(
            f"Recorded {self._span()}{gaps}. Shown as of {clock(self._time, _STAMP)}. "
            "kw.Dashboard(recording) has a time slider."
        )
        return standalone(about, overview(self._to_draw()))

    def _span(self) -> str:
        return f"from {clock(self._times[0], _STAMP)} to {clock(self._times[-1], _STAMP)}"

    def _state_at(self, time: float) -> State:
        return self._reader.state_at(time)

    def _with_readings(self) -> State:
        return self._state_at(self._time)

    def _with_events(self) -> State:
        return self._reader.state_at(self._time, whole=True)

    def _with_history(self) -> State:
        return self._with_last_run(self._with_events())

    def _to_draw(self) -> State:
        return self._with_last_run(self._with_readings())

    def _with_last_run(self, state: State) -> State:
        """A deleted or suspended cluster's state, with the Pods and readings that it had last."""
        time = self._reader.last_run(self._time) if state.phase in ENDED else None
        if time is None:
            return state
        then = self._state_at(time)
        note = (
            f"By {clock(state.time, _STAMP)} the cluster was {state.phase}. Its Pods and readings "
            f"are shown as of {clock(time, _STAMP)}, before that."
        )
        missing: dict[Topic, str] = {**then.missing, "cluster": note}
        then = replace(then, events=state.events, history=state.history, jobs=state.jobs)
        return replace(then, phase=state.phase, missing=missing)


def _seconds(time: object, start: float) -> float:
    try:
        if isinstance(time, str):
            time = parse_time(time.strip())
        if isinstance(time, datetime):
            # pandas would take a Timestamp with no zone for UTC.
            return datetime.timestamp(time)
        if isinstance(time, timedelta):
            return start + time.total_seconds()
        if isinstance(time, numbers.Real) and math.isfinite(time):
            return float(time)
    except (ValueError, OverflowError, OSError):
        pass
    raise InvalidSpec(
        "time must be a datetime, text such as '2026-03-01 14:30', seconds since the epoch, or a "
        f"timedelta from the start, not {shown(time)}."
    )
