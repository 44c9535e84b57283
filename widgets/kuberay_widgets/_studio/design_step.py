"""The design: the cluster's own settings, its groups, and the form of one of them."""

from __future__ import annotations

from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import WorkerGroup
from kuberay_nb._hardware import registry
from kuberay_nb._views.markup import heading, notice
from kuberay_nb._views.studio import group_line
from kuberay_widgets._boxes import discard, focus, mark, pane, refill, row
from kuberay_widgets._card import Pane
from kuberay_widgets._studio.fields import Field, Fields, keyword
from kuberay_widgets._studio.group_form import HARDWARE, GroupForm
from kuberay_widgets._studio.group_place import GroupPlace, Key, free_name, groups_by_key
from kuberay_widgets._studio.part import Part, text_input, tick
from kuberay_widgets._studio.profile_panels import ProfileList
from kuberay_widgets._studio.session import Session


class GroupRow(Part):
    """One group in the list. It owns the group's form, so that a plan outlives a change of tab."""

    def __init__(self, session: Session, key: Key, step: DesignStep) -> None:
        super().__init__(session)
        self.place = place = GroupPlace(session, key)
        self._form: GroupForm | None = None
        self._line = Pane()
        self._line.add_class("krn-studio-grow")
        self.edit = self._button("Edit", "edit this group", lambda: step.select(place.key), "quiet")
        copy = self._button("Copy", "copy this group", lambda: step.select(place.copy()), "quiet")
        remove = self._button("Remove", "remove this group", partial(step.remove, place), "quiet")
        for button in (copy, remove):
            button.layout.visibility = "hidden" if key is None else None
            button.disabled = key is None
        self.children = (row(self._line, self.edit, copy, remove, look="item"), self._banner)
        self.add_class("krn-studio-group")

    @property
    def form(self) -> GroupForm:
        self._form = self._form or GroupForm(self._session, self.place)
        return self._form

    def draw(self) -> None:
        self._line.show(group_line(self.place.group))

    def close(self) -> None:
        if self._form is not None:
            self._form.close()
        super().close()


class DesignStep(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings = Fields(
            session,
            [_cluster_fields()],
            subject=lambda: session.spec,
            replace=lambda **changes: session.edit(lambda spec: spec.replace(**changes)),
        )
        self._list = ipywidgets.VBox()
        self._list.add_class("krn-studio-list")
        self._editor = ipywidgets.VBox()
        self._selected: GroupRow | None = None
        self._drawn_for = session.k8s
        title = pane(heading("Groups"))
        title.add_class("krn-studio-grow")
        adders = [
            self._button(f"+ {kind} group", f"add a {kind} group", partial(self._add, kind))
            for kind in HARDWARE
        ]
        profiles = ProfileList(session, self._append)
        self._plugins = Pane()
        bar = row(title, *adders, profiles.button, look="bar")
        above = (self._settings, bar, self._banner, self._plugins, profiles)
        self.children = (*above, self._list, self._editor)

    def draw(self) -> None:
        self._settings.draw()
        # A form's designers mark what one connection offers, so they do not outlive it.
        kept = self._list.children if self._drawn_for is self._session.k8s else ()
        self._drawn_for = self._session.k8s
        known = {each.place.key: each for each in kept}
        rows = [
            known.get(key) or GroupRow(self._session, key, self)
            for key in groups_by_key(self._session.spec)
        ]
        if self._selected not in rows:
            self._selected = rows[min(1, len(rows) - 1)]
        assert self._selected is not None
        for each in rows:
            each.draw()
            mark(each, "current", each is self._selected)
            each.edit.description = "Editing" if each is self._selected else "Edit"
        self._selected.form.draw()
        self._editor.children = (self._selected.form,)
        refill(self._list, rows)
        self._plugins.show([notice(fault, tone="warn") for fault in registry.broken()])

    def select(self, key: Key) -> None:
        self._selected = next(each for each in self._list.children if each.place.key == key)
        self.draw()

    def remove(self, place: GroupPlace) -> None:
        place.remove()
        focus(self._list.children[0].edit)

    def close(self) -> None:
        discard(*self._list.children)
        super().close()

    def _add(self, kind: str) -> None:
        self._append(WorkerGroup(kind.lower(), accelerator=HARDWARE[kind]))

    def _append(self, group: WorkerGroup) -> None:
        group = group.replace(name=free_name(self._session.spec, group.name))
        self._session.edit(lambda spec: spec.replace(workers=[*spec.workers, group]))
        self.draw()
        self.select((group.name, 0))


def _cluster_fields() -> list[Field]:
    def auth(ticked: Any) -> dict[str, object]:
        return {"auth": "token" if ticked else None}

    return [
        keyword("name", text_input("Cluster name")),
        keyword("ray_version", text_input("Ray version", "this kernel's")),
        keyword("image", text_input("Image", "Ray's own", wide=True)),
        Field(tick("Token auth"), lambda spec: spec.auth == "token", auth),
        keyword("autoscaling", tick("Autoscaler")),
    ]
