"""Quote a RayJob's command and runtime env, which KubeRay pastes into its submitter's bash line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from kuberay_nb._core.manifest import Tree, dig, dig_text
from kuberay_nb._spec.runtime_env import yaml_mapping

_PLAIN_WORDS = re.compile(r"[\w @%+=:,./-]+")
_ACTIVE_IN_DOUBLE_QUOTES = re.compile(r"[$`]|\\[\\\n]")
_ESCAPES = {"$": r"\x24", "`": r"\x60", "\\": r"\x5c", '"': r"\""}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_ESCAPE = re.compile("|".join(map(re.escape, _UNESCAPES)))
_SOURCED = re.compile(r'source <\(printf %b "(.*)"\)', re.DOTALL)

# A variable is quoted whole, so that `load(values=...)` can still fill it.
_EXPANDED = re.compile(r"\$\{\w+\}|\$\w*|`", re.ASCII)
_PRINTED = re.compile(r"\$\(printf %s '([^']*)'\)")


def as_entrypoint(command: str) -> str:
    """The entrypoint that runs a command as written, on any Ray and in any submission mode.

    Unquoted, `a && b` would run `b` in the submitter. Ray up to 2.55 then puts each word in double
    quotes and later versions in single ones, so what differs between those travels as an escape.
    """
    if _ACTIVE_IN_DOUBLE_QUOTES.search(command):
        command = f'source <(printf %b "{command.translate(str.maketrans(_ESCAPES))}")'
    return command if _PLAIN_WORDS.fullmatch(command) else f"bash -c {shlex.quote(command)}"


def command_of(entrypoint: str) -> str:
    """The inverse of `as_entrypoint`. Any other entrypoint is its own command."""
    with suppress(ValueError, IndexError):
        script = shlex.split(entrypoint)[-1]
        if entrypoint == f"bash -c {shlex.quote(script)}" and not _PLAIN_WORDS.fullmatch(script):
            sourced = _SOURCED.fullmatch(script)
            return _ESCAPE.sub(lambda m: _UNESCAPES[m[0]], sourced[1]) if sourced else script
    return entrypoint


def quoted_runtime_env(env: Tree, job: Mapping[str, Any]) -> Tree:
    """The runtime env to write in a RayJob, so that Ray gets `env`.

    KubeRay puts it in double quotes and doubles every backslash, so only a command can give a `$`.
    """
    return _rewritten(env, job, lambda text: _EXPANDED.sub(r"$(printf %s '\g<0>')", text))


def runtime_env_of(job: Mapping[str, Any]) -> Tree:
    """A RayJob's runtime env, without that quoting."""
    env = yaml_mapping(dig_text(job, "spec", "runtimeEnvYAML") or "") or {}
    return _rewritten(env, job, lambda text: _PRINTED.sub(r"\1", text))


def _rewritten(env: Tree, job: Mapping[str, Any], rewrite: Callable[[str], str]) -> Tree:
    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        return rewrite(value) if isinstance(value, str) else value

    meets_no_shell = dig(job, "spec", "submissionMode") in ("HTTPMode", "InteractiveMode")
    return env if meets_no_shell else walk(env)
