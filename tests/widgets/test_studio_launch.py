"""The Studio on the real API server. The head waits for a node, so no Ray starts."""

import pytest
import yaml

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._studio.contexts import list_contexts
from tests.support.fake_api import write_kubeconfig
from tests.support.waiting import eventually
from tests.widgets.studio_driver import button, control, enter, errors, press, sees, words

PARKED = kn.ClusterSpec("parked", head=kn.Head(run_tasks=True, node_selector={"pool": "absent"}))


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / "own-drafts.ipynb"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return tmp_path / "config"


@pytest.fixture
def studio(k8s):
    studio = kw.Studio(k8s, value=PARKED)
    yield studio
    studio.close()


def names(k8s):
    return k8s.clusters()["name"].tolist()


def test_launch_and_delete_each_ask_first_and_act_once(studio, k8s, monkeypatch):
    launches, launch = [], k8s.launch
    monkeypatch.setattr(k8s, "launch", lambda *a, **kw: launches.append(a) or launch(*a, **kw))
    question = f"ContextsandboxNamespace{k8s.namespace}Size1 PodPriceabout $"
    press(studio, "Review", "Launch…")
    sees(studio, question)
    eventually(lambda: "Does not fit." in words(studio).partition("Launch parked?")[2])
    assert launches == []
    confirm = button(studio, "Launch parked")
    confirm.click()
    confirm.click()
    sees(studio, "Pods ready")
    assert (len(launches), studio.cluster) == (1, k8s.cluster("parked"))
    press(studio, "Delete…")
    sees(studio, question)
    assert names(k8s) == ["parked"]
    press(studio, "Delete parked")
    sees(studio, "Deleted parked")
    studio.close()
    assert names(k8s) == []


@pytest.mark.parametrize(("kind", "listed"), [("RayJob", "jobs"), ("RayService", "services")])
def test_the_design_is_launched_as_a_job_or_a_service(studio, k8s, kind, listed):
    press(studio, "Review")
    enter(studio, Launch_as=kind)
    press(studio, "Launch…", "Launch parked")
    sees(studio, f"studio.k8s.{listed[:-1]}('parked')")
    assert getattr(k8s, listed)()["name"].tolist() == ["parked"]
    assert errors(studio) == []


def test_connecting_keeps_the_model_and_the_data_and_launch_repeats_their_warnings(k8s):
    studio = kw.Studio()
    press(studio, "Model fit")
    enter(studio, Task="serve", Batch=128)
    press(studio, "Spill volume")
    enter(studio, Data_size="10Ti")
    press(studio, "Slice")
    enter(studio, Shape=kn.Slice("v6e", "2x2"))
    press(studio, "Connect")
    enter(studio, Namespace=k8s.namespace)
    button(studio, "Connect", -1).click()
    sees(studio, "Connected to")
    press(studio, "Design", "Model fit")
    assert (control(studio, "Task").label, control(studio, "Batch").value) == ("Serving", 128)
    press(studio, "Spill volume")
    assert control(studio, "Data size").value == "10Ti"
    press(studio, "Review", "Launch…")
    question = words(studio).partition("Launch my-cluster?")[2]
    assert "v6e 2x2 does not hold llama-3-70b" in question
    assert "has no spill volume, and its spill plan needs" in question
    studio.close()


def test_a_value_that_a_draft_left_out_is_never_launched(studio, k8s):
    studio.value = PARKED.replace_group("head", env={"HF_TOKEN": "not-a-real-credential"})
    later = kw.Studio(k8s)
    press(later, "Restore the draft", "Review", "Launch…")
    sees(later, "Nothing was launched")
    assert "Launch parked?" not in words(later)
    later.close()


def test_a_custom_storage_class_is_priced_by_its_disk_type(k8s, kubectl):
    name, fields = k8s.namespace, {"provisioner": GKE_DISKS, "parameters": {"type": "pd-ssd"}}
    kind = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    kubectl("create", "-f", "-", input=yaml.safe_dump(kind | fields))
    spill = kn.SpillVolume(size="100Gi", storage_class=name)
    studio = kw.Studio(k8s, value=PARKED.replace_group("head", spill=spill))
    try:
        press(studio, "Review", "Price")
        sees(studio, "100 GiB pd-ssd disk")
        assert "not priced" not in words(studio)
    finally:
        studio.close()
        kubectl("delete", "storageclass", name)


def test_a_late_click_answers_no_later_question(studio, k8s):
    press(studio, "Review", "Launch…")
    late = button(studio, "Launch parked")
    studio.value = PARKED.replace_group("head", cpu=8)
    sees(studio, "withdrawn")
    press(studio, "Launch…")
    late.click()
    sees(studio, "Launch parked?")
    press(studio, "Cancel")
    assert names(k8s) == []


def test_a_design_with_an_error_needs_a_tick(studio, k8s):
    studio.value = PARKED.replace_group("head", memory="2Gi", object_store="4Gi")
    press(studio, "Review", "Launch…")
    button(studio, "Launch parked").click()
    sees(studio, "Launch parked?")
    assert kn.check(studio.value)[0].message in words(studio).partition("Launch parked?")[2]
    control(studio, "Launch anyway*").value = True
    press(studio, "Launch parked")
    sees(studio, "Pods ready")
    assert names(k8s) == ["parked"]


def test_a_launch_that_cannot_work_names_the_way_out_and_stays_in_the_review(studio, k8s):
    k8s.launch(PARKED.replace_group("head", cpu=1))
    studio.value = PARKED.replace(namespace="elsewhere")
    sees(studio, "The design names namespace elsewhere")  # under Design too
    assert "No known mistake" not in words(studio)
    press(studio, "Review", "Launch…")
    sees(studio, "Nothing was launched. The design names")
    press(studio, "Use the connection's")
    sees(studio, "exists with a different design")
    press(studio, "Launch…")
    [error] = errors(studio)
    assert "Change Name" in error
    assert "Launch parked?" not in words(studio)
    assert studio.cluster is None


def test_a_name_that_is_taken_after_the_question_is_refused_too(studio, k8s):
    press(studio, "Review", "Launch…")
    k8s.launch(PARKED.replace_group("head", cpu=1))
    press(studio, "Launch parked")
    [error] = eventually(lambda: errors(studio))
    assert "exists with a different design" in error
    assert studio.cluster is None


def test_an_error_that_only_the_cluster_knows_needs_the_tick_too(studio, k8s):
    studio.value = PARKED.replace_group("head", spill=kn.SpillVolume("1Gi", storage_class="later"))
    press(studio, "Review")
    sees(studio, "storage-class-missing")
    press(studio, "Launch…")
    control(studio, "Launch anyway*").value = True
    press(studio, "Launch parked")
    sees(studio, "Pods ready")
    assert names(k8s) == ["parked"]


def test_the_nearest_design_counts_the_namespaces_default_requests(studio, k8s, kubectl, tmp_path):
    limits = [{"type": "Container", "default": {"cpu": "10"}}]
    ranged = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "ours"}}
    (tmp_path / "range.yaml").write_text(yaml.safe_dump({**ranged, "spec": {"limits": limits}}))
    kubectl("-n", k8s.namespace, "apply", "-f", str(tmp_path / "range.yaml"))
    sidecar = {"spec": {"containers": [{"name": "side", "image": "a"}]}}
    group = kn.WorkerGroup("cpu", cpu=1, memory="1Gi", replicas=4, pod_template=sidecar)
    studio.value = kn.ClusterSpec("wide", workers=[group])
    press(studio, "Review", "Use the nearest design")
    sees(studio, "Fits.")
    assert studio.value.group("cpu").replicas == 2


def test_a_delete_spares_a_newer_cluster_of_the_same_name(studio, k8s):
    old = k8s.launch(PARKED)
    press(studio, "Clusters", "Delete…")
    sees(studio, "Delete parked?")
    old.delete()
    new = k8s.launch(PARKED)
    press(studio, "Delete parked")
    sees(studio, "nothing was deleted")
    assert "Deleted" not in words(studio)
    eventually(lambda: button(studio, "Dashboard", -1).tooltip == "Open parked")
    button(studio, "Dashboard", -1).click()
    eventually(lambda: studio.cluster is new)


def test_it_closes_only_the_connections_that_it_opened(studio, k8s):
    press(studio, "Review", "Launch…", "Connect")
    eventually(lambda: k8s.namespace in getattr(control(studio, "Namespace"), "options", ()))
    assert len(control(studio, "Context").options) == 1
    enter(studio, Namespace="default")
    sees(studio, "Still connected")
    button(studio, "Connect", -1).click()
    sees(studio, "Connected to context sandbox · namespace default")
    press(studio, "Review")
    sees(studio, "The connection changed")
    opened = studio.k8s
    studio.close()
    assert names(k8s) == []
    with pytest.raises(kn.Error, match="closed"):
        opened.clusters()


def test_a_namespace_that_does_not_exist_is_pointed_out_on_connecting(sandbox):
    with kn.connect(sandbox=True, namespace="misspelt") as k8s:
        studio = kw.Studio(k8s)
        press(studio, "Connect")
        sees(studio, "misspelt, but there is no such namespace. The cluster has default")
        studio.close()


def test_a_user_who_may_only_read_is_told_that_delete_failed(k8s, kubectl, sandbox, kubeconfig):
    k8s.launch(PARKED)
    create = ("-n", k8s.namespace, "create")
    kubectl(*create, "role", "read", "--verb=get,list,watch", "--resource=rayclusters.ray.io")
    kubectl(
        *create, "rolebinding", "read", "--role=read", f"--serviceaccount={k8s.namespace}:default"
    )
    cluster = yaml.safe_load(sandbox.read_text())["clusters"][0]["cluster"]
    user = {"token": kubectl(*create, "token", "default").strip()}
    write_kubeconfig(kubeconfig, cluster, user, namespace=k8s.namespace)
    studio = kw.Studio()
    press(studio, "Connect")
    button(studio, "Connect", -1).click()
    sees(studio, f"Connected to context test · namespace {k8s.namespace}")
    press(studio, "Clusters", "Delete…", "Delete parked")
    [error] = eventually(lambda: errors(studio))
    assert "delete" in error
    assert "Delet" not in words(studio)
    assert names(k8s) == ["parked"]
    studio.close()


def test_contexts_come_current_first_and_a_broken_one_hides_no_other(kubeconfig):
    contexts = {"a": {"cluster": "c"}, "broken": {}, "b": {"cluster": "c", "namespace": "ml"}}
    document = {
        "current-context": "b",
        "contexts": [{"name": name, "context": context} for name, context in contexts.items()],
        "clusters": [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}],
    }
    kubeconfig.write_text(yaml.safe_dump(document))
    listed = [(each.name, each.namespace) for each in list_contexts([kubeconfig])]
    assert listed == [("b", "ml"), ("a", "default")]
    kubeconfig.write_text("contexts: [")
    studio = kw.Studio()
    press(studio, "Connect")
    sees(studio, "not valid YAML")
    assert control(studio, "Context").label.startswith("The sandbox")
    studio.close()


@pytest.mark.slow
def test_a_second_launch_says_that_it_only_opens_the_first(studio, k8s):
    press(studio, "Review")
    sees(studio, "Does not fit.")
    assert "launched already" not in words(studio)
    press(studio, "Launch…", "Launch parked")
    sees(studio, "Pods ready")
    press(studio, "Review", "Launch…")
    eventually(lambda: "launched already" in words(studio).partition("Launch parked?")[2])
    press(studio, "Launch parked")
    sees(studio, "Pods ready")
    assert names(k8s) == ["parked"]


def test_the_tick_for_the_connected_cluster_goes_when_another_is_named(studio):
    press(studio, "Cloud")
    tick = control(studio, "This is the cluster*")
    tick.value = True
    enter(studio, Project="demo-project", Location="us-east5", GKE_cluster="ray")
    assert tick.value
    enter(studio, GKE_cluster="other")
    assert not tick.value
