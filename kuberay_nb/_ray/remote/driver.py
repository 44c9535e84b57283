"""The Ray job that takes a slice and runs a command on each of its hosts.

It is sent as text and runs on the cluster, so it may use only Python 3.8 and Ray 2.9.
"""

from __future__ import annotations

import contextlib
import queue
import signal
import subprocess
import sys
import threading
import time
from typing import Any

import ray

from kuberay_nb._ray.remote.claim import (
    GRACE_SECONDS,
    Holder,
    host_environment,
    say,
    start_guard,
    take_hosts,
)

STOP_SECONDS = 12
LONGEST_LINE = 2**16
BATCH_LINES = 2000


class Host(Holder):
    """An actor that holds one host's chips for as long as the command runs there."""

    guard: Any
    process: Any

    def start(self, command: str, plan: dict[str, Any]) -> None:
        env = host_environment(plan)
        self.guard = start_guard(plan, env)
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
    hosts = take_hosts(plan, Host)
    ray.get([actor.start.remote(command, plan) for actor, _ in hosts])
    stopping = threading.Event()
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda *_: stopping.set())
    sys.exit(0 if relay(hosts, stopping) else 1)
