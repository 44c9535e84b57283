"""The inputs of a design: of its kind, of its cluster, and of a group's Pods."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import ipywidgets

from kuberay_nb import GPU, Device, Head, InvalidSpec, Slice, WorkerGroup
from kuberay_nb._core.manifest import CONTAINER, MAX_REPLICAS, dig
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._core.redaction import MASK
from kuberay_nb._hardware import registry
from kuberay_nb._spec.groups import GroupSpec
from kuberay_nb._spec.options.accelerator import accelerator_of
from kuberay_nb._studio.design import Design, tpu_groups
from kuberay_widgets._base import checkbox, styled, text_input
from kuberay_widgets._studio.parts import Field, Fields, keyword
from kuberay_widgets._studio.session import Session

HARDWARE: dict[str, Slice | GPU | None] = {
    "TPU": Slice("v6e", "4x4"),
    "GPU": GPU("nvidia-l4"),
    "CPU": None,
}
"""What a new group of each kind starts with."""

_KINDS = [("A cluster", "RayCluster"), ("A job", "RayJob"), ("A service", "RayService")]
_ON_HEAD = "the head"
_ANY_GPU = "any"
_GPU_TYPES = (
    *("nvidia-l4", "nvidia-tesla-t4", "nvidia-tesla-a100", "nvidia-a100-80gb"),
    *("nvidia-h100-80gb", "nvidia-h100-mega-80gb", _ANY_GPU),
)


def hardware_of(group: GroupSpec) -> str:
    accelerator = group.accelerator if isinstance(group, WorkerGroup) else None
    if isinstance(accelerator, Device):
        return accelerator.name
    return "TPU" if isinstance(accelerator, Slice) else "GPU" if accelerator else "CPU"


def kind_fields(session: Session) -> Fields:
    """The design's name, whether it is a cluster, a job or a service, and what those run."""

    def is_job(design: Design) -> bool:
        return design.kind == "RayJob"

    def is_service(design: Design) -> bool:
        return design.kind == "RayService"

    files = text_input("Files", "such as train.py, src", wide=True)

    def paths_of(design: Design) -> str:
        held = ", ".join(getattr(design.spec, "files", ()))
        files.placeholder = f"it holds {held}" if held else "such as train.py, src"
        return ", ".join(design.paths)

    first = [
        keyword("spec.name", text_input("Name")),
        keyword("kind", ipywidgets.Dropdown(description="Launch as", options=_KINDS)),
        Field(
            ipywidgets.Dropdown(description="Runs on"),
            lambda design: design.spec.on or _ON_HEAD,
            lambda _design, name: {"on": None if name == _ON_HEAD else name},
            is_job,
            lambda design: [_ON_HEAD, *tpu_groups(design.cluster)],
        ),
        _duration("deadline", "Deadline", "such as 2h", of=lambda d: d.spec, applies=is_job),
    ]
    second = [
        _masked("command", text_input("Command", wide=True), applies=is_job),
        keyword("spec.import_path", text_input("Import path", "app:app"), applies=is_service),
        Field(
            files,
            paths_of,
            lambda _design, text: {"paths": comma_separated(text)},
            lambda design: design.kind != "RayCluster",
        ),
    ]
    return Fields(session, "design", first, second)


def cluster_fields(session: Session) -> Fields:
    auth = Field(
        checkbox("Token auth"),
        lambda spec: spec.auth == "token",
        lambda _spec, ticked: {"auth": "token" if ticked else None},
    )
    software = [
        keyword("ray_version", text_input("Ray version", "this kernel's")),
        keyword("image", text_input("Image", "Ray's own", wide=True)),
    ]
    return Fields(
        session, "cluster", software, [auth, keyword("autoscaling", checkbox("Autoscaler"))]
    )


def slice_fields(session: Session) -> Fields:
    def could_join(group: WorkerGroup) -> bool:
        return group.multislice or (group.hosts > 1 and group.max_replicas > 1)

    slices = keyword("replicas", ipywidgets.IntText(description="Slices"))
    joined = keyword("multislice", checkbox("Multislice"), applies=could_join)
    return Fields(session, "group", [slices, joined])


def pod_fields(session: Session) -> Fields:
    """A group's name, hardware, number and size. A TPU group's number is beside its picture."""

    def is_worker(group: GroupSpec) -> bool:
        return isinstance(group, WorkerGroup)

    counts = [
        keyword(
            "replicas",
            ipywidgets.IntText(description="Replicas"),
            applies=lambda group: is_worker(group) and hardware_of(group) != "TPU",
        ),
        keyword(
            "min_replicas", ipywidgets.IntText(description="Autoscale from"), applies=is_worker
        ),
        Field(
            text_input("Autoscale to", "no limit"),
            lambda group: "" if group.max_replicas == MAX_REPLICAS else str(group.max_replicas),
            lambda _group, text: {"max_replicas": whole_number(text, MAX_REPLICAS)},
            is_worker,
        ),
        _duration("idle_timeout", "Idle timeout", "such as 10m", applies=is_worker),
    ]
    sizes = [
        *_resource("cpu", "CPUs per Pod", "CPU request"),
        *_resource("memory", "Pod memory", "Memory request"),
        keyword("object_store", text_input("Object store", "30% of memory")),
    ]
    ticks = [
        keyword("spot", checkbox("Spot VMs")),
        keyword("run_tasks", checkbox("Runs tasks"), applies=lambda group: isinstance(group, Head)),
    ]
    name = keyword("name", text_input("Group name"), applies=is_worker)
    return Fields(session, "group", [name, *_hardware()], counts, sizes, ticks)


def comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def whole_number(text: str, default: int | None) -> Any:
    """The number that was typed. Other text is passed on, for its reader to say what is wrong."""
    text = text.strip()
    return int(text) if text.isdecimal() else text or default


def _masked(name: str, widget: Any, **options: Any) -> Field:
    """A keyword of the spec whose text may hold a credential, which widgets must not."""

    def write(design: Design, text: str) -> Mapping[str, object]:
        if MASK in text:
            raise InvalidSpec(f"Type the value in place of {MASK}, or use a Secret.")
        return {name: text.strip()}

    return Field(widget, lambda design: design.masked(getattr(design.spec, name)), write, **options)


def _duration(
    name: str, label: str, example: str, *, of: Any = lambda part: part, **options: Any
) -> Field:
    def read(part: object) -> str:
        if (seconds := getattr(of(part), name)) is None:
            return ""
        size, unit = next((n, u) for n, u in ((3600, "h"), (60, "m"), (1, "s")) if seconds % n == 0)
        return f"{seconds // size}{unit}"

    def write(_part: object, text: str) -> Mapping[str, object]:
        if (text := text.strip()).isdecimal():  # it would be seconds, which few mean
            raise InvalidSpec(f"Give {text} a unit: {text}s, {text}m or {text}h.")
        return {name: text or None}

    return Field(text_input(label, example), read, write, **options)


def _hardware() -> list[Field]:
    offered = map(accelerator_of, registry.catalog())
    choices: dict[str, Any] = {**HARDWARE}
    choices |= {it.name: it for it in offered if isinstance(it, Device) and it.name not in choices}

    def kinds(group: WorkerGroup) -> list[str]:
        # A device that was found on a node, and is in no catalog, can be chosen again.
        choices.setdefault(hardware_of(group), group.accelerator)
        return [*choices]

    def has(kind: type) -> Any:
        return lambda group: isinstance(getattr(group, "accelerator", None), kind)

    def with_gpu(group: Any, **changes: Any) -> Mapping[str, object]:
        return {"accelerator": replace(group.accelerator, **changes)}

    return [
        Field(
            ipywidgets.Dropdown(description="Hardware"),
            hardware_of,
            lambda _group, kind: {"accelerator": choices[kind]},
            lambda group: isinstance(group, WorkerGroup),
            kinds,
        ),
        Field(
            styled(ipywidgets.Dropdown(description="GPU type"), "krn-studio-roomy"),
            lambda group: group.accelerator.type or _ANY_GPU,
            lambda group, name: with_gpu(group, type=None if name == _ANY_GPU else name),
            has(GPU),
            lambda _group: _GPU_TYPES,
        ),
        Field(
            ipywidgets.IntText(description="GPUs per Pod"),
            lambda group: group.accelerator.count,
            lambda group, count: with_gpu(group, count=count),
            has(GPU),
        ),
        Field(
            ipywidgets.IntText(description="Devices per Pod"),
            lambda group: group.accelerator.count,
            lambda group, count: {"accelerator": group.accelerator.with_count(count)},
            has(Device),
        ),
    ]


def _resource(name: str, limit_label: str, request_label: str) -> list[Field]:
    """A limit and its request. The request follows the limit only while its field is empty."""

    def amount(group: GroupSpec, side: str) -> str:
        return str(dig(group.to_manifest(), *CONTAINER, "resources", side, name, default=""))

    def own_request(group: GroupSpec) -> str:
        request, limit = amount(group, "requests"), amount(group, "limits")
        return "" if quantity_or_none(request) == quantity_or_none(limit) else request

    def quantity(text: str) -> str:
        """What was typed as Kubernetes writes it, by the keyword's own rules."""
        return text.strip() and amount(WorkerGroup("any", **{name: text}), "limits")  # type: ignore[arg-type]

    def written(limit: str, request: str) -> Mapping[str, object]:
        if (quantity_or_none(request) or 0) > (quantity_or_none(limit) or float("inf")):
            raise InvalidSpec(f"The request, {request}, cannot be above the limit, {limit}.")
        sides = {"limits": {name: limit or None}, "requests": {name: request or limit or None}}
        return {"pod_template": {"spec": {"containers": [{"resources": sides}]}}}

    def write_limit(group: GroupSpec, text: str) -> Mapping[str, object]:
        if own_request(group):
            return written(quantity(text), own_request(group))
        return {name: text.strip() or None}

    return [
        Field(text_input(limit_label, "no limit"), lambda it: amount(it, "limits"), write_limit),
        Field(
            text_input(request_label, "the same"),
            own_request,
            lambda group, text: written(amount(group, "limits"), quantity(text)),
        ),
    ]
