"""Turning a job for the head into one that `driver.py` runs on a slice."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from kuberay_nb._core.records import Pod, State
from kuberay_nb._spec.programs import LOADER, driver_variables
from kuberay_nb._spec.slice_plan import slice_plan

# Keys of a job's metadata, which later releases must go on reading.
COMMAND, GROUP, HOSTS = "kuberay-nb/command", "kuberay-nb/group", "kuberay-nb/hosts"
OWNER, NOTEBOOK, TIMEOUT = "kuberay-nb/owner", "kuberay-nb/notebook", "kuberay-nb/timeout"

Manifest = Mapping[str, Any]


def on_slice(
    job: Manifest, state: State, cluster: Manifest, *, on: object, slice: object
) -> dict[str, Any]:
    """Turn the body of a job for the head into that of one which runs on a slice."""
    return on_hosts(job, make_plan(state, cluster, on=on, slice=slice), "driver")


def on_hosts(job: Manifest, plan: Manifest, *modules: str) -> dict[str, Any]:
    """The body of a job that calls `main(command, plan)` of the last of `remote/`'s `modules`."""
    command, env = job["entrypoint"], job["runtime_env"]
    variables = driver_variables(plan, env.get("env_vars", {}), *modules)
    hosts = plan["hosts"] * plan["count"]
    return {
        "entrypoint": f"{LOADER} {shlex.quote(command)}",
        "runtime_env": {**env, "env_vars": variables},
        "metadata": {COMMAND: command, GROUP: plan["group"], HOSTS: str(hosts)},
    }


def pods_plan(state: State, pods: Sequence[Pod]) -> dict[str, Any]:
    """The plan that takes these Pods of one group, in this order, with any GPUs or TPUs."""
    return {
        "only": [pod.name for pod in pods],
        "group": pods[0].group,
        "groups": [group.name for group in state.groups if group.chips_per_host],
        "hosts": len(pods),
        "count": 1,
        "unset": [],
    }


def make_plan(state: State, cluster: Manifest, *, on: object, slice: object) -> dict[str, Any]:
    """The plan that takes a slice of a running cluster."""
    return slice_plan(cluster, state.pods, on=on, slice=slice)
