version: 1
profiles:
  cpu-small:
    description: Two small CPU workers, for trying things out
    group: {replicas: 2, cpu: 2, memory: 8Gi}
  shuffle-heavy:
    description: Four CPU workers with large object stores and a 500 GiB spill disk each
    group: {replicas: 4, cpu: 14, memory: 52Gi, object_store: 24Gi, spill: 500Gi}
  gpu-small:
    description: One NVIDIA L4
    group:
      accelerator: {gpu: nvidia-l4, count: 1}
  tpu-small:
    description: One TPU v5e host with four chips
    group:
      accelerator: v5e 2x2
  tpu-training:
    description: The cheapest 16 TPU chips with 32 GiB of HBM each, not on Spot VMs
    request: {chips: 16, hbm: 32Gi, require: [tpu], forbid: [spot]}
