"""Mistakes in a RayJob, in a RayService, and in the labels that put either in a queue."""

from __future__ import annotations

import re

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig_texts
from kuberay_nb._core.redaction import MASK
from kuberay_nb._doctor.design_rules.pods import submitter_faults
from kuberay_nb._doctor.field import Field, Problems, json_mapping, shell_word
from kuberay_nb._doctor.redaction import PLAIN_MASK
from kuberay_nb._doctor.resource import Resource, command_line, mount_of
from kuberay_nb._doctor.rule import rule
from kuberay_nb._spec.options.replicas import joined_slices
from kuberay_nb._spec.programs import GROUP_VARIABLE, HOSTS_VARIABLE, PAYLOAD
from kuberay_nb._spec.scheduler import GANG_LABEL, NAME_LABEL, OF_THE_OPERATOR, QUEUE_LABELS
from kuberay_nb._spec.submitter import as_entrypoint, command_of, own_template, runtime_env_of

_MODES = ("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode")
_DELETION_ORDER = ("DeleteWorkers", "DeleteCluster", "DeleteSelf")
# What bash takes as part of a word: escapes, quotes, substitutions and the & of a redirection.
_INERT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^()]*\)|`[^`]*`|[<>]&|&>""", re.DOTALL)
_OPERATOR = re.compile(r"&&|\|\||[;&|\n(]")
_SET_BY_THE_SCRIPT = re.compile(r"(?<![\w-])(?:(?:for|read) +|(?=\w+=))(\w+).*\$\{?\1\b|\$\?", re.S)
_USES_JAX, _USES_RAY = (
    re.compile(rf"\b(?:import (?:[\w.]+, *)*|from ){name}\b") for name in ("jax", "ray")
)
_FIRST_TO_KEEP_QUOTES = (2, 56)
_LEAST = {"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "activeDeadlineSeconds": 1}

_INCREMENTAL = "NewClusterWithIncrementalUpgrade"
_UPGRADES = ("NewCluster", "None", _INCREMENTAL)
_DURATION = re.compile(r"\d+|(\d+(\.\d+)?(ns|us|µs|ms|s|m|h))+")

_MOST_KUEUE_GROUPS, _MOST_OLDER_KUEUE_GROUPS = 17, 7


@rule("invalid-job", "error", "Remove the setting.")
def invalid_job(resource: Resource) -> Problems:
    """A RayJob lacks a cluster or a command, or has settings that the operator rejects."""
    if resource.kind != "RayJob" or not resource.spec.entries:
        return
    for name, least in _LEAST.items():
        if (number := resource.spec[name].integer) is not None and number < least:
            yield resource.spec[name].problem(f"{name} is {number}.", f"Make it {least} or more.")
    yield from _cluster_faults(resource)
    yield from _submission_faults(resource)
    if resource.has_submitter:
        yield from submitter_faults(resource.spec["submitterPodTemplate"])
    yield from _deletion_faults(resource)
    yield from _stale_hosts(resource)


@rule("job-shutdown", "error", "Set shutdownAfterJobFinishes: true.")
def job_shutdown(resource: Resource) -> Problems:
    """A RayJob has a TTL or `suspend` without `shutdownAfterJobFinishes`, which both need."""
    spec = resource.spec
    shutdown, ttl = spec["shutdownAfterJobFinishes"], spec["ttlSecondsAfterFinished"]
    if resource.kind != "RayJob" or shutdown.is_true:
        return
    edits, fix = [] if spec["deletionStrategy"] else [shutdown.set_to(True)], None
    if spec["deletionStrategy", "deletionRules"]:
        fix = "Replace deletionRules with shutdownAfterJobFinishes: true, or remove suspend."
    if (ttl.integer or 0) > 0:
        yield shutdown.problem(
            "ttlSecondsAfterFinished needs shutdownAfterJobFinishes. KubeRay fails the job, or "
            "before 1.4 keeps its cluster for ever.",
            fix and "Remove ttlSecondsAfterFinished: each of deletionRules has its own ttlSeconds.",
            edits=edits,
        )
    elif spec["suspend"].is_true and not spec["clusterSelector"].entries:
        message = "suspend needs shutdownAfterJobFinishes, or KubeRay fails the job."
        yield shutdown.problem(message, fix, edits=edits)


@rule("entrypoint-split", "warning", "Wrap the whole entrypoint in bash -c '…'.")
def entrypoint_split(resource: Resource) -> Problems:
    """The entrypoint's quoting makes part of it run in the submitter, or makes it one word."""
    entrypoint = resource.spec["entrypoint"]
    # A path may have a space in it, and a snapshot may have hidden that it is one.
    if re.match(rf"(?!{PLAIN_MASK})[\w.-]+ ", word := shell_word(entrypoint.text) or ""):
        yield entrypoint.problem(
            "The whole entrypoint is in quotes, so the shell looks for one program of that name.",
            "Remove the outer quotes.",
            edits=[] if _OPERATOR.search(_INERT.sub("", word)) else [entrypoint.set_to(word)],
        )
    if not resource.pastes_into_bash:
        return
    if found := _OPERATOR.search(_INERT.sub("", entrypoint.text.replace(MASK, "").strip())):
        effect = (
            "an unquoted ( is a syntax error"
            if found[0] == "("
            else f"what follows {found[0]!r} runs in the submitter, and not on the cluster"
        )
        yield entrypoint.problem(
            f"KubeRay 1.3 and later paste the entrypoint into the submitter's shell, so {effect}.",
            set_to=as_entrypoint(entrypoint.text.strip()),
        )
    elif resource.ray_is_before(_FIRST_TO_KEEP_QUOTES):
        script = command_of(text := entrypoint.text.strip())
        if text not in (script, as_entrypoint(script)) and _SET_BY_THE_SCRIPT.search(script):
            yield entrypoint.problem(
                f"Ray {resource.ray_version} turns the single quotes into double ones, so the "
                "script's own variables are emptied before it runs.",
                "Move the script into a file. In Python, repair() escapes it.",
                set_to=as_entrypoint(script),
            )


@rule("submitter-settings", "warning", "Give them to the submitter in submitterPodTemplate.")
def submitter_settings(resource: Resource) -> Problems:
    """A RayJob's submitter lacks the head's pull secrets, auth or files, or undoes the job."""
    template, needed = resource.spec["submitterPodTemplate"], own_template(resource.top.root)
    yield from _submitter_clashes(resource, template["spec"])
    if template or needed is None:
        return
    pod, faults = needed["spec"], []
    if "imagePullSecrets" in pod:
        faults.append("The submitter gets none of the head's imagePullSecrets, to pull its image.")
    if "env" in pod["containers"][0] and resource.cluster["authOptions", "mode"].text != "token":
        faults.append(
            "The submitter gets none of the head's RAY_AUTH_ variables, so Ray may refuse it. "
            "KubeRay 1.8 makes up only for RAY_AUTH_MODE=disabled."
        )
    if faults:
        yield template.problem(" ".join(faults), set_to=needed)


@rule("job-keeps-cluster", "warning", "Set shutdownAfterJobFinishes: true.")
def job_keeps_cluster(resource: Resource) -> Problems:
    """A RayJob's accelerators keep billing after it ends, which is KubeRay's default."""
    shutdown = resource.spec["shutdownAfterJobFinishes"]
    costly = any(group.chips or group.gpus for group in resource.groups)
    if resource.kind == "RayJob" and costly and not (shutdown or resource.spec["deletionStrategy"]):
        message = "The job's cluster, with its accelerators, keeps running after the job ends."
        yield shutdown.problem(message, set_to=True)


@rule("jax-on-head", "warning", "Run the command on every host. In Python, give the JobSpec on=.")
def jax_on_head(resource: Resource) -> Problems:
    """A RayJob's JAX program would run on the head alone, and leave its TPUs idle."""
    entrypoint = resource.spec["entrypoint"]
    slices = [group for group in resource.workers if group.chips]
    asks_for_chips = "TPU" in resource.spec["entrypointResources"].text or resource.head.chips
    if not (slices and entrypoint.text) or asks_for_chips or PAYLOAD in entrypoint.text:
        return
    code = "\n".join([entrypoint.text, *resource.python_files])
    effect = f"A RayJob's command runs once, on the head, and not on the TPUs of {slices[0]}."
    fix = f"Run the command on every host. In Python, give the JobSpec on={slices[0].name!r}."
    if _USES_RAY.search(code):
        return
    if _USES_JAX.search(code):
        yield entrypoint.problem(f"The program imports JAX and not Ray. {effect}", fix)
    elif not resource.python_files and "jax" in resource.spec["runtimeEnvYAML"].text:
        fix = f"If the program starts Ray tasks on the TPUs itself, nothing. Otherwise r{fix[1:]}"
        yield entrypoint.note(f"The job installs JAX. {effect}", fix)


@rule("invalid-service", "error", "Correct the upgrade's options, or use type: NewCluster.")
def invalid_service(resource: Resource) -> Problems:
    """A RayService has settings that the operator rejects."""
    if resource.kind != "RayService":
        return
    if (name := resource.head.spec["headService", "metadata", "name"]).text:
        message = "KubeRay 1.3 and later reject a RayService that names its head Service."
        yield name.problem(message, "Remove the name.", set_to=None)
    timeout = resource.annotations["ray.io/initializing-timeout"]
    is_positive = _DURATION.fullmatch(timeout.text) and re.search("[1-9]", timeout.text)
    if timeout.text and not is_positive:
        message = f"{timeout.text!r} is not a positive duration."
        yield timeout.problem(message, "Write it like 30m or 1800.")
    kind = resource.spec["upgradeStrategy", "type"]
    if kind.text and kind.text not in _UPGRADES:
        message = f"There is no upgrade type {kind.text!r}."
        yield kind.problem(message, f"Write one of {', '.join(_UPGRADES)}.")
    elif kind.text == _INCREMENTAL and not _can_upgrade_in_steps(resource):
        yield kind.problem(
            "An incremental upgrade needs the autoscaler, a gatewayClassName, intervalSeconds "
            "above 0, and 0 ≤ stepSizePercent ≤ maxSurgePercent ≤ 100."
        )


@rule(
    "scheduler-label",
    "warning",
    "The operator's --batch-scheduler flag chooses; correct or remove the label.",
)
def scheduler_label(resource: Resource) -> Problems:
    """A label names an unknown scheduler, or tries to turn gang scheduling off with `false`."""
    name, gang = resource.labels[NAME_LABEL], resource.labels[GANG_LABEL]
    if name and name.text not in (*OF_THE_OPERATOR, "default"):
        yield name.problem(
            f"{NAME_LABEL} is {name.text!r}, which is none of {', '.join(OF_THE_OPERATOR)}. Since "
            "KubeRay 1.2 the label is silently ignored."
        )
    if gang.text.lower() == "false":
        yield gang.problem(
            f"{GANG_LABEL} counts by its presence, so this turns gang scheduling on.",
            "Remove the label.",
            set_to=None,
        )


@rule("kueue-refuses", "error", "Change that setting, or take the resource out of Kueue.")
def kueue_refuses(resource: Resource) -> Problems:
    """The resource is in a Kueue queue, and has settings that Kueue's webhook refuses."""
    if not resource.labels[QUEUE_LABELS["kueue"]]:
        return
    for group in resource.workers:
        if group.name == "head":
            yield group.spec["groupName"].problem(
                "Kueue keeps the name head for the head.", "Rename the group."
            )
    if len(resource.workers) > _MOST_KUEUE_GROUPS:
        yield resource.cluster["workerGroupSpecs"].problem(
            f"Kueue takes at most {_MOST_KUEUE_GROUPS} groups."
        )
    elif len(resource.workers) > (most := _MOST_OLDER_KUEUE_GROUPS - resource.has_submitter):
        yield resource.cluster["workerGroupSpecs"].warning(
            f"Kueue up to 0.17 takes at most {most} groups, and 0.18.0 at most {most + 2}.",
            "Merge groups, or make sure that the cluster's Kueue is newer.",
        )
    if resource.autoscaled and resource.annotations["kueue.x-k8s.io/elastic-job"].text != "true":
        yield resource.cluster["enableInTreeAutoscaling"].problem(
            "Kueue refuses autoscaling, unless the job is elastic.",
            'Turn autoscaling off, or annotate it kueue.x-k8s.io/elastic-job: "true".',
        )
    shutdown = resource.spec["shutdownAfterJobFinishes"]
    if resource.kind == "RayJob" and resource.cluster and not shutdown.is_true:
        yield shutdown.problem(
            "Kueue refuses a RayJob that keeps its cluster.",
            "Set shutdownAfterJobFinishes: true"
            + (", in place of deletionStrategy." if resource.spec["deletionStrategy"] else "."),
            set_to=True,
        )


def _submitter_clashes(job: Resource, pod: Field) -> Problems:
    own, head, env = pod["containers", 0], job.head, job.spec["runtimeEnvYAML"]
    folder = Field.of(runtime_env_of(job.top.root))["working_dir"].text
    is_heads = folder[:1] == "/" and head.mount_of(folder) and not mount_of(own, folder)
    if is_heads and job.pastes_into_bash:
        yield env.problem(
            "The submitter uploads working_dir from its own files, and only the head mounts "
            f"{folder}.",
            "Mount it in submitterPodTemplate too, or drop working_dir and name the script's path.",
        )
    if not (job.has_submitter and own):
        return
    script = command_line(own)
    drops_env = "job submit" in script and "--runtime-env" not in script
    if own["command"] and env.text.strip() and drops_env:
        yield own["command"].problem(
            "This command replaces the operator's, so runtimeEnvYAML never reaches Ray.",
            "Remove the command, or pass it --runtime-env-json.",
        )
    if sidecar := pod["containers", 1]:
        yield sidecar.problem(
            "The RayJob finishes only when every container of its submitter has ended.",
            "Unless it ends by itself, move it to initContainers, with restartPolicy: Always.",
        )
    secrets, is_same = head.pod["imagePullSecrets"], own["image"].text == head.image.text
    if secrets.items and is_same and not (pod["imagePullSecrets"] or pod["serviceAccountName"]):
        yield pod["imagePullSecrets"].problem(
            "The submitter runs the head's image, without the head's imagePullSecrets.",
            "Repeat them here.",
            set_to=secrets.value,
        )


def _cluster_faults(job: Resource) -> Problems:
    selector = job.spec["clusterSelector"]
    if not selector.entries:
        if not job.cluster:
            fix = "Add rayClusterSpec or clusterSelector."
            yield job.cluster.problem("The job has no cluster.", fix)
        return
    if not selector[labels.RAY_CLUSTER].text:
        fix = "Name the cluster under that key."
        yield selector.problem(f"clusterSelector lacks {labels.RAY_CLUSTER}.", fix)
    if (suspend := job.spec["suspend"]).is_true:
        yield suspend.problem("A job on an existing cluster cannot be suspended.")
    if (retries := job.spec["backoffLimit"]).integer:
        yield retries.problem("A job on an existing cluster cannot be retried.")
    if job.cluster:
        message = "With a clusterSelector, no cluster is made from rayClusterSpec."
        yield selector.warning(message, "Keep one of them.")


def _stale_hosts(job: Resource) -> Problems:
    """`on=` writes its group and size into the job, and an edit of the YAML may outdate them."""
    variables = dig_texts(runtime_env_of(job.top.root), "env_vars")
    name, hosts = variables.get(GROUP_VARIABLE, MASK), variables.get(HOSTS_VARIABLE, "")
    if PAYLOAD not in job.spec["entrypoint"].text or name == MASK or not hosts.isdecimal():
        return
    sizes = [
        group.hosts * max(joined_slices(group.spec.value), 1)
        for group in job.workers
        if group.name == name and group.chips
    ]
    if sizes != [int(hosts)]:
        yield job.spec["runtimeEnvYAML"].problem(
            f"The job would wait for ever for {hosts} hosts of a TPU group {name!r}.",
            "Plan it again for its cluster. In Python, that is spec.replace(on=...).",
        )


def _submission_faults(job: Resource) -> Problems:
    spec, mode = job.spec, job.spec["submissionMode"]
    if mode.text and mode.text not in _MODES:
        yield mode.problem(f"There is no mode {mode.text!r}.", f"Write one of {', '.join(_MODES)}.")
    if mode.text == "InteractiveMode":
        if spec["backoffLimit"].integer:
            yield spec["backoffLimit"].problem("A job in InteractiveMode cannot be retried.")
    elif not (spec["entrypoint"].text or spec["submitterPodTemplate"]):
        yield spec["entrypoint"].problem("The job has nothing to run.", "Add an entrypoint.")
    if (wanted := spec["entrypointResources"]).text and json_mapping(wanted.text) is None:
        yield wanted.problem("entrypointResources is not JSON.", 'Write it like {"TPU": 4}.')
    if mode.text != "SidecarMode":
        return
    for name in ("clusterSelector", "submitterPodTemplate", "submitterConfig"):
        if spec[name].entries:
            yield spec[name].problem(f"SidecarMode excludes {name}.")
    if (policy := job.head.pod["restartPolicy"]).text not in ("", "Never"):
        message = "SidecarMode needs the head never to restart."
        yield policy.problem(message, "Write restartPolicy: Never.", set_to="Never")


def _deletion_faults(job: Resource) -> Problems:
    strategy, shutdown = job.spec["deletionStrategy"], job.spec["shutdownAfterJobFinishes"].is_true
    if not strategy:
        return
    rules, ends = strategy["deletionRules"].items, [strategy["onSuccess"], strategy["onFailure"]]
    if any(ends) if rules else not all(end["policy"] for end in ends):
        yield strategy.problem(
            "deletionStrategy is incomplete, or mixes its two forms.",
            "Give a policy in both onSuccess and onFailure, or give deletionRules alone.",
        )
    if rules and shutdown:
        yield strategy.problem("deletionRules excludes shutdownAfterJobFinishes.", "Remove one.")
    excluded = {
        "DeleteWorkers": "autoscaling" if job.autoscaled else None,
        "DeleteNone": "shutdownAfterJobFinishes" if shutdown else None,
    }
    if job.spec["clusterSelector"].entries:
        excluded.update(DeleteWorkers="clusterSelector", DeleteCluster="clusterSelector")
    for policy in (entry["policy"] for entry in (*rules, *ends)):
        if other := excluded.get(policy.text):
            yield policy.problem(f"{policy.text} excludes {other}.", "Choose another policy.")
    yield from _deletion_rule_faults(rules)


def _deletion_rule_faults(rules: list[Field]) -> Problems:
    ttls: dict[str, dict[str, int]] = {}
    for entry in rules:
        condition, policy = entry["condition"], entry["policy"].text
        statuses = [*filter(None, (condition["jobStatus"], condition["jobDeploymentStatus"]))]
        if len(statuses) != 1:
            yield condition.problem("A rule needs exactly one status.", "Keep one.")
            continue
        same_status = ttls.setdefault(f"{statuses[0].key}={statuses[0].text}", {})
        if policy in same_status:
            yield entry.problem("Another rule has the same policy and status.", "Remove one.")
        same_status[policy] = condition["ttlSeconds"].integer or 0
        ordered = [same_status[name] for name in _DELETION_ORDER if name in same_status]
        if ordered != sorted(ordered):
            message = "The TTLs must delete the workers first, then the cluster, then the job."
            yield condition.problem(message, "Let the TTLs grow in that order.")


def _can_upgrade_in_steps(service: Resource) -> bool:
    options = service.spec["upgradeStrategy", "clusterUpgradeOptions"]
    step, surge = options["stepSizePercent"].integer or 0, options["maxSurgePercent"].integer
    return (
        service.autoscaled
        and bool(options["gatewayClassName"].text)
        and (options["intervalSeconds"].integer or 0) > 0
        and 0 <= step <= (100 if surge is None else surge) <= 100
    )
