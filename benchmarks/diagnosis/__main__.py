"""Inject faults into one sandbox cluster, beside healthy runs, and score `run.diagnose()`."""

import argparse
import contextlib
import queue
import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kuberay_nb as kn
from benchmarks.diagnosis.cases import BLOWS, DEAD, HEALTHY, STARTED, STUCK_OR_SLOW
from kuberay_nb._kube import paths
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._sandbox import lifecycle

SLICES, STARTING_AT_ONCE, PATIENCE = 2, 3, 300
NODES = {
    "cpu": {"machine_type": "n2-standard-16", "nodes": 2},
    "tpu": {"tpu": "v5p 2x2x2", "slices": SLICES},
}
# Pods share the machine's memory, so only a threshold that is always passed is safe to reach.
MONITOR = {"RAY_memory_monitor_refresh_ms": 1000, "RAY_memory_usage_threshold": 0.01}
# Idle nodes report seldom, and workers start side by side, so that two cores are enough.
LIGHT = {
    "REPORTER_UPDATE_INTERVAL_MS": 10_000,
    "NODE_STATS_UPDATE_INTERVAL_SECONDS": 15,
    "RAY_metrics_report_interval_ms": 10_000,
    "RAY_worker_maximum_startup_concurrency": 4,
}


def design():
    def group(name, *singles, env=LIGHT, **settings):
        amounts = ", ".join([f'"{name}": 100', *(f'"{single}": 1' for single in singles)])
        flags = {"resources": f"'{{{amounts}}}'"}
        return kn.WorkerGroup(name, ray_start_params=flags, env=env, **settings)

    workers = [
        kn.WorkerGroup("tpu", accelerator=kn.Slice("v5p", "2x2x2"), replicas=SLICES, env=LIGHT),
        group("pool", "licence", "lane"),
        group("tight", env=LIGHT | MONITOR),
        group("scratch", spill=kn.SpillVolume("100Mi", kind="emptyDir")),
    ]
    return kn.ClusterSpec("trial", head=kn.Head(env=LIGHT), workers=workers)


class Trial:
    """Runs cases side by side, as on a shared cluster: a neighbour's fault is not a run's own."""

    def __init__(self, k8s, folder):
        self.client, self.folder = k8s._client, folder
        self.cluster = k8s.launch(design())
        self.cluster.wait(quiet=True)
        self.starting = threading.Semaphore(STARTING_AT_ONCE)
        self.slices = queue.Queue()
        for number in range(SLICES):
            self.slices.put(number)

    def verdict(self, case):
        """Run a case, save its findings and log, and say whether the diagnosis was right."""
        folder = self.folder / case.name
        (folder / "code").mkdir(parents=True, exist_ok=True)
        (folder / "code" / "train.py").write_text(case.program)
        began = time.monotonic()
        try:
            with contextlib.ExitStack() as stack:
                status, findings = self._run(case, folder, stack)
        except Exception as error:
            status, findings = f"raised {error!r}", []
        (folder / "findings.txt").write_text("\n\n".join([status, *map(str, findings), ""]))
        alarms = [finding for finding in findings if finding.severity != "note"]
        if case.cause is None:
            first, is_right = alarms[:1], status == "SUCCEEDED" and not alarms
        else:
            first = findings[:1]
            is_right = any(re.search(case.cause, f.message, re.I | re.S) for f in first)
        said = "".join(f"[{finding.code}] {finding.message[:200]!r}" for finding in first)
        word, took = "right" if is_right else "WRONG", time.monotonic() - began
        print(f"{word} {case.name} ({status}, {took:.0f} s) {said}", flush=True)
        return is_right

    def _run(self, case, folder, stack):
        place = {}
        if case.on_slice:
            place = {"on": "tpu", "slice": self.slices.get()}
            if case.blow in (None, "take_slice"):
                stack.callback(self.slices.put, place["slice"])
        if case.blow == "take_slice":
            _until_printed(self._submit(stack, f"echo {STARTED}; sleep 900", **place), STARTED)
        # A slice does not wait its turn to start, since the slices' queue is the longest.
        with contextlib.nullcontext() if place else self.starting:
            code = folder / "code"
            run = self._submit(stack, case.command, working_dir=code, timeout=case.timeout, **place)
            stack.callback(_save_log, run, folder / "job.log")
            if case.blow != "take_slice":
                _until_printed(run, "step " if case.blow else STARTED)
        if case.blow not in (None, "take_slice"):
            _save_log(run, folder / "job.log")
            getattr(self, case.blow)(place.get("slice"))
        findings = []
        if case.look:
            time.sleep(case.look)
            status, findings = run.status(), list(run.diagnose())
            if case.cause:
                return status, findings
        return _ending(run), [*findings, *run.diagnose()]

    def _submit(self, stack, command, **options):
        run = self.cluster.submit(command, **options)
        stack.callback(_stop, run)
        return run

    def delete_host(self, slice):
        self._delete(self._pod(f"group == 'tpu' and slice == {slice} and host == 1"))

    def delete_worker(self, _):
        self._delete(self._pod("group == 'pool'"))

    def delete_head(self, _):
        self._delete(self._pod("pod.str.contains('-head')"))

    def preempt(self, slice):
        node = self._pod(f"group == 'tpu' and slice == {slice} and host == 1")["spec"]["nodeName"]
        ready = {"type": "Ready", "status": "False", "message": "node is shutting down"}
        edit = {"op": "replace", "path": "/status/conditions", "value": [ready]}
        self.client.patch(f"/api/v1/nodes/{node}/status", [edit])

    def _pod(self, query):
        name = self.cluster.pods().query(query)["pod"].iloc[0]
        return self.client.get(paths.core(self.cluster.namespace, "pods", name))

    def _delete(self, pod):
        path = paths.core(self.cluster.namespace, "pods", pod["metadata"]["name"])
        self.client.delete(path, uid=pod["metadata"]["uid"])


def _until_printed(run, words):
    deadline = time.monotonic() + PATIENCE
    while (status := run.status()) in ("PENDING", "RUNNING"):
        # Ray repeats the command in the log, so only the start of a line counts.
        if status == "RUNNING" and re.search(rf"^(\[host \d\] )?{words}", run.logs(), re.M):
            return
        if time.monotonic() > deadline:
            raise TimeoutError("the program did not start")
        time.sleep(3)


def _ending(run):
    deadline = time.monotonic() + PATIENCE
    # wait() asks twice a second, which is too much for one head with sixty callers.
    with contextlib.suppress(kn.Error):
        while run.status() in ("PENDING", "RUNNING") and time.monotonic() < deadline:
            time.sleep(4)
    try:
        run.wait(timeout=60, quiet=True)
    except (kn.JobFailed, kn.WaitTimeout) as error:
        return type(error).__name__
    return "SUCCEEDED"


def _save_log(run, path):
    with contextlib.suppress(kn.Error):
        path.write_text(run.logs(raw=True))


def _stop(run):
    with contextlib.suppress(kn.Error):
        run.stop()


def main():
    together = sorted([*STUCK_OR_SLOW, *HEALTHY, *DEAD], key=lambda case: -(case.look or 0))
    rounds = [together, *BLOWS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnosis", description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; all by default")
    parser.add_argument("--folder", type=Path, help="where each case's findings and log are kept")
    options = parser.parse_args()
    names = [case.name for cases in rounds for case in cases]
    if unknown := set(options.names) - set(names):
        parser.error(f"no case is named {', '.join(unknown)}. Choose from {', '.join(names)}.")
    folder = options.folder or Path(tempfile.mkdtemp(prefix="diagnosis-"))
    print(f"Findings and logs are kept in {folder}.", flush=True)
    verdicts = {}
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(lifecycle.down, home=home)
        kubeconfig = lifecycle.up(home=home, inventory=Inventory(NODES))
        trial = Trial(stack.enter_context(kn.connect(kubeconfig=kubeconfig)), folder)
        threads = ThreadPoolExecutor(len(names))
        stack.callback(threads.shutdown, wait=False)
        for cases in rounds:
            chosen = [case for case in cases if case.name in (options.names or names)]
            verdicts |= zip(chosen, threads.map(trial.verdict, chosen), strict=True)
    faults = [right for case, right in verdicts.items() if case.cause]
    healthy = [right for case, right in verdicts.items() if not case.cause]
    print(f"\nThe first finding named the cause of {sum(faults)} of {len(faults)} faults.")
    print(f"{sum(healthy)} of {len(healthy)} healthy runs raised no warning.")


if __name__ == "__main__":
    main()
