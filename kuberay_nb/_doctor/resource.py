"""A RayCluster, RayJob or RayService and its groups, as the rules read them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any
from unicodedata import normalize

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import (
    dig,
    dig_text,
    dig_texts,
    hosts_per_replica,
    replica_bounds,
    wanted_replicas,
)
from kuberay_nb._doctor.field import Field, whole_number
from kuberay_nb._spec import code_files, images
from kuberay_nb._spec.options.container import AUTH_MODE_ENV

CLUSTER_PATHS = {
    "RayCluster": ("spec",),
    "RayJob": ("spec", "rayClusterSpec"),
    "RayService": ("spec", "rayClusterConfig"),
}
TLS_ENV = ("RAY_USE_TLS", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")


class Resource:
    """The manifest of a RayCluster, RayJob or RayService, however malformed."""

    def __init__(
        self, manifest: Mapping[str, Any], config_maps: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self._config_maps = config_maps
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
        self.head = RayGroup(self, self.cluster["headGroupSpec"], is_head=True)
        workers = self.cluster["workerGroupSpecs"].items
        self.workers = [RayGroup(self, worker, is_head=False) for worker in workers]
        self.groups = [group for group in (self.head, *self.workers) if group.spec.entries]

    @property
    def python_files(self) -> list[str]:
        """The text of the Python files that its Pods mount, where their ConfigMaps are known."""
        mounted = code_files.mounted_config_maps(self.cluster.value)
        return [
            text
            for config_map in self._config_maps
            if dig_text(config_map, "metadata", "name") in mounted
            for name, text in dig_texts(config_map, "data").items()
            if name.endswith(".py")
        ]

    @property
    def silenced(self) -> set[str]:
        """The codes that the resource's annotation says to ignore."""
        return set(self.annotations[labels.IGNORE].text.replace(",", " ").split())

    @property
    def groups_with_pods(self) -> list[RayGroup]:
        return [] if self.borrowed else [group for group in self.groups if group.most_replicas]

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
        suffix = "" if self.kind == "RayCluster" else "(-raycluster)?-[a-z0-9]{5}"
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


@dataclass(frozen=True, eq=False)
class RayGroup:
    """The head, or one worker group."""

    resource: Resource
    spec: Field
    is_head: bool

    @property
    def name(self) -> str:
        return labels.HEAD_GROUP if self.is_head else self.spec["groupName"].text

    def __str__(self) -> str:
        return "the head" if self.is_head else f"group {self.name!r}"

    @cached_property
    def pod(self) -> Field:
        return self.spec["template", "spec"]

    @cached_property
    def container(self) -> Field:
        """Ray's container, which is the first, whatever its name."""
        return self.pod["containers", 0]

    @cached_property
    def containers(self) -> list[Field]:
        return [*self.pod["containers"].items, *self.pod["initContainers"].items]

    @property
    def sidecars(self) -> list[Field]:
        return self.pod["containers"].items[1:]

    @property
    def image(self) -> Field:
        return self.container["image"]

    @property
    def ports(self) -> Field:
        return self.container["ports"]

    @property
    def mounts(self) -> Field:
        return self.container["volumeMounts"]

    @property
    def volumes(self) -> Field:
        return self.pod["volumes"]

    @property
    def annotations(self) -> Field:
        return self.spec["template", "metadata", "annotations"]

    @property
    def params(self) -> Field:
        return self.spec["rayStartParams"]

    @property
    def selector(self) -> Field:
        return self.pod["nodeSelector"]

    @property
    def limits(self) -> Field:
        return self.container["resources", "limits"]

    @property
    def hosts(self) -> int:
        return 1 if self.is_head else hosts_per_replica(self.spec.value)

    @property
    def replicas(self) -> int:
        return 1 if self.is_head else wanted_replicas(self.spec.value)

    @property
    def most_replicas(self) -> int:
        scales = self.resource.autoscaled and not self.is_head
        return replica_bounds(self.spec.value)[1] if scales else self.replicas

    @property
    def pod_count(self) -> int:
        return self.replicas * self.hosts

    @property
    def most_pods(self) -> int:
        return self.most_replicas * self.hosts

    @property
    def chips(self) -> Fraction:
        """TPU chips for each Pod; tpu7x may split them between containers."""
        amounts = (limit_of(c, labels.TPU_RESOURCE) for c in self.pod["containers"].items)
        return sum(filter(None, (amount.quantity for amount in amounts)), Fraction(0))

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
    def command_parts(self) -> list[Field]:
        return [*self.container["command"].items, *self.container["args"].items]

    @property
    def command(self) -> str:
        return command_line(self.container)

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

    def mount_of(self, path: str) -> Field:
        """The mount of Ray's container that holds a path; absent if the image does."""
        return mount_of(self.container, path)

    def limit(self, resource: str) -> Field:
        return limit_of(self.container, resource)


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
    around = [
        m for m in mounts.items if f"{path}/".startswith(m["mountPath"].text.rstrip("/") + "/")
    ]
    return max(around, key=lambda m: len(m["mountPath"].text), default=mounts[len(mounts.items)])


def own_claims(pod: Field) -> list[str]:
    """The names of the claims that are made for a Pod's ephemeral volumes."""
    volumes = (volume for volume in pod["spec", "volumes"].items if volume["ephemeral"])
    return [f"{pod['metadata', 'name'].text}-{volume['name'].text}" for volume in volumes]


def claim_template(volume: Field) -> Field:
    """The spec of the claim that is made for an ephemeral volume."""
    return volume["ephemeral", "volumeClaimTemplate", "spec"]
