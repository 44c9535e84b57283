"""What `check` takes for a log, which passes if it is healthy, and what it refuses."""

import gzip
import io
import sys
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from tests.spec.files.examples import CLUSTER

HEALTHY = sorted((Path(__file__).parents[1] / "doctor/logs/samples").glob("healthy-*.log"))
WRONG = CLUSTER.replace("minReplicas: 0", "minReplicas: 10")


@pytest.fixture
def piped(monkeypatch):
    def status(data):
        data = data.encode() if isinstance(data, str) else data
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return main(["check", "-"])

    return status


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        "---\n# Source: ray-cluster/templates/raycluster-cluster.yaml\n",
        "WARNING: The kubeconfig is group-readable.\nError: repo kuberay not found\n",
        'E0102 03:04:05.678901   12 memcache.go:265] "Unhandled Error"\nThe connection was refused',
        "NAME: demo\nLAST DEPLOYED: Fri Jan  2 03:04:05 2026\nSTATUS: deployed\n",
        "NAME    JOB STATUS   START TIME\ntrain   RUNNING      2026-01-02T03:04:05Z\n",
        "404: Not Found",
        "<html><title>Sign in</title></html>",
        "trainer:\n  epoch: 3\n",
        "command: train --step 5\n",
        "Error: step 1 of the build failed\n",
        f"2026-01-02 03:04:05 INFO rendering\n{CLUSTER}",
        gzip.compress(CLUSTER.encode(), mtime=0),
    ],
    ids=range(14),
)
def test_a_wrong_stream_fails_the_pipeline(text, piped, capsys):
    assert piped(text) == 2
    out, err = capsys.readouterr()
    assert (out, err[:17]) == ("", "kuberay-nb: stdin")


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-02 03:04:05,678\tINFO worker.py:1 -- Started with {'kind': 'adam'}\n",
        "[2026-01-02 03:04:05] up\n",
        "[pod/a/ray-head] 2026-01-02T03:04:05.678Z up\n",
        "INFO:root:up\n",
        "\x1b[36m(train pid=7)\x1b[0m up\n",
        "step 1 loss 0.5\n",
        '{"level":"info","msg":"up"}\n',
        "collecting\n" * 9000 + "Epoch 1/3\n",
        "\0" * 99 + "\nINFO up\n",
        "INFO up\n".encode("utf-16"),
        gzip.compress(b"INFO up\n", mtime=0),
    ],
    ids=range(11),
)
def test_a_healthy_log_passes_from_a_pipe(text, piped, capsys):
    assert piped(text) == 0
    assert "stdin was read as a log" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        'HTTP response body: {"kind":"Status","apiVersion":"v1","status":"Failure"}',
        "optimizer:\n  kind: adam",
        "{'kind': 'adam', 'lr': 0.1}",
    ],
)
def test_a_log_that_prints_a_key_of_a_manifest_is_still_a_log(line, piped, capsys):
    assert piped(f"INFO up\n{line}\nModuleNotFoundError: No module named 'flax'\n") == 1
    assert "flax" in capsys.readouterr().out


def test_whole_healthy_logs_pass_from_a_pipe(piped):
    assert {piped(file.read_bytes()) for file in HEALTHY} == {0}


def test_any_words_are_a_log_only_under_a_logs_name(tmp_path):
    (notes := tmp_path / "cluster.txt").write_text("hello there\n")
    with pytest.raises(kn.InvalidSpec, match=r"holds no manifest.*NAME\.log"):
        kn.check(notes)
    found = kn.check(notes.rename(tmp_path / "job.log"))
    assert found == [] and "read as a log" in str(found) and "read as a log" in found._repr_html_()


def test_a_manifest_is_checked_under_a_logs_name_too(tmp_path):
    (file := tmp_path / "rendered.out").write_text(f"---\n{WRONG}")
    assert main(["check", str(file)]) == 1
