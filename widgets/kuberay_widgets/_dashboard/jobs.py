"""The Jobs, Logs and Stacks tabs: who holds the slices, and what one job prints and does."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._api.protocols import StateSource, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._ray.jobs import Submitted
from kuberay_nb._views.findings import refusal_notice, widget_advice
from kuberay_nb._views.markup import Content, caption, clock, join, tag
from kuberay_nb._views.selection import idle_caption, unread_notice
from kuberay_nb._views.submissions import job_label, job_summary, jobs_table, stop_question
from kuberay_widgets._base import Component, Pane, form, reveal, styled
from kuberay_widgets._browser import cell_is_running
from kuberay_widgets._dashboard.dialog import Dialog
from kuberay_widgets._dashboard.log import READING, Log, LogView
from kuberay_widgets._dashboard.pod import pod_log
from kuberay_widgets._dashboard.updates import Poll

_ALL_HOSTS = -1
_READ = "read the jobs"
_ON_HEAD = " Host 0 is the head, where the job’s driver runs. Tasks on workers are not read."


class Jobs(Component):
    """Fills three `pages`, of which two are about the chosen job. It reads only on `tick`."""

    def __init__(
        self,
        latest: Callable[[], State],
        cluster: StateSource | None,
        workload: WorkloadAdapter | None,
        dialog: Dialog,
    ) -> None:
        super().__init__(banner=dialog.banner)
        self._latest, self._cluster, self._dialog = latest, cluster, dialog
        self._rayjob = workload.job if workload else None
        self._list_poll = Poll(self._in_background, _READ, self._jobs_arrived)
        self._stacks_poll = Poll(self._in_background, "read the stacks", self._stacks_arrived)
        self._lock = self._list_poll.lock
        self._jobs: dict[str, Submitted] | None = None
        self._picked: str | None = None
        self._stacks_of: object = None
        self._list, self._summary, self._stacks = Pane(READING), Pane(), Pane(READING)
        self._log = LogView()
        self._job = styled(ipywidgets.Dropdown(description="Job"), "krn-widest")
        self._host = ipywidgets.Dropdown(description="Host", options=[("All", _ALL_HOSTS)])
        self._stop = self._button("Stop…", "stop the job", self._ask_to_stop)
        self._again = self._button("Read again", _READ, self._forget_stacks)
        fields = form(self._job, self._host, self._log.search, self._stop)
        self.pages: dict[str, list[ipywidgets.Widget]] = {
            "Jobs": [self._list],
            "Logs": [fields, self._summary, self._log],
            "Stacks": [form(self._job, self._again), self._stacks],
        }
        self._on_input([self._job], _READ, lambda: self.choose(self._job.value))
        self._on_input([self._host], _READ, self._show_choice)
        self._show_choice()

    def choose(self, job_id: str) -> None:
        with self._lock:
            self._picked = job_id
            self._show_choice()

    def tick(self, tab: str | None) -> None:
        """Read what the open tab shows.

        While a cell runs, the kernel cannot know which that is. So it follows a running job anyway,
        and keeps current what it has shown before.
        """
        with self._lock:
            state = self._latest()
            runs = any(job.ended is None for job in state.jobs)
            may_be_open = (runs or self._jobs is not None) and cell_is_running()
            if tab not in self.pages and not may_be_open:
                self._stacks_of = None
                return
            if (cluster := self._cluster) and not idle_caption(state):
                self._list_poll.run_if_due(cluster.controls.submissions)
            else:
                self._jobs = {}
                self._list.show(idle_caption(state) or caption("There is no cluster to ask."))
                self._show_choice()
            if tab == "Logs" or may_be_open:
                self._log.tick()
            if tab != "Stacks":
                self._stacks_of = None
            elif self._jobs is not None:
                self._read_stacks()

    @property
    def _chosen(self) -> Submitted | None:
        return (self._jobs or {}).get(self._job.value)

    def _jobs_arrived(self, jobs: list[Submitted] | Error) -> None:
        if isinstance(jobs, Error):
            self._list.show(unread_notice(widget_advice(str(jobs))))
            self._jobs = {
                name: job if job.is_over else replace(job, status="UNKNOWN")
                for name, job in (self._jobs or {}).items()
            }
        else:
            # A hold that has ended is of interest only if it failed.
            ended = ("SUCCEEDED", "STOPPED")
            self._jobs = {job.id: job for job in jobs if not (job.notebook and job.status in ended)}
            self._list.show(jobs_table([*self._jobs.values()], self._latest(), time.time()))
        self._show_choice()

    def _show_choice(self) -> None:
        """Show the job that was picked. Until one is, move on to a newer one when one is over."""
        with self._lock, self._muted():
            jobs, before = self._jobs or {}, self._job.value
            running = [name for name, job in jobs.items() if not job.is_over]
            wishes = [self._picked, before if before in running else None, *running, *jobs]
            self._job.options = tuple((job_label(job), job.id) for job in jobs.values())
            self._job.value = next((name for name in wishes if name in jobs), None)
            job = self._chosen
            hosts = range(job.hosts or 0 if job and not job.notebook else 0)
            if self._job.value != before:
                self._host.options = [("All", _ALL_HOSTS), *((str(host), host) for host in hosts)]
                self._host.index = 0
            reveal(self._job, job is not None)
            reveal(self._host, len(hosts) > 1)
            for button in (self._stop, self._again):
                reveal(button, job is not None and not job.is_over)
            self._stop.description = "Release…" if job and job.notebook else "Stop…"
            summary, log = self._about(job)
            self._summary.show(summary)
            self._log.follow(log, READING if self._jobs is None else None)

    def _about(self, job: Submitted | None) -> tuple[Content, Log | None]:
        """What the Logs tab shows: the job's log, or failing that the RayJob's or the head's."""
        cluster, state = self._cluster, self._latest()
        if job and cluster:
            host = None if self._host.value == _ALL_HOSTS else self._host.value
            call = f"cluster.submission({job.id!r}).logs({'' if host is None else f'host={host}'})"
            submission = cluster.controls.submission(job.id)
            log = Log(call, lambda tail: submission.logs(host=host, tail=tail), job.is_over)
            return job_summary(job), log
        if self._jobs is None:
            return None, None
        if rayjob := self._rayjob:
            return None, Log("job.logs()", lambda tail: rayjob.logs(tail=tail))
        if cluster and state.pods and (head := state.pods[0]).is_head:
            return caption("No job is listed, so this is the head’s log."), pod_log(
                cluster, head.name
            )
        return idle_caption(state) or caption("There is no job and no head."), None

    def _forget_stacks(self) -> None:
        self._stacks_of = None

    def _read_stacks(self) -> None:
        """Once for each opening of the tab, since it runs a program on every host."""
        job, cluster = self._chosen, self._cluster
        if job is None or job.status != "RUNNING" or cluster is None:
            self._stacks_poll.reset()
            self._stacks_of = None
            self._stacks.show(caption("Only a running job has stacks."))
        elif self._stacks_of != job.id:
            self._stacks_poll.reset()
            self._stacks_of = job.id
            self._stacks.show(caption("Reading its stacks…"))
            self._stacks_poll.run_if_due(cluster.controls.submission(job.id).stacks)

    def _stacks_arrived(self, stacks: object) -> None:
        if isinstance(stacks, Error):
            self._stacks.show(refusal_notice(stacks))
        else:
            text = tag("div.krn-mono.krn-stacks", repr(stacks), tabindex=0)
            where = _ON_HEAD if (job := self._chosen) and not job.pods else None
            self._stacks.show(join(text, caption(f"As of {clock(time.time())}.", where)))

    def _ask_to_stop(self) -> None:
        if (job := self._chosen) and (cluster := self._cluster):
            answer = "Release the hosts" if job.notebook else "Stop the job"
            stop = cluster.controls.submission(job.id).stop
            self._dialog.clear()
            runs = partial(self._runs, job.id)
            self._dialog.ask(stop_question(job), answer, stop, asked_by=self._stop, applies=runs)

    def _runs(self, job_id: str) -> bool:
        job = (self._jobs or {}).get(job_id)
        return job is not None and not job.is_over
