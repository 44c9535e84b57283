"""Sizing a spill volume by sight, and choosing its kind and storage class."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any

import ipywidgets
import traitlets

from kuberay_nb import (
    GPU,
    Connection,
    InvalidSpec,
    Prices,
    Slice,
    SpillPlan,
    SpillVolume,
    WorkerGroup,
    plan_spill,
)
from kuberay_nb._api.protocols import NodeSource, node_source
from kuberay_nb._core import arguments
from kuberay_nb._core.quantities import Size, format_bytes, parse_size, to_quantity
from kuberay_nb._hardware import disks
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.landing import Needs, pinned
from kuberay_nb._hardware.machines import MachineType
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._sizing.spill import DEFAULT_BLOCK_BYTES, PATTERNS
from kuberay_nb._spec.groups import GroupSpec
from kuberay_nb._studio.design import SpillIntent, store_bytes, sure_pods
from kuberay_nb._views.markup import Markup, caption, join, notice, section, tag
from kuberay_nb._views.spill_design import (
    KIND_NAMES,
    only_dearer,
    pattern_caption,
    spill_design,
    spill_kinds,
)
from kuberay_widgets._base import Pane, form, reveal, styled, title
from kuberay_widgets._planner import OnEntry, Planner


class SpillPlanner(Planner):
    """Size each Pod's spill volume as `plan_spill` does, and choose its kind and storage class.

    `memory` is each Pod's. It and `accelerator` decide the Pods' machine, and so which disks
    attach and how fast they are. With `k8s`, the storage classes on offer are that cluster's.
    `prices` replaces the list prices.

    `value` is the `SpillVolume`, which can be observed but not set. While an input is wrong, the
    widget says why and keeps the last good value.

    Example:
        planner = kw.SpillPlanner("2Ti", pattern="shuffle", pods=4, object_store="60Gi")
        planner  # adjust the plan; then, in the next cell:
        kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), spill=planner.value)
    """

    value: SpillVolume = traitlets.Any(read_only=True)  # type: ignore[assignment]
    _shows_price = True

    def __init__(
        self,
        data: Size = "2Ti",
        *,
        pattern: str = "shuffle",
        pods: int = 4,
        object_store: Size = "60Gi",
        skew: float = 0.0,
        memory: Size | None = None,
        accelerator: Slice | GPU | None = None,
        k8s: Connection | None = None,
        prices: Prices | None = None,
    ) -> None:
        plan = plan_spill(data, pattern=pattern, pods=pods, object_store=object_store, skew=skew)
        _memory_bytes(memory, plan)
        nodes = node_source(k8s)
        needs, prices = _needs_of(accelerator), prices_or_list(prices, getattr(k8s, "context", ""))
        super().__init__()
        self._needs, self._prices = needs, prices
        self._plan = plan

        self._data = _size_input("Data size", data)
        self._pattern = ipywidgets.Dropdown(
            description="Pattern", options=[*PATTERNS], value=plan.pattern
        )
        self._skew = ipywidgets.BoundedFloatText(
            round(plan.skew * 100, 10), max=100, description="Skew: commonest key, % of rows"
        )
        self._block = _size_input("Block size", plan.block_bytes)
        self._pods = ipywidgets.IntText(pods, description="Pods")
        self._memory = _size_input("Memory per Pod", memory, placeholder="optional")
        self._store = _size_input("Object store per Pod", object_store)
        self._kind = ipywidgets.RadioButtons(options=[(n, kind) for kind, n in KIND_NAMES.items()])
        self._class = _StorageClassChoice()
        self._claim = ipywidgets.Text("ray-spill", description="Claim", continuous_update=False)
        self._lay_out()
        self._read_form()
        if nodes is not None:
            self._in_background("list the storage classes", lambda: self._list_classes(nodes))

    @property
    def plan(self) -> SpillPlan:
        """The plan behind `value`, with each term of the arithmetic."""
        return self._plan

    def __repr__(self) -> str:
        return f"SpillPlanner(value={self.value!r})"

    def _lay_out(self) -> None:
        self._picture, self._kinds, self._notes = Pane(), Pane(), Pane()
        heading, question = Pane(title("Spill volume")), Pane(section("Where it lives"))
        choice = styled(ipywidgets.Box([self._kinds, self._kind]), "krn-kind-choice")
        workload = (self._data, self._pattern, self._skew, self._block)
        pod = (self._pods, self._memory, self._store)
        details = [styled(field, "krn-kind-detail") for field in (self._class.field, self._claim)]
        self._fill(
            *(heading, form(*workload), form(*pod), self._banner, self._picture),
            *(question, choice, form(*details), self._notes),
        )
        self._results = self._picture, self._kinds
        self._read_at_input(*workload, *pod, self._kind, self._claim)
        self._on_input([self._class.field], self._ACTION, self._choose_class)

    def _list_classes(self, nodes: NodeSource) -> None:
        self._class.classes = nodes.storage_classes()
        self._refresh()

    def _choose_class(self) -> None:
        with self._lock:
            self._class.wanted = self._class.field.value
        self._entered()

    def _read_form(self) -> None:
        with self._lock:
            was_on_head = self._plan.on_head
            self._show_fields_that_apply()
            self._adopt(self._read_plan())
        # Observers run with the lock free, since they may hold locks of their own.
        if self._volume != self.value:
            self.set_trait("value", self._volume)
        elif self._plan.on_head != was_on_head:  # the same volume, for another Pod
            self._notify_trait("value", self.value, self.value)

    def _adopt(self, plan: SpillPlan) -> None:
        memory_bytes = _memory_bytes(self._memory.value.strip() or None, plan)
        needs = self._pod_needs(plan, memory_bytes)
        with self._muted():
            self._class.offer(pinned(needs))
        self._plan, self._volume = plan, self._read_volume(plan)
        self._draw(memory_bytes, needs)

    def _pod_needs(self, plan: SpillPlan, memory_bytes: int | None) -> Needs:
        """Unless its memory is given, a Pod has enough for its store to be Ray's usual 30%."""
        needs = _needs_of(None) if plan.on_head else self._needs
        enough = max(needs.requests.get("memory", 0), Fraction(plan.object_store_bytes * 10, 3))
        return replace(
            needs, requests={**needs.requests, "memory": Fraction(memory_bytes or enough)}
        )

    def _show_fields_that_apply(self) -> None:
        pattern, kind = PATTERNS[self._pattern.value], self._kind.value
        for field, applies in [
            (self._skew, pattern.key_copies > 0),
            (self._block, pattern.copies is None),
            (self._pods, not pattern.on_head),
            (self._class.field, kind == "ephemeral"),
            (self._claim, kind == "claim"),
        ]:
            reveal(field, applies)

    def _read_plan(self) -> SpillPlan:
        """Plan from the fields on show. Nobody could fix a mistake in a hidden one."""
        pattern = PATTERNS[self._pattern.value]
        return plan_spill(
            self._data.value,
            pattern=self._pattern.value,
            pods=1 if pattern.on_head else self._pods.value,
            object_store=self._store.value,
            block=self._block.value if pattern.copies is None else DEFAULT_BLOCK_BYTES,
            skew=self._skew.value / 100 if pattern.key_copies else 0.0,
        )

    def _read_volume(self, plan: SpillPlan) -> SpillVolume:
        if self._kind.value == "claim":
            return SpillVolume(claim=self._claim.value)
        if self._kind.value == "emptyDir":
            return SpillVolume(plan.volume.size, kind="emptyDir")
        return SpillVolume(plan.volume.size, storage_class=self._class.name_to_write)

    def _draw(self, memory_bytes: int | None, needs: Needs) -> None:
        plan, kind = self._plan, self._kind.value
        size = plan.volume.size_bytes or 0
        own = disks.own_disk(size, self._class.chosen, needs, plan.pods, self._prices)
        usual = disks.own_disk(size, self._class.usual, needs, plan.pods, self._prices)
        boot = disks.boot_disk(size, needs, plan.pods, self._prices)
        priced = {"ephemeral": own, "emptyDir": boot}.get(kind) if self._shows_price else None
        design = spill_design(plan, memory_bytes=memory_bytes, priced=priced)
        picture = join(pattern_caption(plan), design)
        kinds = spill_kinds(plan, own=own, boot=boot, chosen=kind)
        notes = join(
            self._class.note(own.machine) if kind == "ephemeral" else None,
            only_dearer(own, usual) if kind == "ephemeral" else None,
            caption(
                "Estimates. The time is for writing the fullest Pod’s objects once, at top speed, "
                "on the smallest machine that Google sells for these Pods. "
                f"Costs are from {self._prices.source}."
            ),
        )
        self._picture.show(picture)
        self._kinds.show(kinds)
        self._notes.show(notes)
        self._figure = join(picture, section("Where it lives", kinds), notes)

    def _static(self) -> Markup:
        return tag("div.krn-card", title("Spill volume"), self._figure)


class GroupPlanner(SpillPlanner):
    """A planner for a group in the Studio, which `follow` gives it."""

    _shows_price = False

    def __init__(self, intent: SpillIntent, on_entry: OnEntry, **options: Any) -> None:
        plain = {name: getattr(intent, name) for name in ("pattern", "object_store", "skew")}
        super().__init__(intent.data, **plain, **options)
        self._first, self._on_entry = intent, on_entry
        self._followed: GroupSpec | None = None
        with self._lock, self._muted():
            self._block.value, self._claim.value = _size_text(intent.block), intent.claim
            self._kind.value, self._class.wanted = intent.kind, intent.storage_class

    @property
    def intent(self) -> SpillIntent:
        return SpillIntent(
            data=self._data.value,
            pattern=self._plan.pattern,
            skew=self._plan.skew,
            block=self._plan.block_bytes,
            object_store=self._first.object_store if self._store.disabled else self._store.value,
            kind=self._kind.value,
            storage_class=self._class.wanted,
            claim=self._claim.value,
        )

    def follow(self, group: GroupSpec) -> None:
        """Plan for this group's Pods, in one step."""
        if group == self._followed:
            return
        self._followed, store = group, store_bytes(group)
        # A store that is larger than the memory is the doctor's to name, and no fault of the plan.
        is_sound = group.memory and (store or 0) < parse_size(group.memory)
        with self._lock, self._muted():
            self._needs = Needs.of(group.to_manifest())
            self._pods.value = sure_pods(group)
            self._memory.value = _size_text(group.memory if is_sound else None)
            self._store.value = _size_text(store) or self._store.value
            self._pods.disabled = self._memory.disabled = True
            self._store.disabled = store is not None
        self._refresh()


def _needs_of(accelerator: object) -> Needs:
    if not isinstance(accelerator, Slice | GPU | None):
        raise InvalidSpec(
            f"accelerator must be a Slice or a GPU, such as kn.Slice('v6e', '4x4'), "
            f"not {accelerator!r}."
        )
    return Needs.of(WorkerGroup("planned", accelerator=accelerator).to_manifest())


def _memory_bytes(memory: Size | None, plan: SpillPlan) -> int | None:
    size_bytes = None if memory is None else arguments.capacity(memory, "memory")
    if size_bytes is not None and size_bytes <= plan.object_store_bytes:
        raise InvalidSpec(
            f"The object store ({format_bytes(plan.object_store_bytes)}) is part of the Pod's "
            f"memory ({format_bytes(size_bytes)}), so it must be smaller. Ray's default is 30%."
        )
    return size_bytes


def _size_text(size: Size | None) -> str:
    return to_quantity(size) if isinstance(size, int) else str(size or "")


def _size_input(description: str, size: Size | None, *, placeholder: str = "") -> ipywidgets.Text:
    # Half-typed sizes, such as the 2 of 2Ti, are valid and would be planned for.
    return ipywidgets.Text(
        _size_text(size), description=description, placeholder=placeholder, continuous_update=False
    )


class _StorageClassChoice:
    """A list of the storage classes that suit a machine.

    `classes` are the cluster's once they are known. `wanted` is the user's last choice.
    """

    def __init__(self) -> None:
        self.field = ipywidgets.Dropdown(description="Storage class")
        self.classes: tuple[StorageClass, ...] | None = None
        self.wanted: str | None = None
        self.chosen: StorageClass | None = None
        self._machine: MachineType | None = None

    @property
    def name_to_write(self) -> str | None:
        """The chosen class, or None if a volume gets it anyway, which keeps a design portable."""
        if self.chosen is None or self.chosen.name == self._implied:
            return None
        return self.chosen.name

    @property
    def usual(self) -> StorageClass | None:
        """The class that a volume gets if it names none."""
        return next((known for known in self._known if known.name == self._implied), None)

    def offer(self, machine: MachineType | None) -> None:
        self._machine = machine
        suited = {known.name: known for known in self._known if known.is_listed_for(machine)}
        preferred = (self.wanted, self._implied, *suited)
        self.chosen = next((suited[name] for name in preferred if name and name in suited), None)
        options = tuple((_label(suited[name]), name) for name in suited)
        if self.field.options != options:
            self.field.options = options
        self.field.value = self.chosen and self.chosen.name
        self.field.disabled = self.chosen is None

    def note(self, machine: str | None) -> Markup:
        """`machine` is the one that the Pods land on, as their disk's card names it."""
        suits = f" that {machine or self._machine.name} can attach" if self._machine else ""
        if self.chosen is None:
            return notice(
                f"This cluster has no storage class{suits}. "
                "Ask its administrator for one, or choose another kind of volume.",
                tone="warn",
            )
        whose = "GKE’s usual" if self.classes is None else "this cluster’s"
        return caption(f"These are {whose} storage classes{suits}.")

    @property
    def _known(self) -> tuple[StorageClass, ...]:
        if self.classes is not None:
            return self.classes
        # With no cluster to ask, a class that the design names may well exist.
        is_own = self.wanted not in (None, *(usual.name for usual in disks.USUAL_CLASSES))
        own = [StorageClass(self.wanted, None)] if self.wanted and is_own else []
        return (*disks.USUAL_CLASSES, *own)

    @property
    def _implied(self) -> str | None:
        return disks.implied_class(self._known, self._machine)


def _label(storage: StorageClass) -> str:
    disk_type = storage.disk_type if storage.disk_type != storage.name else None
    default = "default" if storage.is_default else None
    return " · ".join(filter(None, [storage.name, disk_type, default]))
