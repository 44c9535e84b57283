import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.widgets.looking import field, shown

# It asks for a node that does not exist, so that no Ray starts.
CLUSTER = kn.ClusterSpec(
    "asked",
    head=kn.Head(node_selector={"example.com/none": "true"}),
    workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "8x8"))],
)


def everything(k8s):
    return [*k8s.clusters().name, *k8s.jobs().name, *k8s.services().name]


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (CLUSTER, kn.Cluster),
        (kn.JobSpec("asked", "python train.py", cluster=CLUSTER), kn.Job),
        (kn.ServiceSpec("asked", "app:app", cluster=CLUSTER), kn.Service),
    ],
)
def test_it_names_the_place_and_price_and_waits_for_the_click(spec, kind, k8s):
    launcher = kw.Launcher(k8s, spec)
    assert all(words in shown(launcher) for words in (k8s.context, k8s.namespace, "$"))
    withdrawn = field(launcher, "Launch asked")
    field(launcher, "Cancel").click()
    withdrawn.click()
    with pytest.raises(kn.Error, match="Click Launch"):
        _ = launcher.launched
    assert everything(k8s) == []

    field(launcher, "Launch…").click()
    field(launcher, "Launch asked").click()
    eventually(lambda: "Launched asked" in shown(launcher))
    assert isinstance(launcher.launched, kind)
    assert "asked" in everything(k8s)


def test_a_refusal_raises_or_shows_and_can_be_tried_again(k8s):
    first = kw.Launcher(k8s, CLUSTER, confirm=False).launched
    other = CLUSTER.replace(workers=[])
    with pytest.raises(kn.Conflict):
        kw.Launcher(k8s, other, confirm=False)

    launcher = kw.Launcher(k8s, other)
    field(launcher, "Launch asked").click()
    eventually(lambda: 'role="alert"' in shown(launcher))
    first.delete()
    field(launcher, "Launch…").click()
    field(launcher, "Launch asked").click()
    eventually(lambda: "Launched asked" in shown(launcher) and not launcher._banner.value)


def test_an_error_is_shown_and_needs_a_tick(k8s):
    wrong = CLUSTER.replace_group("head", memory="2Gi", object_store="4Gi")
    launcher = kw.Launcher(k8s, wrong)
    assert kn.check(wrong)[0].code in shown(launcher)
    assert field(launcher, "Launch asked").disabled
    field(launcher, "Launch anyway, despite 1 error").value = True
    field(launcher, "Launch asked").click()
    eventually(lambda: "Launched asked" in shown(launcher))


def test_a_job_on_a_running_cluster_has_no_price_of_its_own(k8s):
    launcher = kw.Launcher(k8s, kn.JobSpec("asked", "python train.py", cluster="theirs"))
    assert "starts none of its own" in shown(launcher)
    with pytest.raises(kn.InvalidSpec, match="takes a connection and then"):
        kw.Launcher(CLUSTER, k8s)
