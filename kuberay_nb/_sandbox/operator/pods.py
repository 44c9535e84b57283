"""Build the Pod that KubeRay makes from a group's template, with its `ray start` line and token."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import re
from collections.abc import Mapping

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_mapping, named, resource_of
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._sandbox.api import Object
from kuberay_nb._sandbox.network import RAY_PORTS, declared_port
from kuberay_nb._sandbox.operator.cluster import (
    KUBERAY_VERSION,
    MAX_PREFIX,
    GroupSpec,
    RayCluster,
    shorten,
)
from kuberay_nb._sandbox.operator.round_trip import round_trip
from kuberay_nb._spec.diff import compared_part

METRICS_PORT = RAY_PORTS["metrics"]
_AGENT_PORT = 52365

_TAKE_A_BOOLEAN = {"log-color", "include-dashboard", "include-log-monitor"}
_GPU = re.compile(r".*gpu|nvidia\.com/mig-\d+g\.\d+gb")
_ACCELERATORS = {labels.TPU_RESOURCE: "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}

TOKEN_KEY = "auth_token"

RECREATE_HASH = "ray.io/upgrade-strategy-recreate-hash"
_BASH = ("/bin/bash", "-c", "--")
_NOT_OF_A_CONTAINER = {"idleTimeoutSeconds", "upscalingMode", "version"}


def build_group_pod(cluster: RayCluster, group: GroupSpec, indices: Mapping[str, str]) -> Object:
    """Build one Pod of a group. `indices` comes from `index_labels`."""
    spec = copy.deepcopy(group.pod_spec)
    ray = spec["containers"][0]
    if not group.is_head:
        spec.setdefault("initContainers", []).append(_wait_for_gcs(cluster, ray))
        add_auth(cluster, spec, spec["initContainers"][-1])
    for container in spec.get("initContainers", []) + ([] if group.is_head else [ray]):
        add_env(container, "FQ_RAY_IP", cluster.head_host)
        add_env(container, "RAY_IP", cluster.head_service)
    add_auth(cluster, spec, ray)
    if all(port.get("name") != "metrics" for port in ray.setdefault("ports", [])):
        ray["ports"].append({"name": "metrics", "containerPort": METRICS_PORT})
    if "plasma-directory" not in group.params:
        request = dig(ray, "resources", "requests", "memory")
        size = dig(ray, "resources", "limits", "memory", default=request)
        memory = {"medium": "Memory", **({"sizeLimit": size} if size else {})}
        _mount(spec, ray, {"name": "shared-mem", "emptyDir": memory}, "/dev/shm")
    if cluster.never_restarts:
        spec["restartPolicy"] = "Never"
    if cluster.autoscaled and group.is_head:
        _add_autoscaler(cluster, spec)
    _set_command(cluster, group, ray)
    _add_ray_env(cluster, group, ray)
    _add_probes(cluster, group, ray)
    metadata = _metadata(cluster, group, indices)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def index_labels(group: GroupSpec, *, replica: int, host: int, suffix: str) -> dict[str, str]:
    """The labels that give a worker's replica, and its host within that replica."""
    if group.is_head:
        return {}
    indices = {labels.RAY_REPLICA_INDEX: str(replica)}
    if group.hosts > 1:
        indices[labels.RAY_REPLICA_NAME] = f"{group.name[:57]}-{suffix}"
        indices[labels.RAY_HOST_INDEX] = str(host)
    return indices


def spec_hash(config: Object, groups: int | None = None) -> str:
    """Hash the parts of a cluster's spec whose edit calls for new Pods."""
    text = json.dumps(compared_part(round_trip(config), groups=groups), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def token_secret_name(cluster: RayCluster) -> str | None:
    """The Secret that holds the token of `authOptions`, if that asks for one."""
    options = cluster.spec.get("authOptions", {})
    if options.get("mode") != "token" or options.get("enableK8sTokenAuth"):
        return None
    return options.get("secretName") or shorten(cluster.name)


def add_auth(cluster: RayCluster, pod_spec: Object, container: Object) -> None:
    """Tell a container how to authenticate to Ray, unless its own variables do."""
    options = cluster.spec.get("authOptions", {})
    add_env(container, "RAY_AUTH_MODE", options.get("mode") or "disabled")
    if secret := token_secret_name(cluster):
        add_env(container, "RAY_AUTH_TOKEN", {"secretKeyRef": {"name": secret, "key": TOKEN_KEY}})
    elif options.get("enableK8sTokenAuth"):
        add_env(container, "RAY_ENABLE_K8S_TOKEN_AUTH", "true")
        projected = {"sources": [{"serviceAccountToken": {"path": "token"}}]}
        volume = {"name": "ray-token", "projected": projected}
        _mount(pod_spec, container, volume, "/var/run/secrets/ray.io/serviceaccount", readOnly=True)


def add_env(container: Object, name: str, value: str | Object) -> None:
    """Set a variable unless the container has it. A mapping is its `valueFrom`."""
    if named(container, "env", name=name) is None:
        key = "value" if isinstance(value, str) else "valueFrom"
        container.setdefault("env", []).append({"name": name, key: value})


def field_ref(path: str) -> Object:
    return {"fieldRef": {"fieldPath": path}}


def _metadata(cluster: RayCluster, group: GroupSpec, indices: Mapping[str, str]) -> Object:
    template = group.spec["template"]
    annotations = dict(dig_mapping(template, "metadata", "annotations"))
    if _overwrites_command(cluster):
        annotations[labels.OVERWRITE_COMMAND] = "true"
    if group.is_head:
        annotations[labels.FT_ENABLED] = str(cluster.is_fault_tolerant).lower()
        annotations[labels.KUBERAY_VERSION] = KUBERAY_VERSION
        annotations[RECREATE_HASH] = spec_hash(cluster.spec)
    serves = {labels.RAY_SERVE: str(not group.is_head).lower()}
    prefix = cluster.name if group.is_head else f"{cluster.name}-{group.name}"
    return cluster.owned(
        generateName=f"{prefix[:MAX_PREFIX]}-{group.node_type}-".lower(),
        annotations=annotations,
        labels={
            labels.RAY_NODE: "yes",
            **cluster.identity_labels(group.node_type),
            **dig_mapping(template, "metadata", "labels"),
            **group.spec.get("labels", {}),
            labels.RAY_CLUSTER: cluster.name,
            labels.RAY_NODE_TYPE: group.node_type,
            labels.RAY_GROUP: group.name,
            **indices,
            **(serves if cluster.origin == "RayService" else {}),
        },
    )


def _set_command(cluster: RayCluster, group: GroupSpec, ray: Object) -> None:
    own = "".join(f" {word} " for word in [*ray.get("command", []), *ray.get("args", [])])
    asked = dig(group.spec, "template", "metadata", "annotations", labels.OVERWRITE_COMMAND)
    if _overwrites_command(cluster) or str(asked).lower() == "true" or "ray start" in own:
        return
    line = f"ulimit -n ${{RAY_START_ULIMIT_OPEN_FILES:-65536}}; {_start_command(cluster, group)}"
    ray.update(command=list(_BASH), args=[f"{own} && {line}" if own else line])


def _start_command(cluster: RayCluster, group: GroupSpec) -> str:
    """Build `ray start`. As in KubeRay, values are not quoted, so bash may split them."""
    flags = []
    for key, value in sorted(_start_params(cluster, group).items()):
        if key in _TAKE_A_BOOLEAN or value.lower() not in ("true", "false"):
            flags.append(f" --{key}={value} ")
        elif value.lower() == "true":
            flags.append(f" --{key} ")
    return f"ray start {'--head ' if group.is_head else ''}{''.join(flags)}"


def _start_params(cluster: RayCluster, group: GroupSpec) -> dict[str, str]:
    container = group.container
    params = {
        "metrics-export-port": str(METRICS_PORT),
        "dashboard-agent-listen-port": str(_AGENT_PORT),
        **group.params,
        **_from_group_fields(group),
        "block": "true",
    }
    if not group.is_head:
        params.setdefault("address", f"{cluster.head_host}:{cluster.gcs_port}")
    else:
        params.setdefault("dashboard-host", "0.0.0.0")
        if cluster.autoscaled:
            params["no-monitor"] = "true"
    if cpus := math.ceil(resource_of(container, "cpu") or 0):
        params.setdefault("num-cpus", str(cpus))
    if memory := _whole(dig(container, "resources", "limits", "memory")):
        params.setdefault("memory", str(memory))
    _add_accelerators(params, dig_mapping(container, "resources", "limits"))
    return params


def _from_group_fields(group: GroupSpec) -> dict[str, str]:
    params, custom = {}, {}
    for name, quantity in sorted(group.spec.get("resources", {}).items()):
        amount = quantity_or_none(quantity)
        if amount is None:
            continue
        if name.lower() in ("cpu", "memory"):
            params["num-cpus" if name.lower() == "cpu" else "memory"] = str(math.ceil(amount))
        elif _GPU.fullmatch(name.lower()):
            params["num-gpus"] = str(math.ceil(amount))
        else:
            number = int(amount) if amount.denominator == 1 else float(amount)
            custom[_ACCELERATORS.get(name, name)] = number
    if custom:
        params["resources"] = _quoted_json(custom)
    if node_labels := group.spec.get("labels"):
        params["labels"] = ",".join(f"{key}={value}" for key, value in sorted(node_labels.items()))
    return params


def _add_accelerators(params: dict[str, str], limits: Mapping[str, object]) -> None:
    try:
        custom = json.loads(params.get("resources", "{}").strip("'\"` "))
    except ValueError:
        return  # KubeRay then adds neither TPUs nor GPUs, and only logs it
    if not isinstance(custom, dict):
        return
    for name, quantity in sorted(limits.items()):
        count = _whole(quantity)
        if count and _GPU.fullmatch(name):
            params.setdefault("num-gpus", str(count))
        elif count and name in _ACCELERATORS and _ACCELERATORS[name] not in custom:
            params["resources"] = _quoted_json({**custom, _ACCELERATORS[name]: count})


def _quoted_json(resources: Object) -> str:
    return f"'{json.dumps(resources, separators=(',', ':'), sort_keys=True)}'"


def _whole(quantity: object) -> int:
    return math.ceil(quantity_or_none(quantity) or 0)


def _overwrites_command(cluster: RayCluster) -> bool:
    return cluster.annotations.get(labels.OVERWRITE_COMMAND, "").lower() == "true"


def _add_ray_env(cluster: RayCluster, group: GroupSpec, ray: Object) -> None:
    host = "127.0.0.1" if group.is_head else cluster.head_host
    env: Object = {
        "RAY_CLUSTER_NAME": _label_ref(labels.RAY_CLUSTER),
        "RAY_CLUSTER_NAMESPACE": field_ref("metadata.namespace"),
        "RAY_CLOUD_INSTANCE_ID": field_ref("metadata.name"),
        "RAY_NODE_TYPE_NAME": _label_ref(labels.RAY_GROUP),
        "KUBERAY_GEN_RAY_START_CMD": _start_command(cluster, group),
        "RAY_PORT": cluster.gcs_port,
        "RAY_ADDRESS": f"{host}:{cluster.gcs_port}",
        "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
        "RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE": "1",
    }
    if group.is_head:
        tags = f"kuberay_version={KUBERAY_VERSION};kuberay_crd={cluster.origin}"
        env["RAY_USAGE_STATS_EXTRA_TAGS"] = tags
    elif cluster.is_fault_tolerant:
        env["RAY_gcs_rpc_server_reconnect_timeout_s"] = "600"
    if cluster.origin == "RayService":
        env["RAY_timeout_ms_task_wait_for_death_info"] = "0"
        env["RAY_gcs_server_request_timeout_seconds"] = env["RAY_SERVE_KV_TIMEOUT_S"] = "5"
    for name, value in env.items():
        add_env(ray, name, value)


def _wait_for_gcs(cluster: RayCluster, ray: Object) -> Object:
    check = f"ray health-check --address {cluster.head_host}:{cluster.gcs_port}"
    inherited = ("image", "imagePullPolicy", "env", "volumeMounts", "securityContext")
    return {
        "name": "wait-gcs-ready",
        **{key: copy.deepcopy(ray[key]) for key in inherited if key in ray},
        "command": list(_BASH),
        "args": [f'until {check}; do sleep 5; done; echo "GCS is ready."'],
        "resources": _guaranteed(cpu="200m", memory="256Mi"),
    }


def _add_probes(cluster: RayCluster, group: GroupSpec, ray: Object) -> None:
    params = _start_params(cluster, group)
    agent = params["dashboard-agent-listen-port"]
    port = int(agent) if agent.isdecimal() else _AGENT_PORT
    checks = [(2, f"{port}/api/local_raylet_healthz")]
    if group.is_head:
        checks.append((10, f"{params.get('dashboard-port', 8265)}/api/gcs_healthz"))
    action = _wget(checks)
    if cluster.ray_is_at_least(2, 53):
        action = {"httpGet": {"path": "/api/healthz", "port": port}}
    readiness = {**action, "failureThreshold": 10}
    if cluster.origin == "RayService" and not group.is_head:
        serve = declared_port(ray, "serve")
        readiness = {**_wget([*checks, (10, f"{serve}/-/healthz")]), "failureThreshold": 1}
    timing = {"periodSeconds": 5, "timeoutSeconds": 5 if group.is_head else 2}
    ray.setdefault("readinessProbe", {**readiness, **timing, "initialDelaySeconds": 10})
    liveness = {**action, "failureThreshold": 120}
    ray.setdefault("livenessProbe", {**liveness, **timing, "initialDelaySeconds": 30})


def _wget(checks: list[tuple[int, str]]) -> Object:
    """A probe's action. Each check is a timeout, and a port with a path."""
    lines = (
        f"wget --tries 1 -T {seconds} -q -O- http://localhost:{target} | grep success"
        for seconds, target in checks
    )
    return {"exec": {"command": ["bash", "-c", " && ".join(lines)]}}


def _add_autoscaler(cluster: RayCluster, spec: Object) -> None:
    options = copy.deepcopy(cluster.spec.get("autoscalerOptions", {}))
    ray = spec["containers"][0]
    if version := options.get("version"):
        add_env(ray, "RAY_enable_autoscaler_v2", str(version == "v2").lower())
    line = (
        "ray kuberay-autoscaler --cluster-name $(RAY_CLUSTER_NAME) "
        "--cluster-namespace $(RAY_CLUSTER_NAMESPACE)"
    )
    sidecar: Object = {
        "name": "autoscaler",
        "image": ray.get("image"),
        "imagePullPolicy": "IfNotPresent",
        "command": list(_BASH),
        "args": [line],
        "resources": _guaranteed(cpu="500m", memory="512Mi"),
    }
    add_env(sidecar, "RAY_CLUSTER_NAME", _label_ref(labels.RAY_CLUSTER))
    add_env(sidecar, "RAY_CLUSTER_NAMESPACE", field_ref("metadata.namespace"))
    add_env(sidecar, "RAY_HEAD_POD_NAME", field_ref("metadata.name"))
    add_env(sidecar, "KUBERAY_CRD_VER", "v1")
    add_env(sidecar, "KUBERAY_GEN_AUTOSCALER_START_CMD", line)
    sidecar["env"] += options.pop("env", [])
    sidecar.update({key: options[key] for key in options.keys() - _NOT_OF_A_CONTAINER})
    add_auth(cluster, spec, sidecar)
    spec["serviceAccountName"] = shorten(spec.get("serviceAccountName") or cluster.name)
    spec["containers"].append(sidecar)
    for container in (ray, sidecar):
        _mount(spec, container, {"name": "ray-logs", "emptyDir": {}}, "/tmp/ray")


def _mount(spec: Object, container: Object, volume: Object, path: str, **options: bool) -> None:
    if any(mount["mountPath"] == path for mount in container.get("volumeMounts", [])):
        return
    mount = {"name": volume["name"], "mountPath": path, **options}
    container.setdefault("volumeMounts", []).append(mount)
    if not named(spec, "volumes", name=volume["name"]):
        spec.setdefault("volumes", []).append(volume)


def _label_ref(label: str) -> Object:
    return field_ref(f"metadata.labels['{label}']")


def _guaranteed(**amounts: str) -> Object:
    return {"requests": dict(amounts), "limits": dict(amounts)}
