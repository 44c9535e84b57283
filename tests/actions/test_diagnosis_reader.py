"""What a diagnosis makes of logs that come late or not at all."""

import threading
from types import SimpleNamespace

import pytest

import kuberay_nb as kn
from kuberay_nb._actions import diagnose
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.redaction import Masker
from kuberay_nb._ray.jobs import Submitted


def job(id, status, pods=()):
    return Submitted(
        id=id,
        status=status,
        command="python a.py",
        group=None,
        hosts=None,
        started=1,
        ended=2,
        message="",
        masker=Masker(),
        pods=pods,
    )


@pytest.fixture
def read(monkeypatch):
    """Reads a Ray that has only these jobs, whose logs `lines` gives."""

    def read(jobs, lines):
        def log(_ray, id, *_):
            return SimpleNamespace(lines=lambda: lines(id))

        monkeypatch.setattr(diagnose, "submissions_among", lambda *_: jobs)
        monkeypatch.setattr(diagnose, "LogReader", log)
        monkeypatch.setattr(diagnose, "read_summary", lambda _: [])
        monkeypatch.setattr(diagnose.state, "rows", lambda *_, **__: ([], 0))
        cluster = SimpleNamespace(state=SimpleNamespace(pods=()))
        ray = SimpleNamespace(secrets=tuple, items=lambda _: [], cluster=cluster)
        reader = diagnose._Reader(SimpleNamespace(ray=ray, current=lambda: None), None, None)
        return reader.read(), reader.of_logs

    return read


def test_findings_of_logs_come_in_the_jobs_order_whichever_is_read_first(read, monkeypatch):
    second_is_done, examined = threading.Event(), diagnose._Reader._examined

    def second_first(reader, job):
        assert job.id == "b" or second_is_done.wait(30)
        try:
            return examined(reader, job)
        finally:
            second_is_done.set()

    monkeypatch.setattr(diagnose._Reader, "_examined", second_first)
    _, found = read([job("a", "FAILED"), job("b", "FAILED")], lambda id: [f"ValueError: {id}"])
    assert [finding.object for finding in found] == ["Job/a", "Job/b"]


def test_a_running_job_keeps_its_hosts_when_its_log_cannot_be_read(read):
    def refused(_id):
        yield "up"
        raise kn.Unreachable("No answer.")

    ray, _ = read([job("a", "RUNNING", pods=("demo-tpu-0",))], refused)
    assert (ray.runs[0].pods, list(ray.unread)) == (("demo-tpu-0",), ["logs"])


def test_a_timeout_gains_what_is_in_the_way_and_survives_a_failed_diagnosis():
    def finding(code, severity):
        return Finding(code=code, severity=severity, object="", field="", message=code, fix="")

    def broken():
        raise kn.Unreachable("No answer.")

    known, never = finding("unschedulable", "error"), finding("demand-infeasible", "error")
    held, aside = finding("slice-held", "note"), finding("no-memory-limit", "warning")
    timeout = kn.WaitTimeout("After 1 s.", findings=[known])
    error = diagnose.explained(timeout, lambda: [known, never, held, aside])
    assert error.findings == (known, never, held)
    assert str(error) == f"After 1 s.\n{known}\n{never}\n{held}"
    assert str(diagnose.explained(timeout, broken)) == str(timeout)
