"""One pass over a log, which keeps each kind of trouble once, and whether work went on after it."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field

from kuberay_nb._doctor.logs.catalog import RANKS, Kind, kinds_in
from kuberay_nb._doctor.logs.lines import Line

EXCEPTION = Kind("exception", role="general")
_MOST_KEPT, _CONTEXT_LINES = 500, 12
_FINISHED = 3

_OUTCOME = re.compile(
    r"\bJob '[^']{1,200}' (?:(?P<succeeded>succeeded)|failed)"
    r"|\bJob (?:entrypoint command )?failed\b.{0,80}(?P<repeat>last available logs)"
)
_FRAME = re.compile(
    r"""[ |]*(?:File "(?P<file>[^"]+)", line (?P<line>\d+)"""
    r"|(?:File (?=\S+:\d)|(?=Cell In))(?P<cell>\S+|Cell In ?\[\d+\])(?::|, line )(?P<at>\d+))"
)
_LIBRARY = re.compile(r"-packages/|/lib/python\d|^<(?!ipython|cell)|\.p[xy][xdi]$|/bin/\w+$")
_RAISED = re.compile(
    r"[ |]*(?:[\w.]+\.)?(?P<type>(?:[A-Z_]\w*)?(?:Error|Exception)|KeyboardInterrupt)"
    r"(?:\([\w.]+\))?(?::|$)"
)
_ANY_TYPE = re.compile(r"[ |]*(?:[\w.<>]+\.)?(?P<type>[A-Z_]\w*[a-z]\w*|error)(?:: |$)")
_REMOTE = re.compile(r"ray::(?P<name>\S{1,200}?)(?:\(\))? \(pid=(?P<pid>\d+), ip=(?P<ip>[\w.:-]+)")
_WRAPS = "RayTaskError("
_IGNORED = re.compile(r"Exception ignored|--- Logging error|Error in atexit")
_RETRY = re.compile(
    r"(?i)\b(?:retrying|will (?:retry|be retried|try again)|trying again|retry (?:in|\d)"
    r"|skipping|ignoring|falling back)\b"
)
_CHATTER = re.compile(r".{0,40}\b(?:INFO|DEBUG)\b|I\d{4} ")
_FAULT = re.compile(r"(?i)\b(?:error|fatal|failed|failure|panic|abort\w*|cannot|denied|killed)\b")
_PROGRESS = re.compile(
    r"\b(?:(?:step|epoch|iter|iteration|batch|round|loss|acc|accuracy|reward)s?\W{1,3}\d"
    r"|[1-9]\d* ?(?:/|of) ?\d+\b|[1-9]\d*%\||\w{3,}ed \d|\d \w+ \w{3,}ed\b|200 ok|\d+ ok\b"
    r"|saved|wrote|restored|resum(?:ed|ing)|resized to|throughput|devices\W+\d|\d (?:\w+ )?devices"
    r"|(?P<end>done|finished|completed?|succeeded|success(?:ful(?:ly)?)?|recovered|reconnected"
    r"|is (?:ready|healthy)|ray runtime started)\b)"
)
_NO_PROGRESS = re.compile(
    r"\b(?:still|wait\w*|no|not|none|never|pending|last|stuck|shut\w*|clean\w*|exit\w*|clos\w+"
    r"|stop\w*|terminat\w+|wandb|logs?|spilled|attempt|error|errored|(?<!0 )failed|size|usage)\b"
    r"|(?<![\d.])0(?:/\d|%| of )|\d\d/\d\d/\d\d"
)
_ACCELERATOR = re.compile(
    r"(?i)(?:Tpu|Cuda|Gpu)Device\(|\bcuda\(id=|\b[1-9]\d* (?:x )?[TG]PU (?:devices|chips|v\d)"
    r"|\b(?:backend|platform)\W{1,3}(?:tpu|gpu|cuda)\W?$"
)


@dataclass
class Sighting:
    """Where a kind was first seen, since the last time that work went on after it."""

    kind: Kind
    line: Line
    start: int
    """Where in the line its wording starts."""
    weight: int
    place: str
    """The user's own file and line, from the traceback."""
    is_raised: bool
    is_soft: bool
    """Whether it was only ever logged in passing, or with a promise to try again."""
    progress: int
    count: int = 1
    context: list[Line] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return max(RANKS[self.kind.role], RANKS["symptom"] if self.is_soft else 0)


@dataclass
class _Printer:
    """What one process is in the middle of printing."""

    indent: int | None = None
    """That of the last frame, while in a traceback."""
    place: str = ""
    remote: tuple[str, str] | None = None
    is_ignored: bool = False
    open: list[Sighting] = field(default_factory=list)


class Scan:
    """Takes lines one by one, in bounded memory."""

    def __init__(self) -> None:
        self.sightings: dict[str, Sighting] = {}
        self.has_failed: bool | None = None
        self.has_accelerator = False
        self.last_raised: Line | None = None
        self.tail: deque[Line] = deque(maxlen=40)
        self._progress = self._horizon = 0
        self._is_repeating = False
        self._printers: dict[tuple[str, str], _Printer] = {}

    def progress_since(self, seen: Sighting) -> int:
        return self._progress - seen.progress

    def is_overcome(self, seen: Sighting) -> bool:
        """Whether work went on. Other workers may print a little after one of them has died."""
        is_passing = seen.is_soft or (seen.kind.role == "wait" and seen.count < 3)
        return self.progress_since(seen) >= (1 if is_passing else 3 if seen.is_raised else 2)

    def faults(self) -> list[Line]:
        """The last lines that speak of a fault, or else the very last."""
        return [x for x in self.tail if _FAULT.search(x.text)][-3:] or list(self.tail)[-3:]

    def feed(self, line: Line) -> None:
        text, key = line.text, (line.process, line.host)
        if (printer := self._printers.get(key)) is None:
            if len(self._printers) >= _MOST_KEPT:
                del self._printers[next(iter(self._printers))]
            printer = self._printers[key] = _Printer()
        if self._is_traceback(printer, text):
            return
        raised = _RAISED.match(text) or (printer.indent is not None and _ANY_TYPE.match(text))
        printer.indent = None
        if printer.open:
            for seen in printer.open:
                seen.context.append(line)
            printer.open = [seen for seen in printer.open if len(seen.context) < _CONTEXT_LINES]
        if "ray::" in text and (remote := _REMOTE.search(text)):
            printer.remote = f"{remote['name']} pid={remote['pid']}", remote["ip"]
            raised = None  # it only wraps the exception that follows
        is_outcome = "Job " in text and self._read_outcome(line)
        found = list(kinds_in(text))
        if raised and printer.remote:
            line = line._replace(process=printer.remote[0], host=printer.remote[1])
        if any(kind.role == "harmless" for kind, _, _ in found) or (raised and printer.is_ignored):
            pass
        elif found or raised:
            for kind, match, weight in found:
                self._see(kind.name, kind, line, printer, bool(raised), match.start(), weight)
            if raised and not found:
                self._see(f"{raised['type']} {printer.place}", EXCEPTION, line, printer, True)
            if raised and not self._is_repeating:
                self.last_raised = line
        elif not (is_outcome or self._is_repeating):
            self._read_ordinary(line, printer)
        if raised:
            printer.place, printer.remote, printer.is_ignored = "", None, False

    def _is_traceback(self, printer: _Printer, text: str) -> bool:
        """Follow frames and their source lines, which may hold the words of any error."""
        if ("File " in text or "Cell In" in text) and (frame := _FRAME.match(text)):
            printer.indent = len(text) - len(text.lstrip(" |"))
            file = frame["file"] or frame["cell"]
            if not _LIBRARY.search(file):
                file = re.sub(r".*/(?:_ray_pkg_\w+|working_dir_files/[^/]+)/", "", file)
                printer.place = f"{file}, line {frame['line'] or frame['at']}"
            return True
        if "Traceback (most recent call last)" in text[-40:]:
            printer.place = ""
            return len(text) < 120
        return printer.indent is not None and len(text) - len(text.lstrip(" |->")) > printer.indent

    def _read_outcome(self, line: Line) -> bool:
        if outcome := _OUTCOME.search(line.text):
            self.has_failed = not outcome["succeeded"]
            # Ray prints the log's end again after a failure.
            self._is_repeating = bool(outcome["repeat"] and len(self.tail) > 2)
        return bool(outcome)

    def _read_ordinary(self, line: Line, printer: _Printer) -> None:
        text = line.text
        if text.strip("-= "):
            self.tail.append(line)
        if _IGNORED.match(text):
            printer.is_ignored = True
        if not self.has_accelerator and ("pu" in text or "PU" in text or "uda" in text):
            self.has_accelerator = bool(_ACCELERATOR.search(text))
        # Progress counts only up to the point where all that was seen is overcome.
        if self._progress < self._horizon and not text[0].isspace():
            lower = text[:400].lower()
            if (progress := _PROGRESS.search(lower)) and not _NO_PROGRESS.search(lower):
                is_end = progress["end"] and not line.process and "/" not in lower
                self._progress += _FINISHED if is_end else 1

    def _see(
        self,
        key: str,
        kind: Kind,
        line: Line,
        printer: _Printer,
        is_raised: bool,
        start: int = 0,
        weight: int = 0,
    ) -> None:
        is_chatter = line.level in ("INFO", "DEBUG") or _CHATTER.match(line.text)
        is_soft = kind.role in ("error", "general", "symptom") and not is_raised
        is_soft = is_soft and bool(is_chatter or _RETRY.search(line.text) or _WRAPS in line.text)
        seen = self.sightings.get(key)
        if seen and (self._is_repeating or seen.line.number == line.number):
            seen.weight = max(seen.weight, weight)
            return
        self._horizon = self._progress + _FINISHED
        if seen and not self.is_overcome(seen) and (is_soft or not seen.is_soft):
            seen.count += weight == seen.weight  # not the other sentences of one message
            seen.progress = self._progress
            seen.is_raised |= is_raised
            seen.place = seen.place or (printer.place if is_raised else "")
            return
        if kind is EXCEPTION and len(self.sightings) >= _MOST_KEPT:
            del self.sightings[next(k for k, s in self.sightings.items() if s.kind is EXCEPTION)]
        place = printer.place if is_raised else ""
        new = Sighting(kind, line, start, weight, place, is_raised, is_soft, self._progress)
        new.count += seen.count if seen else 0
        for earlier in printer.open:
            # A message of several lines may say what it is only after its first.
            if earlier.is_raised and not is_raised and len(earlier.context) <= 2 and not is_soft:
                new.place, new.is_raised = earlier.place, True
                new.line = line._replace(process=earlier.line.process, host=earlier.line.host)
        self.sightings[key] = new
        printer.open.append(new)
