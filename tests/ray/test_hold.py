"""Which Pods a name stands for, and which notebooks share a hold."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import kuberay_nb as kn
from kuberay_nb._core.records import Pod
from kuberay_nb._ray.hold import Hold
from tests.ray.test_submit import made, tpu


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path))
    monkeypatch.setenv("JPY_SESSION_NAME", "a.ipynb")


def hold(on="tpu", slice=None, *, env=None, idle=60, missing=(), **options):
    state, manifest = made(tpu(replicas=2, **options), kn.WorkerGroup("cpu", replicas=2))
    places = [(state.groups[0].name, "head", None, None)]
    places += [("tpu", f"t{s}{h}", s, h) for s in (1, 0) for h in (1, 0)]
    places += [("cpu", f"c{n}", None, None) for n in (0, 1)]
    common = {"uid": "", "status": "Running", "ready": True}
    pods = tuple(
        Pod(name=name, group=group, is_head=name == "head", slice=s, host=h, **common)
        for group, name, s, h in places
        if name not in missing
    )
    cluster = SimpleNamespace(state=replace(state, pods=pods), resource=manifest)
    return Hold(lambda: SimpleNamespace(cluster=cluster, secrets=list), on, slice, env, idle)


@pytest.mark.parametrize(
    ("options", "pods"),
    [
        ({}, "t00 t01"),
        ({"slice": 1}, "t10 t11"),
        ({"slice": "all"}, "t00 t01 t10 t11"),
        ({"multislice": True}, "t00 t01 t10 t11"),
        ({"multislice": True, "slice": 1}, "t10 t11"),
        ({"missing": ["t00", "t01"]}, "t10 t11"),
        ({"on": "cpu"}, "c0 c1"),
        ({"on": "head"}, "head"),
        ({"on": "t11"}, "t11"),
    ],
)
def test_hosts_are_in_order(options, pods):
    assert [pod.name for pod in hold(**options).pods] == pods.split()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"on": "tup"}, "no group or Pod 'tup'"),
        ({"on": ["tpu"]}, "no group or Pod"),
        ({"slice": 3}, "no slice 3"),
        ({"on": "cpu", "slice": 0}, "slice is for a TPU group"),
        ({"idle": 0}, "idle_timeout"),
        ({"env": {"working_dir": "."}}, "working_dir="),
        ({"missing": ["t01"]}, "lacks some"),
    ],
)
def test_bad_input_is_named(options, said):
    with pytest.raises(kn.Error, match=said):
        hold(**options)


def test_only_the_same_call_in_the_same_notebook_of_the_same_user_attaches(monkeypatch, tmp_path):
    first = hold()._token
    assert hold(slice=0, idle=5)._token == first
    assert (tmp_path / "hosts.key").stat().st_mode & 0o077 == 0
    others = [hold(slice=1), hold("cpu"), hold(env={"pip": ["jax"]})]
    with monkeypatch.context() as patch:
        patch.setenv("JPY_SESSION_NAME", "b.ipynb")
        others.append(hold())
    (tmp_path / "hosts.key").unlink()
    assert len({first, hold()._token, *(other._token for other in others)}) == 6
