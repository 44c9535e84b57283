"""YAML and JSON that Kubernetes reads the same way as Python does."""

from __future__ import annotations

import json
import re

import yaml

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._spec.files import syntax
from kuberay_nb._spec.files.syntax import ODD_CHARACTER

_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None
        if _NEEDS_ESCAPE.search(data):
            style = '"'
        elif "\n" in data:
            # Trailing blank lines in a block would depend on what follows it in a file.
            style = '"' if data.endswith("\n\n") or not data.strip() else "|"
        elif not isinstance(syntax.resolve(data), str) or ODD_CHARACTER.search(data):
            # Text to PyYAML, but not to Kubernetes' parser: y, N, 1e-4, 0o17, 089.
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(manifest: object) -> str:
    try:
        return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    except yaml.representer.RepresenterError as error:
        raise not_plain(error.args[-1]) from None


def dump_json(value: object, *, indent: str | None = None) -> str:
    """JSON that is YAML too."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def not_plain(value: object) -> InvalidSpec:
    return InvalidSpec(
        f"The manifest holds a {type(value).__name__}, which YAML cannot. "
        "Use only text, numbers, lists and dicts."
    )
