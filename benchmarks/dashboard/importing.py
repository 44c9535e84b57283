"""Importing in a new interpreter, against importing the official client's `CoreV1Api`."""

import subprocess
import sys
from functools import partial

from benchmarks.dashboard.bench import Row

BARE, THEIRS = "import kuberay_nb", "from kubernetes.client import CoreV1Api"
# Names load on first use, so the bare import alone would say little.
FIRST_USES = "from kuberay_nb import ClusterSpec", "from kuberay_nb import connect"


def measure(bench):
    contenders = {line: partial(_seconds, line) for line in (BARE, *FIRST_USES, THEIRS)}
    for warm_up in contenders.values():
        warm_up()
    took = bench.medians(contenders)
    own, theirs = took[BARE], took[THEIRS]
    measured = f"{own * 1e3:.1f} ms, 1/{theirs / own:,.0f} of `CoreV1Api` ({theirs * 1e3:,.0f} ms)"
    yield Row(f"`{BARE}`", measured, "≤ 1/5", own * 5 <= theirs)
    for line in FIRST_USES:
        measured = f"{took[line] * 1e3:,.0f} ms, {took[line] / theirs:.2f}× `CoreV1Api`"
        yield Row(f"`{line}`", measured, "none", True)


def _seconds(statement):
    program = f"from time import process_time as now; t = now(); {statement}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))
