"""Save one object into a file, and leave the rest of the file as it is."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, InvalidSpec
from kuberay_nb._core.manifest import Tree, dig_text, plain_copy, put
from kuberay_nb._spec.base import Origin, digest_of, name_of
from kuberay_nb._spec.code_files import is_packed
from kuberay_nb._spec.files import placeholders, yaml_text
from kuberay_nb._spec.files.documents import Document, Root, objects_in, parse_roots
from kuberay_nb._spec.files.rewrite import Rewriter, TextEdit, same
from kuberay_nb._spec.files.text import (
    LINE_END,
    FilePath,
    as_path,
    decode_exactly,
    encode,
    read_bytes,
    unify_line_ends,
    write_atomically,
)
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
) -> None:
    """Write a manifest, and the ConfigMaps that it mounts, into a new or existing file."""
    if replace is not None:
        replace = arguments.text(
            replace, f"replace names a {manifest.get('kind')} of the file, so it"
        )
    if arguments.flag(add, "add") and replace is not None:
        raise InvalidSpec("replace= and add=True contradict each other. Give one.")
    target = SaveTarget(path, example="cluster.yaml")
    draft, documents = target.draft, target.documents
    # As it will read back: a date in the manifest becomes text.
    manifest = parse_roots(yaml_text.dump(manifest), name="The manifest")[0].value
    kept = manifest
    if slot := _find_slot(documents, manifest, origin, replace, add=add, file=draft.name):
        kept = placeholders.restore(slot.content, manifest, origin.values if origin else {})
        if origin and replace is None and not same(slot.content, kept):
            _refuse_to_undo_edits(slot, origin)
        text = draft.with_object(slot, kept)
    else:
        text = draft.with_another(manifest, as_json=target.is_json)
    for config_map in configmaps:
        draft = _Draft(text, draft.name)
        text = _with_config_map(draft, config_map, slot, origin, as_json=target.is_json)
    target.write(text)
    if origin:
        origin.seen.add(digest_of(kept))


def _refuse_to_undo_edits(slot: Document, origin: Origin) -> None:
    """Raise if the object changed in the file since it was loaded, as in an editor or by git."""
    now = _origin_of(slot, origin.values)
    is_its_own = _was_loaded_from(origin, slot.file) and _matching({slot: now}, origin)
    if is_its_own and digest_of(slot.written) not in origin.seen:
        error = EditedMeanwhile(
            f"Nothing was saved: {now.name!r} in {slot.file} has changed since this design was "
            f"loaded. Load it again, or pass replace={now.names[-1]!r} to undo that change."
        )
        error.name = now.names[-1]
        raise error


def _origin_of(document: Document, values: Mapping[str, str]) -> Origin:
    metadata = {"metadata": document.content.get("metadata")}
    return Origin.of(placeholders.substitute(metadata, values))


def _was_loaded_from(origin: Origin, file: str) -> bool:
    return origin.real_path == os.path.realpath(as_path(file))


def _with_config_map(
    draft: _Draft,
    config_map: Tree,
    former: Document | None,
    origin: Origin | None,
    *,
    as_json: bool,
) -> str:
    """Put a ConfigMap in place of the one of its name, or of files that nothing mounts now."""
    values = origin.values if origin else {}
    documents = objects_in(draft.roots)
    filled = {doc: placeholders.substitute(doc.content, values) for doc in documents}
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
    if not slots:
        return draft.with_another(config_map, as_json=as_json)
    return draft.with_object(slots[0], placeholders.restore(slots[0].content, config_map, values))


def _packed_in(value: object) -> set[str]:
    """The ConfigMaps from `files=` that an object of any kind mounts."""
    if isinstance(value, list):
        return set().union(*map(_packed_in, value))
    if not isinstance(value, dict):
        return set()
    name = dig_text(value, "configMap", "name") or ""
    return {name} if is_packed(name) else _packed_in(list(value.values()))


class SaveTarget:
    """The file that a save goes into, as it is now. One that is not there reads as empty."""

    def __init__(
        self, path: FilePath, *, example: str, check: Callable[[Document], object] | None = None
    ) -> None:
        file, name = as_path(path), os.fspath(path)
        exists = os.path.exists(file)  # noqa: PTH110 (Path's own raises for too long a name)
        if exists and not file.is_file():
            raise InvalidSpec(f"{name} is a folder or a device. Name a file, such as {example}.")
        self.is_json = file.suffix.lower() == ".json"
        self._file, self._before = file, read_bytes(file) if exists else b""
        try:
            text, self._encoding = decode_exactly(self._before, name=name)
            self.draft = _Draft(text, name)
            self.documents = objects_in(self.draft.roots)
            if check:
                for document in self.documents:
                    check(document)
        except InvalidSpec as error:
            raise InvalidSpec(
                "Nothing was saved, because the file that is there cannot be read. Fix it, or "
                f"choose another path. {error}"
            ) from None

    def write(self, text: str) -> None:
        if (after := encode(text, self._encoding)) != self._before:
            write_atomically(self._file, after)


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
        _matching(peers, origin) if origin and _was_loaded_from(origin, file) and not add else []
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


class _Draft:
    """A file's exact text. Each change is read back, and returned only if it says what it must."""

    def __init__(self, exact: str, name: str) -> None:
        self.exact, self.name = exact, name
        self.text = unify_line_ends(exact.lstrip("\ufeff"))
        self.roots = parse_roots(self.text, name=name)

    def with_object(self, slot: Document, manifest: Tree) -> str:
        holder = {"root": plain_copy(slot.root.value)}
        put(holder, ("root", *slot.path), manifest)
        return self._with_root(slot.root, holder["root"])

    def with_another(self, manifest: Tree, *, as_json: bool) -> str:
        if self.roots and self.roots[0].span().style == "flow":
            return self._with_root(self.roots[-1], _as_list(self.roots[-1].value, manifest))
        gap = "\n" if self.text and not self.text.endswith("\n") else ""
        if self.roots and not re.search(r"\n---\s*\Z", self.text):
            gap += "---\n"
        if as_json and not self.text.strip():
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
        draft: _Draft | None = self
        for _ in range(_ROUNDS):
            if draft is None or len(draft.roots) != len(wanted):
                break
            if draft._parses_to(wanted):
                return draft.exact
            now = draft.roots[at]
            draft = draft._edited(Rewriter(now.source.text).document(now.value, value, now.span()))
        draft = self._edited(Rewriter(root.source.text).whole(value, root.span()))
        if draft and draft._parses_to(wanted):
            return draft.exact
        raise self._refusal()

    def _edited(self, edits: list[TextEdit]) -> _Draft | None:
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
            return _Draft("".join(pieces) + self.exact[done:], self.name)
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
