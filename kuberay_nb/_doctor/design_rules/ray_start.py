"""The `ray start` line, and the container's own command and variables around it."""

from __future__ import annotations

import difflib
import json
import math
import re
import shlex
from collections.abc import Iterator

from kuberay_nb._core import labels
from kuberay_nb._core.redaction import MASK, is_secret_name
from kuberay_nb._doctor.field import Field, Problems, json_mapping, shell_word, whole_number
from kuberay_nb._doctor.resource import RayGroup, Resource, command_line
from kuberay_nb._doctor.rule import group_rule, rule
from kuberay_nb._spec.options.spill import FIRST_WITH_PARAM

# The flags of Ray 2.61, by the kind of value that they take.
_SIZES = ("memory", "object-store-memory", "system-reserved-memory")
_WHOLE = (
    *(*_SIZES, "num-cpus", "num-gpus", "port", "object-manager-port", "node-manager-port"),
    *("min-worker-port", "max-worker-port", "ray-client-server-port", "dashboard-port"),
    *("metrics-export-port", "dashboard-agent-listen-port", "dashboard-agent-grpc-port"),
    "runtime-env-agent-port",
)
_SWITCHES = (
    *("head", "block", "no-redirect-output", "enable-object-reconstruction", "no-monitor"),
    *("verbose", "ray-debugger-external", "disable-usage-stats", "enable-resource-isolation"),
)
_JSON = ("resources", "system-config")
_TRUE_OR_FALSE = ("include-dashboard", "include-log-monitor", "log-color")
_TEXT = (
    *("node-ip-address", "address", "node-name", "redis-username", "redis-password", "labels"),
    *("redis-shard-ports", "worker-port-list", "dashboard-host", "plasma-directory", "temp-dir"),
    *("object-spilling-directory", "autoscaling-config", "tracing-startup-hook", "labels-file"),
    *("cgroup-path", "system-reserved-cpu", "proxy-server-url", "log-style"),
)
_ONLY_IN_OLDER_RAY = (
    *("storage", "dashboard-grpc-port", "gcs-server-port", "redis-max-memory"),
    *("plasma-store-socket-name", "raylet-socket-name"),
)
_KNOWN = (*_WHOLE, *_SWITCHES, *_JSON, *_TRUE_OR_FALSE, *_TEXT, *_ONLY_IN_OLDER_RAY)
_RENAMED = {
    "webui-host": "dashboard-host",
    "include-webui": "include-dashboard",
    "object-spilling-storage-path": "object-spilling-directory",
}
# The first Ray that has a flag, and what serves before it.
_SINCE = {
    "object-spilling-directory": (
        FIRST_WITH_PARAM,
        "give the head the variable RAY_object_spilling_config instead: "
        '{"type": "filesystem", "params": {"directory_path": "/…"}}',
    )
}
_HEAD_ONLY = ("head", "port", "system-config", "include-dashboard", "redis-shard-ports")
_GROUP_RESOURCES = ("num-cpus", "num-gpus", "memory", "resources")
# A socket's path has at most 107 bytes. This is the shortest that Ray adds, in any version.
_LONGEST_TEMP_DIR = 107 - len("/session_2026-01-01_00-00-00_000000_1/sockets/plasma_store")
_BUILT_IN_RESOURCES = {"CPU", "GPU", "memory", "object_store_memory"}

_GENERATED = "KUBERAY_GEN_RAY_START_CMD"
_RAY_HOME = "/home/ray/anaconda3"
_BARE_EXPANSION = re.compile(rf"(^|[;&|\n]\s*)(?:exec\s+)?\$\{{?{_GENERATED}\b\}}?")
_BLOCKS = re.compile(r"\b(sleep inf(inity)?|tail -f|while (true|:)(?!.*\bbreak\b))", re.I | re.S)
_CONNECTS = re.compile(
    r"\bray\.init\((?!\s*(address\s*=\s*)?\W+local\W)"
    r"|(?<![\w/-])(ray (job submit|status|list|health-check)|serve (run|deploy))\b"
)
# It may fail, it names another cluster, or it is only text that is written to a file.
_GOES_ON = re.compile(
    r"\|\||ray://|--address[= ](?!\W?(auto|(http://)?(localhost|127\.)))|<<|echo .*['\"] *>"
)
_IN_BACKGROUND = re.compile(r"[^&>]&(?![&>])(?!\s*wait)")
# Once joined with spaces, `bash -c` takes only the next word as its script.
_INNER_SHELL = re.compile(r"\S*sh\s+-l?c\s+(--\s+)?[^\s;&|'\"]+[ \t]+[^\s;&|][^;&|\n]*")
_SIDECAR_IMAGE = re.compile(
    r"(.*/)?(fluent-?bit|fluentd|busybox|nginx|redis|(oauth2?|cloud-?sql|kube-rbac)-proxy)([:@].*)?"
)
_BASE_IMAGE = re.compile(r"(docker\.io/)?(library/)?(python|ubuntu|debian|nvidia/cuda)([:@].*)?")
_SET_ELSEWHERE = re.compile(r"HOME|HOSTNAME|PWD|(FQ_)?RAY_\w+|TPU_\w+|\w+_SERVICE_\w+")


@group_rule("unknown-start-param", "error", "Use a flag that `ray start --help` lists.")
def unknown_start_param(group: RayGroup) -> Problems:
    """A start parameter is not a flag of `ray start`. One that may be new is a warning."""
    for key, param in _passed(group):
        typed = key.lstrip("-").replace("_", "-").lower()
        if key in _SINCE and group.resource.ray_is_before(_SINCE[key][0]):
            (major, minor), instead = _SINCE[key]
            message = f"Ray has --{key} only from {major}.{minor}."
            yield param.problem(message, f"Upgrade Ray, or {instead}.")
        elif key in _KNOWN:
            continue
        elif close := difflib.get_close_matches(_RENAMED.get(typed, typed), _KNOWN, 1, 0.9):
            yield param.misnamed(f"ray start has no --{key}.", group.params[close[0]])
        elif typed == "num-tpus":
            yield param.problem("ray start has no --num-tpus.", "Set a limit of google.com/tpu.")
        else:
            yield param.warning(f"ray start 2.61 has no --{key}.")


@group_rule("start-param-conflict", "error", "Remove it from rayStartParams.")
def start_param_conflict(group: RayGroup) -> Problems:
    """A parameter is for the head only, or clashes with the group's own fields."""
    for key, param in _passed(group):
        if key == "labels":
            yield param.problem("KubeRay rejects labels here.", "Use the group's labels field.")
        elif key in _GROUP_RESOURCES and group.spec["resources"].entries:
            yield param.problem(f"{key} cannot be used together with the group's resources field.")
        elif key in _HEAD_ONLY and not group.is_head:
            message = f"--{key} is for the head, and ray start fails with it in {group}."
            yield param.problem(message, set_to=None)
        elif key == "address" and _is_another_head(group, param.text):
            yield param.warning(
                f"address sends {group} to {param.text}, which is not this cluster's head. The "
                "operator fills in the right address by itself.",
                set_to=None,
            )
        elif key == "address" and (port := re.search(r"-head-svc[\w.-]*:(\d+)$", param.text)):
            listens = group.resource.head.params["port"].text or "6379"
            if listens.isdecimal() and listens != port[1]:
                message = f"address sends {group} to port {port[1]}, but the head's is {listens}."
                yield param.warning(message, set_to=None)


@group_rule("start-param-quoting", "error", "Put the whole value inside literal single quotes.")
def start_param_quoting(group: RayGroup) -> Problems:
    """A start parameter is not quoted for bash, which splits it or strips its quotes."""
    for key, param in _passed(group):
        text = param.text.strip()
        if not text or "$" in text or MASK in text:
            continue
        if key in _JSON and json_mapping(shell_word(text)) is None:
            bare, is_quoted = json_mapping(text), text[0] == text[-1] == "'"
            yield param.problem(
                f"{key} reaches ray start through bash, and is no JSON mapping once bash has split "
                "it and taken its quotes.",
                'Correct the JSON in the quotes: names take plain double quotes, as in {"a": 1}.'
                if is_quoted
                else "Write the JSON inside literal single quotes, like '{\"name\": 1}'.",
                edits=[] if bare is None else [param.set_to(shlex.quote(json.dumps(bare)))],
            )
        elif key not in _WHOLE and shell_word(text) is None:
            yield param.problem(
                f"{key} is not quoted for bash, which splits it.", set_to=shlex.quote(text)
            )


@group_rule("start-param-value", "error", "Write a plain whole number, in quotes.")
def start_param_value(group: RayGroup) -> Problems:
    """A parameter's value is not of the kind that its flag takes."""
    for key, param in _passed(group):
        text, custom = param.text, json_mapping(shell_word(param.text)) or {}
        if "$" in text or is_secret_name(key):
            continue
        if key in _WHOLE and whole_number(text) is None:
            wanted = "a whole number of bytes" if key in _SIZES else "a whole number"
            amount = param.quantity if key in (*_SIZES, "num-cpus") else None
            edits = [param.set_to(str(math.ceil(amount)))] if amount and amount > 0 else []
            fix = f'Write "{edits[0].value}".' if edits else None
            yield param.problem(f"--{key} takes {wanted}, not {text!r}.", fix, edits=edits)
        elif key in _SWITCHES and text.lower() != "true":
            yield param.problem(f"--{key} takes no value.", 'Write "true" or "false".')
        elif key == "temp-dir" and group.is_head:
            yield from _temp_dir_faults(param)
        elif key == "resources" and (own := _BUILT_IN_RESOURCES.intersection(custom)):
            fix = "Use num-cpus, num-gpus, memory or object-store-memory."
            yield param.problem(f"Ray refuses {min(own)} as a custom resource.", fix)


@group_rule("ray-never-starts", "error", "Remove the command, or let it end so that Ray follows.")
def ray_never_starts(group: RayGroup) -> Problems:
    """The first container's image, mounts or command keep Ray from starting, or from staying up."""
    image, command = group.image, group.command
    where = group.container["args"] or group.container["command"]
    if _SIDECAR_IMAGE.fullmatch(image.text):
        yield image.problem(
            f"The operator starts Ray in the first container, which in {group} runs {image.text}.",
            "Put Ray's container first.",
        )
    elif _BASE_IMAGE.fullmatch(image.text) and not (group.is_head and command):
        # A command may install Ray, but a worker's init container runs ahead of it.
        needs = "ray start" if group.is_head else "the operator's init container, wait-gcs-ready,"
        yield image.problem(
            f"{image.text} has no Ray, and {needs} needs it in {group}.",
            "Use an image with Ray installed.",
            severity="warning",  # a volume may hold Ray, or the operator may add no init container
        )
    elif hiding := _mount_over_ray(group):
        yield hiding.problem(
            f"The volume at {hiding.text} hides {_RAY_HOME}, where this image keeps Ray.",
            "Mount it at a folder of its own, such as /home/ray/data.",
            severity="warning",  # the volume may hold a copy
        )
    elif "ray start" in command:
        if "--block" not in command and not _BLOCKS.search(command):
            message = "This ray start has no --block, so the container may end once Ray is up."
            yield where.warning(message, "Add --block.")
    elif _is_overwritten(group):
        if _GENERATED not in command:
            yield where.warning(
                f"With {labels.OVERWRITE_COMMAND} the operator does not start Ray, and the "
                f"command of {group} does not seem to.",
                f'End the command with eval "${_GENERATED}".',
            )
    elif _BLOCKS.search(_INNER_SHELL.sub("", command)) and not _IN_BACKGROUND.search(command):
        yield where.problem(f"The command of {group} runs before ray start, and never ends.")


@rule("connects-too-early", "error", "Submit it as a job, or as a RayJob's entrypoint.")
def connects_too_early(resource: Resource) -> Problems:
    """The head's command, init container or `postStart` hook needs Ray before Ray has started."""
    head = resource.head
    ahead = re.split(rf"ray start|{_GENERATED}", head.command)[0]
    if head.env("RAY_ADDRESS") or (_is_overwritten(head) and ahead == head.command):
        ahead = ""  # it may use another Ray, or a script may start this one
    where = head.container["command"] or head.container["args"]
    start = "before ray start, so it has no Ray to connect to"
    runs_script = re.search(r"python3? +\S+\.py", ahead) and not _IN_BACKGROUND.search(ahead)
    if _needs_ray(ahead):
        yield where.problem(f"The head's command runs {start}, and Ray never starts.")
    elif runs_script and any(map(_CONNECTS.search, resource.python_files)):
        yield where.warning(f"A mounted script uses Ray, and the head's command runs {start}.")
    for init in head.pod["initContainers"].items:
        script = command_line(init)
        if _needs_ray(script) and not init["restartPolicy"] and "ray.init" not in script:
            yield init.problem(f"The init container {init['name'].text} must end {start}.")
    hook = head.container["lifecycle", "postStart", "exec", "command"]
    script = " ".join(part.text for part in hook.items)
    if _needs_ray(script) and not re.search(r"\b(until|while|for|sleep)\b", script):
        yield hook.warning(
            "postStart runs at once, before Ray is up, and its failure kills the container.",
            "Begin it with: until ray health-check; do sleep 1; done",
        )


@group_rule("command-split", "error", f'Write eval "${_GENERATED}".')
def command_split(group: RayGroup) -> Problems:
    """A command loses its quoting, so bash splits it into other words than were meant."""
    has_quotes = group.chips or any(
        re.search("['\"]", p.text) for p in group.params.entries.values()
    )
    for part in group.command_parts:
        if has_quotes and _BARE_EXPANSION.search(part.text):
            yield part.parent.problem(
                f"Without eval, bash splits ${_GENERATED} at spaces and ignores the quotes in it, "
                "so ray start gets broken resources.",
                edits=[part.set_to(_BARE_EXPANSION.sub(rf'\1eval "${_GENERATED}"', part.text))],
            )
    is_joined = not _is_overwritten(group) and not group.starts_ray_itself
    if is_joined and _INNER_SHELL.match(group.command):
        yield group.command_parts[0].parent.warning(
            f"The operator joins the command and args of {group} with spaces, ahead of ray start, "
            "so the shell's -c gets only the first word of the script.",
            "Keep the script in args, and remove the shell from the command.",
        )


@group_rule("undefined-variable", "warning", "Define the variable in env, above where it is used.")
def undefined_variable(group: RayGroup) -> Problems:
    """A variable is used where it has no value, so it stays as written or comes out empty."""
    for container in group.containers:
        names = [variable["name"].text for variable in container["env"].items]
        for position, variable in enumerate(container["env"].items):
            value, own = variable["value"], names[position]
            if is_secret_name(own):
                continue
            if own and re.search(rf"\$[({{]?{re.escape(own)}\b", value.text) and "PATH" in own:
                yield value.problem(
                    f"Kubernetes cannot extend the image's {own}: this value replaces it.",
                    "Write the whole value, or extend it in the image.",
                )
                continue
            for used in re.findall(r"(?<!\$)\$\(([A-Z_][A-Z0-9_]*)\)", value.text):
                is_unseen = container["envFrom"] or "_SERVICE_" in used
                if used not in names[:position] and (used in names or not is_unseen):
                    yield value.problem(
                        f"$({used}) is not defined above {own}, so it stays as text.",
                        f"Move {used} above {own}." if used in names and used != own else None,
                    )
    for key, param in group.params.entries.items() if not group.container["envFrom"] else ():
        for used in re.findall(r"\$[({]?([A-Z_][A-Z0-9_]*)\b", param.text):
            # A password may hold a dollar sign, and only the head reads one.
            is_read = not is_secret_name(key) or (group.is_head and used.endswith("_PASSWORD"))
            if is_read and not (group.env(used) or _SET_ELSEWHERE.fullmatch(used)):
                message = f"{key} uses ${used}, which the env of {group} does not define."
                yield param.problem(message, "Add it to env, unless the image sets it.")


def _needs_ray(script: str) -> bool:
    """Whether a script waits for its own Pod's Ray, or fails without it."""
    is_spared = _IN_BACKGROUND.search(script) or _GOES_ON.search(script)
    return bool(_CONNECTS.search(script)) and not is_spared


def _temp_dir_faults(param: Field) -> Problems:
    path = shell_word(param.text) or "/"
    if path[0] not in "/~":
        yield param.problem("--temp-dir takes only an absolute path.", "Start it with a slash.")
    elif len(path.rstrip("/")) > _LONGEST_TEMP_DIR:
        message = "--temp-dir is too long for the sockets that Ray makes under it."
        yield param.problem(message, "Use a path of at most 35 characters.")


def _is_another_head(group: RayGroup, address: str) -> bool:
    """Whether a worker's address names another head, as after a manifest is copied and renamed."""
    found = re.match(r"(localhost|127\.0\.0\.1|[\w-]+-head-svc)(?![\w-])", address)
    resource = group.resource
    own = resource.head.spec["headService", "metadata", "name"].text
    names = (own, f"{resource.name.text}-head-svc")
    return found is not None and not group.is_head and found[1] not in names


def _passed(group: RayGroup) -> Iterator[tuple[str, Field]]:
    """Yield the parameters that the operator passes on. It drops most that are false."""
    for key, param in group.params.entries.items():
        if param and (param.text.lower() != "false" or key in _TRUE_OR_FALSE):
            yield key, param


def _mount_over_ray(group: RayGroup) -> Field | None:
    if "rayproject/" not in group.image.text:
        return None
    paths = (mount["mountPath"] for mount in group.mounts.items)
    return next((p for p in paths if p.text.rstrip("/") in ("/home", "/home/ray", _RAY_HOME)), None)


def _is_overwritten(group: RayGroup) -> bool:
    holders = (group.resource.annotations, group.annotations)
    return any(
        annotations[labels.OVERWRITE_COMMAND].text.lower() == "true" for annotations in holders
    )
