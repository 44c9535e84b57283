"""Install the ray.io CRDs: the built-in ones, or KubeRay's own from a folder."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path

import yaml

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig
from kuberay_nb._sandbox.api import AsyncClient, Object, has_condition
from kuberay_nb._spec.schema import (
    ANY,
    INT_OR_TEXT,
    QUANTITY,
    TEXT,
    TEXT_MAP,
    TEXTS,
    fields,
    spec_schemas,
)

_KEPT_KEYS = ("type", "format", "required", "x-kubernetes-list-type", "x-kubernetes-list-map-keys")

_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


async def install_crds(api: AsyncClient, crds: list[Object] | None) -> None:
    """Create these CRDs, or the built-in ones, and wait until they are served."""
    if crds is None:
        core = await api.get("/openapi/v3/api/v1")
        crds = built_in_crds(core["components"]["schemas"])
    await asyncio.gather(*(_install(api, crd) for crd in crds))


def read_crds(folder: Path) -> list[Object]:
    """Read every CRD in a folder's YAML files, which must include RayCluster."""
    files = sorted([*folder.glob("*.yaml"), *folder.glob("*.yml")])
    documents = [document for file in files for document in read_documents(file)]
    crds = [found for found in documents if found.get("kind") == "CustomResourceDefinition"]
    if not any(dig(crd, "metadata", "name") == "rayclusters.ray.io" for crd in crds):
        raise InvalidSpec(
            f"No YAML file in {folder} defines rayclusters.ray.io. "
            "Name the folder ray-operator/config/crd/bases of a KubeRay release."
        )
    return crds


def read_documents(file: Path) -> list[Object]:
    """Read the mappings in a YAML file."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return [one for one in yaml.load_all(file.read_bytes(), loader) if isinstance(one, dict)]
    except yaml.YAMLError as error:
        raise InvalidSpec(f"{file} is not valid YAML: {error}") from error


def built_in_crds(openapi_schemas: Mapping[str, Object]) -> list[Object]:
    """Build the three CRDs from our schemas and the API server's own core/v1 types."""
    specs = spec_schemas(_CoreTypes(openapi_schemas))
    age = _column("age", ".metadata.creationTimestamp", "date")
    cluster_columns = [
        _column("desired workers", ".status.desiredWorkerReplicas", "integer"),
        _column("available workers", ".status.availableWorkerReplicas", "integer"),
        _column("cpus", ".status.desiredCPU"),
        _column("memory", ".status.desiredMemory"),
        _column("gpus", ".status.desiredGPU"),
        _column("tpus", ".status.desiredTPU", wide=True),
        _column("status", ".status.state"),
        age,
        _column("head pod IP", ".status.head.podIP", wide=True),
        _column("head service IP", ".status.head.serviceIP", wide=True),
    ]
    job_columns = [
        _column("job status", ".status.jobStatus"),
        _column("deployment status", ".status.jobDeploymentStatus"),
        _column("ray cluster name", ".status.rayClusterName"),
        _column("start time", ".status.startTime"),
        _column("end time", ".status.endTime"),
        age,
    ]
    service_columns = [
        _column("service status", ".status.serviceStatus"),
        _column("num serve endpoints", ".status.numServeEndpoints"),
    ]
    return [
        _crd("RayCluster", specs["RayCluster"], cluster_columns),
        _crd("RayJob", specs["RayJob"], job_columns),
        _crd("RayService", specs["RayService"], service_columns),
    ]


class _CoreTypes:
    """Turns core/v1 types into the self-contained schemas that a CRD needs."""

    def __init__(self, schemas: Mapping[str, Object]) -> None:
        self._schemas = schemas
        metadata = fields(
            name=TEXT, namespace=TEXT, labels=TEXT_MAP, annotations=TEXT_MAP, finalizers=TEXTS
        )
        self._special = {"Quantity": QUANTITY, "IntOrString": INT_OR_TEXT, "ObjectMeta": metadata}

    def __call__(self, name: str) -> Object:
        return self._inline({"$ref": f"io.k8s.api.core.v1.{name}"})

    def _inline(self, schema: Object) -> Object:
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            name = reference.rpartition("/")[2]
            return self._special.get(name.rpartition(".")[2]) or self._inline(self._schemas[name])
        result = {key: schema[key] for key in _KEPT_KEYS if key in schema}
        for key in schema.keys() & {"items", "additionalProperties"}:
            result[key] = self._inline(schema[key])
        for name, field in schema.get("properties", {}).items():
            # The document also gives Go's zero values as defaults, which would hide an omission.
            real_default = name not in schema.get("required", ()) and field.get("default", {}) != {}
            default = {"default": field["default"]} if real_default else {}
            result.setdefault("properties", {})[name] = {**self._inline(field), **default}
        return result


def _crd(kind: str, spec: Object, columns: list[Object]) -> Object:
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": fields(spec=spec, status=ANY)},
    }
    return {
        "metadata": {"name": f"{plural}.ray.io"},
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "categories": ["all"]},
            "versions": [version],
        },
    }


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Object:
    return {"name": name, "jsonPath": path, "type": kind, "priority": int(wide)}


async def _install(api: AsyncClient, crd: Object) -> None:
    crd = await api.create(_PATH, crd)
    while not has_condition(crd, "Established"):
        await asyncio.sleep(0.1)
        crd = await api.get(f"{_PATH}/{crd['metadata']['name']}")
