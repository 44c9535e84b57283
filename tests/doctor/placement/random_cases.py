"""Random node pools, Pods already on them, and a design. Each case keeps to its own nodes."""

import random
from dataclasses import dataclass, field

import kuberay_nb as kn
from kuberay_nb._core import labels

# No kubelet can pull it, so Pods are scheduled and no Ray starts.
IMAGE = "registry.invalid/ray:2.61.0"
SLICES = [kn.Slice("v6e", "4x4"), kn.Slice("v5p", "2x2x2"), kn.Slice("v5e", "2x2")]
CASE = "test/case"


@dataclass
class Case:
    name: str
    nodes: list = field(default_factory=list)
    tenants: list = field(default_factory=list)
    spec: kn.ClusterSpec = None
    has_partly_used_slice: bool = False


def random_case(seed):
    rng, case = random.Random(seed), Case(f"case-{seed}")
    for index in range(rng.randint(1, 3)):
        add_cpu_pool(rng, case, index)
    shapes = rng.sample(SLICES, rng.randint(0, 2))
    for index, tpu in enumerate(shape for shape in shapes for _ in range(rng.randint(1, 3))):
        add_tpu_pool(rng, case, index, tpu)
    groups = [cpu_group(rng, case, f"cpu{n}") for n in range(rng.choice([0, 1, 1, 2]))]
    for index in range(rng.choice([1, 1, 2]) if shapes else 0):
        tpu = rng.choice(SLICES if rng.random() < 0.1 else shapes)
        replicas = rng.choice([1, 1, 1, 2])
        groups.append(
            kn.WorkerGroup(f"tpu{index}", accelerator=tpu, replicas=replicas, **own(case))
        )
    head = kn.Head(cpu=rng.choice([1, 2]), memory="4Gi", **own(case))
    case.spec = kn.ClusterSpec(
        case.name, head=head, workers=groups, image=IMAGE, ray_version="2.61.0"
    )
    return case


def own(case, *tolerations, **selector):
    mine = {"key": CASE, "operator": "Exists"}
    return {"node_selector": {CASE: case.name, **selector}, "tolerations": [mine, *tolerations]}


def cpu_group(rng, case, name):
    tolerations = [{"key": "team", "value": "a"}] if rng.random() < 0.5 else []
    selector = {"disk": rng.choice(["ssd", "hdd"])} if rng.random() < 0.15 else {}
    template = None
    if rng.random() < 0.2:
        test = {"key": "disk", "operator": rng.choice(["In", "NotIn"]), "values": ["ssd"]}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [test]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        template = {"spec": {"affinity": {"nodeAffinity": required}}}
    return kn.WorkerGroup(
        name,
        cpu=rng.choice(["500m", 1, 2, 3, 4, 7]),
        memory=rng.choice(["2Gi", "4Gi", "8Gi", "20Gi"]),
        replicas=rng.randint(1, 4),
        pod_template=template,
        **own(case, *tolerations, **selector),
    )


def add_cpu_pool(rng, case, index):
    cpus = rng.choice([8, 16, 16, 32])
    room = {"cpu": f"{cpus * 1000 - 110}m", "memory": f"{cpus * rng.choice([2, 4])}Gi"}
    taints = [{"key": "team", "value": "a", "effect": "NoSchedule"}] * (
        index and rng.random() < 0.4
    )
    found = {"disk": rng.choice(["ssd", "hdd"])}
    for _ in range(rng.randint(1, 3)):
        node = add_node(rng, case, f"cpu{index}", room, found, taints)
        if rng.random() < 0.4:
            add_tenant(case, node, {"cpu": str(rng.randint(1, cpus // 2)), "memory": "4Gi"})


def add_tpu_pool(rng, case, index, tpu):
    room = {"cpu": "220", "memory": "700Gi", labels.TPU_RESOURCE: "4"}
    found = {labels.TPU_ACCELERATOR: tpu.gke_accelerator, labels.TPU_TOPOLOGY: tpu.topology}
    taints = [{"key": labels.TPU_RESOURCE, "value": "present", "effect": "NoSchedule"}]
    count = tpu.hosts - (rng.random() < 0.04) if tpu.hosts > 1 else rng.randint(1, 3)
    nodes = [add_node(rng, case, f"tpu{index}", room, found, taints) for _ in range(count)]
    if rng.random() < 0.25:
        # Another cluster's slice, whole or in part; or a Pod that merely crowds one host.
        is_slice = rng.random() < 0.8
        used = nodes[: rng.randint(1, len(nodes))] if is_slice else nodes[:1]
        theirs = {labels.RAY_CLUSTER: "other", labels.RAY_REPLICA_NAME: f"r{index}"}
        for node in used:
            add_tenant(case, node, {"cpu": "200"}, theirs if is_slice and tpu.hosts > 1 else {})
        case.has_partly_used_slice |= len(used) < len(nodes)


def add_node(rng, case, pool, room, found, taints):
    name = f"{case.name}-{len(case.nodes)}"
    room = {**room, "pods": str(rng.choice([3, 110, 110, 110, 110]))}
    own_labels = {CASE: case.name, labels.NODE_POOL: f"{case.name}-{pool}"}
    case.nodes.append(
        {
            "metadata": {"name": name, "labels": {**found, **own_labels}},
            "spec": {
                "taints": [*taints, {"key": CASE, "effect": "NoSchedule"}],
                "unschedulable": rng.random() < 0.02,
            },
            "status": {"capacity": room, "allocatable": room},
        }
    )
    return name


def add_tenant(case, node, requests, found=None):
    container = {"name": "c", "image": IMAGE, "resources": {"requests": requests}}
    case.tenants.append(
        {
            "metadata": {"name": f"on-{node}", "labels": found or {}},
            "spec": {"nodeName": node, "containers": [container]},
        }
    )
