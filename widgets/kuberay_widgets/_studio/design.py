"""The Design step: a rail of the design's groups, and a page of the chosen one."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import ipywidgets

from kuberay_nb import InvalidSpec, Profile, WorkerGroup, profiles
from kuberay_nb._hardware import registry
from kuberay_nb._studio.design import HEAD, Design
from kuberay_nb._views.markup import Content, introduction, notice
from kuberay_nb._views.studio import group_line, group_name, kind_line, profile_line, warning_lines
from kuberay_widgets._base import Pane, focus, list_box, refill, row, set_class, styled
from kuberay_widgets._studio.fields import HARDWARE, cluster_fields, hardware_of, kind_fields
from kuberay_widgets._studio.group_pages import (
    EnvironmentPage,
    HardwarePage,
    PodsPage,
    SaveProfilePage,
    SlicePage,
)
from kuberay_widgets._studio.parts import Pages, SessionView
from kuberay_widgets._studio.planner_pages import ModelPage, SpillPage
from kuberay_widgets._studio.session import Session

_GENERAL, _PROFILES = "General", "Profiles"


class DesignStep(SessionView):
    """The rail lists the design's own settings and its groups, and the pages of one of them."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-split")
        self._pages = Pages(
            session,
            {
                "Slice": SlicePage,
                "Model fit": ModelPage,
                "Pods": PodsPage,
                "Spill volume": SpillPage,
                "Environment": EnvironmentPage,
                "Find hardware": HardwarePage,
                "Save as profile": SaveProfilePage,
                _GENERAL: _GeneralPage,
                _PROFILES: lambda session: _ProfilesPage(session, self),
            },
        )
        self._general = self._own(_Entry(session, partial(self._show, _GENERAL)))
        self._entries: list[_Entry] = []
        self._copy = self._button("Copy", "copy this group", self._duplicate, "quiet")
        remove = self._button("Remove", "remove this group", self._remove, "quiet")
        self._tools = self._own(row(self._copy, remove, style="tools"))
        adders = [
            self._button(
                f"+ {kind} group", f"add a {kind} group", partial(self._new, kind), "quiet"
            )
            for kind in HARDWARE
        ]
        listed = partial(self._show, _PROFILES)
        adders.append(self._button("+ From a profile", "list the profiles", listed, "quiet"))
        self._adders = row(*adders, style="adders")
        self._rail = styled(ipywidgets.VBox(), "krn-studio-rail")
        self._warnings = styled(Pane(), "krn-studio-warnings")
        main = ipywidgets.VBox([self._banner, self._pages, self._warnings])
        self.children = (self._rail, styled(main, "krn-studio-main"))
        session.observe(lambda _change: self._banner.forget(), "design")

    def draw(self) -> None:
        session, design = self._session, self._session.design
        on_group = self._pages.current not in (_GENERAL, _PROFILES)
        while len(self._entries) < len(design.groups):
            choose = partial(self._choose, len(self._entries))
            self._entries.append(self._own(_Entry(session, choose)))
        self._general.show(_GENERAL, kind_line(design.spec), self._pages.current == _GENERAL)
        rail: list[ipywidgets.Widget] = [self._general]
        for place, (group, entry) in enumerate(zip(design.groups, self._entries, strict=False)):
            is_chosen = on_group and place == session.place
            entry.show(group_name(group), group_line(group), is_chosen)
            rail.append(entry)
            if is_chosen:
                rail += [self._pages.menu] if place == HEAD else [self._pages.menu, self._tools]
        self._rail.children = (*rail, self._adders)
        plugins = [notice(fault, tone="warn") for fault in registry.broken()]
        report = session.review and session.review.report
        misfit = [notice(report.reason, tone="bad")] if report and report.fits is False else []
        self._warnings.show([*misfit, *warning_lines(session.concerns), *plugins])
        self._pages.offer(self._page_names() if on_group else [self._pages.current])

    def add(self, design: Design) -> None:
        """Take a design that has one more group, and show that group."""
        self._session.edit(design)
        self._pages.current = ""
        self._choose(len(design.groups) - 1)

    def _page_names(self) -> list[str]:
        names = ["Pods", "Spill volume", "Environment"]
        if self._session.place == HEAD:
            return names
        first = ["Slice", "Model fit"] if hardware_of(self._session.group) == "TPU" else []
        return [*first, *names, "Find hardware", "Save as profile"]

    def _show(self, page: str) -> None:
        self._pages.select(page)
        self.draw()

    def _choose(self, place: int) -> None:
        # A click can arrive late, when its group has gone.
        self._session.place = min(place, len(self._session.design.groups) - 1)
        if self._pages.current in (_GENERAL, _PROFILES):
            self._pages.current = ""
        self.draw()

    def _new(self, kind: str) -> None:
        self.add(self._session.design.adding(WorkerGroup(kind.lower(), accelerator=HARDWARE[kind])))

    def _duplicate(self) -> None:
        self.add(self._session.design.adding(self._session.worker_group, is_copy=True))

    def _remove(self) -> None:
        self._session.edit(self._session.design.without(self._session.place))
        focus(self._entries[self._session.place].button)


class _Entry(SessionView):
    """A name in the rail with a line about it, all of which can be clicked."""

    def __init__(self, session: Session, choose: partial[None]) -> None:
        super().__init__(session, "krn-studio-name")
        self.button, self._line = self._button("", "show this part", choose, "link"), Pane()
        self.children = (self.button, self._line, self._banner)

    def show(self, name: str, line: Content, is_chosen: bool) -> None:
        self.button.description = name
        self._line.show(line)
        set_class(self, "krn-studio-current", is_chosen)


class _GeneralPage(SessionView):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._forms = kind_fields(session), cluster_fields(session)
        about = introduction("General", "What is launched, and the software on all its Pods.")
        self.children = (Pane(about), *self._forms)

    def draw(self) -> None:
        for fields in self._forms:
            fields.draw()


class _ProfilesPage(SessionView):
    """The profiles that a group can be added from. The files are read at each visit."""

    def __init__(self, session: Session, step: DesignStep) -> None:
        super().__init__(session)
        self._step, self._list = step, list_box()
        about = introduction("Profiles", "Groups that you or your team have saved.")
        self.children = (Pane(about), self._progress, self._banner, self._list)

    def enter(self) -> None:
        found: dict[tuple[str, Path], Profile] = {}
        for path in (*self._session.drafts.profile_files(), None):
            with self._banner.catching(f"read the profiles of {path or 'this project'}"):
                for profile in profiles(path=path).values():
                    found.setdefault((profile.name, Path(profile.source).resolve()), profile)
        refill(self._list, map(self._row, found.values()))

    def _row(self, profile: Profile) -> ipywidgets.HBox:
        add = self._button("Add group", "add the profile", lambda: self._take(profile), "quiet")
        add.tooltip = f"Add {profile.name}"
        return row(Pane(profile_line(profile)), add, style="item")

    def _take(self, profile: Profile) -> None:
        session, k8s = self._session, self._session.k8s
        if profile.request is not None and not session.nodes:
            raise InvalidSpec(
                f"{profile.name} is a request, so it needs nodes to choose from. "
                "Press Connect first."
            )

        def work() -> None:
            group = profile.group(k8s=k8s, inventory=session.inventory)
            with session.lock:
                if self.comm is not None and k8s is session.k8s:
                    self._step.add(session.design.adding(group))

        self._work("add its group", f"Adding {profile.name}…", work)
