"""Whether a design will be admitted and scheduled, found out before anything is created."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from kuberay_nb._actions import launch
from kuberay_nb._actions.check import Findings, check, known_codes, require_spec
from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import Conflict, Error, Forbidden, InvalidSpec, NotFound, Unreachable
from kuberay_nb._doctor import preflight_rules
from kuberay_nb._doctor.admission import (
    Dependency,
    Right,
    dependencies,
    first_pod,
    keys_needed,
    rights_needed,
)
from kuberay_nb._doctor.diagnose import check_preflight, merge_findings
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.forecast import Forecast, Verdict, forecast
from kuberay_nb._doctor.kueue.pod_sets import with_topology
from kuberay_nb._doctor.placement.nearest import Alternative, nearest
from kuberay_nb._doctor.placement.place import Admit, Placement, at_worst, place, without_own_pods
from kuberay_nb._doctor.preflight_context import DryRun, PreflightContext, PreflightInputs
from kuberay_nb._doctor.resource import Resource, own_claims
from kuberay_nb._hardware import registry
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import storage_classes
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.errors import server_message
from kuberay_nb._monitor.queues import FLAVORS, read_queues
from kuberay_nb._profiles.inventory import Inventory, as_inventory
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._views.frames import placement_frame
from kuberay_nb._views.preflight import FIT_CODES, FIT_WORDS, preflight_html, verdict

if TYPE_CHECKING:
    import pandas as pd

Answer = TypeVar("Answer")

_AT_ONCE = 16
_CLAIM = "PersistentVolumeClaim"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_AS_TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}

# A missing claim is not among them: its Pods start as soon as someone creates it.
_STORAGE_RULES = (
    preflight_rules.storage_class_missing,
    preflight_rules.disk_not_attachable,
    preflight_rules.claim_not_shareable,
)

_NEED_A_CLUSTER = ("admission", "quotas", "rights", "storage")


class Preflight:
    """What `preflight` found. It describes the cluster at that moment, and reserves nothing."""

    def __init__(
        self, spec: Spec, inputs: PreflightInputs, capacity: Capacity, ignore: set[str]
    ) -> None:
        resource = _as_launched(spec, inputs)
        self._forecast, placement = _queue_and_place(resource, inputs, capacity, inputs.pod_of)
        self._name, self._capacity, self._placement = resource.name.text, capacity, placement
        self._spec, self._admit = spec, inputs.admission_like(resource)
        self._is_running = inputs.is_running
        self._alternative = (
            _nearest(spec, inputs, capacity, self._admit) if placement.unplaced else None
        )
        design = check(spec, ignore=ignore)
        context = PreflightContext(
            resource,
            inputs,
            placement,
            may_grow=bool(capacity.autoscaler),
            nearest=self._alternative.changes if self._alternative else (),
            design_errors=[finding for finding in design if finding.severity == "error"],
            broken_plugins=registry.broken(),
            forecast=self._forecast,
        )
        self._findings = merge_findings(design, check_preflight(context, ignore=ignore), context)

    @property
    def findings(self) -> Findings:
        """Errors first. The note `not-checked` lists what could not be seen."""
        return Findings(self._findings)

    @property
    def ok(self) -> bool:
        """Whether no finding is an error. It vouches for nothing that `not-checked` lists."""
        return all(finding.severity != "error" for finding in self._findings)

    @property
    def fits(self) -> bool | None:
        """Whether the nodes have room for the starting replicas; None if that cannot be known."""
        return self._placement.fits

    @property
    def reason(self) -> str:
        """Why `fits` is what it is."""
        return self._placement.reason

    @property
    def admission(self) -> Verdict | None:
        """When Kueue would admit it: `now`, `later`, `never` or `unknown`. None if in no queue.

        The finding `kueue-admission` says why.
        """
        return self._forecast.verdict if self._forecast else None

    @property
    def placement(self) -> pd.DataFrame:
        """A row per group and node pool: whether the pool is a `candidate`, or the `reason` not.

        `room` is how many replicas it could take, and `pods` how many Pods one possible
        arrangement puts there.
        """
        return placement_frame(self._placement)

    @property
    def nearest(self) -> Spec | None:
        """Where today's nodes cannot hold the design, the nearest one that they can, if any."""
        return _with_cluster(self._spec, self._alternative.spec) if self._alternative else None

    def __repr__(self) -> str:
        changes = self._alternative.changes if self._alternative else ()
        return "\n".join(
            [
                f"Preflight of {self._name}: {verdict(self._findings).lower()}",
                f"{FIT_WORDS[self.fits]}. {self.reason}",
                *(["Nearest design that fits (.nearest):"] if changes else []),
                *(f"  {change}" for change in changes),
                *(str(finding) for finding in self._findings if finding.code not in FIT_CODES),
            ]
        )

    def _repr_html_(self) -> str:
        return preflight_html(self._name, self._findings, self._placement, self._alternative)


def preflight(
    spec: Spec, inventory: Inventory | str | os.PathLike[str], *, ignore: Iterable[str] = ()
) -> Preflight:
    """Check a design and place it on an inventory's nodes, with no cluster.

    `ignore` silences finding codes. With a cluster, use `Connection.preflight`.

    Example:
        inventory = kn.Inventory({"cpu": {"machine_type": "n2-standard-8"}})
        kn.preflight(spec, inventory).fits
    """
    require_spec(spec, "preflight")
    unseen = PreflightInputs(unread=dict.fromkeys(_NEED_A_CLUSTER, "no cluster"))
    capacity = Capacity(nodes=as_inventory(inventory)._nodes())
    return Preflight(spec, unseen, capacity, known_codes(ignore))


def preflight_on(
    client: Client,
    spec: Spec,
    read_capacity: Callable[[], Capacity],
    *,
    namespace: str,
    ignore: Iterable[str],
) -> Preflight:
    """Run a preflight against a live cluster, for `Connection.preflight`."""
    require_spec(spec, "preflight")
    silenced = known_codes(ignore)
    with ThreadPoolExecutor(1, "kuberay-nb preflight") as pool:
        reading = pool.submit(read_capacity)
        resource = Resource(spec.to_manifest())
        inputs = _read_inputs(client, resource, namespace=namespace, configmaps=spec._configmaps())
        capacity = reading.result()
    hidden = {"Nodes": capacity.unread_nodes, "Pods of other namespaces": capacity.unread_pods}
    unread = {**inputs.unread, **{what: "no right" for what, why in hidden.items() if why}}
    return Preflight(spec, replace(inputs, unread=unread), capacity, silenced)


def check_storage(client: Client, spec: Spec, *, namespace: str, verb: str = "launched") -> None:
    """Raise `InvalidSpec` if the spec's volumes cannot work in this cluster."""
    resource, reader = Resource(spec.to_manifest()), _InputReader(client, namespace)
    classes = reader.attempt("StorageClasses", lambda: storage_classes(client))
    for dependency in dependencies(resource):
        if dependency.kind == _CLAIM:
            reader.look_up(dependency)
    inputs = PreflightInputs(storage_classes=classes, claims=reader.claims)
    if findings := check_preflight(PreflightContext(resource, inputs), rules=_STORAGE_RULES):
        raise InvalidSpec(
            f"{spec.name} was not {verb}, as its volumes cannot work here.", findings=findings
        )


def check_slices(client: Client, spec: Spec, *, namespace: str) -> None:
    """Raise `InvalidSpec` if Kueue would mix the hosts of a group's slices."""
    manifest = spec.to_manifest()
    may_mix = any(g.is_multi_host_slice and g.replicas > 1 for g in Resource(manifest).workers)
    if queues := read_queues(client, namespace, FLAVORS) if may_mix else None:
        resource = Resource(with_topology(manifest, queues))
        context = PreflightContext(resource, PreflightInputs(queues=queues))
        findings = check_preflight(context, rules=[preflight_rules.kueue_splits_slice])
        if errors := [finding for finding in findings if finding.severity == "error"]:
            raise InvalidSpec(f"{spec.name} was not launched.", findings=errors)


def _read_inputs(
    client: Client, resource: Resource, *, namespace: str, configmaps: Sequence[Object] = ()
) -> PreflightInputs:
    """Ask the cluster all that the rules need. Raises only for an outage or a refused login."""
    reader = _InputReader(client, namespace)
    needed = rights_needed(resource, has_files=bool(configmaps))
    rights = {right for wanted in needed.values() for choice in wanted for right in choice}
    groups = resource.groups_with_pods
    tried = [*groups, *(submitter for submitter in resource.submitters if submitter.image.text)]
    brought = {Dependency("ConfigMap", name_of(configmap)): configmap for configmap in configmaps}
    has_disks = any(v["ephemeral"] for group in resource.groups for v in group.pod["volumes"].items)
    try:
        body = launch.prepare(dict(resource.top.root), namespace=namespace)
    except InvalidSpec:
        body = None
        reader.unread[f"a dry run of the {resource.kind}"] = "its metadata must be fixed first"
    with ThreadPoolExecutor(_AT_ONCE, "kuberay-nb preflight") as pool:
        ask = pool.submit
        namesake = ask(reader.namesake, body)
        own_run = ask(reader.dry_run, paths.ray(namespace, resource.plural), body) if body else None
        pods = paths.core(namespace, "pods")
        pod_runs = {g.spec.path: ask(reader.dry_run, pods, first_pod(g)) for g in tried}
        config_maps = paths.core(namespace, "configmaps")
        configmap_runs = {
            name: ask(reader.dry_run, config_maps, {**configmap, "metadata": {"name": name}})
            for (_, name), configmap in brought.items()
        }
        quotas, ranges = ask(reader.items, "ResourceQuota"), ask(reader.items, "LimitRange")
        read_classes = partial(storage_classes, client) if has_disks else lambda: None
        classes = ask(reader.attempt, "StorageClasses", read_classes)
        queues = ask(reader.attempt, "Kueue", lambda: read_queues(client, namespace))
        allowed = {right: ask(reader.may, right) for right in rights}
        keyed = {dependency for dependency, _ in keys_needed(resource)}
        looked_up = [
            ask(reader.look_up, dependency, with_keys=dependency in keyed)
            for dependency in dependencies(resource)
            if dependency not in brought
        ]
        running, clash = namesake.result()
        has_pods = running and groups and quotas.result()
        held = reader.held(_cluster_name(running)) if has_pods else ()
        for future in looked_up:
            future.result()
    return PreflightInputs(
        namespace=namespace,
        denied={right for right, answer in allowed.items() if answer.result() is False},
        name_clash=clash,
        is_running=bool(running),
        held=held,
        dry_run=own_run.result() if own_run else DryRun(),
        pod_dry_runs={path: run.result() for path, run in pod_runs.items()},
        configmap_dry_runs={name: run.result() for name, run in configmap_runs.items()},
        quotas=quotas.result(),
        limit_ranges=ranges.result() or (),
        storage_classes=classes.result(),
        claims=reader.claims,
        missing=reader.missing,
        keys=reader.keys,
        queues=queues.result(),
        unread=reader.unread,
    )


def _cluster_name(running: Object | None) -> str:
    status = Field.of(running or {})["status"]
    holders = (status, status["activeServiceStatus"], status["pendingServiceStatus"])
    names = (holder["rayClusterName"].text for holder in holders)
    return next(filter(None, names), name_of(running or {}))


class _Keys(msgspec.Struct, rename="camel"):
    data: dict[str, msgspec.Raw] = {}
    binary_data: dict[str, msgspec.Raw] = {}


class _InputReader:
    """Reads from one namespace, and notes what it could not read instead of raising."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self.claims: dict[str, Field] = {}
        self.missing: set[Dependency] = set()
        self.keys: dict[Dependency, set[str]] = {}
        self.unread: dict[str, str] = {}

    def attempt(self, what: str, read: Callable[[], Answer]) -> Answer | None:
        try:
            return read()
        except Error as error:
            self.unread[what] = "no right" if isinstance(error, Forbidden) else "no answer"
            return None

    def namesake(self, body: Object | None) -> tuple[Object | None, str | None]:
        """This design, if it runs already; or else what holds its name, if anything does."""
        if body is None:
            self._client.get(paths.RAY_API)
            return None, None
        try:
            return launch.find_same(self._client, body, namespace=self._namespace), None
        except Conflict as conflict:
            return None, str(conflict)
        except (Forbidden, InvalidSpec) as error:
            why = "no right" if isinstance(error, Forbidden) else "no valid name"
            self.unread["whether the name is free"] = why
            return None, None

    def may(self, right: Right) -> bool | None:
        resource, _, subresource = right.resource.partition("/")
        asked = {**right._asdict(), "resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": {**asked, "namespace": self._namespace}}}
        answer = self.attempt("your rights", lambda: self._client.create(_REVIEWS, review))
        return Field.of(answer)["status", "allowed"].is_true if answer else None

    def dry_run(self, path: str, body: Object) -> DryRun:
        what = (
            "dry runs of Pods" if path.endswith("/pods") else f"a dry run of the {body.get('kind')}"
        )
        try:
            return DryRun(admitted=Field.of(self._client.create(path, body, dryRun="All")))
        except Conflict:
            return DryRun()  # only the store objects, so it has passed admission
        except Error as error:
            refusal = server_message(error)
            is_unanswered = isinstance(error, Unreachable) and "webhook" not in refusal
            if " cannot create resource " in refusal:
                self.unread[what] = "no right"
            elif is_unanswered or "status unknown for quota" in refusal:
                self.unread[what] = "no answer"
            else:
                return DryRun(refusal=refusal)
        return DryRun()

    def items(self, kind: str, *, selector: str = "") -> list[Field] | None:
        read = partial(self._client.get, self._path(kind), labelSelector=selector)
        listing = self.attempt(f"{kind}s", read)
        if listing is None:
            return None
        return [Field.of({"kind": kind, **item}) for item in listing.get("items") or ()]

    def look_up(self, reference: Dependency, *, with_keys: bool = False) -> None:
        def read() -> None:
            path = self._path(*reference)
            try:
                if reference.kind == _CLAIM:
                    self.claims[reference.name] = Field.of(self._client.get(path))
                elif with_keys:
                    # Kubernetes cannot list keys alone. The values are not decoded, or kept.
                    held = msgspec.json.decode(self._client.read(path, {}), type=_Keys)
                    self.keys[reference] = {*held.data, *held.binary_data}
                else:
                    # A bare table row: even metadata can hold values, in kubectl's annotation.
                    row = {"includeObject": "None"}
                    self._client.request("GET", path, params=row, headers=_AS_TABLE)
            except NotFound:
                self.missing.add(reference)

        self.attempt(f"{reference.kind} {reference.name!r}", read)

    def held(self, cluster: str) -> list[Field] | None:
        """The Pods of a running cluster that count against quota, and their own claims."""
        pods = self.items("Pod", selector=f"{labels.RAY_CLUSTER}={cluster}")
        if pods is None:
            self.unread["what the running cluster leaves of the quota"] = self.unread.pop("Pods")
            return None
        own = {name for pod in pods for name in own_claims(pod)}
        if (claims := self.items(_CLAIM) if own else []) is None:
            return None
        live = [pod for pod in pods if pod["status", "phase"].text not in ("Succeeded", "Failed")]
        return [*live, *(claim for claim in claims if claim["metadata", "name"].text in own)]

    def _path(self, kind: str, *name: str) -> str:
        if kind == "RayCluster":
            return paths.ray(self._namespace, "rayclusters", *name)
        return paths.core(self._namespace, f"{kind.lower()}s", *name)


def _as_launched(spec: Spec, inputs: PreflightInputs) -> Resource:
    manifest = spec.to_manifest()
    return Resource(with_topology(manifest, inputs.queues) if inputs.queues else manifest)


def _queue_and_place(
    resource: Resource, inputs: PreflightInputs, capacity: Capacity, admit: Admit
) -> tuple[Forecast | None, Placement]:
    """Each depends on the other: a flavor narrows the nodes, and may wait for room on them."""
    queues = None if inputs.escapes_kueue else inputs.queues
    queued = forecast(resource, queues, inputs.limit_ranges) if queues else None
    manifest = (queued and queued.admitted) or resource.top.root
    placement = place(manifest, capacity, namespace=inputs.namespace, admit=admit)
    if queued and queued.verdict == "never":
        reason = "Its queue would never admit it, so no Pod would start."
        placement = replace(placement, fits=False, reason=reason, unplaced={}, layout={})
    elif queued and queued.verdict == "later" and not placement.unplaced:
        reason = "It would wait in its queue first, and the nodes may change meanwhile."
        placement = replace(placement, fits=None, reason=reason)
    return queued and queued.on_nodes(placement.fits, placement.reason), placement


def _nearest(
    spec: Spec, inputs: PreflightInputs, capacity: Capacity, admit: Admit
) -> Alternative | None:
    if (cluster := spec if isinstance(spec, ClusterSpec) else spec.cluster) is None:
        return None
    capacity = without_own_pods(capacity, Resource(spec.to_manifest()), inputs.namespace)
    found = nearest(cluster, at_worst(capacity), namespace=inputs.namespace, admit=admit)
    if found is None:
        return None
    # The search knows nothing of a queue, or of a job's submitter.
    other = _as_launched(_with_cluster(spec, found.spec), inputs)
    _, placement = _queue_and_place(other, inputs, capacity, admit)
    if placement.unplaced or placement.fits is False:
        return None
    return found if placement.fits else replace(found, changes=(*found.changes, placement.reason))


def _with_cluster(spec: Spec, cluster: ClusterSpec) -> Spec:
    return cluster if isinstance(spec, ClusterSpec) else spec.replace(cluster=cluster)
