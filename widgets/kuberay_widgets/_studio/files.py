"""The Open and save step: reading a manifest into the design, and writing it back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from kuberay_nb import ClusterSpec, Conflict, InvalidSpec, load
from kuberay_nb._core.manifest import dig_text
from kuberay_nb._core.redaction import is_secret_name
from kuberay_nb._core.wording import counted
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.documents import Document, parse_documents
from kuberay_nb._spec.files.load import load_text
from kuberay_nb._spec.files.placeholders import placeholders_in
from kuberay_nb._spec.files.save import EditedMeanwhile
from kuberay_nb._spec.files.text import decode, read_text
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._views.markup import introduction, notice
from kuberay_nb._views.studio import edited_question, other_cluster_question, overwrite_question
from kuberay_widgets._base import Pane, form, refill, reveal, row, text_input, uploaded_files
from kuberay_widgets._studio.parts import Confirmation, SessionView
from kuberay_widgets._studio.session import Session, as_cluster_spec

_OPEN = "open the file"
_Loader = Callable[..., Spec]
"""Takes `name=` and `values=`. A spec that is loaded by path finds its object again on saving."""


class FilesStep(SessionView):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._saving = _SavePanel(session)
        self.children = (_OpenPanel(session), self._saving)

    def draw(self) -> None:
        self._saving.draw()


class _SavePanel(SessionView):
    """Saves the design, after a question if that would change what a file holds."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = text_input("File to save", wide=True)
        self._save = self._button("Save", "save the design", self._ask, "primary")
        self._confirmation = Confirmation(session, "spec")
        self._outcome = Pane()
        inputs = form(self._path, self._save)
        about = introduction(
            "Save the design",
            "As a plain manifest, for kubectl or a repository. Values are not masked in it.",
        )
        notices = (self._confirmation, self._banner, self._outcome)
        self.children = (Pane(about), inputs, *notices)
        session.observe(lambda _change: self._outcome.show(None), "spec")

    def draw(self) -> None:
        self._path.placeholder = f"{Path(self._session.spec.name).name or 'cluster'}.yaml"

    def _ask(self) -> None:
        spec = self._session.spec
        path = Path(self._path.value.strip() or self._path.placeholder).expanduser().absolute()
        self._outcome.show(None)
        self._banner.report("write the file", None)
        self._confirmation.withdraw()
        if path.is_file():
            question = overwrite_question(spec.name, str(path))
            write = partial(self._write, spec, path)
            self._confirmation.ask(question, "Save over it", write, asked_by=self._save)
        else:
            self._write(spec, path)

    def _write(self, spec: ClusterSpec, path: Path, **where: Any) -> None:
        def work() -> None:
            try:
                spec.save(path, **where)
            except EditedMeanwhile as edit:
                self._ask_to_undo(spec, path, edit.name)
            except Conflict:
                found = _clusters_in(read_text(path), str(path), None)
                others = [_full_name(document) for document in found]
                if where or not others:
                    raise
                self._ask_where(spec, path, others)
            else:
                text = f"Saved {spec.name} to {path}."
                self._outcome.show(notice(text, tone="good", role="status"))

        self._in_background("write the file", work)

    def _ask_to_undo(self, spec: ClusterSpec, path: Path, name: str) -> None:
        write = partial(self._write, spec, path, replace=name)
        with self._session.lock:
            question = edited_question(name, str(path))
            self._confirmation.ask(question, "Undo that change", write, asked_by=self._save)

    def _ask_where(self, spec: ClusterSpec, path: Path, others: list[str]) -> None:
        options = [("Beside what is there", ""), *((f"In place of {n}", n) for n in others)]
        place = ipywidgets.Dropdown(description="Put it", options=options)
        with self._session.lock:
            self._confirmation.ask(
                other_cluster_question(spec.name, str(path)),
                "Save it there",
                lambda: self._write(spec, path, replace=place.value or None, add=not place.value),
                asked_by=self._save,
                inputs=[form(place)],
            )


class _OpenPanel(SessionView):
    """Opens a manifest, from a path or an upload."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = text_input("File to open", "cluster.yaml", wide=True)
        self._slot, self._choices = ipywidgets.HBox(), ipywidgets.VBox()
        inputs = form(self._path, self._button("Open", _OPEN, self._read, "primary"), self._slot)
        about = introduction(
            "Open a manifest",
            "KubeRay YAML or JSON, on the kernel's machine or from yours. Fields that the form "
            "does not show are kept.",
        )
        self.children = (Pane(about), inputs, self._progress, self._banner, self._choices)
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
        """Replace the upload button, since a used one holds the file and its credentials."""
        upload = ipywidgets.FileUpload(description="Upload", accept=".yaml,.yml,.json,.txt")
        upload.add_class("krn-studio-button")
        self._on_input([upload], _OPEN, lambda: self._uploaded(upload))
        refill(self._slot, [upload])

    def _uploaded(self, upload: ipywidgets.FileUpload) -> None:
        for name, data in uploaded_files(upload):
            self._new_upload()
            self._consider(decode(data, name=name), name, partial(load_text, data, file=name))

    def _read(self) -> None:
        if not (path := self._path.value.strip()):
            raise InvalidSpec("Type the path of a file to open, or press Upload.")
        read = partial(load, path)
        self._work(_OPEN, f"Reading {path}…", lambda: self._consider(read_text(path), path, read))

    def _consider(self, text: str, file: str, read: _Loader) -> None:
        self.dismiss()
        clusters = _clusters_in(text, file, None)
        if len(clusters) > 1 or any(map(_placeholders, clusters)):
            refill(self._choices, [_FileChoices(self._session, text, file, read, self)])
        else:
            self.adopt(read())


class _FileChoices(SessionView):
    """What a file leaves open: which of its clusters, and the values of its placeholders."""

    def __init__(
        self, session: Session, text: str, file: str, read: _Loader, opener: _OpenPanel
    ) -> None:
        super().__init__(session, "krn-studio-question")
        self._text, self._file, self._read, self._opener = text, file, read, opener
        self._clusters = _clusters_in(text, file, None)
        options = [
            (f"{_full_name(document)} (line {document.line_of()})", position)
            for position, document in enumerate(self._clusters)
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
        self._on_input([self._picker], "choose the cluster", self.draw)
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
        text = f"It holds {len(self._clusters)} clusters. " if several else ""
        if names:
            text += f"Fill in {counted(len(names), 'placeholder')}; an empty one stays as it is."
        self._about.show(introduction(self._file, text))

    def _finish(self) -> None:
        typed = {name: field.value.strip() for name, field in self._inputs.items()}
        values = {name: value for name, value in typed.items() if value}
        name = _full_name(_clusters_in(self._text, self._file, values)[self._picker.value])
        self._opener.adopt(self._read(name=name, values=values))


def _clusters_in(text: str, file: str, values: Mapping[str, str] | None) -> list[Document]:
    documents = parse_documents(text, name=file, values=values)
    return [document for document in documents if document.content.get("kind") == "RayCluster"]


def _placeholders(document: Document) -> list[str]:
    return list(dict.fromkeys(name for _field, name in placeholders_in(document.content)))


def _full_name(document: Document) -> str:
    namespace = dig_text(document.content, "metadata", "namespace")
    return "/".join(filter(None, [namespace, name_of(document.content)]))
