"""Requests to one cluster's Ray: its dashboard API and its Pods' metrics, with its token."""

from __future__ import annotations

import base64
import json
import threading
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from kuberay_nb._core.errors import Error, Forbidden, NotFound, Unauthorized, Unreachable
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.records import Pod
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.errors import header_value
from kuberay_nb._kube.pod_http import Address, PodHttp, PodReply, PodRequest
from kuberay_nb._monitor.store import Store

_DASHBOARD_PORT = 8265
_METRICS_PORT = 8080
_AGENT_PORT = 52365
_SCRAPE_SECONDS = 5
_MODE_PATH = "/api/authentication_mode"


@dataclass(frozen=True)
class Head:
    address: Address
    headers: dict[str, str] = field(repr=False)


class RayApi:
    """The token stays in here, never in `os.environ`, so clusters do not mix theirs up."""

    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store
        self._http = PodHttp(client, store.namespace)
        self._lock = threading.Lock()
        self._head: Head | None = None

    def request(
        self, method: str, path: str, *, body: bytes | None = None, timeout: float = 30
    ) -> bytes:
        head = self.current_head()
        request = PodRequest(method, path, head.headers, body, timeout)
        return self._checked(self._http.send(head.address, request), path)

    def json(self, method: str, path: str, *, body: object = None, timeout: float = 30) -> Object:
        encoded = None if body is None else json.dumps(body).encode()
        answer: Object = _decoded(self.request(method, path, body=encoded, timeout=timeout), path)
        return answer

    def items(self, path: str) -> list[Object]:
        items: list[Object] = _decoded(self.request("GET", path), path, list)
        return items

    def log_bytes(self, file: str, span: str) -> bytes:
        """An HTTP range, such as `100-199` or `-100`, of a log file on the head.

        Only the head's agent serves ranges, and no Service leads to it.
        """
        head, path = self.current_head(), f"/logs/{quote(file, safe='')}"
        pod = self._store.head()
        start = self._store.group_spec(pod.group).get("rayStartParams") if pod else None
        port = _port(dig(start, "dashboard-agent-listen-port"), _AGENT_PORT)
        headers = {**head.headers, "Range": f"bytes={span}", "Accept-Encoding": "identity"}
        address = Address(head.address.pod, port, run=head.address.run)
        reply = self._http.send(address, PodRequest("GET", path, headers))
        if reply.status == 416:  # nothing there yet
            return b""
        body = self._checked(reply, path)
        if body and reply.status != 206:
            raise Error(f"Ray's agent, or a proxy before it, ignored the range asked of {path}.")
        return body

    def secrets(self) -> list[str]:
        """What must be hidden in whatever this Ray prints."""
        head = self._head
        return [value.removeprefix("Bearer ") for value in head.headers.values()] if head else []

    def scrape(self, pod: Pod) -> bytes:
        start = dig(self._store.group_spec(pod.group), "rayStartParams", "metrics-export-port")
        request = PodRequest(
            "GET", "/metrics", self.current_head().headers, timeout=_SCRAPE_SECONDS
        )
        address = Address(pod.name, _port(start, _METRICS_PORT), run=run_of(pod))
        reply = self._http.send(address, request)
        return self._checked(reply, "/metrics")

    def abandon_lost_head(self) -> None:
        """So that no request waits out its time on a head that was replaced."""
        if (head := self._head) is not None:
            pod = self._store.head()
            if pod is None or run_of(pod) != head.address.run:
                self._http.abandon(head.address)

    def close_idle(self) -> None:
        self._http.close_idle()

    def close(self) -> None:
        self._http.close()

    def current_head(self) -> Head:
        name, phase = self._store.name, self._store.state.phase
        if phase == "deleted":
            raise NotFound(f"The cluster {name} was deleted, and its jobs with it.")
        # Its head may answer for a moment longer, and would take a job that is then lost.
        if phase == "suspended":
            raise Unreachable(
                f"Ray is not up: {name} is suspended. resume() it, unless a queue holds it back."
            )
        pod = self._store.head()
        if pod is None or not pod.ready:
            where = f"is not ready ({pod.status})" if pod else "does not exist yet"
            raise Unreachable(
                f"Ray is not up: its head Pod {where}. wait() waits for it; diagnose() says why."
            )
        with self._lock:
            head = self._head  # a refused request may forget it at any moment
            if head is None or head.address.run != run_of(pod):
                head = self._head = self._meet(pod)
            return head

    def _meet(self, pod: Pod) -> Head:
        port = dig(self._store.group_spec(pod.group), "rayStartParams", "dashboard-port")
        service = dig(self._store.resource, "status", "head", "serviceName")
        address = Address(pod.name, _port(port, _DASHBOARD_PORT), service, run_of(pod))
        # Ray refuses a token that it did not ask for. Versions without tokens answer 404.
        reply = self._http.send(address, PodRequest("GET", _MODE_PATH, timeout=10))
        mode = {} if reply.status == 404 else _decoded(self._checked(reply, _MODE_PATH), _MODE_PATH)
        if mode.get("authentication_mode", "disabled") == "disabled":
            return Head(address, {})
        # `Authorization` belongs to Kubernetes on the proxy routes.
        return Head(address, {"X-Ray-Authorization": f"Bearer {self._token(pod)}"})

    def _token(self, pod: Pod) -> str:
        whole = self._client.get(paths.core(self._store.namespace, "pods", pod.name))
        container = whole["spec"]["containers"][0]
        for variable in reversed(container.get("env", [])):
            if variable["name"] == "RAY_AUTH_TOKEN":
                reference = dig(variable, "valueFrom", "secretKeyRef")
                token = self._secret(reference) if reference else variable.get("value", "")
                return header_value(token, f"Ray in Pod {pod.name}")
        raise Unauthorized(
            f"Ray in Pod {pod.name} wants a token, but the Pod has no RAY_AUTH_TOKEN to read one "
            'from. Launch it with auth="token".'
        )

    def _secret(self, reference: Object) -> str:
        name, key = reference["name"], reference["key"]
        try:
            secret = self._client.get(paths.core(self._store.namespace, "secrets", name))
        except Forbidden:
            raise Forbidden(
                f"Ray's token is in the Secret {name!r}, which context {self._client.context!r} "
                "may not read. Ask the cluster's administrator for get on that Secret."
            ) from None
        return base64.b64decode(dig(secret, "data", key, default="")).decode(errors="replace")

    def _checked(self, reply: PodReply, path: str) -> bytes:
        if reply.status < 300:
            return reply.body
        if reply.status in (401, 403):
            self._head = None
            raise Unauthorized(
                "Ray refused its own token. If the token's Secret was changed, the head still has "
                "the old one: restart the head Pod."
            )
        said = masked_text(reply.body.decode(errors="replace")).strip()[-600:]
        kind = NotFound if reply.status == 404 else Unreachable if reply.status > 500 else Error
        raise kind(f"Ray answered {reply.status} to {path}: {said}")


def run_of(pod: Pod) -> str:
    return f"{pod.uid}/{pod.restarts}"


def _decoded(body: bytes, path: str, kind: type = dict) -> Any:
    try:
        decoded = json.loads(body)
    except ValueError:
        decoded = None
    if not isinstance(decoded, kind):
        raise Unreachable(
            f"The answer to {path} is not Ray's. Check the head's dashboard-port, and that no "
            "proxy stands in front of it."
        )
    return decoded


def _port(value: object, default: int) -> int:
    return int(str(value)) if str(value).isdecimal() else default
