"""The Ray job that asks watched processes for their stacks, and prints them as one line of JSON."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import time
from pathlib import Path
from typing import Any

THREAD_SECONDS, SIGNAL_SECONDS, NODE_SECONDS, MEASURE_SECONDS = 3, 3, 60, 10
THREAD = re.compile(r"^(?:Current t|T)hread (0x[0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
FRAME = re.compile(r'^  File "(.*)", line (\S+) in (.*)', re.MULTILINE)
LIBRARY = re.compile(
    r".*/(?:site-packages|dist-packages|lib(?:64)?/python3[.\d]*t?)/|(?=<frozen |<kuberay-nb )"
)


class Watched:
    """A process with `watcher.py` in it, reached by the descriptors that its file's name gives."""

    def __init__(self, folder: Path, answers: Path, facts: list[str]) -> None:
        self.folder, self.main_thread = folder, int(facts[2])
        self.pipe, self.inode = folder / "fd" / facts[0], int(facts[1])
        self.answers = answers.open("r+b", buffering=0)
        fcntl.flock(self.answers, fcntl.LOCK_EX)  # against another who asks
        self.first_line = self.answers.readline()
        if self.first_line:
            self.answers.truncate()
        self.text, self.is_done = "", False

    def ask(self) -> None:
        if self.pipe.stat().st_ino == self.inode:
            pipe = os.open(self.pipe, os.O_WRONLY | os.O_NONBLOCK)
            os.write(pipe, b"?")
            os.close(pipe)

    def interrupt(self) -> None:
        """Have faulthandler answer, for C code that keeps the interpreter's lock.

        No frame changes meanwhile, so it reads them safely. The signal goes to the watcher's own
        thread, so it cuts no system call of the job short.
        """
        caught = re.search(r"SigCgt:\s*(\w+)", (self.folder / "status").read_text(errors="replace"))
        thread = int(self.first_line or 0)
        has_handler = caught and int(caught[1], 16) >> (signal.SIGURG - 1) & 1
        if has_handler and (self.folder / "task" / str(thread)).exists():
            os.kill(thread, signal.SIGURG)

    def read(self) -> None:
        more = self.answers.read().decode(errors="replace")
        self.text, end, _ = (self.text + more).partition("\nEnd\n")
        self.text += "\n" if end else ""
        self.is_done = bool(end or (self.text and not more))

    def threads(self) -> list[list[dict[str, Any]]]:
        """Each thread's frames, outermost first. The main thread leads."""
        found = {int(ident, 16): FRAME.findall(text) for ident, text in THREAD.findall(self.text)}
        return [
            [frame(self.folder, *one) for one in reversed(found[ident])]
            for ident in sorted(found, key=lambda ident: ident != self.main_thread)
            if found[ident] and not found[ident][-1][0].endswith("/sitecustomize.py")
        ]


def frame(process: Path, file: str, line: str, function: str) -> dict[str, Any]:
    """A frame, with its file named alike on every host."""
    number, library, code = int(line) if line.isdecimal() else 0, LIBRARY.match(file), ""
    if library:
        file = file[library.end() :]
    else:
        with contextlib.suppress(OSError, IndexError):
            path, cwd = process / "cwd" / file, os.readlink(process / "cwd")  # noqa: PTH115
            file = re.sub(rf"^{re.escape(cwd)}/|.*/working_dir_files/[^/]+/", "", file)
            if number and path.is_file():
                code = path.read_text("utf-8", "replace").split("\n")[number - 1].strip()
    return {
        "file": file,
        "line": number,
        "function": function,
        "code": code,
        "is_library": bool(library),
    }


def watcher_in(folder: Path, label: str) -> Watched | None:
    for descriptor in (folder / "fd").iterdir():
        with contextlib.suppress(OSError):
            name = os.readlink(descriptor)  # noqa: PTH115
            _, found, facts = name.partition(f"/stacks {label} {folder.name} ")
            if found:
                return Watched(folder, descriptor, facts.split())
    return None


def wait_for(watchers: list[Watched], step: Any, seconds: float) -> list[Watched]:
    """Take a step for each, and return those that have not answered in time."""
    for watcher in watchers:
        with contextlib.suppress(OSError):
            step(watcher)
    deadline = time.monotonic() + seconds
    while watchers and time.monotonic() < deadline:
        time.sleep(0.1)
        for watcher in watchers:
            watcher.read()
        watchers = [watcher for watcher in watchers if not watcher.is_done]
    return watchers


def processes(label: str) -> list[dict[str, Any]]:
    """The processes that were started under a label, less the shells that wait for them."""
    found, watchers, parents = {}, {}, set()
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):  # noqa: PTH208
        folder = Path("/proc", str(pid))
        with contextlib.suppress(OSError):
            variables = (folder / "environ").read_bytes().split(b"\0")
            words = (folder / "cmdline").read_bytes().decode(errors="replace").split("\0")
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            watcher = watcher_in(folder, label)
            if watcher:
                watchers[pid] = watcher
            if watcher or f"KUBERAY_NB_STACKS={label}".encode() in variables:
                found[pid] = " ".join(words).strip()
                parents.add(parent)
    silent = wait_for(list(watchers.values()), Watched.ask, THREAD_SECONDS)
    wait_for(silent, Watched.interrupt, SIGNAL_SECONDS)
    for watcher in watchers.values():
        watcher.answers.close()
    return [
        {
            "pid": pid,
            "command": command,
            "threads": watchers[pid].threads() if pid in watchers else None,
        }
        for pid, command in found.items()
        if pid in watchers or pid not in parents or "python" in command.partition(" ")[0]
    ]


def spent(pid: int) -> tuple[float, int, bytes]:
    """A process's seconds of CPU, its bytes read and written, and its main thread's state."""
    cpu, moved, state = 0.0, 0, b""
    with contextlib.suppress(OSError):
        stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        cpu, state = sum(map(int, stat[11:15])) / os.sysconf("SC_CLK_TCK"), stat[0]
        counts = re.findall(r"[rw]char: (\d+)", Path(f"/proc/{pid}/io").read_text())
        moved = sum(map(int, counts))
    return cpu, moved, state


def observed(label: str, seconds: float) -> list[dict[str, Any]]:
    """The processes, each with what it did over these seconds."""
    found = processes(label)
    if not seconds:
        return found
    # Giving a stack is work too, so it is not asked for while the work is measured.
    samples, start = [], time.monotonic()
    while time.monotonic() < start + min(seconds, MEASURE_SECONDS):
        samples.append([spent(one["pid"]) for one in found])
        time.sleep(0.1)
    lapse = time.monotonic() - start
    for index, one in enumerate(found):
        cpu, moved, states = zip(*(sample[index] for sample in samples))  # noqa: B905
        # On a crowded or throttled Pod, a busy process mostly waits for its turn.
        is_eager = states.count(b"R") > len(states) / 2
        one["cores"] = max((cpu[-1] - cpu[0]) / lapse, is_eager)
        one["bytes_per_second"] = (moved[-1] - moved[0]) / lapse
        one.update(is_stopped=set(states) == {b"T"}, has_moved=False)
    while True:
        later = {one["pid"]: one["threads"] for one in processes(label)}
        for one in found:
            one["has_moved"] |= own_lines(later.get(one["pid"])) != own_lines(one["threads"])
        if time.monotonic() > start + seconds:
            return found


def own_lines(threads: Any) -> list[int]:
    main = threads[0] if threads else []
    own = [one for one in main if not one["is_library"]]
    return [one["line"] for one in own or main]


def of_this_pod(pods: list[str], seconds: float) -> dict[str, Any]:
    pod = os.environ.get("RAY_CLOUD_INSTANCE_ID") or socket.gethostname()
    return {pod: observed(pod, seconds)} if pod in pods else {}


def of_pods(pods: list[str], seconds: float) -> dict[str, Any]:
    """Asks by a task that needs no resource, so it runs beside whatever holds the host."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.init(log_to_driver=False, logging_level="ERROR")
    task = ray.remote(num_cpus=0, max_retries=0)(of_this_pod)
    waiting = [
        task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(pods, seconds)
        for node in ray.nodes()
        if node["Alive"]
    ]
    found: dict[str, Any] = {}
    deadline = time.monotonic() + NODE_SECONDS
    while waiting and len(found) < len(pods) and time.monotonic() < deadline:
        ready, waiting = ray.wait(waiting, timeout=1)
        with contextlib.suppress(ray.exceptions.RayError):
            found.update(*ray.get(ready))
    return found


def main(mark: str, plan: dict[str, Any]) -> None:
    seconds, job = plan.get("watch", 0), plan.get("job")
    found = {job: observed(job, seconds)} if job else of_pods(plan["pods"], seconds)
    print(f"\n{mark} {json.dumps(found)}", flush=True)
