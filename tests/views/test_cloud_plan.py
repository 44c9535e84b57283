import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_widgets._studio.cloud_views import apply_question
from tests.views.page import text


def test_the_lower_price_is_not_passed_off_as_that_of_an_idle_ray_cluster():
    spec = kn.ClusterSpec("a", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"))])
    plan = cloud.plan(spec, project="my-project", gke_cluster="ray", zone="us-east5-a")
    assert "Idle is with no Ray Pods" in plan._repr_html_()
    assert "with no Ray Pods" in text(apply_question(plan))
