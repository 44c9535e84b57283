apiVersion: v1
kind: List
items:
- apiVersion: ray.io/v1
  kind: RayJob
  metadata:
    name: demo
    namespace: team-a
    uid: 4a79072a-1313-50d9-acc7-bd5eb8f4049c
    creationTimestamp: '2026-09-01T10:00:00Z'
    generation: 1
  spec:
    entrypoint: python /app/main.py
    shutdownAfterJobFinishes: true
    ttlSecondsAfterFinished: 3600
    rayClusterSpec:
      rayVersion: 2.56.0
      headGroupSpec:
        rayStartParams:
          num-cpus: '0'
        template:
          spec:
            containers:
            - name: ray-head
              image: rayproject/ray:2.56.0-py311
              resources:
                requests:
                  cpu: '2'
                  memory: 8Gi
                  ephemeral-storage: 50Gi
                limits:
                  cpu: '2'
                  memory: 8Gi
                  ephemeral-storage: 50Gi
      workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
            - name: ray-worker
              image: rayproject/ray:2.56.0-py311
              resources:
                requests:
                  cpu: '4'
                  memory: 16Gi
                  ephemeral-storage: 50Gi
                limits:
                  cpu: '4'
                  memory: 16Gi
                  ephemeral-storage: 50Gi
  status:
    jobId: demo-m3t6c
    rayClusterName: demo-q8w4z
    dashboardURL: demo-q8w4z-head-svc.team-a.svc.cluster.local:8265
    startTime: '2026-09-01T10:00:00Z'
    message: Job is currently running.
    jobStatus: RUNNING
    jobDeploymentStatus: Running
- apiVersion: ray.io/v1
  kind: RayCluster
  metadata:
    name: demo-q8w4z
    namespace: team-a
    uid: a4545e51-e1d2-58cf-9002-a5447ba02ae2
    creationTimestamp: '2026-09-01T10:00:00Z'
    generation: 1
    ownerReferences:
    - apiVersion: ray.io/v1
      kind: RayJob
      name: demo
      uid: 4a79072a-1313-50d9-acc7-bd5eb8f4049c
      controller: true
      blockOwnerDeletion: true
    labels:
      ray.io/originated-from-cr-name: demo
      ray.io/originated-from-crd: RayJob
  spec:
    rayVersion: 2.56.0
    headGroupSpec:
      rayStartParams:
        num-cpus: '0'
      template:
        spec:
          containers:
          - name: ray-head
            image: rayproject/ray:2.56.0-py311
            resources:
              requests:
                cpu: '2'
                memory: 8Gi
                ephemeral-storage: 50Gi
              limits:
                cpu: '2'
                memory: 8Gi
                ephemeral-storage: 50Gi
    workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
          - name: ray-worker
            image: rayproject/ray:2.56.0-py311
            resources:
              requests:
                cpu: '4'
                memory: 16Gi
                ephemeral-storage: 50Gi
              limits:
                cpu: '4'
                memory: 16Gi
                ephemeral-storage: 50Gi
  status:
    observedGeneration: 1
    lastUpdateTime: '2026-09-01T10:30:00Z'
    desiredWorkerReplicas: 2
    readyWorkerReplicas: 2
    head:
      serviceName: demo-q8w4z-head-svc
      podName: demo-q8w4z-head-b2v9s
      podIP: 10.8.0.10
    endpoints:
      client: '10001'
      dashboard: '8265'
      gcs-server: '6379'
      metrics: '8080'
      serve: '8000'
    conditions:
    - type: HeadPodReady
      status: 'True'
      reason: HeadPodRunningAndReady
      message: ''
      lastTransitionTime: '2026-09-01T10:01:00Z'
    - type: RayClusterProvisioned
      status: 'True'
      reason: AllPodRunningAndReadyFirstTime
      message: ''
      lastTransitionTime: '2026-09-01T10:01:00Z'
    state: ready
- apiVersion: v1
  kind: Pod
  metadata:
    name: demo-q8w4z-head-b2v9s
    namespace: team-a
    uid: f7b0a68a-1684-59b5-9425-1c6e460283f7
    creationTimestamp: '2026-09-01T10:00:00Z'
    labels:
      app.kubernetes.io/created-by: kuberay-operator
      app.kubernetes.io/name: kuberay
      ray.io/cluster: demo-q8w4z
      ray.io/group: headgroup
      ray.io/identifier: demo-q8w4z-head
      ray.io/is-ray-node: 'yes'
      ray.io/node-type: head
    ownerReferences:
    - apiVersion: ray.io/v1
      kind: RayCluster
      name: demo-q8w4z
      uid: a4545e51-e1d2-58cf-9002-a5447ba02ae2
      controller: true
      blockOwnerDeletion: true
  spec:
    containers:
    - name: ray-head
      image: rayproject/ray:2.56.0-py311
      resources:
        requests:
          cpu: '2'
          memory: 8Gi
          ephemeral-storage: 50Gi
        limits:
          cpu: '2'
          memory: 8Gi
          ephemeral-storage: 50Gi
      command:
      - /bin/bash
      - -c
      - --
      args:
      - ulimit -n 65536; ray start --head --block
    nodeName: node-0
    restartPolicy: Always
  status:
    phase: Running
    podIP: 10.8.0.10
    startTime: '2026-09-01T10:00:00Z'
    conditions:
    - type: PodScheduled
      status: 'True'
      lastTransitionTime: '2026-09-01T10:00:00Z'
    - type: Initialized
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:00Z'
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:00Z'
    containerStatuses:
    - name: ray-head
      image: rayproject/ray:2.56.0-py311
      imageID: ''
      ready: true
      restartCount: 0
      state:
        running:
          startedAt: '2026-09-01T10:01:00Z'
- apiVersion: v1
  kind: Pod
  metadata:
    name: demo-q8w4z-workers-worker-k4x7p
    namespace: team-a
    uid: 1139425d-0793-5834-998c-4843d2a80392
    creationTimestamp: '2026-09-01T10:00:00Z'
    labels:
      app.kubernetes.io/created-by: kuberay-operator
      app.kubernetes.io/name: kuberay
      ray.io/cluster: demo-q8w4z
      ray.io/group: workers
      ray.io/identifier: demo-q8w4z-worker
      ray.io/is-ray-node: 'yes'
      ray.io/node-type: worker
    ownerReferences:
    - apiVersion: ray.io/v1
      kind: RayCluster
      name: demo-q8w4z
      uid: a4545e51-e1d2-58cf-9002-a5447ba02ae2
      controller: true
      blockOwnerDeletion: true
  spec:
    containers:
    - name: ray-worker
      image: rayproject/ray:2.56.0-py311
      resources:
        requests:
          cpu: '4'
          memory: 16Gi
          ephemeral-storage: 50Gi
        limits:
          cpu: '4'
          memory: 16Gi
          ephemeral-storage: 50Gi
      command:
      - /bin/bash
      - -c
      - --
      args:
      - ulimit -n 65536; ray start --address=demo-q8w4z-head-svc.team-a.svc.cluster.local:6379 --block
    nodeName: node-1
    restartPolicy: Always
    initContainers:
    - name: wait-gcs-ready
      image: rayproject/ray:2.56.0-py311
      resources:
        requests:
          cpu: 200m
          memory: 256Mi
        limits:
          cpu: 200m
          memory: 256Mi
  status:
    phase: Running
    podIP: 10.8.0.11
    startTime: '2026-09-01T10:00:00Z'
    conditions:
    - type: PodScheduled
      status: 'True'
      lastTransitionTime: '2026-09-01T10:00:00Z'
    - type: Initialized
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:00Z'
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:00Z'
    containerStatuses:
    - name: ray-worker
      image: rayproject/ray:2.56.0-py311
      imageID: ''
      ready: true
      restartCount: 0
      state:
        running:
          startedAt: '2026-09-01T10:01:00Z'
    initContainerStatuses:
    - name: wait-gcs-ready
      image: rayproject/ray:2.56.0-py311
      imageID: ''
      ready: true
      restartCount: 0
      state:
        terminated:
          exitCode: 0
          reason: Completed
          startedAt: '2026-09-01T10:00:30Z'
          finishedAt: '2026-09-01T10:01:00Z'
- apiVersion: v1
  kind: Pod
  metadata:
    name: demo-q8w4z-workers-worker-k4x7q
    namespace: team-a
    uid: 99e167de-4a65-5587-b1e4-ff66a2557597
    creationTimestamp: '2026-09-01T10:00:00Z'
    labels:
      app.kubernetes.io/created-by: kuberay-operator
      app.kubernetes.io/name: kuberay
      ray.io/cluster: demo-q8w4z
      ray.io/group: workers
      ray.io/identifier: demo-q8w4z-worker
      ray.io/is-ray-node: 'yes'
      ray.io/node-type: worker
    ownerReferences:
    - apiVersion: ray.io/v1
      kind: RayCluster
      name: demo-q8w4z
      uid: a4545e51-e1d2-58cf-9002-a5447ba02ae2
      controller: true
      blockOwnerDeletion: true
  spec:
    containers:
    - name: ray-worker
      image: rayproject/ray:2.56.0-py311
      resources:
        requests:
          cpu: '4'
          memory: 16Gi
          ephemeral-storage: 50Gi
        limits:
          cpu: '4'
          memory: 16Gi
          ephemeral-storage: 50Gi
      command:
      - /bin/bash
      - -c
      - --
      args:
      - ulimit -n 65536; ray start --address=demo-q8w4z-head-svc.team-a.svc.cluster.local:6379 --block
    nodeName: node-2
    restartPolicy: Always
    initContainers:
    - name: wait-gcs-ready
      image: rayproject/ray:2.56.0-py311
      resources:
        requests:
          cpu: 200m
          memory: 256Mi
        limits:
          cpu: 200m
          memory: 256Mi
  status:
    phase: Running
    podIP: 10.8.0.12
    startTime: '2026-09-01T10:00:00Z'
    conditions:
    - type: PodScheduled
      status: 'True'
      lastTransitionTime: '2026-09-01T10:00:00Z'
    - type: Initialized
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:00Z'
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:00Z'
    containerStatuses:
    - name: ray-worker
      image: rayproject/ray:2.56.0-py311
      imageID: ''
      ready: true
      restartCount: 0
      state:
        running:
          startedAt: '2026-09-01T10:01:00Z'
    initContainerStatuses:
    - name: wait-gcs-ready
      image: rayproject/ray:2.56.0-py311
      imageID: ''
      ready: true
      restartCount: 0
      state:
        terminated:
          exitCode: 0
          reason: Completed
          startedAt: '2026-09-01T10:00:30Z'
          finishedAt: '2026-09-01T10:01:00Z'
- apiVersion: v1
  kind: Pod
  metadata:
    name: demo-7xk2p
    namespace: team-a
    creationTimestamp: '2026-09-01T10:01:00Z'
    labels:
      job-name: demo
    annotations:
      kuberay-nb/log-tail: |
        Job 'demo-m3t6c' submitted successfully
        2026-09-01 10:01:12,204 INFO worker.py:2013 -- Connected to Ray cluster.
        (autoscaler +8s) Error: No available node types can fulfill resource request {'CPU': 8.0}. Add suitable node types to this cluster to resolve this issue.
  spec:
    containers:
    - name: ray-job-submitter
      image: rayproject/ray:2.56.0-py311
    nodeName: node-1
    restartPolicy: Never
  status:
    phase: Running
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-09-01T10:01:05Z'
    containerStatuses:
    - name: ray-job-submitter
      ready: true
      restartCount: 0
      state:
        running:
          startedAt: '2026-09-01T10:01:05Z'
