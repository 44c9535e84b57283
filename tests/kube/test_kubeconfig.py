import os

import pytest
import yaml

import kuberay_nb as kn
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.kubeconfig import Kubeconfig, find_files

FIRST = """\
current-context: a
contexts: [{name: a, context: {cluster: one, user: ann, namespace: ml}}]
clusters: [{name: one, cluster: {server: "https://127.0.0.1:1", certificate-authority: ca.crt}}]
"""
SECOND = """\
current-context: b
contexts: [{name: b, context: {cluster: one, user: ann}}, {name: a, context: {cluster: two}}]
clusters: [{name: one, cluster: {server: "https://127.0.0.1:2"}}]
users: [{name: ann, user: {token: s3cret}}]
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "other").mkdir()
    paths = [tmp_path / "first", tmp_path / "empty", tmp_path / "other" / "second"]
    for path, text in zip(paths, [FIRST, "", SECOND], strict=True):
        path.write_text(text)
    return paths


def test_the_first_file_wins_as_in_kubectl(files, tmp_path):
    context = Kubeconfig(files).context(None)
    assert (context.name, context.namespace) == ("a", "ml")
    assert context.cluster["server"] == "https://127.0.0.1:1"
    assert context.cluster["certificate-authority"] == str(tmp_path / "ca.crt")
    assert context.user == {"token": "s3cret"}
    assert "s3cret" not in repr(context)


def test_the_variable_is_read_at_each_call_and_may_name_absent_files(files, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([f"{files[0]}-gone", "", str(files[2])]))
    assert find_files(None) == [files[2]]
    assert find_target().context == "b"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "config"
    path.write_bytes(SECOND.replace("\n", "\r\n").encode(encoding))
    assert Kubeconfig([path]).context(None).user == {"token": "s3cret"}


def test_an_unknown_context_lists_the_known_ones(files):
    with pytest.raises(kn.NotFound, match=r"no context 'c'.*a, b"):
        kn.connect(kubeconfig=files, context="c")


def test_with_no_kubeconfig_it_does_not_fall_back_to_the_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(kn.NotFound, match="get-credentials"):
        kn.connect()
    with pytest.raises(kn.NotFound, match="typo"):
        kn.connect(kubeconfig=tmp_path / "typo")


@pytest.mark.parametrize(
    "text",
    [
        "users:\n- user: {token: s3cret\n",
        "users: {token: s3cret}",
        "s3cret",
        yaml.safe_dump({"users": [{"user": {"token": "s3cret"}}]}),
    ],
)
def test_a_broken_file_is_named_and_its_tokens_are_not(tmp_path, text):
    path = tmp_path / "config"
    path.write_text(text)
    with pytest.raises(kn.InvalidSpec, match="config") as raised:
        kn.connect(kubeconfig=path)
    assert "s3cret" not in str(raised.value)
    assert raised.value.__cause__ is None
