"""Read a Pod's `ray start` line, and turn it into settings that are scaled down and on loopback."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import site
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import MIB, format_bytes, quantity_or_none
from kuberay_nb._sandbox.api import Object
from kuberay_nb._sandbox.kubelet.containers import Crash, expand
from kuberay_nb._sandbox.kubelet.inside.sitecustomize import relocated
from kuberay_nb._sandbox.network import LOOPBACK, RAY_PORTS

# The variable in which KubeRay keeps the line that it made for each of Ray's commands.
_GENERATED = {
    "start": "KUBERAY_GEN_RAY_START_CMD",
    "kuberay-autoscaler": "KUBERAY_GEN_AUTOSCALER_START_CMD",
}
_VARIABLE = re.compile(r"'[^']*'|\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}")
_SHELL, _RUNS_SCRIPT = re.compile(r"(.*/)?(ba|da|z)?sh"), re.compile(r"-[a-z]*c[a-z]*")
_OPERATORS = ";&|<>\n"

RAY_PYTHON = os.environ.get("KUBERAY_NB_RAY_PYTHON") or sys.executable
"""The Python of every Pod. Tests name another, to try another version of Ray."""
INSIDE = Path(__file__).with_name("inside")
_DEFAULT_STORE, _LARGEST_STORE = 100 * MIB, 512 * MIB
# What an idle Ray node takes, so a container with a lower limit cannot survive.
_HEAD_MEMORY, _WORKER_MEMORY = 880 * MIB, 335 * MIB

# Every port is chosen beforehand: a raylet that must wait to learn one gives up on a busy machine.
_NODE_PORT_FLAGS = (
    "node-manager-port",
    "object-manager-port",
    "metrics-export-port",
    "dashboard-agent-listen-port",
    "dashboard-agent-grpc-port",
    "runtime-env-agent-port",
)
_HEAD_PORT_FLAGS = ("port", "dashboard-port", "ray-client-server-port")
_OTHER_PORTS = ("dashboard-metrics", "autoscaler-metrics", "serve", "serve-grpc", "jax")
PORT_NAMES = (*_NODE_PORT_FLAGS, *_HEAD_PORT_FLAGS, *_OTHER_PORTS)
_POD_PORTS = {
    "dashboard-port": RAY_PORTS["dashboard"],
    "ray-client-server-port": RAY_PORTS["client"],
    "metrics-export-port": RAY_PORTS["metrics"],
    "dashboard-agent-listen-port": 52365,
    "serve-grpc": 9000,
    "jax": 8482,
}
_KEPT_FLAGS = ("resources", "labels", "memory", "include-dashboard", "include-log-monitor")

# Settings that name another host, or files and programs of an image that is not here.
_FOREIGN = re.compile(
    r"RAY_\w*(ADDRESS|ADDR|HOST|URL|ENDPOINT|HOOK|PLUGINS|TOKEN_PATH|K8S_TOKEN_AUTH)"
    r"|RAY_(object_spilling|TLS|USE_TLS)\w*|(HTTPS?|ALL|GRPC)_PROXY|(LD|DYLD|OTEL)_\w+"
    r"|PYTHON(HOME|USERBASE)|BASH_ENV|KUBERNETES_SERVICE_HOST",
    re.IGNORECASE,
)
_PROGRAM_FOLDERS = (str(Path(RAY_PYTHON).parent), "/usr/local/bin", "/usr/bin", "/bin")
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    # Readings that move while someone watches.
    "RAY_metrics_report_interval_ms": "2000",
    "REPORTER_UPDATE_INTERVAL_MS": "1000",
    "NODE_STATS_UPDATE_INTERVAL_SECONDS": "1",
    # Long timeouts, since many nodes share a few cores.
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_health_check_failure_threshold": "10",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    # Less to start, and less to wait for.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    "RAY_max_io_workers": "1",
    "RUNTIME_ENV_RETRY_TIMES": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # gRPC's handlers crash some of the forks that Ray Client's proxy makes, though each only execs.
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    # It would measure this whole machine, not the Pod.
    "RAY_memory_monitor_refresh_ms": "0",
}


@dataclass(frozen=True)
class RaySettings:
    """The flags and environment with which a Pod's Ray really starts.

    `ports` are real ones by name; `links` is a folder with a short path, for Ray's sockets.
    """

    line: StartLine
    ports: Mapping[str, int]
    gcs_port: int
    links: Path
    mounted: Mapping[str, str] = field(default_factory=dict)
    serve_port: int = RAY_PORTS["serve"]

    @property
    def cpus(self) -> int:
        return min(1, self.line.number("num-cpus", 1))

    @property
    def store_bytes(self) -> int:
        return min(_LARGEST_STORE, self.line.number("object-store-memory", _DEFAULT_STORE))

    @property
    def note(self) -> str:
        store = format_bytes(self.store_bytes)
        return f"Ray is scaled down to at most 1 CPU and a {store} object store."

    @property
    def pod_ports(self) -> dict[int, int]:
        """The real port behind each port of the Pod."""
        usual = {**_POD_PORTS, "serve": self.serve_port}
        return {self.line.number(name, port): self.ports[name] for name, port in usual.items()}

    def flags(self, *, own_spill_directory: bool) -> list[str]:
        line = self.line
        port_flags = _NODE_PORT_FLAGS + (_HEAD_PORT_FLAGS if line.is_head else ())
        values: dict[str, object] = {
            **{flag: line.value(flag) for flag in _KEPT_FLAGS},
            **{flag: self.ports[flag] for flag in port_flags},
            "node-ip-address": LOOPBACK,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": self.cpus,
            "num-gpus": line.number("num-gpus", 0),
            "object-store-memory": self.store_bytes,
            "temp-dir": self.links / "ray",
            "object-spilling-directory": self.links / "spill" if own_spill_directory else None,
            "dashboard-host": LOOPBACK if line.is_head else None,
            "address": None if line.is_head else f"{LOOPBACK}:{self.gcs_port}",
        }
        if config := line.system_config:
            kept = {key: config[key] for key in config if not _FOREIGN.fullmatch(f"RAY_{key}")}
            values["system-config"] = json.dumps(kept)
        switches = ["--head", "--no-monitor", "--disable-usage-stats"] if line.is_head else []
        given = [f"--{flag}={value}" for flag, value in values.items() if value is not None]
        return [*switches, "--block", *given]

    def environment(
        self, variables: Mapping[str, str], *, spare_token: str, dead_end: str
    ) -> dict[str, str]:
        """Build Ray's environment from the Pod's `variables`.

        `dead_end` is a loopback address that stores nothing.
        """
        return {
            **_DEFAULTS,
            **process_environment(variables, self.links, self.mounted),
            "RAY_ADDRESS": f"{LOOPBACK}:{self.gcs_port}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": variables.get("RAY_AUTH_TOKEN") or spare_token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Ray reports that reporting is off.
            "RAY_USAGE_STATS_REPORT_URL": f"http://{dead_end}/",
            "DASHBOARD_METRIC_PORT": str(self.ports["dashboard-metrics"]),
            "SANDBOX_PORTS": json.dumps(self.pod_ports),
            "SANDBOX_RAY_TEMP_DIR": str(self.links / "ray"),
        }


@dataclass(frozen=True)
class StartLine:
    """The arguments after `ray start`, or another of Ray's commands, as a shell would pass them."""

    words: tuple[str, ...]

    @property
    def is_head(self) -> bool:
        return "--head" in self.words

    def value(self, flag: str) -> str | None:
        """The last value given for a flag, in either spelling."""
        found = None
        for word, following in zip(self.words, [*self.words[1:], None], strict=False):
            if word == f"--{flag}":
                found = following
            elif word.startswith(f"--{flag}="):
                found = word.partition("=")[2]
        return found

    def number(self, flag: str, default: int) -> int:
        """A flag's integer value. Anything else gives the default, and Ray will refuse it."""
        try:
            return int(self.value(flag) or "")
        except ValueError:
            return default

    @property
    def system_config(self) -> Object:
        return _json_object(self.value("system-config"))

    def spill_directory(self, variables: Mapping[str, str]) -> str | None:
        """The directory that this node spills to, by Ray's order of precedence."""
        config = self.system_config
        document = config.get("object_spilling_config") or variables.get(
            "RAY_object_spilling_config"
        )
        directory: Any = (
            self.value("object-spilling-directory")
            or config.get("object_spilling_directory")
            or variables.get("RAY_object_spilling_directory")
            or _json_object(_json_object(document).get("params")).get("directory_path")
        )
        if directory and isinstance(directory, list):
            directory = directory[0]
        return str(directory) if directory else None


def read_start_line(
    container: Object, variables: Mapping[str, str], command: str = "start"
) -> StartLine | None:
    """Find one of Ray's commands in a container's own. None if it is not there."""
    pattern, generated = re.compile(rf"(?<![\w-])ray\s+{command}\b"), _GENERATED[command]
    script = script_of(container, variables).replace("\\\n", " ")
    use = re.search(rf"(eval\s+\"?|-l?c\s+\")?\$\{{?{generated}", script)
    if use and not pattern.search(script):
        script = variables.get(generated, "")
        if not use[1]:  # a bare variable is split at spaces, and its quotes stay in the words
            script = shlex.join(script.split())
    start = pattern.search(script)
    return StartLine(_split(script[start.end() :], variables)) if start else None


def script_of(container: Object, variables: Mapping[str, str]) -> str:
    """The script that a container gives its shell, or else its command as a line of shell."""
    words = [expand(w, variables) for w in container.get("command", []) + container.get("args", [])]
    # A shell may follow a wrapper such as tini. One that follows `ray` is a job's entrypoint.
    wrappers = takewhile(lambda word: Path(word).name != "ray", words)
    shell = next((at for at, word in enumerate(wrappers) if _SHELL.fullmatch(word)), len(words))
    from_option = dropwhile(lambda word: not _RUNS_SCRIPT.fullmatch(word), words[shell:])
    return next((word for word in from_option if not word.startswith("-")), shlex.join(words))


def check_memory(line: StartLine, container: Object) -> None:
    """Crash as the real container would under its memory limit."""
    limit = quantity_or_none(dig(container, "resources", "limits", "memory"))
    if not limit:
        return
    if line.number("object-store-memory", 0) > limit:
        raise Crash(
            "ValueError: The requested object store memory size is greater than the total "
            "available memory."
        )
    if limit < (_HEAD_MEMORY if line.is_head else _WORKER_MEMORY):
        raise Crash("", code=137, reason="OOMKilled")


def process_environment(
    variables: Mapping[str, str], links: Path, mounted: Mapping[str, str]
) -> dict[str, str]:
    """Build the environment of any program of a Pod, less what points outside the sandbox."""
    own = {k: relocated(v, mounted) for k, v in variables.items() if not _FOREIGN.fullmatch(k)}
    imports = [path for path in own.get("PYTHONPATH", "").split(":") if path.startswith(str(links))]
    return {
        "LANG": "C.UTF-8",
        **own,
        "PATH": os.pathsep.join([str(links / "bin"), *_PROGRAM_FOLDERS]),
        "PYTHONPATH": os.pathsep.join([str(INSIDE), *imports]),
        "PYTHONUSERBASE": site.getuserbase(),  # Ray may be installed there
        "HOME": str(links / "home"),
        "TMPDIR": str(links / "tmp"),
        "RAY_TMPDIR": str(links),
        "RAY_USAGE_STATS_ENABLED": "0",
        "SANDBOX_MOUNTS": json.dumps(mounted),
    }


def _split(text: str, variables: Mapping[str, str]) -> tuple[str, ...]:
    def substitute(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return (variables.get(name) or match[3] or "") if name else match[0]

    text = re.sub(r"\s\d>", " >", _VARIABLE.sub(substitute, text))
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return tuple(takewhile(lambda word: not word or word.strip(_OPERATORS), lexer))
    except ValueError:
        message = "/bin/bash: -c: line 1: unexpected EOF while looking for matching quote"
        raise Crash(message, code=2) from None


def _json_object(value: object) -> Object:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}
