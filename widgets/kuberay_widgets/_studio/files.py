"""The Open and save step: reading a design, writing it back, and the drafts of earlier Studios."""

from __future__ import annotations

import io
import itertools
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets

from kuberay_nb import Conflict, InvalidSpec
from kuberay_nb._core.manifest import dig_text
from kuberay_nb._core.wording import counted
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.documents import Document
from kuberay_nb._spec.files.load import load_source
from kuberay_nb._spec.files.origin import Origin
from kuberay_nb._spec.files.placeholders import placeholders_in
from kuberay_nb._spec.files.save import EditedMeanwhile
from kuberay_nb._spec.files.sources import Readable, Source, read_source
from kuberay_nb._spec.files.text import as_path, read_text
from kuberay_nb._spec.kinds import SPEC_TYPES
from kuberay_nb._studio.design import Design
from kuberay_nb._studio.drafts import Draft
from kuberay_nb._views.markup import Markup, introduction, notice, question, short_clock
from kuberay_nb._views.studio import draft_line
from kuberay_widgets._base import (
    Pane,
    form,
    list_box,
    refill,
    reveal,
    row,
    text_input,
    uploaded_files,
)
from kuberay_widgets._studio.fields import comma_separated
from kuberay_widgets._studio.parts import Confirmation, SessionView
from kuberay_widgets._studio.session import Session

_OPEN = "open the file"
_MOST_DRAFTS = 10
_UPLOAD_LEFT_OUT = (
    "The upload may hold secrets, so its comments and other objects were not kept. "
    "To keep them, put that file beside the notebook and save into it."
)


class FilesStep(SessionView):
    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-page")
        self._saving, self._about, self._drafts = _SavePanel(session), Pane(), list_box()
        self.children = (_OpenPanel(session), self._saving, self._about, self._banner, self._drafts)

    def enter(self) -> None:
        drafts = [*itertools.islice(self._session.drafts.others(), _MOST_DRAFTS)]
        about = introduction("Drafts", "What earlier Studios left, without their secrets.")
        self._about.show(about if drafts else None)
        refill(self._drafts, map(self._row, drafts))

    def draw(self) -> None:
        self._saving.draw()

    def _row(self, draft: Draft) -> ipywidgets.HBox:
        restore = partial(_restore, self._session, draft)
        button = self._button("Restore", "restore this draft", restore, "quiet")
        return row(Pane(_describe(draft, with_notebook=True)), button, style="item")


class DraftOffer(SessionView):
    """Offers back what an earlier Studio of this notebook left. Only a click applies it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        draft = session.drafts.offer()
        if draft and replace(draft.design, files=session.design.files) != session.design:
            restore, dismiss = partial(self._accept, draft), partial(self._dismiss, draft)
            self._offer = row(
                Pane(_describe(draft, with_notebook=False)),
                self._button("Dismiss", "stop offering this draft", dismiss, "quiet"),
                self._button("Restore the draft", "restore the draft", restore, "primary"),
                style="draft",
            )
            self.children = (self._offer, self._banner)

    def _accept(self, draft: Draft) -> None:
        reveal(self._offer, False)
        _restore(self._session, draft)

    def _dismiss(self, draft: Draft) -> None:
        reveal(self._offer, False)
        draft.dismiss()


def _describe(draft: Draft, *, with_notebook: bool) -> Markup:
    notebook = Path(draft.notebook).name if with_notebook else None
    return draft_line(
        draft.design.spec, when=short_clock(draft.time, time.time()), notebook=notebook
    )


def _restore(session: Session, draft: Draft) -> None:
    design, lacks = draft.design.with_files_found(), []
    if names := ", ".join(dict.fromkeys(design.left_out.values())):
        lacks += [f"Restored without {names}, since drafts keep no secrets. Review asks for them."]
    if "" in design.files.texts.values():
        lacks += [_UPLOAD_LEFT_OUT]
    news = notice(" ".join(lacks), tone="warn", role="status") if lacks else None
    session.start_from(design, news=news)


class _SavePanel(SessionView):
    """Saves the design to its own file, or after a question to another that exists."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = text_input("File to save", wide=True)
        self._file: object = None
        self._own_name = ""
        self._save = self._button("Save", "save the design", self._ask, "primary")
        self._confirmation = Confirmation(session, "design")
        self._outcome = Pane()
        about = introduction(
            "Save",
            "As a plain manifest, for kubectl or a repository. The opened file's comments and "
            "other objects stay. Values are not masked. The model and the data stay in the draft.",
        )
        notices = (self._confirmation, self._banner, self._outcome)
        self.children = (Pane(about), form(self._path, self._save), *notices)
        session.observe(lambda _change: self._outcome.show(None), "design")
        self._on_input([self._path], "change the file", self._confirmation.withdraw)

    def draw(self) -> None:
        design = self._session.design
        self._path.placeholder = f"{Path(design.spec.name).name or 'cluster'}.yaml"
        if (file := (design.files, design.kind, design.path)) != self._file:
            self._file = file
            path = Path(design.path or "")
            is_near = path.is_relative_to(Path.cwd())
            self._own_name = str(path.relative_to(Path.cwd())) if is_near else design.path or ""
            self._path.value = self._own_name

    def _ask(self) -> None:
        self._session.read_files()
        design, typed = self._session.design, self._path.value.strip()
        # The name on show is relative to a directory that a cell may have left since.
        named = design.path if typed and typed == self._own_name else typed
        path = as_path(named or self._path.placeholder).absolute()
        self._outcome.show(None)
        self._banner.report("write the file", None)
        self._confirmation.withdraw()
        if not path.is_file() or str(path.resolve()) == design.path:
            self._write(design, path)
        elif design.spec.name in (name.rpartition("/")[2] for name in _peers(design, path)):
            title = f"{path.name} holds a {design.kind} {design.spec.name} already"
            note = "Saving replaces it. The file's other objects stay."
            self._confirm(title, note, "Save over it", design, path)
        else:
            self._ask_where(design, path)

    def _confirm(
        self, title: str, note: str, answer: str, design: Design, path: Path, **where: Any
    ) -> None:
        asked = question(title, note, {"File": str(path)})
        write = partial(self._write, design, path, **where)
        with self._session.lock:
            self._confirmation.ask(asked, answer, write, asked_by=self._save, style="danger")

    def _write(self, design: Design, path: Path, **where: Any) -> None:
        def work() -> None:
            try:
                design.save(path, **where)
            except EditedMeanwhile as edit:
                title = f"{edit.name} in {path.name} has changed since you opened it"
                note = "Nothing was saved. To keep that change, open it again or save elsewhere."
                self._confirm(title, note, "Save over that change", design, path, replace=edit.name)
            except Conflict:
                if where or not _peers(design, path):
                    raise
                self._ask_where(design, path)
            else:
                with self._session.lock, self._banner.catching("keep a draft"):
                    self.draw()
                    self._session.keep_draft()
                text = f"Saved {design.spec.name} to {path}."
                self._outcome.show(notice(text, tone="good", role="status"))

        self._in_background("write the file", work)

    def _ask_where(self, design: Design, path: Path) -> None:
        others = _peers(design, path)
        options = [("Beside what is there", ""), *((f"In place of {n}", n) for n in others)]
        place = ipywidgets.Dropdown(description="Put it", options=options)
        title = f"{path.name} holds another {design.kind}" if others else f"{path.name} exists"
        note = f"Choose where {design.spec.name} goes. The file's other objects stay."
        with self._session.lock:
            self._confirmation.ask(
                question(title, note, {"File": str(path)}),
                "Save it there",
                lambda: self._write(design, path, replace=place.value or None, add=not place.value),
                asked_by=self._save,
                inputs=[form(place)],
            )


class _OpenPanel(SessionView):
    """Opens a manifest, a kustomize folder or Helm values, from a path or an upload."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = text_input("File to open", "cluster.yaml, or a folder", wide=True)
        self._chart = text_input("Helm chart", "its folder, or repo/name", wide=True)
        self._slot, self._choices = ipywidgets.HBox(), ipywidgets.VBox()
        button = self._button("Open", _OPEN, self._read, "primary")
        about = introduction(
            "Open",
            "A RayCluster, RayJob or RayService: as YAML or JSON, a kustomize folder, or Helm "
            "values (several, with commas). Fields that the form does not show are kept.",
        )
        inputs = form(self._path, self._chart, button, self._slot)
        self.children = (Pane(about), inputs, self._progress, self._banner, self._choices)
        self._new_upload()

    def adopt(self, source: Source, **choices: Any) -> None:
        text = None if source.is_rendered else source.text
        design = Design.of(load_source(source, **choices), text=text)
        with self._session.lock:
            self._chart.value = ""
            self.dismiss()
            design, news = self._session.drafts.with_intents(design), None
            if source.is_rendered:
                news = f"{source.name} was rendered, so Save writes a new file."
            elif design.models or design.spills:
                news = "The model and the data are those of this file's last draft."
            self._session.start_from(design, news=news and notice(news))

    def dismiss(self) -> None:
        refill(self._choices, [])

    def _new_upload(self) -> None:
        """Replace the upload button, since a used one holds the file and its credentials."""
        upload = ipywidgets.FileUpload(description="Upload", accept=".yaml,.yml,.json,.txt")
        upload.add_class("krn-action")
        self._on_input([upload], "take the upload", lambda: self._uploaded(upload))
        refill(self._slot, [upload])

    def _uploaded(self, upload: ipywidgets.FileUpload) -> None:
        for name, data in uploaded_files(upload):
            self._new_upload()
            stream = io.BytesIO(data)
            stream.name = name
            self._open(stream, name)

    def _read(self) -> None:
        typed, chart = self._path.value.strip(), self._chart.value.strip()
        if not (typed or chart):
            raise InvalidSpec("Type the path of a file to open, or press Upload.")
        # Several files are layers of Helm values, and none is the chart's own defaults.
        names = [typed] if typed and as_path(typed).exists() else comma_separated(typed)
        paths = [Path(name).absolute() if name == "-" else name for name in names]
        self._open(paths[0] if len(paths) == 1 else paths, typed or "the chart")

    def _open(self, what: Readable, name: str) -> None:
        def work() -> None:
            source = read_source(what, chart=self._chart.value.strip() or None)
            designs = _designs_in(source)
            if len(designs) > 1 or any(map(_placeholders, designs)):
                refill(self._choices, [_FileChoices(self._session, source, self)])
            else:
                self.adopt(source)

        self.dismiss()
        self._work("read it", f"Reading {name}…", work)


class _FileChoices(SessionView):
    """What a file leaves open: which of its designs, and the values of its placeholders."""

    def __init__(self, session: Session, source: Source, opener: _OpenPanel) -> None:
        super().__init__(session, "krn-studio-question")
        self._source, self._opener = source, opener
        self._designs = _designs_in(source)
        options = [
            (f"{it.content['kind']} {_full_name(it)} (line {it.line_of()})", position)
            for position, it in enumerate(self._designs)
        ]
        self._picker = ipywidgets.Dropdown(description="Design in the file", options=options)
        self._inputs: dict[str, Any] = {}
        self._about, self._form = Pane(), ipywidgets.VBox()
        buttons = row(
            self._button("Cancel", "cancel", opener.dismiss),
            self._button("Open this design", _OPEN, self._finish, "primary"),
        )
        picker = form(self._picker)
        reveal(picker, len(options) > 1)
        self.children = (self._about, picker, self._form, self._banner, buttons)
        self._on_input([self._picker], "choose the design", self.draw)
        self.draw()

    def draw(self) -> None:
        design = self._designs[self._picker.value]
        names = _placeholders(design)
        # Whether a name or its place marks a credential shows only once it has a value.
        trial = Origin.of(design.content, {name: f"trial-{i}-x7Qk" for i, name in enumerate(names)})
        secrets = replace(trial, templates=(design.content,)).secrets
        self._inputs = {
            name: (ipywidgets.Password if name in secrets else ipywidgets.Text)(
                description=name, continuous_update=False
            )
            for name in names
        }
        refill(self._form, [form(*self._inputs.values())] if names else [])
        text = f"It holds {len(self._designs)} designs. " if self._designs[1:] else ""
        if names:
            text += f"Fill in {counted(len(names), 'placeholder')}; an empty one stays as it is."
        self._about.show(introduction(self._source.name, text))

    def _finish(self) -> None:
        typed = {name: field.value.strip() for name, field in self._inputs.items()}
        values = {name: value for name, value in typed.items() if value}
        designs = _designs_in(self._source, values)
        chosen = designs[self._picker.value]
        name = _full_name(chosen)
        if any(_full_name(it) == name for it in designs if it is not chosen):
            name = f"{chosen.content['kind']}/{name_of(chosen.content)}"
        self._opener.adopt(self._source, name=name, values=values)


def _designs_in(source: Source, values: Mapping[str, str] | None = None) -> list[Document]:
    return [it for it in source.documents(values) if dig_text(it.content, "kind") in SPEC_TYPES]


def _peers(design: Design, path: Path) -> list[str]:
    """The names of the file's objects of the design's kind. Saving says why one is unreadable."""
    origin = design.files.origins.get(design.kind)
    try:
        found = _designs_in(Source(read_text(path), str(path)), origin.values if origin else None)
    except InvalidSpec:
        return []
    return [_full_name(it) for it in found if it.content["kind"] == design.kind]


def _placeholders(document: Document) -> list[str]:
    return list(dict.fromkeys(name for _field, name in placeholders_in(document.content)))


def _full_name(document: Document) -> str:
    namespace = dig_text(document.content, "metadata", "namespace")
    return "/".join(filter(None, [namespace, name_of(document.content)]))
