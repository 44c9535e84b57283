"""Drills: break a cluster in the sandbox, for a student to diagnose and fix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec
from kuberay_nb._core.progress import Progress
from kuberay_nb.course._lessons import check, wait_until
from kuberay_nb.course._scenarios import SCENARIOS

if TYPE_CHECKING:
    from kuberay_nb._api.cluster import Cluster
    from kuberay_nb._api.connection import Connection
    from kuberay_nb._api.submission import Submission
    from kuberay_nb.course._namespace import DrillNamespace


def drills() -> dict[str, str]:
    """List the drills by name, each with its symptom and its goal. Starts nothing.

    Example:
        course.drills()["bad-image"]
    """
    return {name: scenario.story for name, scenario in SCENARIOS.items()}


def drill(name: str) -> Drill:
    """Break a cluster in the sandbox, and never elsewhere. Returns once the fault shows.

    It prints the goal and how to go on, and takes the place of any other drill. If this one is
    under way, as after a kernel restart, it is returned as it stands.

    Example:
        drill = course.drill("bad-image")
        drill.cluster.diagnose()
        drill.check()
        drill.reset()
    """
    name = arguments.choice(name, SCENARIOS, "drill")
    # The sandbox does not import on every platform.
    from kuberay_nb.course._namespace import DrillNamespace

    namespace = DrillNamespace()
    try:
        started = Drill(name, namespace)
        started._begin()
    except BaseException:
        namespace.k8s.close()
        raise
    print(_instructions(name))
    return started


def _instructions(name: str) -> str:
    scenario = SCENARIOS[name]
    calls = {
        f'drill = course.drill("{name}")': "gives you this drill, as it stands",
        "drill.cluster.diagnose()": "looks into it; the cluster has all its usual calls",
        "drill.cluster.spec": "is its design",
        "fixed = drill.cluster.spec.replace_group(...)": "takes a group's name and new keywords",
        "drill.cluster.apply(fixed, restart=True)": "edits the cluster, and replaces its Pods",
        **({"drill.run_job()": "runs its job again"} if scenario.job else {}),
        "drill.hint()": "gives a hint; the third is the fix",
        "drill.check()": "says whether you have met the goal",
        "drill.reset()": "deletes it all, when you are done",
    }
    width = max(map(len, calls))
    lines = (f"{call:<{width}}  # {purpose}" for call, purpose in calls.items())
    return "\n".join([scenario.story, "", *lines])


class Drill:
    """A broken cluster to practise on, from `drill`."""

    def __init__(self, name: str, namespace: DrillNamespace) -> None:
        self._name, self._namespace, self._scenario = name, namespace, SCENARIOS[name]
        fix = f"# This code fixes it:\n{self._scenario.fix}"
        self._hints = itertools.chain(self._scenario.hints, itertools.repeat(fix))
        self._was_reset = False

    @property
    def cluster(self) -> Cluster:
        """The cluster to diagnose and fix."""
        self._refuse_if_over()
        return self._namespace.cluster

    @property
    def k8s(self) -> Connection:
        """The connection to the drill's own namespace in the sandbox."""
        return self._namespace.k8s

    def hint(self) -> None:
        """Print the next hint. The third is code that fixes the fault."""
        print(next(self._hints))

    def check(self) -> None:
        """Show whether the cluster, as it is now, meets the drill's goal."""
        try:
            unmet = self._unmet()
        except Error as error:
            unmet = str(error)
        check(unmet is None, unmet or "")

    def run_job(self) -> Submission:
        """Submit the drill's job again, in a drill that has one."""
        if self._scenario.job is None:
            raise InvalidSpec(f"The drill {self._name} has no job. Get its Pods ready.")
        return self.cluster.submit(self._scenario.job, on=self._scenario.job_group)

    def set_operator_flags(self, flags: Sequence[str]) -> None:
        """As the administrator, restart KubeRay's operator for this namespace with these flags."""
        is_list = isinstance(flags, list | tuple) and all(isinstance(flag, str) for flag in flags)
        if not is_list:
            raise InvalidSpec('Pass a list of flags, such as ["--batch-scheduler=volcano"] or [].')
        self._refuse_if_over()
        self._namespace.run_operator(flags)

    def reset(self) -> None:
        """Remove all that any drill added to the sandbox. Harmless if there is nothing."""
        from kuberay_nb.course._namespace import DrillNamespace

        self._was_reset = True
        self.k8s.close()
        namespace = DrillNamespace()
        with namespace.k8s:
            namespace.remove()

    def __repr__(self) -> str:
        return f"Drill {self._name}: {self._scenario.story}"

    def _begin(self) -> None:
        namespace, scenario, progress = self._namespace, self._scenario, Progress(quiet=False)
        is_new = namespace.drill != self._name
        if is_new:
            progress.show("Starting a healthy cluster.")
            namespace.start_afresh()
            progress.show("Injecting the fault.")
            scenario.inject(namespace)
            if scenario.job:
                namespace.cluster.submit(scenario.job, on=scenario.job_group)
        cluster = namespace.cluster
        if scenario.job_group:
            # A trend needs a history, which grows only while something subscribes.
            cluster._monitor.subscribe(lambda state: None)
        if is_new:

            def shows() -> bool:
                return scenario.codes <= {finding.code for finding in cluster.diagnose()}

            wait_until(shows, "the drill's fault to show")
            namespace.set_drill(self._name)
            progress.show("The drill is ready: the cluster is broken.")
        else:
            print("This drill is as you left it. To start afresh, first run drill.reset().")

    def _refuse_if_over(self) -> None:
        if self._was_reset or self._namespace.drill != self._name:
            raise Conflict(
                "This drill's cluster was deleted, or another drill has it. Start again with "
                f"course.drill({self._name!r})."
            )

    def _unmet(self) -> str | None:
        cluster, scenario = self.cluster, self._scenario
        state = cluster._with_pods()
        ready = [pod for pod in state.pods if pod.ready and not pod.is_head]
        if len(ready) < scenario.workers:
            return (
                f"{len(ready)} of {scenario.workers} worker Pods are ready. "
                "See drill.cluster.diagnose(); after a fix, drill.cluster.wait()."
            )
        if (chips := sum(pod.chips for pod in ready)) < scenario.chips:
            return f"The workers have {chips} TPU chips, and the goal is {scenario.chips}."
        if state.phase != "ready" or not cluster._monitor.is_up_to_date():
            return "Not every Pod of the cluster is ready. See drill.cluster.pods()."
        return scenario.unmet(cluster)
