"""What the operator validates in a RayCluster: names, replica counts and options."""

from __future__ import annotations

import re
from collections.abc import Collection

from kuberay_nb._core import labels
from kuberay_nb._core.arguments import DNS_LABEL, is_label
from kuberay_nb._core.manifest import replica_bounds
from kuberay_nb._doctor.field import Field, Problems, json_mapping, shell_word
from kuberay_nb._doctor.resource import TLS_ENV, TOKEN_ENV, RayGroup, Resource, mount_of
from kuberay_nb._doctor.rule import group_rule, rule
from kuberay_nb._spec import images
from kuberay_nb._spec.options.autoscaler import FIRST_TO_COUNT_SLICES, V2_SWITCH, WHOLE_SLICES
from kuberay_nb._spec.options.cluster import longest_name
from kuberay_nb._spec.options.container import AUTH_MODE_ENV, AUTH_TOKEN_ENV
from kuberay_nb._spec.spill_volume import RAY_TEMP_DIR

_LONGEST_LABEL = 63

_FIRST_WITH_PRIORITY = _FIRST_WITH_RESTARTS = (2, 56)
_READS_REQUESTS = (2, 41)
_LAUNCHES_AT_ONCE = 10

_GATES = {
    "networkPolicy": "RayClusterNetworkPolicy",
    "tlsOptions": "RayClusterMTLS",
    "historyServerOptions": "RayClusterHistoryServer",
}
_ACCOUNT_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_ROCKSDB_ENV = ("RAY_gcs_storage", "RAY_gcs_storage_path")
_COLLECTOR = "ray-history-collector"
_COLLECTOR_ENV = (
    *("POD_IP", "FQ_RAY_IP", "RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE"),
    *("RAY_ROLE", "OWNER_KIND", "OWNER_NAME", "EVENTS_PORT"),
)
_REDIS_FIELDS = ("redisAddress", "redisUsername", "redisPassword", "externalStorageNamespace")
_UNRESTRICTED = {"DenyAllEgress": "ingressRules", "DenyAllIngress": "egressRules"}


@rule("invalid-name", "error", "Use lower-case letters, digits and hyphens, with a letter first.")
def invalid_name(resource: Resource) -> Problems:
    """The name of the resource, its namespace or a group is missing, or is not a DNS label."""
    name, namespace = resource.name, resource.top["metadata", "namespace"]
    if not name and not resource.top["metadata", "generateName"]:
        yield name.problem(f"The {resource.kind} has no name.")
    elif name and not (re.fullmatch(DNS_LABEL, name.text) and name.text[0].isalpha()):
        yield name.problem(f"{name.text!r} is not a DNS-1035 label, so KubeRay creates nothing.")
    if namespace.text and not is_dns_label(namespace.text):
        yield namespace.problem(f"No namespace can be named {namespace.text!r}.")
    for group in resource.workers:
        # The operator lower-cases Pod names, but the webhook does not lower-case host names.
        if group.is_multi_host_slice:
            derived = f"{group.name}-0-{group.hosts - 1}"
        else:
            derived = group.name.lower().replace(".", "-")
        if group.name and not is_dns_label(derived):
            yield group.spec["groupName"].problem(
                f"The name of {group} is not valid for its Pods.",
                "Shorten it." if len(derived) > _LONGEST_LABEL else None,
            )


@rule("name-too-long", "error", "Shorten the name.")
def name_too_long(resource: Resource) -> Problems:
    """The name is too long for the objects that are named after it, or for a slice's hosts."""
    has_slice = any(group.is_multi_host_slice for group in resource.workers)
    longest, length = longest_name(resource.kind), len(resource.name.text)
    limit = longest_name(resource.kind, is_multi_host=has_slice)
    if length > longest:
        why = f"KubeRay creates nothing for a {resource.kind} with more than {longest}."
    else:
        why = (
            "The TPU webhook shortens <name>-headless and the operator does not, so "
            "TPU_WORKER_HOSTNAMES names no Service, and JAX cannot reach the slice's other hosts."
        )
    if length > limit:
        message = f"The name is too long: it has {length} characters. {why}"
        yield resource.name.problem(message, f"Shorten it to {limit} characters.")


@rule("duplicate-group-name", "error", "Give each worker group a unique groupName.")
def duplicate_group_name(resource: Resource) -> Problems:
    """Two groups share a name, so the operator creates and deletes their Pods without end."""
    seen = {labels.HEAD_GROUP}
    for group in resource.workers:
        if group.name in seen:
            yield group.spec["groupName"].problem(
                f"Another group has the same name, {group.name!r}, so each counts the other's Pods "
                "as its own."
            )
        seen.add(group.name or labels.HEAD_GROUP)


@rule("invalid-label", "error", "Use at most 63 letters and digits, with - _ or . between them.")
def invalid_label(resource: Resource) -> Problems:
    """A label or node selector is malformed."""
    maps = [resource.labels]
    for group in resource.groups:
        maps += [group.spec["labels"], group.template["metadata", "labels"], group.selector]
    for key, value in (entry for mapping in maps for entry in mapping.entries.items()):
        if not is_label(key, value.text):
            yield value.problem(f"{key}: {value.text!r} is not a valid Kubernetes label.")


@group_rule("replica-bounds", "error", "Keep 0 ≤ minReplicas ≤ replicas ≤ maxReplicas.")
def replica_bounds_conflict(group: RayGroup) -> Problems:
    """`minReplicas` is above `maxReplicas`, a bound is negative, or `numOfHosts` is below 1."""
    for name in ("minReplicas", "maxReplicas"):
        if (group.spec[name].integer or 0) < 0:
            yield group.spec[name].problem(f"{name} of {group} is negative.")
    if (hosts := group.spec["numOfHosts"]).integer is not None and hosts.value < 1:
        yield hosts.problem(
            f"numOfHosts is below 1, so {group} gets no Pods.", "Make it 1 or more."
        )
    least, most = replica_bounds(group.spec.value)
    if least > most >= 0:
        yield group.spec["minReplicas"].problem(
            f"minReplicas of {group} is {least}, above its maxReplicas of {most}. KubeRay creates "
            "nothing, or before 1.6 quietly uses the maximum."
        )


@group_rule("replicas-clamped", "warning", "Move replicas between the bounds, or widen them.")
def replicas_clamped(group: RayGroup) -> Problems:
    """`replicas` is outside its bounds, so the operator silently uses another count."""
    replicas, (least, most) = group.spec["replicas"], replica_bounds(group.spec.value)
    if replicas.integer is not None and least <= most and not least <= replicas.integer <= most:
        used = min(max(replicas.integer, least), most)
        yield replicas.problem(
            f"replicas of {group} is {replicas.integer}, but its bounds make that {used}.",
            set_to=used,
        )


@rule("autoscaler-off", "warning", "Set enableInTreeAutoscaling: true.")
def autoscaler_off(resource: Resource) -> Problems:
    """The design counts on the autoscaler, but does not turn it on."""
    switch = resource.cluster["enableInTreeAutoscaling"]
    if not switch and resource.cluster["autoscalerOptions"].entries:
        yield switch.problem("autoscalerOptions has no effect, as the autoscaler is off.")
    for group in resource.workers if not resource.autoscaled else ():
        stated = (group.spec[name] for name in ("replicas", "suspend"))
        if group.spec.entries and not group.replicas and not any(stated):
            yield group.spec["replicas"].problem(
                f"Without replicas or the autoscaler, {group} never gets a Pod.",
                "Set replicas, or enableInTreeAutoscaling: true.",
            )
        elif not switch and group.spec["maxReplicas"].integer and _has_no_cpus(resource):
            yield group.spec["replicas"].problem(
                f"Nothing scales {group} up from 0, as the autoscaler is off, and the head has "
                f"num-cpus 0, so the {resource.kind}'s tasks wait for ever.",
                "Raise replicas above 0, or set enableInTreeAutoscaling: true.",
            )


@group_rule("autoscaler-crashes", "error", "Set a CPU limit, or num-cpus in rayStartParams.")
def autoscaler_crashes(group: RayGroup) -> Problems:
    """The autoscaler cannot work out a group's CPUs or custom resources."""
    if not (group.resource.autoscaled and group.container):
        return
    resources, own = group.container["resources"], group.resource.cluster["autoscalerOptions"]
    stated = group.params["num-cpus"] or group.spec["resources", "CPU"]
    version = images.image_ray_version((own["image"] or group.resource.head.image).text)
    if not (stated or group.limit("cpu")):
        yield resources.problem(
            f"The autoscaler cannot tell how many CPUs a Pod of {group} has, as it has neither "
            "CPU limits nor num-cpus, so its container in the head Pod crashes."
        )
    elif not (stated or resources["limits", "cpu"]) and images.is_before(version, _READS_REQUESTS):
        yield resources["limits", "cpu"].problem(
            f"The autoscaler of Ray {version} does not read requests, and {group} has neither a "
            "CPU limit nor num-cpus, so its container in the head Pod crashes.",
            set_to=group.limit("cpu").value,
        )
    custom = group.params["resources"]
    if any(type(n) is not int for n in (json_mapping(shell_word(custom.text)) or {}).values()):
        message = "The autoscaler takes only whole amounts of a custom resource."
        yield custom.problem(message, "Write whole numbers, without quotes.")


@rule("autoscaler-cut-off", "warning", "Leave this setting at its default.")
def autoscaler_cut_off(resource: Resource) -> Problems:
    """The autoscaler's container lacks the head's TLS, token, port or folder."""
    head, options = resource.head, resource.cluster["autoscalerOptions"]
    if not resource.autoscaled:
        return
    if head.uses_tls:
        yield from _not_given_to_autoscaler(head, "TLS", TLS_ENV)
    if head.auth_mode == "token" and resource.cluster["authOptions", "mode"].text != "token":
        yield from _not_given_to_autoscaler(head, "a token", (AUTH_MODE_ENV, *TOKEN_ENV))
    mounted = head.pod["automountServiceAccountToken"]
    if mounted.value is False and not mount_of(options, _ACCOUNT_TOKEN):
        yield mounted.problem(
            "The autoscaler adds Pods with the head's service account token, and this leaves it "
            "none, so its container crashes.",
            "Remove this from the head; workers can keep it.",
            severity="error",
        )
    if options["command"] or options["args"]:
        return
    if (port := head.params["port"]).text not in ("", "6379"):
        yield port.problem(f"The autoscaler looks for Ray on port 6379, not on {port.text}.")
    own, its = (
        container["volumeMounts"].named(RAY_TEMP_DIR, key="mountPath")["name"]
        for container in (head.container, options)
    )
    if own and own.text != (shared := its.text or "ray-logs"):
        yield own.problem(
            f"The autoscaler mounts {shared} at {RAY_TEMP_DIR} and Ray mounts {own.text}, so the "
            "autoscaler's logs and events reach neither the dashboard nor a driver.",
            f"Name the volume {shared}.",
        )


@rule("autoscaler-conflict", "error", "Remove the setting, or enable what it needs.")
def autoscaler_conflict(resource: Resource) -> Problems:
    """The autoscaler's settings clash with others, so the operator rejects them."""
    options, switch = resource.cluster["autoscalerOptions"], resource.head.env(V2_SWITCH)
    switched_on = switch["value"].text in ("1", "true")
    if switched_on and not resource.autoscaled:
        yield switch.problem(f"{V2_SWITCH} is set, but enableInTreeAutoscaling is not.")
    if switch and options["version"] and resource.autoscaled:
        yield switch.problem(
            f"Both {V2_SWITCH} and autoscalerOptions.version are set.", "Remove the variable."
        )
    if reserved := options["env"].named("KUBERAY_GEN_AUTOSCALER_START_CMD"):
        yield reserved.problem(f"Only the operator may set {reserved['name'].text}.", "Remove it.")
    for holder in (options, *(group.spec for group in resource.workers)):
        if ((timeout := holder["idleTimeoutSeconds"]).integer or 0) < 0:
            yield timeout.problem("The timeout is negative.", "Make it 0 or more.")
    for group in resource.groups:
        yield from _group_conflicts(group, v2=switched_on or options["version"].text == "v2")


@rule("autoscaler-miscounts", "warning", "Use Ray 2.51 or later, with autoscaler v2.")
def autoscaler_miscounts(resource: Resource) -> Problems:
    """The autoscaler would add too many multi-host slices, or none."""
    options, groups = resource.cluster["autoscalerOptions"], resource.workers
    scaled = [
        g for g in groups if g.hosts > 1 and replica_bounds(g.spec.value)[0] < g.most_replicas
    ]
    if not (resource.autoscaled and scaled):
        return
    group = max(scaled, key=lambda group: group.hosts)
    is_off = resource.head.env(V2_SWITCH)["value"].text.lower() in ("0", "false")
    is_v1 = is_off or options["version"].text == "v1"
    if is_v1 or resource.ray_is_before(FIRST_TO_COUNT_SLICES):
        which = "Autoscaler v1" if is_v1 else f"The autoscaler of Ray {resource.ray_version}"
        yield group.spec["numOfHosts"].problem(
            f"{which} takes each host for a slice, so it gives {group} {group.hosts} slices where "
            "one is wanted, up to maxReplicas.",
            None
            if resource.ray_is_before(FIRST_TO_COUNT_SLICES)
            else f"Set autoscalerOptions.version: v2{f', and remove {V2_SWITCH}' * is_off}.",
        )
    elif (mode := options["upscalingMode"]).text == "Conservative":
        message = f"Conservative starts with one Pod, which rounds down to no slice of {group}."
        yield mode.problem(message, "Remove it.", set_to=None)
    elif group.hosts > _LAUNCHES_AT_ONCE and not options["env"].named(WHOLE_SLICES["name"]):
        env = [*(entry.value for entry in options["env"].items), dict(WHOLE_SLICES)]
        yield options["env"].problem(
            f"The autoscaler asks for {_LAUNCHES_AT_ONCE} Pods at a time and rounds down to whole "
            f"slices, so it never adds one of {group.hosts} hosts to {group}.",
            "Set {name} to {value} in autoscalerOptions.env.".format(**WHOLE_SLICES),
            set_to=env,
        )


@rule("fault-tolerance-conflict", "error", "Keep all of it in gcsFaultToleranceOptions.")
def fault_tolerance_conflict(resource: Resource) -> Problems:
    """GCS fault tolerance is set up in two ways at once, or only in part."""
    head, options = resource.head, resource.cluster["gcsFaultToleranceOptions"]
    switch, address = resource.annotations[labels.FT_ENABLED], head.env("RAY_REDIS_ADDRESS")
    namespace = resource.annotations[labels.STORAGE_NAMESPACE]
    older = [field for field in (switch, namespace, head.params["redis-password"]) if field.text]
    older += [variable["name"] for variable in (head.env("REDIS_PASSWORD"), address) if variable]
    for setting in older if options else ():
        name = setting.text if setting.key == "name" else setting.key
        yield setting.problem(f"{name} cannot be used together with gcsFaultToleranceOptions.")
    if address and not options and switch.text.lower() != "true":
        yield address.problem("RAY_REDIS_ADDRESS is set, but fault tolerance is off.")
    wanted = switch if switch.text.lower() == "true" else options
    has_store = address or options["redisAddress"].text or options["backend"].text == "rocksdb"
    if wanted and not (has_store or head.container["envFrom"] or (any(older) and options)):
        yield wanted.warning(
            "Fault tolerance is on, but no Redis address is given, so a restarted head loses "
            "all state.",
            "Set gcsFaultToleranceOptions.redisAddress, and drop the annotation if there is one.",
        )
    shared = options["externalStorageNamespace"] or namespace
    is_upgraded = (
        resource.kind == "RayService" and resource.spec["upgradeStrategy", "type"].text != "None"
    )
    if wanted and shared.text and is_upgraded:
        yield shared.warning(
            "In an upgrade the old and the new cluster share this namespace in Redis, so the new "
            "one takes the old one's state for its own, and gets traffic before it is ready.",
            "Remove it: each cluster then gets its own, which a restarted head still finds.",
        )
    if user := head.params["redis-username"] or head.env("REDIS_USERNAME"):
        yield user.problem("The Redis user belongs in gcsFaultToleranceOptions.redisUsername.")
    if options["backend"].text == "rocksdb":
        yield from _rocksdb_conflicts(resource, options)
    elif options["storage"]:
        yield options["storage"].problem("storage is only for the rocksdb backend.", "Remove it.")


@rule("option-conflict", "error", "Remove the setting.")
def option_conflict(resource: Resource) -> Problems:
    """The upgrade, TLS, network policy or history server options clash with other settings."""
    cluster = resource.cluster
    if cluster["upgradeStrategy", "type"] and resource.kind != "RayCluster":
        strategy = cluster["upgradeStrategy"]
        message = f"The cluster of a {resource.kind} cannot have its own upgradeStrategy."
        yield strategy.problem(message, set_to=None)
    if cluster["tlsOptions", "enabled"].is_true:
        for container in [*(g.container for g in resource.groups), cluster["autoscalerOptions"]]:
            yield from _reserved(container, "tlsOptions", TLS_ENV, ("ray-tls", "/etc/ray/tls"))
    yield from _network_conflicts(resource, cluster["networkPolicy"])
    if cluster["historyServerOptions"]:
        yield from _collector_conflicts(resource)


@rule("needs-feature-gate", "note", "Check that the operator runs with that gate on.")
def needs_feature_gate(resource: Resource) -> Problems:
    """An alpha option is used; without its gate the operator creates nothing."""
    if resource.top["status"].entries:
        return
    for name, gate in _GATES.items():
        if option := resource.cluster[name]:
            yield option.problem(f"{name} needs KubeRay 1.7 with the feature gate {gate}.")
    if (backend := resource.cluster["gcsFaultToleranceOptions", "backend"]).text == "rocksdb":
        yield backend.problem(
            "rocksdb needs KubeRay 1.7 with the feature gate GCSFaultToleranceEmbeddedStorage."
        )


def is_dns_label(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and bool(re.fullmatch(DNS_LABEL, text))


def _has_no_cpus(resource: Resource) -> bool:
    """Whether a job or service has nowhere to run tasks. A RayCluster may be at zero on purpose."""
    is_idle = resource.kind != "RayCluster" and not any(g.replicas for g in resource.workers)
    return is_idle and resource.head.params["num-cpus"].text == "0"


def _not_given_to_autoscaler(head: RayGroup, what: str, names: Collection[str]) -> Problems:
    """The operator gives the autoscaler the head's image, but none of its variables or mounts."""
    options = head.resource.cluster["autoscalerOptions"]
    variables = [variable for variable in map(head.env, names) if variable]
    env = [v for v in variables if not options["env"].named(v["name"].text)]
    paths = [(options["env"].named(v["name"].text) or v)["value"].text for v in variables]
    held = (
        head.mount_of(path) for path in paths if path[:1] == "/" and not mount_of(options, path)
    )
    mounts = {m["mountPath"].text: m for m in held if m and m["mountPath"].text != RAY_TEMP_DIR}
    lacking = [*(v["name"].text for v in env), *(f"the mount at {path}" for path in mounts)]
    if not lacking or head.resource.cluster["tlsOptions"]:
        return
    edits = [
        options[key].set_to([item.value for item in (*options[key].items, *added)])
        for key, added in (("env", env), ("volumeMounts", list(mounts.values())))
        if added
    ]
    # A token that is written out is not copied, so that it stays in one place.
    is_copied = not (options["envFrom"] or (head.env(AUTH_TOKEN_ENV)["value"] and what != "TLS"))
    yield options.problem(
        f"The head uses {what}, but the autoscaler's container lacks {', '.join(lacking)}, so it "
        "cannot reach the head and nothing scales.",
        "Repeat them in autoscalerOptions, under env and volumeMounts.",
        severity=None if options["envFrom"] else "error",
        edits=edits if is_copied else [],
    )


def _group_conflicts(group: RayGroup, *, v2: bool) -> Problems:
    resource, policy = group.resource, group.pod["restartPolicy"]
    use_v2 = "Set autoscalerOptions.version: v2, or remove it."
    if resource.head.env(V2_SWITCH):
        use_v2 = f"Set {V2_SWITCH} to 1 on the head, or remove this."
    if group.spec["suspend"].is_true and resource.autoscaled:
        yield group.spec["suspend"].problem(
            "A group cannot be suspended while the autoscaler is on.", "Set maxReplicas: 0 instead."
        )
    if group.spec["idleTimeoutSeconds"] and not v2:
        message = "A group's own idleTimeoutSeconds needs autoscaler v2."
        yield group.spec["idleTimeoutSeconds"].problem(message, use_v2)
    declared = images.version_tuple(resource.cluster["rayVersion"].text) or (0, 0)
    if group.spec["priority"].integer and (not v2 or declared < _FIRST_WITH_PRIORITY):
        message = "A group's priority needs autoscaler v2, and a rayVersion of 2.56.0 or later."
        yield group.spec["priority"].problem(message)
    by_option = resource.cluster["autoscalerOptions", "version"].text == "v2"
    restarts = policy.text not in ("", "Never")
    if restarts and resource.autoscaled and (by_option or not group.is_head):
        which = "Autoscaler v2" if by_option else "The autoscaler"
        yield policy.problem(
            f"{which} needs restartPolicy Never, but {group} has {policy.text}.",
            "Write restartPolicy: Never.",
            # The operator lets the rest pass, as KubeRay 1.8 does v2 with a newer Ray.
            severity=None if by_option and declared < _FIRST_WITH_RESTARTS else "warning",
            set_to="Never",
        )


def _reserved(
    container: Field, option: str, variables: Collection[str], mount: Collection[str] = ()
) -> Problems:
    """Report variables, and a `mount` name or path, that the operator sets up for an option."""
    taken = [env["name"] for env in container["env"].items if env["name"].text in variables]
    for mounted in container["volumeMounts"].items:
        taken += [mounted[key] for key in ("name", "mountPath") if mounted[key].text in mount][:1]
    for field in taken:
        yield field.problem(f"With {option}, the operator sets up {field.text}.", "Remove yours.")


def _rocksdb_conflicts(resource: Resource, options: Field) -> Problems:
    for name in _REDIS_FIELDS:
        if options[name].value:
            yield options[name].problem(f"{name} is only for the redis backend.", "Remove it.")
    storage = options["storage"]
    of_a_new_claim = (storage[name] for name in ("size", "storageClassName", "accessModes"))
    if storage["claimName"] and any(of_a_new_claim):
        yield storage["claimName"].problem(
            "An existing claim has its own size, class and access modes.",
            "Keep either claimName or the rest.",
        )
    head = resource.head
    yield from _reserved(head.container, "rocksdb", _ROCKSDB_ENV, ("gcs-storage", "/data/gcs"))
    if volume := head.volumes.named("gcs-storage"):
        yield volume.problem("With rocksdb, the operator adds gcs-storage.", "Rename yours.")


def _network_conflicts(resource: Resource, policy: Field) -> Problems:
    mode, by_group = policy["mode"].text, policy["workerGroups"].items
    for holder in (policy["head"], policy["worker"], *by_group) if mode in _UNRESTRICTED else ():
        if (rules := holder[_UNRESTRICTED[mode]]).items:
            yield rules.problem(f"{mode} leaves this direction open, so it takes no {rules.key}.")
    for name in (entry["groupName"] for entry in by_group):
        if all(group.name != name.text for group in resource.workers):
            yield name.problem(f"There is no worker group {name.text!r}.", "Correct the name.")


def _collector_conflicts(resource: Resource) -> Problems:
    collector = resource.cluster["historyServerOptions", "collectorOptions"]
    if not collector["image"].text:
        yield collector["image"].problem("The collector has no image.", "Add its image.")
    elif not collector["env"].named("STORAGE_BACKEND")["value"].text:
        yield collector["env"].problem(
            "The collector has no storage backend.", "Give STORAGE_BACKEND a literal value."
        )
    yield from _reserved(collector, "historyServerOptions", _COLLECTOR_ENV)
    for group in resource.groups:
        if own := group.pod["containers"].named(_COLLECTOR):
            yield own["name"].problem(f"The operator adds {_COLLECTOR}.", "Rename yours.")
