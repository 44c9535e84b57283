"""Plans for the loopback project."""

import kuberay_nb as kn
from kuberay_nb import cloud
from tests.cloud.gke_server import LOCATION, ZONE
from tests.cloud.google_server import PROJECT

WHERE = {"project": PROJECT, "gke_cluster": "ml", "location": LOCATION}


def tpus(generation="v6e", topology="4x4", **options):
    return kn.WorkerGroup("tpu", accelerator=kn.Slice(generation, topology), **options)


def plan_for(*workers, name="demo", **options):
    spec = kn.ClusterSpec(name, workers=list(workers))
    return cloud.plan(spec, **{**WHERE, "zone": ZONE, **options})


def results(outcome):
    return dict(outcome.to_frame()[["name", "result"]].itertuples(index=False))


def tpu_pools(plan):
    return [step.name for step in plan._steps if getattr(step, "tpu", None)]
