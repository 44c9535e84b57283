"""Takes the place of a job's shell, and runs its command with a watcher, a recorder and a timer.

The last two are threads of the command's parent. As processes they would end as orphans, which a
head's first process does not reap.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from typing import Any

from kuberay_nb._ray.remote.processes import watched
from kuberay_nb._ray.remote.recorder import LAST_READ_SECONDS, beside_job

STOP_SECONDS, KILL_SECONDS = 120, 5


def stop(job_id: str, timeout: int) -> None:
    """Have Ray stop the job, as `stop()` does. Ray makes this process lead a process group."""
    print(f"[job] Stopping: its timeout of {timeout} s has passed.", flush=True)
    threading.Timer(STOP_SECONDS, os.killpg, (0, signal.SIGKILL)).start()
    try:
        from ray.job_submission import JobSubmissionClient

        JobSubmissionClient().stop_job(job_id)
    except Exception as error:
        print(f"[job] Ray would not stop it, so it is killed: {error!r}", flush=True)
        os.killpg(0, signal.SIGTERM)
        time.sleep(KILL_SECONDS)
        os.killpg(0, signal.SIGKILL)


def main(_: str, plan: dict[str, Any]) -> None:
    env = {**os.environ, **watched(plan["job"], plan["watcher"])}
    shell, is_over = subprocess.Popen(plan["command"], shell=True, env=env), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)  # Ray sends them to each process of the job

    def record() -> None:
        with contextlib.suppress(Exception):  # the job matters more than its record
            beside_job(plan, is_over)

    recorder = threading.Thread(target=record)
    recorder.start()
    try:
        code = shell.wait(plan["timeout"])
    except subprocess.TimeoutExpired:
        stopper = threading.Thread(target=stop, args=(plan["job"], plan["timeout"]))
        stopper.start()
        code = shell.wait()
        stopper.join()
    is_over.set()
    recorder.join(LAST_READ_SECONDS)
    if code < 0:  # so that Ray names the signal
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
