"""All that the lessons and drills can leave in the sandbox, made by their own code.

Their Pods hold their nodes, but with an image that cannot be pulled they start no Ray.
"""

from unittest import mock

import kuberay_nb as kn
from kuberay_nb.course import _scenarios
from kuberay_nb.course._namespace import CLUSTER, NAMESPACE
from tests.support.waiting import eventually

NO_RAY = "registry.invalid/ray:2.61.0"


def launch_without_ray():
    """Run in a kernel, before the lessons whose clusters it is to leave."""
    launch = kn.Connection.launch

    def without_ray(k8s, spec):
        if isinstance(spec, kn.ClusterSpec):
            return launch(k8s, spec.replace(image=NO_RAY))
        return launch(k8s, spec.replace(cluster=spec.cluster.replace(image=NO_RAY)))

    kn.Connection.launch = without_ray


def leave_every_drill(namespace):
    """The Nodes, quota and broken operator of all drills, and the largest one's cluster."""
    bare = kn.ClusterSpec(CLUSTER, image=NO_RAY)
    largest = max(_inject_all(mock.Mock(**{"cluster.spec": bare})), key=_size)
    namespace.k8s._client.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    cluster = namespace.k8s.launch(bare.replace(workers=[largest]))
    eventually(lambda: cluster.pods().node.count() == 1 + largest.pods)
    _inject_all(namespace)


def _size(group):
    return group.pods, 0 if group.accelerator else group.cpu


def _inject_all(namespace):
    """Inject every fault, but return the worker groups in place of adding them."""
    with mock.patch.object(_scenarios, "_add") as add:
        for scenario in _scenarios.SCENARIOS.values():
            scenario.inject(namespace)
    return [call.args[1] for call in add.call_args_list]
