"""Changes that look like mistakes, but work."""

from tests.doctor.design.changes import (
    AUTOSCALED,
    CPU_REQUEST,
    EMPTY,
    GPU,
    GPU_LABEL,
    GRPC,
    HEAD_ALONE,
    JOB,
    MANY,
    MIG,
    MOST_PORT,
    NON_ROOT,
    ONE_GPU,
    PARKED,
    PORT_80,
    REDIS,
    SERVE_80,
    SERVICE,
    STORE,
    TWO_SHARDS,
    deployment,
    env,
    everywhere,
    model,
    mounted,
    replica,
)
from tests.doctor.design.manifests import SERVE

DASHBOARD = {"name": "dashboard", "containerPort": 8265}

LOOKALIKES = [
    *(
        ({"head ray args": [command]}, "RayCluster")
        for command in (
            "echo 'import ray; ray.init()' > /tmp/a.py",
            "(sleep 30; serve run a:b) & true",
            "ray start --head && ray job submit -- a && sleep infinity",
            "pip install ray[serve] && ray status || true",
        )
    ),
    ({"head headService spec ports": [{"name": "a", "port": 80}]}, "RayCluster"),
    ({"workers ray args": ["ray status"]}, "RayCluster"),
    ({"head ray env": env(http_proxy="p:1", no_proxy="localhost,.svc")}, "RayCluster"),
    ({"head ray livenessProbe tcpSocket port": 6379}, "RayCluster"),
    (
        {"slice pod hostNetwork": True, "slice pod dnsPolicy": "ClusterFirstWithHostNet"},
        "RayCluster",
    ),
    ({**GPU, "workers ray env": env(CUDA_VISIBLE_DEVICES="0")}, "RayCluster"),
    ({"head template metadata labels app.kubernetes.io/name": "a"}, "RayCluster"),
    (deployment("num_replicas: 6, max_replicas_per_node: 1"), SERVICE),
    (
        {
            "workers params metrics-export-port": "9001",
            "workers ray ports": [{"name": "metrics", "containerPort": 9001}],
        },
        "RayCluster",
    ),
    ({"spec runtimeEnvYAML": "{image_uri: a, env_vars: {A: b}}"}, JOB),
    ({**everywhere("rayproject/ray:2.9.0", "2.9.0"), **deployment("route_prefix: /a")}, SERVICE),
    ({**HEAD_ALONE, **PORT_80, "head ray ports": [DASHBOARD, SERVE_80]}, SERVICE),
    (
        {**GRPC, "head ray ports": [DASHBOARD, {"name": "serve-grpc", "containerPort": 9000}]},
        SERVICE,
    ),
    ({**AUTOSCALED, **MANY}, SERVICE),
    ({**ONE_GPU, "workers replicas": 2, **model(TWO_SHARDS)}, SERVICE),
    ({**ONE_GPU, **model(TWO_SHARDS + ", resources_per_bundle: {GPU: 0.5}")}, SERVICE),
    ({**GPU, "workers params resources": r'"{\"a\": 1}"'}, "RayCluster"),
    ({**AUTOSCALED, **MIG, "workers params num-gpus": "1"}, "RayCluster"),
    ({**CPU_REQUEST, **everywhere("rayproject/ray:2.41.0", "2.41.0")}, "RayCluster"),
    ({"head ray image": "python:3.11", "head ray args": ["pip install ray"]}, "RayCluster"),
    ({**REDIS, "head params redis-password": "'a$BC'"}, "RayCluster"),
    ({"spec entrypoint": '"/my code/run.sh"'}, JOB),
    (
        {**NON_ROOT, "workers ray securityContext": {"runAsUser": 0, "runAsNonRoot": False}},
        "RayCluster",
    ),
    ({"head serviceType": "LoadBalancer", "head params temp-dir": "/" + "a" * 34}, "RayCluster"),
    *(
        ({"spec entrypoint": command}, JOB)
        for command in ("bash -c 'a && b'", 'python -c "a(); b()"', "a \\\n b $(date) 2>&1\n")
    ),
    ({"spec entrypoint": "a && b", "spec submissionMode": "HTTPMode"}, JOB),
    ({"head ray args": ["while true; do nc -z db 1 && break; done"]}, "RayCluster"),
    ({"head ray image": "corp/ray-with-proxy:1"}, "RayCluster"),
    ({"head params": {"node-manager-port": "12345", MOST_PORT: "11000"}}, "RayCluster"),
    ({"head params": {"node-manager-port": "12345", "worker-port-list": "2001"}}, "RayCluster"),
    (replica("num_cpus: 2, resources: {TPU: 4, TPU-v6e-16-head: 1, neuron_cores: 2}"), SERVICE),
    ({"workers params resources": """'{"a": 2}'""", **replica("resources: {a: 2}")}, SERVICE),
    ({"workers params num-cpus": "8", "spec entrypointNumCpus": 8}, JOB),
    (
        {
            **mounted("/tmp/ray", EMPTY),
            "workers ray volumeMounts": [
                {"name": "v", "mountPath": "/tmp/ray"},
                {"name": "v", "mountPath": "/view", "readOnly": True},
            ],
        },
        "RayCluster",
    ),
    ({"workers ray max nvidia.com/vgpu": "1"}, "RayCluster"),
    ({"workers params address": "a-head-svc.default.svc:6379"}, "RayCluster"),
    ({**PARKED, "workers maxReplicas": 4}, "RayCluster"),
    ({"spec runtimeEnvYAML": "working_dir: https://example.com/a.zip?v=1"}, JOB),
    ({"spec serveConfigV2": SERVE + "- {name: b, import_path: b.c, route_prefix: null}"}, SERVICE),
    ({"workers params": {"head": "false", "no-such-flag": "false"}}, "RayCluster"),
    ({STORE: "2_000_000_000"}, "RayCluster"),
    ({STORE: "20000000000", "workers params plasma-directory": "/mnt"}, "RayCluster"),
    ({"head ray env": env(RAY_enable_autoscaler_v2="0")}, "RayCluster"),
    ({"workers ray env": env(B="b", A="$(B):1")}, "RayCluster"),
    ({"workers ray volumeMounts": [{"name": "shared-mem", "mountPath": "/also"}]}, "RayCluster"),
    (mounted("/v", {"emptyDir": {"sizeLimit": "64Ki"}}), "RayCluster"),
    ({**GPU, GPU_LABEL: "nvidia-tesla-t4-vws"}, "RayCluster"),
    ({"cluster upgradeStrategy": {}, "spec runtimeEnvYAML": "# none yet\n"}, JOB),
    ({"metadata annotations ray.io/initializing-timeout": ""}, SERVICE),
    (
        {
            "head ray ports": [
                {"name": "dashboard", "containerPort": 8265},
                {"name": "serve-grpc", "containerPort": 9000},
            ]
        },
        SERVICE,
    ),
]
