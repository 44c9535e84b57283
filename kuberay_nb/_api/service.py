"""The handle of one RayService."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kuberay_nb._actions.check import refuse_errors
from kuberay_nb._actions.edit import Change, commit, read_spec, refuse_eviction
from kuberay_nb._actions.serve import ServicePlan, check_service, plan_edit, refused_config
from kuberay_nb._api.base import Workload
from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, Unreachable
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.timing import Deadline
from kuberay_nb._core.wording import counted
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.pod_http import Address, PodHttp
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.serve import (
    Call,
    Reply,
    RequestRun,
    build_call,
    build_calls,
    endpoints,
    noting_loss,
    read_replicas,
    read_serve,
    refusal_in,
    send,
)
from kuberay_nb._spec.service import ServiceSpec
from kuberay_nb._spec.service_status import ServiceStatus, service_status
from kuberay_nb._views import frames

if TYPE_CHECKING:
    import pandas as pd

    from kuberay_nb._api.cluster import Cluster


class Service(Workload):
    """A RayService, from `Connection.launch` or `Connection.service`.

    The handle stays with this one: a service made later under the same name is another.
    """

    def __init__(
        self, client: Client, resource: Object, attach: Callable[[Object], Cluster]
    ) -> None:
        super().__init__(client, resource, attach)
        self._edits = {"edited_at": 0, "rebuilt_at": 0}

    @property
    def spec(self) -> ServiceSpec:
        """Its design as Kubernetes has it now, to edit and `apply`."""
        return read_spec(ServiceSpec, self._ref, self._ref.read())

    def status(self) -> ServiceStatus:
        """Its state with the reason, and its clusters."""
        resource = self._ref.read()
        status = service_status(resource)
        if not (status.active_cluster and status.pending_cluster):
            return status
        # During an upgrade KubeRay reports only the new cluster's applications.
        with contextlib.suppress(Error):
            applications = self._serve(status.active_cluster).get("applications")
            resource["status"]["activeServiceStatus"]["applicationStatuses"] = applications
        return service_status(resource)

    def wait(self, *, timeout: float | None = 1200, quiet: bool = False) -> None:
        """Return when every application runs the latest spec and takes requests.

        Raises with Serve's reason if one fails to deploy, and `WaitTimeout` after `timeout`
        seconds. Neither deletes anything.

        Example:
            k8s.service("images").wait(timeout=600)
        """

        def check(resource: Object) -> tuple[bool, str]:
            is_over, line = check_service(resource, self._serve, **self._edits)
            return is_over, line if is_over else refused_config(self._client, resource) or line

        self._wait(check, timeout=timeout, quiet=quiet)

    def applications(self) -> pd.DataFrame:
        """A row for each deployment of each application, with the reason for a failure."""
        return frames.applications_frame(self.status()._deployments)

    def replicas(self) -> pd.DataFrame:
        """A row for each replica, from Serve itself, with its Pod and mean batch size."""
        status = self.status()
        rows = [*read_replicas(self._ray(status.active_cluster))] if status.active_cluster else []
        if status.pending_cluster:
            with contextlib.suppress(Unreachable):  # one that is still being built has none yet
                rows += read_replicas(self._ray(status.pending_cluster))
        return frames.replicas_frame(rows)

    def diff(self, spec: ServiceSpec) -> Change:
        """What `apply` would change, and whether that needs a second cluster. Changes nothing.

        Example:
            service.diff(edited_spec).warnings
        """
        if not isinstance(spec, ServiceSpec):
            raise InvalidSpec(
                f"This needs a ServiceSpec, not {type(spec).__name__}. Start from service.spec."
            )
        return plan_edit(self._ref, spec)

    def apply(
        self, spec: ServiceSpec | Change, *, check: bool = True, allow_eviction: bool = False
    ) -> Change:
        """Edit it to match a spec, or make a change from `diff`, and return at once.

        An edit of the cluster or the files builds a second cluster, and warns: that needs twice
        the TPUs for a while. A spec that came from `spec` brings only its own edits. Raises
        `Conflict` if they collide with another's, or if anyone edited it since the `diff`. Refuses
        a spec with an error finding unless `check=False`, and an edit for which Kueue would stop it
        unless `allow_eviction`.

        Example:
            service.apply(edited_spec)
            service.wait()
        """
        change = spec if isinstance(spec, Change) else self.diff(spec)
        plan = change._plan
        if not isinstance(plan, ServicePlan) or plan.uid != self._ref.uid:
            raise Conflict(f"This change was not planned for this {self.name}. Call diff() again.")
        if arguments.flag(check, "check"):
            refuse_errors(plan.spec, verb="changed")
        refuse_eviction(self._ref, plan, allow_eviction)
        if plan.needs_new_cluster and change is not spec:
            warnings.warn(change.warnings[0], stacklevel=2)
        generation = commit(self._ref, plan, plan.configmaps)["metadata"]["generation"]
        if change:
            self._edits["edited_at"] = generation
        if plan.needs_new_cluster:
            self._edits["rebuilt_at"] = generation
        if plan.counts:
            self._scale(plan.counts, allow_eviction)
        return change

    def request(
        self,
        path: str = "/",
        *,
        params: Mapping[str, Any] | None = None,
        json: Any = None,
        data: bytes | str | None = None,
        method: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> Reply:
        """Call the application once: a GET, or a POST if there is a body. Raises unless 2xx.

        Example:
            service.request("/imagine", params={"prompt": "a red fox"})
        """
        call = build_call(
            path,
            params=params,
            json=json,
            data=data,
            method=method,
            headers=headers,
            timeout=timeout,
        )
        http = PodHttp(self._client, self.namespace)
        with Deadline(timeout).enforced(), contextlib.closing(http):
            reply = send(http, self._endpoints(timeout)[0], call)
        if refusal := refusal_in(reply):
            raise Error(f"{self.name} answered {refusal}")
        return reply

    def request_many(
        self,
        path: str = "/",
        *,
        params: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
        json: Any = None,
        data: bytes | str | Iterable[bytes | str] | None = None,
        count: int | None = None,
        concurrency: int = 8,
        method: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
        quiet: bool = False,
    ) -> pd.DataFrame:
        """Send requests, `concurrency` at a time, and return a row for each with its latency.

        A list as `params`, `json` or `data` has an item for each request, and repeats up to
        `count`. A request that fails does not raise: its row has an `error`.

        Example:
            service.request_many("/imagine", params={"prompt": "a red fox"}, count=32)
        """
        calls = build_calls(
            path,
            params=params,
            json=json,
            data=data,
            method=method,
            headers=headers,
            timeout=timeout,
        )
        run, progress = self._request_run(calls, count, concurrency), Progress(quiet=quiet)

        def show() -> None:
            outcomes = run.outcomes
            failed = sum(result.error is not None for result in outcomes)
            progress.show(f"{len(outcomes)} of {counted(run.count, 'request')}, {failed} failed.")

        run.run(show)
        show()
        return frames.requests_frame([noting_loss(result) for result in run.outcomes])

    def _scale(self, counts: Mapping[str, Mapping[str, int]], allow_eviction: bool) -> None:
        """Pass edited counts on to the newest cluster, which KubeRay does not."""
        try:
            status = service_status(self._ref.read())
            if cluster := self._cluster_named(status.pending_cluster or status.active_cluster):
                for group, given in counts.items():
                    cluster.scale(group, allow_eviction=allow_eviction, **given)
        except Error as error:
            raise type(error)(
                f"{self.name} was edited, but scaling its cluster failed. {error} Then scale it."
            ) from None

    def _request_run(
        self, calls: Sequence[Call], count: int | None, concurrency: int
    ) -> RequestRun:
        return RequestRun(
            self._client,
            self.namespace,
            lambda: self._endpoints(calls[0].request.timeout),
            calls,
            count=count,
            concurrency=concurrency,
        )

    def _endpoints(self, timeout: float) -> list[Address]:
        with Deadline(timeout).enforced():
            return endpoints(self._client, self._ref.read())

    def _cluster_name(self, resource: Object) -> str | None:
        status = service_status(resource)
        return status.active_cluster or status.pending_cluster

    def _serve(self, cluster_name: str) -> Object:
        return read_serve(self._ray(cluster_name))

    def _ray(self, cluster_name: str) -> RayApi:
        if (cluster := self._cluster_named(cluster_name)) is None:
            raise Unreachable(
                f"The cluster {cluster_name} is not there. In Python, wait() returns when it is."
            )
        return cluster._monitor.current_ray()
