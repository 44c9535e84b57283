"""URL paths of API resources."""

from __future__ import annotations

from urllib.parse import quote

RAY_API = "/apis/ray.io/v1"
ALL_PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"
STORAGE_CLASSES = "/apis/storage.k8s.io/v1/storageclasses"


def core(namespace: str, *parts: str) -> str:
    """For example `core("ml", "pods", name, "log")`."""
    return namespaced("/api/v1", namespace, *parts)


def ray(namespace: str, *parts: str) -> str:
    """For example `ray("ml", "rayclusters", name)`."""
    return namespaced(RAY_API, namespace, *parts)


def namespaced(api: str, *parts: str) -> str:
    return "/".join([api, "namespaces", *(quote(part, safe=":") for part in parts)])
