"""Check a manifest against the CRD schema, and suggest names for unknown fields."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._spec import schema
from kuberay_nb._spec.schema import Schema

_SCALARS: dict[str, Schema] = {
    "text": schema.TEXT,
    "int": schema.INTEGER,
    "long": {"type": "integer"},
    "flag": schema.FLAG,
    "port": schema.INT_OR_TEXT,
    "quantity": schema.QUANTITY,
    "quantities": {"type": "object", "additionalProperties": schema.QUANTITY},
    "map": schema.TEXT_MAP,
    "any": schema.ANY,
}
_RARE_VOLUMES = """awsElasticBlockStore azureDisk azureFile cephfs cinder downwardAPI fc flexVolume
    flocker gcePersistentDisk gitRepo glusterfs image iscsi photonPersistentDisk portworxVolume
    projected quobyte rbd scaleIO storageos vsphereVolume"""
_SECURITY = """appArmorProfile:any runAsGroup:long runAsNonRoot:flag runAsUser:long
    seLinuxOptions:any seccompProfile:any windowsOptions:any"""
# Kubernetes' own types. An entry is `name:type`, or `name` for text; `!` marks a required field,
# `[type]` is a list, and `A|B` is a choice.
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

TYPES: dict[str | None, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), "a list"),
    "object": ((dict,), "a mapping"),
    None: ((str, int), "text or a whole number"),
}
# Names from older KubeRay, from its Helm chart or from a neighbouring type.
_MISTAKEN_FOR = {
    "name": ("groupName", "secretName", "claimName"),
    "head": ("headGroupSpec",),
    "headGroup": ("headGroupSpec",),
    "workerGroups": ("workerGroupSpecs",),
    "rayClusterSpec": ("rayClusterConfig",),
    "rayClusterConfig": ("rayClusterSpec",),
    "rayStartParameters": ("rayStartParams",),
    "enableAutoscaling": ("enableInTreeAutoscaling",),
    "runtimeEnv": ("runtimeEnvYAML",),
    "storageClass": ("storageClassName",),
}
_COUNTS = ("replicas", "minReplicas", "maxReplicas", "numOfHosts")


@dataclass(frozen=True)
class SchemaField:
    """A field, written or not, and what the schema expects there."""

    field: Field
    expected: Schema

    @property
    def known(self) -> Mapping[str, Schema]:
        known: Mapping[str, Schema] = self.expected.get("properties", {})
        return known

    @property
    def is_mistyped(self) -> bool:
        """Whether the value has the wrong type. A null is wrong only in a list."""
        if not self.field:
            return isinstance(self.field.path[-1], int)
        return type(self.field.value) not in TYPES[self.expected.get("type")][0]

    def child(self, name: str) -> SchemaField:
        inner = self.known.get(name, self.expected.get("additionalProperties", {}))
        return SchemaField(self.field[name], inner)

    def walk(self) -> Iterator[SchemaField]:
        yield self
        for item in self.field.items if "items" in self.expected else ():
            yield from SchemaField(item, self.expected["items"]).walk()
        for name in self.field.entries:
            if (child := self.child(name)).expected:
                yield from child.walk()


def schema_fields(resource: Resource) -> Iterator[SchemaField]:
    """Yield every field of the manifest that the schema describes."""
    return SchemaField(resource.top, schema_of(resource.kind)).walk()


@cache
def schema_of(kind: str) -> Schema:
    return schema.fields(
        "kind",
        "metadata",
        "spec",
        apiVersion=schema.TEXT,
        kind={**schema.TEXT, "enum": [kind]},
        metadata=_core_type("ObjectMeta"),
        spec=schema.spec_schemas(_core_type)[kind],
        status=schema.ANY,
    )


def unknown_fields(resource: Resource) -> Iterator[tuple[Field, SchemaField]]:
    """Yield each field that the schema does not allow where it is, with its parent."""
    for place in schema_fields(resource):
        for name, child in place.field.entries.items():
            # The API server ignores a null, such as the creationTimestamp that Go programs write.
            is_unknown = place.known and name not in place.known
            if child and (is_unknown or _is_overindented(child, place)):
                yield child, place


def similar_field(unknown: Field, parent: SchemaField) -> SchemaField | None:
    """Return the known field that an unknown one is probably a misspelling of."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    by_letters, typed = {letters(name): name for name in parent.known}, letters(unknown.key)
    # A longer name that contains a known one, such as rayVersionPolicy, is more likely new.
    close = difflib.get_close_matches(typed, by_letters, cutoff=0.8)
    names = [name for name in _MISTAKEN_FOR.get(unknown.key, ()) if name in parent.known]
    names += [by_letters[name] for name in close if abs(len(name) - len(typed)) <= 2]
    return parent.child(names[0]) if names else None


def right_locations(resource: Resource, unknown: Field, parent: SchemaField) -> list[SchemaField]:
    """List the nearest places that take a field of this name and shape, the likeliest first."""
    if location := _map_for(unknown, parent):
        return [location.child(unknown.key)]

    def shared_steps(place: SchemaField) -> int:
        pairs = zip(place.field.path, unknown.path, strict=False)
        return next((i for i, (a, b) in enumerate(pairs) if a != b), len(place.field.path))

    own = next((group.spec for group in resource.groups if unknown.is_inside(group.spec)), None)
    others = [group.spec for group in resource.groups if own and group.spec is not own]
    locations = [
        location
        for place in schema_fields(resource)
        if isinstance(place.field.value, Mapping)
        and not any(place.field.is_inside(other) for other in others)
        for location in _locations_in(place, unknown)
        if not location.field.is_inside(unknown)
    ]
    nearest = max(map(shared_steps, locations), default=0)
    # A Pod may have resources of its own, but the operator reads only its container's.
    return sorted(
        (location for location in locations if shared_steps(location) == nearest),
        key=lambda location: (_is_of_whole_pod(location.field), len(location.field.path)),
    )


@cache
def _core_type(name: str) -> Schema:
    if name.startswith("["):
        return {"type": "array", "items": _core_type(name[1:-1])}
    if "|" in name:
        return {**schema.TEXT, "enum": name.split("|")}
    if name in _SCALARS:
        return _SCALARS[name]
    entries = [entry.partition(":") for entry in _CORE_TYPES[name].split()]
    return schema.fields(
        *(field[:-1] for field, _, _ in entries if field.endswith("!")),
        **{field.rstrip("!"): _core_type(kind or "text") for field, _, kind in entries},
    )


def _is_of_whole_pod(field: Field) -> bool:
    return ("template", "spec", "resources") in (field.path[-3:], field.path[-4:-1])


def _locations_in(place: SchemaField, unknown: Field, depth: int = 0) -> Iterator[SchemaField]:
    """Yield where a field could go: in this mapping, or up to two unwritten levels below it."""
    for child in map(place.child, place.known):
        is_nested = child.expected.get("type") in ("object", "array")
        if child.field.key == unknown.key and is_nested == isinstance(unknown.value, dict | list):
            yield child
        elif not child.field and depth < 2:
            yield from _locations_in(child, unknown, depth + 1)


def _is_overindented(entry: Field, parent: SchemaField) -> bool:
    """Whether a field is indented so far that it became an entry of the map above it."""
    if "additionalProperties" not in parent.expected:
        return False
    is_nested = isinstance(entry.value, dict | list)
    if parent.field.key == "rayStartParams":
        return entry.key in _COUNTS or (is_nested and entry.key == "template")
    return is_nested


def _map_for(unknown: Field, parent: SchemaField) -> SchemaField | None:
    """Return the map that an entry fell out of, by being indented too little."""
    if isinstance(unknown.value, dict | list):
        return None
    is_qualified = "/" in unknown.key
    belongs = {
        "limits": is_qualified or unknown.key in ("cpu", "memory", "ephemeral-storage"),
        "nodeSelector": is_qualified,
        "rayStartParams": "-" in unknown.key and not is_qualified,
    }
    return next((parent.child(name) for name in parent.known if belongs.get(name)), None)
