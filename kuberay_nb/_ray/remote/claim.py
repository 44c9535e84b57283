"""Taking hosts in Ray: those of TPU slices, or named Pods, with their accelerators."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as InBundle

from kuberay_nb._ray.remote.processes import watched

GRACE_SECONDS = 3


def say(text: str) -> None:
    print(f"[slice] {text}", flush=True)


def identity() -> dict[str, str]:
    """What KubeRay and its TPU webhook told this Pod about itself."""
    return {
        "pod": os.environ.get("RAY_CLOUD_INSTANCE_ID") or socket.gethostname(),
        "group": os.environ.get("RAY_NODE_TYPE_NAME", ""),
        "slice": os.environ.get("TPU_NAME", ""),
        "worker": os.environ.get("TPU_WORKER_ID", "0"),
    }


def host_environment(plan: dict[str, Any]) -> dict[str, str]:
    """The variables for a process that a `Holder` starts."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(tuple(plan["unset"]))}
    env["PYTHONUNBUFFERED"] = "1"
    if plan["hosts"] == 1 and "TPU_WORKER_ID" in env:
        env["TPU_WORKER_ID"] = "0"  # the TPU webhook counts on, for hosts that share a name
    if plan["group"] in plan["groups"]:
        # Else JAX computes on the CPU when it cannot open the TPU.
        env.setdefault("JAX_PLATFORMS", "tpu,cpu")
    # Ray limits an actor to one thread, but the process has the host to itself.
    with contextlib.suppress(OSError):
        of_pod = Path(f"/proc/{os.getppid()}/environ").read_bytes()
        if not plan["sets_threads"] and b"OMP_NUM_THREADS=" not in of_pod:
            env.pop("OMP_NUM_THREADS", None)
    return {**env, **watched(identity()["pod"], plan["watcher"])}


class Holder:
    """The base of an actor that holds one host's accelerators for as long as it lives."""

    def identify(self) -> dict[str, str]:
        return identity()


class Slices:
    """Finds the group's slices among Ray's nodes."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.probes: dict[str, Any] = {}

    def up(self) -> dict[str, list[Any]]:
        """The living nodes of each wanted slice."""
        found: dict[str, list[Any]] = {}
        for node in ray.nodes():
            name = self.slice_of(node) if node["Alive"] and node["Resources"].get("TPU") else None
            if name and self.plan["slice"] in (None, name):
                # The TPU webhook may give a replaced single host the name of another.
                key = name if self.plan["hosts"] > 1 else f"{name} {node['NodeID']}"
                found.setdefault(key, []).append(node)
        return found

    def slice_of(self, node: Any) -> str | None:
        # Where Ray recognises the TPU, it makes a resource of the slice's name.
        for name in node["Resources"]:
            if self.group_of(name):
                return name if self.group_of(name) == self.plan["group"] else None
        info = self.probe(node["NodeID"])
        if info is None:
            return None
        if self.group_of(info["slice"]):
            return info["slice"] if self.group_of(info["slice"]) == self.plan["group"] else None
        if info["pod"] not in self.plan["pods"] and info["group"] != self.plan["group"]:
            return None
        if self.plan["hosts"] > 1:
            say(
                f"Failed: Pod {info['pod']} has no TPU_NAME, so its hosts cannot find each other. "
                "Install KubeRay's TPU webhook, and launch the cluster again."
            )
            sys.exit(1)
        return str(self.plan["pods"].get(info["pod"]) or info["pod"])

    def group_of(self, slice_name: str) -> str | None:
        match = re.fullmatch(r"(.+)-\d+", slice_name)
        return match[1] if match and match[1] in self.plan["groups"] else None

    def probe(self, node_id: str) -> dict[str, str] | None:
        if node_id not in self.probes:
            task = ray.remote(num_cpus=0, scheduling_strategy=OnNode(node_id, soft=False))(identity)
            self.probes[node_id] = task.remote()
        if not ray.wait([self.probes[node_id]], timeout=0)[0]:
            return None
        try:
            return dict(ray.get(self.probes[node_id]))
        except ray.exceptions.RuntimeEnvSetupError:
            raise
        except ray.exceptions.RayError:
            del self.probes[node_id]
            return None


def bundle(slice_name: str, node: Any) -> dict[str, float]:
    resources = node["Resources"]
    pin = slice_name if slice_name in resources else f"node:{node['NodeManagerAddress']}"
    return {"TPU": resources["TPU"], pin: 0.001}


def is_granted(claim: Any) -> bool:
    return bool(ray.util.placement_group_table(claim)["state"] == "CREATED")


class Demand:
    """A placement group that is there only to make Ray's autoscaler add slices."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.group: Any = None
        self.hosts_seen: list[int] = []
        self.quiet_until = time.monotonic() + GRACE_SECONDS

    def bundles(self, hosts_up: list[int]) -> list[dict[str, float]]:
        """What to ask for, given how many hosts of each slice are up.

        The autoscaler adds a Pod for each bundle that fits nowhere, rounded down to whole slices.
        It expects the shape's resource on every Pod that it adds, but only a slice's first host has
        it. So none is asked for while a slice is starting, or for the other hosts of a whole one.
        """
        hosts, shape = self.plan["hosts"], self.plan["shape"]
        bundles: list[dict[str, float]] = self.plan["demand"]
        if not shape or any(up < hosts for up in hosts_up):
            return bundles
        spare = len(hosts_up) * (hosts - 1) if len(hosts_up) < self.plan["count"] else 0
        return [{**chips, shape: 1} for chips in bundles[spare:]]

    def update(self, hosts_up: list[int]) -> None:
        if self.group is not None:
            # Left standing, it would have the autoscaler add more for the hosts that it brought.
            if is_granted(self.group) or (self.plan["shape"] and hosts_up != self.hosts_seen):
                self.withdraw()
        elif self.plan["demand"] and time.monotonic() > self.quiet_until:
            self.group = placement_group(self.bundles(hosts_up), strategy="STRICT_SPREAD")
            self.hosts_seen = hosts_up

    def withdraw(self) -> None:
        if self.group is not None:
            remove_placement_group(self.group)
        self.group, self.quiet_until = None, time.monotonic() + GRACE_SECONDS


def take_chips(plan: dict[str, Any]) -> Any:
    """Queues for every slice at once, and keeps the first that is free.

    A placement group is granted whole or not at all, so two jobs never hold half a slice each.
    """
    slices, demand, count = Slices(plan), Demand(plan), plan["count"]
    claims: dict[frozenset[str], Any] = {}
    last_reason, quiet_until = "", demand.quiet_until
    while True:
        is_late = time.monotonic() > quiet_until
        up = slices.up()
        demand.update(sorted(map(len, up.values())))
        whole = {name: nodes for name, nodes in up.items() if len(nodes) == plan["hosts"]}
        names = sorted(whole, key=natural)
        choices = [[name] for name in names] if count == 1 else [names[:count]]
        wanted = {
            frozenset(node["NodeID"] for name in choice for node in whole[name]): choice
            for choice in choices
            if len(choice) == count
        }
        for key in set(claims) - set(wanted):
            remove_placement_group(claims.pop(key))
        for key, choice in wanted.items():
            if key not in claims:
                bundles = [bundle(name, node) for name in choice for node in whole[name]]
                claims[key] = placement_group(bundles, strategy="STRICT_SPREAD")
        time.sleep(0.5 if last_reason else 0.2)
        won = next((claim for claim in claims.values() if is_granted(claim)), None)
        if won is not None:
            demand.withdraw()
            for claim in claims.values():
                if claim is not won:
                    remove_placement_group(claim)
            return won
        why = "other work holds its chips" if claims else "its hosts are not all up"
        if is_late and why != last_reason:
            asked = " Ray's autoscaler was asked for more." if plan["demand"] else ""
            say(f"Waiting for {plan['slice'] or 'group ' + plan['group']}: {why}.{asked}")
            last_reason = why


def take_slices(plan: dict[str, Any], holder: Any) -> list[tuple[Any, dict[str, str]]]:
    claim = take_chips(plan)
    actors = [
        holder.options(resources={"TPU": chips["TPU"]}, scheduling_strategy=InBundle(claim, index))
        for index, chips in enumerate(claim.bundle_specs)
    ]
    hosts = identified([actor.remote() for actor in actors])
    return sorted(hosts, key=lambda host: (natural(host[1]["slice"]), natural(host[1]["worker"])))


def identified(actors: list[Any]) -> list[tuple[Any, dict[str, str]]]:
    return list(zip(actors, ray.get([actor.identify.remote() for actor in actors])))  # noqa: B905


def natural(name: str) -> tuple[int, str]:
    """Sorts tpu-2 before tpu-10."""
    return len(name), name


def take_pods(plan: dict[str, Any], holder: Any) -> list[tuple[Any, dict[str, str]]]:
    """Takes accelerators Pod by Pod in one order, so two claims never wait for each other."""
    probes, late = Slices(plan), time.monotonic() + 5 * GRACE_SECONDS
    nodes: dict[str, Any] = {}
    while True:
        for node in ray.nodes():
            info = probes.probe(node["NodeID"]) if node["Alive"] else None
            if info:
                nodes[info["pod"]] = node
        missing = [pod for pod in plan["only"] if pod not in nodes]
        if not missing:
            break
        if time.monotonic() > late:
            say(f"Waiting for Pod {missing[0]}: it has not joined Ray.")
            late = float("inf")
        time.sleep(0.2)
    actors = {}
    for pod in sorted(plan["only"]):
        has = nodes[pod]["Resources"]
        actors[pod] = holder.options(
            num_gpus=has.get("GPU", 0),
            resources={"TPU": has["TPU"]} if has.get("TPU") else {},
            scheduling_strategy=OnNode(nodes[pod]["NodeID"], soft=False),
        ).remote()
        if has.get("GPU") or has.get("TPU"):
            started = actors[pod].identify.remote()
            if not ray.wait([started], timeout=5 * GRACE_SECONDS)[0]:
                say(f"Waiting for Pod {pod}: other work holds its chips.")
            ray.get(started)
    return identified([actors[pod] for pod in plan["only"]])


def take_hosts(plan: dict[str, Any], holder: type[Holder]) -> list[tuple[Any, str]]:
    """Wait for the plan's hosts, and return each one's actor and Pod, in order.

    The hosts are held until this process ends.
    """
    ray.init(log_to_driver=False, logging_level="ERROR")
    take = take_pods if plan.get("only") else take_slices
    hosts = take(plan, ray.remote(num_cpus=0)(holder))
    for host, (_, info) in enumerate(hosts):
        where = f" of slice {info['slice']}" if info["slice"] else ""
        say(f"Host {host} is Pod {info['pod']}{where}.")
    return [(actor, info["pod"]) for actor, info in hosts]
