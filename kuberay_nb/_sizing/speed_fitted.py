"""Written by `python -m benchmarks.speed`, from the published runs. Do not edit it."""

from kuberay_nb._sizing.speed_plans import Efficiencies

FITTED = Efficiencies(
    matmul=0.862,
    fp8=0.888,
    int8=0.523,
    hbm=0.364,
    routing=0.0768,
)
LOW, HIGH = 0.87, 1.57
