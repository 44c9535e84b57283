"""Time and memory of `kn.check` on logs of 10 and 100 MB: python benchmarks/logs.py"""

import resource
import tempfile
import time
from pathlib import Path

import kuberay_nb as kn

WORKER = "(fit pid={0}, ip=10.0.0.1) "
SHAPES = {
    "training steps": WORKER.format(7) + "2026-01-02 03:04:05 step {0} loss 2.5, 1234 tokens/s\n",
    "a new exception on each line": WORKER + "Bad{0}Error: shard {0} could not be read in time\n",
    "one line": "step {0} loss 2.5, 1234 tokens/s; ",
}


def measure(shape, megabytes, path):
    with path.open("w") as file:
        number = size = 0
        while size < megabytes * 1e6:
            size += file.write(shape.format(number := number + 1))
        file.write("torch.OutOfMemoryError: CUDA out of memory.\n")
    start = time.process_time()
    (finding,) = kn.check(path)
    assert "GPU ran out of memory" in finding.message
    return time.process_time() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "job.log")
        measure("a\n", 0.001, log)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for name, shape in SHAPES.items():
            small, large = measure(shape, 10, log), measure(shape, 100, log)
            grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
            print(f"{name}: {small:.1f} s and {large:.1f} s of CPU, peak memory +{grown:.0f} MiB")
