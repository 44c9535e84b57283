"""Requests to one cluster's Ray: its dashboard API and its Pods' metrics, with its token."""

from __future__ import annotations

import base64
import json
import math
import threading
import time
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Protocol
from urllib.parse import quote

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Error, Forbidden, NotFound, Unauthorized, Unreachable
from kuberay_nb._core.manifest import dig, env_value
from kuberay_nb._core.records import Pod, State
from kuberay_nb._core.redaction import Masker, secrets_in
from kuberay_nb._core.timing import held
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.errors import header_value
from kuberay_nb._kube.pod_http import Address, PodHttp, PodReply, PodRequest
from kuberay_nb._spec.layout import group_specs

_DASHBOARD_PORT = 8265
_METRICS_PORT = 8080
_AGENT_PORT = 52365
_SCRAPE_SECONDS = 5
_MODE_PATH = "/api/authentication_mode"
_TOKEN_SECONDS = 24 * 3600  # a Ray Client session keeps the token that it began with


class ClusterSource(Protocol):
    """Where the client learns of the head: the RayCluster and its Pods, as last seen."""

    @property
    def resource(self) -> Object: ...

    @property
    def state(self) -> State: ...


@dataclass(frozen=True)
class HeadEndpoint:
    """The address of the head's dashboard, and the headers that carry its token."""

    address: Address
    headers: dict[str, str] = field(repr=False)
    renew_at: float = math.inf


class RayApi:
    """The HTTP client of one cluster's Ray.

    The token stays in here, never in `os.environ`, so clusters do not mix theirs up.
    """

    def __init__(self, client: Client, cluster: ClusterSource) -> None:
        self.client, self.cluster = client, cluster
        self.namespace = cluster.state.namespace
        self._http = PodHttp(client, self.namespace)
        self._lock = threading.Lock()
        self._head: HeadEndpoint | None = None

    def request(self, method: str, path: str, *, body: object = None, timeout: float = 30) -> bytes:
        """Send bytes or JSON to the head's dashboard, and return the body. Raises unless 2xx."""
        head = self.current_head()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = PodRequest(method, path, head.headers, data, timeout)
        return self._checked(self._http.send(head.address, request), path, body)

    def json(self, method: str, path: str, *, body: object = None, timeout: float = 30) -> Object:
        answer: Object = _decoded(self.request(method, path, body=body, timeout=timeout), path)
        return answer

    def items(self, path: str) -> list[Object]:
        items: list[Object] = _decoded(self.request("GET", path), path, list)
        return items

    def version(self) -> str:
        """The version of Ray that the head runs."""
        return str(self.json("GET", "/api/version").get("ray_version"))

    def port(self, parameter: str, default: int, group: str = labels.HEAD_GROUP) -> int:
        """The port that a group's `rayStartParams` give under this name."""
        value = str(dig(group_specs(self.cluster.resource), group, "rayStartParams", parameter))
        return int(value) if value.isdecimal() else default

    def log_bytes(self, file: str, span: str) -> bytes:
        """An HTTP range, such as `100-199` or `-100`, of a log file on the head.

        Only the head's agent serves ranges, and no Service leads to it.
        """
        path, reply = self._log_range(file, span)
        if reply.status == 416:  # nothing there yet
            return b""
        body = self._checked(reply, path)
        if body and reply.status != 206:
            raise Error(f"Ray's agent, or a proxy before it, ignored the range asked of {path}.")
        return body

    def log_age(self, file: str) -> float:
        """The seconds since a log file on the head was last written, by the head's own clock."""
        path, reply = self._log_range(file, "0-0")
        self._checked(reply, path)
        try:
            now, then = (parsedate_to_datetime(reply.headers[h]) for h in ("date", "last-modified"))
        except (KeyError, ValueError):
            raise Error(f"Ray's agent did not say when {path} was written.") from None
        return (now - then).total_seconds()

    def _log_range(self, file: str, span: str) -> tuple[str, PodReply]:
        head, path = self.current_head(), f"/logs/{quote(file, safe='')}"
        port = self.port("dashboard-agent-listen-port", _AGENT_PORT)
        headers = {**head.headers, "Range": f"bytes={span}", "Accept-Encoding": "identity"}
        address = Address(head.address.pod, port, run=head.address.run)
        return path, self._http.send(address, PodRequest("GET", path, headers))

    def secrets(self) -> list[str]:
        """The values to hide in whatever this Ray prints: its token and its Pods' secrets."""
        head = self._head
        tokens = [value.removeprefix("Bearer ") for value in head.headers.values()] if head else []
        return [*tokens, *secrets_in(self.cluster.resource)]

    def scrape(self, pod: Pod) -> bytes:
        """A Pod's page of Prometheus metrics."""
        port = self.port("metrics-export-port", _METRICS_PORT, pod.group)
        address, headers = Address(pod.name, port, run=run_of(pod)), self.current_head().headers
        request = PodRequest("GET", "/metrics", headers, timeout=_SCRAPE_SECONDS)
        return self._checked(self._http.send(address, request), "/metrics")

    def has_lost(self, head: Address) -> bool:
        """Whether the head at this address has since gone or restarted."""
        pod = head_pod(self.cluster.state)
        return pod is None or run_of(pod) != head.run

    def abandon_lost_head(self) -> None:
        """Fail the requests to a head that was replaced, so that none waits out its timeout."""
        if (head := self._head) and self.has_lost(head.address):
            self._http.abandon(head.address)

    def close_idle(self) -> None:
        self._http.close_idle()

    def close(self) -> None:
        self._http.close()

    def current_head(self) -> HeadEndpoint:
        """The head that is ready now. Raises, with the reason, if there is none."""
        state = self.cluster.state
        name, phase = state.name, state.phase
        if phase == "deleted":
            raise NotFound(f"The cluster {name} was deleted, and its jobs with it.")
        # Its head may answer for a moment longer, and would take a job that is then lost.
        if phase == "suspended":
            raise Unreachable(f"Ray is not up: {name} is suspended. Resume it.")
        if phase == "queued":
            raise Unreachable(f"Ray is not up: {name} is queued. In Python, wait() says what for.")
        pod = head_pod(state)
        if pod is None or not pod.ready:
            where = f"is not ready ({pod.status})" if pod else "does not exist yet"
            raise Unreachable(
                f"Ray is not up: its head Pod {where}. In Python, wait() waits for it; diagnose() "
                "says why."
            )
        with held(self._lock):
            head = self._head  # a refused request may forget it at any moment
            if head is None or head.address.run != run_of(pod) or time.time() > head.renew_at:
                head = self._head = self._connect(pod)
            return head

    def _connect(self, pod: Pod) -> HeadEndpoint:
        port = self.port("dashboard-port", _DASHBOARD_PORT)
        service = dig(self.cluster.resource, "status", "head", "serviceName")
        address = Address(pod.name, port, service, run_of(pod))
        # Ray refuses a token that it did not ask for. Versions without tokens answer 404.
        reply = self._http.send(address, PodRequest("GET", _MODE_PATH, timeout=10))
        mode = {} if reply.status == 404 else _decoded(self._checked(reply, _MODE_PATH), _MODE_PATH)
        if mode.get("authentication_mode", "disabled") == "disabled":
            return HeadEndpoint(address, {})
        token, renew_at = self._token(pod)
        # `Authorization` belongs to Kubernetes on the proxy routes.
        return HeadEndpoint(address, {"X-Ray-Authorization": f"Bearer {token}"}, renew_at)

    def _token(self, pod: Pod) -> tuple[str, float]:
        """A token that the head accepts, and when to get another."""
        whole = self.client.get(paths.core(self.namespace, "pods", pod.name))
        container = whole["spec"]["containers"][0]
        for variable in reversed(container.get("env", [])):
            if variable["name"] == "RAY_AUTH_TOKEN":
                reference = dig(variable, "valueFrom", "secretKeyRef")
                token = self._secret(reference) if reference else variable.get("value", "")
                return header_value(token, f"Ray in Pod {pod.name}"), math.inf
        if str(env_value(container, "RAY_ENABLE_K8S_TOKEN_AUTH")).lower() in ("1", "true"):
            return self._account_token(whole)
        raise Unauthorized(
            f"Ray in Pod {pod.name} wants a token, but the Pod has no RAY_AUTH_TOKEN to read one "
            'from. Launch it with token auth. In Python, that is auth="token".'
        )

    def _account_token(self, pod: Object) -> tuple[str, float]:
        """A token of the head's service account, which ends with its Pod.

        Ray would take the user's own too, but any code on the cluster could then act as the user.
        """
        account, metadata = pod["spec"]["serviceAccountName"], pod["metadata"]
        bound = {"apiVersion": "v1", "kind": "Pod", **{k: metadata[k] for k in ("name", "uid")}}
        spec = {"boundObjectRef": bound, "expirationSeconds": _TOKEN_SECONDS}
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        path = paths.core(self.namespace, "serviceaccounts", account, "token")
        try:
            answer = self.client.create(path, request)
        except Forbidden:
            raise Forbidden(
                f"This Ray takes Kubernetes tokens, and context {self.client.context!r} may not "
                f"get one for its ServiceAccount {account!r}. Ask the cluster's administrator for "
                "create on serviceaccounts/token, for that account."
            ) from None
        # The server may have shortened its life.
        return answer["status"]["token"], time.time() + answer["spec"]["expirationSeconds"] / 2

    def _secret(self, reference: Object) -> str:
        name, key = reference["name"], reference["key"]
        try:
            secret = self.client.get(paths.core(self.namespace, "secrets", name))
        except Forbidden:
            raise Forbidden(
                f"Ray's token is in the Secret {name!r}, which context {self.client.context!r} "
                "may not read. Ask the cluster's administrator for get on that Secret."
            ) from None
        return base64.b64decode(dig(secret, "data", key, default="")).decode(errors="replace")

    def _checked(self, reply: PodReply, path: str, sent: object = None) -> bytes:
        if reply.status < 300:
            return reply.body
        if reply.status in (401, 403):
            self._head = None
            if dig(self.cluster.resource, "spec", "authOptions", "enableK8sTokenAuth"):
                raise Unauthorized(
                    "Ray refused the token of its own ServiceAccount. That account needs the verb "
                    "ray:write on this RayCluster, and create on tokenreviews and "
                    "subjectaccessreviews."
                )
            raise Unauthorized(
                "Ray refused its own token. If the token's Secret was changed, the head still has "
                "the old one: restart the head Pod."
            )
        masker = Masker(sent, secrets=self.secrets())  # Ray quotes a runtime env that it refuses
        detail = masker.mask(reply.body.decode(errors="replace")).strip()[-600:]
        kind = NotFound if reply.status == 404 else Unreachable if reply.status >= 500 else Error
        raise kind(f"Ray answered {reply.status} to {path}: {detail}")


def head_pod(state: State) -> Pod | None:
    """The head's Pod: the ready one, while an old one is still going."""
    heads = [pod for pod in state.pods[:2] if pod.is_head]  # heads sort first
    return max(heads, key=lambda pod: pod.ready, default=None)


def run_of(pod: Pod) -> str:
    """What changes when a Pod is replaced or restarts."""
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
