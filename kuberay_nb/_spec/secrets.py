"""Hiding the values that a job was given, in whatever comes back from it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kuberay_nb._core.manifest import dig, dig_items, dig_mapping
from kuberay_nb._core.redaction import MASK, is_secret_name, masked_text
from kuberay_nb._spec.layout import group_specs
from kuberay_nb._spec.submitter import runtime_env_of

# Hiding every "1" or "true" would make a log useless, and would give the value away.
_SHORTEST, _SHORTEST_SECRET = 8, 4


def hider(runtime_env: object, secrets: Iterable[str]) -> Callable[[str], str]:
    """A function that hides credentials, the runtime env's variables and `secrets` in text."""
    return _hider([*secrets, *_of_job(runtime_env)])


def rayjob_hider(resource: Mapping[str, Any], secrets: Iterable[str] = ()) -> Callable[[str], str]:
    """The same for a RayJob, from its own runtime env and the design of its Pods."""
    design = {"spec": dig(resource, "spec", "rayClusterSpec")}
    return hider(runtime_env_of(resource), [*secrets, *pod_secrets(design)])


def _hider(values: list[str]) -> Callable[[str], str]:
    # A log is read by the line, and Ray quotes a runtime env as JSON or as Python.
    lines = {line for value in values for line in value.splitlines() if len(line) >= _SHORTEST}
    forms = {
        form
        for secret in {*values, *lines}
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1])
    }
    known = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
    return lambda text: masked_text(known.sub(MASK, text) if forms else text)


def _of_job(runtime_env: object) -> Iterator[str]:
    for name, value in dig_mapping(runtime_env, "env_vars").items():
        if len(str(value)) >= (_SHORTEST_SECRET if is_secret_name(name) else _SHORTEST):
            yield str(value)
    modules = dig(runtime_env, "py_modules")
    for uri in [dig(runtime_env, "working_dir"), *(modules if isinstance(modules, list) else ())]:
        if len(signature := str(uri).partition("?")[2]) >= _SHORTEST:
            yield signature


def pod_secrets(cluster: Mapping[str, Any]) -> Iterator[str]:
    """The values of a RayCluster's variables whose names look secret."""
    for group in group_specs(cluster).values():
        for container in dig_items(group, "template", "spec", "containers"):
            for variable in dig_items(container, "env"):
                value = str(variable.get("value", ""))
                if is_secret_name(variable.get("name")) and len(value) >= _SHORTEST:
                    yield value
