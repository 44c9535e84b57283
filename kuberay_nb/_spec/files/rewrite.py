"""Change a document's text as little as possible, so that comments, quotes and layout stay."""

from __future__ import annotations

import difflib
import json
import re
from typing import Any, NamedTuple

from kuberay_nb._core.manifest import Tree, identity
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.yaml_text import SourceText, Span


class TextEdit(NamedTuple):
    start: int
    end: int
    text: str


def same(left: Any, right: Any) -> bool:
    """Equality in which true is not 1."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def orphans_written_out(source: SourceText, edits: list[TextEdit]) -> list[TextEdit]:
    """The edits that put its value in place of each alias whose anchor these edits remove."""

    def goes(offset: int) -> bool:
        return any(edit.start <= offset < edit.end for edit in edits)

    return [
        TextEdit(alias.start, alias.end, yaml_text.dump_json(value))
        for alias, anchor, value in source.aliases
        if goes(anchor.start) and not goes(alias.start)
    ]


class Rewriter:
    """Each method gives the edits for one value, or None if its parent must write it anew."""

    def __init__(self, text: str) -> None:
        self.text = text

    def document(self, old: Any, new: Any, span: Span) -> list[TextEdit]:
        edits = self._value(old, new, span, in_flow=False)
        return self.whole(new, span) if edits is None else edits

    def whole(self, new: Any, span: Span) -> list[TextEdit]:
        if span.style == "flow":
            return [self._as_json(new, span)]
        block = _block(new, self._column(span.start)).lstrip(" ")
        return [TextEdit(span.start, self._line_end(span), block)]

    def _value(self, old: Any, new: Any, span: Span, *, in_flow: bool) -> list[TextEdit] | None:
        if same(old, new):
            return []
        if span.style == "block":
            if type(old) is not type(new) or not new:
                return None
            return (self._mapping if isinstance(new, dict) else self._list)(old, new, span)
        if span.style == "flow" and (old or in_flow):
            return self._flow(old, new, span)
        if in_flow:
            return [self._as_json(new, span)]
        return self._scalar(new, span)

    def _scalar(self, new: Any, span: Span) -> list[TextEdit] | None:
        has_room = span.style not in ("|", ">") and span.start < span.end
        if not has_room or (new and isinstance(new, dict | list)) or "\n" in str(new):
            return None
        text = yaml_text.dump([new])[2:].rstrip("\n")
        if isinstance(new, str) and span.style == '"':
            text = yaml_text.dump_json(new)
        elif isinstance(new, str) and span.style == "'" and text == new:
            text = "'" + new.replace("'", "''") + "'"
        return None if "\n" in text else [TextEdit(self._after_anchor(span), span.end, text)]

    def _flow(self, old: Any, new: Any, span: Span) -> list[TextEdit]:
        steps = _steps(old)
        if type(old) is not type(new) or set(steps) != set(_steps(new)) or span.shared:
            return [self._as_json(new, span)]
        return [
            edit
            for step in steps
            for edit in self._value(old[step], new[step], span.children[step], in_flow=True) or ()
        ]

    def _mapping(self, old: Tree, new: Tree, span: Span) -> list[TextEdit] | None:
        # Keys that came by `<<` stand elsewhere. They can be overridden, but not removed.
        own = {k: at for k, at in span.children.items() if span.start <= at.key_start < span.end}
        if not own or old.keys() - new.keys() - own.keys():
            return None
        if any(self._is_explicit_key(child.key_start) for child in own.values()):
            return None
        column = min(self._column(child.key_start) for child in own.values())
        edits, additions = [], []
        after = self._line_end(span)
        for key, value in new.items():
            if key in own:
                edits += self._entry(old[key], value, own[key], column)
                after = after if span.shared else self._line_end(own[key])
            elif key not in old or not same(old[key], value):
                additions.append(TextEdit(after, after, "\n" + _block({key: value}, column)))
        removals = [self._removal(own[key].key_start, own[key]) for key in old if key not in new]
        return _joined(edits, additions, removals)

    def _entry(self, old: Any, new: Any, span: Span, column: int) -> list[TextEdit]:
        edits = self._value(old, new, span, in_flow=False)
        if edits is not None:
            return edits
        block = _block({"k": new}, column).lstrip(" ").removeprefix("k")
        return [TextEdit(span.key_end, self._line_end(span), block)]

    def _list(self, old: list[Any], new: list[Any], span: Span) -> list[TextEdit] | None:
        items = span.children
        dashes = [self.text.rfind("-", 0, item.start) for item in items]
        column = self._column(dashes[0])
        if not self._starts_line(dashes[0]):
            return None
        matcher = difflib.SequenceMatcher(None, [*map(identity, old)], [*map(identity, new)], False)
        edits, additions, removals = [], [], []
        for _, first, stop, new_first, new_stop in matcher.get_opcodes():
            paired = min(stop - first, new_stop - new_first)
            for at, value in enumerate(new[new_first : new_first + paired], first):
                inner = self._value(old[at], value, items[at], in_flow=False)
                anew = TextEdit(
                    dashes[at], self._line_end(items[at]), _block([value], column).lstrip()
                )
                edits += [anew] if inner is None else inner
            removals += [self._removal(dashes[at], items[at]) for at in range(first + paired, stop)]
            if added := new[new_first + paired : new_stop]:
                after = self._line_end(items[stop - 1]) if stop else dashes[0] - column - 1
                additions.append(TextEdit(after, after, "\n" + _block(added, column)))
        return _joined(edits, additions, removals)

    def _removal(self, start: int, span: Span) -> TextEdit | None:
        if not self._starts_line(start):
            return None
        return TextEdit(start - self._column(start) - 1, self._line_end(span), "")

    def _as_json(self, new: Any, span: Span) -> TextEdit:
        start = self._after_anchor(span)
        line = self.text[start - self._column(start) : start]
        margin = line[: len(line) - len(line.lstrip())]
        inner = re.compile(r"\n([ \t]*)\S").search(self.text, start, span.end)
        indent = (inner[1][len(margin) :] or "  ") if inner else None
        text = yaml_text.dump_json(new, indent=indent).replace("\n", "\n" + margin)
        return TextEdit(start, span.end, text)

    def _after_anchor(self, span: Span) -> int:
        anchor = re.compile(r"&\S+\s+").match(self.text, span.start, span.end)
        return anchor.end() if anchor else span.start

    def _column(self, offset: int) -> int:
        return offset - self.text.rfind("\n", 0, offset) - 1

    def _is_explicit_key(self, offset: int) -> bool:
        """`? key`, as YAML writes a key that is empty, very long or of several lines."""
        return self.text[offset - self._column(offset) : offset].rstrip().endswith("?")

    def _starts_line(self, offset: int) -> bool:
        start = offset - self._column(offset)
        return start > 0 and not self.text[start:offset].strip()

    def _line_end(self, span: Span) -> int:
        """The end of a value's last line. A block of text counts the blank lines after it."""
        end = span.end
        while end > span.key_start and self.text[end - 1] in " \n":
            end -= 1
        found = self.text.find("\n", end)
        return len(self.text) if found < 0 else found


def _joined(
    edits: list[TextEdit], additions: list[TextEdit], removals: list[TextEdit | None]
) -> list[TextEdit] | None:
    """Combine edits, with a child's additions first. None if a removal is impossible."""
    return None if None in removals else [*edits, *additions, *filter(None, removals)]


def _block(value: Any, column: int) -> str:
    text = yaml_text.dump(value).removesuffix("...\n").removesuffix("\n")
    return re.sub(r"^(?=.)", " " * column, text, flags=re.M)


def _steps(value: Any) -> list[Any]:
    return list(range(len(value)) if isinstance(value, list) else value)
