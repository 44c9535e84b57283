"""A list of the storage classes that suit a machine."""

from __future__ import annotations

import ipywidgets

from kuberay_nb._hardware import disks
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.tpus import Machine
from kuberay_nb._views.markup import Markup, caption, notice


class StorageClassChoice:
    """`classes` are the cluster's once they are known. `wanted` is the user's last choice."""

    def __init__(self) -> None:
        self.field = ipywidgets.Dropdown(description="Storage class")
        self.classes: tuple[StorageClass, ...] | None = None
        self.wanted: str | None = None
        self.chosen: StorageClass | None = None
        self._machine: Machine | None = None

    @property
    def name_to_write(self) -> str | None:
        """None where a volume gets the chosen class unasked, so that the design stays portable."""
        if self.chosen is None or self.chosen.name == self._implied:
            return None
        return self.chosen.name

    def offer(self, machine: Machine | None) -> None:
        self._machine = machine
        suited = {each.name: each for each in self._known if each.suits(machine)}
        preferred = (self.wanted, self._implied, *suited)
        self.chosen = next((suited[name] for name in preferred if name and name in suited), None)
        options = tuple((_label(each), name) for name, each in suited.items())
        if self.field.options != options:
            self.field.options = options
        self.field.value = self.chosen and self.chosen.name
        self.field.disabled = self.chosen is None

    def note(self) -> Markup:
        suits = f" that {self._machine.name} can attach" if self._machine else ""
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
        return disks.USUAL_CLASSES if self.classes is None else self.classes

    @property
    def _implied(self) -> str | None:
        return disks.implied_class(self._known, self._machine)


def _label(each: StorageClass) -> str:
    disk_type = each.disk_type if each.disk_type != each.name else None
    return " · ".join(filter(None, [each.name, disk_type, "default" if each.is_default else None]))
