"""Tell which Pods an edit of their RayCluster has yet to reach.

Our own edits write a hash into the template, and KubeRay copies it to each Pod that it makes from
then on. That is certain, and `restart=True` goes by nothing else. Another tool's edit shows only in
a Pod that lacks what its template states. A webhook can cause that too, so it is merely shown.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import Tree, dig, dig_mapping, dig_text, plain_copy, put
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.redaction import PLAIN_MASK
from kuberay_nb._doctor.resource import RayGroup, Resource, container_named
from kuberay_nb._spec.layout import group_specs

Manifest = Mapping[str, Any]

SERVICE_FIELDS = {"serviceType", "headService", "enableIngress"}
# Fields of a group, and of the cluster, that no Pod is built from.
_NOT_IN_PODS = {
    *("replicas", "minReplicas", "maxReplicas", "scaleStrategy", "idleTimeoutSeconds"),
    *("priority", "suspend", "ingressOptions", *SERVICE_FIELDS),
}
_NOT_IN_ANY_POD = {
    *("headGroupSpec", "workerGroupSpecs", "headServiceAnnotations", "networkPolicy"),
    *("suspend", "upgradeStrategy"),
}
# The autoscaler reads these from the resource each round.
_READ_LIVE = {"idleTimeoutSeconds", "upscalingMode"}

# In a group: "FIRST-NOW", the hashes of what its Pods are built from. A Pod with none is of FIRST.
_HASH = ("template", "metadata", "annotations", labels.TEMPLATE_HASH)
_HASH_LENGTH = 12

# Compared with the Pod's. KubeRay or common webhooks overwrite the others, such as probes.
_OF_A_POD = (
    *("nodeSelector", "tolerations", "volumes", "serviceAccountName", "imagePullSecrets"),
    *("securityContext", "priorityClassName"),
)
_OF_A_CONTAINER = ("envFrom", "volumeMounts", "ports", "securityContext", "workingDir")
_REGISTRY = re.compile(r"^(localhost|[^/]*[.:][^/]*)/")
_RESIZED_BY = ("autopilot.gke.io/resource-adjustment", "vpaUpdates")
_PLACEHOLDERS = ("gke-gcsfuse-sidecar", "istio-proxy")  # which a webhook replaces
_PARAMS_OF_KUBERAY = {"block", "no-monitor", "resources", "labels"}
_PARAMS_OF_RESOURCES = {"num-cpus", "num-gpus", "memory"}


def outdated_pods(cluster: Manifest, pods: Iterable[Manifest]) -> dict[str, FieldPath]:
    """By uid, the Pods that seem to have missed an edit, each with the path of such a field."""
    groups, hashes = {group.name: group for group in Resource(cluster).groups}, _hashes(cluster)
    return {
        pod["metadata"]["uid"]: missed.path
        for pod in pods
        if (group := groups.get(name := dig(pod, "metadata", "labels", labels.RAY_GROUP)))
        and (missed := missed_edit(group, Field.of(pod), hashes.get(name, "")))
    }


def missed_edit(group: RayGroup, pod: Field, actual: str = "") -> Field | None:
    """A field of the group that the Pod does not match, or the template if only its hash says."""
    if group.resource.top["metadata", "generation"].integer != 1:
        for missed in _differences(group, pod):
            return missed
    return group.template if _has_old_hash(group.spec.value, pod.value, actual) else None


def surely_outdated(before: Manifest, after: Manifest, pods: Iterable[Manifest]) -> set[str]:
    """The uids of the Pods that miss our edit from `before` to `after`, or an earlier one."""
    was, groups = group_specs(before), group_specs(after)
    old, new = _hashes(before), _hashes(after)
    # Hashes cannot tell which of these Pods have the new template, so the edit counts for all.
    untold = {
        name
        for name in edited_groups(before, after)
        if restarts_by_itself(after) or hash_of(was[name]).partition("-")[2] not in ("", old[name])
    }
    return {
        pod["metadata"]["uid"]
        for pod in pods
        if (name := dig(pod, "metadata", "labels", labels.RAY_GROUP)) in groups
        and (name in untold or _has_old_hash(groups[name], pod, new[name]))
    }


def hash_of(group: object) -> str:
    """What our edits left in a group's template; empty if none changed its Pods."""
    return dig_text(group, *_HASH) or ""


def _has_old_hash(group: object, pod: object, actual: str) -> bool:
    """Whether the Pod predates an edit of ours. `actual` differs after one by another tool."""
    first, _, now = hash_of(group).partition("-")
    own = dig_text(pod, *_HASH[1:]) or first
    return bool(now) and own.rpartition("-")[2] not in (now, actual)


def edited_groups(before: Manifest, after: Manifest) -> list[str]:
    """The groups whose Pods an edit of a RayCluster changes."""
    old, new = _hashes(before), _hashes(after)
    return [name for name in new if name in old and old[name] != new[name]]


def template_hashes(before: Manifest, after: Manifest) -> dict[str, str]:
    """By group, what to pass to `write_hashes` for an edit that leads to `after`."""
    hashes = {name: hash_of(group) for name, group in group_specs(before).items()}
    if not restarts_by_itself(after):  # where a new hash alone would restart every Pod
        old, new = _hashes(before), _hashes(after)
        for name in edited_groups(before, after):
            hashes[name] = f"{hashes[name].partition('-')[0] or old[name]}-{new[name]}"
    return hashes


def write_hashes(cluster: Tree, hashes: Mapping[str, str]) -> None:
    """Put these in a RayCluster's templates, and take those of its other groups out."""
    for name, group in group_specs(cluster).items():
        put(group, _HASH, hashes.get(name) or None)  # type: ignore[arg-type]


def restarts_by_itself(cluster: Manifest) -> bool:
    """Whether KubeRay restarts every Pod after an edit of a template."""
    return bool(dig(cluster, "spec", "upgradeStrategy", "type") == "Recreate")


def _hashes(cluster: Manifest) -> dict[str, str]:
    """By group, a hash of all that its Pods are built from."""
    bare = {"spec": plain_copy(dig_mapping(cluster, "spec"))}
    write_hashes(bare, {})
    options = _without(dig_mapping(bare, "spec", "autoscalerOptions"), _READ_LIVE)
    shared = _without({**bare["spec"], "autoscalerOptions": options}, _NOT_IN_ANY_POD)
    hashes = {}
    for name, group in group_specs(bare).items():
        own = {**group, "template": _without(dig_mapping(group, "template"), ())}
        text = json.dumps([shared, _without(own, _NOT_IN_PODS)], sort_keys=True)
        hashes[name] = hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]
    return hashes


def _without(mapping: Manifest, keys: Collection[str]) -> Tree:
    return {key: value for key, value in mapping.items() if key not in keys and value}


def _differences(group: RayGroup, pod: Field) -> Iterator[Field]:
    """What the group states and the Pod lacks. What can keep a Pod from running comes first."""
    spec = pod["spec"]
    is_resized = any(pod["metadata", "annotations", key] for key in _RESIZED_BY)
    ray = container_named(spec, group.container["name"].text) or spec["containers", 0]
    others = [each for each in group.containers[1:] if each["name"].text not in _PLACEHOLDERS]
    pairs = [(group.container, ray), *((c, container_named(spec, c["name"].text)) for c in others)]
    for wanted, found in pairs:
        if not _is_image(wanted["image"].text, found["image"].text):
            yield wanted["image"]
        if not is_resized:
            yield from _lacking(wanted["resources"], found["resources"].value)
    for key in _OF_A_POD:
        yield from _lacking(group.pod[key], spec[key].value)
    for wanted, found in pairs:
        yield from _of_container(wanted, found)
    yield from _start_params(group, " ".join(ray["args"].texts))


def _is_image(wanted: str, found: str) -> bool:
    """Whether they are one image. A policy may put a mirror before its path, or add a digest."""
    return bool(re.search(rf"(^|/){re.escape(_REGISTRY.sub('', wanted))}(@|$)", found))


def _of_container(wanted: Field, found: Field) -> Iterator[Field]:
    held = {(each["name"].text, each["value"].text) for each in found["env"].items}
    values = {(each["name"].text, each["value"].text) for each in wanted["env"].items}
    if not (values <= held and _holds(wanted["env"].value, found["env"].value)):
        yield wanted["env"]
    for key in _OF_A_CONTAINER:
        yield from _lacking(wanted[key], found[key].value)
    # KubeRay folds the command of Ray's container into one line, and a snapshot masks that anew.
    line = " ".join([*found["command"].texts, *found["args"].texts])
    for part in (wanted["command"], wanted["args"]):
        if any(word not in line and PLAIN_MASK not in word for word in part.texts):
            yield part


def _start_params(group: RayGroup, line: str) -> Iterator[Field]:
    flags = line.partition("ray start")[2]
    # A snapshot hides whatever in the line repeats a variable's value, even part of a flag's name.
    if group.starts_ray_itself or not flags or PLAIN_MASK in flags:
        return
    unused = _PARAMS_OF_KUBERAY | (_PARAMS_OF_RESOURCES if group.spec["resources"].value else set())
    for key, param in group.params.entries.items():
        if key in unused or PLAIN_MASK in param.text:
            continue
        if param.text.lower() in ("true", "false"):
            is_on = bool(re.search(rf"--{re.escape(key)}(=(?i:true))?(?!\S)", flags))
            is_held = is_on == (param.text.lower() == "true")
        else:
            is_held = f"--{key}={param.text} " in f"{flags} "
        if not is_held:
            yield param


def _lacking(wanted: Field, found: object) -> Iterator[Field]:
    """The values and lists under `wanted` that `found` does not hold."""
    if isinstance(wanted.value, Mapping):
        for key, entry in wanted.entries.items():
            yield from _lacking(entry, dig(found, key))
    elif not _holds(wanted.value, found):
        yield wanted


def _holds(wanted: object, found: object) -> bool:
    """Whether `found` has all that `wanted` states. It may have more, as defaults and additions."""
    if wanted == found or wanted in (None, "") or (not wanted and not found):
        return True
    if isinstance(wanted, Mapping):
        return all(_holds(value, dig(found, key)) for key, value in wanted.items())
    if isinstance(wanted, list):
        items = found if isinstance(found, list) else []
        return all(item in items or any(_holds(item, each) for each in items) for item in wanted)
    amount = quantity_or_none(wanted)
    return amount is not None and amount == quantity_or_none(found)
