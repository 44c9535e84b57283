"""Written by `python -m benchmarks.speed`, from the published runs. Do not edit it."""

from kuberay_nb._sizing.speed_plans import Efficiencies

FITTED = Efficiencies(
    matmul=0.865,
    fp8=0.882,
    int8=0.523,
    hbm=0.353,
    routing=0.0911,
)
LOW, HIGH = 0.86, 1.55
