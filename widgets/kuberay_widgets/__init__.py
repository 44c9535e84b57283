"""Jupyter widgets for kuberay_nb. They need no Lab extension other than ipywidgets' own."""

from kuberay_widgets._capacity_view import CapacityView
from kuberay_widgets._dashboard.widget import Dashboard
from kuberay_widgets._launcher import Launcher
from kuberay_widgets._model_fitter import ModelFitter
from kuberay_widgets._request_panel import RequestPanel
from kuberay_widgets._slice_designer import SliceDesigner
from kuberay_widgets._spill_planner import SpillPlanner
from kuberay_widgets._studio.widget import Studio

__all__ = [
    "CapacityView",
    "Dashboard",
    "Launcher",
    "ModelFitter",
    "RequestPanel",
    "SliceDesigner",
    "SpillPlanner",
    "Studio",
]
