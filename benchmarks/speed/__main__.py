"""Refit `kn.estimate`, rewrite its figures and plot in the manual, and time it."""

import statistics
import time

from benchmarks.speed import report
from benchmarks.speed.fit import Study
from benchmarks.speed.runs import training_runs


def milliseconds(run):
    """The least CPU time of five calls, each of which reads the config again."""
    times = []
    for _ in range(5):
        start = time.process_time()
        run.estimate()
        times.append(time.process_time() - start)
    return 1000 * min(times)


if __name__ == "__main__":
    study = Study(training_runs())
    for path, text in report.files(study).items():
        path.write_text(text, encoding="utf-8")
    print(report.accuracy(study))
    times = [milliseconds(run) for run in study.runs]
    print(f"\nOne estimate: median {statistics.median(times):.1f} ms, most {max(times):.1f} ms")
