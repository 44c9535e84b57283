"""Opening a manifest, from a path or an upload."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import InvalidSpec, load
from kuberay_nb._core.manifest import dig_text
from kuberay_nb._core.redaction import is_secret_name
from kuberay_nb._core.wording import counted
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.documents import Document, parse_documents
from kuberay_nb._spec.files.load import load_text
from kuberay_nb._spec.files.placeholders import placeholders_in
from kuberay_nb._spec.files.text import decode, read_text
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._views.markup import introduction
from kuberay_widgets._boxes import mark, pane, refill, row
from kuberay_widgets._card import Pane, form, reveal
from kuberay_widgets._studio.part import Part, text_input
from kuberay_widgets._studio.session import Session, as_cluster_spec

_OPEN = "open the file"

Loader = Callable[..., Spec]
"""Takes `name=` and `values=`. A spec that is loaded by path finds its object again on saving."""


class Choices(Part):
    """What a file leaves open: which of its clusters, and the values of its placeholders."""

    def __init__(
        self, session: Session, text: str, file: str, read: Loader, opener: OpenPanel
    ) -> None:
        super().__init__(session)
        self._text, self._file, self._read, self._opener = text, file, read, opener
        self._clusters = clusters_in(text, file, None)
        options = [
            (f"{full_name(each)} (line {each.line_of()})", position)
            for position, each in enumerate(self._clusters)
        ]
        self._picker = ipywidgets.Dropdown(description="Cluster in the file", options=options)
        self._inputs: dict[str, Any] = {}
        self._about, self._form = Pane(), ipywidgets.VBox()
        buttons = row(
            self._button("Cancel", "cancel", opener.dismiss),
            self._button("Open this cluster", _OPEN, self._finish, "primary"),
        )
        picker = form(self._picker)
        reveal(picker, len(options) > 1)
        self.children = (self._about, picker, self._form, buttons, self._banner)
        mark(self, "question", True)
        self._watch(self._picker, "value", "choose the cluster", self.draw)
        self.draw()

    def draw(self) -> None:
        names = _placeholders(self._clusters[self._picker.value])
        self._inputs = {
            name: (ipywidgets.Password if is_secret_name(name) else ipywidgets.Text)(
                description=name, continuous_update=False
            )
            for name in names
        }
        refill(self._form, [form(*self._inputs.values())] if names else [])
        several = len(self._clusters) > 1
        words = f"It holds {len(self._clusters)} clusters. " if several else ""
        if names:
            words += f"Fill in {counted(len(names), 'placeholder')}; an empty one stays as it is."
        self._about.show(introduction(self._file, words))

    def _finish(self) -> None:
        typed = {name: field.value.strip() for name, field in self._inputs.items()}
        values = {name: value for name, value in typed.items() if value}
        name = full_name(clusters_in(self._text, self._file, values)[self._picker.value])
        self._opener.adopt(self._read(name=name, values=values))


class OpenPanel(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = text_input("File to open", "cluster.yaml", wide=True)
        self._slot, self._choices = ipywidgets.HBox(), ipywidgets.VBox()
        inputs = form(self._path)
        inputs.children += (self._button("Open", _OPEN, self._read, "primary"), self._slot)
        about = introduction(
            "Open a manifest",
            "KubeRay YAML or JSON, on the kernel's machine or from yours. Fields that the form "
            "does not show are kept.",
        )
        self.children = (pane(about), inputs, self._progress, self._banner, self._choices)
        self._new_upload()

    def adopt(self, spec: Spec) -> None:
        cluster = as_cluster_spec(spec)
        with self._session.lock:
            self._session.edit(lambda _spec: cluster)
            self.dismiss()
            self._session.go("Design")

    def dismiss(self) -> None:
        refill(self._choices, [])

    def _new_upload(self) -> None:
        """A used one is replaced, since its state holds the file and any credential in it."""
        upload = ipywidgets.FileUpload(description="Upload", accept=".yaml,.yml,.json,.txt")
        mark(upload, "button", True)
        self._watch(upload, "value", _OPEN, lambda: self._uploaded(upload.value))
        refill(self._slot, [upload])

    def _uploaded(self, files: Any) -> None:
        # ipywidgets 7 has a dict by name, and 8 a tuple.
        named = files.items() if isinstance(files, Mapping) else ((f["name"], f) for f in files)
        for name, file in list(named):
            data = bytes(file["content"])
            self._new_upload()
            self._consider(decode(data, name=name), name, partial(load_text, data, file=name))

    def _read(self) -> None:
        if not (path := self._path.value.strip()):
            raise InvalidSpec("Type the path of a file to open, or press Upload.")
        read = partial(load, path)
        self._work(_OPEN, f"Reading {path}…", lambda: self._consider(read_text(path), path, read))

    def _consider(self, text: str, file: str, read: Loader) -> None:
        self.dismiss()
        clusters = clusters_in(text, file, None)
        if len(clusters) > 1 or any(map(_placeholders, clusters)):
            refill(self._choices, [Choices(self._session, text, file, read, self)])
        else:
            self.adopt(read())


def clusters_in(text: str, file: str, values: Mapping[str, str] | None) -> list[Document]:
    documents = parse_documents(text, name=file, values=values)
    return [each for each in documents if each.content.get("kind") == "RayCluster"]


def _placeholders(document: Document) -> list[str]:
    return list(dict.fromkeys(name for _field, name in placeholders_in(document.content)))


def full_name(document: Document) -> str:
    namespace = dig_text(document.content, "metadata", "namespace")
    return "/".join(filter(None, [namespace, name_of(document.content)]))
