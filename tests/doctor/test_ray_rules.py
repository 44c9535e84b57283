"""The rules for Ray's own state, on rows shaped as Ray 2.61 gives them."""

from dataclasses import replace

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.diagnose import _without_retried, failure
from kuberay_nb._core import labels
from kuberay_nb._core.stacks import Activity, Frame, Process
from kuberay_nb._doctor.all_rules import RAY_RULES
from kuberay_nb._doctor.diagnose import diagnose, joined, ray_findings
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot, Run
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.snapshot import Snapshot
from tests.doctor.live import objects as o

NOW = o.NOW.timestamp()
PODS = ["demo-g-worker-00000", "demo-g-worker-00001"]
OLD_HEAD = "demo-head-aaaaa"
GROWS = {"spec": {"enableInTreeAutoscaling": True}, "max_replicas": 4}


def run(id="a", status="RUNNING", **fields):
    return Run(**{"id": id, "ray_id": id, "status": status, "started": NOW - 100, **fields})


def node(number, state="ALIVE", **more):
    return {"node_id": f"n{number}", "state": state, "resources_total": {"CPU": 2}, **more}


def ray(*objects, cluster=None, pods=2, head_age=o.OLD, **fields):
    whole = {"conditions": [o.condition("RayClusterProvisioned", True)]}
    top = o.cluster(**{"replicas": 2, "cpu": 2, "status": whole, **(cluster or {})})
    living = [o.pod("headgroup", age=head_age), *(o.pod(n=n) for n in range(pods))]
    snapshot = Snapshot(o.snapshot([top, *living, *objects]))
    head = {**node("h"), "resources_total": {}}
    usual = {"runs": [run()], "nodes": [head, node(0), node(1)]}
    pod_of = {"nh": "demo-head-00000", "n0": PODS[0], "n1": PODS[1]}
    live = ResourceSnapshot(snapshot, snapshot.of("RayCluster")[0])
    return RaySnapshot(live=live, pod_of=pod_of, **{**usual, **fields})


def task(state="PENDING_NODE_ASSIGNMENT", **more):
    row = {"name": "f", "type": "NORMAL_TASK", "job_id": "a", "attempt_number": 0}
    return {**row, "state": state, "creation_time_ms": (NOW - 60) * 1000, **more}


def wants(**resources):
    return [task(required_resources=resources)]


def actor(on="n0", **more):
    row = {"actor_id": on, "class_name": "A", "state": "ALIVE", "job_id": "a", "node_id": on}
    return {**row, "required_resources": {"CPU": 2}, **more}


def group(count, state="PENDING", job="a", on="", **resources):
    bundles = [{"unit_resources": resources, "node_id": on}] * count
    return {"placement_group_id": "p", "creator_job_id": job, "state": state, "bundles": bundles}


def host(line, code, *inside, function="main", **activity):
    library = (Frame(file, 1, name, "", True) for file, name in inside)
    stack = (Frame("train.py", line, function, code, False), *library)
    return Activity(processes=[Process(1, "python", (stack,))], **activity)


def silent(*hosts, seconds=100):
    return ray(runs=[run(pods=PODS, silent_seconds=seconds, hosts=dict(enumerate(hosts)))])


def waiting_job(holder):
    waiter = run(status="PENDING", group="g", waits_for="other work holds its chips")
    held = group(1, "CREATED", "b", "n0", TPU=4)
    return ray(runs=[waiter], others=[run("b", pods=PODS, **holder)], placement_groups=[held])


PSUM = host(9, "print(float(loss))", ("jax/_src/array.py", "_value"))
LOADER = host(5, "batch = q.get()", ("threading.py", "wait"), function="load")
SLEEP = host(6, "time.sleep(60)")
ENDED = Activity(processes=[])
KILLING = o.event("Killing", about=f"Pod/{PODS[1]}", age=30)
HEAD_KILLED = o.event("Killing", about=f"Pod/{OLD_HEAD}", age=300)
HEAD_KILLED["involvedObject"]["uid"] = "0123456789"
DEAD = [node(0), node(1, "DEAD", state_message="received SIGTERM", end_time_ms=(NOW - 29) * 1e3)]
SCALED = o.event("DeletedWorkerPod", f"Deleted Pod x/{PODS[1]}", about="RayCluster/demo", age=30)
OOM = task("FAILED", error_type="OUT_OF_MEMORY", node_id="n1", error_message="7.7GB / 8.0GB")
RESTARTED = {"meta": {"annotations": {labels.RESTARTED_HEAD: "0123456789"}}}

CASES = {
    "no GPU": (ray(tasks=wants(GPU=1)), "error demand-infeasible", "no Pod has any GPU"),
    "too large even to grow to": (
        ray(cluster=GROWS, tasks=wants(CPU=3)),
        "error demand-infeasible",
        "Lower num_cpus to 2",
    ),
    "a label": (
        ray(tasks=[task(label_selector={"zone": "x"})]),
        "error demand-infeasible",
        "zone=x",
    ),
    "too many bundles": (
        ray(placement_groups=[group(3, CPU=2)]),
        "error demand-infeasible",
        "2 of the 3 bundles",
    ),
    "bundles that the autoscaler meets": (
        ray(cluster=GROWS, placement_groups=[group(3, CPU=2)]),
        "note placement-group-waiting",
        "until more Pods are up",
    ),
    "a group from zero": (
        ray(
            cluster=GROWS, pods=0, nodes=[{**node("h"), "resources_total": {}}], tasks=wants(CPU=2)
        ),
        "note resources-held",
        "until more Pods are up",
    ),
    "bundles beside an actor": (
        ray(placement_groups=[group(2, CPU=2)], actors=[actor()]),
        "warning placement-group-waiting",
        "held by the actor A of job a",
    ),
    "strict bundles": (
        ray(placement_groups=[group(3, CPU=1)], tasks=[task("RUNNING", node_id="n0")]),
        "warning placement-group-waiting",
        "STRICT_SPREAD",
    ),
    "idle actors keep every CPU": (
        ray(tasks=wants(CPU=1), actors=[actor(), actor("n1")]),
        "warning resources-held",
        "the actor A",
    ),
    "a task keeps what its child needs": (
        ray(
            nodes=[node(0, resources_total={"TPU": 4}), node(1)],
            tasks=[
                task(required_resources={"TPU": 4}, parent_task_id="t"),
                task(
                    "RUNNING",
                    name="outer",
                    task_id="t",
                    node_id="n0",
                    required_resources={"TPU": 4},
                ),
            ],
        ),
        "warning resources-held",
        "held by the task outer",
    ),
    "a queue of tasks": (ray(tasks=[*wants(CPU=2), task("RUNNING", node_id="n0")]), "", ""),
    "another job's demand": (ray(only="b", runs=[run("b")], tasks=wants(GPU=1)), "", ""),
    "a notebook has the slice": (
        waiting_job({"notebook": "x.ipynb"}),
        "warning slice-held",
        "the notebook x.ipynb",
    ),
    "a job has the slice": (waiting_job({}), "note slice-held", "submission('b').stop()"),
    "memory": (
        ray(runs=[run(status="FAILED", ended=NOW)], tasks=[OOM]),
        "error memory-kill",
        f"on Pod {PODS[1]}, as the node was running out of memory (7.7GB / 8.0GB)",
    ),
    "bundles behind tasks": (
        ray(
            placement_groups=[group(2, CPU=2)],
            tasks=[task("RUNNING", node_id="n0", required_resources={"CPU": 2})],
        ),
        "",
        "",
    ),
    "spilling": (
        ray(actors=[actor()], stores={"n0": (2**32, 2**29, 2**27), "n1": (2**33, 1, 1)}),
        "note job-spilling",
        f"{PODS[0]} has spilled 512 MiB",
    ),
    "restarts": (ray(actors=[actor(num_restarts="8")]), "warning actor-restarting", "8 times"),
    "one restart": (ray(actors=[actor(num_restarts="1")]), "", ""),
    "preempted often": (
        ray(actors=[actor(num_restarts="3", num_restarts_due_to_node_preemption="3")]),
        "",
        "",
    ),
    "retries": (
        ray(tasks=[task("FAILED", attempt_number=5, error_type="WORKER_DIED")]),
        "warning task-retrying",
        "attempt 6",
    ),
    "a host deleted under a job": (
        ray(KILLING, pods=1, nodes=DEAD, runs=[run(status="FAILED", ended=NOW - 20, pods=PODS)]),
        "error node-lost",
        f"host 1, Pod {PODS[1]}, was deleted at 11:59:30 UTC",
    ),
    "the same once its events have gone": (
        ray(pods=1, nodes=DEAD, runs=[run(status="FAILED", ended=NOW - 20, pods=PODS)]),
        "error node-lost",
        "was deleted at 11:59:31 UTC",
    ),
    "a host deleted after its job failed": (
        ray(KILLING, only="a", pods=1, runs=[run(status="FAILED", ended=NOW - 50, pods=PODS)]),
        "",
        "",
    ),
    "scaled down": (ray(KILLING, SCALED, pods=1, nodes=DEAD), "", ""),
    "the head": (
        ray(HEAD_KILLED, head_age=298, runs=[]),
        "warning head-replaced",
        f"{OLD_HEAD} was deleted at 11:55:00 UTC, 5 min ago",
    ),
    "the head, with no events": (ray(head_age=298, runs=[]), "warning head-replaced", "11:55:02"),
    "the head, and work resumed": (ray(HEAD_KILLED, head_age=298), "note head-replaced", ""),
    "the head, by apply": (
        ray(HEAD_KILLED, cluster=RESTARTED, head_age=298, runs=[]),
        "note head-replaced",
        "",
    ),
    "a job on that head": (
        ray(HEAD_KILLED, head_age=298, runs=[], only="a", is_forgotten=True),
        "error head-replaced",
        "The job was lost",
    ),
    "a timeout": (
        ray(runs=[run(status="STOPPED", ended=NOW, message="Its timeout of 2 s had passed.")]),
        "warning job-stopped",
        "2 s",
    ),
    "no answer": (
        ray(nodes=[], unread={"tasks": kn.Unreachable("Late.")}),
        "warning ray-not-read",
        "Late.",
    ),
    "a hung loader": (silent(PSUM, LOADER), "warning job-hung", "host 1 is waiting at train.py:5"),
    "a host that left early": (silent(PSUM, ENDED), "warning job-hung", "same collective calls"),
    "other collectives": (silent(PSUM, host(3, "barrier()")), "warning job-hung", "train.py:3"),
    "SIGSTOP": (
        silent(PSUM, Activity(processes=[Process(1, "python", ())], is_stopped=True)),
        "warning job-hung",
        "host 1 is stopped",
    ),
    "a compile": (
        silent(host(4, "step(x)", ("jax/_src/compiler.py", "backend_compile")), PSUM, seconds=4000),
        "note job-quiet",
        "host 0 is compiling",
    ),
    "a checkpoint": (
        silent(host(2, "time.sleep(9)", function="save_checkpoint"), PSUM),
        "note job-quiet",
        "host 0 is saving",
    ),
    "a checkpoint that never ends": (
        silent(host(2, "time.sleep(9)", function="save_checkpoint"), PSUM, seconds=4000),
        "warning job-hung",
        "host 0 is saving",
    ),
    "an evaluation": (silent(host(2, "f()", cores=0.9), PSUM), "note job-quiet", "computing"),
    "a slow host": (silent(host(6, "sleep(3)", has_moved=True), PSUM), "note job-quiet", ""),
    "steps too short to see": (
        silent(host(9, "psum(x)", bytes_per_second=300), SLEEP),
        "note job-quiet",
        "host 0 is moving on",
    ),
    "all on one line": (silent(PSUM, PSUM), "note job-quiet", "hosts 0, 1 are"),
    "nobody waits for another": (silent(SLEEP, LOADER), "note job-quiet", ""),
    "one host is done": (silent(SLEEP, ENDED), "note job-quiet", ""),
}


@pytest.mark.parametrize(("snapshot", "expected", "words"), CASES.values(), ids=CASES)
def test_findings(snapshot, expected, words):
    found = ray_findings(snapshot)
    assert ", ".join(f"{finding.severity} {finding.code}" for finding in found) == expected
    assert words in "".join(map(str, found))


def test_every_rule_has_a_case():
    fired = {expected.partition(" ")[2] for _, expected, _ in CASES.values()}
    assert fired - {""} == {rule.code for rule in RAY_RULES}


def order(of_kubernetes, of_ray, fix=None, **options):
    def findings(text):
        pairs = (pair.split() for pair in text.split(", ") if pair)
        same = {"object": "Job/a", "field": "", "message": ""}
        return [
            kn.Finding(severity=severity, code=code, fix=fix or code, **same)
            for severity, code in pairs
        ]

    return [f.code for f in joined(findings(of_kubernetes), findings(of_ray), **options)]


def test_causes_lead_and_echoes_go():
    found = order("error job-failed, error evicted", "error log-error, error node-lost")
    assert found == ["evicted", "node-lost", "job-failed"]
    assert order("error job-failed", "warning log-error", fix="the same") == ["job-failed"]
    assert order("", "error log-unknown, warning actor-restarting") == ["actor-restarting"]
    assert order("warning no-memory-limit", "warning job-hung") == ["job-hung", "no-memory-limit"]


def test_a_submission_is_not_blamed_on_faults_that_did_not_touch_it():
    cluster = "error image-pull, warning no-memory-limit"
    assert order(cluster, "error log-exception", is_submission=True) == ["log-exception"]
    assert order(cluster, "note slice-held", is_submission=True) == ["image-pull", "slice-held"]


def test_of_two_lost_pods_a_job_is_told_of_its_own():
    def gone(n, age):
        event = o.event("Evicted", "The volume is full.", about=f"Pod/{PODS[n]}", age=age)
        end = {"end_time_ms": (NOW - age) * 1e3, "state_message": "received SIGTERM"}
        return event, node(n, "DEAD", **end)

    events, nodes = zip(gone(0, 95), gone(1, 25), strict=True)
    failed = run(status="FAILED", ended=NOW - 20, told_loss="NodeDiedError: node ID: n1")
    unnamed = replace(ray(*events, pods=0, nodes=nodes, runs=[failed], only="a"), pod_of={})
    of_kubernetes = diagnose(unnamed.live.snapshot)
    assert [f.code for f in of_kubernetes].count("evicted") >= 1
    found = joined(of_kubernetes, ray_findings(unnamed), is_submission=True)
    assert f"Pod {PODS[1]} was taken (Evicted" in found[-1].message
    assert not any(PODS[0] in f.message for f in found)


def test_a_retried_task_is_no_fault_of_a_job_that_goes_on():
    log = [
        "(raylet) Task f failed. There are 3 retries remaining, so the task will be retried. "
        "Error: User exception:",
        "ray::f() (pid=1, ip=10.0.0.1)",
        '  File "train.py", line 9, in f',
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "ValueError: the next",
    ]
    assert list(_without_retried(log)) == ["", "", "", "", "ValueError: the next"]


def test_a_job_fails_as_such_whatever_becomes_of_its_diagnosis():
    error = failure("It failed.", lambda: {}["a column that this Ray lacks"])
    assert (type(error), str(error), error.findings) == (kn.JobFailed, "It failed.", ())
