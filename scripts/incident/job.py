"""The job in the recorded incident: it trains, then loads an unevenly sharded dataset for ever."""

import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

BLOCK_BYTES = 4 * 2**20
TRAINING_SECONDS = 30
# Blocks a second for each host. The insights need a minute of history before the volume is full.
SHARES = (1, 1, 3, 1)


@ray.remote(num_cpus=0, resources={"TPU": 4})
def train():
    end = time.monotonic() + TRAINING_SECONDS
    while time.monotonic() < end:
        sum(range(10**6))  # simulated chips are busy while their process is
        time.sleep(0.03)


@ray.remote(num_cpus=0)
class Loader:
    def __init__(self):
        self.blocks = []

    def load(self, count):
        self.blocks += [ray.put(bytes(BLOCK_BYTES)) for _ in range(count)]


ray.init()
hosts = [node for node in ray.nodes() if node["Resources"].get("TPU")]
hosts.sort(key=lambda node: node["Labels"].get("ray.io/tpu-worker-id", ""))
ray.get([train.remote() for _ in hosts])

places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in hosts]
loaders = [Loader.options(scheduling_strategy=place).remote() for place in places]
while True:
    ray.get([loader.load.remote(share) for loader, share in zip(loaders, SHARES, strict=True)])
    time.sleep(1)
