"""The manifests that both operators are given: our designs, odd clusters and KubeRay's samples."""

import re

import yaml

import kuberay_nb as kn
from tests.sandbox.manifests import cluster, template, tpu_workers, workers
from tests.support.shared import SAMPLES

KINDS = ("RayCluster", "RayJob", "RayService")


def designs():
    slices = kn.WorkerGroup(
        "tpu",
        accelerator=kn.Slice("v6e", "4x4"),
        replicas=2,
        multislice=True,
        spill=kn.SpillVolume("20Gi", kind="emptyDir"),
    )
    host = kn.WorkerGroup("host", accelerator=kn.Slice("v4", "2x2x1"), replicas=2, spot=True)
    gpu = kn.WorkerGroup("gpu", accelerator=kn.GPU("nvidia-l4", 2), min_replicas=0, max_replicas=2)
    cpu = kn.WorkerGroup(
        "cpu",
        cpu=0.5,
        object_store="1Gi",
        spill=kn.SpillVolume("20Gi"),
        mounts={"/data": kn.Bucket("gs://bucket/x", read_only=True), "/ckpt": kn.Claim("c")},
        env={"TOKEN": kn.Secret("hf", "token")},
        ray_start_params={"resources": {"custom": 1}},
        pod_template={"spec": {"containers": [{"name": "log", "image": "shipper"}]}},
    )
    small = kn.ClusterSpec("demo", workers=[cpu])
    opened = kn.ClusterSpec("demo", workers=[gpu], auth=None)
    job = {"runtime_env": {"env_vars": {"B": "1", "A": "x y"}}, "files": {"a.py": ""}}
    applications = [{"name": "a", "import_path": "a:app"}]
    specs = {
        "tpus": kn.ClusterSpec("n" * 41, workers=[slices, host]),
        "autoscaled": kn.ClusterSpec("demo", workers=[gpu, cpu], labels={"team": "ml"}),
        "open": opened,
        "old-ray": kn.ClusterSpec("demo", workers=[gpu], ray_version="2.46.0"),
        "job": kn.JobSpec("demo", "echo $HOME && python a.py", cluster=small, retries=1, **job),
        "open-job": kn.JobSpec("demo", "true", cluster=opened, keep_cluster=True),
        "service": kn.ServiceSpec("demo", applications=applications, cluster=small),
    }
    return {name: spec.to_manifest() for name, spec in specs.items()}


def oddities():
    def head(**container):
        return {"template": template(**container)}

    def job(**spec):
        spec = {"entrypoint": "true", "rayClusterSpec": cluster()["spec"], **spec}
        return {**cluster(), "kind": "RayJob", "spec": spec}

    def resources(name, typed):
        return {**tpu_workers(rayStartParams={"resources": typed}), "groupName": name}

    def autoscaled(*groups, version="v2", **spec):
        options = {"version": version, "env": [{"name": "A", "value": "b"}]}
        return cluster(*groups, enableInTreeAutoscaling=True, autoscalerOptions=options, **spec)

    switches = {"verbose": "true", "no-redirect-output": "false", "include-dashboard": "false"}
    restarting = workers()
    restarting["template"]["spec"]["restartPolicy"] = "Always"
    with_init = head(args=["echo hi"], limits={"cpu": "1500m", "memory": "2G"})
    with_init["template"]["spec"]["initContainers"] = [{"name": "first", "image": "busybox"}]
    serving = cluster(head={"rayStartParams": switches})
    serving["metadata"]["annotations"] = {"ray.io/enable-serve-service": "true"}
    fields = workers(resources={"CPU": "2", "google.com/tpu": "4"}, labels={"zone": "a"})
    return {
        "edited": cluster(workers(replicas=2), tpu_workers()),
        "switches": serving,
        "own-command": cluster(workers(template=template(args=["ray start"])), head=with_init),
        "resources": cluster(
            resources("read", "'{\"a\": 1}'"),
            resources("own", "'{\"TPU\": 8}'"),
            resources("unread", '"{\\"a\\": 1}"'),
        ),
        "group-fields": cluster(fields, workers("clamped", replicas=5, maxReplicas=1)),
        "own-secret": cluster(workers(), authOptions={"mode": "token", "secretName": "mine"}),
        "k8s-tokens": autoscaled(
            workers(), authOptions={"mode": "token", "enableK8sTokenAuth": True}
        ),
        "v1": autoscaled(version="v1"),
        "v2-restarts": autoscaled(restarting),
        "v2-old-ray": autoscaled(workers(), rayVersion="2.52.0"),
        "sidecar": job(submissionMode="SidecarMode", entrypointNumCpus=0.5, metadata={"a": "b"}),
        "http": job(submissionMode="HTTPMode"),
        "bad-v2-restarts": autoscaled(restarting, rayVersion="2.52.0"),
        "bad-name": cluster(name="a" * 54),
        "bad-first-letter": cluster(name="1st"),
        "bad-bounds": cluster(workers(minReplicas=3, maxReplicas=2)),
        "bad-label-flag": cluster(workers(rayStartParams={"labels": "a=b"})),
        "bad-label": cluster(workers(labels={"a b": "c"})),
        "bad-resources": cluster(workers(resources={"CPU": "1"}, rayStartParams={"memory": "1"})),
        "bad-suspend": autoscaled(workers(suspend=True)),
        "bad-idle": autoscaled(workers(idleTimeoutSeconds=5), version="v1"),
        "bad-token": cluster(authOptions={"mode": "token"}, rayVersion="2.51.0"),
        "bad-redis": cluster(gcsFaultToleranceOptions={}),
        "bad-job-suspend": job(suspend=True),
        "bad-job-ttl": job(ttlSecondsAfterFinished=5),
        "bad-job-deadline": job(activeDeadlineSeconds=0),
        "bad-job-env": job(runtimeEnvYAML="a: ["),
        "bad-job-sidecar": job(submissionMode="SidecarMode", submitterConfig={"backoffLimit": 1}),
        "bad-job-retries": job(backoffLimit=1, clusterSelector={"ray.io/cluster": "other"}),
    }


def samples():
    """The first Ray resource of each of KubeRay's samples, if they are at hand."""
    found = {}
    for file in sorted(SAMPLES.glob("*.yaml")):
        text = re.sub(r"(?m)(?<=: )\$\w+$", "filled-in", file.read_text())
        documents = filter(None, yaml.safe_load_all(text))
        manifest = next(each for each in documents if each["kind"] in KINDS)
        manifest["metadata"].setdefault("name", "demo")  # some have only a generateName
        found[file.stem.replace(".", "-")] = manifest
    # KubeRay waits for the Gateway API, which no sandbox has. The built-in operator goes ahead.
    found.pop("ray-service-incremental-upgrade", None)
    return found
