"""One pass over a log, which keeps each kind of trouble once, and whether work went on after it."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field

from kuberay_nb._doctor.logs.catalog import RANKS, Kind, Match, kinds_in
from kuberay_nb._doctor.logs.lines import WINDOW, Line

# Exceptions that the catalog does not know have no name.
EXCEPTION = Kind("", role="general")
_VAGUE = ("RuntimeError", "Exception", "XlaRuntimeError", "JaxRuntimeError")
_MOST_KEPT, _CONTEXT_LINES = 500, 12
# In lines of progress.
_FINISHED, LONG_AGO = 3, 50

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
    r"[ |]*(?:[\w.]+\.)?(?P<type>[A-Z_]\w*(?:Error|Exception)|Exception|KeyboardInterrupt)"
    r"(?:\([\w.]+\))?(?::|$)"
)
_ANY_TYPE = re.compile(r"[ |]*(?:[\w.<>]+\.)?(?P<type>[A-Z_]\w*[a-z]\w*|error)(?:: |$)")
_REMOTE = re.compile(r"ray::(?P<name>\S{1,200}?)(?:\(\))? \(pid=(?P<pid>\d+), ip=(?P<ip>[\w.:-]+)")
_IGNORED = re.compile(r"Exception ignored|--- Logging error|Error in atexit")
_RETRY = re.compile(
    r"(?i)\b(?:retrying|will (?:retry|be retried|try again)|trying again|retry (?:in|\d)"
    r"|skipping|ignoring|falling back|RayTaskError(?=\(.*ray::.*\)$))\b"
)
_CHATTER = re.compile(r".{0,40}\b(?:INFO|DEBUG)\b|I\d{4} ")
# Ray's driver passes on the cluster's errors as warnings of worker.py.
_WARNING = re.compile(r".{0,40}\bWARNING\b(?! worker\.py)|W\d{4} |W |\S+: \w*Warning: ")
_THE_END = re.compile(
    r"(?i)^\W*(?:all )?(?:done|finished)\b(?! \d)|\b(?:training|run|job) (?:finished|complete)"
)
_FAULT = re.compile(r"(?i)\b(?:error|fatal|failed|failure|panic|abort\w*|cannot|denied|killed)\b")
_PROGRESS = re.compile(
    r"\b(?:(?:step|epoch|iter|iteration|batch|round|loss|acc|accuracy|reward)s?\W{1,3}[\d.]+"
    r"|[1-9]\d*%\||200 ok|\d+ ok\b|resized to \d+|devices\W+\d+|\d+ (?:\w+ )?devices"
    r"|(?:saved|wrote|restored|resum(?:ed|ing)|throughput).{0,80}"
    r"|(?P<count>[1-9]\d* ?(?:/|of) ?\d+\b|\w{3,}ed \d+|\d+ \w+ \w{3,}ed\b)"
    r"|(?P<end>done|finished|completed?|succeeded|success(?:ful(?:ly)?)?|recovered"
    r"|(?:re)?connected|is (?:ready|healthy)|ray runtime started)\b)"
)
_NO_PROGRESS = re.compile(
    r"\b(?:still|wait\w*|no|not|none|never|pending|last|stuck|shut\w*|clean\w*|exit\w*|clos\w+"
    r"|stop\w*|terminat\w+|wandb|logs?|spilled|attempt|error|errored|(?<!0 )failed|size|usage"
    r"|resources|idle|silent|since|watchdog|joined|expected|requested|elapsed(?!.*loss))\b"
    r"|^(?!.*loss).*(?<![\w.:/,-])(?<!rank )(?<!host )0(?![\w.:]| (?:fail|err|retr))"
)
_ACCELERATOR = re.compile(
    r"(?i)(?:Tpu|Cuda|Gpu)Device\(|\bcuda\(id=|\b[1-9]\d* (?:x )?[TG]PU devices|devices: \d+ x TPU"
)


@dataclass
class Sighting:
    """Where a kind was first seen, since the last time that work went on after it."""

    kind: Kind
    line: Line
    start: int
    """Where in the line its wording starts."""
    weight: int
    rank: int
    place: str
    """The user's own file and line, from the traceback."""
    is_raised: bool
    progress: float
    count: int = 1
    has_gone_on: bool = False
    """Whether the very process that printed it made progress afterwards."""
    context: list[Line] = field(default_factory=list)

    @property
    def is_soft(self) -> bool:
        return self.rank == RANKS["passing"]


@dataclass
class _Printer:
    """What one process is in the middle of printing."""

    indent: int | None = None
    """That of the last frame, while in a traceback."""
    place: str = ""
    remote: tuple[str, str] | None = None
    is_own: bool = False
    """Whether the last frame is in the user's own code."""
    is_ignored: bool = False
    progress: str = ""
    """Its last report of progress, which is none if it comes again."""
    last: Sighting | None = None
    open: list[Sighting] = field(default_factory=list)


class Scan:
    """Takes lines one by one, in bounded memory."""

    def __init__(self) -> None:
        self.sightings: dict[str, Sighting] = {}
        self.has_failed: bool | None = None
        self.has_accelerator = self.names_accelerator = self.has_workers = False
        self.last_raised: Line | None = None
        self.tail: deque[Line] = deque(maxlen=40)
        self._progress = self._horizon = 0.0
        self._is_repeating = False
        self._printers: dict[tuple[str, str], _Printer] = {}

    def progress_since(self, seen: Sighting) -> float:
        return self._progress - seen.progress

    def is_overcome(self, seen: Sighting) -> bool:
        """Whether work went on. Other workers may print a little after one of them has died."""
        is_passing = seen.is_soft or (seen.rank == RANKS["wait"] and seen.count < 3)
        needed = _FINISHED if seen.is_raised else 1 if is_passing else 2
        return seen.has_gone_on or self.progress_since(seen) >= needed

    def has_ended_well(self) -> bool:
        """Whether the program's last words are that it is done."""
        return any(_THE_END.search(line.text) for line in list(self.tail)[-3:])

    def faults(self) -> list[Line]:
        """The last lines that speak of a fault, or else the very last."""
        return [x for x in self.tail if _FAULT.search(x.text)][-3:] or list(self.tail)[-3:]

    def feed(self, line: Line) -> None:
        text, printer = line.text, self._printer(line)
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
        if any(match.kind.role == "harmless" for match in found):
            return
        if raised:
            self._read_exception(raised["type"], found, line, printer)
        elif found:
            for match in found:
                self._see(match, line, printer, is_raised=False)
        elif not (is_outcome or self._is_repeating):
            self._read_ordinary(line, printer)

    def _printer(self, line: Line) -> _Printer:
        if (printer := self._printers.get(key := (line.process, line.host))) is None:
            if len(self._printers) >= _MOST_KEPT:
                del self._printers[next(iter(self._printers))]
            printer = self._printers[key] = _Printer()
            self.has_workers |= "pid=" in line.process
        return printer

    def _is_traceback(self, printer: _Printer, text: str) -> bool:
        """Follow frames and their source lines, which may hold the words of any error."""
        if ("File " in text or "Cell In" in text) and (frame := _FRAME.match(text)):
            printer.indent = len(text) - len(text.lstrip(" |"))
            file = frame["file"] or frame["cell"]
            printer.is_own = not _LIBRARY.search(file)
            if printer.is_own:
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

    def _read_exception(self, name: str, found: list[Match], line: Line, printer: _Printer) -> None:
        if printer.remote:
            line = line._replace(process=printer.remote[0], host=printer.remote[1])
        if all(match.kind.role == "echo" for match in found) and (printer.is_own or not found):
            # A driver's RuntimeError most often gives up on something that went wrong before.
            role = "echo" if found else "symptom" if name in _VAGUE else "general"
            found = [Match(EXCEPTION if line.process else Kind("", role=role), 0, 0)]
        if not printer.is_ignored:
            for match in found:
                self._see(match, line, printer, is_raised=True, name=name)
            self.last_raised = self.last_raised if self._is_repeating else line
        printer.place, printer.remote, printer.is_own, printer.is_ignored = "", None, False, False

    def _read_ordinary(self, line: Line, printer: _Printer) -> None:
        text = line.text
        # A later part of a very long line may start inside a secret, where no mask can find it.
        last = self.tail[-1] if self.tail else None
        is_rest = last and last.number == line.number and len(last.text) == WINDOW
        if text.strip("-= ") and not is_rest:
            self.tail.append(line)
        if _IGNORED.match(text):
            printer.is_ignored = True
        if not self.has_accelerator and ("PU" in text or "pu" in text or "uda" in text):
            self.names_accelerator |= bool(re.search(r"(?i)\b(?:[tg]pu|cuda)", text))
            self.has_accelerator = bool(_ACCELERATOR.search(text))
        # Progress is looked for only while it can change what was seen.
        if self._progress < self._horizon and not text[0].isspace():
            self._read_progress(text[:400].lower(), printer, is_worker="pid=" in line.process)

    def _read_progress(self, text: str, printer: _Printer, *, is_worker: bool) -> None:
        progress = _PROGRESS.search(text)
        if not progress or progress[0] == printer.progress or _NO_PROGRESS.search(text):
            return
        printer.progress = progress[0]
        is_end = progress["end"] and not (is_worker or re.search(r"\d ?(/|of) ?\d", text))
        self._progress += _FINISHED if is_end else 0.5 if progress["count"] else 1
        if printer.last and is_worker and not progress["count"]:
            printer.last.has_gone_on = True

    def _see(
        self, match: Match, line: Line, printer: _Printer, *, is_raised: bool, name: str = ""
    ) -> None:
        kind, place = match.kind, printer.place if is_raised else ""
        key = kind.name or f"{name} {place}"
        key += " in a worker" if kind.role == "slow" and line.process else ""
        rank = RANKS[kind.role] if is_raised else _rank_in_passing(kind, line)
        seen = self.sightings.get(key)
        if seen and (self._is_repeating or seen.line.number == line.number):
            seen.weight = max(seen.weight, match.weight)
            return
        self._horizon = self._progress + LONG_AGO
        if seen and not self.is_overcome(seen) and rank >= seen.rank:
            seen.count += match.weight == seen.weight  # not the other sentences of one message
            seen.progress, seen.place = self._progress, seen.place or place
            seen.is_raised |= is_raised
            return
        if not (seen or kind.name) and len(self.sightings) >= _MOST_KEPT:
            del self.sightings[next(k for k, s in self.sightings.items() if not s.kind.name)]
        new = Sighting(
            kind, line, match.start, match.weight, rank, place, is_raised, self._progress
        )
        new.count += seen.count if seen else 0
        first = printer.last
        if first and first.is_raised and len(first.context) <= 2 and not (is_raised or new.is_soft):
            # A message of several lines may say what it is only after its first.
            new.place, new.is_raised = first.place, True
            new.line = line._replace(process=first.line.process, host=first.line.host)
            if not first.kind.name and first.context and rank <= RANKS["symptom"]:
                first.rank = RANKS["echo"]
        self.sightings[key] = printer.last = new
        printer.open.append(new)


def _rank_in_passing(kind: Kind, line: Line) -> int:
    """The rank of what is logged rather than raised. A warning or a retry counts for less."""
    rank, text = RANKS[kind.role], line.text
    if kind.role == "wait":
        return rank
    if line.level in ("INFO", "DEBUG") or _CHATTER.match(text) or _RETRY.search(text):
        return max(rank, RANKS["passing"])
    if line.level == "WARNING" or _WARNING.match(text):
        return max(rank, RANKS["wait" if kind.role == "error" else "passing"])
    return rank
