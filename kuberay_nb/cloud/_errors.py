"""Turn Google's errors into ours, which name the missing role, API, quota or capacity."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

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

Problem = Literal["quota", "stockout", "other"]

LOG_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a "
    "credentials file."
)
_MESSAGE_LENGTH = 600
_RATE = re.compile(r"rate.?limit|per.?(minute|second|100 seconds)", re.IGNORECASE)
_PERMISSION = re.compile(r"\b(?:compute|container|iam|monitoring|serviceusage|tpu)\.\w+\.\w+\b")
# Permissions and the predefined role that grants them. The first match wins.
_ROLES = (
    (r"container\.clusters\.(get|list|connect)$", "container.clusterViewer"),
    (r"container\.(clusters|operations)\.", "container.clusterAdmin"),
    (r"container\.", "container.developer"),
    (r"compute\.\w+\.(get|list)$", "compute.viewer"),
    (r"compute\.subnetworks\.use", "compute.networkUser"),
    (r"compute\.", "compute.instanceAdmin.v1"),
    (r"iam\.serviceAccounts\.actAs$", "iam.serviceAccountUser"),
    (r"monitoring\.", "monitoring.viewer"),
    (r"serviceusage\.services\.use$", "serviceusage.serviceUsageConsumer"),
    (r"tpu\.\w+\.(get|list)$", "tpu.viewer"),
    (r"tpu\.", "tpu.admin"),
)
_DEFAULT_ROLES = {  # to read, and to change, for when Google names no permission
    "container": ("container.clusterViewer", "container.clusterAdmin"),
    "compute": ("compute.viewer", "compute.instanceAdmin.v1"),
    "tpu": ("tpu.viewer", "tpu.admin"),
}
_HTTP_OF_RPC = {3: 400, 5: 404, 6: 409, 7: 403, 9: 400, 10: 409, 11: 400}
_KINDS = {400: InvalidSpec, 403: Forbidden, 404: NotFound, 409: Conflict, 412: Conflict}


class QuotaExceeded(Error):
    """The project's quota is too low. Waiting does not help: ask Google for more, or free some."""


class StockOut(Error):
    """Google has no such hardware free in that zone now. More quota does not help."""


# The signs of a cause, its error, and the fix. The first match wins.
_Causes = Mapping[str, tuple[type[Error], str]]

# What a node may lack. The first three are no quota or stock-out, whatever words come with them.
_LACKS: _Causes = {
    r"IP.SPACE.EXHAUSTED|IP space of .* is exhausted": (
        Error,
        "The subnetwork has no addresses left for nodes or for their Pods. Widen it with `gcloud "
        "compute networks subnets expand-ip-range`, or add a range for Pods with `gcloud container "
        "clusters update --additional-pod-ipv4-ranges`.",
    ),
    r"RESERVATION_CAPACITY_EXCEEDED|reservation .* does not have available resources": (
        Error,
        "The reservation is full. `gcloud compute reservations describe` shows how much is in use: "
        "delete the pools or VMs that hold it, or ask for less.",
    ),
    r"RESERVATION_INCOMPATIBLE|No available resources in specified reservations": (
        Error,
        "The reservation is full, or is for another machine type or zone. Compare the plan with "
        "`gcloud compute reservations describe`.",
    ),
    r"stockout|RESOURCE_POOL_EXHAUSTED|(lack of|no more|insufficient) capacity"
    r"|does not have enough resources": (
        StockOut,
        "This is a stock-out, so more quota will not help. Try another zone, a smaller slice, "
        "flex-start or a reservation, or try later.",
    ),
    r"(?<![a-z0-9-])quota(?![a-z0-9-])|quotaExceeded": (
        QuotaExceeded,
        "This is the project's quota, so waiting will not help. Delete what you no longer use, or "
        "ask for more at https://console.cloud.google.com/iam-admin/quotas?project={project}",
    ),
}
# What a 403 may mean that no role would fix.
_NOT_SET_UP: _Causes = {
    r"SCOPE_INSUFFICIENT|insufficient authentication scopes": (
        Forbidden,
        "The token lacks the cloud-platform scope, whatever its roles. Stop this VM, run `gcloud "
        "compute instances set-service-account VM --zone ZONE --service-account ACCOUNT --scopes "
        "cloud-platform`, and start it; or run `gcloud auth application-default login`.",
    ),
    r"requires a quota project": (
        Forbidden,
        "Run `gcloud auth application-default set-quota-project {project}`.",
    ),
    r"SERVICE_DISABLED|accessNotConfigured|has not been used in project": (
        Forbidden,
        "Run `gcloud services enable {service} --project {consumer}`, wait a minute, and retry.",
    ),
    r"BILLING_DISABLED|requires billing": (
        Forbidden,
        "Run `gcloud billing projects link {project} --billing-account ACCOUNT`.",
    ),
    r"CONSUMER_INVALID": (NotFound, "Check the project's id, which may differ from its name."),
    r"VPC_SERVICE_CONTROLS|organization's policy": (
        Forbidden,
        "Ask your organization's administrator about that policy.",
    ),
}


def api_error(
    error: Any, doing: str, *, reads: bool, project: str, service: str, who: str
) -> Error:
    """Our error for a `GoogleAPICallError` of a `service` such as "tpu"."""
    code, message, text = error.code, _message(error), _message_and_reasons(error)
    head = f"Google refused to {doing} in project {project!r}: {_quoted(message)}."
    if code == 401:
        return Unauthorized(f"Google refused the credentials of {who}: expired or wrong. {LOG_IN}")
    if code == 403 and (cause := _cause(_NOT_SET_UP, text)):
        # It is the credentials' quota project that must have the API, and that may be another.
        facts = _metadata(error)
        api = facts.get("service", f"{service}.googleapis.com")
        consumer = facts.get("consumer", project).removeprefix("projects/")
        kind, fix = cause
        return kind(f"{head} {fix.format(project=project, service=api, consumer=consumer)}")
    if is_transient(error):
        busy = "Google is busy, or limits the rate of calls. Try again shortly."
        return Unreachable(f"{head} {busy}")
    is_denial = code == 403 and "permission" in message.lower()
    if not is_denial and code not in (404, 409) and (lack := _lack(text, head, project)):
        return lack
    if "iam.serviceAccountUser" in message:  # GKE says this with a 400
        return Forbidden(f"{head} {grant_advice('iam.serviceAccountUser', project, who)}")
    if code == 403:
        role = _role_for(text) or _DEFAULT_ROLES[service][not reads]
        return Forbidden(f"{head} {grant_advice(role, project, who)}")
    return _KINDS[code](head) if code in _KINDS else Unreachable(f"{head} Try again shortly.")


def operation_error(code: int, message: str, *, doing: str, project: str) -> Error:
    """The error of an operation that ended badly. `code` is google.rpc's, or an HTTP status."""
    head = f"Google could not {doing} in project {project!r}: {_quoted(message)}."
    return _lack(message, head, project) or _KINDS.get(_HTTP_OF_RPC.get(code, code), Error)(head)


def is_transient(error: Any) -> bool:
    """Whether a `GoogleAPICallError` is a rate limit or a brief outage."""
    text = _message_and_reasons(error)
    if error.code == 403:  # Compute Engine's status for a rate limit
        return bool(_RATE.search(text))
    return error.code in (429, 503) and not _lack(text)


def problem_of(message: str) -> Problem:
    """Whether a failure's message reports low quota, a stock-out or something else."""
    lack = _lack(message)
    if isinstance(lack, QuotaExceeded):
        return "quota"
    return "stockout" if isinstance(lack, StockOut) else "other"


def grant_advice(role: str, project: str, who: str) -> str:
    """A sentence with the command that grants `role` to `who`."""
    member = f"serviceAccount:{who}" if "@" in who else "user:YOUR_EMAIL"
    return (
        f"An owner of the project can grant roles/{role}: `gcloud projects add-iam-policy-binding "
        f"{project} --member {member} --role roles/{role}`."
    )


def with_advice(error: Error, advice: str) -> Error:
    """Add a sentence to an error's message, once, and return that error."""
    if advice not in str(error):
        error.args = (f"{error} {advice}",)
    return error


def _cause(causes: _Causes, text: str) -> tuple[type[Error], str] | None:
    return next((cause for signs, cause in causes.items() if re.search(signs, text, re.I)), None)


def _lack(text: str, head: str = "", project: str = "") -> Error | None:
    """The error for what Google says is lacking, if anything. A rate limit is no lack of quota."""
    if (cause := _cause(_LACKS, text)) is None:
        return None
    kind, fix = cause
    if kind is QuotaExceeded and _RATE.search(text):
        return None
    return kind(f"{head} {fix.format(project=project)}")


def _role_for(text: str) -> str | None:
    for permission in _PERMISSION.findall(text):
        for pattern, role in _ROLES:
            if ".googleapis." not in permission and re.match(pattern, permission):
                return role
    return None


def _metadata(error: Any) -> Mapping[str, str]:
    # Older clients' `error.metadata` fails on the dicts of a REST reply.
    details = [
        detail for detail in error.details if isinstance(detail, dict) and "reason" in detail
    ]
    return details[0].get("metadata", {}) if details else {}


def _message(error: Any) -> str:
    """Google's message, without the URL that the client puts before it."""
    return re.sub(r"^[A-Z]+ https?://\S+: ", "", str(error.message))


def _message_and_reasons(error: Any) -> str:
    """The message and the machine-readable reasons."""
    parts = [part for part in (*error.details, *error.errors) if isinstance(part, dict)]
    reasons = [(part.get("reason"), part.get("metadata", {}).get("permission")) for part in parts]
    return f"{_message(error)} {json.dumps(reasons)}"


def _quoted(message: str) -> str:
    return masked_text(" ".join(message.split()))[:_MESSAGE_LENGTH].rstrip(".") or "no reason given"
