"""The head and the worker groups of a cluster.

A constructor applies its keywords as edits to a small base manifest, and `replace` applies them to
the present one, so both share one reader and one writer for each keyword.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.labels import ARCH, HEAD_GROUP
from kuberay_nb._core.manifest import (
    Tree,
    dig_text,
    dig_texts,
    hosts_per_replica,
    put,
    wanted_replicas,
)
from kuberay_nb._core.pod_template import merge_pod_template, read_pod_template
from kuberay_nb._core.quantities import Size
from kuberay_nb._hardware.landing import selected
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.base import GroupOption, ManifestView, refuse_unknown
from kuberay_nb._spec.options import container, placement
from kuberay_nb._spec.options.accelerator import (
    default_size,
    plugin_part,
    read_accelerator,
    read_multislice,
    write_accelerator,
    write_multislice,
)
from kuberay_nb._spec.options.cluster import Inherited, take_image
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim, read_mounts, write_mounts
from kuberay_nb._spec.options.replicas import (
    FIELDS,
    move_minimum,
    read_counts,
    read_idle_timeout,
    write_counts,
    write_idle_timeout,
)
from kuberay_nb._spec.options.spill import (
    default_storage_class,
    follow_machine,
    read_spill,
    write_spill,
)
from kuberay_nb._spec.spill_volume import SpillVolume

G = TypeVar("G", bound="GroupSpec")
T = TypeVar("T")

# A multi-host Pod's hostname is "<group>-<replica>-<host>", within 63 characters.
LONGEST_GROUP_NAME = 53
_COMMON = (
    *("cpu", "memory", "object_store", "image", "spill", "mounts", "env", "service_account"),
    *("spot", "reservation", "node_selector", "tolerations", "labels", "annotations"),
    *("ray_start_params", "pod_template"),
)
_CHOOSE_MACHINE = ("accelerator", "node_selector", "pod_template")


def _plugin_aware(
    read: Callable[[Tree], T], write: Callable[[Tree, Any], None], doc: str
) -> GroupOption[T]:
    """An option that neither shows nor drops the entries that a plugin's device put there."""

    def read_own(group: Tree) -> Any:
        entries: Any = read(group)
        added: Any = read(plugin_part(group))
        if isinstance(entries, dict):
            return {key: value for key, value in entries.items() if added.get(key) != value}
        return tuple(item for item in entries if item not in added)

    def write_own(group: Tree, value: Any) -> None:
        added: Any = read(plugin_part(group))
        if added and isinstance(added, dict) and isinstance(value, Mapping | None):
            value = {**added, **(value or {})}
        elif added and isinstance(added, tuple) and isinstance(value, list | tuple | None):
            value = [*added, *(value or ())]
        write(group, value)

    return GroupOption(read_own, write_own, doc)


def _selects_arm(group: Tree) -> bool:
    """Whether it names an Arm machine. GKE tolerates their taint only for a Pod that says arm64."""
    return any(machine.is_arm for machine in selected(dig_texts(group, *placement.SELECTOR)))


class GroupSpec(ManifestView):
    """What the head and worker groups share. A wrong value in a manifest reads as absent."""

    _KEYWORDS: ClassVar[tuple[str, ...]]
    """In the order in which they are written."""
    _inherited: Inherited
    """The settings of the cluster that this group was read from."""

    cpu = GroupOption(container.read_cpu, container.write_cpu, "CPUs for each Pod.")
    memory = GroupOption(container.read_memory, container.write_memory, "Memory for each Pod.")
    object_store = GroupOption(
        container.read_object_store,
        container.write_object_store,
        "The object store's part of the memory. None leaves it to Ray: 30%, up to 200 GB.",
    )
    image = GroupOption(container.read_image, container.write_image, "None takes the cluster's.")
    spill = GroupOption(read_spill, write_spill, "Each Pod's volume for spilled objects.")
    mounts = _plugin_aware(read_mounts, write_mounts, "Buckets and claims, by path.")
    env = _plugin_aware(container.read_env, container.write_env, "Text and secrets, by variable.")
    service_account = GroupOption(
        placement.read_service_account, placement.write_service_account, "The Pods' account."
    )
    spot = GroupOption(placement.read_spot, placement.write_spot, "Whether it runs on Spot VMs.")
    reservation = GroupOption(
        placement.read_reservation,
        placement.write_reservation,
        "A reservation's name, or `projects/PROJECT/reservations/NAME` for a shared one.",
    )
    node_selector = _plugin_aware(
        placement.read_node_selector,
        placement.write_node_selector,
        "Node labels to require, beyond those of the accelerator, Spot and the reservation.",
    )
    tolerations = _plugin_aware(
        placement.read_tolerations,
        placement.write_tolerations,
        "Taints to tolerate, beyond those of the accelerator and Spot.",
    )
    labels = _plugin_aware(placement.read_labels, placement.write_labels, "The Pods' labels.")
    annotations = _plugin_aware(
        placement.read_annotations, placement.write_annotations, "The Pods' annotations."
    )
    ray_start_params = GroupOption(
        container.read_start_params,
        container.write_start_params,
        "Flags for `ray start`, beyond those that other options set.",
    )
    pod_template = GroupOption(
        read_pod_template, merge_pod_template, "The whole Pod template. One given is merged last."
    )

    def replace(self: G, **changes: Any) -> G:
        """A copy with these keywords changed, and only what follows from them."""
        refuse_unknown(type(self), changes, self._KEYWORDS)
        group = self._view(self.to_manifest(), self._inherited)
        group._apply(changes)
        if "image" in changes and group.image is None:
            take_image(group._manifest, self._inherited)
        return group

    @classmethod
    def _view(cls: type[G], manifest: Tree, inherited: Inherited) -> G:
        group = cls.__new__(cls)
        vars(group).update(_manifest=manifest, _inherited=inherited)
        return group

    def _build(self, base: Tree, container_name: str, keywords: Mapping[str, Any]) -> None:
        refuse_unknown(type(self), keywords["unknown"], self._KEYWORDS)
        template = {"spec": {"containers": [{"name": container_name}]}}
        manifest = {**base, "rayStartParams": {}, "template": template}
        vars(self).update(_manifest=manifest, _inherited=Inherited())
        cpu, memory = default_size(None)
        self._apply({"cpu": cpu, "memory": memory})
        self._apply({name: keywords[name] for name in self._KEYWORDS if keywords[name] is not None})

    def _apply(self, changes: Mapping[str, Any]) -> None:
        was_arm = _selects_arm(self._manifest)
        names_class = getattr(changes.get("spill"), "storage_class", None) is not None
        for keyword in self._KEYWORDS:
            option = getattr(type(self), keyword)
            if keyword in changes and isinstance(option, GroupOption):
                follows = keyword in _CHOOSE_MACHINE and not names_class
                old_default = default_storage_class(self._manifest) if follows else None
                option.write(self._manifest, changes[keyword])
                if follows:
                    follow_machine(self._manifest, old_default)
        if _selects_arm(self._manifest) != was_arm:
            placement.tolerate(self._manifest, ARCH, not was_arm)
        if changes.keys() & {"spot", "reservation"} and self.spot and self.reservation:
            raise InvalidSpec("Spot VMs cannot use a reservation. Choose spot or reservation.")

    def _describe(self, *keywords: str) -> str:
        """The keywords for a repr. Env shows only its names, since values may be credentials."""
        shown = (*keywords, "cpu", "memory", "object_store", "spill", "spot", "reservation")
        values = {keyword: getattr(self, keyword) for keyword in shown}
        values.update(mounts=list(self.mounts) or None, env=list(self.env) or None)
        return ", ".join(
            f"{keyword}={value!r}"
            for keyword, value in values.items()
            if value is not None and value is not False
        )


class Head(GroupSpec):
    """The head Pod. It has 2 CPUs and 8Gi by default, and runs no tasks unless `run_tasks`.

    Example:
        kn.ClusterSpec("demo", head=kn.Head(cpu=4, memory="16Gi"))
    """

    _KEYWORDS = ("run_tasks", *_COMMON)

    run_tasks = GroupOption(
        container.read_run_tasks, container.write_run_tasks, "Whether Ray may use the head's CPUs."
    )

    def __init__(
        self,
        *,
        cpu: float | str | None = None,
        memory: Size | None = None,
        object_store: Size | None = None,
        run_tasks: bool = False,
        image: str | None = None,
        spill: SpillVolume | None = None,
        mounts: Mapping[str, Bucket | Claim] | None = None,
        env: Mapping[str, str | float | Secret] | None = None,
        service_account: str | None = None,
        spot: bool = False,
        reservation: str | None = None,
        node_selector: Mapping[str, str] | None = None,
        tolerations: Sequence[Mapping[str, Any]] | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        ray_start_params: Mapping[str, Any] | None = None,
        pod_template: Mapping[str, Any] | None = None,
        **unknown: object,
    ) -> None:
        self._build({}, "ray-head", locals())

    def __repr__(self) -> str:
        return f"Head({self._describe('run_tasks')})"


def _write_name(group: Tree, value: object) -> None:
    name = arguments.object_name(value, "group name", longest=LONGEST_GROUP_NAME, dots=False)
    if name == HEAD_GROUP:
        raise InvalidSpec(f"KubeRay labels the head {name!r}. Give the worker group another name.")
    put(group, ("groupName",), name)


class WorkerGroup(GroupSpec):
    """Identical worker Pods. With a `Slice`, one replica is a whole slice: a Pod on each host.

    CPU and memory default to most of a TPU host, a share for each GPU, or else 2 CPUs and 8Gi.
    With `min_replicas` below `max_replicas`, the cluster gets Ray's autoscaler. `multislice` joins
    the group's slices into one JAX job. `idle_timeout`, in seconds or like `"10m"`, has the
    autoscaler remove idle replicas, down to zero unless `min_replicas` is given too.

    Example:
        kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e-16"), spill=kn.SpillVolume("200Gi"))
        kn.WorkerGroup("gpu", accelerator=kn.GPU("nvidia-l4", 2), min_replicas=0, max_replicas=4)
    """

    _KEYWORDS = ("name", "accelerator", *FIELDS, "idle_timeout", "multislice", *_COMMON)

    name = GroupOption(lambda group: dig_text(group, "groupName") or "", _write_name, "Its name.")
    accelerator = GroupOption(
        read_accelerator, write_accelerator, "A `Slice`, a `GPU`, a plugin's `Device`, or None."
    )
    idle_timeout = GroupOption(
        read_idle_timeout, write_idle_timeout, "Seconds until an idle replica is removed."
    )
    multislice = GroupOption(
        read_multislice, write_multislice, "Whether its slices are joined into one job."
    )

    def __init__(
        self,
        name: str,
        *,
        accelerator: Slice | GPU | Device | None = None,
        replicas: int | None = None,
        min_replicas: int | None = None,
        max_replicas: int | None = None,
        idle_timeout: int | str | timedelta | None = None,
        multislice: bool = False,
        cpu: float | str | None = None,
        memory: Size | None = None,
        object_store: Size | None = None,
        image: str | None = None,
        spill: SpillVolume | None = None,
        mounts: Mapping[str, Bucket | Claim] | None = None,
        env: Mapping[str, str | float | Secret] | None = None,
        service_account: str | None = None,
        spot: bool = False,
        reservation: str | None = None,
        node_selector: Mapping[str, str] | None = None,
        tolerations: Sequence[Mapping[str, Any]] | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        ray_start_params: Mapping[str, Any] | None = None,
        pod_template: Mapping[str, Any] | None = None,
        **unknown: object,
    ) -> None:
        base: Tree = {}
        _write_name(base, name)
        # Given a minimum and no count, it starts at the minimum.
        base.update(replicas=int(min_replicas is None), minReplicas=1, maxReplicas=1, numOfHosts=1)
        self._build(base, "ray-worker", locals())

    @property
    def replicas(self) -> int:
        """How many slices, or without a slice how many Pods."""
        return read_counts(self._manifest)[0]

    @property
    def min_replicas(self) -> int:
        """The fewest replicas that the autoscaler keeps."""
        return read_counts(self._manifest)[1]

    @property
    def max_replicas(self) -> int:
        """The most replicas that the autoscaler makes."""
        return read_counts(self._manifest)[2]

    @property
    def hosts(self) -> int:
        """Pods in each replica."""
        return hosts_per_replica(self._manifest)

    @property
    def pods(self) -> int:
        """Pods that the group starts with."""
        return wanted_replicas(self._manifest) * self.hosts

    def _apply(self, changes: Mapping[str, Any]) -> None:
        write_counts(self._manifest, changes)
        had_timeout = self.idle_timeout is not None
        super()._apply(changes)
        move_minimum(self._manifest, changes, had_timeout=had_timeout)
        is_newly_idle = self.idle_timeout is not None and not had_timeout
        if is_newly_idle and self.max_replicas == 0 and "max_replicas" not in changes:
            raise InvalidSpec(
                "With 0 replicas this group could never grow. Give it a maximum too. In Python, "
                "that is max_replicas."
            )
        tpu = self.accelerator
        if changes.keys() & {"multislice", "accelerator"} and self.multislice and self.hosts == 1:
            raise InvalidSpec(
                "multislice needs slices of several hosts: only their Pods get the names by "
                "which slices find each other. Choose a larger slice, or turn multislice off."
            )
        if changes.get("multislice") and self.max_replicas < 2:
            raise InvalidSpec("multislice joins several slices. Set replicas to 2 or more.")
        is_v3 = isinstance(tpu, Slice) and tpu.generation == "v3"
        if changes.keys() & {"spot", "accelerator"} and is_v3 and self.spot:
            raise InvalidSpec(
                "GKE has no Spot VMs for v3. Turn spot off, or use a later generation."
            )

    def __repr__(self) -> str:
        bounds = ("min_replicas", "max_replicas") if self.min_replicas != self.max_replicas else ()
        described = self._describe("accelerator", "replicas", *bounds, "idle_timeout", "multislice")
        return f"WorkerGroup({self.name!r}, {described})"
