"""The base class of every widget, and the small parts and layouts that they are built from."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import ipywidgets
from IPython.display import display

from kuberay_nb import Error
from kuberay_nb._views.findings import widget_advice
from kuberay_nb._views.markup import (
    Content,
    Markup,
    join,
    notice,
    scoped,
    standalone,
    stylesheet,
    tag,
)

_VIEW = "application/vnd.jupyter.widget-view+json"
_UNLABELLED = (ipywidgets.Button, ipywidgets.Checkbox, ipywidgets.FileUpload, ipywidgets.Box)
# In JupyterLab's panel, the output of a lost widget has the class `jupyter-widgets` and only
# text. With ipywidgets 7 and in nbconvert's pages, every widget's output has that class.
_NOTE = ".jp-OutputArea-child:has(> * > .krn-lost)"
_NOTE_OF_LOST = f".jp-NotebookPanel {_NOTE}:has(+ * > .jupyter-widgets):not(:has(+ * > * > *))"
_WHEN_LOST = Markup(
    f"{_NOTE}, {_NOTE_OF_LOST} + * {{ display: none; }}"
    f"{_NOTE_OF_LOST}, {_NOTE_OF_LOST} .krn-lost {{ display: flex; }}"
)

W = TypeVar("W", bound=ipywidgets.Widget)


class Component(ipywidgets.VBox):
    """A box whose callbacks and threads show their errors in its `_banner`.

    A part of a widget sets its `children`. A public widget calls `_fill` instead, and defines
    `_static` and `__repr__`. An `action` completes "Could not ...", and names an error's place in
    the banner. `classes` are CSS classes. A part may report to its widget's `banner`.
    """

    def __init__(self, *classes: str, banner: Banner | None = None) -> None:
        super().__init__()
        styled(self, *classes)
        self._lock = threading.RLock()
        self._owned: list[ipywidgets.Widget] = []
        self._banner = banner or self._own(Banner())
        self._muted_threads: set[int] = set()

    def close(self) -> None:
        """Remove the widget, and free everything in it."""
        if self.comm is not None:
            discard(*_parts(self), *self._owned)
        super().close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _fill(self, *children: ipywidgets.Widget) -> None:
        """Lay the widget out as a framed card that brings its own stylesheet.

        A kernel that has gone can send nothing, so the notice of that is there from the start, and
        `kernel.css` reveals it.
        """
        self.add_class("krn-card")
        why = " The kernel was restarted or does not answer, so this is what it showed last. "
        not_live = notice(tag("b", "Not live."), why, self._way_back(), tone="warn", role="status")
        first = ipywidgets.HTML(str(stylesheet() + scoped(not_live)))
        self.children = (styled(first, "krn-not-live"), *children)

    def _way_back(self) -> Content:
        """What to do once the kernel has gone."""
        return "Run this cell again, after those that it needs."

    def _own(self, widget: W) -> W:
        """Close `widget` with this one, even if it is not among the children by then."""
        self._owned.append(widget)
        return widget

    def _button(
        self, label: str, action: str, callback: Callable[[], None], *styles: str
    ) -> ipywidgets.Button:
        """`styles` are `primary`, `danger`, `quiet` or `tab`."""
        classes = "krn-action", *(f"krn-studio-{style}" for style in styles)
        button = styled(ipywidgets.Button(description=label), *classes)
        self._on_click(button, action, callback)
        return button

    def _on_click(self, button: Any, action: str, callback: Callable[[], None]) -> None:
        """`callback` holds up the kernel, so it hands slow work to `_in_background`."""
        button.on_click(self._guarded(action, callback))

    def _watch(self, source: Any, traits: str, action: str, callback: Callable[[], None]) -> None:
        """Call `callback` when one of `traits`, separated by spaces, changes."""
        source.observe(self._guarded(action, callback), traits.split())

    def _on_input(self, fields: Iterable[Any], action: str, callback: Callable[[], None]) -> None:
        """Call `callback` when a field's value changes, except within `_muted`."""
        for field in fields:
            self._watch(field, "value", action, lambda: None if self._is_muted else callback())

    @contextmanager
    def _muted(self) -> Iterator[None]:
        """Set fields from code, without the changes counting as the user's input."""
        self._muted_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._muted_threads.discard(threading.get_ident())

    @property
    def _is_muted(self) -> bool:
        return threading.get_ident() in self._muted_threads

    def _in_background(self, action: str, work: Callable[[], None]) -> None:
        """Run `work` on a thread of its own, unless the widget is closed.

        Work that outlasts the widget is harmless: closed widgets send nothing to the browser.
        """
        if self.comm is not None:
            guarded = self._guarded(action, work)
            threading.Thread(target=guarded, name=f"kuberay-nb: {action}", daemon=True).start()

    def _guarded(self, action: str, work: Callable[[], None]) -> Callable[..., None]:
        def guarded(_event: object = None) -> None:
            with self._banner.catching(action):
                work()

        return guarded

    def _static(self) -> Markup:
        """The HTML to show where there is no kernel, as in an exported notebook."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **_options: object) -> dict[str, object]:
        bundle: dict[str, object] = {
            "text/plain": repr(self),
            "text/html": str(standalone(self._static())),
        }
        if self.comm is not None:
            bundle[_VIEW] = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return bundle

    def _ipython_display_(self, **_options: object) -> None:
        """Put a hidden note above the widget, for when the page is opened without its kernel.

        JupyterLab then shows none of the widget's own output, only "model not found".
        """
        why = tag("span", "This widget has no contact with its kernel. ", self._way_back())
        note = join(tag("style", _WHEN_LOST), tag("p.krn-lost", why, hidden=True))
        display({"text/html": str(note)}, raw=True)
        # IPython then shows the widget itself, as the cell's result or under a `display_id`.
        raise NotImplementedError


class Pane(ipywidgets.HTML):
    """Shows a figure, and sends it to the browser only when it differs from the last."""

    def __init__(self, content: Content = None) -> None:
        super().__init__()
        self.show(content)

    def show(self, content: Content) -> None:
        self.value = str(scoped(content)) if content else ""


class Banner(Pane):
    """Shows what went wrong in callbacks and threads, whose errors Jupyter would hide."""

    def __init__(self) -> None:
        super().__init__()
        self._errors: dict[str, tuple[str, float]] = {}
        self._failures: Counter[str] = Counter()
        self._lock = threading.RLock()

    @contextmanager
    def catching(self, action: str) -> Iterator[None]:
        """Show the block's error, until a later try at the same action succeeds."""
        failures = self._failures[action]
        try:
            yield
        except Error as error:
            self.report(action, str(error))
        except Exception as error:
            self.report(action, f"Could not {action}. {type(error).__name__}: {error}")
        else:
            with self._lock:
                # A click that only starts a thread may end after that thread has failed.
                if self._failures[action] == failures:
                    self.report(action, None)

    def report(self, action: str, error: str | None) -> None:
        """Show an action's error, or with None take it away."""
        with self._lock:
            if error is None:
                self._errors.pop(action, None)
            else:
                self._errors[action] = widget_advice(error), time.monotonic()
                self._failures[action] += 1
            texts = dict.fromkeys(text for text, _ in self._errors.values())
            self.show([notice(text, tone="bad", role="alert") for text in texts])

    def forget(self, *, before: float = math.inf) -> None:
        """Take away the errors that came before a time on the monotonic clock, or all."""
        with self._lock:
            for action, (_, since) in list(self._errors.items()):
                if since < before:
                    self.report(action, None)


class Question(ipywidgets.VBox):
    """Asks before anything costs money or is lost. `button` is a component's `_button`.

    Each question has buttons of its own. A click can wait minutes behind a busy cell, and must
    not answer a later question than the one that the user saw.
    """

    def __init__(self, button: Callable[..., ipywidgets.Button]) -> None:
        super().__init__()
        self._button = button
        self._open: object | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def ask(
        self,
        question: Content,
        answer: str,
        act: Callable[[], None],
        *,
        asked_by: ipywidgets.Widget,
        style: str = "primary",
        inputs: Sequence[ipywidgets.Widget] = (),
        only_if: ipywidgets.Checkbox | None = None,
    ) -> None:
        """Replace any open question.

        `act` runs at most once, and with `only_if` only while that box is ticked. The focus then
        returns to `asked_by`.
        """
        this = self._open = object()

        def confirm() -> None:
            if self._open is this and (only_if is None or only_if.value):
                cancel()
                act()

        def cancel() -> None:
            if self._open is this:
                self.withdraw()
                focus(asked_by)

        yes = self._button(answer, "confirm", confirm, style)
        if only_if is not None:
            ipywidgets.dlink((only_if, "value"), (yes, "disabled"), lambda ticked: not ticked)
        ticks = [] if only_if is None else [only_if]
        buttons = row(self._button("Cancel", "cancel", cancel), yes)
        self._show([Pane(question), *inputs, *ticks, buttons])

    def withdraw(self, why: Content = None) -> None:
        self._open = None
        self._show([Pane(why)] if why else [])

    def _show(self, children: Sequence[ipywidgets.Widget]) -> None:
        refill(self, children)
        set_class(self, "krn-studio-question", self.is_open)


def title(text: str, *aside: Content) -> Markup:
    return tag("div.krn-title", tag("b", text, role="heading", aria_level=2), aside)


def busy(text: str) -> Markup:
    return notice(text, tone="busy", role="status")


def reminder_notice(reminder: str | None) -> Markup | None:
    """The warning, after a delete, that node pools still bill."""
    return notice(widget_advice(reminder), tone="warn", role="status") if reminder else None


def text_input(label: str, placeholder: str = "", *, wide: bool = False) -> ipywidgets.Text:
    """A field that reports on Enter or on leaving, as half a size or a name is often valid too."""
    field = ipywidgets.Text(description=label, placeholder=placeholder, continuous_update=False)
    return styled(field, "krn-wide") if wide else field


def checkbox(label: str, css_class: str = "krn-studio-tick") -> ipywidgets.Checkbox:
    return styled(ipywidgets.Checkbox(description=label, indent=False), css_class)


def uploaded_files(upload: ipywidgets.FileUpload) -> list[tuple[str, bytes]]:
    """Each file's name and content. ipywidgets 7 has a dict by name, and 8 a tuple."""
    files = upload.value
    named = files.items() if isinstance(files, Mapping) else ((f["name"], f) for f in files)
    return [(name, bytes(file["content"])) for name, file in named]


def form(*fields: ipywidgets.Widget) -> ipywidgets.HBox:
    """Labelled inputs and their buttons, in a row that wraps."""
    for field in fields:
        set_class(field, "krn-field", not isinstance(field, _UNLABELLED))
    return styled(ipywidgets.HBox(fields), "krn-form")


def row(*children: ipywidgets.Widget, style: str = "row") -> ipywidgets.HBox:
    """One of the Studio's rows. A `Pane` takes the width that its buttons leave."""
    for child in children:
        set_class(child, "krn-studio-grow", isinstance(child, Pane))
    return styled(ipywidgets.HBox(children), f"krn-studio-{style}")


def controls(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    """One of the dashboard's rows of buttons."""
    return styled(ipywidgets.HBox(children), "krn-controls")


def list_box() -> ipywidgets.VBox:
    """An empty list for the Studio's rows."""
    return styled(ipywidgets.VBox(), "krn-studio-list")


def styled(widget: W, *classes: str) -> W:
    for name in classes:
        widget.add_class(name)
    return widget


def set_class(widget: ipywidgets.DOMWidget, name: str, wanted: bool) -> None:
    (widget.add_class if wanted else widget.remove_class)(name)


def reveal(widget: ipywidgets.DOMWidget, wanted: bool) -> None:
    widget.layout.display = None if wanted else "none"


def focus(widget: ipywidgets.Widget) -> None:
    """Move the focus here when the focused control goes away. ipywidgets 7 cannot."""
    if hasattr(widget, "focus") and widget.comm is not None:
        widget.focus()


def refill(box: ipywidgets.Box, children: Iterable[ipywidgets.Widget]) -> None:
    """Give a box these children, and close those that it loses."""
    before, box.children = box.children, tuple(children)
    discard(*(child for child in before if child not in box.children))


def discard(*widgets: ipywidgets.Widget) -> None:
    """Close widgets with their children, layouts and styles, which ipywidgets would keep alive."""
    for widget in widgets:
        if not isinstance(widget, Component):
            discard(*_parts(widget))
        widget.close()


def _parts(widget: ipywidgets.Widget) -> list[ipywidgets.Widget]:
    styling = [getattr(widget, name, None) for name in ("layout", "style")]
    parts = [*getattr(widget, "children", ()), *styling]
    return [part for part in parts if isinstance(part, ipywidgets.Widget)]
