"""The capacity view, on an inventory and on the real API server."""

import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.widgets.studio_driver import errors, press, sees, words

INVENTORY = kn.Inventory(
    {"train": {"tpu": "v6e 4x4"}, "cpu": {"machine_type": "n2-standard-16", "nodes": 1}}
)
SPEC = kn.ClusterSpec("demo", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"))])


def test_the_design_that_is_set_is_laid_over_an_inventory():
    view = kw.CapacityView(inventory=INVENTORY)
    sees(view, "16 chips, only in the inventory")
    view.spec = SPEC
    sees(view, "Fits.")
    assert "group tpu, 4 Pods" in view._repr_mimebundle_()["text/html"]
    view.spec = SPEC.replace_group("tpu", replicas=2)
    assert "Fits." not in words(view)
    sees(view, "Does not fit.")
    with pytest.raises(kn.InvalidSpec, match=r"kn\.load"):
        view.spec = "cluster.yaml"
    view.close()
    with pytest.raises(kn.InvalidSpec, match="inventory="):
        kw.CapacityView()


def test_refresh_shows_a_new_tenant_and_a_failure_leaves_no_old_picture(k8s, kubectl):
    view = kw.CapacityView(k8s)
    sees(view, "v6e-4x4-a")
    overrides = '{"spec": {"containers": [{"name": "a", "image": "a", "resources": '
    overrides += '{"requests": {"cpu": "3"}}}]}}'
    kubectl("run", "guest", "-n", k8s.namespace, "--image=a", f"--overrides={overrides}")
    eventually(lambda: f"{k8s.namespace}/Pod/guest" in k8s.capacity()["used_by"].sum())
    press(view, "Refresh")
    sees(view, f"Pod guest in {k8s.namespace}, 3 CPUs")
    k8s.close()
    press(view, "Refresh")
    eventually(lambda: errors(view))
    assert "free" not in words(view)
    view.close()
