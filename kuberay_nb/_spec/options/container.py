"""The Ray container: its size, image, env, Secrets and start parameters."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.manifest import (
    CONTAINER,
    POD,
    Tree,
    dig,
    dig_items,
    dig_mapping,
    dig_text,
    drop_named,
    plain_copy,
    put,
    put_entries,
    put_item,
    put_resource,
    resource_of,
)
from kuberay_nb._core.quantities import MIB, quantity_or_none, to_quantity
from kuberay_nb._hardware.plugins import PLUGIN_ADDRESS_ENV
from kuberay_nb._spec.spill_volume import CLAIM_SPILL_DIR, SPILL_CONFIG_ENV, SPILL_PARAM

ENV = (*CONTAINER, "env")
AUTH_MODE_ENV = "RAY_AUTH_MODE"
AUTH_TOKEN_ENV = "RAY_AUTH_TOKEN"
SLICE_COUNT_ENV = "MEGASCALE_NUM_SLICES"

_STORE_PARAM = "object-store-memory"
SMALLEST_STORE = 75 * MIB
_ENV_OF_OTHER_OPTIONS = (AUTH_MODE_ENV, AUTH_TOKEN_ENV, PLUGIN_ADDRESS_ENV, SLICE_COUNT_ENV)


@dataclass(frozen=True)
class Secret:
    """One key of a Kubernetes Secret, as an env value. The spec never holds the value itself."""

    name: str
    key: str

    def __post_init__(self) -> None:
        # Neither is echoed, in case someone passed the credential itself.
        try:
            vars(self)["name"] = arguments.object_name(self.name, "Secret")
        except InvalidSpec:
            raise InvalidSpec(
                "Secret takes the name of a Kubernetes Secret (lower-case letters, digits and "
                "hyphens), not its value. Write it like Secret('hf', 'token')."
            ) from None
        vars(self)["key"] = arguments.plain(self.key)
        if not (isinstance(self.key, str) and re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", self.key)):
            raise InvalidSpec(
                "A Secret's key has only letters, digits, '-', '_' and '.'. "
                "Write it like Secret('hf', 'token')."
            )


def has_resource(group: Tree, resource: str) -> bool:
    return bool(resource_of(dig(group, *CONTAINER), resource))


def chips_of(group: object) -> Fraction:
    """The TPU chips of each Pod. tpu7x may split a host's between containers."""
    chips = (resource_of(c, labels.TPU_RESOURCE) for c in dig_items(group, *POD, "containers"))
    return sum(filter(None, chips), Fraction(0))


def read_cpu(group: Tree) -> float | None:
    cpus = resource_of(dig(group, *CONTAINER), "cpu")
    if cpus is None:
        return None
    return int(cpus) if cpus.denominator == 1 else float(cpus)


def write_cpu(group: Tree, value: object) -> None:
    # Without the rounding, 0.1 + 0.2 would become 301m.
    cpus = quantity_or_none(str(round(value, 9) if isinstance(value, float) else value))
    if cpus is None or cpus <= 0 or str(value).strip()[-1] not in "0123456789.m":
        raise InvalidSpec(
            f"cpu must be a positive number, like 4, 0.5 or '500m', not {shown(value)}."
        )
    if cpus != resource_of(dig(group, *CONTAINER), "cpu"):
        put_resource(group, "cpu", str(cpus) if cpus % 1 == 0 else f"{math.ceil(cpus * 1000)}m")


def read_memory(group: Tree) -> str | None:
    memory = resource_of(dig(group, *CONTAINER), "memory")
    return to_quantity(math.ceil(memory)) if memory else None


def write_memory(group: Tree, value: object) -> None:
    memory = to_quantity(arguments.capacity(value, "memory"))
    if memory != read_memory(group):
        put_resource(group, "memory", memory)


def read_object_store(group: Tree) -> str | None:
    text = str(dig(group, "rayStartParams", _STORE_PARAM))
    return to_quantity(int(text)) if re.fullmatch("[0-9]{1,30}", text) else None


def write_object_store(group: Tree, value: object) -> None:
    size_bytes = None if value is None else arguments.capacity(value, "object store size")
    if size_bytes is not None and size_bytes < SMALLEST_STORE:
        raise InvalidSpec(f"Ray does not start with an object store of {value}. Use 75Mi or more.")
    put(group, ("rayStartParams", _STORE_PARAM), None if size_bytes is None else str(size_bytes))


def read_image(group: Tree) -> str | None:
    return dig_text(group, *CONTAINER, "image")


def write_image(group: Tree, value: object) -> None:
    put(group, (*CONTAINER, "image"), None if value is None else arguments.word(value, "image"))
    fields = dig(group, *CONTAINER)
    if value is not None and list(fields)[-1] == "image":
        # People look for the image beside the name.
        for field in [field for field in fields if field not in ("name", "image")]:
            fields[field] = fields.pop(field)


def read_run_tasks(group: Tree) -> bool:
    return str(dig(group, "rayStartParams", "num-cpus")) != "0"


def write_run_tasks(group: Tree, value: object) -> None:
    if arguments.flag(value, "run_tasks") != read_run_tasks(group):
        put(group, ("rayStartParams", "num-cpus"), None if value else "0")


def read_env(group: Tree) -> dict[str, str | Secret]:
    env: dict[str, str | Secret] = {}
    for entry in dig_items(group, *ENV):
        name, value = dig_text(entry, "name"), _env_entry_value(entry)
        set_by_spill = name == SPILL_CONFIG_ENV and CLAIM_SPILL_DIR in str(value)
        if name and value is not None and name not in _ENV_OF_OTHER_OPTIONS and not set_by_spill:
            env[name] = value
    return env


def write_env(group: Tree, value: object) -> None:
    old, new = read_env(group), arguments.mapping(value, "env")
    drop_named(group, ENV, *(old.keys() - new.keys()))
    for name, given in new.items():
        if not (isinstance(given, str | Secret) and old.get(name) == given):
            put_item(group, ENV, _env_entry(name, given))


def _env_entry(name: str, value: object) -> Tree:
    if not re.fullmatch(r"[-._a-zA-Z][-._a-zA-Z0-9]*", name):
        raise InvalidSpec(
            f"An env name that starts {name.partition('=')[0]!r} is not valid. Use letters, "
            "digits and '_', with no digit first."
        )
    if isinstance(value, Secret):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": value.name, "key": value.key}}}
    return {"name": name, "value": arguments.scalar_text(value, f"env[{name!r}]")}


def _env_entry_value(entry: Mapping[str, Any]) -> str | Secret | None:
    if "valueFrom" not in entry:
        return dig_text(entry, "value")
    reference = dig(entry, "valueFrom", "secretKeyRef")
    try:
        return Secret(dig(reference, "name"), dig(reference, "key"))
    except InvalidSpec:
        return None


def read_start_params(group: Tree) -> dict[str, str]:
    set_by_other_options = [(SPILL_PARAM, CLAIM_SPILL_DIR)]
    if dig(group, "groupName") is None:
        set_by_other_options.append(("num-cpus", "0"))
    return {
        key: value
        for key, value in dig_mapping(group, "rayStartParams").items()
        if isinstance(value, str)
        and key != _STORE_PARAM
        and (key, value) not in set_by_other_options
    }


def write_start_params(group: Tree, value: object) -> None:
    old, new = read_start_params(group), {}
    for key, given in arguments.mapping(value, "ray_start_params").items():
        if isinstance(given, str) and old.get(key) == given:
            new[key] = old[key]
        else:
            new[key.strip().lstrip("-").replace("_", "-")] = _start_param(key, given)
    put_entries(group, ("rayStartParams",), old, new)


def _start_param(key: str, value: object) -> str:
    what = f"ray_start_params[{key!r}]"
    if isinstance(value, Mapping):
        try:
            value = json.dumps(plain_copy(value), separators=(",", ":"))
        except (TypeError, ValueError):
            raise InvalidSpec(f"{what} is not JSON. Use only text, numbers and dicts.") from None
    text = arguments.scalar_text(value, what)
    # The operator hands values to bash unquoted, which would split JSON.
    return shlex.quote(text) if text.lstrip().startswith("{") else text
