"""CPU for each watch event and memory for each Pod, against the client's `SharedInformer`."""

import contextlib
import logging
import threading
import time
from functools import partial

from kubernetes.informer import MODIFIED, SharedInformer

from benchmarks.dashboard.attach import attach_seconds
from benchmarks.dashboard.bare_watch import bare_watch
from benchmarks.dashboard.bench import Row, bytes_kept
from benchmarks.dashboard.fleets import NAME, SELECTOR
from benchmarks.dashboard.scaling import attached_bytes
from tests.support.waiting import eventually

EVENTS_PER_ROUND = 60
EVENT_GAP_SECONDS = 0.002


def measure(bench):
    fleet = bench.fleet(500)
    attach_seconds(fleet)
    own, theirs, floor = bench.medians(
        {watcher: partial(_cpu_per_event, fleet, watcher) for watcher in (_store, _informer, _bare)}
    ).values()
    yield Row(
        "CPU per watch event",
        f"{own * 1e6:,.0f} µs, 1/{theirs / own:.1f} of `SharedInformer` ({theirs * 1e6:,.0f} µs); "
        f"a watch that decodes nothing takes {floor * 1e6:,.0f} µs",
        "≤ 1/10",
        own * 10 <= theirs,
    )
    api = fleet.typed_api()
    theirs, informer = bytes_kept(lambda: _filled_informer(api, fleet))
    _stop(informer)
    own, theirs = attached_bytes(fleet) / len(fleet.pods), theirs / len(fleet.pods)
    yield Row(
        "Memory kept per Pod",
        f"{own / 1e3:.2f} kB, 1/{theirs / own:.0f} of `SharedInformer` ({theirs / 1e3:.0f} kB)",
        "≤ 1/10",
        own * 10 <= theirs,
    )


def _cpu_per_event(fleet, follow):
    """One follower at a time, charged all of its threads' CPU. Changes come one by one."""
    changing, before = fleet.pods[1 : EVENTS_PER_ROUND // 2 + 1], set(threading.enumerate())
    with follow(fleet) as has_seen:
        threads = set(threading.enumerate()) - before
        time.sleep(0.2)  # for the watch to open
        cpu = -_cpu(threads)
        for ready in (False, True):
            for name in changing:
                fleet.set_ready(name, ready)
                time.sleep(EVENT_GAP_SECONDS)
            # Asking is charged too, since the store leaves some work to its reader.
            while True:
                time.sleep(0.05)
                cpu -= time.thread_time()
                done = has_seen(len(changing) * (1 + ready), 0 if ready else len(changing))
                cpu += time.thread_time()
                if done:
                    break
        return (cpu + _cpu(threads)) / (2 * len(changing))


@contextlib.contextmanager
def _store(fleet):
    with fleet.connect() as k8s:
        monitor = k8s.cluster(NAME)._monitor
        monitor.current()
        yield lambda events, unready: monitor.state.ready_pods == len(fleet.pods) - unready


@contextlib.contextmanager
def _informer(fleet):
    informer, seen = _filled_informer(fleet.typed_api(), fleet), []
    informer.add_event_handler(MODIFIED, seen.append)
    yield lambda events, unready: len(seen) == events
    _stop(informer)


@contextlib.contextmanager
def _bare(fleet):
    with bare_watch(fleet) as seen:
        yield lambda events, unready: seen.qsize() == events


def _filled_informer(api, fleet):
    informer = SharedInformer(api.list_namespaced_pod, fleet.namespace, label_selector=SELECTOR)
    informer.start()
    eventually(lambda: len(informer.cache.list_keys()) == len(fleet.pods))
    return informer


def _stop(informer):
    """Stopping breaks its connection, which it logs as an error."""
    logging.getLogger(SharedInformer.__module__).disabled = True
    informer.stop()


def _cpu(threads):
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in threads)
