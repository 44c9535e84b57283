"""What a lesson calls: start clean, wait, check an answer, and find the recorded incident."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Forbidden, InvalidSpec, NotFound, WaitTimeout
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.timing import Deadline
from kuberay_nb._views.markup import notice, standalone

if TYPE_CHECKING:
    from kuberay_nb._api.connection import Connection

_LESSON_LABEL = "kuberay-nb/lesson"


def clean_up(k8s: Connection) -> None:
    """Delete what your lessons left running in this namespace, and print each one's name.

    That is every cluster, job and service that you launched with the label `kuberay-nb/lesson`.
    It returns when their Pods have gone.

    Example:
        course.clean_up(k8s)
    """
    from kuberay_nb._actions.launch import user_name
    from kuberay_nb._api.connection import Connection
    from kuberay_nb._kube import paths

    if not isinstance(k8s, Connection):
        raise InvalidSpec(f"clean_up takes what kn.connect returns, not {type(k8s).__name__}.")
    client, user = k8s._client, user_name(k8s._client)
    # Clusters come last: those of a service or a job have its labels, and go with it.
    for noun in ("service", "job", "cluster"):
        try:
            found = client.get(paths.ray(k8s.namespace, f"ray{noun}s"), labelSelector=_LESSON_LABEL)
        except Forbidden:
            continue  # a student's role may leave out the kinds that their lessons do not use
        for metadata in (item["metadata"] for item in found["items"]):
            launched_by = dig(metadata, "annotations", labels.OWNER)
            if launched_by != user or metadata.get("ownerReferences"):
                continue
            name, lesson = metadata["name"], metadata["labels"][_LESSON_LABEL]
            print(f"Deleting the {noun} {name}, which lesson {lesson} left running.", flush=True)
            with contextlib.suppress(NotFound):  # it was on its way out
                getattr(k8s, noun)(name).delete()


def wait_until(condition: Callable[[], object], what: str, *, timeout: float = 300) -> None:
    """Return once `condition()` is true. After `timeout` seconds, raise `WaitTimeout` on `what`.

    Example:
        course.wait_until(lambda: len(cluster.pods()), "the first Pod")
    """
    deadline = Deadline(timeout)
    while not condition():
        if deadline.passed:
            raise WaitTimeout(
                f"Waited {timeout:g} s for {what}. Start the lesson or the drill again. If that "
                "fails too in the sandbox, `kuberay-nb sandbox down` deletes everything in it."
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
