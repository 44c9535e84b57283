"""Parse YAML into plain values with their positions, or explain its syntax error."""

from __future__ import annotations

import base64
import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import plain_copy
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.yaml_text import SourceText, Span

MAX_DEPTH = 64
_TOO_DEEP = f"this nests more than {MAX_DEPTH} levels deep, the limit. Look for a stray bracket."
_FOREIGN_COMMENT = re.compile(r"(^|\s)(//|/\*)\s|^\s*//")
_NO_SUCH_COMMENT = "JSON has no comments, and YAML's start with #. Remove this one."

_BY_LINE = {
    r"^ *\t|^ *-\t": "this line is indented with a tab. YAML needs spaces.",
    r"^(<{7}|={7}|>{7})": "this is a marker of a merge conflict. Resolve the conflict.",
    r"^\s*(```|~~~|EOF\s*$)": "this is left over from Markdown or a shell. Remove the line.",
    r"^\s*(\.\.\.|\u2026)\s*$": "the dots stand for lines that were left out. Put those in.",
    _FOREIGN_COMMENT.pattern: _NO_SUCH_COMMENT,
    r"^\s*(- )?[\w./-]+:[^\s/]": "a colon after a key needs a space after it. Add one.",
    r"^\s*(- )?[\w./-]+ *= *\S": "YAML has 'key: value', not 'key=value'. Use a colon.",
    r"^\s*-[A-Za-z]\w*:": "the dash of a list item needs a space after it. Add one.",
}
# The complaint's words, whether it is the start of the construct that matters, and the advice.
_BY_COMPLAINT = (
    ("escape|hexdecimal|hexadecimal", False, "a backslash starts an escape here. Double it."),
    (r"character '\\t'", False, "there is a tab here. Use spaces."),
    ("depth|nest", False, _TOO_DEEP),
    ("quoted scalar", True, "a quote opens here and never closes. Close it."),
    ("simple key", True, "this line is not 'key: value'. Add the colon, or remove the line."),
    ("flow", True, "a bracket opens here, and a comma or its closing bracket is missing. Add it."),
    (
        "mapping values",
        False,
        "a key cannot start here. Check the indentation and the colon of this line and the one "
        "above, and put a value that holds ': ' in quotes.",
    ),
    (
        "cannot start any token|alias|anchor|tag|directive",
        False,
        "a value starts with a character that YAML reserves. Put it in quotes.",
    ),
    ("document start", False, "there is more after the object's end. Remove it, or add ---."),
)
_OTHERWISE = "this does not line up with the lines above. Check its indentation and its quotes."

_MAX_ALIASED_VALUES = 100_000
_MAX_ALIASED_CHARACTERS = 10_000_000

_Loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_STANDARD_TAG = "tag:yaml.org,2002:"
_MERGE = object()
# The braces of `${NAME}` would end a value inside [...] or {...}, so others stand in for them.
_BRACED = re.compile(r"\$\{(\w+)\}")
_MASKED = re.compile("\\$\ue000(\\w+)\ue001")


def parse_yaml(source: SourceText) -> list[tuple[Any, Span]]:
    """The value and span of each document."""
    return _Builder(source).build()


@dataclass(slots=True)
class _Open:
    """A dict or list that is being filled."""

    value: Any
    span: Span
    anchor: str | None
    key: Any = None
    key_start: int = 0
    key_end: int = 0
    merged: set[str] | None = None


class _Builder:
    def __init__(self, source: SourceText) -> None:
        self.source = source
        self.documents: list[tuple[Any, Span]] = []
        self.open: list[_Open] = []
        self.anchors: dict[str, tuple[Any, Span]] = {}
        self.aliased_values = self.aliased_characters = 0

    def build(self) -> list[tuple[Any, Span]]:
        handlers: dict[type, Any] = {
            yaml.ScalarEvent: self._scalar,
            yaml.AliasEvent: self._alias,
            yaml.MappingStartEvent: self._start,
            yaml.SequenceStartEvent: self._start,
            yaml.MappingEndEvent: self._end,
            yaml.SequenceEndEvent: self._end,
            yaml.DocumentEndEvent: lambda _: self.anchors.clear(),
        }
        yaml_text.refuse_control_characters(self.source)
        try:
            for event in yaml.parse(_BRACED.sub("$\ue000\\1\ue001", self.source.text), _Loader):
                if handler := handlers.get(type(event)):
                    handler(event)
        except yaml.MarkedYAMLError as error:
            raise _explain(error, self.source, self._path()) from None
        return self.documents

    def _scalar(self, event: Any) -> None:
        value = event.value
        span = Span(event.start_mark.index, event.end_mark.index, event.style or "")
        if not value.isascii():
            value = _MASKED.sub(r"${\1}", value)
            if problem := yaml_text.scalar_problem(value, plain=not event.style):
                raise self._error(span.start, problem)
        in_flow = self.open and self.open[-1].span.style == "flow"
        if in_flow and not event.style and _FOREIGN_COMMENT.search(value):
            raise self._error(span.start, _NO_SUCH_COMMENT)
        if event.tag:
            value = self._tagged(event.tag, value, span)
        elif not event.style:
            value = _MERGE if value == "<<" and self._wants_key() else yaml_text.resolve(value)
        if type(value) is float and not math.isfinite(value):
            raise self._error(span.start, "JSON has no such number. Put it in quotes.")
        self._add(value, span, event.anchor)

    def _tagged(self, tag: str, text: str, span: Span) -> Any:
        kind = tag.removeprefix(_STANDARD_TAG)
        if kind in ("str", "timestamp", "!"):
            return text
        if kind == "merge" and self._wants_key():
            return _MERGE
        if kind == "binary":
            try:
                return base64.b64decode(text).decode(errors="replace")
            except ValueError:
                raise self._error(span.start, "this is not base64. Remove its tag.") from None
        if kind in ("int", "float", "bool", "null"):
            if isinstance(value := yaml_text.resolve(text), str):
                raise self._error(span.start, f"this is not of type !!{kind}. Remove the tag.")
            return value
        raise self._unknown_tag(span.start)

    def _alias(self, event: Any) -> None:
        start = event.start_mark.index
        if event.anchor not in self.anchors:
            raise self._error(
                start,
                "this alias (*) has no finished anchor (&) above it in the same document. "
                "If it is text, put it in quotes.",
            )
        value, original = self.anchors[event.anchor]
        self._charge(value, start, len(self.open))
        span = Span(start, event.end_mark.index, "alias", original.children)
        self.source.aliases.append((span, original, value))
        self._add(plain_copy(value), span, None)

    def _charge(self, value: Any, offset: int, depth: int) -> None:
        """Count what an alias copies before it is copied."""
        self.aliased_values += 1
        self.aliased_characters += len(value) if isinstance(value, str) else 0
        if (
            self.aliased_values > _MAX_ALIASED_VALUES
            or self.aliased_characters > _MAX_ALIASED_CHARACTERS
        ):
            raise self._error(
                offset,
                f"aliases (*) expand to more than {_MAX_ALIASED_VALUES:,} values or "
                f"{_MAX_ALIASED_CHARACTERS:,} characters, the limit. Use fewer inside each other.",
            )
        if depth > MAX_DEPTH:
            raise self._error(offset, _TOO_DEEP)
        if isinstance(value, dict | list):
            for part in [*value, *value.values()] if isinstance(value, dict) else value:
                self._charge(part, offset, depth + 1)

    def _start(self, event: Any) -> None:
        start = event.start_mark.index
        if len(self.open) >= MAX_DEPTH:
            raise self._error(start, _TOO_DEEP)
        if event.tag and event.tag.removeprefix(_STANDARD_TAG) not in ("map", "seq", "!"):
            raise self._unknown_tag(start)
        kind = dict if type(event) is yaml.MappingStartEvent else list
        span = Span(start, start, "flow" if event.flow_style else "block", kind())
        self.open.append(_Open(kind(), span, event.anchor))

    def _end(self, event: Any) -> None:
        done = self.open.pop()
        if done.span.style == "flow":
            done.span.end = event.end_mark.index
        self._add(done.value, done.span, done.anchor)

    def _add(self, value: Any, span: Span, anchor: str | None) -> None:
        if anchor:
            self.anchors[anchor] = value, span
            span.shared = True
        if not self.open:
            self.documents.append((value, span))
            return
        parent = self.open[-1]
        parent.span.end = span.end
        if type(parent.value) is list:
            parent.value.append(value)
            parent.span.children.append(span)
        elif parent.key is None:
            parent.key = value if type(value) is str else self._key(value, span)
            parent.key_start, parent.key_end = span.start, span.end
        else:
            span.key_start, span.key_end = parent.key_start, parent.key_end
            if parent.key is _MERGE:
                self._merge(parent, value, span)
            else:
                if parent.key in parent.value:
                    self._repeat(parent, value)
                parent.value[parent.key], parent.span.children[parent.key] = value, span
            parent.key = None

    def _key(self, value: Any, span: Span) -> Any:
        if value is None or isinstance(value, dict | list):
            template = yaml_text.template_problem(self.source.line(self.source.line_at(span.start)))
            raise self._error(span.start, template or "a key must be text. Put it in quotes.")
        return value if value is _MERGE else yaml_text.as_text(value)

    def _repeat(self, parent: _Open, value: Any) -> None:
        if parent.merged and parent.key in parent.merged:
            parent.merged.remove(parent.key)
        elif parent.value[parent.key] != value:
            first = self.source.line_at(parent.span.children[parent.key].key_start)
            fix = "start a new list item with '- '" if self.open[1:] else "put --- between objects"
            problem = f"this key has another value on line {first}. Keep one, or {fix}."
            raise self._error(parent.key_start, problem)

    def _merge(self, parent: _Open, value: Any, span: Span) -> None:
        """As in kubectl, `<<` overrides the keys above it, and in a list the first one wins."""
        parts = zip(value, span.children, strict=True) if type(value) is list else [(value, span)]
        for part, part_span in reversed(list(parts)):
            if not isinstance(part, dict):
                raise self._error(span.start, "<< merges mappings only. Write it like <<: *base.")
            parent.value.update(part)
            parent.span.children.update(part_span.children)
            parent.merged = {*(parent.merged or ()), *part}
        parent.span.shared = True

    def _wants_key(self) -> bool:
        return bool(self.open) and type(self.open[-1].value) is dict and self.open[-1].key is None

    def _path(self) -> FieldPath:
        steps = [
            len(parent.value) if type(parent.value) is list else parent.key for parent in self.open
        ]
        return tuple(step for step in steps if isinstance(step, str | int))

    def _unknown_tag(self, offset: int) -> InvalidSpec:
        return self._error(
            offset, "a ! starts a YAML tag, which Kubernetes would drop. Put the value in quotes."
        )

    def _error(self, offset: int, problem: str) -> InvalidSpec:
        return self.source.error(offset, problem, self._path())


def _explain(error: yaml.MarkedYAMLError, source: SourceText, path: FieldPath) -> InvalidSpec:
    at = error.problem_mark.index if error.problem_mark else 0
    opened = error.context_mark.index if error.context_mark else at
    complaint = f"{error.context} {error.problem}"
    offset, advice = next(
        (
            (opened if from_start else at, advice)
            for words, from_start, advice in _BY_COMPLAINT
            if re.search(words, complaint)
        ),
        (at, _OTHERWISE),
    )
    # A line with no proper key runs on into the next, and only there does the parser object.
    above = max(source.text.rfind("\n", 0, at), 0)
    for suspect in (offset, at, *([above] if re.search("mapping values|flow", complaint) else [])):
        if problem := line_problem(source.line(source.line_at(suspect))):
            return source.error(suspect, problem, path)
    return source.error(offset, advice, path)


def line_problem(line: str) -> str | None:
    """What is visibly wrong with a line that did not parse."""
    code = re.sub(r"(^|\s)#.*", "", line)
    known = (problem for pattern, problem in _BY_LINE.items() if re.search(pattern, line))
    return (
        yaml_text.template_problem(code) or yaml_text.character_problem(code) or next(known, None)
    )
