"""Save one object into a file, and leave the rest of the file as it is."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, InvalidSpec
from kuberay_nb._core.manifest import Tree, dig_text, plain_copy, put
from kuberay_nb._core.redaction import secrets_in
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.code_files import is_packed
from kuberay_nb._spec.files import placeholders, yaml_text
from kuberay_nb._spec.files.documents import Document, Root, objects_in, parse_roots
from kuberay_nb._spec.files.origin import Origin, digest_of
from kuberay_nb._spec.files.rewrite import Rewriter, TextEdit, orphans_written_out, same
from kuberay_nb._spec.files.sources import role_in_rendering
from kuberay_nb._spec.files.text import (
    LINE_END,
    FilePath,
    as_path,
    decode_exactly,
    encode,
    unify_line_ends,
)
from kuberay_nb._spec.files.write import update_file
from kuberay_nb._spec.files.yaml_text import SourceText

# An edit under an anchor changes its aliases too, which the next round puts back.
_ROUNDS = 6


class EditedMeanwhile(Conflict):
    name: str
    """The `replace=` that saves over the edit."""


def save(
    manifest: Tree,
    path: FilePath,
    *,
    origin: Origin | None = None,
    replace: str | None = None,
    add: bool = False,
    configmaps: Sequence[Tree] = (),
    start: str = "",
) -> None:
    """Write a manifest, and the ConfigMaps that it mounts, into a new or existing file.

    A new file begins as the text `start`, if that still holds the object of `origin`.
    """
    if replace is not None:
        replace = arguments.text(
            replace, f"replace names a {manifest.get('kind')} of the file, so it"
        )
    if arguments.flag(add, "add") and replace is not None:
        raise InvalidSpec("replace= and add=True contradict each other. Give one.")
    # As it will read back: a date in the manifest becomes text.
    kept = manifest = parse_roots(yaml_text.dump(manifest), name="The manifest")[0].value

    def change(draft: Draft) -> str:
        if role := role_in_rendering(draft.text, path):
            raise Conflict(f"Nothing was saved: {path} holds {role}. Save to a new file.")
        if start and origin and not draft.exact:
            with contextlib.suppress(InvalidSpec, Conflict):
                return written_into(Draft(start, draft.name), origin.names[-1])
        return written_into(draft, replace)

    def written_into(draft: Draft, replace: str | None) -> str:
        nonlocal kept
        slot = _find_slot(draft.documents, manifest, origin, replace, add=add, file=draft.name)
        kept = _with_placeholders(manifest, slot, origin)
        if slot and origin and replace is None and not same(slot.content, kept):
            _refuse_to_undo_edits(slot, origin)
        text = draft.with_object(slot, kept) if slot else draft.with_another(kept)
        for config_map in configmaps:
            text = _with_config_map(Draft(text, draft.name), config_map, slot, origin)
        return text

    edit_file(path, change)
    if origin:
        origin.seen[_real(path), Origin.of(manifest).names[-1]] = digest_of(kept)


def edit_file(
    path: FilePath,
    change: Callable[[Draft], str],
    *,
    check: Callable[[Document], object] = lambda document: None,
) -> None:
    """Give a YAML or JSON file the text that `change` makes of it, in the encoding that it has."""

    def edited(before: bytes) -> bytes:
        name = os.fspath(path)
        try:
            text, encoding = decode_exactly(before, name=name)
            draft = Draft(text, name)
            for document in draft.documents:
                check(document)
        except InvalidSpec as error:
            raise InvalidSpec(
                "Nothing was saved, because the file that is there cannot be read. Fix it, or "
                f"choose another path. {error}"
            ) from None
        return encode(change(draft), encoding)

    update_file(path, edited)


def _with_placeholders(manifest: Tree, slot: Document | None, origin: Origin | None) -> Tree:
    """Put back the placeholders of the object that it replaces, and those of any credential."""
    if origin is None:
        return manifest
    replaced = slot.content if slot else None
    kept: Tree = placeholders.restore(replaced, manifest, origin.values)
    safe = origin.unfilled(kept, replaced=replaced)
    # An edit may have quoted a value so that it is no longer found in its text.
    left = {*secrets_in(safe)}.difference(secrets_in([replaced, origin.templates]))
    if name := next((name for name, text in origin.secrets.items() if text in left), None):
        raise InvalidSpec(
            f"Nothing was saved: the file would hold the credential that filled ${name}. Load it "
            "with that placeholder unfilled, and make the edit again."
        )
    if safe != kept:
        warnings.warn(
            "Placeholders that stand for credentials are saved unfilled. Pass values= when you "
            "load this file, or use to_yaml() for text with every value.",
            stacklevel=2,
        )
    return safe


def _refuse_to_undo_edits(slot: Document, origin: Origin) -> None:
    """Raise if the object changed since it was loaded or saved, as in an editor or by git."""
    now, file = _origin_of(slot, origin.values), _real(slot.file)
    # A namespace may have been added to it meanwhile.
    seen = origin.seen.get((file, now.names[-1])) or origin.seen.get((file, now.name))
    if seen is None and origin.real_path == file and _matching({slot: now}, origin):
        seen = origin.seen[file, origin.names[-1]]
    if seen is None and origin.is_rendered:
        raise Conflict(
            f"Nothing was saved: this design was rendered, and {slot.file} may be one of its "
            f"sources. Save to a new file. In Python, replace={now.names[-1]!r} saves over it."
        )
    if seen not in (None, digest_of(slot.written)):
        error = EditedMeanwhile(
            f"Nothing was saved: {now.name!r} in {slot.file} has changed since this design was "
            f"loaded. Load it again, or pass replace={now.names[-1]!r} to undo that change."
        )
        error.name = now.names[-1]
        raise error


def _origin_of(document: Document, values: Mapping[str, str]) -> Origin:
    metadata = {"metadata": document.content.get("metadata")}
    return Origin.of(placeholders.substitute(metadata, values))


def _real(path: FilePath) -> str:
    return os.path.realpath(as_path(path))


def _with_config_map(
    draft: Draft, config_map: Tree, former: Document | None, origin: Origin | None
) -> str:
    """Put a ConfigMap in place of the one of its name, or of files that nothing mounts now."""
    values = origin.values if origin else {}
    filled = {doc: placeholders.substitute(doc.content, values) for doc in draft.documents}
    peers = {d: Origin.of(held) for d, held in filled.items() if held.get("kind") == "ConfigMap"}
    slots = _matching(peers, Origin.of(config_map))
    if slots and any(filled[slots[0]].get(k) != config_map.get(k) for k in ("data", "binaryData")):
        raise Conflict(
            f"Nothing was saved: {draft.name} holds the ConfigMap {name_of(config_map)!r} with "
            "other content. Load the file again, or choose another path."
        )
    if not slots and former and is_packed(name_of(config_map)):
        unused = _packed_in(former.content).difference(*map(_packed_in, filled.values()))
        slots = [doc for doc, peer in peers.items() if peer.name in unused]
    kept = _with_placeholders(config_map, slots[0] if slots else None, origin)
    return draft.with_object(slots[0], kept) if slots else draft.with_another(kept)


def _packed_in(value: object) -> set[str]:
    """The ConfigMaps from `files=` that an object of any kind mounts."""
    if isinstance(value, list):
        return set().union(*map(_packed_in, value))
    if not isinstance(value, dict):
        return set()
    name = dig_text(value, "configMap", "name") or ""
    return {name} if is_packed(name) else _packed_in(list(value.values()))


def _find_slot(
    documents: list[Document],
    manifest: Tree,
    origin: Origin | None,
    replace: str | None,
    *,
    add: bool,
    file: str,
) -> Document | None:
    """The object that the manifest takes the place of, or None if it is to be added."""
    kind, name = manifest.get("kind"), name_of(manifest)
    values = origin.values if origin else {}
    peers = {d: _origin_of(d, values) for d in documents if d.content.get("kind") == kind}
    same_name = _matching(peers, Origin.of(manifest))
    # In another file, the name that it was loaded under may be someone else's.
    former = (
        _matching(peers, origin) if origin and origin.real_path == _real(file) and not add else []
    )
    if replace is not None:
        former = [doc for doc, peer in peers.items() if replace in peer.names]
        if not former:
            raise InvalidSpec(f"{file} has no {kind} {replace!r} to replace. Leave replace= out.")
    slots = former or same_name
    if len(slots) > 1 or (same_name and slots[0] not in same_name):
        lines = " and ".join(str(doc.line_of()) for doc in dict.fromkeys([*slots, *same_name]))
        raise Conflict(
            f"Nothing was saved: {name!r} could stand for the {kind}s on lines {lines} of {file}. "
            "Give each its own name, or choose another path."
        )
    if slots or add:
        return slots[0] if slots else None
    if peers:
        other = next(iter(peers.values())).names[-1]
        raise Conflict(
            f"Nothing was saved: {file} holds another {kind}, {other!r}. Pass replace={other!r} "
            "to take its place, or add=True to keep both."
        )
    if any(dig_text(doc.content, "kind") is None for doc in documents):
        raise Conflict(f"Nothing was saved: {file} is not a Kubernetes manifest. Choose another.")
    return None


def _matching(peers: Mapping[Document, Origin], wanted: Origin) -> list[Document]:
    """The same name and namespace, or else the same name where one of the two has no namespace."""
    named = {doc: peer.namespace for doc, peer in peers.items() if peer.name == wanted.name}
    exact = [doc for doc, namespace in named.items() if namespace == wanted.namespace]
    return exact or [doc for doc, space in named.items() if None in (space, wanted.namespace)]


class Draft:
    """A file's exact text. Each change is read back, and returned only if it says what it must."""

    def __init__(self, exact: str, name: str) -> None:
        self.exact, self.name = exact, name
        self.text = unify_line_ends(exact.lstrip("\ufeff"))
        self.roots = parse_roots(self.text, name=name)

    @cached_property
    def documents(self) -> list[Document]:
        return objects_in(self.roots)

    def with_object(self, slot: Document, manifest: Tree) -> str:
        holder = {"root": plain_copy(slot.root.value)}
        put(holder, ("root", *slot.path), manifest)
        return self._with_root(slot.root, holder["root"])

    def with_another(self, manifest: Tree) -> str:
        if self.roots and self.roots[0].span().style == "flow":
            return self._with_root(self.roots[-1], _as_list(self.roots[-1].value, manifest))
        gap = "\n" if self.text and not self.text.endswith("\n") else ""
        if self.roots and not re.search(r"\n---\s*\Z", self.text):
            gap += "---\n"
        if self.name.lower().endswith(".json") and not self.text.strip():
            addition = yaml_text.dump_json(manifest, indent="  ") + "\n"
        else:
            addition = yaml_text.dump(manifest)
        draft = self._edited([TextEdit(len(self.text), len(self.text), gap + addition)])
        if draft and draft._parses_to([*self._values(), manifest]):
            return draft.exact
        raise self._refusal()

    def _with_root(self, root: Root, value: Any) -> str:
        at, wanted = self.roots.index(root), self._values()
        wanted[at] = value
        draft: Draft | None = self
        for _ in range(_ROUNDS):
            if draft is None or len(draft.roots) != len(wanted):
                break
            if draft._parses_to(wanted):
                return draft.exact
            now = draft.roots[at]
            edits = Rewriter(now.source.text).document(now.value, value, now.span())
            draft = draft._edited([*edits, *orphans_written_out(now.source, edits)])
        draft = self._edited(Rewriter(root.source.text).whole(value, root.span()))
        if draft and draft._parses_to(wanted):
            return draft.exact
        raise self._refusal()

    def _edited(self, edits: list[TextEdit]) -> Draft | None:
        source, ends = SourceText(self.text, self.name), list(LINE_END.finditer(self.exact))
        starts = [len(self.exact) - len(self.exact.lstrip("\ufeff")), *(end.end() for end in ends)]
        newline = Counter(end[0] for end in ends).most_common(1)[0][0] if ends else "\n"

        def exact_offset(offset: int) -> int:
            return starts[source.line_at(offset) - 1] + source.column_at(offset)

        pieces, done = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self.exact[done : exact_offset(start)], text.replace("\n", newline)]
            done = exact_offset(end)
        try:
            return Draft("".join(pieces) + self.exact[done:], self.name)
        except InvalidSpec:
            return None

    def _values(self) -> list[Any]:
        return [root.value for root in self.roots]

    def _parses_to(self, values: list[Any]) -> bool:
        return same(self._values(), values)

    def _refusal(self) -> InvalidSpec:
        return InvalidSpec(
            f"Nothing was saved: {self.name} cannot take this change without harm to the rest of "
            "it. Save to a new file."
        )


def _as_list(value: Any, manifest: Tree) -> Any:
    """JSON has no `---`, so several objects need a List."""
    if isinstance(value, list):
        return [*value, manifest]
    if value.get("kind") == "List":
        return {**value, "items": [*(value.get("items") or ()), manifest]}
    return {"apiVersion": "v1", "kind": "List", "items": [value, manifest]}
