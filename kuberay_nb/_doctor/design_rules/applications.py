"""What Ray is asked to run: runtime envs, the Serve config, and their resource demands."""

from __future__ import annotations

import base64
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from kuberay_nb._core.redaction import MASK
from kuberay_nb._doctor.design_rules.network import LOOPBACK, SERVE_PORT, taken_ports
from kuberay_nb._doctor.field import Field, Problems, json_mapping, shell_word, whole_number
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._doctor.rule import rule
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.placeholders import RAYS_OWN
from kuberay_nb._spec.runtime_env import meant_field, yaml_mapping
from kuberay_nb._spec.submitter import quoted_runtime_env, runtime_env_of

_REMOTE = ("s3://", "gs://", "https://", "azure://", "abfss://")
_CAMEL_CASE = re.compile("[a-z]+([A-Z][a-z]*)+")
_IMAGE_FIELDS = ("container", "image_uri")
_MISPLACED = {
    **dict.fromkeys(("num_cpus", "num_gpus", "resources", "runtime_env"), "ray_actor_options"),
    **dict.fromkeys(("min_replicas", "max_replicas"), "autoscaling_config"),
}
_RETIRED_BY = (2, 40)
_RETIRED = {
    "route_prefix": "Move it to the application.",
    "max_concurrent_queries": "Write max_ongoing_requests.",
    "target_num_ongoing_requests_per_replica": "Write target_ongoing_requests.",
}
_ARCHIVE = re.compile(r"\.(zip|whl|tgz|tar(\.\w+)?)([?#]|$)")

_GRPC_PORT = 9000

# Ray finds these on a node by itself.
_DETECTED = re.compile(r".*:.*|TPU-.*|[A-Z_]+|neuron_cores|memory")


class _RayDemand(NamedTuple):
    field: Field
    who: str
    name: str
    amount: Fraction
    """What it needs on a single Pod."""
    times: int = 1


@rule("embedded-yaml", "error", "Fix the YAML inside this field.")
def embedded_yaml(resource: Resource) -> Problems:
    """`runtimeEnvYAML` or `serveConfigV2` does not parse."""
    for field in (resource.spec["runtimeEnvYAML"], resource.spec["serveConfigV2"]):
        if yaml_mapping(field.text) is None:
            decoded = _from_base64(field.text)
            yield field.problem(
                f"{field.key} is {'in base64' if decoded else 'not a YAML mapping'}.",
                "Write it as plain YAML: only the old runtimeEnv was encoded." if decoded else None,
                edits=[field.set_to(yaml_text.dump(decoded))] if decoded else [],
            )


@rule("serve-config", "error", "List each under `applications`, with a name and an import_path.")
def serve_config(resource: Resource) -> Problems:
    """A RayService has no application to serve, or its applications clash."""
    if resource.kind != "RayService" or not resource.spec.entries:
        return
    config, applications = resource.spec["serveConfigV2"], resource.applications
    if not applications or not all(app["import_path"] for app in applications):
        yield config.problem("The service needs applications that each have an import_path.")
    for key, default in (("name", "default"), ("route_prefix", "/")):
        # An explicit null is no route at all.
        values = [app[key].text if key in app.entries else default for app in applications]
        if repeated := [value for value in values if value and values.count(value) > 1]:
            message = f"Two applications have the {key} {repeated[0]!r}, which Serve refuses."
            yield config.problem(message, f"Give each its own {key}.")
    for application in applications:
        yield from _refused_by_serve(config, application)


@rule("runtime-env", "error", "Put the code in the image, or give a remote zip's URI.")
def runtime_env(resource: Resource) -> Problems:
    """A runtime env names a folder that nothing uploads, or has settings that Ray refuses."""
    for field, env in resource.runtime_envs:
        is_jobs = field.key == "runtimeEnvYAML"
        for name, value in env["env_vars"].entries.items():
            if not isinstance(value.value, str):
                message = f"The value of {name} in env_vars is not text, which Ray refuses."
                yield field.problem(message, "Put it in quotes.")
        for image in (key for key in _IMAGE_FIELDS if env[key].value):
            others = {key for key in env.entries if env[key]} - {image, "config", "env_vars"}
            if others:
                message = f"Ray refuses a runtime env that has both {image} and {min(others)}."
                yield field.problem(message, "Put the code and the packages in that image.")
        if len(tools := [tool for tool in ("pip", "uv", "conda") if env[tool].value]) > 1:
            message = f"Ray refuses a runtime env that has both {tools[0]} and {tools[1]}."
            yield field.problem(message, "List every package under one of them.")
        if is_jobs and _submitter_empties_rays_variable(resource):
            quoted = yaml_text.dump(quoted_runtime_env(runtime_env_of(job := field.root), job))
            yield field.problem(
                f"The submitter's shell empties {RAYS_OWN} before Ray can fill it.",
                f"Write it as $(printf %s '{RAYS_OWN}').",
                set_to=quoted,
            )
        # A submitter uploads its own folders; the operator has none.
        uploads = is_jobs and resource.spec["submissionMode"].text != "HTTPMode"
        paths = (uri.text for uri in (env["working_dir"], *env["py_modules"].items))
        for path in filter(_is_literal, paths):
            if "://" not in path and not uploads:
                yield field.problem(f"{path!r} is not a URI, and nothing uploads it.")
            elif path.startswith(_REMOTE) and not _ARCHIVE.search(path):
                message = f"Ray fetches only an archive, and {path.partition('?')[0]!r} is none."
                yield field.problem(message, "Zip the folder, and give the .zip file's URI.")


@rule("setting-ignored", "warning", "Spell the key as Ray does, in snake_case.")
def setting_ignored(resource: Resource) -> Problems:
    """Ray ignores a misspelt, misplaced or retired key of a Serve config or a runtime env."""
    config, envs = resource.spec["serveConfigV2"], resource.runtime_envs
    holders = [config.yaml]
    for application in resource.applications:
        holders.append(application)
        for each in application["deployments"].items:
            holders += [each, each["ray_actor_options"], each["autoscaling_config"]]
            yield from _unread_keys(resource, each)
    for field, env in envs:
        for key in env.entries:
            if not _CAMEL_CASE.fullmatch(key) and (known := meant_field(key)):
                yield field.problem(f"A runtime env has no field {key}.", f"Write {known}.")
    for field, holder in (*envs, *((config, holder) for holder in holders)):
        for key in filter(_CAMEL_CASE.fullmatch, holder.entries):
            meant = re.sub("[A-Z]", r"_\g<0>", key).lower()
            yield field.problem(f"Ray has no setting {key}.", f"Write {meant}.")


@rule(
    "workers-never-ready", "warning", "Use proxy_location: EveryNode, or your own readinessProbe."
)
def workers_never_ready(resource: Resource) -> Problems:
    """A RayService's workers are probed through a Serve proxy that they do not run."""
    config = resource.spec["serveConfigV2"]
    location = config.yaml["proxy_location"].text
    probed = [g for g in resource.workers if g.most_replicas and not g.container["readinessProbe"]]
    if location in ("HeadOnly", "Disabled") and probed:
        yield config.problem(
            f"With proxy_location {location}, {probed[0]} runs no Serve proxy. The operator's "
            "readiness probe asks that proxy, so its Pods never become ready."
        )


@rule("serve-unreachable", "warning", "Give the port named serve the number in http_options.")
def serve_unreachable(resource: Resource) -> Problems:
    """Serve listens on a host or a port that the serve Service does not lead to."""
    config, head = resource.spec["serveConfigV2"], resource.head
    # A sidecar may stand between the Service and Serve.
    if not config or len(head.pod["containers"].items) != 1:
        return
    http, grpc = (config.yaml[f"{kind}_options"] for kind in ("http", "grpc"))
    if (host := http["host"].text) in LOOPBACK:
        message = f"Serve listens only on {host}, so no request reaches it through a Service."
        yield config.problem(message, "Remove host from http_options.")
    listens = http["port"].integer if http["port"] else SERVE_PORT
    if listens and (param := taken_ports(head).get(listens)):
        message = f"Serve cannot listen on port {listens}, which is Ray's {param}."
        yield config.problem(message, f"Choose another port in http_options, or move {param}.")
        return
    for group in resource.groups_with_pods:
        asked = group.ports.named("serve")["containerPort"]
        is_probed = group.is_head or not group.container["readinessProbe"]
        if is_probed and listens and listens != (number := asked.integer or SERVE_PORT):
            yield (asked or group.ports).problem(
                f"Serve listens on port {listens}, but the operator checks port {number} of "
                f"{group}, so it sends no requests there."
            )
    wanted, ports = grpc["port"].integer or _GRPC_PORT, head.ports
    name = ports.named(wanted, key="containerPort")["name"].text
    is_carried = name.partition("-")[0] == "serve" or resource.spec["serveService"]
    if grpc["grpc_servicer_functions"].items and not is_carried:
        yield ports.problem(
            f"The serve Service leaves out gRPC's port {wanted}, as it takes only the head's "
            "ports named serve or serve-….",
            f"List port {wanted} with the name serve-grpc.",
            severity="note" if name else None,  # the head's own Service has it
        )


@rule("no-group-has-gpus", "warning", "Give a group a limit of nvidia.com/gpu, or ask for none.")
def no_group_has_gpus(resource: Resource) -> Problems:
    """A job or a Serve deployment asks for GPUs, and no group has any."""
    if not resource.groups or any(g.gpus or g.announced_gpus for g in resource.groups):
        return
    for field, who, name, *_ in _demands(resource):
        if name == "GPU":
            yield field.problem(f"{who} waits for a GPU, and no group has one.")


@rule("no-pod-is-enough", "warning", "Ask for less, or give one group's Pods that much.")
def no_pod_is_enough(resource: Resource) -> Problems:
    """A job's entrypoint or a Serve replica asks for more than any one Pod has."""
    for field, who, name, wanted, _ in _demands(resource):
        offers = [offer(group, name) for group in resource.groups_with_pods]
        if not offers or None in offers:
            continue
        most = max(filter(None, offers), default=0)
        if wanted > most and (most or name != "GPU"):
            has = f"no Pod has more than {float(most):g}" if most else "no Pod has any"
            yield field.problem(
                f"{who} needs {float(wanted):g} of {name} on one Pod, but {has}, so it never "
                "starts."
            )


@rule("cluster-too-small", "warning", "Ask for less, or allow more workers.")
def cluster_too_small(resource: Resource) -> Problems:
    """Serve's replicas together ask for more than the cluster has at its largest."""
    config, groups = resource.spec["serveConfigV2"], resource.groups_with_pods
    if not config or config.yaml["target_capacity"]:
        return
    demands = list(_demands(resource))
    for name in dict.fromkeys(demand.name for demand in demands):
        asked = [demand for demand in demands if demand.name == name]
        offers = [offer(group, name) for group in groups]
        # One that fits no Pod has a finding already.
        if None in offers or max(d.amount for d in asked) > max(filter(None, offers), default=0):
            continue
        wanted = sum(demand.amount * demand.times for demand in asked)
        most = sum((n or 0) * g.most_pods for n, g in zip(offers, groups, strict=True))
        if wanted > most:
            limit = "at maxReplicas" if resource.autoscaled else "and no autoscaler"
            yield config.problem(
                f"Serve's replicas need {float(wanted):g} of {name} in all, but the cluster has "
                f"{float(most):g} {limit}, so some never start."
            )
    pods = sum(group.most_pods for group in groups)
    for deployment in (d for app in resource.applications for d in app["deployments"].items):
        each, count = deployment["max_replicas_per_node"].integer, _least_replicas(deployment)
        if each and 0 < each * pods < count:
            yield config.problem(
                f"The deployment {deployment['name'].text} has {count} replicas, but "
                f"max_replicas_per_node lets the cluster's Pods take only {each * pods}.",
                "Raise max_replicas_per_node, or allow more workers.",
            )


def _submitter_empties_rays_variable(job: Resource) -> bool:
    text = json.dumps(job.spec["runtimeEnvYAML"].yaml.value, default=str, skipkeys=True)
    return job.pastes_into_bash and RAYS_OWN in text.replace(f"'{RAYS_OWN}'", "")


def _from_base64(text: str) -> dict[str, Any] | None:
    try:
        return yaml_mapping(base64.b64decode("".join(text.split()), validate=True).decode())
    except ValueError:
        return None


def _unread_keys(resource: Resource, deployment: Field) -> Problems:
    config, who = resource.spec["serveConfigV2"], f"the deployment {deployment['name'].text}"
    for key, parent in _MISPLACED.items():
        if deployment[key]:
            yield config.problem(
                f"Ray ignores {key} directly under {who}.", f"Move it to {parent}."
            )
    for key, fix in _RETIRED.items() if resource.ray_is_at_least(_RETIRED_BY) else ():
        if deployment[key] or deployment["autoscaling_config", key]:
            yield config.problem(f"Ray {resource.ray_version} no longer reads {key} in {who}.", fix)


def _refused_by_serve(config: Field, application: Field) -> Problems:
    path, route = application["import_path"].text, application["route_prefix"].text
    if _is_literal(path) and not re.fullmatch(r"[^:]+[:.][^:]+", path):
        message = f"The import_path {path!r} does not name both a module and an application."
        yield config.problem(message, "Write it as module:application.")
    if _is_literal(route) and not re.fullmatch(r"/(.*[^/])?", route):
        message = f"Serve refuses the route_prefix {route!r}."
        yield config.problem(message, "Start it with a slash, and end it without one.")
    for deployment in application["deployments"].items:
        if deployment["num_replicas"].integer is not None and deployment["autoscaling_config"]:
            yield config.problem(
                f"The deployment {deployment['name'].text} has both a fixed num_replicas and an "
                "autoscaling_config, which Serve refuses.",
                "Remove num_replicas, or make it auto.",
            )
        yield from _bundle_clashes(config, deployment)
        if application["external_scaler_enabled"].is_true and deployment["autoscaling_config"]:
            message = "Serve refuses an autoscaling_config under external_scaler_enabled."
            yield config.problem(message, "Keep one of them.")
        least, most = (deployment["autoscaling_config", f"{n}_replicas"] for n in ("min", "max"))
        if most.integer is not None and (least.integer or 0) > most.integer:
            message = f"min_replicas of the deployment {deployment['name'].text} is too high."
            yield config.problem(message, "Keep it at or below max_replicas.")


def _bundle_clashes(config: Field, deployment: Field) -> Problems:
    first, who = deployment["placement_group_bundles", 0], deployment["name"].text
    if first and deployment["max_replicas_per_node"]:
        yield config.problem(
            f"Serve refuses max_replicas_per_node with placement_group_bundles, as {who} has.",
            "Remove max_replicas_per_node.",
        )
    for name, amount in _of_actor(deployment).items() if first else ():
        if (amount.quantity or 0) > (first[name].quantity or 0):
            yield config.problem(
                f"A replica of {who} runs in its first bundle, which has less {name} than its "
                "ray_actor_options ask for, so Serve refuses it.",
                f"Give the first bundle {name}: {amount.value}, or ask for less.",
            )


def _of_actor(deployment: Field) -> dict[str, Field]:
    options = deployment["ray_actor_options"]
    return {**options["resources"].entries, "CPU": options["num_cpus"], "GPU": options["num_gpus"]}


def _is_literal(text: str) -> bool:
    return bool(text) and "$" not in text and MASK not in text


def _demands(resource: Resource) -> Iterator[_RayDemand]:
    spec, groups = resource.spec, resource.groups_with_pods
    for name, key in (("CPU", "entrypointNumCpus"), ("GPU", "entrypointNumGpus")):
        if amount := spec[key].quantity:
            yield _RayDemand(spec[key], "The entrypoint", name, amount)
    custom, config = spec["entrypointResources"], spec["serveConfigV2"]
    for name, wanted in Field.of(json_mapping(custom.text) or {}).entries.items():
        if wanted.quantity:
            yield _RayDemand(custom, "The entrypoint", name, wanted.quantity)
    for application in resource.applications:
        for deployment in application["deployments"].items:
            who = f"The deployment {deployment['name'].text}"
            for (name, amount), times in _of_replica(deployment).items():
                yield _RayDemand(config, who, name, amount, times * _least_replicas(deployment))
        # Without GPUs, a model may be meant for TPUs or CPUs.
        if any(g.gpus for g in groups) and not any(g.chips for g in groups):
            for model in application["args", "llm_configs"].items:
                yield _RayDemand(config, "A model", "GPU", Fraction(1), _gpus_of_model(model))


def _of_replica(deployment: Field) -> Counter[tuple[str, Fraction]]:
    """Count what one Serve replica asks for. With bundles, it runs inside one of them."""
    own = _of_actor(deployment)
    bundles = [bundle.entries for bundle in deployment["placement_group_bundles"].items] or [own]
    return Counter((k, v.quantity) for bundle in bundles for k, v in bundle.items() if v.quantity)


def _gpus_of_model(model: Field) -> int:
    """Count the GPUs that Ray Serve LLM takes: one for each shard, unless it is given bundles."""
    if any(model[key] for key in ("placement_group_config", "resources_per_bundle", "use_cpu")):
        return 0
    sizes = (model["engine_kwargs", f"{kind}_parallel_size"] for kind in ("tensor", "pipeline"))
    shards = math.prod(size.integer or 1 for size in sizes)
    return shards * _least_replicas(model["deployment_config"])


def _least_replicas(deployment: Field) -> int:
    stated = (deployment["num_replicas"], deployment["autoscaling_config", "min_replicas"])
    return next((count.integer for count in stated if count.integer is not None), 1)


def offer(group: RayGroup, name: str) -> Fraction | int | None:
    """Return how much of a Ray resource a Pod has, or None if the manifest does not say."""
    if group.starts_ray_itself or group.env("RAY_OVERRIDE_RESOURCES"):
        return None
    if stated := group.spec["resources", name]:
        return stated.quantity
    if name in ("CPU", "GPU") and (param := group.params[f"num-{name.lower()}s"]):
        return whole_number(param.text)
    if name == "CPU":
        cpus = group.limit("cpu").quantity
        return math.ceil(cpus) if cpus else None
    if name == "GPU":
        return group.gpus
    param = group.params["resources"]
    custom = json_mapping(shell_word(param.text)) if param else {}
    if custom is None or name in custom:
        return Field.of(custom or {})[name].quantity
    if name == "TPU":
        return group.chips
    return None if _DETECTED.fullmatch(name) else 0
