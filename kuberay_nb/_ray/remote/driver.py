"""The Ray job that takes a slice and runs a command on each of its hosts.

It is sent as text and runs on the cluster, so it may use only Python 3.8 and Ray 2.9.
"""

from __future__ import annotations

import contextlib
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

GRACE_SECONDS = 3
STOP_SECONDS = 12
LONGEST_LINE = 2**16
BATCH_LINES = 2000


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


class Host:
    """An actor that holds one host's chips for as long as the command runs there."""

    guard: Any
    process: Any

    def identify(self) -> dict[str, str]:
        return identity()

    def start(self, command: str, plan: dict[str, Any]) -> None:
        env = {k: v for k, v in os.environ.items() if not k.startswith(tuple(plan["unset"]))}
        env.update(PYTHONUNBUFFERED="1", KUBERAY_NB_RUN=uuid.uuid4().hex)
        if plan["hosts"] == 1 and "TPU_WORKER_ID" in env:
            env["TPU_WORKER_ID"] = "0"  # the TPU webhook counts on, for hosts that share a name
        # Else JAX computes on the CPU when it cannot open the TPU.
        env.setdefault("JAX_PLATFORMS", "tpu,cpu")
        # Ray limits an actor to one thread, but the command has the host to itself.
        with contextlib.suppress(OSError):
            of_pod = Path(f"/proc/{os.getppid()}/environ").read_bytes()
            if not plan["sets_threads"] and b"OMP_NUM_THREADS=" not in of_pod:
                env.pop("OMP_NUM_THREADS", None)
        self.guard = subprocess.Popen(
            [sys.executable, "-I", "-c", plan["guard"], env["KUBERAY_NB_RUN"]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.guard.wait()
        self.process = subprocess.Popen(
            command,
            shell=True,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self.guard.stdin.write(b"%d" % self.process.pid)
        self.lines: queue.Queue[str] = queue.Queue(BATCH_LINES)
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.finisher = threading.Thread(target=self.finish, daemon=True)
        self.reader.start()
        self.finisher.start()

    def read(self) -> None:
        for line in iter(lambda: self.process.stdout.readline(LONGEST_LINE), ""):
            self.lines.put(line.rstrip("\n"))

    def finish(self) -> None:
        self.guard.stdout.read()
        # A process that the guard could not end may hold the output open for ever.
        self.reader.join(GRACE_SECONDS)

    def poll(self, stop: bool) -> tuple[list[str], int | None, bool]:
        """New lines, the exit code if there is one, and whether nothing more will come."""
        code = self.process.poll()
        if stop or code is not None:
            self.guard.stdin.close()
        is_finished = not self.finisher.is_alive()
        lines: list[str] = []
        with contextlib.suppress(queue.Empty):
            while len(lines) < BATCH_LINES:
                lines.append(self.lines.get(block=not lines, timeout=0.2))
        return lines, code, is_finished and code is not None and not lines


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
            there = NodeAffinitySchedulingStrategy(node_id, soft=False)
            task = ray.remote(num_cpus=0, scheduling_strategy=there)(identity)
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
        names = sorted(whole, key=lambda name: (len(name), name))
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


def start_hosts(command: str, plan: dict[str, Any], claim: Any) -> list[tuple[Any, str]]:
    """Each host's actor and Pod, in order."""
    remote_host = ray.remote(num_cpus=0)(Host)
    actors = [
        remote_host.options(
            resources={"TPU": chips["TPU"]},
            scheduling_strategy=PlacementGroupSchedulingStrategy(claim, index),
        ).remote()
        for index, chips in enumerate(claim.bundle_specs)
    ]
    identities = ray.get([actor.identify.remote() for actor in actors])
    places = [(len(t["slice"]), t["slice"], len(t["worker"]), t["worker"]) for t in identities]
    order = sorted(range(len(actors)), key=places.__getitem__)
    for host, index in enumerate(order):
        where = f" of slice {identities[index]['slice']}" if identities[index]["slice"] else ""
        say(f"Host {host} is Pod {identities[index]['pod']}{where}.")
    ray.get([actor.start.remote(command, plan) for actor in actors])
    return [(actors[index], identities[index]["pod"]) for index in order]


def relay(hosts: list[tuple[Any, str]], stopping: threading.Event) -> bool:
    """Prints the hosts' lines until all have ended, and says whether all succeeded."""
    polls = {actor.poll.remote(False): host for host, (actor, _) in enumerate(hosts)}
    give_up, verdict = float("inf"), None
    while polls and time.monotonic() < give_up:
        for answer in ray.wait(list(polls), timeout=0.5)[0]:
            host = polls.pop(answer)
            actor, pod = hosts[host]
            try:
                lines, code, is_over = ray.get(answer)
                failure = f"exited with code {code}" if code else None
                if code and code < 0:
                    failure = f"was killed by signal {-code}"
            except ray.exceptions.RayError:
                lines, is_over = [], True
                failure = "was lost, as by preemption or lack of memory; see diagnose()"
            print("".join(f"[host {host}] {line}\n" for line in lines), end="", flush=True)
            if failure and not stopping.is_set():
                verdict = f"Failed: host {host} (Pod {pod}) {failure}."
                stopping.set()
            if not is_over:
                polls[actor.poll.remote(stopping.is_set())] = host
        if stopping.is_set():
            give_up = min(give_up, time.monotonic() + STOP_SECONDS)
    if verdict:
        say(verdict)
    return not stopping.is_set()


def main(command: str, plan: dict[str, Any]) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    ray.init(log_to_driver=False, logging_level="ERROR")
    hosts = start_hosts(command, plan, take_chips(plan))
    stopping = threading.Event()
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda *_: stopping.set())
    sys.exit(0 if relay(hosts, stopping) else 1)
