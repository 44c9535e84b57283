"""What the handles of a RayJob and a RayService share: KubeRay manages their clusters."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from kuberay_nb._actions.billing import billing_reminder, warn_still_billing
from kuberay_nb._actions.check import Findings, known_codes
from kuberay_nb._actions.save import save_snapshot
from kuberay_nb._actions.workload import Look, WorkloadRef, delete_parent, wait_for
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Error, NotFound
from kuberay_nb._core.progress import Progress
from kuberay_nb._doctor.diagnose import diagnose
from kuberay_nb._kube.client import Client, Object

if TYPE_CHECKING:
    from kuberay_nb._api.cluster import Cluster
    from kuberay_nb._views.markup import Markup


class Workload:
    _kind: ClassVar[str]

    def __init__(
        self, client: Client, resource: Object, attach: Callable[[Object], Cluster]
    ) -> None:
        self._client, self._attach = client, attach
        self._ref = WorkloadRef(client, self._kind, resource)

    @property
    def name(self) -> str:
        """Its name in Kubernetes."""
        return self._ref.name

    @property
    def namespace(self) -> str:
        """The namespace that it runs in."""
        return self._ref.namespace

    @property
    def cluster(self) -> Cluster:
        """The cluster that it has now; a retry or an upgrade brings another.

        Raises `NotFound` while it has none.
        """
        if cluster := self._cluster_of(self._ref.read()):
            return cluster
        raise NotFound(
            f"The {self._kind} {self.name} has no cluster now: it is yet to get one, or it was "
            "removed. See status() and diagnose()."
        )

    def diagnose(self, *, ignore: Iterable[str] = ()) -> Findings:
        """Why it is stuck or has failed, the root cause first. `ignore` silences codes."""
        return Findings(diagnose(self._ref.snapshot(), ignore=known_codes(ignore)))

    def snapshot(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write what `diagnose` reads, less secrets, by default to `<name>-snapshot.yaml`."""
        return save_snapshot(self._ref.snapshot(), path or f"{self.name}-snapshot.yaml")

    def delete(self, *, wait: bool = True) -> None:
        """Delete it, with its own clusters, files and logs. Harmless if it has gone.

        With `wait`, return only when the Pods have gone. On GKE, names the pools that still bill.
        """
        arguments.flag(wait, "wait")
        with warn_still_billing(self._billing_reminder()):
            delete_parent(self._ref, wait=wait)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} in {self.namespace} on {self._client.context}>"

    def _billing_reminder(self) -> str | None:
        try:
            resource = self._ref.find()
        except Error:
            return None
        return billing_reminder(self._client, resource) if resource else None

    def _cluster_name(self, resource: Object) -> str | None:
        raise NotImplementedError

    def _figure(self, resource: Object) -> Markup:
        """Its progress, for the top of a dashboard. Sends no request."""
        raise NotImplementedError

    def _close(self) -> None:
        """End what it has opened beside its clusters, which their connection closes."""

    def _cluster_of(self, resource: Object) -> Cluster | None:
        return self._cluster_named(self._cluster_name(resource))

    def _cluster_named(self, name: str | None) -> Cluster | None:
        found = self._ref.cluster(name) if name else None
        return self._attach(found) if found else None

    def _wait(self, look: Look, *, timeout: float | None, quiet: bool) -> None:
        wait_for(self._ref, look, timeout=timeout, progress=Progress(quiet=quiet))
