"""Turn the API server's error statuses and failed connections into errors that name the fix."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from kuberay_nb._core.errors import (
    Conflict,
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unauthorized,
    Unreachable,
)
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.timing import Deadline

T = TypeVar("T")

_FIND_OUT_SECONDS = 5
_CUT = ("connection aborted", "connection reset", "broken pipe", "eof occurred", "host was lost")


class ApiStatus(msgspec.Struct):
    """The `Status` object with which the API server reports an error."""

    kind: str = ""
    code: int = 0
    message: str = ""


class Expired(Unreachable):
    """The API server no longer has the changes since a resource version."""


class NoTunnel(Unreachable):
    """The API server, or a proxy before it, would not open a port-forward. The Pod got nothing."""


def api_error(code: int, body: bytes, *, context: str) -> Error:
    """Build the error for an HTTP error status."""
    status = read_status(body)
    text = status.message if status else body.decode(errors="replace")
    message = masked_text(text)[: None if status else 300].strip().rstrip(".")
    error = _error_for(code, message, context)
    error._server_message = None if code == 401 else message
    return error


def connection_error(error: BaseException, *, server: str, context: str) -> Error:
    """Build the error for a request that got no answer."""
    text = f"{type(error).__name__} {error}".lower()
    if "proxy" in type(error).__name__.lower():
        cause = f"the proxy before it failed ({error.args[-1] if error.args else 'no reason'})"
        fix = "Check the kubeconfig's proxy-url, or $HTTPS_PROXY and $NO_PROXY."
    elif "certificate_verify_failed" in text or ("match" in text and "hostname" in text):
        cause = "its certificate is not the one that the kubeconfig trusts"
        fix = "If the cluster was made again, fetch its credentials again."
    elif "alert" in text and "certificate" in text:
        return api_error(401, b"", context=context)
    elif "resolve" in text or "not known" in text or "name resolution" in text:
        cause, fix = "its name does not resolve", "Check the kubeconfig's server and your DNS."
    elif "refused" in text:
        cause, fix = "the connection was refused", "Check that the cluster is still running."
    elif "timed out" in text or "timeout" in text:
        cause = "it did not answer in time"
        fix = "Check your VPN or proxy, and a private cluster's authorized networks."
    elif any(words in text for words in _CUT):
        cause, fix = "the connection was cut", "Check your VPN or proxy, and try again."
    else:
        cause, fix = f"the connection failed ({error})", "Check your network and try again."
    return Unreachable(f"Cannot reach {server} (context {context!r}): {cause}. {fix}")


def confirmed(send: Callable[[], T], find: Callable[[], T | None], *, doubt: str) -> T:
    """Make a call that may start billing. If its answer is lost or a 5xx, `find` its result.

    The call may take effect later still, so if nothing is found the error ends with `doubt`.
    """
    try:
        return send()
    except Unreachable as error:
        deadline = Deadline(_FIND_OUT_SECONDS)
        while True:
            with contextlib.suppress(Error), deadline.round():
                if (found := find()) is not None:
                    return found
            if deadline.passed:
                raise Unreachable(f"{error} {doubt}") from None
            deadline.sleep(1)


def as_error(error: Exception, doing: str) -> Error:
    """A background thread's exception. A foreign one gives only its type: it may hold a secret."""
    if isinstance(error, Error):
        return error
    return Error(f"{doing} failed with {type(error).__name__}. It will be tried again.")


def server_message(error: Error) -> str:
    """Return the API server's own message without our advice, or else the whole error."""
    return str(error).removesuffix(".") if error._server_message is None else error._server_message


def read_status(body: bytes) -> ApiStatus | None:
    """Decode the API server's `Status`. None if the body came from something else."""
    try:
        status = msgspec.json.decode(body, type=ApiStatus)
    except msgspec.DecodeError:
        return None
    return status if status.kind == "Status" else None


def header_value(credential: str, whose: str) -> str:
    """Check that a credential fits a header. `http.client` would quote it in its error."""
    value = credential.strip()
    if not (value.isascii() and value.isprintable()):
        raise Unauthorized(
            f"The token of {whose} has a line break or another stray character. Set it again."
        )
    return value


def _error_for(code: int, message: str, context: str) -> Error:
    if code == 401:
        return Unauthorized(
            f"The API server of context {context!r} refused the credentials: they are expired or "
            "wrong. Log in again (on GKE: `gcloud auth login`, then `gcloud container clusters "
            "get-credentials`)."
        )
    # The TPU webhook answers a bare 403, which the API server passes on as a 500.
    if re.search("calling webhook.*Failed to (mutate Pod|validate RayCluster)", message):
        return InvalidSpec(
            f"KubeRay's TPU webhook refused it: {message}. Check each TPU group's topology "
            "selector, chips and numOfHosts; only the webhook's log gives its reason."
        )
    if code in (400, 413, 422) or "admission webhook" in message:
        return InvalidSpec(f"The API server refused it: {message}.")
    if code == 403:
        fix = (
            "Ask the cluster's administrator for that right, or choose another namespace."
            if " cannot " in message
            else "Ask the cluster's administrator about that rule."
        )
        return Forbidden(f"Context {context!r} is not allowed to do that: {message}. {fix}")
    if known := {404: NotFound, 409: Conflict, 410: Expired}.get(code):
        return known(f"{message}.")
    return Unreachable(
        f"The API server of context {context!r} answered {code}: {message}. Try again shortly."
    )
