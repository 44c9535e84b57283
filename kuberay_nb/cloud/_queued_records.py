"""A queued resource's request, status, price and start-up lines. Pure."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import duration
from kuberay_nb._hardware.prices import Prices, money
from kuberay_nb._hardware.slices import Slice
from kuberay_nb.cloud._errors import shortage
from kuberay_nb.cloud._node_requirements import RESOURCE_NAME
from kuberay_nb.cloud._steps import OUR_LABEL, is_ours, region_of

# On a request's nodes: tells running the same cell twice from a different request.
FINGERPRINT = "kuberay-nb-request"

# By generation: the name in AcceleratorConfig.Type, and the runtime version.
API_GENERATIONS = {
    "v3": ("V3", "tpu-ubuntu2204-base"),
    "v4": ("V4", "tpu-ubuntu2204-base"),
    "v5e": ("V5LITE_POD", "v2-alpha-tpuv5-lite"),
    "v5p": ("V5P", "v2-alpha-tpuv5"),
    "v6e": ("V6E", "v2-alpha-tpuv6e"),
}
_CUBE_CHIPS = 64
_PROJECT = r"[a-z0-9][-a-z0-9.:]*"


def checked_name(name: object, *, new: bool) -> str:
    """Other tools may have used any name that the API takes; ours suits a host name too."""
    return _matching(
        name, RESOURCE_NAME if new else r"[A-Za-z0-9_][A-Za-z0-9_.~+-]*", "name", "train-1"
    )


def node_of(
    tpu: Slice,
    *,
    project: str,
    zone: str,
    runtime_version: str | None,
    network: str | None,
    subnetwork: str | None,
    external_ips: bool,
    service_account: str | None,
) -> dict[str, Any]:
    """The fields of a `tpu_v2.Node`, which is a whole slice."""
    node = _accelerator(tpu)
    node["runtime_version"] = (
        API_GENERATIONS[tpu.generation][1]
        if runtime_version is None
        else arguments.word(runtime_version, "runtime_version")
    )
    node["network_config"] = {
        **_network(network, subnetwork, project, region=region_of(zone)),
        "enable_external_ips": arguments.flag(external_ips, "external_ips"),
    }
    if service_account is not None:
        example = "tpu@my-project.iam.gserviceaccount.com"
        email = _matching(service_account, r"[\w.-]+@[\w.-]+", "service_account", example)
        node["service_account"] = {"email": email}
    return node


def request_of(
    name: str,
    node: dict[str, Any],
    *,
    project: str,
    zone: str,
    slices: int,
    spot: bool,
    reservation: str | None,
    max_wait: object,
) -> tuple[dict[str, Any], str]:
    """The fields of a `tpu_v2.QueuedResource`, and the fingerprint that its nodes carry."""
    parent = f"projects/{project}/locations/{zone}"
    slices = arguments.count(slices, "slices", least=1)
    spec: dict[str, Any] = {"parent": parent, "node": node}
    if slices == 1:
        spec["node_id"] = name
    else:
        spec["multislice_params"] = {"node_count": slices, "node_id_prefix": name}
    request: dict[str, Any] = {"tpu": {"node_spec": [spec]}}
    if arguments.flag(spot, "spot"):
        if reservation is not None:
            raise InvalidSpec("Spot VMs cannot use a reservation. Pass spot= or reservation=.")
        request["spot"] = {}
    elif reservation is not None:
        request["reservation_name"] = _path(
            reservation,
            f"locations/{zone}/reservations",
            project,
            "reservation",
            rf"{RESOURCE_NAME}|-",
        )
    if max_wait is not None:
        seconds = arguments.seconds(max_wait, "max_wait", least=1)
        request["queueing_policy"] = {"valid_until_duration": {"seconds": seconds}}
    fingerprint = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:16]
    spec["node"] = {**node, "labels": {**OUR_LABEL, FINGERPRINT: fingerprint}}
    return request, fingerprint


def _accelerator(tpu: Slice) -> dict[str, Any]:
    if tpu.generation not in API_GENERATIONS:
        raise InvalidSpec(
            f"The Cloud TPU API does not offer {tpu.generation}: Google added no generation to it "
            "after v6e. Get this slice as a GKE node pool, with cloud.plan(spec, ...)."
        )
    if tpu != (usual := Slice(tpu.generation, tpu.shape)):
        raise InvalidSpec(
            f"The Cloud TPU API has no choice of machine type, and gives {tpu} as one host. "
            f"Ask for {usual!r}, or use a GKE node pool."
        )
    if len(tpu.shape) == 3 and tpu.chips > _CUBE_CHIPS:  # several shapes share such a name
        kind = API_GENERATIONS[tpu.generation][0]
        return {"accelerator_config": {"type_": kind, "topology": tpu.topology}}
    return {"accelerator_type": tpu.accelerator_type}


def _network(
    network: str | None, subnetwork: str | None, project: str, *, region: str
) -> dict[str, str]:
    if network not in (None, "default") and subnetwork is None:
        raise InvalidSpec(
            f"With network={shown(network)}, pass subnetwork= too: Google would look for one "
            "named 'default'. In an auto mode network it has the network's name."
        )
    network, subnetwork = ("default" if each is None else each for each in (network, subnetwork))
    return {
        "network": _path(network, "global/networks", project, "network"),
        "subnetwork": _path(subnetwork, f"regions/{region}/subnetworks", project, "subnetwork"),
    }


def _path(
    value: object, collection: str, project: str, what: str, name: str = RESOURCE_NAME
) -> str:
    """A name in this project, or a whole path, which may lead to a host project."""
    pattern = rf"(projects/{_PROJECT}/{collection}/)?({name})"
    text = _matching(value, pattern, what, f"NAME or projects/PROJECT/{collection}/NAME")
    return text if "/" in text else f"projects/{project}/{collection}/{text}"


def _matching(value: object, pattern: str, what: str, example: str) -> str:
    text = arguments.plain(value)
    if not (isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.ASCII)):
        raise InvalidSpec(f"The {what} {shown(value)} cannot be used. Write it like {example}.")
    return text.strip()


OUTSIDE_GKE = "These are TPU VMs outside GKE, which KubeRay cannot use."
HOLDS_QUOTA = "A request holds quota in every state until it is deleted."

IN_LINE = ("creating", "accepted", "waiting_for_resources")
ENDED = ("failed", "suspending", "suspended", "deleting")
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
    problem: Literal["quota", "stockout", "other"] | None
    message: str
    ours: bool

    def __str__(self) -> str:
        what = f"{self.slices} × " * (self.slices > 1) + self.accelerator_type
        age = "" if self.created is None else f", {duration(time.time() - self.created)} old"
        head = f"{self.name} ({what}, {self.capacity}, {self.zone}{age}) {_PHRASES[self.state]}."
        price = ""
        if self.price_per_hour is not None:
            about = "about" if self.capacity == "on-demand" else "up to"
            price = f" {about} {money(self.price_per_hour)} an hour"
        bill = {"now": f"It is billing{price}.", "later": f"It may start billing{price}."}
        return " ".join(filter(None, [head, self.message, bill.get(self.billing)]))


def status_of(found: Any, *, project: str, prices: Prices) -> QueuedStatus:
    """`found` is a `tpu_v2.QueuedResource`."""
    *_, zone, _, name = found.name.split("/")
    state = getattr(found.state.state, "name", "").lower()  # a newer state is a bare number
    state = state if state in _PHRASES else "unknown"
    specs = list(found.tpu.node_spec)
    counts = [spec.multislice_params.node_count or 1 for spec in specs]
    slices = [_slice(spec.node) for spec in specs]
    types = [
        spec.node.accelerator_type or (tpu.accelerator_type if tpu else "unknown")
        for spec, tpu in zip(specs, slices, strict=True)
    ]
    capacity = _capacity(found)
    message = _message(found, state)
    price = _price(slices, counts, prices)
    if price is not None and capacity == "spot":
        price *= 1 - (prices.spot_discount or 0)
    return QueuedStatus(
        name=name,
        project=project,
        zone=zone,
        state=state,
        accelerator_type=", ".join(dict.fromkeys(types)),
        tpu=slices[0] if len(set(slices)) == 1 else None,
        slices=sum(counts),
        capacity=capacity,
        created=found.create_time.timestamp() if found.create_time else None,
        price_per_hour=price,
        billing="now" if state == "active" else "no" if state in ENDED else "later",
        problem=(shortage(message) or "other") if state == "failed" else None,
        message=message,
        ours=bool(specs) and all(is_ours(spec.node.labels) for spec in specs),
    )


def node_names(found: Any) -> list[str]:
    names = []
    for spec in found.tpu.node_spec:
        many = spec.multislice_params
        prefix = many.node_id_prefix or found.name.rpartition("/")[2]
        names += [f"{prefix}-{index}" for index in range(many.node_count)] or [spec.node_id]
    return names


def _slice(node: Any) -> Slice | None:
    config = node.accelerator_config
    try:
        for generation, (kind, _) in API_GENERATIONS.items():
            if kind == getattr(config.type_, "name", None):
                return Slice(generation, config.topology)
        return Slice.parse(node.accelerator_type)
    except InvalidSpec:  # such as v2, which GKE never had
        return None


def _capacity(found: Any) -> Literal["on-demand", "spot", "reserved"]:
    scheduling = [spec.node.scheduling_config for spec in found.tpu.node_spec]
    if "spot" in found or any(each.spot or each.preemptible for each in scheduling):
        return "spot"
    reserved = found.reservation_name or any(each.reserved for each in scheduling)
    return "reserved" if reserved else "on-demand"


def _price(slices: list[Slice | None], counts: list[int], prices: Prices) -> float | None:
    total = 0.0
    for tpu, count in zip(slices, counts, strict=True):
        if tpu is None or (price := prices.slice_per_hour(tpu)) is None:
            return None
        total += price * count
    return total if slices else None


def _message(found: Any, state: str) -> str:
    by_google = getattr(found.state.state_initiator, "name", None) == "SERVICE"
    if by_google and state in ("suspending", "suspended"):
        return "Google took the VMs back."
    said = masked_text(" ".join(found.state.failed_data.error.message.split()))
    return said and f"{said.rstrip('.')}."


_PORT = 6379
# pip puts `ray` in a folder that ssh's shell does not search.
_RAY_START = 'PATH="$HOME/.local/bin:$PATH" RAY_AUTH_MODE=token ray start'


@dataclass(frozen=True)
class SliceVms:
    """One node of the Cloud TPU API, with the internal address of each host in worker order."""

    name: str
    addresses: Sequence[str]
    external_ips: bool


def ray_commands(
    slices: Sequence[SliceVms], *, project: str, zone: str, ray_version: str
) -> list[str]:
    """The first host is the head. The token travels as a file, so no line or log holds it."""

    def gcloud(vms: SliceVms, workers: str, verb: str, *words: str) -> str:
        flags = [f"--project={project}", f"--zone={zone}", f"--worker={workers}"]
        flags += [] if vms.external_ips else ["--internal-ip"]
        return f"gcloud compute tpus tpu-vm {verb} {' '.join(words)} {shlex.join(flags)}"

    def ssh(vms: SliceVms, workers: str, command: str) -> str:
        line = gcloud(vms, workers, "ssh", shlex.quote(vms.name))
        return f"{line} --command={shlex.quote(command)}"

    head = slices[0]
    token = "~/.ray/" + shlex.quote(f"{project}_{zone}_{head.name}.token".replace(":", "_"))
    install = shlex.join(["python3", "-m", "pip", "install", f"ray[default]=={ray_version}"])
    join = f"{_RAY_START} {shlex.quote(f'--address={head.addresses[0]}:{_PORT}')}"

    lines = [f"(umask 077; mkdir -p ~/.ray; test -s {token} || openssl rand -hex 32 > {token})"]
    for vms in slices:
        lines.append(ssh(vms, "all", f"mkdir -p ~/.ray && chmod 700 ~/.ray && {install}"))
        lines.append(gcloud(vms, "all", "scp", token, shlex.quote(f"{vms.name}:.ray/auth_token")))
    lines.append(ssh(head, "0", f"{_RAY_START} --head --port={_PORT}"))
    if last := len(head.addresses) - 1:
        lines.append(ssh(head, "1" if last == 1 else f"1-{last}", join))  # gcloud refuses 1-1
    return lines + [ssh(vms, "all", join) for vms in slices[1:]]
