"""A container as a kubelet keeps it: its environment, image, state, log and status."""

from __future__ import annotations

import base64
import math
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timezone
from typing import NamedTuple

from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._core.quantities import parse_quantity
from kuberay_nb._sandbox.api import Object, new_condition, timestamp
from kuberay_nb._sandbox.network import LOOPBACK

Read = Callable[[str, str], Awaitable[Object | None]]
"""Gives an object of the Pod's namespace by plural and name, or None if there is none."""

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<registry>(?:localhost|[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+)(?::\d+)?|[\w-]+:\d+)/)?"
    rf"(?P<path>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@sha256:[0-9a-f]{{64}})?",
    re.ASCII,
)
_RESERVED_HOST = re.compile(r"(.*\.)?(invalid|example|test|example\.(com|net|org))", re.IGNORECASE)
_RAY_TAG = re.compile(
    r"(latest|nightly(\.[0-9a-f.]+)?|[12]\.\d{1,2}\.\d(\.[0-9a-f]{6})?)"
    r"(-py3\d{1,2})?(-(cpu|gpu|tpu|cu\d+))?(-aarch64)?"
)

_KEPT_LINES = 10_000


class ConfigError(Exception):
    """The container names a Secret, a ConfigMap or a key that is not there."""


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Substitute variables as Kubernetes does: `$(NAME)` if it is known, and `$$` for `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text
    )


async def resolve_env(pod: Object, container: Object, read: Read) -> dict[str, str]:
    """Compute a container's variables. Raises `ConfigError` for a missing source or key."""
    variables: dict[str, str] = {}
    for source in container.get("envFrom", []):
        kind = "Secret" if "secretRef" in source else "ConfigMap"
        data = await _data(kind, source.get("secretRef") or source["configMapRef"], read)
        variables.update({source.get("prefix", "") + key: value for key, value in data.items()})
    for entry in container.get("env", []):
        if "valueFrom" not in entry:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif (value := await _referenced(entry["valueFrom"], pod, container, read)) is not None:
            variables[entry["name"]] = value
    return variables


async def _referenced(source: Object, pod: Object, container: Object, read: Read) -> str | None:
    if "fieldRef" in source:
        return _field(pod, source["fieldRef"]["fieldPath"])
    if "resourceFieldRef" in source:
        return _resource(container, source["resourceFieldRef"])
    kind = "Secret" if "secretKeyRef" in source else "ConfigMap"
    reference = source.get("secretKeyRef") or source.get("configMapKeyRef")
    if reference is None:
        return None
    value = (await _data(kind, reference, read)).get(reference["key"])
    if value is None and not reference.get("optional"):
        where = f"{pod['metadata']['namespace']}/{reference['name']}"
        raise ConfigError(f"couldn't find key {reference['key']} in {kind} {where}")
    return value


async def _data(kind: str, reference: Object, read: Read) -> dict[str, str]:
    found = await read(f"{kind.lower()}s", reference["name"])
    if found is None and not reference.get("optional"):
        raise ConfigError(f'{kind.lower()} "{reference["name"]}" not found')
    return {key: value.decode(errors="replace") for key, value in contents(kind, found).items()}


def contents(kind: str, found: Object | None) -> dict[str, bytes]:
    """The `data` of a Secret or a ConfigMap."""
    decode = base64.b64decode if kind == "Secret" else str.encode
    return {key: decode(text) for key, text in dig_mapping(found, "data").items()}


def _field(pod: Object, path: str) -> str:
    if entry := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return str(dig(pod, "metadata", entry[1], entry[2], default=""))
    section, _, key = path.partition(".")
    value = pod[section].get(key, "")
    return ",".join(item["ip"] for item in value) if isinstance(value, list) else str(value)


def _resource(container: Object, reference: Object) -> str:
    section, _, name = reference["resource"].partition(".")
    amount = parse_quantity(dig(container, "resources", section, name, default=0))
    return str(math.ceil(amount / (parse_quantity(reference.get("divisor", 1)) or 1)))


def is_valid_image(image: str) -> bool:
    return _REFERENCE.fullmatch(image) is not None


def pull_error(image: str) -> str | None:
    """The container runtime's error for a well-formed image name, if it cannot be pulled."""
    name = _REFERENCE.fullmatch(image)
    assert name
    registry, tag = name["registry"] or "docker.io", name["tag"] or "latest"
    full = f"{registry}/{name['path']}:{tag}"
    failed = f'failed to pull and unpack image "{full}": failed to resolve reference "{full}"'
    host = registry.partition(":")[0]
    if _RESERVED_HOST.fullmatch(host):
        return f"{failed}: failed to do request: dial tcp: lookup {host}: no such host"
    if (registry, name["path"]) == ("docker.io", "rayproject/ray") and not _RAY_TAG.fullmatch(tag):
        return f"rpc error: code = NotFound desc = {failed}: {full}: not found"
    return None


class Exit(NamedTuple):
    """How a container ended."""

    code: int
    reason: str | None = None


class Crash(Exception):
    """A container's program ends at once; the message is its last output."""

    def __init__(self, output: str, *, code: int = 1, reason: str | None = None) -> None:
        super().__init__(output)
        self.exit = Exit(code, reason)


class Log:
    """The output of one run of a container."""

    def __init__(self) -> None:
        self.written = 0
        self.closed = False
        self._lines: deque[tuple[datetime, str]] = deque(maxlen=_KEPT_LINES)

    def write(self, text: str) -> None:
        for line in text.splitlines():
            self._lines.append((datetime.now(timezone.utc), line))
            self.written += 1

    def after(self, count: int) -> list[tuple[datetime, str]]:
        """The lines that came after the first `count`, each with its time."""
        return list(self._lines)[max(0, len(self._lines) - (self.written - count)) :]


class KubeletContainer:
    """One container of a Pod, across its restarts."""

    def __init__(self, spec: Object, *, is_init: bool, waiting: str) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.is_init = is_init
        self.is_sidecar = is_init and spec.get("restartPolicy") == "Always"
        self.field_path = f"spec.{'initContainers' if is_init else 'containers'}{{{self.name}}}"
        self.ready = False
        self.state: Object = {"waiting": {"reason": waiting}}
        self.log: Log | None = None
        self.previous_log: Log | None = None
        self._last_state: Object = {}
        self.runs = 0
        self._id = ""

    @property
    def exit_code(self) -> int | None:
        code: int | None = dig(self.state, "terminated", "exitCode")
        return code

    def wait(self, reason: str, message: str) -> None:
        self._enter({"waiting": {"reason": reason, "message": message}})

    def start(self) -> Log:
        self._enter({"running": {"startedAt": timestamp()}})
        self.runs += 1
        self._id = f"containerd://{secrets.token_hex(32)}"
        self.log = Log()
        return self.log

    def terminate(self, result: Exit) -> None:
        if self.log is None or "running" not in self.state:
            return
        self.log.closed = True
        self.ready = self.is_init and not self.is_sidecar and result.code == 0
        self.state = {
            "terminated": {
                "exitCode": result.code,
                "reason": result.reason or ("Error" if result.code else "Completed"),
                "startedAt": self.state["running"]["startedAt"],
                "finishedAt": timestamp(),
                "containerID": self._id,
            }
        }

    def status(self) -> Object:
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.ready,
            "started": "running" in self.state,
            "restartCount": max(0, self.runs - 1),
            "state": self.state,
            "lastState": self._last_state,
            **({"containerID": self._id} if self._id else {}),
        }

    def _enter(self, state: Object) -> None:
        if "terminated" in self.state:
            self._last_state, self.previous_log = self.state, self.log
        self.state = state


class PodStatusTracker:
    """Holds a Pod's containers, and derives its `status` from them."""

    def __init__(self, spec: Object) -> None:
        waiting = "PodInitializing" if spec.get("initContainers") else "ContainerCreating"
        self.init, self.main = (
            [KubeletContainer(c, is_init=is_init, waiting=waiting) for c in spec.get(key, [])]
            for key, is_init in (("initContainers", True), ("containers", False))
        )
        self.containers = [*self.init, *self.main]
        self.ip: str | None = None
        self.eviction: tuple[str, str] | None = None
        """The reason and message, if the kubelet ended the Pod."""
        self.finished = False
        self._started = timestamp()
        self._latest: list[Object] = []

    @property
    def phase(self) -> str:
        if self.finished:
            succeeded = not self.eviction and all(c.exit_code == 0 for c in self.main)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(c.runs for c in self.main) else "Pending"

    def to_object(self) -> Object:
        status: Object = {
            "phase": self.phase,
            "conditions": self._conditions(),
            "hostIP": LOOPBACK,
            "hostIPs": [{"ip": LOOPBACK}],
            "startTime": self._started,
            "initContainerStatuses": [c.status() for c in self.init],
            "containerStatuses": [c.status() for c in self.main],
        }
        if self.ip:
            status.update(podIP=self.ip, podIPs=[{"ip": self.ip}])
        if self.eviction:
            status.update(reason=self.eviction[0], message=self.eviction[1])
        return status

    def _conditions(self) -> list[Object]:
        incomplete = " ".join(c.name for c in self.init if not (c.ready or c.exit_code == 0))
        unready = " ".join(c.name for c in self.main if not c.ready)
        not_initialized = {
            "reason": "ContainersNotInitialized",
            "message": f"containers with incomplete status: [{incomplete}]",
        }
        not_ready = {
            "reason": "ContainersNotReady",
            "message": f"containers with unready status: [{unready}]",
        }
        if self.finished:
            not_ready = {"reason": "PodFailed" if self.phase == "Failed" else "PodCompleted"}
        self._latest = [
            self._condition("PodReadyToStartContainers", bool(self.ip) and not self.finished, {}),
            self._condition("Initialized", not incomplete, not_initialized),
            self._condition("Ready", not unready, not_ready),
            self._condition("ContainersReady", not unready, not_ready),
            self._condition("PodScheduled", True, {}),
        ]
        return self._latest

    def _condition(self, kind: str, holds: bool, why_not: dict[str, str]) -> Object:
        new = new_condition({"conditions": self._latest}, kind, holds, "", "")
        # A patch removes what is null.
        return new | {"reason": None, "message": None, **({} if holds else why_not)}
