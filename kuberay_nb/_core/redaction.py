"""Hide credentials in text and in manifests, and restore them in an edited manifest.

Text loses three things: the values that are known to be secret, credentials of well-known shapes,
and the value after a credential's name. Only a private key is followed from line to line.

For speed, each pattern that scans a whole log starts with a literal, which `re` finds some twenty
times faster than a choice. To stay linear, what may fail after a literal is bounded in length.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig, dig_text
from kuberay_nb._core.wording import uncoloured

MASK = "<hidden>"
# How long a private key is waited for, and so how many lines to read before a tail.
KEY_LINES = 500

_Span = tuple[int, int]


class Masker:
    """Hides credentials and strips terminal codes. Mask a text before cutting it.

    It knows `secrets`, and the secret variables of `manifests`, which may be runtime envs too.
    With `raw` it hides nothing.
    """

    def __init__(self, *manifests: object, secrets: Iterable[str] = (), raw: bool = False) -> None:
        self._raw = raw
        self._forms = {
            form for value in (*secrets, *secrets_in(manifests)) for form in _forms(value)
        }

    def mask(self, text: str) -> str:
        """Mask a whole text, or the end of one, which may start inside a private key."""
        text = uncoloured(text)
        return self._lines(text, _PrivateKeys(opened=_keys_open_before(text)))

    def stream(self) -> MaskedStream:
        return MaskedStream(self)

    def _lines(self, text: str, keys: _PrivateKeys) -> str:
        if self._raw:
            return text
        spans = [*keys.spans(text), *self._known(text), *_shapes(text), *_named_values(text)]
        parts, done = list[str](), 0
        for start, end in sorted(spans):
            if start > done or not parts:
                parts += text[done:start], MASK
            done = max(done, end)
        return "".join(parts) + text[done:]

    def _known(self, text: str) -> Iterator[_Span]:
        for form in self._forms:
            if form in text:
                yield from (found.span() for found in _pattern_of(form).finditer(text))
            # The rest of it may not be written yet.
            start = text.find(form[:_SHORTEST_START], -len(form))
            if start >= 0 and len(form) > _SHORTEST_START and form.startswith(text[start:]):
                yield start, len(text)


class MaskedStream:
    """Masks a log that comes in chunks. How it is cut makes no difference to the output."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._keys = masker, _PrivateKeys()
        self._held: list[str] = []

    def feed(self, chunk: str, *, final: bool = False) -> str:
        """The lines that this chunk completes, a progress bar's too. With `final`, all the rest."""
        end = len(chunk) if final else max(chunk.rfind("\n"), chunk.rfind("\r")) + 1
        if not (end or final):
            self._held.append(chunk)
            return ""
        text, self._held = "".join([*self._held, chunk[:end]]), [chunk[end:]]
        return self._masker._lines(uncoloured(text), self._keys)


def masked_text(text: str) -> str:
    """Mask a text of which no secret values are known."""
    return Masker().mask(text)


# Names

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL = (
    r"(?:\w*(?:password|passwd|passphrase|secret)s?|credentials?|authorization|cookie"
    r"|(?:api|auth|access|refresh|session|hf)?token|(?<=\w )(?:pass|pwd|pat|dsn)"
    r"|(?:api|access|private|secret|account|auth|license|signing|encryption|master|client"
    r"|subscription) ?keys?|x (?:goog|amz) signature)"
)
_ENDS_IN_CREDENTIAL = re.compile(rf"\b{_CREDENTIAL}( (value|string|data|base|b|prod|dev))*$")
_HAS_CREDENTIAL = re.compile(rf"\b(?!^token){_CREDENTIAL}\b")
# A model's token, a pass over data, or a fact about a credential.
_OTHER_MEANING = re.compile(
    r"\b(?:[bes]os|eo[dt]|pad|padding|unk|sep|cls|mask|special|start|end|stop|image|video|audio|new"
    r"|first|second|next|last|per|max|min|num|single|multi|forward|backward|input|output|page"
    r"|hlo|compiler) (?:token|pass)\b|\bpull secret"
    r"| (?:ids?|names?|ref|file|path|dir|url|uri|env|type|mode|len|length|size|count|limit|seconds"
    r"|ttl|timeout|expiry|header|arn|helper|provider|project|region|version|budget|index|rate)$"
)
_MAY_BE_CREDENTIAL = re.compile(r"(?!.*(?:CACHE|PUBLIC)).*_(?:KEY|TOKEN)|auth")
_RANDOM = re.compile(r"(?=\D*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{16})[A-Za-z0-9+/_=-]*")


@lru_cache(maxsize=4096)
def _says_secret(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    # A variable's name may go on to say whose it is, as HF_TOKEN_TEAM does. A metric's is a phrase.
    says = _HAS_CREDENTIAL if name.isupper() else _ENDS_IN_CREDENTIAL
    return bool(says.search(words)) and not _OTHER_MEANING.search(words)


def is_secret_name(name: object, value: object = "") -> bool:
    """Whether a name says secret, in whole words. For one like `X_KEY`, the value decides."""
    name = str(name)[-_LONGEST_NAME:]
    if _MAY_BE_CREDENTIAL.fullmatch(name) and _RANDOM.fullmatch(str(value)[:_LONGEST_NAME]):
        return True
    return _says_secret(name)


# Known values

# Hiding every "1" or "ray" would make a log useless, and would give the value away.
_SHORTEST, _SHORTEST_START, _SHORTEST_INSIDE_WORDS = 4, 6, 8
_NO_SECRET = (
    r"(?i:true|false|yes|no|none|null|nan)|\$[({]\w{1,100}[)}]|\$[A-Z_][A-Z\d_]{0,100}"
    r"|(?:~|\.{1,2}|/(?:etc|var|run|mnt|home|root|tmp|opt|secrets?))/[\w./-]{1,200}"
    r"|/[\w./-]{1,200}\.(?:json|pem|txt)"
)
_IS_NO_SECRET = re.compile(f"(?:{_NO_SECRET})?")
# How a RayJob's runtime env keeps a `$` from its submitter's shell. Ray gets it without.
_SHELL_QUOTING = re.compile(r"\$\(printf %s '([^']*)'\)")


def secrets_in(value: object) -> Iterator[str]:
    """The values that manifests or runtime envs hold under a credential's name."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            name = value.get("name", "") if key == "value" else key
            if _is_secret(name, literal := dig(item, "value", default=item)):
                yield str(literal)
            elif key in ("runtimeEnvYAML", "serveConfigV2") and isinstance(item, str):
                yield from _secrets_in_yaml(item)
            elif key not in ("managedFields", "status"):
                yield from secrets_in(item)


@lru_cache(maxsize=64)
def _secrets_in_yaml(text: str) -> list[str]:
    """Read by tokens, so that text with a mistake further on still gives its secrets."""
    import yaml

    tokens: list[Any] = []
    with contextlib.suppress(yaml.YAMLError):
        tokens.extend(yaml.scan(text))
    return [
        form
        for name, sign, value in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if (name.id, sign.id, value.id) == ("<scalar>", ":", "<scalar>")
        for form in {value.value, _SHELL_QUOTING.sub(r"\1", value.value)}
        if _is_secret(name.value, form)
    ]


def _is_secret(name: object, value: object) -> bool:
    return _is_literal(value) and is_secret_name(name, value)


def _is_literal(value: object) -> bool:
    """A switch, a file's path or a reference such as `$(TOKEN)` is no secret."""
    return isinstance(value, str | int | float) and not _IS_NO_SECRET.fullmatch(str(value))


def _forms(secret: str) -> Iterator[str]:
    """A secret as a log may have it: by the line, or quoted as JSON or as Python."""
    lines = (line.strip() for line in secret.splitlines())
    for text in secret.strip(), *(x for x in lines if len(x) >= _SHORTEST_INSIDE_WORDS):
        if len(text) >= _SHORTEST and not _KEY_EDGE.fullmatch(text):
            forms = text, json.dumps(text)[1:-1], repr(text)[1:-1]
            yield from (form for form in forms if _LINE.fullmatch(form))


def _pattern_of(form: str) -> re.Pattern[str]:
    """A short secret or a number is hidden only where it stands alone."""
    if len(form) >= _SHORTEST_INSIDE_WORDS and not form.isdecimal():
        return re.compile(re.escape(form))
    return re.compile(rf"(?<![\w.]){re.escape(form)}(?!\w|\.\d)")


# Shapes. Most prefixes are those of gitleaks' rules.

_PREFIXES = {
    r"[A-Za-z0-9]{20}\w*": r"hf_ api_org_ gh[pousr]_ github_pat_ npm_ [sr]k_live_ [sr]k_test_"
    r" do[opr]_v1_ glsa_ gsk_ \bsk- pplx- \bxai- \br8_ lsv2_[ps][tk]_",
    r"[\w-]{20,}(?:\.[\w-]+)*": r"wandb_v1_ sk-ant- sk-proj- sk-admin- sk-svcacct- glpat- gl[dr]t-"
    r" xox[abeoprs]- xapp- GOCSPX- AGE-SECRET-KEY- sk-or-v1- nvapi- tgp_v1_",
    r"AgE[\w-]{50,}": "pypi-",
}
_TOKENS = [
    # Found by the last character of the prefix, so that all of them take two passes. What
    # comes before it is a letter, or the digit of v1 or r8, which rules out dates and rulers.
    re.compile(
        rf"{last}(?<=[A-Za-z18].)(?=[\w-]{{20}})(?:"
        + "|".join(
            rf"(?<=({prefix})){rest}"
            for rest, prefixes in _PREFIXES.items()
            for prefix in prefixes.split()
            if prefix.endswith(last)
        )
        + ")",
        re.ASCII,
    )
    for last in "_-"
]
_URL_PASSWORD = r"""(?:(?!://)[^\s"]){1,256}"""
_SHAPES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"A(?:Iza[\w-]{35,}|[KS]IA[A-Z0-9]{16}\b)",
        r"ya29\.[\w.-]{20,}",
        r"wandb login (?:--\w{1,20} )?([\w-]{40,})",
        r"eyJ(?<![A-Za-z0-9_-]eyJ)[\w-]{8,}\.[\w-]{8,}\.[\w-]+",
        r"Bearer (?=[\w.~+/-]{0,40}\d)([\w.~+/-]{16,}=*)",
        r"hook(?:s\.slack\.com/[a-z]{1,20}|s(?<=/api/webhooks)|b2)/([\w@/+-]{16,})",
        r"""curl (?:(?!curl )[^\r\n]){0,300}?(?<= )(?:-u ?|--user[ =])["']?[\w.@-]{0,100}:"""
        r"""(?!\$[({A-Z])([^\s"']+)""",
        # The token that KubeRay makes: 32 bytes in base64.
        r"=(?![\w=])(?<=(?<![A-Za-z0-9+/])(?<!sha256.)([A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=))",
        # These three share a pass. First, Google's refresh token.
        r"//(?:(?<=\b1//)0([\w-]{40,})"
        # A URL's password may hold @ and /, so it runs to the @ that a host's name follows.
        r"""|(?<=://)(?!git@)([^\s/:"'\[]{0,128}:(?!\d{1,5}[/?,']|\$[({]\w{1,100}[)}]@|\*+@)"""
        rf"(?:{_URL_PASSWORD}?(?=@[\w-]{{1,63}}[.:][\w.:-]{{1,255}}(?![\w.:@-]))|{_URL_PASSWORD}))"
        r"@(?!sha256:)"
        # A token in place of a user's name.
        r"|(?:(?<=http://)|(?<=https://))([\w.~%-]{8,256})@)",
    )
]


def _shapes(text: str) -> Iterator[_Span]:
    for pattern in _TOKENS:
        for found in pattern.finditer(text):
            yield found.start(found.lastindex or 0), found.end()
    for pattern in _SHAPES:
        for found in pattern.finditer(text):
            yield found.span(found.lastindex or 0)


# Values after a name

_LONGEST_NAME = 100
_QUOTE = r"""\\?["']"""
# Punctuation ends a value only before a space or the next name, since a password may hold some.
_END = (
    rf"""(?:\s|\Z|(?:[,;&|]|\\n)(?:{_QUOTE})?[\w.-]{{1,40}}(?:{_QUOTE})?[=:]"""
    rf"""|(?:[,;)\]}}]|\\n|{_QUOTE}){{1,8}}(?!\S)|{_QUOTE}[,}}\]])"""
)
_NUMBER = r"[\[(]{0,3}[-+]?\d[\d.,:/]{0,40}(?:e[-+]?\d{1,3})?(?:[mnu?]?s|%)?(?:/s)?"
_SIGN = (
    rf"(?:(?:{_QUOTE}\]?)?[ \t]{{0,40}}(?:=>|=(?!=)|:(?![:/]))[ \t]{{0,40}}"
    rf"|{_QUOTE}, ?{_QUOTE}value{_QUOTE}: ?"
    # A gap, as after a flag, or in a pair, a sentence or a table.
    rf"|(?P<gap>{_QUOTE}, ?|[ \t](?:is |provided: |[ \t|?.]{{0,40}} )?(?!-)))(?![ \t])"
)
_NAME_ENDINGS = [
    re.compile(rf"{word}[\w-]{{0,40}}(?![\w-])(?P<sign>{_SIGN})(?!{_NUMBER}{_END})".encode())
    for word in (
        *("token", "secret", "pass", "pwd", "key", "credential", "auth", "cookie"),
        *("_pat(?!h)", "_dsn", "sig(?:nature)?(?==)"),
    )
]
_NAME_BACKWARDS = re.compile(r"(?:yek\.|(?i:yek (?=ipa)))?(?:(?!n\\)[\w-])*")
_SCHEME = re.compile(r"(?i:bearer|basic|token|apikey|negotiate) +(?=\S)")
_VALUE_END = re.compile(_END)
_OPENING = re.compile(rf"b?(\[[\"']|{_QUOTE})")
_QUOTED = {
    '"': re.compile(r'(?:[^"\\\r\n]|\\[^\r\n])*'),
    "'": re.compile(r"(?:[^'\\\r\n]|\\[^\r\n]|'')*"),
    **{rf"\{mark}": re.compile(rf"(?:(?!\\{mark})[^\r\n])*") for mark in "\"'"},
    **{f"[{mark}": re.compile(rf"(?:(?!{mark}\])[^\r\n])*") for mark in "\"'"},
}
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_NO_VALUE = re.compile(rf"(?:{_NO_SECRET}|\*{{1,40}}|<[^<>\s]{{1,40}}>){_END}|\$\(")
# A structure, a private key, code in a traceback, or the API server's verdict on a field.
_NO_BARE_VALUE = re.compile(
    r"""[{\[][\s"'\\{}\]]|[|>]-?(?!\S)|-----BEGIN|(?:os|self|args)\.\w|(?:str|bool)\b|not """
    r"|(?:[a-z_][A-Za-z_.]{1,80}|Optional|Union)[(\[](?:(?![^\r\n])|[^\r\n]{0,100}?[)\]],?(?!\S))"
    r"|(?:Invalid|Required|Unsupported|Duplicate) value|Forbidden:"
)
# As in "failed to get secret: unexpected status".
_SENTENCE = re.compile(r"(?<=[a-z] )(?:secret|credentials|API key): [A-Za-z][a-z]{1,11}:? [A-Za-z]")
# Nobody issues a word or a sign as a token, so these are a model's or a parser's.
_ANY_TOKEN = re.compile(r"(?!.*(?i:api|auth|access|refresh|session|hf|hub))(?!-)\w*token")
_PIECE_OF_TEXT = re.compile(
    rf"[^A-Za-z\d\r\n]{{0,3}}(?:[A-Za-z][a-z]{{0,14}}:?|[\d.]{{1,8}}|<\w{{1,20}}>)?{_END}"
)
# These name a credential only in a URL or a connection string.
_PARAMETER = re.compile(r"(?i)[?&]sig(?:nature)?|;pwd")
_MIXED = re.compile(r"(?=\D*\d)(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9]{8,}=*")
_DIGIT_AHEAD = re.compile(rb"""b?["']?(?:\w{1,9} )?[\w+/-]{0,40}\d""")


def _named_values(text: str) -> Iterator[_Span]:
    # One byte for each character, so that positions hold for the text.
    lowered = text.encode("ascii", "replace").lower()
    signs = {
        (*found.span("sign"), found["gap"] is not None)
        for pattern in _NAME_ENDINGS
        for found in pattern.finditer(lowered)
        if found["gap"] is None
        or b"--" in lowered[max(found.start() - 40, 0) : found.start()]
        or _DIGIT_AHEAD.match(lowered, found.end())
    }
    done = 0
    for end, start, is_gap in sorted(signs):
        before = text[max(end - _LONGEST_NAME, 0) : end]
        name = before[len(before) - _end_of(_NAME_BACKWARDS, before[::-1], 0) :]
        is_sure = not is_gap or name.startswith("--")
        if start >= done and (span := _value(text, name, end - len(name), start, is_sure)):
            yield span
            done = span[1]


def _value(text: str, name: str, name_start: int, start: int, is_sure: bool) -> _Span | None:
    """Where the secret lies that starts here. If not sure to be the name's, it must look random."""
    before = text[max(name_start - 1, 0) : name_start]
    is_parameter = bool(_PARAMETER.fullmatch(before + name))
    if before + name in ("?key", "&key"):
        is_parameter, is_sure = True, False
    if not (is_parameter or _says_secret(name) or _MAY_BE_CREDENTIAL.fullmatch(name)):
        return None
    is_assigned = text[name_start:start] == "token="
    if opening := _OPENING.match(text, start):
        start = opening.end()
    elif _NO_BARE_VALUE.match(text, start) or _SENTENCE.match(text, name_start):
        return None
    may_be_text = _ANY_TOKEN.fullmatch(name) and (opening or not is_assigned)
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    elif may_be_text and _PIECE_OF_TEXT.match(text, start):
        return None
    glimpse = _VALUE_END.split(text[start : start + _LONGEST_NAME], 1)[0]
    if _NO_VALUE.match(text, start) or _is_variable(glimpse, name):
        return None
    if not (is_sure or _RANDOM.fullmatch(glimpse) or _MIXED.fullmatch(glimpse)):
        return None
    if not (is_parameter or is_secret_name(name, glimpse)):
        return None
    if opening:
        end = _end_of(_QUOTED[opening[1]], text, start)
    elif not scheme and name.lower().endswith(("authorization", "cookie")):
        end = _end_of(_QUOTED.get(before, _REST_OF_LINE), text, start)
    else:
        end = found.start() if (found := _VALUE_END.search(text, start)) else len(text)
    return (start, end) if end > start else None


def _is_variable(value: str, name: str) -> bool:
    """As in a traceback's `api_key=config.api_key` or `token=hf_token`."""
    owner = r"(?:[a-z_.]*[._])?" if name == "token" else r"(?:[a-z_.]*\.)?"
    return value.endswith(name) and bool(re.fullmatch(owner, value.removesuffix(name)))


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start


# Private keys

# A header that a word follows is only mentioned.
_KEY_EDGE = re.compile(
    r"-----(?:(BEGIN)|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----(?(1)(?! [a-z]{1,12}\b))"
)
_LINE = re.compile(r"[^\r\n]+")
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/]{40,}=*")
_BASE64_WORD = re.compile(r"=?[A-Za-z0-9+/]+=*")
_PLAIN_WORD = re.compile(r"(?:[a-z]*(?:[A-Z][a-z]{2,})*|[A-Z]+)\d*|[a-f\d]+")


class _PrivateKeys:
    """Finds the base64 after a private key's header, among whatever else is printed meanwhile."""

    def __init__(self, opened: int = 0) -> None:
        self._open = opened  # several, when each host of a slice prints one
        self._lines_left = KEY_LINES
        self._prefix = ""  # such as "[host ] ": what came before the key's last line, less digits
        self._follows_key = False

    def spans(self, text: str) -> Iterator[_Span]:
        position = 0
        while True:
            if not self._open:
                if not (edge := _KEY_EDGE.search(text, position)):
                    return
                for mark in "\n\r":
                    position = max(position, text.rfind(mark, position, edge.start()))
            if not (line := _LINE.search(text, position)):
                return
            for start, end in self._of_line(line[0]):
                yield line.start() + start, line.start() + end
            position = line.end()
            self._lines_left -= 1
            if self._lines_left <= 0:
                self._open = 0

    def _of_line(self, line: str) -> Iterator[_Span]:
        follows_key, self._follows_key = self._follows_key, False
        done = 0
        for edge in _KEY_EDGE.finditer(line):
            if self._open and (runs := _base64(line, done, edge.start())):
                yield (done or runs[0][0]), edge.start()  # a key on one line, as in JSON
            done = edge.end()
            self._open = self._open + 1 if edge[1] else max(self._open - 1, 0)
            if edge[1]:
                self._expect_more(line[: min(edge.start(), _LONGEST_NAME)])
        if not self._open:
            return
        if runs := _base64(line, done, len(line)):
            self._follows_key = True
            self._expect_more(line[: runs[0][0]])
            yield from runs
            return
        # A key's last line is short, so only its place tells it from a word.
        word = line.rstrip().rpartition(" ")[2]
        start = len(line.rstrip()) - len(word)
        is_in_place = re.sub(r"\d", "", line[:start]).strip() in (self._prefix, "")
        is_base64 = _BASE64_WORD.fullmatch(word) and (
            follows_key or not _PLAIN_WORD.fullmatch(word)
        )
        if is_in_place and is_base64:
            yield start, start + len(word)

    def _expect_more(self, prefix: str) -> None:
        self._lines_left, self._prefix = KEY_LINES, re.sub(r"\d", "", prefix).strip()


def _base64(line: str, start: int, end: int) -> list[_Span]:
    """The long runs of base64. A path or a hash has no capitals."""
    return [
        run.span() for run in _BASE64_LINE.finditer(line, start, end) if run[0] != run[0].lower()
    ]


def _keys_open_before(text: str) -> int:
    """How many private keys end in a text that did not begin in it."""
    balance = most = 0
    for edge in _KEY_EDGE.finditer(text):
        balance += -1 if edge[1] else 1
        most = max(most, balance)
    return most


# Manifests


def masked(value: Any) -> Any:
    """A copy of a manifest with secret-looking values hidden, inside commands and YAML text too."""
    if isinstance(value, Mapping):
        return {
            key: _hidden(item)
            if is_secret_name(value.get("name", "") if key == "value" else key, item)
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
    return _masked_string(value) if isinstance(value, str) else value


@lru_cache(maxsize=4096)
def _masked_string(text: str) -> str:
    """A manifest's text keeps its terminal codes, unless it has something to hide."""
    return hidden if MASK in (hidden := masked_text(text)) else text


def _hidden(value: Any) -> Any:
    if isinstance(value, Mapping) and "value" in value:
        return {**masked(value), "value": _hidden(value["value"])}
    return MASK if _is_literal(value) else masked(value)


def _is_secret_flag(item: object) -> bool:
    return isinstance(item, str) and bool(re.fullmatch(r"--[\w-]+", item)) and is_secret_name(item)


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
