"""What a launch must get past the API server: its Pods, LimitRanges, quotas and RBAC rights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, pod_total
from kuberay_nb._core.manifest import dig_items, dig_mapping, plain_copy
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource import RayGroup, Resource, Submitter, claim_template
from kuberay_nb._doctor.scheduling import amounts, format_amount, holds
from kuberay_nb._spec import submitter
from kuberay_nb._spec.options import autoscaler

_MAX_PREFIX = 50
_INHERITED_BY_INIT = ("image", "imagePullPolicy", "securityContext")
_WAIT_FOR_HEAD = {
    "name": "wait-gcs-ready",
    "resources": {side: {"cpu": "200m", "memory": "256Mi"} for side in ("requests", "limits")},
}

_ONE = Fraction(1)
_DEFAULT_HEAD_PORTS = 5
_RBAC = "rbac.authorization.k8s.io"
# A quota on one of these refuses any container that does not state it.
_MUST_BE_STATED = {
    "cpu": ("requests", "cpu"),
    "memory": ("requests", "memory"),
    **{f"{s}.{name}": (s, name) for s in ("requests", "limits") for name in ("cpu", "memory")},
}

_KIND_BY_FIELD = {
    **dict.fromkeys(["secret", "secretRef", "secretKeyRef"], "Secret"),
    **dict.fromkeys(["configMap", "configMapRef", "configMapKeyRef"], "ConfigMap"),
}

LAUNCH = "launch it"


class Dependency(NamedTuple):
    """An object that a resource names and needs, such as a Secret."""

    kind: str
    name: str


class Right(NamedTuple):
    """An RBAC permission."""

    verb: str
    resource: str
    """As a Role writes it, such as `pods/portforward`."""
    group: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}.{self.group}".removesuffix(".")


def limit_items(limit_ranges: Iterable[Field]) -> list[Field]:
    return [item for limit_range in limit_ranges for item in limit_range["spec", "limits"].items]


def container_defaults(limit_ranges: Iterable[Field]) -> list[Mapping[str, Any]]:
    return [item.value for item in limit_items(limit_ranges) if item["type"].text == "Container"]


def with_defaults(pod: Mapping[str, Any], limit_ranges: Iterable[Field]) -> dict[str, Any]:
    """Fill in a Pod's requests and limits as the API server and the LimitRanges would."""
    filled: dict[str, Any] = plain_copy(pod)
    defaults = container_defaults(limit_ranges)
    for container in (field.value for field in _containers_of(Field.of(filled)["spec"])):
        limits = dig_mapping(container, "resources", "limits")
        requests = {**limits, **dig_mapping(container, "resources", "requests")}
        for item in defaults:
            limits = {**dig_mapping(item, "default"), **limits}
            requests = {**dig_mapping(item, "defaultRequest"), **requests}
        container["resources"] = {"requests": requests, "limits": limits}
    return filled


def breaches(item: Field, pod: Field) -> Iterator[tuple[Field, str]]:
    """Yield each bound of a LimitRange's item that a Pod breaks, and how it does."""
    kind = item["type"].text
    if kind == "Container":
        for container in _containers_of(pod):
            sides = (amounts(container["resources", side]) for side in ("requests", "limits"))
            yield from _breaches(item, f"container {container['name'].text!r}", *sides)
    elif kind == "Pod":
        totals = (pod_total(pod.value, side) for side in ("requests", "limits"))
        yield from _breaches(item, "each Pod", *totals)
    elif kind == "PersistentVolumeClaim":
        for volume in pod["volumes"].items:
            if claim := claim_template(volume):
                size = amounts(claim["resources", "requests"])
                yield from _breaches(item, f"volume {volume['name'].text!r}", size, size)


def first_pod(group: RayGroup) -> dict[str, Any]:
    """Build a group's first Pod as the operator would, for a dry run or to count its requests.

    It has no command, and names no ServiceAccount or Secret that the operator has yet to make.
    """
    spec, resource = plain_copy(dig_mapping(group.pod.value)), group.resource
    containers = spec["containers"] = dig_items(spec, "containers")
    ray = dig_mapping(containers, 0)
    if group.is_head and resource.autoscaled:
        containers.append(autoscaler.container(resource.cluster.value))
    if group.is_head and resource.spec["submissionMode"].text == "SidecarMode":
        containers.append({**plain_copy(submitter.CONTAINER), "image": ray.get("image")})
    if not (group.is_head or isinstance(group, Submitter)):
        wait = {key: ray[key] for key in _INHERITED_BY_INIT if key in ray} | _WAIT_FOR_HEAD
        spec["initContainers"] = [*dig_items(spec, "initContainers"), plain_copy(wait)]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(group), "spec": spec}


def pod_usage(quota: Field, pod: Field) -> Amounts:
    """Count a Pod's spec against a quota, without its claims."""
    if not _quota_covers(quota, pod):
        return {}
    usage = {"pods": _ONE, "count/pods": _ONE}
    for name, amount in pod_total(pod.value, "requests").items():
        usage[f"requests.{name}"] = amount
        if "/" not in name:
            usage[name] = amount
    for name, amount in pod_total(pod.value, "limits").items():
        # Kubernetes counts a device only under `requests.`.
        if "/" not in name:
            usage[f"limits.{name}"] = amount
    return usage


def claim_usage(quota: Field, claim: Field, default_class: str | None = None) -> Amounts:
    """Count a claim's spec against a quota."""
    named = {"VolumeAttributesClass": claim["volumeAttributesClassName"].text}
    if not all(scope in named and _selects(test, named[scope]) for scope, test in _scopes(quota)):
        return {}
    size = claim["resources", "requests", "storage"].quantity or Fraction(0)
    usage = {"persistentvolumeclaims": _ONE, "requests.storage": size}
    if name := claim["storageClassName"].text if claim["storageClassName"] else default_class:
        usage |= {f"{name}.storageclass.storage.k8s.io/{key}": n for key, n in usage.items()}
    return {**usage, "count/persistentvolumeclaims": _ONE}


def object_usage(quota: Field, resource: Resource) -> Amounts:
    """Count the resource, and the Services and other objects made for it, against a quota."""
    if _scopes(quota):
        return {}
    head = resource.head
    services = 1 + any(group.hosts > 1 for group in resource.workers)
    services += resource.annotations[labels.ENABLE_SERVE_SERVICE].text == "true"
    exposure = head.spec["headService", "spec", "type"].text or head.spec["serviceType"].text
    declared = {port["name"].text for port in head.ports.items}
    ports = len(declared | {"metrics"}) if declared else _DEFAULT_HEAD_PORTS
    secrets = int(_makes_token_secret(resource))
    services += {"RayJob": 1, "RayService": 2}.get(resource.kind, 0)
    of_cluster = {
        "count/rayclusters.ray.io": 1,
        "services": services,
        "count/services": services,
        "services.loadbalancers": int(exposure == "LoadBalancer"),
        "services.nodeports": ports if exposure in ("LoadBalancer", "NodePort") else 0,
        "secrets": secrets,
        "count/secrets": secrets,
        "count/serviceaccounts": int(resource.autoscaled and not head.pod["serviceAccountName"]),
        f"count/roles.{_RBAC}": int(resource.autoscaled),
        f"count/rolebindings.{_RBAC}": int(resource.autoscaled),
    }
    counts = {
        **({} if resource.borrowed else of_cluster),
        f"count/{resource.plural}.ray.io": 1,
        "count/jobs.batch": int(resource.has_submitter),
    }
    return {name: Fraction(count) for name, count in counts.items()}


def unstated(quota: Field, pod: Field) -> Iterator[tuple[str, str]]:
    """Yield each request or limit that the quota requires, with a container that lacks it."""
    for name in quota["spec", "hard"].entries if _quota_covers(quota, pod) else ():
        for container in _containers_of(pod) if name in _MUST_BE_STATED else ():
            if not container["resources"][_MUST_BE_STATED[name]]:
                yield name, container["name"].text


def dependencies(resource: Resource) -> dict[Dependency, Field]:
    """Map each object that the resource requires to the first field that names it."""
    found: dict[Dependency, Field] = {}
    for kind, name in _references(resource):
        if name.text:
            found.setdefault(Dependency(kind, name.text), name)
    if _makes_token_secret(resource):
        found.pop(Dependency("Secret", resource.name.text), None)
    return found


def keys_needed(resource: Resource) -> Iterator[tuple[Dependency, Field]]:
    """Yield each key that the resource requires of a Secret or ConfigMap."""
    for kind, name in _references(resource):
        if kind in ("Secret", "ConfigMap"):
            keys = (holder["key"] for holder in (name.parent, *name.parent["items"].items))
            yield from ((Dependency(kind, name.text), key) for key in keys if key.text)


def rights_needed(
    resource: Resource, *, has_files: bool = False
) -> dict[str, list[tuple[Right, ...]]]:
    """Map each purpose to the rights that it takes. Any one right of a tuple will do."""

    def own(verb: str, name: str = "") -> tuple[Right]:
        return (Right(verb, resource.plural, "ray.io", name),)

    def read(plural: str) -> list[tuple[Right, ...]]:
        return [(Right(verb, plural),) for verb in ("list", "watch")]

    name = resource.name.text
    token = resource.cluster["authOptions", "secretName"].text
    secrets = [(Right("get", "secrets", name=token),)] if token else []
    is_cluster = resource.kind == "RayCluster"
    if _makes_token_secret(resource):
        # It is named like the cluster, which in a job or service gets a random name.
        secrets = [(Right("get", "secrets", name=name if is_cluster else ""),)]
    inner = [] if is_cluster else [(Right(v, "rayclusters", "ray.io"),) for v in ("get", "watch")]
    files = [(Right(verb, "configmaps"),) for verb in ("get", "create") if has_files]
    routes = ("pods/portforward", "pods/proxy", "services/proxy")
    return {
        LAUNCH: [own("get", name), own("create"), *files],
        "watch it": [own("watch", name), *inner, *read("pods")],
        "see its events": read("events"),
        "reach Ray": [tuple(Right("get", route) for route in routes), *secrets],
        "delete it": [own("delete", name)],
    }


def _containers_of(pod: Field) -> list[Field]:
    return [c for kind in ("containers", "initContainers") for c in pod[kind].items if c.entries]


def _makes_token_secret(resource: Resource) -> bool:
    auth = resource.cluster["authOptions"]
    is_elsewhere = auth["secretName"].text or auth["enableK8sTokenAuth"].is_true
    return auth["mode"].text == "token" and not is_elsewhere


def _quota_covers(quota: Field, pod: Field) -> bool:
    """Whether a Pod is within the quota's scopes."""
    stated = {*pod_total(pod.value, "requests"), *pod_total(pod.value, "limits")}
    best_effort, ends = not stated & {"cpu", "memory"}, bool(pod["activeDeadlineSeconds"])
    holding = {
        "Terminating": ends,
        "NotTerminating": not ends,
        "BestEffort": best_effort,
        "NotBestEffort": not best_effort,
        "CrossNamespacePodAffinity": _has_cross_namespace_affinity(pod),
    }
    priority = pod["priorityClassName"].text
    return all(
        _selects(test, priority) if scope == "PriorityClass" else holding.get(scope, False)
        for scope, test in _scopes(quota)
    )


def _breaches(
    item: Field, who: str, requests: Amounts, limits: Amounts
) -> Iterator[tuple[Field, str]]:
    for name, least in amounts(item["min"]).items():
        if (asked := requests.get(name, Fraction(0))) < least:
            yield item["min", name], f"{who} asks for {format_amount(name, asked)}"
    for name, most in amounts(item["max"]).items():
        if name not in limits:
            yield item["max", name], f"{who} has no limit"
        elif (asked := max(limits[name], requests.get(name, Fraction(0)))) > most:
            yield item["max", name], f"{who} asks for {format_amount(name, asked)}"
    for name, ratio in amounts(item["maxLimitRequestRatio"]).items():
        bound = item["maxLimitRequestRatio", name]
        if not (requests.get(name) and limits.get(name)):
            yield bound, f"{who} lacks a request or a limit"
        elif (times := limits[name] / requests[name]) > ratio:
            yield bound, f"{who} has a limit of {float(times):.3g} times its request"
    for name, default in amounts(item["default"]).items():
        asked = requests.get(name, Fraction(0))
        if limits.get(name) == default < asked <= amounts(item["max"]).get(name, asked):
            how = f"{who} gets that limit but requests {format_amount(name, asked)}"
            yield item["default", name], how


def _metadata(group: RayGroup) -> dict[str, Any]:
    cluster, own = group.resource.name.text, dig_mapping(group.template.value, "metadata")
    if isinstance(group, Submitter):
        return {**own, "generateName": f"{cluster[:_MAX_PREFIX]}-"}
    node_type = "head" if group.is_head else "worker"
    prefix = cluster if group.is_head else f"{cluster}-{group.name}"
    place = {} if group.is_head else {labels.RAY_REPLICA_INDEX: "0"}
    if group.hosts > 1:
        place |= {labels.RAY_REPLICA_NAME: f"{group.name[:57]}-00000", labels.RAY_HOST_INDEX: "0"}
    return {
        "generateName": f"{prefix[:_MAX_PREFIX]}-{node_type}-".lower(),
        "annotations": dict(dig_mapping(own, "annotations")),
        "labels": {
            labels.RAY_NODE: "yes",
            labels.APP_NAME: "kuberay",
            labels.APP_CREATED_BY: "kuberay-operator",
            **dig_mapping(own, "labels"),
            **dig_mapping(group.spec.value, "labels"),
            labels.RAY_CLUSTER: cluster,
            labels.RAY_NODE_TYPE: node_type,
            labels.RAY_GROUP: group.name,
            **place,
        },
    }


def _scopes(quota: Field) -> list[tuple[str, Field]]:
    plain = [(scope.text, scope) for scope in quota["spec", "scopes"].items]
    tests = quota["spec", "scopeSelector", "matchExpressions"].items
    return [*plain, *((test["scopeName"].text, test) for test in tests)]


def _selects(test: Field, name: str) -> bool:
    """Whether a scope takes in a class of this name. A plain scope takes any."""
    return holds(test, name or None) if test["operator"] else bool(name)


def _has_cross_namespace_affinity(pod: Field) -> bool:
    kinds = (pod["affinity", kind] for kind in ("podAffinity", "podAntiAffinity"))
    listed = (item for kind in kinds for terms in kind.entries.values() for item in terms.items)
    terms = (item["podAffinityTerm"] or item for item in listed)
    return any(term["namespaceSelector"] or term["namespaces"].items for term in terms)


def _references(resource: Resource) -> Iterator[tuple[str, Field]]:
    pods = [group.pod for group in (*resource.groups_with_pods, *resource.submitters)]
    yield "RayCluster", resource.borrowed
    yield "Secret", resource.cluster["authOptions", "secretName"]
    yield from _references_under(resource.cluster["gcsFaultToleranceOptions"])
    if resource.autoscaled:
        yield from _references_under(resource.cluster["autoscalerOptions"])
    for pod in pods:
        yield from _references_under(pod)
        yield "ServiceAccount", pod["serviceAccountName"] or pod["serviceAccount"]
        for volume in pod["volumes"].items:
            yield "PersistentVolumeClaim", volume["persistentVolumeClaim", "claimName"]
    # Last, since a Pod may start without one.
    for pod in pods:
        yield from (("Secret", secret["name"]) for secret in pod["imagePullSecrets"].items)


def _references_under(field: Field) -> Iterator[tuple[str, Field]]:
    for child in [*field.entries.values(), *field.items]:
        if child.key not in _KIND_BY_FIELD:
            yield from _references_under(child)
        elif not child["optional"].is_true:
            yield _KIND_BY_FIELD[child.key], child["secretName"] or child["name"]
