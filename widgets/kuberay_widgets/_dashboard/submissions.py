"""A running cluster's jobs: who holds its slices, their list, the log of one, and stopping it."""

from __future__ import annotations

import time
from collections.abc import Callable

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._api.protocols import ClusterControls
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Throttle
from kuberay_nb._ray.jobs import Submitted
from kuberay_nb._views.markup import caption, heading, join, muted, notice
from kuberay_nb._views.submissions import (
    failure_notice,
    holders_table,
    job_label,
    stop_question,
    submissions_table,
)
from kuberay_widgets._base import Component, Pane, Question, controls, form, reveal, styled
from kuberay_widgets._dashboard.inspector import TAIL_LINES, log_tail

_ALL_HOSTS = -1
_READ, _STOP = "read the jobs", "stop the job"


class Submissions(Component):
    """The Jobs panel. It reads only while it is open, and while the dashboard calls `tick`."""

    def __init__(self, cluster: ClusterControls, latest: Callable[[], State]) -> None:
        super().__init__("krn-jobs")
        self._cluster, self._latest = cluster, latest
        self._is_open = self._is_reading = self._is_outdated = False
        # A slow cluster, or a long log, is read for at most a fifth of the time.
        self._throttle = Throttle(4, least=2)
        self._jobs: dict[str, Submitted] = {}
        self._final_log_of: tuple[str, int] | None = None
        self._list, self._outcome, self._log = Pane(), Pane(), Pane()
        self._toggle = self._button("Show jobs", _READ, self._show_or_hide)
        self._job = ipywidgets.Dropdown(description="Job")
        self._host = ipywidgets.Dropdown(description="Host", options=[("All", _ALL_HOSTS)])
        self._host.layout.flex = "0 0 110px"
        self._stop = self._button("Stop…", _STOP, self._ask_to_stop)
        self._question, fields = Question(self._button), form(self._job, self._host, self._stop)
        self._detail = ipywidgets.VBox([fields, self._question, self._outcome, self._log])
        self._body = ipywidgets.VBox([self._list, self._detail])
        reveal(self._detail, False)
        reveal(self._body, False)
        title = heading("Jobs", muted("and who holds each slice"))
        top = controls(styled(Pane(title), "krn-grow"), self._toggle)
        self.children = (styled(top, "krn-jobs-title"), self._banner, self._body)
        self._on_input([self._job], _READ, self._job_chosen)
        self._on_input([self._host], _READ, self._read_anew)

    def tick(self) -> None:
        """Start a read in the background, if one is due."""
        with self._lock:
            is_due = self._is_outdated or self._throttle.is_due
            if self._is_open and is_due and not self._is_reading:
                self._is_reading, self._is_outdated = True, False
                self._in_background(_READ, self._poll)

    def _show_or_hide(self) -> None:
        self._is_open = not self._is_open
        self._toggle.description = "Hide jobs" if self._is_open else "Show jobs"
        reveal(self._body, self._is_open)
        self._question.withdraw()
        if not self._list.value:
            self._list.show(caption("Reading…"))
        self._is_outdated = True
        self.tick()

    def _poll(self) -> None:
        started = time.monotonic()
        try:
            self._show_jobs(self._cluster.submissions())
            self._show_log()
        except Error as error:
            self._list.show(notice(str(error), tone="warn"))
            reveal(self._detail, False)
        finally:
            self._throttle.record(time.monotonic() - started)
            self._is_reading = False

    def _show_jobs(self, jobs: list[Submitted]) -> None:
        now = time.time()
        self._list.show(
            join(holders_table(jobs, self._latest(), now), submissions_table(jobs, now))
        )
        # A hold that has ended is of interest only if it failed.
        jobs = [
            job for job in jobs if not (job.notebook and job.status in ("SUCCEEDED", "STOPPED"))
        ]
        with self._lock:
            chosen, self._jobs = self._job.value, {job.id: job for job in jobs}
            options = tuple((job_label(job), job.id) for job in jobs)
            if options != tuple(self._job.options):
                # New options move the choice for a moment, which must not withdraw a question.
                with self._muted():
                    self._job.options = options
                    first = next(iter(self._jobs), None)
                    self._job.value = chosen if chosen in self._jobs else first
                if self._job.value != chosen:
                    self._job_chosen()
            job = self._jobs.get(self._job.value)
            reveal(self._stop, job is not None and not job.is_over)
            reveal(self._detail, job is not None)
            if job is not None and job.is_over:
                self._question.withdraw()
                self._outcome.show(failure_notice(job))

    def _show_log(self) -> None:
        with self._lock:
            job, wanted = self._jobs.get(self._job.value), (self._job.value, self._host.value)
        if job is None or wanted == self._final_log_of:
            return
        host = None if wanted[1] == _ALL_HOSTS else wanted[1]
        try:
            text = self._cluster.submission(job.id).logs(host=host, tail=TAIL_LINES)
            shown, is_final = log_tail(text, f"cluster.submission({job.id!r}).logs()"), job.is_over
        except Error as error:
            shown, is_final = notice(str(error), tone="warn"), False
        with self._lock:
            # A slow reply must not land under another job's name.
            if wanted == (self._job.value, self._host.value):
                self._log.show(shown)
                self._final_log_of = wanted if is_final else None

    def _job_chosen(self) -> None:
        with self._lock:
            job = self._jobs.get(self._job.value)
            hosts = range(job.hosts or 0 if job and not job.notebook else 0)
            self._stop.description = "Release…" if job and job.notebook else "Stop…"
            self._host.options = [("All", _ALL_HOSTS), *((str(host), host) for host in hosts)]
            self._host.index = 0
            reveal(self._host, len(hosts) > 1)
            reveal(self._stop, job is not None and not job.is_over)
            self._question.withdraw()
            self._outcome.show(None)
            self._read_anew()

    def _read_anew(self) -> None:
        with self._lock:
            self._final_log_of, self._is_outdated = None, True
            self._log.show(caption("Reading…"))

    def _ask_to_stop(self) -> None:
        if (job := self._jobs.get(self._job.value)) is None:
            return

        def stop() -> None:
            self._cluster.submission(job.id).stop()
            what = f"release the hosts of {job.notebook}" if job.notebook else f"stop {job.id}"
            self._outcome.show(notice(f"Ray was asked to {what}.", role="status"))
            self._is_outdated = True

        self._question.ask(
            stop_question(job),
            "Release the hosts" if job.notebook else "Stop the job",
            lambda: self._in_background(_STOP, stop),
            asked_by=self._stop,
            style="danger",
        )
