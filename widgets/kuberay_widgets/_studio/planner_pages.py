"""The pages on which a group is sized for its work: Model fit and Spill volume."""

from __future__ import annotations

from typing import Generic, TypeVar

import ipywidgets

from kuberay_nb import SpillVolume
from kuberay_nb._studio.design import HEAD, Design, ModelIntent, SpillIntent, name_of
from kuberay_nb._views.markup import badge
from kuberay_nb._views.slices import slices_name
from kuberay_nb._views.studio import volume_phrase, with_buttons
from kuberay_widgets._base import Pane, focus, refill, reveal, row
from kuberay_widgets._model_fitter import GroupFitter
from kuberay_widgets._spill_planner import GroupPlanner
from kuberay_widgets._studio.fields import hardware_of
from kuberay_widgets._studio.parts import SessionView
from kuberay_widgets._studio.session import Refusal, Session

P = TypeVar("P", GroupFitter, GroupPlanner)
_KEEP_MODEL = "Use this model"


class _PlannerPage(SessionView, Generic[P]):
    """A planner, below a bar that says what the group has and offers it the planner's result.

    An input is part of the design at once, as the group's intent, and a result when it is taken.
    """

    _NAME: str
    _planner: P

    def __init__(self, session: Session, use: str, drop: str) -> None:
        super().__init__(session)
        self._slot, self._status = ipywidgets.VBox(), Pane()
        self._shown: object = None
        self._use = self._button("", use, self._used, "primary")
        self._drop = self._button("", drop, self._dropped, "quiet")
        offer = row(self._status, self._drop, self._use, style="offer")
        self.children = (offer, self._banner, self._slot)

    def draw(self) -> None:
        session = self._session
        if self._state(session.design) != self._shown:
            with session.hold_trait_notifications():
                session.refuse(self._NAME, session.place, None)  # it goes with the last planner
                self._shown, self._planner = self._state(session.design), self._build()
                refill(self._slot, [self._planner])
        self._use.disabled = self._is_refused
        self._draw_offer()

    def _inputs(self, design: Design, place: int) -> object:
        """What a planner for this group starts from."""
        raise NotImplementedError

    def _build(self) -> P:
        raise NotImplementedError

    def _draw_offer(self) -> None:
        raise NotImplementedError

    def _with_intent(self) -> Design:
        """The design with the planner's inputs."""
        raise NotImplementedError

    def _with_result(self) -> Design:
        raise NotImplementedError

    def _without(self) -> Design:
        raise NotImplementedError

    @property
    def _is_refused(self) -> bool:
        return (self._NAME, self._session.place) in self._session.refused

    def _state(self, design: Design) -> object:
        """When the session's is not the planner's, as after Undo, the planner is made anew."""
        return self._inputs(design, self._session.place), self._session.place, self._is_refused

    def _entered(self, reason: str | None) -> None:
        session = self._session
        with session.lock:
            if reason is None:
                self._commit(self._with_intent())
                return
            place = session.place

            def basis(design: Design) -> object:
                return self._inputs(design, place), hardware_of(design.groups[place])

            before, text = basis(session.design), with_buttons(f"{self._NAME}: {reason}")
            refusal = Refusal(text, lambda design: basis(design) == before)
            self._commit(session.design, refusal)

    def _commit(self, design: Design, refusal: Refusal | None = None) -> None:
        session = self._session
        with session.hold_trait_notifications():
            session.refuse(self._NAME, session.place, refusal)
            self._shown = self._state(design)
            session.edit(design)
        self.draw()

    def _used(self) -> None:
        if not self._is_refused:
            self._commit(self._with_result())
            focus(self._drop)

    def _dropped(self) -> None:
        self._session.edit(self._without())
        focus(self._use)


class ModelPage(_PlannerPage[GroupFitter]):
    """What the group must hold. Choosing slices on the chart takes them."""

    _NAME = "Model fit"
    _together = 1
    """How many of the group's slices are one choice on the chart."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "use this slice", "forget the model")
        self._drop.description = "Forget the model"

    def _inputs(self, design: Design, place: int) -> ModelIntent | None:
        return design.models.get(name_of(design.groups[place]))

    def _build(self) -> GroupFitter:
        session = self._session
        intent = self._inputs(session.design, session.place)
        options = {"k8s": session.k8s, "prices": session.prices}
        return GroupFitter(intent, self._entered, self._chosen, **options)

    def _draw_offer(self) -> None:
        session, fitter, group = self._session, self._planner, self._session.worker_group
        intent = self._inputs(session.design, session.place)
        # Servers are not joined, but several of them are one choice on the chart.
        are_servers = intent and intent.run.task == "serve" and fitter.slices > 1
        self._together = group.replicas if group.multislice or are_servers else 1
        held = slices_name(session.tpu, self._together)
        fitter.hold(held if intent else None)
        offered = fitter.value and slices_name(fitter.value, fitter.slices)
        self._use.disabled |= offered is None
        give = f"Give the group {offered or 'the slice'}"
        self._use.description = _KEEP_MODEL if offered == held else give
        reveal(self._use, intent is None or offered != held)
        reveal(self._drop, intent is not None)
        if intent is None:
            self._status.show(f"The group has {held}, and no model yet.")
        elif intent.obstacle(group):
            self._status.show(badge(f"{held} does not hold it", "warn"))
        else:
            self._status.show(badge(f"{held} holds it", "good"))

    def _with_intent(self) -> Design:
        _ = self._session.tpu  # an entry can come late too
        return self._session.design.with_model(self._session.place, self._planner.intent)

    def _with_result(self) -> Design:
        return self._with_intent() if self._use.description == _KEEP_MODEL else self._with_slices()

    def _with_slices(self) -> Design:
        fitter, design = self._planner, self._with_intent()
        if fitter.value is None:
            return design
        changes: dict[str, object] = {"accelerator": fitter.value}
        # Slices that each hold the model alone keep the number that the user gave them.
        if fitter.slices > 1 or self._together > 1:
            joined = fitter.slices > 1 and fitter.intent.run.task != "serve"
            changes |= {"replicas": fitter.slices, "multislice": joined}
        return design.changed(self._session.place, **changes)

    def _without(self) -> Design:
        return self._session.design.with_model(self._session.place, None)

    def _chosen(self) -> None:
        with self._session.lock:
            if not self._is_refused:
                self._commit(self._with_slices())


class SpillPage(_PlannerPage[GroupPlanner]):
    """The group's data, and the volume for it. What the driver holds spills on the head."""

    _NAME = "Spill volume"

    def __init__(self, session: Session) -> None:
        super().__init__(session, "use this volume", "remove the volume and plan")

    @property
    def _holder(self) -> int:
        return HEAD if self._planner.plan.on_head else self._session.place

    def _inputs(self, design: Design, place: int) -> SpillIntent:
        group = design.groups[place]
        return design.spills.get(name_of(group)) or _intent_for(group.spill)

    def _build(self) -> GroupPlanner:
        session = self._session
        intent = self._inputs(session.design, session.place)
        return GroupPlanner(intent, self._entered, k8s=session.k8s, prices=session.prices)

    def _draw_offer(self) -> None:
        design = self._session.design
        self._planner.follow(design.groups[self._holder])
        planned, current = self._planner.value, design.groups[self._holder].spill
        is_planned = name_of(self._session.group) in design.spills
        whom = "the head" if self._holder == HEAD else "each Pod"
        self._use.description = f"Give {whom} {volume_phrase(planned)}"
        reveal(self._use, not is_planned or current != planned)
        reveal(self._drop, is_planned or current is not None)
        self._drop.description = "Remove it" if current else "Forget the plan"
        has = f"{whom[0].upper()}{whom[1:]} has"
        if current is None:
            self._status.show(f"{has} no spill volume yet.")
        else:
            is_short = 0 < (current.size_bytes or 0) < (planned.size_bytes or 0)
            words = f"{has} {volume_phrase(current)}"
            self._status.show(badge(words, "warn" if is_short else "good"))

    def _with_intent(self) -> Design:
        return self._session.design.with_spill(self._session.place, self._planner.intent)

    def _with_result(self) -> Design:
        return self._with_intent().changed(self._holder, spill=self._planner.value)

    def _without(self) -> Design:
        design = self._session.design.changed(self._holder, spill=None)
        return design.with_spill(self._session.place, None)


def _intent_for(volume: SpillVolume | None) -> SpillIntent:
    """A first plan, for the kind of volume that the group has."""
    if volume is None:
        return SpillIntent()
    claim = volume.claim or SpillIntent.claim
    return SpillIntent(kind=volume.kind, storage_class=volume.storage_class, claim=claim)
