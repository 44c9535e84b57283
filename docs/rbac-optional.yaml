# Additions to rbac.yaml. None grants anything until it is bound, so bind only those you want.
#
#   kubectl apply -n NAMESPACE -f rbac-optional.yaml
#   kubectl create rolebinding NAME -n NAMESPACE --role kuberay-nb-edit --user EMAIL
#   kubectl create clusterrolebinding NAME --clusterrole kuberay-nb-capacity --user EMAIL

# Scale, suspend, edit and restart a running cluster. Scaling a RayService needs it too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuberay-nb-edit
rules:
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
# RayJobs and RayServices, and the files that they bring.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuberay-nb-workloads
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs, rayservices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
---
# What preflight and the doctor read in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuberay-nb-checks
rules:
  - apiGroups: [""]
    resources: [resourcequotas, limitranges, persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts]
    verbs: [get]
  # Only for dry runs, which RBAC cannot tell from real ones.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [kueue.x-k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [localqueues, workloads, podgroups]
    verbs: [list]
---
# Hosts' exec, upload and download, and their logs while Ray is down.
# It opens every Pod of the namespace, not only Ray's.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuberay-nb-exec
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
# The way to Ray where port-forwarding is not allowed.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kuberay-nb-proxy
rules:
  - apiGroups: [""]
    resources: [pods/proxy, services/proxy]
    verbs: [get, create, update, patch, delete]
---
# Whether a design fits, and whether the operator is up. It shows every namespace's Pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberay-nb-capacity
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get]
---
# Kueue's quotas and who waits for them. It shows every namespace's Workloads, with their templates.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberay-nb-queues
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, clusterqueues, cohorts, topologies]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, workloadpriorityclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
# TPU readings from GKE's device plugin. Bind it in kube-system alone:
#   kubectl create rolebinding NAME -n kube-system --clusterrole kuberay-nb-device-plugin --user EMAIL
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberay-nb-device-plugin
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
# The storage class that a cloud plan makes and tears down.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberay-nb-storage-classes
rules:
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, create, delete]
