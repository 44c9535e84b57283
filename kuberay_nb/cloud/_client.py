"""Google's credentials and clients. Each call has a deadline, retries and an explained failure."""

from __future__ import annotations

import contextlib
import functools
import importlib
import ipaddress
import os
import random
import re
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from datetime import timezone
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kuberay_nb._core.errors import Error, InvalidSpec, Unauthorized, Unreachable, shown
from kuberay_nb.cloud import _errors as failures
from kuberay_nb.cloud._errors import LOG_IN

_SCOPES = (
    "https://www.googleapis.com/auth/cloud-platform",
    # Without it GKE knows a service account by number, and RBAC bindings to its email miss.
    "https://www.googleapis.com/auth/userinfo.email",
)
_TOKEN_SECONDS = 20
_PROJECT = re.compile(r"([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*")
_WORKBENCH = Path("/opt/deeplearning")
_lock = threading.Lock()


def library(name: str) -> Any:
    """One of Google's modules, such as `google.cloud.container_v1`."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Error(
            "This needs Google's client libraries. Run: pip install 'kuberay-nb[gcp]'"
        ) from None


def credentials_file() -> Path | None:
    """The file that the credentials would come from. Without one, only a metadata server can."""
    if named := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return Path(named)
    config = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    file = config / "application_default_credentials.json"
    return file if file.is_file() else None


def credentials_expected() -> bool:
    """Whether there should be credentials here, judged from local files alone."""
    if credentials_file():
        return True
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":  # google-auth's own switch
        return False
    try:
        return Path("/sys/class/dmi/id/product_name").read_text().startswith("Google")
    except OSError:
        return False


def credentials_known() -> bool:
    """Whether they may be used unasked: there is a file, or this is a Workbench VM."""
    return bool(credentials_file()) or (credentials_expected() and _WORKBENCH.is_dir())


def credentials() -> Any:
    """Google's credentials object. With no credentials file, this asks the metadata server."""
    return _found()[0]


def project_id(project: str | None) -> str:
    """The given project, checked, or else that of the credentials."""
    if project is None and (project := _found()[1]) is None:
        raise InvalidSpec(
            "Your Google credentials name no project. Pass project=, or set GOOGLE_CLOUD_PROJECT."
        )
    if not (isinstance(project, str) and _PROJECT.fullmatch(project)):
        raise InvalidSpec(f"project must be an id such as 'my-project', not {shown(project)}.")
    return project


def account() -> str:
    """The service account's email or, since a user's credentials hold none, "your account"."""
    email = getattr(credentials(), "service_account_email", None) or ""
    return email if "@" in email else "your account"


def access_token(*, refused: str | None = None) -> tuple[str, float | None]:
    """A token, and when it expires. It is new if the last is nearly over, or was `refused`."""
    current = credentials()
    with _lock, logging_in():
        if not current.valid or current.token == refused:
            request = library("google.auth.transport.requests").Request()
            with request.session:
                current.refresh(functools.partial(request, timeout=_TOKEN_SECONDS))
        expiry = current.expiry and current.expiry.replace(tzinfo=timezone.utc).timestamp()
        return current.token, expiry


@contextlib.contextmanager
def logging_in() -> Iterator[None]:
    """Explains google-auth's errors. Their text is left out, since it may quote a credential."""
    errors = library("google.auth.exceptions")
    try:
        yield
    except errors.DefaultCredentialsError:
        raise _no_credentials() from None
    except errors.GoogleAuthError as error:
        causes = (error, error.__cause__)
        if error.retryable or any(isinstance(each, errors.TransportError) for each in causes):
            raise Unreachable(
                "Google's token server did not answer. Check your network, and try again."
            ) from None
        raise Unauthorized(f"Your Google credentials are expired or revoked. {LOG_IN}") from None


def _no_credentials() -> Unauthorized:
    # The variable's value is not shown, since people paste the key itself there.
    is_named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    cause = ": GOOGLE_APPLICATION_CREDENTIALS is not the path of a valid file" if is_named else ""
    return Unauthorized(f"There are no Google credentials here{cause}. {LOG_IN}")


def _found() -> tuple[Any, str | None]:
    file, written = credentials_file(), None
    with contextlib.suppress(OSError):
        written = file and file.stat().st_mtime_ns
    with _lock:
        return _load(file, written, os.environ.get("GOOGLE_CLOUD_PROJECT"))


@functools.lru_cache(maxsize=1)
def _load(*_source: object) -> tuple[Any, str | None]:
    """Cached by its source, so that logging in again takes effect without a new kernel."""
    with logging_in(), warnings.catch_warnings():
        # That a user's credentials have no quota project; a call that needs one says so.
        warnings.filterwarnings("ignore", "Your application has authenticated using end user")
        try:
            found, project = library("google.auth").default(scopes=_SCOPES)
        except (AttributeError, OSError, ValueError):  # unreadable, or JSON of another shape
            raise _no_credentials() from None
    return found, project or getattr(found, "quota_project_id", None)


_CALL_SECONDS = 60.0
_PAUSES = (1.0, 2.0, 4.0, 8.0)
_ROLES = {  # to read, and to change
    "container": ("roles/container.clusterViewer", "roles/container.clusterAdmin"),
    "compute": ("roles/compute.viewer", "roles/compute.instanceAdmin.v1"),
    "tpu": ("roles/tpu.viewer", "roles/tpu.admin"),
}


def gke(project: str) -> Api:
    return Api("container", "container_v1", "ClusterManagerClient", project)


def tpu(project: str) -> Api:
    return Api("tpu", "tpu_v2", "TpuClient", project)


def compute(client: str, project: str) -> Api:
    """`client` is a class of `compute_v1`, such as "ResourcePoliciesClient"."""
    return Api("compute", "compute_v1", client, project)


class Api:
    """One client of Google's, for one project. It holds no connection between calls."""

    def __init__(self, service: str, module: str, client: str, project: str) -> None:
        self.types = library(f"google.cloud.{module}")
        self._service, self._project = service, project
        self._client_class = getattr(self.types, client)

    def call(self, method: str, request: Any, *, doing: str) -> Any:
        """`doing` completes "Google refused to ...". A retried create may raise `Conflict`."""
        errors = library("google.api_core.exceptions")
        reads = method.startswith(("get", "list", "aggregated_list"))
        pauses = iter(_PAUSES)
        while True:
            try:
                with logging_in(), self._client() as client:
                    return getattr(client, method)(request, retry=None, timeout=_CALL_SECONDS)
            except errors.GoogleAPICallError as error:
                if not (failures.is_passing(error) and (pause := next(pauses, None)) is not None):
                    raise failures.refusal(
                        error,
                        doing=doing,
                        project=self._project,
                        service=f"{self._service}.googleapis.com",
                        role=_ROLES[self._service][not reads],
                        who=account(),
                    ) from None
            except OSError as error:  # the base of all that `requests` raises
                raise self._silence(error, doing, reads=reads) from None
            time.sleep(pause * random.uniform(0.5, 1))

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

    def _silence(self, error: OSError, doing: str, *, reads: bool) -> Unreachable:
        doubt = "" if reads else " The request may have arrived all the same."
        return Unreachable(
            f"Cannot reach {_endpoint(self._service)} to {doing} ({type(error).__name__}).{doubt} "
            "Check your network or proxy. A VM with no external IP needs Private Google Access."
        )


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
