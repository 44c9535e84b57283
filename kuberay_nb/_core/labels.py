"""Label, annotation and resource names that KubeRay, GKE and this package agree on."""

RAY_CLUSTER = "ray.io/cluster"
RAY_GROUP = "ray.io/group"
RAY_NODE_TYPE = "ray.io/node-type"
RAY_REPLICA_INDEX = "ray.io/worker-group-replica-index"
RAY_REPLICA_NAME = "ray.io/worker-group-replica-name"
RAY_HOST_INDEX = "ray.io/replica-host-index"
RAY_NODE = "ray.io/is-ray-node"
RAY_SERVE = "ray.io/serve"
# On what a RayJob or RayService owns: its name and its kind.
RAY_ORIGIN_NAME = "ray.io/originated-from-cr-name"
RAY_ORIGIN_KIND = "ray.io/originated-from-crd"
APP_NAME = "app.kubernetes.io/name"
APP_CREATED_BY = "app.kubernetes.io/created-by"
HEAD_GROUP = "headgroup"
# Set by the TPU webhook, as "<group>-<replica>", when the operator's index labels are absent.
WEBHOOK_REPLICA = "replicaIndex"

# Annotations that KubeRay reads or writes.
KUBERAY_VERSION = "ray.io/kuberay-version"
FT_ENABLED = "ray.io/ft-enabled"
STORAGE_NAMESPACE = "ray.io/external-storage-namespace"
OVERWRITE_COMMAND = "ray.io/overwrite-container-cmd"
ENABLE_SERVE_SERVICE = "ray.io/enable-serve-service"

TPU_RESOURCE = "google.com/tpu"
GPU_RESOURCE = "nvidia.com/gpu"
TPU_ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"
GPU_ACCELERATOR = "cloud.google.com/gke-accelerator"
ACCELERATOR_COUNT = "cloud.google.com/gke-accelerator-count"
NODE_POOL = "cloud.google.com/gke-nodepool"
SPOT = "cloud.google.com/gke-spot"
RESERVATION_NAME = "cloud.google.com/reservation-name"
RESERVATION_PROJECT = "cloud.google.com/reservation-project"
RESERVATION_AFFINITY = "cloud.google.com/reservation-affinity"
RESERVATION_BLOCK = "cloud.google.com/reservation-blocks"
RESERVATION_SUB_BLOCK = "cloud.google.com/reservation-subblocks"
PROVISIONING = "cloud.google.com/gke-provisioning"
FLEX_START = "cloud.google.com/gke-flex-start"
COMPUTE_CLASS = "cloud.google.com/compute-class"
METADATA_SERVER = "iam.gke.io/gke-metadata-server-enabled"
MACHINE_TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"

# On a launched resource: tells running the same cell twice from a different design.
SPEC_HASH = "kuberay-nb/spec-hash"
# On a launched resource: the Kubernetes user who launched it.
OWNER = "kuberay-nb/owner"
# On an edited Pod template, and so on the Pods made from it: tells them from older Pods.
TEMPLATE_HASH = "kuberay-nb/template-hash"
# On a RayCluster: the uid of the last head Pod that we restarted, which was thus no accident.
RESTARTED_HEAD = "kuberay-nb/restarted-head"
# On a Ray resource: finding codes to silence, separated by commas.
IGNORE = "kuberay-nb/ignore"
# On a Pod in a snapshot: the last lines that its crashed container printed.
LOG_TAIL = "kuberay-nb/log-tail"
# On a Pod in a snapshot: the path, as JSON, of a field whose edit has yet to reach it.
MISSED_EDIT = "kuberay-nb/missed-edit"
# On a Workload in a snapshot: a sentence on its position in its queue.
PLACE_IN_LINE = "kuberay-nb/place-in-line"
# On a Pod, "true": its TPU readings come from a model, not from hardware.
SIMULATED = "kuberay-nb/simulated"
# On a Node of the sandbox: its simulated chips are faulty, and do a part of their work.
THROTTLED = "kuberay-nb/throttled"
# On a Pod: a sentence to show beside it, such as how its Ray was scaled down.
NOTE = "kuberay-nb/note"
# How that sentence starts for a Pod that will never have readings.
NO_RAY = "Runs no Ray"
