"""A log that follows its end, stays where it is scrolled to, and can be searched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._core.wording import counted
from kuberay_nb._views.findings import refusal_notice
from kuberay_nb._views.logs import continued, log_block, log_lines
from kuberay_nb._views.markup import Content, caption, tag
from kuberay_widgets._base import Component, Pane, reveal, styled
from kuberay_widgets._dashboard.updates import Poll

_TAIL_LINES, _SEARCHED_LINES = 500, 20_000
_BLOCK_LINES, _BLOCKS = 250, 16
READING = caption("Reading… If a cell is running, this may have to wait for it.")


@dataclass(frozen=True)
class Log:
    """Where to read a log. Two with the same `call` are the same log."""

    call: str
    """The Python that gives all of it."""
    read: Callable[[int], str] = field(compare=False)
    """Gives that many of its last lines."""
    is_final: bool = field(default=False, compare=False)


class LogView(Component):
    """Shows a log, and reads its tail again on `tick`. Unlike a stream, that outlasts a restart.

    No script keeps the scroll position. The lines are in a ring of panes, which CSS puts in order,
    so that no pane on show is ever moved or removed, and the browser anchors its scrolling to one.
    `search` goes in a row elsewhere.
    """

    def __init__(self) -> None:
        super().__init__()
        self.search = ipywidgets.Text(description="Search", placeholder="Search the log")
        self._poll = Poll(self._in_background, "read the log", self._arrived)
        self._log: Log | None = None
        self._lines: list[str] = []
        self._dropped_blocks = 0
        self._is_complete = False
        self._ring, self._status = ipywidgets.VBox(), Pane(READING)
        self._scroller = styled(ipywidgets.VBox([self._ring]), "krn-log")
        self.children = (self._scroller, self._status, self._banner)
        self._on_input([self.search], "search the log", self._start_again)
        self._draw()

    def follow(self, log: Log | None, otherwise: Content = READING) -> None:
        with self._poll.lock:
            before, self._log = self._log, log
            if log != before:
                self._start_again()
            if log is None:
                self._status.show(otherwise)

    def tick(self) -> None:
        with self._poll.lock:
            log, search = self._log, self.search.value
            if log is not None and not self._is_complete:
                tail = _SEARCHED_LINES if search else _TAIL_LINES
                self._poll.run_if_due(lambda: (log, log_lines(log.read(tail), search)))

    def _start_again(self) -> None:
        with self._poll.lock:
            self._poll.reset()
            self._lines, self._is_complete = [], False
            self._status.show(READING)
            self._draw()

    def _arrived(self, reply: tuple[Log, list[str]] | Error) -> None:
        if isinstance(reply, Error):
            self._status.show(refusal_notice(reply))
            return
        log, tail = reply
        self._is_complete = log.is_final
        self._lines = continued(self._lines, tail[-(_BLOCKS - 1) * _BLOCK_LINES :])
        while len(self._lines) > _BLOCKS * _BLOCK_LINES:
            del self._lines[:_BLOCK_LINES]
            self._dropped_blocks += 1
        self._draw()
        rest: Content = " ", tag("span.krn-mono", log.call), " has all."
        if self.search.value:
            size = f"Found in {counted(len(tail), 'line')}, of up to the last {_SEARCHED_LINES:,}."
        elif len(tail) >= _TAIL_LINES:
            size = f"The last {len(self._lines):,} lines. Search looks further back."
        else:
            size, rest = f"{counted(len(tail), 'line')}." if tail else "The log is empty.", None
        self._status.show(caption(size, rest))

    def _draw(self) -> None:
        starts = range(0, len(self._lines), _BLOCK_LINES)
        blocks = {
            number % _BLOCKS: (number, self._lines[start : start + _BLOCK_LINES])
            for number, start in enumerate(starts, self._dropped_blocks)
        }
        while len(self._ring.children) <= max(blocks, default=-1) and self.comm is not None:
            self._ring.children += (Pane(),)
        for place, pane in enumerate(self._ring.children):
            number, lines = blocks.get(place, (0, []))
            pane.layout.order = str(number)
            pane.show(log_block(lines, self.search.value) if lines else None)
        reveal(self._scroller, bool(self._lines))
