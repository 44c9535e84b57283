"""What a group's Pods run with: image, account, variables and mounts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import Bucket, Claim, InvalidSpec, Secret
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.studio import mount_line, variable_line
from kuberay_widgets._boxes import focus, pane, refill, row
from kuberay_widgets._card import form
from kuberay_widgets._studio.fields import Fields, keyword
from kuberay_widgets._studio.group_place import GroupPlace
from kuberay_widgets._studio.part import Part, text_input
from kuberay_widgets._studio.session import Session

Kinds = Mapping[str, tuple[str, Callable[[str], object]]]
"""For each kind of entry: an example of its text, and how to read that."""


def _secret(text: str) -> Secret:
    name, slash, key = text.strip().partition("/")
    if not slash:
        raise InvalidSpec("Name a Kubernetes Secret and one of its keys, like hf/token.")
    return Secret(name, key)


_VARIABLES: Kinds = {"Text": ("", str), "Secret": ("secret-name/key", _secret)}
_MOUNTS: Kinds = {"Bucket": ("gs://my-bucket/folder", Bucket), "Claim": ("my-claim", Claim)}


class Entries(Part):
    """One of a group's mappings: its entries, and a line of inputs that adds one."""

    def __init__(
        self,
        session: Session,
        place: GroupPlace,
        option: str,
        labels: tuple[str, str, str],
        kinds: Kinds,
        line: Callable[[str, Any], Markup],
    ) -> None:
        super().__init__(session)
        self._place, self._option, self._kinds, self._line = place, option, kinds, line
        self._name, self._value = text_input(labels[0]), text_input(labels[2], wide=True)
        self._kind = ipywidgets.Dropdown(description=labels[1], options=[*kinds])
        ipywidgets.dlink((self._kind, "value"), (self._value, "placeholder"), lambda k: kinds[k][0])
        self._add = self._button("Add", f"add this {labels[0].lower()}", self._put)
        inputs = form(self._name, self._kind, self._value)
        inputs.children += (self._add,)
        self._list = ipywidgets.VBox()
        self._drawn: Mapping[str, object] = {}
        self.children = (inputs, self._banner, self._list)

    def draw(self) -> None:
        entries = self._entries()
        if entries != self._drawn:
            self._drawn = entries
            refill(self._list, (self._row(name, value) for name, value in entries.items()))

    def _row(self, name: str, value: object) -> ipywidgets.HBox:
        line = pane(self._line(name, value))
        line.add_class("krn-studio-grow")
        remove = self._button("Remove", f"remove {name}", partial(self._drop, name), "quiet")
        return row(line, remove, look="entry")

    def _entries(self) -> dict[str, object]:
        return dict(getattr(self._place.group, self._option))

    def _put(self) -> None:
        if not (name := self._name.value.strip()):
            raise InvalidSpec(f"Fill in {self._name.description} first.")
        value = self._kinds[self._kind.value][1](self._value.value)
        self._place.replace(**{self._option: {**self._entries(), name: value}})
        # The value may be a credential, which a saved notebook would keep.
        self._name.value = self._value.value = ""

    def _drop(self, name: str) -> None:
        kept = {key: value for key, value in self._entries().items() if key != name}
        self._place.replace(**{self._option: kept})
        focus(self._add)


class EnvironmentPage(Part):
    def __init__(self, session: Session, place: GroupPlace) -> None:
        super().__init__(session)
        fields = [
            keyword("image", text_input("Group's image", "the cluster's", wide=True)),
            keyword("service_account", text_input("Service account", "default")),
            keyword("reservation", text_input("Reservation", "none")),
        ]
        variable, mount = ("Variable", "Value is", "Value"), ("Mount path", "Source is", "Source")
        self.children = (
            Fields(session, [fields], subject=lambda: place.group, replace=place.replace),
            Entries(session, place, "env", variable, _VARIABLES, variable_line),
            Entries(session, place, "mounts", mount, _MOUNTS, mount_line),
        )

    def draw(self) -> None:
        for part in self.children:
            part.draw()
