import ipywidgets

from kuberay_widgets._base import Component


def subclasses(cls):
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def test_no_method_replaces_a_private_one_of_ipywidgets():
    """A widget with its own `_send`, for one, can no longer reach the browser."""
    private = {name for name in dir(ipywidgets.VBox) if name[0] == "_" and name[1] != "_"}
    ours = [cls for cls in subclasses(Component) if cls.__module__.startswith("kuberay_widgets")]
    replaced = {
        f"{cls.__name__}.{name}"
        for cls in ours
        for name in private & vars(cls).keys()
        if getattr(vars(cls)[name], "__module__", None) == cls.__module__
    }
    assert len(ours) > 8
    assert replaced == set()
