"""Edit-to-result on a four-host sandbox slice, and the kernel's cost from 4 to 64 hosts."""

import argparse
import contextlib
import io
import itertools
import logging
import os
import statistics
import time
from functools import partial

import ipyparallel
import psutil
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import kuberay_nb as kn
from benchmarks.dashboard.bench import Bench, Row, seconds
from kuberay_nb._core import magic
from kuberay_nb._sandbox import lifecycle
from tests.ray.local_hosts import local_hosts

HOSTS, MANY_HOSTS, FILES, SUBMISSIONS = 4, 64, 10_000, 3
edits = itertools.count(1000)


def on_a_slice(bench):
    os.environ["IPYTHONDIR"] = str(bench.folder / "ipython")
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    magic.register()  # the import came before this shell
    cluster = _launch(bench)
    # A job needs the chips, so it cannot take turns with cells. It runs before and after them.
    submitted = [_submit(cluster) for _ in range(SUBMISSIONS - 1)]
    with contextlib.ExitStack() as stack:
        shell.user_ns["hosts"] = stack.enter_context(cluster.hosts("tpu"))
        engines = stack.enter_context(ipyparallel.Cluster(n=HOSTS, log_level=logging.ERROR))
        engines.activate()  # a blocking %%px on all of them
        stack.enter_context(cluster.ray())
        contenders = {
            "cell": partial(_magic, shell, "on", "hosts"),
            "px": partial(_magic, shell, "px", ""),
            "actors": partial(_call, _actors()),
        }
        first = contenders["cell"]()
        cell, px, actors = _warm_medians(bench, contenders).values()
    submitted.append(_submit(cluster))
    job = statistics.median(submitted)
    yield Row("The first cell, which starts the processes", f"{first:.1f} s", "none", True)
    measured = f"{_ms(cell)}, {cell / actors:.2f}× a bare actor call ({_ms(actors)})"
    yield Row("A warm cell", measured, "≤ 2×", cell <= 2 * actors)
    yield Row("… against `%%px`", f"{cell / px:.2f}× ({_ms(px)})", "≤ 1×", cell <= px)
    measured = f"{job / cell:,.0f}× faster ({job:.1f} s)"
    yield Row("… against `submit(on=)`", measured, "≥ 50×", job >= 50 * cell)
    yield _changed_file(bench, cluster)


def at_scale(bench):
    with contextlib.ExitStack() as stack:
        contenders, connections = {}, {}
        for count in (HOSTS, MANY_HOSTS):
            before = _connections()
            hosts = stack.enter_context(local_hosts(count))
            contenders[count] = partial(_kernel_seconds, hosts, count)
            contenders[count]()
            connections[count] = _connections() - before
        few, many = _warm_medians(bench, contenders).values()
    most, work = MANY_HOSTS // HOSTS, f"{HOSTS} → {MANY_HOSTS} simulated hosts: the kernel's"
    measured = f"{many / few:.1f}× ({_ms(few)} → {_ms(many)})"
    yield Row(f"{work} CPU time for a cell", measured, f"≤ {most}×", many <= most * few)
    few, many = connections.values()
    yield Row(f"{work} connections", f"{few} → {many}", f"≤ {most}×", many <= most * few)


def _launch(bench):
    home = bench.folder / "sandbox"
    bench.stack.callback(lifecycle.down, home=home)
    k8s = bench.stack.enter_context(kn.connect(kubeconfig=lifecycle.up(home=home)))
    tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"), object_store="100Mi")
    cluster = k8s.launch(kn.ClusterSpec("bench", workers=[tpu]))
    cluster.wait(quiet=True)
    return cluster


def _warm_medians(bench, contenders):
    for warm_up in [*contenders.values()] * 3:
        warm_up()
    return bench.medians(contenders)


def _edit():
    """Source that has not run before, and its value."""
    number = next(edits)
    return f"{number} * 7", number * 7


def _magic(shell, name, line):
    source, value = _edit()
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        took = seconds(shell.run_cell, f"%%{name} {line}\n{source}")
    assert str(value) in shown.getvalue(), shown.getvalue()
    return took


def _actors():
    """One on each host. They ask for no chips, which the warm processes hold."""
    import ray

    class Evaluator:
        def run(self, source):
            return eval(source)

    on_a_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes = [node["NodeID"] for node in ray.nodes() if node["Resources"].get("TPU")]
    remote = ray.remote(num_cpus=0)(Evaluator)
    return [remote.options(scheduling_strategy=on_a_node(node, False)).remote() for node in nodes]


def _call(actors):
    import ray

    source, value = _edit()
    started = time.perf_counter()
    values = ray.get([actor.run.remote(source) for actor in actors])
    took = time.perf_counter() - started
    assert values == [value] * HOSTS
    return took


def _submit(cluster):
    source, value = _edit()
    started = time.perf_counter()
    run = cluster.submit(f"python -c 'print({source})'", on="tpu")
    run.wait(quiet=True)
    took = time.perf_counter() - started
    assert run.logs().count(f"] {value}") == HOSTS
    return took


def _changed_file(bench, cluster):
    folder = bench.folder / "project"
    for number in range(FILES - 1):
        file = folder / f"package_{number // 100}" / f"module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {number}\n")
    (module := folder / "edited.py").write_text("VALUE = 0\n")

    def cell(hosts, *, edit):
        if edit:
            module.write_text(f"VALUE = {next(edits)}\n")
        started = time.perf_counter()
        values = hosts.run("edited.VALUE")
        took = time.perf_counter() - started
        assert values == [int(module.read_text().split()[-1])] * HOSTS
        return took

    quiet = contextlib.redirect_stdout(io.StringIO())
    with quiet, cluster.hosts("tpu", working_dir=folder) as hosts:
        hosts.run("import edited")
        contenders = {edit: partial(cell, hosts, edit=edit) for edit in (True, False)}
        changed, unchanged = _warm_medians(bench, contenders).values()
    work = f"A cell after one of {FILES:,} files changed"
    measured = f"{_ms(changed)} in all; {_ms(unchanged)} if none changed"
    return Row(work, measured, "adds < 300 ms", changed < 0.3)


def _kernel_seconds(hosts, count):
    source, value = _edit()
    with contextlib.redirect_stdout(io.StringIO()):
        started = time.process_time()
        values = hosts.run(f"import os\nprint({source})\nprint(os.getpid())\n{source}")
        took = time.process_time() - started
    assert values == [value] * count
    return took


def _connections():
    return len(psutil.Process().net_connections("all"))


def _ms(took):
    return f"{took * 1e3:.1f} ms"


def main():
    parts = {"scale": at_scale, "slice": on_a_slice}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores at load {os.getloadavg()[0]:.1f}, {options.rounds} rounds.\n")
    print("| Work | Measured | Target | Holds |\n|---|---|---|---|", flush=True)
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, rounds=options.rounds, shrink=1)
        for name in [options.only] if options.only else parts:
            for row in parts[name](bench):
                verdict = "yes" if row.holds else "**no**"
                print(f"| {row.work} | {row.measured} | {row.target} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
