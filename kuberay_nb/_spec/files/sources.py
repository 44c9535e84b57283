"""Turn whatever holds a design into text: a file, a stream, a kustomization or a Helm chart."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeGuard

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree
from kuberay_nb._core.redaction import Masker
from kuberay_nb._spec.files import templates
from kuberay_nb._spec.files.documents import Document, parse_documents, parse_roots
from kuberay_nb._spec.files.text import MAX_BYTES, FilePath, as_path, decode, opened, read_text

Readable = FilePath | IO[str] | IO[bytes]

_TIMEOUT_SECONDS = 120
_RELEASE = "raycluster"  # as in KubeRay's own instructions
_NO_NAMESPACE = "namespace-of-the-connection"
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_RAY_VALUES = ("head", "worker", "additionalWorkerGroups")
_VALUES_NAME = re.compile(r"(?i)(^|[-_./\\])values([-_.][^/\\]*)?\.(ya?ml|json)$")
_INSTALL = {
    "helm": "https://helm.sh/docs/intro/install/",
    "kubectl": "https://kubernetes.io/docs/tasks/tools/",
}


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
    if rendered := render_folder(given, chart):
        return rendered
    with open_stream(given) as (stream, name):
        return source_of(stream.read(MAX_BYTES + 1), name, given, chart)


def render_folder(given: Readable, chart: FilePath | None) -> Source | None:
    """Render a kustomization or a chart, named by its folder or its main file. Else None."""
    if not _is_path(given):
        return None
    path, name = as_path(given).absolute(), os.fspath(given)
    folder = path.parent if path.name in (*_KUSTOMIZATIONS, "Chart.yaml") else path
    is_kustomization = path.name != "Chart.yaml" and _holds(folder, *_KUSTOMIZATIONS)
    if not (os.access(path, os.F_OK) and (is_kustomization or _is_chart(folder))):
        return None
    if chart is not None:
        raise _not_values(name)
    if is_kustomization:
        text = _run(["kubectl", "kustomize", "--enable-alpha-plugins=false", str(folder)], name)
    else:
        text = _helm_template(folder, "", name)
    return Source(text, name, is_rendered=True)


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
    try:
        if isinstance(stream.read(0), str):
            stream = io.BytesIO(stream.read().encode(errors="surrogateescape"))
    except (OSError, ValueError, AttributeError) as error:
        raise InvalidSpec(
            f"{name} cannot be read ({error}). Pass its path, or a stream opened with 'rb'."
        ) from None
    yield stream, name


def source_of(data: bytes, name: str, given: Readable, chart: FilePath | None) -> Source:
    """The source for what was read from `given`: the text itself, or what Helm makes of it."""
    text = decode(data, name=name)
    file = as_path(name).absolute() if _is_path(given) else None
    if chart is not None:
        if _is_manifest(text):
            raise _not_values(name)
        if not _is_chart(as_path(chart)):
            raise InvalidSpec(
                f"{chart} is not a Helm chart. Pass a folder that holds a Chart.yaml, or a .tgz. "
                "`helm pull CHART --untar` fetches one from a repository."
            )
    elif not _is_values(text, name, file):
        return Source(text, name, os.path.realpath(file) if file else None)
    elif not (file and (chart := _chart_around(file))):
        raise _chart_needed(text, name)
    if not text.strip():
        raise InvalidSpec(f"{name} is empty. For the chart's defaults, pass the chart itself.")
    # Our parser explains a mistake better than Helm's, and takes off what pasting has added.
    values = next((root.source.text for root in parse_roots(text, name=name)), "")
    return Source(_helm_template(as_path(chart).absolute(), values, name), name, is_rendered=True)


def is_for_rendering(start: bytes, name: str) -> bool:
    """Whether a file that starts so is a template or Helm values, though it names no `kind`."""
    group = rf"(?m)^({'|'.join(_RAY_VALUES)}):\s*(#.*)?\n\s"
    text = start.replace(b"\0", b"").decode("utf-8-sig", "replace")
    # A log may print such a key, but is not YAML as a whole.
    return templates.has_template_name(name) or bool(re.search(group, text) and _top_level(text))


def role_in_rendering(text: str, path: FilePath) -> str | None:
    """What a file is, if manifests are rendered from it: no manifest may be saved there."""
    file = as_path(path).absolute()
    if file.name in _KUSTOMIZATIONS or re.search(r"(?m)^apiVersion: \W?kustomize\.config\.", text):
        return "a kustomization"
    if file.name == "Chart.yaml":
        return "a Helm chart"
    if _is_values(text, file.name, file):
        return "Helm values"
    chart = _chart_around(file)
    if chart and text and file.resolve().is_relative_to(chart / "templates"):
        return "a Helm template"
    return "a template" if templates.is_template(text, name=file.name) else None


def _is_path(given: object) -> TypeGuard[FilePath]:
    """Anything but a stream and `"-"`, so that `as_path` explains a wrong argument."""
    return not (hasattr(given, "read") or (isinstance(given, str) and given == "-"))


def _holds(folder: Path, *names: str) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in names)


# Helm


def _is_chart(path: Path) -> bool:
    return _holds(path, "Chart.yaml") or (path.suffix == ".tgz" and os.access(path, os.F_OK))


def _chart_around(file: Path) -> Path | None:
    return next((folder for folder in file.resolve().parents if _holds(folder, "Chart.yaml")), None)


def _top_level(text: str) -> Tree:
    with contextlib.suppress(InvalidSpec):
        return {k: v for doc in parse_documents(text, name="") for k, v in doc.content.items()}
    return {}


def _is_manifest(text: str) -> bool:
    # The search spares nearly all manifests a second parse.
    if re.search(r"(?m)^apiVersion:", text):
        return True
    return len({"apiVersion", "kind", "metadata", "spec", "items"} & _top_level(text).keys()) > 1


def _is_values(text: str, name: str, file: Path | None) -> bool:
    """By a key of KubeRay's chart, or of the chart that it lies in, or else by its name."""
    if _is_manifest(text):
        return False
    known = set(_RAY_VALUES)
    if chart := file and _chart_around(file):
        with contextlib.suppress(InvalidSpec):
            known.update(_top_level(read_text(chart / "values.yaml")))
    keys = _top_level(text).keys()
    return bool(known & keys or ((keys or chart) and _VALUES_NAME.search(name)))


def _chart_needed(text: str, name: str) -> ChartNeeded:
    if _top_level(text).keys().isdisjoint(_RAY_VALUES):
        return ChartNeeded(
            f"{name} holds Helm values, which need their chart. Pass its folder as chart=."
        )
    return ChartNeeded(
        f"{name} holds Helm values, which need their chart. For KubeRay's, run `helm pull "
        "kuberay/ray-cluster --untar`, and pass chart='ray-cluster'."
    )


def _not_values(name: str) -> InvalidSpec:
    return InvalidSpec(f"{name} is not a file of Helm values. Leave chart= out.")


def _helm_template(chart: Path, values: str, name: str) -> str:
    """Render a chart. Its namespace is left to the connection, unless the chart builds on it."""
    # On standard input, since Helm splits a path at commas and reads fewer encodings.
    command = ["helm", "template", _RELEASE, str(chart), "--skip-tests", "--values", "-"]
    text = _run([*command, "--namespace", _NO_NAMESPACE], name, values)
    text = re.sub(rf"""(?m)^  namespace: ["']?{_NO_NAMESPACE}["']?\n""", "", text)
    return _run(command, name, values) if _NO_NAMESPACE in text else text


def _run(command: list[str], name: str, values: str = "") -> str:
    """What a renderer prints. Its paths are absolute, so that none is taken for a flag or a URL."""
    program, called = command[0], " ".join(command[:2])
    if not (found := shutil.which(program)):
        raise InvalidSpec(
            f"{name} needs `{called}`, and {program} is not on PATH. Install it from "
            f"{_INSTALL[program]}, or render it elsewhere and pass the result."
        )
    env = {**os.environ, "HELM_PLUGINS": os.devnull, "GIT_TERMINAL_PROMPT": "0"}
    if program == "kubectl":
        env["KUBECONFIG"] = os.devnull  # Google's would first sign in, to ask the server's version
    try:
        done = subprocess.run(
            [found, *command[1:]],
            input=values.encode(),
            env=env,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InvalidSpec(
            f"`{called}` did not render {name} within {_TIMEOUT_SECONDS} s. Check what it fetches "
            "from the network, or run it yourself and pass the result."
        ) from None
    except OSError as error:
        raise InvalidSpec(f"Cannot run {found}: {error.strerror}. Install it again.") from None
    if done.returncode:
        said = Masker(_top_level(values)).mask(done.stderr.decode(errors="replace")).strip()
        raise InvalidSpec(
            f"`{called}` cannot render {name}. Fix what it says, or run it with your own flags "
            f"and pass the result.\n{said[-2000:] or f'It exited with {done.returncode}.'}"
        )
    if not done.stdout.strip():
        raise InvalidSpec(f"`{called}` renders nothing from {name}. Check what it turns on.")
    return decode(done.stdout, name=name)
