"""The dashboard, of a running cluster or of a recording."""

from kuberay_widgets._dashboard.widget import Dashboard

__all__ = ["Dashboard"]
