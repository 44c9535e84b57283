"""A RayJob's command and runtime env, through each shell between the manifest and the cluster."""

import json
import shlex
import subprocess

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

import kuberay_nb as kn
from kuberay_nb._sandbox.kubelet.containers import expand
from kuberay_nb._spec.job_status import job_status
from tests.support.seeding import seeded

CLUSTER = kn.ClusterSpec("demo")
KAI = kn.Scheduler("kai-scheduler", queue="research")
# How `ray job submit` joins its arguments again: up to Ray 2.55, and in 2.61.
JOINS = (subprocess.list2cmdline, shlex.join)
PIECES = [*"$`\\\"' \n(){}%!é;a4", "$HOME", "${HOME}", "$(HOME)", r"\x24", "$(printf %s 'a')"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)


def job(command="python train.py", **keywords):
    return kn.JobSpec("train", command, cluster=CLUSTER, **keywords)


def submitted(spec):
    """The runtime env and the words that KubeRay's submitter line gives to `ray job submit`."""
    fields = spec.to_manifest()["spec"]
    env = json.dumps(yaml.safe_load(fields.get("runtimeEnvYAML", "{}")), ensure_ascii=False)
    quoted = json.dumps(env, ensure_ascii=False)  # as Go's strconv.Quote, for printable text
    line = expand(f"printf '%s\\0' {quoted} {fields['entrypoint']} ;", {"HOME": "/submitter"})
    env, *words, _ = subprocess.check_output(["bash", "-ce", "--", line], text=True).split("\0")
    return json.loads(env), words


def outcomes(spec):
    """The exit code and output on old Ray, on new Ray, and in HTTPMode."""
    words = submitted(spec)[1]
    lines = [*(join(words) for join in JOINS), spec.to_manifest()["spec"]["entrypoint"]]
    runs = (subprocess.run(x, shell=True, capture_output=True, input=b"in\n") for x in lines)
    return {(run.returncode, run.stdout.decode()) for run in runs}


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        ("LR=0.1; echo lr=$LR", 0, "lr=0.1\n"),
        ("for i in 1 2; do echo n=$i; done", 0, "n=1\nn=2\n"),
        ("cd /usr && echo `pwd` $(pwd)", 0, "/usr /usr\n"),
        ("read -r line\necho $line; (exit 3) || exit $?", 3, "in\n"),
        (r"printf %s 'a\\b'", 0, r"a\\b"),
    ],
)
def test_a_command_runs_as_written_on_every_ray(command, code, output):
    assert outcomes(job(command)) == {(code, output)}


@seeded()
@given(TEXTS)
@example("$$ \\\n")
def test_any_text_arrives_as_written(text):
    command = f"printf %s {shlex.quote(text)}"
    env = {"env_vars": {"A": text}, "pip": ["-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/r.txt"]}
    spec = job(command, runtime_env=env)
    assert (spec.command, spec.runtime_env) == (command, env)
    assert submitted(spec)[0] == env
    assert outcomes(spec) == {(0, text)}


def test_a_runtime_env_that_meets_no_shell_is_not_quoted():
    env = {"env_vars": {"A": "$HOME"}}
    direct = job(runtime_env=env).replace(scheduler=KAI)
    assert yaml.safe_load(direct.to_manifest()["spec"]["runtimeEnvYAML"]) == env
    assert direct == job(runtime_env=env, scheduler=KAI)
    assert submitted(direct.replace(scheduler=None))[0] == env


def test_a_command_that_was_saved_in_plain_quotes_loads_as_it_is_and_can_be_mended():
    command, manifest = "LR=0.1; echo $LR", job().to_manifest()
    manifest["spec"]["entrypoint"] = "bash -c 'LR=0.1; echo $LR'"
    saved = kn.JobSpec.from_manifest(manifest)
    assert (saved.command, saved.replace(retries=0).to_manifest()) == (command, manifest)
    assert saved.replace(command=saved.command) == job(command)


def test_placeholders_can_still_be_filled(tmp_path):
    job("echo ${LR}", runtime_env={"env_vars": {"A": "$RUN/x"}}).save(path := tmp_path / "j.yaml")
    spec = kn.load(path, values={"LR": 0.1, "RUN": "seven"})
    assert (spec.command, outcomes(spec)) == ("echo 0.1", {(0, "0.1\n")})
    assert spec.runtime_env == submitted(spec)[0] == {"env_vars": {"A": "seven/x"}}


def test_check_finds_no_fault_in_the_quoting():
    env = {"pip": ["-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/r.txt"]}
    assert kn.check(job('echo "$A" && (echo `b`)', runtime_env=env)) == []


def test_a_secret_is_hidden_as_ray_gets_it():
    resource = job(runtime_env={"env_vars": {"DB_PASSWORD": "made$up`4f1c9e27"}}).to_manifest()
    resource["status"] = {"jobDeploymentStatus": "Failed", "message": "Got made$up`4f1c9e27"}
    assert job_status(resource).message == "Got <hidden>."


def test_check_tells_what_the_submitters_shell_does_to_a_runtime_env():
    env = {"pip": ["-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/r.txt"]}
    manifest = job().to_manifest()
    manifest["spec"]["runtimeEnvYAML"] = yaml.safe_dump(env)
    by_hand = kn.JobSpec.from_manifest(manifest)
    assert submitted(by_hand)[0] == {"pip": ["-r /r.txt"]}
    assert submitted(kn.repair(by_hand).spec)[0] == env
    manifest["spec"]["runtimeEnvYAML"] = "env_vars: {A: $RUN}"
    assert "shell will empty it" in kn.check(manifest)[0].message
    # With no submitter, Ray gets its variable.
    assert kn.check(kn.ServiceSpec("a", "a:app", cluster=CLUSTER, runtime_env=env)) == []
    assert "runtime-env" not in [f.code for f in kn.check(job(runtime_env=env, scheduler=KAI))]
