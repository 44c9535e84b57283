"""What the Studio edits: a spec with what it is for, as one immutable value.

The model and the data that each group must hold are not in a manifest. They are kept beside it, so
that Undo, a draft and the search for the nearest design all respect them.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kuberay_nb._actions.check import check, repair
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath, Finding
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.manifest import dig, put
from kuberay_nb._core.quantities import format_bytes, parse_quantity, parse_size
from kuberay_nb._core.redaction import MASK, Masker, masked, secrets_in
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.memory import TASKS, ModelRun
from kuberay_nb._sizing.spill import (
    DEFAULT_BLOCK_BYTES,
    PATTERNS,
    SpillPlan,
    default_object_store,
    plan_spill,
)
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.files.placeholders import SHORTEST_TRACED, names_in, with_texts
from kuberay_nb._spec.groups import GroupSpec, WorkerGroup
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._spec.service import ServiceSpec
from kuberay_nb._spec.spill_volume import SpillVolume
from kuberay_nb._studio.files import DesignFiles, documents_of, spec_from
from kuberay_nb._views.slices import slices_name
from kuberay_nb._views.studio import cluster_in, group_name

HEAD = 0
"""The head's place among a design's groups. Places, unlike names, survive a rename."""

_FIRST_COMMAND = 'python -c "import ray; ray.init(); print(ray.cluster_resources())"'
_LONGEST_STEM = 48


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
        layout = self.run.layout(tpu, slices)
        why, offloaded = layout.obstacle, layout.host_bytes * tpu.chips_per_host
        if not why and group.memory and offloaded > (memory := int(parse_quantity(group.memory))):
            why = (
                f"It offloads {format_bytes(offloaded)} to each host, and Pod memory is "
                f"{format_bytes(memory)}. Raise that under Pods."
            )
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

    def volume(self, size_bytes: int) -> SpillVolume:
        if self.kind == "claim":
            return SpillVolume(claim=self.claim)
        storage_class = self.storage_class if self.kind == "ephemeral" else None
        return SpillVolume(size_bytes, kind=self.kind, storage_class=storage_class)


@dataclass(frozen=True)
class Design:
    """A spec, what each group is meant to hold (by the group's name), and its files."""

    spec: Spec
    models: Mapping[str, ModelIntent] = field(default_factory=dict)
    spills: Mapping[str, SpillIntent] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    """The files and folders that a job's or a service's `files` are read from."""
    files: DesignFiles = field(default_factory=DesignFiles)
    shelved: Mapping[str, Design] = field(default_factory=dict, repr=False)
    """By kind, the job or the service that it was, so that changing back loses nothing."""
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
        return cls(spec, files=DesignFiles.of(spec, text))

    @property
    def kind(self) -> str:
        return self.spec._KIND

    @cached_property
    def cluster(self) -> ClusterSpec:
        """The spec itself, or the cluster inside a job or a service."""
        cluster = cluster_in(self.spec)
        assert cluster is not None
        return cluster

    @cached_property
    def groups(self) -> tuple[GroupSpec, ...]:
        return (self.cluster.head, *self.cluster.workers)

    @property
    def spec_without_files(self) -> Spec:
        """The spec without what `paths` can give again."""
        has_files = self.paths and self._config_maps
        return self.spec.replace(files=None) if has_files else self.spec

    @property
    def first_place(self) -> int:
        """The group to show first: one with a slice, or else any worker, or else the head."""
        workers = enumerate(self.cluster.workers, 1)
        slices = (place for place, group in workers if isinstance(group.accelerator, Slice))
        return next(slices, min(1, len(self.groups) - 1))

    def differences(self, other: Design) -> list[str]:
        """Names for the parts in which it differs from another, as the Design step has them."""

        def parts(design: Design) -> dict[str, object]:
            return {
                **{group_name(group): group for group in design.groups},
                **{f"the model of {name}": it for name, it in design.models.items()},
                **{f"the data of {name}": it for name, it in design.spills.items()},
            }

        ours, theirs = parts(self), parts(other)
        changed = [name for name in ours if ours[name] != theirs.get(name)]
        return changed or [name for name in theirs if name not in ours] or ["General"]

    # Edits

    def with_spec(self, spec: object) -> Design:
        """Take another spec. Groups keep their intent, and an edit of this spec keeps its file."""
        given = Design.of(spec)
        origin = given.spec._origin
        is_edit = origin is self.spec._origin if origin else given.spec.name == self.spec.name
        files = self.files if is_edit else given.files
        has_same_files = given.kind == self.kind and given._config_maps == self._config_maps
        paths = self.paths if has_same_files else ()
        return replace(self, spec=given.spec, files=files, paths=paths).tidied()

    def edited(self, *, kind: str | None = None, paths: Any = None, **changes: Any) -> Design:
        """Change the spec's own keywords, its `kind`, or the `paths` of its files."""
        if kind is not None:
            return self._as_kind(kind)
        if paths is not None:
            return replace(self.edited(files=list(paths) or None), paths=tuple(paths))
        return replace(self, spec=self.spec.replace(**changes))

    def with_fresh_files(self) -> Design:
        """Read the files of a job or a service again, since they may have been edited."""
        return self.edited(paths=self.paths) if self.paths else self

    def with_files_found(self) -> Design:
        """As `with_fresh_files`, but a file that has gone is left for Review to name."""
        with contextlib.suppress(InvalidSpec):
            return self.with_fresh_files()
        return self

    def with_cluster(self, cluster: ClusterSpec, **changes: Any) -> Design:
        if isinstance(self.spec, ClusterSpec):
            return replace(self, spec=cluster).tidied()
        if (on := changes.get("on", self._on)) and on not in tpu_groups(cluster):
            raise InvalidSpec(
                f"The job runs on {on}, which must stay a TPU group. "
                "First change Runs on, under General."
            )
        return self.edited(cluster=cluster, **changes).tidied()

    def with_group(self, place: int, group: GroupSpec) -> Design:
        """Put a group in a place. Under a new name it keeps its intent, and a job's command."""
        if not isinstance(group, WorkerGroup):
            return self.with_cluster(self.cluster.replace(head=group))
        old, workers = name_of(self.groups[place]), list(self.cluster.workers)
        workers[place - 1] = group
        follows = {"on": group.name} if self._on == old else {}
        cluster = self.cluster.replace(workers=workers)
        return self._sharing_intent(old, group.name).with_cluster(cluster, **follows)

    def changed(self, place: int, **changes: Any) -> Design:
        """Change the keywords of the group in a place."""
        return self.with_group(place, self.groups[place].replace(**changes))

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

    def tidied(self) -> Design:
        """Drop the intent of groups that have gone."""
        names = set(map(name_of, self.groups))
        return replace(
            self,
            models={name: it for name, it in self.models.items() if name in names},
            spills={name: it for name, it in self.spills.items() if name in names},
        )

    @property
    def _on(self) -> str | None:
        return self.spec.on if isinstance(self.spec, JobSpec) else None

    def _sharing_intent(self, old: str, new: str) -> Design:
        models, spills = self.models, self.spills
        return replace(
            self,
            models=_with(models, new, models.get(old)),
            spills=_with(spills, new, spills.get(old)),
        )

    def _as_kind(self, kind: str) -> Design:
        name, cluster, shelved = self.spec.name, self.cluster, dict(self.shelved)
        if self.kind != "RayCluster" and not self._is_as_new():
            shelved[self.kind] = Design(self.spec, paths=self.paths)
        if (earlier := shelved.pop(kind, None)) is None:
            return replace(self, spec=_new(kind, cluster), paths=(), shelved=shelved)
        lost = {"on": None} if earlier._on not in (None, *tpu_groups(cluster)) else {}
        spec = earlier.spec.replace(name=name, cluster=cluster, **lost)
        return replace(self, spec=spec, paths=earlier.paths, shelved=shelved).with_files_found()

    def _is_as_new(self) -> bool:
        with contextlib.suppress(InvalidSpec):  # an opened one may have a name that is refused
            return not self.paths and self.spec == _new(self.kind, self.cluster)
        return False

    # Its credentials

    def masked(self, value: Any) -> Any:
        """A text or manifests with no credential, even one repeated under an innocent name."""

        def traced(text: str, _name: str) -> str:
            if text in given:  # it may be too short to look for inside other texts
                return MASK if MASK in Masker(secrets=[text]).mask(text) else text
            return hidden if MASK in (hidden := self._masker.mask(text)) else text

        given = self.files.credentials
        return with_texts(masked(value), traced)

    @cached_property
    def masked_spec(self) -> Spec:
        return spec_from(self.masked(documents_of(self.spec)))

    @cached_property
    def _masker(self) -> Masker:
        documents = [documents_of(it.spec) for it in (self, *self.shelved.values())]
        known = [*secrets_in(documents), *self.files.credentials]
        return Masker(secrets=[text for text in known if len(text) >= SHORTEST_TRACED])

    # What is wrong with it

    @cached_property
    def findings(self) -> Sequence[Finding]:
        """What the doctor finds with no cluster."""
        return list(check(self.spec))

    def repaired(self, finding: Finding) -> tuple[Design, str]:
        """The design with a finding's fix, and the diff."""
        fixed = repair(self.spec, findings=[finding])
        return replace(self, spec=fixed.spec).tidied(), self.masked(fixed.diff)

    @cached_property
    def left_out(self) -> dict[FieldPath | str, str]:
        """The names of the values that a draft did not keep, by their place or placeholder."""
        documents = documents_of(self.spec)
        withheld = [
            (name, f"${name}") for name in names_in(documents) if name in self.files.withheld
        ]
        return dict([*withheld, *masks_in(documents)])

    def refuse_left_out(self, verb: str) -> None:
        if names := ", ".join(dict.fromkeys(self.left_out.values())):
            raise InvalidSpec(
                f"Nothing was {verb}: the design lacks the value of {names}. "
                "Fill that in under Review."
            )

    def filled(self, place: FieldPath | str, value: str) -> Design:
        """The design with a value that a draft left out."""
        if not value:
            raise InvalidSpec("Type the value first.")
        holder = {"all": documents_of(self.spec)}
        self.files.hide(value)
        if isinstance(place, str):
            return replace(self, spec=spec_from(self.files.fill(holder["all"], place, value)))
        put(holder, ("all", *place), dig(holder, "all", *place).replace(MASK, value, 1))
        return replace(self, spec=spec_from(holder["all"]))

    # Its file

    @property
    def path(self) -> str | None:
        """The file that Save writes."""
        return self.files.path(self.kind)

    def save(self, path: Path, **where: Any) -> None:
        self.refuse_left_out("saved")
        self.files.save(self.spec, path, **where)


def _new(kind: str, cluster: ClusterSpec) -> Spec:
    if kind == "RayJob":
        return JobSpec(cluster.name, _FIRST_COMMAND, cluster=cluster)
    if kind == "RayService":
        return ServiceSpec(cluster.name, "app:app", cluster=cluster)
    return cluster


def tpu_groups(cluster: ClusterSpec) -> list[str]:
    return [group.name for group in cluster.workers if isinstance(group.accelerator, Slice)]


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


def _with(intents: Mapping[str, Any], name: str, intent: object) -> dict[str, Any]:
    return {key: it for key, it in {**intents, name: intent}.items() if it is not None}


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
