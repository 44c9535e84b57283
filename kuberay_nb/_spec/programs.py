"""Packing the programs of `_ray/remote/` into a job's variable, for an image that has only Ray."""

from __future__ import annotations

import base64
import functools
import json
import re
import shlex
import zlib
from collections.abc import Mapping
from importlib import resources
from typing import Any

PAYLOAD = "KUBERAY_NB_DRIVER"
_PACKAGE = "kuberay_nb._ray.remote"
_IMPORT = re.compile(rf"^from {re.escape(_PACKAGE)}\.(\w+) import ", re.MULTILINE)
# A module does not bear the name that imports it, so Ray pickles its functions by value.
_RUN = f"""
import shlex
for name, text in job["modules"]:
    module = sys.modules["{_PACKAGE}." + name] = type(sys)("kuberay_nb_" + name)
    exec(compile(text, "<kuberay-nb " + name + ">", "exec"), vars(module))
words = sys.argv[1:]
module.main(words[0] if len(words) == 1 else shlex.join(words), job["plan"])
"""
_DRIVER_DEFAULTS = {
    # So that Ray leaves the device plugin's variables as they are.
    "RAY_EXPERIMENTAL_NOSET_TPU_VISIBLE_CHIPS": "1",
    # Longer than the driver takes to stop its hosts.
    "RAY_JOB_STOP_WAIT_TIME_S": "15",
}


def unpacker(variable: str) -> str:
    """The Python that runs the program in a variable."""
    return (
        "import base64, json, os, sys, zlib; "
        f'job = json.loads(zlib.decompress(base64.b64decode(os.environ["{variable}"]))); '
        'exec(job["run"])'
    )


LOADER = f"exec python -c {shlex.quote(unpacker(PAYLOAD))}"
"""The shell command that runs the program in `PAYLOAD`. A command follows, in one word or many."""

# What a RayJob's manifest says of its hosts, for people and for us to read.
GROUP_VARIABLE, HOSTS_VARIABLE = "KUBERAY_NB_ON", "KUBERAY_NB_HOSTS"


@functools.cache
def source(module: str) -> str:
    """The text of a module of `_ray/remote/`, with another's in place of `"<source of NAME>"`."""
    text = (resources.files("kuberay_nb") / "_ray" / "remote" / f"{module}.py").read_text("utf-8")
    return re.sub(r'"<source of (\w+)>"', lambda found: repr(source(found[1])), text)


def packed(plan: Mapping[str, Any], *modules: str) -> str:
    """A program that calls `main(argument, plan)` of the last module.

    Those that a module imports, by `from kuberay_nb._ray.remote.NAME import ...`, go with it.
    """
    texts = {name: source(name) for module in modules for name in _with_imports(module)}
    payload = json.dumps({"run": _RUN, "modules": list(texts.items()), "plan": plan})
    # Encoded, since Ray expands what looks like a variable in a variable.
    return base64.b64encode(zlib.compress(payload.encode())).decode()


def driver_variables(
    plan: Mapping[str, Any], variables: Mapping[str, str], *modules: str
) -> dict[str, str]:
    """A job's `variables`, and those with which `LOADER` runs a program that takes hosts."""
    whole = {
        **plan,
        "unset": [PAYLOAD, *plan["unset"]],
        "guard": source("guard"),
        "watcher": source("watcher"),
        "sets_threads": "OMP_NUM_THREADS" in variables,
    }
    return {**_DRIVER_DEFAULTS, **variables, PAYLOAD: packed(whole, *modules)}


def own_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """A job's variables, less those that run it on hosts."""
    ours = (PAYLOAD, GROUP_VARIABLE, HOSTS_VARIABLE)
    return {
        name: value
        for name, value in variables.items()
        if name not in ours and (name, value) not in list(_DRIVER_DEFAULTS.items())
    }


def _with_imports(module: str) -> list[str]:
    imported = _IMPORT.findall(source(module))
    return [*(name for other in imported for name in _with_imports(other)), module]
