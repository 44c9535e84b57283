"""Design, launch and watch Ray clusters on Kubernetes. Start with `connect` and `ClusterSpec`."""

import lazy_loader as _lazy

from kuberay_nb._core import guesses as _guesses
from kuberay_nb._core import magic as _magic

# The public names are listed in __init__.pyi, and each is imported on first use.
_import_name, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)

_WIDGETS = (
    *("CapacityView", "Dashboard", "Launcher", "ModelFitter"),
    *("RequestPanel", "SliceDesigner", "SpillPlanner", "Studio"),
)
_HINTS = {
    **{name: f"It is a widget: import kuberay_widgets as kw, then kw.{name}." for name in _WIDGETS},
    **{name: f"Import it first: from kuberay_nb import {name}." for name in ("cloud", "course")},
}

_magic.register()


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise _guesses.no_attribute(__name__, name, __all__, _HINTS)
    return _import_name(name)
