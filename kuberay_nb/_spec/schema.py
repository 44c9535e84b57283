"""The fields of KubeRay v1.7's resources, and of Kubernetes' types in them, as OpenAPI schemas.

A type is written as its fields. Each is `name:type`, or only `name` for text. `name!` is required,
`[type]` is a list, `A|B` is a choice, and `type=1` has a default. Alpha options take any content.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

Schema = dict[str, Any]
CoreTypes = Callable[[str], Schema]

TEXT: Schema = {"type": "string"}
TEXTS: Schema = {"type": "array", "items": TEXT}
TEXT_MAP: Schema = {"type": "object", "additionalProperties": TEXT}
ANY: Schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
INT_OR_TEXT: Schema = {"x-kubernetes-int-or-string": True}
_INTEGER: Schema = {"type": "integer", "format": "int32"}
_DECIMAL = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
QUANTITY = {**INT_OR_TEXT, "pattern": rf"^{_DECIMAL}([KMGTPE]i|[numkMGTPE]|[eE]{_DECIMAL})?$"}

_SCALARS: dict[str, Schema] = {
    "text": TEXT,
    "int": _INTEGER,
    "unsigned": {**_INTEGER, "minimum": 0},
    "positive": {**_INTEGER, "minimum": 1},
    "long": {"type": "integer"},
    "number": {"type": "number"},
    "flag": {"type": "boolean"},
    "port": INT_OR_TEXT,
    "quantity": QUANTITY,
    "quantities": {"type": "object", "additionalProperties": QUANTITY},
    "map": TEXT_MAP,
    "any": ANY,
    "manager": {**TEXT, "enum": ["ray.io/kuberay-operator", "kueue.x-k8s.io/multikueue"]},
    "failed": {**TEXT, "enum": ["Failed"]},
}

_KINDS = ("RayCluster", "RayJob", "RayService")
_GROUP = "labels:map rayStartParams:map resources:map template!:PodTemplateSpec"
_POLICY = "DeleteCluster|DeleteWorkers|DeleteSelf|DeleteNone"
# A kind's name stands for its `spec`.
_RAY_TYPES = {
    "RayCluster": """authOptions:Auth autoscalerOptions:Autoscaler enableInTreeAutoscaling:flag
        gcsFaultToleranceOptions:FaultTolerance headGroupSpec!:Head headServiceAnnotations:map
        historyServerOptions:any managedBy:manager networkPolicy:any rayVersion suspend:flag
        tlsOptions:Tls upgradeStrategy:ClusterUpgrade workerGroupSpecs:[Workers]""",
    "Head": f"{_GROUP} enableIngress:flag headService:Service ingressOptions:any serviceType",
    "Workers": f"""groupName! {_GROUP} idleTimeoutSeconds:int maxReplicas!:int={2**31 - 1}
        minReplicas!:int=0 numOfHosts:int=1 priority:int=0 replicas:int=0 scaleStrategy:Scale
        suspend:flag""",
    "Scale": "workersToDelete:[text]",
    "Auth": "enableK8sTokenAuth:flag mode:disabled|token secretName",
    "Autoscaler": """args:[text] command:[text] env:[EnvVar] envFrom:[EnvFromSource]
        idleTimeoutSeconds:int image imagePullPolicy resources:ResourceRequirements
        securityContext:SecurityContext upscalingMode:Default|Aggressive|Conservative version:v1|v2
        volumeMounts:[VolumeMount]""",
    "FaultTolerance": """backend:redis|rocksdb externalStorageNamespace redisAddress
        redisPassword:Credential redisUsername:Credential storage:any""",
    "Credential": "value valueFrom:EnvVarSource",
    "Tls": "enabled:flag",
    "ClusterUpgrade": "type:Recreate|None",
    "RayJob": """activeDeadlineSeconds:int backoffLimit:int=0 clusterSelector:map
        deletionStrategy:Deletion entrypoint entrypointNumCpus:number entrypointNumGpus:number
        entrypointResources jobId managedBy:manager metadata:map preRunningDeadlineSeconds:positive
        rayClusterSpec:RayCluster runtimeEnvYAML shutdownAfterJobFinishes:flag
        submissionMode:text=K8sJobMode submitterConfig:Submitter
        submitterPodTemplate:PodTemplateSpec suspend:flag ttlSecondsAfterFinished:int=0""",
    "Deletion": "deletionRules:[DeletionRule] onFailure:OnEnd onSuccess:OnEnd",
    "DeletionRule": f"condition!:Outcome policy!:{_POLICY}",
    "Outcome": "jobDeploymentStatus:failed jobStatus:SUCCEEDED|FAILED ttlSeconds:unsigned=0",
    "OnEnd": f"policy:{_POLICY}",
    "Submitter": "backoffLimit:int",
    "RayService": """deploymentUnhealthySecondThreshold:int excludeHeadPodFromServeSvc:flag
        managedBy:manager rayClusterConfig!:RayCluster rayClusterDeletionDelaySeconds:unsigned
        serveConfigV2 serveService:Service serviceUnhealthySecondThreshold:int suspend:flag
        upgradeStrategy:ServiceUpgrade""",
    "ServiceUpgrade": "clusterUpgradeOptions:Incremental type",
    "Incremental": """gatewayClassName! intervalSeconds!:int maxSurgePercent:int=100
        stepSizePercent!:int""",
}

_RARE_VOLUMES = """awsElasticBlockStore azureDisk azureFile cephfs cinder downwardAPI fc flexVolume
    flocker gcePersistentDisk gitRepo glusterfs image iscsi photonPersistentDisk portworxVolume
    projected quobyte rbd scaleIO storageos vsphereVolume"""
_SECURITY = """appArmorProfile:any runAsGroup:long runAsNonRoot:flag runAsUser:long
    seLinuxOptions:any seccompProfile:any windowsOptions:any"""
_CORE_TYPES = {
    "ObjectMeta": """name namespace labels:map annotations:map finalizers:[text] generateName uid
        resourceVersion generation:long creationTimestamp deletionTimestamp selfLink
        deletionGracePeriodSeconds:long ownerReferences:[any] managedFields:[any]""",
    "Meta": "name namespace labels:map annotations:map finalizers:[text]",
    "PodTemplateSpec": "metadata:Meta spec:PodSpec",
    "PodSpec": """containers!:[Container] initContainers:[Container] ephemeralContainers:[any]
        volumes:[Volume] nodeSelector:map nodeName affinity:Affinity tolerations:[Toleration]
        topologySpreadConstraints:[any] schedulerName schedulingGates:[any] schedulingGroup:any
        priority:int priorityClassName preemptionPolicy runtimeClassName overhead:quantities
        resources:ResourceRequirements resourceClaims:[any] restartPolicy:Always|OnFailure|Never
        activeDeadlineSeconds:long terminationGracePeriodSeconds:long readinessGates:[any] os:any
        serviceAccount serviceAccountName automountServiceAccountToken:flag imagePullSecrets:[Name]
        securityContext:PodSecurityContext hostIPC:flag hostNetwork:flag hostPID:flag
        hostUsers:flag shareProcessNamespace:flag hostname hostnameOverride subdomain
        setHostnameAsFQDN:flag hostAliases:[any] dnsConfig:any enableServiceLinks:flag
        dnsPolicy:ClusterFirst|ClusterFirstWithHostNet|Default|None""",
    "Container": """name! image imagePullPolicy:Always|IfNotPresent|Never command:[text] args:[text]
        workingDir env:[EnvVar] envFrom:[EnvFromSource] ports:[Port] resources:ResourceRequirements
        resizePolicy:[any] restartPolicy restartPolicyRules:[any] volumeMounts:[VolumeMount]
        volumeDevices:[any] livenessProbe:Probe readinessProbe:Probe startupProbe:Probe
        lifecycle:Lifecycle securityContext:SecurityContext stdin:flag stdinOnce:flag tty:flag
        terminationMessagePath terminationMessagePolicy""",
    "Name": "name",
    "EnvVar": "name! value valueFrom:EnvVarSource",
    "EnvVarSource": """secretKeyRef:Key configMapKeyRef:Key fieldRef:FieldRef fileKeyRef:any
        resourceFieldRef:any""",
    "Key": "name key! optional:flag",
    "FieldRef": "apiVersion fieldPath!",
    "EnvFromSource": "prefix configMapRef:Source secretRef:Source",
    "Source": "name optional:flag",
    "Port": "containerPort!:int name protocol:TCP|UDP|SCTP hostIP hostPort:int",
    "ResourceRequirements": "requests:quantities limits:quantities claims:[any]",
    "VolumeMount": """name! mountPath! readOnly:flag recursiveReadOnly subPath subPathExpr
        mountPropagation""",
    "Probe": """exec:Exec httpGet:HttpGet tcpSocket:any grpc:any initialDelaySeconds:int
        periodSeconds:int timeoutSeconds:int successThreshold:int failureThreshold:int
        terminationGracePeriodSeconds:long""",
    "Exec": "command:[text]",
    "HttpGet": "host path port!:port scheme httpHeaders:[any]",
    "Lifecycle": "postStart:Hook preStop:Hook stopSignal",
    "Hook": "exec:Exec httpGet:HttpGet tcpSocket:any sleep:any",
    "SecurityContext": f"""{_SECURITY} allowPrivilegeEscalation:flag capabilities:any procMount
        privileged:flag readOnlyRootFilesystem:flag""",
    "PodSecurityContext": f"""{_SECURITY} fsGroup:long fsGroupChangePolicy seLinuxChangePolicy
        supplementalGroups:[long] supplementalGroupsPolicy sysctls:[any]""",
    "Toleration": """key operator value effect:NoSchedule|PreferNoSchedule|NoExecute|
        tolerationSeconds:long""",
    "Affinity": "nodeAffinity:NodeAffinity podAffinity:PodAffinity podAntiAffinity:PodAffinity",
    "NodeAffinity": """requiredDuringSchedulingIgnoredDuringExecution:NodeSelector
        preferredDuringSchedulingIgnoredDuringExecution:[any]""",
    "NodeSelector": "nodeSelectorTerms!:[NodeTerm]",
    "NodeTerm": "matchExpressions:[Requirement] matchFields:[Requirement]",
    "Requirement": "key! operator!:In|NotIn|Exists|DoesNotExist|Gt|Lt values:[text]",
    "PodAffinity": """requiredDuringSchedulingIgnoredDuringExecution:[any]
        preferredDuringSchedulingIgnoredDuringExecution:[any]""",
    "Volume": """name! emptyDir:EmptyDir ephemeral:Ephemeral persistentVolumeClaim:ClaimSource
        configMap:ConfigMapSource secret:SecretSource csi:Csi hostPath:HostPath nfs:Nfs """
    + " ".join(f"{name}:any" for name in _RARE_VOLUMES.split()),
    "EmptyDir": "medium sizeLimit:quantity",
    "Ephemeral": "volumeClaimTemplate:ClaimTemplate",
    "ClaimTemplate": "metadata:Meta spec!:ClaimSpec",
    "ClaimSpec": """accessModes:[ReadWriteOnce|ReadOnlyMany|ReadWriteMany|ReadWriteOncePod]
        resources:ClaimResources storageClassName volumeMode volumeName selector:any dataSource:any
        dataSourceRef:any volumeAttributesClassName""",
    "ClaimResources": "requests:quantities limits:quantities",
    "ClaimSource": "claimName! readOnly:flag",
    "ConfigMapSource": "name defaultMode:int items:[any] optional:flag",
    "SecretSource": "secretName defaultMode:int items:[any] optional:flag",
    "Csi": "driver! fsType readOnly:flag volumeAttributes:map nodePublishSecretRef:Name",
    "HostPath": "path! type",
    "Nfs": "server! path! readOnly:flag",
    "Service": "apiVersion kind metadata:Meta spec:any status:any",
}


@cache
def schema_of(kind: str) -> Schema:
    """The schema of a whole manifest."""
    return fields(
        *("kind", "metadata", "spec"),
        apiVersion=TEXT,
        kind={**TEXT, "enum": [kind]},
        metadata=_core_type("ObjectMeta"),
        spec=_schema(kind, _core_type),
        status=ANY,
    )


def spec_schemas(core: CoreTypes) -> dict[str, Schema]:
    """The schema of `spec` by kind, with Kubernetes' own types as `core` gives them."""
    return {kind: _schema(kind, core) for kind in _KINDS}


def fields(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


@cache
def _core_type(name: str) -> Schema:
    return _object(_CORE_TYPES[name], _core_type)


def _object(written: str, core: CoreTypes) -> Schema:
    entries = [entry.partition(":") for entry in written.split()]
    return fields(
        *(name[:-1] for name, _, _ in entries if name.endswith("!")),
        **{name.rstrip("!"): _schema(kind or "text", core) for name, _, kind in entries},
    )


def _schema(written: str, core: CoreTypes) -> Schema:
    name, _, default = written.partition("=")
    if default:
        return {**_SCALARS[name], "default": int(default) if default.isdecimal() else default}
    if name.startswith("["):
        return {"type": "array", "items": _schema(name[1:-1], core)}
    if "|" in name:
        return {**TEXT, "enum": name.split("|")}
    if name in _RAY_TYPES:
        return _object(_RAY_TYPES[name], core)
    return _SCALARS.get(name) or core(name)
