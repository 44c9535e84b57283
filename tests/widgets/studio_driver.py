"""Working the Studio as a user would: by the labels and buttons that are on show."""

import html
import re

import ipywidgets

from tests.support.waiting import eventually


def visible(widget):
    if widget.layout.display != "none" and widget.layout.visibility != "hidden":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def labelled(widget, label, kind=ipywidgets.ValueWidget):
    """Every control with this label; one that ends in * matches the start."""
    pattern = re.escape(label).replace(r"\*", ".*")
    controls = (each for each in visible(widget) if isinstance(each, kind))
    return [each for each in controls if re.fullmatch(pattern, getattr(each, "description", ""))]


def control(widget, label):
    return labelled(widget, label)[0]


def button(widget, label, position=0):
    return eventually(lambda: labelled(widget, label, ipywidgets.Button), timeout=30)[position]


def press(widget, *labels):
    for label in labels:
        found = button(widget, label)
        assert not found.disabled
        found.click()


def enter(widget, **values):
    for label, value in values.items():
        control(widget, label.replace("_", " ")).value = value


def words(widget):
    panes = (each.value for each in visible(widget) if isinstance(each, ipywidgets.HTML))
    markup = " ".join(value for value in panes if not value.startswith("<style"))
    return html.unescape(re.sub("<[^>]+>", "", markup))


def sees(widget, text):
    def probe():
        assert text in words(widget)
        return True

    eventually(probe, timeout=60)


def errors(widget):
    panes = (each.value for each in visible(widget) if isinstance(each, ipywidgets.HTML))
    return [value for value in panes if 'krn-bad" role="alert"' in value]
