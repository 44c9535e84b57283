"""What a lesson calls: start clean, wait, check an answer, and find the recorded incident."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, NotFound, WaitTimeout
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.timing import Deadline
from kuberay_nb._views.markup import notice, standalone

if TYPE_CHECKING:
    from kuberay_nb._api.connection import Connection

_LESSON_LABEL = "kuberay-nb/lesson"


def clean_up(*names: str) -> None:
    """Delete the sandbox's clusters, jobs and services of these names, if a lesson launched them.

    Those have the label `kuberay-nb/lesson`. It prints each name, and returns when the Pods have
    gone. If one was changed after its launch, it raises `Conflict` and deletes nothing. It makes
    its own connection, so it cannot reach a real cluster.

    Example:
        course.clean_up("lesson-3")
    """
    from kuberay_nb._api.connection import connect
    from kuberay_nb._sandbox import lifecycle

    names = tuple(arguments.object_name(name, "cluster") for name in names)
    if lifecycle.status() is None:
        return
    with connect(sandbox=True) as k8s:
        left = list(_left_by_lessons(k8s))
        own = [each for each in left if each.name in names]
        if changed := next((each for each in own if each.is_changed), None):
            raise Conflict(
                f"The sandbox's {changed.noun} {changed.name} was changed after lesson "
                f"{changed.lesson} launched it, so nothing was deleted. If you are done with it, "
                f"run k8s.{changed.noun}({changed.name!r}).delete(), and then this cell again."
            )
        for each in own:
            print(
                f"Deleting the sandbox's {each.noun} {each.name}, which an earlier run of lesson "
                f"{each.lesson} left.",
                flush=True,
            )
            with contextlib.suppress(NotFound):  # it was on its way out
                getattr(k8s, each.noun)(each.name).delete()
    if others := [f"{each.name} (lesson {each.lesson})" for each in left if each not in own]:
        print(
            f"Still up in the sandbox, and left alone: {', '.join(others)}. Each takes some of "
            'this machine\'s memory; course.clean_up("its-name") deletes it.'
        )


class _Leftover(NamedTuple):
    noun: str
    name: str
    lesson: str
    is_changed: bool


def _left_by_lessons(k8s: Connection) -> Iterator[_Leftover]:
    from kuberay_nb._kube import paths

    for noun in ("cluster", "job", "service"):
        path = paths.ray(k8s.namespace, f"ray{noun}s")
        for item in k8s._client.get(path, labelSelector=_LESSON_LABEL)["items"]:
            metadata = item["metadata"]
            # KubeRay itself rewrites a spec once, as it adds its finalizer. A deletion counts too.
            edits = metadata["generation"] - 1 - bool(metadata.get("finalizers"))
            is_changed = edits > 0 and "deletionTimestamp" not in metadata
            if "ownerReferences" not in metadata:  # a service's cluster has its labels too
                lesson = metadata["labels"][_LESSON_LABEL]
                yield _Leftover(noun, metadata["name"], lesson, is_changed)


def wait_until(condition: Callable[[], object], what: str, *, timeout: float = 300) -> None:
    """Return once `condition()` is true. After `timeout` seconds, raise `WaitTimeout` on `what`.

    Example:
        course.wait_until(lambda: len(cluster.pods()), "the first Pod")
    """
    deadline = Deadline(timeout)
    while not condition():
        if deadline.passed:
            raise WaitTimeout(
                f"Waited {timeout:g} s for {what}. See whether another cluster holds the nodes, in "
                "k8s.capacity(), and start the lesson or the drill again. If that fails too in the "
                "sandbox, `kuberay-nb sandbox down` deletes everything in it."
            )
        deadline.sleep(0.5)


def check(condition: object | Callable[[], object], hint: str | Callable[[], object]) -> None:
    """Show "Correct", or "Not yet" and `hint`. It never raises, so Run All reaches the clean-up.

    Each may be a function of no arguments. If that raises, as it may on an answer that is still
    blank, the exercise is not yet solved, and the error is shown.

    Example:
        course.check(lambda: tpu.hosts == 4, "A v6e host has four chips.")
    """
    from IPython.display import display

    try:
        if condition() if callable(condition) else condition:
            verdict = _Verdict(True)
        else:
            verdict = _Verdict(False, str(hint() if callable(hint) else hint))
    except Exception as error:
        advice = "Your answer could not be tried." if callable(hint) else hint
        verdict = _Verdict(False, f"{advice} ({type(error).__name__}: {masked_text(str(error))})")
    display(verdict)


def incident() -> Path:
    """Return the path of a short recording in which a job loses its TPU slice.

    It is a real run in the sandbox, so its TPU readings are simulated.

    Example:
        recording = kn.replay(course.incident())
    """
    return Path(__file__).with_name("incident.sqlite")


@dataclass(frozen=True, repr=False)
class _Verdict:
    solved: bool
    advice: str = ""

    def __repr__(self) -> str:
        return "Correct." if self.solved else f"Not yet. {self.advice}"

    def _repr_html_(self) -> str:
        shown = notice(repr(self), tone="good" if self.solved else "warn", role="status")
        return str(standalone(shown))
