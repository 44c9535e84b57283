"""Queued resources: request, follow and delete TPU VMs outside GKE, with the Cloud TPU API."""

from __future__ import annotations

import hashlib
import json
import shlex
import time
import uuid
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from kuberay_nb._core import arguments
from kuberay_nb._core.columns import TIME, columns_of, frame_of
from kuberay_nb._core.errors import (
    Conflict,
    Error,
    InvalidSpec,
    NotFound,
    Unreachable,
    WaitTimeout,
    shown,
)
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import duration
from kuberay_nb._hardware.prices import Prices, money, prices_or_list, sum_of
from kuberay_nb._hardware.slices import Slice, checked_slice
from kuberay_nb._spec.images import clean_version, kernel_ray_version
from kuberay_nb.cloud._client import TPU_CLIENT, Change, GoogleApi, Operation, Pending
from kuberay_nb.cloud._credentials import project_id
from kuberay_nb.cloud._errors import Problem, operation_error, problem_of, with_advice
from kuberay_nb.cloud._names import RESOURCE_NAME, checked, path_of
from kuberay_nb.cloud._steps import OUR_LABEL, is_ours, region_of

if TYPE_CHECKING:
    import pandas as pd


_LONGEST_PAUSE = 20.0
_QUEUEING_SECONDS = 300
_BETWEEN_STATES = ("creating", "provisioning", "suspending", "deleting")

_COLUMNS = {
    **dict.fromkeys(("name", "zone", "state", "accelerator_type"), "string"),
    "slices": "Int64",
    "capacity": "string",
    "created": TIME,
    "price_per_hour": "Float64",
    **dict.fromkeys(("billing", "problem", "message"), "string"),
    "ours": "boolean",
}
_HOST_NAME, _ANY_NAME = (RESOURCE_NAME, "train-1"), (r"\w[\w.~+-]*", "train-1")

# On a request's nodes: tells running the same cell twice from a different request.
_FINGERPRINT = "kuberay-nb-request"

# By generation: the name in AcceleratorConfig.Type, and the runtime version.
_API_GENERATIONS = {
    "v3": ("V3", "tpu-ubuntu2204-base"),
    "v4": ("V4", "tpu-ubuntu2204-base"),
    "v5e": ("V5LITE_POD", "v2-alpha-tpuv5-lite"),
    "v5p": ("V5P", "v2-alpha-tpuv5"),
    "v6e": ("V6E", "v2-alpha-tpuv6e"),
}
_CUBE_CHIPS = 64

OUTSIDE_GKE = "These are TPU VMs outside GKE, which KubeRay cannot use."
HOLDS_QUOTA = "A request holds quota in every state until it is deleted."

IN_LINE = ("creating", "accepted", "waiting_for_resources")
_ENDED = ("failed", "suspending", "suspended", "deleting")
_WITHOUT_VMS = (*IN_LINE, *_ENDED)
_PHRASES = {
    "creating": "is being checked",
    "accepted": "is waiting in line",
    "waiting_for_resources": "is waiting in line",
    "provisioning": "is getting its VMs",
    "active": "is active",
    "suspending": "is losing its VMs",
    "suspended": "is suspended: its VMs are gone and will not return",
    "failed": "has failed",
    "deleting": "is being deleted",
    "unknown": "is in a state that this version does not know",
}

_PORT = 6379
# pip puts `ray` in a folder that ssh's shell does not search.
_RAY_START = 'PATH="$HOME/.local/bin:$PATH" RAY_AUTH_MODE=token ray start'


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

    Example:
        request = cloud.request_tpu("train", kn.Slice("v6e", "4x4"), zone="us-east5-a")
        request.wait()
        request.delete()
    """
    name, zone = checked(name, "name", _HOST_NAME), checked(zone, "zone")
    prices, project = prices_or_list(prices), project_id(project)
    node = _hardware(checked_slice(tpu), runtime_version)
    node["network_config"] = _network(network, subnetwork, project, region_of(zone))
    node["network_config"]["enable_external_ips"] = arguments.flag(external_ips, "external_ips")
    if service_account is not None:
        node["service_account"] = {"email": checked(service_account, "service_account")}
    spec: dict[str, Any] = {"parent": f"projects/{project}/locations/{zone}", "node": node}
    if (slices := arguments.count(slices, "slices", least=1)) == 1:
        spec["node_id"] = name
    else:
        spec["multislice_params"] = {"node_count": slices, "node_id_prefix": name}
    body: dict[str, Any] = {"tpu": {"node_spec": [spec]}}
    if arguments.flag(spot, "spot"):
        if reservation is not None:
            raise InvalidSpec("Spot VMs cannot use a reservation. Pass spot= or reservation=.")
        body["spot"] = {}
    elif reservation is not None:
        reservations = f"locations/{zone}/reservations"
        body["reservation_name"] = path_of(reservation, "reservation", project, reservations)
    if max_wait is not None:
        seconds = arguments.seconds(max_wait, "max_wait", least=1)
        body["queueing_policy"] = {"valid_until_duration": {"seconds": seconds}}
    fingerprint = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:16]
    node["labels"] = {**OUR_LABEL, _FINGERPRINT: fingerprint}

    request, progress = QueuedResource(name, project, zone, prices), Progress(quiet=quiet)
    request._create(body, fingerprint, progress)
    progress.show(f"{request._last} {OUTSIDE_GKE} {HOLDS_QUOTA}")
    return request


def queued_resource(
    name: str, *, zone: str, project: str | None = None, prices: Prices | None = None
) -> QueuedResource:
    """Attach to an existing request for TPU VMs outside GKE, whoever made it."""
    name, zone = checked(name, "name", _ANY_NAME), checked(zone, "zone")
    request = QueuedResource(name, project_id(project), zone, prices_or_list(prices))
    request._read()
    return request


def queued_resources(
    *, project: str | None = None, zone: str | None = None, prices: Prices | None = None
) -> pd.DataFrame:
    """Requests for TPU VMs outside GKE, in every zone by default. Each holds quota until deleted.

    `billing` is `now`, `later` (it may start by itself) or `no`.
    """
    requests, unreachable = list_requests(project, zone=zone, prices=prices)
    if unreachable:
        warnings.warn(
            f"Google could not reach {', '.join(unreachable)}. Requests there are not listed, and "
            "may be billing: list again later.",
            stacklevel=2,
        )
    return frame_of(columns_of(requests, _COLUMNS))


def list_requests(
    project: str | None, *, zone: str | None = None, prices: Prices | None = None
) -> tuple[list[QueuedStatus], list[str]]:
    """A project's queued resources, and the zones that did not answer and may hold more."""
    location = "-" if zone is None else checked(zone, "zone")
    prices, project = prices_or_list(prices), project_id(project)
    request = {"parent": f"projects/{project}/locations/{location}"}
    api = GoogleApi(TPU_CLIENT, project)
    pages = list(api.pages("list_queued_resources", request, doing="list queued resources"))
    found = [_status_of(one, project, prices) for page in pages for one in page.queued_resources]
    unreachable = {path.rpartition("/")[2] for page in pages for path in page.unreachable}
    return sorted(found, key=lambda status: (status.zone, status.name)), sorted(unreachable)


@dataclass(frozen=True, kw_only=True)
class QueuedStatus:
    """A queued resource at one moment. `price_per_hour` is what it costs while it runs."""

    name: str
    project: str
    zone: str
    state: str
    accelerator_type: str
    tpu: Slice | None
    slices: int
    capacity: Literal["on-demand", "spot", "reserved"]
    created: float | None
    price_per_hour: float | None
    billing: Literal["now", "later", "no"]
    problem: Problem | None
    message: str
    ours: bool

    def __str__(self) -> str:
        what = f"{self.slices} × " * (self.slices > 1) + self.accelerator_type
        age = "" if self.created is None else f", {duration(time.time() - self.created)} old"
        head = f"{self.name} ({what}, {self.capacity}, {self.zone}{age}) {_PHRASES[self.state]}."
        price = ""
        if self.price_per_hour is not None:
            about = "up to" if self.capacity == "spot" else "about"
            price = f" {about} {money(self.price_per_hour)} an hour"
        bill = {"now": f"It is billing{price}.", "later": f"It may start billing{price}."}
        return " ".join(filter(None, [head, self.message, bill.get(self.billing)]))


class QueuedResource:
    """A request for TPU VMs outside GKE, which KubeRay cannot use. It holds quota until deleted.

    Get one from `request_tpu` or `queued_resource`.
    """

    def __init__(self, name: str, project: str, zone: str, prices: Prices) -> None:
        self._name, self._project, self._zone, self._prices = name, project, zone, prices
        self._last: QueuedStatus | None = None  # None once it is known to be gone
        self._created: float | None = None  # tells it from a later request of its name
        self._namesake = ""
        self._api = GoogleApi(TPU_CLIENT, project)
        self._location = f"projects/{project}/locations/{zone}"
        self._path = f"{self._location}/queuedResources/{name}"
        self._attach = f"cloud.queued_resource({name!r}, project={project!r}, zone={zone!r})"
        self._delete_advice = f"{HOLDS_QUOTA} Run {self._attach}.delete()."

    @property
    def name(self) -> str:
        """The request's name in its zone."""
        return self._name

    def status(self) -> QueuedStatus:
        """Ask Google for its state, and whether it bills now or may later."""
        return self._read()[1]

    def wait(self, *, timeout: float | None = None, quiet: bool = False) -> QueuedResource:
        """Show its states until the VMs are ready, or raise the reason why they never will be.

        Interrupt and the timeout end only the wait: the request stays, and may bill later.
        """
        progress = Progress(quiet=quiet)

        def settled() -> tuple[Any, QueuedStatus]:
            try:
                found, status = self._read()
            except Unreachable as error:  # a wait of hours must outlast an outage
                raise Pending(error) from None
            if status.state not in ("active", *_ENDED):
                raise Pending(status)
            return found, status

        stays = f"Nothing was deleted, so {self.name} stays: wait() again, cancel() or delete() it."
        with _change(timeout, progress, stays) as change:
            found, status = change.call("Waiting", settled)
        progress.show(str(status))
        if status.state != "active":
            raise self._ended_error(found, status)
        return self

    def cancel(self, *, timeout: float | None = 600, quiet: bool = False) -> None:
        """Delete it only if it has no VMs. If it has, or is getting them, raise `Conflict`."""
        self._remove(with_vms=False, timeout=timeout, progress=Progress(quiet=quiet))

    def delete(self, *, timeout: float | None = None, quiet: bool = False) -> None:
        """Delete its VMs, with all that is on them, and then the request, which frees its quota.

        Google refuses while VMs are being made, so this waits for that to end.
        """
        self._remove(with_vms=True, timeout=timeout, progress=Progress(quiet=quiet))

    def ray_commands(self, *, ray_version: str | None = None) -> list[str]:
        """Shell lines that install and start Ray on its VMs, with a token that none of them shows.

        The request must be active. `ray_version` defaults to this kernel's.
        """
        version = kernel_ray_version() if ray_version is None else clean_version(ray_version)
        found, status = self._read()
        if status.state != "active":
            raise Conflict(f"{status} Only an active request has VMs to start Ray on: wait().")
        slices = {}
        for name in _node_names(found):
            request = {"name": f"{self._location}/nodes/{name}"}
            slices[name] = self._api.call("get_node", request, doing=f"read the TPU VMs {name!r}")
            if not slices[name].network_endpoints:
                raise Conflict(f"The TPU VMs {name!r} have no addresses now. Try again shortly.")
        return _ray_commands(slices, project=self._project, zone=self._zone, ray_version=version)

    def __repr__(self) -> str:
        if self._last is None:
            return f"The queued resource {self.name} is deleted."
        return f"When last read: {self._last}\n{OUTSIDE_GKE} {HOLDS_QUOTA}"

    def _find(self) -> tuple[Any, QueuedStatus] | None:
        doing = f"read the queued resource {self.name!r}"
        found = self._api.find("get_queued_resource", {"name": self._path}, doing=doing)
        status = None if found is None else _status_of(found, self._project, self._prices)
        self._last, self._namesake = None, ""
        if status is None:
            return None
        self._created = self._created or status.created
        if status.created != self._created:
            self._namesake = f"A later request has its name, and stays: {status}"
            return None
        self._last = status
        return found, status

    def _read(self) -> tuple[Any, QueuedStatus]:
        if read := self._find():
            return read
        if self._namesake:
            raise NotFound(f"{self.name} was deleted. {self._namesake} Attach with {self._attach}.")
        raise NotFound(
            f"There is no queued resource {self.name!r} in {self._zone} of project "
            f"{self._project!r}. It may have been deleted. In Python, cloud.queued_resources() "
            "lists those that exist."
        )

    def _create(self, body: dict[str, Any], fingerprint: str, progress: Progress) -> None:
        """Send the request unless the same one exists. Raise `Conflict` if another has its name."""
        earlier = self._find()
        found, status = earlier or self._send(body, progress)
        if status.state == "failed" and not earlier:
            raise self._ended_error(found, status)
        if {spec.node.labels.get(_FINGERPRINT) for spec in found.tpu.node_spec} != {fingerprint}:
            raise Conflict(
                f"A different request has this name. {status} Choose another name, or attach "
                f"with {self._attach} and delete() it."
            )
        if status.state in _ENDED:
            raise Conflict(f"{status} To ask again, first run {self._attach}.delete().")

    def _send(self, body: dict[str, Any], progress: Progress) -> tuple[Any, QueuedStatus]:
        request: dict[str, Any] = {"parent": self._location, "queued_resource_id": self.name}
        request |= {"request_id": str(uuid.uuid4()), "queued_resource": body}
        start = partial(self._start, "create", request, f"queue the request {self.name!r}")
        explain = partial(with_advice, advice=self._delete_advice)
        doubt = f"It may be in line, and bill later: see {self._attach}."
        # If Google is slow to check the request, its state says so.
        with _change(_QUEUEING_SECONDS, progress, doubt) as change, suppress(WaitTimeout):
            doing = f"Queueing {self.name}"
            if read := change.create(doing, start, self._find, doubt=doubt, explain=explain):
                return read
        try:
            return self._read()
        except Error as error:
            raise with_advice(error, doubt) from None

    def _remove(self, *, with_vms: bool, timeout: float | None, progress: Progress) -> None:
        """Delete the request, once it is in a state in which Google allows that."""
        was_sent = False

        def deletable_state() -> str | None:
            nonlocal was_sent
            if (read := self._find()) is None:
                return None
            status = read[1]
            if not (with_vms or status.state in _WITHOUT_VMS):
                raise Conflict(
                    f"Too late to cancel: {status} Delete it instead, which deletes its VMs too. "
                    "In Python, that is delete()."
                )
            if was_sent or status.state in _BETWEEN_STATES:
                was_sent = False  # one that outlives its deletion gets another after a pause
                raise Pending(f"{status} Waiting until it can be deleted, or is gone.")
            return status.state

        unfinished = f"{self.name} may still be there, and bill: delete it again."
        with _change(timeout, progress, unfinished) as change:
            try:
                while state := change.call("Deleting", deletable_state):
                    self._delete_in(state, change)
                    was_sent = True
            except Unreachable as error:
                raise with_advice(error, unfinished) from None
        progress.show(f"{self.name} is deleted, and holds no quota. {self._namesake}".rstrip())

    def _delete_in(self, state: str, change: Change) -> None:
        request = {"name": self._path, "force": state not in _WITHOUT_VMS}
        start = partial(self._start, "delete", request, f"delete the queued resource {self.name!r}")
        try:
            if failure := change.follow(f"Deleting {self.name}", change.call("Deleting", start)):
                raise failure
        except (InvalidSpec, Conflict, NotFound):
            now = change.call("Deleting", self._find)
            if now and now[1].state == state:  # otherwise it moved on since it was read
                raise

    def _start(self, verb: str, request: dict[str, Any], doing: str) -> Operation:
        started = self._api.call(f"{verb}_queued_resource", request, doing=doing).operation

        def check() -> Error | None:
            name = {"name": started.name}
            now = started if started.done else self._api.call("get_operation", name, doing=doing)
            if code := now.error.code:
                return operation_error(code, now.error.message, doing=doing, project=self._project)
            if not now.done:
                raise Pending
            return None

        return check

    def _ended_error(self, found: Any, status: QueuedStatus) -> Error:
        if status.state == "deleting":
            return NotFound(str(status))
        if status.state != "failed":
            return Error(f"{status} {self._delete_advice}")
        code, doing = found.state.failed_data.error.code, f"serve the request {self.name!r}"
        error = operation_error(code, status.message, doing=doing, project=self._project)
        return with_advice(error, self._delete_advice)


def _change(timeout: float | None, progress: Progress, if_late: str) -> Change:
    return Change(timeout, progress.show, if_late, longest_pause=_LONGEST_PAUSE)


def _hardware(tpu: Slice, runtime_version: str | None) -> dict[str, Any]:
    """The accelerator and the runtime of a `tpu_v2.Node`, which is a whole slice."""
    if tpu.generation not in _API_GENERATIONS:
        raise InvalidSpec(
            f"The Cloud TPU API does not offer {tpu.generation}: Google added no generation to it "
            "after v6e. Get this slice as a GKE node pool, with cloud.plan(spec, ...)."
        )
    if tpu != (usual := Slice(tpu.generation, tpu.shape)):
        raise InvalidSpec(
            f"The Cloud TPU API has no choice of machine type, and gives {tpu} as one host. "
            f"Ask for {usual!r}, or use a GKE node pool."
        )
    kind, runtime = _API_GENERATIONS[tpu.generation]
    if runtime_version is not None:
        runtime = arguments.word(runtime_version, "runtime_version")
    if len(tpu.shape) == 3 and tpu.chips > _CUBE_CHIPS:  # several shapes share such a name
        config = {"type_": kind, "topology": tpu.topology}
        return {"accelerator_config": config, "runtime_version": runtime}
    return {"accelerator_type": tpu.accelerator_type, "runtime_version": runtime}


def _network(
    network: str | None, subnetwork: str | None, project: str, region: str
) -> dict[str, str]:
    if network not in (None, "default") and subnetwork is None:
        raise InvalidSpec(
            f"With network={shown(network)}, pass subnetwork= too: Google would look for one "
            "named 'default'. In an auto mode network it has the network's name."
        )
    network, subnetwork = ("default" if name is None else name for name in (network, subnetwork))
    return {
        "network": path_of(network, "network", project, "global/networks"),
        "subnetwork": path_of(subnetwork, "subnetwork", project, f"regions/{region}/subnetworks"),
    }


def _status_of(found: Any, project: str, prices: Prices) -> QueuedStatus:
    """The status of a `tpu_v2.QueuedResource`."""
    *_, zone, _, name = found.name.split("/")
    state = getattr(found.state.state, "name", "").lower()  # a newer state is a bare number
    state = state if state in _PHRASES else "unknown"
    specs, capacity, message = list(found.tpu.node_spec), _capacity(found), _message(found, state)
    slices, types = [], []
    for spec in specs:
        tpu = _slice(spec.node)
        slices += [tpu] * (spec.multislice_params.node_count or 1)
        types.append(spec.node.accelerator_type or (tpu.accelerator_type if tpu else "unknown"))
    each = [prices._at(zone, capacity).slice_per_hour(tpu) if tpu else None for tpu in slices]
    return QueuedStatus(
        name=name,
        project=project,
        zone=zone,
        state=state,
        accelerator_type=", ".join(dict.fromkeys(types)),
        tpu=slices[0] if len(set(slices)) == 1 else None,
        slices=len(slices),
        capacity=capacity,
        created=found.create_time.timestamp() if found.create_time else None,
        price_per_hour=sum_of(each) if each else None,
        billing="now" if state == "active" else "no" if state in _ENDED else "later",
        problem=problem_of(message) if state == "failed" else None,
        message=message,
        ours=bool(specs) and all(is_ours(spec.node.labels) for spec in specs),
    )


def _node_names(found: Any) -> list[str]:
    names = []
    for spec in found.tpu.node_spec:
        many = spec.multislice_params
        prefix = many.node_id_prefix or found.name.rpartition("/")[2]
        names += [f"{prefix}-{index}" for index in range(many.node_count)] or [spec.node_id]
    return names


def _slice(node: Any) -> Slice | None:
    config = node.accelerator_config
    try:
        for generation, (kind, _) in _API_GENERATIONS.items():
            if kind == getattr(config.type_, "name", None):
                return Slice(generation, config.topology)
        return Slice.parse(node.accelerator_type)
    except InvalidSpec:  # such as v2, which GKE never had
        return None


def _capacity(found: Any) -> Literal["on-demand", "spot", "reserved"]:
    scheduling = [spec.node.scheduling_config for spec in found.tpu.node_spec]
    if "spot" in found or any(config.spot or config.preemptible for config in scheduling):
        return "spot"
    reserved = found.reservation_name or any(config.reserved for config in scheduling)
    return "reserved" if reserved else "on-demand"


def _message(found: Any, state: str) -> str:
    by_google = getattr(found.state.state_initiator, "name", None) == "SERVICE"
    if by_google and state in ("suspending", "suspended"):
        return "Google took the VMs back."
    message = masked_text(" ".join(found.state.failed_data.error.message.split()))
    return message and f"{message.rstrip('.')}."


def _ray_commands(
    slices: Mapping[str, Any], *, project: str, zone: str, ray_version: str
) -> list[str]:
    """Shell lines that start Ray on `tpu_v2.Node`s, by name. The first host is the head."""

    def gcloud(name: str, workers: str, verb: str, *words: str) -> str:
        flags = [f"--project={project}", f"--zone={zone}", f"--worker={workers}"]
        flags += [] if slices[name].network_config.enable_external_ips else ["--internal-ip"]
        return f"gcloud compute tpus tpu-vm {verb} {' '.join(words)} {shlex.join(flags)}"

    def ssh(name: str, workers: str, command: str) -> str:
        return f"{gcloud(name, workers, 'ssh', shlex.quote(name))} --command={shlex.quote(command)}"

    head, *others = slices
    hosts = slices[head].network_endpoints
    token = "~/.ray/" + shlex.quote(f"{project}_{zone}_{head}.token".replace(":", "_"))
    install = shlex.join(["python3", "-m", "pip", "install", f"ray[default]=={ray_version}"])
    join = f"{_RAY_START} {shlex.quote(f'--address={hosts[0].ip_address}:{_PORT}')}"

    lines = [f"(umask 077; mkdir -p ~/.ray; test -s {token} || openssl rand -hex 32 > {token})"]
    for name in slices:
        lines.append(ssh(name, "all", f"mkdir -p ~/.ray && chmod 700 ~/.ray && {install}"))
        lines.append(gcloud(name, "all", "scp", token, shlex.quote(f"{name}:.ray/auth_token")))
    lines.append(ssh(head, "0", f"{_RAY_START} --head --port={_PORT}"))
    if last := len(hosts) - 1:
        lines.append(ssh(head, "1" if last == 1 else f"1-{last}", join))  # gcloud refuses 1-1
    return lines + [ssh(name, "all", join) for name in others]
