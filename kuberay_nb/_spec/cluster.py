"""A RayCluster design."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.labels import HEAD_GROUP
from kuberay_nb._core.manifest import Tree, dig, dig_text, put
from kuberay_nb._spec import images
from kuberay_nb._spec.base import ResourceSpec, refuse_unknown
from kuberay_nb._spec.groups import GroupSpec, Head, WorkerGroup
from kuberay_nb._spec.options import autoscaler, cluster, replicas
from kuberay_nb._spec.options.cluster import Inherited, inherit
from kuberay_nb._spec.options.spill import claim_settings, write_claim_settings
from kuberay_nb._spec.scheduler import Scheduler

FIRST_WITH_TOKEN = (2, 52)

_KEYWORDS = (
    *("name", "workers", "head", "namespace", "ray_version", "image", "auth", "autoscaling"),
    *("service_account", "labels", "scheduler"),
)
_WORKERS = ("spec", "workerGroupSpecs")


class ClusterSpec(ResourceSpec):
    """An immutable RayCluster manifest. Its attributes are read from that, and it makes no call.

    `ray_version` defaults to the one in `image`'s tag, or else this kernel's; `image` to Ray's own
    with this kernel's Python. `auth` is `"token"` or None, by default a token from Ray 2.52.
    `autoscaling` defaults to whether a group has a range of replicas. `image` and
    `service_account` go to each group that names none. `labels` go on the RayCluster itself, as do
    those that `scheduler` needs.

    Example:
        tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e-16"))
        spec = kn.ClusterSpec("demo", workers=[tpu])
    """

    _KIND = "RayCluster"

    def __init__(
        self,
        name: str,
        *,
        workers: Iterable[WorkerGroup] = (),
        head: Head | None = None,
        namespace: str | None = None,
        ray_version: str | None = None,
        image: str | None = None,
        auth: Literal["token", "auto"] | None = "auto",
        autoscaling: bool | None = None,
        service_account: str | None = None,
        labels: Mapping[str, str] | None = None,
        scheduler: Scheduler | None = None,
        **unknown: object,
    ) -> None:
        changes = {key: value for key, value in locals().items() if key in _KEYWORDS}
        refuse_unknown(type(self), unknown, _KEYWORDS)
        if isinstance(name, Mapping):
            raise InvalidSpec("ClusterSpec takes a name. For a dict, call its from_manifest().")
        if scheduler is None:
            del changes["scheduler"]  # `labels` may name one
        if ray_version is None:
            own_image = head.image if image is None and isinstance(head, Head) else image
            ray_version = images.image_ray_version(str(own_image)) or images.kernel_ray_version()
        version = changes["ray_version"] = images.clean_version(ray_version)
        if image is None:
            changes["image"] = images.default_image(version)
        if isinstance(auth, str) and auth == "auto":
            changes["auth"] = None if images.is_before(version, FIRST_WITH_TOKEN) else "token"
        base = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {}, "spec": {}}
        vars(self)["_manifest"] = self._view(base).replace(**changes)._manifest

    def to_python(self) -> str:
        """Code that defines `spec`, equal to this one on any kernel."""
        from kuberay_nb._spec.python_source import to_python

        return to_python(self)

    @property
    def head(self) -> Head:
        """The head, with what it took from the cluster."""
        return Head._view(
            dig(self._manifest, *cluster.HEAD, default={}), Inherited.of(self._manifest)
        )

    @property
    def workers(self) -> tuple[WorkerGroup, ...]:
        """The worker groups, with what they took from the cluster."""
        groups, inherited = dig(self._manifest, *_WORKERS), Inherited.of(self._manifest)
        return (
            tuple(WorkerGroup._view(g, inherited) for g in groups)
            if isinstance(groups, list)
            else ()
        )

    @property
    def ray_version(self) -> str | None:
        """The version of Ray that the manifest declares."""
        return dig_text(self._manifest, "spec", "rayVersion")

    @property
    def image(self) -> str | None:
        """The head's image, which new groups take."""
        return self.head.image

    @property
    def service_account(self) -> str | None:
        """The head's service account, which new groups take."""
        return self.head.service_account

    @property
    def auth(self) -> Literal["token"] | None:
        """`"token"` if Ray asks its callers for one."""
        return cluster.read_auth(self._manifest)

    @property
    def autoscaling(self) -> bool:
        """Whether Ray's autoscaler owns the groups' replica counts."""
        return dig(self._manifest, *replicas.AUTOSCALING) is True

    def group(self, name: str) -> WorkerGroup:
        """The worker group of this name."""
        return self.workers[self._position(arguments.text(name, "A group's name"))]

    def replace(self, **changes: Any) -> ClusterSpec:
        """A copy with these keywords changed, and only what follows from them.

        Example:
            spec.replace(name="bigger", head=kn.Head(cpu=8, memory="32Gi"))
        """
        refuse_unknown(type(self), changes, _KEYWORDS)
        spec = self._with_manifest(self.to_manifest())
        cluster.write_metadata(spec._manifest, changes)
        inherited = cluster.write_inherited(spec._manifest, changes)
        spec._write_groups(changes, inherited)
        spec._write_autoscaler(changes, self)
        if spec._spill_layout() != self._spill_layout():
            groups = [group._manifest for group in spec.workers]
            write_claim_settings(spec.head._manifest, groups, spec.ray_version)
        spec._refuse_new_problems(self)
        return spec

    def replace_group(self, group: str, /, **changes: Any) -> ClusterSpec:
        """A copy with one worker group, or `"head"`, changed as by its own `replace`.

        Example:
            spec.replace_group("tpu", replicas=2, spot=True)
        """
        workers = list(self.workers)
        group = arguments.text(group, "A group's name")
        if group in ("head", HEAD_GROUP) and group not in [worker.name for worker in workers]:
            return self.replace(head=self.head.replace(**changes))
        position = self._position(group)
        workers[position] = workers[position].replace(**changes)
        return self.replace(workers=workers)

    def __repr__(self) -> str:
        shown = ("namespace", "ray_version", "image", "autoscaling", "service_account", "scheduler")
        lines = [repr(self.name)]
        lines += [f"{keyword}={value!r}" for keyword in shown if (value := getattr(self, keyword))]
        workers = "".join(f"\n        {group!r}," for group in self.workers)
        lines += [f"auth={self.auth!r}", f"head={self.head!r}"]
        lines += [f"workers=[{workers}\n    ]"] if workers else []
        return "ClusterSpec(\n" + "".join(f"    {line},\n" for line in lines) + ")"

    def _position(self, name: str) -> int:
        names = [group.name for group in self.workers]
        if name not in names:
            hint = arguments.suggestion(name, names) if names else "Add one with replace(workers=)."
            raise InvalidSpec(f"{self.name} has no worker group {name!r}. {hint}")
        return names.index(name)

    def _write_groups(self, changes: Mapping[str, Any], inherited: Inherited) -> None:
        head, workers = changes.get("head", self.head), changes.get("workers", self.workers)
        head = Head() if head is None else head
        if not isinstance(head, Head):
            raise InvalidSpec(f"head must be a Head(...), not {type(head).__name__}.")
        workers = list(workers) if isinstance(workers, Iterable) else [None]
        if not all(isinstance(group, WorkerGroup) for group in workers):
            raise InvalidSpec("workers must be a list of groups, such as [WorkerGroup('cpu')].")
        groups = [_adopt(group, inherited) for group in workers]
        if (adopted := _adopt(head, inherited)) != self.head._manifest:
            put(self._manifest, cluster.HEAD, adopted)
        if groups != [group._manifest for group in self.workers]:
            put(self._manifest, _WORKERS, groups or None)

    def _write_autoscaler(self, changes: Mapping[str, Any], old: ClusterSpec) -> None:
        manifest, field = self._manifest, replicas.AUTOSCALING
        is_chosen, has_range = changes.get("autoscaling") is not None, self._has_range()
        if is_chosen:
            put(manifest, field, arguments.flag(changes["autoscaling"], "autoscaling"))
        elif "autoscaling" in changes:
            put(manifest, field, has_range or None)
        elif has_range and not old._has_range() and dig(manifest, *field) is None:
            put(manifest, field, True)
        replicas.follow_timeouts(manifest, old._manifest, has_range=has_range, is_chosen=is_chosen)
        autoscaler.write_env(manifest, old._manifest, is_auth_chosen="auth" in changes)

    def _has_range(self) -> bool:
        return any(group.min_replicas < group.max_replicas for group in self.workers)

    def _spill_layout(self) -> object:
        """The settings for spilling to a claim, if there are any, and all that they depend on."""
        groups = (self.head, *self.workers)
        settings = [claim_settings(group._manifest) for group in groups]
        if not any(settings):
            return None
        return self.ray_version, settings, [group.spill for group in groups]

    def _problems(self) -> list[str]:
        problems = [
            f"{count} worker groups are named {name!r}. Give each its own name."
            for name, count in Counter(group.name for group in self.workers).items()
            if count > 1
        ]
        longest = cluster.longest_name(is_multi_host=True)
        if len(self.name) > longest and any(g.hosts > 1 for g in self.workers):
            problems.append(
                f"The name {self.name!r} has {len(self.name)} characters. With a multi-host slice "
                f"use at most {longest}, or its hosts cannot find each other."
            )
        if self.auth == "token" and images.is_before(self.ray_version, FIRST_WITH_TOKEN):
            problems.append(
                f"Ray {self.ray_version} has no token auth. Use Ray 2.52 or later, or do without "
                "token auth. In Python, that is spec.replace(auth=None)."
            )
        problems += replicas.timeout_problems(self._manifest)
        if self.autoscaling and images.is_before(
            self.ray_version, autoscaler.FIRST_TO_COUNT_SLICES
        ):
            problems += [
                f"The autoscaler of Ray {self.ray_version} takes each host for a slice, so it "
                f"would give group {group.name!r} too many. Use Ray 2.51 or later, or give the "
                "group fixed replicas and no idle_timeout."
                for group in self.workers
                if group.hosts > 1 and group.min_replicas < group.max_replicas
            ]
        return problems


def _adopt(group: GroupSpec, inherited: Inherited) -> Tree:
    manifest = group.to_manifest()
    inherit(manifest, group._inherited, inherited)
    return manifest
