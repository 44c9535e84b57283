"""RayCluster manifests for the sandbox's tests."""

import json

from kuberay_nb._core import labels

# Pods that no node takes start no Ray, so a test of the operator alone stays cheap.
NOWHERE = {"example.com/nowhere": "true"}


def template(*, limits=None, selector=NOWHERE, **container):
    limits = limits or {"cpu": "1", "memory": "2Gi"}
    ray = {"name": "ray", "image": "rayproject/ray:2.61.0", "resources": {"limits": limits}}
    return {"spec": {"nodeSelector": dict(selector), "containers": [{**ray, **container}]}}


def workers(name="cpu", **fields):
    defaults = {"replicas": 1, "minReplicas": 0, "maxReplicas": 9, "numOfHosts": 1}
    return {"groupName": name, **defaults, "template": template(), **fields}


def tpu_template(topology="4x4", *, chips=4, accelerator="tpu-v6e-slice", **container):
    selector = {**NOWHERE, labels.TPU_ACCELERATOR: accelerator, labels.TPU_TOPOLOGY: topology}
    return template(limits={labels.TPU_RESOURCE: str(chips)}, selector=selector, **container)


def tpu_workers(**fields):
    return workers("tpu", **{"numOfHosts": 4, "template": tpu_template(), **fields})


def cluster(*groups, name="demo", head=None, **spec):
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": name},
        "spec": {
            "rayVersion": "2.61.0",
            "headGroupSpec": {"template": template(), **(head or {})},
            "workerGroupSpecs": list(groups),
            **spec,
        },
    }


def stored(*groups, **options):
    """As the API server would return it."""
    manifest = cluster(*groups, **options)
    manifest["metadata"].update(namespace="ml", uid="1", generation=1)
    return manifest


def dry_run(kubectl, manifest, *flags):
    """The API server's reply: the object as JSON, or its refusal."""
    command = ("create", "--dry-run=server", "--validate=strict", "-ojson", "-f-", *flags)
    return kubectl(*command, input=json.dumps(manifest), check=False)
