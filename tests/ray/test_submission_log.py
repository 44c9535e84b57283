"""Following a log through the proxy routes, with outages, which a scripted server gives on cue."""

import random
import socket
from urllib.parse import parse_qs, urlsplit

import pytest

import kuberay_nb as kn
from kuberay_nb._core import timing
from kuberay_nb._core.wording import last_lines
from kuberay_nb._ray import jobs
from tests.api.test_outages import AWAY, REFUSED, Server
from tests.support.fake_api import fake_api, write_kubeconfig

MARKER = 'planted "4f1c9e27"'
# Lines that repeat cannot be told apart by their text.
LOG = ("same\n" * 40 + "é☃\r\n10%\r20%\r\n\n" * 5 + f"got {MARKER}\nno line break").encode()
LINES = ["same"] * 40 + ["é☃", "10%", "20%", ""] * 5 + ["got <hidden>", "no line break"]


class Job(Server):
    """Its log grows by a few bytes whenever its status is read."""

    def __init__(self, route):
        super().__init__()
        self.cluster["status"] = {"head": {"serviceName": "head-svc"}}
        self.route, self.random = route, random.Random(7)
        self.log, self.ending = LOG, "SUCCEEDED"
        self.written, self.sent, self.outages = 0, 0, 0

    def __call__(self, request):
        path = urlsplit(request.path).path
        if "/proxy/" in path and f"/{self.route}/" not in path:
            return REFUSED
        if "/proxy/" in path and self.written > 60 and self.random.random() < self.outages:
            return AWAY
        if path.endswith("/api/jobs/j"):
            self.written += self.random.randrange(15)
            status = self.ending if self.written >= len(self.log) else "RUNNING"
            env = {"env_vars": {"MY_TOKEN": MARKER}}
            return 200, {"status": status, "runtime_env": env, "driver_node_id": "n"}
        log = self.log[: self.written]
        if path.endswith("/api/jobs/j/logs"):
            self.sent += len(log)
            text = log.decode(errors="ignore").replace("\r\n", "\n").replace("\r", "\n")
            return 200, {"logs": text}
        if path.endswith("/api/v0/logs/file"):
            lines = int(parse_qs(urlsplit(request.path).query)["lines"][0])
            piece = last_lines(log.decode(), lines).encode()
            self.sent += len(piece)
            return 200, piece
        if path.endswith("/api/jobs/"):
            return 200, b"[]"
        if path.endswith(":52365/proxy/logs/job-driver-j.log"):
            first, last = request.headers["Range"].removeprefix("bytes=").split("-")
            piece = log[int(first) : int(last) + 1] if first else log[-int(last) :]
            self.sent += len(piece)
            return (206, piece) if piece else (416, b"")
        return super().__call__(request)


@pytest.fixture(params=["pods", "services"])
def server(request):
    return Job(request.param)


@pytest.fixture
def job(server, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_TICK_SECONDS", 0)
    monkeypatch.setattr(jobs, "PIECE_BYTES", 9)
    monkeypatch.setattr(jobs, "TAIL_BYTES", (16, 64, 4096))
    monkeypatch.setattr(jobs, "WHOLE_BYTES_PER_SECOND", 0.001)

    def answer(request):
        request.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # saves 40 ms
        return server(request)

    with fake_api(answer) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        with kn.connect(kubeconfig=config) as k8s:
            yield k8s.cluster("demo").submission("j")


def test_outages_lose_and_double_no_line_and_the_log_is_not_read_again(server, job):
    server.outages = 0.3
    assert list(job.follow()) == LINES
    assert server.sent < 1.5 * len(LOG)


def test_a_tail_is_the_end_of_the_whole(server, job):
    server.written = len(LOG)
    assert job.logs().splitlines() == LINES
    for count in 1, 4, 1000:
        assert job.logs(tail=count).splitlines() == LINES[-count:]
    with pytest.raises(kn.InvalidSpec, match="Leave host out"):
        job.follow(host=0)


def test_wait_finds_the_cause_of_a_failure_in_the_ends_of_a_long_log(server, job, monkeypatch):
    monkeypatch.setattr(jobs, "TAIL_BYTES", (2**17,))
    monkeypatch.setattr(jobs, "END_BYTES", 2**16)
    monkeypatch.setattr(jobs, "START_BYTES", 2**12)
    cause = "ModuleNotFoundError: No module named 'absent'"
    server.log = (f"step {'.' * 94}\n" * 50_000 + f"{cause}\n").encode()
    server.written, server.ending = len(server.log), "FAILED"
    with pytest.raises(kn.JobFailed, match=f"Near its log's end: {cause}.\nFix: ") as failure:
        job.wait(quiet=True)
    assert failure.value.findings[0].line is None
    assert server.sent < len(server.log) / 10
