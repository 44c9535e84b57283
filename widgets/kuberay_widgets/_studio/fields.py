"""Inputs that show a part of the design, and edit it through `replace`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import Error, Head, WorkerGroup
from kuberay_widgets._boxes import discard, mark
from kuberay_widgets._card import form, reveal
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session


@dataclass(eq=False)
class Field:
    widget: Any
    read: Callable[[Any], object]
    """From the spec or group to the widget's value."""
    write: Callable[[Any], Mapping[str, object]]
    """From the widget's value to keywords for `replace`."""
    applies: Callable[[Any], bool] = lambda _subject: True
    shown: object = None
    refusal: str | None = None


def keyword(name: str, widget: Any, **options: Any) -> Field:
    """A field for one keyword. Empty text stands for None."""
    if not isinstance(widget, ipywidgets.Text):
        return Field(widget, lambda it: getattr(it, name), lambda value: {name: value}, **options)
    return Field(
        widget,
        lambda it: "" if getattr(it, name) is None else str(getattr(it, name)),
        lambda text: {name: text.strip() or None},
        **options,
    )


class Fields(Part):
    """A refused entry stays in its field, with the reason, until it or the design's changes."""

    def __init__(
        self,
        session: Session,
        rows: Sequence[Sequence[Field]],
        *,
        subject: Callable[[], object],
        replace: Callable[..., None],
    ) -> None:
        super().__init__(session)
        self._fields = [field for each in rows for field in each]
        self._subject, self._replace = subject, replace
        self._showing = False
        forms = [form(*(field.widget for field in each)) for each in rows]
        self.children = (*forms, self._banner)
        self.add_class("krn-studio-fields")
        for field in self._fields:
            if isinstance(field.widget, ipywidgets.Checkbox):
                field.widget.remove_class("krn-field")
            field.widget.observe(partial(self._entered, field), "value")

    def draw(self) -> None:
        subject = self._subject()
        self._showing = True
        try:
            for field in self._fields:
                self._show(field, subject)
        finally:
            self._showing = False

    def close(self) -> None:
        for field in self._fields:
            self._session.refused.pop(field, None)
        discard(*self.children)
        super().close()

    def _show(self, field: Field, subject: object) -> None:
        value, widget, applies = field.read(subject), field.widget, field.applies(subject)
        reveal(widget, applies)
        if field in self._session.refused and value == field.shown and applies:
            self._refuse(field, field.refusal)  # the group may have a new name
            return
        if isinstance(widget, ipywidgets.Dropdown) and value not in widget.options:
            widget.options = (*widget.options, value)
        widget.value = field.shown = value
        self._refuse(field, None)

    def _entered(self, field: Field, _change: object) -> None:
        with self._session.lock, self._banner.catching("change the design"):
            if self._showing:
                return
            self._refuse(field, None)
            try:
                # Typing back what was there must not write it, as the manifest may lack it.
                if field.widget.value != field.shown:
                    self._replace(**field.write(field.widget.value))
            except Error as error:
                self._refuse(field, f"{field.widget.description}: {error}")
            self.draw()

    def _refuse(self, field: Field, reason: str | None) -> None:
        field.refusal = reason
        if reason is None:
            self._session.refused.pop(field, None)
        else:
            self._session.refused[field] = (
                f"An entry {_whose(self._subject())} was not taken. {reason}"
            )
        mark(field.widget, "refused", reason is not None)
        self._banner.report(f"set field {id(field)}", reason)


def _whose(subject: object) -> str:
    """Design shows one group at a time, so Review must say which to open."""
    if isinstance(subject, WorkerGroup):
        return f"for group {subject.name}"
    return "for the head" if isinstance(subject, Head) else "under Design"
