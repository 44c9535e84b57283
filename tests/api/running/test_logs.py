import re

import pytest

import kuberay_nb as kn

pytestmark = pytest.mark.slow


def test_a_pods_log_is_its_ray_containers(cluster, kubectl):
    pod = cluster.pods().pod.iloc[0]
    assert "Ray runtime started" in cluster.logs(pod)
    end = kubectl("logs", pod, "--tail=2")
    assert cluster.logs(pod, tail=2) == re.sub(r"\x1b\[[\d;]*m", "", end)


def test_a_log_that_is_not_there_says_what_is(cluster):
    head, worker = cluster.pods().pod.iloc[:2]
    with pytest.raises(kn.NotFound, match=head):
        cluster.logs("../secrets")
    with pytest.raises(kn.InvalidSpec, match="wait-gcs-ready"):
        cluster.logs(worker, container="wait-gcs")
    with pytest.raises(kn.NotFound, match="previous"):
        cluster.logs(head, previous=True)
