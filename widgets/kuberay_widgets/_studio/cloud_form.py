"""Where in Google Cloud the design's nodes are to be."""

from __future__ import annotations

import ipywidgets

from kuberay_nb import ClusterSpec, Connection, Slice
from kuberay_nb._api.protocols import ConnectionAdapter
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._views.markup import caption
from kuberay_nb.cloud._steps import region_of
from kuberay_widgets._card import Pane, form, reveal
from kuberay_widgets._studio.part import Part, text_input, tick
from kuberay_widgets._studio.session import Destination, Session


class CloudForm(Part):
    """Sets the session's `target`, which is None until project, location and cluster are given."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._names = (
            text_input("Project", "its ID"),
            text_input("Location", "a region or zone"),
            text_input("GKE cluster", "new or existing"),
        )
        self._zone = ipywidgets.Combobox(description="Zone", continuous_update=False)
        self._from_zero = tick("Scale from zero")
        self._from_zero.value = True
        self._connected = tick("This is the cluster that I am connected to")
        self._hint = Pane()
        self._filled_from: Connection | None = None
        self._suggested = ""
        ticks = ipywidgets.HBox([self._from_zero, self._connected])
        ticks.add_class("krn-form")
        self.children = (form(*self._names, self._zone), self._hint, ticks, self._banner)
        self.add_class("krn-studio-fields")
        for field in (*self._names, self._zone, self._from_zero, self._connected):
            self._watch(field, "value", "change the target", self.draw)

    def draw(self) -> None:
        with self._session.lock:
            k8s = self._session.k8s
            known = _target_of(k8s)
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
            gke = GkeName(*names)
            connected = gke == known if known else self._connected.value
            zone, from_zero = self._zone.value.strip(), self._from_zero.value
            self._session.target = (
                Destination(gke, zone, from_zero, k8s if connected else None)
                if all(names)
                else None
            )

    def _offer_zones(self, location: str) -> None:
        generations, zones = _zones_for(self._session.spec)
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
            words = f"Zones known to have {generations}: {', '.join(near or zones) or 'none'}."
        else:
            elsewhere = f" Try {', '.join(zones)}." if zones else ""
            words = f"No zone of {region_of(location)} is known to have {generations}.{elsewhere}"
        self._hint.show(caption(words) if generations else None)


def _target_of(k8s: Connection | None) -> GkeName | None:
    return ConnectionAdapter(k8s).gke if k8s else None


def _zones_for(spec: ClusterSpec) -> tuple[str, list[str]]:
    """The design's TPU generations in words, and the zones that have them all."""
    slices = (group.accelerator for group in spec.workers)
    names = sorted({each.generation for each in slices if isinstance(each, Slice)})
    offered = [set(GENERATIONS[name].zones) for name in names]
    return " and ".join(names), sorted(set.intersection(*offered)) if offered else []
