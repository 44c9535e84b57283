"""A TPU group's slice: chosen by sight, or from the model that it must hold."""

from __future__ import annotations

from collections.abc import Callable

from kuberay_nb import Slice, WorkerGroup
from kuberay_nb._views.markup import badge
from kuberay_widgets._boxes import mark, row
from kuberay_widgets._card import Pane
from kuberay_widgets._model_fitter import ModelFitter
from kuberay_widgets._slice_designer import SliceDesigner
from kuberay_widgets._studio.group_place import GroupPlace
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session


class SlicePage(Part):
    def __init__(self, session: Session, place: GroupPlace) -> None:
        super().__init__(session)
        self._place = place
        self._designer = SliceDesigner(_slice_of(place), k8s=session.k8s, prices=session.prices)
        self._showing = False
        self.children = (self._banner, self._designer)
        self._watch(self._designer, "value", "change the slice", self._picked)
        self._watch(self._designer, "slices", "change the slice", self._counted)

    def draw(self) -> None:
        group = self._place.group
        if isinstance(group, WorkerGroup) and isinstance(group.accelerator, Slice):
            self._showing = True
            try:
                self._designer.value = group.accelerator
                self._designer.slices = max(group.replicas, 1)
            finally:
                self._showing = False

    def _picked(self) -> None:
        self._edit(accelerator=self._designer.value)

    def _counted(self) -> None:
        self._edit(replicas=self._designer.slices)

    def _edit(self, **changes: object) -> None:
        with self._session.lock:
            if not self._showing:
                try:
                    self._place.replace(**changes)
                finally:
                    self.draw()


class GroupFitter(ModelFitter):
    """A row's Use button also gives its slice to the group, as its name leads one to expect."""

    def __init__(self, session: Session, on_chosen: Callable[[], None]) -> None:
        super().__init__(k8s=session.k8s, prices=session.prices)
        self._on_chosen = on_chosen

    def _choose(self, tpu: Slice) -> None:
        super()._choose(tpu)
        self._on_chosen()


class ModelPage(Part):
    """Trying a model changes nothing until its slice is taken."""

    def __init__(self, session: Session, place: GroupPlace) -> None:
        super().__init__(session)
        self._place = place
        self._fitter = GroupFitter(session, self._take)
        self._status = Pane()
        self._status.add_class("krn-studio-grow")
        self._use = self._button("", "use this slice", self._take)
        self.children = (row(self._status, self._use, look="offer"), self._banner, self._fitter)
        self._watch(self._fitter, "value", "show the slice", self.draw)

    def draw(self) -> None:
        offered, current = self._fitter.value, _slice_of(self._place)
        self._use.disabled = offered is None
        self._use.description = f"Give the group {offered or 'the slice'}"
        mark(self._use, "primary", offered != current)
        if offered == current:
            self._status.show(badge(f"The group has {current}", "good"))
        else:
            self._status.show(f"The group still has {current}.")

    def _take(self) -> None:
        if self._fitter.value is not None:
            self._place.replace(accelerator=self._fitter.value)


def _slice_of(place: GroupPlace) -> Slice | None:
    accelerator = getattr(place.group, "accelerator", None)
    return accelerator if isinstance(accelerator, Slice) else None
