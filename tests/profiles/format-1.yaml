# Every key of format 1. Later releases must keep reading this file: add a new one, never edit it.
version: 1

profiles:
  training:
    description: Two joined slices  # for the large runs
    group:
      accelerator: v6e 4x4
      replicas: 2
      multislice: true
      object_store: 60Gi
      spill: 200Gi
      reservation: projects/shared/reservations/tpus
      mounts:
        /data: gs://corpus/train
        /eval: {bucket: corpus, folder: eval, read_only: true}
        /ckpt: {claim: checkpoints}
      env:
        HF_TOKEN: {secret: hf, key: token}
        JAX_VERSION: 0.10
  two-hosts:
    group:
      accelerator: {tpu: v5e 2x4, machine_type: ct5lp-hightpu-4t}
      spill: {claim: scratch}
  serving:
    group:
      accelerator: {gpu: nvidia-l4, count: 2}
      min_replicas: 0
      max_replicas: 4
      cpu: 6
      memory: 24Gi
      image: example.com/serve:2.61.0
      spill: {size: 50Gi, kind: emptyDir}
      spot: true
      service_account: server
      node_selector: {team: ml}
      tolerations: [{key: team, operator: Exists}]
      labels: {tier: web}
      annotations: {owner: ml}
      ray_start_params: {num-cpus: 4}
      pod_template: {spec: {priorityClassName: high}}
  any-gpu:
    group:
      accelerator: {gpu: any}
      spill: {size: 1Ti, storage_class: premium-rwo}
  npu:
    group:
      accelerator: {device: npu-1, count: 2, resource: example.com/npu-1, selector: {npu: one}}
  roomy:
    request: {chips: 16, hbm: 32Gi, cpu: 8, memory: 32Gi, require: [tpu], forbid: [spot]}
  by-hand:
    manifest:
      replicas: 3
      template:
        spec:
          containers: [{name: worker, image: "example.com/ray:2.61.0"}]

inventory:
  # Scaled to zero at night.
  train: {tpu: v6e 4x4, slices: 2, zone: us-east5-b, reservation: tpus}
  half: {tpu: v5p 2x2x4, nodes: 2}
  small: {tpu: v5e 2x2, slices: 2, spot: true}
  cpu:
    - {machine_type: n2-standard-16, nodes: 2, zone: us-east5-a, boot_disk: 500Gi}
    - {machine_type: n2-standard-16, zone: us-east5-b}
  l4: {machine_type: g2-standard-24}
  t4: {machine_type: n1-highmem-8, gpu: nvidia-tesla-t4, gpus_per_node: 2}
  rack:
    cpu: 64
    memory: 256Gi
    allocatable: {cpu: 63500m, example.com/fpga: 2, pods: 30}
    labels: {firmware: 2.10, kubernetes.io/arch: null}
    taints: [team=ml:NoSchedule, {key: lab, effect: NoExecute}]
