"""The pages under a group's form: slice, model fit, spilling, environment, hardware and profile."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from kuberay_nb import (
    Bucket,
    Candidate,
    Claim,
    Conflict,
    InvalidSpec,
    Profile,
    Request,
    Secret,
    Slice,
    WorkerGroup,
)
from kuberay_nb._api.protocols import ModelFitAdapter
from kuberay_nb._core.quantities import parse_size
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.landing import Needs
from kuberay_nb._sizing.candidates import Candidates, candidates
from kuberay_nb._views.markup import Markup, badge, caption, introduction, notice, tag
from kuberay_nb._views.slices import slices_name
from kuberay_nb._views.studio import candidate_line, mount_line, variable_line, volume_phrase
from kuberay_widgets._base import (
    Pane,
    busy,
    focus,
    form,
    list_box,
    refill,
    reveal,
    row,
    set_class,
    text_input,
)
from kuberay_widgets._model_fitter import ModelFitter
from kuberay_widgets._slice_designer import SliceDesigner
from kuberay_widgets._spill_planner import GroupPlanner
from kuberay_widgets._studio.parts import Confirmation, SessionView, SpecFields, keyword
from kuberay_widgets._studio.session import GroupRef, Session

_EntryKinds = Mapping[str, tuple[str, Callable[[str], object]]]
"""For each kind of entry: an example of its text, and how to read that."""
_MOUNTS: _EntryKinds = {"Bucket": ("gs://my-bucket/folder", Bucket), "Claim": ("my-claim", Claim)}
_MOST_SHOWN = 10


class SlicePage(SessionView):
    """A `SliceDesigner` that edits the group's slice and replicas."""

    def __init__(self, session: Session, ref: GroupRef) -> None:
        super().__init__(session)
        self._ref = ref
        self._designer = SliceDesigner(_slice_of(ref), k8s=session.k8s, prices=session.prices)
        self.children = (self._banner, self._designer)
        self._on_input([self._designer], "change the slice", self._picked)
        self._watch(self._designer, "slices", "change the slice", self._counted)

    def draw(self) -> None:
        group = self._ref.group
        if isinstance(group, WorkerGroup) and isinstance(group.accelerator, Slice):
            with self._muted():
                self._designer.value = group.accelerator
                self._designer.slices = max(group.replicas, 1)

    def _picked(self) -> None:
        self._edit(accelerator=self._designer.value)

    def _counted(self) -> None:
        self._edit(replicas=self._designer.slices)

    def _edit(self, **changes: object) -> None:
        with self._session.lock:
            if not self._is_muted:
                try:
                    self._ref.replace(**changes)
                finally:
                    self.draw()


class _GroupFitter(ModelFitter):
    """A `ModelFitter` that calls `on_chosen` when the user chooses."""

    def __init__(self, session: Session, on_chosen: Callable[[], None]) -> None:
        super().__init__(k8s=session.k8s, prices=session.prices)
        self._on_chosen = on_chosen

    def _choose(self, name: str) -> None:
        super()._choose(name)
        self._on_chosen()


class ModelPage(SessionView):
    """Finds the slice for a model. The group changes only when that slice is taken."""

    def __init__(self, session: Session, ref: GroupRef) -> None:
        super().__init__(session)
        self._ref = ref
        self._fitter = _GroupFitter(session, self._take)
        self._status = Pane()
        self._use = self._button("", "use this slice", self._take)
        self.children = (row(self._status, self._use, style="offer"), self._banner, self._fitter)
        self._watch(self._fitter, "value slices", "show the slice", self.draw)

    def draw(self) -> None:
        tpu, held = self._fitter.value, _slice_of(self._ref)
        offered = tpu and slices_name(tpu, self._fitter.slices)
        current = held and slices_name(held, getattr(self._ref.group, "replicas", 1))
        self._use.disabled = offered is None
        self._use.description = f"Give the group {offered or 'the slice'}"
        set_class(self._use, "krn-studio-primary", offered != current)
        if offered == current:
            self._status.show(badge(f"The group has {current}", "good"))
        else:
            self._status.show(f"The group still has {current}.")

    def _take(self) -> None:
        tpu, slices = self._fitter.value, self._fitter.slices
        if tpu is not None:
            joined = slices > 1 and ModelFitAdapter(self._fitter.fit).workload.task != "serve"
            self._ref.replace(accelerator=tpu, replicas=slices, multislice=joined)


def _slice_of(ref: GroupRef) -> Slice | None:
    accelerator = getattr(ref.group, "accelerator", None)
    return accelerator if isinstance(accelerator, Slice) else None


class SpillPage(SessionView):
    """Sizes a spill volume. The group changes only when that volume is taken.

    `shortfall` is a pane of the group's form, for a warning that shows from any page.
    """

    def __init__(self, session: Session, ref: GroupRef, shortfall: Pane) -> None:
        super().__init__(session)
        self._ref, self._shortfall = ref, shortfall
        self._planner = GroupPlanner(k8s=session.k8s, prices=session.prices)
        self._followed: dict[str, object] = {}
        self._taken = False
        self._status = Pane()
        self._use = self._button("", "use this volume", self._take)
        self._drop = self._button("Remove it", "remove the volume", self._remove, "quiet")
        offer = row(self._status, self._drop, self._use, style="offer")
        self.children = (offer, self._banner, self._planner)
        self._on_input([self._planner], "show the volume", self.draw)
        ipywidgets.dlink((self._planner, "_is_stale"), (self._use, "disabled"))

    def draw(self) -> None:
        group = self._holder().group
        facts: dict[str, object] = {
            # The data spreads over the Pods that are sure to be there.
            "pods": max(group.pods, group.hosts) if isinstance(group, WorkerGroup) else 1,
            "memory_bytes": parse_size(group.memory) if group.memory else None,
            "object_store_bytes": parse_size(group.object_store) if group.object_store else None,
            "needs": Needs.of(group.to_manifest()),
        }
        if facts != self._followed:
            self._followed = facts
            self._planner.follow(**facts)  # type: ignore[arg-type]
        self._compare_with_plan()

    def _holder(self) -> GroupRef:
        """The group that gets the volume. What the driver holds spills on the head."""
        return GroupRef(self._session, None) if self._planner.plan.on_head else self._ref

    def _compare_with_plan(self) -> None:
        holder, planned = self._holder(), self._planner.value
        current = holder.group.spill
        whom, who = ("the head", "The head") if holder.key is None else ("each Pod", "Each Pod")
        self._use.description = f"Give {whom} {volume_phrase(planned)}"
        set_class(self._use, "krn-studio-primary", current != planned)
        reveal(self._drop, current is not None)
        needed, size = planned.size_bytes, current and current.size_bytes
        is_short = bool(size and needed and size < needed)
        if current is None:
            self._status.show(f"{who} has no spill volume yet.")
        else:
            has = f"{who} has {volume_phrase(current)}"
            self._status.show(badge(has, "warn" if is_short else "good"))
        warning = f"The spill plan now needs {planned.size}. Take it again under Spill volume."
        self._shortfall.show(notice(warning, tone="warn") if is_short and self._taken else None)

    def _take(self) -> None:
        self._taken = True
        self._holder().replace(spill=self._planner.value)

    def _remove(self) -> None:
        self._holder().replace(spill=None)
        focus(self._use)


def _secret(text: str) -> Secret:
    name, slash, key = text.strip().partition("/")
    if not slash:
        raise InvalidSpec("Name a Kubernetes Secret and one of its keys, like hf/token.")
    return Secret(name, key)


class _MappingEditor(SessionView):
    """One of a group's mappings: its entries, and a line of inputs that adds one."""

    def __init__(
        self,
        session: Session,
        ref: GroupRef,
        option: str,
        labels: tuple[str, str, str],
        kinds: _EntryKinds,
        line: Callable[[str, Any], Markup],
    ) -> None:
        super().__init__(session)
        self._ref, self._option, self._kinds, self._line = ref, option, kinds, line
        self._name, self._value = text_input(labels[0]), text_input(labels[2], wide=True)
        self._kind = ipywidgets.Dropdown(description=labels[1], options=[*kinds])
        ipywidgets.dlink((self._kind, "value"), (self._value, "placeholder"), lambda k: kinds[k][0])
        self._add = self._button("Add", f"add this {labels[0].lower()}", self._put)
        inputs = form(self._name, self._kind, self._value, self._add)
        self._list = ipywidgets.VBox()
        self._drawn: Mapping[str, object] = {}
        self.children = (inputs, self._banner, self._list)

    def draw(self) -> None:
        entries = self._entries()
        if entries != self._drawn:
            self._drawn = entries
            refill(self._list, (self._row(name, value) for name, value in entries.items()))

    def _row(self, name: str, value: object) -> ipywidgets.HBox:
        remove = self._button("Remove", f"remove {name}", partial(self._drop, name), "quiet")
        return row(Pane(self._line(name, value)), remove, style="entry")

    def _entries(self) -> dict[str, object]:
        return dict(getattr(self._ref.group, self._option))

    def _put(self) -> None:
        if not (name := self._name.value.strip()):
            raise InvalidSpec(f"Fill in {self._name.description} first.")
        value = self._kinds[self._kind.value][1](self._value.value)
        self._ref.replace(**{self._option: {**self._entries(), name: value}})
        # The value may be a credential, which a saved notebook would keep.
        self._name.value = self._value.value = ""

    def _drop(self, name: str) -> None:
        kept = {key: value for key, value in self._entries().items() if key != name}
        self._ref.replace(**{self._option: kept})
        focus(self._add)


class EnvironmentPage(SessionView):
    """What a group's Pods run with: image, account, variables and mounts."""

    def __init__(self, session: Session, ref: GroupRef) -> None:
        super().__init__(session)
        fields = [
            keyword("image", text_input("Group's image", "the cluster's", wide=True)),
            keyword("service_account", text_input("Service account", "default")),
            keyword("reservation", text_input("Reservation", "none")),
        ]
        values: _EntryKinds = {"Text": ("", str), "Secret": ("secret-name/key", _secret)}
        variable, mount = ("Variable", "Value is", "Value"), ("Mount path", "Source is", "Source")
        self.children = (
            SpecFields(session, [fields], subject=lambda: ref.group, replace=ref.replace),
            _MappingEditor(session, ref, "env", variable, values, variable_line),
            _MappingEditor(session, ref, "mounts", mount, _MOUNTS, mount_line),
        )

    def draw(self) -> None:
        for part in self.children:
            part.draw()


class HardwarePage(SessionView):
    """Finds hardware by what it can do. The group changes only when a candidate is taken."""

    def __init__(self, session: Session, ref: GroupRef) -> None:
        super().__init__(session)
        self._ref = ref
        self._chips = text_input("Chips, at least", "any")
        self._hbm = text_input("HBM for each chip", "such as 32 GiB")
        self._require = text_input("Must have", "such as tpu, v6e")
        self._forbid = text_input("Must not have", "such as spot")
        find = self._button("Find", "find hardware", self._find, "primary")
        inputs = form(self._chips, self._hbm, self._require, self._forbid, find)
        self._list = list_box()
        self._note, self._search = Pane(), object()
        if not session.nodes:
            find.disabled = True
            self._note.show(
                caption("Connect, or give the Studio an inventory, to search its nodes.")
            )
        self.children = (inputs, self._banner, self._list, self._note)

    def _find(self) -> None:
        this = self._search = object()
        refill(self._list, [])
        self._banner.report("search", None)
        self._note.show(None)
        chips = self._chips.value.strip()
        request = Request(
            chips=int(chips) if chips.isdecimal() else chips or None,
            hbm=self._hbm.value.strip() or None,
            require=_comma_separated(self._require.value),
            forbid=_comma_separated(self._forbid.value),
        )
        session, nodes = self._session, self._session.nodes

        def work() -> None:
            found = None
            try:
                found = candidates(request, nodes.capacity(), prices=session.prices)
            finally:
                with session.lock:
                    if self.comm is not None and self._search is this:
                        self._note.show(None)
                        if found is not None:
                            self._show(found)

        self._note.show(busy("Looking for hardware…"))
        self._in_background("search", work)

    def _show(self, found: Candidates) -> None:
        refill(self._list, map(self._row, found[:_MOST_SHOWN]))
        if not found:
            self._note.show(notice(["Nothing matches. ", found.reason], tone="warn", role="status"))
            return
        left_out = len(found) - _MOST_SHOWN
        more = f"{counted(left_out, 'other')} left out. " if left_out > 0 else None
        ruled_out = found.reason and tag("div", "Not offered: ", found.reason)
        self._note.show(caption("Cheapest first, by estimated price. ", more, ruled_out))

    def _row(self, candidate: Candidate) -> ipywidgets.HBox:
        use = self._button("Use", "use this hardware", lambda: self._ref.change(candidate.apply_to))
        return row(Pane(candidate_line(candidate)), use, style="item")


def _comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


class SaveProfilePage(SessionView):
    """Saves a worker group as a profile."""

    def __init__(self, session: Session, ref: GroupRef) -> None:
        super().__init__(session)
        self._ref = ref
        self._name = text_input("Profile name")
        self._description = text_input("What it is for", wide=True)
        self._path = text_input("File", "this project's", wide=True)
        self._save = self._button("Save profile", "save the profile", self._ask, "primary")
        self._confirmation = Confirmation(session, "spec")
        self._outcome = Pane()
        inputs = form(self._name, self._description, self._path, self._save)
        note = Pane(caption("Values are not masked in the file, so give credentials as Secrets."))
        self.children = (inputs, note, self._confirmation, self._banner, self._outcome)

    def draw(self) -> None:
        self._name.placeholder = self._ref.worker_group.name

    def _ask(self) -> None:
        self._outcome.show(None)
        self._confirmation.withdraw()
        group = self._ref.worker_group
        name, typed = self._name.value.strip() or group.name, self._path.value.strip()
        profile = Profile(name, group, description=self._description.value.strip())
        path = Path(typed).expanduser() if typed else None
        try:
            self._write(profile, path, replace=False)
        except Conflict:
            self._confirmation.ask(
                introduction(f"The file has another profile {name}", "Its other profiles stay."),
                "Replace it",
                lambda: self._write(profile, path, replace=True),
                asked_by=self._save,
            )

    def _write(self, profile: Profile, path: Path | None, *, replace: bool) -> None:
        text = f"Saved {profile.name} to {profile.save(path, replace=replace)}."
        self._outcome.show(notice(text, tone="good", role="status"))
