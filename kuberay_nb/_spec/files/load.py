"""Open a design from a file."""

from __future__ import annotations

import dataclasses
import difflib
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig_mapping, dig_text, plain_copy
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.documents import Document
from kuberay_nb._spec.files.origin import Origin, digest_of
from kuberay_nb._spec.files.placeholders import names_in, value_texts
from kuberay_nb._spec.files.sources import KUSTOMIZATIONS, Readable, Source, read_source
from kuberay_nb._spec.files.text import FilePath, decode
from kuberay_nb._spec.kinds import SPEC_TYPES, Spec, spec_of
from kuberay_nb._spec.workload import WorkloadSpec

_PASS_ONE = "Pass a RayCluster manifest."
_OTHER_FILES = {
    ("head", "worker"): "these are values for a Helm chart. Open their file, with its chart.",
    ("cluster_name", "provider"): f"this is a config for `ray up`, not for KubeRay. {_PASS_ONE}",
    ("apiVersion", "name", "version"): "this describes a Helm chart. Pass the path of its folder.",
    ("nbformat",): f"this is a notebook. {_PASS_ONE}",
    ("version", "profiles"): (
        "these are profiles, not a manifest. In Python, kn.profiles() reads them."
    ),
    ("version", "inventory"): (
        "this is an inventory, not a manifest. In Python, kn.preflight takes it."
    ),
}


def load(
    path: Readable,
    *,
    name: str | None = None,
    values: Mapping[str, Any] | None = None,
    chart: FilePath | None = None,
) -> Spec:
    """The RayCluster, RayJob or RayService in a YAML or JSON file, with every field kept.

    `path` may also be a stream, `"-"` for standard input, a kustomize folder, a Helm chart, or Helm
    values; `kubectl` and `helm` render those. A list of values is layered, and the last wins. Their
    `chart` is a folder, a `.tgz`, a URL, `"repo/name"` or `"repo/name:version"`.

    `name`, `"namespace/name"` or `"RayJob/name"` picks one among several; otherwise a RayCluster
    goes before the other kinds. `values` fills `$NAME` and `${NAME}`; the others stay as text.

    Example:
        spec = kn.load("cluster.yaml", values={"KSA_NAME": "trainer"})
        spec = kn.load(["base.yaml", "prod.yaml"], chart="kuberay/ray-cluster")
    """
    return load_source(read_source(path, chart=chart), name=name, values=values)


def load_text(text: str | bytes, *, file: str = "The text", **options: Any) -> Spec:
    """Like `load`, for a file's contents. `file` stands for it in errors."""
    text = text if isinstance(text, str) else decode(bytes(text), name=file)
    return load_source(Source(text, file), **options)


def load_source(
    source: Source, *, name: str | None = None, values: Mapping[str, Any] | None = None
) -> Spec:
    """Like `load`, for what has been read already."""
    documents = source.documents(values)
    document = _choose(documents, source.text_name, name)
    spec = spec_of(document.content)
    if isinstance(spec, WorkloadSpec):
        spec._keep_mounted(_config_maps(documents, spec.namespace))
    templates = [document.written for document in documents] if values else []
    # `values` may be the whole environment, of which a draft must keep nothing else.
    texts = value_texts(values or {})
    origin = Origin.of(document.content, {n: texts[n] for n in names_in(templates) if n in texts})
    if source.path:
        origin.seen[source.path, origin.names[-1]] = digest_of(document.written)
    vars(spec)["_origin"] = dataclasses.replace(
        origin, real_path=source.path, templates=(*templates,), is_rendered=source.is_rendered
    )
    return spec


def _config_maps(documents: list[Document], namespace: str | None) -> Iterator[Tree]:
    for document in documents:
        own = Origin.of(document.content).namespace
        if _kind(document) == "ConfigMap" and (own == namespace or None in (own, namespace)):
            yield plain_copy(document.content)


def _choose(documents: list[Document], file: str, name: str | None) -> Document:
    name = None if name is None else arguments.text(name, "name")
    designs = [doc for doc in documents if _kind(doc) in SPEC_TYPES]
    if not designs:
        raise no_design(documents, file)
    chosen = [doc for doc in designs if name in (None, *_names(doc), _name_with_kind(doc))]
    if not chosen:
        kinds = " or ".join(dict.fromkeys(map(_kind, designs)))
        known = dict.fromkeys(name_of(doc.content) for doc in designs)
        raise InvalidSpec(f"{file} has no {kinds} {name!r}. {arguments.suggestion(name, known)}")
    chosen = [doc for doc in chosen if _kind(doc) == "RayCluster"] or chosen
    if len(chosen) > 1:
        is_mixed = len(set(map(_kind, chosen))) > 1
        names = {doc: _name_with_kind(doc) if is_mixed else _names(doc)[-1] for doc in chosen}
        listed = ", ".join(f"{names[doc]!r} (line {doc.line_of()})" for doc in chosen[:10])
        fix = "Pick one with name=." if len({*names.values()}) > 1 else "Give each its own name."
        kinds = "designs" if is_mixed else f"{_kind(chosen[0])}s"
        raise InvalidSpec(f"{file} holds {len(chosen)} {kinds}: {listed}. {fix}")
    return chosen[0]


def _kind(document: Document) -> str:
    return dig_text(document.content, "kind") or ""


def _names(document: Document) -> tuple[str, ...]:
    return Origin.of(document.content).names


def _name_with_kind(document: Document) -> str:
    return f"{_kind(document)}/{name_of(document.content)}"


def no_design(documents: list[Document], file: str) -> InvalidSpec:
    """The error that says what a file holds in place of a design."""
    kinds = [dig_text(document.content, "kind") for document in documents]
    for document, kind in zip(documents, kinds, strict=True):
        where = f"{file}, line {document.line_of(('kind',))}"
        if kind and (meant := _resembled_kind(kind)):
            return InvalidSpec(f"{where}, kind: this is misspelt. Write exactly {meant}.")
        if kind == "Kustomization" or Path(file).name in KUSTOMIZATIONS:
            return InvalidSpec(f"{file} is a kustomization. Pass the path of its folder.")
        if kind is None:
            return InvalidSpec(f"{where}: {_without_kind(document)}")
    held = ", ".join(sorted({kind for kind in kinds if kind and kind.isalnum()})) or "other things"
    held = held if kinds else "an empty list"
    return InvalidSpec(f"{file} holds no RayCluster, RayJob or RayService, only {held}.")


def _resembled_kind(kind: str) -> str | None:
    letters = unicodedata.normalize("NFKC", kind[:30]).lower()
    known = {name.lower(): name for name in SPEC_TYPES}
    close = difflib.get_close_matches(letters, known, n=1, cutoff=0.851)
    return known[close[0]] if close else None


def _without_kind(document: Document) -> str:
    keys = document.content.keys()
    if other := next((what for marks, what in _OTHER_FILES.items() if keys >= {*marks}), None):
        return other
    inside = dig_mapping(document.content, "spec")
    marks = {"rayClusterSpec": "RayJob", "entrypoint": "RayJob", "rayClusterConfig": "RayService"}
    kind = next((kind for key, kind in marks.items() if key in inside), "RayCluster")
    return f"this object has no kind. Add 'kind: {kind}' at its top level."
