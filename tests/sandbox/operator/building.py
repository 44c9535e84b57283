"""Pods as the operator's stand-in would make them, with no operator running."""

from kuberay_nb._core import labels
from kuberay_nb._sandbox.operator.cluster import RayCluster
from kuberay_nb._sandbox.operator.pods import build_group_pod, index_labels


def build_pod(manifest, group_name=labels.HEAD_GROUP, *, replica=0, host=0):
    """One Pod of a RayCluster that the API server has returned, a dry run's included."""
    cluster = RayCluster(manifest)
    group = next(group for group in cluster.groups if group.name == group_name)
    place = index_labels(group, replica=replica, host=host, suffix=f"{replica:05}")
    return build_group_pod(cluster, group, place)
