"""Where a design falls short of what it is for, and the nearest design that does not."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from kuberay_nb._actions.preflight import Preflight
from kuberay_nb._api.protocols import CapacitySource
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import Finding, Severity
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.manifest import POD, dig_items
from kuberay_nb._core.quantities import GIB, format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.placement.nearest import nearest
from kuberay_nb._doctor.placement.place import at_worst
from kuberay_nb._hardware.disks import LARGEST_DISK_BYTES
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.spill_volume import SpillVolume
from kuberay_nb._studio.design import Design, name_of, sure_pods
from kuberay_nb._views.studio import group_name

_IDLE_MINUTES = 10
_SCRIPT = re.compile(r"python[\d.]* +(?:-u +)?(?:\./)?(\w[\w/.-]*\.py)(?: |$)")


class Remedy(NamedTuple):
    """A button's label, and the design that it leads to. With `needs_value`, `make` takes text."""

    label: str
    make: Callable[..., Design]
    needs_value: bool = False


class Nearest(NamedTuple):
    """A design that fits, and how it differs from the one that does not."""

    design: Design
    changes: tuple[str, ...]


_Concerns = Iterator[tuple[Finding, Remedy | None]]


def concerns_of(design: Design, namespace: str | None = None) -> dict[Finding, Remedy | None]:
    """What the doctor cannot know. `namespace` is the connection's."""
    rules = _left_out, _models_too_large, _short_volumes, _code_missing, _never_idle
    return dict(itertools.chain(_elsewhere(design, namespace), *(rule(design) for rule in rules)))


def concern(code: str, severity: Severity, about: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity=severity, object=about, field="", message=message, fix=fix)


def _elsewhere(design: Design, ours: str | None) -> _Concerns:
    if ours and (named := design.spec.namespace) and named != ours:
        message = f"The design names namespace {named}, and the connection {ours}."
        fix = f"Use the connection's, or choose {named} under Connect."
        remedy = Remedy("Use the connection's", partial(design.edited, namespace=None))
        yield concern("other-namespace", "error", "", message, fix), remedy


def _left_out(design: Design) -> _Concerns:
    for place, name in design.left_out.items():
        path = () if isinstance(place, str) else place
        message = f"The value of {name} is missing, since drafts keep no secrets."
        where = ".".join(map(str, path[1:]))
        if "binaryData" in path:
            yield concern("left-out", "error", where, message, "Fill in Files again."), None
        else:
            fix = "Type it and press Fill in, or use a Secret under Design, Environment."
            remedy = Remedy("Fill in", partial(design.filled, place), needs_value=True)
            yield concern("left-out", "error", where, message, fix), remedy


def _models_too_large(design: Design) -> _Concerns:
    for place, group in enumerate(design.cluster.workers, 1):
        intent = design.models.get(group.name)
        if intent and not isinstance(group.accelerator, Slice):
            model = intent.run.model.name
            message = f"{group.name} has no TPU now, so whether it holds {model} is not checked."
            fix = "Choose TPU under Design, Pods, or forget the model."
            remedy = Remedy("Forget the model", partial(design.with_model, place, None))
            yield concern("model-not-checked", "warning", group.name, message, fix), remedy
        elif intent and (why := intent.obstacle(group)):
            message, fix = f"In {group.name}, {why}", "Choose a slice under Design, Model fit."
            yield concern("model-too-large", "warning", group.name, message, fix), None


def _short_volumes(design: Design) -> _Concerns:
    for place, group in enumerate(design.groups):
        if volume := _planned_volume(design, group):
            name, held = group_name(group), group.spill and group.spill.size_bytes
            has = f"has {format_bytes(held)}" if held else "has no spill volume"
            needs = format_bytes(volume.size_bytes) if volume.size_bytes else "a claim"
            if held and volume.size_bytes and needs == format_bytes(held):
                needs = f"{format_bytes(volume.size_bytes - held)} more"
            message = f"Each Pod of {name} {has}, and its spill plan needs {needs}."
            fix = "Take the planned volume, or change the plan under Design, Spill volume."
            remedy = Remedy("Take the volume", partial(design.changed, place, spill=volume))
            yield concern("spill-too-small", "warning", name, message, fix), remedy


def _code_missing(design: Design) -> _Concerns:
    """The script or the module to run is not in Files, and nothing else could have brought it."""
    spec = design.spec
    if isinstance(spec, ClusterSpec) or set(spec.runtime_env) - {"env_vars"}:
        return
    for group in design.groups:
        may_hold_code = group.mounts or "PYTHONPATH" in group.env or _mounts_config_map(group)
        if may_hold_code or not (group.image or "").startswith("rayproject/"):
            return
    if isinstance(spec, JobSpec):
        wanted = match[1] if (match := _SCRIPT.match(spec.command)) else None
        is_there = wanted in spec.files
    else:
        wanted = re.split("[.:]", spec.import_path or "")[0]
        is_there = wanted == "ray" or wanted in (re.split("[./]", name)[0] for name in spec.files)
        wanted = wanted and f"the module {wanted}"
    if wanted and not is_there:
        message = f"It would not start, since {wanted} is neither in Files nor in Ray's image."
        fix = "Name your code under Files, or an image that has it under Design, General."
        yield concern("code-missing", "warning", spec.name, message, fix), None


def _mounts_config_map(group: GroupSpec) -> bool:
    return any("configMap" in it for it in dig_items(group.to_manifest(), *POD, "volumes"))


def _never_idle(design: Design) -> _Concerns:
    if not isinstance(spec := design.spec, ClusterSpec):
        return  # a job's cluster ends with it, and a service is meant to stay
    for place, group in enumerate(spec.workers, 1):
        may_shrink = group.idle_timeout is not None or group.min_replicas == 0
        is_released = spec.autoscaling and may_shrink
        if isinstance(group.accelerator, Slice) and group.pods and not is_released:
            message = (
                f"{group.name} has no idle timeout, so its chips bill until you delete the cluster."
            )
            fix = f"With one, it scales to zero after {_IDLE_MINUTES} idle minutes."
            add = partial(design.changed, place, idle_timeout=_IDLE_MINUTES * 60)
            remedy = Remedy("Add idle timeout", add)
            yield concern("never-idle", "note", group.name, message, fix), remedy


def nearest_design(design: Design, report: Preflight, nodes: CapacitySource) -> Nearest | None:
    """The least change that fits the nodes, and that still holds the models and the spill."""
    namespace = nodes.k8s.namespace if nodes.k8s else "default"
    capacity, adapt = at_worst(report._capacity), partial(_adapted, design)
    found = nearest(design.cluster, capacity, namespace=namespace, adapt=adapt, admit=report._admit)
    if found is None:
        return None
    other = design.with_cluster(found.spec)
    # The search knows nothing of queues, or of a job's submitter.
    if (again := nodes.preflight(other.spec)).fits is False or again._placement.unplaced:
        return None
    effects = itertools.chain(*map(_side_effects, design.groups, other.groups))
    return Nearest(other, (*found.changes, *effects, *([] if again.fits else [again.reason])))


def _adapted(design: Design, group: GroupSpec) -> GroupSpec | None:
    """A changed group with the volume that it now needs. None if it cannot do its work."""
    name = name_of(group)
    if name in design.models and design.models[name].obstacle(group):
        return None
    volume = _planned_volume(design, group)
    if name not in design.spills and group.spill and not volume:
        # With no plan to go by, fewer Pods share out the space that there was.
        before = next(old for old in design.groups if name_of(old) == name)
        each = (before.spill and before.spill.size_bytes) or 0
        if sure_pods(group) < sure_pods(before):
            gibibytes = math.ceil(each * sure_pods(before) / sure_pods(group) / GIB)
            volume = _at_least(group.spill, gibibytes * GIB)
    if volume is None:
        return group
    return None if (volume.size_bytes or 0) > LARGEST_DISK_BYTES else group.replace(spill=volume)


def _planned_volume(design: Design, group: GroupSpec) -> SpillVolume | None:
    """The volume that the group's plans need, if the one that it has is less."""
    intents = [
        intent
        for name, intent in design.spills.items()
        if (HEAD_GROUP if intent.on_head else name) == name_of(group)
    ]
    if not intents:
        return None
    try:
        needed = max(intent.plan(group).volume.size_bytes or 0 for intent in intents)
    except InvalidSpec:
        return None  # the doctor names a group whose sizes cannot be planned for
    return _at_least(group.spill, needed) if group.spill else intents[0].volume(needed)


def _at_least(volume: SpillVolume, size_bytes: int) -> SpillVolume | None:
    """The volume made that large. None if it is already, or is a claim, whose size is its own."""
    if volume.size_bytes is None or volume.size_bytes >= size_bytes:
        return None
    return SpillVolume(size_bytes, kind=volume.kind, storage_class=volume.storage_class)


def _side_effects(old: GroupSpec, new: GroupSpec) -> Iterator[str]:
    def hbm(group: Any) -> str | None:
        if not isinstance(tpu := getattr(group, "accelerator", None), Slice):
            return None
        return format_bytes(tpu.hbm_bytes_per_chip * tpu.chips * group.replicas)

    def volume(group: GroupSpec) -> str:
        size = group.spill and group.spill.size_bytes
        return format_bytes(size) if size else "a claim" if group.spill else "none"

    if hbm(old) != hbm(new):
        yield f"The HBM of {name_of(new)} goes from {hbm(old)} to {hbm(new)}."
    if volume(old) != volume(new):
        pods = counted(sure_pods(new), "Pod")
        yield f"To hold the spill on {pods}, each volume goes from {volume(old)} to {volume(new)}."
