"""Every way by which a cluster's text reaches the user is masked, before it is cut."""

import copy
import json
from urllib.parse import parse_qs, urlsplit

import pytest

import kuberay_nb as kn
from kuberay_nb._core.wording import last_lines
from kuberay_nb._doctor.redaction import sanitise
from kuberay_nb._ray import jobs
from kuberay_nb._spec.service_status import service_status
from tests.api.test_outages import HEAD, Server, k8s  # noqa: F401
from tests.api.test_rayjob_log import failed_job
from tests.support.credentials import END, KEY, KEY_BODY
from tests.support.fake_api import status

# ruff: noqa: F811 - fixtures are imported

SECRET = "CANARY-of-a-pod"
LOG = "early\n" * 600 + f"\x1b[31mgot {SECRET}\x1b[0m\n{KEY}loss 0.10000000\n"
TAIL = f"<hidden>\n<hidden>\n{END}\nloss 0.10000000\n"
RAW_TAIL = last_lines(LOG, 4)


class Leaky(Server):
    """Its head's log, its job's log and its events all repeat a secret."""

    def __init__(self):
        super().__init__()
        head = kn.Head(env={"API_TOKEN": SECRET}, ray_start_params={"num-gpus": SECRET})
        self.cluster["spec"] = kn.ClusterSpec("demo", head=head).to_manifest()["spec"]
        pod = copy.deepcopy(HEAD)
        pod["metadata"].update(namespace="default")
        pod["metadata"]["labels"]["ray.io/cluster"] = "demo"
        pod["spec"] = self.cluster["spec"]["headGroupSpec"]["template"]["spec"]
        pod["status"]["message"] = f"got {SECRET}"
        event = {
            "metadata": {"uid": "e"},
            "involvedObject": {"uid": "mine", "name": "demo"},
            "type": "Warning",
            "message": f"password=CANARYevent and {SECRET}",
        }
        self.pods, self.log = [pod], LOG
        variables = {"env_vars": {"STEPS": "10000000"}}
        self.answers |= {
            "/pods/head": (200, pod),
            "/events": (200, {"metadata": {"resourceVersion": "1"}, "items": [event]}),
            "/api/jobs/j": (200, {"status": "FAILED", "runtime_env": variables}),
        }

    def __call__(self, request):
        url = urlsplit(request.path)
        if url.path.endswith("/head/log"):
            count = parse_qs(url.query).get("tailLines")
            return 200, last_lines(self.log, count and int(count[0])).encode()
        if url.path.endswith("job-driver-j.log"):
            first, last = request.headers["Range"].removeprefix("bytes=").split("-")
            log = self.log.encode()
            piece = log[int(first) : int(last) + 1] if first else log[-int(last) :]
            return (206, piece) if piece else (416, b"")
        return super().__call__(request)


@pytest.fixture
def server():
    return Leaky()


@pytest.fixture
def cluster(k8s):
    return k8s.cluster("demo")


def test_a_pods_log_is_masked_before_its_tail_is_taken(server, cluster, capsys):
    assert "\ngot <hidden>\n" in cluster.logs("head")
    assert f"\ngot {SECRET}\n" in cluster.logs("head", raw=True)
    assert cluster.logs("head", tail=4) == TAIL
    assert cluster.logs("head", tail=4, raw=True) == RAW_TAIL
    for tail, raw, expected in (4, False, TAIL), (4, True, RAW_TAIL), (0, False, ""):
        cluster.follow_logs("head", tail=tail, raw=raw)
        assert capsys.readouterr().out == expected
    server.log = KEY.partition(KEY_BODY[-1])[0] + KEY_BODY[-1]
    assert cluster.logs("head", tail=2) == "<hidden>\n<hidden>"
    cluster.follow_logs("head", tail=2)
    assert capsys.readouterr().out == "<hidden>\n<hidden>"


@pytest.mark.parametrize("window", [400, 2**17])
def test_a_jobs_log_is_masked_before_its_tail_is_taken(cluster, monkeypatch, window):
    monkeypatch.setattr(jobs, "TAIL_BYTES", (window,))
    monkeypatch.setattr(jobs, "PIECE_BYTES", 2000)
    job = cluster.submission("j")
    assert job.logs(tail=4) == TAIL
    assert len(job.logs(tail=100).splitlines()) == 100
    assert job.logs(tail=4, raw=True) == RAW_TAIL
    assert list(job.follow())[-4:] == TAIL.splitlines()
    assert list(job.follow(raw=True))[-4:] == RAW_TAIL.splitlines()
    with pytest.raises(kn.JobFailed) as failure:
        job.wait(quiet=True)
    assert str(failure.value).endswith(TAIL.rstrip())


def test_a_failure_is_short_whatever_the_log(server, cluster):
    server.log = "w0=0|" * 50_000 + "\nValueError: no\n"
    with pytest.raises(kn.JobFailed, match=r"characters left out.*\nValueError: no$") as failure:
        cluster.submission("j").wait(quiet=True)
    assert len(str(failure.value)) < 2000


def test_a_rayjobs_log_is_masked_unless_raw(server, k8s):
    job = failed_job(server, k8s, LOG)
    assert job.logs(tail=4) == TAIL
    assert job.logs(tail=4, raw=True) == RAW_TAIL


def test_events_and_pods_messages_are_masked(cluster):
    assert list(cluster.events().message) == ["password=<hidden> and <hidden>"]
    assert list(cluster.pods().message) == ["got <hidden>"]


def test_a_crash_that_echoes_a_secret_shows_it_nowhere(server, cluster, tmp_path):
    ended = {"terminated": {"exitCode": 2, "reason": "Error"}}
    crashed = {"name": "ray-head", "state": ended, "restartCount": 3}
    server.pods[0]["status"] = {"phase": "Running", "containerStatuses": [crashed]}
    server.log = f"Error: Invalid value for '--num-gpus': '{SECRET}' is not a valid integer.\n"
    with pytest.raises(kn.WaitTimeout) as timeout:
        cluster.wait(timeout=0, quiet=True)
    cluster.snapshot(tmp_path / "snapshot.json")
    cluster.report(tmp_path / "report.html")
    snapshot, report = ((tmp_path / name).read_text() for name in ("snapshot.json", "report.html"))
    assert "is not a valid integer" in snapshot
    assert "is not a valid integer" in report
    findings = [*cluster.diagnose(), *kn.check(cluster.spec)]
    assert "CANARY" not in f"{timeout.value}{snapshot}{report}{[*map(str, findings)]}"


def test_errors_bodies_are_masked(server, cluster, k8s):
    server.answers["/api/jobs/"] = 400, f"{SECRET}{'.' * 500} CANARY-of-a-job".encode()
    with pytest.raises(kn.Error, match=r"<hidden>\.+ <hidden>$"):
        cluster.submit("env", runtime_env={"env_vars": {"A_TOKEN": "CANARY-of-a-job"}})
    server.answers["/other"] = status(403, "a webhook saw password=CANARY")
    with pytest.raises(kn.Forbidden, match="password=<hidden>"):
        k8s.cluster("other")


def test_serves_messages_lose_the_secrets_of_its_config():
    config = "applications:\n- runtime_env: {env_vars: {API_KEY: CANARY-of-serve}}"
    application = {"status": "DEPLOY_FAILED", "message": "Bad key CANARY-of-serve"}
    reported = {"activeServiceStatus": {"applicationStatuses": {"a": application}}}
    resource = {"spec": {"serveConfigV2": config}, "status": reported}
    assert service_status(resource).message.endswith("Bad key <hidden>")


@pytest.mark.parametrize(
    "spec",
    [
        {"headServiceAnnotations": {"example.com/a": "CANARY"}},
        {"readinessProbe": {"httpGet": {"path": "/ready?a=CANARY"}}},
        {"csi": {"volumeAttributes": {"mountOptions": "a=CANARY"}}},
        {"runtimeEnvYAML": "pip: ['--index-url https://example.com/CANARY/simple', torch]"},
        {"runtimeEnvYAML": "working_dir: https://example.com/CANARY/code.zip"},
    ],
)
def test_a_snapshot_drops_values_that_may_hold_a_token(spec):
    assert "CANARY" not in json.dumps(sanitise([{"kind": "RayJob", "spec": spec}]))


def test_a_profile_may_hold_a_key_that_is_no_credential():
    group = kn.WorkerGroup("g", env={"PARTITION_KEY": "user_id"})
    assert "PARTITION_KEY: user_id" in kn.Profile("p", group).to_yaml()


@pytest.mark.parametrize(
    "env",
    [
        {"DB_PASSWORD": "$ecretX"},
        {"DB": "postgres://u:pa/ssX@h"},
        {"NOTIFY": "https://hooks.slack.com/services/T0001/B0001/madeUpMadeUpMadeUp"},
    ],
)
def test_a_profile_refuses_a_credential(env):
    with pytest.raises(kn.InvalidSpec, match="looks like a credential"):
        kn.Profile("p", kn.WorkerGroup("g", env=env)).to_yaml()
