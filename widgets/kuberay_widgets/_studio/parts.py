"""What the Studio's steps are built from: views of the session, pages, questions and fields."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Literal, TypeVar

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._studio.design import Design
from kuberay_nb._views.markup import Content, notice
from kuberay_nb._views.studio import refusal_of, with_buttons
from kuberay_widgets._base import (
    Banner,
    Component,
    Pane,
    Question,
    busy,
    discard,
    focus,
    form,
    reveal,
    set_class,
    styled,
)
from kuberay_widgets._studio.session import Refusal, Session

T = TypeVar("T")


class _StudioBanner(Banner):
    """Words its errors with the Studio's controls."""

    def report(self, action: str, error: str | None) -> None:
        super().report(action, error and with_buttons(error))


class SessionView(Component):
    """A region of the Studio: a component that shows a session, and edits it under its lock.

    A step's `actions` are its main buttons, which stand in the footer.
    """

    actions: Sequence[ipywidgets.Widget] = ()

    def __init__(self, session: Session, *classes: str) -> None:
        super().__init__(*classes, banner=_StudioBanner())
        self._own(self._banner)
        self._session, self._progress = session, self._own(Pane())
        self._working = threading.Lock()
        self._latest_read: object = None

    def draw(self) -> None:
        """Catch up with the session. Called only while this is on show."""

    def enter(self) -> None:
        """Called when the user comes to this step."""

    def _button(self, label: str, action: str, callback: Callable[[], None], *styles: str) -> Any:
        def locked() -> None:
            with self._session.lock:
                callback()

        button = super()._button(label, action, locked, *styles)
        button.tooltip = action[0].upper() + action[1:]
        return button

    def _work(self, action: str, progress: str, work: Callable[[], None]) -> None:
        """Run `work` on a thread with `progress` on show, unless other such work is under way."""
        if not self._working.acquire(blocking=False):
            return
        self._banner.report(action, None)
        self._show_progress(progress)

        def run() -> None:
            try:
                work()
            finally:
                self._progress.show(None)
                self._working.release()

        self._in_background(action, run)

    def _read_then(
        self, action: str, progress: str | None, read: Callable[[], T], show: Callable[[T], None]
    ) -> None:
        """Run `read` on a thread, and `show` its answer unless a later read has been started."""
        this = self._latest_read = object()
        self._banner.report(action, None)
        self._progress.show(progress and busy(progress))

        def run() -> None:
            try:
                found = read()
            except Error:
                if self._latest_read is this:
                    raise
                return
            finally:
                if self._latest_read is this:
                    self._progress.show(None)
            with self._session.lock:
                if self._latest_read is this and self.comm is not None:
                    show(found)

        self._in_background(action, run)

    def _show_progress(self, progress: str) -> None:
        self._progress.show(busy(progress))


class Pages(SessionView):
    """One page of several. `menu` has their buttons, for the step to put in its rail.

    A page is built when it is first shown, and again on another connection, whose nodes differ.
    """

    def __init__(
        self, session: Session, pages: Mapping[str, Callable[[Session], SessionView]]
    ) -> None:
        super().__init__(session, "krn-studio-page")
        self._builders, self._built_for = pages, session.k8s
        self._pages: dict[str, SessionView] = {}
        self._buttons = {
            name: self._own(self._button(name, f"show {name}", partial(self.select, name), "link"))
            for name in pages
        }
        self.menu = self._own(styled(ipywidgets.VBox(), "krn-studio-menu"))
        self.current = ""

    def offer(self, names: Sequence[str]) -> None:
        """List these pages, and stay on the current one if it is among them."""
        self.menu.children = [self._buttons[name] for name in names]
        self.select(self.current if self.current in names else names[0])

    def select(self, name: str) -> None:
        if self._built_for is not self._session.k8s:
            discard(*self._pages.values())
            self._pages, self._built_for = {}, self._session.k8s
        if name not in self._pages:
            self._pages[name] = self._own(self._builders[name](self._session))
        page, is_new, self.current = self._pages[name], name != self.current, name
        for label, button in self._buttons.items():
            set_class(button, "krn-studio-current", label == name)
        self.children = (self._banner, page)
        if is_new:
            self._banner.forget()
            page.enter()
        page.draw()


class Confirmation(SessionView):
    """A `Question` that lapses when one of the session's `bound_to` traits changes."""

    def __init__(self, session: Session, *bound_to: str) -> None:
        super().__init__(session)
        self._question = Question(self._button)
        self.children = (self._question, self._banner)
        session.observe(self._lapse, list(bound_to))

    def ask(self, question: Content, answer: str, act: Callable[[], None], **options: Any) -> None:
        self._banner.report("confirm", None)
        self._question.ask(question, answer, act, **options)
        # The button that asked may come after the question, where Tab would lead away from it.
        focus(self._question.children[-1].children[0])

    def withdraw(self) -> None:
        self._question.withdraw()

    def _lapse(self, change: dict[str, Any]) -> None:
        what = {"k8s": "connection", "target": "form"}.get(change["name"], change["name"])
        text = f"The {what} changed, so the question was withdrawn and nothing was done."
        why = notice(text, tone="warn", role="status")
        self._question.withdraw(why if self._question.is_open else None)


@dataclass(eq=False)
class Field:
    """An input, with the way from a part of the design to its value and back."""

    widget: Any
    read: Callable[[Any], object]
    """From the part to the widget's value."""
    write: Callable[[Any, Any], Mapping[str, object]]
    """From the part and the widget's value to keywords for `replace`."""
    applies: Callable[[Any], bool] = lambda _part: True
    options: Callable[[Any], Sequence[object]] | None = None


def keyword(name: str, widget: Any, **options: Any) -> Field:
    """A field for one keyword, which is read from a path such as `spec.name`. Empty is None."""
    read, key = attrgetter(name), name.rpartition(".")[2]
    empty = "" if key == "name" else None  # nothing can be without a name
    if not isinstance(widget, ipywidgets.Text):
        return Field(widget, read, lambda _part, value: {key: value}, **options)
    return Field(
        widget,
        lambda part: "" if read(part) is None else str(read(part)),
        lambda _part, text: {key: text.strip() or empty},
        **options,
    )


class Fields(SessionView):
    """Rows of inputs that show and edit the design, its cluster, or the group on show.

    A refused entry stays in its field, with the reason, until it or the design's value changes.
    """

    def __init__(
        self, session: Session, of: Literal["design", "cluster", "group"], *rows: Sequence[Field]
    ) -> None:
        super().__init__(session, "krn-studio-fields")
        self._of, self._fields = of, [field for fields in rows for field in fields]
        forms = [form(*(field.widget for field in fields)) for fields in rows]
        self.children = (*forms, self._banner)
        for field in self._fields:
            self._on_input([field.widget], "change the design", partial(self._entered, field))

    @property
    def _place(self) -> int | None:
        return self._session.place if self._of == "group" else None

    def draw(self) -> None:
        part = self._part(self._session.design, self._place)
        for field in self._fields:
            refusal = self._session.refused.get((field.widget.description, self._place))
            reveal(field.widget, field.applies(part))
            if field.applies(part):
                self._show(field, part, refusal.typed if refusal else field.read(part))
            set_class(field.widget, "krn-studio-refused", refusal is not None)
            self._banner.report(field.widget.description, refusal.reason if refusal else None)

    def _show(self, field: Field, part: object, value: object) -> None:
        with self._muted():
            if field.options:
                options = tuple(dict.fromkeys([*field.options(part), value]))
                if options != field.widget.options:
                    field.widget.options = options
            field.widget.value = value

    def _part(self, design: Design, place: int | None) -> Any:
        if place is not None:
            return design.groups[place]
        return design.cluster if self._of == "cluster" else design

    def _entered(self, field: Field) -> None:
        session, label, typed = self._session, field.widget.description, field.widget.value
        with session.lock:
            design, place = session.design, self._place
            part = self._part(design, place)
            refusal = None
            try:
                # Typing back what was there must not write it, as the manifest may lack it.
                if field.applies(part) and typed != field.read(part):
                    design = self._changed(design, field.write(part, typed))
            except Error as error:
                refusal = self._refusal(field, place, refusal_of(label, str(error)))
            session.refuse(label, place, refusal)
            session.edit(design)
            self.draw()

    def _changed(self, design: Design, changes: Mapping[str, Any]) -> Design:
        if (place := self._place) is not None:
            return design.changed(place, **changes)
        if self._of == "cluster":
            return design.with_cluster(design.cluster.replace(**changes))
        return design.edited(**changes)

    def _refusal(self, field: Field, place: int | None, reason: str) -> Refusal:
        part = self._part(self._session.design, place)
        before = field.read(part)

        def stands(design: Design) -> bool:
            part = self._part(design, place)
            return field.applies(part) and field.read(part) == before

        return Refusal(reason, stands, field.widget.value)
