"""Making objects fit to attach to a bug report. Values are dropped unless known to be harmless."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig, dig_text
from kuberay_nb._core.redaction import MASK, Masker, is_secret_name, masked, masked_text
from kuberay_nb._doctor.operator import CONFIG_KEYS
from kuberay_nb._spec.files.documents import parse_documents
from kuberay_nb._spec.runtime_env import yaml_mapping

# The usual mask would read as a redirection to a shell, and so to the rules.
PLAIN_MASK = "HIDDEN"

_SEPARATORS = r"\s;&|()<>'\"`=,\\"
_WORD = re.compile(rf"[^{_SEPARATORS}]+")
_KEPT_WORD = re.compile(
    r"--[a-z][a-z_-]*|-[A-Za-z]{0,4}-?|\d{1,5}|\$\{?\w*(:-\d+)?\}?|[{}\[\]!:.]+"
    r"|/(bin|usr|opt|home|tmp|dev|etc|mnt|var)/[\w./-]*|[\w./-]+\.(py|sh)"
    r"|https?://localhost:\d+[\w/-]*|KUBERAY_\w+"
    r"|(ba)?sh|ray|start|stop|job|submit|health-check|kuberay-autoscaler|serve|run|python3?|pip|uv"
    r"|install|ulimit|eval|exec|export|source|echo|cd|sleep|infinity|inf|tail|wget|curl|grep"
    r"|success|true|false|while|until|do|done|if|then|else|fi|break"
)
_START_LINE = re.compile(r"(ray start (?:\\\n|[^;&|\n])*)")
_FLAG_OR_WORD = re.compile(
    rf"""--([\w-]+)[= ](?!-|\\\n)('[^']*'|"(?:[^"\\]|\\.)*"|\S+)|{_WORD.pattern}"""
)
_KEPT_PARAM = re.compile(
    r"(.*-)?(ports?|port-list|address|host|dir|directory|memory|cpus?|gpus|path|name|style)"
    r"|resources|labels|system-config|storage"
)
_HARMLESS_VALUE = re.compile(r"(?i:true|false)|\$[({]\w+[)}]|\$[A-Z\d_]+|")


def _masked_command(command: Any) -> Any:
    """A command as one text, or as a list of words."""
    hidden = masked(command)
    if isinstance(hidden, list):
        return [_masked_line(each) if isinstance(each, str) else each for each in hidden]
    return _masked_line(hidden) if isinstance(hidden, str) else hidden


def _masked_start_param(name: str, value: str) -> str:
    if _HARMLESS_VALUE.fullmatch(value):
        return value
    if is_secret_name(name) or not (_KEPT_PARAM.fullmatch(name) or value.isdecimal()):
        return PLAIN_MASK
    return re.sub(r"\?[^\s'\"]*", "", masked_text(value)).replace(MASK, PLAIN_MASK)


def _masked_line(line: str) -> str:
    parts = _START_LINE.split(line.replace(MASK, PLAIN_MASK))
    parts[::2] = [_WORD.sub(_masked_word, part) for part in parts[::2]]
    parts[1::2] = [_FLAG_OR_WORD.sub(_masked_flag, part) for part in parts[1::2]]
    return "".join(parts)


def _masked_word(word: re.Match[str]) -> str:
    return word[0] if _KEPT_WORD.fullmatch(word[0]) else PLAIN_MASK


def _masked_flag(flag: re.Match[str]) -> str:
    if flag[1] is None:
        return _masked_word(flag)
    return flag[0].removesuffix(flag[2]) + _masked_start_param(flag[1], flag[2])


_KEPT_ENV = re.compile(
    r"RAY_(AUTH_MODE|ADDRESS|PORT|IP|USAGE_STATS_\w+|enable_autoscaler_v2|object_spilling_\w+"
    r"|DASHBOARD_ENABLE_K8S_DISK_USAGE|ENABLE_K8S_TOKEN_AUTH|TMPDIR|OBJECT_STORE_\w+)|FQ_RAY_IP"
    r"|TPU_(NAME|WORKER_ID|WORKER_HOSTNAMES|DEVICE_PLUGIN_ADDR|PROCESS_ADDRESSES|PROCESS_PORT)"
    r"|MEGASCALE_(NUM_SLICES|SLICE_ID|PORT|COORDINATOR_ADDRESS)|CLUSTER_DOMAIN|WATCH_NAMESPACE"
    r"|ENABLE_(WEBHOOKS|LOGIN_SHELL|RANDOM_POD_DELETE|PROBES_INJECTION|INIT_CONTAINER_INJECTION)"
    r"|CUDA_VISIBLE_DEVICES|JAX_PLATFORMS|TMPDIR|RAY_USE_TLS|RAY_JOB_SUBMISSION_ID"
)
_KEPT_ANNOTATION = re.compile(
    r"(([\w.-]+\.)?(ray\.io|kueue\.x-k8s\.io|volcano\.sh|scheduling\.k8s\.io|yunikorn\.apache\.org)"
    r"|kuberay-nb|gke-gcsfuse)/"
    r"(?!.*hash)"  # by the hash of a spec, one could test guesses at a password in it
)
# Within a runtime env or a Serve config, the text that is kept. Numbers and switches always are.
_KEPT_SETTINGS = {
    *("name", "import_path", "route_prefix", "proxy_location"),
    *("working_dir", "py_modules", "pip"),
}
_KEPT_ATTRIBUTES = ("bucketName",)
# A package index or a download may have its token in the path.
_URL_PATH = re.compile(r"(https?://[^\s/]+/)(\S+?)(\.(?:zip|whl|tgz|tar(?:\.\w+)?))?(?!\S)")
_FREE_FORM = {"env_vars", "user_config", "args"}
_EMBEDDED = ("runtimeEnvYAML", "serveConfigV2")
_ENCODED = "runtimeEnv"  # before KubeRay 1.1, in base64
_COMMANDS = ("command", "args", "entrypoint")
_DROPPED = ("managedFields", "images", "selfLink")
# Where a program or the API server may have repeated a value.
_FREE_TEXT = ("message", labels.LOG_TAIL, *_COMMANDS)
_NAMES = ("name", "namespace", "image", "claimName", "mountPath")
_SHORTEST_ECHO, _SHORTEST_TOKEN = 6, 12


def sanitise(objects: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    objects = list(objects)
    cleaner = _Cleaner(Masker(objects))
    cleaned = [cleaner.clean_object(each) for each in objects]
    values, commands = cleaner.echoes()
    return [_without(each, values, commands) for each in cleaned]


def masked_design(manifest: Mapping[str, Any]) -> Any:
    """A design to show: without secret-looking values, or those of its runtime envs."""
    shown = masked(manifest)
    for key in _EMBEDDED:
        if text := dig_text(manifest, "spec", key):
            shown["spec"][key] = _Cleaner(Masker())._embedded(text)
    if dig(manifest, "spec", _ENCODED):
        shown["spec"][_ENCODED] = MASK
    return shown


class _Cleaner:
    """Remembers what it drops, since a log or a message may repeat it."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._dropped: set[str] = set()
        self._commands: set[str] = set()
        self._names: set[str] = set()
        self._seen: dict[tuple[str, str], str] = {}
        self._keeps_commands = False

    def echoes(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """Patterns for the values that it dropped, and for its commands' lines in any quoting."""
        values = (each for each in self._dropped - self._names if len(each) >= _SHORTEST_ECHO)
        commands = [self._masker.mask(command) for command in self._commands]
        texts = {*commands, *(x for c in commands for x in c.replace("\\\n", " ").splitlines())}
        quoted = (
            f"[{_SEPARATORS}]{{1,200}}".join(map(re.escape, words))
            for text in texts
            # One word, such as a program's name, is what an error is about.
            if len(words := _WORD.findall(text)) > 1 and _masked_line(text) != text
        )
        whole = rf"(?<![\w-])(?:{_any_of(quoted)})(?![\w-])"
        return re.compile(_any_of(map(re.escape, values))), re.compile(whole)

    def clean_object(self, resource: Mapping[str, Any]) -> Any:
        # The operator's flags are the evidence for several rules.
        self._keeps_commands = resource.get("kind") == "Deployment"
        is_config = resource.get("kind") == "ConfigMap"
        return self._clean(_known_settings(resource) if is_config else resource, "")

    def _clean(self, value: Any, key: str) -> Any:
        if key in _COMMANDS and self._keeps_commands:
            return masked(value)
        if key in _COMMANDS:
            self._commands.add(" ".join(map(str, value)) if isinstance(value, list) else str(value))
            return _masked_command(self._known(value))
        if isinstance(value, str):
            return self._text(value, key)
        if isinstance(value, list):
            return [self._clean(item, key) for item in value]
        return self._mapping(value, key) if isinstance(value, Mapping) else value

    def _known(self, command: Any) -> Any:
        if isinstance(command, list):
            return [self._known(word) for word in command]
        return self._masker.mask(command) if isinstance(command, str) else command

    def _text(self, text: str, key: str) -> str:
        if key in _EMBEDDED:
            return self._embedded(text)
        if key == _ENCODED:
            return self._drop(text)
        if key in _NAMES:
            self._names.add(text)
        if (key, text) not in self._seen:  # Pods and Nodes are much alike
            # A password may be a word that a name or a label has too.
            mask = self._masker.mask if key in _FREE_TEXT else masked_text
            self._seen[key, text] = self._drop(text) if is_secret_name(key) else mask(text)
        return self._seen[key, text]

    def _mapping(self, value: Mapping[str, Any], key: str) -> dict[str, Any]:
        if key.lower().endswith("annotations"):
            return {
                name: self._clean(item, name) if _KEPT_ANNOTATION.match(name) else MASK
                for name, item in value.items()
            }
        if key in ("volumeAttributes", "options"):  # a volume driver's own, such as mountOptions
            return {k: v if k in _KEPT_ATTRIBUTES else self._drop(v) for k, v in value.items()}
        if key == "httpGet" and "?" in (path := str(value.get("path"))):
            value = {**value, "path": path.partition("?")[0]}
        if key == "rayStartParams":
            return {name: self._start_param(name, item) for name, item in value.items()}
        is_variable = key in ("env", "httpHeaders", "redisPassword", "redisUsername")
        if is_variable and value.get("value") and not _KEPT_ENV.fullmatch(str(value.get("name"))):
            return {**value, "value": self._drop(value["value"])}
        return {k: self._clean(v, k) for k, v in value.items() if k not in _DROPPED}

    def _start_param(self, name: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        if (shown := _masked_start_param(name, self._masker.mask(value))) == PLAIN_MASK:
            self._drop(value)
        return shown

    def _embedded(self, text: str) -> str:
        if yaml_mapping(text) == {}:
            return text.strip() and "{}"  # it may have had comments
        try:
            content = parse_documents(text, name="")[0].content
        except (InvalidSpec, IndexError):
            return f"{{{MASK}"  # what did not parse must still not parse, for the finding's sake
        if isinstance(content, str):
            return self._drop(content)
        return json.dumps(self._settings(content, "", free_form=False), default=str)

    def _settings(self, value: Any, key: str, *, free_form: bool) -> Any:
        free_form = free_form or key in _FREE_FORM or is_secret_name(key)
        if isinstance(value, Mapping):
            return {k: self._settings(v, k, free_form=free_form) for k, v in value.items()}
        if isinstance(value, list):
            return [self._settings(item, key, free_form=free_form) for item in value]
        if not isinstance(value, str):
            return 0 if free_form and type(value) in (int, float) else value
        if free_form or key not in _KEPT_SETTINGS:
            return self._drop(value)
        # A signed URL carries its credential in the query.
        kept = masked_text(value.partition("?")[0])
        return _URL_PATH.sub(lambda url: url[1] + self._drop_path(url[2]) + (url[3] or ""), kept)

    def _drop_path(self, path: str) -> str:
        self._dropped.update(part for part in path.split("/") if len(part) >= _SHORTEST_TOKEN)
        return PLAIN_MASK

    def _drop(self, value: object) -> str:
        self._dropped.add(str(value))
        return MASK


def _known_settings(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of the operator's ConfigMap, only the settings that rules read."""
    lines = "\n".join(config.get("data", {}).values()).splitlines()
    kept = [line for line in lines if line.partition(":")[0] in CONFIG_KEYS.values()]
    return {**config, "binaryData": {}, "data": {"config.yaml": "\n".join(kept)}}


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(sorted(patterns, key=len, reverse=True)) or r"(?!)"


def _without(value: Any, values: re.Pattern[str], commands: re.Pattern[str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {k: _without(v, values, commands, k) for k, v in value.items()}
    if isinstance(value, list):
        return [_without(item, values, commands, key) for item in value]
    if not (isinstance(value, str) and key in _FREE_TEXT):
        return value
    if key in _COMMANDS:
        return values.sub(PLAIN_MASK, value)
    return values.sub(MASK, commands.sub(lambda echo: _masked_line(echo[0]), value))
