"""The lists of clusters, jobs and services, on Pods that no node takes."""

import pandas as pd
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.widgets.looking import shown
from tests.widgets.studio_driver import press

PARKED = kn.ClusterSpec(
    "parked",
    head=kn.Head(node_selector={"pool": "absent"}),
    workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x8"))],
)


def test_each_kind_shows_its_owner_age_chips_and_price(k8s, kubectl):
    me = kubectl("auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
    cluster = k8s.launch(PARKED)
    k8s.launch(kn.JobSpec("train", "python train.py", cluster=PARKED))
    k8s.launch(kn.ServiceSpec("images", "app:app", cluster=PARKED))
    eventually(lambda: len(k8s.clusters()) == 3)

    clusters = k8s.clusters()
    assert set(clusters.part_of.dropna()) == {"RayJob/train", "RayService/images"}
    own = clusters[clusters.part_of.isna()]
    for frame in (own, k8s.jobs(), k8s.services()):
        [row] = frame.itertuples()
        assert (row.owner, row.chips) == (me, 32)
        assert row.price_per_hour == pytest.approx(32 * 2.70, abs=1)
        assert pd.Timedelta(0) <= row.age < pd.Timedelta(minutes=10)

    studio = kw.Studio(k8s)
    try:
        press(studio, "Clusters")
        eventually(lambda: "1 cluster, 1 job, 1 service" in shown(studio))
        assert shown(studio).count(f"by {me}") == 3
    finally:
        studio.close()

    cluster.suspend()
    row = k8s.clusters().set_index("name").loc["parked"]
    assert (row.status, row.chips, row.price_per_hour) == ("suspended", 0, 0)
