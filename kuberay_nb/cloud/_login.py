"""List a project's GKE clusters, and log in to one with Application Default Credentials."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.errors import (
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unauthorized,
    Unreachable,
    shown,
)
from kuberay_nb._kube.auth import ConnectionTarget, Login, log_in_to
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._kube.kubeconfig import Context
from kuberay_nb.cloud import _credentials
from kuberay_nb.cloud._client import GKE_CLIENT, GoogleApi, state_of
from kuberay_nb.cloud._errors import LOG_IN, grant_advice, with_advice

if TYPE_CHECKING:
    import pandas as pd


# In order of choice: the DNS endpoint answers from anywhere, whatever the authorized networks.
_ENDPOINTS = ("dns", "public", "private")
_ENABLING = {
    "dns": "--enable-dns-access",
    "public": "--enable-ip-access --no-enable-private-endpoint",
    "private": "--enable-ip-access",
}

_COLUMNS = {
    **dict.fromkeys(("name", "location", "state", "version"), "string"),
    **dict.fromkeys(("autopilot", "ray_operator"), "boolean"),
    **dict.fromkeys(("endpoint", "gke"), "string"),
}


@dataclass(frozen=True)
class ClusterRow:
    """One row of `clusters()`."""

    name: str
    location: str
    state: str
    version: str
    autopilot: bool
    ray_operator: bool
    endpoint: str | None
    gke: str


def clusters(project: str | None = None) -> pd.DataFrame:
    """A row per GKE cluster of a project, by default that of your Google credentials.

    Pass a value of the column `gke` to `kn.connect(gke=...)`. `ray_operator` is GKE's add-on, and
    `endpoint` the one that `connect` would choose. It warns of zones that did not answer.
    """
    rows, gap = list_clusters(_credentials.project_id(project))
    if gap:
        warnings.warn(gap, stacklevel=2)
    return frame_of(columns_of(rows, _COLUMNS))


def list_clusters(project: str) -> tuple[list[ClusterRow], str | None]:
    """The clusters, and a sentence if some may be missing."""
    reply = read_clusters(project)
    rows = sorted((_row(project, cluster) for cluster in reply.clusters), key=lambda row: row.name)
    missing = ", ".join(reply.missing_zones)
    gap = f"Google had no answer from {missing}, so clusters may be missing."
    return rows, gap if missing else None


def read_clusters(project: str) -> Any:
    """A `container_v1.ListClustersResponse`. Google sends them all on one page."""
    api, request = GoogleApi(GKE_CLIENT, project), {"parent": f"projects/{project}/locations/-"}
    return api.call("list_clusters", request, doing="list the GKE clusters")


def gke_target(name: GkeName, endpoint: str | None = None) -> ConnectionTarget:
    """How to connect to a GKE cluster's API server, through `endpoint` or else its best one."""
    if endpoint is not None and endpoint not in _ENDPOINTS:
        raise InvalidSpec(f"endpoint must be 'dns', 'public' or 'private', not {shown(endpoint)}.")
    api = GoogleApi(GKE_CLIENT, name.project)
    try:
        cluster = api.call("get_cluster", {"name": name.path}, doing=f"read cluster {name.name!r}")
    except NotFound as error:
        listing = f"In Python, kuberay_nb.cloud.clusters({name.project!r}) lists those that exist."
        raise with_advice(error, listing) from None
    addresses = _endpoints(cluster)
    endpoint = endpoint or next(iter(addresses), "dns")
    if endpoint not in addresses:
        raise _no_endpoint(name, cluster, endpoint)
    server = {"server": f"https://{addresses[endpoint]}"}
    if endpoint != "dns":  # whose certificate is a public one
        server["certificate-authority-data"] = cluster.master_auth.cluster_ca_certificate
    last: str | None = None

    def log_in() -> Login:
        # A second call means that the last token is nearly over, or was refused.
        nonlocal last
        last, expires = _credentials.access_token(refused=last)
        context = Context(name.context, "default", cluster=server, user={"token": last})
        return replace(log_in_to(context), expires=expires)

    advice: dict[type[Error], str] = {
        Unreachable: _unreachable_advice(name, cluster, endpoint),
        Unauthorized: f"This connection uses Application Default Credentials. {LOG_IN}",
        Forbidden: "On GKE, a RoleBinding in the namespace gives that right, and so does IAM. "
        + grant_advice("container.developer", name.project, _credentials.account()),
    }
    return ConnectionTarget(name.context, "default", log_in, endpoint=endpoint, advice=advice)


def _endpoints(cluster: Any) -> dict[str, str]:
    """The addresses that take users' requests, the best first."""
    config, older = cluster.control_plane_endpoints_config, cluster.private_cluster_config
    dns, ip = config.dns_endpoint_config, config.ip_endpoints_config
    found = {"dns": dns.endpoint if dns.allow_external_traffic else ""}
    if "enabled" not in ip:
        found["public"] = "" if older.enable_private_endpoint else cluster.endpoint
        found["private"] = older.private_endpoint
    elif ip.enabled:
        is_off = "enable_public_endpoint" in ip and not ip.enable_public_endpoint
        found["public"] = "" if is_off else ip.public_endpoint
        found["private"] = ip.private_endpoint
    return {kind: address for kind, address in found.items() if address}


def _no_endpoint(name: GkeName, cluster: Any, endpoint: str) -> Error:
    if state_of(cluster) == "provisioning":
        return Unreachable(f"Cluster {name} is still being created. Try again in a few minutes.")
    others = " or ".join(f"endpoint={other!r}" for other in _endpoints(cluster))
    return Unreachable(
        f"Cluster {name} has no {endpoint} endpoint that takes your requests. Run "
        f"`{name.update_command(_ENABLING[endpoint])}`{f', or pass {others}' if others else ''}."
    )


def _unreachable_advice(name: GkeName, cluster: Any, endpoint: str) -> str:
    if (state := state_of(cluster)) in ("provisioning", "stopping", "error"):
        return f"The cluster's state is {state}."
    if endpoint == "dns":
        return "This is its DNS endpoint, which needs a route to Google's APIs, at *.gke.goog."
    by_dns = "pass endpoint='dns'"
    if "dns" not in _endpoints(cluster):
        by_dns = f"run `{name.update_command(_ENABLING['dns'])}` and connect again"
    if endpoint == "private":
        return (
            f"This is its private endpoint, which answers only inside network {cluster.network!r} "
            f"and, without global access, only in its region. From elsewhere, {by_dns}."
        )
    allowed = cluster.control_plane_endpoints_config.ip_endpoints_config.authorized_networks_config
    if allowed.enabled or cluster.master_authorized_networks_config.enabled:
        return (
            "Its public endpoint answers only its authorized networks. Have this machine's address "
            f"added to them, or {by_dns}."
        )
    return f"This is its public endpoint. From a VM with no route to the internet, {by_dns}."


def _row(project: str, cluster: Any) -> ClusterRow:
    return ClusterRow(
        name=cluster.name,
        location=cluster.location,
        state=state_of(cluster),
        version=cluster.current_master_version,
        autopilot=cluster.autopilot.enabled,
        ray_operator=cluster.addons_config.ray_operator_config.enabled,
        endpoint=next(iter(_endpoints(cluster)), None),
        gke=str(GkeName(project, cluster.location, cluster.name)),
    )
