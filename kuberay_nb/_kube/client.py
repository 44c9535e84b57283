"""Send requests to the API server, over the official client's credentials and transport."""

from __future__ import annotations

import contextlib
import math
import ssl
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes.client import ApiClient
from urllib3._collections import HTTPHeaderDict  # public only from urllib3 2
from urllib3.util.ssl_ import create_urllib3_context

from kuberay_nb._core.errors import Conflict, Error, InvalidSpec
from kuberay_nb._core.timing import time_left
from kuberay_nb._kube.auth import ConnectionTarget, Login
from kuberay_nb._kube.errors import api_error, connection_error, header_value, read_status
from kuberay_nb._kube.in_flight import InFlight

Object = dict[str, Any]

USER_AGENT = "kuberay-nb"
CONNECT_SECONDS = 5.0
READ_SECONDS = 60.0
_RENEW_BEFORE_SECONDS = 60
_ATTEMPTS = 4
_POOL_SIZE = 32  # each watch holds a connection, and urllib3 logs a warning past its pool
# The API server answers 422 to a failed `test`, mostly with these stock words and no detail.
_PATCH_DOES_NOT_APPLY = ("rejected our request due to an error in our request", "testing value")


class Client:
    """A connection to one API server, which renews its login. Safe to share between threads."""

    def __init__(self, target: ConnectionTarget) -> None:
        self.context = target.context
        self.in_flight = InFlight()
        self._target = target
        self._lock = threading.Lock()
        self._session: tuple[Login, Any] | None = None
        self._renew_at = math.inf
        self._closed = False

    def get(self, path: str, *, timeout: float = READ_SECONDS, **params: str) -> Object:
        return _json(self.read(path, params, timeout=timeout))

    def read(self, path: str, params: Mapping[str, str], *, timeout: float = READ_SECONDS) -> bytes:
        headers = {"Accept-Encoding": "gzip"}
        return self.request("GET", path, params=params, headers=headers, timeout=timeout).data

    @contextlib.contextmanager
    def stream(
        self,
        path: str,
        params: Mapping[str, str],
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float,
    ) -> Iterator[urllib3.HTTPResponse]:
        """Send a GET whose body is read as it arrives. It is in flight until the block ends."""
        response = None
        try:
            response = self.request(
                "GET", path, params=params, headers=headers, timeout=timeout, stream=True
            )
            yield response
        finally:
            self.in_flight.leave()
            if response is not None:
                response.close()
                response.release_conn()

    def create(self, path: str, body: Mapping[str, Any], **params: str) -> Object:
        return self._write("POST", path, body, {"fieldValidation": "Strict", **params})

    def patch(self, path: str, operations: Sequence[Object], **params: str) -> Object:
        """Apply a JSON Patch, all of it or none. Raises `Conflict` if one of its `test`s fails."""
        try:
            return self._write("PATCH", path, operations, {"fieldValidation": "Strict", **params})
        except InvalidSpec as error:
            if not any(words in str(error) for words in _PATCH_DOES_NOT_APPLY):
                raise
            name = path.rpartition("/")[2]
            raise Conflict(
                f"{name} was changed or replaced meanwhile, and this edit was not made. Look at it "
                "again, then repeat the edit."
            ) from None

    def delete(self, path: str, *, uid: str, dry_run: bool = False) -> None:
        """Delete an object, unless a newer one with another uid has taken its name."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        self._write("DELETE", path, {**options, "dryRun": ["All"]} if dry_run else options, {})

    def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = READ_SECONDS,
        stream: bool = False,
        proxied: bool = False,
    ) -> urllib3.HTTPResponse:
        """Send a request, retrying after a 401 or a 429, and raise for an error status.

        With `proxied`, only the API server's own errors raise, and not those of the Pod behind it.
        """
        url = f"{path}?{urlencode(params)}" if params else path
        for attempt in range(1, _ATTEMPTS + 1):
            response = self._send(method, url, headers or {}, body, timeout, stream)
            if response.status < 400 or (proxied and read_status(response.data) is None):
                return response
            error = api_error(response.status, response.data, context=self.context)
            self.in_flight.leave()
            if response.status == 401 and attempt == 1:
                self.forget_login()
            elif response.status == 429 and attempt < _ATTEMPTS:
                delay = response.headers.get("Retry-After", "")
                self.in_flight.sleep(time_left(min(int(delay), 5) if delay.isdigit() else 1))
            else:
                break
        raise error

    def login(self) -> tuple[Any, list[tuple[str, str]]]:
        """The current `Configuration`, and the headers that authenticate one request."""
        login = self._current()[0]
        return login.configuration, [*self._authorization(login).items(), *login.impersonation]

    def forget_login(self) -> None:
        """Drop the credentials and connections, so that the next request logs in again."""
        with self._lock:
            self._drop_session()

    def close(self) -> None:
        self.in_flight.close()
        with self._lock:
            self._closed = True
            self._drop_session()

    def _write(self, method: str, path: str, body: object, params: Mapping[str, str]) -> Object:
        kind = "json-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}"}
        encoded = msgspec.json.encode(body)
        return _json(self.request(method, path, params=params, headers=headers, body=encoded).data)

    def _send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
        stream: bool,
        *,
        retry: bool = True,
    ) -> urllib3.HTTPResponse:
        login, pools = self._current()
        host = login.configuration.host
        sent = HTTPHeaderDict({"User-Agent": USER_AGENT, **self._authorization(login), **headers})
        sent.extend(login.impersonation)
        total = time_left(CONNECT_SECONDS + timeout)
        try:
            response: urllib3.HTTPResponse = pools.urlopen(
                method,
                host + url,
                body=body,
                headers=sent,
                timeout=urllib3.Timeout(total=total, connect=CONNECT_SECONDS, read=timeout),
                retries=False,
                preload_content=not stream,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            # Another thread may have renewed the login, or a kept connection died unseen.
            unsent = isinstance(error, urllib3.exceptions.ClosedPoolError)
            dropped = isinstance(error, urllib3.exceptions.ProtocolError) and method == "GET"
            if not (retry and (unsent or dropped)):
                raise connection_error(error, server=host, context=self.context) from None
        else:
            return response
        finally:
            if not stream:  # a stream is in flight until its reader leaves
                self.in_flight.leave()
        return self._send(method, url, headers, body, timeout, stream, retry=False)

    def _authorization(self, login: Login) -> dict[str, str]:
        whose, settings = f"context {self.context!r}", login.configuration.auth_settings().values()
        return {setting["key"]: header_value(setting["value"], whose) for setting in settings}

    def _current(self) -> tuple[Login, Any]:
        with self._lock:
            if self._closed:
                raise Error("This connection is closed. Connect again.")
            if time.time() >= self._renew_at:
                self._drop_session()
            if self._session is None:
                login = self._target.log_in()
                self._session = login, _pools(login.configuration, self.in_flight)
                self._renew_at = _renewal_time(login.expires)
            return self._session

    def _drop_session(self) -> None:
        if self._session is not None:
            pools = self._session[1].pools
            # `clear` alone leaves idle sockets to the garbage collector.
            for key in pools.keys():  # noqa: SIM118 (this container refuses iteration)
                pools[key].close()
            self._session = None


def _pools(configuration: Any, in_flight: InFlight) -> Any:
    """The official client's `PoolManager`, whose connections enter `in_flight`."""
    has_own_authority = configuration.verify_ssl and configuration.ssl_ca_cert

    def adapted(pool: Any) -> type:
        class Connection(pool.ConnectionCls):  # type: ignore[misc]
            def putrequest(self, *args: Any, **options: Any) -> None:
                in_flight.enter(self)
                super().putrequest(*args, **options)

            def connect(self) -> None:
                # Older clusters' certificates lack the key identifiers that urllib3 requires from
                # Python 3.13. The signature, dates and host name are still checked.
                if pool.scheme == "https" and has_own_authority:
                    # One for each connection, since urllib3 loads the certificates into it.
                    self.ssl_context = create_urllib3_context()
                    self.ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
                super().connect()

        return type(pool.__name__, (pool,), {"ConnectionCls": Connection})

    configuration.connection_pool_maxsize = _POOL_SIZE
    pools = ApiClient(configuration).rest_client.pool_manager
    classes = pools.pool_classes_by_scheme
    pools.pool_classes_by_scheme = {scheme: adapted(pool) for scheme, pool in classes.items()}
    return pools


def _renewal_time(expires: float | None) -> float:
    """Choose when to log in again. A plugin may return its cached token until the very end."""
    if expires is None:
        return math.inf
    return expires - min(_RENEW_BEFORE_SECONDS, abs(expires - time.time()) / 2)


def _json(body: bytes) -> Object:
    try:
        return msgspec.json.decode(body, type=Object)
    except msgspec.DecodeError:
        raise Error(
            "The answer is not a Kubernetes API server's. Check the kubeconfig's server address, "
            "and that no login page or proxy stands in front of it."
        ) from None
