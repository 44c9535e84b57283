"""The fields of KubeRay v1.7's resources, as OpenAPI schemas.

Options behind alpha gates take any content. Kubernetes' own types are the caller's to supply.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]
CoreTypes = Callable[[str], Schema]

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer", "format": "int32"}
_NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}
TEXTS: Schema = {"type": "array", "items": TEXT}
TEXT_MAP: Schema = {"type": "object", "additionalProperties": TEXT}
ANY: Schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
INT_OR_TEXT: Schema = {"x-kubernetes-int-or-string": True}
_MANAGED_BY = {**TEXT, "enum": ["ray.io/kuberay-operator", "kueue.x-k8s.io/multikueue"]}
_DECIMAL = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
QUANTITY = {**INT_OR_TEXT, "pattern": rf"^{_DECIMAL}([KMGTPE]i|[numkMGTPE]|[eE]{_DECIMAL})?$"}


def spec_schemas(core: CoreTypes) -> dict[str, Schema]:
    """The schema of `spec`, by kind."""
    cluster = _cluster_spec(core)
    return {
        "RayCluster": cluster,
        "RayJob": _job_spec(core, cluster),
        "RayService": _service_spec(core, cluster),
    }


def _cluster_spec(core: CoreTypes) -> Schema:
    group = {
        "labels": TEXT_MAP,
        "rayStartParams": TEXT_MAP,
        "resources": TEXT_MAP,
        "template": core("PodTemplateSpec"),
    }
    head = fields(
        "template",
        **group,
        enableIngress=FLAG,
        headService=core("Service"),
        ingressOptions=ANY,
        serviceType=TEXT,
    )
    workers = fields(
        "groupName",
        "maxReplicas",
        "minReplicas",
        "template",
        **group,
        groupName=TEXT,
        idleTimeoutSeconds=INTEGER,
        maxReplicas=_count(2**31 - 1),
        minReplicas=_count(0),
        numOfHosts=_count(1),
        priority=_count(0),
        replicas=_count(0),
        scaleStrategy=fields(workersToDelete=TEXTS),
        suspend=FLAG,
    )
    autoscaler = fields(
        args=TEXTS,
        command=TEXTS,
        env=_list(core("EnvVar")),
        envFrom=_list(core("EnvFromSource")),
        idleTimeoutSeconds=INTEGER,
        image=TEXT,
        imagePullPolicy=TEXT,
        resources=core("ResourceRequirements"),
        securityContext=core("SecurityContext"),
        upscalingMode=_choice("Default", "Aggressive", "Conservative"),
        version=_choice("v1", "v2"),
        volumeMounts=_list(core("VolumeMount")),
    )
    credential = fields(value=TEXT, valueFrom=core("EnvVarSource"))
    return fields(
        "headGroupSpec",
        authOptions=fields(
            enableK8sTokenAuth=FLAG, mode=_choice("disabled", "token"), secretName=TEXT
        ),
        autoscalerOptions=autoscaler,
        enableInTreeAutoscaling=FLAG,
        gcsFaultToleranceOptions=fields(
            backend=_choice("redis", "rocksdb"),
            externalStorageNamespace=TEXT,
            redisAddress=TEXT,
            redisPassword=credential,
            redisUsername=credential,
            storage=ANY,
        ),
        headGroupSpec=head,
        headServiceAnnotations=TEXT_MAP,
        historyServerOptions=ANY,
        managedBy=_MANAGED_BY,
        networkPolicy=ANY,
        rayVersion=TEXT,
        suspend=FLAG,
        tlsOptions=fields(enabled=FLAG),
        upgradeStrategy=fields(type=_choice("Recreate", "None")),
        workerGroupSpecs=_list(workers),
    )


def _job_spec(core: CoreTypes, cluster: Schema) -> Schema:
    policy = _choice("DeleteCluster", "DeleteWorkers", "DeleteSelf", "DeleteNone")
    condition = fields(
        jobDeploymentStatus=_choice("Failed"),
        jobStatus=_choice("SUCCEEDED", "FAILED"),
        ttlSeconds={**_count(0), "minimum": 0},
    )
    return fields(
        activeDeadlineSeconds=INTEGER,
        backoffLimit=_count(0),
        clusterSelector=TEXT_MAP,
        deletionStrategy=fields(
            deletionRules=_list(fields("condition", "policy", condition=condition, policy=policy)),
            onFailure=fields(policy=policy),
            onSuccess=fields(policy=policy),
        ),
        entrypoint=TEXT,
        entrypointNumCpus=_NUMBER,
        entrypointNumGpus=_NUMBER,
        entrypointResources=TEXT,
        jobId=TEXT,
        managedBy=_MANAGED_BY,
        metadata=TEXT_MAP,
        preRunningDeadlineSeconds={**INTEGER, "minimum": 1},
        rayClusterSpec=cluster,
        runtimeEnvYAML=TEXT,
        shutdownAfterJobFinishes=FLAG,
        submissionMode={**TEXT, "default": "K8sJobMode"},
        submitterConfig=fields(backoffLimit=INTEGER),
        submitterPodTemplate=core("PodTemplateSpec"),
        suspend=FLAG,
        ttlSecondsAfterFinished=_count(0),
    )


def _service_spec(core: CoreTypes, cluster: Schema) -> Schema:
    incremental = fields(
        "gatewayClassName",
        "intervalSeconds",
        "stepSizePercent",
        gatewayClassName=TEXT,
        intervalSeconds=INTEGER,
        maxSurgePercent=_count(100),
        stepSizePercent=INTEGER,
    )
    return fields(
        "rayClusterConfig",
        deploymentUnhealthySecondThreshold=INTEGER,
        excludeHeadPodFromServeSvc=FLAG,
        managedBy=_MANAGED_BY,
        rayClusterConfig=cluster,
        rayClusterDeletionDelaySeconds={**INTEGER, "minimum": 0},
        serveConfigV2=TEXT,
        serveService=core("Service"),
        serviceUnhealthySecondThreshold=INTEGER,
        suspend=FLAG,
        upgradeStrategy=fields(clusterUpgradeOptions=incremental, type=TEXT),
    )


def fields(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _choice(*values: str) -> Schema:
    return {**TEXT, "enum": list(values)}


def _count(default: int) -> Schema:
    return {**INTEGER, "default": default}
