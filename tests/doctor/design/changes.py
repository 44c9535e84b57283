"""Changes to a valid manifest that several tables and tests share."""

from tests.doctor.design.manifests import SERVE


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def mounted(path, source, *, group="workers", name="v", **mount):
    return {
        f"{group} ray volumeMounts": [{"name": name, "mountPath": path, **mount}],
        f"{group} pod volumes": [{"name": name, **source}],
    }


def everywhere(image, version):
    images = {f"{group} ray image": image for group in ("head", "workers", "slice")}
    return {**images, "cluster rayVersion": version}


def replica(options):
    return deployment(f"ray_actor_options: {{{options}}}")


def deployment(settings):
    return {"spec serveConfigV2": f"{SERVE}  deployments: [{{name: d, {settings}}}]"}


def serving(options):
    return {"spec serveConfigV2": f"{options}\n{SERVE}"}


def model(settings):
    return {"spec serveConfigV2": f"{SERVE}  args: {{llm_configs: [{{{settings}}}]}}"}


JOB, SERVICE, POD = "RayJob", "RayService", "invalid-pod-template"
AUTOSCALED = {"cluster enableInTreeAutoscaling": True}
RAM, EMPTY = {"emptyDir": {"medium": "Memory"}}, {"emptyDir": {}}
GPU_LABEL = "workers pod nodeSelector cloud.google.com/gke-accelerator"
GPU, STORE = {"workers ray max nvidia.com/gpu": "1"}, "workers params object-store-memory"
MOST_PORT, POD_IP = "max-worker-port", {"fieldPath": "status.podIp"}
PARKED = {"workers replicas": 0, "slice replicas": 0, "head params num-cpus": "0"}
NON_ROOT = {"workers pod securityContext runAsNonRoot": True}
MIG = {"workers ray max nvidia.com/mig-1g.5gb": "1"}
CPU_REQUEST = {
    **AUTOSCALED,
    "slice minReplicas": 1,
    "slice maxReplicas": 1,
    "workers ray max cpu": None,
    "workers ray resources requests cpu": "2",
}
REDIS = {
    "metadata annotations ray.io/ft-enabled": "true",
    "head ray env": env(RAY_REDIS_ADDRESS="r:1"),
}
GRPC = serving("grpc_options: {grpc_servicer_functions: [a.add]}")
PORT_80, SERVE_80 = serving("http_options: {port: 80}"), {"name": "serve", "containerPort": 80}
HEAD_ALONE, ONE_GPU = {"cluster workerGroupSpecs": None}, {**GPU, "slice replicas": 0}
MANY = deployment("num_replicas: 13, ray_actor_options: {num_cpus: 1}")
TWO_SHARDS = "engine_kwargs: {tensor_parallel_size: 2}"
