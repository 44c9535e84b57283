"""A RayJob's submitter: its Pod, and the command and runtime env pasted into its bash line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from kuberay_nb._core.manifest import (
    POD,
    Tree,
    dig,
    dig_items,
    dig_mapping,
    dig_text,
    drop_named,
    named,
    plain_copy,
)
from kuberay_nb._spec import images
from kuberay_nb._spec.options.cluster import AUTH_DISABLED, FIRST_TO_REQUIRE_AUTH
from kuberay_nb._spec.options.container import AUTH_MODE_ENV, AUTH_TOKEN_ENV
from kuberay_nb._spec.runtime_env import yaml_mapping

TEMPLATE = ("spec", "submitterPodTemplate")
RECORDER = "KUBERAY_NB_RECORDER"
"""The variable in which `launch` gives the submitter its recorder."""
RECORDER_SCRIPT = "KUBERAY_NB_START"
CONTAINER = {
    "name": "ray-job-submitter",
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    },
}
"""The submitter as KubeRay makes it, less its image and command."""
# A service account may hold pull secrets too.
_FOR_PULLING = ("serviceAccountName", "imagePullSecrets")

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


def template_for(cluster: object, *, always: bool = False) -> Tree | None:
    """The submitter's template for a RayCluster's spec, or None if KubeRay's own will do.

    That has the head's image, but not the means to pull it, nor auth that is set by env.
    With `always`, None only if the head has no image.
    """
    pod = dig_mapping(cluster, "headGroupSpec", *POD)
    ray = dig_mapping(pod, "containers", 0)
    inherited = {key: pod[key] for key in _FOR_PULLING if pod.get(key)}
    env = [entry for entry in dig_items(ray, "env") if _is_auth(entry)]
    version = images.image_ray_version(dig_text(ray, "image")) or dig(cluster, "rayVersion")
    if env == [AUTH_DISABLED] and images.is_before(version, FIRST_TO_REQUIRE_AUTH):
        env = []
    if not (dig_text(ray, "image") and (inherited or env or always)):
        return None
    container = {**CONTAINER, "image": ray["image"], **({"env": env} if env else {})}
    spec = plain_copy({"restartPolicy": "Never", **inherited, "containers": [container]})
    return {"spec": spec}


def own_template(job: Mapping[str, Any]) -> Tree | None:
    """The template that a RayJob's own cluster calls for."""
    return template_for(dig(job, "spec", "rayClusterSpec")) if has_submitter(job) else None


def is_from_launch(job: Mapping[str, Any]) -> bool:
    """Whether a RayJob's template is all of `launch`'s making, as in a copy from the server."""
    template = {
        key: value for key, value in plain_copy(dig_mapping(job, *TEMPLATE)).items() if value
    }
    container = dig(template, "spec", "containers", 0)
    if not named(container, "env", name=RECORDER):
        return False
    drop_named(container, ("env",), "BASH_ENV", RECORDER_SCRIPT, RECORDER)
    cluster = dig(job, "spec", "rayClusterSpec") or {"headGroupSpec": {"template": template}}
    return template == template_for(cluster, always=True)


def has_submitter(job: Mapping[str, Any]) -> bool:
    return bool(dig(job, "spec", "submissionMode", default="") in ("", "K8sJobMode"))


def _is_auth(entry: Mapping[str, Any]) -> bool:
    """A token that is written out is not copied, so that it stays in one place."""
    name = entry.get("name")
    return name == AUTH_MODE_ENV or (name == AUTH_TOKEN_ENV and "valueFrom" in entry)
