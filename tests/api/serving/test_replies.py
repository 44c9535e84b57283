"""Requests from sloppy arguments, the routes they take, and replies that cannot be trusted."""

import struct
import threading

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._ray.serve import RequestResult, build_call, build_calls, raster
from kuberay_nb._views.requests import MOST_TILES, measures, replies
from tests.support.fake_api import fake_api, status, write_kubeconfig
from tests.support.waiting import eventually


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)


def outcome(body, content_type="image/png", number=0):
    return RequestResult(number, '"><i>', "pod", 0, 1, 200, None, kn.Reply(200, content_type, body))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (png(3, 2), "png"),
        (b"GIF89a\3\0\2\0", "gif"),
        (b"\xff\xd8\xff\xe0\0\4ab\xff\xc2\0\x0b\x08\0\2\0\3", "jpeg"),
        (b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + b"\2\0\0\1\0\0", "webp"),
        (b"RIFF\0\0\0\0WEBPVP8L" + bytes(5) + struct.pack("<I", 2 | 1 << 14), "webp"),
        (b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + b"\3\0\2\0", "webp"),
    ],
)
def test_an_image_is_known_by_its_bytes(body, kind):
    assert raster(body) == (f"image/{kind}", 3, 2)
    assert not any(raster(body[:length]) for length in range(len(body)))
    assert f"data:image/{kind};" in replies([outcome(body, "text/html")])


@pytest.mark.parametrize(
    "body",
    [b"<svg onload=x()>", b"<script>x()</script>" * 10**5, png(60_000, 60_000), bytes(99)],
    ids=["svg", "long", "huge", "binary"],
)
def test_anything_else_is_short_text(body):
    shown = replies([outcome(body)])
    assert not any(element in shown for element in ("<img", "<svg", "<script", "<i>"))
    assert len(shown) < 10_000
    assert kn.Reply(200, "image/png", body)._repr_png_() is None


def test_the_grid_is_bounded_and_percentiles_leave_failures_out():
    many = [outcome(png(1, 1), number=number) for number in range(100)]
    assert replies(many).count("<img") == MOST_TILES
    timed = [RequestResult(n, "", "pod", 0, n / 1000, 200) for n in range(1, 101)]
    shown = measures([*timed, *[RequestResult(0, "", "pod", 0, 60, None, "<late>")] * 50])
    assert all(text in shown for text in ("<b>50 ms", "<b>95 ms", "&lt;late&gt;"))


def test_paths_and_parameters_are_quoted_once():
    call = build_call("a b/c?x=1%202", params={"p": "é&", "n": [1, 2], "none": None})
    assert call.request.path == "/a%20b/c?x=1%202&p=%C3%A9%26&n=1&n=2"
    assert (call.request.method, build_call("/", json=0).request.method) == ("GET", "POST")
    assert "key-of-the-app" not in build_call("/", params={"api_key": "key-of-the-app"}).label


@pytest.mark.parametrize(
    "wrong",
    [
        {"path": "http://localhost/"},
        {"path": "/a/%2e%2e/b"},
        {"params": ["a lake"]},
        {"params": []},
        {"params": [{}], "json": [1, 2]},
        {"json": {"a": {1}}},
        {"json": {}, "data": "a"},
        {"headers": {"a": "b\nc: d"}},
        {"timeout": 0},
        {"method": "FETCH"},
    ],
)
def test_a_wrong_argument_is_refused(wrong):
    with pytest.raises(kn.InvalidSpec):
        build_calls(**{"path": "/", **wrong})


def test_the_proxy_route_on_another_port_with_a_head_that_takes_no_requests(tmp_path, monkeypatch):
    resource = {
        "kind": "RayService",
        "metadata": {"name": "s", "namespace": "default", "uid": "1"},
        "spec": {"serveConfigV2": "http_options: {port: 8123}"},
        "status": {"activeServiceStatus": {"rayClusterName": "s-a"}},
    }
    pods = [
        {"metadata": {"name": name, "uid": name}, "status": {"conditions": [condition]}}
        for name, ready in (("w0", "True"), ("w1", "False"), ("w2", "True"))
        for condition in [{"type": "Ready", "status": ready}]
    ]
    all_at_once, allowed = threading.Barrier(8, timeout=60), ["/proxy/"]

    def answer(request):
        if "labelSelector=ray.io%2Fcluster%3Ds-a%2Cray.io%2Fserve%3Dtrue" in request.path:
            return 200, {"items": pods}
        if any(route in request.path for route in allowed):
            all_at_once.wait()
            return 200, request.path.encode()
        return status(403, "forbidden") if "/api/v1/" in request.path else (200, resource)

    with fake_api(answer) as url:
        kubeconfig = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        with kn.connect(kubeconfig=kubeconfig) as k8s:
            service = k8s.service("s")
            results = service.request_many("/x", count=8, quiet=True)
            assert {reply.text.partition("/pods/")[2] for reply in results.reply} == {
                "w0:8123/proxy/x",
                "w2:8123/proxy/x",
            }
            monkeypatch.setattr("kuberay_nb._ray.serve.MOST_KEPT_BYTES", len(results.reply[0].body))
            results = service.request_many("/x", count=8, quiet=True)
            assert list(results.error.dropna().str.contains("not kept")) == [True] * 7
            allowed.clear()
            with pytest.raises(kn.Forbidden, match="pods/portforward"):
                service.request_many("/x", count=8, quiet=True)

            panel = kw.RequestPanel(
                service, path="/x", prompts=["a"], headers={"Key": "key-of-the-app"}
            )
            panel._send_button.click()
            eventually(lambda: "pods/portforward" in panel._banner.value)
            assert "Stopped: 0 of 1" in panel._progress.value
            assert "key-of-the-app" not in str(ipywidgets.Widget.get_manager_state())
            panel.close()
