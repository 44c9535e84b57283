"""Where a widget learns of nodes: a connection, an inventory, or both."""

from __future__ import annotations

from dataclasses import dataclass

import kuberay_nb as kn
from kuberay_nb._core.capacity import Capacity


def require_connection(k8s: object, method: str) -> None:
    """Refuse a `k8s=` that lacks the one method which a widget will call on its own thread."""
    if k8s is not None and not hasattr(k8s, method):
        raise kn.InvalidSpec(f"k8s must be what kn.connect() returns, not a {type(k8s).__name__}.")


@dataclass(frozen=True)
class Sources:
    k8s: kn.Connection | None
    inventory: kn.Inventory | None

    def __bool__(self) -> bool:
        return self.k8s is not None or self.inventory is not None

    def capacity(self) -> Capacity:
        if self.k8s is not None:
            return self.k8s._capacity(inventory=self.inventory)
        return Capacity(nodes=() if self.inventory is None else self.inventory._nodes())

    def preflight(self, spec: kn.ClusterSpec) -> kn.Preflight:
        if self.k8s is not None:
            return self.k8s.preflight(spec, inventory=self.inventory)
        assert self.inventory is not None
        return kn.preflight(spec, self.inventory)
