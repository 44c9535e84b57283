"""The handle of one RayCluster."""

from __future__ import annotations

import contextlib
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from kuberay_nb._actions.apply import Editor
from kuberay_nb._actions.check import Findings, known_codes
from kuberay_nb._actions.delete import delete_resource, wait_until_gone
from kuberay_nb._actions.diagnose import diagnose_with_ray
from kuberay_nb._actions.edit import Change, read_spec
from kuberay_nb._actions.resize import stores_for, with_stores
from kuberay_nb._actions.scale import plan_removal, plan_scale, plan_suspension
from kuberay_nb._api.base import ClusterReader, ResourceHandle, print_reminder
from kuberay_nb._api.hosts import Hosts
from kuberay_nb._api.interactive import DashboardLink, Interactive, RaySession
from kuberay_nb._api.recording import Recorder
from kuberay_nb._api.submission import Submission
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Error, NotFound
from kuberay_nb._core.guesses import keyword_hints
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.diagnose import by_severity
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.logs import PodLog
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.recording.database import file_path
from kuberay_nb._monitor.snapshots import snapshot_of
from kuberay_nb._ray.cells import Cells
from kuberay_nb._ray.client import head_pod
from kuberay_nb._ray.hold import Hold
from kuberay_nb._ray.jobs import list_submissions, read_submission, submit_job
from kuberay_nb._ray.spill import read_spill
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._views.frames import submissions_frame
from kuberay_nb._views.spill_owners import owners_frame

if TYPE_CHECKING:
    import pandas as pd

    from kuberay_nb._monitor.sources.interface import TelemetrySource

_ENV_HINT = 'Pass variables as runtime_env={"env_vars": {"NAME": "value"}}.'
_PIP_HINT = 'Pass packages as runtime_env={"pip": ["jax"]}.'
_REPORTED_LOGS, _REPORTED_LINES = 4, 20


class Cluster(ResourceHandle, ClusterReader):
    """A RayCluster, from `Connection.launch` or `Connection.cluster`.

    The handle stays with this one: a cluster made later under the same name is another.
    """

    _hints: ClassVar[Mapping[str, str]] = {
        "status": "pods() has each Pod's status, wait() returns when all are ready, and diagnose() "
        "says why they are not.",
        "dashboard": "Use kuberay_widgets.Dashboard(cluster), or ray_dashboard() for Ray's own.",
    }

    def __init__(self, client: Client, resource: Object) -> None:
        self._monitor = ClusterMonitor(client, resource)
        super().__init__(self._monitor.ref)
        self._editor = Editor(self._monitor)
        self._interactive = Interactive(self._monitor)
        self._recorders: dict[Path, Recorder] = {}
        self._hosts: weakref.WeakSet[Cells] = weakref.WeakSet()

    @property
    def spec(self) -> ClusterSpec:
        """The design as the API server has it now, with its defaults. Edit it for `apply`."""
        return read_spec(ClusterSpec, self._ref, self._ref.read_for_edit())

    def wait(self, *, timeout: float | None = 600, quiet: bool = False) -> None:
        """Return when every Pod is ready, showing progress and the current obstacle meanwhile.

        After an edit, the Pods that it takes away must have gone too; after `suspend`, only that.
        Raises `WaitTimeout` after `timeout` seconds, and sooner only for what cannot fix itself.
        Neither that nor an interrupt deletes anything.

        Example:
            cluster.wait(timeout=1200)
        """
        self._editor.wait(Deadline(timeout), Progress(quiet=quiet))

    def scale(
        self,
        group: str,
        replicas: int | None = None,
        *,
        min_replicas: int | None = None,
        max_replicas: int | None = None,
        allow_eviction: bool = False,
    ) -> Change:
        """Set a group's replicas, which are whole slices, and return at once.

        Its bounds move as far as they must. Where Ray's autoscaler owns the count, give the bounds.
        Broken slices go first, then the highest. If Kueue would stop the whole cluster for it,
        raises `Conflict` unless `allow_eviction`.

        Example:
            cluster.scale("tpu", 2)
            cluster.wait()
        """
        counts = {"replicas": replicas, "min_replicas": min_replicas, "max_replicas": max_replicas}
        change = plan_scale(self._editor.live(), group, **counts)
        return self._editor.commit(change, allow_eviction=allow_eviction)

    def remove_workers(self, pods: str | Iterable[str], *, allow_eviction: bool = False) -> Change:
        """Shrink their groups by these worker Pods. A host takes its whole slice with it.

        `allow_eviction` is as in `scale`.
        """
        change = plan_removal(self._editor.live(), pods)
        return self._editor.commit(change, allow_eviction=allow_eviction)

    def suspend(self) -> None:
        """Delete every Pod, with its spill volume, but keep the cluster. Returns at once."""
        self._editor.commit(plan_suspension(self._editor.live(), suspend=True))

    def resume(self) -> None:
        """Start a suspended cluster's Pods anew, without waiting for them to be ready."""
        self._editor.commit(plan_suspension(self._editor.live(), suspend=False))

    def diff(self, spec: ClusterSpec, *, check: bool = True) -> Change:
        """What `apply` would do, with the Pods that must restart and the price. Changes nothing.

        `check=False` skips our checks, never the API server's.
        """
        return self._editor.diff(spec, check=arguments.flag(check, "check"))

    def apply(
        self,
        spec: ClusterSpec | Change,
        *,
        restart: bool = False,
        check: bool = True,
        allow_eviction: bool = False,
    ) -> Change:
        """Make the cluster match a spec, or make a change from `diff`. It waits for no ready Pod.

        Running Pods keep their old settings unless `restart`. That restarts those which missed this
        or an earlier `apply` or `scale`, and warns of those which seem to have missed another
        tool's edit. A removed group's Pods are deleted.

        A spec that came from `spec` brings only its own edits, and others' stay. Raises `Conflict`
        if the two collide, if the cluster was edited since the `diff`, or if Kueue would stop the
        whole cluster for it, unless `allow_eviction`.
        """
        restart = arguments.flag(restart, "restart")
        change = spec if isinstance(spec, Change) else self.diff(spec, check=check)
        self._editor.commit(change, restart=restart, allow_eviction=allow_eviction)
        if restart and change is not spec:  # a diff has shown it already
            for doubt in change._plan.doubts:
                warnings.warn(doubt, stacklevel=2)
        return change

    def logs(
        self,
        pod: str,
        *,
        container: str | None = None,
        previous: bool = False,
        tail: int | None = None,
        raw: bool = False,
    ) -> str:
        """A Pod's log, with credentials hidden. `pod` is its name, or "head".

        `container` is by default Ray's. `previous` gives the log from before the last restart, and
        `tail` only that many lines. `raw` hides nothing.

        Example:
            print(cluster.logs("head", tail=50))
        """
        return self._log(pod, container, raw).read(previous=previous, tail=tail)

    def follow_logs(
        self, pod: str, *, container: str | None = None, tail: int | None = 100, raw: bool = False
    ) -> None:
        """Print a Pod's log as it is written, until its container ends or you interrupt.

        `pod` is its name, or "head". Credentials are hidden, unless `raw`.
        """
        lines = self._log(pod, container, raw).follow(tail=tail)
        with contextlib.closing(lines), contextlib.suppress(KeyboardInterrupt):
            for text in lines:
                print(text, end="", flush=True)

    def _log(self, pod: str, container: str | None, raw: bool) -> PodLog:
        state, secrets = self._monitor.current(), self._monitor.ray.secrets()
        if isinstance(pod, str) and pod == "head":
            if not (head := head_pod(state)):
                raise NotFound(f"{state.name} has no head Pod now. In Python, diagnose() says why.")
            pod = head.name
        return PodLog(self._client, state, pod, container=container, secrets=secrets, raw=raw)

    def record(self, path: str | os.PathLike[str]) -> Recorder:
        """Start writing Pods, events, jobs and readings for `kn.replay`, and return at once.

        It appends to a recording of this cluster, and raises `Conflict` for any other file. If this
        handle records to that file already, returns that recorder.

        Example:
            with cluster.record("run.sqlite"):
                cluster.submit("python train.py", working_dir=".").wait()
        """
        file = file_path(path)
        recorder = self._recorders.get(file)
        if recorder is None or not recorder._is_running():
            recorder = self._recorders[file] = Recorder(self._monitor, file)
        return recorder

    def add_source(self, source: TelemetrySource) -> None:
        """Read history from a `Prometheus`, `CloudMonitoring` or your own `TelemetrySource`.

        Returns when its history is in, and raises if it cannot be read. A source that stays
        current then also gives the TPU readings that Ray and the device plugin do not.
        """
        self._monitor.add_source(source)

    def diagnose(self, *, ignore: Iterable[str] = ()) -> Findings:
        """Why the cluster or its current jobs are stuck or were hurt, the root cause first.

        It reads Kubernetes, Ray's state, logs, and the stacks of silent jobs on several hosts.
        `ignore` silences codes. Once readings have a history, as under a dashboard, it includes the
        `insights`.

        Example:
            cluster.diagnose(ignore=["no-memory-limit"])
        """
        silenced = known_codes(ignore)
        found = diagnose_with_ray(snapshot_of(self._ref), self._monitor, ignore=silenced)
        if self._monitor.state.history:
            found += [finding for finding in self.insights() if finding.code not in silenced]
        return Findings(by_severity(found))

    @keyword_hints(env=_ENV_HINT, env_vars=_ENV_HINT, pip=_PIP_HINT)
    def submit(
        self,
        command: str,
        *,
        working_dir: str | os.PathLike[str] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        on: str | None = None,
        slice: int | Literal["all"] | None = None,
        timeout: int | str | timedelta | None = None,
    ) -> Submission:
        """Start a shell command as a Ray job, and return at once.

        `working_dir` is uploaded, less credentials and what git ignores. `runtime_env` is Ray's. It
        runs on the head, or with `on`, a TPU group's name, once on every host of a slice, holding
        its chips. That is the first free slice, unless `slice` gives its number or "all".
        After `timeout`, in seconds or like "2h", the cluster stops it, even with no notebook open.

        Example:
            run = cluster.submit("python train.py", working_dir=".", on="tpu")
            run.wait(logs=True)
        """
        self._monitor.catch_up()  # with a scale() or suspend() on the line before
        job_id = submit_job(
            self._monitor.current_ray(),
            command,
            working_dir=working_dir,
            runtime_env=runtime_env,
            on=on,
            slice=slice,
            timeout=timeout,
        )
        return Submission(self._monitor, job_id)

    @keyword_hints(env=_ENV_HINT, env_vars=_ENV_HINT, pip=_PIP_HINT)
    def hosts(
        self,
        on: str = "tpu",
        *,
        slice: int | Literal["all"] | None = None,
        working_dir: str | os.PathLike[str] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        allow_pickle: bool = False,
        idle_timeout: int | str | timedelta = 3600,
    ) -> Hosts:
        """The hosts of a TPU slice, of any other group, the "head" or one Pod, to run cells on.

        `slice` is a number or "all": by default the first, or all of a multislice group. Edits
        under `working_dir` reach the hosts before each cell. `runtime_env` is Ray's. `allow_pickle`
        lets any value cross, and so lets the cluster run code in this kernel.

        The first cell takes the chips. They go back on `close`, or when no cell has run for
        `idle_timeout`, in seconds or like "2h". Until then, the same call in a restarted kernel
        finds the variables.

        Example:
            hosts = cluster.hosts("tpu", working_dir=".")
            hosts.run("import jax; jax.local_device_count()")
        """
        arguments.flag(allow_pickle, "allow_pickle")
        self._monitor.catch_up()
        hold = Hold(self._monitor.current_ray, on, slice, runtime_env, idle_timeout)
        hosts = Hosts(self._monitor, hold, working_dir=working_dir, allow_pickle=allow_pickle)
        self._hosts.add(hosts._cells)
        return hosts

    def spill(self, by: Literal["pod", "job", "operator"] = "pod") -> pd.DataFrame:
        """What has spilled: a row per Pod, with its store and volume, or per job or operator.

        Jobs that have ended count too. What cannot be traced has the row "(unattributed)".

        Example:
            cluster.spill(by="job")[["job", "spilled_bytes", "estimated_lost_seconds"]]
        """
        rows = arguments.choice(by, ("pod", "job", "operator"), "grouping")
        if rows == "pod":
            return super().spill()
        return owners_frame(read_spill(self._monitor.current_ray()), rows)

    def resized_spec(self, job: str | None = None) -> ClusterSpec:
        """`spec`, with object stores in which its jobs so far would not have spilled.

        `job`, a submission's id, sizes them for that one. Memory grows where the store needs it.

        Example:
            cluster.apply(cluster.resized_spec(), restart=True)
        """
        return with_stores(self.spec, stores_for(read_spill(self._monitor.current_ray()), job))

    def submissions(self) -> pd.DataFrame:
        """The jobs that were submitted to this cluster, by anyone, the newest first."""
        return submissions_frame(list_submissions(self._monitor.current_ray()))

    def submission(self, id: str) -> Submission:
        """Attach to a job that `submissions()` lists, as after a kernel restart."""
        return Submission(self._monitor, read_submission(self._monitor.current_ray(), id).id)

    def ray(
        self, *, runtime_env: Mapping[str, Any] | None = None, namespace: str | None = None
    ) -> RaySession:
        """Connect this kernel to the cluster with Ray Client, for a `with` block or until closed.

        `runtime_env` and `namespace` are Ray's. Raises `Conflict`, with the way to fix it, if the
        versions of Ray or Python differ. Called again alike, it returns the open session.
        """
        return self._interactive.session(runtime_env, namespace)

    def ray_dashboard(self, *, proxy: bool = False) -> DashboardLink:
        """A link to Ray's own dashboard, for a browser on the kernel's machine.

        With `proxy`, it opens through Jupyter's proxy, as Vertex AI Workbench needs. The cluster's
        pages can then act as you in Jupyter, so you must trust its image and users. It listens on
        loopback until it is closed, or the cluster or the connection ends.
        """
        return self._interactive.shared_link(proxy=arguments.flag(proxy, "proxy"))

    def delete(self, *, wait: bool = True) -> None:
        """Delete the cluster, with its Pods and their spill volumes. Harmless if it has gone.

        With `wait`, return only when the Pods have gone. On GKE, names the pools that still bill.

        Example:
            cluster.delete(wait=False)
        """
        self._delete(print_reminder, wait=arguments.flag(wait, "wait"))

    def _delete(self, remind: Callable[[str], None], *, wait: bool) -> None:
        delete_resource(self._ref, remind)
        self._interactive.close()
        if wait:
            wait_until_gone(self._ref, monitor=self._monitor)

    def _close(self) -> None:
        self._interactive.close()
        for cells in list(self._hosts):
            cells.disconnect()
        for recorder in list(self._recorders.values()):
            recorder._end()
        self._monitor.close()

    def _with_pods(self) -> State:
        return self._monitor.current()

    def _with_events(self) -> State:
        state = self._monitor.current()
        self._monitor.store.events.raise_error()
        return state

    def _with_readings(self) -> State:
        return self._monitor.with_readings()

    def _to_draw(self) -> State:
        self._with_readings()
        self._monitor.diagnosis.run_if_due()
        return self._monitor.with_jobs()

    def _logs_to_report(self, state: State) -> dict[str, str]:
        """The last lines of a few Pods that restarted, or that have a node but are not ready."""
        unhealthy = [pod for pod in state.pods if pod.restarts or (pod.node and not pod.ready)]
        logs = {}
        for pod in unhealthy[:_REPORTED_LOGS]:
            title = f"{pod.name}, before its last restart" if pod.restarts else pod.name
            try:
                logs[title] = self.logs(pod.name, previous=pod.restarts > 0, tail=_REPORTED_LINES)
            except Error as error:
                logs[title] = f"Not read. {error}"
        return logs
