"""The three kinds of design."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.service import ServiceSpec

Spec = ClusterSpec | JobSpec | ServiceSpec

SPEC_TYPES: dict[str, type[Spec]] = {
    "RayCluster": ClusterSpec,
    "RayJob": JobSpec,
    "RayService": ServiceSpec,
}


def spec_of(manifest: Mapping[str, Any]) -> Spec:
    """Wrap a manifest in the spec class of its kind."""
    return SPEC_TYPES.get(str(manifest.get("kind")), ClusterSpec).from_manifest(manifest)
