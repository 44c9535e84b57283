"""The Cloud step: planning and making the nodes that the design needs in Google Cloud."""

from __future__ import annotations

from typing import Any

import ipywidgets

from kuberay_nb import ClusterSpec, Connection, Error, Slice, cloud
from kuberay_nb._api.protocols import ConnectionAdapter, PlanAdapter, outcome_items
from kuberay_nb._core.labels import FLEX_START
from kuberay_nb._hardware.prices import money
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._views.markup import Markup, caption, introduction, notice, tag
from kuberay_nb._views.studio import with_buttons
from kuberay_nb.cloud._apply import OutcomeRow
from kuberay_nb.cloud._errors import QuotaExceeded, StockOut
from kuberay_nb.cloud._pools import read_cluster
from kuberay_nb.cloud._steps import region_of
from kuberay_widgets._base import Pane, checkbox, form, reveal, row, styled, text_input
from kuberay_widgets._studio.cloud_resources import (
    CloudLists,
    gke_question,
    outcome_notice,
    problem_notice,
)
from kuberay_widgets._studio.parts import Confirmation, SessionView
from kuberay_widgets._studio.review import fit_notice
from kuberay_widgets._studio.session import Destination, Session

_ABOUT = "Nodes for the design. Google is contacted only at a click."
# No button's action: the click's success would clear an error that the work reports at once.
_APPLY = "apply the plan"


class CloudStep(SessionView):
    """The form, and below it the plan or the lists of each GKE cluster that is followed."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-page")
        self._form, self._plan = _CloudForm(session), _PlanPanel(session)
        self._open = self._button("Show what exists", "list pools and requests", self._show_lists)
        self._back = self._button(
            "Back to the plan", "show the plan", lambda: session.go_to_cloud(lists=False), "wary"
        )
        self._lists: dict[GkeName, CloudLists] = {}
        self._shown = ipywidgets.VBox()
        top = row(Pane(introduction("Google Cloud", _ABOUT)), self._open, self._back)
        self.children = (top, self._form, self._banner, self._plan, self._shown)
        self._watch(session, "target", "draw the plan", self._plan.draw)
        self._watch(session, "target billable", "draw the lists", self._draw_lists)

    def enter(self) -> None:
        self._session.outdated.set()

    def draw(self) -> None:
        self._form.draw()
        self._plan.draw()
        self._draw_lists()

    def _show_lists(self) -> None:
        if target := self._session.target:
            self._session.go_to_cloud(lists=True)
            self._session.track(target.gke)

    def _draw_lists(self) -> None:
        session, target, chosen = self._session, self._session.target, self._session.lists_chosen
        reveal(self._open, bool(target and not (chosen and target.gke in session.billable)))
        reveal(self._back, chosen)
        reveal(self._shown, chosen)
        reveal(self._plan, not chosen)
        shown = session.followed(on_show=True)
        for billable in shown:
            if billable.target not in self._lists:
                self._lists[billable.target] = self._own(CloudLists(session, billable.target))
            self._lists[billable.target].show(billable)
        self._shown.children = [self._lists[billable.target] for billable in shown]


class _CloudForm(SessionView):
    """Where the nodes are to be. Sets the session's `target` once all three names are given."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-fields")
        self._names = (
            text_input("Project", "its ID"),
            text_input("Location", "a region or zone"),
            text_input("GKE cluster", "new or existing"),
        )
        self._zone = ipywidgets.Combobox(description="Zone", continuous_update=False)
        self._from_zero = checkbox("Scale from zero")
        self._from_zero.value = True
        self._connected = checkbox("This is the cluster that I am connected to")
        self._hint = Pane()
        self._filled_from: Connection | None = None
        self._suggested = ""
        ticks = form(self._from_zero, self._connected)
        places = (styled(field, "krn-studio-roomy") for field in (*self._names, self._zone))
        self.children = (form(*places), self._hint, ticks, self._banner)
        fields = (*self._names, self._zone, self._from_zero, self._connected)
        self._on_input(self._names, "change the target", self._untick)
        self._on_input(fields, "change the target", self.draw)

    def _untick(self) -> None:
        """The tick was about the cluster that was named. With another, it would skip its pools."""
        if self._session.target is not None:
            self._connected.value = False

    def draw(self) -> None:
        with self._session.lock:
            k8s = self._session.k8s
            known = ConnectionAdapter(k8s).gke if k8s else None
            if k8s is not self._filled_from:
                self._filled_from = k8s
                self._connected.value = False
                if known:
                    values = known.project, known.location, known.name
                    for field, value in zip(self._names, values, strict=True):
                        field.value = value
            # A context can be renamed, and then only the user knows which cluster it is.
            reveal(self._connected, k8s is not None and known is None)
            names = [field.value.strip() for field in self._names]
            self._offer_zones(location=names[1])
            for of_plan in (self._zone, self._hint, self._from_zero):
                reveal(of_plan, not self._session.lists_chosen)
            gke = GkeName(*names)
            connected = gke == known if known else self._connected.value
            zone, from_zero = self._zone.value.strip(), self._from_zero.value
            self._session.target = (
                Destination(gke, zone, from_zero, k8s if connected else None)
                if all(names)
                else None
            )

    def _offer_zones(self, location: str) -> None:
        generations, zones = _zones_for(self._session.design.cluster)
        near = [zone for zone in zones if region_of(zone) == region_of(location)]
        self._zone.options = tuple(near or zones)
        is_zone = location != region_of(location)
        suits = is_zone and (location in near or not generations)
        # The shortest, since zones such as us-central1-ai1a must be enabled for a project first.
        suggestion = location if suits else min(near, key=len, default="")
        typed, earlier, self._suggested = self._zone.value, self._suggested, suggestion
        if suggestion != earlier and typed in ("", earlier):
            self._zone.value = suggestion
        if near or not location:
            text = f"Zones known to have {generations}: {', '.join(near or zones) or 'none'}."
        else:
            elsewhere = f" Try {', '.join(zones)}." if zones else ""
            text = f"No zone of {region_of(location)} is known to have {generations}.{elsewhere}"
        self._hint.show(caption(text) if generations else None)


def _zones_for(spec: ClusterSpec) -> tuple[str, list[str]]:
    """The design's TPU generations in words, and the zones that have them all."""
    offered = {}
    for group in spec.workers:
        if isinstance(tpu := group.accelerator, Slice):
            generation = GENERATIONS[tpu.generation]
            if group.node_selector.get(FLEX_START) == "true":
                offered[f"flex-start {generation.name}"] = set(generation.flex_start_zones)
            else:
                offered[generation.name] = set(generation.zones)
    zones = sorted(set.intersection(*offered.values())) if offered else []
    return " and ".join(sorted(offered)), zones


class _PlanPanel(SessionView):
    """What Google Cloud must make for the design, and the click that makes it.

    The plan is drawn from the design alone. Google is first asked at a click.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._plan, self._basis, self._outcome, self._fit = Pane(), Pane(), Pane(), Pane()
        compare = self._button(
            "Leave out what exists", "compare with the cluster", lambda: self._read(ask=False)
        )
        self._apply = self._button(
            "Apply…", "ask to apply", lambda: self._read(ask=True), "primary"
        )
        self._bar = row(self._basis, compare, self._apply, style="offer")
        back = self._button("Back to Review", "go to Review", lambda: session.go("Review"))
        self._after = row(self._fit, back, style="finding")
        self._applied: tuple[PlanAdapter, Destination, list[OutcomeRow]] | None = None
        self._confirmation = Confirmation(session, "design", "k8s", "target")
        self._drawn: object = None
        self._shown: PlanAdapter | None = None
        below = self._confirmation, self._progress, self._banner, self._outcome, self._after
        self.children = (self._bar, *below, self._plan)
        self._watch(session, "teardowns", "draw the plan", self._start_over)

    def draw(self) -> None:
        spec, target = self._session.design.cluster, self._session.target
        if (spec, target) != self._drawn:
            self._drawn, self._shown = (spec, target), None
            self._draw_plan(spec, target)
        self._draw_applied()

    def _draw_plan(self, spec: ClusterSpec, target: Destination | None) -> None:
        reveal(self._bar, False)
        if target is None:
            self._plan.show(notice("Give a project, a location and a cluster, to see the plan."))
            return
        try:
            self._show(self._make(spec, target), compared=False)
        except Error as error:
            self._plan.show(notice(with_buttons(str(error)), tone="warn", role="status"))

    def _start_over(self) -> None:
        self._confirmation.withdraw()
        self._outcome.show(None)
        self._applied = self._drawn = None
        self.draw()

    def _make(self, spec: ClusterSpec, target: Destination, **live: Any) -> PlanAdapter:
        plan = cloud.plan(
            spec,
            project=target.gke.project,
            location=target.gke.location,
            gke_cluster=target.gke.name,
            zone=target.zone or None,
            prices=self._session.prices,
            scale_from_zero=target.from_zero,
            **live,
        )
        return PlanAdapter(plan)

    def _show(self, plan: PlanAdapter, *, compared: bool) -> None:
        self._shown = plan
        self._plan.show(plan.figure())
        basis = "What exists is left out." if compared else "Not yet compared with what exists."
        self._show_basis(plan, basis, can_apply=bool(plan.steps))
        reveal(self._bar, True)

    def _show_basis(self, plan: PlanAdapter, text: str, *, can_apply: bool) -> None:
        """The price is here too, since the table's total may be out of view."""
        price = tag("div", "Price: ", _price(plan), data_plan_price=True) if plan.steps else None
        self._basis.show([price, tag("div.krn-label", text)])
        self._apply.disabled = not can_apply

    def _read(self, *, ask: bool) -> None:
        session = self._session
        spec, target = session.design.cluster, session.target
        if target is None or self._working.locked():
            return

        def compare() -> PlanAdapter:
            # A connection can compare without Google, but nothing can be applied without it.
            gke, needs_google = target.gke, ask or target.k8s is None
            found = read_cluster(gke.project, gke.location, gke.name) if needs_google else None
            return self._make(spec, target, k8s=target.k8s, existing=found is not None)

        def show(plan: PlanAdapter) -> None:
            if (spec, target) != (session.design.cluster, session.target) or self._working.locked():
                return
            self._show(plan, compared=True)
            self._draw_applied()
            if ask and plan.steps:
                self._confirmation.ask(
                    _apply_question(plan),
                    f"Apply in {target.gke.project}",
                    lambda: self._start(plan, target),
                    asked_by=self._apply,
                )

        self._confirmation.withdraw()
        self._read_then(_APPLY, "Comparing the plan with what exists…", compare, show)

    def _start(self, plan: PlanAdapter, target: Destination) -> None:
        session, gke = self._session, target.gke

        def work() -> None:
            try:
                outcome = plan.apply(progress=self._show_progress)
            except (QuotaExceeded, StockOut) as error:
                problem = "quota" if isinstance(error, QuotaExceeded) else "stockout"
                self._outcome.show(problem_notice(problem, with_buttons(str(error))))
                return
            finally:
                session.track(gke)
            with session.lock:
                self._applied = plan, target, [*outcome_items(outcome)]
                if target.k8s is not None:
                    session.check()
                self._draw_applied()

        self._outcome.show(None)
        self._applied = None
        self._draw_applied()
        session.track(gke)
        self._work(_APPLY, "Applying…", work)

    def _draw_applied(self) -> None:
        """What the last apply made and, while its plan is on show, whether the design now fits."""
        is_shown = self._applied is not None and self._applied[0] is self._shown
        reveal(self._after, is_shown)
        if self._applied is None:
            return
        plan, target, made = self._applied
        verb = "Applied" if is_shown else "An earlier plan was applied"
        self._outcome.show(outcome_notice(f"{verb} in {target.gke.project}.", made))
        if is_shown:
            self._show_basis(plan, "This plan has been applied.", can_apply=False)
        if target.k8s is not None and target.k8s is self._session.k8s:
            self._fit.show(fit_notice(self._session.review))
        else:
            text = f"Connect to {target.gke.name} under Connect, and Review checks it again."
            self._fit.show(notice(text))


def _price(plan: PlanAdapter) -> str:
    full, idle = plan.price_per_hour, plan.idle_price_per_hour
    price = "not known" if full is None else f"about {money(full)} an hour"
    if idle is not None and idle != full:
        price += f" at full size, {money(idle)} with no Ray Pods"
    return price


def _apply_question(plan: PlanAdapter) -> Markup:
    zones = {zone for step in plan.steps if (zone := getattr(step, "zone", None))}
    facts = {
        **({"Zone": ", ".join(sorted(zones))} if zones else {}),
        "Makes": ", ".join(f"{step.kind} {step.name}" for step in plan.steps),
        "Price": _price(plan),
    }
    note = "What it makes stays, and its nodes bill, until you tear it down."
    return gke_question(plan.target, "Apply the plan?", note, facts)
