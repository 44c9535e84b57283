"""Queued resources: requests to the Cloud TPU API for VMs outside GKE."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kuberay_nb._core.columns import TIME, columns_of, frame_of
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, NotFound, Unreachable, WaitTimeout
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.timing import Deadline
from kuberay_nb._hardware.prices import Prices, prices_or_list
from kuberay_nb._hardware.slices import Slice, checked_slice
from kuberay_nb._spec.images import clean_version, kernel_ray_version
from kuberay_nb.cloud import _client as apis
from kuberay_nb.cloud import _client as identity
from kuberay_nb.cloud import _queued_records as queued_request
from kuberay_nb.cloud import _queued_records as ray_on_vms
from kuberay_nb.cloud._errors import failed_operation
from kuberay_nb.cloud._gke import with_advice
from kuberay_nb.cloud._node_requirements import checked
from kuberay_nb.cloud._queued_records import (
    ENDED,
    FINGERPRINT,
    HOLDS_QUOTA,
    IN_LINE,
    OUTSIDE_GKE,
    QueuedStatus,
    checked_name,
    node_names,
    status_of,
)

if TYPE_CHECKING:
    import pandas as pd

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_QUEUEING_SECONDS = 300
_BETWEEN_STATES = ("creating", "provisioning", "suspending", "deleting")


class Steps:
    def __init__(self, name: str, project: str, zone: str, prices: Prices) -> None:
        self.name, self.project, self.zone, self._prices = name, project, zone, prices
        self.last: QueuedStatus | None = None
        """As last read; None once it is known to be gone."""
        self._api = apis.tpu(project)
        self._ref = f"projects/{project}/locations/{zone}"
        self._path = f"{self._ref}/queuedResources/{name}"
        self._again = f"cloud.queued_resource({name!r}, project={project!r}, zone={zone!r})"
        self._maybe_sent = f"It may be in line, and bill later: see {self._again}."

    def read(self) -> tuple[Any, QueuedStatus]:
        doing = f"read the queued resource {self.name!r}"
        try:
            found = self._api.call("get_queued_resource", {"name": self._path}, doing=doing)
        except NotFound:
            self.last = None
            raise NotFound(
                f"There is no queued resource {self.name!r} in {self.zone} of project "
                f"{self.project!r}. It may have been deleted: see cloud.queued_resources()."
            ) from None
        self.last = status_of(found, project=self.project, prices=self._prices)
        return found, self.last

    def node(self, name: str) -> Any:
        request = {"name": f"{self._ref}/nodes/{name}"}
        return self._api.call("get_node", request, doing=f"read the TPU VMs {name!r}")

    def create(self, body: dict[str, Any], fingerprint: str, progress: Progress) -> None:
        try:
            found, status = self.read()
        except NotFound:
            with _saying_on_interrupt(progress, self._maybe_sent):
                self._send(body, progress)
            found, status = self.read()
            if status.state == "failed":
                raise self._ending(found, status) from None
        if {spec.node.labels.get(FINGERPRINT) for spec in found.tpu.node_spec} != {fingerprint}:
            raise Conflict(
                f"A different request has this name. {status} Choose another name, or attach "
                f"with {self._again} and delete() it."
            )
        if status.state in ENDED:
            raise Conflict(f"{status} To ask again, first run {self._again}.delete().")

    def wait(self, timeout: float | None, progress: Progress) -> None:
        with _saying_on_interrupt(progress, f"{self.name} stays: wait(), cancel() or delete() it."):
            for _ in _rounds(Deadline(timeout)):
                try:
                    found, status = self.read()
                except Unreachable as error:
                    progress.show(seen := str(error))
                    continue
                progress.show(seen := str(status))
                if status.state == "active":
                    return
                if status.state in ENDED:
                    raise self._ending(found, status)
        raise WaitTimeout(
            f"After {timeout:g} s: {seen} Nothing was deleted: wait() again, cancel() or delete()."
        )

    def remove(self, *, with_vms: bool, timeout: float | None, progress: Progress) -> None:
        """Google refuses between states, so this waits for one in which it will not."""
        deadline = Deadline(timeout)
        unfinished = f"{self.name} may still be there, and bill: call delete() again."
        with _saying_on_interrupt(progress, unfinished), _saying_on_outage(unfinished):
            for _ in _rounds(deadline):
                if (status := self._status_if_there()) is None:
                    break
                has_vms = status.state not in (*IN_LINE, *ENDED)
                if has_vms and not with_vms:
                    raise Conflict(f"Too late to cancel: {status} delete() deletes its VMs too.")
                if status.state in _BETWEEN_STATES:
                    progress.show(f"{status} Waiting until it can be deleted, or is gone.")
                else:
                    self._delete(status, deadline, progress, force=has_vms)
            if self.last and self._status_if_there():
                raise WaitTimeout(f"After {timeout:g} s: {self.last} Call delete() again.")
        progress.show(f"{self.name} is deleted, and holds no quota.")

    def _send(self, body: dict[str, Any], progress: Progress) -> None:
        doing = f"queue the request {self.name!r}"
        request = {"parent": self._ref, "queued_resource_id": self.name}
        request["request_id"] = str(uuid.uuid4())
        try:
            sent = self._api.call(
                "create_queued_resource", {**request, "queued_resource": body}, doing=doing
            )
            self._finish(sent.operation, doing, Deadline(_QUEUEING_SECONDS), progress)
        except Error as error:
            try:
                self.read()
            except Error:
                if isinstance(error, Unreachable):  # it may have arrived all the same
                    with_advice(error, self._maybe_sent)
                raise error from None
            # With these two, another kernel sent it first, or only the reply was lost.
            if not isinstance(error, Conflict | Unreachable):
                raise type(error)(f"{error} {self._leftover}") from None

    def _delete(
        self, status: QueuedStatus, deadline: Deadline, progress: Progress, *, force: bool
    ) -> None:
        doing = f"delete the queued resource {self.name!r}"
        request = {"name": self._path, "force": force}
        try:
            sent = self._api.call("delete_queued_resource", request, doing=doing)
            self._finish(sent.operation, doing, deadline, progress)
        except (InvalidSpec, Conflict, NotFound):
            now = self._status_if_there()
            if now and now.state == status.state:  # otherwise it moved on since it was read
                raise

    def _finish(self, operation: Any, doing: str, deadline: Deadline, progress: Progress) -> None:
        """Follow an operation until it ends or time is up. Callers then read the state."""
        for _ in _rounds(deadline):
            progress.show(f"Waiting for Google to {doing}.")
            if not operation.done:
                operation = self._api.call("get_operation", {"name": operation.name}, doing=doing)
            if operation.error.code:
                error = operation.error
                raise failed_operation(error.code, error.message, doing=doing, project=self.project)
            if operation.done:
                return

    def _status_if_there(self) -> QueuedStatus | None:
        try:
            return self.read()[1]
        except NotFound:
            return None

    def _ending(self, found: Any, status: QueuedStatus) -> Error:
        if status.state == "deleting":
            return NotFound(str(status))
        if status.state != "failed":
            return Error(f"{status} {self._leftover}")
        code, doing = found.state.failed_data.error.code, f"serve the request {self.name!r}"
        error = failed_operation(code, status.message, doing=doing, project=self.project)
        return type(error)(f"{error} {self._leftover}")

    @property
    def _leftover(self) -> str:
        return f"{HOLDS_QUOTA} Run {self._again}.delete()."


def _rounds(deadline: Deadline) -> Iterator[None]:
    """Once at once, then ever more slowly, and a last time at the deadline."""
    pause = _FIRST_PAUSE
    yield
    while not deadline.passed:
        deadline.rest(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        yield


@contextmanager
def _saying_on_interrupt(progress: Progress, what_remains: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        progress.show(f"Stopped waiting. {what_remains}")
        raise


@contextmanager
def _saying_on_outage(what_remains: str) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        with_advice(error, what_remains)
        raise


_COLUMNS = {
    "name": "string",
    "zone": "string",
    "state": "string",
    "accelerator_type": "string",
    "slices": "Int64",
    "capacity": "string",
    "created": TIME,
    "price_per_hour": "Float64",
    "billing": "string",
    "problem": "string",
    "message": "string",
    "ours": "boolean",
}


@dataclass(frozen=True)
class Listing:
    requests: tuple[QueuedStatus, ...]
    unreachable: tuple[str, ...]
    """Zones that did not answer, and may hold more."""


def list_requests(
    project: str | None, *, zone: str | None = None, prices: Prices | None = None
) -> Listing:
    location = "-" if zone is None else checked(zone, "zone")
    prices, project = prices_or_list(prices), identity.project_id(project)
    request = {"parent": f"projects/{project}/locations/{location}"}
    api = apis.tpu(project)
    pages = list(api.pages("list_queued_resources", request, doing="list queued resources"))
    found = [
        status_of(each, project=project, prices=prices)
        for page in pages
        for each in page.queued_resources
    ]
    silent = {each.rpartition("/")[2] for page in pages for each in page.unreachable}
    return Listing(tuple(sorted(found, key=lambda s: (s.zone, s.name))), tuple(sorted(silent)))


def queued_resources(
    *, project: str | None = None, zone: str | None = None, prices: Prices | None = None
) -> pd.DataFrame:
    """Requests for TPU VMs outside GKE, in every zone by default. Each holds quota until deleted.

    `billing` is `now`, `later` (it may start by itself) or `no`.
    """
    listing = list_requests(project, zone=zone, prices=prices)
    if listing.unreachable:
        warnings.warn(
            f"Google could not reach {', '.join(listing.unreachable)}. Requests there are not "
            "listed, and may be billing: list again later.",
            stacklevel=2,
        )
    return frame_of(columns_of(listing.requests, _COLUMNS))


class QueuedResource:
    """A request for TPU VMs outside GKE, which KubeRay cannot use. It holds quota until deleted.

    Get one from `request_tpu` or `queued_resource`.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    @property
    def name(self) -> str:
        """The request's name in its zone."""
        return self._steps.name

    def status(self) -> QueuedStatus:
        """Ask Google for its state, and whether it bills now or may later."""
        return self._steps.read()[1]

    def wait(self, *, timeout: float | None = None, quiet: bool = False) -> QueuedResource:
        """Show its states until the VMs are ready, or raise the reason why they never will be.

        Interrupt and the timeout end only the wait: the request stays, and may bill later.
        """
        self._steps.wait(timeout, Progress(quiet=quiet))
        return self

    def cancel(self, *, timeout: float | None = 600, quiet: bool = False) -> None:
        """Delete it only if it has no VMs. If it has, or is getting them, raise `Conflict`."""
        self._steps.remove(with_vms=False, timeout=timeout, progress=Progress(quiet=quiet))

    def delete(self, *, timeout: float | None = None, quiet: bool = False) -> None:
        """Delete its VMs, with all that is on them, and then the request, which frees its quota.

        Google refuses while VMs are being made, so this waits for that to end.
        """
        self._steps.remove(with_vms=True, timeout=timeout, progress=Progress(quiet=quiet))

    def ray_commands(self, *, ray_version: str | None = None) -> list[str]:
        """Shell lines that install and start Ray on its VMs, with a token that none of them shows.

        The request must be active. `ray_version` defaults to this kernel's.
        """
        steps = self._steps
        version = kernel_ray_version() if ray_version is None else clean_version(ray_version)
        found, status = steps.read()
        if status.state != "active":
            raise Conflict(f"{status} Only an active request has VMs to start Ray on: wait().")
        slices = []
        for name in node_names(found):
            node = steps.node(name)
            addresses = [host.ip_address for host in node.network_endpoints]
            if not addresses:
                raise Conflict(f"The TPU VMs {name!r} have no addresses now. Try again shortly.")
            external = node.network_config.enable_external_ips
            slices.append(ray_on_vms.SliceVms(name, addresses, external))
        return ray_on_vms.ray_commands(
            slices, project=steps.project, zone=steps.zone, ray_version=version
        )

    def __repr__(self) -> str:
        if self._steps.last is None:
            return f"The queued resource {self.name} is deleted."
        return f"When last read: {self._steps.last}\n{OUTSIDE_GKE} {HOLDS_QUOTA}"


def request_tpu(
    name: str,
    tpu: Slice,
    *,
    zone: str,
    project: str | None = None,
    slices: int = 1,
    spot: bool = False,
    reservation: str | None = None,
    max_wait: str | int | None = "6h",
    network: str | None = None,
    subnetwork: str | None = None,
    external_ips: bool = True,
    service_account: str | None = None,
    runtime_version: str | None = None,
    prices: Prices | None = None,
    quiet: bool = False,
) -> QueuedResource:
    """Queue a request for TPU VMs outside GKE, which KubeRay cannot use, and return it.

    They start and bill whenever Google finds room within `max_wait`, and run until deleted. The
    request holds quota until deleted. The same call again attaches and makes nothing; a different
    request of the same name raises `Conflict`.
    """
    name, tpu, zone = checked_name(name, new=True), checked_slice(tpu), checked(zone, "zone")
    prices, project = prices_or_list(prices), identity.project_id(project)
    node = queued_request.node_of(
        tpu,
        project=project,
        zone=zone,
        runtime_version=runtime_version,
        network=network,
        subnetwork=subnetwork,
        external_ips=external_ips,
        service_account=service_account,
    )
    body, fingerprint = queued_request.request_of(
        name,
        node,
        project=project,
        zone=zone,
        slices=slices,
        spot=spot,
        reservation=reservation,
        max_wait=max_wait,
    )
    steps, progress = Steps(name, project, zone, prices), Progress(quiet=quiet)
    steps.create(body, fingerprint, progress)
    progress.show(f"{steps.last} {OUTSIDE_GKE} {HOLDS_QUOTA}")
    return QueuedResource(steps)


def queued_resource(
    name: str, *, zone: str, project: str | None = None, prices: Prices | None = None
) -> QueuedResource:
    """Attach to an existing request for TPU VMs outside GKE, whoever made it."""
    name, zone = checked_name(name, new=False), checked(zone, "zone")
    steps = Steps(name, identity.project_id(project), zone, prices_or_list(prices))
    steps.read()
    return QueuedResource(steps)
