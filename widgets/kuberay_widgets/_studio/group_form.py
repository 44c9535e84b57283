"""The form of the head or of one worker group."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import ipywidgets

from kuberay_nb import GPU, Device, Slice, WorkerGroup
from kuberay_nb._hardware import registry
from kuberay_nb._spec.options.accelerator import accelerator_of
from kuberay_nb._views.studio import group_heading
from kuberay_widgets._card import Pane
from kuberay_widgets._studio.environment_page import EnvironmentPage
from kuberay_widgets._studio.fields import Field, Fields, keyword
from kuberay_widgets._studio.group_place import GroupPlace
from kuberay_widgets._studio.hardware_page import HardwarePage
from kuberay_widgets._studio.part import Part, Tabs, text_input, tick
from kuberay_widgets._studio.profile_panels import SaveProfilePage
from kuberay_widgets._studio.session import Session
from kuberay_widgets._studio.slice_pages import ModelPage, SlicePage
from kuberay_widgets._studio.spill_page import SpillPage

HARDWARE: dict[str, Slice | GPU | None] = {
    "TPU": Slice("v6e", "4x4"),
    "GPU": GPU("nvidia-l4"),
    "CPU": None,
}
"""What a new group of each kind starts with."""

_ANY_GPU = "any"
_GPU_TYPES = (
    *("nvidia-l4", "nvidia-tesla-t4", "nvidia-tesla-a100", "nvidia-a100-80gb"),
    *("nvidia-h100-80gb", "nvidia-h100-mega-80gb", _ANY_GPU),
)


class GroupForm(Part):
    def __init__(self, session: Session, place: GroupPlace) -> None:
        super().__init__(session)
        self._place = place
        self._heading = Pane()
        if place.key is None:
            rows = [[*_size_fields(), *_head_ticks()]]
        else:
            counts = [*_gpu_fields(place), _device_count(place)]
            rows = [_worker_fields(), [*counts, *_size_fields(), *_worker_ticks()]]
        self._fields = Fields(session, rows, subject=lambda: place.group, replace=place.replace)
        self._tabs = Tabs(
            session,
            {
                "Slice": lambda: SlicePage(session, place),
                "Model fit": lambda: ModelPage(session, place),
                "Environment": lambda: EnvironmentPage(session, place),
                "Spill volume": lambda: SpillPage(session, place, self._shortfall),
                "Find hardware": lambda: HardwarePage(session, place),
                "Save as profile": lambda: SaveProfilePage(session, place),
            },
        )
        self._shortfall = Pane()
        self.children = (self._heading, self._fields, self._shortfall, self._tabs)
        self.add_class("krn-studio-editor")

    def draw(self) -> None:
        group = self._place.group
        self._heading.show(group_heading(group))
        self._fields.draw()
        for_workers = ["Find hardware", "Save as profile"] if self._place.key else []
        if _kind(group) == "TPU":
            self._tabs.offer(["Slice", "Model fit", "Spill volume", "Environment", *for_workers])
        else:
            self._tabs.offer(["Environment", "Spill volume", *for_workers])
        # Even out of sight, it says when an edit has outgrown the volume.
        if planner := self._tabs.built("Spill volume"):
            planner.draw()


def _kind(group: object) -> str:
    accelerator = group.accelerator if isinstance(group, WorkerGroup) else None
    if isinstance(accelerator, Device):
        return accelerator.name
    return "TPU" if isinstance(accelerator, Slice) else "GPU" if accelerator else "CPU"


def _worker_fields() -> list[Field]:
    offered = map(accelerator_of, registry.catalog())
    choices = {**{each.name: each for each in offered if isinstance(each, Device)}, **HARDWARE}

    def kind_of(group: WorkerGroup) -> str:
        # A device that was found on a node, and is in no catalog, can be chosen again.
        if isinstance(group.accelerator, Device):
            choices.setdefault(group.accelerator.name, group.accelerator)
        return _kind(group)

    return [
        keyword("name", text_input("Group name")),
        Field(
            ipywidgets.Dropdown(description="Hardware", options=[*{**HARDWARE, **choices}]),
            kind_of,
            lambda kind: {"accelerator": choices[kind]},
        ),
        keyword("replicas", ipywidgets.IntText(description="Replicas")),
        keyword("min_replicas", ipywidgets.IntText(description="Autoscale from")),
        keyword("max_replicas", ipywidgets.IntText(description="Autoscale to")),
        Field(
            text_input("Idle timeout", "such as 10m"),
            lambda group: _duration_text(group.idle_timeout),
            lambda text: {"idle_timeout": text.strip() or None},
        ),
    ]


def _duration_text(seconds: int | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"


def _gpu_fields(place: GroupPlace) -> list[Field]:
    def gpu(group: Any) -> GPU:
        return group.accelerator if isinstance(group.accelerator, GPU) else GPU(None)

    def with_gpu(**changes: Any) -> dict[str, object]:
        return {"accelerator": replace(gpu(place.group), **changes)}

    def has_gpus(group: object) -> bool:
        return _kind(group) == "GPU"

    gpu_type = ipywidgets.Dropdown(description="GPU type", options=_GPU_TYPES)
    gpu_type.add_class("krn-studio-roomy")
    return [
        Field(
            gpu_type,
            lambda group: gpu(group).type or _ANY_GPU,
            lambda name: with_gpu(type=None if name == _ANY_GPU else name),
            has_gpus,
        ),
        Field(
            ipywidgets.IntText(description="GPUs per Pod"),
            lambda group: gpu(group).count,
            lambda count: with_gpu(count=count),
            has_gpus,
        ),
    ]


def _device_count(place: GroupPlace) -> Field:
    def device(group: Any) -> Any:
        return group.accelerator if isinstance(group.accelerator, Device) else None

    return Field(
        ipywidgets.IntText(description="Devices per Pod"),
        lambda group: device(group).count if device(group) else 1,
        lambda count: {"accelerator": device(place.group).with_count(count)},
        lambda group: device(group) is not None,
    )


def _size_fields() -> list[Field]:
    return [
        keyword("cpu", text_input("CPUs per Pod")),
        keyword("memory", text_input("Pod memory")),
        keyword("object_store", text_input("Object store", "30% of it")),
    ]


def _head_ticks() -> list[Field]:
    return [keyword("run_tasks", tick("Runs tasks")), keyword("spot", tick("Spot VMs"))]


def _worker_ticks() -> list[Field]:
    def could_join(group: WorkerGroup) -> bool:
        return group.multislice or (group.hosts > 1 and group.max_replicas > 1)

    return [
        keyword("spot", tick("Spot VMs")),
        keyword("multislice", tick("Multislice"), applies=could_join),
    ]
