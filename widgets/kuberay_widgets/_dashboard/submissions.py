"""A running cluster's jobs: their list, the log of one, and stopping it."""

from __future__ import annotations

import math
import threading
import time

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._api.protocols import ClusterControls
from kuberay_nb._ray.jobs import Submitted
from kuberay_nb._views.markup import Content, caption, clock, heading, notice
from kuberay_nb._views.panel_pods import log_text
from kuberay_nb._views.submissions import (
    failure_notice,
    job_label,
    stop_question,
    submissions_table,
)
from kuberay_widgets._asking import Question
from kuberay_widgets._card import Pane, form, reveal
from kuberay_widgets._dashboard.part import Part, controls, styled

POLL_SECONDS = 2.0
TAIL_LINES = 200
# A slow cluster, or a long log, is read for at most a fifth of the time.
_REST_PER_SECOND_READ = 4
_ALL_HOSTS = -1
_READ, _STOP = "read the jobs", "stop the job"


class Submissions(Part):
    """It reads only while it is open, and while the dashboard calls `tick`."""

    def __init__(self, cluster: ClusterControls) -> None:
        super().__init__()
        self._cluster = cluster
        self._lock = threading.RLock()
        self._is_open = self._is_reading = self._is_listing = False
        self._due = 0.0
        self._jobs: dict[str, Submitted] = {}
        self._final_log_of: tuple[str, int] | None = None
        title, self._list, self._outcome, self._log = Pane(), Pane(), Pane(), Pane()
        title.show(heading("Jobs"))
        self._toggle = self._button("Show jobs", _READ, self._open_or_shut)
        self._job = ipywidgets.Dropdown(description="Job")
        self._host = ipywidgets.Dropdown(description="Host", options=[("All", _ALL_HOSTS)])
        self._host.layout.flex = "0 0 110px"
        self._stop = self._button("Stop…", _STOP, self._ask_to_stop)
        self._question, fields = Question(self._button), form(self._job, self._host)
        fields.children += (self._stop,)
        self._detail = ipywidgets.VBox([fields, self._question, self._outcome, self._log])
        self._body = ipywidgets.VBox([self._list, self._detail])
        reveal(self._detail, False)
        reveal(self._body, False)
        top = controls(styled(title, "krn-grow"), self._toggle)
        self.children = (styled(top, "krn-jobs-title"), self._banner, self._body)
        styled(self, "krn-jobs")
        self._watch(self._job, "value", _READ, self._job_chosen)
        self._watch(self._host, "value", _READ, self._read_anew)

    def tick(self) -> None:
        """Returns at once."""
        with self._lock:
            if self._is_open and not self._is_reading and time.monotonic() >= self._due:
                self._is_reading, self._due = True, math.inf
                self._in_background(_READ, self._poll)

    def _open_or_shut(self) -> None:
        self._is_open = not self._is_open
        self._toggle.description = "Hide jobs" if self._is_open else "Show jobs"
        reveal(self._body, self._is_open)
        self._question.withdraw()
        if not self._list.value:
            self._list.show(caption("Reading…"))
        self._due = 0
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
            now = time.monotonic()
            rest = max(POLL_SECONDS, (now - started) * _REST_PER_SECOND_READ)
            with self._lock:
                self._is_reading, self._due = False, min(self._due, now + rest)

    def _show_jobs(self, jobs: list[Submitted]) -> None:
        self._list.show(submissions_table(jobs, time.time()))
        with self._lock:
            chosen, self._jobs = self._job.value, {job.id: job for job in jobs}
            options = tuple((job_label(job), job.id) for job in jobs)
            if options != tuple(self._job.options):
                # New options move the choice for a moment, which must not withdraw a question.
                self._is_listing = True
                self._job.options = options
                self._job.value = chosen if chosen in self._jobs else next(iter(self._jobs), None)
                self._is_listing = False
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
        shown: Content
        try:
            text = self._cluster.submission(job.id).logs(host=host, tail=TAIL_LINES)
            when = f"Up to the last {TAIL_LINES} lines, as of {clock(time.time())}."
            rest = f" cluster.submission({job.id!r}).logs() has all."
            shown, is_final = (log_text(text), caption(when, rest)), job.is_over
        except Error as error:
            shown, is_final = notice(str(error), tone="warn"), False
        with self._lock:
            # A slow reply must not land under another job's name.
            if wanted == (self._job.value, self._host.value):
                self._log.show(shown)
                self._final_log_of = wanted if is_final else None

    def _job_chosen(self) -> None:
        with self._lock:
            if self._is_listing:
                return
            job = self._jobs.get(self._job.value)
            hosts = range(job.hosts or 0 if job else 0)
            self._host.options = [("All", _ALL_HOSTS), *((str(host), host) for host in hosts)]
            self._host.index = 0
            reveal(self._host, len(hosts) > 1)
            reveal(self._stop, job is not None and not job.is_over)
            self._question.withdraw()
            self._outcome.show(None)
            self._read_anew()

    def _read_anew(self) -> None:
        with self._lock:
            self._final_log_of, self._due = None, 0
            self._log.show(caption("Reading…"))

    def _ask_to_stop(self) -> None:
        if (job := self._jobs.get(self._job.value)) is None:
            return

        def stop() -> None:
            self._cluster.submission(job.id).stop()
            self._outcome.show(notice(f"Ray was asked to stop {job.id}.", role="status"))
            self._due = 0

        self._question.ask(
            stop_question(job),
            "Stop the job",
            lambda: self._in_background(_STOP, stop),
            asked_by=self._stop,
            look="danger",
        )
