"""YAML as kubectl reads it: unquoted scalars, positions, what pasting adds, and safe dumping."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from bisect import bisect_right
from functools import cached_property
from typing import Any

import yaml

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath

Scalar = str | int | float | bool | None
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")

_ODD_SPACES = "\xa0\u2000-\u200a\u202f\u205f\u3000"
_INVISIBLE = "\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff"
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_DASHES = "\u2010-\u2015\u2212\u2022"

_ODD_CHARACTER = re.compile(f"[{_ODD_SPACES}{_INVISIBLE}{_CURLY_QUOTES}{_DASHES}\uff1a]")
_ODD_SPACE = re.compile(f"[{_ODD_SPACES}]")
_IN_PLACE_OF_SYNTAX = re.compile(
    rf"(?:^|^-|:)[{_ODD_SPACES}]|[{_ODD_SPACES}](?:#|$)|^[{_CURLY_QUOTES}]|^[{_DASHES}]"
)
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_FENCE = re.compile(r"^( *)(```|~~~)[^\n`]*$", re.M)
_HEREDOC = re.compile(
    r"^ *(?:\$ |!)?(?:cat|kubectl|envsubst|tee)\b.*<<-? *['\"]?(\w+)['\"]?.*$", re.M
)
_HEADING = re.compile(r"(?:(?:\$ |!)(?:cat|kubectl|helm) |%%writefile |//).*")
_INDENTED_SEPARATOR = r"^({})--- *$"

TERRAFORM_TEMPLATE = (
    "this is a Terraform template. Pass what its `templatefile()` gives in `terraform console`."
)
_TEMPLATES = {
    r"%\{~?\s*(if|for|else|end)|\$\{~?\s*\w+(\.\w|[(\[]| \?)": TERRAFORM_TEMPLATE,
    r"\{\{-?\s*([.$(]|/\*|(if|with|range|end|else|define|include|template)\b|\w+ [.$\"(])": (
        "this is a Helm template. Pass its chart's folder, or a values file with its chart."
    ),
    r"\{[{%]|^\s*\{#": (
        "this is a Jinja template. Render it first, such as with jinja2 or Ansible, and pass that."
    ),
}

_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class Span:
    """The offsets of one value. `children` mirrors a dict or list, and is None for a scalar."""

    __slots__ = ("children", "end", "key_end", "key_start", "shared", "start", "style")

    def __init__(self, start: int, end: int, style: str, children: Any = None) -> None:
        self.start = self.key_start = self.key_end = start
        self.end = end
        self.style = style
        """A quote, `|` or `>`; `flow`, `block` or `alias`; or empty for a plain scalar."""
        self.children = children
        self.shared = False
        """Whether it has an anchor, or took entries from one."""

    def nearest(self, path: FieldPath) -> Span:
        """The span of a field, or of its closest parent that exists."""
        span = self
        for step in path:
            try:
                span = span.children[step]
            except (LookupError, TypeError):
                break
        return span


class SourceText:
    """A text, and the name by which errors call it."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.aliases: list[tuple[Span, Span, Any]] = []
        """The span of each alias that was parsed, that of its anchor, and their value."""

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def column_at(self, offset: int) -> int:
        return offset - self._line_starts[self.line_at(offset) - 1]

    def line(self, number: int) -> str:
        start = self._line_starts[number - 1]
        end = self.text.find("\n", start)
        return self.text[start : None if end < 0 else end]

    def error(self, offset: int, problem: str, path: FieldPath = ()) -> InvalidSpec:
        field = f", {field_name(path)}" if path else ""
        return InvalidSpec(f"{self.name}, line {self.line_at(offset)}{field}: {problem}")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]


def field_name(path: FieldPath) -> str:
    """Such as `spec.workerGroupSpecs[0].replicas`. A key that could be a stray secret is hidden."""
    parts = [f"[{step}]" if isinstance(step, int) else f".{_shown(step)}" for step in path]
    if len(parts) > 16:
        parts[8:-4] = [".…"]
    return "".join(parts).removeprefix(".")


def _shown(key: str) -> str:
    is_name = re.fullmatch(r"[-\w./]{1,80}", key) and not any(
        len(word) > 32 or (len(word) > 14 and re.search(r"\d.*[A-Za-z]", word))
        for word in re.split("[-_./]", key)
    )
    return key if is_name else "…"


def _case_variants(words: str) -> list[str]:
    return [form for word in words.split() for form in (word, word.title(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_case_variants("y yes on true"), True),
    **dict.fromkeys(_case_variants("n no off false"), False),
    **dict.fromkeys(["", "~", *_case_variants("null")], None),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
    **{sign + word: math.inf for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}


def resolve(text: str) -> Scalar:
    """Read an unquoted scalar as kubectl does.

    Dates and `1:30` stay text, `y` is true, `010` is 8, and `1e3` and `2.0` are whole.
    """
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or text.startswith("._"):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match[2] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return whole_if_possible(number)
    return text


def whole_if_possible(number: float) -> int | float:
    """Turn 2.0 into 2, as the JSON that kubectl sends does."""
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def as_text(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def unwrap(text: str, *, layers: int = 2) -> str:
    """Blank out Markdown fences and shell lines around the YAML."""
    if "\ufeff" in text:
        # Joining files leaves the second one's mark before its `---` or its first comment.
        text = re.sub("^\ufeff(---|#)", r"\1 ", text, flags=re.M)
    lines = re.finditer(r"^([ \t]*)[^\s#].*", text, re.M)
    first = next((line for line in lines if "<<" in line[0] or not _HEADING.match(line[0])), None)
    if first is None:
        return text
    text = _blank(text[: first.start()]) + text[first.start() :]
    if layers and (spans := _wrapped_spans(text, first)):
        pieces, end = [], 0
        for start, stop in spans:
            gap = _blank(text[end:start])
            pieces += ["---" + gap[3:] if end else gap, unwrap(text[start:stop], layers=layers - 1)]
            end = stop
        return "".join(pieces) + _blank(text[end:])
    if first[1]:
        text = re.sub(_INDENTED_SEPARATOR.format(first[1]), _outdent, text, flags=re.M)
    if "\t" in text:
        text = re.sub(r"^\t[ \t]*(?=#|$)", lambda match: _blank(match[0]), text, flags=re.M)
    return text


def with_plain_spaces(text: str) -> str:
    return _ODD_SPACE.sub(" ", text)


def scalar_problem(text: str, *, plain: bool) -> str | None:
    """Name a look-alike or invisible character in an unquoted scalar. Other scripts pass."""
    if not plain or not _ODD_CHARACTER.sub("", text).isascii():
        return None
    found = re.search(f"[{_INVISIBLE}]", text) or _IN_PLACE_OF_SYNTAX.search(text)
    return character_problem(found[0]) if found else None


def character_problem(text: str) -> str | None:
    found = _ODD_CHARACTER.search(text)
    if found is None:
        return None
    character = found[0]
    described = f"a {unicodedata.name(character).lower()} (U+{ord(character):04X})"
    if character in _CURLY_QUOTES:
        return f'there is a curly quote here, {described}. Use straight quotes (").'
    if re.match(f"[{_INVISIBLE}]", character):
        return f"there is an invisible character here, {described}. Type the line again."
    return f"there is {described} here. Type the plain character, or put the text in quotes."


def template_problem(line: str) -> str | None:
    """Name the template language whose marks a line has, and say how to render it."""
    return next((problem for mark, problem in _TEMPLATES.items() if re.search(mark, line)), None)


def refuse_control_characters(source: SourceText) -> None:
    if found := _CONTROL.search(source.text):
        what = "a terminal's colour code" if found[0] == "\x1b" else "a control character"
        raise source.error(found.start(), f"there is {what} (U+{ord(found[0]):04X}). Remove it.")


def _wrapped_spans(text: str, first: re.Match[str]) -> list[tuple[int, int]]:
    """The insides of fences or here-documents, unless the text starts as YAML or JSON does."""
    if re.match(r"\s*([-\[{%\"']|[^\s:]+:(\s|$))", first[0]):
        return []
    spans: list[tuple[int, int]] = []
    at = 0
    opener = _FENCE if _FENCE.search(text) and not _HEREDOC.match(first[0]) else _HEREDOC
    while opening := opener.search(text, at):
        last_line = opening[1] + opening[2] if opener is _FENCE else rf" *{opening[1]}"
        closing = re.compile(rf"^{last_line}[`~]*[ \t]*$", re.M).search(text, opening.end())
        stop, at = closing.span() if closing else (len(text), len(text))
        is_shell = opener is _FENCE and re.search(r"sh\b|shell|console|python", opening[0])
        if not is_shell or _HEREDOC.search(text, opening.end(), stop):
            spans.append((opening.end(), stop))
    return spans


def _outdent(match: re.Match[str]) -> str:
    return "---".ljust(len(match[0]))


def _blank(text: str) -> str:
    return re.sub("[^\n]", " ", text)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None
        if _NEEDS_ESCAPE.search(data):
            style = '"'
        elif "\n" in data:
            # Trailing blank lines in a block would depend on what follows it in a file.
            style = '"' if data.endswith("\n\n") or not data.strip() else "|"
        elif not isinstance(resolve(data), str) or _ODD_CHARACTER.search(data):
            # Text to PyYAML, but not to Kubernetes' parser: y, N, 1e-4, 0o17, 089.
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(manifest: object) -> str:
    """Write YAML that kubectl reads back as the same values."""
    try:
        return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    except yaml.representer.RepresenterError as error:
        raise not_plain(error.args[-1]) from None


def dump_json(value: object, *, indent: str | None = None) -> str:
    """JSON that is YAML too."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def not_plain(value: object) -> InvalidSpec:
    return InvalidSpec(
        f"The manifest holds a {type(value).__name__}, which YAML cannot. "
        "Use only text, numbers, lists and dicts."
    )
