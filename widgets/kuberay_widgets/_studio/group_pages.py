"""The pages of a group: slice, Pods, environment, hardware and profile."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from kuberay_nb import Bucket, Candidate, Claim, Conflict, InvalidSpec, Profile, Request, Secret
from kuberay_nb._core.wording import counted
from kuberay_nb._sizing.candidates import Candidates, candidates
from kuberay_nb._spec.files.text import as_path
from kuberay_nb._views.markup import Markup, caption, introduction, notice, tag
from kuberay_nb._views.studio import candidate_line, group_heading, mount_line, variable_line
from kuberay_widgets._base import Pane, focus, form, list_box, refill, row, text_input
from kuberay_widgets._slice_designer import GroupDesigner
from kuberay_widgets._studio.fields import comma_separated, pod_fields, slice_fields, whole_number
from kuberay_widgets._studio.parts import Confirmation, Fields, SessionView, keyword
from kuberay_widgets._studio.session import Session

_EntryKinds = Mapping[str, tuple[str, Callable[[str], object]]]
"""For each kind of entry: an example of its text, and how to read that."""
_MOUNTS: _EntryKinds = {"Bucket": ("gs://my-bucket/folder", Bucket), "Claim": ("my-claim", Claim)}
_MOST_SHOWN = 10


class SlicePage(SessionView):
    """The picture of the group's slice, with its shape and number."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._fields = slice_fields(session)
        self._designer = GroupDesigner(
            session.tpu, self._fields, k8s=session.k8s, prices=session.prices
        )
        self.children = (self._banner, self._designer)
        self._on_input([self._designer], "change the slice", self._picked)

    def draw(self) -> None:
        self._fields.draw()
        with self._muted():
            self._designer.value = self._session.tpu
            self._designer.slices = max(self._session.worker_group.replicas, 1)

    def _picked(self) -> None:
        with self._session.lock:
            _ = self._session.tpu  # a click can come late
            try:
                self._session.edit_group(accelerator=self._designer.value)
            finally:
                self.draw()


class PodsPage(SessionView):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._heading, self._fields = Pane(), pod_fields(session)
        self.children = (self._heading, self._fields)

    def draw(self) -> None:
        self._heading.show(group_heading(self._session.group))
        self._fields.draw()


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
        option: str,
        labels: tuple[str, str, str],
        kinds: _EntryKinds,
        line: Callable[[str, Any], Markup],
    ) -> None:
        super().__init__(session)
        self._option, self._kinds, self._line = option, kinds, line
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
        return row(
            Pane(self._line(name, self._session.design.masked(value))), remove, style="entry"
        )

    def _entries(self) -> dict[str, object]:
        return dict(getattr(self._session.group, self._option))

    def _put(self) -> None:
        if not (name := self._name.value.strip()):
            raise InvalidSpec(f"Fill in {self._name.description} first.")
        value = self._kinds[self._kind.value][1](self._value.value)
        self._session.edit_group(**{self._option: {**self._entries(), name: value}})
        # The value may be a credential, which a saved notebook would keep.
        self._name.value = self._value.value = ""

    def _drop(self, name: str) -> None:
        kept = {key: value for key, value in self._entries().items() if key != name}
        self._session.edit_group(**{self._option: kept})
        focus(self._add)


class EnvironmentPage(SessionView):
    """What a group's Pods run with: image, account, variables and mounts."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        fields = [
            keyword("image", text_input("Group's image", "the cluster's", wide=True)),
            keyword("service_account", text_input("Service account", "default")),
            keyword("reservation", text_input("Reservation", "none")),
        ]
        values: _EntryKinds = {"Text": ("", str), "Secret": ("secret-name/key", _secret)}
        variable, mount = ("Variable", "Value is", "Value"), ("Mount path", "Source is", "Source")
        self.children = (
            Fields(session, "group", fields),
            _MappingEditor(session, "env", variable, values, variable_line),
            _MappingEditor(session, "mounts", mount, _MOUNTS, mount_line),
        )

    def draw(self) -> None:
        for part in self.children:
            part.draw()


class HardwarePage(SessionView):
    """Finds hardware by what it can do. The group changes only when a candidate is taken."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._chips = text_input("Chips, at least", "any")
        self._hbm = text_input("HBM for each chip", "such as 32 GiB")
        self._require = text_input("Must have", "such as tpu, v6e")
        self._forbid = text_input("Must not have", "such as spot")
        find = self._button("Find", "find hardware", self._find, "primary")
        inputs = form(self._chips, self._hbm, self._require, self._forbid, find)
        self._list = list_box()
        self._note = Pane()
        if not session.nodes:
            find.disabled = True
            self._note.show(caption("Press Connect first, to search a cluster's nodes."))
        about = introduction("Find hardware", "Node pools that can do what this group needs.")
        self.children = (Pane(about), inputs, self._progress, self._banner, self._list, self._note)

    def _find(self) -> None:
        request = Request(
            chips=whole_number(self._chips.value, None),
            hbm=self._hbm.value.strip() or None,
            require=comma_separated(self._require.value),
            forbid=comma_separated(self._forbid.value),
        )
        prices, nodes = self._session.prices, self._session.nodes

        refill(self._list, [])
        self._note.show(None)

        def search() -> Candidates:
            return candidates(request, nodes.capacity(), prices=prices)

        self._read_then("search", "Looking for hardware…", search, self._show)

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
        use = self._button("Use", "use this hardware", lambda: self._use(candidate))
        return row(Pane(candidate_line(candidate)), use, style="item")

    def _use(self, candidate: Candidate) -> None:
        session = self._session
        session.edit(
            session.design.with_group(session.place, candidate.apply_to(session.worker_group))
        )


class SaveProfilePage(SessionView):
    """Saves a worker group as a profile."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._name = text_input("Profile name")
        self._description = text_input("What it is for", wide=True)
        self._path = text_input("File", "this project's", wide=True)
        self._save = self._button("Save profile", "save the profile", self._ask, "primary")
        self._confirmation = Confirmation(session, "design")
        self._outcome = Pane()
        inputs = form(self._name, self._description, self._path, self._save)
        about = introduction(
            "Save as profile", "Values are not masked in the file, so give credentials as Secrets."
        )
        self.children = (Pane(about), inputs, self._confirmation, self._banner, self._outcome)

    def draw(self) -> None:
        self._name.placeholder = self._session.worker_group.name

    def _ask(self) -> None:
        self._outcome.show(None)
        self._confirmation.withdraw()
        self._session.design.refuse_left_out("saved")
        group = self._session.worker_group
        name, typed = self._name.value.strip() or group.name, self._path.value.strip()
        profile = Profile(name, group, description=self._description.value.strip())
        path = as_path(typed) if typed else None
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
        saved = profile.save(path, replace=replace)
        if path is not None:
            self._session.drafts.note_profile_file(saved)
        text = f"Saved {profile.name} to {saved}. It is listed under + From a profile."
        self._outcome.show(notice(text, tone="good", role="status"))
