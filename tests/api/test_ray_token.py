"""Getting into a Ray that takes Kubernetes tokens, with `enableK8sTokenAuth`."""

from types import SimpleNamespace

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import paths
from kuberay_nb._ray.client import RayApi
from tests.api.test_outages import HEAD, REFUSED, cluster, k8s, server  # noqa: F401

# ruff: noqa: F811 - fixtures are imported

ENV = [{"name": "RAY_ENABLE_K8S_TOKEN_AUTH", "value": "true"}]


@pytest.fixture
def asked(server):
    """The tokens that were handed out, each of which is at once due for renewal."""
    tokens = []

    def mint():
        tokens.append(f"made-up-{len(tokens)}")
        return 201, {"spec": {"expirationSeconds": -1}, "status": {"token": tokens[-1]}}

    pod = {**HEAD, "spec": {"serviceAccountName": "ray", "containers": [{"env": ENV}]}}
    server.answers["/pods/head"] = 200, pod
    server.answers["/authentication_mode"] = 200, {"authentication_mode": "k8s"}
    server.answers["/serviceaccounts/ray/token"] = mint
    server.answers["/api/jobs/"] = 200, []
    return tokens


def test_a_token_is_renewed_before_it_expires(asked, cluster):
    cluster.submissions()
    before = len(asked)
    cluster.submissions()
    assert len(asked) > before > 0


def test_the_missing_right_is_named(server, asked, cluster):
    server.answers["/serviceaccounts/ray/token"] = REFUSED
    with pytest.raises(kn.Forbidden, match=r"'ray'.*create on serviceaccounts/token"):
        cluster.submissions()


def test_the_api_server_knows_the_token_as_the_heads(admin, namespace):
    container = {"name": "ray", "image": "ray", "env": ENV}
    spec = {"containers": [container], "nodeSelector": {"no": "node"}}
    admin.create(paths.core(namespace, "pods"), {"metadata": {"name": "head"}, "spec": spec})
    ray = RayApi(admin, SimpleNamespace(state=SimpleNamespace(namespace=namespace)))
    token, _ = ray._token(SimpleNamespace(name="head"))
    review = admin.create("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    user = review["status"]["user"]
    assert user["username"] == f"system:serviceaccount:{namespace}:default"
    assert user["extra"]["authentication.kubernetes.io/pod-name"] == ["head"]
