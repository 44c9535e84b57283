"""Hide credentials in whatever is shown or saved, and restore them in an edited manifest."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig, dig_text

MASK = "<hidden>"

_SECRET_WORD = (
    r"token(?!iz|s\b|s_)|secret|passw(or)?d|passphrase|credential|authorization|cookie"
    r"|(api|access|private|account|auth|license|signing)[-_]?key"
    r"|[-_](key|pass|pwd|pat|dsn)(?![a-z_-])"
)
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
# Fields whose names sound secret, but that only point to one.
_POINTER = re.compile(r"(Name|Ref|Path|File|Auth|Seconds|_FILE|_PATH|_DIR|_NAME)$|^automount")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,100})(?P<sign>\\?["']?[ \t]*[:=][ \t]*|(?<=[a-z])[ \t]+)"""
    r"""(?=(?P<value>\\"[^\n]*?\\"|"[^"\n]*"|'[^'\n]*'|(?:Bearer |Basic )?[^\s,;}\]"']+))"""
)
_JSON_VARIABLE = re.compile(r'("name": ?"([^"]*)", ?"value": ?")(?:[^"\\]|\\.)*')
_RECOGNISABLE = re.compile(
    r"(?<=://)[^\s/@]+(?=@)"  # a URL's user and password, or its token
    r"|\b(hf_|gh[pousr]_|github_pat_|sk-|xox[abp]-|ya29\.|AIza|AKIA)[\w.-]{16,}"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"
    r"|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{43}="  # the token that KubeRay makes: 32 bytes in base64
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(-----END [A-Z ]*-----)?"
)


def is_secret_name(name: object) -> bool:
    return bool(_SECRET_NAME.search(str(name))) and not _POINTER.search(str(name))


def masked(value: Any) -> Any:
    """A copy of a manifest with secret-looking values hidden, inside commands and YAML text too."""
    if isinstance(value, Mapping):
        holds_secret = is_secret_name(value.get("name", ""))
        return {
            key: _hidden(item)
            if is_secret_name(key) or (holds_secret and key == "value")
            else masked(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            MASK
            if _is_literal(item) and index and _is_secret_flag(value[index - 1])
            else masked(item)
            for index, item in enumerate(value)
        ]
    return masked_text(value) if isinstance(value, str) else value


def masked_text(text: str) -> str:
    """Hides `TOKEN=x`, `"password": "x"`, `--api-key x`, and tokens of well-known shapes."""
    if not _SECRET_NAME.search(text):
        return _RECOGNISABLE.sub(MASK, text)
    text = _JSON_VARIABLE.sub(lambda m: m[1] + MASK if is_secret_name(m[2]) else m[0], text)
    parts, done = [], 0
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["name"], match["value"]
        assigns = match["sign"].strip() or name.startswith("--")
        if match.start() >= done and assigns and is_secret_name(name) and _is_literal(value):
            quote = re.match(r"""\\"|["']|""", value)
            mark = quote[0] if quote else ""
            parts += [text[done : match.end()], f"{mark}{MASK}{mark}"]
            done = match.end() + len(value)
    return _RECOGNISABLE.sub(MASK, "".join(parts) + text[done:])


def _hidden(value: Any) -> Any:
    if isinstance(value, Mapping) and "value" in value:
        return {**masked(value), "value": _hidden(value["value"])}
    return MASK if _is_literal(value) else masked(value)


def _is_secret_flag(item: object) -> bool:
    return isinstance(item, str) and bool(re.fullmatch(r"--[\w-]+", item)) and is_secret_name(item)


def _is_literal(value: object) -> bool:
    """A reference such as `$(TOKEN)` is no secret."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return False
    return not re.fullmatch(r"""["']?(\$[({]?\w+[)}]?)?["']?""", str(value))


def with_hidden_restored(edited: Tree, original: Mapping[str, Any]) -> Tree:
    """Raises rather than let a mask stand for a value, or guess which value it was."""
    restored: Tree = _restored(edited, original, masked(original), "")
    return restored


def _restored(edited: Any, original: Any, shown: Any, field: str) -> Any:
    def at(item: Any, step: str | int | None, name: str) -> Any:
        if step is None:
            return _restored(item, None, None, name)
        return _restored(item, dig(original, step), dig(shown, step), name)

    if isinstance(edited, Mapping):
        return {key: at(item, key, f"{field}.{key}") for key, item in edited.items()}
    if isinstance(edited, list):
        return [
            at(item, _old_position(edited, index, shown), f"{field}[{_name(item) or index}]")
            for index, item in enumerate(edited)
        ]
    if not isinstance(edited, str) or MASK not in edited:
        return edited
    if edited != shown:
        raise InvalidSpec(
            f"{field[1:]} has {MASK} in place of a value, and was edited, moved or renamed, so "
            "that value cannot be put back. Write it out, or refer to a Secret."
        )
    return original


def _old_position(edited: list[Any], index: int, shown: Any) -> int | None:
    """By name; or else by place, if what comes before it, such as its flag, is the same."""
    if not isinstance(shown, list):
        return None
    if name := _name(edited[index]):
        matches = [position for position, item in enumerate(shown) if _name(item) == name]
        return index if index in matches else next(iter(matches), None)
    return index if edited[:index] == shown[:index] else None


def _name(item: object) -> str | None:
    return dig_text(item, "groupName") or dig_text(item, "name")
