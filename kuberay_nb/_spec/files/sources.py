"""Turn whatever holds a design into text: a file, a stream, a kustomization or a Helm chart."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeGuard

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._spec.files import render, templates
from kuberay_nb._spec.files.documents import Document, parse_documents
from kuberay_nb._spec.files.text import MAX_BYTES, FilePath, as_path, decode, opened, read_text

Input = FilePath | IO[str] | IO[bytes]
Readable = Input | Sequence[Input]
"""Several are layers of Helm values."""

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_RAY_VALUES = ("head", "worker", "additionalWorkerGroups")
_VALUES_NAME = re.compile(r"(?i)(^|[-_./\\])values([-_.][^/\\]*)?\.(ya?ml|json)$")


class ChartNeeded(InvalidSpec):
    """Helm values were given without their chart."""


@dataclasses.dataclass(frozen=True)
class Source:
    """The text of some manifests, and the `name` by which the user knows where it came from."""

    text: str = dataclasses.field(repr=False)
    name: str
    path: str | None = None
    """The real path of the file that holds this very text."""
    is_rendered: bool = False
    """Whether a program wrote the text, so that its lines are in no file."""

    @property
    def text_name(self) -> str:
        """What stands before a line's number in an error."""
        return f"The text rendered from {self.name}" if self.is_rendered else self.name

    def documents(self, values: Mapping[str, Any] | None = None) -> list[Document]:
        """Its objects, with placeholders filled from `values`."""
        if self.is_rendered:
            return parse_documents(self.text, name=self.text_name, values=values)
        return templates.parse_unless_template(self.text, name=self.name, values=values)


def read_source(given: Readable, *, chart: FilePath | None = None) -> Source:
    """Read a file, a stream or `"-"`, and render it if it is for kustomize or Helm."""
    return rendered(given, chart) or _rendered_if_values(_read(given))


def rendered(given: Readable, chart: FilePath | None) -> Source | None:
    """Read what the arguments alone show to be for kustomize or Helm. Else None."""
    if chart is not None or isinstance(given, list | tuple):
        return _layered([*given] if isinstance(given, list | tuple) else [given], chart)
    if not (project := _project_at(given)):
        return None
    name = str(given)
    if project.name in KUSTOMIZATIONS:
        return Source(render.kustomize(project.parent, name), name, is_rendered=True)
    return Source(render.helm_template(str(_chart_at(given)), [], name), name, is_rendered=True)


@contextlib.contextmanager
def open_stream(given: Readable) -> Iterator[tuple[BinaryIO, str]]:
    """The bytes of a file, a stream or `"-"`, and its name. A caller's stream is left open."""
    if _is_path(given):
        with opened(given) as file:
            yield file, os.fspath(given)
        return
    stream: Any = getattr(sys.stdin, "buffer", sys.stdin) if given == "-" else given
    name = "stdin" if given == "-" else getattr(stream, "name", None)
    name = name if isinstance(name, str) else "The stream"
    is_raw = isinstance(stream, io.RawIOBase)  # its `read` gives only what has come so far
    try:
        if is_raw:
            stream = io.BufferedReader(stream)
        elif isinstance(stream.read(0), str):
            stream = io.BytesIO(stream.read().encode(errors="surrogateescape"))
    except (OSError, ValueError, AttributeError) as error:
        raise InvalidSpec(
            f"{name} cannot be read ({error}). Pass its path, or a stream opened with 'rb'."
        ) from None
    try:
        yield stream, name
    finally:
        if is_raw:
            stream.detach()  # or the buffer would close it


def source_of(data: bytes, name: str, given: Readable) -> Source:
    """The source for what was read from `given`: the text itself, or what Helm makes of it."""
    return _rendered_if_values(_as_it_is(data, name, given))


def is_for_rendering(start: bytes, name: str) -> bool:
    """Whether a file that starts so is a template or Helm values, though it names no `kind`."""
    group = rf"(?m)^({'|'.join(_RAY_VALUES)}):\s*(#.*)?\n\s"
    text = start.replace(b"\0", b"").decode("utf-8-sig", "replace")
    # A log may print such a key, but is not YAML as a whole.
    return templates.has_template_name(name) or bool(re.search(group, text) and _top_level(text))


def role_in_rendering(text: str, path: FilePath) -> str | None:
    """What a file is, if manifests are rendered from it: no manifest may be saved there."""
    file = as_path(path).absolute()
    if file.name in KUSTOMIZATIONS or re.search(r"(?m)^apiVersion: \W?kustomize\.config\.", text):
        return "a kustomization"
    if file.name == "Chart.yaml":
        return "a Helm chart"
    if _is_values(text, file.name, str(file)):
        return "Helm values"
    chart = _chart_around(str(file))
    if chart and text and file.resolve().is_relative_to(chart / "templates"):
        return "a Helm template"
    return "a template" if templates.is_template(text, name=file.name) else None


def _read(given: Readable) -> Source:
    with open_stream(given) as (stream, name):
        return _as_it_is(stream.read(MAX_BYTES + 1), name, given)


def _as_it_is(data: bytes, name: str, given: Readable) -> Source:
    file = _file_of(given)
    return Source(decode(data, name=name), name, os.path.realpath(file) if file else None)


def _is_path(given: object) -> TypeGuard[FilePath]:
    """Anything but a stream and `"-"`, so that `as_path` explains a wrong argument."""
    return not (hasattr(given, "read") or (isinstance(given, str) and given == "-"))


def _file_of(given: Readable) -> Path | None:
    return as_path(given).absolute() if _is_path(given) else None


def _project_at(given: Readable) -> Path | None:
    """The main file of a kustomization or a chart, if `given` is that file or its folder."""
    if not (path := _file_of(given)):
        return None
    mains = (*KUSTOMIZATIONS, "Chart.yaml")
    is_main = path.name in mains or path.suffix == ".tgz"
    files = [path] if is_main else [path / main for main in mains]
    return next((file for file in files if os.access(file, os.F_OK)), None)


# Helm


def _chart_at(given: Readable) -> Path | None:
    project = _project_at(given)
    if project is None or project.name in KUSTOMIZATIONS:
        return None
    return project.parent if project.name == "Chart.yaml" else project


def _rendered_if_values(source: Source) -> Source:
    if _is_values(source.text, source.name, source.path):
        return _with_values(None, [_unless_empty(source)])
    return source


def _layered(layers: list[Any], chart: FilePath | None) -> Source:
    """Render layers of values. As after Helm's `-f`, one of them may be the chart.

    As after kubectl's, a layer that is alone and has no chart may be a manifest.
    """
    is_alone = len(layers) == 1
    if chart is None and is_alone and (source := rendered(layers[0], None)):
        return source
    if chart is None and (own := next(filter(_chart_at, layers), None)):
        chart, layers = _chart_at(own), [layer for layer in layers if layer is not own]
    values = []
    for layer in layers:
        source = None if _project_at(layer) else _read(layer)
        if source is None or _is_manifest(source.text):
            if source and is_alone and chart is None:
                return source
            fix = (
                "Leave chart= out." if is_alone else "Only those can be layered, so pass it alone."
            )
            name = source.name if source else layer
            raise InvalidSpec(f"{name} is not a file of Helm values. {fix}")
        # An environment's file may have nothing to override, but an empty pipe is a failed command.
        is_file = source.path and Path(source.path).is_file()
        values.append(source if is_file and not is_alone else _unless_empty(source))
    return _with_values(chart, values)


def _unless_empty(values: Source) -> Source:
    if not values.text.strip():
        raise InvalidSpec(f"{values.name} is empty. For the chart's defaults, pass no values.")
    return values


def _with_values(chart: FilePath | None, layers: list[Source]) -> Source:
    """Render a chart, which is by default the one that the values lie in."""
    name = " + ".join(layer.name for layer in layers)
    if chart is None:
        around = (_chart_around(layer.path) for layer in layers)
        if not (chart := next(filter(None, around), None)):
            raise _chart_needed(layers, name)
    chart = os.path.expanduser(arguments.text(chart, "chart"))  # noqa: PTH111 (it may be a URL)
    if "\0" in chart or not ("/" in chart or os.access(chart, os.F_OK)):
        raise InvalidSpec(
            f"{chart!r} is not a Helm chart. Pass a folder that holds a Chart.yaml, a .tgz, a name "
            "such as kuberay/ray-cluster, or a URL."
        )
    name = name or masked_text(chart)
    text = render.helm_template(chart, [(layer.name, layer.text) for layer in layers], name)
    return Source(text, name, is_rendered=True)


def _chart_around(file: str | None) -> Path | None:
    folders = Path(file).resolve().parents if file else ()
    return next((folder for folder in folders if os.access(folder / "Chart.yaml", os.F_OK)), None)


def _top_level(text: str) -> Tree:
    with contextlib.suppress(InvalidSpec):
        return {k: v for doc in parse_documents(text, name="") for k, v in doc.content.items()}
    return {}


def _is_manifest(text: str) -> bool:
    # The search spares nearly all manifests a second parse.
    if re.search(r"(?m)^apiVersion:", text):
        return True
    return len({"apiVersion", "kind", "metadata", "spec", "items"} & _top_level(text).keys()) > 1


def _is_values(text: str, name: str, file: str | None) -> bool:
    """By a key of KubeRay's chart, or of the chart that it lies in, or else by its name."""
    if _is_manifest(text):
        return False
    known = set(_RAY_VALUES)
    if chart := _chart_around(file):
        with contextlib.suppress(InvalidSpec):
            known.update(_top_level(read_text(chart / "values.yaml")))
    keys = _top_level(text).keys()
    return bool(known & keys or ((keys or chart) and _VALUES_NAME.search(name)))


def _chart_needed(layers: list[Source], name: str) -> InvalidSpec:
    if not layers:
        return InvalidSpec("There is nothing to open. Pass a file, or a Helm chart as chart=.")
    fix = "Pass its folder or its name as chart=."
    if any(_top_level(layer.text).keys() & _RAY_VALUES for layer in layers):
        fix = (
            "For KubeRay's, run `helm repo add kuberay https://ray-project.github.io/kuberay-helm`,"
            " and pass chart='kuberay/ray-cluster'."
        )
    return ChartNeeded(f"{name} holds Helm values, which need their chart. {fix}")
