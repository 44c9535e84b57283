"""The forms that open under the row of operations."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import ClusterSpec, InvalidSpec
from kuberay_nb._api.protocols import ClusterControls, Proposal
from kuberay_nb._core.redaction import MASK, masked
from kuberay_nb._core.wording import counted
from kuberay_nb._spec.files.load import load_text
from kuberay_nb._spec.files.yaml_text import dump
from kuberay_nb._views.markup import caption
from kuberay_widgets._card import Pane, form, reveal
from kuberay_widgets._dashboard.acting import Acting
from kuberay_widgets._dashboard.part import Part, controls, styled


class Form(Part):
    """Starts from `spec`. An edit of a field withdraws the question about its earlier value."""

    def __init__(
        self,
        cluster: ClusterControls,
        spec: ClusterSpec,
        acting: Acting,
        on_done: Callable[[], None],
    ) -> None:
        super().__init__()
        self._controls, self._spec, self._acting, self._on_done = cluster, spec, acting, on_done
        self._review = self._button("Review…", "review the change", self._propose)
        self._buttons = self._review, self._button("Discard", "close the form", self._discard)
        for field in self._lay_out():
            self._watch(field, "value", "withdraw the question", self._withdraw)

    def _lay_out(self) -> list[ipywidgets.Widget]:
        """Returns the fields."""
        raise NotImplementedError

    def _plan(self) -> Proposal:
        raise NotImplementedError

    def _propose(self) -> None:
        self._acting.propose(self._plan, "Apply", asked_by=self._review, on_made=self._on_done)

    def _withdraw(self) -> None:
        self._acting.clear()

    def _discard(self) -> None:
        self._withdraw()
        self._on_done()


class ScaleForm(Form):
    def _lay_out(self) -> list[ipywidgets.Widget]:
        names = [group.name for group in self._spec.workers]
        if not names:
            raise InvalidSpec(f"{self._spec.name} has no worker group. Add one with Edit spec.")
        self._group, self._hint = ipywidgets.Dropdown(description="Group", options=names), Pane()
        labels = {"replicas": "Replicas", "min_replicas": "At least", "max_replicas": "At most"}
        self._counts = {key: ipywidgets.IntText(description=text) for key, text in labels.items()}
        fields = form(self._group, *self._counts.values())
        fields.children += self._buttons
        self.children = (fields, self._hint, self._banner)
        self._watch(self._group, "value", "show the group", self._show_group)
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


class SpecForm(Form):
    def _lay_out(self) -> list[ipywidgets.Widget]:
        text = dump(masked(self._spec.to_manifest()))
        self._text = ipywidgets.Textarea(text, description="Spec")
        hint = Pane()
        hint.show(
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
