"""The buttons that change a running cluster, with their forms and questions."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

import ipywidgets

from kuberay_nb import ClusterSpec, DashboardLink, InvalidSpec
from kuberay_nb._api.protocols import ClusterControls, Proposal, StateSource
from kuberay_nb._core.records import State
from kuberay_nb._core.redaction import MASK, masked
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._sizing.cost import cost_of
from kuberay_nb._spec.files.load import load_text
from kuberay_nb._spec.files.yaml_text import dump
from kuberay_nb._views.markup import Content, caption, notice
from kuberay_nb._views.studio import delete_question
from kuberay_nb._views.workloads import accepted_notice, change_question, deleted_notice
from kuberay_widgets._base import (
    Component,
    Pane,
    Question,
    busy,
    checkbox,
    controls,
    form,
    refill,
    reminder_notice,
    reveal,
    styled,
)

_OPEN_FORM = "open the form"
T = TypeVar("T")
_PLAN, _MAKE = "prepare the operation", "change the cluster"
_OPEN_LABEL, _CLOSE_LABEL = "Ray dashboard", "Close Ray link"
_EVICT_LABEL = "Let Kueue stop the whole cluster"
_OPEN_LINK = "open Ray's dashboard"


class Operations(Component):
    """The row of buttons. It offers nothing that a RayJob, a RayService or Kueue would undo."""

    def __init__(self, cluster: StateSource, latest: Callable[[], State]) -> None:
        super().__init__()
        self._controls, self._latest = cluster.controls, latest
        self._opening = object()
        self._dialog, self._form = ChangeDialog(cluster), ipywidgets.VBox()
        self._scale = self._button("Scale…", _OPEN_FORM, lambda: self._open(_ScaleForm))
        self._edit = self._button("Edit spec…", _OPEN_FORM, lambda: self._open(_SpecForm))
        # Two buttons, so that a click that waited behind a cell still does what its label said.
        self._suspend = self._button("Suspend…", "suspend", lambda: self._ask_to_suspend(True))
        self._resume = self._button("Resume…", "resume", lambda: self._ask_to_suspend(False))
        self._delete = styled(self._button("Delete…", "delete", self._ask_to_delete), "krn-apart")
        link = RayLink(cluster.controls)
        buttons = (self._scale, self._edit, self._suspend, self._resume, link.button, self._delete)
        self._row = styled(controls(*buttons), "krn-operations")
        self.children = (self._row, link, self._banner, self._form, self._dialog)
        self.refresh()

    def refresh(self) -> None:
        phase, is_ours = self._latest().phase, not self._controls.is_owned
        may_suspend = is_ours and not self._controls.is_queued
        reveal(self._row, phase != "deleted")
        reveal(self._edit, is_ours)
        reveal(self._delete, is_ours)
        reveal(self._suspend, may_suspend and phase != "suspended")
        reveal(self._resume, may_suspend and phase == "suspended")

    def _open(self, kind: type[_OperationForm]) -> None:
        self._dialog.clear()
        opening = self._close_form()

        def work() -> None:
            spec = self._controls.read_spec()
            with self._lock:
                if opening is self._opening:
                    refill(self._form, [kind(self._controls, spec, self._dialog, done)])

        def done() -> None:
            with self._lock:
                if opening is self._opening:
                    self._close_form()

        self._in_background(_OPEN_FORM, work)

    def _close_form(self) -> object:
        with self._lock:
            self._opening = object()
            refill(self._form, [])
            return self._opening

    def _ask_to_suspend(self, suspend: bool) -> None:
        self._close_form()
        self._dialog.propose(
            lambda: self._controls.plan_suspension(suspend=suspend),
            f"{'Suspend' if suspend else 'Resume'} {self._latest().name}",
            asked_by=self._suspend if suspend else self._resume,
            style="danger" if suspend else "primary",
        )

    def _ask_to_delete(self) -> None:
        self._close_form()
        self._dialog.propose_deletion(asked_by=self._delete)


class ChangeDialog(Component):
    """Plans an operation, asks about it, and makes it.

    What is confirmed is the very change that was shown, so a later edit is a conflict.
    """

    def __init__(self, cluster: StateSource) -> None:
        super().__init__()
        self._cluster = cluster
        self._token = object()
        self._question, self._outcome = Question(self._button), Pane()
        self.children = (self._question, self._banner, self._outcome)

    @property
    def _where(self) -> tuple[str, str]:
        return self._cluster.state.context, self._cluster.state.namespace

    def clear(self) -> object:
        """Withdraw the question, and any that is still being prepared. Returns the new token."""
        with self._lock:
            self._token = object()
            self._question.withdraw()
            self._outcome.show(None)
            for action in (_PLAN, _MAKE):
                self._banner.report(action, None)
            return self._token

    def propose(
        self,
        plan: Callable[[], Proposal],
        answer: str,
        *,
        asked_by: ipywidgets.Widget,
        style: str = "primary",
        on_made: Callable[[], None] = lambda: None,
    ) -> None:
        def show(change: Proposal) -> None:
            if not change:
                self._outcome.show(notice("That would change nothing.", role="status"))
                return
            optional = change.optional_restarts
            ticks = (
                [checkbox(f"Restart {counted(optional, 'Pod')} now", "krn-tick")]
                if optional
                else []
            )
            consent = checkbox(_EVICT_LABEL, "krn-tick") if change.evicts else None

            def make() -> Content:
                change.apply(restart=any(box.value for box in ticks), allow_eviction=change.evicts)
                on_made()
                return accepted_notice(change.title)

            self._question.ask(
                change_question(change.title, *self._where, change.figure),
                answer,
                lambda: self._make(f"{change.title}…", make),
                asked_by=asked_by,
                style="danger" if change.evicts else style,
                inputs=ticks,
                only_if=consent,
            )

        self._prepare(plan, show)

    def propose_deletion(self, *, asked_by: ipywidgets.Widget) -> None:
        name, controls = self._cluster.state.name, self._cluster.controls

        def delete() -> Content:
            reminder = controls.delete()
            return deleted_notice(name), reminder_notice(reminder)

        def show(spec: ClusterSpec) -> None:
            cost = cost_of(spec, prices_or_list(None, self._cluster.state.context))
            self._question.ask(
                delete_question(spec, *self._where, cost),
                f"Delete {name}",
                lambda: self._make(f"Deleting {name}…", delete),
                asked_by=asked_by,
                style="danger",
            )

        self._prepare(controls.read_spec, show)

    def _prepare(self, find: Callable[[], T], show: Callable[[T], None]) -> None:
        token = self.clear()

        def work() -> None:
            try:
                found = find()
            finally:
                self._show_outcome(token, None)
            with self._lock:
                if token is self._token:
                    show(found)

        self._show_outcome(token, busy("Asking the cluster…"))
        self._in_background(_PLAN, work)

    def _make(self, progress: str, make: Callable[[], Content]) -> None:
        token = self._token

        def work() -> None:
            outcome = None
            try:
                outcome = make()
            finally:
                self._show_outcome(token, outcome)

        self._show_outcome(token, busy(progress))
        self._in_background(_MAKE, work)

    def _show_outcome(self, token: object, content: Content) -> None:
        with self._lock:
            if token is self._token:
                self._outcome.show(content)


class _OperationForm(Component):
    """A form that edits `spec`. A change of a field withdraws the question about its last value."""

    def __init__(
        self,
        cluster: ClusterControls,
        spec: ClusterSpec,
        dialog: ChangeDialog,
        on_done: Callable[[], None],
    ) -> None:
        super().__init__()
        self._controls, self._spec, self._dialog, self._on_done = cluster, spec, dialog, on_done
        self._review = self._button("Review…", "review the change", self._propose)
        self._buttons = self._review, self._button("Discard", "close the form", self._discard)
        self._on_input(self._lay_out(), "withdraw the question", self._withdraw)

    def _lay_out(self) -> list[ipywidgets.Widget]:
        """Set the children, and return the fields."""
        raise NotImplementedError

    def _plan(self) -> Proposal:
        raise NotImplementedError

    def _propose(self) -> None:
        self._dialog.propose(self._plan, "Apply", asked_by=self._review, on_made=self._on_done)

    def _withdraw(self) -> None:
        self._dialog.clear()

    def _discard(self) -> None:
        self._withdraw()
        self._on_done()


class _ScaleForm(_OperationForm):
    def _lay_out(self) -> list[ipywidgets.Widget]:
        names = [group.name for group in self._spec.workers]
        if not names:
            raise InvalidSpec(f"{self._spec.name} has no worker group. Add one with Edit spec.")
        self._group, self._hint = ipywidgets.Dropdown(description="Group", options=names), Pane()
        labels = {"replicas": "Replicas", "min_replicas": "At least", "max_replicas": "At most"}
        self._counts = {key: ipywidgets.IntText(description=text) for key, text in labels.items()}
        fields = form(self._group, *self._counts.values(), *self._buttons)
        self.children = (fields, self._hint, self._banner)
        self._on_input([self._group], "show the group", self._show_group)
        self._show_group()
        return [self._group, *self._counts.values()]

    def _show_group(self) -> None:
        group, autoscaled = self._spec.group(self._group.value), self._spec.autoscaling
        for key, field in self._counts.items():
            field.value = getattr(group, key)
            reveal(field, (key != "replicas") == autoscaled)
        unit = f"a whole slice of {counted(group.hosts, 'Pod')}" if group.hosts > 1 else "one Pod"
        owner = " Ray's autoscaler sets the count within these bounds." if autoscaled else ""
        self._hint.show(caption(f"A replica is {unit}.{owner}"))

    def _plan(self) -> Proposal:
        keys = ("min_replicas", "max_replicas") if self._spec.autoscaling else ("replicas",)
        counts = {key: self._counts[key].value for key in keys}
        return self._controls.plan_scale(self._group.value, counts)


class _SpecForm(_OperationForm):
    def _lay_out(self) -> list[ipywidgets.Widget]:
        text = dump(masked(self._spec.to_manifest()))
        self._text = ipywidgets.Textarea(text, description="Spec")
        hint = Pane(
            caption(
                f"Leave {MASK} as it is to keep that value. What you type here can be saved with "
                "the notebook, so refer to a Secret for a new credential."
            )
        )
        footer = controls(styled(hint, "krn-grow"), *self._buttons)
        self.children = (form(styled(self._text, "krn-editor")), footer, self._banner)
        return [self._text]

    def _plan(self) -> Proposal:
        edited = load_text(self._text.value, file="The spec")
        if not isinstance(edited, ClusterSpec):
            raise InvalidSpec("The spec's kind must stay RayCluster.")
        return self._controls.plan_edit(edited, original=self._spec)


class RayLink(Component):
    """Shows a link to Ray's own dashboard. Its `button` goes in a row elsewhere."""

    def __init__(self, cluster: ClusterControls) -> None:
        self._toggling = threading.Lock()
        self._link: DashboardLink | None = None
        super().__init__()
        self._cluster, self._pane = cluster, Pane()
        self.button = self._button(_OPEN_LABEL, _OPEN_LINK, self._clicked)
        self.children = (self._pane, self._banner)

    def close(self) -> None:
        super().close()
        if link := self._link:
            link.close()

    def _clicked(self) -> None:
        # Held until the work is done, so that a double click does not close what it opened.
        if self.comm is not None and self._toggling.acquire(blocking=False):
            self._in_background(_OPEN_LINK, self._toggle)

    def _toggle(self) -> None:
        try:
            if link := self._link:
                self._link = None
                link.close()
                self._pane.show(None)
            else:
                self._link, figure = self._cluster.open_link()
                self._pane.show(figure)
                if self.comm is None:
                    self._link.close()
            self.button.description = _CLOSE_LABEL if self._link else _OPEN_LABEL
        finally:
            self._toggling.release()
