"""Jobs on real Ray: on the head, and on every host of a slice."""

import re

import psutil
import pytest

import kuberay_nb as kn
from kuberay_nb._core.redaction import Masker
from kuberay_nb._ray.jobs import LogReader, read_log_end
from tests.api.running.conftest import RAY_VERSION
from tests.support.credentials import KEY, KEY_BODY
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MARKER = "planted-4f1c9e27"
# Starts one child that ignores its parent's end, and one that leaves its session.
SPAWN = "sleep 600 & echo child $!; setsid sleep 600 & echo child $!"


def children(job):
    return [int(pid) for pid in re.findall(r"child (\d+)", job.logs())]


def refuse(*_):
    raise kn.Forbidden("no right")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_failed_job_is_followed_listed_and_found_again(cluster, capsys):
    variables = {"WHAT": "naïve", "MY_TOKEN": MARKER}
    token = "$RAY_AUTH_TOKEN" if cluster.spec.auth else "$MY_TOKEN"  # none before Ray 2.52
    command = rf'echo "<$WHAT>" $MY_TOKEN {token}; printf "\377 end\n"; exit 3'
    job = cluster.submit(command, runtime_env={"env_vars": variables})
    # Older versions of Ray trip over the stray byte, and report that in place of the exit code.
    reason = "(exit code 3|UnicodeDecodeError)" if RAY_VERSION else "exit code 3"
    with pytest.raises(
        kn.JobFailed, match=rf"(?s){reason}.*<naïve> <hidden> <hidden>\n.*\ufffd end"
    ):
        job.wait(timeout=120, logs=True)
    assert capsys.readouterr().out == job.logs()

    with kn.connect(sandbox=True) as k8s:
        again = k8s.cluster(cluster.name)
        listed = again.submissions()
        assert list(listed.iloc[0][["id", "status", "command"]]) == [job.id, "FAILED", command]
        assert list(again.submission(job.id).follow()) == job.logs().splitlines()
        assert MARKER not in listed.to_csv() + again.submission(job.id).logs()
        with pytest.raises(kn.NotFound, match="no job 'other'"):
            again.submission("other")
    reader = LogReader(cluster._monitor.ray, job.id, Masker(), None)
    assert reader.read(final=True)
    assert reader._by_range
    assert reader.read(final=True) == []
    if RAY_VERSION == "2.52.0":
        return  # its log API fails with a token, and its job API on the stray byte
    with pytest.MonkeyPatch.context() as patch:  # as through the Service proxy
        patch.setattr(cluster._monitor.ray, "log_bytes", refuse)
        assert read_log_end(cluster._monitor.ray, job.id, 2**20)[0].endswith(" end\n")
        end, is_all = read_log_end(cluster._monitor.ray, job.id, 1)
        assert (end, is_all) == ("\ufffd end\n", False)


@pytest.mark.parametrize("on", [None, "tpu"])
def test_a_private_key_never_shows_and_the_rest_of_the_log_does(cluster, tmp_path, on):
    (tmp_path / "k.txt").write_text(KEY)
    (tmp_path / ".rayignore").write_text("!k.txt")
    command = "while read l; do echo $l; sleep 0.05; done < k.txt; echo loss 0.$STEPS; exit 1"
    variables = {"env_vars": {"STEPS": "10000000"}}
    job = cluster.submit(command, working_dir=tmp_path, runtime_env=variables, on=on)
    followed = "\n".join(job.follow())
    with pytest.raises(kn.JobFailed) as failure:
        job.wait(timeout=120)
    for shown in followed, str(failure.value), job.logs(tail=20):
        assert "loss 0.10000000" in shown
        assert not [line for line in KEY_BODY if line in shown]
    assert all(line in job.logs(raw=True) for line in KEY_BODY)


def test_a_slice_is_held_by_one_job_until_it_is_stopped(cluster, tmp_path):
    (tmp_path / "told.sh").write_text('echo "$TPU_WORKER_ID $TPU_WORKER_HOSTNAMES $N" "$@"')
    with kn.connect(sandbox=True) as k8s:
        first_id = k8s.cluster(cluster.name).submit(f"{SPAWN}; wait", on="tpu").id
    first = cluster.submission(first_id)
    try:
        eventually(lambda: len(children(first)) == 4)
        second = cluster.submit(
            "sh told.sh '${N} \"é\"'",
            working_dir=tmp_path,
            runtime_env={"env_vars": {"N": "7"}},
            on="tpu",
            slice=0,
        )
        eventually(lambda: "Waiting" in second.logs())
        with pytest.raises(kn.WaitTimeout, match=r"keeps running.*other work holds its chips"):
            second.wait(timeout=0)
        assert (first.status(), second.status()) == ("RUNNING", "PENDING")
        assert list(cluster.submissions().status[:2]) == ["PENDING", "RUNNING"]
        assert all(map(is_alive, children(first)))
    finally:
        first.stop()
    with pytest.raises(kn.JobFailed, match="STOPPED"):
        first.wait(timeout=120)
    assert not any(map(is_alive, children(first)))

    second.wait(timeout=120)
    peers = "tpu-0-0.running-headless,tpu-0-1.running-headless"
    for host in 0, 1:
        assert second.logs(host=host) == f'{host} {peers} 7 ${{N}} "é"\n'
    assert list(cluster.submissions().iloc[0][["group", "hosts"]]) == ["tpu", 2]


def test_one_failed_host_stops_the_others(cluster, tmp_path):
    up = tmp_path / "up"
    job = cluster.submit(
        f"if [ $TPU_WORKER_ID = 0 ]; then {SPAWN}; touch {up}; wait; fi; "
        f"until [ -e {up} ]; do sleep 0.1; done; echo out of memory >&2; exit 5",
        on="tpu",
    )
    with pytest.raises(kn.JobFailed) as raised:
        job.wait(timeout=120)
    pod = cluster.pods().set_index("host").pod[1]
    assert f"Host 1 (Pod {pod}) exited with code 5." in str(raised.value)
    assert str(raised.value).endswith("log ends:\nout of memory")
    assert cluster.submissions().message[0] == f"Host 1 (Pod {pod}) exited with code 5."
    assert len(children(job)) == 2
    assert not any(map(is_alive, children(job)))


@pytest.mark.parametrize(("given", "seen"), [({}, "tpu,cpu"), ({"JAX_PLATFORMS": "cpu"}, "cpu")])
def test_jax_on_a_slice_must_open_the_tpu_unless_told_otherwise(cluster, given, seen):
    job = cluster.submit("echo $JAX_PLATFORMS", on="tpu", runtime_env={"env_vars": given})
    job.wait(timeout=120)
    assert job.logs(host=0) == f"{seen}\n"
