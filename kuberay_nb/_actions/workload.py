"""Reading, awaiting and deleting a RayJob or a RayService: the resources that own clusters."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence

from kuberay_nb._core import labels
from kuberay_nb._core.errors import (
    Conflict,
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unreachable,
    WaitTimeout,
)
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.all_rules import BLOCKING, PERMANENT
from kuberay_nb._doctor.diagnose import diagnose
from kuberay_nb._doctor.snapshot import Snapshot
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._monitor.snapshots import owned_by, take_snapshot

Look = Callable[[Object], tuple[bool, str]]
"""Given the resource: whether the wait is over, and a sentence on it. Raises for a failure."""

_READ_SECONDS = 10
_DELETE_SECONDS = 300
# KubeRay itself looks every 2 or 3 s.
_POLL_SECONDS = 1.0
_FIRST_EXAMINE_SECONDS, _LAST_EXAMINE_SECONDS = 3.0, 60.0


class WorkloadRef:
    """Bound to a uid: a resource made later under the same name is another."""

    def __init__(self, client: Client, kind: str, resource: Object) -> None:
        self.client, self.kind, self.latest = client, kind, resource
        self.name: str = resource["metadata"]["name"]
        self.namespace: str = resource["metadata"]["namespace"]
        self.uid: str = resource["metadata"]["uid"]
        self.path = paths.ray(self.namespace, f"{kind.lower()}s", self.name)

    def read(self) -> Object:
        if resource := self.find():
            return resource
        raise self._deleted()

    def find(self) -> Object | None:
        resource = self._get(self.path)
        if resource is None or resource["metadata"]["uid"] != self.uid:
            return None
        self.latest = resource
        return resource

    def patch(self, operations: Sequence[Object]) -> Object:
        same = {"op": "test", "path": "/metadata/uid", "value": self.uid}
        try:
            self.latest = self.client.patch(self.path, [same, *operations])
        except (Conflict, InvalidSpec, NotFound):
            self.read()  # says so if it has gone
            raise
        return self.latest

    def cluster(self, name: str) -> Object | None:
        return self._get(paths.ray(self.namespace, "rayclusters", name))

    def own_clusters(self) -> list[Object]:
        selector = f"ray.io/originated-from-cr-name={self.name}"
        listing = self.client.get(paths.ray(self.namespace, "rayclusters"), labelSelector=selector)
        return owned_by([self.latest], listing["items"])

    def snapshot(self) -> Snapshot:
        self.read()
        snapshot = take_snapshot(self.client, self.namespace, self.name, kind=self.kind)
        if not any(each["metadata", "uid"].text == self.uid for each in snapshot.of(self.kind)):
            raise self._deleted()
        return snapshot

    def findings(self) -> list[Finding]:
        """They only explain, so without them a wait or a view goes on."""
        try:
            return diagnose(self.snapshot())
        except Error:
            return []

    def _get(self, path: str) -> Object | None:
        try:
            return self.client.get(path, timeout=_READ_SECONDS)
        except NotFound:
            return None

    def _deleted(self) -> NotFound:
        return NotFound(
            f"This {self.kind} {self.name} was deleted. Launch it again, or attach to a new one "
            "of that name."
        )


class Obstacles:
    """What is in a resource's way, looked up ever less often while its progress stays the same."""

    def __init__(self, parent: WorkloadRef) -> None:
        self._ref = parent
        self._found: list[Finding] = []
        self._progress: object = None
        self._rest = self._due = 0.0

    def at(self, progress: object, *, now: bool = False) -> list[Finding]:
        if progress != self._progress:
            self._progress, self._found, self._rest = progress, [], _FIRST_EXAMINE_SECONDS
            self._due = time.monotonic() + self._rest
        if now or time.monotonic() >= self._due:
            findings = self._ref.findings()
            self._found = [f for f in findings if f.severity == "error" or f.code in BLOCKING]
            self._rest = min(self._rest * 2, _LAST_EXAMINE_SECONDS)
            self._due = time.monotonic() + self._rest
        return self._found


def wait_for(parent: WorkloadRef, look: Look, *, timeout: float | None, progress: Progress) -> None:
    deadline, obstacles = Deadline(timeout), Obstacles(parent)
    try:
        while True:
            last_round, found = deadline.passed, []
            try:
                is_over, line = look(parent.read())
            except Unreachable as outage:
                line = str(outage)
            else:
                if is_over:
                    progress.show(line)
                    return
                found = obstacles.at(line, now=last_round)
            progress.show(f"{line} {found[0].message}" if found else line)
            if any(finding.code in PERMANENT for finding in found):
                raise InvalidSpec(
                    f"{parent.name} cannot start as designed. Nothing was deleted.", findings=found
                )
            if last_round:
                raise WaitTimeout(
                    f"After {timeout:g} s: {line} Nothing was deleted: wait() again or delete().",
                    findings=found,
                )
            deadline.rest(_POLL_SECONDS)
    except KeyboardInterrupt:
        progress.show(f"Stopped waiting. {parent.name} goes on: wait() or delete() it.")
        raise


def delete_parent(parent: WorkloadRef, *, wait: bool) -> None:
    clusters = _names(parent.own_clusters()) if wait else set()
    # A conflict means that the name now belongs to another resource, so this one has gone.
    with contextlib.suppress(NotFound, Conflict):
        parent.client.delete(parent.path, uid=parent.uid)
    deadline = Deadline(_DELETE_SECONDS)
    while wait:
        try:
            left = _what_is_left(parent, clusters)
        except Unreachable:
            left = "the API server does not say whether it has gone"
        except Forbidden as error:
            raise Forbidden(
                f"{parent.name} was deleted, but whether its Pods have gone cannot be seen: use "
                f"delete(wait=False). {error}"
            ) from None
        if left is None:
            return
        if deadline.passed:
            raise WaitTimeout(
                f"{parent.name} was deleted, but after {_DELETE_SECONDS} s {left}. A finalizer or "
                "a lost node may hold it. Call delete() again."
            )
        time.sleep(deadline.tick)


def _what_is_left(parent: WorkloadRef, clusters: set[str]) -> str | None:
    """Adds to `clusters` any that the operator made at the last moment."""
    is_there, remaining = parent.find(), _names(parent.own_clusters())
    clusters |= remaining
    if is_there or remaining:
        return "it is still there" if is_there else "its cluster is still there"
    if not clusters:
        return None
    selector = f"{labels.RAY_CLUSTER} in ({','.join(sorted(clusters))})"
    pods = parent.client.get(
        paths.core(parent.namespace, "pods"), labelSelector=selector, limit="1"
    )
    return "some of its Pods are still there" if dig(pods, "items") else None


def _names(resources: list[Object]) -> set[str]:
    return {each["metadata"]["name"] for each in resources}
