"""Opening and saving: the step, and the half of it that saves."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from kuberay_nb import ClusterSpec, Conflict
from kuberay_nb._spec.files.save import EditedMeanwhile
from kuberay_nb._spec.files.text import read_text
from kuberay_nb._views.markup import introduction, notice
from kuberay_nb._views.studio import edited_question, other_cluster_question, overwrite_question
from kuberay_widgets._boxes import pane
from kuberay_widgets._card import Pane, form
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.open_panel import OpenPanel, clusters_in, full_name
from kuberay_widgets._studio.part import Part, text_input
from kuberay_widgets._studio.session import Session


class SavePanel(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = text_input("File to save", wide=True)
        self._save = self._button("Save", "save the design", self._ask, "primary")
        self._confirmation = Confirmation(session, "spec")
        self._outcome = Pane()
        inputs = form(self._path)
        inputs.children += (self._save,)
        about = introduction(
            "Save the design",
            "As a plain manifest, for kubectl or a repository. Values are not masked in it.",
        )
        notices = (self._confirmation, self._banner, self._outcome)
        self.children = (pane(about), inputs, *notices)
        session.observe(lambda _change: self._outcome.show(None), "spec")

    def draw(self) -> None:
        self._path.placeholder = f"{Path(self._session.spec.name).name or 'cluster'}.yaml"

    def _ask(self) -> None:
        spec = self._session.spec
        path = Path(self._path.value.strip() or self._path.placeholder).expanduser().absolute()
        self._outcome.show(None)
        self._forgive("write the file")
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
                others = [full_name(each) for each in clusters_in(read_text(path), str(path), None)]
                if where or not others:
                    raise
                self._ask_where(spec, path, others)
            else:
                words = f"Saved {spec.name} to {path}."
                self._outcome.show(notice(words, tone="good", role="status"))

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


class FilesStep(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._saving = SavePanel(session)
        self.children = (OpenPanel(session), self._saving)

    def draw(self) -> None:
        self._saving.draw()
