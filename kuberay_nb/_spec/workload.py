"""What a RayJob and a RayService share: a cluster inside them, and files beside them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig, dig_mapping, plain_copy, put
from kuberay_nb._spec import code_files
from kuberay_nb._spec.base import ResourceSpec, name_of, refuse_unknown
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.options import cluster as cluster_options

W = TypeVar("W", bound="WorkloadSpec")

COMMON_KEYWORDS = ("name", "cluster", "files", "namespace", "labels", "scheduler")
_NAMESPACE = ("metadata", "namespace")


class WorkloadSpec(ResourceSpec):
    """The base of `JobSpec` and `ServiceSpec`."""

    _CLUSTER: ClassVar[tuple[str, str]]
    _KEYWORDS: ClassVar[tuple[str, ...]]
    _mounted: tuple[Tree, ...] = ()
    """The ConfigMaps that its Pods mount and that are created with it."""

    @property
    def files(self) -> dict[str, str | bytes]:
        """What `files=` gave, by path: text, or bytes for a binary file."""
        volume = code_files.volume_in(self._body())
        name = dig(volume, "configMap", "name")
        held = {name_of(config_map): config_map for config_map in self._mounted}.get(name)
        return code_files.unpack(held, volume) if held and volume else {}

    def replace(self: W, **changes: Any) -> W:
        """A copy with these keywords changed, and only what follows from them."""
        refuse_unknown(type(self), changes, self._KEYWORDS)
        spec = self._with_manifest(self.to_manifest())
        cluster_options.write_metadata(spec._manifest, _only(changes, "name"))
        if "cluster" in changes:
            spec._write_cluster(changes["cluster"])
            if isinstance(changes["cluster"], ClusterSpec):
                spec._share_placeholders(changes["cluster"])
        metadata = _only(changes, "namespace", "labels", "scheduler")
        cluster_options.write_metadata(spec._manifest, metadata)
        spec._write_files(changes, self)
        spec._write_own(changes, self)
        if spec._body() and not self._body():
            # What a reader looks for first goes before the long cluster.
            fields, cluster = spec._manifest["spec"], self._CLUSTER[1]
            fields[cluster] = fields.pop(cluster)
        spec._refuse_new_problems(self)
        return spec

    def _build(self, keywords: Mapping[str, Any], *, required: tuple[str, ...]) -> None:
        refuse_unknown(type(self), keywords["unknown"], self._KEYWORDS)
        if isinstance(keywords["name"], Mapping):
            kind = type(self).__name__
            raise InvalidSpec(f"{kind} takes a name. For a dict, call its from_manifest().")
        changes = {
            k: keywords[k] for k in self._KEYWORDS if k in required or keywords[k] is not None
        }
        if "labels" in changes and isinstance(cluster := changes["cluster"], ClusterSpec):
            labels = {**cluster.labels, **arguments.labels(changes.pop("labels"), "labels")}
            changes["cluster"] = cluster.replace(labels=labels)
        base = {"apiVersion": "ray.io/v1", "kind": self._KIND, "metadata": {}, "spec": {}}
        vars(self).update(vars(self.from_manifest(base).replace(**changes)))

    def _configmaps(self) -> tuple[Tree, ...]:
        return tuple(plain_copy(self._mounted))

    def _keep_mounted(self, config_maps: Iterable[Tree]) -> None:
        wanted = code_files.mounted_config_maps(self._body())
        by_name = {name_of(held): held for held in config_maps if name_of(held) in wanted}
        vars(self)["_mounted"] = tuple(by_name.values())

    def _body(self) -> Any:
        return dig(self._manifest, *self._CLUSTER)

    def _cluster_view(self) -> ClusterSpec:
        body = plain_copy(dig_mapping(self._manifest, *self._CLUSTER))
        code_files.unmount(body)
        own = dig_mapping(self._manifest, "metadata")
        metadata = plain_copy(_only(own, "name", "namespace", "labels", "annotations"))
        top = {"apiVersion": "ray.io/v1", "kind": "RayCluster"}
        view = ClusterSpec._view({**top, "metadata": metadata, "spec": body})
        view._share_placeholders(self)
        return view

    def _write_cluster(self, cluster: object) -> None:
        if not isinstance(cluster, ClusterSpec):
            raise InvalidSpec(f"cluster must be a ClusterSpec(...), not {type(cluster).__name__}.")
        manifest = cluster.to_manifest()
        if self.name and cluster.name != self.name:
            cluster_options.write_metadata(manifest, {"name": self.name})
        put(self._manifest, self._CLUSTER, dig(manifest, "spec", default={}))
        # The inner cluster has no metadata: KubeRay gives it this resource's.
        if cluster.namespace:
            put(self._manifest, _NAMESPACE, cluster.namespace)
        if cluster.scheduler not in (None, self.scheduler):
            cluster_options.write_metadata(self._manifest, {"scheduler": None})
        for part in ("labels", "annotations"):
            for key, value in dig_mapping(manifest, "metadata", part).items():
                put(self._manifest, ("metadata", part, key), value)

    def _write_files(self, changes: Mapping[str, Any], old: WorkloadSpec) -> None:
        body, config_maps = self._body(), list(self._mounted)
        volume = code_files.volume_in(old._body())
        # Each resource has a ConfigMap of its own, which goes when it does.
        repack = "files" in changes or bool(self.name != old.name and old.files)
        if repack:
            volume = None
            if files := code_files.gather(changes.get("files", old.files)):
                config_map, volume = code_files.pack(files, owner=self.name or "ray")
                put(config_map, _NAMESPACE, self.namespace)
                config_maps.append(config_map)
        if repack or "cluster" in changes:
            if volume and not code_files.groups_in(body):
                raise InvalidSpec(
                    f"Files need a cluster of the {self._KIND}'s own, to mount them in. In "
                    "Python, use cluster.submit(command, working_dir=...) on a running cluster."
                )
            if volume:
                code_files.mount(body, volume)
            else:
                code_files.unmount(body)
        if self.namespace != old.namespace:
            config_maps = plain_copy(config_maps)
            for config_map in config_maps:
                put(config_map, _NAMESPACE, self.namespace)
        self._keep_mounted(config_maps)

    def _write_own(self: W, changes: Mapping[str, Any], old: W) -> None:
        raise NotImplementedError

    def _problems(self) -> list[str]:
        is_multi_host = any(group.hosts > 1 for group in self._cluster_view().workers)
        longest = cluster_options.longest_name(self._KIND, is_multi_host=is_multi_host)
        if len(self.name) <= longest:
            return []
        holder = f"{self._KIND} with a multi-host slice" if is_multi_host else self._KIND
        return [
            f"The name {self.name!r} has {len(self.name)} characters. For a {holder} use at most "
            f"{longest}."
        ]

    def _describe(self, first: str, shown: Mapping[str, object]) -> str:
        common = {"files": list(self.files), "namespace": self.namespace}
        values = {**shown, **common, "scheduler": self.scheduler}
        values["cluster"] = values.pop("cluster")
        lines = [repr(self.name), *([first] if first else [])]
        lines += [f"{keyword}={value!r}" for keyword, value in values.items() if value]
        indented = "".join(f"\n{line}," for line in lines).replace("\n", "\n    ")
        return f"{type(self).__name__}({indented}\n)"


def _only(mapping: Mapping[str, Any], *keys: str) -> Tree:
    return {key: mapping[key] for key in keys if key in mapping}
