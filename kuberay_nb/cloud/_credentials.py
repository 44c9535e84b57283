"""Find Application Default Credentials and their tokens, and import Google's libraries on use."""

from __future__ import annotations

import configparser
import contextlib
import functools
import importlib
import json
import os
import threading
import warnings
from collections.abc import Iterator
from datetime import timezone
from pathlib import Path
from typing import Any

from kuberay_nb._core.errors import Error, InvalidSpec, Unauthorized, Unreachable
from kuberay_nb.cloud._errors import LOG_IN
from kuberay_nb.cloud._names import ID_OR_NUMBER, checked

_SCOPES = (
    "https://www.googleapis.com/auth/cloud-platform",
    # Without it GKE knows a service account by number, and RBAC bindings to its email miss.
    "https://www.googleapis.com/auth/userinfo.email",
)
_TOKEN_SECONDS = 20
_WORKBENCH = Path("/opt/deeplearning")
_lock = threading.Lock()


def library(name: str) -> Any:
    """Import one of Google's modules, such as `google.cloud.container_v1`."""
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
    file = _gcloud_folder() / "application_default_credentials.json"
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
    """Whether credentials may be used unasked: there is a file, or this is a Workbench VM."""
    return bool(credentials_file()) or (credentials_expected() and _WORKBENCH.is_dir())


def credentials() -> Any:
    """Google's credentials object. With no credentials file, this asks the metadata server."""
    return _default_credentials()[0]


def project_id(project: str | None) -> str:
    """The given project, checked, or else that of the credentials."""
    if project is None and (project := _default_credentials()[1]) is None:
        raise InvalidSpec(
            "Your Google credentials name no project. Name one, or set GOOGLE_CLOUD_PROJECT. In "
            "Python, pass project=."
        )
    return checked(project, "project", ID_OR_NUMBER)


def account() -> str:
    """The service account's email or, since a user's credentials hold none, "your account"."""
    email = getattr(credentials(), "service_account_email", None) or ""
    return email if "@" in email else "your account"


def logged_in_email() -> str | None:
    """Whose the credentials are. A user's file does not say, but the ID token that it gets does."""
    access_token()
    current = credentials()
    if email := getattr(current, "service_account_email", None):
        return str(email)
    token = getattr(current, "id_token", None)
    return token and library("google.auth.jwt").decode(token, verify=False).get("email")


def local_emails() -> list[str]:
    """The accounts that the credentials file and gcloud's configuration name."""
    emails, folder = [], _gcloud_folder()
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if file := credentials_file():
            fields = json.loads(file.read_bytes())
            emails.append(fields.get("client_email") or fields.get("account"))
    with contextlib.suppress(OSError, ValueError, configparser.Error):
        active, config = (folder / "active_config").read_text().strip(), configparser.ConfigParser()
        config.read(folder / "configurations" / f"config_{active}")
        emails.append(config.get("core", "account"))
    return [email for email in emails if email and isinstance(email, str)]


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
    """Turn google-auth's errors into ours, without their text, which may quote a credential."""
    errors = library("google.auth.exceptions")
    try:
        yield
    except errors.DefaultCredentialsError:
        raise _no_credentials() from None
    except errors.GoogleAuthError as error:
        causes = (error, error.__cause__)
        if error.retryable or any(isinstance(cause, errors.TransportError) for cause in causes):
            raise Unreachable(
                "Google's token server did not answer. Check your network, and try again."
            ) from None
        raise Unauthorized(f"Your Google credentials are expired or revoked. {LOG_IN}") from None


def _gcloud_folder() -> Path:
    return Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")


def _no_credentials() -> Unauthorized:
    # The variable's value is not shown, since people paste the key itself there.
    is_named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    cause = ": GOOGLE_APPLICATION_CREDENTIALS is not the path of a valid file" if is_named else ""
    return Unauthorized(f"There are no Google credentials here{cause}. {LOG_IN}")


def _default_credentials() -> tuple[Any, str | None]:
    file, written = credentials_file(), None
    with contextlib.suppress(OSError):
        written = file and file.stat().st_mtime_ns
    with _lock:
        return _load(file, written, os.environ.get("GOOGLE_CLOUD_PROJECT"))


@functools.lru_cache(maxsize=1)
def _load(*_source: object) -> tuple[Any, str | None]:
    """Load the credentials. Cached by their source, so a new login needs no new kernel."""
    with logging_in(), warnings.catch_warnings():
        # That a user's credentials have no quota project; a call that needs one says so.
        warnings.filterwarnings("ignore", "Your application has authenticated using end user")
        try:
            found, project = library("google.auth").default(scopes=_SCOPES)
        except (AttributeError, OSError, ValueError):  # unreadable, or JSON of another shape
            raise _no_credentials() from None
    return found, project or getattr(found, "quota_project_id", None)
