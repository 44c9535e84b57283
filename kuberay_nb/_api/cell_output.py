"""Showing what hosts print and display while a cell runs, with what they say alike shown once."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import sys
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, TextIO

from kuberay_nb._core.redaction import MaskedStream, Masker
from kuberay_nb._core.wording import hosts_named
from kuberay_nb._views import markup

# How long each kind of output waits for the other hosts to say the same.
_PATIENCE = {"stdout": 0.3, "stderr": 0.3, "display": 2.0}
_LATE_SECONDS = 5.0
_REMEMBERED = 30_000  # lines; those of a host that is further ahead show twice
_LONGEST_CELL = 80
_LINE = re.compile(r"[^\r\n]*(?:\r?\n|\r)|[^\r\n]+")


@dataclass(eq=False)
class _Item:
    """A line or a display, with the hosts that have given it."""

    kind: str
    text: str
    due: float
    hosts: set[int] = field(default_factory=set)
    is_shown: bool = False


@dataclass
class _Repeats:
    """Each time that one text was given. A host's third copy goes with the others' third."""

    items: dict[int, _Item] = field(default_factory=dict)
    counts: Counter[int] = field(default_factory=Counter)


class CellOutput:
    """Takes hosts' output as it comes, and shows it, keeping each host's order.

    What all hosts say has no label. Nothing here has a thread: call `tick` while waiting.
    """

    def __init__(
        self, hosts: Collection[int], masker: Masker, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._hosts, self._masker, self._clock = hosts, masker, clock
        self._streams: dict[tuple[int, str], MaskedStream] = defaultdict(self._masker.stream)
        self._queues: dict[int, deque[_Item]] = {host: deque() for host in hosts}
        self._seen: OrderedDict[tuple[str, str], _Repeats] = OrderedDict()
        self._late: Counter[int] = Counter()
        self._late_due = 0.0
        self._bar_width = 0

    def __enter__(self) -> CellOutput:
        return self

    def __exit__(self, *_: object) -> None:
        for host in self._hosts:
            self.done(host)
        self._release(float("inf"))

    def text(self, host: int, stream: str, text: str, *, final: bool = False) -> None:
        """Take a piece of "stdout" or "stderr". A line waits for its end, to be masked whole."""
        for line in _LINE.findall(self._streams[host, stream].feed(text, final=final)):
            if line != "\r":
                self._add(host, stream, line if line[-1] == "\r" else line.rstrip("\r\n") + "\n")

    def display(self, host: int, description: Mapping[str, Any]) -> None:
        """Take what `remote/display.py` made of a value."""
        self.done(host)
        self._add(host, "display", json.dumps(description))

    def done(self, host: int) -> None:
        """End the lines that a host left open."""
        for stream in ("stdout", "stderr"):
            self.text(host, stream, "", final=True)

    def tick(self) -> None:
        """Show what all hosts have said, and what has waited long enough."""
        self._release(self._clock())

    def _add(self, host: int, kind: str, text: str) -> None:
        repeats = self._seen[kind, text] = self._seen.pop((kind, text), _Repeats())
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        repeats.counts[host] += 1
        number, now = repeats.counts[host], self._clock()
        item = repeats.items.setdefault(number, _Item(kind, text, now + _PATIENCE[kind]))
        if item.is_shown and now > item.due + _LATE_SECONDS:  # too long ago to point at
            item = repeats.items[number] = _Item(kind, text, now + _PATIENCE[kind])
        repeats.items.pop(number - _REMEMBERED, None)
        item.hosts.add(host)
        if not item.is_shown:
            self._queues[host].append(item)
        elif text[-1] != "\r":
            self._late_due = self._late_due if self._late else now + _LATE_SECONDS
            self._late[host] += 1

    def _release(self, now: float) -> None:
        ready: list[_Item] = []
        while items := self._take(now):
            ready += items
        for kind, run in groupby(ready, lambda item: item.kind):
            if kind == "display":
                for item in run:
                    _display(json.loads(item.text), self._label(item.hosts), self._masker)
            else:
                _print("".join(map(self._line, run)), getattr(sys, kind))
        if self._late and now >= self._late_due:
            for count in sorted(set(self._late.values())):
                hosts = [host for host in self._late if self._late[host] == count]
                print(f"[{hosts_named(hosts)}] ({count} of the above too, later)")
            self._late.clear()

    def _take(self, now: float) -> list[_Item]:
        """The next items to show, at most one of each host, if their time has come."""
        queues = [queue for queue in self._queues.values() if queue]
        due = [q[0] for q in queues if any(item.due <= now for item in islice(q, 2))]
        due += [q[0] for q in queues if len(self._hosts) in (len(q[0].hosts), len(q[-1].hosts))]
        if not due:
            return []
        # First comes whatever another host said before it. Hosts may also disagree on the order.
        heads = Counter(queue[0] for queue in queues)
        free = [item for item, count in heads.items() if count == len(item.hosts)]
        items = [item for item in free if item in due] or free or due[:1]
        for item in items:
            item.is_shown = True
            for host in item.hosts:
                self._queues[host].remove(item)
        return items

    def _label(self, hosts: Collection[int]) -> str:
        return "" if len(hosts) == len(self._hosts) else f"[{hosts_named(hosts)}] "

    def _line(self, item: _Item) -> str:
        # A line that follows a progress bar is written over it.
        text = f"{self._label(item.hosts)}{item.text[:-1]}".ljust(self._bar_width)
        self._bar_width = len(text) if item.text[-1] == "\r" else 0
        return text + item.text[-1]


def describe_errors(tracebacks: Mapping[int, str], pods: Sequence[str], masker: Masker) -> str:
    """Hosts' tracebacks under their names. Equal ones are given once."""
    alike = defaultdict(list)
    for host, text in tracebacks.items():
        alike[masker.mask(text).rstrip()].append(host)
    return "\n\n".join(
        f"On {hosts_named(hosts)}{'' if hosts[1:] else f' (Pod {pods[hosts[0]]})'}:\n{text}"
        for text, hosts in alike.items()
    )


def _print(text: str, stream: TextIO) -> None:
    """Escape what the stream cannot take. A cell that cannot be shown would hold up all others."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    print(text, end="", file=stream, flush=True)


def _display(description: Mapping[str, Any], label: str, masker: Masker) -> None:
    """Show text, a PNG or a table. No markup that a host wrote reaches the page."""
    text = masker.mask(str(description.get("text/plain", "")))
    data = {"text/plain": f"{label.strip()}\n{text}" if label and "\n" in text else label + text}
    ipython = sys.modules.get("IPython")
    if not (ipython and ipython.get_ipython()):
        _print(data["text/plain"] + "\n", sys.stdout)
        return
    from IPython.display import publish_display_data

    with contextlib.suppress(KeyError, TypeError, ValueError):
        # Jupyter and nbconvert put this string in an attribute, so it is encoded anew.
        image = base64.b64encode(base64.b64decode(description["image/png"])).decode()
        if label:
            publish_display_data({"text/plain": label.strip()})
        data["image/png"] = image
    with contextlib.suppress(KeyError, TypeError):
        data["text/html"] = _table(description["table"], label, masker)
    publish_display_data(data)


def _table(table: Mapping[str, Any], label: str, masker: Masker) -> str:
    """A table that Jupyter styles as it does a DataFrame."""
    tag = markup.tag

    def row(cells: list[Any], kind: str) -> markup.Markup:
        texts = [masker.mask(str(cell)) for cell in cells]
        texts = [text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL) for text in texts]
        return tag("tr", tag("th", texts[:1]), [tag(kind, text) for text in texts[1:]])

    head = tag("thead", row(table["columns"], "th"))
    body = tag("tbody", [row(cells, "td") for cells in table["rows"]])
    note = tag("p", label, masker.mask(str(table["size"])))
    return str(tag("div.tex2jax_ignore.mathjax_ignore", tag("table.dataframe", head, body), note))
