import csv
import gzip
import io
import json
import re
import sys
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from kuberay_nb._doctor.logs.read import first_finding, log_findings

SAMPLES = Path(__file__).parent / "samples"
INDEX = list(csv.DictReader((SAMPLES / "index.csv").read_text().splitlines()))
HBM = (SAMPLES / "hbm-exhausted-a.log").read_text()
A, B = "(fit pid=1, ip=10.0.0.1) ", "(fit pid=2, ip=10.0.0.2) "
STEPS = [f"{A}step {n} loss 2.{n}" for n in range(1, 5)]
BARRIER = "XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out."
KILLED = "(raylet) Worker unexpectedly exits with a connection error code 2."
INFEASIBLE = "(autoscaler +9s) Error: No available node types can fulfill resource request {'a': 1}"
FALLBACK = "WARNING:jax._src.xla_bridge:No GPU/TPU found, falling back to CPU."


def raised(error, by="", file="train.py", source="go()"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "{file}", line 9, in f',
        f"    {source}",
    ]
    return [by + line for line in (*lines, error)]


def read(lines, **how):
    return log_findings(lines, object="log", **how)


@pytest.mark.parametrize("row", INDEX, ids=lambda row: row["file"])
def test_public_reports(row):
    findings = kn.check(SAMPLES / row["file"])
    if row["kind"] == "healthy":
        assert findings == []
    else:
        assert findings[0].severity == "error"
        assert findings[0].code not in ("log-unknown", "log-exception")
        assert re.search(row["must_mention"], findings[0].fix, re.IGNORECASE)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (
            [*raised(BARRIER, A), *raised("KeyError: 'lr'", B)],
            "10.0.0.2 (fit pid=2), from train.py",
        ),
        ([KILLED, *STEPS, *raised("KeyError: 'lr'")], "KeyError"),
        ([KILLED, *STEPS, *raised(BARRIER)], "never reached"),
        ([KILLED, *STEPS, *raised("RuntimeError: 3 of 64 tiles failed")], "OOM killer"),
        ([INFEASIBLE, *raised("RuntimeError: no workers")], "No worker group"),
        ([INFEASIBLE, "(autoscaler +2m) Resized to 8 CPUs.", *raised("RuntimeError: a")], "Your"),
        (["WARNING: Too many open files, using 1", *raised("KeyError: 1")], "KeyError"),
        (["Address already in use, retrying", *raised("KeyError: 1")], "KeyError"),
        (raised("KeyError: 1", source='log("CUDA out of memory")'), "KeyError"),
        (raised("app.BadShard: 7"), "train.py, line 9: app.BadShard: 7"),
        ([*raised("ExceptionGroup: a (1 sub-exception)"), "  | KeyError: 1"], "9: KeyError: 1."),
        (raised("TimeoutError: loader", A), "Your code"),
        (
            [*raised("KeyError: 1"), "During handling", *raised("OSError: Too many open files")],
            "limit",
        ),
        ([A + FALLBACK, *raised("ValueError: Number of devices 1 must equal 8", A)], "fell back"),
        ([A + "*** SIGSEGV received at time=1 ***", KILLED], "Native code"),
        ([*raised("RuntimeError: gloo:"), "Connection closed by peer"], "other end"),
        ([INFEASIBLE, "3/4 up", "3/4 up", "elapsed 60 s", "steps done: 0"], "No worker group"),
        ([INFEASIBLE, *raised("KeyboardInterrupt")], "No worker group"),
        (["(raylet) /tmp/ray is over 95% full", *raised(BARRIER)], "never reached"),
        ([*STEPS, f"{A}step 5 loss nan", f"{A}step 6 loss nan"], "NaN"),
        (["Cell In[3], line 2", "----> 2 go()", "KeyError: 1"], "Cell In[3], line 2"),
        ([f"[host 1] {line}" for line in raised("KeyError: 1")], "(host 1), from train.py"),
        (raised("KeyError: 1", "(Core pid=3) ERROR 07-24 10:18:05 [core.py:5] "), "train.py"),
    ],
)
def test_the_first_real_error_is_the_root_cause(lines, said):
    assert said in read(lines)[0].message


@pytest.mark.parametrize(
    "lines",
    [
        [KILLED, *STEPS],
        ["(raylet) WARNING: 4 PYTHON worker processes have been started on node"] * 2,
        ["[Compiling module jit_step] Very slow compile?"] * 3,
        [*raised("ConnectionResetError: Connection reset by peer", A), STEPS[0]],
        [*raised("OSError: No space left on device", B), "done in 4 s"],
        ["Failed to connect to GCS within 5 seconds", "INFO Connected to Ray cluster."],
        [INFEASIBLE, "(autoscaler +2m) Resized to 8 CPUs."],
        ["using 4 TPUs", FALLBACK, *STEPS],
        [A + FALLBACK, *STEPS, "done"],
        [A + FALLBACK, B + "[TpuDevice(id=0)]"],
        ["done", "Exception ignored in: <function a>", *raised("TypeError: 'NoneType'")],
        ["Training finished", "*** SIGTERM received at time=1 ***"],
        ["WARNING 01-02 03:04:05 a.py:1] Failed to import: No module named 'triton'"],
        [*raised("KeyError: 1"), "Job 'a' succeeded"],
        ["errors: 0", "error rate 0.1", "timeout=30", "oom_score_adj=0", "nan_count 0"],
    ],
)
def test_a_healthy_run_raises_no_alarm(lines):
    assert read(lines) == read(lines, has_succeeded=True) == []


def test_a_run_on_the_cpu_is_slow_even_if_it_succeeds():
    (finding,) = read(["using 4 TPUs", A + FALLBACK, *STEPS, "Job 'a' succeeded"])
    assert (finding.code, finding.severity) == ("log-slow", "warning")


def test_only_a_wait_that_cannot_end_is_an_error_while_the_job_runs():
    assert read([INFEASIBLE], has_failed=False)[0].severity == "error"
    assert read([KILLED], has_failed=False)[0].severity == "warning"


def test_an_unknown_failure_quotes_its_faults_and_not_an_old_one():
    (finding,) = read([KILLED, *STEPS * 20, "FATAL: flux too low", "bye"], has_failed=True)
    assert (finding.code, finding.line) == ("log-unknown", 82)
    assert finding.message.endswith("FATAL: flux too low.")


@pytest.mark.parametrize("error", ["KeyError: ", "fatal ", "CUDA out of memory "])
@pytest.mark.parametrize("before", [0, 330])
def test_secrets_are_masked_before_the_line_is_cut(error, before):
    line = f"{error}{'.' * before} hf_{'Zq7' * 12} password=Zq7Zq7Zq7"
    assert "Zq7" not in str(read([line], has_failed=True)[0])


def test_a_secret_at_the_seam_of_a_long_line_is_not_quoted():
    line = f"{'.' * 6980} hf_{'Zq7' * 12} {'.' * 2000} fatal"
    assert "Zq7" not in str(read([line], has_failed=True)[0])


def each_line(form):
    return "".join(form(line) + "\n" for line in HBM.splitlines()).encode()


SAVED = {
    "job.txt": HBM.encode(),
    "job": HBM.replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.log": HBM.replace("\n", "\r").encode(),
    "powershell.txt": HBM.encode("utf-16"),
    "wide.log": HBM.encode("utf-16-be"),
    "western.log": f"é{HBM}".encode("cp1252"),
    "job.log.gz": gzip.compress(HBM.encode(), mtime=0),
    "kubectl.log": each_line("[pod/a/ray-head] 2026-01-02T03:04:05.678Z {}".format),
    "docker.json": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "cloud.jsonl": each_line(lambda line: json.dumps({"textPayload": line, "severity": "INFO"})),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name])
    (finding,), (plain,) = kn.check(tmp_path / name), read(HBM.splitlines())
    assert (finding.message, finding.line, finding.file) == (
        plain.message,
        27,
        str(tmp_path / name),
    )
    assert "21.90G on a chip that has 7.48G" in finding.message


@pytest.mark.parametrize("before", [7990, 65_530, 200_000])
def test_an_error_is_found_anywhere_in_a_giant_line(before, tmp_path):
    (tmp_path / "a.log").write_text(f"a\n{'x' * before} CUDA out of memory {'y' * 70_000}\n")
    (finding,) = kn.check(tmp_path / "a.log")
    assert finding.line == 2
    assert "CUDA out of memory" in finding.message
    assert len(finding.message) < 500


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "is empty"),
        (bytes(range(128, 256)), "not text"),
        (SAVED["job.log.gz"][:99], "damaged"),
    ],
)
def test_what_is_no_log_is_refused(data, problem, tmp_path):
    (tmp_path / "a.log").write_bytes(data)
    with pytest.raises(kn.InvalidSpec, match=problem):
        kn.check(tmp_path / "a.log")


def test_the_command_reads_a_log_or_a_manifest_from_a_pipe(monkeypatch, capsys):
    def run(data, *flags):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return main(["check", "-", *flags]), capsys.readouterr().out

    status, out = run(HBM.encode())
    assert (status, out[:27]) == (1, "stdin:27: error [log-error]")
    assert run(HBM.encode(), "--ignore", "log-error") == (0, "No findings.\n")
    manifest = SAMPLES.parents[1] / "cases" / "min-replicas-above-max.yaml"
    assert "minReplicas" in run(manifest.read_bytes())[1]


@pytest.mark.parametrize(("step", "cause"), [(1, "collective"), (-1, "OOM killer")])
def test_of_a_timed_out_collective_and_a_dead_worker_the_earlier_is_the_cause(step, cause):
    lines = [
        "(fit pid=7, ip=10.0.0.2) [Rank 3] Watchdog caught collective operation timeout",
        "(raylet) A worker died. Worker unexpectedly exits with a connection error code 2.",
    ]
    assert cause in log_findings(lines[::step], object="log", has_failed=True)[0].message


def test_the_end_of_a_log_is_quoted_with_no_line_number():
    found = first_finding("\n".join([*STEPS, BARRIER]), {})
    assert "Barrier timed out" in found.message
    assert "Line" not in found.message
