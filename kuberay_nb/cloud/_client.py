"""Call Google's APIs."""

from __future__ import annotations

import ipaddress
import os
import random
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from kuberay_nb._core.errors import InvalidSpec, Unreachable
from kuberay_nb.cloud import _errors as failures
from kuberay_nb.cloud._credentials import account, credentials, library, logging_in

_CALL_SECONDS = 60.0
_PAUSES = (1.0, 2.0, 4.0, 8.0)
_ROLES = {  # to read, and to change
    "container": ("roles/container.clusterViewer", "roles/container.clusterAdmin"),
    "compute": ("roles/compute.viewer", "roles/compute.instanceAdmin.v1"),
    "tpu": ("roles/tpu.viewer", "roles/tpu.admin"),
}


def gke_api(project: str) -> Api:
    return Api("container", "container_v1", "ClusterManagerClient", project)


def tpu_api(project: str) -> Api:
    return Api("tpu", "tpu_v2", "TpuClient", project)


def compute_api(client: str, project: str) -> Api:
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
                if not (failures.is_transient(error) and (pause := next(pauses, None)) is not None):
                    raise failures.api_error(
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
