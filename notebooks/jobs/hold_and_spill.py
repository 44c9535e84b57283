"""Hold every TPU chip of the cluster, and more data than the object stores can, so that Ray spills.

It stands for a training job whose input does not fit in memory. It computes nothing on the chips.
It keeps a CPU a little busy, which is what the sandbox's simulated chips show as load.
"""

import argparse
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

MIB = 2**20
BLOCK_BYTES = 16 * MIB


@ray.remote(num_cpus=0)
class Host:
    """Owns one host's chips and its share of the data."""

    def __init__(self):
        self.blocks = []

    def load(self):
        self.blocks.append(ray.put(bytes(BLOCK_BYTES)))

    def read(self, index):
        return len(ray.get(self.blocks[index]))

    def train(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            sum(range(10**6))
            time.sleep(0.03)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data-mib", type=int, default=1536, help="over all hosts")
parser.add_argument("--step-seconds", type=float, default=0.5, help="slow enough to watch")
parser.add_argument("--cpu", action="store_true", help="use every worker, and no chips")
args = parser.parse_args()

ray.init()
nodes = [node for node in ray.nodes() if node["Alive"]]
chips = [node["Resources"].get("TPU", 0) for node in nodes]
if args.cpu:
    workers = [node for node in nodes if "node:__internal_head__" not in node["Resources"]]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in workers]
    hosts = [Host.options(scheduling_strategy=place).remote() for place in places]
else:
    hosts = [Host.options(resources={"TPU": count}).remote() for count in chips if count]
if not hosts:
    raise SystemExit("This cluster has no TPU hosts. Launch one with a Slice.")
steps = max(args.data_mib * MIB // BLOCK_BYTES // len(hosts), 1)

for _ in range(steps):
    ray.get([host.load.remote() for host in hosts])
    ray.get([host.train.remote(args.step_seconds) for host in hosts])
print(f"Hosts: {len(hosts)}. Chips held: {sum(chips):.0f}. Blocks on each host: {steps}.")

read_bytes = 0
for step in range(steps):
    read_bytes += sum(ray.get([host.read.remote(step) for host in hosts]))
    ray.get([host.train.remote(args.step_seconds) for host in hosts])
print(f"Read {read_bytes // MIB} MiB back.")
