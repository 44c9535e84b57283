"""Python that rebuilds a spec: constructor calls where they give an equal one, else a literal."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import CONTAINER, Tree, dig, dig_items, put
from kuberay_nb._core.pod_template import patch_between
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.files.yaml_text import not_plain
from kuberay_nb._spec.groups import GroupSpec, WorkerGroup
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._spec.options.cluster import Inherited, inherit
from kuberay_nb._spec.options.container import ENV, Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.options.spill import remove_claim_settings
from kuberay_nb._spec.service import ServiceSpec

_WIDTH = 88
_INDENT = "    "

# Their defaults come from the kernel, and the code may run on another.
_ALWAYS_GIVEN = ("ray_version", "image")
_KEYWORDS = ("namespace", *_ALWAYS_GIVEN, "auth", "autoscaling", "service_account", "labels")
_BOUNDS = ("min_replicas", "max_replicas")


def to_python(spec: Spec, *, files: Sequence[str] = ()) -> str:
    """Code that defines `spec`. `files` are paths, for a job or a service that holds none yet."""
    call = _call(spec)
    is_constructor = call.function is type(spec)
    if files and is_constructor:
        call = dataclasses.replace(call, keywords={"files": list(files), **call.keywords})
    if spec._configmaps() and not is_constructor:  # a manifest has no place for them
        text = _render(spec.to_yaml(), prefix="text = ")
        imports, code = "import io\n\n", f"{text}\nspec = kn.load(io.StringIO(text))"
    else:
        code = _render(call, prefix="spec = ")
        imports = "import datetime\n\n" if re.search(r"\bdatetime\.date(time)?\(", code) else ""
    if files and not is_constructor:
        code += "\n" + _render(list(files), prefix="spec = spec.replace(files=") + ")"
    return f"{imports}import kuberay_nb as kn\n\n{code}\n"


def _call(spec: Spec) -> _PythonCall:
    call = None
    with contextlib.suppress(InvalidSpec):
        call = _cluster_call(spec) if isinstance(spec, ClusterSpec) else _workload_call(spec)
    return call or _PythonCall(type(spec).from_manifest, (spec.to_manifest(),), {})


def _workload_call(spec: JobSpec | ServiceSpec) -> _PythonCall | None:
    def is_equal(built: Spec) -> bool:
        return built == spec and built._configmaps() == spec._configmaps()

    first = "command" if isinstance(spec, JobSpec) else "import_path"
    unnamed = ("name", "cluster", first, "applications")
    keywords = {key: getattr(spec, key) for key in spec._KEYWORDS if key not in unnamed}
    keywords["cluster"] = spec.cluster and _call(spec.cluster)
    call = _PythonCall(type(spec), (spec.name, getattr(spec, first)), keywords)
    return _shortest(call, is_equal, keep=("cluster",))


def _cluster_call(spec: ClusterSpec) -> _PythonCall | None:
    if not (spec.ray_version and spec.image):
        return None
    keywords = {keyword: getattr(spec, keyword) for keyword in _KEYWORDS}
    keywords["autoscaling"] = dig(spec._manifest, "spec", "enableInTreeAutoscaling")
    if not all(group.service_account for group in spec.workers):
        keywords["service_account"] = None
    inherited = dataclasses.replace(
        spec.head._inherited, service_account=keywords["service_account"]
    )
    head, *workers = (group_call(group, inherited) for group in (spec.head, *spec.workers))
    call = _PythonCall(ClusterSpec, (spec.name,), {**keywords, "head": head, "workers": workers})
    return _shortest(call, lambda built: built == spec, keep=_ALWAYS_GIVEN)


def group_call(group: GroupSpec, inherited: Inherited) -> _PythonCall | None:
    """The shortest constructor call that gives an equal group, or None if none does."""
    group = without_claim_settings(group)

    def is_equal(built: GroupSpec) -> bool:
        manifest = without_claim_settings(built)._manifest
        inherit(manifest, built._inherited, inherited)
        return manifest == group._manifest

    keywords = {
        keyword: value
        for keyword in group._KEYWORDS
        if keyword not in ("name", "pod_template")
        and (value := getattr(group, keyword)) is not None
    }
    call = _PythonCall(
        type(group), (group.name,) if isinstance(group, WorkerGroup) else (), keywords
    )
    built = call.build()
    is_ours = dig(built._manifest, *CONTAINER, "name") == dig(group._manifest, *CONTAINER, "name")
    if is_ours and not is_equal(built):
        keywords["pod_template"] = patch_between(built.pod_template, _own_template(group))
    # A range reads best with both its ends.
    has_range = isinstance(group, WorkerGroup) and group.min_replicas < group.max_replicas
    return _shortest(call, is_equal, keep=_BOUNDS if has_range else ())


def without_claim_settings(group: GroupSpec) -> GroupSpec:
    """A copy without the spill settings that the cluster will write again."""
    manifest = group.to_manifest()
    remove_claim_settings(manifest)
    return group._view(manifest, group._inherited)


@dataclasses.dataclass(frozen=True)
class _PythonCall:
    """A call of one of the package's public names, which can be both made and shown."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def build(self) -> Any:
        keywords = {keyword: _built(value) for keyword, value in self.keywords.items()}
        return self.function(*self.arguments, **keywords)


def _render(value: Any, *, prefix: str = "", margin: str = "") -> str:
    """On one line if it fits, or else with a line for each part."""
    line = margin + prefix + _one_line(value)
    opening, parts, closing = _parts(value)
    if len(line) < _WIDTH or not parts:
        return line
    comma = "" if isinstance(value, str) else ","
    lines = [_render(part, prefix=label, margin=margin + _INDENT) + comma for label, part in parts]
    return "\n".join([margin + prefix + opening, *lines, margin + closing])


def _one_line(value: Any) -> str:
    if not isinstance(value, _PythonCall | dict | list | tuple):
        return _literal(value)
    opening, parts, closing = _parts(value)
    return opening + ", ".join(label + _one_line(part) for label, part in parts) + closing


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str]:
    if isinstance(value, _PythonCall):
        parts = [("", argument) for argument in value.arguments]
        parts += [(f"{keyword}=", given) for keyword, given in value.keywords.items()]
        # A class method is named after the class that it is called on, not the one it is from.
        owner = getattr(value.function, "__self__", None)
        prefix = f"kn.{owner.__name__}" if owner else "kn"
        return f"{prefix}.{value.function.__name__}(", parts, ")"
    if isinstance(value, dict):
        return "{", [(f"{_literal(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list | tuple):
        return "[", [("", item) for item in value], "]"
    lines = value.splitlines(keepends=True) if isinstance(value, str) else []
    return "(", [("", line) for line in lines if len(lines) > 1], ")"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        text = str.__repr__(value)
        return text if '"' in value else f'"{text[1:-1]}"'
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else f'float("{value}")'
    if value is None or isinstance(value, bool | bytes | datetime.date):
        return repr(value)
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, Bucket | Claim | Secret):
        return _one_line(_reference_call(value))
    if type(value).__module__.startswith("kuberay_nb."):
        # Slices, GPUs and spill volumes: their reprs are calls, with checked names for text.
        return "kn." + repr(value).replace("'", '"')
    raise not_plain(value)


def _reference_call(reference: Bucket | Claim | Secret) -> _PythonCall:
    given = [(field, getattr(reference, field.name)) for field in dataclasses.fields(reference)]
    arguments = tuple(value for field, value in given if not field.kw_only)
    keywords = {field.name: value for field, value in given if field.kw_only and value}
    return _PythonCall(type(reference), arguments, keywords)


def _built(value: Any) -> Any:
    if isinstance(value, list):
        return [_built(item) for item in value]
    return value.build() if isinstance(value, _PythonCall) else value


def _own_template(group: GroupSpec) -> Tree:
    """The template without the env that the cluster will append to it."""
    manifest, appended = group.to_manifest(), list(group._inherited.auth_env)
    env = dig_items(manifest, *ENV)
    if appended and env[-len(appended) :] == appended:
        put(manifest, ENV, env[: -len(appended)] or None)
    template: Tree = manifest["template"]
    return template


def _shortest(
    call: _PythonCall, is_equal: Callable[[Any], bool], *, keep: tuple[str, ...]
) -> _PythonCall | None:
    """The call without the keywords that change nothing, or None if it builds something else."""
    if not is_equal(call.build()):
        return None
    for keyword in reversed(call.keywords):
        rest = {key: value for key, value in call.keywords.items() if key != keyword}
        shorter = _PythonCall(call.function, call.arguments, rest)
        with contextlib.suppress(InvalidSpec):
            if keyword not in keep and is_equal(shorter.build()):
                call = shorter
    return call
