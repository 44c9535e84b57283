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

_Shortage = Literal["quota", "stockout"]

LOG_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a "
    "credentials file."
)
_MESSAGE_LENGTH = 600
_STOCKOUT = re.compile(
    r"stockout|RESOURCE_POOL_EXHAUSTED|lack of capacity|no more capacity|insufficient capacity"
    r"|does not have enough resources",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"(?<![a-z0-9-])quota(?![a-z0-9-])|quotaExceeded", re.IGNORECASE)
_RATE = re.compile(r"rate.?limit|per.?(minute|second|100 seconds)", re.IGNORECASE)
# What else a node may lack. These are neither quota nor a stock-out, whatever words come with them.
_OTHER_LACKS = {
    r"IP.SPACE.EXHAUSTED|IP space of .* is exhausted": (
        "The subnetwork has no addresses left for nodes or for their Pods. Widen it with `gcloud "
        "compute networks subnets expand-ip-range`, or add a range for Pods with `gcloud container "
        "clusters update --additional-pod-ipv4-ranges`."
    ),
    r"RESERVATION_CAPACITY_EXCEEDED|reservation .* does not have available resources": (
        "The reservation is full. `gcloud compute reservations describe` shows how much is in use: "
        "delete the pools or VMs that hold it, or ask for less."
    ),
    r"RESERVATION_INCOMPATIBLE|No available resources in specified reservations": (
        "The reservation is full, or is for another machine type or zone. Compare the plan with "
        "`gcloud compute reservations describe`."
    ),
}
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
_HTTP_OF_RPC = {3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 10: 409, 11: 400, 16: 401}


class QuotaExceeded(Error):
    """The project's quota is too low. Waiting does not help: ask Google for more, or free some."""


class StockOut(Error):
    """Google has no such hardware free in that zone now. More quota does not help."""


def api_error(error: Any, *, doing: str, project: str, service: str, role: str, who: str) -> Error:
    """Our error for a `GoogleAPICallError`. It suggests `role` if Google names no permission."""
    code, text = error.code, _message_and_reasons(error)
    message = _message(error)
    head = f"Google refused to {doing} in project {project!r}: {_quoted(message)}."
    if code == 401:
        return Unauthorized(f"Google refused the credentials of {who}: expired or wrong. {LOG_IN}")
    if code == 403 and (denied := _not_set_up(error, head, project, service)):
        return denied
    if is_transient(error):
        return Unreachable(
            f"{head} Google is busy, or limits the rate of calls. Try again shortly."
        )
    denial = code == 403 and "permission" in message.lower()
    if (
        not denial
        and code not in (404, 409)
        and (shortage_error := _shortage_error(text, head, project))
    ):
        return shortage_error
    if "iam.serviceAccountUser" in message:  # GKE says this with a 400
        return Forbidden(f"{head} {grant_advice('roles/iam.serviceAccountUser', project, who)}")
    if code == 403:
        return Forbidden(f"{head} {grant_advice(_role_for(text) or role, project, who)}")
    if known := {400: InvalidSpec, 404: NotFound, 409: Conflict, 412: Conflict}.get(code):
        return known(head)
    return Unreachable(f"{head} Try again shortly.")


def operation_error(code: int, message: str, *, doing: str, project: str) -> Error:
    """The error of an operation that ended badly. `code` is google.rpc's, or an HTTP status."""
    head = f"Google could not {doing} in project {project!r}: {_quoted(message)}."
    if shortage_error := _shortage_error(message, head, project):
        return shortage_error
    kinds = {400: InvalidSpec, 403: Forbidden, 404: NotFound, 409: Conflict}
    return kinds.get(_HTTP_OF_RPC.get(code, code), Error)(head)


def is_transient(error: Any) -> bool:
    """Whether a `GoogleAPICallError` is a rate limit or a brief outage."""
    text = _message_and_reasons(error)
    if error.code == 403:  # Compute Engine's status for a rate limit
        return bool(_RATE.search(text))
    return error.code in (429, 503) and not (shortage(text) or _other_lack(text))


def shortage(message: str) -> _Shortage | None:
    """Whether a message reports low quota or a stock-out. A rate limit is neither."""
    if _other_lack(message):
        return None
    if _STOCKOUT.search(message):
        return "stockout"
    return "quota" if _QUOTA.search(message) and not _RATE.search(message) else None


def grant_advice(role: str, project: str, who: str) -> str:
    """A sentence with the command that grants `role` to `who`."""
    member = f"serviceAccount:{who}" if "@" in who else "user:YOUR_EMAIL"
    return (
        f"An owner of the project can grant {role}: `gcloud projects add-iam-policy-binding "
        f"{project} --member {member} --role {role}`."
    )


def with_advice(error: Error, advice: str) -> Error:
    """Add a sentence to an error's message, and return that error."""
    error.args = (f"{error} {advice}",)
    return error


def _not_set_up(error: Any, head: str, project: str, service: str) -> Error | None:
    """The error for a 403 that no role would fix, or None."""
    text = _message_and_reasons(error)
    if "SCOPE_INSUFFICIENT" in text or "insufficient authentication scopes" in text:
        return Forbidden(
            f"{head} The token lacks the cloud-platform scope, whatever its roles. Stop this VM, "
            "run `gcloud compute instances set-service-account VM --zone ZONE "
            "--service-account ACCOUNT --scopes cloud-platform`, and start it; or run "
            "`gcloud auth application-default login`."
        )
    if "requires a quota project" in text:
        return Forbidden(
            f"{head} Run `gcloud auth application-default set-quota-project {project}`."
        )
    if re.search("SERVICE_DISABLED|accessNotConfigured|has not been used in project", text):
        # It is the credentials' quota project that must have the API, and that may be another.
        facts = _metadata(error)
        service = facts.get("service", service)
        consumer = facts.get("consumer", project).removeprefix("projects/")
        return Forbidden(
            f"The API {service} is disabled in project {consumer!r}. Run `gcloud services enable "
            f"{service} --project {consumer}`, wait a minute, and try again."
        )
    if "BILLING_DISABLED" in text or "requires billing" in text:
        return Forbidden(
            f"{head} Run `gcloud billing projects link {project} --billing-account ACCOUNT`."
        )
    if "CONSUMER_INVALID" in text:
        return NotFound(f"{head} Check the project's id, which may differ from its name.")
    if "VPC_SERVICE_CONTROLS" in text or "organization's policy" in text:
        return Forbidden(f"{head} Ask your organization's administrator about that policy.")
    return None


def _shortage_error(text: str, head: str, project: str) -> Error | None:
    if advice := _other_lack(text):
        return Error(f"{head} {advice}")
    lacking = shortage(text)
    if lacking == "stockout":
        return StockOut(
            f"{head} This is a stock-out, so more quota will not help. Try another zone, a smaller "
            "slice, flex-start or a reservation, or try later."
        )
    if lacking == "quota":
        return QuotaExceeded(
            f"{head} This is the project's quota, so waiting will not help. Delete what you no "
            "longer use, or ask for more at "
            f"https://console.cloud.google.com/iam-admin/quotas?project={project}"
        )
    return None


def _other_lack(text: str) -> str | None:
    return next((fix for signs, fix in _OTHER_LACKS.items() if re.search(signs, text, re.I)), None)


def _role_for(text: str) -> str | None:
    for permission in _PERMISSION.findall(text):
        for pattern, role in _ROLES:
            if ".googleapis." not in permission and re.match(pattern, permission):
                return f"roles/{role}"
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
