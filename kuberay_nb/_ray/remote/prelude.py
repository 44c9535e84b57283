"""Runs in a job's shell before its command: starts its recorder and timer, and sets its watcher.

It is sent as text and runs on the cluster, so it may use only Python 3.8 and Ray 2.9.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import time
from pathlib import Path
from typing import Any

from kuberay_nb._ray.remote.recorder import beside_job
from kuberay_nb._ray.remote.stacks import watched

STOP_SECONDS = 120


def stop_after(seconds: int, job_id: str) -> None:
    """Have Ray stop the job, as `stop()` does. Ray makes the job's shell lead a process group."""
    shell, deadline = os.getpgrp(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not Path("/proc", str(shell)).exists():
            return
        time.sleep(0.5)
    print(f"[job] Stopping: its timeout of {seconds} s has passed.", flush=True)
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(shell, signal.SIGKILL))
    signal.alarm(STOP_SECONDS)
    try:
        from ray.job_submission import JobSubmissionClient

        JobSubmissionClient().stop_job(job_id)
    except Exception as error:
        print(f"[job] Ray would not stop it, so it is killed: {error!r}", flush=True)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(shell, signal.SIGTERM)
        signal.alarm(5)
    signal.pause()


def start_recorder(plan: dict[str, Any]) -> None:
    """In a session of its own and with no output, so that the job and it never meet."""
    shell, log = os.getpgrp(), Path("/proc/self/fd/2").resolve()
    if log.is_file() and os.fork() == 0:
        try:
            os.setsid()
            os.chdir("/")
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nowhere, stream)
            beside_job(plan, shell, log)
        finally:
            os._exit(0)


def main(_: str, plan: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        start_recorder(plan["recorder"])
    if plan["timeout"] and os.fork() == 0:
        os.dup2(2, 1)  # the shell reads our output to its end
        stop_after(plan["timeout"], plan["job"])
        return
    for name, value in watched(plan["job"], plan["watcher"]).items():
        print(f"export {name}={shlex.quote(value)}")
