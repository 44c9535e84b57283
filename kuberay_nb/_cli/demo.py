"""`kuberay-nb demo`: the quickstart with no browser, on the sandbox or on your own cluster."""

from __future__ import annotations

import argparse
import contextlib
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import kuberay_nb as kn
from kuberay_nb._cli import connecting
from kuberay_nb._cli.lab import shipped_notebooks
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._sandbox import lifecycle

if TYPE_CHECKING:
    from kuberay_nb._core.records import State


# SIGHUP is a closed terminal. Windows has none.
_STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_HOST_MIB, _STORE = 384, "100Mi"
_JOB_SECONDS = 600
# A real Ray refreshes its metrics about every 15 seconds, so they may trail a short job.
_READING_SECONDS = 45


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "demo",
        help="run the quickstart with no browser, and write a report",
        description="Design a slice with a spill volume, preflight and launch it, run a job that "
        "holds its chips and spills, write a report, and delete it. It uses the sandbox, unless "
        "--context, --gke or --kubeconfig names your own cluster: there it states the price and "
        "asks first.",
    )
    connecting.add_flags(parser)
    add = parser.add_argument
    hardware = parser.add_mutually_exclusive_group().add_argument
    hardware("--tpu", metavar="SLICE", help="such as v5e-2x2 (on the sandbox, default: v6e-4x4)")
    hardware("--cpu", action="store_true", help="one CPU worker, and no TPU")
    add("--yes", "-y", action="store_true", help="launch without asking")
    add("--image", help="default: Ray's own, for this Python and Ray")
    add("--spot", action="store_true", help="run the workers on Spot nodes")
    add("--reservation", metavar="NAME", help="run the workers on this reservation's nodes")
    disk = parser.add_mutually_exclusive_group().add_argument
    disk("--storage-class", metavar="NAME", help="of the spill volumes")
    disk("--empty-dir", action="store_true", help="spill to the nodes' boot disks")
    add("--ignore", action="append", default=[], metavar="CODE", help="silence a preflight code")
    add(
        "--timeout",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="how long to wait for the Pods (default: %(default)s)",
    )
    add(
        "--report",
        type=Path,
        default=Path("kuberay-nb-demo.html"),
        metavar="FILE",
        help="the HTML page to write (default: %(default)s)",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from kuberay_nb._actions.save import check_report_path

    args.report = args.report.expanduser().resolve()
    if args.report.is_dir():
        example = args.report / "demo.html"
        raise kn.InvalidSpec(f"{args.report} is a folder. Give a file, such as {example}.")
    if not args.timeout > 0:
        raise kn.InvalidSpec("--timeout must be more than 0 seconds.")
    named = (args.context, args.gke, args.kubeconfig)
    if "" in (given := [value for value in named if value is not None]):
        raise kn.InvalidSpec("The cluster's name is empty. Name one, or leave the flag out.")
    args.sandbox = args.sandbox or not given
    if not (args.sandbox or args.tpu or args.cpu):
        raise kn.InvalidSpec("Say what to launch: --cpu, or a slice such as --tpu v5e-2x2.")
    spec = _design(args)
    args.report.parent.mkdir(parents=True, exist_ok=True)
    check_report_path(args.report)
    starts_sandbox = args.sandbox and lifecycle.status() is None
    try:
        sandbox = " to the sandbox: a real Kubernetes control plane, with simulated TPUs"
        _step(f"Connect{sandbox if args.sandbox else ''}")
        with connecting.connect(args) as k8s:
            return _main_job(k8s, spec, args)
    finally:
        if starts_sandbox:
            lifecycle.down()


def _design(args: argparse.Namespace) -> kn.ClusterSpec:
    tpu = None if args.cpu else kn.Slice.parse(args.tpu or "v6e-4x4")
    hosts = tpu.hosts if tpu else 1
    plan = kn.plan_spill(f"{hosts * _HOST_MIB}Mi", pattern="hold", pods=hosts, object_store=_STORE)
    kind = "emptyDir" if args.empty_dir else "ephemeral"
    group = kn.WorkerGroup(
        "tpu" if tpu else "cpu",
        accelerator=tpu,
        object_store=_STORE,
        spill=kn.SpillVolume(plan.volume.size, kind=kind, storage_class=args.storage_class),
        spot=args.spot,
        reservation=args.reservation,
    )
    hardware = tpu.accelerator_type if tpu else "CPU only"
    _step(f"Design: {hardware}, {counted(hosts, 'host')}, {plan.volume.size} for spill on each")
    # Its own name, so that it never deletes a cluster that someone else launched.
    return kn.ClusterSpec(f"demo-{secrets.token_hex(4)}", workers=[group], image=args.image)


def _main_job(k8s: kn.Connection, spec: kn.ClusterSpec, args: argparse.Namespace) -> int:
    from kuberay_nb._actions.save import save_report
    from kuberay_nb._views.report import report_html

    _step("Preflight")
    preflight = k8s.preflight(spec, ignore=args.ignore)
    print(preflight)
    if not preflight.ok:
        print("\nNothing was launched.")
        return 1
    _step(f"Launch {spec.name}")
    if not args.sandbox:
        _print_price(k8s, spec)
        if not (args.yes or _confirm()):
            print("Nothing was launched.")
            return 1
    with _launched(k8s, spec) as cluster:
        cluster.wait(timeout=args.timeout)
        pods = cluster.pods()
        print(pods[["pod", "slice", "host", "status", "node"]].to_string(index=False))
        pod = pods["pod"].iloc[0]
        print(f"The log of {pod} has {counted(len(cluster.logs(pod).splitlines()), 'line')}.")
        state = _run_job(cluster, hosts=len(pods) - 1, cpu=args.cpu)
        page = report_html(state, title="kuberay-nb demo, at the job's height")
        save_report(page, args.report)
    print(f"\nReport: {args.report}")
    return 0


def _run_job(cluster: kn.Cluster, *, hosts: int, cpu: bool) -> State:
    """Run the demo's job, and return the state in which the cluster was busiest."""
    _step("Run a job that holds the hosts, and more data than their object stores do")
    command = f"python hold_and_spill.py --data-mib {hosts * _HOST_MIB}{' --cpu' if cpu else ''}"
    states: list[State] = []
    unsubscribe = cluster._monitor.subscribe(states.append)
    try:
        # A copy, since the package may be installed as links, or inside anyone's repository.
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(shipped_notebooks() / "jobs", jobs := Path(folder, "jobs"))
            job = cluster.submit(command, working_dir=jobs)
        job.wait(timeout=_JOB_SECONDS)
        give_up = time.monotonic() + _READING_SECONDS
        while not any(map(_spilled_bytes, states)) and time.monotonic() < give_up:
            time.sleep(1)
    finally:
        unsubscribe()
    print(job.logs(tail=2), end="")
    states = states or [cluster._with_readings()]
    state = max(reversed(states), key=lambda state: (_busy_chips(state), _spilled_bytes(state)))
    if spilled := max(map(_spilled_bytes, states)):
        print(f"Spilled {format_bytes(spilled)} to the volumes (measured by Ray).")
    else:
        print("Ray reported no spilling. The report says what could not be read.")
    if not cpu:
        print(_about_chips(state))
    return state


def _about_chips(state: State) -> str:
    chips = [chip for host in state.chips.values() for chip in host]
    if not chips:
        return "No chip gave a reading. The report says why."
    if any(chip.source == "simulated" for chip in chips):
        return f"{_busy_chips(state)} chips were busy (simulated readings)."
    return f"{counted(len(chips), 'chip')} gave readings. The job computes nothing on them."


def _busy_chips(state: State) -> int:
    return sum(bool(chip.tensorcore_pct) for host in state.chips.values() for chip in host)


def _spilled_bytes(state: State) -> int:
    return sum(reading.spilled_total_bytes or 0 for reading in state.spill.values())


def _step(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def _print_price(k8s: kn.Connection, spec: kn.ClusterSpec) -> None:
    from kuberay_nb._hardware.prices import LIST_PRICES, money
    from kuberay_nb._sizing.cost import cost_of

    cost = cost_of(spec, LIST_PRICES._in_context(k8s.context))
    unpriced = ", ".join(line.item for line in cost.not_priced)
    price = f"about {money(cost.per_hour)} an hour"
    if unpriced:
        price = f"unknown for {unpriced}; the rest is {price}"
    print(f"Context:   {k8s.context}\nNamespace: {k8s.namespace}\nCluster:   {spec.name}")
    print(f"Price:     {price} ({cost.source})")
    print("It is deleted at the end. Nodes that are added for it bill until they scale down.")


def _confirm() -> bool:
    if not sys.stdin.isatty():
        raise kn.InvalidSpec("Nothing was launched: there is no terminal to ask in. Pass --yes.")
    try:
        return input("Launch it? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


@contextlib.contextmanager
def _launched(k8s: kn.Connection, spec: kn.ClusterSpec) -> Iterator[kn.Cluster]:
    """Launch a cluster for the length of a block, then delete it. Its name must be unique."""
    cluster: kn.Cluster | None = None
    may_exist = False
    with _on_stop(signal.default_int_handler):
        try:
            with _stops_deferred():
                try:
                    cluster = k8s.launch(spec)
                except kn.Unreachable:
                    may_exist = True  # the request may have arrived, and only its answer not
                    raise
            yield cluster
        finally:
            if cluster or may_exist:
                _delete(k8s, spec.name, cluster)


def _delete(k8s: kn.Connection, name: str, cluster: kn.Cluster | None) -> None:
    try:
        # Before anything is printed, since the terminal may have gone.
        with _stops_deferred():
            cluster = cluster or k8s.cluster(name)
            cluster.delete(wait=False)
    except kn.NotFound:
        return
    except kn.Error as error:
        command = shlex.join(["kubectl", "delete", "raycluster", name, "-n", k8s.namespace])
        raise kn.Error(
            f"{name} could not be deleted, and may still cost money. {error}\n"
            f"In context {k8s.context!r}, run: {command}"
        ) from error
    from kuberay_nb._actions.delete import wait_until_gone

    print(f"\n==> Deleted {name}; waiting for its Pods to go", flush=True)
    wait_until_gone(cluster._ref, monitor=cluster._monitor)


@contextlib.contextmanager
def _stops_deferred() -> Iterator[None]:
    """Hold Ctrl-C until the block ends, as a request cut off leaves its outcome unknown."""
    received = []
    with _on_stop(lambda number, frame: received.append(number)):
        yield
    if received:
        raise KeyboardInterrupt


@contextlib.contextmanager
def _on_stop(handler: Callable[..., object]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    # What is ignored, as under nohup, stays so.
    stops = [
        stop for stop in _STOP_SIGNALS if is_main and signal.getsignal(stop) is not signal.SIG_IGN
    ]
    before = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, earlier in before.items():
            signal.signal(stop, earlier)
