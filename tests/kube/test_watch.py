import contextlib
import json
import socket
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

import kuberay_nb as kn
from kuberay_nb._core.wire import WirePod
from kuberay_nb._kube import watch as watch_module
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.watch import Watch
from tests.support.fake_api import fake_api, status, write_kubeconfig
from tests.support.waiting import eventually


class Names(set):
    def __init__(self):
        self.errors = []

    def replace(self, items):
        names = {item.metadata.name for item in items}
        self.clear()
        self.update(names)

    def change(self, item, *, deleted):
        (self.discard if deleted else self.add)(item.metadata.name)

    def set_error(self, error):
        self.errors.append(error and type(error))


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(watch_module, "_FIRST_BACKOFF_SECONDS", 0.001)


def pod(name, version):
    return {"metadata": {"name": name, "resourceVersion": version}}


def listing(version, *names):
    return {"metadata": {"resourceVersion": version}, "items": [pod(name, "1") for name in names]}


def lines(*changes):
    return b"".join(json.dumps({"type": t, "object": o}).encode() + b"\n" for t, o in changes)


def follow(tmp_path, script):
    """Plays the answers in turn. Returns the names kept, and each request's resource version."""
    asked, names = [], Names()

    def answer(request):
        asked.append(parse_qs(urlsplit(request.path).query).get("resourceVersion", ["list"])[0])
        step = script[len(asked) - 1] if len(asked) <= len(script) else b""
        return step if isinstance(step, tuple) else (200, step)

    with fake_api(answer) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        with contextlib.closing(Client(find_target(kubeconfig=config))) as client:
            watch = Watch(client, "/pods", {}, WirePod, names)
            watch.start()
            eventually(lambda: len(asked) > len(script))
            watch.stop()
    return names, asked[: len(script) + 1]


def test_it_resumes_from_the_last_version_that_it_saw(tmp_path):
    bookmark = {**pod("", "9"), "spec": {"containers": None}}
    changes = lines(("ADDED", pod("b", "6")), ("DELETED", pod("a", "7")), ("BOOKMARK", bookmark))
    names, asked = follow(tmp_path, [listing("5", "a"), changes + b'{"type": "ADD'])
    assert names == {"b"}
    assert asked == ["list", "5", "9"]


def test_a_burst_is_read_in_batches_of_whole_lines(monkeypatch):
    monkeypatch.setattr(watch_module, "_BLOCKED_SECONDS", -1)
    ours, theirs = socket.socketpair()
    later, seen = [b"b\n\ncc\nd\n"], []

    def chunks(size):
        yield b"a\n"
        yield from iter(lambda: ours.recv(2), b"")

    def pause(seconds):
        seen.append("pause")
        theirs.sendall(b"".join(later)) if later else theirs.close()
        later.clear()

    response = SimpleNamespace(stream=chunks, connection=SimpleNamespace(sock=ours))
    with ours, theirs:
        seen.extend(watch_module._lines(response, SimpleNamespace(wait=pause)))
    assert seen == [b"a\n", "pause", b"b\n", b"cc\n", b"d\n", "pause"]


def error_event(code):
    return lines(("ERROR", status(code, "no")[1]))


def test_one_failure_that_a_reconnect_fixes_is_not_reported(tmp_path):
    script = [listing("5", "a"), status(503, "away"), lines(("ADDED", pod("b", "6")))]
    names, asked = follow(tmp_path, script)
    assert (names, names.errors) == ({"a", "b"}, [])
    assert asked == ["list", "5", "5", "6"]


@pytest.mark.parametrize(
    ("failures", "error"),
    [
        ([status(503, "away")] * 2, kn.Unreachable),
        ([status(401, "expired")] * 4, kn.Unauthorized),
        ([error_event(429)] * 2, kn.Unreachable),
    ],
)
def test_an_outage_is_reported_until_the_watch_has_caught_up(tmp_path, failures, error):
    names, asked = follow(tmp_path, [listing("5", "a"), *failures, lines(("ADDED", pod("b", "6")))])
    assert (names, names.errors) == ({"a", "b"}, [error, None])
    assert asked.count("list") == 1


@pytest.mark.parametrize(
    "gap",
    [
        [error_event(410)],
        [status(410, "too old")],
        [error_event(500)] * 2,
        [lines(("ADDED", {"metadata": {"name": 7}}), ("ADDED", pod("b", "7")))],
        [b"<html>\n"],
    ],
)
def test_a_gap_leads_to_a_new_list(tmp_path, gap):
    names, asked = follow(tmp_path, [listing("5", "a"), *gap, listing("8", "c")])
    assert names == {"c"}
    assert asked == ["list", *["5"] * len(gap), "list", "8"]


def test_a_list_large_enough_for_the_real_server_to_compress(k8s):
    path, names = f"/api/v1/namespaces/{k8s.namespace}/pods", Names()
    spec = {"containers": [{"name": "c", "image": "i"}], "nodeSelector": {"pool": "absent"}}
    for name in "abcd":
        metadata = {"name": name, "annotations": {"filler": "x" * 200_000}}
        k8s._client.create(path, {"metadata": metadata, "spec": spec})
    watch = Watch(k8s._client, path, {}, WirePod, names)
    watch.start()
    eventually(lambda: names or names.errors)
    watch.stop()
    assert (names, names.errors) == (set("abcd"), [])
