"""A RayCluster, RayJob or RayService and its groups, as the rules read them."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any
from unicodedata import normalize

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import (
    MAX_REPLICAS,
    dig,
    dig_mapping,
    dig_text,
    dig_texts,
    hosts_per_replica,
    pods_per_claim,
    replica_bounds,
    wanted_replicas,
)
from kuberay_nb._doctor.field import Field, whole_number
from kuberay_nb._spec import code_files, images, submitter
from kuberay_nb._spec.options.container import AUTH_MODE_ENV, AUTH_TOKEN_ENV, chips_of
from kuberay_nb._spec.spill_volume import mount_holding

CLUSTER_PATHS = {
    "RayCluster": ("spec",),
    "RayJob": ("spec", "rayClusterSpec"),
    "RayService": ("spec", "rayClusterConfig"),
}
# Kubernetes' random names have no vowels, so `demo-train` is no cluster of the job `demo`.
_CLUSTER_SUFFIX = "(-raycluster)?-[bcdfghjklmnpqrstvwxz2456789]{5}"
PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
TOKEN_ENV = (AUTH_TOKEN_ENV, "RAY_AUTH_TOKEN_PATH", "RAY_ENABLE_K8S_TOKEN_AUTH")
TLS_ENV = ("RAY_USE_TLS", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")


class Resource:
    """The manifest of a RayCluster, RayJob or RayService, however malformed."""

    def __init__(
        self, manifest: Mapping[str, Any], config_maps: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self.config_maps = config_maps
        self.top = Field.of(manifest)
        self.kind = ray_kind(manifest) or "RayCluster"
        self.name = self.top["metadata", "name"]
        self.labels = self.top["metadata", "labels"]
        self.annotations = self.top["metadata", "annotations"]
        self.spec = self.top["spec"]
        self.cluster = self.top[CLUSTER_PATHS[self.kind]]
        self.borrowed = self.spec["clusterSelector", labels.RAY_CLUSTER]
        """The name of the running cluster that a RayJob uses, in place of one of its own."""
        self.plural = f"{self.kind.lower()}s"
        self.autoscaled = self.cluster["enableInTreeAutoscaling"].is_true
        head, workers = self.cluster["headGroupSpec"], self.cluster["workerGroupSpecs"].items
        self.head = RayGroup(self, head, head["template"], is_head=True)
        self.workers = [RayGroup(self, worker, worker["template"]) for worker in workers]
        self.groups = [group for group in (self.head, *self.workers) if group.spec.entries]

    @property
    def python_files(self) -> list[str]:
        """The text of the Python files that its Pods mount, where their ConfigMaps are known."""
        mounted = code_files.mounted_config_maps(self.cluster.value)
        return [
            text
            for config_map in self.config_maps
            if dig_text(config_map, "metadata", "name") in mounted
            for name, text in dig_texts(config_map, "data").items()
            if name.endswith(".py")
        ]

    @cached_property
    def applications(self) -> list[Field]:
        """Those of a RayService's Serve config."""
        return self.spec["serveConfigV2"].yaml["applications"].items

    @property
    def runtime_envs(self) -> list[tuple[Field, Field]]:
        """Each runtime env, after the field whose text holds it."""
        of_job, config = self.spec["runtimeEnvYAML"], self.spec["serveConfigV2"]
        return [(of_job, of_job.yaml), *((config, app["runtime_env"]) for app in self.applications)]

    @property
    def silenced(self) -> set[str]:
        """The codes that the resource's annotation says to ignore."""
        return set(self.annotations[labels.IGNORE].text.replace(",", " ").split())

    @property
    def groups_with_pods(self) -> list[RayGroup]:
        return [] if self.borrowed else [group for group in self.groups if group.most_replicas]

    @cached_property
    def submitters(self) -> list[Submitter]:
        """Its one submitter, or none."""
        return [Submitter(self)] if self.has_submitter else []

    @property
    def pods_per_claim(self) -> Counter[str]:
        """How many Pods may mount each claim."""
        return pods_per_claim({"spec": self.cluster.value})

    @property
    def has_submitter(self) -> bool:
        """Whether the operator starts a Kubernetes Job to submit this RayJob."""
        return self.kind == "RayJob" and self.spec["submissionMode"].text in ("", "K8sJobMode")

    @property
    def pastes_into_bash(self) -> bool:
        """Whether the operator puts this RayJob's entrypoint and runtime env in a line of bash."""
        submits = self.has_submitter or self.spec["submissionMode"].text == "SidecarMode"
        return submits and not self.spec["submitterPodTemplate", "spec", "containers", 0, "command"]

    def makes_cluster(self, name: str) -> bool:
        """Whether KubeRay would give this name to its RayCluster."""
        suffix = "" if self.kind == "RayCluster" else _CLUSTER_SUFFIX
        return bool(re.fullmatch(re.escape(self.name.text) + suffix, name))

    @property
    def ray_version(self) -> str | None:
        """The head image's Ray version, or `rayVersion` if the tag gives none."""
        declared = self.cluster["rayVersion"].text
        known = declared if images.version_tuple(declared) else None
        return images.image_ray_version(self.head.image.text) or known

    def ray_is_before(self, release: tuple[int, int]) -> bool:
        return images.is_before(self.ray_version, release)

    def ray_is_at_least(self, release: tuple[int, int]) -> bool:
        return self.ray_version is not None and not self.ray_is_before(release)


class RayGroup:
    """The head, or one worker group. Its `container` is Ray's: the first, whatever its name."""

    def __init__(
        self, resource: Resource, spec: Field, template: Field, *, is_head: bool = False
    ) -> None:
        self.resource, self.spec, self.template, self.is_head = resource, spec, template, is_head
        self.name = labels.HEAD_GROUP if is_head else spec["groupName"].text
        self.params = spec["rayStartParams"]
        self.annotations = template["metadata", "annotations"]
        self.pod = pod = template["spec"]
        self.selector, self.volumes = pod["nodeSelector"], pod["volumes"]
        self.containers = [*pod["containers"].items, *pod["initContainers"].items]
        self.container = ray = pod["containers", 0]
        self.sidecars = pod["containers"].items[1:]
        self.image, self.ports, self.mounts = ray["image"], ray["ports"], ray["volumeMounts"]
        self.limits = ray["resources", "limits"]
        self.command_parts = [*ray["command"].items, *ray["args"].items]
        self.command = command_line(ray)

        self.hosts = 1 if is_head else min(hosts_per_replica(spec.value), MAX_REPLICAS)
        self.replicas = 1 if is_head else wanted_replicas(spec.value)
        scales = resource.autoscaled and not is_head
        self.most_replicas = replica_bounds(spec.value)[1] if scales else self.replicas
        self.pod_count = self.replicas * self.hosts
        self.most_pods = self.most_replicas * self.hosts
        self.chips = chips_of(spec.value)

    def __str__(self) -> str:
        return "the head" if self.is_head else f"group {self.name!r}"

    @property
    def is_multi_host_slice(self) -> bool:
        return bool(self.chips) and self.hosts > 1

    @property
    def gpus(self) -> Fraction:
        """The GPUs of Ray's container, of any make or MIG profile."""
        limits = self.limits.entries
        amounts = (limits[key] for key in limits if "gpu" in key.lower() or "/mig-" in key)
        return sum(filter(None, (amount.quantity for amount in amounts)), Fraction(0))

    @property
    def announced_gpus(self) -> bool:
        """Whether the manifest itself tells Ray of GPUs."""
        stated = self.spec["resources", "GPU"].quantity
        return bool(stated or whole_number(self.params["num-gpus"].text))

    @property
    def starts_ray_itself(self) -> bool:
        """Whether it has its own `ray start`, so that the operator's parameters do not count."""
        return "ray start" in self.command

    def env(self, name: str) -> Field:
        return self.container["env"].named(name)

    @property
    def auth_mode(self) -> str | None:
        """Ray's auth mode: "" if unset, None if unseen. The operator keeps a variable's value."""
        variable = self.env(AUTH_MODE_ENV)
        stated = variable["value"].text.lower() or self.resource.cluster["authOptions", "mode"].text
        return (
            None if variable["valueFrom"] or (self.container["envFrom"] and not stated) else stated
        )

    @property
    def uses_tls(self) -> bool:
        return self.env(TLS_ENV[0])["value"].text.lower() in ("1", "true")

    def security(self, container: Field, key: str) -> Field:
        """A setting of a container's securityContext, or else of its Pod's."""
        return container["securityContext", key] or self.pod["securityContext", key]

    def mount_of(self, path: str) -> Field:
        """The mount of Ray's container that holds a path; absent if the image does."""
        return mount_of(self.container, path)

    def volume_at(self, path: str) -> Field:
        """The volume behind that mount."""
        return self.volumes.named(self.mount_of(path)["name"].text)

    def limit(self, resource: str) -> Field:
        return limit_of(self.container, resource)


class Submitter(RayGroup):
    """A RayJob's submitter, as a group of one Pod. On a borrowed cluster it lacks an image."""

    def __init__(self, job: Resource) -> None:
        own = job.spec["submitterPodTemplate"]
        usual = {"containers": [{**submitter.CONTAINER, "image": job.head.image.text}]}
        template = {**dig_mapping(own.value), "spec": dig_mapping(own.value, "spec") or usual}
        spec = {"groupName": "(submitter)", "replicas": 1, "maxReplicas": 1, "template": template}
        super().__init__(job, replace(job.spec, value=spec), replace(own, value=template))

    def __str__(self) -> str:
        return "the submitter"


def ray_kind(manifest: object) -> str | None:
    """Return a manifest's kind, guessing if `kind` is misspelt or absent; None if not KubeRay's."""
    typed = dig_text(manifest, "kind")
    if typed is None:
        is_rays = str(dig(manifest, "apiVersion")).startswith("ray.io/")
        held = (kind for kind, path in reversed(CLUSTER_PATHS.items()) if dig(manifest, *path))
        return next(held, None) if is_rays else None
    kinds = {kind.lower(): kind for kind in CLUSTER_PATHS}
    close = difflib.get_close_matches(normalize("NFKC", typed).lower(), kinds, n=1, cutoff=0.85)
    return kinds[close[0]] if close else None


def container_named(pod: Field, name: str) -> Field:
    return pod["containers"].named(name) or pod["initContainers"].named(name)


def limit_of(container: Field, resource: str) -> Field:
    """A container's limit, or else its request."""
    limit, request = (container["resources", side, resource] for side in ("limits", "requests"))
    return request if request and not limit else limit


def command_line(container: Field) -> str:
    """A container's command and args, joined as the operator joins them."""
    return " ".join(part.text for key in ("command", "args") for part in container[key].items)


def mount_of(container: Field, path: str) -> Field:
    mounts = container["volumeMounts"]
    held = mount_holding(container.value, path)
    return next((m for m in mounts.items if held and m.value is held), mounts[len(mounts.items)])


def own_claims(pod: Field) -> list[str]:
    """The names of the claims that are made for a Pod's ephemeral volumes."""
    volumes = (volume for volume in pod["spec", "volumes"].items if volume["ephemeral"])
    return [f"{pod['metadata', 'name'].text}-{volume['name'].text}" for volume in volumes]


def claim_template(volume: Field) -> Field:
    """The spec of the claim that is made for an ephemeral volume."""
    return volume["ephemeral", "volumeClaimTemplate", "spec"]
