"""Looking into a widget as a user would: by labels, and at what it shows."""

import threading
from types import SimpleNamespace

import ipywidgets

IS_VERSION_7 = ipywidgets.__version__.startswith("7.")


def parts(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from parts(child)


def field(widget, label):
    [match] = {part for part in parts(widget) if getattr(part, "description", "") == label}
    return match


def open_tab(dashboard, title):
    [tabs, *_] = [part for part in parts(dashboard) if isinstance(part, ipywidgets.Tab)]
    tabs.selected_index = [*map(tabs.get_title, range(len(tabs.children)))].index(title)
    return tabs.children[tabs.selected_index]


def panes(widget):
    return [part for part in parts(widget) if isinstance(part, ipywidgets.HTML)]


def shown(widget):
    return "".join(pane.value for pane in panes(widget) if not pane.value.startswith("<style"))


def live_widgets():
    return dict(ipywidgets.Widget.widgets if IS_VERSION_7 else ipywidgets.widgets.widget._instances)


def send_file(upload, name, content):
    """What the browser sends to a FileUpload."""
    file, content = {"name": name, "type": "", "size": len(content)}, memoryview(content)
    if IS_VERSION_7:
        upload.set_state({"metadata": [file], "data": [content], "_counter": upload._counter + 1})
    else:
        upload.set_state({"value": [{**file, "last_modified": 0, "content": content}]})


def fake_nodes(*, slices_with_nodes=dict, storage_classes=tuple):
    """A `NodeSource`, for a designer's `k8s=`."""
    return SimpleNamespace(slices_with_nodes=slices_with_nodes, storage_classes=storage_classes)


def join_widget_threads():
    """Wait for the reads that widgets have started in the background."""
    for thread in threading.enumerate():
        if thread.name.startswith("kuberay-nb: read the "):
            thread.join()
