"""Each drill from fault to fix. They follow each other with no reset, as a student's would."""

import json

import pytest

import kuberay_nb as kn
from kuberay_nb import course
from kuberay_nb.course._namespace import NAMESPACE, DrillNamespace
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

TO_REAL_CLUSTER = "clusters: [{name: a, cluster: {server: 'https://127.0.0.1:1'}}]\n"


def contents(kubectl):
    """What a drill could add or harm. Other tests' namespaces may still be on their way out."""
    nodes = json.loads(kubectl("get", "nodes", "-ojson"))["items"]
    states = {n["metadata"]["name"]: (n["metadata"]["labels"], n["spec"]) for n in nodes}
    return states, NAMESPACE in kubectl("get", "namespaces")


@pytest.fixture(scope="module", autouse=True)
def untouched(kubectl, tmp_path_factory):
    """The sandbox before any drill. The user's kubeconfig is one that no drill could work with."""
    config = tmp_path_factory.mktemp("user") / "config"
    config.write_text(TO_REAL_CLUSTER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(config))
        yield contents(kubectl)
    namespace = DrillNamespace()
    with namespace.k8s:
        namespace.remove()


@pytest.fixture
def start():
    started = []
    yield lambda name: started.append(course.drill(name)) or started[-1]
    for drill in started:
        drill.k8s.close()


@pytest.fixture
def verdict(capsys):
    def read(drill):
        capsys.readouterr()
        drill.check()
        return capsys.readouterr().out.strip()

    return read


def one_host_has_no_node(drill):
    assert drill.cluster.pods().query("group == 'tpu'").node.notna().sum() == 1


def the_operator_crashes_and_makes_no_pod(drill):
    eventually(lambda: "CrashLoopBackOff" in str(drill.cluster.diagnose()))
    assert len(drill.cluster.pods()) == 1


SYMPTOMS = {
    "preempted-host": one_host_has_no_node,
    "operator-crash": the_operator_crashes_and_makes_no_pod,
}
CASES = {
    "bad-image": ("image-pull", "-cpuu"),
    "preempted-host": ("pod-lost", "takes its whole slice down"),
    "spill-overflow": ("evicted", "Spilling is the usual cause"),
    "quota": ("quota-exceeded", "requests.cpu"),
    "lagging-host": ("lagging-host", "on node drill-a-1"),
    "operator-crash": ("podgroup-crd-missing", "--enable-batch-scheduler"),
    "oom-kill": ("oom-killed", "300Mi"),
}


def test_every_drill_is_tried_and_an_unknown_one_is_refused():
    assert CASES.keys() == course.drills().keys()
    with pytest.raises(kn.InvalidSpec, match="bad-image"):
        course.drill("bad-imag")


@pytest.mark.parametrize("name", CASES)
def test_the_doctor_names_the_cause_and_the_last_hint_repairs_it(name, start, verdict, capsys):
    code, words = CASES[name]
    drill = start(name)
    said = capsys.readouterr().out
    assert "drill.hint()" in said and "as you left it" not in said
    found = {finding.code: finding.message for finding in drill.cluster.diagnose()}
    assert words in found[code]
    assert not found.keys() & {other for other, _ in CASES.values()} - {code}
    assert "node-lost" not in found or name in ("preempted-host", "spill-overflow")
    assert len(drill.cluster.submissions()) == (name in ("spill-overflow", "lagging-host"))
    assert verdict(drill).startswith("Not yet")
    if name in SYMPTOMS:
        SYMPTOMS[name](drill)
    for _ in range(3):
        capsys.readouterr()
        drill.hint()
    exec(capsys.readouterr().out, {"drill": drill})
    eventually(lambda: verdict(drill) == "Correct.")


def test_a_new_kernel_resumes_no_short_cut_passes_and_reset_restores(
    start, verdict, kubectl, untouched, capsys
):
    before = start("oom-kill")
    before.cluster.scale("workers", 0)
    before.cluster.wait(timeout=200)
    before._namespace.add_pools({"drill-left": {"tpu": "v4 2x2x2"}})
    capsys.readouterr()
    drill = start("oom-kill")
    assert "as you left it" in capsys.readouterr().out
    assert drill.cluster.spec.group("workers").replicas == 0
    assert "0 of 1 worker Pods" in verdict(drill)
    for _ in range(4):
        drill.hint()
    assert capsys.readouterr().out.count('memory="2Gi"') == 2
    with pytest.raises(kn.InvalidSpec, match="has no job"):
        drill.run_job()
    with pytest.raises(kn.Conflict, match="another drill has it"):
        course.Drill("spill-overflow", drill._namespace).run_job()
    with pytest.raises(kn.InvalidSpec, match="list of flags"):
        drill.set_operator_flags("--batch-scheduler=volcano")
    drill.cluster.delete()
    assert "Not yet. This drill's cluster was deleted" in verdict(drill)

    assert contents(kubectl) != untouched
    drill.reset()
    assert contents(kubectl) == untouched
    assert "Start again with course.drill('oom-kill')" in verdict(drill)
    drill.reset()
