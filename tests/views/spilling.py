"""A made-up account of who spilled, with every kind of row."""

from kuberay_nb._core.quantities import GIB
from kuberay_nb._sizing.spill_owners import Burst, Driver, Held, Node, Spilling
from tests.views.states import MARKUP


def spilling():
    bursts = [Burst(96 * GIB, (50,)), Burst(20 * GIB, (250,)), Burst(8 * GIB, (450,))]
    node = Node(
        id="n",
        pod="demo-tpu-0",
        group="tpu",
        store_bytes=30 * GIB,
        spilled_bytes=124 * GIB,
        disk_seconds=410,
        bursts=bursts,
    )
    shuffle = Driver(
        job="raysubmit_5f0c2a9e41d7b3c8",
        started=0,
        ended=100,
        ledger={"n": Held(made=120 * GIB, peak=80 * GIB, spilled=92 * GIB)},
        operators={"RandomShuffle": 60 * GIB, "ReadParquet->Map(parse)": 30 * GIB, MARKUP: 2 * GIB},
    )
    others = [
        ("03000000", 200, 300),
        ("04000000", 400, 500),
        ("05000000", 400, 500),
        ("06", 600, 700),
    ]
    drivers = [Driver(job=job, started=started, ended=ended) for job, started, ended in others]
    return Spilling([node], [shuffle, *drivers])
