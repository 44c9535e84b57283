apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: my-cluster
spec:
  rayVersion: 2.60.0
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      num-cpus: '0'
    template:
      spec:
        containers:
        - name: ray-head
          image: rayproject/ray:2.60.0-py310
          resources:
            requests:
              cpu: '2'
              memory: 8Gi
            limits:
              cpu: '2'
              memory: 8Gi
  workerGroupSpecs:
  - groupName: tpu
    replicas: 2
    minReplicas: 2
    maxReplicas: 2
    numOfHosts: 4
    rayStartParams: {}
    template:
      spec:
        containers:
        - name: ray-worker
          image: rayproject/ray:2.60.0-py310
          resources:
            requests:
              cpu: '161'
              memory: 593Gi
              google.com/tpu: '4'
            limits:
              cpu: '161'
              memory: 593Gi
              google.com/tpu: '4'
          env:
          - name: TPU_DEVICE_PLUGIN_HOST_IP
            valueFrom:
              fieldRef:
                fieldPath: status.hostIP
          - name: TPU_DEVICE_PLUGIN_ADDR
            value: $(TPU_DEVICE_PLUGIN_HOST_IP):2112
          ports:
          - name: tpu-metrics
            containerPort: 8431
          - name: tpu-peers
            containerPort: 8471
        nodeSelector:
          cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
          cloud.google.com/gke-tpu-topology: 4x4
        tolerations:
        - key: google.com/tpu
          operator: Exists
          effect: NoSchedule
