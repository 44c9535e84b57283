"""Ray Serve: build requests, send them through the API server, and read replies and replicas."""

from __future__ import annotations

import contextlib
import functools
import json
import numbers
import re
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode

import yaml

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import Error, Forbidden, InvalidSpec, Unauthorized, Unreachable
from kuberay_nb._core.manifest import (
    dig,
    dig_int,
    dig_items,
    dig_mapping,
    dig_text,
    is_pod_ready,
    named,
)
from kuberay_nb._core.quantities import MIB, format_bytes
from kuberay_nb._core.redaction import Masker, masked_text
from kuberay_nb._core.timing import Deadline
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.pod_http import Address, PodHttp, PodRequest
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.metrics import samples
from kuberay_nb._spec.service_status import message_of, service_status

# A small file can unpack to a picture that exhausts a browser.
_MOST_PIXELS = 4096 * 4096
MOST_SHOWN_BYTES = 8 * MIB
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
MOST_REPLY_BYTES = 64 * MIB
_LABEL_LENGTH = 200
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)

MOST_AT_ONCE = 64
MOST_KEPT_BYTES = 512 * MIB
_SERVE_PORT = 8000

_DEAD_REPLICAS = 3
_HANDLED = (
    b"ray_serve_deployment_request_counter_total",
    b"ray_serve_deployment_error_counter_total",
)
_BOUND = re.compile(rb'\ble="(\d+(?:\.\d+)?|\+Inf)"')


class Raster(NamedTuple):
    media_type: str
    width: int
    height: int


@dataclass(frozen=True, repr=False)
class Reply:
    """An application's answer to one request. A notebook shows an image as itself."""

    status: int
    content_type: str
    body: bytes

    @property
    def text(self) -> str:
        """The body as UTF-8, with a mark for each byte that is not."""
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """The body, parsed."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise Error(f"{self!r} is not JSON. Read its .text or .body.") from None

    def __repr__(self) -> str:
        size = format_bytes(len(self.body))
        return f"<Reply {self.status}, {self.content_type[:60] or 'no type'}, {size}>"

    def _repr_png_(self) -> bytes | None:
        return self._body_if("image/png")

    def _repr_jpeg_(self) -> bytes | None:
        return self._body_if("image/jpeg")

    def _body_if(self, media_type: str) -> bytes | None:
        image = raster(self.body)
        return self.body if image and image.media_type == media_type else None


@dataclass(frozen=True)
class RequestResult:
    """One request of many. `reply` is None if there was no answer, or if it was not kept."""

    number: int
    label: str
    pod: str
    start_seconds: float
    latency_seconds: float
    status: int | None = None
    error: str | None = None
    reply: Reply | None = field(default=None, repr=False)


def noting_loss(result: RequestResult) -> RequestResult:
    """The result, with an error if its reply came and was not kept."""
    if result.reply or result.error:
        return result
    limit = format_bytes(MOST_KEPT_BYTES)
    return replace(result, error=f"The reply was not kept: a run holds {limit}. Send fewer.")


def raster(body: bytes) -> Raster | None:
    """A PNG, JPEG, GIF or WebP that is small enough to show, judged by its bytes alone."""
    try:
        image = _header(body) if len(body) <= MOST_SHOWN_BYTES else None
    except struct.error:
        return None
    return image if image and 0 < image.width * image.height <= _MOST_PIXELS else None


def _header(body: bytes) -> Raster | None:
    if body.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        return Raster("image/png", *struct.unpack_from(">II", body, 16))
    if body.startswith((b"GIF87a", b"GIF89a")):
        return Raster("image/gif", *struct.unpack_from("<HH", body, 6))
    if body.startswith(b"\xff\xd8"):
        return _jpeg(body)
    if body.startswith(b"RIFF") and body[8:12] == b"WEBP":
        return _webp(body)
    return None


def _jpeg(body: bytes) -> Raster | None:
    at = 2
    while True:
        mark, kind, length = struct.unpack_from(">BBH", body, at)
        if mark != 0xFF:
            return None
        if kind in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", body, at + 5)
            return Raster("image/jpeg", width, height)
        at += 2 + length


def _webp(body: bytes) -> Raster | None:
    kind = body[12:16]
    if kind == b"VP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", body, 26))
    elif kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", body, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    elif kind == b"VP8X":
        sides = struct.unpack_from("3s3s", body, 24)
        width, height = (int.from_bytes(side, "little") + 1 for side in sides)
    else:
        return None
    return Raster("image/webp", width, height)


@dataclass(frozen=True)
class Call:
    """A request to an application, and its label in tables."""

    request: PodRequest
    label: str = ""

    def labelled(self, text: str) -> Call:
        return Call(self.request, masked_text(text)[:_LABEL_LENGTH])


def build_call(
    path: object,
    *,
    params: object = None,
    json: object = None,
    data: object = None,
    method: object = None,
    headers: object = None,
    timeout: Any = 60,
) -> Call:
    """Check a request's arguments and build it. It carries no credential of ours."""
    is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
    if not (is_number and 0 < timeout < 1e6):
        raise InvalidSpec(f"timeout must be a number of seconds, such as 60, not {timeout!r}.")
    target, body = _target(path, params), _body(json, data)
    sent = _headers(headers)
    if json is not None and "content-type" not in map(str.lower, sent):
        sent["Content-Type"] = "application/json"
    verb = arguments.choice(method or ("GET" if body is None else "POST"), METHODS, "method")
    request = PodRequest(verb, target, sent, body, float(timeout), max_bytes=MOST_REPLY_BYTES)
    route, _, query = target.partition("?")
    label = body.decode() if body and json is not None else unquote_plus(query) or unquote(route)
    return Call(request).labelled(label)


def build_calls(
    path: object, *, params: object = None, json: object = None, data: object = None, **shared: Any
) -> list[Call]:
    """Build several. `params`, `json` and `data` are one for all, or have an item for each."""
    given = {"params": params, "json": json, "data": data}
    lists = {
        name: list(value)
        for name, value in given.items()
        if isinstance(value, Iterable) and not isinstance(value, Mapping | str | bytes)
    }
    lengths = {len(items) for items in lists.values()} or {1}
    if len(lengths) > 1 or 0 in lengths:
        sizes = " and ".join(f"{name} has {len(items)}" for name, items in lists.items())
        raise InvalidSpec(f"Give an item for each request, and at least one: {sizes}.")
    return [
        build_call(path, **{**given, **{name: lists[name][index] for name in lists}}, **shared)
        for index in range(lengths.pop())
    ]


def _target(path: object, params: object) -> str:
    route, _, query = arguments.text(path, "path").strip().partition("?")
    # Through the API server's proxy, `..` would lead out of the application.
    if "://" in route or ".." in unquote(route).split("/"):
        raise InvalidSpec("path must be a route such as '/imagine', with no host and no '..'.")
    pairs = [
        (name, arguments.scalar_text(item, f"params[{name!r}]"))
        for name, value in arguments.mapping(params, "params").items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]
    query = "&".join(filter(None, [quote(query, safe="%&=+/:,"), urlencode(pairs)]))
    return "/" + quote(route.removeprefix("/"), safe="%/:@,=+") + (f"?{query}" if query else "")


def _body(value: object, data: object) -> bytes | None:
    if value is not None and data is not None:
        raise InvalidSpec("A request has one body: give json or data, not both.")
    if value is not None:
        try:
            return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise InvalidSpec(f"json cannot be written as JSON: {error}.") from None
    if data is None or isinstance(data, bytes):
        return data
    if isinstance(data, str):
        try:
            return data.encode()
        except UnicodeEncodeError as error:
            raise InvalidSpec(f"data cannot be sent as UTF-8: {error}. Pass bytes.") from None
    raise InvalidSpec(f"data must be bytes or text, not {type(data).__name__}. Try json=.")


def _headers(headers: object) -> dict[str, str]:
    sent = arguments.text_mapping(headers, "headers")
    for name, value in sent.items():
        if ":" in name or not _HEADER.fullmatch(f"{name}:{value}"):
            raise InvalidSpec(f"The header {name!r} must be one line of ASCII, name and value.")
    return sent


def serve_config(resource: Object) -> Object:
    """A RayService's Serve config. Empty if unreadable, which the operator then reports."""
    try:
        return dict(dig_mapping(yaml.safe_load(dig_text(resource, "spec", "serveConfigV2") or "")))
    except yaml.YAMLError:
        return {}


def endpoints(client: Client, resource: Object) -> list[Address]:
    """The addresses of the ready Pods behind a RayService's serve Service. Raises if none."""
    name, namespace = resource["metadata"]["name"], resource["metadata"]["namespace"]
    status = service_status(resource)
    selector = f"{labels.RAY_CLUSTER}={status.active_cluster},{labels.RAY_SERVE}=true"
    path = paths.core(namespace, "pods")
    listing = client.get(path, labelSelector=selector) if status.active_cluster else {}
    service = dig_text(resource, "spec", "serveService", "metadata", "name") or f"{name}-serve-svc"
    head = dig(resource, "spec", "rayClusterConfig", "headGroupSpec", "template", "spec")
    declared = named(head, "containers", 0, "ports", name="serve")
    usual = dig_int(declared, "containerPort", default=_SERVE_PORT)
    port = dig_int(serve_config(resource), "http_options", "port", default=usual)
    found = [
        Address(pod["metadata"]["name"], port, service, pod["metadata"]["uid"])
        for pod in dig_items(listing, "items")
        if is_pod_ready(pod) and not dig(pod, "metadata", "deletionTimestamp")
    ]
    if not found:
        raise Unreachable(
            f"No Pod of {name} takes requests. {status.message} In Python, wait() returns when "
            "one does."
        )
    return found


def send(http: PodHttp, address: Address, call: Call) -> Reply:
    with Deadline(call.request.timeout).enforced():
        answer = http.send(address, call.request)
    return Reply(answer.status, answer.content_type, answer.body)


def refusal_in(reply: Reply) -> str | None:
    """The status and end of a reply that is not 2xx, or None. Redirects are not followed."""
    if reply.status < 300:
        return None
    detail = masked_text(reply.body.decode(errors="replace")).strip()[-300:]
    return f"HTTP {reply.status}: {detail}" if detail else f"HTTP {reply.status}"


class RequestRun:
    """Sends `count` requests, `concurrency` at a time, taking `calls` in turn."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        find: Callable[[], list[Address]],
        calls: Sequence[Call],
        *,
        count: object,
        concurrency: object,
    ) -> None:
        self.count = len(calls) if count is None else arguments.count(count, "count", least=1)
        at_once = arguments.count(concurrency, "concurrency", least=1)
        if at_once > MOST_AT_ONCE:
            raise InvalidSpec(
                f"concurrency must be at most {MOST_AT_ONCE}, not {at_once}: each request passes "
                "through the API server. Run a heavier load test inside the cluster."
            )
        # A tunnel carries one request at a time, so each sender keeps its own.
        self._senders = [PodHttp(client, namespace) for _ in range(min(at_once, self.count))]
        self._find, self._calls = find, calls
        self._lock = threading.Lock()
        self._numbers = iter(range(self.count))
        self._addresses: list[Address] = []
        self._outcomes: list[RequestResult] = []
        self._kept_bytes = 0
        self._failure: Exception | None = None
        self._started = time.monotonic()
        self.stopped = False

    @property
    def outcomes(self) -> list[RequestResult]:
        with self._lock:
            return list(self._outcomes)

    def run(self, on_progress: Callable[[], None]) -> None:
        """Send them all. Raises only what would fail every one, such as a missing right."""
        self._addresses = self._find()
        self._started = time.monotonic()
        threads = [
            threading.Thread(target=self._work, args=[http], name="kuberay-nb: call", daemon=True)
            for http in self._senders
        ]
        try:
            for thread in threads:
                thread.start()
            while alive := [thread for thread in threads if thread.is_alive()]:
                on_progress()
                alive[0].join(0.3)
        except BaseException:
            self.stop()
            raise
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Stop sending. Requests in flight count as neither answered nor failed."""
        self.stopped = True
        for http in self._senders:
            http.close()

    def _work(self, http: PodHttp) -> None:
        try:
            while not self.stopped:
                with self._lock:
                    number = next(self._numbers, None)
                if number is None:
                    return
                self._send(http, number)
        except Exception as error:
            self._failure = self._failure or error
            self.stop()
        finally:
            http.close()

    def _send(self, http: PodHttp, number: int) -> None:
        call, addresses = self._calls[number % len(self._calls)], self._addresses
        address, start = addresses[number % len(addresses)], time.monotonic()
        reply = None
        try:
            reply = send(http, address, call)
            error = refusal_in(reply)
        except (Forbidden, Unauthorized):
            raise
        except Error as failure:
            if self.stopped:
                return
            error = str(failure)
        times = start - self._started, time.monotonic() - start
        status = reply.status if reply else None
        with self._lock:
            self._kept_bytes += len(reply.body) if reply else 0
            kept = reply if self._kept_bytes <= MOST_KEPT_BYTES else None
            outcome = RequestResult(number, call.label, address.pod, *times, status, error, kept)
            self._outcomes.append(outcome)
        if reply is None:  # the Pod may have gone, at the end of an upgrade
            with contextlib.suppress(Unreachable):
                self._addresses = self._find()


@dataclass(frozen=True)
class Replica:
    """A row of `Service.replicas`."""

    cluster: str
    application: str
    deployment: str
    replica: str | None
    state: str | None
    pod: str | None
    message: str | None
    batches: int | None = None
    mean_batch_size: float | None = None


def read_serve(ray: RayApi) -> Object:
    """Serve's own account of its applications, deployments and replicas."""
    return ray.json("GET", "/api/serve/applications/")


def read_replicas(ray: RayApi) -> Iterator[Replica]:
    """A cluster's replicas, each with the batches that its Pod's metrics count.

    An unhealthy deployment also has its last dead ones.
    """
    state, serve = ray.cluster.state, read_serve(ray)
    pods, by_ip = {p.name: p for p in state.pods}, {p.ip: p for p in state.pods if p.ip}
    masker = Masker(serve, secrets=ray.secrets())  # the details include each runtime env

    @functools.cache
    def scrape(pod: str) -> bytes:
        with contextlib.suppress(Error):  # its batches are then missing
            return ray.scrape(pods[pod])
        return b""

    for application, details in sorted(dig_mapping(serve, "applications").items()):
        for name, deployment in sorted(dig_mapping(details, "deployments").items()):
            replicas, message = dig_items(deployment, "replicas"), message_of(deployment, masker)
            if deployment.get("status") != "HEALTHY":
                replicas += dig_items(deployment, "recent_dead_replicas")[-_DEAD_REPLICAS:]
                replicas = replicas or [{}]
            for one in replicas:
                key, phase = one.get("replica_id"), one.get("state")
                pod = pods.get(one.get("node_instance_id", "")) or by_ip.get(one.get("node_ip", ""))
                page = scrape(pod.name) if pod and phase == "RUNNING" else b""
                where, batches = pod.name if pod else None, batches_of(page, key or "")
                yield Replica(state.name, application, name, key, phase, where, message, *batches)


def batches_of(scrape: bytes, replica: str) -> tuple[int | None, float | None]:
    """How many batches Serve has counted on a replica, and their mean size if that can be known.

    Ray exports sizes in buckets, and makes up their sum. So the total is the replica's count of
    requests, unless the buckets rule that out, as when some requests are not batched.
    """
    label, text = f'replica="{replica}"'.encode(), b"\n" + scrape
    up_to: dict[float, float] = defaultdict(float)
    for label_text, value in samples(text, b"ray_serve_actual_batch_size_bucket"):
        if label in label_text and (bound := _BOUND.search(label_text)):
            up_to[float(bound[1])] += value
    count, least, most, smallest = 0.0, 0.0, 0.0, 1.0
    for top, cumulative in sorted(up_to.items()):
        if batches := cumulative - count:
            least, most = least + batches * smallest, most + batches * top
        count, smallest = cumulative, top + 1
    if not count:
        return None, None
    requests = sum(v for name in _HANDLED for tags, v in samples(text, name) if label in tags)
    total = least if least == most else requests
    return int(count), total / count if least <= total <= most else None
