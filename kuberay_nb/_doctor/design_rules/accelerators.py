"""TPU and GPU selectors, what Ray is told about them, and a slice's arithmetic."""

from __future__ import annotations

import difflib
import json
import math
import re
import shlex
from dataclasses import replace

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import requests_of
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import Edit
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._doctor.field import Problems, json_mapping, shell_word, whole_number
from kuberay_nb._doctor.resource import RayGroup, limit_of
from kuberay_nb._doctor.rule import group_rule
from kuberay_nb._doctor.scheduling import Demand
from kuberay_nb._hardware.landing import Needs, NoMachine, is_selective, land, pinned
from kuberay_nb._hardware.machines import GPUS
from kuberay_nb._hardware.slices import Slice, find_generation, known_slice
from kuberay_nb._hardware.tpus import MACHINES, allocatable_cpu, allocatable_memory
from kuberay_nb._spec.options.container import SLICE_COUNT_ENV

_TPU_LABELS = tuple(dict.fromkeys(machine.gke_accelerator for machine in MACHINES.values()))
_GPU_LABELS = tuple(GPUS)
# Of a machine type that GKE no longer documents, but that a cluster may still have.
_RETIRED_LABEL = "tpu-v5-lite-device"
# The right vendor and device under a wrong domain, as in nvidia/gpu.
_MISNAMED_DEVICES = {
    labels.GPU_RESOURCE: r"(nvidia(\.\w+)?|cloud\.google\.com)/gpus?",
    labels.TPU_RESOURCE: r"((cloud\.)?google(\.\w+)?|gke\.io)/tpus?",
}
_SHARED_OR_PASSED_THROUGH = ("nvidia.com/vgpu", "nvidia.com/pgpu")

_COORDINATOR = "MEGASCALE_COORDINATOR_ADDRESS"


@group_rule("misspelt-selector", "error", "Correct the label's name.")
def misspelt_selector(group: RayGroup) -> Problems:
    """A node selector or a resource's name is a misspelling of one of GKE's."""
    wanted = (labels.TPU_ACCELERATOR, labels.TPU_TOPOLOGY, labels.GPU_ACCELERATOR, labels.NODE_POOL)
    devices = (labels.TPU_RESOURCE, labels.GPU_RESOURCE)
    resources = group.container["resources"]
    for fields, known in (
        (group.selector, wanted),
        (resources["limits"], devices),
        (resources["requests"], devices),
    ):
        for key, field in fields.entries.items():
            if meant := _meant_key(key, known):
                twin = resources["requests", key] if fields.key == "limits" else None
                problem = field.misnamed(f"No node has {key}.", fields[meant])
                more = twin.moved_to(twin.parent[meant]) if twin and problem.edits else []
                yield replace(problem, edits=(*problem.edits, *more))


@group_rule("unknown-accelerator", "error", "Use a value that GKE gives its nodes.")
def unknown_accelerator(group: RayGroup) -> Problems:
    """No node carries this TPU or GPU label. A label that may be new is a warning."""
    for what, key, known, guess in (
        ("TPU", labels.TPU_ACCELERATOR, _TPU_LABELS, _meant_tpu),
        ("GPU", labels.GPU_ACCELERATOR, _GPU_LABELS, _meant_gpu),
    ):
        label = group.selector[key]
        if not label.text or label.text.removesuffix("-vws") in known:
            continue
        message = f"{label.text!r} is an unknown {what} accelerator"
        if meant := guess(label.text):
            edits = [label.set_to(meant)]
            yield label.problem(f"{message}, so no node matches.", f"Write {meant}.", edits=edits)
        else:
            fix = f"Unless your nodes carry it, use one of {', '.join(known)}."
            yield label.warning(f"{message}.", fix)


@group_rule("accelerator-mismatch", "warning", "Set the container's limit; Ray is told from that.")
def accelerator_mismatch(group: RayGroup) -> Problems:
    """The TPUs or GPUs that Ray is told of differ from those that the Pod gets."""
    limit, count = group.limits[labels.GPU_RESOURCE], group.params["num-gpus"]
    told, visible = whole_number(count.text), group.env("CUDA_VISIBLE_DEVICES")["value"]
    shown = visible.text.split(",") if re.fullmatch(r"\d+(,\d+)*", visible.text) else None
    if shown and len(shown) < (gpus := group.gpus if told is None else told):
        yield visible.problem(
            f"Ray is told of {gpus} GPUs, but CUDA_VISIBLE_DEVICES lists {len(shown)}, so ray "
            "start fails.",
            "Remove the variable: the Pod sees only its own GPUs, and Ray sets it for each task.",
            severity="error",
        )
    if not (group.gpus or group.pod["resourceClaims"]):
        of_sidecars = (limit_of(sidecar, labels.GPU_RESOURCE) for sidecar in group.sidecars)
        if held := next(filter(None, of_sidecars), None):
            message = (
                f"Ray runs in the first container of {group}, and this gives another the GPUs."
            )
            yield held.problem(message, "Unless that one uses them, move them to the first.")
        elif group.announced_gpus:
            yield (count or limit).problem(f"Ray is told of GPUs, but {group} asks for none.")
        elif group.selector[labels.GPU_ACCELERATOR] and not group.is_head:
            yield limit.problem(f"Ray's container in {group} selects GPU nodes, but no GPU.")
    elif count.text == "0" and not group.is_head:
        message = f"num-gpus hides the GPUs of {group} from Ray."
        yield count.problem(message, "Remove num-gpus.", set_to=None)
    elif told and 0 < (limit.quantity or 0) == group.gpus < told:
        message = f"Ray is told of {told} GPUs, but a Pod of {group} gets {group.gpus}."
        yield count.problem(message, "Remove num-gpus, or raise the limit.")
    elif group.gpus and group.resource.autoscaled and not _autoscaler_sees_gpus(group):
        yield count.problem(
            "The autoscaler counts only resources whose name ends in gpu, so work that needs a "
            f"GPU never scales {group} up from 0.",
            "Set num-gpus in rayStartParams.",
        )
    param = group.params["resources"]
    if (given := json_mapping(shell_word(param.text))) is None:
        return
    is_read = json_mapping(param.text.strip("'\"` ")) is not None
    # Ray counts GPUs by itself.
    if not is_read and group.chips and "TPU" not in given:
        yield param.problem(
            "The operator cannot parse the backslashes in resources, so it does not tell Ray of "
            f"the TPUs of {group}.",
            "Write the JSON inside literal single quotes.",
            set_to=shlex.quote(json.dumps(given)),
        )
    elif given.get("TPU", group.chips) not in (group.chips, _most_devices(group) * group.chips):
        message = f"Ray is told of {given['TPU']} TPUs, but a Pod of {group} has {group.chips}."
        yield param.problem(message, "Remove TPU from resources: Ray is told from the limit.")


@group_rule("tpu-selector-missing", "error", "Add both TPU node selectors.")
def tpu_selector_missing(group: RayGroup) -> Problems:
    """A group asks for TPUs without selecting both an accelerator and a topology."""
    if group.chips and not group.selector[labels.COMPUTE_CLASS]:
        keys = (labels.TPU_ACCELERATOR, labels.TPU_TOPOLOGY)
        if missing := [key for key in keys if not group.selector[key]]:
            by_affinity = all(key in str(group.pod["affinity"].value) for key in missing)
            yield group.selector.problem(
                f"There are TPUs in {group}, but no node selector {' or '.join(missing)}. GKE and "
                "the TPU webhook refuse such Pods.",
                f"Add {' and '.join(missing)} to nodeSelector.",
                severity="warning" if by_affinity else None,
            )


@group_rule("tpu-topology", "error", "Choose a shape that this generation has.")
def tpu_topology(group: RayGroup) -> Problems:
    """The generation has no slice of this shape, or GKE does not document it."""
    label, topology = group.selector[labels.TPU_ACCELERATOR], group.selector[labels.TPU_TOPOLOGY]
    if label.text in _TPU_LABELS and topology.text:
        try:
            tpu = Slice._from_labels(label.text, topology.text)
        except InvalidSpec as error:
            yield topology.problem(str(error))
        else:
            if not tpu.confirmed:
                yield topology.warning(f"{tpu} may exist, but is beyond what GKE documents.")


@group_rule("tpu-chips", "error", "Ask for all the chips of a host.")
def tpu_chips(group: RayGroup) -> Problems:
    """A Pod on a TPU node does not ask for exactly the chips of its host."""
    slices = _matching_slices(group)
    if not slices or any(tpu.chips_per_host == group.chips for tpu in slices):
        return
    best = next((tpu for tpu in slices if tpu.hosts == group.hosts), slices[0])
    resources = group.container["resources"]
    limit, request = (resources[side, labels.TPU_RESOURCE] for side in ("limits", "requests"))
    is_split = any(limit_of(container, labels.TPU_RESOURCE) for container in group.containers[1:])
    yield limit.problem(
        f"Each Pod of {group} asks for {group.chips} of {labels.TPU_RESOURCE}, but it must take "
        f"all {best.chips_per_host} chips of its host.",
        f"Make the containers' limits add up to {best.chips_per_host}."
        if is_split
        else f"Set the request and the limit to {best.chips_per_host}.",
        # A Pod that tolerates the taint may be meant to sit beside the one that has the chips.
        severity="warning" if not group.chips and group.pod["tolerations"].items else None,
        edits=[
            amount.set_to(str(best.chips_per_host)) for amount in (limit, request) if not is_split
        ],
    )


@group_rule("head-on-tpu", "error", "Move the TPUs to a worker group, and the head to a CPU pool.")
def head_on_tpu(group: RayGroup) -> Problems:
    """The head asks for TPUs. If its slice has only one host, this is a warning."""
    if not (group.is_head and group.chips):
        return
    if (hosts := _hosts_needed(group) or 1) > 1:
        yield group.selector.problem(f"The head is one Pod, but its slice has {hosts} hosts.")
    else:
        message = "The head holds a TPU host, so the chips bill for as long as the cluster exists."
        yield group.limit(labels.TPU_RESOURCE).warning(message)


@group_rule("tpu-host-count", "error", "Set numOfHosts to a slice's hosts; replicas counts slices.")
def tpu_host_count(group: RayGroup) -> Problems:
    """`numOfHosts` is not the number of hosts in the slice."""
    hosts, count = _hosts_needed(group), group.spec["numOfHosts"]
    if hosts and hosts != group.hosts and not group.is_head:
        yield count.problem(
            f"A {group.selector[labels.TPU_TOPOLOGY].text} slice with {group.chips} chips to a Pod "
            f"needs numOfHosts {hosts}, but {group} has {group.hosts}. The TPU webhook refuses "
            "that; without the webhook, JAX never starts.",
            f"Set numOfHosts: {hosts}; replicas counts whole slices.",
            edits=[count.set_to(hosts), *_counted_in_slices(group, hosts)],
        )


@group_rule("tpu-webhook-conflict", "warning", "Remove it from the template.")
def tpu_webhook_conflict(group: RayGroup) -> Problems:
    """A multi-host group hides its Pods from the TPU webhook, or sets what the webhook replaces."""
    if not group.is_multi_host_slice:
        return
    for holder in (group.spec["labels"], group.template["metadata", "labels"]):
        if (label := holder[labels.APP_NAME]) and label.text != "kuberay":
            yield label.problem(
                f"The TPU webhook sees only Pods whose {labels.APP_NAME} is kuberay, so the "
                f"hosts of {group} get no TPU_WORKER_ID or TPU_WORKER_HOSTNAMES.",
                set_to=None,
            )
    if (number := group.env("TPU_WORKER_ID"))["value"].text.isdecimal():
        yield number.problem(f"Every host of {group} gets the same TPU_WORKER_ID, so JAX hangs.")
    if (affinity := group.pod["affinity"]).entries:
        message = f"The TPU webhook replaces the affinity of {group} with its own."
        yield affinity.problem(message, "Use nodeSelector instead.")


@group_rule("exceeds-host", "error", "Ask for less, or leave CPU and memory to their defaults.")
def exceeds_host(group: RayGroup) -> Problems:
    """A Pod asks for more CPU or memory than its TPU host can give."""
    if (tpu := _slice(group)) is None:
        return
    machine = MACHINES[tpu.machine_type]
    cpus, memory = allocatable_cpu(machine.vcpus), allocatable_memory(machine.memory_bytes)
    for name, room, words in (
        ("cpu", cpus, f"{float(cpus):.1f}"),
        ("memory", memory, format_bytes(memory)),
    ):
        if requests_of(group.pod.value).get(name, 0) > room:
            yield (group.container["resources", "requests", name] or group.limits[name]).problem(
                f"A {machine.name} node can allocate about {words} of {name}, less than a Pod of "
                f"{group} requests, so it stays Pending."
            )


@group_rule("multislice", "error", f"Set {SLICE_COUNT_ENV} to the number of slices in the job.")
def multislice(group: RayGroup) -> Problems:
    """The multislice count exceeds the slices, or single-host slices cannot find each other."""
    count = group.env(SLICE_COUNT_ENV)["value"]
    if not (group.chips and count.text.isdecimal() and count.quantity and count.quantity > 1):
        return
    if group.env(_COORDINATOR):
        return
    joined = [worker for worker in group.resource.workers if worker.env(SLICE_COUNT_ENV)]
    slices = sum(worker.most_replicas for worker in joined)
    if group.hosts == 1:
        yield count.warning(
            "Single-host Pods get no host names, so slices cannot find their coordinator.",
            f"Use a multi-host slice, or set {_COORDINATOR} yourself.",
        )
    elif 0 < slices < count.quantity:
        yield count.problem(f"JAX waits for {count.text} slices, but there are at most {slices}.")


@group_rule(
    "capacity-conflict", "error", "Choose one of on-demand, Spot, flex-start and a reservation."
)
def capacity_conflict(group: RayGroup) -> Problems:
    """The selectors contradict each other, or the node affinity."""
    spot = group.selector[labels.SPOT]
    if (gpu := group.selector[labels.GPU_ACCELERATOR]) and group.selector[labels.TPU_ACCELERATOR]:
        yield gpu.problem("No node has both GPUs and TPUs.", "Give each a worker group of its own.")
    if (key := Demand(group.pod).contradiction()) is not None:
        yield group.selector[key].problem(
            f"The required node affinity of {group} rules out this value, and a node must meet "
            "both, so its Pods stay Pending.",
            "Keep either the selector or the affinity.",
        )
    if spot.text == "true" and group.selector[labels.FLEX_START].text == "true":
        yield spot.problem("No node is both Spot and flex-start.")
    elif spot.text == "true" and group.selector[labels.RESERVATION_NAME]:
        yield spot.problem("Spot VMs cannot use a reservation.")


@group_rule("not-sold", "error", "Choose hardware that Google sells, in a way that it is sold.")
def not_sold(group: RayGroup) -> Problems:
    """Google does not sell the selected machine, or not in the way or the size that is asked."""
    gpu = group.selector[labels.GPU_ACCELERATOR]
    if ended := GPUS.get(gpu.text, {}).get("ended"):
        message = f"Google's support for {gpu.text} ended on {ended}."
        yield gpu.problem(message, "Choose another GPU, such as nvidia-l4.")
        return
    needs = replace(Needs.of(group.spec.value), disk_types=())
    # Where the selector does not name GKE's hardware, the cluster may be anyone's.
    is_flex_cpu = needs.provisioning == "flex-start" and not (group.gpus or group.chips)
    if not (is_selective(needs.selector) or is_flex_cpu) or group.selector[labels.COMPUTE_CLASS]:
        return
    try:
        land(needs)
    except NoMachine as error:
        why, _, fix = str(error).partition(". ")
        message = f"No node can be bought for {group}: {why}."
        machine, has_pool = pinned(needs), bool(group.selector[labels.NODE_POOL])
        if error.lacks == "gpus" and gpu:
            yield group.limit(labels.GPU_RESOURCE).problem(message, "Ask for fewer or other GPUs.")
        elif error.lacks == "room" and machine and not machine.chips:
            # A pool may have custom machines, or fewer of GKE's own Pods.
            yield group.container["resources"].warning(message, "Ask for less.")
        elif error.lacks != "provisioning" or (has_pool and not machine):
            return
        elif needs.provisioning != "on-demand" or not (machine and machine.exists):
            yield group.selector.problem(message, fix)
        elif not has_pool:
            # A Pod need not select the way in which an existing pool was bought.
            yield group.selector.warning(
                f"The selector of {group} does not say how its nodes are bought, and {why}.",
                "Unless the cluster has such a pool, select one of those ways.",
            )


def _most_devices(group: RayGroup) -> int:
    """Return how many TPU resources Ray may count for a chip: two on tpu7x or if unknown."""
    label = group.selector[labels.TPU_ACCELERATOR].text
    is_single = label in _TPU_LABELS and not label.startswith("tpu7")
    return 1 if is_single and not group.env("RAY_TPU_RESOURCE_PER_CHIP") else 2


def _autoscaler_sees_gpus(group: RayGroup) -> bool:
    """Whether the autoscaler learns of a group's GPUs, from the manifest or a running Pod."""
    is_named = any(key.endswith("gpu") for key in group.limits.entries)
    is_always_up = group.is_head or bool(group.spec["minReplicas"].integer)
    return is_named or is_always_up or group.announced_gpus


def _meant_key(key: str, known: tuple[str, ...]) -> str | None:
    if key in (*known, *_SHARED_OR_PASSED_THROUGH):
        return None
    for name, pattern in _MISNAMED_DEVICES.items():
        if name in known and re.fullmatch(pattern, key.lower()):
            return name
    close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.92)
    return close[0] if close and abs(len(key) - len(close[0])) <= 2 else None


def _meant_tpu(text: str) -> str | None:
    """The label of the known generation that the text names, as `tpu-v5e` or `v6e-16` do."""
    if text == _RETIRED_LABEL:
        return None
    if machine := MACHINES.get(text):
        return machine.gke_accelerator
    stem = re.sub(r"[-_]?((pod)?[-_]?slice|device|pod|[-_]\d+)$", "", text.lower())
    try:
        return find_generation(stem).gke_accelerators[-1]
    except InvalidSpec:
        digits = re.findall(r"\d+[a-z]?", text)
        close = difflib.get_close_matches(text, _TPU_LABELS, n=1, cutoff=0.85)
        return close[0] if close and re.findall(r"\d+[a-z]?", close[0]) == digits else None


def _meant_gpu(text: str) -> str | None:
    """The label of the model that the text names, as `T4` or `nvidia-h100` do."""

    def model(label: str) -> str:
        return re.sub(r"nvidia|tesla|[-_ ]", "", label.lower())

    exact = [label for label in _GPU_LABELS if model(label) == model(text)]
    sized = [
        label for label in _GPU_LABELS if re.sub(r"(80|141)gb$", "", model(label)) == model(text)
    ]
    return next(iter(exact + sized), None)


def _hosts_needed(group: RayGroup) -> int | None:
    """Count a slice's hosts as the TPU webhook does; None if another mistake comes first."""
    topology = group.selector[labels.TPU_TOPOLOGY].text
    if not (group.chips >= 1 and re.fullmatch(r"[0-9]{1,4}(x[0-9]{1,4}){1,2}", topology)):
        return None
    if group.selector[labels.TPU_ACCELERATOR].text in _TPU_LABELS and _slice(group) is None:
        return None
    return max(math.prod(map(int, topology.split("x"))) // group.chips, 1)


def _counted_in_slices(group: RayGroup, hosts: int) -> list[Edit]:
    """Return edits that turn replicas that counted hosts into slices, to keep the Pod count."""
    if group.hosts > 1 or not group.replicas or group.replicas % hosts:
        return []
    counts = (group.spec[name] for name in ("replicas", "minReplicas", "maxReplicas"))
    return [count.set_to(-(-count.integer // hosts)) for count in counts if count.integer]


def _matching_slices(group: RayGroup) -> list[Slice]:
    """List the slices that the selectors describe: 2x4 comes on two machine types."""
    label, topology = group.selector[labels.TPU_ACCELERATOR], group.selector[labels.TPU_TOPOLOGY]
    return [tpu for chips in (8, 4, 1) if (tpu := known_slice(label.text, topology.text, chips))]


def _slice(group: RayGroup) -> Slice | None:
    return next((tpu for tpu in _matching_slices(group) if tpu.chips_per_host == group.chips), None)
