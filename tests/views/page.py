"""Reading a figure back. Figures are well-formed XML, so a stray `<` fails to parse."""

from xml.etree import ElementTree


def parse(markup):
    return ElementTree.fromstring(f"<root>{markup}</root>")


def having(markup, attribute, value=None):
    test = f"@{attribute}" if value is None else f"@{attribute}='{value}'"
    return parse(markup).findall(f".//*[{test}]")


def text(element):
    element = parse(element) if isinstance(element, str) else element
    return "".join(element.itertext())
