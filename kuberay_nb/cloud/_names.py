"""Check the names of projects, places and resources before they reach a request or a command."""

from __future__ import annotations

import re
from dataclasses import astuple

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._kube.gke_name import GkeName

_REGION = r"[a-z]+-[a-z]+[0-9]+"
RESOURCE_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_PROJECT = r"([a-z0-9][-a-z0-9.]*:)?[a-z][-a-z0-9]{0,29}(?<!-)"
# A plan takes only an ID, which names the cluster's pool of workload identities.
ID_OR_NUMBER = (rf"{_PROJECT}|\d+", "my-project")
_FORMS = {
    "project": (_PROJECT, "my-project"),
    "gke_cluster": (r"[a-z][-a-z0-9]{0,39}(?<!-)", "ray"),
    "location": (rf"{_REGION}(-[a-z0-9]+)?", "us-east5"),
    "zone": (rf"{_REGION}-[a-z0-9]+", "us-east5-a"),
    "network": (rf"(projects/{_PROJECT}/global/networks/)?{RESOURCE_NAME}", "default"),
    "subnetwork": (
        rf"(projects/{_PROJECT}/regions/{_REGION}/subnetworks/)?{RESOURCE_NAME}",
        "default",
    ),
    "pod_range": (RESOURCE_NAME, "pods"),
    "service_account": (r"[\w.-]+@[\w.-]+", "tpu@my-project.iam.gserviceaccount.com"),
}


def checked(value: object, what: str, form: tuple[str, str] | None = None) -> str:
    """Return an argument if it has its usual form, or else this pattern, with this example."""
    pattern, example = form or _FORMS[what]
    text = arguments.plain(value)
    if not (isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.ASCII)):
        raise InvalidSpec(
            f"{what} must be a name or ID as Google writes it, in lower case, such as "
            f"{what}={example!r}, not {shown(value)}."
        )
    return text.strip()


def path_of(name: object, what: str, project: str, collection: str) -> str:
    """The path of a resource of this project, or a whole path, which may lead to a host project."""
    last = rf"{RESOURCE_NAME}|-" if what == "reservation" else RESOURCE_NAME  # "-" is any
    pattern = rf"(projects/[a-z0-9][-a-z0-9.:]*/{collection}/)?({last})"
    text = checked(name, what, (pattern, f"[projects/PROJECT/{collection}/]NAME"))
    return text if "/" in text else f"projects/{project}/{collection}/{text}"


def checked_target(project: str, location: str, cluster: str) -> GkeName:
    """The existing GKE cluster that a user's arguments name."""
    project = checked(project, "project", ID_OR_NUMBER)
    return GkeName(project, checked(location, "location"), checked(cluster, "gke_cluster"))


def target_of(context: str | None, zone: str | None, **given: str | None) -> GkeName:
    """The cluster to plan for, from the arguments or from a context named as gcloud does."""
    keys, gke = ("project", "location", "gke_cluster"), GkeName.of_context(context or "")
    named = dict(zip(keys, astuple(gke), strict=True)) if gke else {}
    for what, value in named.items():
        if given[what] not in (None, value):
            raise InvalidSpec(f"k8s is connected to {context}, so leave out {what}=.")
    found = {**given, "location": given["location"] or (zone and standard_zone(zone)), **named}
    if missing := [what.replace("location", "zone") for what in found if found[what] is None]:
        raise InvalidSpec(
            f"A plan needs {', '.join(f'{what}=' for what in missing)}, such as "
            f"{missing[0]}={_FORMS[missing[0]][1]!r}, or k8s= with a connection to a GKE cluster."
        )
    target = GkeName(*(checked(found[key], key) for key in keys))
    if (standard := standard_zone(target.location)) != target.location:
        raise InvalidSpec(
            "An AI zone cannot hold a control plane. Use its region as the location. In Python, "
            f"pass location={standard!r} and zone={target.location!r}."
        )
    return target


def standard_zone(zone: str) -> str:
    """The standard zone of an AI zone, which has only TPUs: us-south1-b for us-south1-ai1b."""
    return re.sub(r"(?<=\d-)ai\d+(?=[a-z]$)", "", zone)
