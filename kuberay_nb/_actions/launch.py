"""Create a Ray resource and the ConfigMap of its files, once, however often the cell is run."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
import re
import time
from collections.abc import Sequence

from kuberay_nb._actions.submitter import with_submitter
from kuberay_nb._core import labels
from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, NotFound, Unreachable
from kuberay_nb._core.manifest import dig, dig_items, dig_text, put
from kuberay_nb._core.timing import Deadline
from kuberay_nb._doctor.kueue import pod_sets
from kuberay_nb._doctor.outdated import write_hashes
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.errors import confirmed
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.queues import FLAVORS, read_queues
from kuberay_nb._spec.derived import without_derived
from kuberay_nb._spec.job_status import ENDED, job_status

_API = "authentication.k8s.io/v1"

_SERVER_METADATA = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
)
_STALE_ANNOTATIONS = (
    labels.SPEC_HASH,
    labels.OWNER,
    labels.RESTARTED_HEAD,
    "kubectl.kubernetes.io/last-applied-configuration",
)

_COLLECTION_SECONDS = 30
_CONTENTS = ("data", "binaryData")


def prepare(manifest: Object, *, namespace: str) -> Object:
    """The manifest as it is sent: without what a server added, and with its hash."""
    body = copy.deepcopy({key: value for key, value in manifest.items() if key != "status"})
    if not isinstance(dig(body, "metadata", "name"), str):
        raise InvalidSpec(
            "The manifest has no metadata.name. Give one. In Python, that is "
            "spec.replace(name=...)."
        )
    if body.get("apiVersion") == "ray.io/v1alpha1":
        body["apiVersion"] = "ray.io/v1"  # which has all of its fields
    metadata = body["metadata"]
    named = metadata.pop("namespace", None)
    if named and named != namespace:
        raise InvalidSpec(
            f"The manifest names the namespace {named!r}, but this connection uses {namespace!r}. "
            f"Connect to the namespace {named!r}, or take the namespace out of the manifest."
        )
    for key in _SERVER_METADATA:
        metadata.pop(key, None)
    annotations = metadata.pop("annotations", None) or {}
    if not isinstance(annotations, dict):
        raise InvalidSpec("metadata.annotations must map names to text.")
    metadata["annotations"] = {k: v for k, v in annotations.items() if k not in _STALE_ANNOTATIONS}
    write_hashes(body, {})
    design = without_derived(json.loads(json.dumps(body, default=str)))
    canonical = json.dumps(design, sort_keys=True)
    metadata["annotations"][labels.SPEC_HASH] = hashlib.sha256(canonical.encode()).hexdigest()[:32]
    return body


def with_topology(client: Client, manifest: Object, *, namespace: str) -> Object:
    """The manifest, asking for a node pool to each slice where its queue's flavor needs that."""
    has_slices = any(group.is_multi_host_slice for group in Resource(manifest).workers)
    queues = read_queues(client, namespace, FLAVORS) if has_slices else None
    if queues and "no answer" in queues.unread.values():
        raise Unreachable("The API server did not list Kueue's flavors. Try again.")
    return pod_sets.with_topology(manifest, queues) if queues else manifest


def find_same(client: Client, body: Object, *, namespace: str) -> Object | None:
    """The running resource of this name if it has this design; None if the name is free."""
    name = body["metadata"]["name"]
    try:
        existing = client.get(f"{_collection(body, namespace)}/{name}")
    except NotFound:
        return None
    noun = _noun(body)
    where = f"A {noun} named {name!r} in namespace {namespace!r}"
    if dig(existing, "metadata", "deletionTimestamp"):
        raise Conflict(f"{where} is still being deleted. Launch again when it has gone.")
    # What kubectl prints of it has the server's defaults too, and so another hash than at launch.
    printed, read = existing, copy.deepcopy(existing)
    for group in Resource(read).workers:
        group.spec.value.pop("scaleStrategy", None)  # as a handle's `spec` has it
    hashes = (_hash(prepare(each, namespace=namespace)) for each in (printed, read))
    if _hash(body) not in (_hash(existing), *hashes):
        how = "with a different design" if _hash(existing) else "and was made by another tool"
        raise Conflict(
            f"{where} exists {how}. It was left as it is. Attach to it, delete it, or launch "
            f"under another name. In Python, use k8s.{noun}({name!r}), "
            f"k8s.{noun}({name!r}).delete() or spec.replace(name=...)."
        )
    # Attaching would pass the old result off as a new run's, and replacing it would lose its log.
    if noun == "job" and (state := job_status(existing).state) in ENDED:
        raise Conflict(
            f"{where} has already ended ({state}), so nothing was launched. Its log has its "
            "result. To run it again, launch under another name, or first delete it and its log. "
            f"In Python, use k8s.job({name!r}).logs(), spec.replace(name=...) or "
            f"k8s.job({name!r}).delete()."
        )
    return existing


def create(
    client: Client, body: Object, *, namespace: str, configmaps: Sequence[Object] = ()
) -> Object:
    """Create the resource, and then its ConfigMaps, which it owns from their first moment."""
    check_configmaps(client, configmaps, namespace=namespace)
    try:
        created = _create(client, with_submitter(client, body, namespace=namespace), namespace)
    except Conflict:
        # Another notebook got there first, perhaps with the same design.
        if existing := find_same(client, body, namespace=namespace):
            ensure_configmaps(client, existing, configmaps)
            return existing
        raise
    try:
        ensure_configmaps(client, created, configmaps)
    except Error as error:
        raise type(error)(f"{error} {_roll_back(ResourceRef(client, created))}") from None
    return created


def check_configmaps(client: Client, configmaps: Sequence[Object], *, namespace: str) -> None:
    """Try creating the ConfigMaps as a dry run, to raise before anything costs money."""
    for configmap in configmaps:
        with contextlib.suppress(Conflict):  # `ensure_configmaps` finds out whose it is
            client.create(
                paths.core(namespace, "configmaps"), _with_metadata(configmap), dryRun="All"
            )


def ensure_configmaps(client: Client, resource: Object, configmaps: Sequence[Object]) -> None:
    """Create the resource's missing ConfigMaps. None is ever overwritten."""
    for configmap in configmaps:
        deadline = Deadline(_COLLECTION_SECONDS)
        while not _ensure(client, resource, configmap):
            if deadline.passed:
                raise Conflict(
                    f"The ConfigMap {configmap['metadata']['name']!r} of an earlier launch is "
                    "still being deleted. Launch again when it has gone."
                )
            time.sleep(deadline.tick)


def user_name(client: Client) -> str | None:
    """Who the API server takes the user for, if it tells (from Kubernetes 1.28)."""
    try:
        question = {"apiVersion": _API, "kind": "SelfSubjectReview"}
        answer = client.create(f"/apis/{_API}/selfsubjectreviews", question)
    except Error:
        return None
    return dig_text(answer, "status", "userInfo", "username") or None


def _roll_back(ref: ResourceRef) -> str:
    """Delete a resource whose ConfigMap could not be created, so its Pods hold no nodes."""
    try:
        ref.delete()
    except Error:
        return f"{ref.name} may exist without its files, and bill: launch it again, or delete it."
    return f"{ref.name} was not launched."


def _create(client: Client, body: Object, namespace: str) -> Object:
    name, noun = body["metadata"]["name"], _noun(body)
    owned = copy.deepcopy(body)
    put(owned, ("metadata", "annotations", labels.OWNER), user_name(client))
    try:
        return confirmed(
            lambda: client.create(_collection(body, namespace), owned),
            lambda: find_same(client, body, namespace=namespace),
            doubt=(
                f"{name} may have been launched all the same, and would then bill. Launch it "
                f"again, which attaches to it. In Python, k8s.{noun}s() would list it."
            ),
        )
    except NotFound as error:
        raise NotFound(f"{error} Create that namespace, or connect with another.") from None
    except InvalidSpec as error:
        if not re.search(r'unknown field "spec(\.\w+)?\.authOptions"', str(error)):
            raise
        raise InvalidSpec(
            "This cluster's KubeRay is too old for token auth: its CRDs have no authOptions. "
            "Upgrade KubeRay and its CRDs to v1.5.1 or later, or run Ray with no token. In "
            "Python, that is spec.replace(auth=None)."
        ) from None


def _noun(body: Object) -> str:
    return {"RayJob": "job", "RayService": "service"}.get(body.get("kind", ""), "cluster")


def _collection(body: Object, namespace: str) -> str:
    return paths.ray(namespace, f"ray{_noun(body)}s")


def _hash(resource: Object) -> str | None:
    value: str | None = dig(resource, "metadata", "annotations", labels.SPEC_HASH)
    return value


def _with_metadata(configmap: Object, **metadata: object) -> Object:
    """The ConfigMap with this metadata, and without what a server added."""
    own = configmap["metadata"]
    kept = {key: own[key] for key in ("name", "labels", "annotations") if key in own}
    return {**configmap, "metadata": {**kept, **metadata}}


def _ensure(client: Client, resource: Object, configmap: Object) -> bool:
    """Create one ConfigMap. False while that of an earlier namesake is still being deleted."""
    metadata, name = resource["metadata"], configmap["metadata"]["name"]
    path = paths.core(metadata["namespace"], "configmaps")
    owner = {"apiVersion": "ray.io/v1", "kind": resource["kind"], "name": metadata["name"]}
    references = [{**owner, "uid": metadata["uid"]}]
    with contextlib.suppress(Conflict):
        made = confirmed(
            lambda: client.create(path, _with_metadata(configmap, ownerReferences=references)),
            lambda: client.get(f"{path}/{name}"),
            doubt=f"The ConfigMap {name!r} may not have been created.",
        )
        if dig(made, "metadata", "ownerReferences") == references:
            return True
    try:
        existing = client.get(f"{path}/{name}")
    except NotFound:
        return False
    owners = dig_items(existing, "metadata", "ownerReferences")
    namesakes = [reference["uid"] for reference in owners if owner.items() <= reference.items()]
    if namesakes and metadata["uid"] not in namesakes:
        return False
    if any((dig(existing, key) or {}) != (configmap.get(key) or {}) for key in _CONTENTS):
        raise Conflict(
            f"A ConfigMap named {name!r} exists with other files, and was left as it is. Delete "
            "it, or launch under another name. In Python, that is spec.replace(name=...)."
        )
    return True
