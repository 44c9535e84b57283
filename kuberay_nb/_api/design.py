"""What the Studio edits: a spec with what it is for, as one immutable value.

The model and the data that each group must hold are not in a manifest. They are kept beside it, so
that Undo, a draft and the search for the nearest design all respect them.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from kuberay_nb._actions.check import check, repair
from kuberay_nb._actions.preflight import Preflight
from kuberay_nb._api.protocols import CapacitySource
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath, Finding, Severity
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.manifest import Tree, dig, put
from kuberay_nb._core.quantities import GIB, format_bytes, parse_size
from kuberay_nb._core.redaction import MASK, Masker, is_secret_name, masked, masked_text, secrets_in
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.placement.nearest import nearest
from kuberay_nb._doctor.placement.place import at_worst
from kuberay_nb._hardware.disks import LARGEST_DISK_BYTES
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.memory import TASKS, ModelRun
from kuberay_nb._sizing.spill import (
    DEFAULT_BLOCK_BYTES,
    PATTERNS,
    SpillPlan,
    default_object_store,
    plan_spill,
)
from kuberay_nb._spec.base import Origin
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.files.text import read_text
from kuberay_nb._spec.files.write import update_file
from kuberay_nb._spec.groups import GroupSpec, WorkerGroup
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.kinds import Spec, spec_of
from kuberay_nb._spec.service import ServiceSpec
from kuberay_nb._spec.spill_volume import SpillVolume
from kuberay_nb._spec.workload import WorkloadSpec
from kuberay_nb._views.slices import slices_name

HEAD = 0
"""The head's place among a design's groups. Places, unlike names, survive a rename."""

_FIRST_COMMAND = 'python -c "import ray; ray.init(); print(ray.cluster_resources())"'
_IDLE_MINUTES = 10
_LONGEST_STEM = 48
# A shorter secret may well be part of a name or an image.
_SHORTEST_TRACED = 8


@dataclass(frozen=True)
class ModelIntent:
    """The run that a TPU group must hold, and its length as it was typed."""

    run: ModelRun
    tokens: str

    def obstacle(self, group: GroupSpec) -> str | None:
        """Why the group cannot hold the run. Slices that are not joined each need all of it."""
        if not (isinstance(group, WorkerGroup) and isinstance(tpu := group.accelerator, Slice)):
            return None
        slices = max(group.replicas, 1) if group.multislice and self.run.task != "serve" else 1
        why = self.run.layout(tpu, slices).obstacle
        work = f"{self.run.model.name} ({TASKS[self.run.task]})"
        return why and f"{slices_name(tpu, slices)} does not hold {work}. {why}"


@dataclass(frozen=True)
class SpillIntent:
    """The inputs of a spill planner that do not follow from its group."""

    data: str = "2Ti"
    pattern: str = "shuffle"
    skew: float = 0.0
    block: int = DEFAULT_BLOCK_BYTES
    object_store: str = "60Gi"
    """For a group that states neither its memory nor its store."""
    kind: str = "ephemeral"
    storage_class: str | None = None
    claim: str = "ray-spill"

    @property
    def on_head(self) -> bool:
        return PATTERNS[self.pattern].on_head

    def plan(self, group: GroupSpec) -> SpillPlan:
        return plan_spill(
            self.data,
            pattern=self.pattern,
            pods=sure_pods(group),
            object_store=store_bytes(group) or self.object_store,
            block=self.block,
            skew=self.skew,
        )


@dataclass(frozen=True)
class OpenedFile:
    """Where a design came from, or was last saved."""

    kind: str
    origin: Origin
    text: str | None = field(default=None, repr=False)
    """What was opened, since an upload cannot be read again."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """For each value that a draft left out, by its name, the placeholder that it had filled."""

    @property
    def secrets(self) -> dict[str, str]:
        """The placeholders that were filled with a credential, and their values."""
        return {
            name: text
            for name, text in self.origin.values.items()
            if is_secret_name(name, text) or masked_text(text) != text
        }

    def knowing(self, name: str, value: str) -> OpenedFile:
        """Take note of a value that was left out, so that Save writes its placeholder again."""
        if name not in self.withheld:
            return self
        values = {**self.origin.values, self.withheld[name]: value}
        return replace(self, origin=replace(self.origin, values=values))

    def start_for(self, path: Path) -> bytes | None:
        """What a new file starts as, so that it has this one's comments and other objects."""
        text = self.text
        if text is None and self.origin.real_path:
            with contextlib.suppress(InvalidSpec):
                text = read_text(self.origin.real_path)
        if text is None or text.lstrip().startswith("{") != (path.suffix.lower() == ".json"):
            return None
        return text.encode()


class Remedy(NamedTuple):
    """A button's label, and the design that it leads to. With `needs_value`, `make` takes text."""

    label: str
    make: Callable[..., Design]
    needs_value: bool = False


@dataclass(frozen=True)
class Design:
    """A spec, what each group is meant to hold (by the group's name), and its file."""

    spec: Spec
    models: Mapping[str, ModelIntent] = field(default_factory=dict)
    spills: Mapping[str, SpillIntent] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    """The files and folders that a job's or a service's `files` are read from."""
    file: OpenedFile | None = None
    shelved: Mapping[str, Spec] = field(default_factory=dict, compare=False, repr=False)
    """What it was as another kind, so that changing back loses nothing."""
    _config_maps: object = field(init=False, repr=False)
    """Specs that differ only in these are equal, and designs must not be."""

    def __post_init__(self) -> None:
        vars(self)["_config_maps"] = self.spec._configmaps()

    @classmethod
    def of(cls, spec: object, *, text: str | None = None) -> Design:
        """A design with no intent yet. `text` is that of the file that `spec` was read from."""
        if not isinstance(spec, Spec):
            raise InvalidSpec(
                f"The Studio's value is a ClusterSpec, JobSpec or ServiceSpec, not a "
                f"{type(spec).__name__}. Read a file with kn.load(path), or a manifest with "
                "kn.ClusterSpec.from_manifest."
            )
        if isinstance(spec, JobSpec) and spec.cluster is None:
            raise InvalidSpec(
                f"{spec.name} runs on a cluster that exists already, so there is nothing to "
                "design. kw.Launcher launches such a job."
            )
        return cls(spec, file=OpenedFile(spec._KIND, spec._origin, text) if spec._origin else None)

    @property
    def kind(self) -> str:
        return self.spec._KIND

    @cached_property
    def cluster(self) -> ClusterSpec:
        """The spec itself, or the cluster inside a job or a service."""
        cluster = self.spec if isinstance(self.spec, ClusterSpec) else self.spec.cluster
        assert cluster is not None
        return cluster

    @cached_property
    def groups(self) -> tuple[GroupSpec, ...]:
        return (self.cluster.head, *self.cluster.workers)

    @property
    def first_place(self) -> int:
        """The group to show first: one with a slice, or else any worker, or else the head."""
        workers = enumerate(self.cluster.workers, 1)
        slices = (place for place, group in workers if isinstance(group.accelerator, Slice))
        return next(slices, min(1, len(self.groups) - 1))

    # Edits

    def with_spec(self, spec: object) -> Design:
        """Take another spec. Groups keep their intent, and an edit of this spec keeps its file."""
        given = Design.of(spec)
        origin = given.spec._origin
        is_edit = origin is self.spec._origin if origin else given.spec.name == self.spec.name
        file = self.file if is_edit else given.file
        paths = self.paths if given._config_maps == self._config_maps else ()
        return replace(self, spec=given.spec, file=file, paths=paths)._tidied()

    def edited(self, *, kind: str | None = None, paths: Any = None, **changes: Any) -> Design:
        """Change the spec's own keywords, its `kind`, or the `paths` of its files."""
        if kind is not None:
            return self._as_kind(kind)
        if paths is not None:
            return replace(self.edited(files=list(paths) or None), paths=tuple(paths))
        return replace(self, spec=self.spec.replace(**changes))

    def with_fresh_files(self) -> Design:
        """Read the files of a job or a service again, since they may have been edited."""
        has_files = self.paths and isinstance(self.spec, WorkloadSpec)
        return self.edited(paths=self.paths) if has_files else self

    def with_cluster(self, cluster: ClusterSpec, **changes: Any) -> Design:
        if isinstance(self.spec, ClusterSpec):
            return replace(self, spec=cluster)._tidied()
        return self.edited(cluster=cluster, **changes)._tidied()

    def with_group(self, place: int, group: GroupSpec) -> Design:
        """Put a group in a place. Under a new name it keeps its intent, and a job's command."""
        if not isinstance(group, WorkerGroup):
            return self.with_cluster(self.cluster.replace(head=group))
        old, workers = name_of(self.groups[place]), list(self.cluster.workers)
        workers[place - 1] = group
        follows = {"on": group.name} if getattr(self.spec, "on", None) == old else {}
        cluster = self.cluster.replace(workers=workers)
        return self._sharing_intent(old, group.name).with_cluster(cluster, **follows)

    def adding(self, group: WorkerGroup, *, is_copy: bool = False) -> Design:
        """Append a group, with a number added to its name if that is taken."""
        stem, taken = group.name or "workers", set(map(name_of, self.groups))
        numbered = (f"{stem[:_LONGEST_STEM]}-{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([stem], numbered) if name not in taken)
        workers = [*self.cluster.workers, group.replace(name=name)]
        design = self._sharing_intent(group.name, name) if is_copy else self
        return design.with_cluster(self.cluster.replace(workers=workers))

    def without(self, place: int) -> Design:
        workers = [group for at, group in enumerate(self.cluster.workers, 1) if at != place]
        return self.with_cluster(self.cluster.replace(workers=workers))

    def with_model(self, place: int, intent: ModelIntent | None) -> Design:
        return replace(self, models=_with(self.models, name_of(self.groups[place]), intent))

    def with_spill(self, place: int, intent: SpillIntent | None) -> Design:
        return replace(self, spills=_with(self.spills, name_of(self.groups[place]), intent))

    def _sharing_intent(self, old: str, new: str) -> Design:
        models, spills = self.models, self.spills
        return replace(
            self,
            models=_with(models, new, models.get(old)),
            spills=_with(spills, new, spills.get(old)),
        )

    def _tidied(self) -> Design:
        """Drop the intent of groups that have gone."""
        names = set(map(name_of, self.groups))
        return replace(
            self,
            models={name: it for name, it in self.models.items() if name in names},
            spills={name: it for name, it in self.spills.items() if name in names},
        )

    def _as_kind(self, kind: str) -> Design:
        spec: Spec = self.cluster
        name, cluster = self.spec.name, self.cluster
        if kind == "RayJob":
            spec = JobSpec(name, _FIRST_COMMAND, cluster=cluster)
        elif kind == "RayService":
            spec = ServiceSpec(name, "app:app", cluster=cluster)
        if isinstance(earlier := self.shelved.get(kind), WorkloadSpec):
            with contextlib.suppress(InvalidSpec):  # such as for a group that has gone since
                spec = earlier.replace(name=name, cluster=cluster)
        shelved = {**self.shelved, self.kind: self.spec}
        return replace(self, spec=spec, shelved=shelved).with_fresh_files()

    # Its credentials

    def masked(self, value: Any) -> Any:
        """A text or manifests with no credential, even one repeated under an innocent name."""

        def traced(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: traced(item) for key, item in value.items()}
            if isinstance(value, list):
                return [traced(item) for item in value]
            is_hidden = isinstance(value, str) and MASK in (text := self._masker.mask(value))
            return text if is_hidden else value

        return traced(masked(value))

    @cached_property
    def masked_spec(self) -> Spec:
        return spec_from(self.masked(documents_of(self.spec)))

    @cached_property
    def _masker(self) -> Masker:
        filled = self.file.secrets.values() if self.file else ()
        known = [*secrets_in(documents_of(self.spec)), *filled]
        return Masker(secrets=[text for text in known if len(text) >= _SHORTEST_TRACED])

    # What is wrong with it

    @cached_property
    def findings(self) -> Sequence[Finding]:
        """What the doctor finds with no cluster."""
        return list(check(self.spec))

    @cached_property
    def concerns(self) -> dict[Finding, Remedy | None]:
        """What the doctor cannot know: where the spec falls short of what it is for."""
        found = (
            self._unfilled(),
            self._models_too_large(),
            self._short_volumes(),
            self._never_idle(),
        )
        return dict(itertools.chain(*found))

    def repaired(self, finding: Finding) -> tuple[Design, str]:
        """The design with a finding's fix, and the diff."""
        fixed = repair(self.spec, findings=[finding])
        return replace(self, spec=fixed.spec)._tidied(), self.masked(fixed.diff)

    @cached_property
    def left_out(self) -> dict[FieldPath, str]:
        """The names of the values that a draft did not keep, by their place in `documents`."""
        return dict(masks_in(documents_of(self.spec)))

    def refuse_left_out(self, verb: str) -> None:
        if names := ", ".join(dict.fromkeys(self.left_out.values())):
            raise InvalidSpec(
                f"Nothing was {verb}: the design has {MASK} in place of {names}. "
                "Fill that in under Review."
            )

    def _unfilled(self) -> Iterator[tuple[Finding, Remedy | None]]:
        def filled(path: FieldPath, value: str) -> Design:
            if not value:
                raise InvalidSpec("Type the value first.")
            holder = {"all": documents_of(self.spec)}
            put(holder, ("all", *path), dig(holder, "all", *path).replace(MASK, value, 1))
            file = self.file and self.file.knowing(self.left_out[path], value)
            return replace(self, spec=spec_from(holder["all"]), file=file)

        for path, name in self.left_out.items():
            message = f"The value of {name} is missing, since drafts keep no secrets."
            where = ".".join(map(str, path[1:]))
            if "binaryData" in path:
                yield _finding("left-out", "error", where, message, "Fill in Files again."), None
            else:
                fix = "Type it and press Fill in, or use a Secret under Environment."
                remedy = Remedy("Fill in", partial(filled, path), needs_value=True)
                yield _finding("left-out", "error", where, message, fix), remedy

    def _models_too_large(self) -> Iterator[tuple[Finding, Remedy | None]]:
        for group in self.cluster.workers:
            if (intent := self.models.get(group.name)) and (why := intent.obstacle(group)):
                message, fix = f"In {group.name}, {why}", "Choose a slice under Design, Model fit."
                yield _finding("model-too-large", "warning", group.name, message, fix), None

    def _short_volumes(self) -> Iterator[tuple[Finding, Remedy | None]]:
        def resized(place: int, volume: SpillVolume) -> Design:
            return self.with_group(place, self.groups[place].replace(spill=volume))

        for place, group in enumerate(self.groups):
            if volume := self._planned_volume(group):
                held = group.spill and group.spill.size_bytes
                has = f"has {format_bytes(held)}" if held else "has no spill volume"
                needs = format_bytes(volume.size_bytes) if volume.size_bytes else "a claim"
                if held and volume.size_bytes and needs == format_bytes(held):
                    needs = f"{format_bytes(volume.size_bytes - held)} more"
                name = "head" if place == HEAD else name_of(group)
                message = f"Each Pod of {name} {has}, and its spill plan needs {needs}."
                fix = "Take the planned volume, or change the plan under Design, Spill volume."
                remedy = Remedy("Take the volume", partial(resized, place, volume))
                yield _finding("spill-too-small", "warning", name, message, fix), remedy

    def _planned_volume(self, group: GroupSpec) -> SpillVolume | None:
        """The volume that the group's plans need, if the one that it has is less."""
        intents = [
            intent
            for name, intent in self.spills.items()
            if (HEAD_GROUP if intent.on_head else name) == name_of(group)
        ]
        if not intents:
            return None
        try:
            needed = max(intent.plan(group).volume.size_bytes or 0 for intent in intents)
        except InvalidSpec:
            return None  # the doctor names a group whose sizes cannot be planned for
        if group.spill:
            return _at_least(group.spill, needed)
        kind, claim = intents[0].kind, intents[0].claim
        return SpillVolume(claim=claim) if kind == "claim" else SpillVolume(needed, kind=kind)

    def _never_idle(self) -> Iterator[tuple[Finding, Remedy | None]]:
        def with_timeout(place: int) -> Design:
            group = self.groups[place].replace(idle_timeout=_IDLE_MINUTES * 60)
            return self.with_group(place, group)

        if not isinstance(self.spec, ClusterSpec):
            return  # a job's cluster ends with it, and a service is meant to stay
        for place, group in enumerate(self.spec.workers, 1):
            may_shrink = group.idle_timeout is not None or group.min_replicas == 0
            is_released = self.spec.autoscaling and may_shrink
            if isinstance(group.accelerator, Slice) and group.pods and not is_released:
                message = (
                    f"{group.name} has no idle timeout, so its chips bill until you delete the "
                    "cluster."
                )
                fix = f"With one, it scales to zero after {_IDLE_MINUTES} idle minutes."
                remedy = Remedy("Add idle timeout", partial(with_timeout, place))
                yield _finding("never-idle", "note", group.name, message, fix), remedy

    # The nearest design

    def nearest(self, report: Preflight, nodes: CapacitySource) -> Nearest | None:
        """The least change that fits the nodes, and that still holds the models and the spill."""
        namespace = nodes.k8s.namespace if nodes.k8s else "default"
        capacity = at_worst(report._capacity)
        found = nearest(self.cluster, capacity, namespace=namespace, adapt=self._adapted)
        if found is None:
            return None
        design = self.with_cluster(found.spec)
        # The search knows nothing of the namespace's default requests, or of a job's submitter.
        if nodes.preflight(design.spec)._placement.unplaced:
            return None
        effects = map(_side_effects, self.groups, design.groups)
        return Nearest(design, (*found.changes, *itertools.chain(*effects)))

    def _adapted(self, group: GroupSpec) -> GroupSpec | None:
        """A changed group with the volume that it now needs. None if it cannot do its work."""
        name = name_of(group)
        if name in self.models and self.models[name].obstacle(group):
            return None
        volume = self._planned_volume(group)
        if name not in self.spills and group.spill and not volume:
            # With no plan to go by, fewer Pods share out the space that there was.
            before = next(old for old in self.groups if name_of(old) == name)
            each = (before.spill and before.spill.size_bytes) or 0
            if sure_pods(group) < sure_pods(before):
                gibibytes = math.ceil(each * sure_pods(before) / sure_pods(group) / GIB)
                volume = _at_least(group.spill, gibibytes * GIB)
        if volume is None:
            return group
        return (
            None if (volume.size_bytes or 0) > LARGEST_DISK_BYTES else group.replace(spill=volume)
        )

    # Its file

    @property
    def path(self) -> str | None:
        """The file that Save writes. In the file of another kind, it would be a second object."""
        return self.file.origin.real_path if self.file and self.file.kind == self.kind else None

    def save(self, path: Path, **where: Any) -> OpenedFile:
        """Write the spec as its own `save` does, and return what `file` then is."""
        self.refuse_left_out("saved")
        file = self.file if self.file and self.file.kind == self.kind else None
        now = Origin.of(self.spec.to_manifest())
        spec = self.spec._with_manifest(self.spec.to_manifest())
        origin = vars(spec)["_origin"] = file.origin if file else now
        if file and not path.exists() and (start := file.start_for(path)):
            update_file(path, lambda before: before or start)
            where = {"replace": origin.names[-1]}
        spec.save(path, **where)
        saved = replace(origin, name=now.name, namespace=now.namespace, is_rendered=False)
        return OpenedFile(self.kind, replace(saved, real_path=os.path.realpath(path)))


class Nearest(NamedTuple):
    """A design that fits, and how it differs from the one that does not."""

    design: Design
    changes: tuple[str, ...]


def name_of(group: GroupSpec) -> str:
    return group.name if isinstance(group, WorkerGroup) else HEAD_GROUP


def sure_pods(group: GroupSpec) -> int:
    """The Pods that data spreads over: those that start, or else one replica's."""
    return max(group.pods, group.hosts) if isinstance(group, WorkerGroup) else 1


def store_bytes(group: GroupSpec) -> int | None:
    """The object store of each Pod, if the group states it or its memory."""
    if group.object_store:
        return parse_size(group.object_store)
    return default_object_store(parse_size(group.memory)) if group.memory else None


def documents_of(spec: Spec) -> list[Tree]:
    """A spec's manifest, then its ConfigMaps."""
    return [spec.to_manifest(), *spec._configmaps()]


def spec_from(documents: Sequence[Tree]) -> Spec:
    spec = spec_of(documents[0])
    if isinstance(spec, WorkloadSpec):
        spec._keep_mounted(documents[1:])
    return spec


def _with(intents: Mapping[str, Any], name: str, intent: object) -> dict[str, Any]:
    return {key: it for key, it in {**intents, name: intent}.items() if it is not None}


def _finding(code: str, severity: Severity, about: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity=severity, object=about, field="", message=message, fix=fix)


def masks_in(
    value: object, path: FieldPath = (), name: str = ""
) -> Iterator[tuple[FieldPath, str]]:
    """The place and the name of each value that is hidden."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from masks_in(
                item, (*path, key), value.get("name", name) if key == "value" else key
            )
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from masks_in(item, (*path, index), name)
    elif isinstance(value, str) and MASK in value:
        yield path, str(name)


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
