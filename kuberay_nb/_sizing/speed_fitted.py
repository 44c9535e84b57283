"""Written by `python -m benchmarks.speed`, from the published runs. Do not edit it."""

from kuberay_nb._sizing.speed_plans import Efficiencies

FITTED = Efficiencies(
    matmul=0.8,
    attention=0.6,
    experts=0.6,
    eight_bit=0.7,
    hbm=0.5,
    routing=0.2,
    overlap=0.7,
    multislice=0.97,
)
LOW, HIGH = 0.85, 1.25
