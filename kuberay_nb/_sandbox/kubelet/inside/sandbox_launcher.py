"""`ray start` with every node at 127.0.0.1: `sandbox_launcher.py SETTINGS_FILE`."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from ray import _raylet
from ray._private import parameter, ray_constants, services

# Ray's command line does without these, and they are half of what it loads.
_OTHER_COMMANDS = (
    "ray.serve.scripts",
    "ray.util.state.state_cli",
    "ray.dashboard.modules.job.cli",
)
# A placement group renames what it reserves.
_TPU_RESOURCE = re.compile(r"TPU(_group_\w+)?")
# A worker that only waits takes a few hundredths of a core.
_METER_SECONDS, _WORKING_CORES = 2, 0.08


def main(settings_file: str) -> None:
    sys.modules.update(dict.fromkeys(_OTHER_COMMANDS))  # type: ignore[arg-type]
    from ray.scripts import scripts

    settings = json.loads(Path(settings_file).read_text())
    try:  # Ray judges the manifest's own flags, though it runs with the sandbox's
        scripts.start.make_context("ray start", settings["asked"])
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    if settings["held_chips"]:
        arguments = (settings["raylet_port"], Path(settings["held_chips"]))
        threading.Thread(target=_report_held_chips, args=arguments, daemon=True).start()
    # The environment turns this off to keep Ray on loopback, but a worker refuses to start so.
    ray_constants.ENABLE_RAY_CLUSTER = True
    if hasattr(_raylet, "persist_port"):
        services.start_raylet = _announcing_ports(services.start_raylet)
    else:
        _keep_own_temp_dir(parameter.RayParams)
    scripts.cli(["start", *settings["flags"]], prog_name="ray")


def _report_held_chips(raylet_port: int, report: Path) -> None:
    """Keep a file of the chips that tasks and actors hold, and of those whose holder is idle."""
    import grpc  # type: ignore[import-untyped]
    from ray._private.grpc_utils import init_grpc_channel
    from ray.core.generated import node_manager_pb2, node_manager_pb2_grpc

    options = [("grpc.max_reconnect_backoff_ms", 1000)]
    channel = init_grpc_channel(f"127.0.0.1:{raylet_port}", options=options)
    raylet = node_manager_pb2_grpc.NodeManagerServiceStub(channel)
    draft = report.with_suffix(".new")
    meter = _Meter()
    while True:
        time.sleep(0.5)
        with contextlib.suppress(grpc.RpcError):  # the raylet is starting, stopping or busy
            stats = raylet.GetNodeStats(node_manager_pb2.GetNodeStatsRequest(), timeout=5)
            held = {
                slot.slot: worker.pid
                for worker in stats.core_workers_stats
                for name, allocation in worker.used_resources.items()
                if _TPU_RESOURCE.fullmatch(name)
                for slot in allocation.resource_slots
            }
            working = meter.working(set(held.values()))
            idle = [chip for chip, pid in held.items() if pid not in working]
            draft.write_text(json.dumps({"held": sorted(held), "idle": idle}))
            draft.replace(report)


class _Meter:
    """Tells which workers compute, themselves or in a process that they started."""

    def __init__(self) -> None:
        self._time, self._spent = time.monotonic(), dict[int, float]()
        self._working: set[int] = set()

    def working(self, workers: set[int]) -> set[int]:
        import psutil  # Ray brings it

        if (lapse := time.monotonic() - self._time) >= _METER_SECONDS:
            before, self._spent, self._working = self._spent, {}, set()
            self._time += lapse
            for pid in workers:
                with contextlib.suppress(psutil.Error):
                    worker = psutil.Process(pid)
                    for process in (worker, *worker.children(recursive=True)):
                        spent = self._spent[process.pid] = sum(process.cpu_times()[:4])
                        cores = (spent - before.get(process.pid, 0)) / lapse
                        # On a crowded machine, a busy process mostly waits for its turn.
                        if cores > _WORKING_CORES / (3 if process.status() == "running" else 1):
                            self._working.add(pid)
        return self._working


def _announcing_ports(start_raylet: Callable[..., object]) -> Callable[..., object]:
    """Write the agents' ports before the raylet starts: it crashes if they take over 15 s."""
    native: Any = _raylet  # Ray's stub omits these names

    def start(*args: object, **options: object) -> object:
        given = inspect.signature(start_raylet).bind(*args, **options).arguments
        for name, argument in [
            (native.METRICS_AGENT_PORT_NAME, "metrics_agent_port"),
            (native.METRICS_EXPORT_PORT_NAME, "metrics_export_port"),
            (native.DASHBOARD_AGENT_LISTEN_PORT_NAME, "dashboard_agent_listen_port"),
            (native.RUNTIME_ENV_AGENT_PORT_NAME, "runtime_env_agent_port"),
        ]:
            native.persist_port(given["session_dir"], given["node_id"], name, given[argument])
        return start_raylet(*args, **options)

    return start


def _keep_own_temp_dir(parameters: Any) -> None:
    """Older versions give a worker its head's folder, where sockets of the same name collide."""
    initialize, own = parameters.__init__, {"temp_dir": os.environ["SANDBOX_RAY_TEMP_DIR"]}
    parameters.__init__ = lambda self, **options: initialize(self, **options | own)


if __name__ == "__main__":
    main(sys.argv[1])
