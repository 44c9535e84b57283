"""What a Deployment of KubeRay's operator does to the stand-in."""

import pytest

from kuberay_nb._sandbox.operator.deployment import is_served, start_error

IMAGE = "quay.io/kuberay/operator:v1.7.0"


def deployment(*args, image=IMAGE, available=0):
    template = {"spec": {"containers": [{"image": image, "args": args}]}}
    return {"spec": {"template": template}, "status": {"availableReplicas": available}}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--enable-batch-scheduler"], "PodGroup"),
        (["--batch-scheduler", "volcano"], "PodGroup"),
        (["--batch-scheduler=vulcano"], "not supported"),
        (["--enable-batch-scheduler", "--batch-scheduler=yunikorn"], "both"),
    ],
)
def test_flags_that_end_the_operator(args, words):
    assert words in start_error({"args": args}, ["ray.io"])


def test_flags_that_do_not():
    assert start_error({}, []) is None
    assert start_error({"args": ["--enable-batch-scheduler=false"]}, []) is None
    assert start_error({"args": ["--batch-scheduler=volcano"]}, ["scheduling.volcano.sh"]) is None


def test_an_operator_that_is_down_stops_only_the_namespaces_that_it_watches():
    down = deployment("--watch-namespace=a,b")
    assert [is_served(name, [down]) for name in "abc"] == [False, False, True]
    assert not is_served("c", [deployment()])
    assert is_served("a", [down, deployment(available=1)])
    assert is_served("a", [deployment(image="nginx")])
