"""What preflight read from a cluster, and what its rules are given."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kuberay_nb._core.findings import FieldPath, Finding
from kuberay_nb._core.manifest import dig_items
from kuberay_nb._doctor import admission
from kuberay_nb._doctor.admission import Dependency, Right
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.forecast import Forecast
from kuberay_nb._doctor.kueue.queues import Queues
from kuberay_nb._doctor.placement.place import Admit, Placement
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._spec.scheduler import is_queued


@dataclass(frozen=True)
class DryRun:
    """A dry run's result: the object as the API server would store it, or why it refuses."""

    admitted: Field | None = None
    refusal: str = ""


@dataclass(frozen=True, kw_only=True)
class PreflightInputs:
    """What preflight read from the cluster. None or a missing key is unknown; `unread` says why."""

    namespace: str = ""
    denied: Collection[Right] = ()
    name_clash: str | None = None
    is_running: bool = False
    """Whether the same design runs already, so that launching it would only attach."""
    held: Sequence[Field] | None = ()
    """The Pods and claims that it has, if it runs."""
    dry_run: DryRun = DryRun()
    pod_dry_runs: Mapping[FieldPath, DryRun] = field(default_factory=dict)
    """By the path of each group, since two may share a name."""
    configmap_dry_runs: Mapping[str, DryRun] = field(default_factory=dict)
    """By the name of each ConfigMap that launching would create."""
    quotas: Sequence[Field] | None = None
    limit_ranges: Sequence[Field] = ()
    storage_classes: Sequence[StorageClass] | None = None
    claims: Mapping[str, Field] = field(default_factory=dict)
    missing: Collection[Dependency] = ()
    keys: Mapping[Dependency, Collection[str]] = field(default_factory=dict)
    """Those of each Secret or ConfigMap of which the design names one."""
    queues: Queues | None = None
    """None where Kueue is not installed, too."""
    unread: Mapping[str, str] = field(default_factory=dict)

    @property
    def escapes_kueue(self) -> bool:
        """Whether Kueue's webhook let the dry run through without suspending it."""
        return self.dry_run.admitted is not None and not is_queued(self.dry_run.admitted.value)

    def dry_run_of(self, group: RayGroup) -> DryRun:
        return self.pod_dry_runs.get(group.spec.path, DryRun())

    def pod_of(self, group: RayGroup) -> Field:
        """The spec of a group's Pod from its dry run, or else with the LimitRanges' defaults."""
        return (self.dry_run_of(group).admitted or self._with_defaults(group))["spec"]

    def admission_like(self, resource: Resource) -> Admit:
        """Predict the Pod spec of a changed group, from what admission added to the design's."""
        added = {}
        for group in (*resource.groups_with_pods, *resource.submitters):
            pod = self.pod_of(group)
            selector, own = pod["nodeSelector"].text_entries, group.pod["nodeSelector"].text_entries
            now, before = (dig_items(one.value, "tolerations") for one in (pod, group.pod))
            added[group.is_head, group.name] = {
                "nodeSelector": {key: selector[key] for key in selector.keys() - own.keys()},
                "tolerations": [each for each in now if each not in before],
                "affinity": (group.pod if group.is_multi_host_slice else pod)["affinity"].value,
                "overhead": pod["overhead"].value,
            }
        return lambda group: Field.of(
            self._with_defaults(group)["spec"].value | added.get((group.is_head, group.name), {})
        )

    def _with_defaults(self, group: RayGroup) -> Field:
        return Field.of(admission.with_defaults(admission.first_pod(group), self.limit_ranges))


@dataclass(frozen=True)
class PreflightContext:
    """What the preflight rules get: the design, what was read, and whether it fits."""

    resource: Resource
    inputs: PreflightInputs
    placement: Placement = field(default_factory=lambda: Placement(fits=True, reason=""))
    may_grow: bool = False
    """Whether an autoscaler may add nodes."""
    nearest: Sequence[str] = ()
    """The changes with which it would fit."""
    design_errors: Sequence[Finding] = ()
    """The errors in the design itself. What follows from them is not reported again."""
    broken_plugins: Sequence[str] = ()
    forecast: Forecast | None = None

    @cached_property
    def all_pods(self) -> Mapping[RayGroup, Field]:
        """The spec of a Pod of each group that may have any, and of a job's submitter."""
        groups = (*self.resource.groups_with_pods, *self.resource.submitters)
        return {group: self.inputs.pod_of(group) for group in groups}

    @property
    def pods(self) -> Mapping[RayGroup, Field]:
        """Those that run Ray."""
        return {group: self.all_pods[group] for group in self.resource.groups_with_pods}

    @property
    def default_class(self) -> str | None:
        classes = self.inputs.storage_classes or ()
        return next((sc.name for sc in classes if sc.is_default), None)

    def has_design_error(self, field: Field) -> bool:
        """Whether the design has an error at this field or inside it."""
        return any(error._path[: len(field.path)] == field.path for error in self.design_errors)
