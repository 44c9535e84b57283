"""History from a Prometheus that already scrapes the cluster's Ray Pods."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlencode, urlsplit

import msgspec
import urllib3

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import (
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unauthorized,
    Unreachable,
    shown,
)
from kuberay_nb._core.manifest import CONTAINER, Tree, dig, dig_text, env_value, is_pod_ready
from kuberay_nb._core.redaction import MASK
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import CONNECT_SECONDS, READ_SECONDS, Client
from kuberay_nb._kube.errors import header_value
from kuberay_nb._kube.pod_http import Address, PodHttp, PodRequest
from kuberay_nb._monitor.sources.interface import Query, Series, TelemetrySource
from kuberay_nb._spec import images
from kuberay_nb._spec.options.cluster import FIRST_TO_REQUIRE_AUTH, HEAD, read_auth

_Send = Callable[[str], tuple[int, bytes]]

_IN_CLUSTER = re.compile(
    r"(?P<name>[a-z0-9.-]+)\.(?P<namespace>[a-z0-9-]+)\.(?P<kind>svc|pod)(\.cluster\.local)?\.?"
)
# It never quotes the URL, which may hold a password.
_BAD_URL = (
    "The url of a Prometheus is like 'https://prometheus.example.com' or "
    "'http://NAME.NAMESPACE.svc:9090', with no '?' or '#'. Percent-encode a password in it."
)

_LABEL_NAME = re.compile(r"[a-zA-Z_]\w*", re.ASCII)
_CHIP_LABEL = "TpuIndex"
_SELECTORS = {
    "store_used_bytes": ("ray_object_store_used_memory", ""),
    "spilled_total_bytes": ("ray_spill_manager_objects_bytes", ',State="Spilled"'),
    "restored_total_bytes": ("ray_spill_manager_objects_bytes", ',State="Restored"'),
    "spilled_live_bytes": ("ray_object_store_memory", ',Location="SPILLED"'),
    "tensorcore_pct": ("ray_tpu_tensorcore_utilization", ""),
    "hbm_used_bytes": ("ray_tpu_memory_used", ""),
}

_OPEN_METRICS = "RAY_AUTH_SKIP_METRICS"
LOCKED_OUT = (
    "From 2.61, Ray answers 401 to a scrape that lacks its token. Have Prometheus send the token "
    "in the cluster's Secret, or open the metrics alone to all who can reach the Pods: give the "
    f"head and each group env={{{_OPEN_METRICS!r}: '1'}}."
)


def locks_metrics(cluster: Tree) -> bool:
    """Whether a RayCluster's head serves `/metrics` only to those who have its token."""
    head = dig(cluster, *HEAD, *CONTAINER)
    version = images.image_ray_version(dig_text(head, "image")) or dig(
        cluster, "spec", "rayVersion"
    )
    is_open = str(env_value(head, _OPEN_METRICS)).lower() in ("1", "true")
    is_older = images.is_before(version, FIRST_TO_REQUIRE_AUTH)
    return read_auth(cluster) == "token" and not (is_open or is_older)


class Prometheus(TelemetrySource):
    """History from before the notebook opened, for `Cluster.add_source`.

    A `url` such as `http://NAME.NAMESPACE.svc:9090`, or `.pod` for a Pod, is reached through the
    cluster's API server. Any other is reached directly, with `token`, `headers` or the URL's own
    user and password, and with `ca_file` for a private certificate. Where one Prometheus serves
    several Kubernetes clusters, `labels` picks this one.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        labels: Mapping[str, str] | None = None,
        pod_label: str = "pod",
        namespace_label: str = "namespace",
    ) -> None:
        self._endpoint = Endpoint(url, token=token, headers=headers, ca_file=ca_file)
        self._labels = arguments.text_mapping(labels, "labels")
        self._pod_label, self._namespace_label = pod_label, namespace_label
        for name in (pod_label, namespace_label, *self._labels):
            if not (isinstance(name, str) and _LABEL_NAME.fullmatch(name)):
                raise InvalidSpec(
                    f"{shown(name)} is not a Prometheus label name. Use letters, digits and "
                    "underscores, such as 'kubernetes_pod_name'."
                )

    def read(self, query: Query) -> Iterator[Series]:
        """Ray's spill and TPU series, each point the peak of the step before it."""
        # Whole steps back from the end, so that no point looks back to before the start.
        steps = max(int((query.end - query.start) / query.step) - 1, 0)
        end = int(query.end)
        span = {"start": end - steps * query.step, "end": end, "step": query.step}
        with self._endpoint.opened(query._client) as get:
            for measure in query.measures:
                if measure in _SELECTORS:
                    params = {"query": self._expression(measure, query), **span}
                    for result in self._results(*get(f"/api/v1/query_range?{urlencode(params)}")):
                        yield from self._series(measure, result)

    def __repr__(self) -> str:
        return f"Prometheus({self._endpoint.url!r})"

    def _expression(self, measure: str, query: Query) -> str:
        pod = self._pod_label
        equal = {**self._labels, self._namespace_label: query.namespace}
        matchers = [f"{name}={_quoted(value)}" for name, value in equal.items()]
        matchers.append(f"{pod}=~{_quoted(re.escape(query.pod_prefix) + '.*')}")
        # Prometheus 2 includes both ends of a window, which would count a point twice.
        window_ms = int(query.step * 1000) - 1

        def peak(metric: str, more: str) -> str:
            selector = f"{metric}{{{','.join(matchers)}{more}}}[{window_ms}ms]"
            # `max`, since a Pod may be scraped twice, as by a pair of replicas.
            total = f"sum without (ObjectState) (max_over_time({selector}))"
            return f"max by ({pod}, {_CHIP_LABEL}) ({total})"

        value = peak(*_SELECTORS[measure])
        if measure == "restored_total_bytes":
            # Old versions of Ray put the number of objects in the series of bytes.
            objects = peak("ray_spill_manager_request_total", ',Type="Restored"')
            return f"{value} unless ({value} == ({objects} > 0))"
        if measure == "hbm_used_bytes":
            # With no process on the chip Ray reports zeros, which are not readings.
            return f"{value} and ({peak('ray_tpu_memory_total', '')} > 0)"
        return value

    def _results(self, status: int, body: bytes) -> list[_Result]:
        if status in (401, 403):
            raise Unauthorized(
                f"Prometheus at {self._endpoint.url} refused the request ({status}). Give it a "
                "valid token=, headers=, or a user and password in the URL."
            )
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except msgspec.DecodeError:
            raise Unreachable(
                f"{self._endpoint.url} answered {status}, and not as Prometheus does. Give the "
                "address that /api/v1/query_range is under, with no login page in front of it."
            ) from None
        if reply.status != "success" or reply.data is None:
            detail = self._endpoint.without_credentials(reply.error)[:300]
            raise Error(f"Prometheus at {self._endpoint.url} could not answer: {detail}")
        return reply.data.result

    def _series(self, measure: str, result: _Result) -> Iterator[Series]:
        pod, chip = result.metric.get(self._pod_label), result.metric.get(_CHIP_LABEL, "")
        is_of_chip = _SELECTORS[measure][0].startswith("ray_tpu_")
        if pod and chip.isdecimal() == is_of_chip:
            points = [(time, float(value)) for time, value in result.values]
            yield Series(pod, measure, points, chip=int(chip) if is_of_chip else None)


class Endpoint:
    """The way to a Prometheus. `url` is safe to show: credentials stay in the headers."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None,
        headers: Mapping[str, str] | None,
        ca_file: str | os.PathLike[str] | None,
    ) -> None:
        try:
            parts = urlsplit(arguments.text(url, "url").strip())
            self._port = parts.port or 80
        except ValueError:
            raise InvalidSpec(_BAD_URL) from None
        is_stray = parts.query or parts.fragment or re.search(r"[@\s]|[^!-~]", parts.path)
        if parts.scheme not in ("http", "https") or not parts.hostname or is_stray:
            raise InvalidSpec(_BAD_URL)
        self._prefix = parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._prefix}"
        given = arguments.text_mapping(headers, "headers")
        password = unquote(parts.password or "")
        if parts.username:
            login = base64.b64encode(f"{unquote(parts.username)}:{password}".encode())
            given["Authorization"] = f"Basic {login.decode()}"
        if token is not None:
            given["Authorization"] = f"Bearer {arguments.text(token, 'token').strip()}"
        self._headers = {name: header_value(value, "Prometheus") for name, value in given.items()}
        self._secrets = [password, *(value.rpartition(" ")[2] for value in self._headers.values())]
        self._ca_file = None if ca_file is None else Path(ca_file).expanduser()
        if self._ca_file and not self._ca_file.is_file():
            raise InvalidSpec(f"The ca_file {self._ca_file} does not exist. Give a PEM file.")
        self._inside = _IN_CLUSTER.fullmatch(parts.hostname)
        # On the proxy routes `Authorization` belongs to Kubernetes.
        if self._inside and (parts.scheme == "https" or "authorization" in map(str.lower, given)):
            raise InvalidSpec(
                "A Prometheus inside the cluster is reached through the API server, by http:// "
                "and with no login of its own. Leave those out, or give its outside address."
            )

    def opened(self, client: Client | None) -> contextlib.AbstractContextManager[_Send]:
        """A function that GETs a path, for the length of a `with` block."""
        return self._through(client, self._inside) if self._inside and client else self._direct()

    def without_credentials(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, MASK)
        return text

    @contextlib.contextmanager
    def _direct(self) -> Iterator[_Send]:
        def send(pool: urllib3.HTTPConnectionPool, target: str) -> tuple[int, bytes]:
            # No redirects, which would take the credentials elsewhere.
            headers = {"Accept-Encoding": "gzip", **self._headers}
            reply = pool.request("GET", self._prefix + target, headers=headers, redirect=False)
            return reply.status, reply.data

        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS)
        is_private = self._ca_file and self.url.startswith("https")
        trust = {"ca_certs": str(self._ca_file)} if is_private else {}
        try:
            with urllib3.connection_from_url(
                self.url, timeout=timeout, retries=False, **trust
            ) as pool:
                yield partial(send, pool)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            is_untrusted = "certificate" in str(error).lower()
            fix = (
                "Its certificate is not trusted: give its authority as ca_file=."
                if is_untrusted
                else "Check the address. One inside the cluster is http://NAME.NAMESPACE.svc:PORT."
            )
            raise Unreachable(
                f"Cannot reach Prometheus at {self.url} ({type(error).__name__}). {fix}"
            ) from None

    @contextlib.contextmanager
    def _through(self, client: Client, host: re.Match[str]) -> Iterator[_Send]:
        name, namespace = host["name"], host["namespace"]
        http = PodHttp(client, namespace)

        def send(target: str) -> tuple[int, bytes]:
            path = self._prefix + target
            try:
                address = Address(name, self._port)
                if host["kind"] == "svc":
                    address = _behind_service(client, namespace, name, self._port)
                reply = http.send(
                    address, PodRequest("GET", path, self._headers, None, READ_SECONDS)
                )
            except Forbidden:
                if host["kind"] != "svc":
                    raise
                proxy = paths.core(namespace, "services", f"{name}:{self._port}", "proxy")
                response = client.request("GET", proxy + path, headers=self._headers, proxied=True)
                return response.status, response.data
            return reply.status, reply.body

        try:
            yield send
        except NotFound as error:
            raise NotFound(
                f"No Prometheus at {self.url}: {error} Check its name, namespace and port."
            ) from None
        finally:
            http.close_idle()


def _behind_service(client: Client, namespace: str, name: str, port: int) -> Address:
    """The address of a ready Pod behind a Service, which kubectl's port-forward picks too."""
    spec = client.get(paths.core(namespace, "services", name))["spec"]
    targets = {entry["port"]: entry.get("targetPort", port) for entry in spec.get("ports", [])}
    if port not in targets:
        raise NotFound(f"the Service's ports are {', '.join(map(str, targets)) or 'none'}.")
    selector = ",".join(f"{key}={value}" for key, value in spec.get("selector", {}).items())
    pods = client.get(paths.core(namespace, "pods"), labelSelector=selector) if selector else {}
    for pod in filter(is_pod_ready, pods.get("items", [])):
        named = {
            entry.get("name"): entry["containerPort"]
            for container in pod["spec"]["containers"]
            for entry in container.get("ports", [])
        }
        if isinstance(number := named.get(targets[port], targets[port]), int):
            return Address(pod["metadata"]["name"], number)
    raise NotFound("the Service has no ready Pod.")


class _Result(msgspec.Struct):
    metric: dict[str, str] = {}
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct):
    result: list[_Result] = []


class _Reply(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""


def _quoted(value: str) -> str:
    """PromQL reads JSON's escapes, but for those of surrogate pairs."""
    return json.dumps(value, ensure_ascii=False)
