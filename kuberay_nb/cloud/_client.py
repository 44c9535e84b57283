"""Call Google's APIs and wait for slow changes. Retries and back-off are google-api-core's."""

from __future__ import annotations

import ipaddress
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.parse import urlsplit

from kuberay_nb._core.errors import Conflict, Error, InvalidSpec, NotFound, Unreachable, WaitTimeout
from kuberay_nb._core.timing import Deadline
from kuberay_nb.cloud._credentials import account, credentials, library, logging_in
from kuberay_nb.cloud._errors import api_error, is_transient, with_advice

T = TypeVar("T")
Report = Callable[[str], None]
"""Shows a line of progress. Raising from it ends the wait."""
Operation = Callable[[], Error | None]
"""Checks a long-running operation: raises `Pending` while it runs, then returns its failure."""

_CALL_SECONDS = 60.0
_RETRIES = 4
_ATTEMPTS = 3  # of a change's call, each of which waits out rate limits by itself
# Upper bounds in seconds: each pause is random, and the bound doubles.
_FIRST_RETRY_PAUSE, _LONGEST_RETRY_PAUSE = 2.0, 8.0
_FIRST_POLL_PAUSE = 0.25
_GRACE_SECONDS = 2.0  # the least that a check gets, so that `timeout=0` still looks once
_ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)

GKE_CLIENT, TPU_CLIENT = "container_v1.ClusterManagerClient", "tpu_v2.TpuClient"


class GoogleApi:
    """A client of `google.cloud`, by name, for one project. It keeps no connection open."""

    def __init__(self, client: str, project: str) -> None:
        module, name = client.split(".")
        self.types = library(f"google.cloud.{module}")
        self._service, self._project = module.partition("_")[0], project
        self._client_class = getattr(self.types, name)

    def call(self, method: str, request: Any, *, doing: str) -> Any:
        """Call a method of the client, and retry rate limits and brief outages.

        `doing` completes "Google refused to ...". A call that got no answer is not retried here.
        A retried create that had arrived raises `Conflict`, since its name is then taken.
        """
        refused = library("google.api_core.exceptions").GoogleAPICallError
        garbled = library("google.protobuf.json_format").ParseError  # such as a proxy's login page
        reads = method.startswith(("get", "list", "aggregated_list"))
        retries = itertools.count()

        def may_retry(error: Exception) -> bool:
            return isinstance(error, refused) and is_transient(error) and next(retries) < _RETRIES

        def send() -> Any:
            if (abandoned := _ABANDONED.get()) and abandoned.is_set():
                raise WaitTimeout(f"Out of time to {doing}.")
            with logging_in(), self._client() as client:
                return getattr(client, method)(request, retry=None, timeout=_CALL_SECONDS)

        retry = library("google.api_core.retry").Retry(
            may_retry, initial=_FIRST_RETRY_PAUSE, maximum=_LONGEST_RETRY_PAUSE, timeout=None
        )
        try:
            return retry(send)()
        except refused as error:
            where = {"project": self._project, "service": self._service, "who": account()}
            raise api_error(error, doing, reads=reads, **where) from None
        except (OSError, garbled) as error:  # OSError is the base of all that `requests` raises
            doubt = "" if reads else " The request may have arrived all the same."
            raise Unreachable(
                f"Cannot reach {_endpoint(self._service)} to {doing} ({type(error).__name__})."
                f"{doubt} Check your network or proxy. A VM with no external IP needs Private "
                "Google Access."
            ) from None

    def find(self, method: str, request: Any, *, doing: str) -> Any:
        """Like `call`, but gives None for what does not exist."""
        try:
            return self.call(method, request, doing=doing)
        except NotFound:
            return None

    def pages(self, method: str, request: Mapping[str, Any], *, doing: str) -> Iterator[Any]:
        """Each page of a list. The clients' own pagers may drop the deadline after the first."""
        token = None
        while token != "":
            page = self.call(method, {**request, "page_token": token}, doing=doing)
            yield page
            token = page.next_page_token

    def _client(self) -> Any:
        # The transport is built here, so that all clients share one token and not a JWT each.
        transport = self._client_class.get_transport_class("rest")
        host = _endpoint(self._service)
        return self._client_class(transport=transport(host=host, credentials=credentials()))


class Pending(Exception):
    """Raised by a check that should be repeated. Its text says what is being waited for."""


class Change:
    """The calls and waits of one apply, teardown or request: a `with` block with one timeout.

    `if_late` says what goes on in Google Cloud after a timeout, an interrupt or a lost answer.
    """

    def __init__(
        self, timeout: float | None, report: Report, if_late: str, *, longest_pause: float = 5.0
    ) -> None:
        self._deadline = Deadline(timeout)
        self.report, self._longest_pause, self._if_late = report, longest_pause, if_late

    def __enter__(self) -> Change:
        return self

    def __exit__(self, _: object, error: object, __: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.report(f"Stopped waiting. {self._if_late}")

    def call(self, doing: str, request: Callable[[], T]) -> T:
        """Call `request`, again while it raises `Pending`, and a few times if Google is down.

        Repeating a create is safe: Google refuses a second thing of the same name.
        """
        # Google's own retry gives up early, as soon as the next pause would pass its timeout.
        back_off = library("google.api_core.retry").exponential_sleep_generator
        pauses, failures = back_off(_FIRST_POLL_PAUSE, self._longest_pause), 0
        while True:
            try:
                return self._in_time(request, doing)
            except Pending as pending:
                failures, detail = 0, str(pending)
            except Unreachable:
                if (failures := failures + 1) == _ATTEMPTS:
                    raise
                detail = "no answer from Google, trying again"
            status = f"{doing}: {detail}" if detail else doing
            if self._deadline.passed:
                raise self._late(status.rstrip("."))
            self.report(status)
            self._deadline.sleep(next(pauses))

    def follow(self, doing: str, operation: Operation | None) -> Error | None:
        """Wait for an operation, if one was started. Returns its failure, if any."""
        if operation is None:
            return None
        self.report(doing)
        # Failing to read an operation does not stop it, so each error says that it goes on.
        try:
            return self.call(doing, operation)
        except NotFound as error:  # a caller would take this to mean that the thing is gone
            raise Unreachable(f"{error} {self._if_late}") from None
        except Error as error:
            raise with_advice(error, self._if_late) from None

    def create(
        self,
        doing: str,
        start: Callable[[], Operation | None],
        read: Callable[[], T | None],
        *,
        doubt: str,
        explain: Callable[[Error], Error],
    ) -> T | None:
        """Start a creation, wait for it, and `read` what it made.

        `explain` adds to the failure of its operation. An error ends with `doubt` unless a refusal,
        and no trace of the thing, show that nothing was made.
        """
        self.report(doing)
        refusal = None
        try:
            operation = self.call(doing, start)
        except WaitTimeout:
            raise
        except Error as error:  # it may answer a retry, when the first try had arrived
            refusal, operation = error, None
        if failure := self.follow(doing, operation):
            raise explain(failure)
        try:
            found = self.call(doing, read)
        except (Conflict, WaitTimeout):
            raise
        except Error as unread:
            raise with_advice(refusal or unread, doubt) from None
        if refusal and found is None:
            raise with_advice(refusal, doubt) if isinstance(refusal, Unreachable) else refusal
        return found

    def _in_time(self, check: Callable[[], T], doing: str) -> T:
        """Run `check` on a thread, and abandon it if it hangs past the deadline.

        A socket's timeout would not cover name lookups, logins, retries or a trickling answer.
        """
        if self._deadline.timeout is None:
            return check()
        answer: Future[T] = Future()
        abandoned = threading.Event()

        def run() -> None:
            _ABANDONED.set(abandoned)
            try:
                answer.set_result(check())
            except BaseException as error:
                answer.set_exception(error)

        limit = Deadline(max(self._deadline.remaining, _GRACE_SECONDS))
        threading.Thread(target=run, name="kuberay-nb: call Google", daemon=True).start()
        try:
            while not wait([answer], limit.tick).done:
                if limit.passed:
                    raise self._late(f"{doing}: no answer")
        finally:
            abandoned.set()
        return answer.result()

    def _late(self, doing: str) -> WaitTimeout:
        return WaitTimeout(f"Out of time. {doing}. {self._if_late}")


def state_of(resource: Any) -> str:
    """The state of a GKE cluster or node pool, in lower case."""
    name = getattr(resource.status, "name", "")  # a state newer than the client is a plain number
    return "unknown" if name in ("", "STATUS_UNSPECIFIED") else name.lower()


def _endpoint(service: str) -> str:
    """Google's address, or the one that gcloud is told to use, as for Private Service Connect."""
    variable = f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}"
    url = urlsplit(os.environ.get(variable) or f"https://{service}.googleapis.com")
    if not (url.scheme == "https" or (url.scheme == "http" and _is_loopback(url.hostname))):
        raise InvalidSpec(f"{variable} must start with https://, since tokens are sent there.")
    return f"{url.scheme}://{url.netloc}"


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
