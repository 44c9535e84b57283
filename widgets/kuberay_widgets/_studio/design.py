"""The Design step: the cluster's settings, its groups, and the form of one of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import GPU, Device, InvalidSpec, Profile, Slice, WorkerGroup, profiles
from kuberay_nb._hardware import registry
from kuberay_nb._spec.options.accelerator import accelerator_of
from kuberay_nb._views.markup import heading, notice
from kuberay_nb._views.studio import group_heading, group_line, profile_line
from kuberay_widgets._base import (
    Pane,
    checkbox,
    focus,
    list_box,
    refill,
    row,
    set_class,
    styled,
    text_input,
)
from kuberay_widgets._studio.group_pages import (
    EnvironmentPage,
    HardwarePage,
    ModelPage,
    SaveProfilePage,
    SlicePage,
    SpillPage,
)
from kuberay_widgets._studio.parts import SessionView, SpecField, SpecFields, Tabs, keyword
from kuberay_widgets._studio.session import GroupKey, GroupRef, Session, free_name, groups_by_key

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


class DesignStep(SessionView):
    """The cluster's own settings, the list of its groups, and the form of the selected one."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings = SpecFields(
            session,
            [_cluster_fields()],
            subject=lambda: session.spec,
            replace=lambda **changes: session.edit(lambda spec: spec.replace(**changes)),
        )
        self._list = list_box()
        self._editor = ipywidgets.VBox()
        self._selected: _GroupRow | None = None
        self._drawn_for = session.k8s
        adders = [
            self._button(f"+ {kind} group", f"add a {kind} group", partial(self._add, kind))
            for kind in HARDWARE
        ]
        profiles = _ProfileList(session, self._append)
        self._plugins = Pane()
        bar = row(Pane(heading("Groups")), *adders, profiles.button, style="bar")
        above = (self._settings, bar, self._banner, self._plugins, profiles)
        self.children = (*above, self._list, self._editor)

    def draw(self) -> None:
        self._settings.draw()
        # A form's designers mark what one connection offers, so they do not outlive it.
        kept = self._list.children if self._drawn_for is self._session.k8s else ()
        self._drawn_for = self._session.k8s
        known = {group_row.ref.key: group_row for group_row in kept}
        rows = [
            known.get(key) or _GroupRow(self._session, key, self)
            for key in groups_by_key(self._session.spec)
        ]
        if self._selected not in rows:
            self._selected = rows[min(1, len(rows) - 1)]
        assert self._selected is not None
        for group_row in rows:
            group_row.draw()
            set_class(group_row, "krn-studio-current", group_row is self._selected)
            group_row.edit.description = "Editing" if group_row is self._selected else "Edit"
        self._selected.editor.draw()
        self._editor.children = (self._selected.editor,)
        refill(self._list, rows)
        self._plugins.show([notice(fault, tone="warn") for fault in registry.broken()])

    def select(self, key: GroupKey) -> None:
        self._selected = next(
            group_row for group_row in self._list.children if group_row.ref.key == key
        )
        self.draw()

    def remove(self, ref: GroupRef) -> None:
        ref.remove()
        focus(self._list.children[0].edit)

    def _add(self, kind: str) -> None:
        self._append(WorkerGroup(kind.lower(), accelerator=HARDWARE[kind]))

    def _append(self, group: WorkerGroup) -> None:
        group = group.replace(name=free_name(self._session.spec, group.name))
        self._session.edit(lambda spec: spec.replace(workers=[*spec.workers, group]))
        self.draw()
        self.select((group.name, 0))


class _GroupRow(SessionView):
    """One group in the list. It owns the group's form, so that a plan outlives a change of tab."""

    def __init__(self, session: Session, key: GroupKey, step: DesignStep) -> None:
        super().__init__(session, "krn-studio-group")
        self.ref = ref = GroupRef(session, key)
        self._form: _GroupForm | None = None
        self._line = Pane()
        self.edit = self._button("Edit", "edit this group", lambda: step.select(ref.key), "quiet")
        copy = self._button("Copy", "copy this group", lambda: step.select(ref.copy()), "quiet")
        remove = self._button("Remove", "remove this group", partial(step.remove, ref), "quiet")
        for button in (copy, remove):
            button.layout.visibility = "hidden" if key is None else None
            button.disabled = key is None
        self.children = (row(self._line, self.edit, copy, remove, style="item"), self._banner)

    @property
    def editor(self) -> _GroupForm:
        self._form = self._form or self._own(_GroupForm(self._session, self.ref))
        return self._form

    def draw(self) -> None:
        self._line.show(group_line(self.ref.group))


def _cluster_fields() -> list[SpecField]:
    def auth(ticked: Any) -> dict[str, object]:
        return {"auth": "token" if ticked else None}

    return [
        keyword("name", text_input("Cluster name")),
        keyword("ray_version", text_input("Ray version", "this kernel's")),
        keyword("image", text_input("Image", "Ray's own", wide=True)),
        SpecField(checkbox("Token auth"), lambda spec: spec.auth == "token", auth),
        keyword("autoscaling", checkbox("Autoscaler")),
    ]


class _GroupForm(SessionView):
    """The fields of the head or of one worker group, and its pages."""

    def __init__(self, session: Session, ref: GroupRef) -> None:
        super().__init__(session, "krn-studio-editor")
        self._ref = ref
        self._heading = Pane()
        if ref.key is None:
            rows = [[*_size_fields(), keyword("run_tasks", checkbox("Runs tasks")), _spot_field()]]
        else:
            counts = [*_gpu_fields(ref), _device_count(ref)]
            rows = [
                _worker_fields(),
                [*counts, *_size_fields(), _spot_field(), _multislice_field()],
            ]
        self._fields = SpecFields(session, rows, subject=lambda: ref.group, replace=ref.replace)
        self._tabs = Tabs(
            session,
            {
                "Slice": lambda: SlicePage(session, ref),
                "Model fit": lambda: ModelPage(session, ref),
                "Environment": lambda: EnvironmentPage(session, ref),
                "Spill volume": lambda: SpillPage(session, ref, self._shortfall),
                "Find hardware": lambda: HardwarePage(session, ref),
                "Save as profile": lambda: SaveProfilePage(session, ref),
            },
        )
        self._shortfall = Pane()
        self.children = (self._heading, self._fields, self._shortfall, self._tabs)

    def draw(self) -> None:
        group = self._ref.group
        self._heading.show(group_heading(group))
        self._fields.draw()
        for_workers = ["Find hardware", "Save as profile"] if self._ref.key else []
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


def _worker_fields() -> list[SpecField]:
    offered = map(accelerator_of, registry.catalog())
    choices = {
        **{device.name: device for device in offered if isinstance(device, Device)},
        **HARDWARE,
    }

    def kind_of(group: WorkerGroup) -> str:
        # A device that was found on a node, and is in no catalog, can be chosen again.
        if isinstance(group.accelerator, Device):
            choices.setdefault(group.accelerator.name, group.accelerator)
        return _kind(group)

    return [
        keyword("name", text_input("Group name")),
        SpecField(
            ipywidgets.Dropdown(description="Hardware", options=[*{**HARDWARE, **choices}]),
            kind_of,
            lambda kind: {"accelerator": choices[kind]},
        ),
        keyword("replicas", ipywidgets.IntText(description="Replicas")),
        keyword("min_replicas", ipywidgets.IntText(description="Autoscale from")),
        keyword("max_replicas", ipywidgets.IntText(description="Autoscale to")),
        SpecField(
            text_input("Idle timeout", "such as 10m"),
            lambda group: _duration_text(group.idle_timeout),
            lambda text: {"idle_timeout": text.strip() or None},
        ),
    ]


def _duration_text(seconds: int | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"


def _gpu_fields(ref: GroupRef) -> list[SpecField]:
    def gpu(group: Any) -> GPU:
        return group.accelerator if isinstance(group.accelerator, GPU) else GPU(None)

    def with_gpu(**changes: Any) -> dict[str, object]:
        return {"accelerator": replace(gpu(ref.group), **changes)}

    def has_gpus(group: object) -> bool:
        return _kind(group) == "GPU"

    gpu_type = ipywidgets.Dropdown(description="GPU type", options=_GPU_TYPES)
    return [
        SpecField(
            styled(gpu_type, "krn-studio-roomy"),
            lambda group: gpu(group).type or _ANY_GPU,
            lambda name: with_gpu(type=None if name == _ANY_GPU else name),
            has_gpus,
        ),
        SpecField(
            ipywidgets.IntText(description="GPUs per Pod"),
            lambda group: gpu(group).count,
            lambda count: with_gpu(count=count),
            has_gpus,
        ),
    ]


def _device_count(ref: GroupRef) -> SpecField:
    def device(group: Any) -> Any:
        return group.accelerator if isinstance(group.accelerator, Device) else None

    return SpecField(
        ipywidgets.IntText(description="Devices per Pod"),
        lambda group: device(group).count if device(group) else 1,
        lambda count: {"accelerator": device(ref.group).with_count(count)},
        lambda group: device(group) is not None,
    )


def _size_fields() -> list[SpecField]:
    return [
        keyword("cpu", text_input("CPUs per Pod")),
        keyword("memory", text_input("Pod memory")),
        keyword("object_store", text_input("Object store", "30% of it")),
    ]


def _spot_field() -> SpecField:
    return keyword("spot", checkbox("Spot VMs"))


def _multislice_field() -> SpecField:
    def could_join(group: WorkerGroup) -> bool:
        return group.multislice or (group.hosts > 1 and group.max_replicas > 1)

    return keyword("multislice", checkbox("Multislice"), applies=could_join)


class _ProfileList(SessionView):
    """The profiles that a group can be added from. The files are read each time it opens."""

    def __init__(self, session: Session, add: Callable[[WorkerGroup], None]) -> None:
        super().__init__(session)
        self._add = add
        self._list = styled(list_box(), "krn-studio-profiles")
        self.children = (self._list, self._progress, self._banner)
        self.button = self._button("+ From a profile", "list the profiles", self._toggle)

    def _toggle(self) -> None:
        self._banner.report("add the profile", None)
        refill(self._list, [] if self._list.children else map(self._row, profiles().values()))

    def _row(self, profile: Profile) -> ipywidgets.HBox:
        add = self._button("Add group", "add the profile", lambda: self._take(profile), "quiet")
        add.tooltip = f"Add {profile.name}"
        return row(Pane(profile_line(profile)), add, style="item")

    def _take(self, profile: Profile) -> None:
        session, k8s = self._session, self._session.k8s

        if profile.request is not None and not session.nodes:
            raise InvalidSpec(
                f"{profile.name} is a request, so it needs nodes to choose from. "
                "Connect, or give the Studio an inventory."
            )

        def work() -> None:
            try:
                group = profile.group(k8s=k8s, inventory=session.inventory)
            finally:
                self._progress.show(None)
            with session.lock:
                if self.comm is not None and k8s is session.k8s:
                    self._add(group)

        refill(self._list, [])
        focus(self.button)
        self._show_progress(f"Adding {profile.name}…")
        self._in_background("add the profile", work)
