"""Putting the sandbox in trouble, for a student to diagnose and repair."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec
from kuberay_nb._core.progress import Progress
from kuberay_nb.course import _exercises as exercises
from kuberay_nb.course._scenarios import SCENARIOS

if TYPE_CHECKING:
    from kuberay_nb._api.cluster import Cluster
    from kuberay_nb._api.connection import Connection
    from kuberay_nb._api.submission import Submission
    from kuberay_nb.course._namespace import DrillNamespace


def drills() -> dict[str, str]:
    """The name of each drill, with its symptom and its goal. Starts nothing."""
    return {name: trouble.story for name, trouble in SCENARIOS.items()}


def drill(name: str) -> Drill:
    """Put the sandbox, and never another cluster, in trouble. Returns once the trouble shows.

    It takes the place of any other drill. If this one is under way, as after a kernel restart,
    it is returned as it stands.
    """
    name = arguments.choice(name, SCENARIOS, "drill")
    # The sandbox does not import on every platform.
    from kuberay_nb.course._namespace import DrillNamespace

    stage = DrillNamespace()
    try:
        started = Drill(name, stage)
        started._begin()
    except BaseException:
        stage.k8s.close()
        raise
    return started


class Drill:
    """A cluster in trouble, from `drill`."""

    def __init__(self, name: str, stage: DrillNamespace) -> None:
        self._name, self._stage, self._trouble = name, stage, SCENARIOS[name]
        *first, last = self._trouble.hints
        self._hints = itertools.chain(first, itertools.repeat(last))

    @property
    def cluster(self) -> Cluster:
        """The cluster to diagnose and repair."""
        return self._stage.cluster

    @property
    def k8s(self) -> Connection:
        """The connection to the drill's own namespace in the sandbox."""
        return self._stage.k8s

    def hint(self) -> None:
        """Print the next hint. The third gives the repair away."""
        print(next(self._hints))

    def check(self) -> None:
        """Show whether the cluster, as it is now, meets the drill's goal."""
        try:
            unmet = self._unmet()
        except Error as error:
            unmet = str(error)
        exercises.check(unmet is None, unmet or "")

    def run_job(self) -> Submission:
        """Submit the drill's job again, in a drill that has one."""
        if self._trouble.job is None:
            raise InvalidSpec(f"The drill {self._name} has no job. Get its Pods ready.")
        return self.cluster.submit(self._trouble.job, on=self._trouble.job_group)

    def set_operator_flags(self, flags: Sequence[str]) -> None:
        """As the administrator, restart KubeRay's operator for this namespace with these flags."""
        is_list = isinstance(flags, list | tuple) and all(isinstance(each, str) for each in flags)
        if not is_list:
            raise InvalidSpec('Pass a list of flags, such as ["--batch-scheduler=volcano"] or [].')
        self._refuse_if_over()
        self._stage.run_operator(flags)

    def reset(self) -> None:
        """Remove all that any drill added to the sandbox. Harmless if there is nothing."""

        from kuberay_nb.course._namespace import DrillNamespace

        self.k8s.close()
        stage = DrillNamespace()
        with stage.k8s:
            stage.remove()

    def __repr__(self) -> str:
        return f"Drill {self._name}: {self._trouble.story}"

    def _begin(self) -> None:
        from kuberay_nb.course._namespace import until

        stage, trouble, progress = self._stage, self._trouble, Progress(quiet=False)
        is_new = stage.drill != self._name
        if is_new:
            progress.show("Starting a healthy cluster.")
            stage.clear()
            progress.show("Making trouble.")
            trouble.begin(stage)
            if trouble.job:
                self.run_job()
        cluster = self.cluster
        if trouble.job_group:
            # A trend needs a history, which grows only while something looks.
            cluster._monitor.subscribe(lambda state: None)
        if is_new:

            def shows() -> bool:
                return trouble.codes <= {each.code for each in cluster.diagnose()}

            until(shows, "its trouble to show", every=1)
            stage.remember(self._name)
            progress.show("The cluster is in trouble.")

    def _refuse_if_over(self) -> None:
        if self._stage.drill != self._name:
            raise Conflict(
                "This drill's cluster was deleted, or another drill has it. Start again with "
                f"course.drill({self._name!r})."
            )

    def _unmet(self) -> str | None:
        self._refuse_if_over()
        cluster, trouble = self.cluster, self._trouble
        state = cluster._with_pods()
        ready = [pod for pod in state.pods if pod.ready and not pod.is_head]
        if len(ready) < trouble.workers:
            return (
                f"{len(ready)} of {trouble.workers} worker Pods are ready. See cluster.diagnose(); "
                "after a repair, cluster.wait()."
            )
        if (chips := sum(pod.chips for pod in ready)) < trouble.chips:
            return f"The workers have {chips} TPU chips, and the goal is {trouble.chips}."
        if state.phase != "ready" or not cluster._monitor.is_up_to_date():
            return "Not every Pod of the cluster is ready. See cluster.pods()."
        return trouble.unmet(cluster)
