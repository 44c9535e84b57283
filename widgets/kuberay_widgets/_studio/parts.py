"""What the Studio's steps are built from: views of the session, tabs, questions and fields."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import Error, Head, WorkerGroup
from kuberay_nb._views.markup import Content, notice
from kuberay_widgets._base import Component, Pane, Question, busy, form, reveal, row, set_class
from kuberay_widgets._studio.session import Session


class SessionView(Component):
    """A region of the Studio: a component that shows a session, and edits it under its lock."""

    _button_class = "krn-studio-button"

    def __init__(self, session: Session, *classes: str) -> None:
        super().__init__(*classes)
        self._session, self._progress = session, self._own(Pane())
        self._working = threading.Lock()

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

    def _show_progress(self, progress: str) -> None:
        self._progress.show(busy(progress))


class Tabs(SessionView):
    """Pages under a row of names. Each is built when it is first shown, and then kept."""

    def __init__(self, session: Session, pages: Mapping[str, Callable[[], SessionView]]) -> None:
        super().__init__(session)
        self._builders = pages
        self._pages: dict[str, SessionView] = {}
        self._buttons = {name: self._own(self._tab(name)) for name in pages}
        self._names = row(style="tabs")
        self._current = ""

    def offer(self, names: Sequence[str]) -> None:
        """Show these tabs, and keep the current page if it is among them."""
        self._names.children = [self._buttons[name] for name in names]
        self.select(self._current if self._current in names else names[0])

    def select(self, name: str) -> None:
        if name not in self._pages:
            self._pages[name] = self._own(self._builders[name]())
        self._current = name
        for page, button in self._buttons.items():
            set_class(button, "krn-studio-current", page == name)
        self._pages[name].draw()
        self.children = (self._names, self._banner, self._pages[name])

    def built(self, name: str) -> SessionView | None:
        return self._pages.get(name)

    def _tab(self, name: str) -> Any:
        return self._button(name, f"show {name}", lambda: self.select(name), "tab")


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

    def withdraw(self) -> None:
        self._question.withdraw()

    def _lapse(self, change: dict[str, object]) -> None:
        what = "connection" if change["name"] == "k8s" else change["name"]
        text = f"The {what} changed, so the question was withdrawn and nothing was done."
        why = notice(text, tone="warn", role="status")
        self._question.withdraw(why if self._question.is_open else None)


@dataclass(eq=False)
class SpecField:
    """An input, with the way from a spec or a group to its value and back."""

    widget: Any
    read: Callable[[Any], object]
    """From the spec or group to the widget's value."""
    write: Callable[[Any], Mapping[str, object]]
    """From the widget's value to keywords for `replace`."""
    applies: Callable[[Any], bool] = lambda _subject: True
    shown: object = None
    refusal: str | None = None


def keyword(name: str, widget: Any, **options: Any) -> SpecField:
    """A field for one keyword. Empty text stands for None."""
    if not isinstance(widget, ipywidgets.Text):
        return SpecField(
            widget, lambda it: getattr(it, name), lambda value: {name: value}, **options
        )
    return SpecField(
        widget,
        lambda it: "" if getattr(it, name) is None else str(getattr(it, name)),
        lambda text: {name: text.strip() or None},
        **options,
    )


class SpecFields(SessionView):
    """Rows of inputs that show a part of the design, and edit it through `replace`.

    A refused entry stays in its field, with the reason, until it or the design's value changes.
    """

    def __init__(
        self,
        session: Session,
        rows: Sequence[Sequence[SpecField]],
        *,
        subject: Callable[[], object],
        replace: Callable[..., None],
    ) -> None:
        super().__init__(session, "krn-studio-fields")
        self._fields = [field for fields in rows for field in fields]
        self._subject, self._replace = subject, replace
        forms = [form(*(field.widget for field in fields)) for fields in rows]
        self.children = (*forms, self._banner)
        for field in self._fields:
            field.widget.observe(partial(self._entered, field), "value")

    def draw(self) -> None:
        subject = self._subject()
        with self._muted():
            for field in self._fields:
                self._show(field, subject)

    def close(self) -> None:
        for field in self._fields:
            self._session.refused.pop(field, None)
        super().close()

    def _show(self, field: SpecField, subject: object) -> None:
        value, widget, applies = field.read(subject), field.widget, field.applies(subject)
        reveal(widget, applies)
        if field in self._session.refused and value == field.shown and applies:
            self._refuse(field, field.refusal)  # the group may have a new name
            return
        if isinstance(widget, ipywidgets.Dropdown) and value not in widget.options:
            widget.options = (*widget.options, value)
        widget.value = field.shown = value
        self._refuse(field, None)

    def _entered(self, field: SpecField, _change: object) -> None:
        with self._session.lock, self._banner.catching("change the design"):
            if self._is_muted:
                return
            self._refuse(field, None)
            try:
                # Typing back what was there must not write it, as the manifest may lack it.
                if field.widget.value != field.shown:
                    self._replace(**field.write(field.widget.value))
            except Error as error:
                self._refuse(field, f"{field.widget.description}: {error}")
            self.draw()

    def _refuse(self, field: SpecField, reason: str | None) -> None:
        field.refusal = reason
        if reason is None:
            self._session.refused.pop(field, None)
        else:
            self._session.refused[field] = (
                f"An entry {_whose(self._subject())} was not taken. {reason}"
            )
        set_class(field.widget, "krn-studio-refused", reason is not None)
        self._banner.report(f"set field {id(field)}", reason)


def _whose(subject: object) -> str:
    """Where an entry is, for Review to say, since Design shows one group at a time."""
    if isinstance(subject, WorkerGroup):
        return f"for group {subject.name}"
    return "for the head" if isinstance(subject, Head) else "under Design"
