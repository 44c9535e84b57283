"""One mistake each, with the only finding that it must get."""

import json
from dataclasses import dataclass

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
    POD,
    POD_IP,
    PORT_80,
    RAM,
    REDIS,
    SERVICE,
    STORE,
    TWO_SHARDS,
    deployment,
    env,
    everywhere,
    model,
    mounted,
    replica,
    serving,
)
from tests.doctor.design.manifests import ACCELERATOR, IMAGE, SERVE, TOPOLOGY, TPU, changed


@dataclass(frozen=True)
class Scenario:
    code: str
    changes: dict
    severity: str = "error"
    kind: str = "RayCluster"
    refused: bool = False
    """Whether the API server refuses the resource, or a Pod made from it."""

    @property
    def manifest(self):
        return changed(self.changes, self.kind)

    def __str__(self):
        return f"{self.code}: {', '.join(self.changes)}"


def error(code, changes, kind="RayCluster"):
    return Scenario(code, changes, kind=kind)


def warning(code, changes, kind="RayCluster"):
    return Scenario(code, changes, "warning", kind)


def refused(code, changes, kind="RayCluster"):
    return Scenario(code, changes, kind=kind, refused=True)


def disk(**spec):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "9Gi"}}}
    return {"ephemeral": {"volumeClaimTemplate": {"spec": {**claim, **spec}}}}


def deletion(*rules):
    listed = [
        {"policy": policy, "condition": {"jobStatus": "FAILED", "ttlSeconds": ttl}}
        for policy, ttl in rules
    ]
    return {"spec shutdownAfterJobFinishes": False, "spec deletionStrategy deletionRules": listed}


BORROWED = {"cluster": None, "spec clusterSelector ray.io/cluster": "b"}
KUEUE = {"metadata labels kueue.x-k8s.io/queue-name": "q"}
OVERWRITTEN = {"metadata annotations ray.io/overwrite-container-cmd": "true"}
SPILL, FT = "workers params object-spilling-directory", "cluster gcsFaultToleranceOptions"
NODE_TERMS = (
    "workers pod affinity nodeAffinity requiredDuringSchedulingIgnoredDuringExecution "
    "nodeSelectorTerms"
)
TEMPLATE = {"spec": {"containers": [{"name": "a", "image": IMAGE}]}}
TPU_HEAD = {f"head ray max {TPU}": "4", f"head pod nodeSelector {ACCELERATOR}": "tpu-v6e-slice"}
ONE_DEPLOYMENT = "  deployments:\n  - {name: d, ray_actor_options: {num_gpus: 1}}\n"
SPOT = "slice pod nodeSelector cloud.google.com/gke-spot"
RESERVED = "slice pod nodeSelector cloud.google.com/reservation-name"
TO_BUCKET = '{"type": "smart_open", "params": {"uri": "gs://bucket/spill"}}'
ALL = ("head", "workers", "slice")
PATHS = {f"RAY_TLS_{name}": f"/tls/{name}" for name in ("SERVER_CERT", "SERVER_KEY", "CA_CERT")}
TLS = {f"{group} ray env": env(RAY_USE_TLS="1", **PATHS) for group in ALL}
SUBMITTER, PULL = "spec submitterPodTemplate spec", "head pod imagePullSecrets"
OWN_SUBMITTER = {SUBMITTER: {**TEMPLATE["spec"], "restartPolicy": "Never"}}
BUNDLE = "placement_group_bundles: [{CPU: 1}], "


def token(secret="s", groups=ALL):
    source = {"valueFrom": {"secretKeyRef": {"name": secret, "key": "k"}}}
    variables = [*env(RAY_AUTH_MODE="token"), {"name": "RAY_AUTH_TOKEN", **source}]
    return {f"{group} ray env": variables for group in groups}


# Each setting is valid, and would work without the other.
CLASHES = [
    error("service-port-repeated", {"head headService spec ports": [{"name": "a", "port": 8265}]}),
    error("service-port-repeated", {"head ray ports": [{"name": "web", "containerPort": 8080}]}),
    error(
        "invalid-service-type",
        {"head serviceType": "NodePort", "head headService spec clusterIP": "None"},
    ),
    warning("start-param-conflict", {"workers params address": "a-head-svc:6380"}),
    warning("serve-unreachable", serving("http_options: {port: 8080}"), SERVICE),
    warning(
        "temp-dir-shared",
        {**mounted("/tmp", {"nfs": {"server": "a", "path": "/"}}), "workers replicas": 2},
    ),
    error("autoscaler-cut-off", {**AUTOSCALED, **TLS, **mounted("/tls", EMPTY, group="head")}),
    error("autoscaler-cut-off", {**AUTOSCALED, **token()}),
    error("autoscaler-cut-off", {**AUTOSCALED, "head pod automountServiceAccountToken": False}),
    warning("tls-incomplete", {**TLS, "slice ray env": env(RAY_USE_TLS="0", **PATHS)}),
    warning("tls-incomplete", {**TLS, **mounted("/tls", {"secret": {"secretName": "s"}})}),
    warning(
        "tls-incomplete",
        {**TLS, "slice ray env": None, "slice ray envFrom": [{"configMapRef": {"name": "tls"}}]},
    ),
    warning("auth-conflict", token(groups=ALL[:2])),
    warning("auth-conflict", {**token(), **token("other", ["slice"])}),
    error(
        "auth-conflict",
        {"cluster authOptions mode": "token", "slice ray env": env(RAY_AUTH_MODE="disabled")},
    ),
    warning(
        "fault-tolerance-conflict",
        {FT: {"redisAddress": "r:1", "externalStorageNamespace": "a"}},
        SERVICE,
    ),
    warning(
        "host-ports-shared",
        {
            "workers replicas": 2,
            "workers pod hostNetwork": True,
            "workers pod dnsPolicy": "ClusterFirstWithHostNet",
        },
    ),
    warning(
        "port-clash",
        {"head pod containers 1": {"name": "b", "image": "b", "ports": [{"containerPort": 8080}]}},
    ),
    error("head-not-selected", {"head template metadata labels app.kubernetes.io/created-by": "a"}),
    warning("head-not-selected", {"head labels app.kubernetes.io/name": "a"}, SERVICE),
    warning("probe-misses-ray", {"workers ray livenessProbe tcpSocket port": 6379}),
    warning(
        "probe-misses-ray",
        {
            "workers params dashboard-agent-listen-port": "52000",
            "workers ray readinessProbe exec command": ["wget", "http://localhost:52365/a"],
        },
    ),
    warning("probe-misses-ray", {"head ray env": env(http_proxy="p:1", NO_PROXY="localhost")}),
    *(
        error("connects-too-early", {"head ray args": [command]})
        for command in ("serve run a:b", "ray job submit -- a && ray start --head --block")
    ),
    error(
        "connects-too-early",
        {"head pod initContainers": [{"name": "b", "image": IMAGE, "args": ["ray health-check"]}]},
    ),
    warning("connects-too-early", {"head ray lifecycle postStart exec command": ["ray", "status"]}),
    error(
        "accelerator-mismatch",
        {"workers ray max nvidia.com/gpu": "2", "workers ray env": env(CUDA_VISIBLE_DEVICES="0")},
    ),
    warning("accelerator-mismatch", {**GPU, "workers params num-gpus": "2"}),
    warning(
        "accelerator-mismatch",
        {
            "workers pod containers 1": {"name": "b", "image": "b"},
            "workers pod containers 1 max nvidia.com/gpu": "1",
        },
    ),
    error(
        "capacity-conflict",
        {
            "slice pod nodeSelector cloud.google.com/gke-accelerator": "nvidia-l4",
            "slice ray max nvidia.com/gpu": "1",
        },
    ),
    error(
        "capacity-conflict",
        {
            "workers pod nodeSelector a": "b",
            NODE_TERMS: [{"matchExpressions": [{"key": "a", "operator": "In", "values": ["c"]}]}],
        },
    ),
    *(
        warning("submitter-settings", changes, JOB)
        for changes in (
            {**mounted("/code", EMPTY, group="head"), "spec runtimeEnvYAML": "working_dir: /code"},
            {**OWN_SUBMITTER, PULL: [{"name": "registry"}]},
            {**OWN_SUBMITTER, f"{SUBMITTER} containers 1": {"name": "b", "image": "b"}},
            {
                **OWN_SUBMITTER,
                f"{SUBMITTER} containers 0 command": ["ray", "job", "submit", "a"],
                "spec runtimeEnvYAML": "pip: [a]",
            },
        )
    ),
    error("runtime-env", {"spec runtimeEnvYAML": "{pip: [a], conda: b}"}, JOB),
    error("serve-config", deployment(BUNDLE + "max_replicas_per_node: 1"), SERVICE),
    error("serve-config", deployment(BUNDLE + "ray_actor_options: {num_cpus: 2}"), SERVICE),
    warning("cluster-too-small", deployment("num_replicas: 7, max_replicas_per_node: 1"), SERVICE),
]

SCENARIOS = [
    *CLASHES,
    refused("unfilled-placeholder", {"workers pod serviceAccountName": "$KSA"}),
    refused("unfilled-placeholder", {"workers replicas": "$N", "slice replicas": "$N"}),
    warning("api-version", {"apiVersion": "ray.io/v1alpha1"}),
    refused("api-version", {"apiVersion": "ray.io/v2"}),
    refused("misspelt-field", {"slice numOfHosts": None, "slice numOfHost": 4}),
    refused("misspelt-field", {"workers groupName": None, "workers name": "cpu"}),
    refused("misspelt-field", {"spec runtimeEnv": {"pip": ["a"]}}, JOB),
    refused("misplaced-field", {"head replicas": 1}),
    refused("misplaced-field", {"workers nodeSelector": {"a": "b"}}),
    refused("misplaced-field", {"cluster tolerations": [{"operator": "Exists"}]}),
    refused("misplaced-field", {"workers ray fsGroup": 100}),
    refused("misplaced-field", {"slice numOfHosts": None, "slice params numOfHosts": 4}),
    refused("misplaced-field", {f"slice ray max {TPU}": None, f"slice ray resources {TPU}": "4"}),
    refused("misplaced-field", {"workers pod": None, "workers template": TEMPLATE["spec"]}),
    refused("misplaced-field", {"workers ray max": None, "workers max memory": "8Gi"}),
    refused("misplaced-field", {"workers num-cpus": "1"}),
    warning("unknown-field", {"cluster somethingNew": 1}),
    refused("wrong-type", {"workers params num-cpus": 4}),
    refused("wrong-type", {"workers params resources": {"a": 1}}),
    refused("wrong-type", {"workers ray max cpu": 0.5}),
    refused("wrong-type", {"workers replicas": "2"}),
    refused("wrong-type", {"workers ray env": {"name": "A", "value": "b"}}),
    refused("invalid-value", {"kind": "Raycluster"}),
    refused("invalid-value", {"workers ray max memory": "8GB"}),
    refused("invalid-value", {"workers ray imagePullPolicy": "always"}),
    error("invalid-value", {"workers maxReplicas": 2**31}),
    refused("missing-field", {"workers groupName": None}),
    error("invalid-name", {"metadata name": "1st"}),
    refused("invalid-name", {"workers groupName": "cpu_group"}),
    error("name-too-long", {"metadata name": "a" * 42}),
    error("name-too-long", {"metadata name": "a" * 48}, JOB),
    error("duplicate-group-name", {"workers groupName": "tpu"}),
    refused("invalid-label", {"workers pod nodeSelector team": "a b"}),
    error("replica-bounds", {"workers minReplicas": 2, "workers maxReplicas": 1}),
    error("replica-bounds", {"workers numOfHosts": 0}),
    warning("replicas-clamped", {"workers minReplicas": 2}),
    warning("autoscaler-off", {"cluster autoscalerOptions idleTimeoutSeconds": 60}),
    warning("autoscaler-off", {"workers replicas": None}),
    error("autoscaler-crashes", {**AUTOSCALED, "workers ray max cpu": None}),
    error("autoscaler-crashes", {**AUTOSCALED, "workers params resources": "'{\"a\": 0.5}'"}),
    warning("autoscaler-cut-off", {**AUTOSCALED, "head params port": "6380"}),
    warning("autoscaler-cut-off", {**AUTOSCALED, **mounted("/tmp/ray", EMPTY, group="head")}),
    error("autoscaler-conflict", {"head ray env": env(RAY_enable_autoscaler_v2="1")}),
    error("autoscaler-conflict", {**AUTOSCALED, "workers suspend": True}),
    error("autoscaler-conflict", {**AUTOSCALED, "workers idleTimeoutSeconds": 5}),
    warning(
        "autoscaler-miscounts", {**AUTOSCALED, **everywhere("rayproject/ray:2.50.0", "2.50.0")}
    ),
    warning("autoscaler-miscounts", {**AUTOSCALED, "cluster autoscalerOptions version": "v1"}),
    warning(
        "autoscaler-miscounts",
        {**AUTOSCALED, "cluster autoscalerOptions upscalingMode": "Conservative"},
    ),
    warning(
        "autoscaler-miscounts",
        {**AUTOSCALED, "slice numOfHosts": 16, f"slice pod nodeSelector {TOPOLOGY}": "8x8"},
    ),
    warning("ray-version-hangs", everywhere("rayproject/ray:2.37.0", "2.37.0")),
    warning("submitter-settings", {"head pod imagePullSecrets": [{"name": "registry"}]}, JOB),
    warning(
        "submitter-settings",
        {
            **everywhere("rayproject/ray:2.61.0", "2.61.0"),
            **{f"{g} ray env": env(RAY_AUTH_MODE="disabled") for g in ("head", "workers", "slice")},
        },
        JOB,
    ),
    warning(
        "entrypoint-split",
        {
            **everywhere("rayproject/ray:2.55.0", "2.55.0"),
            "spec entrypoint": "bash -c 'LR=0.1; echo $LR'",
        },
        JOB,
    ),
    error(
        "runtime-env",
        {"spec runtimeEnvYAML": "pip: ['-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/r.txt']"},
        JOB,
    ),
    error("fault-tolerance-conflict", {"head ray env": env(RAY_REDIS_ADDRESS="r:1")}),
    error("fault-tolerance-conflict", {FT: {}, "head params redis-password": "p"}),
    error("fault-tolerance-conflict", {FT: {"backend": "rocksdb", "redisAddress": "r:1"}}),
    error("option-conflict", {"cluster upgradeStrategy type": "Recreate"}, JOB),
    error(
        "option-conflict",
        {"cluster tlsOptions enabled": True, "head ray env": env(RAY_USE_TLS="1")},
    ),
    error("option-conflict", {"cluster networkPolicy workerGroups": [{"groupName": "x"}]}),
    error("option-conflict", {"cluster historyServerOptions": {}}),
    Scenario("needs-feature-gate", {"cluster tlsOptions enabled": True}, "note"),
    error("invalid-job", {"cluster": None}, JOB),
    error("invalid-job", {"spec entrypoint": None}, JOB),
    error("invalid-job", {"spec activeDeadlineSeconds": 0}, JOB),
    error("invalid-job", {**BORROWED, "spec backoffLimit": 1}, JOB),
    error("invalid-job", {**BORROWED, "spec submissionMode": "SidecarMode"}, JOB),
    error("invalid-job", {"spec submitterPodTemplate": TEMPLATE}, JOB),
    error("invalid-job", {"spec entrypointResources": "TPU=4"}, JOB),
    error("invalid-job", deletion(("DeleteWorkers", 9), ("DeleteCluster", 1)), JOB),
    error(
        "job-shutdown",
        {"spec shutdownAfterJobFinishes": None, "spec ttlSecondsAfterFinished": 9},
        JOB,
    ),
    warning("job-keeps-cluster", {"spec shutdownAfterJobFinishes": None}, JOB),
    warning("jax-on-head", {"spec entrypoint": "python -c 'import jax'"}, JOB),
    error("invalid-service", {"head headService metadata name": "h"}, SERVICE),
    error("invalid-service", {"spec upgradeStrategy type": "Recreate"}, SERVICE),
    warning("scheduler-label", {"metadata labels ray.io/gang-scheduling-enabled": "false"}),
    error("kueue-refuses", {**KUEUE, **AUTOSCALED}),
    refused("invalid-image", {"workers ray image": None}),
    error("invalid-image", {"workers ray image": "Repo/Ray:latest tag"}),
    error(POD, {"workers pod containers": []}),
    refused(POD, {"workers ray name": "Ray_1"}),
    refused(POD, {"workers ray volumeMounts": [{"name": "v", "mountPath": "/v"}]}),
    refused(POD, {"workers ray volumeMounts": [{"name": "shared-mem", "mountPath": "/dev/shm"}]}),
    refused(POD, {**AUTOSCALED, "head pod containers 1": {"name": "autoscaler", "image": IMAGE}}),
    refused(POD, {"workers ray ports": [{"name": "a" * 16, "containerPort": 1}]}),
    refused(POD, {"workers ray livenessProbe timeoutSeconds": 9}),
    refused(POD, {"workers pod tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}),
    refused(POD, {"workers pod tolerations": [{"key": "a", "tolerationSeconds": 9}]}),
    refused(POD, mounted("/v", disk(accessModes=[]))),
    error("size-unit", {"workers ray max memory": "8000m"}),
    error("size-unit", {"workers ray max cpu": "500M"}),
    refused("invalid-resources", {"workers ray max gpu": "1"}),
    refused("invalid-resources", {"workers ray resources requests cpu": "4"}),
    refused("invalid-resources", {"workers ray resources requests nvidia.com/gpu": "1"}),
    error("memory-too-small", {"head ray max memory": "512Mi"}),
    warning("no-memory-limit", {"workers ray max memory": None}),
    *(error("object-store-size", {STORE: s}) for s in ("9000000000", "9_000_000_000", "20Gi", "9")),
    error("object-store-size", {"workers ray args": ["ray start --block --object-store-memory=9"]}),
    warning("shm-too-small", mounted("/dev/shm", EMPTY)),
    error(
        "shm-too-small",
        {
            **mounted("/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}),
            "workers ray max memory": "64Gi",
            STORE: "20000000000",
        },
    ),
    error("misspelt-selector", {f"slice ray max {TPU}": None, f"slice ray max {TPU}s": "4"}),
    error("unknown-accelerator", {f"slice pod nodeSelector {ACCELERATOR}": "v6e-16"}),
    warning("unknown-accelerator", {f"slice pod nodeSelector {ACCELERATOR}": "tpu-v9-slice"}),
    error("unknown-accelerator", {**GPU, GPU_LABEL: "nvidia-t4"}),
    warning("accelerator-mismatch", {GPU_LABEL: "nvidia-l4"}),
    warning("accelerator-mismatch", {"workers params num-gpus": "1"}),
    warning("accelerator-mismatch", {"slice params resources": r'"{\"a\": 1}"'}),
    warning("accelerator-mismatch", {"slice params resources": "'{\"TPU\": 16}'"}),
    error("tpu-selector-missing", {f"slice pod nodeSelector {TOPOLOGY}": None}),
    error("tpu-topology", {f"slice pod nodeSelector {TOPOLOGY}": "2x2x4"}),
    error("tpu-chips", {f"slice ray max {TPU}": "16"}),
    error("head-on-tpu", {**TPU_HEAD, f"head pod nodeSelector {TOPOLOGY}": "4x4"}),
    warning("head-on-tpu", {**TPU_HEAD, f"head pod nodeSelector {TOPOLOGY}": "2x2"}),
    error("tpu-host-count", {"slice numOfHosts": 2}),
    warning("tpu-webhook-conflict", {"slice template metadata labels app.kubernetes.io/name": "a"}),
    error("exceeds-host", {"slice ray max cpu": "180"}),
    error("multislice", {"slice ray env": env(MEGASCALE_NUM_SLICES="2")}),
    error(
        "capacity-conflict",
        {
            f"slice pod nodeSelector cloud.google.com/gke-{k}": "true"
            for k in ("spot", "flex-start")
        },
    ),
    error("disk-not-attachable", mounted("/v", disk(storageClassName="standard"), group="slice")),
    error("not-sold", {"workers pod nodeSelector cloud.google.com/gke-flex-start": "true"}),
    error(
        "disk-too-small",
        mounted(
            "/v",
            disk(storageClassName="hyperdisk-balanced", resources={"requests": {"storage": "3Gi"}}),
        ),
    ),
    error(
        "disk-too-large",
        mounted(
            "/v", disk(storageClassName="standard", resources={"requests": {"storage": "65Ti"}})
        ),
    ),
    error(
        "bucket-needs-annotation", mounted("/v", {"csi": {"driver": "gcsfuse.csi.storage.gke.io"}})
    ),
    error("unknown-start-param", {"workers params num_cpus": "1"}),
    error("unknown-start-param", {"slice params num-tpus": "4"}),
    error("start-param-conflict", {"workers params port": "6379"}),
    error("start-param-quoting", {"workers params resources": '{"a": 1}'}),
    *(error("start-param-value", {"workers params num-cpus": n}) for n in ("500m", "", "1 2")),
    error("start-param-value", {STORE: "2Gi"}),
    error("ray-never-starts", {"workers ray command": ["sleep", "infinity"]}),
    error("ray-never-starts", {"workers ray image": "fluent/fluent-bit:3.2"}),
    error(
        "command-split",
        {
            **OVERWRITTEN,
            **{
                f"{group} ray args": ["$KUBERAY_GEN_RAY_START_CMD"]
                for group in ("head", "workers", "slice")
            },
        },
    ),
    warning("command-split", {"workers ray command": ["bash", "-c", "sleep infinity"]}),
    warning("undefined-variable", {"workers ray env": env(A="$(B):1", B="b")}),
    warning("undefined-variable", {"workers ray env": env(PATH="$PATH:/opt/bin")}),
    warning("undefined-variable", {"workers params node-ip-address": "$MY_POD_IP"}),
    error("version-mismatch", {"workers ray image": "rayproject/ray:2.55.0-py310"}),
    warning("ray-version-field", {"cluster rayVersion": "2.9.0"}),
    warning("floating-image-tag", {"workers ray image": "rayproject/ray:latest"}),
    error("auth-unset", everywhere("rayproject/ray:2.61.0", "2.9.0")),
    error("auth-conflict", {"cluster authOptions mode": "token", "cluster rayVersion": None}),
    error("head-port-missing", {"head ray ports": [{"containerPort": 6379}]}, SERVICE),
    error(
        "head-port-missing",
        {"head serviceType": "NodePort", "head ray ports": [{"containerPort": 8265}]},
    ),
    warning("port-mismatch", {"head params dashboard-port": "8266"}),
    warning("port-mismatch", {"workers params metrics-export-port": "9001"}),
    warning("accelerator-mismatch", {"slice params resources": """'{"TPU": 8}'"""}),
    warning("memory-too-small", {"workers params memory": str(2**36)}),
    error("port-clash", {"head params ray-client-server-port": "8265"}),
    error("dashboard-closed", {"head params dashboard-host": "127.0.0.1"}, JOB),
    warning("dashboard-closed", {"head params include-dashboard": "false"}),
    warning("no-cluster-dns", {"workers pod hostNetwork": True}),
    error("embedded-yaml", {"spec runtimeEnvYAML": "pip: [a"}, JOB),
    error("serve-config", {"spec serveConfigV2": "import_path: app:main"}, SERVICE),
    error("serve-config", {"spec serveConfigV2": f"{SERVE}- {{name: a, import_path: b}}"}, SERVICE),
    error("runtime-env", {"spec runtimeEnvYAML": "env_vars: {A: 1}"}, JOB),
    error(
        "runtime-env", {"spec serveConfigV2": SERVE + "  runtime_env: {working_dir: .}"}, SERVICE
    ),
    warning("no-group-has-gpus", {"spec serveConfigV2": SERVE + ONE_DEPLOYMENT}, SERVICE),
    *(
        error("serve-config", {"spec serveConfigV2": config}, SERVICE)
        for config in (
            SERVE + "- {name: b, import_path: 'b:app'}",
            SERVE + "  route_prefix: api",
            SERVE.replace(":main", ""),
            SERVE + "  deployments: [{name: d, num_replicas: 2, autoscaling_config: {}}]",
        )
    ),
    error("runtime-env", {"spec runtimeEnvYAML": "working_dir: gs://bucket/code"}, JOB),
    error("misspelt-selector", {"workers ray max nvidia/gpu": "1"}),
    warning("fault-tolerance-conflict", {"metadata annotations ray.io/ft-enabled": "true"}),
    warning("start-param-conflict", {"workers params address": "other-head-svc:6379"}),
    error("port-mismatch", {"head params dashboard-port": "8266"}, JOB),
    warning("autoscaler-off", {**PARKED, "workers maxReplicas": 4}, JOB),
    *(
        error("spill-config", {"head ray env": env(RAY_object_spilling_config=config)})
        for config in ("/mnt", '{"type": "s3"}', '{"type": "filesystem", "directory_path": "a"}')
    ),
    error(
        "spill-config",
        {"head params system-config": """'{"object_spilling_config": {"type": "filesystem"}}'"""},
    ),
    refused(POD, mounted("/v", EMPTY, subPath="/a")),
    refused(POD, {"workers ray env": [{"name": "A", "valueFrom": {"fieldRef": POD_IP}}]}),
    refused(
        POD, {"head ray securityContext": {"privileged": True, "allowPrivilegeEscalation": False}}
    ),
    refused(POD, {NODE_TERMS: [{"matchExpressions": [{"key": "a", "operator": "In"}]}]}),
    *(error("start-param-value", {"head params temp-dir": d}) for d in ("ray", "/" + "a" * 49)),
    error("root-forbidden", {**NON_ROOT, "workers ray securityContext runAsUser": 0}),
    error("invalid-service-type", {"head serviceType": "Nodeport"}),
    error("invalid-service-type", {"spec serveService spec type": "Ingress"}, SERVICE),
    error("capacity-conflict", {SPOT: "true", RESERVED: "r"}),
    warning("spill-config", {"head ray env": env(RAY_object_spilling_config=TO_BUCKET)}),
    warning(
        "spill-config",
        {"head params system-config": f"'{json.dumps({'object_spilling_config': TO_BUCKET})}'"},
    ),
    error("size-unit", {**AUTOSCALED, "cluster autoscalerOptions resources limits memory": "512m"}),
    warning("ray-never-starts", mounted("/home/ray", EMPTY)),
    warning("tpu-webhook-conflict", {"slice ray env": env(TPU_WORKER_ID="0")}),
    warning("spill-config", {SPILL: "gs://bucket/spill"}),
    *(
        warning("entrypoint-split", {"spec entrypoint": command}, JOB)
        for command in ("cd a && python a.py", "a; b", "a\nb", "python -c print(1)")
    ),
    error("port-clash", {"head params object-manager-port": "12345"}),
    error("port-clash", {"workers params": {"min-worker-port": "50000", MOST_PORT: "60000"}}),
    warning("too-few-ports", {"workers params min-worker-port": "30000"}),
    warning("tls-incomplete", {"head ray env": env(RAY_USE_TLS="1")}),
    warning("no-pod-is-enough", {"spec entrypointNumCpus": 3}, JOB),
    warning("no-pod-is-enough", {"spec entrypointResources": '{"TPU": 16}'}, JOB),
    warning("no-pod-is-enough", replica("resources: {big: 1}"), SERVICE),
    warning("no-pod-is-enough", {**GPU, **replica("num_gpus: 2")}, SERVICE),
    warning("setting-ignored", {"spec runtimeEnvYAML": "envvars: {A: a}"}, JOB),
    warning("setting-ignored", replica("numCpus: 1"), SERVICE),
    warning("setting-ignored", {"spec runtimeEnvYAML": "envVars: {myName: a}"}, JOB),
    warning(
        "workers-never-ready", {"spec serveConfigV2": f"proxy_location: HeadOnly\n{SERVE}"}, SERVICE
    ),
    error(
        "invalid-job",
        {
            "spec submitterPodTemplate spec": {
                "restartPolicy": "Never",
                "containers": [{"name": "a"}],
            }
        },
        JOB,
    ),
    warning(
        "spill-directory-ignored",
        {**everywhere("rayproject/ray:2.46.0", "2.46.0"), **mounted("/v", EMPTY), SPILL: "/v"},
    ),
    warning("spill-outside-volume", {SPILL: "/spill"}),
    error("spill-in-memory", mounted("/tmp/ray", RAM)),
    warning("spill-in-memory", mounted("/tmp", RAM)),
    warning(
        "spill-in-memory", {**everywhere("rayproject/ray:2.46.0", "2.46.0"), SPILL: "/dev/shm/a"}
    ),
    warning("spill-config", {"workers ray env": env(RAY_OBJECT_SPILLING_DIRECTORY="/a")}),
    error("spill-read-only", mounted("/tmp/ray", EMPTY, readOnly=True)),
    error("spill-read-only", {"workers ray securityContext readOnlyRootFilesystem": True}),
    warning("spill-needs-fsgroup", mounted("/tmp/ray", disk())),
    warning(
        "spill-evicts",
        {
            **mounted("/tmp/ray", {"emptyDir": {"sizeLimit": "9Gi"}}),
            "workers ray max ephemeral-storage": "1Gi",
        },
    ),
    warning("accelerator-mismatch", {**AUTOSCALED, **MIG}),
    error("autoscaler-crashes", {**CPU_REQUEST, **everywhere("rayproject/ray:2.40.0", "2.40.0")}),
    warning("ray-never-starts", {"workers ray image": "python:3.11"}),
    warning("undefined-variable", {**REDIS, "head params redis-password": "$REDIS_PASSWORD"}),
    error("unknown-start-param", {"head params webui-host": "0.0.0.0"}),
    warning("entrypoint-split", {"spec entrypoint": '"python a.py"'}, JOB),
    warning("autoscaler-conflict", {**AUTOSCALED, "workers pod restartPolicy": "Always"}),
    warning(
        "autoscaler-conflict",
        {
            **AUTOSCALED,
            "cluster autoscalerOptions version": "v2",
            "head pod restartPolicy": "Always",
        },
    ),
    error("runtime-env", {"spec runtimeEnvYAML": "{image_uri: a, pip: [b]}"}, JOB),
    error(
        "serve-config",
        deployment("autoscaling_config: {min_replicas: 2, max_replicas: 1}"),
        SERVICE,
    ),
    *(
        warning("setting-ignored", deployment(setting), SERVICE)
        for setting in ("route_prefix: /a", "max_concurrent_queries: 9", "num_gpus: 1")
    ),
    warning("serve-unreachable", serving("http_options: {host: 127.0.0.1}"), SERVICE),
    warning("serve-unreachable", {**HEAD_ALONE, **PORT_80}, SERVICE),
    warning("serve-unreachable", GRPC, SERVICE),
    warning("no-pod-is-enough", deployment("placement_group_bundles: [{a: 1}, {a: 1}]"), SERVICE),
    warning("cluster-too-small", MANY, SERVICE),
    warning("cluster-too-small", {**ONE_GPU, **model(TWO_SHARDS)}, SERVICE),
]
