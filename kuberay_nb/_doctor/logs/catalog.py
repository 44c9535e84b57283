"""The kinds of trouble that programs are known to print, from the YAML files in `kinds/`.

An entry has a name, and:

    says:      its wordings, old and new, one a line
    figures:   more wordings, looked for in the lines that follow, only for what they capture
    role:      a key of `RANKS`, or `harmless` for lines to pass over; `error` if left out
    explains:  kinds that are only its consequence when both are seen
    permanent: true for a wait that cannot end, which is an error even while the run goes on
    doubtful:  true if it counts only in a run that fails (or, if slow, that names an accelerator)
    cause, fix
    example:   lines as they are printed, which a test reads

A wording is whole words within one line, in any case. `*` is any text, `<a|b>` is either, and `^`
and `$` are its ends. `{name}` captures a word, `{name#}` a number or size, `{name*}` a phrase.
In a cause or fix, `{name}` is what was captured, `{name:bytes}` puts it through one of `_FORMATS`,
and a part in `<>` is left out unless all its names were captured.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from itertools import product
from typing import NamedTuple

import yaml

from kuberay_nb._core.quantities import format_bytes

# Of all that a log shows, the root cause has the lowest rank, and then the earliest line.
RANKS = {
    "error": 0,  # says exactly what went wrong
    "general": 1,  # a real error that has many causes, as any exception has
    "wait": 2,  # is trouble only if no progress follows
    "symptom": 3,  # most often follows from an error elsewhere
    "slow": 4,  # harms even a run that succeeds
    "passing": 5,  # often harmless, as is any error that is logged as a remark or before a retry
    "echo": 6,  # says only that something failed
}
_PACKAGES = {
    **{"cv2": "opencv-python-headless", "PIL": "pillow", "sklearn": "scikit-learn"},
    **{"yaml": "pyyaml", "skimage": "scikit-image", "bs4": "beautifulsoup4", "grpc": "grpcio"},
    **{"orbax": "orbax-checkpoint", "dotenv": "python-dotenv", "attr": "attrs", "absl": "absl-py"},
    **{"pkg_resources": "setuptools<81", "distutils": "setuptools", "hydra": "hydra-core"},
}
_FORMATS: dict[str, Callable[[str], str]] = {
    "": str,
    "bytes": lambda size: format_bytes(int(size)) if size.isdecimal() else size,
    "divisors": lambda n: ", ".join(str(d) for d in range(1, 65) if int(n) % d == 0),
    "package": lambda module: _PACKAGES.get(top := module.split(".")[0], top),
}
# Every repeat has a bound, so that no line takes long to match.
_CAPTURES = {
    "": r"""['"`]?(?P<%s>[^\s'"`,;()]{0,199}[^\s'"`,;().:])['"`]?""",
    "#": r"(?P<%s>-?\d{1,20}(?:\.\d{1,20})?(?: ?[KMGT]i?B\b|[KMGTB]\b)?)",
    "*": r"(?P<%s>.{1,200}?)",
}
_SIGNS = {"^": r"^\s{0,20}", "$": "$", " ": r"\s{1,20}"}
_TOKEN = re.compile(r"\{(\w+)([#*]?)\}|.")
_FIELD = re.compile(r"\{(\w+):?(\w*)\}")
_LETTERS = bytes(c | 32 if chr(c).isalpha() and c < 128 else 32 for c in range(256))


@dataclass(frozen=True)
class Wording:
    text: str

    @cached_property
    def words(self) -> frozenset[bytes]:
        """The whole words that every line which matches has."""
        return frozenset(_words(re.sub(r"\{\w+[#*]?\}", " ", self.text)))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        def part(token: re.Match[str]) -> str:
            if token[1]:
                return _CAPTURES[token[2]] % token[1]
            return _SIGNS.get(token[0]) or re.escape(token[0])

        end = r"(?:\.?$|\. )" if self.text.endswith("*}") else ""
        first, *rest = (_TOKEN.sub(part, piece) for piece in re.split(r"\*(?!\})", self.text))
        # Each gap ends at its first chance and is never tried again, as in fnmatch.
        gaps = (f"(?=(?P<_{n}>.{{0,300}}?{piece}))(?P=_{n})" for n, piece in enumerate(rest))
        start = r"(?<![^\s('\"`:])" if self.text.startswith("{") else ""
        return re.compile(start + first + "".join(gaps) + end, re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    says: tuple[Wording, ...] = ()
    figures: tuple[Wording, ...] = ()
    role: str = "error"
    explains: tuple[str, ...] = ()
    permanent: bool = False
    doubtful: bool = False
    cause: str = ""
    fix: str = ""
    example: str = ""

    def told(self, text: str) -> tuple[str, str]:
        """The cause and the fix, with the names and figures that `text` gives."""
        captured: dict[str, str] = {}
        for wording in (*self.figures, *self.says):
            if match := wording.pattern.search(text):
                captured = {k: v for k, v in match.groupdict().items() if v} | captured
        return _filled(self.cause, captured), _filled(self.fix, captured)


class Match(NamedTuple):
    kind: Kind
    start: int
    weight: int
    """How many letters its wording fixes. Of two kinds on one line, the heavier is the closer."""


@cache
def kinds() -> dict[str, Kind]:
    """Every kind, by name."""
    found = {}
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for file in sorted((resources.files(__package__) / "kinds").iterdir(), key=str):
        for name, entry in yaml.load(file.read_text("utf-8"), loader).items():
            for key in ("says", "figures"):
                entry[key] = tuple(
                    w for line in entry.get(key, "").splitlines() for w in _each(line)
                )
            found[name] = Kind(name, **entry | {"explains": tuple(entry.get("explains", ()))})
    return found


def kinds_in(line: str) -> Iterator[Match]:
    """Yield each kind that a line shows."""
    index, words = _index(), set(_words(line))
    for word in sorted(index.keys() & words):
        for wording, kind in index[word]:
            if wording.words <= words and (match := wording.pattern.search(line)):
                yield Match(kind, match.start(), sum(map(len, wording.words)))


@cache
def _index() -> dict[bytes, list[tuple[Wording, Kind]]]:
    """Wordings by their longest word, so that a line is tried against only a few."""
    index = defaultdict(list)
    for kind in kinds().values():
        for wording in kind.says:
            index[max(sorted(wording.words), key=len)].append((wording, kind))
    return dict(index)


def _each(text: str) -> Iterator[Wording]:
    """A wording for each way to choose among the alternatives."""
    for parts in product(*(part.split("|") for part in re.split("[<>]", text))):
        yield Wording("".join(parts))


def _words(text: str) -> list[bytes]:
    """Runs of letters, in lower case. `ValueError` is two, so that `Error:` finds any type."""
    return text.encode("ascii", "replace").translate(_LETTERS).replace(b"error", b" error").split()


def _filled(template: str, captured: Mapping[str, str]) -> str:
    def optional(part: re.Match[str]) -> str:
        return part[1] if all(name in captured for name, _ in _FIELD.findall(part[1])) else ""

    def value(field: re.Match[str]) -> str:
        try:
            return _FORMATS[field[2]](captured[field[1]])
        except ValueError:
            return captured[field[1]]

    return _FIELD.sub(value, re.sub(r"<([^<>]*\{[^<>]*)>", optional, template))
