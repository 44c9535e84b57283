"""What every widget shares: the frame, the error banner and the static fallback."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._views.markup import Content, Markup, notice, scoped, standalone, stylesheet, tag

_VIEW = "application/vnd.jupyter.widget-view+json"


class Pane(ipywidgets.HTML):
    """Shows a figure. The browser hears of it only when it differs from the last."""

    def show(self, content: Content) -> None:
        self.value = str(scoped(content)) if content else ""


class Banner(Pane):
    """Shows what went wrong in callbacks and threads, whose errors Jupyter would hide."""

    def __init__(self) -> None:
        super().__init__()
        self._errors: dict[str, str] = {}
        self._failures: Counter[str] = Counter()
        self._lock = threading.RLock()

    @contextmanager
    def catching(self, action: str) -> Iterator[None]:
        """An error stays on show until a later try at the same action succeeds."""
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
        with self._lock:
            if error is None:
                self._errors.pop(action, None)
            else:
                self._errors[action] = error
                self._failures[action] += 1
            self.show([notice(text, tone="bad", role="alert") for text in self._errors.values()])


class Card(ipywidgets.VBox):
    """Subclasses lay themselves out with `_fill`, and define `_static` and `__repr__`."""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("krn-card")
        self._banner = Banner()

    def close(self) -> None:
        """Remove the widget, and free everything in it."""
        if self.comm is not None:
            close_parts(self)
        super().close()

    def _fill(self, *children: ipywidgets.Widget) -> None:
        self.children = (ipywidgets.HTML(str(stylesheet())), *children)

    def _watch(self, widget: Any, name: str, action: str, callback: Callable[[], None]) -> None:
        widget.observe(self._guarded(action, callback), name)

    def _on_click(self, button: Any, action: str, callback: Callable[[], None]) -> None:
        """`callback` holds up the kernel, so it hands slow work to `_in_background`."""
        button.on_click(self._guarded(action, callback))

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
        """What stands in for the widget where there is no kernel, as in an exported notebook."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **_options: object) -> dict[str, object]:
        bundle: dict[str, object] = {
            "text/plain": repr(self),
            "text/html": str(standalone(self._static())),
        }
        if self.comm is not None:
            bundle[_VIEW] = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return bundle

    # ipywidgets 7 displays itself through this hook, which would bypass the bundle above.
    _ipython_display_ = None


def title(text: str) -> Markup:
    return tag("div.krn-title", tag("b", text, role="heading", aria_level=2))


def form(*fields: ipywidgets.Widget) -> ipywidgets.Box:
    """Labelled inputs in a row that wraps."""
    for field in fields:
        field.add_class("krn-field")
    row = ipywidgets.HBox(fields)
    row.add_class("krn-form")
    return row


def reveal(widget: ipywidgets.DOMWidget, wanted: bool) -> None:
    widget.layout.display = None if wanted else "none"


def close_parts(widget: ipywidgets.Widget) -> None:
    """ipywidgets keeps a widget's children, layout and style alive after it is closed."""
    styling = [getattr(widget, name, None) for name in ("layout", "style")]
    for part in [*getattr(widget, "children", ()), *styling]:
        if isinstance(part, ipywidgets.Widget):
            close_parts(part)
            part.close()
