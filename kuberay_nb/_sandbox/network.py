"""The Pod network: which loopback port stands for a port of a Pod or of a Service."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from kuberay_nb._sandbox.api import Object, labels_of


class Network:
    def __init__(self) -> None:
        self._listening: dict[str, tuple[Object, Mapping[int, int]]] = {}

    @contextlib.contextmanager
    def listening(self, pod: Object, ports: Mapping[int, int]) -> Iterator[None]:
        uid = pod["metadata"]["uid"]
        self._listening[uid] = pod, ports
        try:
            yield
        finally:
            del self._listening[uid]

    def pod_url(self, pod: Object, port: int) -> str | None:
        """None if the Pod runs no Ray, or Ray has no such port."""
        _, ports = self._listening.get(pod["metadata"]["uid"], (pod, {}))
        return f"http://127.0.0.1:{ports[port]}" if port in ports else None

    def pod_behind(self, service: Object) -> Object | None:
        """A Pod that runs Ray and that the Service selects."""
        selector, namespace = service["spec"].get("selector"), service["metadata"]["namespace"]
        for pod, _ in self._listening.values():
            is_selected = selector and selector.items() <= labels_of(pod).items()
            if is_selected and pod["metadata"]["namespace"] == namespace:
                return pod
        return None
