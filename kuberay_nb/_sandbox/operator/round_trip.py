"""What becomes of a spec that KubeRay reads into its Go types and writes back."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._sandbox.api import Object

# Go cannot leave out a field that is a struct, so these appear, empty, under each parent.
_STRUCTS: dict[str, Object] = {
    "workerGroupSpecs": {"scaleStrategy": {}},
    "template": {"metadata": {}},
    "submitterPodTemplate": {"metadata": {}},
    "volumeClaimTemplate": {"metadata": {}},
    "containers": {"resources": {}},
    "initContainers": {"resources": {}},
    "headService": {"metadata": {}, "spec": {}, "status": {"loadBalancer": {}}},
    "serveService": {"metadata": {}, "spec": {}, "status": {"loadBalancer": {}}},
}
_OMITTED_WHEN_EMPTY = {
    "value",
    "jobId",
    "readOnly",
    "shutdownAfterJobFinishes",
    "excludeHeadPodFromServeSvc",
}


def round_trip(value: Any, field: str = "") -> Any:
    """Return a copy of a spec with empty structs added, and quantities in their usual form."""
    if isinstance(value, list):
        return [round_trip(item, field) for item in value]
    if not isinstance(value, dict):
        return value
    if field in ("limits", "requests"):
        return {
            name: canonical(quantity_or_none(text) or Fraction(0), like=text)
            for name, text in value.items()
        }
    kept = {
        key: round_trip(item, key)
        for key, item in value.items()
        if item != [] and (item or key not in _OMITTED_WHEN_EMPTY)
    }
    return {key: round_trip(empty) for key, empty in _STRUCTS.get(field, {}).items()} | kept


def canonical(amount: Fraction, *, like: object) -> str:
    """Write a quantity as Kubernetes does: whole, in the largest unit of the same family."""
    if str(like).endswith("i") and amount.denominator == 1:
        number, base, units = int(amount), 1024, ["", "Ki", "Mi", "Gi", "Ti", "Pi"]
    else:
        number, base, units = math.ceil(amount * 1000), 1000, ["m", "", "k", "M", "G", "T", "P"]
    while number and number % base == 0 and units[1:]:
        number, units = number // base, units[1:]
    return f"{number}{units[0]}" if number else "0"
