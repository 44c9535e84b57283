"""The YAML that a RayJob or RayService holds as text, and the runtime envs in it."""

from __future__ import annotations

import difflib

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig, plain_copy
from kuberay_nb._spec.files.documents import parse_roots

_ARCHIVES = (".zip", ".whl", ".tar.gz", ".tgz", ".tar.xz")
_FIELDS = (
    *("working_dir", "excludes", "py_modules", "py_executable", "preload_modules", "java_jars"),
    *("env_vars", "pip", "uv", "conda", "container", "image_uri", "config"),
    "worker_process_setup_hook",
)
_MEANT = {"env": "env_vars", "environment": "env_vars", "requirements": "pip", "packages": "pip"}


def yaml_mapping(text: str) -> Tree | None:
    """Parse YAML text that holds a mapping. None if it does not."""
    try:
        roots = parse_roots(text, name="The text")
    except InvalidSpec:
        return None
    value = roots[0].value if roots else {}
    return value if isinstance(value, dict) else None


def meant_field(key: str) -> str | None:
    """The runtime env field that `key` is probably a typo of. Any other may be a plugin's."""
    if key in _FIELDS:
        return None
    close = difflib.get_close_matches(key.lower(), _FIELDS, n=1, cutoff=0.75)
    return _MEANT.get(key.lower()) or next(iter(close), None)


def checked_runtime_env(given: object) -> Tree:
    """Check that a runtime env is a dict with no misspelt field, which Ray would ignore."""
    env = arguments.mapping(given, "runtime_env")
    for key in env:
        if meant := meant_field(key):
            raise InvalidSpec(
                f"runtime_env has no field {key!r}, and Ray would ignore it. "
                f"Did you mean {meant!r}?"
            )
    return env


def clean_runtime_env(given: object) -> Tree:
    """Check a RayJob's or RayService's runtime env, which cannot name local files.

    Errors name only the field, since a value may be secret.
    """
    env: Tree = plain_copy(checked_runtime_env(given))
    if "env_vars" in env:
        env["env_vars"] = arguments.text_mapping(env["env_vars"], "runtime_env's env_vars")
    for field in ("working_dir", "py_modules"):
        if any(not isinstance(path, str) or "://" not in path for path in _items(env.get(field))):
            fix = "Give the code as files, or a remote zip's URI. In Python, that is files=."
            raise _local(field, fix)
    for field in ("pip", "uv"):
        packages = dig(env, field, "packages", default=env.get(field))
        if isinstance(packages, str) or any(map(_is_local_package, _items(packages))):
            raise _local(field, "List the packages by name, as in ['pillow'].")
    if isinstance(conda := env.get("conda"), str) and conda.endswith((".yml", ".yaml")):
        raise _local("conda", "Give the file's content as a dict.")
    return env


def _items(value: object) -> list[object]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _is_local_package(line: object) -> bool:
    """An absolute path may be in the image or among the files, so it passes."""
    if not isinstance(line, str) or "://" in line or "${" in line:
        return False
    path = line.removeprefix("-r").removeprefix("-e").strip()
    is_path = line.startswith(("-r", "-e", ".", "~")) or line.endswith(_ARCHIVES)
    return is_path and not path.startswith("/")


def _local(field: str, fix: str) -> InvalidSpec:
    return InvalidSpec(
        f"runtime_env's {field} is a local path, and a RayJob or RayService uploads nothing from "
        f"this machine. {fix}"
    )
