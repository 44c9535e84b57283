"""Written by `python -m benchmarks.speed`, from the published runs. Do not edit it."""

from kuberay_nb._sizing.speed_plans import Efficiencies

FITTED = Efficiencies(
    matmul=0.9,
    attention=0.56,
    experts=0.85,
    eight_bit=0.61,
    hbm=0.29,
    routing=0.1,
    overlap=0.7,
    multislice=0.97,
)
LOW, HIGH = 0.75, 1.35
