"""The Ray job that takes a slice and runs a command on each of its hosts."""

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

from kuberay_nb._ray.remote.claim import GRACE_SECONDS, Holder, host_environment, say, take_hosts
from kuberay_nb._ray.remote.processes import ending, start_guarded

STOP_SECONDS = 12
LONGEST_LINE = 2**16
BATCH_LINES = 2000


class Host(Holder):
    """An actor that holds one host's chips for as long as the command runs there."""

    def start(self, command: str, plan: dict[str, Any]) -> None:
        options = {"stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
        env, guard = host_environment(plan), plan["guard"]
        self.process, self.guard = start_guarded(command, env, guard, shell=True, **options)
        self.lines: queue.Queue[str] = queue.Queue(BATCH_LINES)
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.finisher = threading.Thread(target=self.finish, daemon=True)
        self.reader.start()
        self.finisher.start()

    def read(self) -> None:
        for line in iter(lambda: self.process.stdout.readline(LONGEST_LINE), ""):
            self.lines.put(line.rstrip("\n"))

    def finish(self) -> None:
        self.guard.wait()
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
                failure = ending(code) if code else None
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
    hosts = take_hosts(plan, Host)
    ray.get([actor.start.remote(command, plan) for actor, _ in hosts])
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    sys.exit(0 if relay(hosts, stopping) else 1)
