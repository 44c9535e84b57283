"""Fit a RayJob's submitter to the running cluster that it borrows."""

from __future__ import annotations

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Forbidden, NotFound
from kuberay_nb._core.manifest import dig, dig_text
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._spec import submitter


def with_submitter(client: Client, body: Object, *, namespace: str) -> Object:
    """The body with the template that the cluster calls for. The spec knows only its name."""
    name = dig_text(body, "spec", "clusterSelector", labels.RAY_CLUSTER)
    if not (name and submitter.has_submitter(body)) or dig(body, *submitter.TEMPLATE):
        return body
    try:
        cluster = client.get(paths.ray(namespace, "rayclusters", name))
    except (NotFound, Forbidden):
        return body
    template = submitter.template_for(cluster.get("spec"))
    return (
        {**body, "spec": {**body["spec"], "submitterPodTemplate": template}} if template else body
    )
