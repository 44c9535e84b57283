"""The base classes of specs and groups: an immutable manifest with attributes read from it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeVar, overload

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig, dig_text, dig_texts, plain_copy
from kuberay_nb._spec.options.cluster import LABELS
from kuberay_nb._spec.scheduler import Scheduler, scheduler_in

if TYPE_CHECKING:
    from kuberay_nb._spec.files.origin import Origin

T = TypeVar("T")
V = TypeVar("V", bound="ManifestView")

_ACCELERATOR_GUESSES = {
    **dict.fromkeys(("tpu", "tpus", "num_tpus", "slice", "topology"), "Slice('v6e', '4x4')"),
    **dict.fromkeys(("gpu", "gpus", "num_gpus"), "GPU('nvidia-l4', 2)"),
}

R = TypeVar("R", bound="ResourceSpec")


class ManifestView:
    """An immutable manifest, compared by its content."""

    _manifest: Tree

    def to_manifest(self) -> dict[str, Any]:
        """The manifest, as a copy that is yours to change.

        Example:
            spec.to_manifest()["spec"]["workerGroupSpecs"]
        """
        manifest: Tree = plain_copy(self._manifest)
        return manifest

    def _with_manifest(self: V, manifest: Tree) -> V:
        """A copy of this object that holds another manifest."""
        view = type(self).__new__(type(self))
        vars(view).update(vars(self), _manifest=manifest)
        return view

    def _configmaps(self) -> tuple[Tree, ...]:
        """The manifests to create before this one."""
        return ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._manifest == vars(other)["_manifest"]

    def __hash__(self) -> int:
        return hash((type(self), getattr(self, "name", None)))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(
            f"A {type(self).__name__} is immutable. replace({name}=...) returns a changed copy."
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)


class ResourceSpec(ManifestView):
    """What the specs of a RayCluster, RayJob and RayService share."""

    _KIND: ClassVar[str]
    _origin: Origin | None = None
    _filled_from: Origin | None = None
    """That of the spec which gave it its cluster, whose credentials it must not save either."""
    _bases: dict[str, Tree] | None = None
    """For a spec that was read from a cluster or service: what it was when last read, launched or
    applied, by where. Edited copies share it, and it plays no part in equality."""

    @classmethod
    def from_manifest(cls: type[R], manifest: Mapping[str, Any]) -> R:
        """Hold a manifest as it is, with its unknown fields and its wrong values."""
        if not isinstance(manifest, Mapping):
            raise InvalidSpec(
                f"A manifest is a mapping, not {type(manifest).__name__}. Parse the YAML first."
            )
        if (kind := manifest.get("kind", "RayCluster")) != cls._KIND:
            problem = f"'s kind is {kind!r}" if "kind" in manifest else " has no kind"
            raise InvalidSpec(f"This manifest{problem}. Pass a {cls._KIND}.")
        return cls._view(plain_copy(manifest))

    def to_yaml(self) -> str:
        """The manifest, then the ConfigMap of any files, for `kubectl apply` or a repository.

        Example:
            print(spec.to_yaml())
        """
        from kuberay_nb._spec.files.yaml_text import dump

        return "---\n".join(map(dump, (self._manifest, *self._configmaps())))

    def save(
        self, path: str | os.PathLike[str], *, replace: str | None = None, add: bool = False
    ) -> None:
        """Write it to a YAML or `.json` file, whose other objects and comments stay.

        It takes the place of the object that it was loaded from, or that has its kind and name. If
        the file holds only others, name the one to `replace`, or `add` this one beside them. The
        ConfigMap of any files is written with it.

        Example:
            kn.load("cluster.yaml").replace_group("tpu", replicas=2).save("cluster.yaml")
        """
        from kuberay_nb._spec.files.save import save

        maps, origin = self._configmaps(), self._origin
        if origin is None and self._filled_from:
            origin = self._filled_from.lent_to(self._manifest)
        save(self._manifest, path, origin=origin, replace=replace, add=add, configmaps=maps)

    @property
    def name(self) -> str:
        """The resource's name."""
        return dig_text(self._manifest, "metadata", "name") or ""

    @property
    def namespace(self) -> str | None:
        """None leaves the namespace to the connection."""
        return dig_text(self._manifest, "metadata", "namespace")

    @property
    def labels(self) -> dict[str, str]:
        """Its own labels. KubeRay copies a job's or service's to its cluster, but none to Pods."""
        return dig_texts(self._manifest, *LABELS)

    @property
    def scheduler(self) -> Scheduler | None:
        """The batch scheduler or queue that its labels ask for."""
        return scheduler_in(self.labels)

    @classmethod
    def _view(cls: type[R], manifest: Tree) -> R:
        spec = cls.__new__(cls)
        vars(spec)["_manifest"] = manifest
        return spec

    def _share_placeholders(self, other: ResourceSpec) -> None:
        vars(self)["_filled_from"] = other._origin or other._filled_from

    def _refuse_new_problems(self, old: ResourceSpec) -> None:
        """Raise for a problem that an edit added. Those that `old` had are left to `check`."""
        for problem in self._problems():
            if problem not in old._problems():
                raise InvalidSpec(problem)

    def _problems(self) -> list[str]:
        raise NotImplementedError


class GroupOption(Generic[T]):
    """One keyword of a group: how to read it from the manifest, and how to write it there."""

    def __init__(
        self, read: Callable[[Tree], T], write: Callable[[Tree, Any], None], doc: str
    ) -> None:
        self.read, self.write, self.__doc__ = read, write, doc

    @overload
    def __get__(self, view: None, owner: type) -> GroupOption[T]: ...
    @overload
    def __get__(self, view: ManifestView, owner: type) -> T: ...
    def __get__(self, view: ManifestView | None, owner: type) -> GroupOption[T] | T:
        return self if view is None else self.read(view._manifest)


def name_of(manifest: Tree) -> str:
    return str(dig(manifest, "metadata", "name", default=""))


def refuse_unknown(owner: type, given: Mapping[str, object], known: Collection[str]) -> None:
    """Raise `InvalidSpec` for a keyword that is not `known`, and say what to write instead."""
    for keyword in given:
        if keyword in known:
            continue
        hint = arguments.suggestion(keyword, known)
        if example := _ACCELERATOR_GUESSES.get(keyword.lower()):
            if "accelerator" in known:
                hint = f"Write accelerator=kn.{example}."
            elif "chips" in known:
                hint = "Write it like chips=16, require=['tpu'] or require=['gpu']."
            else:
                hint = f"Give a WorkerGroup accelerator=kn.{example}."
        raise InvalidSpec(f"{owner.__name__} has no option {keyword!r}. {hint}")
