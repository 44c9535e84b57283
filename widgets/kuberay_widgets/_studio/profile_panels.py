"""Adding a group from a profile, and saving a group as one."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import ipywidgets

from kuberay_nb import Conflict, InvalidSpec, Profile, WorkerGroup, profiles
from kuberay_nb._views.markup import caption, introduction, notice
from kuberay_nb._views.studio import profile_line
from kuberay_widgets._boxes import focus, pane, refill, row
from kuberay_widgets._card import Pane, form
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.group_place import GroupPlace
from kuberay_widgets._studio.part import Part, text_input
from kuberay_widgets._studio.session import Session


class ProfileList(Part):
    """Empty until it is opened, when it reads the files anew."""

    def __init__(self, session: Session, add: Callable[[WorkerGroup], None]) -> None:
        super().__init__(session)
        self._add = add
        self._list = ipywidgets.VBox()
        self._list.add_class("krn-studio-list")
        self._list.add_class("krn-studio-profiles")
        self.children = (self._list, self._progress, self._banner)
        self.button = self._button("+ From a profile", "list the profiles", self._toggle)

    def _toggle(self) -> None:
        self._forgive("add the profile")
        refill(self._list, [] if self._list.children else map(self._row, profiles().values()))

    def _row(self, profile: Profile) -> ipywidgets.HBox:
        words = pane(profile_line(profile))
        words.add_class("krn-studio-grow")
        add = self._button("Add group", "add the profile", lambda: self._take(profile), "quiet")
        add.tooltip = f"Add {profile.name}"
        return row(words, add, look="item")

    def _take(self, profile: Profile) -> None:
        session, k8s = self._session, self._session.k8s

        if profile.request is not None and not session.sources:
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
        self._progress.show(notice(f"Adding {profile.name}…", tone="busy", role="status"))
        self._in_background("add the profile", work)


class SaveProfilePage(Part):
    def __init__(self, session: Session, place: GroupPlace) -> None:
        super().__init__(session)
        self._place = place
        self._name = text_input("Profile name")
        self._description = text_input("What it is for", wide=True)
        self._path = text_input("File", "this project's", wide=True)
        self._save = self._button("Save profile", "save the profile", self._ask, "primary")
        self._confirmation = Confirmation(session, "spec")
        self._outcome = Pane()
        inputs = form(self._name, self._description, self._path)
        inputs.children += (self._save,)
        note = pane(caption("Values are not masked in the file, so give credentials as Secrets."))
        self.children = (inputs, note, self._confirmation, self._banner, self._outcome)

    def draw(self) -> None:
        self._name.placeholder = self._group.name

    @property
    def _group(self) -> WorkerGroup:
        group = self._place.group
        assert isinstance(group, WorkerGroup)
        return group

    def _ask(self) -> None:
        self._outcome.show(None)
        self._confirmation.withdraw()
        name, typed = self._name.value.strip() or self._group.name, self._path.value.strip()
        profile = Profile(name, self._group, description=self._description.value.strip())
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
        words = f"Saved {profile.name} to {profile.save(path, replace=replace)}."
        self._outcome.show(notice(words, tone="good", role="status"))
