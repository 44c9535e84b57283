"""The buttons that change a cluster, a job or a service, with their forms."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import ClusterSpec, DashboardLink, InvalidSpec
from kuberay_nb._api.protocols import ClusterControls, Proposal, StateSource, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._core.redaction import MASK, masked
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._sizing.cost import cost_of
from kuberay_nb._spec.files.load import load_text
from kuberay_nb._spec.files.yaml_text import dump
from kuberay_nb._views.markup import Content, caption
from kuberay_nb._views.studio import delete_question
from kuberay_nb._views.workloads import deleted_notice, workload_question
from kuberay_widgets._base import (
    Banner,
    Component,
    Pane,
    controls,
    form,
    reminder_notice,
    reveal,
    styled,
)
from kuberay_widgets._dashboard.dialog import Dialog

_OPEN_LABEL, _CLOSE_LABEL = "Ray dashboard", "Close Ray link"
_OPEN_LINK = "open Ray's dashboard"


class Operations(Component):
    """The row of buttons. It offers nothing that a RayJob, a RayService or Kueue would undo.

    `link` and the `restart` button go elsewhere. Suspend and Resume are two buttons, so that a
    click that waited behind a cell still does what its label said.
    """

    def __init__(
        self,
        latest: Callable[[], State],
        cluster: StateSource | None,
        workload: WorkloadAdapter | None,
        dialog: Dialog,
    ) -> None:
        super().__init__(banner=dialog.banner)
        self._latest, self._dialog = latest, dialog
        self._offered: dict[ipywidgets.Button, Callable[[], bool]] = {}
        self.link: ipywidgets.Widget = self._own(ipywidgets.Box())
        self.restart: ipywidgets.Widget = self._own(ipywidgets.Box())
        buttons = self._of_cluster(cluster.controls, workload is None) if cluster else []
        buttons += self._of_workload(workload) if workload else []
        self.children = (styled(controls(*buttons), "krn-operations"),)

    def refresh(self) -> None:
        for button, is_offered in self._offered.items():
            reveal(button, is_offered())

    def _offer(
        self, label: str, ask: Callable[[ipywidgets.Button], None], when: Callable[[], bool]
    ) -> ipywidgets.Button:
        button: ipywidgets.Button = self._button(label, "ask", lambda: ask(button))
        self._offered[button] = when
        return button

    def _of_cluster(self, cluster: ClusterControls, is_alone: bool) -> list[ipywidgets.Button]:
        def exists() -> bool:
            return self._latest().phase != "deleted"

        def is_ours() -> bool:
            return exists() and not cluster.is_owned

        def may_switch(suspend: bool) -> bool:
            is_suspended = self._latest().phase == "suspended"
            return is_ours() and not cluster.is_queued and suspend != is_suspended

        def switch(verb: str, button: ipywidgets.Button) -> None:
            plan = partial(cluster.plan_suspension, suspend=verb == "Suspend")
            answer = f"{verb} {self._latest().name}"
            self._dialog.propose(plan, answer, asked_by=button, style=_style(verb))

        def restart(button: ipywidgets.Button) -> None:
            self._dialog.propose(cluster.plan_restart, "Restart", asked_by=button, style="danger")

        def open_form(kind: type[_Form], _button: ipywidgets.Button) -> None:
            dialog = self._dialog
            dialog.prepare(
                cluster.read_spec, lambda spec: dialog.show_form(kind(cluster, spec, dialog))
            )

        self.restart = self._offer(
            "Restart outdated Pods…", restart, lambda: bool(self._latest().outdated)
        )
        self.link = link = RayLink(cluster, self._banner)
        self._offered[link.button] = lambda: exists() and self._latest().phase != "suspended"
        buttons = [link.button, self._offer("Scale…", partial(open_form, _ScaleForm), exists)]
        if is_alone:
            buttons += [
                self._offer("Edit spec…", partial(open_form, _SpecForm), is_ours),
                self._offer("Suspend…", partial(switch, "Suspend"), partial(may_switch, True)),
                self._offer("Resume…", partial(switch, "Resume"), partial(may_switch, False)),
                self._offer("Delete…", partial(self._ask_to_delete, cluster), is_ours),
            ]
        return buttons

    def _ask_to_delete(self, cluster: ClusterControls, button: ipywidgets.Button) -> None:
        state = self._latest()

        def delete() -> Content:
            reminder = cluster.delete()
            return deleted_notice(state.name), reminder_notice(reminder)

        def ask(spec: ClusterSpec) -> None:
            cost = cost_of(spec, prices_or_list(None, state.context))
            question = delete_question(spec, state.context, state.namespace, cost)
            self._dialog.ask(question, f"Delete {state.name}", delete, asked_by=button)

        self._dialog.prepare(cluster.read_spec, ask)

    def _of_workload(self, workload: WorkloadAdapter) -> list[ipywidgets.Button]:
        def offer(
            verb: str, make: Callable[[], Content], when: Callable[[], bool]
        ) -> ipywidgets.Button:
            def ask(button: ipywidgets.Button) -> None:
                where = workload.context, workload.namespace
                cost = workload.cost() if verb == "Resume" else None
                question = workload_question(verb, workload.kind, workload.name, *where, cost)
                answer = f"{verb} {workload.name}"
                self._dialog.clear()
                self._dialog.ask(question, answer, make, asked_by=button, style=_style(verb))

            return self._offer(f"{verb}…", ask, lambda: not workload.is_deleted and when())

        def may_switch(suspend: bool) -> bool:
            return workload.can_suspend_or_resume and suspend != workload.is_suspended

        buttons = []
        if job := workload.job:
            buttons.append(offer("Suspend", job.suspend, partial(may_switch, True)))
            buttons.append(offer("Resume", job.resume, partial(may_switch, False)))
        return [*buttons, offer("Delete", lambda: reminder_notice(workload.delete()), lambda: True)]


def _style(verb: str) -> str:
    return "primary" if verb == "Resume" else "danger"


class _Form(Component):
    """A form that edits `spec`. A change of a field withdraws the question about its last value."""

    def __init__(self, cluster: ClusterControls, spec: ClusterSpec, dialog: Dialog) -> None:
        super().__init__(banner=dialog.banner)
        self._controls, self._spec = cluster, spec

        def propose() -> None:
            dialog.propose(self._plan, "Apply", asked_by=review, keep_form=True)

        review: ipywidgets.Button = self._button("Review…", "review the change", propose)
        self._buttons = review, self._button("Discard", "close the form", dialog.clear)
        self._on_input(
            self._lay_out(), "withdraw the question", partial(dialog.clear, keep_form=True)
        )

    def _lay_out(self) -> list[ipywidgets.Widget]:
        """Set the children, and return the fields."""
        raise NotImplementedError

    def _plan(self) -> Proposal:
        raise NotImplementedError


class _ScaleForm(_Form):
    def _lay_out(self) -> list[ipywidgets.Widget]:
        names = [group.name for group in self._spec.workers]
        if not names:
            raise InvalidSpec(f"{self._spec.name} has no worker group. Add one with Edit spec.")
        self._group, self._hint = ipywidgets.Dropdown(description="Group", options=names), Pane()
        labels = {"replicas": "Replicas", "min_replicas": "At least", "max_replicas": "At most"}
        self._counts = {key: ipywidgets.IntText(description=text) for key, text in labels.items()}
        fields = form(self._group, *self._counts.values(), *self._buttons)
        self.children = (fields, self._hint)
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


class _SpecForm(_Form):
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
        self.children = (form(styled(self._text, "krn-editor")), footer)
        return [self._text]

    def _plan(self) -> Proposal:
        edited = load_text(self._text.value, file="The spec")
        if not isinstance(edited, ClusterSpec):
            raise InvalidSpec("The spec's kind must stay RayCluster.")
        return self._controls.plan_edit(edited, original=self._spec)


class RayLink(Component):
    """Shows a link to Ray's own dashboard. Its `button` goes in a row elsewhere."""

    def __init__(self, cluster: ClusterControls, banner: Banner | None = None) -> None:
        self._toggling = threading.Lock()
        self._link: DashboardLink | None = None
        super().__init__(banner=banner)
        self._cluster, self._pane = cluster, Pane()
        self.button = self._button(_OPEN_LABEL, _OPEN_LINK, self._clicked)
        self.children = (self._pane,)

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
