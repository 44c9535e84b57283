"""A RayService design."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig_items, dig_mapping, dig_text, plain_copy, put
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.code_files import Files
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.runtime_env import clean_runtime_env, yaml_mapping
from kuberay_nb._spec.scheduler import Scheduler
from kuberay_nb._spec.workload import COMMON_KEYWORDS, WorkloadSpec

_CONFIG = ("spec", "serveConfigV2")
_OF_ONE_APPLICATION = ("import_path", "route_prefix", "runtime_env")


class ServiceSpec(WorkloadSpec):
    """An immutable RayService manifest: Ray Serve applications, and the cluster that runs them.

    Give one application by its `import_path`, such as `"app:app"`, or any number as
    `applications`, in Serve's own config format. `files` are paths, or contents by name, of at
    most 1 MiB, which every Pod can import.

    Example:
        kn.ServiceSpec("chat", "app:app", cluster=spec, files=["app.py"])
    """

    _KIND = "RayService"
    _CLUSTER = ("spec", "rayClusterConfig")
    _KEYWORDS = (*COMMON_KEYWORDS, "applications", *_OF_ONE_APPLICATION)

    def __init__(
        self,
        name: str,
        import_path: str | None = None,
        *,
        cluster: ClusterSpec,
        files: Files | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        route_prefix: str | None = None,
        applications: Sequence[Mapping[str, Any]] | None = None,
        scheduler: Scheduler | None = None,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        **unknown: object,
    ) -> None:
        if (import_path is None) == (applications is None):
            raise InvalidSpec("Give either an import_path, such as 'app:app', or applications=.")
        self._build(locals(), required=("name", "cluster"))

    @property
    def cluster(self) -> ClusterSpec:
        """Its cluster, under the service's name and without the files."""
        return self._cluster_view()

    @property
    def applications(self) -> tuple[dict[str, Any], ...]:
        """Serve's config of each application, as copies that are yours to change."""
        return tuple(dict(application) for application in dig_items(self._config(), "applications"))

    @property
    def import_path(self) -> str | None:
        """Where the first application's code is."""
        return dig_text(self.applications, 0, "import_path")

    @property
    def route_prefix(self) -> str | None:
        """The path under which the first application answers. None if it has no route."""
        first = dig_mapping(self.applications, 0)
        return dig_text(first, "route_prefix") if "route_prefix" in first else "/"

    @property
    def runtime_env(self) -> dict[str, Any]:
        """The first application's runtime env."""
        return dict(dig_mapping(self.applications, 0, "runtime_env"))

    def __repr__(self) -> str:
        # A runtime env or an application's arguments may hold credentials, so only names show.
        if len(self.applications) != 1:
            names = [application.get("name", "default") for application in self.applications]
            return self._describe("", {"applications": names, "cluster": self.cluster})
        shown = {"route_prefix": self.route_prefix, "runtime_env": list(self.runtime_env)}
        return self._describe(repr(self.import_path), {**shown, "cluster": self.cluster})

    def _config(self) -> Tree | None:
        return yaml_mapping(dig_text(self._manifest, *_CONFIG) or "")

    def _write_own(self, changes: Mapping[str, Any], old: ServiceSpec) -> None:
        of_one = {key: changes[key] for key in _OF_ONE_APPLICATION if key in changes}
        if not of_one and "applications" not in changes:
            return
        config, applications = self._config(), list(self.applications)
        if "applications" in changes:
            applications = _clean_applications(changes["applications"])
        elif config is None:
            raise InvalidSpec(
                "serveConfigV2 is not valid YAML. Fix it. In Python, applications= replaces it."
            )
        if of_one and len(applications) > 1:
            raise InvalidSpec(
                f"There are {len(applications)} applications, so set {next(iter(of_one))} in the "
                "one that you mean. In Python, that is in applications=."
            )
        if of_one:
            applications = [
                _edited(applications[0] if applications else {"name": self.name}, of_one)
            ]
        if applications != list(self.applications):
            text = yaml_text.dump({**(config or {}), "applications": applications})
            put(self._manifest, _CONFIG, text)


def _clean_applications(given: object) -> list[Tree]:
    if not isinstance(given, list | tuple) or not given:
        raise InvalidSpec("applications must be a list, like [{'import_path': 'app:app'}].")
    cleaned = []
    for entry in given:
        application = plain_copy(arguments.mapping(entry, "Each application"))
        checked = {k: v for k in _OF_ONE_APPLICATION if (v := application.get(k))}
        cleaned.append(_edited(application, {"import_path": None, **checked}))
        for deployment in dig_items(application, "deployments"):
            options = deployment.get("ray_actor_options")
            if isinstance(options, dict) and "runtime_env" in options:
                options["runtime_env"] = clean_runtime_env(options["runtime_env"])
    return cleaned


def _edited(application: Tree, changes: Mapping[str, Any]) -> Tree:
    if "import_path" in changes:
        path = changes["import_path"]
        if not (isinstance(path, str) and re.fullmatch(r"[\w.-]+[:.][\w.]+", path)) or re.search(
            r"\.py(:|$)", path
        ):
            raise InvalidSpec(
                "import_path must name a module and the application in it: 'app:app' for the "
                "variable app in app.py."
            )
        application["import_path"] = path
    if "route_prefix" in changes:
        route = changes["route_prefix"]
        if route is not None and not re.fullmatch(
            r"/(.*[^/])?", arguments.text(route, "route_prefix")
        ):
            raise InvalidSpec("route_prefix must start with a slash and end without, like '/api'.")
        put(application, ("route_prefix",), route)
    if "runtime_env" in changes:
        put(application, ("runtime_env",), clean_runtime_env(changes["runtime_env"]) or None)
    return application
