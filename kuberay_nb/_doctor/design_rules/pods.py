"""Pod templates that pass the CRD, but from which no Pod is made, or none that starts."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kuberay_nb._doctor.design_rules.cluster import is_dns_label
from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.resource import PROBES, RayGroup, claim_template
from kuberay_nb._doctor.rule import group_rule
from kuberay_nb._doctor.scheduling import REQUIRED_AFFINITY

_IMAGE = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@\w+:[0-9a-f]{32,})?", re.ASCII
)
_PORT_NAME = re.compile(r"(?=.*[a-z])(?!.*--)[a-z0-9]([-a-z0-9]{0,13}[a-z0-9])?")
_FIELD_PATHS = ("status.podIP", "status.hostIP", "spec.nodeName", "spec.serviceAccountName")
_POD_FIELDS = {path.lower(): path for path in _FIELD_PATHS}
_PROBE_ACTIONS = ("exec", "httpGet", "tcpSocket", "grpc")


@group_rule("invalid-image", "error", "Write an image such as rayproject/ray:2.56.0-py311.")
def invalid_image(group: RayGroup) -> Problems:
    """A container has no image, or a malformed one."""
    for image in (container["image"] for container in group.containers if container.entries):
        if not image.text:
            yield image.problem(f"A container of {group} has no image.")
        elif not _IMAGE.fullmatch(image.text):
            yield image.problem(f"{image.text!r} is not an image's name, so it cannot be pulled.")


@group_rule("invalid-pod-template", "error", "Fix the template; no Pod can be made from it.")
def invalid_pod_template(group: RayGroup) -> Problems:
    """A container, volume, mount, port, probe, toleration or affinity is not valid in a Pod."""
    containers, volumes = group.pod["containers"], group.volumes.items
    if group.spec["template"] and not containers.items:
        yield containers.problem(f"There is no container in {group}.", "Add Ray's container.")
    for name in (item["name"] for item in (*group.containers, *volumes)):
        if name and not is_dns_label(name.text):
            fix = "Use at most 63 lower-case letters, digits and hyphens."
            yield name.problem(f"{name.text!r} cannot name a container or a volume.", fix)
    if group.is_head and group.resource.autoscaled and (own := containers.named("autoscaler")):
        fix = "Rename yours, or change the operator's through autoscalerOptions."
        yield own["name"].problem("The operator adds a container named autoscaler.", fix)
    yield from _repeats(group.containers, "name", "container")
    yield from _repeats(volumes, "name", "volume")
    yield from _mount_faults(group)
    for volume in volumes:
        yield from _volume_faults(volume)
    for container in group.containers:
        yield from _container_faults(container)
    for toleration in group.pod["tolerations"].items:
        yield from _toleration_faults(toleration)
    required = group.pod["affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms"]
    for test in (test for term in required.items for test in term["matchExpressions"].items):
        operator, values = test["operator"].text, test["values"]
        if operator in ("In", "NotIn") and not values.items:
            yield values.problem(f"{operator} needs values.", "List them, or use Exists.")
        elif operator.endswith("Exists") and values.items:
            yield values.problem(f"{operator} takes no values.", "Remove them, or use In.")


@group_rule("root-forbidden", "error", "Use runAsUser: 1000, as Ray's images do, or allow root.")
def root_forbidden(group: RayGroup) -> Problems:
    """A container has both `runAsUser: 0` and `runAsNonRoot`, so the kubelet never starts it."""
    for container in group.containers:
        user = group.security(container, "runAsUser")
        if user.integer == 0 and group.security(container, "runAsNonRoot").is_true:
            yield user.problem(
                f"The container {container['name'].text} of {group} has runAsUser: 0 under "
                "runAsNonRoot: true, so it never starts."
            )


def submitter_faults(template: Field) -> Problems:
    """Check a RayJob's submitter template, which replaces the operator's and gets no defaults."""
    pod = template["spec"]
    if template and pod["restartPolicy"].text not in ("Never", "OnFailure"):
        yield pod["restartPolicy"].problem(
            "The submitter runs as a Kubernetes Job, which is refused unless its restartPolicy is "
            "Never or OnFailure.",
            "Write restartPolicy: Never.",
            set_to="Never",
        )
    if template and not (image := pod["containers", 0, "image"]).text:
        yield image.problem("The submitter has no image.", "Give it a container with Ray's image.")
    known = {volume["name"].text for volume in pod["volumes"].items}
    yield from _unknown_mounts(pod["containers"].items, known, "the submitter")


def _mount_faults(group: RayGroup) -> Problems:
    resource, containers = group.resource, list(group.containers)
    known = {volume["name"].text for volume in group.volumes.items}
    # A template may mount what the operator adds, without declaring it.
    has_own_shm = group.mounts.named("/dev/shm", key="mountPath")
    if not (has_own_shm or group.params["plasma-directory"]):
        known.add("shared-mem")
    if group.is_head and resource.autoscaled:
        containers.append(resource.cluster["autoscalerOptions"])
        known.add("ray-logs")
    if resource.cluster["historyServerOptions"]:
        known.add("ray-logs")
    if resource.cluster["tlsOptions"]:
        known.add("ray-tls")
    yield from _unknown_mounts(containers, known, str(group))


def _unknown_mounts(containers: Sequence[Field], known: set[str], owner: str) -> Problems:
    for mounts in (container["volumeMounts"].items for container in containers):
        yield from _repeats(mounts, "mountPath", "mount")
        for name in (mount["name"] for mount in mounts):
            if name.text and name.text not in known:
                fix = "Add the volume, or correct the mount's name."
                yield name.problem(f"There is no volume {name.text!r} in {owner}.", fix)


def _container_faults(container: Field) -> Problems:
    for variable in container["env"].items:
        if variable["value"].text and variable["valueFrom"]:
            message = f"{variable['name'].text} has both value and valueFrom."
            yield variable.problem(message, "Keep one of them.")
        path = variable["valueFrom", "fieldRef", "fieldPath"]
        if (meant := _POD_FIELDS.get(path.text.lower().replace("_", ""), path.text)) != path.text:
            yield path.problem(f"A Pod has no field {path.text}.", f"Write {meant}.", set_to=meant)
    for path in (mount["subPath"] for mount in container["volumeMounts"].items):
        if path.text.startswith("/") or ".." in path.text.split("/"):
            yield path.problem("subPath must lie inside its volume.", "Write a relative path.")
    security = container["securityContext"]
    if security["privileged"].is_true and security["allowPrivilegeEscalation"].value is False:
        message = "A privileged container cannot have allowPrivilegeEscalation: false."
        yield security["allowPrivilegeEscalation"].problem(message, "Remove one of them.")
    yield from _repeats(container["ports"].items, "name", "port")
    for port in container["ports"].items:
        number, name = port["containerPort"], port["name"]
        if number.integer is not None and not 0 < number.integer < 2**16:
            yield number.problem("There is no port with this number.", "Use 1 to 65535.")
        if name.text and not _PORT_NAME.fullmatch(name.text):
            fix = "Use at most 15 lower-case letters, digits and hyphens."
            yield name.problem(f"{name.text!r} cannot name a port.", fix)
    for probe in (container[key] for key in PROBES):
        if probe and sum(bool(probe[action]) for action in _PROBE_ACTIONS) != 1:
            yield probe.problem(
                f"{probe.key} replaces the operator's whole probe, so it needs an action.",
                f"Give it exactly one of {', '.join(_PROBE_ACTIONS)}.",
            )


def _repeats(items: Sequence[Field], key: str, what: str) -> Problems:
    seen = set()
    for value in (item[key] for item in items):
        if value.text and value.text in seen:
            yield value.problem(
                f"Two {what}s have the {key} {value.text!r}.", "Change one of them."
            )
        seen.add(value.text)


def _volume_faults(volume: Field) -> Problems:
    sources = [key for key, source in volume.entries.items() if isinstance(source.value, dict)]
    if len(sources) > 1:
        yield volume.problem(f"This volume is both {' and '.join(sources)}.", "Keep one of them.")
    claim = claim_template(volume)
    if volume["ephemeral"] and not claim["accessModes"].items:
        modes = claim["accessModes"]
        fix, edits = "Add accessModes: [ReadWriteOnce].", [modes.set_to(["ReadWriteOnce"])]
        yield modes.problem("The claim has no access mode.", fix, edits=edits)
    if volume["ephemeral"] and not (size := claim["resources", "requests", "storage"]):
        yield size.problem("The claim has no size.", "Add resources.requests.storage.")


def _toleration_faults(toleration: Field) -> Problems:
    operator = toleration["operator"].text or "Equal"
    if operator not in ("Equal", "Exists", "Gt", "Lt"):
        yield toleration["operator"].problem(
            f"{operator!r} is not an operator.", "Write Equal or Exists."
        )
    elif operator == "Exists" and toleration["value"].text:
        value = toleration["value"]
        yield value.problem("Exists takes no value.", "Remove it.", set_to=None)
    elif operator == "Equal" and toleration.entries and not toleration["key"].text:
        yield toleration.problem("This toleration has no key.", "Add one, or use operator: Exists.")
    elif toleration["tolerationSeconds"] and toleration["effect"].text != "NoExecute":
        seconds = toleration["tolerationSeconds"]
        message = "tolerationSeconds goes only with the effect NoExecute."
        yield seconds.problem(message, "Remove it.", set_to=None)
