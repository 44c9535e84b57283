"""Prints a Markdown table of the chosen measurements, by default all."""

import argparse
import contextlib
import importlib
import os
import platform
import sys
import time

from benchmarks.dashboard.bench import Bench

MEASUREMENTS = (
    "attach",
    "watching",
    "scaling",
    "painting",
    "steady",
    "cost",
    "telemetry",
    "scrape",
    "importing",
    "week",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(MEASUREMENTS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--shrink", type=int, default=1, help="divide each cluster's size by this")
    parser.add_argument("--against", type=os.path.abspath, help="another checkout, for cost")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MEASUREMENTS):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(MEASUREMENTS)}")
    print(
        f"{os.cpu_count()} {platform.machine()} cores at load {os.getloadavg()[0]:.1f}, "
        f"Python {platform.python_version()}, {options.rounds} rounds.\n"
    )
    print("| Work | Measured | Target | Holds |\n|---|---|---|---|", flush=True)
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, rounds=options.rounds, shrink=options.shrink, against=options.against)
        for name in options.names or MEASUREMENTS:
            started = time.monotonic()
            for row in importlib.import_module(f"{__package__}.{name}").measure(bench):
                verdict = "yes" if row.holds else "**no**"
                print(f"| {row.work} | {row.measured} | {row.target} | {verdict} |", flush=True)
            if not sys.stdout.isatty():
                print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
