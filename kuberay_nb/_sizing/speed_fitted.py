"""Written by `python -m benchmarks.speed`, from the published runs. Do not edit it."""

from kuberay_nb._sizing.speed_plans import Efficiencies

FITTED = Efficiencies(
    matmul=0.86,
    fp8=0.9,
    int8=0.54,
    hbm=0.36,
    routing=0.08,
)
LOW, HIGH = 0.75, 1.35
